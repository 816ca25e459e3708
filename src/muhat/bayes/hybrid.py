"""The hybrid curve, max over φ of ∫ L(μ, φ, θ) π(θ) dθ.

At each μ, chains in θ give the slope of the integral in φ, and Newton's steps find its top.
Neighbouring integrals are then compared by bridge sampling.
"""

from dataclasses import replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from muhat.bayes.diagnostics import MAX_NUISANCE_R_HAT, r_hat
from muhat.bayes.marginal import jackknife
from muhat.bayes.modes import fit_with_modes
from muhat.bayes.problem import BayesProblem
from muhat.bayes.sampler import Sampler
from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Region
from muhat.fitting.covariance import Covariance
from muhat.toys.seeds import generator_for

_NEWTON_DRAWS, _DRAWS, _BATCHES = (32, 64, 128, 128), 384, 16


class _Station(NamedTuple):
    draws: Floats
    centre: Floats  # of other draws, so that the bridge does not depend on these


def _nll(problem: BayesProblem, points: Floats) -> Floats:
    lower, upper = problem.region.bounds
    inside = (((points >= lower) & (points <= upper)) | ~problem.region.free).all(axis=1)
    values = problem.model.evaluate_each(points, problem.data[None])[0]
    return np.where(inside, values - problem.log_factors(points), np.inf)


def _newton_step(
    problem: BayesProblem, sampler: Sampler, points: Floats, profiled: Flags
) -> Floats:
    model, (lower, upper), here = problem.model, problem.region.bounds, points[0]
    slope = model.evaluate_each(points, problem.data[None])[1].mean(axis=0)
    # Away from bounds, the mean slope in θ is zero. What is left of it cancels noise in that of φ.
    slope[[p for p in (*sampler.target.warped, *problem.factors) if not profiled[p]]] = 0
    pressed = ((here <= lower) & (slope > 0)) | ((here >= upper) & (slope < 0))
    mode = np.where(profiled, here, sampler.modes[0])
    varied = (problem.region.free & (mode > lower) & (mode < upper)) | (profiled & ~pressed)
    step = -Covariance(model.hessian(sampler.modes[0], problem.data), varied).times(slope * varied)
    return np.where(profiled, np.clip(here + step, lower, upper) - here, step)


def _station(
    problem: BayesProblem, start: Floats, profiled: Flags, generator: np.random.Generator
) -> _Station:
    fit, modes = fit_with_modes(problem, start)
    sampler = Sampler(
        problem.model, problem.data, problem.region, problem.factors, fit, modes, generator
    )
    sampler.warm_up()
    for count in _NEWTON_DRAWS:
        points = sampler.run(count).reshape(-1, len(start))
        sampler.shift_held(_newton_step(problem, sampler, points, profiled) * profiled)
    centre = sampler.run(_NEWTON_DRAWS[-1]).mean(axis=(0, 1))
    for count in (_DRAWS, 8 * _DRAWS):
        draws = sampler.run(count)
        if r_hat(draws[:, :, problem.region.free]).max() < MAX_NUISANCE_R_HAT:
            points = draws[:, :: count // _DRAWS].reshape(-1, len(start))
            return _Station(points, np.where(problem.region.free, centre, points[0]))
    raise InferenceError(
        f"The chains for the hybrid curve disagree at {problem.poi} = {start[problem.index]:.4g}."
    )


def _half_bridge(problem: BayesProblem, station: _Station, other: _Station) -> Floats:
    """ln of the mean root of the ratio of the two integrands; then with each batch left out."""
    moved = np.where(
        problem.region.free, station.draws + other.centre - station.centre, other.centre
    )
    logs = (_nll(problem, station.draws) - _nll(problem, moved)) / 2
    sums = np.exp(logs - logs.max()).reshape(_BATCHES, -1).sum(axis=1)
    return np.asarray(logs.max() + np.log(np.append(sums.sum(), sums.sum() - sums)))


def hybrid_curve(
    problem: BayesProblem, starts: Floats, profiled: Flags, seed: int
) -> tuple[Floats, Floats]:
    """−2 Δln of the hybrid likelihood at each point of the profile, and its Monte Carlo error."""
    region = Region(problem.region.fixing(problem.index).free & ~profiled, problem.region.bounds)
    factors = {p: factor for p, factor in problem.factors.items() if region.free[p]}
    problem = replace(problem, region=region, factors=factors)
    stations = (
        _station(problem, start, profiled, generator_for(seed, "hybrid", place))
        for place, start in enumerate(starts)
    )
    steps = [
        _half_bridge(problem, a, b) - _half_bridge(problem, b, a) for a, b in pairwise(stations)
    ]
    logs = np.cumsum([np.zeros(_BATCHES + 1), *steps], axis=0)
    if not np.isfinite(logs).all():
        raise InferenceError("Neighbouring points of the hybrid curve do not overlap. Use more.")
    heights = 2 * (logs[logs[:, 0].argmax()] - logs)
    return heights[:, 0], jackknife(heights[:, 1:].T)
