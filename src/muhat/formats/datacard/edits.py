"""`nuisance edit` lines, which change the rows above them.

Where Combine does something surprising without a word, so do we, with a warning: a card's
likelihood must be the one that its analysis used.
"""

import math
import re
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from muhat.core.errors import InputError, require_choice
from muhat.formats.datacard.card import Card, Entry, Line, Row, both_sides, parse_entry
from muhat.formats.datacard.kinds import ARGUMENT_COUNTS, row_kind


class _Edit(NamedTuple):
    card: Card
    line: Line
    options: list[str]

    def matching(self, pattern: str, names: Iterable[str], form: str = "{}") -> list[str]:
        """Combine takes the first way in which `form` matches, if that covers the whole name."""
        if pattern == "*":
            return list(names)
        try:
            with warnings.catch_warnings(action="ignore"):
                compiled = re.compile(form.format(pattern))
        except (re.error, RecursionError, OverflowError) as error:
            raise InputError(f"{pattern!r} is not a regular expression: {error}.") from None
        whole = list(filter(compiled.fullmatch, names))
        found = [name for name in whole if (start := compiled.match(name)) and start[0] == name]
        for name in sorted(set(whole).difference(found)):
            self.warn(f"as in Combine, {pattern!r} misses {name!r}. Put longer choices first.")
        return found

    def rows(self, pattern: str, made: Iterable[str] = ()) -> Iterator[Row]:
        """The matching rows, with any of the names `made` that the edit adds on its way."""
        present = {row.name for row in self.card.rows}
        names = set(self.matching(pattern, present.union(made)))
        self.expect(names & present, f"nuisance {pattern!r}")
        return (row for row in self.card.rows if row.name in names)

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

    def row_for(self, name: str, kind: str) -> Row:
        """The last row of this name and type, which is added if there is none."""
        for row in reversed(self.card.rows):
            if (row.name, row.kind) == (name, kind):
                return row
        if ARGUMENT_COUNTS[kind]:
            raise InputError(f"An edit cannot make a nuisance of type {kind}.")
        self.card.rows.append(Row(self.line, name, kind))
        return self.card.rows[-1]

    def put(self, row: Row, position: int, entry: Entry, mode: str | None) -> None:
        if entry in (0, 1):
            if entry == 1 and row.is_shape:
                self.warn("as in Combine, a shape entry of 1 is not added.")
        elif row.entries.get(position, 1) == 1 or mode == "overwrite":
            self.card.tally.add("effects on samples", position not in row.entries)
            row.entries[position] = entry
        elif mode == "addq" and row.kind in ("lnN", "lnU"):
            sides = zip(both_sides(row.entries[position]), both_sides(entry), strict=True)
            if any(old == 1 < new for old, new in sides):
                self.warn("as in Combine, a side of exactly 1 turns what is added to it downwards.")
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
        return math.exp(size if one > 1 else -size)

    down, up = map(add, both_sides(first), both_sides(second))
    return (down, up) if isinstance(first, tuple) or isinstance(second, tuple) else up


def _add(edit: _Edit, process: str, channel: str, name: str, kind: str, value: str) -> None:
    row = edit.row_for(name, row_kind(kind))
    mode = next((mode for mode in ("addq", "overwrite") if mode in edit.options), None)
    entry = parse_entry(value, row.kind)
    positions = edit.columns(process, channel)
    for position in positions:
        edit.put(row, position, entry, mode)
    if isinstance(entry, tuple) and len(positions) > 1:
        edit.card.added_pairs.add(entry)


def _entries(
    edit: _Edit, process: str, channel: str, name: str, made: Iterable[str] = ()
) -> Iterator[tuple[Row, int]]:
    """The row and column of each matching entry, as it is by the time the edit reaches it."""
    positions = edit.columns(process, channel)
    for row in edit.rows(name, made):
        yield from ((row, position) for position in positions if position in row.entries)


def _drop(edit: _Edit, process: str, channel: str, name: str) -> None:
    for row, position in _entries(edit, process, channel, name):
        del row.entries[position]


def _move(edit: _Edit, row: Row, position: int, name: str, entry: Entry, mode: str) -> None:
    """Combine adds by the column's names, which it reads as patterns once more."""
    channel, process, *_ = column = edit.card.columns[position]
    plain = re.fullmatch(r"[\w-]+ [\w+-]+", f"{process} {channel}")
    if not plain and edit.columns(f"{process}$", f"{channel}$") != [position]:
        raise InputError(f"Combine would misread the names of {column} as regular expressions.")
    target = edit.row_for(name, row.kind)
    if target is row:
        edit.warn(f"as in Combine, {name!r} loses its entries, since it is also taken from.")
    edit.put(target, position, entry, mode)


def _merge(edit: _Edit, process: str, channel: str, kept: str, other: str) -> None:
    for row, position in _entries(edit, process, channel, other, [kept]):
        _move(edit, row, position, kept, row.entries[position], "addq")
        del row.entries[position]


