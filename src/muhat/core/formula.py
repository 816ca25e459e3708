"""Formulas of parameters. They are parsed into postfix steps, never evaluated as Python."""

import math
import re
from collections.abc import Collection, Container, Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from muhat.core.errors import InputError, unknown

MAX_LENGTH = 200_000
MAX_NESTING = 100
MAX_NAMES = 500

# The number of arguments of each function.
FUNCTIONS = dict.fromkeys(
    ("exp", "log", "log10", "sqrt", "abs", "sin", "cos", "tan", "atan", "tanh", "erf"), 1
) | {"pow": 2, "min": 2, "max": 2, "where": 3}
ALIASES = {"power": "pow", "fabs": "abs", "ln": "log", "arctan": "atan"}
# The numbers below 5 are left for dialects with weaker operators.
PRECEDENCE = {"<": 5, ">": 5, "<=": 5, ">=": 5, "+": 6, "-": 6, "*": 7, "/": 7, "^": 9, "**": 9}
SIGN_PRECEDENCE = 8
_NAME = r"[^\W\d]\w*"
_TOKEN = re.compile(
    r"(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?)"
    rf"|(?P<function>(?:TMath::|std::)?{_NAME})(?=\s*\()"
    rf"|(?P<name>{_NAME}|`[^`]+`)"
    r"|(?P<symbol>\*\*|[<>=!]=|&&|\|\||\S)"
)


class Step(NamedTuple):
    """Push a number or a parameter, or apply an operation to the last `arity` values."""

    kind: str  # "number", "name" or "operation"
    value: float | str
    arity: int = 0


def quoted(name: str) -> str:
    """`name` as a formula must spell it: in backticks unless it is a plain word."""
    if "`" in name:
        raise InputError(f"The name {name!r} cannot be used in a formula: it has a backtick.")
    return name if re.fullmatch(_NAME, name) else f"`{name}`"


@lru_cache(maxsize=65536)
def names_in(formula: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(step.value) for step in parse(formula) if step.kind == "name"))


def substitute(formula: str, names: Mapping[str, str]) -> str:
    """The formula with new names in place of old ones."""
    own = {name: quoted(names[name]) for name in names_in(formula) if name in names}
    return filled(formula, own) if own else formula


def filled(formula: str, texts: Mapping[str, str]) -> str:
    """The formula with these texts, which bring any brackets that they need, in place of names."""
    pieces = _around_names(formula).copy()
    pieces[1::2] = (texts.get(name.strip("`"), name) for name in pieces[1::2])
    if sum(map(len, pieces)) > MAX_LENGTH:
        raise InputError(f"A formula grows past the limit of {MAX_LENGTH:,} characters.")
    return "".join(pieces)


@lru_cache(maxsize=65536)
def _around_names(formula: str) -> list[str]:
    """Its names at the odd places, and all else between them."""
    ends = [end for token in _TOKEN.finditer(formula) if token["name"] for end in token.span()]
    return [formula[a:b] for a, b in pairwise([0, *ends, len(formula)])]


def chained(symbol: str, terms: Sequence[str]) -> str:
    """A sum or a product, as a balanced tree. In a row, each partial sum would carry the slopes in
    all the parameters before it. Each term brings any brackets that it needs.
    """
    if len(terms) < 4:
        return symbol.join(terms) or {"+": "0", "*": "1"}[symbol]
    half = len(terms) // 2
    return f"({chained(symbol, terms[:half])}){symbol}({chained(symbol, terms[half:])})"


def numeral(value: float) -> str:
    """The number as an operand."""
    if not math.isfinite(value):
        raise InputError(f"Expected a finite number, not {value}.")
    return repr(float(value) + 0.0) if value >= 0 else f"({float(value)!r})"


@lru_cache(maxsize=65536)
def parse(formula: str) -> tuple[Step, ...]:
    return Parser(formula).parse()


