"""Turn the nodes of a graph into the kernel's programs, with a place in memory for each."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.expression import Combination, Node, folded, reachable, reverse_sweep
from muhat.kernels.backend.calls import address_of
from muhat.kernels.backend.simd import LANES, aligned
from muhat.kernels.parametric.program import CALL, OPERATIONS, Program, run
from muhat.kernels.parametric.sums import Query, Slopes, Stages, results_at
from muhat.model.channel import owned
from muhat.model.formulas import integers
from muhat.model.parametric.scaled import Scaled

CHUNK = 128  # points in the cache at once
PYTHON_CHUNK = 16_384  # enough to hide the cost of calling a user's function
_CODES = {name: code for code, name in enumerate(OPERATIONS)}
_ANY_PROGRAM = Program(np.zeros(0), 0, np.zeros((0, 5), dtype=np.int64))

# Makes a fused step's kernel and its record, in one thread's memory.
Maker = Callable[["Memory"], tuple[Any, Any]]


class FusedStep(Protocol):
    """The `detail` of a node whose operation is "fused"."""

    @property
    def results(self) -> int: ...

    def maker(self, scope: "Scope", operands: list[int], results: list[int]) -> Maker: ...


class Scope:
    """One program. Its rows are used again once their node is no longer needed.

    Nodes that depend on no column lie in the plan's cells. An integrand is a scope one deeper.
    """

    def __init__(self, plan: "Plan", depth: int) -> None:
        self.plan, self.depth = plan, depth
        self.steps: list[tuple[int, ...]] = []
        self.makers: dict[int, Maker] = {}  # for the fused steps, by their number
        self.places: dict[Node, int] = {}
        self._free: list[int] = []
        self._rows = 0

    @cached_property
    def table(self) -> Ints:
        return integers(self.steps, 5)

    def place(self, node: Node) -> int:
        return self.places[node] if node.columns else self.plan.cells.places[node]

    def new_place(self) -> int:
        if self.depth < 0:
            return self.plan.new_cell()
        if not self._free:
            self._free.append(self.plan.row(self.depth, self._rows))
            self._rows += 1
        return self._free.pop()

    def given(self, node: Node) -> int:
        """The row of a node that the caller fills."""
        self.places[node] = self.new_place()
        return self.places[node]

    def middle(self, node: Node, low: Node, high: Node) -> None:
        """Fill a column with the middle of two others."""
        row, half = self.given(node), self.place(node.graph.node(0.5))
        self.steps.append((_CODES["+"], row, self.places[low], self.places[high], -LANES))
        self.steps.append((_CODES["*"], row, row, half, -LANES))

    def compute(self, nodes: Sequence[Node], kept: Sequence[Node]) -> None:
        """The nodes, which come operands first. Those that are `kept` keep their places."""
        uses = Counter(operand for node in nodes for operand in node.operands)
        uses.update(kept)
        products = self._fused_products(nodes, uses)
        for node in nodes:
            if node in self.places or node in products.values() or node.operation == "result":
                continue
            operation, operands = node.operation, node.operands
            if node in products:
                other = operands[operands[0] is products[node]]
                operation, operands = "multiply-add", (*products[node].operands, other)
            places = [self.place(operand) for operand in operands]
            if operation == "fused":
                self._fuse(node, places, uses)
            else:
                self.places[node] = self.new_place()
                self.steps.append(
                    (_CODES[operation], self.places[node], *places, -LANES, -LANES)[:5]
                )
            uses.subtract(operands)
            if self.depth >= 0:
                self._free += [self.places[o] for o in set(operands) if o.columns and not uses[o]]

    def _fused_products(self, nodes: Sequence[Node], uses: Mapping[Node, int]) -> dict[Node, Node]:
        """Each sum that can swallow a product which nothing else needs."""
        own = set(nodes) - self.places.keys()
        return {
            node: operand
            for node in nodes
            if node.operation == "+"
            for operand in node.operands
            if operand.operation == "*" and uses[operand] == 1 and operand in own
        }

    def _fuse(self, node: Node, operands: list[int], uses: Mapping[Node, int]) -> None:
        step: FusedStep = node.detail
        results = [self.new_place() for _ in range(step.results)]
        self.makers[len(self.steps)] = step.maker(self, operands, results)
        self.steps.append((CALL, 0, 0, 0, 0))
        for number, place in enumerate(results):
            if (result := node.graph.known("result", (node,), number)) and uses[result]:
                self.places[result] = place
            elif self.depth >= 0:
                self._free.append(place)

    def results(self, nodes: Sequence[Node]) -> Ints:
        """Compute these from what is given, each into a row of its own."""
        given = set(self.places.values())
        needed = reachable(nodes, lambda node: node in self.places or not node.columns)
        self.compute(
            [n for n in needed if n.columns and n not in self.places], [*nodes, *self.places]
        )
        places: list[int] = []
        for node in nodes:
            if (place := self.place(node)) < 0 or place in given or place in places:
                self.steps.append((_CODES["+"], copy := self.new_place(), place, -LANES, -LANES))
                place = copy
            places.append(place)
        return np.array(places, dtype=np.int64)


class Plan:
    """The programs that give some results for each point, and some cells. Threads share it."""

    def __init__(
        self,
        results: Sequence[Node],
        columns: Sequence[str],
        inputs: int,
        cells: Sequence[Node] = (),
        chunk: int = CHUNK,
    ) -> None:
        graph, self.chunk = results[0].graph, chunk
        self._rows: dict[tuple[int, int], int] = {}
        self._cells = 0
        self.cells, self.rows = Scope(self, -1), Scope(self, 0)
        needed = [n for n in reachable([*results, *cells], lambda _: False) if not n.columns]
        numbers = dict.fromkeys(
            [graph.zero, graph.node(0.5), *(node for node in needed if node.value is not None)]
        )
        self._numbers = np.repeat([node.value for node in numbers], LANES)[::-1]
        for node in numbers:  # the first cell is zero
            self.cells.given(node)
        by_index = {node.detail: node for node in needed if node.operation == "input"}
        self.inputs = np.array(
            [
                self.cells.given(by_index[k]) if k in by_index else self.new_cell()
                for k in range(inputs)
            ],
            dtype=np.int64,
        )
        # Any cell may be read by a row, so none is swallowed or overwritten.
        self.cells.compute(needed, needed)
        self.columns = np.array([self.rows.given(graph.column(name)) for name in columns], np.int64)
        self.uses = frozenset().union(*(node.columns for node in results))
        for name in sorted(self.uses.difference(columns)):
            self.rows.middle(graph.column(name), *(graph.column(name + side) for side in "><"))
        self.results = self.rows.results(results)
        self._own = threading.local()

    def new_cell(self) -> int:
        self._cells += 1
        return -LANES * self._cells

    def row(self, depth: int, number: int) -> int:
        """Integrands of one depth never run at once, and share their rows."""
        return self._rows.setdefault((depth, number), len(self._rows) * self.chunk)

    def new_memory(self, settings: Floats) -> "Memory":
        base = LANES * self._cells
        array = aligned(base + len(self._rows) * self.chunk)
        array[base - len(self._numbers) : base] = self._numbers
        return Memory(self, array, base, settings)

    def memory(self, settings: Floats) -> "Memory":
        """This thread's, for queries."""
        if not hasattr(self._own, "memory"):
            self._own.memory = self.new_memory(settings.copy())
        memory: Memory = self._own.memory
        memory.settings[:] = settings
        return memory


