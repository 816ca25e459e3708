"""A binned model as a pyhf workspace with the same likelihood, up to a constant."""

import math
from collections import defaultdict
from typing import Any

import numpy as np

from muhat.core.errors import InputError
from muhat.core.parameters import Gaussian, Parameter, Poisson, components
from muhat.formats.conversion import NO_VALIDATION, Changes, Conversion, accepted, sentences
from muhat.formats.pyhf_export import rewriting
from muhat.formats.pyhf_export.linearising import linearised
from muhat.formats.pyhf_export.modifiers import (
    Modifier,
    PerBin,
    Roles,
    interpolated_modifiers,
    modifier,
    per_bin_data,
    roles_of,
)
from muhat.formats.pyhf_json import FACTOR, GAMMA, UNIT_GAUSSIAN
from muhat.model.conventions import floored_samples
from muhat.model.description import Description
from muhat.model.model import Model, templates_of
from muhat.model.usage import all_samples, used_names

# JSON has no infinity. An open end becomes this many times the parameter's size.
OPEN_BOUND = 1000.0
_NO_FLOORS = "pyhf does not floor these morphed samples at zero, unless given clip_sample_data=0"
_NO_EFFECT = FACTOR._replace(fixed=True)
# A lumi has no default: its bounds must be written.
_DEFAULTS = {
    "normsys": UNIT_GAUSSIAN,
    "normfactor": FACTOR,
    "shapefactor": FACTOR,
    "shapesys": GAMMA,
    "staterror": GAMMA,
}


def to_pyhf(model: Model, *, approximate: bool = False) -> Conversion:
    """The model as a pyhf workspace. It is refused if that needs an unasked approximation."""
    original = templates_of(model, "pyhf's format")
    changes: Changes = defaultdict(list)
    description, roles = _restated(original, changes)
    losses: Changes = defaultdict(list)
    workspace = _workspace(description, roles, changes, losses)
    losses[NO_VALIDATION] += [channel.name for channel in original.validation]
    losses[_NO_FLOORS] += floored_samples(original)
    return Conversion(
        **accepted(changes, approximate, "pyhf"),
        workspace=workspace,
        warnings=(*original.warnings, *sentences(losses)),
    )


def _restated(description: Description, changes: Changes) -> tuple[Description, Roles]:
    description = rewriting.with_additive_templates(description, changes)
    description = rewriting.without_pools(description, changes)
    description = rewriting.without_uniform_rates(description, changes)
    description = rewriting.with_plain_products(description)
    foreign = roles_of(description).foreign
    if foreign or any(
        sample.formulas or sample.bin_formulas for sample in all_samples(description.channels)
    ):
        description = linearised(description, foreign, changes)
    return description, roles_of(description)


def _workspace(
    description: Description, roles: Roles, changes: Changes, losses: Changes
) -> dict[str, Any]:
    used = used_names(description.channels, {})
    written = {
        name: components(definition)
        for name, definition in description.parameters.items()
        if name in used and name not in roles.per_bin
    }
    settings = [
        _scalar_setting(name, parts[0], roles.factors.get(name, "normsys"), description, losses)
        for name, parts in written.items()
    ]
    modifiers: dict[tuple[str, str], list[Modifier]] = {
        (channel.name, sample.name): [
            *(modifier(n, roles.factors[n]) for n in sample.factors if n in roles.factors),
            *interpolated_modifiers(sample, description.parameters, changes),
        ]
        for channel in description.channels
        for sample in channel.samples
    }
    taken = dict(description.parameters)
    for name, entries in sorted(roles.per_bin.items()):
        own = components(description.parameters[name])
        for entry in entries:
            new = name
            if len(entries) > 1:
                new = rewriting.unused_name(f"{name}_{entry.carriers[0][0]}", taken)
            parts = [_NO_EFFECT if index is None else own[index] for index in entry.components]
            written[new] = taken[new] = parts
            settings.append(_per_bin_setting(new, parts, entry, losses))
            for channel, sample in entry.carriers:
                data = per_bin_data(entry, parts, sample)
                modifiers[channel, sample.name].append(modifier(new, entry.kind, data))
    if not description.pois or any(len(written.get(poi, [])) != 1 for poi in description.pois):
        raise InputError("pyhf needs each parameter of interest to act on a sample.")
    return _document(description, modifiers, settings)