class Parser:
    """Precedence climbing. A long sum is a loop, so only brackets and powers nest."""

    precedence: Mapping[str, int] = PRECEDENCE

    def __init__(self, formula: str) -> None:
        if len(formula) > MAX_LENGTH:
            raise InputError(f"A formula is longer than the limit of {MAX_LENGTH:,} characters.")
        self.formula = formula
        self.tokens = [(token.lastgroup, token[0]) for token in _TOKEN.finditer(formula)][::-1]
        self.steps: list[Step] = []

    def parse(self) -> tuple[Step, ...]:
        self.expression(0, 0)
        self.expect("")
        if len({step.value for step in self.steps if step.kind == "name"}) > MAX_NAMES:
            raise self.error(f"it has more than the limit of {MAX_NAMES} different names.")
        return tuple(self.steps)

    def error(self, problem: str) -> InputError:
        shown = self.formula if len(self.formula) < 80 else self.formula[:77] + "..."
        return InputError(f"Formula {shown!r}: {problem}")

    def peek(self) -> str:
        return self.tokens[-1][1] if self.tokens else ""

    def take(self) -> tuple[str | None, str]:
        return self.tokens.pop() if self.tokens else (None, "")

    def expect(self, wanted: str) -> None:
        if (found := self.take()[1]) != wanted:
            raise self.error(f"expected {_spelled(wanted)} but found {_spelled(found)}.")

    def expression(self, weakest: int, depth: int) -> None:
        if depth > MAX_NESTING:
            raise self.error(f"it nests deeper than the limit of {MAX_NESTING}.")
        self.operand(depth + 1)
        while self.precedence.get(self.peek(), 0) > weakest:
            self.operator(self.take()[1], depth + 1)

    def operator(self, symbol: str, depth: int) -> None:
        power = symbol in ("^", "**")
        self.expression(self.precedence[symbol] - power, depth)
        self.steps.append(Step("operation", "pow" if power else symbol, 2))

    def operand(self, depth: int) -> None:
        kind, text = self.take()
        if kind == "number" and math.isfinite(float(text)):
            self.steps.append(Step("number", float(text)))
        elif kind == "name":
            self.steps.append(Step("name", text.strip("`")))
        elif kind == "function":
            self.call(text, depth)
        elif text == "(":
            self.expression(0, depth)
            self.expect(")")
        elif text in ("+", "-"):
            self.expression(SIGN_PRECEDENCE, depth)
            self.steps += [Step("operation", "negative", 1)] if text == "-" else []
        else:
            raise self.error(f"expected a finite number or a name but found {_spelled(text)}.")

    def call(self, spelled: str, depth: int) -> None:
        name = spelled.rpartition("::")[2].lower()
        name = ALIASES.get(name, name)
        if name not in FUNCTIONS:
            raise self.error(str(unknown("function", spelled, FUNCTIONS)))
        for position in range(FUNCTIONS[name]):
            self.expect("," if position else "(")
            self.expression(0, depth)
        self.expect(")")
        self.steps.append(Step("operation", name, FUNCTIONS[name]))


def _spelled(token: str) -> str:
    return repr(token) if token else "the end"


def functions_in_order(
    formulas: Iterable[str], functions: Mapping[str, str], known: Container[str] = ()
) -> list[str]:
    """The named functions that the formulas need and that are not `known`, each after its own."""
    finished: dict[str, bool] = {}
    order, waiting = [], [(name, False) for text in formulas for name in names_in(text)]
    while waiting:
        name, returning = waiting.pop()
        if returning:
            finished[name] = True
            order.append(name)
        elif name in functions and name not in known and not finished.get(name):
            if name in finished:
                raise InputError(f"The formula {name!r} depends on itself.")
            finished[name] = False
            waiting += [(name, True), *((other, False) for other in names_in(functions[name]))]
    return order


def names_reached(formulas: Collection[str], functions: Mapping[str, str]) -> set[str]:
    """The names in the formulas, and in the named functions that they use."""
    inner = (
        (functions[name] for name in functions_in_order(formulas, functions)) if functions else ()
    )
    return {name for text in (*formulas, *inner) for name in names_in(text)}
