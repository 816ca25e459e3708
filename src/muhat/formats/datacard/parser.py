"""A datacard's text as a `Card`."""

import fnmatch
import re
from collections.abc import Callable, Collection, Iterator

from muhat.core.errors import InputError, located, unknown
from muhat.core.parameters import Gaussian, Parameter, lifted, validate_parameter
from muhat.formats.datacard.card import (
    BinStatistics,
    Card,
    Imported,
    Line,
    RateParam,
    Row,
    parse_entry,
    parse_range,
)
from muhat.formats.datacard.edits import apply_edit
from muhat.formats.datacard.header import keyword_lines, parse_header, require_count
from muhat.formats.datacard.kinds import ARGUMENT_COUNTS, row_kind
from muhat.formats.root_formulas import Function
from muhat.formats.tokens import is_number, number

_NAMES = re.compile(r"(?<![\w.:])[^\W\d]\w*\b(?![(:])")
_BRACKETS = re.compile(r"\[[^][]*\]")


def parse_card(text: str) -> Card:
    header, body = _split(text)
    keywords = keyword_lines(header)
    card = parse_header(keywords)
    for line in filter(_looks_like_a_nuisance, header):
        card.warn(line, "it is above the 'rate' line, so it is ignored, as in Combine.")
    edited = False
    for line in body:
        kind = line.words[1].lower()
        edited |= kind == "edit"
        with located(line):
            _DIRECTIVES.get(kind, _nuisance)(card, line)
        if line.words[0].endswith("[nofloat]"):
            card.warn(
                line,
                f"{_name(line)!r} floats in every fit, as in Combine's asymptotic methods. "
                "HybridNew's LHC statistic would hold it at its auxiliary measurement for "
                "[nofloat], so results from toys differ from Combine's.",
            )
    if not edited:
        require_count(
            keywords, "kmax", len(card.rows) + len(card.constraints), "constrained nuisance(s)"
        )
    return card


def _split(text: str) -> tuple[list[Line], Iterator[Line]]:
    """The lines down to `rate`, and those below it, which are split only as they are read."""
    # A large file of another kind is refused without being split.
    numbered = enumerate(text.split("\n") if re.search("(?i)rate", text) else (), start=1)
    header = []
    for count, line in numbered:
        # Above `rate`, Combine lets a name hold a #.
        if words := re.split(r"(?:^|\s)#", line, maxsplit=1)[0].split():
            header.append(Line(count, words))
            if words[0] == "rate" or (words[0].lower() == "rate" and _numbers_follow(words)):
                return header, _body(numbered)
    raise InputError("It has no 'rate' line in UTF-8 text, so it is not a Combine datacard.")


def _numbers_follow(words: list[str]) -> bool:
    return len(words) > 1 and is_number(words[1])


def _body(numbered: Iterator[tuple[int, str]]) -> Iterator[Line]:
    for count, line in numbered:
        words = (text := line.partition("#")[0]).split()
        # Combine refuses a space in a range, except that of a param, which it then ignores.
        if words[1:2] != ["param"]:
            words = _BRACKETS.sub(lambda found: "".join(found[0].split()), text).split()
        if len(words) > 1 and not words[0].startswith("--"):
            yield Line(count, words)


def _looks_like_a_nuisance(line: Line) -> bool:
    match line.words:
        case [_, "rateParam" | "autoMCStats" | "flatParam" | "extArg", *_]:
            return True
        case [_, kind, first, *_] if kind in ARGUMENT_COUNTS or kind == "param":
            return _looks_like_an_entry(first)
    return False


def _looks_like_an_entry(word: str) -> bool:
    return word == "-" or all(map(is_number, word.split("/")))


def _name(line: Line) -> str:
    """Combine calls a numbered nuisance theta1, theta2..."""
    name = line.words[0].removesuffix("[nofloat]")
    return f"theta{name}" if re.match("[0-9]", name) else name


def _nuisance(card: Card, line: Line) -> None:
    kind = row_kind(line.words[1])
    first = 2 + ARGUMENT_COUNTS[kind]
    end = first + len(card.columns)
    words = line.words[first:end]
    if len(line.words) < end:
        raise InputError(f"It has {len(words)} entries for {len(card.columns)} columns.")
    arguments = tuple(number(word, f"The argument of {kind}") for word in line.words[2:first])
    values = {word: parse_entry(word, kind) for word in dict.fromkeys(words)}
    entries = {position: values[word] for position, word in enumerate(words) if values[word]}
    if line.words[end:] and all(map(_looks_like_an_entry, line.words[end:])):
        card.warn(line, "the entries beyond the last column are ignored, as in Combine.")
    card.tally.add("effects on samples", len(entries))
    card.add_row(Row(line, _name(line), kind, arguments, entries))


def _param(card: Card, line: Line) -> None:
    if len(line.words) < 4:
        raise InputError("Expected 'NAME param MEAN WIDTH [LOW,HIGH]'.")
    mean, width, *rest = line.words[2:]
    centre = number(mean, "The mean")
    if "/" not in width:
        constraint = Gaussian(centre, number(width, "The width"))
    elif sides := re.fullmatch(r"-([^/]+)/\+(.+)", width):
        constraint = Gaussian(centre, *(number(side, "A width") for side in sides.groups()))
    else:
        raise InputError(f"Write an asymmetric width as -0.1/+0.2, not {width!r}.")
    above = constraint.sigma_above or constraint.sigma
    definition = lifted(
        Parameter(centre, centre - 4 * constraint.sigma, centre + 4 * above, constraint)
    )
    if len(rest) > 1 and any("[" in word for word in rest):
        card.warn(line, "as in Combine, a range with a space in it or words after it is ignored.")
    elif len(rest) == 1 and not rest[0][0].isalpha():  # a word describes the row
        low, high = parse_range(rest[0])
        if (clipped := min(max(centre, low), high)) != centre:
            card.warn(line, f"as in Combine, the mean is moved into the range, to {clipped:g}.")
        definition = Parameter(clipped, low, high, constraint._replace(observed=clipped))
    validate_parameter(definition)
    card.add_row(Row(line, _name(line), "param", definition=definition))


