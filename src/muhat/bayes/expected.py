"""Repeat a Bayesian calculation on prior-predictive pseudo-experiments."""

import hashlib
import math
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from numbers import Real
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from muhat.bayes.integrate import (
    NEAR_CUTOFF,
    QUADRATURE,
    SAMPLER,
    CutoffSensitive,
    Goal,
    cut,
    if_precise,
    integrate,
    settled_bulk,
)
from muhat.bayes.marginalise import Marginalisation
from muhat.bayes.problem import BayesProblem
from muhat.bayes.sampler import Sampler, Tuning
from muhat.bayes.umbrella_sampling import core_prior, sampler_for
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.files import PathLike
from muhat.core.records import BAND
from muhat.fitting.best import best_fit
from muhat.toys.blocks import Job, Runner

_DEFAULT_TOYS = (500, 1000, 2000, 4000)  # the first that gives a precise band
_BLOCK = 25
_INNER_PRECISION = 0.04
_SHORTEST = 32
_SHORT_RUNS = (1, 1, 2, 4, 8)  # chunks of draws added to a toy's chains before the full calculation
_MAX_FAILED_SHARE = 0.02
_SHARES = np.array([NormalDist().cdf(sigmas) for sigmas in BAND])


class Running(NamedTuple):
    """How pseudo-experiments are run."""

    seed: int | None
    toys: int | None
    workers: int | None
    executor: Executor | None
    store: PathLike | None

    def runner(self, problem: BayesProblem) -> Runner:
        return Runner(
            problem.model, seed=self.seed, workers=self.workers, executor=self.executor,
            store=self.store, label="pseudo-experiments",
        )  # fmt: skip


class Outcomes(NamedTuple):
    """A row of the goal's summary for each pseudo-experiment, and the band of their lengths."""

    values: Floats
    band: tuple[float, ...]
    band_errors: tuple[float, ...]
    seed: int
    notes: tuple[str, ...]

    @property
    def is_rough(self) -> bool:
        return any(map(math.isnan, map(if_precise, self.band, self.band_errors)))


