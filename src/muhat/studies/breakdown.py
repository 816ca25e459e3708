"""The uncertainty of a parameter, split by groups of the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import located
from muhat.core.model import Model, Region
from muhat.fitting.minimise import Minimum
from muhat.fitting.profile import Profile, restarting
from muhat.models.binned.model import BinnedModel
from muhat.models.binned.usage import Names, matching, per_bin_names


@dataclass(frozen=True)
class GroupImpact:
    """`held` are the errors (down, up) with the group held at the best fit.

    `contribution` is √(total² − held²) on each side.
    """

    name: str
    parameters: tuple[str, ...]
    held: tuple[float, float]
    contribution: tuple[float, float]


def is_strength(model: Model, index: int) -> bool:
    """Whether a parameter of interest only scales samples, so that any sign makes sense."""
    return (
        isinstance(model, BinnedModel)
        and model.parameters.labels[index] in model.pois
        and model.layout.only_scales(index)
    )


def profile_errors(
    model: Model, data: Floats, index: int, region: Region, best: Minimum
) -> tuple[float, float]:
    """The distances (down, up) over which the profile of −ln L rises by ½, or to a bound."""
    profile = Profile(model, data, index, region, best._replace(others=[]))
    low, high = restarting(lambda: (profile.crossing(1.0, -1), profile.crossing(1.0, +1)))
    return profile.estimate - low, high - profile.estimate


def breakdown(
    model: Model,
    data: Floats,
    index: int,
    region: Region,
    best: Minimum,
    total: tuple[float, float],
    groups: Mapping[str, Names] | None,
) -> tuple[tuple[float, float], tuple[GroupImpact, ...]]:
    """The statistical errors; then all systematics together, and the groups, largest first."""
    others, labels = region.fixing(index).free, model.parameters.labels

    def held(name: str, members: Flags) -> GroupImpact:
        rest = Region(region.free & ~members, region.bounds)
        errors = profile_errors(model, data, index, rest, best) if members.any() else total
        down, up = (math.sqrt(max(t**2 - e**2, 0)) for t, e in zip(total, errors, strict=True))
        names = tuple(labels[i] for i in np.flatnonzero(members))
        return GroupImpact(name, names, errors, (down, up))

    constrained = np.array([part.constraint is not None for part in model.parameters.flat])
    systematic = held("systematic", others & constrained)
    chosen = _own_groups(model, constrained) if groups is None else _members(model, groups)
    parts = [held(name, others & members) for name, members in chosen.items()]
    parts.sort(key=lambda part: -sum(part.contribution))
    return systematic.held, tuple(part for part in (systematic, *parts) if part.parameters)


def _members(model: Model, groups: Mapping[str, Names]) -> dict[str, Flags]:
    parameters, found = model.parameters, {}
    known = dict.fromkeys([*parameters, *parameters.labels])
    for group, patterns in groups.items():
        found[group] = np.zeros(len(parameters), dtype=bool)
        with located(f"group {group!r}"):
            for name in matching("parameter", patterns, known):
                found[group][parameters.where(name)] = True
    return found


def _own_groups(model: Model, constrained: Flags) -> dict[str, Flags]:
    if not isinstance(model, BinnedModel):
        return {}
    per_bin = _members(model, {"": per_bin_names(model.description.channels)})[""]
    own, per_bin = _members(model, model.description.groups), per_bin & constrained
    named = any(np.array_equal(members, per_bin) for members in own.values())
    return own if named else {"bin by bin": per_bin} | own
