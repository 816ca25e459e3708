"""Turn a channel's shapes into normalised densities in one graph."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.expression import Graph, Node, Operand, call
from muhat.core.formula import names_in, quoted
from muhat.model.parametric import catalogue, written
from muhat.model.parametric.algebra import (
    Algebra,
    Axis,
    Density,
    Factor,
    Limits,
    constant,
    multiplied,
)
from muhat.model.parametric.catalogue import ShapeCurve
from muhat.model.parametric.scaled import Scaled, from_formula
from muhat.model.parametric.shapes import KINDS, PEAKS, Shape, sizes_of
from muhat.model.parametric.steps import bin_number, piece

# Makes the node of a user's function from its shape, its observables and its arguments.
FunctionNode = Callable[[Shape, Sequence[Node], Sequence[Node]], Scaled]


class Component(NamedTuple):
    name: str
    size: Node  # its yield or its fraction
    density: Density


def formulas_of(shape: Shape) -> Iterator[str]:
    """All that its graph reads."""
    for part in shape.walk():
        yield from (
            text for key, text in part.formulas() if key not in ("events", "fraction", "formula")
        )
        if part.kind == "formula":
            yield from map(quoted, names_in(str(part.given["formula"])))
        if part.kind == "sum":
            yield from (size for size in sizes_of(part)[0] if isinstance(size, str))


def inputs_of(shape: Shape, observables: Sequence[str]) -> tuple[str, ...]:
    """Each formula without an observable, and the other names in those that have one."""
    found: list[str] = []
    for text in formulas_of(shape):
        names = [name for name in names_in(text) if name not in observables]
        found += [text] if len(names) == len(names_in(text)) else map(quoted, names)
    return tuple(dict.fromkeys(found))


def labels_of(total: Shape) -> list[str]:
    """A name for each of a sum's shapes."""
    labels = [shape.label for shape in total.given["shapes"]]
    return [
        f"{label}_{labels[:k].count(label) + 1}" if labels.count(label) > 1 else label
        for k, label in enumerate(labels)
    ]


