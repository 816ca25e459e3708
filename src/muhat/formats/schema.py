"""The base of the schemas of muhat's own files, and the wording of their errors."""

import reprlib
from collections.abc import Sequence
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from muhat.core.errors import InputError

Item = TypeVar("Item")
Route = Sequence[str | int]
# Only the first fault is reported, so a million others need not be collected.
Items = Annotated[list[Item], Field(fail_fast=True)]


class Schema(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


def first_problem(error: ValidationError) -> tuple[Route, InputError]:
    """The keys that lead to the first fault, and its message."""
    # A misspelt key is also a missing one, and is the better clue.
    fault = min(
        error.errors(include_url=False), key=lambda found: found["type"] != "extra_forbidden"
    )
    route = fault["loc"]
    if fault["type"] == "extra_forbidden":
        problem = "This key is not known here. Check its spelling and its place."
    elif fault["type"] == "missing":
        problem = "This key is missing."
    else:
        wanted = "Expected keys with values" if fault["type"] == "model_type" else fault["msg"]
        problem = f"{wanted} (found {reprlib.repr(fault['input'])})."
    return route, InputError(f"{'.'.join(map(str, route)) or 'The top level'}: {problem}")
