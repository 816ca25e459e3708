"""Intervals from the profile likelihood."""

import math
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from muhat.core.fits import Region
from muhat.core.result import UNEXPORTED
from muhat.fitting.best import best_fit, poi_index
from muhat.fitting.minimise import THOROUGH
from muhat.fitting.profile import Profile, restarting
from muhat.frequentist.records import ConfidenceInterval
from muhat.model.model import Model

_GAP_POINTS = 16


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProfileInterval(ConfidenceInterval):
    model: Model = field(metadata=UNEXPORTED)


def free_profile(
    model: Model, poi: str | None, rise: float, region: Region | None = None
) -> Profile:
    """The profile within `region` (a plain fit's), knowing the minima up to `rise` higher."""
    index, region = poi_index(model, poi), region or model.region()
    region = region.allowing(index, *region.bounds[:, index])
    effort = THOROUGH._replace(margin=rise)
    best = best_fit(model, model.parameters.start, model.data, region, effort).minimum
    return Profile(model, model.data, index, region, best)


def segments_below(profile: Profile, level: float) -> list[tuple[float, float]]:
    """The stretches where √(−2 ln λ) < level, each around one or more minima."""
    top = profile.best.value + level**2 / 2
    rivals = [float(x[profile.index]) for value, x in profile.best.others if value < top]
    centres = sorted(
        [profile.estimate, *(c for c in rivals if abs(c - profile.estimate) > profile.scale / 10)]
    )
    if len(centres) == 1:
        return [(profile.crossing(level, -1), profile.crossing(level, +1))]
    ends = [profile.crossing(level, -1, centres[0])]
    for left, right in pairwise(centres):
        grid = np.linspace(left, right, _GAP_POINTS + 1)
        inside = [profile.settled(float(position)).value < top for position in grid]
        for i in np.flatnonzero(np.diff(inside)):
            ends.append(_bisected(profile, top, float(grid[i]), float(grid[i + 1]), inside[i]))
    ends.append(profile.crossing(level, +1, centres[-1]))
    return list(zip(ends[::2], ends[1::2], strict=True))


def _bisected(profile: Profile, top: float, left: float, right: float, left_inside: bool) -> float:
    for _ in range(16):
        middle = (left + right) / 2
        left, right = (
            (middle, right) if (profile.at(middle).value < top) == left_inside else (left, middle)
        )
    return (left + right) / 2


def profile_interval(model: Model, *, cl: float, poi: str | None = None) -> ConfidenceInterval:
    level = float(ndtri((1 + cl) / 2))
    profile = free_profile(model, poi, level**2 / 2 + 0.1)
    segments = restarting(lambda: segments_below(profile, level), profile.basins)
    return interval_of(profile, segments, cl)


def interval_of(
    profile: Profile, segments: list[tuple[float, float]], cl: float
) -> ConfidenceInterval:
    model, low, high = profile.model, segments[0][0], segments[-1][1]
    name = model.parameters.labels[profile.index]
    warnings = [
        f"The likelihood does not fall far enough towards {end:g}, so the interval reaches it."
        if math.isinf(end)
        else f"The interval ends at the bound {name} = {end:g}."
        for end, bound in zip((low, high), profile.region.bounds[:, profile.index], strict=True)
        if end == bound
    ]
    return ProfileInterval(
        model=model,
        method="profile",
        poi=name,
        cl=cl,
        estimate=profile.estimate,
        low=low,
        high=high,
        segments=tuple(segments),
        statistic="t",
        ensemble="asymptotic",
        warnings=(*model.warnings, *model.remarks(profile.best.x), *warnings),
    )
