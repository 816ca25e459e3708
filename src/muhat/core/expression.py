"""The expression graph: formulas and densities as shared nodes, with their derivatives.

A graph is data. The kernels interpret it, so a new model compiles nothing.
"""

import heapq
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

from muhat.core.errors import InputError
from muhat.core.formula import parse

MAX_NODES = 2_000_000

_NO_COLUMNS: frozenset[str] = frozenset()
_FOLDED = {"+": operator.add, "-": operator.sub, "*": operator.mul, "chain": operator.mul}


class Node:
    """An operation on earlier nodes, or a leaf: a number, an input or a column of the data.

    `columns` are those that it depends on. It is `varied` if it has a slope in some input.
    """

    __slots__ = ("columns", "detail", "graph", "operands", "operation", "rank", "slopes", "varied")

    def __init__(
        self, graph: "Graph", operation: str, operands: tuple["Node", ...], detail: Any
    ) -> None:
        self.graph, self.operation, self.operands, self.detail = graph, operation, operands, detail
        self.rank, self.columns, self.varied = len(graph.nodes), _NO_COLUMNS, False
        self.slopes: list[tuple[Node, Node]] | None = None
        for operand in operands:
            self.varied |= operand.varied
            if not operand.columns <= self.columns:
                self.columns |= operand.columns

    @property
    def value(self) -> float | None:
        """The number that this node is, if it is one."""
        return self.detail if self.operation == "number" else None

    def partials(self) -> list[tuple["Node", "Node"]]:
        """Each varied operand, with this node's partial derivative in it."""
        if self.slopes is None:
            rules = _PARTIALS[self.operation] if self.varied and self.operands else ()
            self.slopes = [
                (operand, self.graph.node(rule(self, *self.operands)))
                for operand, rule in zip(self.operands, rules, strict=False)
                if operand.varied and rule is not None
            ]
        return self.slopes

    def __add__(self, other: "Operand") -> "Node":
        return self.graph.apply("+", self, other)

    def __sub__(self, other: "Operand") -> "Node":
        return self.graph.apply("-", self, other)

    def __rsub__(self, other: float) -> "Node":
        return self.graph.apply("-", other, self)

    def __mul__(self, other: "Operand") -> "Node":
        return self.graph.apply("*", self, other)

    def __truediv__(self, other: "Operand") -> "Node":
        return self.graph.apply("/", self, other)

    def __rtruediv__(self, other: float) -> "Node":
        return self.graph.apply("/", other, self)

    def __neg__(self) -> "Node":
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__


Operand = Node | float


def call(operation: str, *operands: Operand) -> Node:
    """An operation in the graph of its operands, of which at least one is a node."""
    return next(o for o in operands if isinstance(o, Node)).graph.apply(operation, *operands)


# For each operation, its partial derivative in each operand, given the result y and the operands.
# "chain" is a product that is 0 if its first factor is, even where the second is not a number.
# So the branch that a `where` does not take cannot spoil a derivative.
_PARTIALS: dict[str, tuple[Callable[..., Operand] | None, ...]] = {
    "+": (lambda *_: 1.0, lambda *_: 1.0),
    "-": (lambda *_: 1.0, lambda *_: -1.0),
    "*": (lambda y, a, b: b, lambda y, a, b: a),
    "chain": (lambda y, a, b: b, lambda y, a, b: a),
    "/": (lambda y, a, b: 1 / b, lambda y, a, b: -y / b),
    "pow": (
        lambda y, a, b: call("chain", b, call("pow", a, b - 1)),
        lambda y, a, b: call("chain", y, call("log", a)),
    ),
    "where": (
        None,
        lambda y, test, *_: call("where", test, 1.0, 0.0),
        lambda y, test, *_: call("where", test, 0.0, 1.0),
    ),
    "exp": (lambda y, a: y,),
    "log": (lambda y, a: 1 / a,),
    "sqrt": (lambda y, a: 0.5 / y,),
    "sin": (lambda y, a: call("cos", a),),
    "cos": (lambda y, a: -call("sin", a),),
    "atan": (lambda y, a: 1 / (1 + a * a),),
    "tanh": (lambda y, a: 1 - y * y,),
    "erf": (lambda y, a: 2 / math.sqrt(math.pi) * call("exp", -(a * a)),),
    # Only densities use the rest.
    "expm1": (lambda y, a: call("exp", a),),
    "positive": (lambda *_: 1.0,),  # its operand, or NaN if that is not above 0
    "share": (lambda y, *_: y, None),  # exp(a − b), for a b that is `largest`
}
# These are steps, or only set a scale that cancels. They have no slope.
_FLAT = ("<", "<=", "largest")
# Functions that are written with others.
_REWRITTEN: dict[str, Callable[..., Node]] = {
    "negative": lambda a: -a,
    "log10": lambda a: call("log", a) / math.log(10),
    "tan": lambda a: call("sin", a) / call("cos", a),
    "abs": lambda a: call("where", call("<", a, 0.0), -a, a),
    "max": lambda a, b: call("where", call("<", a, b), b, a),
    "min": lambda a, b: call("where", call("<", b, a), b, a),
    ">": lambda a, b: call("<", b, a),
    ">=": lambda a, b: call("<=", b, a),
}


