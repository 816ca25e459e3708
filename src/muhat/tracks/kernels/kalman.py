"""A Kalman filter and smoother for tracks, in information form.

The state on arrival at a plane is (y, slope, q/p), and `information` has the algebra of what is
known about it. The smoother adds the knowledge of a forward and a backward filter.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.tracks.kernels.information import (
    Nine,
    as_nine,
    inverted,
    measured,
    plus,
    prior_terms,
    scattered,
    solved,
    store,
    substituted,
)

MAX_PASSES = 60
_UNKNOWN: Nine = (math.nan,) * 9
_SETTLED = 1e-6  # the squared step, in standard deviations, at which the passes end


class TrackModel(NamedTuple):
    z: Floats
    material: Floats
    kink: Floats
    bending: float  # curvature over q/p
    mass: float
    prior: Floats  # Λ and the mean, at the first plane
    needed: int  # the hits that determine a state: none with a prior
    linear: bool
    outlier_chi2: float
    max_outliers: int


class Scratch(NamedTuple):
    """A row for each plane."""

    weight: Floats
    path: Floats
    links: Floats
    scattering: Floats
    forward: Floats
    smoothed: Floats


class TrackArrays(NamedTuple):
    """A row for each track."""

    states: Floats
    covariances: Floats
    filtered: Floats
    filtered_covariances: Floats
    residuals: Floats
    pulls: Floats
    outliers: Flags
    chi2: Floats
    log_determinant: Floats
    used: Ints
    fitted: Flags


@inner
def fly(slope: Any, qop: Any, bending: float, dz: Any) -> tuple[Any, ...]:
    """The rise and final slope along a circle, on which sin φ grows by curvature·dz.

    Then come the derivatives of each by slope and q/p. A track that turns back gives NaN.
    """
    if bending == 0:
        return slope * dz, slope, dz, 0.0, 1.0, 0.0
    cos = 1 / np.sqrt(1 + slope * slope)
    sin_end = slope * cos + bending * qop * dz
    cos_end = np.sqrt(1 - sin_end * sin_end)
    secant, share = 1 / cos_end, 1 / (cos + cos_end)
    chord, end = (slope * cos + sin_end) * share, sin_end * secant
    by_slope, by_qop, steepening = cos * cos * cos, bending * dz, secant * secant * secant
    return (
        dz * chord,
        end,
        dz * share * (2 + chord * (slope + end)) * by_slope,
        dz * share * (1 + chord * end) * by_qop,
        steepening * by_slope,
        steepening * by_qop,
    )


@inner
def angle_variance(material: float, slope: Any, qop: Any, mass: float) -> Any:
    """θ₀², with θ₀ = 13.6 MeV/(βp)·√x·(1 + 0.038 ln(x/β²)) for a path of x radiation lengths."""
    path = material * np.sqrt(1 + slope * slope) * (1 + (mass * qop) ** 2)  # x/β²
    return path * (0.0136 * qop * (1 + 0.038 * np.log(path))) ** 2


@inner
def _start_on_chord(setup: TrackModel, hits: Floats, work: Scratch) -> None:
    first, last = -1, -1
    for k in range(hits.size):
        if work.weight[k]:
            first, last = (k if first < 0 else first), k
    slope = (hits[last] - hits[first]) / (setup.z[last] - setup.z[first]) if last > first else 0.0
    for k in range(hits.size):
        y = hits[first] + slope * (setup.z[k] - setup.z[first]) if first >= 0 else 0.0
        work.path[k, 0], work.path[k, 1], work.path[k, 2] = y, slope, 0.0


@inner
def _linearise(setup: TrackModel, planes: int, known_qop: float, work: Scratch) -> bool:
    """Link each state to the one that left the plane before. False if the path turns back."""
    path, links = work.path, work.links
    for k in range(planes - 1):
        dz, qop = setup.z[k] - setup.z[k + 1], path[k + 1, 2]
        rise, slope, a, b, c, e = fly(path[k + 1, 1], qop, setup.bending, dz)
        if not math.isfinite(slope):
            return False
        links[k, 0], links[k, 1], links[k, 2], links[k, 3] = a, b, c, e
        links[k, 4], links[k, 5] = path[k + 1, 0] + rise - path[k, 0], slope - path[k, 1]
        work.scattering[k] = setup.kink[k] ** 2
        if setup.material[k]:
            angle = angle_variance(setup.material[k], path[k, 1], known_qop or qop, setup.mass)
            work.scattering[k] += angle * (1 + path[k, 1] ** 2) ** 2
    return True


@inner
def _filter(setup: TrackModel, hits: Floats, work: Scratch) -> None:
    known = prior_terms(setup.prior, work.path[0])[0]
    for k in range(hits.size):
        if k:
            g = work.links[k - 1]
            known = scattered(known, work.scattering[k - 1])
            known = substituted(known, (g[0], g[1], g[2], g[3], g[4], g[5]))
        known = measured(known, work.weight[k], hits[k] - work.path[k, 0])
        store(work.forward[k], known)


@inner
def _smooth(setup: TrackModel, hits: Floats, work: Scratch) -> tuple[float, float, float]:
    """χ² of the hits and kinks, ln det of the fit's normal matrix, and the squared step."""
    later = (0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0)
    chi2 = log_determinant = step = variance = 0.0
    for k in range(hits.size - 1, -1, -1):
        if k < hits.size - 1:
            variance = work.scattering[k]
            later = substituted(later, inverted(work.links[k]))
            if not setup.needed:
                log_determinant += math.log1p(variance * later[3])
            later = scattered(later, variance)
        best, scale = solved(plus(later, work.forward[k]))
        yy, yt, yq, tt, tq, qq, y, t, q = best
        path, offset = work.path[k], hits[k] - work.path[k, 0]
        store(work.smoothed[k], (yy, yt, yq, tt, tq, qq, path[0] + y, path[1] + t, path[2] + q))
        # The fitted kink is its variance times the later hits' pull on the slope.
        chi2 += variance * (later[7] - later[1] * y - later[3] * t - later[4] * q) ** 2
        if work.weight[k]:
            chi2 += work.weight[k] * (offset - y) ** 2
        step += abs(y * y / yy) + abs(t * t / tt) + abs(q * q / qq)
        later = measured(later, work.weight[k], offset)
    return chi2, log_determinant - math.log(scale), step


