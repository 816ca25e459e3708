"""An HS3 document while it is written: its names, its formulas and its objects."""

import math
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.formula import FUNCTIONS, PRECEDENCE, SIGN_PRECEDENCE, functions_in_order, parse
from muhat.formats.conversion import Changes
from muhat.formats.interpolation import NamedFormulas
from muhat.model.description import Description

Entry = dict[str, Any]
_RESERVED = (*FUNCTIONS, "TRUE", "FALSE", "PI", "EULER", "main", "analysis", "default_domain")
_ATOM, _TRUTH = 10, PRECEDENCE["<"]
_INFINITE = 1e30  # ROOT reads this as no bound
_CALLS = {"where": "(({}) ? {} : {})", "log10": f"(log({{}})/{math.log(10)!r})"}


class Output:
    """Formulas are muhat's own until `finish`. `name` gives HS3's spelling of a name in them."""

    def __init__(self, description: Description, labels: Sequence[str]) -> None:
        self.formulas = NamedFormulas(dict(description.functions))
        self.changes: Changes = defaultdict(list)
        self.sections: dict[str, list[Entry]] = defaultdict(list)
        self.axes: dict[str, Entry] = {}  # of the observables
        self.values: list[Entry] = []
        self.choices: dict[str, str] = {}  # the index of each mixture that is a choice
        self._taken, self._counts = set(_RESERVED), defaultdict[str, int](lambda: 1)
        self._names: dict[str, str] = {}
        self._needed: list[str] = []
        # Those that can keep their names go first.
        for label in sorted(labels, key=lambda label: not label.isidentifier()):
            self.name(label)

    def fresh(self, wanted: str) -> str:
        """A name that is new, and that an expression can hold."""
        name = stem = re.sub(
            r"^(?![A-Za-z])", "n", re.sub(r"\W", "_", wanted.rstrip("]"), flags=re.A)
        )
        while name in self._taken:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._taken.add(name)
        return name

    def name(self, own: str) -> str:
        if own not in self._names:
            self._names[own] = self.fresh(own)
        return self._names[own]

    def add(self, section: str, stem: str, kind: str, /, **fields: Any) -> str:
        self.sections[section].append({"name": (name := self.fresh(stem)), "type": kind, **fields})
        return name

    def distribution(self, stem: str, kind: str, /, **fields: Any) -> str:
        return self.add("distributions", stem, kind, **fields)

    def constant(self, stem: str, value: float) -> str:
        self.values.append(
            {"name": (name := self.fresh(stem)), "value": float(value), "const": True}
        )
        return name

    def observable(self, own: str, low: float, high: float, edges: Floats | None = None) -> Entry:
        """Its axis. A formula calls it `own`."""
        axis: Entry = {"name": self.name(own), **span(low, high)}
        if edges is not None and np.allclose(np.diff(edges, 2), 0, atol=1e-12 * (high - low)):
            axis["nbins"] = len(edges) - 1
        elif edges is not None:
            axis = {"name": axis["name"], "edges": edges.tolist()}
        self.axes[axis["name"]] = axis
        self.values.append({"name": axis["name"], "value": min(max(0.0, low), high)})
        return axis

    def operand(self, stem: str, formula: str | float) -> str | float:
        """A number, or the name of a parameter or a function with this value."""
        if not isinstance(formula, str):
            return float(formula)
        own = formula if len(parse(formula)) == 1 else self.formulas.shared(stem, formula)
        self._needed.append(own)
        kind, value, _ = parse(own)[0]
        return self.name(str(value)) if kind == "name" else float(value)

    def expression(self, formula: str) -> str:
        self._needed.append(formula)
        return self._spelled(formula)

    def _spelled(self, formula: str) -> str:
        stack: list[tuple[str, int]] = []
        for kind, value, arity in parse(formula):
            operands, name = [stack.pop() for _ in range(arity)][::-1], str(value)
            if kind != "operation":
                stack.append((self.name(name) if kind == "name" else name, _ATOM))
            elif name == "negative":
                stack.append((f"(-{_within(*operands[0], SIGN_PRECEDENCE)})", _ATOM))
            elif rank := PRECEDENCE.get(name):
                left, right = _within(*operands[0], rank), _within(*operands[1], rank + 1)
                stack.append((f"{left} {name} {right}", rank))
            else:
                texts = [_within(*operand, 0) for operand in operands]
                if name == "where":
                    texts[0] = operands[0][0] + " != 0.0" * (operands[0][1] != _TRUTH)
                pattern = _CALLS.get(name, f"{name}({', '.join(['{}'] * arity)})")
                stack.append((pattern.format(*texts), _ATOM))
        return _within(*stack[0], 0)

    def finish(self) -> Mapping[str, list[Entry]]:
        functions = self.formulas.functions
        self.sections["functions"] += [
            {
                "name": self.name(own),
                "type": "generic_function",
                "expression": self._spelled(functions[own]),
            }
            for own in functions_in_order(self._needed, functions)
        ]
        return self.sections


def _within(text: str, precedence: int, wanted: int) -> str:
    """As a number. To ROOT, a bare comparison is an integer."""
    if precedence == _TRUTH:
        return f"({text} ? 1.0 : 0.0)"
    return text if precedence >= wanted else f"({text})"


def span(low: float, high: float) -> dict[str, float]:
    return {"min": max(float(low), -_INFINITE), "max": min(float(high), _INFINITE)}
