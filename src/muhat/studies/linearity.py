"""Signal injection: how an estimate and its errors behave over pseudo-experiments."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from muhat.bayes.expected import Running, expected_outcomes
from muhat.bayes.interval import bayes_interval, interval_goal
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.problem import NamedPriors, pose
from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice, require_level
from muhat.core.files import PathLike
from muhat.core.fits import Region
from muhat.core.levels import ONE_SIGMA
from muhat.core.records import BAND, BAND_HEADER, band_cells
from muhat.core.result import UNEXPORTED, Result, Table, number, percent
from muhat.fitting.minimise import minimise
from muhat.model.model import Model
from muhat.studies.batch_errors import profile_intervals
from muhat.studies.estimate_belt import acceptance, inverted
from muhat.studies.injection import Injection
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.sources import FREQUENTIST, PRIOR_PREDICTIVE, Ensemble
from muhat.toys.weighted import require_few_failures

METHODS = ("fit", "bayes")
_DEFAULT_VALUES, _LEAST_TOYS = 11, 20


@dataclass(frozen=True)
class InjectedPoint:
    """The toys at one true value. `band` holds the estimate's quantiles from −2σ to +2σ.

    `median_error` is the Monte Carlo error of the median. `errors` are the median errors (down,
    up) that the toys quote, and `coverage` is the share whose ±1σ interval holds the truth.
    `at_bound` is the share of estimates at the lower bound. `accepted` is the belt's range of
    estimates. `estimates` and `pulls` have an entry for each toy.
    """

    injected: float
    band: tuple[float, ...]
    median_error: float
    errors: tuple[float, float]
    pull_mean: float
    pull_width: float
    coverage: float
    at_bound: float
    accepted: tuple[float, float]
    estimates: Floats = field(metadata=UNEXPORTED)
    pulls: Floats = field(metadata=UNEXPORTED)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Linearity(Result):
    """`estimate` is the observed one, and `low` and `high` its interval at `cl` from the belt.

    An end beyond the injected values is the parameter's bound there, which may be infinite.
    `toys` is the number at each value.
    """

    poi: str
    cl: float
    ensemble: str
    toys: int
    failed_fits: int
    points: tuple[InjectedPoint, ...]
    estimate: float
    low: float
    high: float
    bounds: Floats = field(metadata=UNEXPORTED)

    def interval(self, estimate: float) -> tuple[float, float]:
        """The Feldman-Cousins interval for any estimate."""
        return _interval(self.points, estimate, self.bounds)

    def tables(self) -> list[Table]:
        rows = [
            (number(p.injected), *band_cells(p.band), f"−{p.errors[0]:.3g} +{p.errors[1]:.3g}",
             f"{p.pull_mean:+.2f}", f"{p.pull_width:.2f}", f"{p.coverage:.1%}", f"{p.at_bound:.1%}")
            for p in self.points
        ]  # fmt: skip
        header = ("injected", *BAND_HEADER, "errors", "pull", "width", "covered", "at the bound")
        title = f"Estimates of {self.poi} ({self.method}; {self.toys:,} {self.ensemble} toys each)"
        found = number(self.estimate), f"[{number(self.low, 3)}, {number(self.high, 3)}]"
        belt = f"{percent(self.cl)} Feldman-Cousins interval from the belt"
        return [Table(title, header, rows), Table(belt, ("estimate", "interval"), [found])]


class _Toys(NamedTuple):
    """For each true value, rows (low, high, estimate)."""

    rows: list[Floats]
    observed: float
    floor: float
    seed: int | None
    warnings: tuple[str, ...]


def linearity(
    model: Model,
    injected: float | Iterable[float] | None = None,
    *,
    method: str = "fit",
    cl: float = ONE_SIGMA,
    poi: str | None = None,
    ensemble: str | None = None,
    nominal: bool = False,
    bounded: bool = True,
    prior: PriorLike = None,
    priors: NamedPriors = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Linearity:
    """Inject each true value into toys, and estimate it again with its errors.

    injected: by default 11 values that span ±3σ around the observed estimate.
    method: "fit" (profile errors; 1,000 toys) or "bayes" (the mode and shortest interval; 300).
    cl: of the belt. Errors and pulls are always at 1σ.
    ensemble: for "fit", "frequentist" (the default) or "prior-predictive", which "bayes" uses.
    nominal: draw at the nominal nuisance parameters, not at those fitted to the data.
    bounded: if false, a fit's estimate may be negative.
    """
    require_choice("method", method, METHODS)
    require_level(cl)
    bayesian = method == "bayes"
    usual = PRIOR_PREDICTIVE if bayesian else FREQUENTIST
    injection = Injection(model, poi, ensemble or usual, nominal)
    if bayesian and (injection.name != usual or nominal or not bounded):
        raise InputError("ensemble, nominal and bounded are options of the method 'fit'.")
    if not bayesian and (prior is not None or priors):
        raise InputError("Priors are options of the method 'bayes'.")
    toys = (300 if bayesian else 1000) if toys is None else toys
    if toys < _LEAST_TOYS:
        raise InputError(f"Bands need at least {_LEAST_TOYS} toys, not {toys}.")
    values = injection.values(injected, _DEFAULT_VALUES)
    running = Running(seed, toys, workers, executor, store)
    if bayesian:
        found = _bayesian_toys(injection, values, prior, priors, running)
    else:
        found = _fitted_toys(injection, values, bounded, running)
    kept = [rows[~np.isnan(rows).any(axis=1) & np.isfinite(rows[:, 2])] for rows in found.rows]
    require_few_failures(toys - min(map(len, kept)), toys)
    estimates = [rows[:, 2].copy() for rows in kept]
    at_bound = estimates[0] if values[0] == injection.bounds[0] else None
    points = tuple(
        _summary(value, rows, found.floor, acceptance(own, at_bound, found.floor, cl))
        for value, rows, own in zip(values.tolist(), kept, estimates, strict=True)
    )
    low, high = _interval(points, found.observed, injection.bounds)
    beyond = high >= values[-1] or (low <= values[0] and at_bound is None)
    note = "The interval reaches past the injected values. Widen them to find its ends."
    return Linearity(
        method=method, poi=injection.poi, cl=cl, ensemble=injection.name, toys=toys,
        failed_fits=sum(toys - len(rows) for rows in kept), points=points,
        estimate=found.observed, low=low, high=high, bounds=injection.bounds, seed=found.seed,
        warnings=tuple(dict.fromkeys([*model.warnings, *found.warnings, *[note] * int(beyond)])),
    )  # fmt: skip


def _interval(
    points: tuple[InjectedPoint, ...], estimate: float, bounds: Floats
) -> tuple[float, float]:
    injected, belt = np.array([p.injected for p in points]), np.array([p.accepted for p in points])
    return inverted(injected, belt, estimate, bounds)


def _summary(injected: float, rows: Floats, floor: float, accepted: Floats) -> InjectedPoint:
    """A pull uses the error that points towards the truth."""
    lows, highs, estimates = rows.T
    down, up = estimates - lows, highs - estimates
    errors = np.where(estimates < injected, up, down)
    pulls = (estimates - injected) / np.where(errors > 0, errors, np.inf)
    spread = 0.5 / np.sqrt(len(rows))
    around = np.quantile(estimates, [0.5 - spread, 0.5 + spread])
    return InjectedPoint(
        injected=injected,
        band=tuple(np.quantile(estimates, ndtr(BAND), method="inverted_cdf").tolist()),
        median_error=float(around[1] - around[0]) / 2,
        errors=(float(np.median(down)), float(np.median(up))),
        pull_mean=float(pulls.mean()),
        pull_width=float(pulls.std()),
        coverage=float(((lows <= injected) & (injected <= highs)).mean()),
        at_bound=float((estimates <= floor).mean()),
        accepted=(float(accepted[0]), float(accepted[1])),
        estimates=estimates,
        pulls=pulls,
    )


def _fitted_block(
    ensemble: Ensemble, region: Region, scale: float, generator: np.random.Generator, size: int
) -> Floats:
    starts, datasets = np.tile(ensemble.truth, (size, 1)), ensemble.draw(generator, size)
    return profile_intervals(ensemble.model, ensemble.index, region, starts, datasets, 1, scale)


def _fitted_toys(injection: Injection, values: Floats, bounded: bool, running: Running) -> _Toys:
    model, index, profile = injection.model, injection.index, injection.calculator.observed
    floor = injection.bounds[0] if bounded else -np.inf
    region, scale = injection.region.allowing(index, floor, injection.bounds[1]), profile.scale
    jobs = [
        Job(
            ("linearity", *injection.key, floor, value),
            partial(_fitted_block, injection.ensemble(value), region, scale),
            min(block_size(model), 250),
        )
        for value in values.tolist()
    ]
    with Runner(
        model, seed=running.seed, workers=running.workers, executor=running.executor,
        store=running.store,
    ) as runner:  # fmt: skip
        rows = runner.run_all((job, running.toys or 0) for job in jobs)
    observed = minimise(model, profile.best.x, model.data, region).x[index]
    return _Toys(rows, float(observed), float(floor), runner.seed, ())


def _bayesian_toys(
    injection: Injection, values: Floats, prior: PriorLike, priors: NamedPriors, running: Running
) -> _Toys:
    model, poi = injection.model, injection.poi
    problem, goal = pose(model, poi, prior, priors), interval_goal(ONE_SIGMA, False, 0.01)
    rows, notes = [], []
    for value in values.tolist():
        outcomes = expected_outcomes(problem, goal, "linearity", value, value, None, running)
        running = running._replace(seed=outcomes.seed)
        rows.append(outcomes.values)
        notes += [note for note in outcomes.notes if "Free factors" not in note]
    observed = bayes_interval(
        model, cl=ONE_SIGMA, poi=poi, prior=prior, priors=priors, seed=running.seed
    )
    return _Toys(rows, observed.estimate, problem.prior.lower, running.seed, tuple(notes))
