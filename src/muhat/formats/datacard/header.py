"""The lines of a datacard down to `rate`: its channels, processes, data and shape files."""

import re
from collections import defaultdict

from muhat.core.errors import InputError, located, unknown
from muhat.formats.datacard.card import Card, Column, Line, ShapeSource
from muhat.formats.tokens import number

MAX_COLUMNS = 200_000
_INTEGER = re.compile(r"[-+]?[0-9]{1,9}")


def keyword_lines(header: list[Line]) -> dict[str, list[Line]]:
    """The header's lines by their first word. Combine skips titles and anything else unknown."""
    # Letter case is free only if `rate` shows so: otherwise a title could pass for a keyword.
    any_case = header[-1].words[0] != "rate"
    lines = defaultdict(list)
    for line in header:
        word = line.words[0]
        lines[word.lower() if any_case or word == "Observation" else word].append(line)
    return lines


def parse_header(lines: dict[str, list[Line]]) -> Card:
    bin_line, columns = _columns(lines)
    observed_line = lines["observation"][-1] if lines["observation"] else None
    order = list(dict.fromkeys(column.channel for column in columns))
    observations = {}
    if observed_line:
        above = [line for line in lines["bin"] if line.number < observed_line.number]
        if above and above[-1] is not bin_line:
            order = _declared_channels(above[-1], order)
        with located(observed_line):
            observations = _observations(observed_line.words[1:], order)
    channels: dict[str, dict[str, int]] = {name: {} for name in order}
    for position, column in enumerate(columns):
        if channels[column.channel].setdefault(column.process, position) != position:
            raise InputError(f"{bin_line}: There are two columns for {column}.")
    require_count(lines, "imax", len(channels), "channel(s)")
    card = Card(columns, channels, observations, _shape_sources(lines["shapes"]))
    for line in lines["bin"] if observed_line else ():
        if (
            line.words[1:] != order
            and sorted(line.words[1:]) == sorted(order)
            and line is not bin_line
        ):
            card.warn(line, f"as in Combine, the observations are in the order {' '.join(order)}.")
    require_count(lines, "jmax", len(card.processes) - 1, "process(es) after the first")
    return card


def require_count(lines: dict[str, list[Line]], keyword: str, found: int, what: str) -> None:
    for line in lines[keyword][-1:]:
        with located(line):
            declared = "".join(line.words[1:2])
            if declared != "*" and number(declared, keyword) != found:
                raise InputError(
                    f"{keyword} is {declared}, but the card has {found} {what}. "
                    f"Correct it, or write '{keyword} *'."
                )


def _columns(lines: dict[str, list[Line]]) -> tuple[Line, list[Column]]:
    rates = lines["rate"][0]
    if len(lines["process"]) != 2:
        count = len(lines["process"])
        raise InputError(
            f"{rates}: Expected two 'process' lines, of names and of numbers, above 'rate'; "
            f"found {count}."
        )
    names, numbers = lines["process"]
    bins = [line for line in lines["bin"] if line.number < numbers.number]
    if not bins:
        raise InputError(f"{names}: Expected a 'bin' line above the 'process' lines.")
    size = len(bins[-1].words) - 1
    if not 0 < size <= MAX_COLUMNS:
        raise InputError(f"{bins[-1]}: A card has 1 to {MAX_COLUMNS:,} columns, not {size:,}.")
    for line in (names, numbers, rates):
        if len(line.words) - 1 != size:
            count = len(line.words) - 1
            raise InputError(f"{line}: It has {count} column(s), but {bins[-1]} has {size}.")
    if not _all_integers(numbers):
        names, numbers = numbers, names
    if not _all_integers(numbers):
        raise InputError(f"{names}: One of the two 'process' lines must hold whole numbers.")
    with located(rates):
        yields = [number(word, "A rate") for word in rates.words[1:]]
    signals = [int(word) <= 0 for word in numbers.words[1:]]
    columns = list(map(Column, bins[-1].words[1:], names.words[1:], signals, yields))
    roles: dict[str, bool] = {}
    for column in columns:
        if roles.setdefault(column.process, column.signal) != column.signal:
            raise InputError(f"{numbers}: {column.process!r} is both signal and background.")
    return bins[-1], columns


def _all_integers(line: Line) -> bool:
    return all(map(_INTEGER.fullmatch, line.words[1:]))


def _declared_channels(line: Line, used: list[str]) -> list[str]:
    declared = dict.fromkeys(line.words[1:])
    with located(line):
        for name in used:
            if name not in declared:
                raise unknown("observation for the channel", name, declared)
        if len(line.words) - 1 != len(used):
            raise InputError(f"It names {len(line.words) - 1} channels; {len(used)} have columns.")
    return list(declared)


def _observations(words: list[str], channels: list[str]) -> dict[str, float]:
    if len(words) != len(channels):
        raise InputError(f"There are {len(words)} observation(s) for {len(channels)} channel(s).")
    return {
        name: number(word, "An observation") for name, word in zip(channels, words, strict=True)
    }


def _shape_sources(lines: list[Line]) -> dict[tuple[str, str], ShapeSource]:
    sources: dict[tuple[str, str], ShapeSource] = {}
    for line in lines:
        match line.words[1:]:
            case [process, channel, "FAKE", *_]:
                source = ShapeSource(line, None)
            case [process, channel, file, nominal, *rest]:
                source = ShapeSource(line, file, nominal, rest[0] if rest else None)
            case _:
                raise InputError(
                    f"{line}: Expected 'shapes PROCESS CHANNEL FILE HISTOGRAM [SYSTEMATIC]' "
                    "or 'shapes PROCESS CHANNEL FAKE'."
                )
        if (earlier := sources.setdefault((channel, process), source)) is not source:
            raise InputError(f"{line}: {earlier.line} already gives these shapes.")
    return sources