def _free_parameter(words: list[str]) -> Parameter:
    start = number(words[0], "The start value")
    if words[1:] == ["[const]"]:
        return Parameter(start, fixed=True)
    parameter = Parameter(start, *parse_range(words[1])) if words[1:] else Parameter(start)
    validate_parameter(parameter)
    return parameter


def _import(card: Card, line: Line, address: str) -> None:
    parts = [part for part in address.split(":") if part != "RecycleConflictNodes"]
    if len(parts) != 2:
        raise InputError(f"Expected FILE.root:WORKSPACE, not {address!r:.80}.")
    card.imports.setdefault(_name(line), Imported(line, *parts))


def _rate_param(card: Card, line: Line) -> None:
    if len(line.words) not in (5, 6):
        raise InputError(
            "Expected 'NAME rateParam CHANNEL PROCESS START [LOW,HIGH]' or "
            "'NAME rateParam CHANNEL PROCESS FORMULA A,B,...', with no spaces in the formula."
        )
    name = _name(line)
    channel, process, *rest = line.words[2:]
    definition: Parameter | Function | None = None
    if len(rest) == 1 and ":" in rest[0]:
        _import(card, line, rest[0])
    elif len(rest) == 2 and not rest[1].startswith("["):
        definition = Function(rest[0], tuple(rest[1].split(",")), str(line))
    else:
        definition = _free_parameter(rest)
    channels = dict.fromkeys(_matching("channel", channel, card.channels))
    processes = dict.fromkeys(_matching("process", process, card.processes))
    card.rate_params.append(RateParam(line, name, definition, channels, processes))
    members = (card.channels[channel] for channel in channels)
    positions = [
        columns[process] for columns in members for process in columns.keys() & processes.keys()
    ]
    card.tally.add("effects on samples", max(len(positions), len(channels), len(processes)))
    if not positions:
        card.warn(line, f"{name!r} multiplies nothing: no such process is in such a channel.")
    uses = [card.scalings.setdefault(position, {}) for position in positions]
    if any(name in times for times in uses):
        card.warn(line, f"{name!r} multiplies a process twice, as it does in Combine.")
    for times in uses:
        times[name] = times.get(name, 0) + 1


def _matching(kind: str, pattern: str, names: Collection[str]) -> list[str]:
    matches = [pattern] if pattern in names else fnmatch.filter(names, pattern)
    if not matches:
        raise unknown(kind, pattern, names)
    return matches


def _ext_arg(card: Card, line: Line) -> None:
    if len(line.words) not in (3, 4):
        raise InputError("Expected 'NAME extArg VALUE', then [LOW,HIGH], [const] or nothing.")
    if ":" in line.words[-1]:
        return _import(card, line, line.words[-1])
    name, definition = _name(line), _free_parameter(line.words[2:])
    if name in card.external and card.external[name][1] != definition:
        card.warn(line, f"as in Combine, it replaces the {name!r} of {card.external[name][0]}.")
    card.external[name] = line, definition
    return None


def _discrete(card: Card, line: Line) -> None:
    card.discrete[_name(line)] = line


def _constraint(card: Card, line: Line) -> None:
    if len(line.words) not in (4, 5):
        raise InputError(
            "Expected 'NAME constr FORMULA [{A,B,...}] WIDTH', with no spaces in the formula."
        )
    expression, *listed, width = line.words[2:]
    arguments = listed[0].strip("{}").split(",") if listed else _NAMES.findall(expression)
    if not (sigma := number(width, "The width")) > 0:
        raise InputError(f"The width must be positive, not {width}.")
    function = Function(expression, tuple(dict.fromkeys(arguments)), str(line))
    card.constraints[_name(line)] = function, sigma


def _flat_param(card: Card, line: Line) -> None:
    card.flat.add(_name(line))


def _group(card: Card, line: Line) -> None:
    name = _name(line)
    match line.words[2:]:
        case ["=", *members] if name not in card.groups:
            card.groups[name] = members
        case ["+=", *members] if name in card.groups:
            card.groups[name] += members
        case _:
            raise InputError("Define a group once with 'NAME group = A B', then add with '+='.")


def _auto_mc_stats(card: Card, line: Line) -> None:
    settings = [number(word, "A setting of autoMCStats") for word in line.words[2:]]
    if not 1 <= len(settings) <= 3 or settings[2:] not in ([], [1], [2]):
        raise InputError("Expected 'CHANNEL autoMCStats THRESHOLD [0 or 1] [1 or 2]'.")
    pattern = line.words[0]
    if "*" in pattern and not fnmatch.filter(card.channels, pattern):
        card.warn(line, f"no channel matches {pattern!r}.")
        return
    statistics = BinStatistics(settings[0], any(settings[1:2]), settings[2:] == [2])
    card.bin_statistics |= dict.fromkeys(_matching("channel", pattern, card.channels), statistics)


_DIRECTIVES: dict[str, Callable[[Card, Line], None]] = {
    "param": _param,
    "rateparam": _rate_param,
    "extarg": _ext_arg,
    "discrete": _discrete,
    "constr": _constraint,
    "flatparam": _flat_param,
    "group": _group,
    "automcstats": _auto_mc_stats,
    "edit": apply_edit,
}
