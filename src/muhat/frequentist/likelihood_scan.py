"""The profile likelihood on a grid."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.result import Result, Table, number
from muhat.fitting.best import calibrated_for
from muhat.fitting.profile import restarting
from muhat.frequentist.profile_interval import free_profile, segments_below
from muhat.model.model import Model

MAX_SCAN_POINTS = 100_000
_SCANNED_SIGMAS = 3.2


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LikelihoodScan(Result):
    poi: str
    estimate: float
    values: Floats
    twice_delta_nll: Floats

    def tables(self) -> list[Table]:
        rows = [
            (number(v), number(t)) for v, t in zip(self.values, self.twice_delta_nll, strict=True)
        ]
        title = f"Profile likelihood, lowest at {self.poi} = {number(self.estimate)}"
        return [Table(title, (self.poi, "−2 Δln L"), rows)]


def likelihood_scan(
    model: Model,
    values: ArrayLike | None = None,
    *,
    poi: str | None = None,
    range: tuple[float, float] | None = None,
    points: int = 41,
) -> LikelihoodScan:
    """−2 Δln L with the others refitted: at `values`, or at `points` over `range` (about ±3σ)."""
    if range is not None and 0 < points <= MAX_SCAN_POINTS:
        values = np.linspace(*range, points)
    count = points if values is None else np.size(values)
    if not 1 <= count <= MAX_SCAN_POINTS or not (values is None or np.isfinite(values).all()):
        raise InputError(f"A scan needs from 1 to {MAX_SCAN_POINTS:,} finite values.")
    profile = free_profile(calibrated_for(model, poi), poi, _SCANNED_SIGMAS**2 / 2)
    if values is None:
        segments = restarting(lambda: segments_below(profile, _SCANNED_SIGMAS))
        ends = [(segments[0][0], -1), (segments[-1][1], 1)]
        far = 30 * profile.scale
        low, high = (
            end if math.isfinite(end) else profile.estimate + side * far for end, side in ends
        )
        values = np.linspace(low, high, points)
    positions = np.array(values, dtype=float).ravel()

    def heights() -> Floats:
        for position in sorted(positions, key=lambda position: abs(position - profile.estimate)):
            profile.settled(float(position))
        return np.array([2 * (profile.at(float(p)).value - profile.best.value) for p in positions])

    return LikelihoodScan(
        method="profile",
        poi=model.parameters.labels[profile.index],
        twice_delta_nll=restarting(heights, profile.basins),
        estimate=profile.estimate,
        values=positions,
        warnings=model.warnings,
    )