@dataclass(frozen=True)
class Experiments:
    """A block's task. Each row is a summary, and then its relative Monte Carlo error."""

    problem: BayesProblem
    goal: Goal
    truth: Floats
    calculation: str | None
    typical: tuple[float, float, float] | None  # the bulk on Asimov data, if short chains will do
    columns: int
    length: int  # of a short chain
    known: dict[bytes, Floats] = field(default_factory=dict)

    def __call__(self, generator: np.random.Generator, count: int) -> Floats:
        points = self._points(generator, count)
        datasets = self.problem.model.draw(points, generator, auxiliary=False)
        quick = None if self.typical is None else self._tuned(self.typical, generator)
        rows = []
        for point, data in zip(points, datasets, strict=True):
            row = None
            if quick is not None:
                with suppress(InferenceError):
                    row = self._by_short_chains(*quick, point, data)
            rows.append(self._in_full(data, generator) if row is None else row)
        return np.array(rows)

    def _points(self, generator: np.random.Generator, count: int) -> Floats:
        problem = self.problem
        free = problem.region.fixing(problem.index).free
        free[list(problem.chosen)] = False
        points = problem.model.draw_nuisances(self.truth, free, count, generator)
        for p, prior in problem.chosen.items():
            if prior.proper:
                points[:, p] = prior.table[0].quantiles(generator.random(count))
        return points

    def _tuned(
        self, typical: tuple[float, float, float], generator: np.random.Generator
    ) -> tuple[Sampler, Tuning]:
        low, centre, high = typical
        wide = centre - 4 * (centre - low), centre, centre + 4 * (high - centre)
        asimov = replace(self.problem, data=self.problem.model.asimov(self.truth))
        sampler = sampler_for(asimov, core_prior(asimov.prior, wide, False), self.truth, generator)
        sampler.warm_up()
        return sampler, sampler.tuning()

    def _by_short_chains(
        self, sampler: Sampler, tuning: Tuning, point: Floats, data: Floats
    ) -> Floats | None:
        """None if the chains stay imprecise or come near the end of their range."""
        problem, goal = self.problem, self.goal
        warm = sampler.adapt_to(data, point, tuning)
        sampler.run(self.length // 2 - _SHORTEST // 2)
        run = Marginalisation(sampler, problem.index, warm, self.length)
        for chunks in _SHORT_RUNS:
            run.extend(chunks)
            marginal = replace(run.marginal(), cells=400)
            marginal = marginal.smoothed() if goal.smooth else marginal
            density = marginal.curve(problem.prior).density
            low, centre, high = density.quantiles([1 - goal.level, 0.5, goal.level]).tolist()
            needed = problem.prior.within(3 * low - 2 * centre, 3 * high - 2 * centre)
            if needed.lower < marginal.nodes[0] or needed.upper > marginal.nodes[-1]:
                return None
            prior = cut(problem.prior, (low, centre, high), NEAR_CUTOFF)
            values, errors = marginal.estimate(prior, goal.summary)
            if (error := errors[:2].max() / goal.yardstick(values)) < goal.precision:
                return np.append(values, error)
        return None

    def _in_full(self, data: Floats, generator: np.random.Generator) -> Floats:
        """Infinite where the result is cutoff-sensitive, and NaN where the calculation fails."""
        seed = int(generator.integers(2**32))
        if (key := data.tobytes()) in self.known:
            return self.known[key]
        try:
            integral = integrate(
                replace(self.problem, data=data), self.goal, self.calculation, seed
            )
        except InferenceError as error:
            return np.full(self.columns, np.inf if isinstance(error, CutoffSensitive) else np.nan)
        values, errors = integral.estimate(self.goal.summary)
        row = np.append(values, errors[:2].max() / self.goal.yardstick(values))
        if integral.calculation == QUADRATURE:
            self.known[key] = row
        return row


def truth_for(
    problem: BayesProblem, signal: float, fitted_at: float
) -> tuple[Floats, tuple[str, ...]]:
    """Constrained parameters at their nominal values, and free ones from a fit to the data."""
    model, parameters = problem.model, problem.model.parameters
    start = np.clip(parameters.start, *problem.region.bounds)
    start[problem.index] = fitted_at
    loose = [p for p in problem.nuisances if parameters.flat[p].constraint is None]
    loose = [p for p in loose if not (p in problem.chosen and problem.chosen[p].proper)]
    truth, notes = start.copy(), []
    if loose:
        fit = best_fit(model, start, problem.data, problem.fitting_region().fixing(problem.index))
        truth[loose] = fit.minimum.x[loose]
        names = ", ".join(parameters.labels[p] for p in loose[:6]) + "…" * (len(loose) > 6)
        source = (
            "background-only fit" if fitted_at == 0 else f"fit at {problem.poi} = {fitted_at:g}"
        )
        notes.append(
            f"Free factors ({names}) have no proper prior, so the pseudo-experiments take them "
            f"from the {source} to the data."
        )
    truth[problem.index] = signal
    return truth, tuple(notes)


def _fingerprint(problem: BayesProblem) -> str:
    """Tells stored results under different priors apart, even if those share a name."""
    digest = hashlib.sha256()
    places = np.append(np.geomspace(1e-9, 1e9, 1001), np.linspace(-10, 10, 1001))
    for p, prior in sorted({**problem.chosen, problem.index: problem.prior}.items()):
        digest.update(repr((p, prior.name, prior.lower, prior.upper)).encode())
        digest.update(prior.log_density(np.append(places, prior.landmarks)).astype("f4").tobytes())
    return digest.hexdigest()[:16]


def band_of(lengths: Floats, noise: Floats) -> tuple[Floats, Floats]:
    """Quantiles at −2σ to +2σ, shrunk to undo each length's relative noise, and their errors."""
    logs, finite = np.log(lengths), np.isfinite(lengths)
    if (blur := np.mean(noise[finite] ** 2)) > 0:
        mean, variance = logs[finite].mean(), logs[finite].var()
        logs[finite] = mean + (logs[finite] - mean) * math.sqrt(max(1 - blur / (variance or 1), 0))
    spread = np.sqrt(_SHARES * (1 - _SHARES) / len(lengths))
    shares = np.clip([_SHARES - spread, _SHARES, _SHARES + spread], 0, 1)
    below, band, above = np.exp(np.quantile(logs, shares, method="inverted_cdf"))
    with np.errstate(invalid="ignore"):
        return band, (above - below) / 2


def plan(problem: BayesProblem, goal: Goal, truth: Floats, calculation: str | None) -> Experiments:
    """Try the Asimov data, to see whether there is a result and what it takes."""
    model = problem.model
    try:
        typical = integrate(replace(problem, data=model.asimov(truth)), goal, calculation, 0)
    except CutoffSensitive as error:
        raise CutoffSensitive(f"For the expected result: {error}") from None
    # Quadrature pays where outcomes repeat, as in a single count, or where there is little to do.
    single = len(problem.data) - len(model.parameters) == 1
    exact = calculation == QUADRATURE or single or len(problem.nuisances) <= 1
    bulk = None
    if not (exact and typical.calculation == QUADRATURE):
        calculation, laplace = SAMPLER, typical.laplace
        bulk = settled_bulk(
            typical.marginal, problem.prior, laplace.bulk(typical.marginal, goal.level), goal.level
        )
        beyond = 1 - typical.curve().density.cdf(bulk[1] + 20 * (bulk[2] - bulk[1]))
        # Short chains would stay where they start on a ridge, and would miss a heavy tail.
        on_ridge = typical.umbrellas is not None and typical.umbrellas.core.on_ridge
        bulk = None if on_ridge or beyond >= 0.02 * (1 - goal.level) else bulk
    checks, columns = typical.diagnostics, len(typical.estimate(goal.summary)[0]) + 1
    slowness = 1.0 if checks is None else checks.draws / checks.effective_size
    length = _SHORTEST * min(math.ceil(slowness / 2), 16)
    return Experiments(problem, goal, truth, calculation, bulk, columns, length)


def expected_outcomes(
    problem: BayesProblem,
    goal: Goal,
    purpose: str,
    signal: float,
    fitted_at: float,
    calculation: str | None,
    running: Running,
) -> Outcomes:
    """`purpose` names the goal in a store. Free factors come from the fit at `fitted_at`."""
    if not (isinstance(signal, Real) and math.isfinite(signal)):
        raise InputError(f"signal must be a finite number, not {signal!r}.")
    if problem.linear and signal < min(problem.prior.lower, 0):
        raise InputError(f"The injected signal must be 0 or more, not {signal}.")
    truth, notes = truth_for(problem, signal, fitted_at)
    with running.runner(problem) as runner:
        task = plan(problem, goal._replace(precision=_INNER_PRECISION), truth, calculation)
        key = (purpose, problem.poi, _fingerprint(problem), str(calculation), float(signal))
        counts = _DEFAULT_TOYS if running.toys is None else (running.toys,)
        for toys in counts:
            outcomes = _outcomes(runner.run(Job(key, task, _BLOCK), toys), runner.seed, notes)
            if not outcomes.is_rough:
                break
    return outcomes


def _outcomes(rows: Floats, seed: int, notes: tuple[str, ...]) -> Outcomes:
    failed, unbounded, toys = np.isnan(rows[:, 1]), np.isinf(rows[:, 1]), len(rows)
    if failed.mean() > _MAX_FAILED_SHARE or (failed | unbounded).all():
        count = (failed | unbounded).sum()
        raise InferenceError(f"There is no result for {count} of {toys} pseudo-experiments.")
    if failed.any():
        notes += (f"The calculation failed on {failed.sum()} of {toys} pseudo-experiments.",)
    if unbounded.any():
        notes += (
            f"{unbounded.sum()} of {toys} pseudo-experiments are cutoff-sensitive, and count as "
            "infinite.",
        )
    rows = rows[~failed]
    lengths = np.subtract(rows[:, 1], rows[:, 0], out=rows[:, 1].copy(), where=~unbounded[~failed])
    band, errors = band_of(lengths, rows[:, -1])
    return Outcomes(rows[:, :-1], tuple(band.tolist()), tuple(errors.tolist()), seed, notes)
