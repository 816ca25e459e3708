"""What a datacard says, before any histogram is read."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from muhat.core.errors import InputError
from muhat.core.parameters import Parameter
from muhat.formats.root_formulas import Function
from muhat.formats.tokens import is_number, number
from muhat.model.size import Tally

FROM_HISTOGRAM = -1.0  # as a rate or an observation

Entry = float | tuple[float, float]  # κ, or κ at θ = −1 and at θ = +1


class Line(NamedTuple):
    number: int
    words: list[str]

    def __str__(self) -> str:
        return f"line {self.number}"


class Column(NamedTuple):
    channel: str
    process: str
    signal: bool
    rate: float

    def __str__(self) -> str:
        return f"channel {self.channel!r}, process {self.process!r}"


class ShapeSource(NamedTuple):
    """The patterns of a `shapes` line. `file` is None for FAKE."""

    line: Line
    file: str | None
    nominal: str = ""
    systematic: str | None = None


class BinStatistics(NamedTuple):
    """The settings of `autoMCStats`. `raw` is its hist-mode 2."""

    threshold: float
    include_signal: bool
    raw: bool


@dataclass(eq=False)
class Row:
    """A constrained nuisance. `entries` holds the columns that it affects, by position."""

    line: Line
    name: str
    kind: str
    arguments: tuple[float, ...] = ()
    entries: dict[int, Entry] = field(default_factory=dict)
    definition: Parameter | None = None  # of a `param`

    @property
    def is_shape(self) -> bool:
        return self.kind.startswith("shape")


class Imported(NamedTuple):
    """A variable or a function of a RooWorkspace, which `extArg` or `rateParam` names."""

    line: Line
    file: str
    workspace: str


class RateParam(NamedTuple):
    """A `rateParam` line, with the channels and processes that it matches, in the card's order."""

    line: Line
    name: str
    definition: Parameter | Function | None  # None if it is imported
    channels: dict[str, None]
    processes: dict[str, None]

    @property
    def meaning(self) -> tuple[object, ...]:
        """The definition, whichever line it is on."""
        return (
            self.definition[:2] if isinstance(self.definition, Function) else self.definition or ()
        )

    @property
    def arguments(self) -> tuple[str, ...]:
        return self.definition.arguments if isinstance(self.definition, Function) else ()


@dataclass(eq=False)
class Card:
    columns: list[Column]
    channels: dict[str, dict[str, int]]  # channel → process → position of the column
    observations: dict[str, float]  # empty in a card without data
    shapes: dict[tuple[str, str], ShapeSource]  # by channel and process
    rows: list[Row] = field(default_factory=list)
    rate_params: list[RateParam] = field(default_factory=list)
    scalings: dict[int, dict[str, int]] = field(default_factory=dict)  # column → rateParam → times
    external: dict[str, tuple[Line, Parameter]] = field(default_factory=dict)  # from extArg
    imports: dict[str, Imported] = field(default_factory=dict)
    discrete: dict[str, Line] = field(default_factory=dict)
    # From `constr`: a function, and the width of its Gaussian about zero.
    constraints: dict[str, tuple[Function, float]] = field(default_factory=dict)
    flat: set[str] = field(default_factory=set)
    frozen: set[str] = field(default_factory=set)
    # The rows that `rename` sees under each name. Combine omits those that other edits make.
    renamable: dict[str, list[Row]] = field(default_factory=dict)
    renamed: dict[str, tuple[Line, str]] = field(default_factory=dict)  # `param`s, old → new
    template_names: dict[tuple[str, int], str] = field(default_factory=dict)  # by name and column
    added_pairs: set[Entry] = field(default_factory=set)  # each given to several columns at once
    groups: dict[str, list[str]] = field(default_factory=dict)
    bin_statistics: dict[str, BinStatistics] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)

    @cached_property
    def processes(self) -> dict[str, bool]:
        """Whether each process is signal."""
        return {column.process: column.signal for column in self.columns}

    def add_row(self, row: Row) -> Row:
        self.rows.append(row)
        self.renamable.setdefault(row.name, []).append(row)
        return row

    def new_name(self, name: str) -> str:
        return self.renamed[name][1] if name in self.renamed else name

    def warn(self, line: Line, remark: str) -> None:
        self.warnings.append(f"Datacard {line}: {remark}")


def parse_entry(text: str, kind: str) -> Entry:
    """One entry of a nuisance row. It is 0 if it has no effect."""
    if not text.strip("-"):
        return 0.0
    if "/" not in text:
        value = number(text, "An entry")
        if value < 0 and kind != "trG":
            raise InputError(f"The entry {text} is negative. For an opposite effect, write 1/κ.")
        return value
    if kind not in ("lnN", "lnU") and not kind.endswith("?"):
        raise InputError(f"An entry of type {kind} cannot be asymmetric, as {text!r} is.")
    down, up = (number(side, "Each side of an entry") for side in text.split("/", 1))
    if min(down, up) <= 0:
        raise InputError(f"Both factors of the entry {text} must be positive.")
    return down, up


def both_sides(entry: Entry) -> tuple[float, float]:
    return entry if isinstance(entry, tuple) else (1 / entry, entry)


def parse_range(text: str) -> tuple[float, float]:
    ends = text[1:-1].split(",")
    if not (text.startswith("[") and text.endswith("]") and len(ends) == 2):
        raise InputError(f"Expected a range such as [0,5], not {text!r}.")
    low, high = (_range_end(end) for end in ends)
    return low, high


def _range_end(text: str) -> float:
    # RooFit long took 1e30 for infinity.
    if text.lower().lstrip("+-") == "inf" or (is_number(text) and abs(float(text)) >= 1e30):
        return -math.inf if text.startswith("-") else math.inf
    return number(text, "Each end of a range")
