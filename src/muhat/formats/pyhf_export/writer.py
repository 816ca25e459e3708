"""A binned model as a pyhf workspace with the same likelihood, up to a constant."""

import math
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.core.errors import InputError
from muhat.core.files import PathLike
from muhat.core.model import Model
from muhat.core.parameters import Gaussian, Parameter, Poisson, components
from muhat.core.result import UNEXPORTED, Result, Table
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
from muhat.formats.saved import write_json
from muhat.models.binned.description import Description
from muhat.models.binned.usage import all_samples, description_of, used_names, with_samples

# JSON has no infinity. An open end becomes this many times the parameter's size.
OPEN_BOUND = 1000.0
_NO_EFFECT = Parameter(1.0, 0.0, 10.0, fixed=True)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Conversion(Result):
    """`approximations` are the changes to the likelihood; `warnings` are any other losses."""

    workspace: dict[str, Any] = field(metadata=UNEXPORTED)
    approximations: tuple[str, ...]

    def save(self, file: PathLike) -> None:
        write_json(self.workspace, file)

    def tables(self) -> list[Table]:
        lines = self.approximations or ("The likelihood is the same, up to a constant.",)
        title = f"{'Approximate' if self.approximations else 'Exact'} pyhf workspace"
        return [Table(title, (), [(line,) for line in lines])]


def to_pyhf(model: Model, *, approximate: bool = False) -> Conversion:
    """The model as a pyhf workspace. It is refused if that needs an unasked approximation."""
    original = description_of(model, "pyhf holds no other kind.")
    changes: rewriting.Changes = defaultdict(list)
    description, roles = _restated(original, changes)
    workspace, settings = _workspace(description, roles, changes)
    approximations = tuple(f"{what}: {_some(names)}." for what, names in changes.items() if names)
    if approximations and not approximate:
        raise InputError(
            f"pyhf cannot express this likelihood exactly. {' '.join(approximations)} "
            "To accept these changes, give approximate=True (--approximate)."
        )
    return Conversion(
        method="approximate" if approximations else "exact",
        workspace=workspace,
        approximations=approximations,
        warnings=(*original.warnings, *_losses(settings)),
    )


def _some(names: list[str]) -> str:
    distinct = list(dict.fromkeys(names))
    return ", ".join(distinct[:6]) + (f" and {len(distinct) - 6} more" if distinct[6:] else "")


def _restated(description: Description, changes: rewriting.Changes) -> tuple[Description, Roles]:
    description = rewriting.with_additive_templates(description, changes)
    description = rewriting.without_pools(description, changes)
    description = rewriting.without_uniform_rates(description, changes)
    description = with_samples(description, rewriting.with_plain_products)
    foreign = roles_of(description).foreign
    if foreign or any(sample.formulas for sample in all_samples(description.channels)):
        description = linearised(description, foreign, changes)
    return description, roles_of(description)


def _workspace(
    description: Description, roles: Roles, changes: rewriting.Changes
) -> tuple[dict[str, Any], dict[str, list[Parameter]]]:
    """The workspace, and the components of each parameter in it."""
    used = used_names(description.channels)
    written = {
        name: components(definition)
        for name, definition in description.parameters.items()
        if name in used and name not in roles.per_bin
    }
    settings = [_scalar_setting(n, parts[0], roles.factors.get(n)) for n, parts in written.items()]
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
            settings.append(_per_bin_setting(new, parts, entry))
            for channel, sample in entry.carriers:
                data = per_bin_data(entry, parts, sample)
                modifiers[channel, sample.name].append(modifier(new, entry.kind, data))
    if not description.pois or any(len(written.get(poi, [])) != 1 for poi in description.pois):
        raise InputError("pyhf needs each parameter of interest to act on a sample.")
    return _document(description, modifiers, settings), written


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
    reach = OPEN_BOUND * max(1.0, abs(start))
    lower, upper = (
        end if math.isfinite(end) else math.copysign(reach, end) for end in (lower, upper)
    )
    return [min(lower, start), max(upper, start)]  # pyhf checks those of fixed parameters too


def _setting(name: str, parts: list[Parameter]) -> dict[str, Any]:
    starts = [float(part.start) for part in parts]
    return {"name": name, "inits": starts, "bounds": list(map(_bounds, parts))}


def _scalar_setting(name: str, parameter: Parameter, kind: str | None) -> dict[str, Any]:
    setting = _setting(name, [parameter]) | ({"fixed": True} if parameter.fixed else {})
    if kind != "normfactor" and isinstance(constraint := parameter.constraint, Gaussian):
        setting["auxdata"] = [float(constraint.observed)]
        if kind == "lumi":
            setting["sigmas"] = [float(constraint.sigma)]
    return setting


def _per_bin_setting(name: str, parts: list[Parameter], entry: PerBin) -> dict[str, Any]:
    setting = _setting(name, parts)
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
        setting["fixed"] = False
        for index in np.flatnonzero(fixed):
            setting["bounds"][index] = [setting["inits"][index]] * 2
    return setting


def _losses(written: dict[str, list[Parameter]]) -> list[str]:
    found = defaultdict(list)
    for name, parts in written.items():
        for part in (part for part in parts if not part.fixed):
            if not math.isfinite(part.upper - part.lower):
                found[f"Open bounds are closed at {OPEN_BOUND:g} × max(1, |start|)"].append(name)
            if isinstance(part.constraint, Poisson) and part.constraint.prior_power:
                found["The Bayesian gamma prior becomes the plain Poisson term"].append(name)
    return [f"{what}: {_some(names)}." for what, names in found.items()]
