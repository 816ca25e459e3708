"""Estimates and profile intervals for many data sets at once."""

from contextlib import suppress
from functools import partial

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Effort, Minima, Region
from muhat.fitting.best import best_fit
from muhat.fitting.minimise import THOROUGH, minimise_each
from muhat.fitting.profile import Profile, restarting
from muhat.frequentist.profile_interval import segments_below
from muhat.model.model import Model

_EFFORT = Effort(tolerance=1e-7, margin=0.1, restarts=0)
_TOLERANCE, _NEWTON_STEPS, _MAX_STEPS, _FARTHEST = 0.01, 6, 80, 1e5


def profile_intervals(
    model: Model,
    index: int,
    region: Region,
    starts: Floats,
    datasets: Floats,
    level: float,
    scale: float,
) -> Floats:
    """Rows (low, high, estimate), with ends at √(−2 ln λ) = `level`; NaN where a fit failed.

    `scale` is a typical error.
    """
    effort = THOROUGH._replace(tolerance=_EFFORT.tolerance, margin=level**2 / 2)
    best = minimise_each(model, starts, datasets, region, effort)
    ends = [_ends(model, index, region, best, datasets, level, side * scale) for side in (-1, 1)]
    found = np.column_stack([*ends, np.where(best.converged, best.points[:, index], np.nan)])
    # Where a fresh search at an end finds another basin, a toy gets the full treatment.
    doubtful = np.isnan(found).any(axis=1)
    for end in ends:
        rows = np.flatnonzero(np.isfinite(end))
        fresh = starts[rows]
        fresh[:, index] = end[rows]
        if len(rows):
            held = minimise_each(model, fresh, datasets[rows], region.fixing(index), THOROUGH)
            cut = np.isin(end[rows], region.bounds[:, index])
            least = best.values[rows] + np.where(cut, -1e-4, 0.97 * level**2 / 2)
            doubtful[rows[held.values < least]] = True
    for row in np.flatnonzero(doubtful):
        found[row] = np.nan
        with suppress(InferenceError):
            start, data = best.points[row], datasets[row]
            lowest = best_fit(model, start, data, region, effort).minimum
            profile = Profile(model, data, index, region, lowest)
            segments = restarting(partial(segments_below, profile, level), profile.basins)
            found[row] = segments[0][0], segments[-1][1], profile.estimate
    return found


def _ends(
    model: Model,
    index: int,
    region: Region,
    best: Minima,
    datasets: Floats,
    level: float,
    step: float,
) -> Floats:
    """Newton's method on the root of the statistic, kept inside a bracket for each row."""
    side, estimates = np.sign(step), best.points[:, index]
    bound = region.bounds[int(side > 0), index]
    rooms = np.abs(bound - estimates)
    below, above = np.zeros(len(rooms)), np.full(len(rooms), np.inf)
    distances, points = np.minimum(level * abs(step), rooms), best.points.copy()
    ends = np.where(best.converged & (rooms == 0), bound, np.nan)
    rows = np.flatnonzero(best.converged & (rooms > 0))
    for attempt in range(_MAX_STEPS):
        if not len(rows):
            break
        here, starts = distances[rows], points[rows]
        starts[:, index] = np.where(here == rooms[rows], bound, estimates[rows] + side * here)
        fits = minimise_each(model, starts, datasets[rows], region.fixing(index), _EFFORT)
        points[rows[fits.converged]] = fits.points[fits.converged]
        roots = np.sqrt(2 * np.maximum(fits.values - best.values[rows], 0))
        inside = roots < level
        below[rows[inside]], above[rows[~inside]] = here[inside], here[~inside]
        with np.errstate(all="ignore"):
            newton = here + (level - roots) * roots / (side * fits.gradients[:, index])
        # Near zero the slope is rounding; at a pole it is so steep that the steps go nowhere.
        trusted = (0.1 * level < roots) & (roots < 3 * level)
        trusted &= (below[rows] <= newton) & (newton <= above[rows])
        trusted &= attempt < _NEWTON_STEPS or attempt % 2 == 0
        halfway = (below[rows] + above[rows]) / 2
        onward = np.minimum(np.where(trusted, newton, halfway), np.minimum(4 * here, rooms[rows]))
        endless = inside & ((here == rooms[rows]) | (here > _FARTHEST * abs(step)))
        close = trusted & (np.abs(roots - level) < _TOLERANCE * level)
        found = close | (above[rows] - below[rows] < 1e-4 * below[rows])
        ends[rows[found]] = (estimates[rows] + side * onward)[found]
        ends[rows[endless]] = bound
        failed = ~fits.converged & np.isfinite(fits.values)
        ends[rows[failed]], distances[rows] = np.nan, onward
        rows = rows[~(found | endless | failed)]
    return ends