def _document(description: Description, modifiers: dict, settings: list[dict]) -> dict[str, Any]:
    channels = description.channels
    return {
        "channels": [
            {
                "name": c.name,
                "samples": [
                    {
                        "name": s.name,
                        "data": s.nominal.tolist(),
                        "modifiers": modifiers[c.name, s.name],
                    }
                    for s in c.samples
                ],
            }
            for c in channels
        ],
        "observations": [{"name": c.name, "data": c.observed.tolist()} for c in channels],
        "measurements": [
            {"name": poi, "config": {"poi": poi, "parameters": settings}}
            for poi in description.pois
        ],
        "version": "1.0.0",
    }


def _bounds(parameter: Parameter) -> list[float]:
    start, lower, upper = map(float, parameter[:3])
    reach = OPEN_BOUND * max(1.0, abs(start), _width(parameter))
    lower, upper = (
        end if math.isfinite(end) else math.copysign(reach, end) for end in (lower, upper)
    )
    return [min(lower, start), max(upper, start)]  # pyhf checks those of fixed parameters too


def _scan_end(strength: Parameter) -> float:
    end = strength.file_range[1] if strength.file_range else math.inf
    return end if strength.lower < end < math.inf else _bounds(strength)[1]


def _width(parameter: Parameter) -> float:
    return parameter.constraint.sigma if isinstance(parameter.constraint, Gaussian) else 0.0


def _needs_no_bounds(parameter: Parameter, kind: str) -> bool:
    """Whether pyhf's default range serves, which muhat lifts again when it reads the file."""
    if (default := _DEFAULTS.get(kind)) is None or default.file_range is None:
        return False
    lower, upper = default.file_range
    # A free factor that the user left open may well go beyond 10.
    held = parameter.constraint is not None or parameter.file_range == default.file_range
    is_open = parameter.upper == math.inf and parameter.lower in (
        default.lower,
        min(0, default.lower),
    )
    return held and is_open and lower <= parameter.start <= upper


def _setting(name: str, parts: list[Parameter], kind: str, losses: Changes) -> dict[str, Any]:
    setting = {"name": name, "inits": [float(part.start) for part in parts]}
    free = [part for part in parts if not part.fixed]
    if any(isinstance(p.constraint, Poisson) and p.constraint.prior_power for p in free):
        losses["The Bayesian gamma prior becomes the plain Poisson term"].append(name)
    if all(_needs_no_bounds(part, kind) for part in parts):
        return setting
    # A constraint keeps its parameter far from the closed ends.
    if any(part.constraint is None and math.isinf(part.upper - part.lower) for part in free):
        losses[f"Open bounds are closed at {OPEN_BOUND:g} × max(1, |start|)"].append(name)
    return setting | {"bounds": list(map(_bounds, parts))}


def _scalar_setting(
    name: str, parameter: Parameter, kind: str, description: Description, losses: Changes
) -> dict[str, Any]:
    if name in description.pois and parameter.constraint is None:
        if math.isfinite(parameter.upper):
            lost = "muhat lifts the upper bound of a signal strength when it reads a pyhf file"
            losses[lost] += [] if parameter.fixed else [name]
        elif name == description.pois[0]:  # Its upper bound only says how far to scan.
            parameter = parameter._replace(upper=_scan_end(parameter))
    setting = _setting(name, [parameter], kind, losses)
    setting |= {"fixed": True} if parameter.fixed else {}
    if kind != "normfactor" and isinstance(constraint := parameter.constraint, Gaussian):
        setting["auxdata"] = [float(constraint.observed)]
        if kind == "lumi":
            setting["sigmas"] = [float(constraint.sigma)]
    return setting


def _per_bin_setting(
    name: str, parts: list[Parameter], entry: PerBin, losses: Changes
) -> dict[str, Any]:
    setting = _setting(name, parts, entry.kind, losses)
    fixed = np.array([part.fixed for part in parts])
    automatic = np.zeros(len(parts), dtype=bool)
    if entry.kind != "shapefactor":
        # A fixed component's constraint is a constant, so any valid one will do.
        pairs: list[Any] = [(1.0, 1.0) if part.fixed else part.constraint for part in parts]
        setting["auxdata"] = [float(pair[0]) for pair in pairs]
        setting["factors" if entry.kind == "shapesys" else "sigmas"] = [float(p[1]) for p in pairs]
        automatic = fixed | (sum(sample.nominal for _, sample in entry.carriers) <= 0)
    if fixed.all():
        setting["fixed"] = True
    elif (fixed != automatic).any():
        # pyhf has one flag for all components, so equal bounds hold the fixed ones.
        setting |= {"fixed": False, "bounds": list(map(_bounds, parts))}
        for index in np.flatnonzero(fixed):
            setting["bounds"][index] = [setting["inits"][index]] * 2
    return setting