class Memory:
    """One thread's arrays for a plan. It keeps alive the records that steps know by address."""

    def __init__(self, plan: Plan, array: Floats, base: int, settings: Floats) -> None:
        self.array, self.base, self.settings = array, base, settings
        self.records: list[Any] = []
        self.by_step: dict[Any, Any] = {}
        self.run = address_of(run, _ANY_PROGRAM, 0)
        programs = self.program(plan.cells), self.program(plan.rows)
        self.stages = Stages(
            array, base, plan.chunk, self.run, *programs, plan.inputs, plan.columns, plan.results
        )
        self._query: Query | None = None

    def program(self, scope: Scope) -> int:
        """The address of a new record for it."""
        steps = scope.table.copy()
        for number, make in scope.makers.items():
            kernel, record = make(self)
            self.records.append(record)
            steps[number, 1:3] = address_of(kernel, record, 0), record.address
        self.records.append(program := Program(self.array, self.base, steps))
        return program.address

    def results_at(self, inputs: Floats, columns: Floats, count: int | None = None) -> Floats:
        """A row for each result, or for the first few. `columns` has a row for each column."""
        self._query = self._query or Query(self.stages)
        results = np.empty((count or len(self.stages.results), columns.shape[1]))
        flat = owned(columns).ravel()
        results_at(self._query, np.array(inputs, dtype=float), flat, results)
        return results


