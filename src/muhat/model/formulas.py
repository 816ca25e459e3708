"""The formulas of a model's parameters, as one graph with the kernel's arrays."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.core.expression import Graph, Node, gradient, reachable
from muhat.core.formula import functions_in_order
from muhat.core.parameters import Parameter, Parameters
from muhat.kernels.formulas import OPERATIONS, Formulas, formulas_at

MAX_SLOPES = 20_000_000
_CODES = {name: code for code, name in enumerate(OPERATIONS)}
_SCRATCH = ("first", "second", "values", "weights", "scratch")


def integers(rows: Iterable[Sequence[Any]], width: int) -> Ints:
    return np.array(list(rows), dtype=np.int64).reshape(-1, width)


class FormulaGraph:
    """Hands out the register of each formula. It then makes the kernel's arrays."""

    def __init__(self, parameters: Parameters, functions: Mapping[str, str]) -> None:
        self._parameters, self._functions, self._graph = parameters, functions, Graph()
        self._named: dict[str, Node] = {}
        self._formulas: dict[str, Node] = {}
        self._reaches: list[tuple[int, ...]] = []
        self._slopes = 0

    def parameter(self, name: str) -> int:
        return self._node(name).rank

    def formula(self, text: str) -> int:
        if text not in self._formulas:
            for name in functions_in_order([text], self._functions, self._named):
                self._named[name] = self._graph.formula(self._functions[name], self._node)
            self._formulas[text] = self._graph.formula(text, self._node)
            vars(self).pop("_arrays", None)
        return self._formulas[text].rank

    def penalty(self) -> int:
        """The sum of those of the discrete choices."""
        graph, total = self._graph, self._graph.zero
        for p, parameter in enumerate(self._parameters.flat):
            for value, penalty in enumerate(parameter.penalties):
                step = penalty - (parameter.penalties[value - 1] if value else 0.0)
                total += step * graph.apply("<", value - 0.5, graph.input(p))
        return total.rank

    def _node(self, name: str) -> Node:
        return self._named.get(name) or self._graph.input(self._parameters.index(name))

    def is_parameter(self, register: int) -> bool:
        return self._graph.nodes[register].operation == "input"

    def parameters_of(self, register: int) -> tuple[int, ...]:
        """Those in which it has a slope, rising."""
        reaches = self._reaches
        for node in self._graph.nodes[len(reaches) : register + 1]:
            parts = [reaches[operand.rank] for operand in node.operands if node.varied]
            own = [(node.detail,)] if node.operation == "input" else list(filter(None, parts))
            reaches.append(own[0] if len(own) == 1 else tuple(sorted(set().union(*own))))
            self._slopes += len(reaches[-1])
            if self._slopes > MAX_SLOPES:
                raise InputError(
                    f"The formulas' steps times parameters exceed the limit of {MAX_SLOPES:,}."
                )
        return reaches[register]

    def reach(self, registers: Iterable[int]) -> Ints:
        """The parameters of any of them."""
        return np.array(sorted(set().union(*map(self.parameters_of, registers))), dtype=np.int64)

    def curved(self, registers: Iterable[int]) -> Ints:
        """The parameters in which any of them may not be linear."""
        found: set[int] = set()
        for node in reachable((self._graph.nodes[r] for r in registers), _is_constant):
            for operand, partial in node.partials():
                found.update(
                    set(self.parameters_of(operand.rank)).intersection(
                        self.parameters_of(partial.rank)
                    )
                )
        return np.array(sorted(found), dtype=np.int64)

    @cached_property
    def _arrays(self) -> Formulas:
        nodes = self._graph.nodes
        used = reachable(self._formulas.values(), _is_constant)
        edges = [(n.rank, a.rank, partial.rank) for n in used for a, partial in n.partials()]
        first_order = len(nodes)
        pairs = [(n.rank, *(m.rank for m in pair)) for n in used for pair in _second_partials(n)]
        leaves = integers(((n.rank, n.detail) for n in nodes if n.operation == "input"), 2)
        # The nodes made since then serve only second derivatives, which are seldom needed.
        order = [node for node in nodes if node.operands]
        steps = [
            (_CODES[n.operation], n.rank, *(a.rank for a in n.operands), 0, 0)[:5] for n in order
        ]
        reaches: list[tuple[int, ...]] = [()] * len(nodes)
        for register in chain((node.rank for node in used), leaves[:, 0].tolist()):
            reaches[register] = self.parameters_of(register)
        starts = np.cumsum([0, *map(len, reaches)])
        first = np.zeros(starts[-1])
        first[starts[leaves[:, 0]]] = 1
        return Formulas(
            leaves, integers(steps, 5), sum(node.rank < first_order for node in order),
            integers(edges, 3), integers(pairs, 4), starts,
            np.fromiter(chain.from_iterable(reaches), np.int64), first, np.zeros(len(first)),
            np.array([node.value or 0.0 for node in nodes]), np.zeros(len(nodes)),
            np.zeros((2, len(self._parameters))),
        )  # fmt: skip

    def new_arrays(self) -> Formulas:
        """For one thread."""
        arrays = self._arrays
        return replace(arrays, **{name: getattr(arrays, name).copy() for name in _SCRATCH})


def _is_constant(node: Node) -> bool:
    return not node.varied


def _second_partials(node: Node) -> list[tuple[Node, Node, Node]]:
    """Two operands, and the node's second derivative in them."""
    return [
        (one, other, second)
        for one, partial in node.partials()
        if partial.varied
        for other, second in (
            {partial: node.graph.one}
            if partial in node.operands
            else gradient(partial, node.operands.__contains__)
        ).items()
    ]


def values_of(formulas: Formulas, points: Floats, registers: Ints) -> Floats:
    """A row for each point. The slopes at the last one are left in `formulas`."""
    values = np.empty((len(points), len(registers)))
    formulas_at(formulas, np.array(points, dtype=float, order="C"), registers, values)
    return values


def evaluated(text: str, functions: Mapping[str, str], values: Mapping[str, float]) -> float:
    """One formula's value. It is NaN or infinite outside its domain."""
    parameters = Parameters({name: Parameter(value) for name, value in values.items()})
    graph = FormulaGraph(parameters, functions)
    registers = np.array([graph.formula(text)])
    return float(values_of(graph.new_arrays(), parameters.start[None], registers)[0, 0])
