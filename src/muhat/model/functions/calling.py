"""Call a user's Python function with the values of named parameters."""

import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError


class Named:
    """Calls function(*leading, name=value, ...), or by position where that means the same."""

    def __init__(self, function: Any, names: Sequence[str], leading: int) -> None:
        if not callable(function):
            raise InputError(f"Expected a function or a formula, not {function!r:.60}.")
        self._function, self.names = function, tuple(names)
        self._by_name = _needs_names(function, self.names, leading)

    def __call__(self, x: Floats, *leading: Any) -> Any:
        # NumPy's floats give infinity or NaN where Python's raise or turn complex.
        if self._by_name:
            return self._function(*leading, **dict(zip(self.names, x, strict=False)))
        return self._function(*leading, *x[: len(self.names)])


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


def one_each(values: Any, size: int) -> Floats:
    """A function's result as one float for each of its points."""
    try:
        found = np.asarray(values, dtype=float)
        return found if found.shape == (size,) else np.broadcast_to(found, (size,))
    except (TypeError, ValueError):
        raise InputError(
            f"The function must return one number for each of the {size} points it is given."
        ) from None
