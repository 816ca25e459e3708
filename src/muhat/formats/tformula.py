"""ROOT's TFormula, which is C++ with ^ for powers, translated into muhat's own formulas."""

import math
import operator
import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from muhat.core import formula
from muhat.core.errors import InputError, unknown
from muhat.core.formula import PRECEDENCE, SIGN_PRECEDENCE, Step

_ATOM = 10  # binds more tightly than any operator

# ROOT also reads c, g, h, k, r and sigma as constants of nature. In a likelihood such a name is
# a forgotten argument, so it is refused.
_CONSTANTS = {
    "pi": math.pi,
    "M_PI": math.pi,
    "e": math.e,
    "M_E": math.e,
    "kTRUE": 1,
    "kFALSE": 0,
    "true": 1,
    "false": 0,
    "sqrt2": math.sqrt(2),
    "ln10": math.log(10),
    "loge": math.log10(math.e),
}

# By name, in lower case and without TMath:: or std::, and number of arguments.
_FUNCTIONS = {
    (name, count): f"{name}({','.join(['{}'] * count)})"
    for name, count in formula.FUNCTIONS.items()
} | {
    ("pi", 0): repr(math.pi),
    ("twopi", 0): repr(2 * math.pi),
    ("piover2", 0): repr(math.pi / 2),
    ("piover4", 0): repr(math.pi / 4),
    ("invpi", 0): repr(1 / math.pi),
    ("degtorad", 0): repr(math.pi / 180),
    ("radtodeg", 0): repr(180 / math.pi),
    ("e", 0): repr(math.e),
    ("sqrt2", 0): repr(math.sqrt(2)),
    ("ln10", 0): repr(math.log(10)),
    ("loge", 0): repr(math.log10(math.e)),
    ("double", 1): "({})",
    ("fabs", 1): "abs({})",
    ("fmin", 2): "min({},{})",
    ("fmax", 2): "max({},{})",
    ("sq", 1): "pow({},2)",
    ("cbrt", 1): "(where({0},pow(abs({0}),1/3),0)*where(({0})<0,-1,1))",
    ("hypot", 2): "sqrt(pow({},2)+pow({},2))",
    ("sign", 2): "(abs({})*where(({})<0,-1,1))",
    ("exp2", 1): "pow(2,{})",
    ("expm1", 1): "(exp({})-1)",
    ("log2", 1): "(log({})/log(2))",
    ("log1p", 1): "log(1+({}))",
    ("sinh", 1): "((exp({0})-exp(-({0})))/2)",
    ("cosh", 1): "((exp({0})+exp(-({0})))/2)",
    ("asinh", 1): "where(({0})<0,-log(sqrt(pow({0},2)+1)-({0})),log(sqrt(pow({0},2)+1)+({0})))",
    ("acosh", 1): "log(sqrt(pow({0},2)-1)+({0}))",
    ("atanh", 1): "(log((1+({0}))/(1-({0})))/2)",
    ("asin", 1): "(2*atan(({0})/(1+sqrt(1-pow({0},2)))))",
    ("acos", 1): "(2*(atan(1)-atan(({0})/(1+sqrt(1-pow({0},2))))))",
    # By the half angle, in whichever of its two forms does not cancel.
    ("atan2", 2): "(2*atan(where(({1})>0,({0})/(sqrt(pow({0},2)+pow({1},2))+({1})),"
    "(sqrt(pow({0},2)+pow({1},2))-({1}))/({0}))))",
    ("erfc", 1): "(1-erf({}))",
    ("freq", 1): "((1+erf(({})/sqrt(2)))/2)",
    ("gaus", 1): "exp(-pow({},2)/2)",
    ("gaus", 2): "exp(-pow(({})-({}),2)/2)",
    ("gaus", 3): "exp(-pow((({})-({}))/({}),2)/2)",
    ("gaus", 4): "(exp(-pow((({0})-({1}))/({2}),2)/2)/where({3},2.5066282746310002*({2}),1))",
    ("breitwigner", 3): "(({2})/(pow(({0})-({1}),2)+pow({2},2)/4)/6.283185307179586)",
}
_NAMES = dict.fromkeys(name for name, _ in _FUNCTIONS)
_LOGIC = {
    "?": "where({},{},{})",
    "!": "where({},0,1)",
    "&&": "where({},where({},1,0),0)",
    "||": "where({},1,where({},1,0))",
    "==": "where(({})-({}),0,1)",
    "!=": "where(({})-({}),1,0)",
}


def _quotient(a: int, b: int) -> int:
    """C++ rounds towards zero."""
    return abs(a) // abs(b) * (-1 if a * b < 0 else 1)


# What gives an integer when all its operands are integers.
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "negative": operator.neg,
    "/": _quotient,
    "%": lambda a, b: a - b * _quotient(a, b),
    "abs": abs,
    "min": min,
    "max": max,
    "sign": lambda a, b: -abs(a) if b < 0 else abs(a),
}
_TRUTHS = ("<", ">", "<=", ">=", "==", "!=", "!", "&&", "||")


class _Term(NamedTuple):
    text: str
    precedence: int = _ATOM
    integer: bool = False  # its type in C++
    value: int | None = None  # of a constant integer

    def within(self, precedence: int) -> str:
        return self.text if self.precedence >= precedence else f"({self.text})"


