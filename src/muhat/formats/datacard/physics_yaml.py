"""A physics model in YAML, and the two that are built in. docs/physics-models.md has the format."""

import math
import os
from collections import defaultdict
from collections.abc import Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Any

from pydantic import Field, ValidationError

from muhat.core.errors import InputError, located, unknown
from muhat.core.files import PathLike, read_text
from muhat.core.formula import filled, names_in, numeral
from muhat.core.parameters import Parameter, validate_parameter
from muhat.formats.datacard.card import Card, Column
from muhat.formats.datacard.physics import SIGNAL_STRENGTH, Physics
from muhat.formats.root_formulas import Function
from muhat.formats.schema import Items, Schema, first_problem
from muhat.formats.yaml_text import YamlDocument
from muhat.model.building.couplings import coupling_formulas, couplings_in, eft_formulas

VERSION = 1
_Formula = Annotated[str, Field(coerce_numbers_to_str=True)]


class _Parameter(Schema):
    start: float = 1.0
    bounds: tuple[float, float] = (-math.inf, math.inf)
    fixed: bool = False


class _Couplings(Schema):
    processes: str
    amplitudes: Items[_Formula]
    points: dict[str, dict[str, float]] = Field(default_factory=dict)


class _Physics(Schema):
    muhat_physics: Annotated[int, Field(ge=1, le=VERSION)]
    parameters: dict[str, _Parameter] = Field(default_factory=dict)
    pois: Items[str] = Field(default_factory=list)
    functions: dict[str, _Formula] = Field(default_factory=dict)
    signal: _Formula | None = None
    scale: dict[str, _Formula] = Field(default_factory=dict)
    couplings: Items[_Couplings] = Field(default_factory=list)
    eft: bool = False


_ONE, _ZERO = {"start": 1, "fixed": True}, {"start": 0, "fixed": True}
_WITH_BOSONS = ["CV*kl", "CV**2", "C2V"]
_BUILT_IN: dict[str, dict[str, Any]] = {
    "eft": {"eft": True},
    "hh": {
        "parameters": {"kl": _ONE, "kt": _ONE, "CV": _ONE, "C2V": _ONE, "C2": _ZERO},
        "signal": "r",
        "couplings": [
            {"processes": "ggHH_*", "amplitudes": ["kt**2", "kt*kl", "C2"]},
            *({"processes": f"{mode}HH_*", "amplitudes": _WITH_BOSONS} for mode in ("qq", "[VWZ]")),
        ],
    },
}


def read_physics(card: Card, source: PathLike | Mapping[str, Any]) -> Physics:
    given = _BUILT_IN.get(source, source) if isinstance(source, str) else source
    if not isinstance(given, Mapping | str | os.PathLike):
        raise InputError(
            f"physics is 'hh', 'eft', a YAML file or a dictionary, not {source!r:.60}."
        )
    with located("physics model" if isinstance(source, Mapping) else f"physics model {source}"):
        if not isinstance(given, Mapping):
            return _physics(card, YamlDocument(read_text(given)).validated(_Physics), True)
        try:
            written = _Physics.model_validate({"muhat_physics": VERSION, **given})
        except ValidationError as error:
            raise first_problem(error)[1] from None
        return _physics(card, written, given is source)


def _physics(card: Card, written: _Physics, is_users: bool) -> Physics:
    """Only a user's own rules must each match a process."""
    parameters = {
        name: Parameter(p.start, *p.bounds, fixed=p.fixed) for name, p in written.parameters.items()
    }
    for name, parameter in parameters.items():
        with located(f"parameter {name!r}"):
            validate_parameter(parameter)
    by_process = eft_formulas(card.processes) if written.eft else {}
    coefficients = list(
        dict.fromkeys(name for text in by_process.values() for name in names_in(text))
    )
    if written.eft and not coefficients:
        raise InputError("No process has a name such as lin_C, quad_C or sm_lin_quad_C.")
    parameters = dict.fromkeys(coefficients, Parameter(0.0)) | parameters
    for rule in written.couplings:
        processes = [name for name in card.processes if fnmatchcase(name, rule.processes)]
        if is_users and not processes:
            raise unknown("process", rule.processes, card.processes)
        by_process |= _morphed(rule, processes, parameters)
    if written.couplings and not by_process:
        raise InputError("No process has a name such as ggHH_kl_1_kt_1.")
    paths = [f"{column.channel}/{column.process}" for column in card.columns]
    rules = {key if "/" in key else f"*/{key}": text for key, text in written.scale.items()}
    for pattern, key in zip(rules, written.scale, strict=False):
        if not any(fnmatchcase(path, pattern) for path in paths):
            raise unknown("process", key, card.processes)

    def scale(column: Column) -> list[str]:
        path = f"{column.channel}/{column.process}"
        found = [text for pattern, text in rules.items() if fnmatchcase(path, pattern)]
        found += [written.signal] if written.signal and column.signal else []
        return found + ([by_process[column.process]] if column.process in by_process else [])

    scales = [scale(column) for column in card.columns]
    if idle := [
        c.process for c, own in zip(card.columns, scales, strict=True) if c.signal and not own
    ]:
        raise InputError(f"Nothing scales the signal {idle[0]!r}. To keep its rate, scale it by 1.")
    texts = [*written.functions.values(), *(text for own in scales for text in own)]
    used = {name for text in texts for name in names_in(text)}
    if "r" in used - written.functions.keys():
        parameters = {"r": SIGNAL_STRENGTH} | parameters
    parameters = {name: p for name, p in parameters.items() if name in used or name in written.pois}
    pois = written.pois or [name for name, parameter in parameters.items() if not parameter.fixed]
    for name in pois:
        if name not in parameters:
            raise unknown("parameter of interest", name, parameters)
    functions = {
        name: Function(text, names_in(text), f"function {name!r}", False)
        for name, text in written.functions.items()
    }
    return Physics(scale, parameters, pois, functions)


def _morphed(
    rule: _Couplings, processes: list[str], parameters: dict[str, Parameter]
) -> dict[str, str]:
    """Samples whose names differ only in their couplings make one prediction."""
    couplings = list(dict.fromkeys(name for text in rule.amplitudes for name in names_in(text)))
    starts = {
        name: parameters.setdefault(name, Parameter(1.0, fixed=True)).start for name in couplings
    }
    groups: dict[str, dict[str, dict[str, float]]] = defaultdict(dict)
    for process in processes:
        stem, point = (
            ("", rule.points[process])
            if process in rule.points
            else couplings_in(process, couplings)
        )
        groups[stem][process] = point
    found: dict[str, str] = {}
    for points in groups.values():
        # A coupling that no sample of the group names cannot be varied in it.
        held = {
            c: numeral(starts[c])
            for c in couplings
            if not any(c in point for point in points.values())
        }
        samples = {process: starts | point for process, point in points.items()}
        found |= coupling_formulas(samples, [filled(text, held) for text in rule.amplitudes])
    return found
