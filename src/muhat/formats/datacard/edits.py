"""`nuisance edit` lines, which change the rows above them.

Where Combine does something surprising without a word, so do we, with a warning: a card's
likelihood must be the one that its analysis used.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable
from typing import NamedTuple

from muhat.core.errors import InputError, require_choice
from muhat.formats.datacard.card import Card, Entry, Line, Row, both_sides, parse_entry
from muhat.formats.datacard.kinds import ARGUMENT_COUNTS, row_kind


class _Edit(NamedTuple):
    card: Card
    line: Line
    options: list[str]

    def matching(self, pattern: str, names: Iterable[str]) -> list[str]:
        if pattern == "*":
            return list(names)
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = re.compile(pattern)
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
        whole = list(filter(compiled.fullmatch, names))
        found = [name for name in whole if (start := compiled.match(name)) and start[0] == name]
        for name in sorted(set(whole).difference(found)):
            self.warn(f"as in Combine, {pattern!r} misses {name!r}. Put longer choices first.")
        return found

    def rows(self, pattern: str) -> list[Row]:
        names = set(self.matching(pattern, {row.name for row in self.card.rows}))
        rows = [row for row in self.card.rows if row.name in names]
        self.expect(rows, f"nuisance {pattern!r}")
        return rows

    def columns(self, process: str, channel: str) -> list[int]:
        processes = set(self.matching(process, self.card.processes))
        channels = self.matching(channel.replace("+", r"\+"), self.card.channels)
        pairs = (pair for name in channels for pair in self.card.channels[name].items())
        positions = [position for name, position in pairs if name in processes]
        self.expect(positions, f"process {process!r} in a channel {channel!r}")
        return positions

    def expect(self, found: object, what: str) -> None:
        if not found and "ifexists" not in self.options:
            self.warn(f"the edit does nothing, because there is no {what}.")

    def warn(self, remark: str) -> None:
        self.card.warn(self.line, remark)

    def row_for(self, name: str, kind: str, arguments: tuple[float, ...] = ()) -> Row:
        """The row of this name and type, which is added if there is none."""
        for row in reversed(self.card.rows):
            if (row.name, row.kind) == (name, kind):
                return row
        if len(arguments) != ARGUMENT_COUNTS[kind]:
            raise InputError(f"An edit cannot make a nuisance of type {kind}.")
        self.card.rows.append(Row(self.line, name, kind, arguments))
        return self.card.rows[-1]

    def put(self, row: Row, position: int, entry: Entry, mode: str | None) -> None:
        if entry in (0, 1):
            if entry == 1 and row.is_shape:
                self.warn("as in Combine, a shape entry of 1 is not added.")
        elif row.entries.get(position, 1) == 1 or mode == "overwrite":
            self.card.tally.add("effects on samples", position not in row.entries)
            row.entries[position] = entry
        elif mode == "addq" and row.kind in ("lnN", "lnU"):
            row.entries[position] = _in_quadrature(row.entries[position], entry)
        else:
            raise InputError(
                f"{row.name!r} already affects {self.card.columns[position]}. "
                "Add 'overwrite' or, for lnN and lnU, 'addq'."
            )


def _in_quadrature(first: Entry, second: Entry) -> Entry:
    def add(one: float, other: float) -> float:
        logs = math.log(one), math.log(other)
        if logs[0] * logs[1] < 0:
            raise InputError(f"{one:g} and {other:g} go opposite ways; they cannot be added.")
        size = min(math.hypot(*logs), 100.0)  # past this, the model refuses the factor
        return math.exp(math.copysign(size, sum(logs)))

    down, up = map(add, both_sides(first), both_sides(second))
    return (down, up) if isinstance(first, tuple) or isinstance(second, tuple) else up


def _add(edit: _Edit, process: str, channel: str, name: str, kind: str, value: str) -> None:
    row = edit.row_for(name, row_kind(kind))
    mode = next((mode for mode in ("addq", "overwrite") if mode in edit.options), None)
    entry = parse_entry(value, row.kind)
    for position in edit.columns(process, channel):
        edit.put(row, position, entry, mode)


def _take(edit: _Edit, process: str, channel: str, name: str) -> list[tuple[Row, int, Entry]]:
    """Remove these entries, and return them."""
    positions = edit.columns(process, channel)
    return [
        (row, position, row.entries.pop(position))
        for row in edit.rows(name)
        for position in positions
        if position in row.entries
    ]


def _merge(edit: _Edit, process: str, channel: str, kept: str, other: str) -> None:
    for row, position, entry in _take(edit, process, channel, other):
        edit.put(edit.row_for(kept, row.kind), position, entry, "addq")


def _split(edit: _Edit, process: str, channel: str, old: str, *parts: str) -> None:
    for row, position, entry in _take(edit, process, channel, old):
        if entry != 1:
            for name, value in zip(parts[:2], parts[2:], strict=True):
                part = edit.row_for(name, row.kind)
                edit.put(part, position, parse_entry(value, row.kind), "overwrite")
        elif row.is_shape:
            edit.warn("as in Combine, a shape entry of 1 is dropped and not split.")


def _flip(edit: _Edit, process: str, channel: str, name: str) -> None:
    if not {"p2n", "n2p"}.intersection(edit.options):
        raise InputError("Say which entries to flip: p2n (those above 1), n2p, or both.")
    for row, position, entry in _take(edit, process, channel, name):
        if row.kind != "lnN":
            raise InputError(f"Only lnN can be flipped, and {row.name!r} is {row.kind}.")
        down, up = both_sides(entry)
        if down != 1 and ("p2n" if down < 1 else "n2p") in edit.options:
            entry = (1 / down, 1 / up) if isinstance(entry, tuple) else down
        row.entries[position] = entry


def _rows_to_rename(edit: _Edit, name: str) -> list[Row]:
    rows = [row for row in edit.card.rows if row.name == name]
    if not rows and "ifexists" not in edit.options:
        require_choice("constrained nuisance", name, {row.name: row for row in edit.card.rows})
    return rows


def _rename_everywhere(edit: _Edit, old: str, new: str) -> None:
    card = edit.card
    for row in _rows_to_rename(edit, old):
        row.template_names = dict.fromkeys(row.entries, old) | row.template_names
        row.name = new
        if row.kind == "param":
            card.renamed = {key: new if to == old else to for key, to in card.renamed.items()}
            card.renamed[old] = new
    if old in card.frozen:
        card.frozen.add(new)


def _rename(edit: _Edit, process: str, channel: str, old: str, new: str) -> None:
    positions = edit.columns(process, channel)
    for row in _rows_to_rename(edit, old):
        if row.kind == "param":
            edit.warn(f"as in Combine, the param {old!r} is not renamed for single processes.")
            continue
        target = edit.row_for(new, row.kind, row.arguments)
        for position in positions if target is not row else ():
            if target.entries.pop(position, None):
                edit.warn(f"as in Combine, this replaces or erases earlier entries of {new!r}.")
            if position in row.entries:
                target.entries[position] = row.entries.pop(position)
                target.template_names[position] = row.template_names.get(position, old)


def _change_type(edit: _Edit, name: str, word: str) -> None:
    kind = row_kind(word)
    for row in edit.rows(name):
        if {row.kind, kind} <= {"lnN", "lnU", "trG"}:
            if (row.kind == "trG") != (kind == "trG"):
                row.entries = _converted(row.entries, math.log if kind == "trG" else math.exp)
        elif row.kind != kind and not (row.is_shape and kind.startswith("shape")):
            raise InputError(f"Changing {row.name!r} from {row.kind} to {kind} is not supported.")
        row.kind = kind


def _converted(entries: dict[int, Entry], convert: Callable[[float], float]) -> dict[int, Entry]:
    values = {position: entry for position, entry in entries.items() if isinstance(entry, float)}
    if len(values) < len(entries) or any(abs(value) > 100 for value in values.values()):
        raise InputError("Only symmetric entries of at most 100 convert to or from trG.")
    return {position: convert(value) for position, value in values.items() if value != 1}


def _freeze(edit: _Edit, pattern: str) -> None:
    card = edit.card
    free = edit.matching(pattern, {*card.flat, *card.free, *card.external, *card.functions})
    constrained = edit.matching(pattern, {row.name for row in card.rows})
    if free and set(constrained).difference(free):
        edit.warn("as in Combine, a pattern that matches free parameters freezes only those.")
    if not (free or constrained or "ifexists" in edit.options):
        raise InputError(f"No parameter above this line matches {pattern!r}.")
    card.frozen.update(free or constrained)


_COMMANDS: dict[str, tuple[Callable[..., object], str]] = {
    "add": (_add, "PROCESS CHANNEL NAME TYPE VALUE"),
    "drop": (_take, "PROCESS CHANNEL NAME"),
    "rename": (_rename, "PROCESS CHANNEL OLD NEW"),
    "changepdf": (_change_type, "NAME TYPE"),
    "freeze": (_freeze, "NAME"),
    "merge": (_merge, "PROCESS CHANNEL KEPT OTHER"),
    "split": (_split, "PROCESS CHANNEL OLD NEW1 NEW2 VALUE1 VALUE2"),
    "flip": (_flip, "PROCESS CHANNEL NAME"),
}
_OPTIONS = ("ifexists", "addq", "overwrite", "p2n", "n2p")


def apply_edit(card: Card, line: Line) -> None:
    command, words = "".join(line.words[2:3]), line.words[3:]
    require_choice("nuisance edit", command, _COMMANDS)
    action, usage = _COMMANDS[command]
    if command == "rename" and len(words) < 4:
        action, usage = _rename_everywhere, "OLD NEW"
    count = len(usage.split())
    if len(words) < count:
        raise InputError(f"Expected 'nuisance edit {command} {usage}'.")
    for option in words[count:]:
        require_choice("option", option, _OPTIONS)
    action(_Edit(card, line, words[count:]), *words[:count])
