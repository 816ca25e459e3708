"""Whether the asymptotic formulas hold. Each check returns why they do, or raises Unsuitable.

They need many counts, which the skewness measures, and a statistic that is nearly linear in the
data, which saddle points show. validation/default_cls.py, discovery_and_goodness.py and
coverage_low_counts.py check the thresholds.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.fitting.profile import Profile, restarting
from muhat.frequentist.calculators.chooser import Unsuitable
from muhat.frequentist.calculators.problem import Problem
from muhat.frequentist.calculators.saddle_point_cls import MOST_SHIFT, ROWS, Corrected
from muhat.frequentist.calculators.saddle_points import Fits, Saddles, settled_mean
from muhat.frequentist.calculators.ties import ties_of
from muhat.model.model import Model

# Skewness moves a one-sided tail in first order, and a two-sided one only in second.
_MOST_SKEWNESS, _MOST_TWO_SIDED_SKEWNESS = 0.1, 0.35
_MOST_LOST_COVERAGE = 0.03  # through the steps of a count, as a share of 1 − cl
_MIRRORED, RIVAL_RISE = 1e-5, 2.0  # in −ln L
_NEGLIGIBLE_Z = 0.05  # up to 5σ, and in proportion beyond

_HOLD = "The counts are large and the statistic is nearly linear, so the formulas hold."
_WEIGHTED = "Toys of weighted events cannot be drawn, so the formulas are used."
_BENT = "The statistic is too far from linear in the data for the formulas"


class Approximation(NamedTuple):
    """The CLs limits at large counts. `corrected` is None if they are those of the formulas."""

    limits: Floats
    reason: str
    corrected: Corrected | None = None


def _require_many_counts(
    model: Model, one: Floats, other: Floats, root: float, most: float
) -> None:
    """For two points that the data tell apart by `root` standard deviations.

    Their log-likelihood ratio is Σ n·w with w = ln(ν/ν′), plus Gaussian terms. Its skewness is
    Σ ν|w|³ over the 3/2 power of its variance, as in the Berry-Esseen bound on the error of a
    Gaussian approximation. For one count over a known background that is about 1/√b.
    """
    cells = model.cells(np.array([one, other]))
    if not (root > 0 and cells.is_count.any()):
        return
    means = np.maximum([cells.asimov(x)[cells.is_count] for x in (one, other)], 1e-9)
    skewness = float(means.max(axis=0) @ np.abs(np.log(means[0] / means[1])) ** 3) / root**3
    if not skewness < most:
        raise Unsuitable(
            f"Too few events decide the result (the skewness is {skewness:.2g}, "
            f"and the formulas need under {most:.2g})"
        )


def _fit_and_root(profile: Profile, value: float) -> tuple[Floats, float]:
    return restarting(lambda: (profile.at(value).x, profile.root_statistic(value)[0]))


def _require_counts_along(profile: Profile, value: float, most: float) -> None:
    point, root = _fit_and_root(profile, value)
    _require_many_counts(profile.model, profile.best.x, point, root, most)


def _require_background_counts(problem: Problem, least: float = 0.0) -> None:
    """At the signal that lies 2σ above the background, or at `least` if that is further.

    A deficit lies deeper in the tail, where skewness matters more.
    """
    background = problem.asymptotics.background
    reach = restarting(lambda: background.crossing(2.0), background.basins)
    value = max(reach if reach < math.inf else background.scale, least)
    strictness = max(problem.deficit / 2, 1.0) if problem.statistic.side > 0 else 1.0
    _require_counts_along(background, value, _MOST_SKEWNESS / strictness)


def _require_formulas(problem: Problem) -> None:
    if not problem.has_formulas:
        raise Unsuitable("No formula describes this statistic in this ensemble")


def approximate_cls(problem: Problem, cl: float, formulas: Floats) -> Approximation:
    """`formulas` has the observed limit, and then any band."""
    _require_formulas(problem)
    if problem.model.weighted:
        return Approximation(formulas, _WEIGHTED)
    if len(formulas) == 1 and problem.rules_out_background:
        # CLb is 1, so only the counts around the limit matter.
        _require_counts_along(problem.asymptotics.observed, formulas[0], _MOST_SKEWNESS)
    else:
        _require_background_counts(problem)
    # A limit that is infinite, or rests on a bound, has nothing to correct.
    upper = problem.asymptotics.upper
    rows = {row: limit for row, limit in zip(ROWS, formulas, strict=False) if limit < upper}
    if not rows:
        return Approximation(formulas, _HOLD)
    with suppress(InferenceError):
        corrected = Corrected(problem, max(rows.values()))
        if (limits := _by_saddles(corrected, cl, rows)) is None:
            return Approximation(formulas, _HOLD)
        found = np.array([limits.get(row, old) for row, old in zip(ROWS, formulas, strict=False)])
        reason = (
            f"The counts are large, but saddle points move the formulas by over {MOST_SHIFT:.0%}."
        )
        return Approximation(np.minimum(found, upper), reason, corrected)
    raise Unsuitable(_BENT)


def _by_saddles(
    corrected: Corrected, cl: float, formulas: dict[float | None, float]
) -> dict[float | None, float] | None:
    """None if the formulas need no correction. The ends of the band show any failure first."""
    every, limits, shifts = list(formulas), dict(formulas), {}
    for rows in ([*every[:2], every[-1]], every):
        for row in (row for row in rows if row not in shifts):
            limits[row], bend, margin = corrected.limit(row, cl, formulas[row])
            if not abs(bend) + margin < MOST_SHIFT:
                raise Unsuitable(_BENT)
            shifts[row] = abs(limits[row] / formulas[row] - 1 + bend) + margin
        if max(shifts.values()) < MOST_SHIFT:
            return None
    return limits


def approximate_tests(problem: Problem, *, band: bool = True) -> Approximation:
    """Tests of a value choose as the 95% limit does, so that the two agree."""
    _require_formulas(problem)
    if problem.statistic.side > 0:
        with suppress(InferenceError):  # there may be no limit
            observed, expected = problem.asymptotics.limits(0.95, band=band)
            return approximate_cls(problem, 0.95, np.array([observed, *expected]))
    if problem.model.weighted:
        return Approximation(np.empty(0), _WEIGHTED)
    _require_background_counts(problem)
    return Approximation(np.empty(0), _HOLD)


def significance_holds(problem: Problem) -> str:
    """Whether Z = √q0."""
    observed = problem.asymptotics.observed
    if problem.model.weighted:
        return _WEIGHTED
    _require_formulas(problem)
    with suppress(InferenceError):
        _require_background_counts(problem, observed.estimate)
        null, root = problem.truth(0.0), observed.root_statistic(0.0)[0]
        if root < 1:
            return _HOLD
        saddles = Saddles(problem, observed.estimate)
        saddle = saddles.reaching(null, root**2, Fits(observed.best.x, null))
        tolerance = _NEGLIGIBLE_Z * max(root / 5, 1.0)
        shift, margin = settled_mean(
            lambda copies: saddle.z - saddles.bends(saddle, copies) - root, tolerance
        )
        if abs(shift) + margin < tolerance:
            return _HOLD
    raise Unsuitable(_BENT)


def profile_covers(profile: Profile, segments: Sequence[tuple[float, float]], cl: float) -> str:
    """Whether the `segments` of a profile likelihood cover as χ² says, at the level `cl`.

    A bound only makes them cover more.
    """
    model, best = profile.model, profile.best.x
    if not model.can_draw(best):
        return "The model cannot draw toys, so the profile likelihood is used."
    segment = min(
        segments, key=lambda ends: max(ends[0] - profile.estimate, profile.estimate - ends[1])
    )
    if _has_rivals(profile, segment):
        raise Unsuitable("The likelihood has several minima along the parameter")
    lost = 0.0
    for end in (end for end in segment if math.isfinite(end)):
        point, root = _fit_and_root(profile, end)
        if end in profile.region.bounds[:, profile.index] and root < 0.5:
            continue
        try:
            _require_many_counts(model, best, point, root, _MOST_TWO_SIDED_SKEWNESS)
        except InferenceError:
            raise Unsuitable("The model does not say how many events it expects") from None
        ripple = ties_of(model, profile.data, best, point, [profile.index]).ripple
        lost += ripple / (2 * max(root, 0.1)) * math.exp(-(root**2) / 2) / math.sqrt(2 * math.pi)
    if lost > _MOST_LOST_COVERAGE * (1 - cl):
        raise Unsuitable(f"The steps of a count could cost the profile {lost:.1%} of its coverage")
    return "The counts are large enough for the profile likelihood to cover."


def _has_rivals(profile: Profile, segment: tuple[float, float]) -> bool:
    """Whether a minimum outside the interval is so low that other data would often prefer it.

    A mirror image of the best fit predicts the same, and so is no rival.
    """
    best, (low, high) = profile.best, segment
    return any(
        _MIRRORED < value - best.value < RIVAL_RISE and not low <= x[profile.index] <= high
        for value, x in best.others
    )