class Derivatives(NamedTuple):
    """The slope of f·exp(e) in a leaf is exp(e)·Σ coefficient·row."""

    rows: list[Node]
    by_leaf: dict[Node, list[tuple[int, Node]]]


def derivatives_of(value: Scaled, is_leaf: Callable[[Node], bool]) -> Derivatives:
    """The leaves are the nodes that are the same at every point."""
    factor, one = value.factor, value.factor.graph.one
    seeds: dict[Node, Combination] = {
        value.exponent: {one: factor} if is_leaf(factor) else {factor: one}
    }
    if factor is value.exponent:
        seeds[factor] = {one + folded(seeds[factor]): one}
    else:
        seeds[factor] = {one: one}
    leaves = reverse_sweep(seeds, is_leaf, is_leaf)
    # Every row costs a sum over the points, so those that only one leaf needs are added up first.
    rows = {
        row: None for combination in leaves.values() if len(combination) == 1 for row in combination
    }
    for leaf, combination in leaves.items():
        if len(own := {row: c for row, c in combination.items() if row not in rows}) > 1:
            leaves[leaf] = {row: c for row, c in combination.items() if row in rows} | {
                folded(own): one
            }
    numbers: dict[Node, int] = {}
    by_leaf = {
        leaf: [(numbers.setdefault(row, len(numbers)), c) for row, c in combination.items()]
        for leaf, combination in leaves.items()
    }
    return Derivatives(list(numbers), by_leaf)


class SumPlan:
    """For a sum over points of some function of `value`, plus a `constant` of the inputs."""

    def __init__(
        self,
        value: Scaled,
        columns: Sequence[str],
        inputs: int,
        constant: Node | None = None,
        cells: Sequence[Node] = (),
        chunk: int = CHUNK,
    ) -> None:
        rows, by_leaf = derivatives_of(value, lambda node: not node.columns)
        one, self.rows, self.inputs = value.factor.graph.one, len(rows), inputs
        # One sweep from all the leaves, in which a row's number stands for the row.
        seeds: dict[Node, Combination] = {}
        graph = one.graph
        tags = {graph.add("tag", (), number): number for number in range(-1, len(rows))}
        by_number = {number: tag for tag, number in tags.items()}
        for leaf, parts in by_leaf.items():
            seeds[leaf] = {by_number[number]: coefficient for number, coefficient in parts}
        if constant is not None:
            seeds.setdefault(constant, {})[by_number[-1]] = one
        found = reverse_sweep(seeds, lambda node: node.operation == "input", lambda _: True)
        entries = [
            (tags[tag], leaf.detail, c) for leaf, parts in found.items() for tag, c in parts.items()
        ]
        extra = [*cells, *(entry[2] for entry in entries), constant or graph.zero]
        self.plan = Plan([*value, *rows], columns, inputs, extra, chunk)
        self.entries = integers(((row, k, self.cell(c)) for row, k, c in entries), 3)

    def cell(self, node: Node) -> int:
        return self.plan.cells.places[node]

    def new_slopes(self) -> Slopes:
        outer, half = np.zeros((self.rows, self.rows)), np.zeros((self.inputs, self.rows))
        return Slopes(self.entries, np.zeros(self.rows), outer, half, np.zeros(2, dtype=np.int64))

    def scores(self, memory: Memory, inputs: Floats, columns: Floats) -> Floats:
        """∂ln(value)/∂input (rows) at each point."""
        results, (rows, places, cells) = (
            memory.results_at(inputs, columns),
            self.entries[self.entries[:, 0] >= 0].T,
        )
        coefficients = np.zeros((self.inputs, self.rows))
        np.add.at(coefficients, (places, rows), memory.array[memory.base + cells])
        scores: Floats = coefficients @ results[2:] / np.where(results[0] == 0, np.inf, results[0])
        return scores
