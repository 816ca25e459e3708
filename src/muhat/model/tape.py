"""Record formulas on a tape, and differentiate them symbolically."""

import math
from collections.abc import Callable

import numpy as np

from muhat.core.errors import InputError
from muhat.core.formula import parse
from muhat.kernels.tape import OPERATIONS, Tape

MAX_STEPS = 2_000_000

Step = tuple[str, float, int, int]
_CODES = {name: code for code, name in enumerate(OPERATIONS)}
_ARITY = {"number": 0, "parameter": 0, "where": 3} | dict.fromkeys(
    ("+", "-", "*", "/", "pow", "<", "<="), 2
)


class Recorder:
    """Every method returns a register. Equal expressions share one."""

    def __init__(self) -> None:
        self.steps: list[Step] = []
        self._known: dict[Step, int] = {}
        self._slopes: dict[int, dict[int, int]] = {}
        self.zero, self.one = self.number(0.0), self.number(1.0)

    def tape(self) -> Tape:
        steps = [(_CODES[op], 0 if op == "number" else a, b, c) for op, a, b, c in self.steps]
        registers = [a if op == "number" else 0.0 for op, a, _, _ in self.steps]
        return Tape(np.array(steps, dtype=np.int64), np.array(registers))

    def _record(self, step: Step) -> int:
        if step not in self._known:
            if len(self.steps) == MAX_STEPS:
                raise InputError(
                    f"The formulas and their derivatives take more than the limit of {MAX_STEPS:,} "
                    "steps. Write a long product as separate factors."
                )
            self._known[step] = len(self.steps)
            self.steps.append(step)
        return self._known[step]

    def number(self, value: float) -> int:
        return self._record(("number", value, 0, 0))

    def parameter(self, index: int) -> int:
        return self._record(("parameter", index, 0, 0))

    def formula(self, text: str, index_of: Callable[[str], int]) -> int:
        stack: list[int] = []
        for kind, value, arity in parse(text):
            if kind == "number":
                stack.append(self.number(float(value)))
            elif kind == "name":
                stack.append(self.parameter(index_of(str(value))))
            else:
                stack[-arity:] = [self.apply(str(value), *stack[-arity:])]
        return stack[0]

    def apply(self, operation: str, a: int, b: int = 0, c: int = 0) -> int:
        simpler = self._simplified(operation, a, b, c)
        if simpler is None:
            simpler = self._rewritten(operation, a, b)
        return self._record((operation, a, b, c)) if simpler is None else simpler

    def _simplified(self, operation: str, a: int, b: int, c: int) -> int | None:
        """Drop zeros and ones, so that a derivative that vanishes is known to."""
        zero, one = self.zero, self.one
        if (operation == "*" and zero in (a, b)) or (operation == "/" and a == zero):
            return zero
        if (operation, b) in (("+", zero), ("-", zero), ("*", one), ("/", one), ("pow", one)):
            return a
        if (operation, a) in (("+", zero), ("*", one)) or (operation == "where" and b == c):
            return b
        if operation == "-" and self.steps[a][0] == self.steps[b][0] == "number":
            return self.number(self.steps[a][1] - self.steps[b][1])
        return one if (operation, b) == ("pow", zero) else None

    def _rewritten(self, operation: str, a: int, b: int) -> int | None:
        """Functions that the tape expresses through others."""
        apply = self.apply
        match operation:
            case "negative":
                return apply("-", self.zero, a)
            case "sqrt":
                return apply("pow", a, self.number(0.5))
            case "log10":
                return apply("/", apply("log", a), self.number(math.log(10)))
            case "tan":
                return apply("/", apply("sin", a), apply("cos", a))
            case "abs":
                return apply("max", a, apply("negative", a))
            case "max":
                return apply("where", apply("<", a, b), b, a)
            case "min":
                return apply("where", apply("<", b, a), b, a)
            case ">" | ">=":
                return apply(operation.replace(">", "<"), b, a)
        return None

    def derivatives(self, output: int) -> dict[int, int]:
        """The registers of ∂output/∂x by parameter, leaving out those that are always zero."""
        slopes = self._slopes
        for register in self._underived_inputs(output):
            operation, a, b, c = self.steps[register]
            operands = (int(a), b, c)[: _ARITY.get(operation, 1)]
            slopes[register] = {int(a): self.one} if operation == "parameter" else {}
            for p in sorted({p for operand in operands for p in slopes[operand]}):
                changes = [slopes[operand].get(p, self.zero) for operand in operands]
                if (slope := self._chain_rule(register, *changes)) != self.zero:
                    slopes[register][p] = slope
        return dict(slopes[output])

    def _underived_inputs(self, output: int) -> list[int]:
        waiting = [] if output in self._slopes else [output]
        found = set(waiting)
        while waiting:
            operation, a, b, c = self.steps[waiting.pop()]
            operands = (int(a), b, c)[: _ARITY.get(operation, 1)]
            fresh = {each for each in operands if each not in self._slopes} - found
            found |= fresh
            waiting += fresh
        return sorted(found)

    def _chain_rule(self, register: int, da: int, db: int = 0, dc: int = 0) -> int:
        """A step's derivative from its operands'. Forwards, so `where` hides a NaN branch."""
        operation, first, b, _ = self.steps[register]
        a, apply = int(first), self.apply
        match operation:
            case "+" | "-":
                return apply(operation, da, db)
            case "*":
                return apply("+", apply("*", da, b), apply("*", a, db))
            case "/":
                return apply("/", apply("-", da, apply("*", register, db)), b)
            case "pow":
                by_base = apply("*", b, apply("pow", a, apply("-", b, self.one)))
                by_power = db and apply("*", db, apply("*", register, apply("log", a)))
                return apply("+", apply("*", da, by_base), by_power)
            case "where":
                return apply("where", a, db, dc)
            case "<" | "<=":
                return self.zero
        return apply("*", da, self._slope(operation, a, register))

    def _slope(self, function: str, a: int, value: int) -> int:
        apply, one = self.apply, self.one
        match function:
            case "exp":
                return value
            case "log":
                return apply("/", one, a)
            case "sin":
                return apply("cos", a)
            case "cos":
                return apply("negative", apply("sin", a))
            case "atan":
                return apply("/", one, apply("+", one, apply("*", a, a)))
            case "tanh":
                return apply("-", one, apply("*", value, value))
        gaussian = apply("exp", apply("negative", apply("*", a, a)))
        return apply("*", self.number(2 / math.sqrt(math.pi)), gaussian)
