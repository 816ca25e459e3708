"""The uncertainty of a parameter, split by groups of the others."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import located
from muhat.core.fits import Region
from muhat.fitting.minimise import Minimum
from muhat.fitting.profile import Profile, restarting
from muhat.model.model import Model
from muhat.model.usage import Names, matching, per_bin_names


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
    """Whether a parameter of interest is a signal strength, for which any sign makes sense.

    One with other bounds than zero and infinity, such as a branching ratio, keeps to them.
    """
    return (
        model.parameters.labels[index] in model.pois
        and (model.parameters.lower[index], model.parameters.upper[index]) == (0, math.inf)
        and model.only_scales(index)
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
    groups: Mapping[str, Names] | None,
) -> tuple[tuple[float, float], tuple[float, float], tuple[GroupImpact, ...]]:
    """The total and statistical errors; then all systematics, and the groups, largest first."""
    others, labels = region.fixing(index).free, model.parameters.labels
    constrained = np.array([part.constraint is not None for part in model.parameters.flat])
    chosen = _own_groups(model, constrained) if groups is None else _members(model, groups)
    sets = [
        (name, others & flags) for name, flags in [("systematic", constrained), *chosen.items()]
    ]
    sets = [(name, members) for name, members in sets if members.any()]
    rests = [region.fixing(members) for _, members in sets]
    found = [profile_errors(model, data, index, rest, best) for rest in (region, *rests)]
    # What a profile reaches with some parameters held, it also reaches with them free.
    down, up = np.max(found, axis=0).tolist()
    parts = [
        GroupImpact(
            name,
            tuple(labels[i] for i in np.flatnonzero(members)),
            held,
            (math.sqrt(down**2 - held[0] ** 2), math.sqrt(up**2 - held[1] ** 2)),
        )
        for (name, members), held in zip(sets, found[1:], strict=True)
    ]
    systematic = [parts.pop(0)] if (others & constrained).any() else []
    parts.sort(key=lambda part: -sum(part.contribution))
    return (down, up), systematic[0].held if systematic else (down, up), (*systematic, *parts)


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
    per_bin = _members(model, {"": per_bin_names(model.description.channels)})[""]
    own, per_bin = _members(model, model.description.groups), per_bin & constrained
    named = any(np.array_equal(members, per_bin) for members in own.values())
    return own if named else {"bin by bin": per_bin} | own
