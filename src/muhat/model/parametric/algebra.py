"""Densities as sums of products, and their integrals.

An integral acts only on the factors that depend on its observable: in closed form where there is
one, and otherwise by quadrature. Normalisations, bins and projections are all made this way.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from muhat.core.errors import InputError
from muhat.core.expression import Graph, Node, Operand, call, reachable
from muhat.model.parametric import steps
from muhat.model.parametric.scaled import Scaled, summed

MAX_TERMS = 2000
Limits = tuple[Operand, Operand]
# By observable. A key such as "m?" says that those of m may not be all, as in a user's formula.
# Those under "m!" are where a formula jumps.
Landmarks = Mapping[str, Sequence[Operand]]


class Factor(NamedTuple):
    value: Scaled
    landmarks: Landmarks = MappingProxyType({})  # for each observable in which they are known
    # Its integral over an observable between two limits, or None if that needs quadrature.
    integral: "Callable[[str, Limits], Density | None] | None" = None
    divides: Scaled | None = None  # the integral, if this factor is a normalisation


Term = tuple[Factor, ...]
Density = list[Term]


class Axis(NamedTuple):
    """An observable. `span` is its range, with finite ends in place of infinite ones."""

    name: str
    pieces: tuple[tuple[float, float], ...]
    span: tuple[float, float]
    is_given: bool  # whether no shape is a density in it, so that it comes from the data

    @property
    def ends(self) -> tuple[float, float]:
        return self.pieces[0][0], self.pieces[-1][1]


def multiplied(*densities: Density) -> Density:
    if math.prod(map(len, densities)) > MAX_TERMS:
        raise InputError(f"The products of sums have more than the limit of {MAX_TERMS:,} terms.")
    return reduce(lambda a, b: [one + other for one in a for other in b], densities, [()])


def constant(value: Node | Scaled) -> Density:
    return [(Factor(value if isinstance(value, Scaled) else Scaled.plain(value)),)]


def landmarks_of(factors: Iterable[Factor]) -> dict[str, list[Operand]]:
    """Those of their product."""
    found: dict[str, list[Operand]] = {}
    unknown: set[str] = set()
    for factor in factors:
        unknown |= factor.value.columns - factor.landmarks.keys()
        for name, marks in factor.landmarks.items():
            found.setdefault(name, []).extend(marks)
    return found | {f"{name}?": [] for name in unknown}


class Algebra:
    def __init__(self, graph: Graph, axes: Sequence[Axis]) -> None:
        self.graph, self.axes = graph, {axis.name: axis for axis in axes}
        self._integrals: dict[tuple[Scaled, str, Limits], Factor] = {}

    def product(self, factors: Iterable[Factor]) -> Scaled:
        """What all events share is multiplied first."""
        parts = [*zip(*(factor.value for factor in factors), strict=True)] or [(), ()]
        multipliers, exponents = (
            sorted(part, key=lambda node: bool(node.columns)) for part in parts
        )
        return Scaled(
            reduce(Node.__mul__, multipliers, self.graph.one), sum(exponents, self.graph.zero)
        )

    def value(self, density: Density) -> Scaled:
        return summed(map(self.product, density))

    def normalised(self, density: Density, observables: Sequence[str]) -> Density:
        """NaN unless its integral is positive. Its factor is free of the observables' units."""
        total = self.value(self.integrated(density, self.ranges(observables)))
        volume = math.prod(
            self.axes[name].span[1] - self.axes[name].span[0] for name in observables
        )
        value = Scaled(volume / call("positive", total.factor), -math.log(volume) - total.exponent)
        return multiplied(density, [(Factor(value, divides=total),)])

    def ranges(self, observables: Iterable[str]) -> dict[str, Sequence[Limits]]:
        return {name: self.axes[name].pieces for name in observables}

    def integrated(self, density: Density, ranges: Mapping[str, Sequence[Limits]]) -> Density:
        """Over some observables, each in one or more pieces."""
        if not ranges:
            return density
        found: Density = []
        for term in density:
            # A conditional density is integrated before the observables that it is conditional on.
            name = min(ranges, key=lambda name: sum(name in f.value.columns for f in term))
            rest = {other: pieces for other, pieces in ranges.items() if other != name}
            found += self.integrated(self._over(term, name, ranges[name]), rest)
        return found

    def _over(self, term: Term, name: str, pieces: Sequence[Limits]) -> Density:
        inside = tuple(factor for factor in term if name in factor.value.columns)
        outside = tuple(factor for factor in term if name not in factor.value.columns)
        parts = [part for limits in pieces for part in self._between(inside, name, limits)]
        total = self.value(parts)
        if (norm := next((f for f in outside if f.divides == total), None)) is not None:
            return [tuple(factor for factor in outside if factor is not norm)]
        if len(parts) > 1 and len(total.columns & self.axes.keys()) < 2:
            parts = [(Factor(total, landmarks_of(f for part in parts for f in part)),)]
        return multiplied([outside], parts)

    def _between(self, factors: Term, name: str, limits: Limits) -> Density:
        if not factors:
            if any(limit in (-math.inf, math.inf) for limit in limits):
                raise InputError(f"A shape that is flat in {name} needs a finite range.")
            return constant(self.graph.node(limits[1]) - limits[0])
        if len(factors) == 1 and (rule := factors[0].integral) and (found := rule(name, limits)):
            return found
        key = self.product(factors), name, limits
        if key not in self._integrals:
            self._integrals[key] = self.by_quadrature(factors, name, limits, self.axes[name].span)
        return [(self._integrals[key],)]

    def hints(self, landmarks: Landmarks, name: str, span: tuple[float, float]) -> steps.Hints:
        return steps.Hints(
            landmarks.get(name, ()), span, f"{name}?" in landmarks, landmarks.get(f"{name}!", ())
        )

    def by_quadrature(
        self,
        factors: Term,
        name: str,
        limits: Limits,
        span: tuple[float, float],
        landmarks: Landmarks | None = None,
    ) -> Factor:
        """`landmarks` are those of the result, if they are not simply the factors'."""
        own, variable = landmarks_of(factors), self.graph.column(name)
        value = steps.integral(
            self.product(factors), variable, *limits, self.hints(own, name, span)
        )
        if landmarks is None:
            landmarks = {
                other: [m for m in marks if not (isinstance(m, Node) and name in m.columns)]
                for other, marks in own.items()
            }
        if axis := self._worth_a_table(value, factors):
            column = self.graph.column(axis.name)
            value = steps.tabulated(value, column, self.hints(landmarks, axis.name, axis.span))
        return Factor(value, landmarks)

    def _worth_a_table(self, value: Scaled, factors: Term) -> Axis | None:
        """An integral for each event is dear. A table will do, unless events may sit on a step."""
        if len(value.columns) != 1 or (axis := self.axes.get(min(value.columns))) is None:
            return None
        nodes = reachable(self.product(factors), lambda node: not node.columns)
        jumps = any(
            node.operation in ("<", "<=", "where", "fused") and node.columns == value.columns
            for node in nodes
        )
        return axis if not jumps and (axis.is_given or axis.span == axis.ends) else None
