"""RooFit's named formulas, which may use one another, as the named functions of a model."""

import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from muhat.core import formula
from muhat.core.errors import InputError, located
from muhat.formats.tformula import translate
from muhat.model.size import Tally

_POSITIONAL = re.compile(r"@([0-9]{1,6})|\bx\[([0-9]{1,6})\]")


class Function(NamedTuple):
    """`expression` names its arguments, or numbers them: @0 or x[0] is the first."""

    expression: str
    arguments: tuple[str, ...]
    place: str
    is_root: bool = True  # otherwise it is in muhat's own language


class Functions:
    """`parameter` is given each argument that is no function. It returns that parameter's name.

    `translated` has the functions used so far, and `warnings` what is surprising in ROOT's
    reading of them.
    """

    def __init__(self, functions: Mapping[str, Function], parameter: Callable[[str], str]) -> None:
        self._functions, self._parameter, self._tally = functions, parameter, Tally()
        self.translated: dict[str, str] = {}
        self.warnings: list[str] = []

    def use(self, name: str) -> str:
        """The formula that stands for this function."""
        waiting, texts = [name], {}
        while waiting:
            if (own := waiting.pop()) in self.translated or own in texts:
                continue
            with located((function := self._functions[own]).place):
                texts[own], remarks = (
                    translate(positional(*function[:2]), function.arguments)
                    if function.is_root
                    else (function.expression, [])
                )
                self._tally.add("characters in formulas", len(texts[own]))
                waiting += [n for n in formula.names_in(texts[own]) if n in self._functions]
            self.warnings += [f"{function.place}: {remark}" for remark in remarks]
        with located(self._functions[name].place):
            order = formula.functions_in_order([formula.quoted(name)], texts)
        for own in order:
            with located(self._functions[own].place):
                names = [n for n in formula.names_in(texts[own]) if n not in self._functions]
                self.translated[own] = formula.substitute(
                    texts[own], {n: self._parameter(n) for n in names}
                )
        return formula.quoted(name)


def positional(expression: str, arguments: Sequence[str], is_stored: bool = False) -> str:
    """With the arguments' names in place of their numbers. A stored list may repeat one."""

    def name(match: re.Match[str]) -> str:
        if (position := int(match[1] or match[2])) >= len(arguments):
            raise InputError(
                f"The formula uses {match[0]}, but has only {len(arguments)} argument(s)."
            )
        if not is_stored and len(set(listed := arguments[: position + 1])) < len(listed):
            raise InputError(f"ROOT drops a repeated argument, and so misreads {match[0]}.")
        return formula.quoted(arguments[position])

    return _POSITIONAL.sub(name, expression.strip("'\""))
