"""The functions of a RooFit graph as formulas, and its variables as parameters."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.formula import MAX_LENGTH, chained, filled, names_in, names_reached, numeral, quoted
from muhat.core.parameters import Parameter
from muhat.formats.interpolation import NamedFormulas, rate_formula
from muhat.formats.roofit import graph
from muhat.formats.roofit.graph import Category, Named, Ref, Variable
from muhat.model.description import NormSys
from muhat.model.formulas import evaluated
from muhat.model.parametric.catalogue import spline_pieces
from muhat.model.size import Tally

MAX_DEPTH = 120
NUMBERS, CONSTANTS, FLOATING = range(3)
_OPERAND = re.compile(r"[\w.]+|`[^`]+`|\(-[0-9.]+(?:e[-+]?[0-9]+)?\)|[0-9.]+e[-+][0-9]+")


class Uses(NamedTuple):
    observables: frozenset[str]
    parameters: int  # NUMBERS if it has none, else CONSTANTS or FLOATING
    depth: int


_NOTHING = Uses(frozenset(), NUMBERS, 0)


def number_in(text: str) -> float | None:
    """The value of an operand that is a plain number."""
    return (
        float(text.strip("()")) if text[0] in "(0123456789" and _OPERAND.fullmatch(text) else None
    )


class Translator:
    """A function of observables is written out in each formula that uses it. Others keep their
    names. `numbers` are variables that are taken as these values.
    """

    def __init__(
        self, observables: Iterable[str], numbers: Mapping[str, float] | None = None
    ) -> None:
        self.observables, self.numbers = frozenset(observables), dict(numbers or {})
        self.formulas, self.tally = NamedFormulas(), Tally()
        self.parameters: dict[str, Parameter] = {}
        self.variables: dict[
            str, Variable | Category
        ] = {}  # the observables, as the model has them
        self.warnings: list[str] = []
        self.rescaled: dict[str, float] = {}  # parameters that the channels take in these units
        self._uses: dict[Named, Uses | None] = {}
        self._texts: dict[Named, str] = {}
        self._inline: dict[Named, str] = {}
        self._point: Mapping[str, float] = {}

    def resolve(self, named: Named) -> Named:
        """The node that stands for this one."""
        return named

    def keeps(self, name: str) -> bool:
        """Whether a constant variable stays a parameter, which a user can free or change."""
        return not name.startswith("binWidth_")  # part of a template in old HistFactory files

    def start(self, name: str) -> float:
        return self.parameters[name].start

    def observing(self, observables: Iterable[str]) -> Self:
        """With other observables. Both go on collecting the same parameters and functions."""
        other = copy.copy(self)
        other.observables, other._uses, other._texts, other._inline = (
            frozenset(observables),
            {},
            {},
            {},
        )
        return other

    def at(self, point: Mapping[str, float]) -> Self:
        """With numbers in place of the observables."""
        other = copy.copy(self)
        other._point, other._inline = point, {}
        return other

    def uses(self, ref: Ref, above: int = 0) -> Uses:
        """Whatever reads a node comes here first, so this refuses cycles and great depths."""
        if not isinstance(ref, Named):
            observables, parameters, depth = _NOTHING
            for named in graph.references(ref):
                part = self.uses(named, above)
                observables = (
                    observables
                    if part.observables <= observables
                    else observables | part.observables
                )
                parameters, depth = max(parameters, part.parameters), max(depth, part.depth)
            return Uses(observables, parameters, depth)
        named = self.resolve(ref)
        if named not in self._uses and above <= MAX_DEPTH:
            self._uses[named] = None
            self._uses[named] = self._leaf_uses(named) or (
                inner := self.uses(named.node, above + 1)
            )._replace(depth=inner.depth + 1)
        found = self._uses.get(named, _NOTHING)
        if found is None:
            raise InputError(f"The {named} depends on itself.")
        if above + found.depth > MAX_DEPTH:
            raise InputError(f"At the {named}, objects nest deeper than the limit of {MAX_DEPTH}.")
        return found

    def _leaf_uses(self, named: Named) -> Uses | None:
        node, name = named.node, named.name
        if isinstance(node, graph.Operand):
            return Uses(frozenset(), FLOATING, 0)
        if not isinstance(node, Variable | Category):
            return None
        if name in self.observables:
            self.variables.setdefault(name, node)
            return Uses(frozenset([name]), NUMBERS, 0)
        if name in self.numbers or (node.constant and not self.keeps(name)):
            return _NOTHING
        return Uses(frozenset(), CONSTANTS if node.constant else FLOATING, 0)

    def node(self, ref: Ref) -> Any:
        while isinstance(ref, Named):
            self.uses(ref)
            ref = self.resolve(ref).node
        return ref

    def factors(self, refs: Iterable[Ref]) -> Iterator[Ref]:
        """With those of products in their place."""
        waiting = list(refs)[::-1]
        while waiting:
            self.tally.add("effects on samples")
            if isinstance(node := self.node(ref := waiting.pop()), graph.Product):
                waiting += node.factors[::-1]
            else:
                yield ref

    def parameter(self, ref: Ref) -> str | None:
        """The name of the plain parameter that it is, if it is one."""
        if self.uses(ref).observables or not _OPERAND.fullmatch(text := self.text(ref)):
            return None
        name = text.strip("`")
        return None if name in self.formulas.functions or number_in(text) is not None else name

    def observable(self, ref: Ref) -> str | None:
        """Likewise."""
        names = self.uses(ref).observables
        return name if len(names) == 1 and self.text(ref) == quoted(name := min(names)) else None

    def value(self, ref: Ref) -> float:
        """At the start values."""
        if self.uses(ref).observables:
            raise InputError(
                f"A number is needed, not a function of {min(self.uses(ref).observables)!r}."
            )
        if (number := number_in(text := self.text(ref))) is not None:
            return number
        if name := self.parameter(ref):
            return self.start(name)
        functions = self.formulas.functions
        names = names_reached([text], functions) - functions.keys()
        return evaluated(text, functions, {name: self.start(name) for name in names})

    def argument(self, ref: Ref) -> float | str:
        """As a `Shape` takes it."""
        return text if (number := number_in(text := self.text(ref))) is None else number

    def text(self, ref: Ref) -> str:
        """As an operand."""
        if not isinstance(ref, Named):
            body = self._spelled(ref, "An object")
            return body if _OPERAND.fullmatch(body) else f"({body})"
        uses, named = self.uses(ref), self.resolve(ref)
        known = self._inline if uses.observables else self._texts
        if (found := known.get(named)) is None:
            if isinstance(named.node, Variable | Category):
                found = self._leaf(named, uses)
            elif not _OPERAND.fullmatch(found := self._spelled(named.node, f"The {named}")):
                found = (
                    f"({found})" if uses.observables else self.formulas.define(named.name, found)
                )
            if len(found) > MAX_LENGTH:
                raise InputError(f"The {named} grows past the limit of {MAX_LENGTH:,} characters.")
            known[named] = found
        return found

    def _leaf(self, named: Named, uses: Uses) -> str:
        name, node = named.name, named.node
        if uses.observables:
            return numeral(self._point[name]) if name in self._point else quoted(name)
        if uses.parameters == NUMBERS:
            with located(named):
                return numeral(self.numbers.get(name, node.value))
        if name not in self.parameters:
            if isinstance(node, Category):
                self.parameters[name] = Parameter(float(node.value), fixed=True)
            else:
                start = (
                    node.value if node.constant else min(max(node.value, node.lower), node.upper)
                )
                self.parameters[name] = Parameter(
                    start, node.lower, node.upper, fixed=node.constant
                )
        return quoted(name)

    def _spelled(self, node: Any, subject: str) -> str:
        match node:
            case int() | float():
                return numeral(node)
            case Named():
                return self.text(node)
            case graph.Operand(text):
                return text
            case graph.Formula(text, arguments, remarks):
                self.warnings += [f"{subject}: {remark}" for remark in remarks]
                return filled(text, {name: self.text(arguments[name]) for name in names_in(text)})
            case graph.Sum(refs) | graph.Product(refs):
                symbol, idle = ("+", "0.0") if isinstance(node, graph.Sum) else ("*", "1.0")
                terms = [text for text in map(self.text, refs) if text != idle]
                if self.uses(node).observables and not self._point:
                    return chained(symbol, terms)
                return self.formulas.chained(symbol, terms)
            case graph.Spline(x, knots, values, linear):
                return self._pieces(x, knots, spline_pieces(knots, values, linear))
            case graph.Pieces(x, edges, coefficients):
                return self._pieces(x, edges, coefficients)
            case graph.Steps(xs, edges, values):
                return self._steps([*map(self.text, xs)], edges, values, 0)
            case graph.Rates(parameters, effects):
                rates = [NormSys("", *effect) for effect in effects]
                if any(min(rate[1:3]) <= 0 and rate.scheme == "combine" for rate in rates):
                    raise InputError(f"{subject} needs positive factors.")
                return self.formulas.chained(
                    "*", self.formulas.rates(rates, [*map(self.text, parameters)])
                )
            case graph.Morph():
                return self._morph(node, subject)
        raise InputError(f"{subject} is a density, which cannot be an argument of a function.")

    def _pieces(self, x: Ref, edges: Floats, coefficients: Floats) -> str:
        """Level beyond the outer edges."""
        uses = self.uses(x)
        at = (
            self.value(x)
            if not uses.observables and uses.parameters == NUMBERS
            else number_in(self.text(x))
        )
        if at is not None:
            if not (uses.observables or edges[0] <= at <= edges[-1]):
                raise InputError(
                    f"A spline from {edges[0]:g} to {edges[-1]:g} is needed at {at:g}."
                )
            at = min(max(at, edges[0]), edges[-1])
            k = min(int(np.searchsorted(edges, at, "right")), len(coefficients)) - 1
            return numeral(float(np.polyval(coefficients[k], at - edges[k])))
        inside = f"min(max({self.text(x)}, {numeral(edges[0])}), {numeral(edges[-1])})"
        inside = inside if uses.observables else self.formulas.shared("inside", inside)

        def piece(k: int) -> str:
            text, *rest = map(numeral, coefficients[k].tolist())
            for coefficient in rest:
                text = f"({text}*({inside} - {numeral(edges[k])}) + {coefficient})"
            return text

        return _searched(inside, edges, piece, 0, len(coefficients))

    def _steps(self, xs: Sequence[str], edges: Sequence[Floats], values: Any, first: int) -> str:
        if not xs:
            return self.text(values[first] if isinstance(values, list) else float(values[first]))
        x, axis = xs[0], edges[0]

        def inner(k: int) -> str:
            return self._steps(xs[1:], edges[1:], values, first * (len(axis) - 1) + k)

        if (at := number_in(x)) is not None:
            k = min(int(np.searchsorted(axis, at, "right")), len(axis) - 1) - 1
            return inner(k) if axis[0] <= at <= axis[-1] else "0.0"
        search = _searched(x, axis, inner, 0, len(axis) - 1)
        return f"where(({x} < {numeral(axis[0])}) + ({x} > {numeral(axis[-1])}), 0, {search})"

    def _morph(self, morph: graph.Morph, subject: str) -> str:
        """Some codes add a shift and others multiply, each acting on the total so far."""
        total = nominal = self.text(morph.nominal)
        shifts: list[str] = []
        for *refs, code in zip(morph.parameters, morph.downs, morph.ups, morph.codes, strict=True):
            t, down, up = map(self.text, refs)
            if down == up == nominal:
                continue
            odd, even = f"({up} - {down})/2", f"(({up} + {down})/2 - {nominal})"
            bend = {0: f"abs({t})", 2: f"where(abs({t}) > 1, 2*abs({t}) - 1, {t}*{t})"}.get(code)
            shift = f"({t}*{odd} + {bend or self.formulas.even_part(t, 'pyhf')}*{even})"
            sides = [number_in(text) for text in (down, up, nominal)]
            if code in (0, 2, 4):
                shifts.append(shift)
                continue
            if code == 1:
                factor = f"pow(where({t} < 0, {down}, {up})/{nominal}, abs({t}))"
            elif code == 6:
                factor = f"(1 + {shift}/{nominal})"
            elif code == 5 and sides[0] is not None and sides[1] is not None and sides[2]:
                factor = rate_formula(t, sides[0] / sides[2], sides[1] / sides[2])
            else:
                raise InputError(
                    f"{subject} has the interpolation code {code}, which is not supported here."
                )
            total, shifts = (
                (f"({chained('+', [total, *shifts])})" if shifts else total) + f"*{factor}",
                [],
            )
        total = chained("+", [total, *shifts])
        return f"max({total}, 0)" if morph.positive else total

    def in_bins(
        self, ref: Ref, names: Sequence[str], edges: Sequence[Floats]
    ) -> Floats | list[Ref]:
        """At each bin's centre: numbers if they all are, or else nodes."""
        if isinstance(node := self.node(ref), graph.Steps) and self.is_on(node, names, edges):
            return node.values if isinstance(node.values, np.ndarray) else list(node.values)
        centres = np.meshgrid(*((e[1:] + e[:-1]) / 2 for e in edges), indexing="ij")
        points = zip(*(column.ravel().tolist() for column in centres), strict=True)
        texts = [self.at(dict(zip(names, point, strict=True))).text(ref) for point in points]
        self.tally.add("characters in formulas", sum(map(len, texts)))
        numbers = [number_in(text) for text in texts]
        return [*map(graph.Operand, texts)] if None in numbers else np.array(numbers)

    def is_on(self, steps: graph.Steps, names: Sequence[str], edges: Sequence[Floats]) -> bool:
        """Whether these are its observables and its bins."""
        own = [*map(self.observable, steps.xs)]
        return own == list(names) and all(map(graph.same_edges, steps.edges, edges))

    def used(self, names: Collection[str]) -> tuple[dict[str, Parameter], dict[str, str]]:
        """The parameters and the functions among these names."""
        return (
            {name: p for name, p in self.parameters.items() if name in names},
            {name: text for name, text in self.formulas.functions.items() if name in names},
        )


def _searched(x: str, edges: Floats, piece: Callable[[int], str], first: int, end: int) -> str:
    """The piece that x lies in, by bisection."""
    if end - first == 1:
        return piece(first)
    middle = (first + end) // 2
    below, above = (
        _searched(x, edges, piece, first, middle),
        _searched(x, edges, piece, middle, end),
    )
    if len(below) + len(above) > MAX_LENGTH:
        raise InputError(f"A table in a formula grows past the limit of {MAX_LENGTH:,} characters.")
    return below if below == above else f"where({x} < {numeral(edges[middle])}, {below}, {above})"
