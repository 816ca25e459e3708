"""Whether the asymptotic formulas hold for a model, as they are or corrected.

They need many counts, which `_skewness` measures, and a statistic that is nearly linear in the
data, which saddle points show. validation/ has the calibration.
"""

import math
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.records import BAND
from muhat.fitting.minimise import NEAREST, minimise
from muhat.fitting.profile import restarting
from muhat.frequentist.asymptotic import Asymptotics
from muhat.frequentist.corrected import MOST_SHIFT, ROWS, Corrected
from muhat.frequentist.problem import Problem
from muhat.frequentist.saddles import (
    Fits,
    NoSaddle,
    Saddles,
    mean_shift,
    ratio_width,
    settled_mean,
)
from muhat.models.binned.model import BinnedModel

# Above this significance no conclusion depends on toys, and on large models they rarely converge.
OVERWHELMING = 8.0
_MOST_SKEWNESS = 0.1
_NEGLIGIBLE_Z = 0.05  # up to 5σ, and in proportion beyond


class Approximation(NamedTuple):
    """The CLs limits at large counts. `corrected` is None if they are those of the formulas."""

    limits: Floats
    corrected: Corrected | None = None
    notes: tuple[str, ...] = ()


def _skewness(calculator: Asymptotics, value: float) -> float:
    """How few counts tell `value` from no signal: about 1/√b for one count over a known background.

    ln L(value)/L(0) is Σ n·w with w = ln(ν/ν₀), plus Gaussian terms. This is Σ ν|w|³ over the
    3/2 power of its variance, as in the Berry-Esseen bound on the error of a Gaussian
    approximation. Other models than binned ones have no bins to sum over, and use `_departure`.
    """
    model, background = calculator.model, calculator.background
    if not isinstance(model, BinnedModel):
        return 3 * _departure(calculator, value)
    point, root = restarting(lambda: (background.at(value).x, background.root_statistic(value)[0]))
    counts = model.layout.count_entries
    means = np.maximum([model.asimov(point)[counts], background.data[counts]], 1e-9)
    third = means.max(axis=0) @ np.abs(np.log(means[0] / means[1])) ** 3
    return float(third) / root**3 if root > 0 else 0.0


def _departure(calculator: Asymptotics, value: float) -> float:
    """How the estimate's width changes between no signal and `value`: about s/6b for a count.

    With one width, `value` is as many standard deviations from the background's Asimov data as 0
    is from the Asimov data of `value`. This is the logarithm of the ratio of the two.
    """

    def compute() -> float:
        upwards = calculator.background.root_statistic(value)[0]
        downwards = signal.root_statistic(0.0)[0]
        return abs(math.log(downwards / upwards)) if min(upwards, downwards) > 0 else 0.0

    signal = calculator.asimov_profile(value)
    return restarting(compute)


def _has_many_counts(problem: Problem, least: float) -> bool:
    """Where the model has its sensitivity, or at `least`; more strictly after a deficit."""
    calculator = problem.asymptotics
    reach = restarting(lambda: calculator.background.crossing(2.0), calculator.observed.basins)
    value = max(reach, least) if reach < math.inf else max(least, calculator.background.scale)
    strictness = max(problem.deficit / 2, 1.0) if problem.statistic.side > 0 else 1.0
    return _skewness(calculator, value) * strictness < _MOST_SKEWNESS


def approximate_cls(problem: Problem, cl: float, formulas: Floats) -> Approximation | None:
    """None if only sums or toys will do. `formulas` has the observed limit, and then any band."""
    if (found := _approximate(problem, cl, formulas)) or len(formulas) == 1:
        return found
    # Without signal, nuisances would be pulled absurdly far. Toys there take long and mean little.
    observed = problem.asymptotics.observed
    if observed.estimate <= 0 or restarting(lambda: observed.root_statistic(0.0))[0] < OVERWHELMING:
        return None
    found = _approximate(problem, cl, formulas[:1])
    note = "The data rule out the absence of signal, so the band that supposes it is not checked."
    return Approximation(formulas, notes=(note,)) if found and not found.corrected else None


