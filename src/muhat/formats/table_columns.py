"""What the readers of tables share: finding columns by name, and the limit of size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, unknown

MAX_ROWS = 100_000_000
Columns = dict[str, Floats]


class Wanted(NamedTuple):
    """The arguments of `read_table` that say which columns to read, and how."""

    columns: Sequence[str] | None
    choose: Callable[[Sequence[str]], Sequence[str]] | None
    text: Sequence[str]
    gaps: Sequence[str]

    def places(self, header: Sequence[str]) -> dict[str, int]:
        names = [name.strip() for name in header if name.strip()]
        return column_places(header, self.choose(names) if self.choose else self.columns)


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def column_places(header: Sequence[str], columns: Sequence[str] | None) -> dict[str, int]:
    """Where each wanted column is."""
    names, found, alike = [name.strip() for name in header], {}, defaultdict(list)
    for place, name in enumerate(names):
        alike[name_key(name)].append(place)
    for column in [name for name in names if name] if columns is None else columns:
        matches = alike[name_key(column)]
        matches = [place for place in matches if names[place] == column] or matches
        if not matches:
            raise unknown("column", column, [name for name in names if name])
        if len(matches) > 1:
            raise InputError(f"There are {len(matches)} columns called {column!r}.")
        found[column] = matches[0]
    return found


def require_rows(count: int) -> None:
    if count > MAX_ROWS:
        raise InputError(f"The table has more than the limit of {MAX_ROWS:,} rows.")
