"""Densities as factor·exp(exponent), so that an event far out in a tail keeps its likelihood."""

from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from muhat.core.expression import Node, Operand, call, reachable


class Scaled(NamedTuple):
    factor: Node
    exponent: Node

    @staticmethod
    def plain(factor: Node) -> "Scaled":
        return Scaled(factor, factor.graph.zero)

    @staticmethod
    def exp(exponent: Node) -> "Scaled":
        return Scaled(exponent.graph.one, exponent)

    @property
    def columns(self) -> frozenset[str]:
        return self.factor.columns | self.exponent.columns

    def times(self, other: "Scaled | Operand") -> "Scaled":
        if isinstance(other, Scaled):
            return Scaled(self.factor * other.factor, self.exponent + other.exponent)
        return Scaled(self.factor * other, self.exponent)

    def inverse(self) -> "Scaled":
        return Scaled(1 / self.factor, -self.exponent)

    def node(self) -> Node:
        return call("chain", self.factor, call("exp", self.exponent))


def summed(terms: Iterable[Scaled]) -> Scaled:
    """The largest exponent is taken out. It cancels, and so needs no derivative."""
    factors: dict[Node, Node] = {}
    for factor, exponent in terms:
        factors[exponent] = factors[exponent] + factor if exponent in factors else factor
    exponents = sorted(factors, key=lambda node: bool(node.columns))
    if len(factors) == 1:
        return Scaled(factors[exponents[0]], exponents[0])
    top = reduce(lambda a, b: call("largest", a, b), exponents)
    first, *rest = (factor * call("share", exponent, top) for exponent, factor in factors.items())
    return Scaled(sum(rest, first), top)


def from_formula(formula: Node) -> Scaled:
    """With the arguments of its exponentials kept apart, as far as its arithmetic allows."""
    found: dict[Node, Scaled] = {}
    for node in reachable([formula], lambda _: False):
        parts, zero = [found[operand] for operand in node.operands], formula.graph.zero
        found[node] = Scaled.plain(node)
        if node.operation == "exp":
            found[node] = Scaled.exp(node.operands[0])
        elif all(part.exponent is zero for part in parts):
            continue
        elif node.operation in ("+", "-"):
            found[node] = summed([parts[0], parts[1].times(1.0 if node.operation == "+" else -1.0)])
        elif node.operation in ("*", "/"):
            found[node] = parts[0].times(parts[1] if node.operation == "*" else parts[1].inverse())
        elif node.operation in ("pow", "sqrt"):
            power = node.operands[1] if node.operation == "pow" else 0.5
            found[node] = Scaled(call("pow", parts[0].factor, power), parts[0].exponent * power)
        elif node.operation == "where":
            found[node] = Scaled(
                *(call("where", node.operands[0], *pair) for pair in zip(*parts[1:], strict=True))
            )
    return found[formula]