def _approximate(problem: Problem, cl: float, formulas: Floats) -> Approximation | None:
    model = problem.model
    if not problem.has_formulas:
        return None
    if model.weighted:  # toys cannot be drawn
        return Approximation(formulas)
    if not _has_many_counts(problem, 0.0):
        return None
    if not isinstance(model, BinnedModel):
        return Approximation(formulas) if _survives_deficit(problem, formulas) else None
    try:
        return _by_saddles(Corrected(problem, model), cl, dict(zip(ROWS, formulas, strict=False)))
    except (NoSaddle, InferenceError):
        return None


def approximate_tests(problem: Problem) -> Approximation | None:
    """Tests of a value choose as the 95% limit does, so that the two agree."""
    if not problem.has_formulas:
        return None
    if problem.statistic.side > 0:
        with suppress(InferenceError):  # there may be no limit
            observed, band = problem.asymptotics.limits(0.95)
            return approximate_cls(problem, 0.95, np.array([observed, *band]))
    holds = problem.model.weighted or _has_many_counts(problem, 0.0)
    return Approximation(np.empty(0)) if holds else None


def _by_saddles(
    corrected: Corrected, cl: float, formulas: dict[float | None, float]
) -> Approximation | None:
    """The ends of the band show any failure of the formulas first."""
    finite = [row for row, limit in formulas.items() if limit < math.inf]
    limits, shifts = dict(formulas), {}
    for rows in ([*finite[:2], finite[-1]], finite):
        for row in (row for row in rows if row not in shifts):
            limits[row], bend, margin = corrected.limit(row, cl, formulas[row])
            if not abs(bend) + margin < MOST_SHIFT:
                return None
            shifts[row] = abs(limits[row] / formulas[row] - 1 + bend) + margin
        if max(shifts.values()) < MOST_SHIFT:
            return Approximation(np.array(list(formulas.values())))
    return Approximation(np.array(list(limits.values())), corrected)


def _survives_deficit(problem: Problem, formulas: Floats) -> bool:
    """Whether the fits to the lowest data that matter tell signal from background as well as ever.

    This is the first step to a saddle point, which needs no bins.
    """
    model, calculator, null = problem.model, problem.asymptotics, problem.truth(0.0)
    cases = [(problem.deficit, formulas[0]), *((-BAND[0], limit) for limit in formulas[1:2])]
    for depth, value in cases:
        if depth < 0.5 or math.isinf(value):
            continue
        data, truth = model.asimov(problem.below(0.0, depth)), problem.truth(value)
        held = calculator.region.fixing(problem.index)
        fits = np.array([minimise(model, x, data, held, NEAREST).x for x in (null, truth)])
        separation = 2 * mean_shift(model, fits, np.array([null, truth])) / ratio_width(model, fits)
        root = restarting(partial(calculator.background.root_statistic, value))[0]
        if not abs(separation / root - 1) < MOST_SHIFT:
            return False
    return True


def significance_holds(problem: Problem) -> bool:
    """Whether Z = √q0."""
    model, observed = problem.model, problem.asymptotics.observed
    if model.weighted or not problem.has_formulas:
        return model.weighted
    try:
        if not _has_many_counts(problem, observed.estimate):
            return False
        null, root = problem.truth(0.0), observed.root_statistic(0.0)[0]
        if not isinstance(model, BinnedModel) or root < 1:
            return True
        saddles = Saddles(problem, model)
        saddle = saddles.reaching(null, root**2, Fits(observed.best.x, null))
        tolerance = _NEGLIGIBLE_Z * max(root / 5, 1.0)
        shift, margin = settled_mean(
            lambda copies: saddle.z - saddles.bends(saddle, copies) - root, tolerance
        )
    except (NoSaddle, InferenceError):
        return False
    return abs(shift) + margin < tolerance
