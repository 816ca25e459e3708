"""Physics models: which parameters scale which of a datacard's processes."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from muhat.core.errors import InputError, located
from muhat.core.parameters import Parameter, lifted, validate_parameter
from muhat.formats.datacard.card import Card, Column, parse_range
from muhat.formats.root_formulas import Function
from muhat.formats.tokens import is_number, number

SIGNAL_STRENGTH = lifted(Parameter(1.0, 0.0, 20.0), lower=0.0)
_VARIABLE = re.compile(r"([^\W\d]\w*)(?:\[([^][]*)\])?")
_FACTORY = re.compile(r"(expr|prod|sum)::(\w+)\((.*)\)")
_ARGUMENT = re.compile(r"""\s*("[^"]*"|'[^']*'|(?:[^][,"']|\[[^][]*\])+)\s*(?:,|$)""")
_SIMULATED_COUPLING = re.compile(r"_(?:kl|kt|c2v?|cv)_m?[0-9]+(?:p[0-9]+)?", re.IGNORECASE)


@dataclass
class Physics:
    """`scale` gives the factors on a column: names of parameters, or formulas. "0" removes it."""

    scale: Callable[[Column], list[str]]
    parameters: dict[str, Parameter] = field(default_factory=dict)
    pois: list[str] = field(default_factory=list)
    functions: dict[str, Function] = field(default_factory=dict)


def one_strength(card: Card, literal: bool) -> Physics:
    """Combine's default."""
    if needed := _model_needed(card):
        problem = (
            f"Its processes {needed[1]!r} and {needed[2]!r} are terms of one prediction, so one "
            f"signal strength r on all of them means nothing. Give physics='{needed[0]}' "
            f"(--physics {needed[0]}), a physics model of your own, or a poi_map."
        )
        if not literal:
            raise InputError(problem)
        card.warnings.append(problem)
    signals = ["r"] * any(card.processes.values())
    return Physics(
        lambda column: ["r"] * column.signal, dict.fromkeys(signals, SIGNAL_STRENGTH), signals
    )


def _model_needed(card: Card) -> tuple[str, str, str] | None:
    """The kind of model, and two processes that show it."""
    groups = defaultdict(list)
    for process, is_signal in card.processes.items():
        if match := re.fullmatch(r"(.*?_)??(?:sm|(?:sm_lin_quad|lin|(quad))_.+)", process):
            groups["eft", match[1]].append((bool(match[2]), process))
        elif is_signal and (stem := _SIMULATED_COUPLING.sub("", process)) != process:
            groups["hh", stem].append((True, process))
    for (kind, _), members in groups.items():
        if len(members) > 1 and any(telling for telling, _ in members):
            return kind, members[0][1], members[-1][1]
    return None


def strength_per_signal(card: Card) -> Physics:
    names = [f"r_{process}" for process, is_signal in card.processes.items() if is_signal]
    return Physics(
        lambda column: [f"r_{column.process}"] * column.signal,
        dict.fromkeys(names, SIGNAL_STRENGTH),
        names,
    )


def mapped(card: Card, options: str | Sequence[str]) -> Physics:
    """Combine's multiSignalModel. Of the maps that match CHANNEL/PROCESS, the last one counts."""
    maps: list[tuple[re.Pattern[str], str]] = []

    def scale(column: Column) -> list[str]:
        path = f"{column.channel}/{column.process}"
        name = next((name for pattern, name in maps[::-1] if pattern.match(path)), "1")
        return [name] * (name != "1")

    physics = Physics(scale)
    for option in [options] if isinstance(options, str) else options:
        with located(f"poi_map {option!r:.100}"):
            key, _, value = option.partition("=")
            if key == "higgsMassRange":
                _variable(physics, f"MH[{value}]", is_poi=True)
            elif option != "verbose":
                text = (
                    f".*/({value.replace(',', '|')}):0"
                    if key == "turnoff"
                    else option.removeprefix("map=")
                )
                maps += _map(card, physics, text)
    unscaled = [
        c
        for c in card.columns
        if c.signal and not any(p.match(f"{c.channel}/{c.process}") for p, _ in maps)
    ]
    if unscaled:
        names = ", ".join(dict.fromkeys(column.process for column in unscaled))
        card.warnings.append(
            f"As in Combine, signals that no map matches stay at their rates: {names:.200}."
        )
    return physics


def _map(card: Card, physics: Physics, text: str) -> list[tuple[re.Pattern[str], str]]:
    patterns, colon, target = text.partition(":")
    if not colon:
        raise InputError("Expected CHANNEL/PROCESS:NAME[START,LOW,HIGH], such as .*/ggH:r[1,0,10].")
    name, equals, factory = target.partition("=")
    if equals:
        _function(physics, name, factory.replace(";", ":"))
    elif target not in ("0", "1"):
        name = _variable(physics, target, is_poi=True)
    try:
        compiled = [re.compile(pattern) for pattern in patterns.split(",")]
    except (re.error, RecursionError, OverflowError) as error:
        raise InputError(f"This is not a regular expression ({error}).") from None
    # Combine's users declare a parameter with a map that matches nothing.
    if not (
        equals
        or "[" in target
        or any(p.match(f"{c.channel}/{c.process}") for p in compiled for c in card.columns)
    ):
        card.warnings.append(f"The map {text!r} matches no CHANNEL/PROCESS.")
    return [(pattern, name) for pattern in compiled]


def _variable(physics: Physics, text: str, is_poi: bool = False) -> str:
    """RooFit's NAME[START,LOW,HIGH], NAME[LOW,HIGH] or NAME[CONSTANT]. The first one counts."""
    if not (match := _VARIABLE.fullmatch(text.replace(" ", ""))):
        raise InputError(f"Expected NAME[START,LOW,HIGH], not {text!r:.60}.")
    name, numbers = match[1], (match[2] or "").split(",")
    if match[2] is None or name in physics.parameters:
        return name
    if len(numbers) == 1:
        parameter = Parameter(number(numbers[0], "The value"), fixed=True)
    else:
        low, high = parse_range(f"[{','.join(numbers[len(numbers) > 2 :])}]")
        start = number(numbers[0], "The start value") if len(numbers) > 2 else (low + high) / 2
        parameter = Parameter(start, low, high)
    validate_parameter(parameter)
    physics.parameters[name] = parameter
    physics.pois += [name] * is_poi
    return name


def _function(physics: Physics, name: str, factory: str) -> None:
    if not (match := _FACTORY.fullmatch(factory)) or match[2] != name:
        raise InputError(
            f'Expected {name}=expr;;{name}("FORMULA", A, B...), or prod or sum in place of expr.'
        )
    words = [word.strip() for word in _ARGUMENT.findall(match[3])]
    if match[1] == "expr":
        expression, *words = words or [""]
    else:
        expression = ("*" if match[1] == "prod" else "+").join(words)
        words = [part.strip() for word in words for part in word.split("*")]
        expression = re.sub(r"\[[^][]*\]", "", expression)
    arguments = [
        _variable(physics, word) for word in words if match[1] == "expr" or not is_number(word)
    ]
    physics.functions[name] = Function(expression, tuple(arguments), f"poi_map of {name!r}")