def _split(edit: _Edit, process: str, channel: str, old: str, *parts: str) -> None:
    for row, position in _entries(edit, process, channel, old, parts[:2]):
        if row.entries[position] != 1:
            for name, value in zip(parts[:2], parts[2:], strict=True):
                _move(edit, row, position, name, parse_entry(value, row.kind), "overwrite")
        elif row.is_shape:
            edit.warn("as in Combine, a shape entry of 1 is dropped and not split.")
        del row.entries[position]


def _flip(edit: _Edit, process: str, channel: str, name: str) -> None:
    if not {"p2n", "n2p"}.intersection(edit.options):
        raise InputError("Say which entries to flip: p2n (those above 1), n2p, or both.")
    for row, position in _entries(edit, process, channel, name):
        if row.kind != "lnN":
            raise InputError(f"Only lnN can be flipped, and {row.name!r} is {row.kind}.")
        down, up = both_sides(entry := row.entries[position])
        if down != 1 and ("p2n" if down < 1 else "n2p") in edit.options:
            if entry in edit.card.added_pairs:
                raise InputError(
                    f"Combine flips all the entries {down:g}/{up:g} of one 'add' at once, "
                    "whichever columns are named. Write the flipped values in the 'add'."
                )
            row.entries[position] = (1 / down, 1 / up) if isinstance(entry, tuple) else down


def _rows_to_rename(edit: _Edit, name: str) -> list[Row]:
    rows = [row for row in edit.card.rows if row.name == name]
    if not rows and "ifexists" not in edit.options:
        require_choice("constrained nuisance", name, {row.name: row for row in edit.card.rows})
    seen = edit.card.renamable.setdefault(name, [])
    if seen and any(row.entries and row not in seen for row in rows):
        edit.warn(f"as in Combine, the entries that other edits gave {name!r} are not renamed.")
    seen += () if seen else rows  # Combine would refuse to rename these
    return list(seen)


def _name_templates(edit: _Edit, row: Row, positions: Iterable[int], old: str, new: str) -> None:
    """Combine remembers one name for the templates of `new` in a column: the one just before."""
    card = edit.card
    rivals = [other for other in card.rows if other.name == new and other.is_shape]
    for position in positions:
        if any(other is not row and position in other.entries for other in rivals):
            edit.warn(
                f"as in Combine, every {new!r} on a process now has the templates of {old!r}."
            )
        if row.is_shape and position in row.entries and (old, position) in card.template_names:
            edit.warn(f"as in Combine, the templates must now be called {old!r}.")
        card.tally.add("effects on samples", (new, position) not in card.template_names)
        card.template_names[new, position] = old


def _rename_everywhere(edit: _Edit, old: str, new: str) -> None:
    card = edit.card
    if old in card.frozen and old != new:
        raise InputError(f"Combine would not keep {old!r} frozen. Freeze it after the rename.")
    for row in _rows_to_rename(edit, old):
        if row.is_shape or row.kind == "lnN":
            _name_templates(edit, row, row.entries, old, new)
        row.name = new
        card.renamable[old].remove(row)
        card.renamable.setdefault(new, []).append(row)
        if row.kind == "param" and new != old:
            card.renamed[old] = edit.line, new


def _rename(edit: _Edit, process: str, channel: str, old: str, new: str) -> None:
    card, positions = edit.card, edit.columns(process, channel)
    for row in _rows_to_rename(edit, old):
        if row.kind == "param":
            edit.warn(f"as in Combine, the param {old!r} is not renamed for single processes.")
            continue
        others = card.renamable.get(new, ())
        targets = [other for other in others if other.kind == row.kind and other is not row]
        target = (
            targets[-1] if targets else card.add_row(Row(edit.line, new, row.kind, row.arguments))
        )
        for position in positions:
            if target.entries.pop(position, None):
                edit.warn(f"as in Combine, this replaces or erases earlier entries of {new!r}.")
            if position in row.entries:
                target.entries[position] = row.entries.pop(position)
        if row.is_shape:
            _name_templates(edit, target, positions, old, new)
        if not row.entries:
            card.renamable[old].remove(row)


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
    unconstrained = {*card.flat, *card.external, *(each.name for each in card.rate_params)}
    free = edit.matching(pattern, unconstrained, "^{}$")
    constrained = edit.matching(pattern, {row.name for row in card.rows}, "^{}$")
    if free and set(constrained).difference(free):
        edit.warn("as in Combine, a pattern that matches free parameters freezes only those.")
    if not (free or constrained or "ifexists" in edit.options):
        raise InputError(f"No parameter above this line matches {pattern!r}.")
    card.frozen.update(free or constrained)


_COMMANDS: dict[str, tuple[Callable[..., object], str]] = {
    "add": (_add, "PROCESS CHANNEL NAME TYPE VALUE"),
    "drop": (_drop, "PROCESS CHANNEL NAME"),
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
