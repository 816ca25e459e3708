"""What least squares and custom likelihoods share: a user's function, or a formula in its place."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from muhat.core.errors import InputError
from muhat.core.expression import Graph, Node
from muhat.core.formula import names_in, names_reached, quoted
from muhat.model.description import OtherChannel
from muhat.model.functions.calling import Named


@dataclass(frozen=True, eq=False)
class WrittenChannel(OtherChannel):
    """`arguments` are the formulas that a Python function gets. A formula names its own."""

    function: Named | str
    arguments: tuple[str, ...]

    def inputs(self) -> tuple[str, ...]:
        if not isinstance(self.function, str):
            return self.arguments
        return tuple(
            quoted(name) for name in names_in(self.function) if name not in self.variables()
        )

    def respelled(self, change: Callable[[str], str]) -> Self:
        if isinstance(self.function, str):
            return replace(self, function=change(self.function))
        # Two arguments that become one parameter stay two inputs.
        arguments = [*map(change, self.arguments)]
        return replace(
            self, arguments=tuple(a + " " * arguments[:k].count(a) for k, a in enumerate(arguments))
        )

    def node(self, varied: bool = True) -> Node:
        """The formula, in a graph of its own."""
        graph, inputs, variables = Graph(), self.inputs(), self.variables()

        def named(name: str) -> Node:
            return (
                graph.column(name)
                if name in variables
                else graph.input(inputs.index(quoted(name)), varied)
            )

        return graph.formula(str(self.function), named)


def require_declared(
    formula: str, names: Collection[str], variables: Sequence[str], functions: Mapping[str, str]
) -> None:
    """The formula uses all of the parameters, and no others."""
    used = names_reached([formula], functions)
    if missing := sorted(used - {*names, *variables, *functions}, key=formula.find):
        known = f" The variable is called {' or '.join(variables)}." if variables else ""
        raise InputError(f"{missing[0]!r} in the formula needs a start value.{known}")
    if idle := [name for name in names if name not in used or name in variables]:
        raise InputError(f"{idle[0]!r} is not a parameter of the formula {formula[:60]!r}.")
