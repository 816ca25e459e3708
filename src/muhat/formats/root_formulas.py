"""RooFit's named formulas, which may use one another, as formulas of parameters alone."""

import math
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from muhat.core import formula
from muhat.core.errors import InputError, located
from muhat.formats.tformula import translate
from muhat.model.size import Tally

MAX_CHAIN = 40
_POSITIONAL = re.compile(r"@([0-9]{1,6})|\bx\[([0-9]{1,6})\]")
_OPERATIONS: dict[Any, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "<": operator.lt,
    ">": operator.gt,
    "<=": operator.le,
    ">=": operator.ge,
    "min": min,
    "max": max,
    "erf": math.erf,
}


class Function(NamedTuple):
    """`expression` names its arguments, or numbers them: @0 or x[0] is the first."""

    expression: str
    arguments: tuple[str, ...]
    place: str


class Functions:
    """`parameter` is given each argument that is no function. It returns that parameter's name.

    `warnings` collects what is surprising in ROOT's reading of the formulas expanded so far.
    """

    def __init__(self, functions: Mapping[str, Function], parameter: Callable[[str], str]) -> None:
        self._functions = functions
        self._parameter = parameter
        self._expanded: dict[str, str] = {}
        self._tally = Tally()
        self.warnings: list[str] = []

    def expanded(self, name: str, chain: tuple[str, ...] = ()) -> str:
        with located(self._functions[name].place):
            if name in chain:
                raise InputError(f"The formula {name!r} depends on itself.")
            if len(chain) > MAX_CHAIN:
                raise InputError(f"Formulas use one another deeper than the limit of {MAX_CHAIN}.")
        if name not in self._expanded:
            function = self._functions[name]
            with located(function.place):
                text, remarks = translate(_with_names(function), function.arguments)
                inner = formula.names_in(text)
            self.warnings += [f"{function.place}: {remark}" for remark in remarks]
            for other in inner:
                if other in self._functions:
                    self.expanded(other, (*chain, name))
            with located(function.place):
                self._expanded[name] = self._expand(text)
                self._tally.add("characters in formulas", len(self._expanded[name]))
        return self._expanded[name]

    def _expand(self, text: str) -> str:
        replacements = {}
        for name in formula.names_in(text):
            if name in self._functions:
                replacements[name] = f"({self._expanded[name]})"
            else:
                replacements[name] = formula.quoted(self._parameter(name))
        uses = (str(step.value) for step in formula.parse(text) if step.kind == "name")
        if sum(len(replacements[name]) for name in uses) > formula.MAX_LENGTH:
            raise InputError(
                f"The formula grows past the limit of {formula.MAX_LENGTH:,} characters."
            )
        return formula.substitute(text, replacements)


def _with_names(function: Function) -> str:
    def name(match: re.Match[str]) -> str:
        position = int(match[1] or match[2])
        if position >= len(function.arguments):
            count = len(function.arguments)
            raise InputError(f"The formula uses {match[0]}, but has only {count} argument(s).")
        if len(set(listed := function.arguments[: position + 1])) < len(listed):
            raise InputError(f"ROOT drops a repeated argument, and so misreads {match[0]}.")
        return formula.quoted(function.arguments[position])

    return _POSITIONAL.sub(name, function.expression.strip("'\""))


def value_of(text: str, values: Callable[[str], float]) -> float:
    """A formula's value, given each parameter's. It is NaN or infinite outside its domain."""
    stack: list[np.float64] = []
    with np.errstate(all="ignore"):
        for kind, value, arity in formula.parse(text):
            if kind == "operation":
                operation = _OPERATIONS.get(value) or getattr(np, str(value))
                stack[-arity:] = [np.float64(operation(*stack[-arity:]))]
            else:
                stack.append(np.float64(values(str(value)) if kind == "name" else value))
    return float(stack[0])
