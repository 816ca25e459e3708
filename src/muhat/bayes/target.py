"""The posterior as the sampler sees it: bounds, priors, and the modes that chains jump between."""

from collections.abc import Mapping

import numpy as np

from muhat.bayes.grids import stretched
from muhat.bayes.priors import Prior
from muhat.core.arrays import Floats
from muhat.core.fits import Region
from muhat.kernels.sampler import Target

# A bound within this many standard deviations is approached smoothly; a farther one rejects.
_NEAR = 4.0
_KNOTS = 2000


def _knots(prior: Prior, lower: float, upper: float, centre: float, width: float) -> Floats:
    """Dense in the posterior's bulk, among the prior's landmarks and next to the lower bound."""
    lower, upper = max(lower, centre - 1e9 * width), min(upper, centre + 1e9 * width)
    parts = [
        stretched(centre, width, lower, upper, 0.02),
        lower + width * np.geomspace(1e-14, 1, 300),
    ]
    if prior.landmarks:
        places = np.linspace(0, len(prior.landmarks) - 1, 300)
        parts.append(np.interp(places, np.arange(len(prior.landmarks)), prior.landmarks))
    knots = np.unique(np.clip(np.concatenate(parts), lower, upper))
    return np.interp(np.linspace(0, len(knots) - 1, _KNOTS), np.arange(len(knots)), knots)


def make_target(
    region: Region, priors: Mapping[int, Prior], modes: list[Floats], centre: Floats, widths: Floats
) -> Target:
    """`centre` and `widths` are rough posterior means and standard deviations."""
    lower, upper = np.where(region.free, region.bounds, [[-np.inf], [np.inf]])
    near = region.free & (np.minimum(centre - lower, upper - centre) < _NEAR * widths)
    approach = np.minimum(widths, (upper - lower) / 4)
    shaped = [p for p, prior in priors.items() if prior.shape is not None and region.free[p]]
    knots = np.array([_knots(priors[p], lower[p], upper[p], centre[p], widths[p]) for p in shaped])
    logs = np.array([priors[p].log_density(row) for p, row in zip(shaped, knots, strict=True)])
    target = Target(
        np.array([lower, upper]),
        np.flatnonzero(near),
        np.column_stack([lower, upper, approach])[near],
        np.array(shaped, dtype=np.int64),
        knots.reshape(-1, _KNOTS),
        np.nan_to_num(logs, neginf=-1e6, posinf=50.0).reshape(-1, _KNOTS),
        np.zeros(0, dtype=np.int64),
        np.zeros(0),
        np.zeros((0, len(centre))),
    )
    best, *others = (unwarped(target, mode, 0.5) for mode in modes)
    jumps = np.array([other - best for other in others]).reshape(-1, len(best))
    pivots = np.abs(jumps / np.where(region.free, widths, np.inf)).argmax(axis=1)
    centres = best[pivots] + jumps[np.arange(len(pivots)), pivots] / 2
    return target._replace(pivots=pivots, pivot_centres=centres, jumps=jumps)


def without_jumps(target: Target) -> Target:
    return target._replace(pivots=target.pivots[:0])


def unwarped(target: Target, x: Floats, clearance: float = 1e-12) -> Floats:
    """The chain's coordinates for x, moved `clearance` approach widths away from any near bound."""
    lower, upper, width = target.warp.T
    inside = np.clip(x[target.warped], lower + clearance * width, upper - clearance * width)
    u = x.copy()
    with np.errstate(divide="ignore"):
        below, above = (
            np.log(-np.expm1(-np.maximum(gap / width, clearance)))
            for gap in (inside - lower, upper - inside)
        )
    u[target.warped] = inside + width * (below - above)
    return u
