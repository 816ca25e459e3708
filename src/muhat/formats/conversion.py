"""A model in another tool's format, with what that format could not hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from muhat.core.errors import InputError
from muhat.core.files import PathLike
from muhat.core.result import UNEXPORTED, Result, Table
from muhat.formats.saved import write_json

NO_VALIDATION = "These validation regions are left out"
Changes = dict[str, list[str]]  # the names that each change applies to


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Conversion(Result):
    """`approximations` are the changes to the likelihood; `warnings` are any other losses.

    `names` has the parameters that the format spells otherwise.
    """

    workspace: dict[str, Any] = field(metadata=UNEXPORTED)
    approximations: tuple[str, ...]
    names: Mapping[str, str] = field(default_factory=dict, metadata=UNEXPORTED)

    def save(self, file: PathLike) -> None:
        write_json(self.workspace, file)

    def tables(self) -> list[Table]:
        is_hs3 = "distributions" in self.workspace
        where = "" if is_hs3 else ", wherever no sample turns negative"
        lines = self.approximations or (f"The likelihood is the same, up to a constant{where}.",)
        kind = "HS3 model" if is_hs3 else "pyhf workspace"
        return [Table(f"{self.method.capitalize()} {kind}", (), [(line,) for line in lines])]


def accepted(changes: Changes, approximate: bool, tool: str) -> dict[str, Any]:
    """A conversion's `method` and `approximations`, unless there are any that nobody asked for."""
    if (approximations := sentences(changes)) and not approximate:
        raise InputError(
            f"{tool} cannot express this likelihood exactly. {' '.join(approximations)} "
            "To accept these changes, give approximate=True (--approximate)."
        )
    return {
        "method": "approximate" if approximations else "exact",
        "approximations": approximations,
    }


def sentences(changes: Changes) -> tuple[str, ...]:
    return tuple(f"{what}: {some(names)}." for what, names in changes.items() if names)


def some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:6]) + (f" and {len(distinct) - 6} more" if distinct[6:] else "")