def translate(
    text: str, arguments: Collection[str], whole_numbers: bool = True
) -> tuple[str, list[str]]:
    """The formula as `core.formula` spells it, and remarks on what ROOT reads surprisingly.

    Without `whole_numbers`, 1/2 is 0.5.
    """
    parser = _Parser(text)
    stack: list[_Term] = []
    remarks: list[str] = []
    for kind, value, arity in parser.parse():
        operands, name = [stack.pop() for _ in range(arity)][::-1], str(value)
        if kind == "operation":
            stack.append(_applied(name, operands, remarks))
        elif kind == "number":
            stack.append(_number(value))
        elif name in arguments:
            stack.append(_Term(formula.quoted(name)))
        elif name in _CONSTANTS:
            stack.append(_number(_CONSTANTS[name]))
        else:
            raise InputError(f"The formula uses {name!r}, which is not among its arguments.")
        if not whole_numbers:
            stack[-1] = stack[-1]._replace(integer=False, value=None)
        if len(stack[-1].text) > formula.MAX_LENGTH:
            raise parser.error(f"it grows past the limit of {formula.MAX_LENGTH:,} characters.")
    return stack[0].text, remarks


def _number(value: float | str) -> _Term:
    if isinstance(value, int):
        return _Term(str(value), _ATOM if value >= 0 else SIGN_PRECEDENCE, True, value)
    return _Term(str(value))


def _applied(name: str, operands: list[_Term], remarks: list[str]) -> _Term:
    values = [operand.value for operand in operands if operand.value is not None]
    if name in _ON_INTEGERS and len(values) == len(operands):
        return _number(_integer_result(name, values, remarks))
    deciding = {"?": operands[1:], "sign": operands[:1]}.get(name, operands)  # the result's type
    integers = all(operand.integer for operand in deciding)
    if name == "%":
        raise InputError("The formula can use % only between two plain whole numbers.")
    if name == "/" and integers:
        raise InputError(
            f"ROOT divides {operands[0].text[:40]} by {operands[1].text[:40]} as integers, and "
            "drops the remainder. Write a decimal point, as in 2.0."
        )
    integer = name in _TRUTHS or (integers and (name in _ON_INTEGERS or name == "?"))
    if name == "negative":
        return _Term(f"-{operands[0].within(SIGN_PRECEDENCE)}", SIGN_PRECEDENCE, integer)
    if precedence := PRECEDENCE.get(name):
        left, right = operands[0].within(precedence), operands[1].within(precedence + 1)
        return _Term(f"{left}{name}{right}", precedence, integer)
    pattern = _LOGIC.get(name) or _FUNCTIONS[name, len(operands)]
    return _Term(pattern.format(*(operand.text for operand in operands)), _ATOM, integer)


def _integer_result(name: str, values: list[int], remarks: list[str]) -> int:
    spelled = name.join(map(str, values))
    if name in ("/", "%") and values[1] == 0:
        raise InputError(f"The formula divides by zero in {spelled}.")
    result = _ON_INTEGERS[name](*values)
    if abs(result) > (2**31 if max(map(abs, values)) < 2**31 else 2**63) - 1:
        raise InputError(f"{spelled} overflows ROOT's integers. Write a decimal point, as in 2.0.")
    if name == "/" and values[0] % values[1]:
        remarks.append(
            f"ROOT divides integers without a remainder, so {spelled} is {result}. "
            f"For {values[0] / values[1]:g}, write {spelled}.0."
        )
    return result


class _Parser(formula.Parser):
    """Adds C++'s logic, and keeps integers apart from other numbers."""

    precedence = PRECEDENCE | {"?": 1, "||": 2, "&&": 3, "==": 4, "!=": 4, "%": PRECEDENCE["*"]}

    def operator(self, symbol: str, depth: int) -> None:
        if symbol == "+" and self.peek() == "+":
            raise self.error("to ROOT, ++ joins the terms of a linear fit. Write one +.")
        if symbol == "?":
            self.expression(0, depth)
            self.expect(":")
            self.expression(0, depth)
            self.steps.append(Step("operation", "?", 3))
        else:
            super().operator(symbol, depth)

    def operand(self, depth: int) -> None:
        if re.fullmatch("0[0-9]+", self.peek()):
            raise self.error(f"ROOT reads {self.peek()} as an octal number. Drop the first 0.")
        if re.fullmatch("[0-9]{1,19}", self.peek()):
            self.steps.append(Step("number", int(self.take()[1])))
        elif self.peek() == "!":
            self.take()
            self.expression(SIGN_PRECEDENCE, depth)
            self.steps.append(Step("operation", "!", 1))
        else:
            super().operand(depth)

    def call(self, spelled: str, depth: int) -> None:
        name = spelled.rpartition("::")[2].lower()
        name = name if name in _NAMES else formula.ALIASES.get(name, name)
        if name not in _NAMES:
            raise self.error(str(unknown("function", spelled, _NAMES)))
        self.expect("(")
        count = 0
        while self.peek() != ")":
            if count:
                self.expect(",")
            self.expression(0, depth)
            count += 1
        self.take()
        if (name, count) not in _FUNCTIONS:
            raise self.error(f"{spelled} does not take {count} argument(s).")
        self.steps.append(Step("operation", name, count))
