"""Run the method that a name stands for."""

from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from inspect import signature
from typing import Any

from muhat.core.errors import require_choice, require_level, require_precision
from muhat.model.model import Model

# A method that needs no random numbers has no use for these, and that deserves no warning.
_HARMLESS = {"seed", "precision", "workers", "executor", "store"}
_FLOORED = (
    "The model was saved in format 1, whose samples can turn negative. This default method stops "
    "them at zero. Other methods, and all with literal=True, use the likelihood as it was saved."
)


def run_method(
    kind: str,
    methods: Mapping[str, str],
    method: str,
    model: Model,
    *arguments: Any,
    **options: Any,
) -> Any:
    """Call the function `methods[method]` with the options that are not None and that it takes.

    The first of the `methods` is the default. Functions are named and imported on use, so that a
    command loads only what it runs.
    """
    require_choice(f"{kind} method", method, methods)
    module, name = methods[method].rsplit(".", 1)
    function = getattr(import_module(f"muhat.{module}"), name)
    given = {option: value for option, value in options.items() if value is not None}
    if "cl" in given:
        require_level(given["cl"])
    if "precision" in given:
        require_precision(given["precision"])
    taken = given.keys() & signature(function).parameters.keys()
    used = model.physical() if method == next(iter(methods)) else model
    result = function(used, *arguments, **{option: given[option] for option in taken})
    unused = sorted(given.keys() - taken - _HARMLESS)
    notes = [f"The method {method!r} does not use the option {option!r}." for option in unused]
    notes += [_FLOORED] * (used is not model)
    return replace(result, warnings=(*result.warnings, *notes)) if notes else result
