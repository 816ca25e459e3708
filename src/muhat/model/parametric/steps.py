"""The fused steps of a density's graph: special functions, integrals and tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.expression import Node, Operand, call, reachable
from muhat.kernels.backend.simd import aligned, padded
from muhat.kernels.parametric import fused, quadrature, tables
from muhat.kernels.parametric.quadrature import NODES, Integrand, Quadrature
from muhat.model.formulas import integers
from muhat.model.parametric.programs import Maker, Memory, Scope, derivatives_of
from muhat.model.parametric.scaled import Scaled

MAX_EVEN_PANELS = 512
_TOLERANCE, _TABLE_TOLERANCE = 1e-10, 1e-8
_TRAIL = 20_001
_SLIVER = 1e-9  # of the span
_NO_TABLE = np.zeros((0, 0))


@dataclass(frozen=True, eq=False)
class Special:
    """A kernel of `kernels.parametric.fused`."""

    kernel: Any
    results: int
    table: Floats

    def maker(self, scope: Scope, operands: list[int], results: list[int]) -> Maker:
        places = np.array(operands), np.array(results)
        return lambda memory: (
            self.kernel,
            fused.Fused(memory.array, memory.base, *places, self.table),
        )

    def on(self, *operands: Node) -> Node:
        return operands[0].graph.add("fused", operands, self)

    def function(self, *operands: Node) -> Node:
        """For a kernel whose results are a value and its slope in each operand."""
        step, graph = self.on(*operands), operands[0].graph
        return graph.result(
            step, 0, ((o, graph.result(step, k)) for k, o in enumerate(operands, 1))
        )


CRYSTAL_BALL = Special(fused.crystal_ball, 4, _NO_TABLE)
VOIGT = Special(fused.voigt, 3, _NO_TABLE)
_NORMAL_CDF = Special(fused.normal_cdf, 3, _NO_TABLE)


def normal_cdf(u: Node) -> Scaled:
    step, result = _NORMAL_CDF.on(u), u.graph.result
    return Scaled(result(step, 0, [(u, result(step, 2))]), result(step, 1))


def bin_number(x: Node, edges: Floats) -> Node:
    """The outermost bins reach on for ever."""
    return x.graph.result(Special(fused.find_bins, 1, np.array([edges], dtype=float)).on(x), 0)


def piece(number: Node, table: Floats, x: Node | None = None) -> Node:
    """The polynomial in the table's row of that number: its origin, then its coefficients."""
    step = Special(fused.polynomial_pieces, 2, np.ascontiguousarray(table)).on(number, x or number)
    return number.graph.result(step, 0, [(x, number.graph.result(step, 1))] if x else [])


class Hints(NamedTuple):
    """What is known about a function of one variable."""

    landmarks: Sequence[Operand]
    span: tuple[float, float]
    is_written: bool
    jumps: Sequence[Operand] = ()


class _Inner:
    """A function of `variable` with its slope rows, as a program of its own."""

    def __init__(self, value: Scaled, variable: Node, hints: Hints) -> None:
        def is_outside(node: Node) -> bool:
            return not variable.columns & node.columns

        self.variable, self.hints = variable, hints
        rows, self.slopes = derivatives_of(value, is_outside)
        self.nodes = [*value, *rows]
        needed = reachable(self.nodes, is_outside)
        self.outside = [node for node in needed if is_outside(node)]
        marks = [variable.graph.node(mark) for mark in hints.landmarks]
        self.fixed = np.unique([mark.value for mark in marks if mark.value is not None])
        self.moving = [*{mark: None for mark in marks if mark.value is None and is_outside(mark)}]
        everything = reachable(self.nodes, lambda _: False)
        details = [node.detail for node in everything if node.operation == "fused"]
        self.calls_python = any(getattr(step, "calls_python", False) for step in details)
        self.is_tabulated = any(isinstance(step, _Table) for step in details)

    def combined(self, results: Sequence[Node]) -> Iterable[tuple[Node, Node]]:
        """Each leaf with the slope in it, from what has become of the rows."""
        for leaf, parts in self.slopes.items():
            first, *rest = (call("chain", results[2 + row], weight) for row, weight in parts)
            yield leaf, sum(rest, first)

    def placed(self, scope: Scope, operands: list[int]) -> Any:
        """Compile it below `scope`. Returns what makes its `Integrand` in a thread's memory."""
        own = Scope(scope.plan, max(scope.depth, 0) + 1)
        variable = own.given(self.variable)
        imports = integers(((scope.place(n), own.given(n)) for n in self.outside if n.columns), 2)
        results, moving = (
            own.results(self.nodes),
            np.array([*map(scope.place, self.moving)], np.int64),
        )
        watched = np.array(
            operands if max(operands, default=-1) < 0 and not self.calls_python else [], np.int64
        )

        def integrand(memory: Memory) -> Integrand:
            return Integrand(
                memory.array, memory.base, memory.run, memory.program(own), variable, imports,
                results, self.fixed, moving, np.array(self.hints.span), self.hints.is_written,
                memory.settings, watched, np.full(len(watched) + 1, np.nan),
                np.empty(self.most_edges),
            )  # fmt: skip

        return integrand

    @property
    def most_edges(self) -> int:
        return len(self.fixed) + len(self.moving) + MAX_EVEN_PANELS * self.hints.is_written + 4