@inner
def _fit(
    setup: TrackModel, hits: Floats, known_qop: float, work: Scratch
) -> tuple[float, float, bool]:
    """Filter and smooth, each time around the last result, until it settles (Gauss-Newton)."""
    _start_on_chord(setup, hits, work)
    chi2 = log_determinant = math.nan
    for count in range(MAX_PASSES):
        if not _linearise(setup, hits.size, known_qop, work):
            for k in range(hits.size):
                work.path[k, 2] *= 0.8
            continue
        _filter(setup, hits, work)
        chi2, log_determinant, step = _smooth(setup, hits, work)
        if setup.linear or step < _SETTLED:
            chi2 += prior_terms(setup.prior, work.smoothed[0, 6:])[1]
            return chi2, log_determinant, math.isfinite(chi2 + log_determinant)
        # Scattering that depends on the fitted momentum can make full steps alternate.
        share = 1.0 if count < 6 else 0.5
        for k in range(hits.size):
            for i in range(3):
                work.path[k, i] += share * (work.smoothed[k, 6 + i] - work.path[k, i])
    return chi2, log_determinant, False


@inner
def _fit_in_reach(
    setup: TrackModel, hits: Floats, known_qop: float, work: Scratch
) -> tuple[float, float, bool]:
    """The fit, which ends at the last hit if the track turns back before the last plane."""
    outcome, end = _fit(setup, hits, known_qop, work), hits.size
    while end > 1 and not work.weight[end - 1]:
        end -= 1
    if outcome[2] or end == hits.size:
        return outcome
    for k in range(end, hits.size):
        store(work.forward[k], _UNKNOWN)
        store(work.smoothed[k], _UNKNOWN)
    return _fit(setup, hits[:end], known_qop, work)


@inner
def _find_pulls(hits: Floats, errors: Floats, work: Scratch, fits: TrackArrays, track: int) -> int:
    """Fill in residuals and pulls, and return the plane of the worst hit that is in the fit."""
    worst, largest = -1, 0.0
    for k in range(hits.size):
        residual, variance = hits[k] - work.smoothed[k, 6], work.smoothed[k, 0]
        pull = residual / np.sqrt(errors[k] ** 2 + (-variance if work.weight[k] else variance))
        fits.residuals[track, k], fits.pulls[track, k] = residual, pull
        if work.weight[k] and largest < abs(pull) < math.inf:
            worst, largest = k, abs(pull)
    return worst


@inner
def _write(values: Nine, states: Floats, covariances: Floats, track: int, k: int) -> None:
    yy, yt, yq, tt, tq, qq, y, t, q = values
    state, matrix = states[track, k], covariances[track, k]
    state[0], state[1] = y, t
    matrix[0, 0], matrix[0, 1], matrix[1, 0], matrix[1, 1] = yy, yt, yt, tt
    if state.size == 3:
        state[2], matrix[2, 2] = q, qq
        matrix[0, 2], matrix[2, 0], matrix[1, 2], matrix[2, 1] = yq, yq, tq, tq


@inner
def _report(setup: TrackModel, work: Scratch, fits: TrackArrays, track: int) -> None:
    seen = 0
    for k in range(setup.z.size):
        seen += work.weight[k] > 0
        _write(as_nine(work.smoothed[k]), fits.states, fits.covariances, track, k)
        filtered = _UNKNOWN
        if seen >= setup.needed:
            yy, yt, yq, tt, tq, qq, y, t, q = solved(as_nine(work.forward[k]))[0]
            path = work.path[k]
            filtered = (yy, yt, yq, tt, tq, qq, path[0] + y, path[1] + t, path[2] + q)
        _write(filtered, fits.filtered, fits.filtered_covariances, track, k)


@kernel
def fit_each(
    setup: TrackModel,
    hits: Floats,
    errors: Floats,
    known_qop: Floats,
    work: Scratch,
    fits: TrackArrays,
) -> None:
    """Fit each row of `hits`. Where `known_qop` is 0, the fitted momentum sets the scattering."""
    for track in range(hits.shape[0]):
        used = 0
        for k in range(setup.z.size):
            missing = math.isnan(hits[track, k])
            work.weight[k] = 0.0 if missing else 1 / errors[track, k] ** 2
            used += not missing
        fits.used[track] = used
        if used < setup.needed:
            continue
        for removed in range(setup.max_outliers + 1):
            outcome = _fit_in_reach(setup, hits[track], known_qop[track], work)
            worst = _find_pulls(hits[track], errors[track], work, fits, track)
            # With one degree of freedom all pulls are equal, and no hit can be blamed.
            if worst < 0 or removed == setup.max_outliers or used - removed < setup.needed + 2:
                break
            if fits.pulls[track, worst] ** 2 <= setup.outlier_chi2:
                break
            work.weight[worst], fits.outliers[track, worst] = 0.0, True
            fits.used[track] -= 1
        fits.chi2[track], fits.log_determinant[track], fits.fitted[track] = outcome
        _report(setup, work, fits, track)
