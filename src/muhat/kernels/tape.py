"""Formulas and their derivatives, run as a list of operations on registers."""

import math
from typing import NamedTuple

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner

OPERATIONS = (
    *("number", "parameter", "+", "-", "*", "/", "pow", "<", "<=", "where"),
    *("exp", "log", "sin", "cos", "atan", "tanh", "erf"),
)
_NUMBER, _PARAMETER, _ADD, _SUBTRACT, _MULTIPLY, _DIVIDE, _POWER, _LESS, _AT_MOST = range(9)
_WHERE, _EXP, _LOG, _SIN, _COS, _ATAN, _TANH, _ERF = range(9, len(OPERATIONS))


class Tape(NamedTuple):
    steps: Ints  # (operation, three operands); step i writes register i
    registers: Floats  # numbers are already in place


@inner
def _apply(operation: int, a: float, b: float, c: float) -> float:
    if operation == _MULTIPLY:
        return a * b
    if operation == _ADD:
        return a + b
    if operation == _SUBTRACT:
        return a - b
    if operation == _DIVIDE:
        return a / b
    if operation == _POWER:
        return math.sqrt(a) if b == 0.5 else math.pow(a, b)
    if operation == _LESS:
        return 1.0 if a < b else 0.0
    if operation == _AT_MOST:
        return 1.0 if a <= b else 0.0
    if operation == _WHERE:
        return b if a != 0 else c
    if operation == _EXP:
        return math.exp(a)
    if operation == _LOG:
        return math.log(a)
    if operation == _SIN:
        return math.sin(a)
    if operation == _COS:
        return math.cos(a)
    if operation == _ATAN:
        return math.atan(a)
    return math.tanh(a) if operation == _TANH else math.erf(a)


@inner
def run_tape(tape: Tape, x: Floats, first: int, last: int) -> None:
    steps, registers = tape.steps, tape.registers
    for i in range(first, last):
        operation, a, b, c = steps[i, 0], steps[i, 1], steps[i, 2], steps[i, 3]
        if operation == _PARAMETER:
            registers[i] = x[a]
        elif operation != _NUMBER:
            registers[i] = _apply(operation, registers[a], registers[b], registers[c])