class _Integral:
    def __init__(self, inner: _Inner, traced: bool) -> None:
        self.inner, self.traced, self.results = inner, traced, len(inner.nodes)
        self.calls_python = inner.calls_python

    def maker(self, scope: Scope, operands: list[int], results: list[int]) -> Maker:
        integrand, chunk = self.inner.placed(scope, operands), scope.plan.chunk
        tolerance, batch = (
            _TABLE_TOLERANCE if self.inner.is_tabulated else _TOLERANCE,
            chunk // NODES,
        )

        def make(memory: Memory) -> tuple[Any, Quadrature]:
            queue = np.empty((2 * (self.inner.most_edges + batch + 300), 5))
            memory.by_step[self] = record = Quadrature(
                integrand(memory), np.array(operands[:2]), np.array(results), tolerance, batch,
                queue, np.zeros(2, np.int64), np.empty((3, chunk)), np.empty((batch, 2)),
                np.zeros(_TRAIL if self.traced else 1),
            )  # fmt: skip
            return quadrature.integrate, record

        return make


def integral(
    value: Scaled, variable: Node, low: Operand, high: Operand, hints: Hints, traced: bool = False
) -> Scaled:
    """By quadrature. The limits are taken to have no slope, and of the landmarks only the jumps."""
    inner, graph = _Inner(value, variable, hints), variable.graph
    operands = (graph.node(low), graph.node(high), *inner.moving, *inner.outside)
    step = graph.add("fused", operands, _Integral(inner, traced))
    results = [graph.result(step, number) for number in range(len(inner.nodes))]
    slopes = list(inner.combined(results))
    # Leibniz's rule. The value on each side of a jump is the mean over a sliver there.
    width, plain = _SLIVER * (hints.span[1] - hints.span[0]), Hints((), hints.span, False)
    for jump in dict.fromkeys(map(graph.node, hints.jumps)):
        if jump.varied and not jump.columns & variable.columns:
            sides = []
            for ends in ((jump - width, jump), (jump, jump + width)):
                factor, exponent = integral(value, variable, *ends, plain)
                share = call("chain", factor, call("exp", exponent - results[1]))
                sides.append(share / (ends[1] - ends[0]))
            inside = call("<", low, jump) * call("<=", jump, high)
            slopes.append((jump, call("chain", inside, sides[0] - sides[1])))
    return Scaled(graph.result(step, 0, slopes), results[1])


def trails(memory: Memory) -> Floats:
    """The ends of the panels that mattered to the last run of the traced integrals."""
    records = (record for step, record in memory.by_step.items() if getattr(step, "traced", False))
    return np.concatenate([record.trail[1 : 1 + int(record.trail[0])] for record in records])


class _Table:
    results = 1

    def __init__(self, inner: _Inner) -> None:
        self.inner, self.calls_python = inner, inner.calls_python

    def maker(self, scope: Scope, operands: list[int], results: list[int]) -> Maker:
        integrand, inner = self.inner.placed(scope, operands), self.inner
        panels = tables.MAX_PANELS + inner.most_edges

        def make(memory: Memory) -> tuple[Any, tables.PiecewiseTable]:
            memory.by_step[self] = record = tables.PiecewiseTable(
                integrand(memory), np.array(inner.hints.span), results[0], np.zeros(panels + 1),
                np.zeros(1, np.int64), aligned(panels, NODES, padded(len(inner.nodes))),
                np.empty(panels),
            )  # fmt: skip
            return tables.tabulate, record

        return make


class _Lookup:
    def __init__(self, table: _Table) -> None:
        self.table, self.results = table, len(table.inner.nodes)

    def maker(self, scope: Scope, operands: list[int], results: list[int]) -> Maker:
        def make(memory: Memory) -> tuple[Any, tables.Lookup]:
            table, scratch = memory.by_step[self.table], aligned(padded(self.results))
            return tables.look_up, tables.Lookup(table, operands[1], np.array(results), scratch)

        return make


def tabulated(value: Scaled, variable: Node, hints: Hints) -> Scaled:
    """The same function within the span, at the cost of a polynomial for each point."""
    inner, graph = _Inner(value, variable, hints), variable.graph
    table = _Table(inner)
    version = graph.result(graph.add("fused", (*inner.moving, *inner.outside), table), 0)
    step = graph.add("fused", (version, variable), _Lookup(table))
    results = [graph.result(step, number) for number in range(len(inner.nodes))]
    return Scaled(graph.result(step, 0, inner.combined(results)), results[1])
