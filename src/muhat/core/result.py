"""The base of every result: frozen, printable, and exportable as JSON."""

import dataclasses
import html
import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import numpy as np

from muhat.core.files import PathLike
from muhat.core.tables import Table as Table
from muhat.core.tables import as_csv, as_html, as_latex, as_text
from muhat.core.version import __version__

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Field metadata for bulky or internal fields that JSON leaves out.
UNEXPORTED = {"export": False}


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Result:
    """Subclasses use the same decorator, and define `tables`."""

    method: str
    seed: int | None = None
    warnings: tuple[str, ...] = ()
    version: str = __version__

    def tables(self) -> list[Table]:
        """What the terminal, `repr` and the notebook show."""
        raise NotImplementedError

    def explanation(self) -> list[str]:
        """A line on why the calculation was chosen, if it was."""
        reason = getattr(self, "reason", None)
        return [f"Why {self.method}: {reason}"] if reason else []

    def footnotes(self) -> list[str]:
        """The lines under the tables."""
        return [*self.explanation(), *(f"Warning: {warning}" for warning in self.warnings)]

    def to_dict(self) -> dict[str, Any]:
        """The fields as plain lists, dictionaries, numbers and strings."""
        return _exported_fields(self)

    def to_json(self) -> str:
        """The fields as strict JSON: NaN becomes null, and infinity the string "inf"."""
        return json.dumps(self.to_dict(), indent=2, allow_nan=False)

    def to_csv(self) -> str:
        """The tables as CSV, in which no cell is a spreadsheet formula."""
        return as_csv(self.tables())

    def to_latex(self) -> str:
        """The tables as LaTeX, with every name escaped."""
        return as_latex(self.tables())

    def plot(
        self,
        ax: "Axes | None" = None,
        *,
        kind: str | None = None,
        file: PathLike | None = None,
        **options: Any,
    ) -> "Figure":
        """Draw on `ax` or a new figure, and save it to `file`. `kind` chooses among its plots."""
        from muhat.plot.drawing import overlay

        return overlay(self, ax, kind=kind, file=file, **options)

    def __getstate__(self) -> tuple[dict[str, Any], dict[str, dict]]:
        """The attributes, with read-only mappings apart, since pickle cannot hold those."""
        state = dict(vars(self))
        views = [name for name, value in state.items() if isinstance(value, MappingProxyType)]
        return state, {name: dict(state.pop(name)) for name in views}

    def __setstate__(self, state: tuple[dict[str, Any], dict[str, dict]]) -> None:
        others, views = state
        vars(self).update(others, **{name: MappingProxyType(view) for name, view in views.items()})

    def __repr__(self) -> str:
        return "\n".join([*map(as_text, self.tables()), *self.footnotes()])

    def _repr_html_(self) -> str:
        notes = [f"<p>{html.escape(note)}</p>" for note in self.footnotes()]
        # The classes stop a notebook from typesetting dollar signs in users' names.
        body = "".join([*map(as_html, self.tables()), *notes])
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def number(value: float | None, digits: int = 5) -> str:
    """A number for a table cell."""
    return "-" if value is None or math.isnan(value) else f"{value:.{digits}g}"


def with_errors(value: float, *errors: float) -> str:
    """A value with one error, or with errors down and up, all rounded as the smallest allows.

    Without an error, it has three digits.
    """
    least = min((error for error in errors if 0 < error < math.inf), default=0)
    if not (least and math.isfinite(value)):
        texts = [f"{part:#.3g}".rstrip(".") if part else "0" for part in (value, *errors)]
    else:
        # Two digits of the error, and a common power of ten where decimals would run long.
        last = math.floor(math.log10(least)) - 1
        power = math.floor(math.log10(max(abs(value), least)))
        if power and not -7 < last < 5:
            scaled = with_errors(*(part / 10.0**power for part in (value, *errors)))
            return f"({scaled})e{power}"
        texts = [f"{round(part, -last) + 0:.{max(-last, 0)}f}" for part in (value, *errors)]
    if len(errors) == 2:
        return "{0} +{2} -{1}".format(*texts)
    return " ± ".join(texts if any(errors) else texts[:1])


def with_error(value: float | None, error: float | None) -> str:
    """A table cell for a value whose error may be zero or unknown."""
    if not error or value is None or math.isnan(value):
        return number(value)
    if error < 1e-6 * abs(value):
        return f"{number(value)} ± {number(error, 2)}"
    return with_errors(value, error)


def rounded(value: float | None, error: float, digits: int) -> float | None:
    """`value` without the decimals that lie beyond so many digits of its error."""
    if value is None or not (0 < error < math.inf and math.isfinite(value)):
        return value
    return round(value, digits - 1 - math.floor(math.log10(error))) + 0.0


def percent(level: float) -> str:
    return f"{100 * level:.4g}%"


def plain(value: Any) -> Any:
    """`value` in the types that strict JSON can hold."""
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, float) and not math.isfinite(value):
        return None if math.isnan(value) else str(value)
    if isinstance(value, Result):
        return value.to_dict()
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if dataclasses.is_dataclass(value):
        return _exported_fields(value)
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return value


def _exported_fields(record: Any) -> dict[str, Any]:
    fields = [field for field in dataclasses.fields(record) if field.metadata.get("export", True)]
    return {field.name: plain(getattr(record, field.name)) for field in fields}
