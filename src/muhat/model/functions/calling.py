"""A user's function of named parameters, from Python or as a formula."""

import inspect
import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import names_in, parse
from muhat.model.functions.differences import Differences
from muhat.model.term import Term


def _erf(values: Any) -> Any:
    from scipy.special import erf

    return erf(values)


_OPERATIONS: dict[str, Callable[..., Any]] = {
    **{n: getattr(np, n) for n in ("exp", "log", "log10", "sqrt", "abs", "sin", "cos", "tan")},
    "atan": np.arctan,
    "tanh": np.tanh,
    "erf": _erf,
    "negative": np.negative,
    "pow": np.power,
    "min": np.minimum,
    "max": np.maximum,
    "where": np.where,
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": np.divide,
    "<": lambda a, b: 1.0 * (a < b),
    ">": lambda a, b: 1.0 * (a > b),
    "<=": lambda a, b: 1.0 * (a <= b),
    ">=": lambda a, b: 1.0 * (a >= b),
}


class FunctionTerm(Term):
    """A term that calls a user's function, whose derivatives come from differences."""

    noisy = False  # whether the function's last digits are further off than a double's
    _differences: Differences

    def affected_by(self, index: int) -> bool:
        return self._differences.has_effect(index) or super().affected_by(index)


class Formula:
    """A formula on arrays. `variables` are passed first: one array, or a mapping of columns."""

    def __init__(self, text: str, names: Collection[str], variables: Sequence[str]) -> None:
        self._steps, self._variables, used = parse(text), variables, names_in(text)
        if missing := [name for name in used if name not in names and name not in variables]:
            known = f" The variable is called {' or '.join(variables)}." if variables else ""
            raise InputError(f"{missing[0]!r} in the formula needs a start value.{known}")
        if idle := [name for name in names if name not in used or name in variables]:
            raise InputError(f"{idle[0]!r} is not a parameter of the formula {text[:60]!r}.")

    def __call__(self, given: Any = None, /, **values: Any) -> Any:
        values |= given if isinstance(given, Mapping) else dict.fromkeys(self._variables, given)
        stack: list[Any] = []
        for kind, value, arity in self._steps:
            if kind == "operation":
                stack[-arity:] = [_OPERATIONS[str(value)](*stack[-arity:])]
            else:
                stack.append(value if kind == "number" else values[str(value)])
        return stack[0]


class Named:
    """Calls function(*leading, name=value, ...), or by position where that means the same."""

    def __init__(self, function: Any, names: Sequence[str], leading: int) -> None:
        if not callable(function):
            raise InputError(f"Expected a function or a formula, not {function!r:.60}.")
        self._function, self._names = function, tuple(names)
        self._by_name = _needs_names(function, self._names, leading)

    def __call__(self, x: Floats, *leading: Any) -> Any:
        # NumPy's floats give infinity or NaN where Python's raise or turn complex.
        if self._by_name:
            return self._function(*leading, **dict(zip(self._names, x, strict=False)))
        return self._function(*leading, *x[: len(self._names)])


def _needs_names(function: Any, names: tuple[str, ...], leading: int) -> bool:
    try:
        signature = inspect.signature(function)
    except ValueError:
        return False
    try:
        signature.bind(*[None] * leading, **dict.fromkeys(names))
    except TypeError as error:
        kinds = {parameter.kind for parameter in signature.parameters.values()}
        if inspect.Parameter.VAR_POSITIONAL in kinds and not signature.parameters.keys() & names:
            return False
        raise InputError(
            f"The function takes {signature}, but the parameters are {', '.join(names)}: {error}."
        ) from None
    own = list(signature.parameters.values())[leading : leading + len(names)]
    in_order = tuple(p.name for p in own if p.kind is p.POSITIONAL_OR_KEYWORD) == names
    # A decorator may show the signature of a function that it calls by name.
    return not in_order or hasattr(function, "__signature__") or _is_decorated(function)


def _is_decorated(function: Any) -> bool:
    return inspect.isfunction(function) and hasattr(function, "__wrapped__")


def as_curve(function: Any, names: Sequence[str]) -> Named:
    """function(x, a, b, ...), or a formula in x."""
    return Named(
        Formula(function, names, ["x"]) if isinstance(function, str) else function, names, 1
    )


def one_each(values: Any, size: int) -> Floats:
    """A function's result as one float for each of its points."""
    try:
        found = np.asarray(values, dtype=float)
        return found if found.shape == (size,) else np.broadcast_to(found, (size,))
    except (TypeError, ValueError):
        raise InputError(
            f"The function must return one number for each of the {size} points it is given."
        ) from None
