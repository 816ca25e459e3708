"""L′ by sampling: one run over the posterior's bulk, and more where that does not reach.

Each further window in μ is sampled under an umbrella, a prior that cancels the approximate L′, and
is scaled to agree with its neighbour where the two overlap.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from muhat.bayes.diagnostics import Diagnostics
from muhat.bayes.laplace import Laplace
from muhat.bayes.marginal import LOG_ZERO, Curve, Marginal, PriorCells
from muhat.bayes.marginalise import Marginalisation
from muhat.bayes.modes import fit_with_modes
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem
from muhat.bayes.sampler import Sampler
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.fitting.minimise import NEAREST, Minimum
from muhat.toys.seeds import generator_for

_CORE = 6.0  # the first run spans this many times the distance from the median to the bulk's end
_TILT = 4.0  # the chains visit a limit this much more often than it deserves, and its tail more
_SHORT_CORE, _HEAVY = 2.0, 1e-3  # the span if the posterior has this much beyond the usual one
_MAX_WINDOWS = 60
_SIGMAS_PER_WINDOW, _GROWTH_PER_WINDOW = 4.0, 5.0
# An umbrella spreads the draws far beyond each one's curve, which the nodes must still resolve.
_WINDOW_SPACING = 0.02
_SHARPEST_BEND = 2.0  # in ln L′, from one of an umbrella's pieces to the next


def sampler_for(
    problem: BayesProblem,
    prior: Prior,
    start: Floats,
    generator: np.random.Generator,
    far: Minimum | None = None,
) -> Sampler:
    """Chains under this prior for the parameter of interest, which start at its best fit.

    `far` is a point of the profile to which the prior gives weight. It may be in another basin.
    """
    problem = problem.under(prior)
    near = prior.within(prior.landmarks[1], prior.landmarks[-2]) if prior.landmarks else prior
    fit, modes = fit_with_modes(problem.under(near), start)
    if far is not None:
        start, held = fit.minimum.x.copy(), problem.fitting_region().fixing(problem.index)
        start[problem.index] = far.x[problem.index]
        nearest = problem.model.descend(start[None], problem.data[None], held, NEAREST)
        modes += [far.x] * bool(nearest.values[0] > far.value + 0.01)
    priors = {**problem.factors, problem.index: prior}
    return Sampler(problem.model, problem.data, problem.region, priors, fit, modes, generator)


def core_prior(
    prior: Prior, bulk: tuple[float, float, float], tilted: bool, span: float = _CORE
) -> Prior:
    """The prior over the range that one run can cover; if `tilted`, raised towards the limit."""
    low, centre, high = bulk
    prior = prior.within(centre - span * (centre - low), centre + span * (high - centre))
    if (
        prior.landmarks
        and not prior.lower <= prior.landmarks[1] < prior.landmarks[-2] <= prior.upper
    ):
        prior = replace(prior, landmarks=())
    return prior.times(partial(_tilt, centre, high - centre)) if tilted else prior


def _tilt(centre: float, distance: float, values: Floats) -> Floats:
    return np.log1p(_TILT * (np.maximum(values - centre, 0) / distance) ** 2)


def core_sampler(laplace: Laplace, prior: Prior, generator: np.random.Generator) -> Sampler:
    problem, index = laplace.problem, laplace.problem.index
    if prior.landmarks or not prior.lower <= laplace.centre <= prior.upper:
        return sampler_for(problem, prior, laplace.fit.minimum.x, generator)
    modes = [x for x in laplace.modes if prior.lower <= x[index] <= prior.upper]
    region, priors = problem.under(prior).region, {**problem.factors, index: prior}
    return Sampler(problem.model, problem.data, region, priors, laplace.fit, modes, generator)


def _sketch(laplace: Laplace, start: float, end: float) -> tuple[Floats, Floats]:
    """Some positions in a window, and the approximate ln L′ there."""
    positions = np.linspace(min(start, end), max(start, end), 9)
    return positions, np.array([laplace.log_at(position) for position in positions.tolist()])


def _umbrella(laplace: Laplace, start: float, end: float) -> Prior:
    positions, logs = _sketch(laplace, start, end)
    lower, upper = positions[[0, -1]].tolist()
    if logs.max() == LOG_ZERO:
        raise InferenceError(f"No fit succeeds between {lower:.4g} and {upper:.4g}.")
    bias = np.minimum(logs.max() - logs, 1e3)
    return Prior("umbrella", lower, upper, lambda values: np.interp(values, positions, bias))


def _log_masses(marginal: Marginal, overlap: Prior) -> Floats:
    cells = PriorCells(marginal.nodes, overlap, 100)
    return np.array([Curve(cells, logs).log_integral for logs in marginal.rows()])


def _heavy_tailed(laplace: Laplace, bulk: tuple[float, float, float]) -> bool:
    _, centre, high = bulk
    prior = laplace.problem.prior.within(-math.inf, centre + 1e3 * (high - centre))
    return bool(
        laplace.marginal.curve(prior).density.cdf(centre + _CORE * (high - centre)) < 1 - _HEAVY
    )


class UmbrellaSampling:
    """`marginal()` is the best L′ so far, continued by Laplace's approximation beyond the runs."""

    def __init__(self, laplace: Laplace, seed: int, level: float, tilted: bool) -> None:
        self.laplace, self.seed = laplace, seed
        self.bulk = laplace.bulk(laplace.marginal, level)
        # Chains stick in a heavy tail, which is therefore left to the windows.
        span = _SHORT_CORE if _heavy_tailed(laplace, self.bulk) else _CORE
        for _ in range(3):  # again if Laplace's approximation has misjudged the bulk
            prior = core_prior(laplace.problem.prior, self.bulk, tilted, span)
            sampler = core_sampler(laplace, prior, generator_for(seed, "chains"))
            self.core = Marginalisation(sampler, laplace.problem.index)
            self.core.begin()
            density = self.core.marginal().curve(laplace.problem.prior).density
            low, centre, high = density.quantiles([1 - level, 0.5, level]).tolist()
            self.bulk = low, centre, high
            wanted = laplace.problem.prior.within(
                1.4 * low - 0.4 * centre, 1.4 * high - 0.4 * centre
            )
            if prior.lower <= wanted.lower and wanted.upper <= prior.upper:
                break
        self.runs: dict[int, list[tuple[Marginalisation, Prior]]] = {-1: [], 1: []}

    def _edge(self, side: int) -> float:
        """How far the runs can be trusted."""
        if self.runs[side]:
            return float(self.runs[side][-1][0].nodes[-1 if side > 0 else 0])
        (low, centre, high), nodes = self.bulk, self.core.nodes
        end, prior = (high if side > 0 else low), self.laplace.problem.prior
        if abs((prior.upper if side > 0 else prior.lower) - end) < 1e-9 * abs(end):
            return end
        return float(np.clip(end + 0.3 * (end - centre), nodes[0], nodes[-1]))

    def sampled(self) -> Marginal:
        marginal = self.core.marginal()
        for side, runs in self.runs.items():
            for run, overlap in runs:
                other = run.marginal()
                shifts = _log_masses(marginal, overlap) - _log_masses(other, overlap)
                marginal = marginal.joined(other, shifts, (overlap.lower + overlap.upper) / 2, side)
        return marginal

    def marginal(self) -> Marginal:
        marginal, guess = self.sampled(), self.laplace.marginal
        for side in (-1, 1):
            seam = marginal.nodes[-1 if side > 0 else 0]
            if side * (guess.nodes[-1 if side > 0 else 0] - seam) > 1e-6 * abs(seam):
                edge = self._edge(side)
                heights = [np.interp(edge, marginal.nodes, logs) for logs in marginal.rows()]
                shifts = np.array(heights) - self.laplace.log_at(edge)
                marginal = marginal.joined(guess, np.minimum(shifts, -LOG_ZERO / 1e20), seam, side)
        return marginal

    def unsampled_mass(self, side: int, prior: Prior) -> float:
        """The posterior's share beyond the runs, by Laplace's approximation."""
        density = self.marginal().curve(prior).density
        below = float(density.cdf(self.sampled().nodes[-1 if side > 0 else 0]))
        return 1 - below if side > 0 else below

    def cover(self, position: float) -> None:
        """Add windows until L′ is well known at a position."""
        side = 1 if position > self.bulk[1] else -1
        fall = self.laplace.marginal.logs.max() - self.laplace.log_at(position)
        if (_MAX_WINDOWS * _SIGMAS_PER_WINDOW) ** 2 / 2 < fall < -LOG_ZERO / 2:
            raise InferenceError(
                f"The data exclude {self.laplace.problem.poi} = {position:g} by about "
                f"{math.sqrt(2 * fall):,.0f}σ (ln L′ falls by {fall:.2g}), which is farther than "
                "the sampler can follow."
            )
        while side * (position - self._edge(side)) > 0:
            if not self.runs[side] and self._core_knows(position):
                return
            self.add(side, position)

    def _core_knows(self, position: float) -> bool:
        marginal = self.core.marginal()
        if not marginal.nodes[0] <= position <= marginal.nodes[-1]:
            return False
        prior = self.core.sampler.priors[self.core.index]
        density = marginal.curve(prior).density
        return bool(density.pdf(position) * (self.bulk[2] - self.bulk[0]) > 0.02)

    def _next_range(self, side: int, last: float) -> tuple[float, float]:
        """From within the sampled part, to as far as one umbrella can cancel L′."""
        laplace, centre, edge = self.laplace, self.bulk[1], self._edge(side)
        previous = self.runs[side][-1][0].nodes if self.runs[side] else np.array([centre, edge])
        back = min(0.4 * np.ptp(previous), 0.5 * abs(edge - centre))
        length = min(_GROWTH_PER_WINDOW * abs(edge - centre), side * (last - edge))
        top, height = laplace.marginal.logs.max(), laplace.log_at(edge)
        allowed = (math.sqrt(2 * max(top - height, 0)) + _SIGMAS_PER_WINDOW) ** 2 / 2
        for _ in range(12):
            if top - laplace.log_at(edge + side * length) < allowed:
                break
            length *= 0.7
        start, end = (
            edge - side * back,
            last if length == side * (last - edge) else edge + side * length,
        )
        # L′ can plunge near zero, where the nuisance parameters no longer make up for the signal.
        for _ in range(2):
            logs = _sketch(laplace, start, end)[1]
            if logs.min() == LOG_ZERO or np.diff(logs, 2).min() > -_SHARPEST_BEND:
                break
            end = edge + 0.75 * (end - edge)
        return start, end

    def add(self, side: int, last: float) -> None:
        """One more window on this side, which ends at `last` at the latest."""
        laplace, edge = self.laplace, self._edge(side)
        if len(self.runs[side]) >= _MAX_WINDOWS:
            raise InferenceError(
                f"The sampler needs more than {_MAX_WINDOWS} windows to follow the posterior of "
                f"{laplace.problem.poi} out to {last:.4g}. Give the prior a narrower range."
            )
        start, end = self._next_range(side, last)
        prior = _umbrella(laplace, start, end)
        generator = generator_for(self.seed, "window", side, len(self.runs[side]))
        far = laplace.point_at(end) if laplace.log_at(end) > LOG_ZERO else None
        sampler = sampler_for(laplace.problem, prior, laplace.point_at(edge).x, generator, far)
        run = Marginalisation(sampler, laplace.problem.index, spacing=_WINDOW_SPACING)
        run.refine(lambda marginal: 0.0)
        overlap = prior.within(*sorted((start, edge)))
        for neighbour in (run, *(last_run for last_run, _ in self.runs[side][-1:])):
            values = neighbour.draws[:, :, run.index]
            if not ((values > overlap.lower) & (values < overlap.upper)).any():
                raise InferenceError(
                    f"Near {laplace.problem.poi} = {edge:.4g} the nuisance parameters move to "
                    "another branch, which the sampler cannot link to the first. Symmetrise the "
                    "same-sign variations that `muhat check` lists."
                )
        self.runs[side].append((run, overlap))

    def refine(self, shortfall: Callable[[Marginal], float]) -> Diagnostics:
        """Lengthen all runs together, until `shortfall` of the whole curve is at most 1."""
        runs = [run for side in self.runs.values() for run, _ in side]

        def together(_: Marginal) -> float:
            for run in runs:
                run.extend(max((self.core.count - run.count) // self.core.chunk, 0))
            return shortfall(self.marginal())

        diagnostics = self.core.refine(together)[1]
        return replace(diagnostics, draws=sum(run.count for run in (self.core, *runs)))