class Densities(Algebra):
    """`choices` has the value of each index. Only the `varied` inputs get derivatives."""

    def __init__(
        self,
        axes: Sequence[Axis],
        inputs: Sequence[str],
        varied: Sequence[bool],
        choices: Mapping[str, int],
        function_node: FunctionNode | None,
    ) -> None:
        super().__init__(Graph(), axes)
        self._inputs = {text: self.graph.input(k, varied[k]) for k, text in enumerate(inputs)}
        self._choices, self._function_node, self._numbers = choices, function_node, count()
        self.doubts: list[Operand] = []  # any that is not 0 says that the sum may be negative
        self.peaks: list[tuple[str, Node]] = []  # the observable and the position of each

    def components(self, total: Shape) -> list[Component]:
        found = []
        for name, shape, size in zip(
            labels_of(total), total.given["shapes"], sizes_of(total)[0], strict=True
        ):
            with located(f"shape {name!r}"):
                if size is True:
                    whole = self._efficient(shape, None)
                    node = self.value(
                        self.integrated(whole, self.ranges(shape.given["observable"]))
                    ).node()
                else:
                    node = self._size(size, shape)
                if node.columns and "events" in shape.given:
                    raise InputError("A yield cannot depend on an observable.")
                found.append(Component(name, node, self._density(shape, None)))
        return found

    def _size(self, size: Any, shape: Shape) -> Node:
        node = self._argument(size)
        if own := node.columns.intersection(shape.given["observable"]):
            raise InputError(f"Its share cannot depend on its own observable {min(own)!r}.")
        self.doubts.append(1.0 if node.columns else call("<", node, 0.0))
        return node

    def _argument(self, value: Any, at: Mapping[str, Node] | None = None) -> Any:
        """`at` replaces some observables."""
        if isinstance(value, tuple):
            return [self._argument(item, at) for item in value]
        if not isinstance(value, str):
            return self.graph.node(value)
        return self._inputs.get(value) or self.graph.formula(
            value, lambda name: self._named(name, at or {})
        )

    def _named(self, name: str, at: Mapping[str, Node]) -> Node:
        return at.get(name) or (
            self.graph.column(name) if name in self.axes else self._inputs[quoted(name)]
        )

    def _density(self, shape: Shape, resolution: Shape | None) -> Density:
        density = self._efficient(shape, resolution)
        if "shapes" in shape.given and not (
            _overlaps(shape) or {"efficiency", "period"} & shape.given.keys()
        ):
            return density
        return self.normalised(density, shape.given["observable"])

    def _efficient(self, shape: Shape, resolution: Shape | None) -> Density:
        """Before its own normalisation. A sum's resolution acts on each of its shapes."""
        if resolution and ({"resolution", "efficiency"} & shape.given.keys()):
            raise InputError(
                "The shapes of a sum with a resolution cannot have their own, or an efficiency."
            )
        resolution = shape.get("resolution", resolution)
        if resolution and "period" in shape.given:
            density = self._cyclic(shape, resolution, shape.given["period"])
        elif _overlaps(shape):
            density = self._composite(shape, self._factor_of_product)
        elif "shapes" in shape.given:
            density = self._composite(shape, lambda part: self._density(part, resolution))
        elif resolution:
            density = self._convolved(shape, resolution)
        else:
            density = [(self._leaf(shape, {}),)]
        if efficiency := shape.get("efficiency"):
            return multiplied(density, self._plain(efficiency))
        return density

    def _factor_of_product(self, shape: Shape) -> Density:
        """Where the product is normalised, only a conditional factor needs its own integral."""
        density, own = self._efficient(shape, None), shape.given["observable"]
        is_conditional = any(f.value.columns.difference(own) for term in density for f in term)
        return self.normalised(density, own) if is_conditional else density

    def _cyclic(self, shape: Shape, resolution: Shape, period: tuple[float, float]) -> Density:
        """The fractions of a sum hold before this convolution, as they do in RooFit."""

        def normalised(part: Shape) -> Density:
            if {"resolution", "efficiency"} & part.given.keys() or part.kind == "product":
                raise InputError("A convolution with a period takes plain shapes, or their sum.")
            if "shapes" in part.given:
                return self._composite(part, normalised)
            ((_, norm),) = self._density(part, None)
            return multiplied(self._convolved(part, resolution, period), [(norm,)])

        if "shapes" in shape.given:
            return self._composite(shape, normalised)
        return self._convolved(shape, resolution, period)

    def _plain(self, shape: Shape) -> Density:
        """An efficiency is not normalised."""
        return (
            self._composite(shape, self._plain)
            if "shapes" in shape.given
            else self._efficient(shape, None)
        )

    def _composite(self, shape: Shape, density_of: Callable[[Shape], Density]) -> Density:
        parts = shape.given["shapes"]
        if shape.kind == "choice":
            return density_of(parts[self._choices[shape.given["index"]]])
        if shape.kind == "product":
            return multiplied(*map(density_of, parts))
        sizes, are_yields = sizes_of(shape)
        if are_yields:
            raise InputError("Only the outermost shapes have events. Give these fractions.")
        pairs = zip(sizes, parts, strict=True)
        return [
            t
            for size, part in pairs
            for t in multiplied(constant(self._size(size, part)), density_of(part))
        ]

    def _arguments(self, shape: Shape, at: Mapping[str, Node]) -> dict[str, Any]:
        keys = (key for key in KINDS[shape.kind] if key in shape.given)
        return {
            str(k): shape.get(str(k)) if k == "sides" else self._argument(shape.get(str(k)), at)
            for k in keys
        }

    def _curve(
        self, shape: Shape, at: Mapping[str, Node], ends: tuple[float, float] | None = None
    ) -> ShapeCurve:
        """Of a built-in shape. Its closed forms hold if its arguments lack its observable."""
        name, arguments = shape.given["observable"][0], self._arguments(shape, at)
        x = self._argument(shape.get("variable", quoted(name)), at)
        curve: ShapeCurve = catalogue.CURVES[shape.kind](
            x, ends or self.axes[name].ends, **arguments
        )
        self.doubts.append(curve.doubt if not getattr(curve.doubt, "columns", ()) else 1.0)
        if any(name in names_in(text) for _, text in shape.formulas()):
            return ShapeCurve(curve.value, [math.nan])
        return curve

    def _leaf(self, shape: Shape, at: Mapping[str, Node]) -> Factor:
        """`at` may put a column of a convolution in place of its observable."""
        variables = [
            self._named(name, at) for name in shape.get("leading", shape.given["observable"])
        ]
        if shape.kind == "uniform":
            return Factor(Scaled.plain(self.graph.one))
        if shape.kind == "histogram":
            edges = [np.array(axis) for axis in shape.given["edges"]]
            return self._histogram(shape.given["contents"], variables, edges)
        if shape.kind == "formula":
            self.doubts.append(1.0)
            formula = self.graph.formula(
                str(shape.given["formula"]), lambda name: self._named(name, at)
            )
            return self._formula(formula, True)
        if shape.kind == "function":
            assert self._function_node is not None
            arguments = [self._argument(text) for _, text in shape.given["arguments"]]
            # A sliver of a panel at each end shows whether it turns negative there.
            spans = {
                name: axis.span
                for name, axis in self.axes.items()
                if self.graph.column(name) in variables
            }
            marks = {
                name: [a + 1e-7 * (b - a), b - 1e-7 * (b - a)] for name, (a, b) in spans.items()
            }
            marks |= {f"{name}?": [] for variable in variables for name in variable.columns}
            return Factor(self._function_node(shape, variables, arguments), marks)
        if (
            shape.kind in PEAKS
            and not at
            and "variable" not in shape.given
            and not (mean := self._argument(shape.given["mean"])).columns
        ):
            self.peaks.append((shape.given["observable"][0], mean))
        return self._factor(self._curve(shape, at), min(variables[0].columns))

    def _factor(self, curve: ShapeCurve, name: str) -> Factor:
        def integral(over: str, limits: Limits) -> Density | None:
            return constant(curve.integral(*limits)) if curve.integral and over == name else None

        known = math.nan not in curve.landmarks
        return Factor(curve.value, {name: curve.landmarks} if known else {}, integral)

    def _formula(self, formula: Node, separable: bool) -> Factor:
        def integral(name: str, limits: Limits) -> Density | None:
            """One that factorises needs no nested quadrature, and often none that changes."""
            if len(formula.columns) < 2 or not (terms := written.separated(formula)):
                return None
            density = [
                (Factor(Scaled.plain(coefficient)), *(self._formula(f, False) for f in factors))
                for coefficient, factors in terms
            ]
            return self.integrated(density, {name: [limits]})

        landmarks: dict[str, Sequence[Operand]] = {f"{name}?": () for name in formula.columns}
        for name in formula.columns:
            low, high = self.axes[name.partition("'")[0] if name not in self.axes else name].span
            column = self.graph.column(name)
            landmarks[name], landmarks[f"{name}!"] = written.landmarks_in(
                formula, column, high - low
            )
        return Factor(from_formula(formula), landmarks, integral if separable else None)

    def _histogram(
        self, contents: Sequence[Any], variables: list[Node], edges: list[Floats]
    ) -> Factor:
        """It is zero beyond its edges."""
        sizes = [len(axis) - 1 for axis in edges]
        volumes = math.prod(np.ix_(*map(np.diff, edges)), start=np.ones(sizes))
        is_formula = np.array([isinstance(item, str) for item in contents])
        numbers = np.array([0.0 if isinstance(item, str) else item for item in contents])
        tables = (
            {self.graph.one: numbers.reshape(sizes) / volumes}
            if numbers.any() or not is_formula.any()
            else {}
        )
        for k in np.flatnonzero(is_formula).tolist():
            self.doubts.append(call("<", formula := self._argument(contents[k]), 0.0))
            tables.setdefault(formula, np.zeros(sizes)).flat[k] += 1 / volumes.flat[k]
        return self._steps(tables, variables, edges)

    def _steps(
        self, tables: Mapping[Node, Floats], variables: list[Node], edges: list[Floats]
    ) -> Factor:
        """Σ coefficient × the height in its table."""
        number = self.graph.zero
        for x, axis in zip(variables, edges, strict=True):
            # The last edge belongs to the last bin, and there is an empty one on either side.
            bounds = [
                2 * axis[0] - axis[1],
                *axis[:-1],
                np.nextafter(axis[-1], np.inf),
                2 * axis[-1] - axis[-2],
            ]
            number = number * (len(axis) + 1) + bin_number(x, np.array(bounds))
        value = self.graph.zero
        for coefficient, table in tables.items():
            heights = np.pad(table, 1).ravel() if variables else table.ravel()
            value += coefficient * (
                piece(number, np.column_stack([0 * heights, heights])) if variables else heights[0]
            )
        names = [x.detail for x in variables]

        def integral(name: str, limits: Limits) -> Density | None:
            if name not in names or any(isinstance(limit, Node) for limit in limits):
                return None
            k = names.index(name)
            lengths = np.diff(np.clip(edges[k], *np.array(limits)))
            rest = {c: np.tensordot(table, lengths, (k, 0)) for c, table in tables.items()}
            return [
                (self._steps(rest, variables[:k] + variables[k + 1 :], edges[:k] + edges[k + 1 :]),)
            ]

        landmarks = {name: axis.tolist() for name, axis in zip(names, edges, strict=True) if name}
        return Factor(Scaled.plain(value), landmarks, integral)

    def _convolved(self, shape: Shape, resolution: Shape, period: Sequence[float] = ()) -> Density:
        if "shapes" in resolution.given:
            return self._composite(resolution, lambda part: self._convolved(shape, part, period))
        if {"resolution", "efficiency"} & resolution.given.keys() or resolution.kind not in (
            *PEAKS,
            "formula",
            "function",
        ):
            raise InputError(
                "A resolution is a plain peak, formula or function, or a sum of those."
            )
        (name,) = shape.given["observable"]
        x = self.graph.column(name)
        alone = not any(
            name in names_in(text) for s in (shape, resolution) for _, text in s.formulas()
        )
        if (shape.kind, resolution.kind) == ("decay", "gaussian") and alone and not period:
            arguments = self._arguments(resolution, {}) | self._arguments(shape, {})
            return [(self._factor(catalogue.smeared_decay(x, **arguments), name),)]
        return [self._by_quadrature(shape, resolution, name, period)]

    def _by_quadrature(
        self, shape: Shape, resolution: Shape, name: str, period: Sequence[float]
    ) -> tuple[Factor, ...]:
        """∫ shape(v)·resolution(x − v) dv over all v, so that events migrate into the range too."""
        x, span, everywhere = self.graph.column(name), self.axes[name].span, (-math.inf, math.inf)
        v, u = (self.graph.column(f"{name}'{next(self._numbers)}") for _ in range(2))
        true, support = self._leaf(shape, {name: v}), everywhere
        if shape.kind in catalogue.CURVES:
            support = self._curve(shape, {name: v}).support  # type: ignore[assignment]
        gap, turn = x - v, period[1] - period[0] if period else 0.0
        if period:  # the shorter way round
            gap += turn * (call("<", gap, -turn / 2) - call("<", turn / 2, gap))
        if resolution.kind in PEAKS:
            smear, whole = (self._curve(resolution, {name: at}, everywhere) for at in (gap, u))
            alone = self._factor(whole, u.detail)
        else:
            smear, alone = (
                ShapeCurve(self._leaf(resolution, {name: gap}).value),
                self._leaf(resolution, {name: u}),
            )
        length = span[1] - span[0]
        around = [length * share for share in (0, -0.1, 0.1, -1e-2, 1e-2, -1e-3, 1e-3, -1e-4, 1e-4)]
        offsets = [m for m in smear.landmarks if m is not math.nan] or [
            *alone.landmarks.get(u.detail, ()),
            *around,
        ]
        alone = alone._replace(landmarks={**alone.landmarks, u.detail: offsets})
        area = alone.integral(u.detail, everywhere) if alone.integral else None
        area = area or [
            (self.by_quadrature((alone,), u.detail, everywhere, (-length / 2, length / 2)),)
        ]
        low, high = _overlap(
            support,
            (
                x - smear.support[1] if smear.support[1] != math.inf else -math.inf,
                x - smear.support[0] if smear.support[0] != -math.inf else math.inf,
            ),
        )
        places = [x - offset for offset in offsets]
        if period:
            low, high = _overlap(support, (period[0], period[1]))
            far = call("where", call("<", x, period[0] + turn / 2), turn, -turn)
            places += [x + far / 2, *(place + far for place in places)]
        smearing = Factor(smear.value, {v.detail: places, name: ()})
        marks = [mark + offsets[0] for mark in true.landmarks.get(v.detail, ())]
        marks += [marks[0] + (offset - offsets[0]) for offset in offsets] if marks else []
        known: dict[str, Any] = {name: marks} | (
            {} if marks and f"{v.detail}?" not in true.landmarks else {f"{name}?": []}
        )
        convolution = self.by_quadrature((true, smearing), v.detail, (low, high), span, known)
        return convolution, Factor(self.value(area).inverse())


def _overlaps(shape: Shape) -> bool:
    """Whether it is a product of shapes that share an observable."""
    parts = shape.given["shapes"] if shape.kind == "product" else ()
    return sum(len(part.given["observable"]) for part in parts) > len(shape.given["observable"])


def _overlap(one: Limits, other: Limits) -> Limits:
    def nearer(function: str, a: Operand, b: Operand) -> Operand:
        if a in (-math.inf, math.inf) or b in (-math.inf, math.inf):
            return b if a in (-math.inf, math.inf) else a
        return call(function, a, b)

    return nearer("max", one[0], other[0]), nearer("min", one[1], other[1])