class Graph:
    """Equal expressions are one node. `nodes` lists every operand before its users."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self._known: dict[Hashable, Node] = {}
        self.zero, self.one = self.node(0.0), self.node(1.0)

    def add(self, operation: str, operands: tuple[Node, ...] = (), detail: Hashable = None) -> Node:
        """The node as it is given, with no simplification."""
        if (node := self._known.get(key := (operation, operands, detail))) is None:
            if len(self.nodes) == MAX_NODES:
                raise InputError(
                    f"The formulas and their derivatives take more than the limit of {MAX_NODES:,} "
                    "steps."
                )
            self._known[key] = node = Node(self, operation, operands, detail)
            node.varied &= operation not in _FLAT
            self.nodes.append(node)
        return node

    def known(self, operation: str, operands: tuple[Node, ...], detail: Hashable) -> Node | None:
        return self._known.get((operation, operands, detail))

    def node(self, operand: Operand) -> Node:
        return operand if isinstance(operand, Node) else self.add("number", (), float(operand))

    def input(self, index: int, varied: bool = True) -> Node:
        node = self.add("input", (), index)
        node.varied = varied
        return node

    def column(self, name: str) -> Node:
        node = self.add("column", (), name)
        node.columns = frozenset([name])
        return node

    def result(self, step: Node, number: int, slopes: Iterable[tuple[Node, Node]] = ()) -> Node:
        """One of the several results of a fused step, with its partial derivatives."""
        node = self.add("result", (step,), number)
        node.slopes = [pair for pair in slopes if pair[0].varied]
        node.varied = bool(node.slopes)
        return node

    def formula(self, text: str, named: Callable[[str], Node]) -> Node:
        stack: list[Node] = []
        for kind, value, arity in parse(text):
            if kind == "operation":
                stack[-arity:] = [self.apply(str(value), *stack[-arity:])]
            else:
                stack.append(named(str(value)) if kind == "name" else self.node(float(value)))
        return stack[0]

    def apply(self, operation: str, *given: Operand) -> Node:
        operands = tuple(map(self.node, given))
        if operation in _REWRITTEN:
            return _REWRITTEN[operation](*operands)
        return self._simplified(operation, *operands) or self.add(operation, operands)

    def _simplified(self, operation: str, a: Node, b: Any = None, c: Any = None) -> Node | None:
        """Drop zeros and ones, so that a derivative that vanishes is known to."""
        zero, one = self.zero, self.one
        if operation in _FOLDED and a.value is not None and b.value is not None:
            return self.node(_FOLDED[operation](a.value, b.value))
        match operation:
            case "+":
                return a if b is zero else b if a is zero else None
            case "-":
                return a if b is zero else None
            case "*" | "chain":
                return zero if zero in (a, b) else a if b is one else b if a is one else None
            case "/" if a is zero or b is one:
                return a
            case "/" if a.value is not None and b.value:
                return self.node(a.value / b.value)
            case "/" if a.columns and not b.columns:
                return a * (1 / b)  # one division serves all events
            case "pow" if b.value in (0, 0.5, 1, 2):
                return {0: one, 1: a}.get(b.value) or (a * a if b.value == 2 else call("sqrt", a))
            case "where" if b is c or a.value is not None:
                return c if a is zero else b
            case "<" if a.value is not None and b.value is not None:
                return self.node(a.value < b.value)
            case "exp" if a is zero:
                return one
            case "positive" if a.value is not None and a.value > 0:
                return a
        return None


def reachable(outputs: Iterable[Node], is_leaf: Callable[[Node], bool]) -> list[Node]:
    """The nodes that the outputs need, down to the leaves, with operands first."""
    found = set(outputs)
    waiting = list(found)
    while waiting:
        if not is_leaf(node := waiting.pop()):
            fresh = set(node.operands) - found
            found |= fresh
            waiting += fresh
    return sorted(found, key=lambda node: node.rank)


# Σ coefficient × node, with the nodes as keys.
Combination = dict[Node, Node]


def folded(combination: Combination) -> Node:
    first, *rest = (call("chain", node, weight) for node, weight in combination.items())
    return sum(rest, first)


def reverse_sweep(
    seeds: Mapping[Node, Combination],
    is_leaf: Callable[[Node], bool],
    is_coefficient: Callable[[Node], bool] = lambda _: False,
) -> dict[Node, Combination]:
    """The derivative of Σ seed × its node in each varied leaf, by reverse accumulation.

    Partial derivatives that are the same for all events are kept apart as coefficients. They can
    then multiply a sum over events, instead of each event.
    """
    adjoints = {node: dict(seed) for node, seed in seeds.items() if node.varied}
    waiting = [(-node.rank, node) for node in adjoints]
    heapq.heapify(waiting)
    leaves = {}
    while waiting:
        adjoint = adjoints[node := heapq.heappop(waiting)[1]]
        if is_leaf(node):
            leaves[node] = adjoint
            continue
        for operand, partial in node.partials():
            if is_coefficient(partial):
                passed = {key: call("chain", weight, partial) for key, weight in adjoint.items()}
            else:
                single = adjoint if len(adjoint) == 1 else {folded(adjoint): node.graph.one}
                passed = {call("chain", key, partial): weight for key, weight in single.items()}
            if operand not in adjoints:
                heapq.heappush(waiting, (-operand.rank, operand))
            sums = adjoints.setdefault(operand, {})
            for key, weight in passed.items():
                sums[key] = sums[key] + weight if key in sums else weight
    return leaves


def gradient(
    output: Node, is_leaf: Callable[[Node], bool] = lambda node: not node.operands
) -> dict[Node, Node]:
    """The output's derivative in each leaf, leaving out those that are always zero."""
    one = output.graph.one
    slopes = {leaf: folded(c) for leaf, c in reverse_sweep({output: {one: one}}, is_leaf).items()}
    return {leaf: slope for leaf, slope in slopes.items() if slope.value != 0}
