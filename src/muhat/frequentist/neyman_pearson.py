"""The size and power of the likelihood-ratio test between two hypotheses."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.files import PathLike
from muhat.core.fits import Region
from muhat.core.parameters import Values
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.exact.arguments import require_number
from muhat.exact.normal import p_to_z, z_to_p
from muhat.fitting.best import best_fit, poi_index
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT
from muhat.frequentist.records import Basis
from muhat.model.model import Model
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.executors import require_toys
from muhat.toys.mixture import Mixture
from muhat.toys.sources import FREQUENTIST, Ensemble
from muhat.toys.weighted import TIE, Tail, failure_warnings, tail_of

MAX_SIGMAS = 8.0
_LEAST_TAIL_TOYS = 25


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Power(Basis, Result):
    """The test that rejects the null if T = 2 ln(L₁/L₀) is at least `critical_value`.

    `mc_error` is that of `power`. `p_value` is P(T ≥ observed | null), and `p_alternative` is
    P(T ≤ observed | alternative); each is None where the toys do not reach that far.
    `sizes` and `powers` trace all the tests, at the critical values in `thresholds`.
    """

    size: float
    size_error: float
    power: float
    mc_error: float
    critical_value: float
    observed_statistic: float
    rejected: bool
    p_value: float | None
    p_alternative: float | None
    thresholds: Floats = field(metadata=UNEXPORTED)
    sizes: Floats = field(metadata=UNEXPORTED)
    powers: Floats = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        size, power = with_error(self.size, self.size_error), with_error(self.power, self.mc_error)
        test = (f"T ≥ {number(self.critical_value)}", size, power, self.basis())
        tails = number(self.p_value, 3), number(self.p_alternative, 3)
        data = (number(self.observed_statistic), *tails, "yes" if self.rejected else "no")
        return [
            Table("Test with T = 2 ln(L₁/L₀)", ("rejects if", "size", "power", "basis"), [test]),
            Table("Observed", ("T", "p (null)", "p (alternative)", "null rejected"), [data]),
        ]


class _Hypothesis(NamedTuple):
    """Some parameters held, and the others at their fit to the observed data."""

    model: Model
    region: Region
    truth: Floats

    def heights(self, datasets: Floats) -> Floats:
        starts = np.tile(self.truth, (len(datasets), 1))
        fits = minimise_each(self.model, starts, datasets, self.region, TOY_EFFORT)
        return np.where(fits.converged, fits.values, np.nan)

    @property
    def key(self) -> str:
        held = np.flatnonzero(~self.region.free)
        return ",".join(f"{i}={self.truth[i].hex()}" for i in held)


def _hypothesis(model: Model, values: float | Values, poi: str | None) -> _Hypothesis:
    if isinstance(values, Real):
        values = {model.parameters.labels[poi_index(model, poi)]: float(values)}
    if not isinstance(values, Mapping):
        raise InputError(f"A hypothesis is a number, or values by name, not {values!r}.")
    region = model.region()
    for name in values:
        region = region.fixing(model.parameters.where(name))
    start = model.parameters.vector(values)
    return _Hypothesis(model, region, best_fit(model, start, model.data, region).minimum.x)


def _ratios(null: _Hypothesis, alternative: _Hypothesis, datasets: Floats) -> Floats:
    return 2 * (null.heights(datasets) - alternative.heights(datasets))


def _toy_block(
    null: _Hypothesis,
    alternative: _Hypothesis,
    mixture: Mixture,
    generator: np.random.Generator,
    size: int,
) -> Floats:
    datasets, log_weights = mixture.draw(generator, size)
    return np.column_stack([_ratios(null, alternative, datasets), np.exp(log_weights[:, :2])])


def _mixture(null: _Hypothesis, alternative: _Hypothesis, z: float) -> Mixture:
    """Both hypotheses, and the points on the line through them about z/2 and z from the null."""
    model, shares = null.model, np.geomspace(1e-3, 1e3, 76)[:, None]
    line = null.truth + shares * (alternative.truth - null.truth)
    ends = np.array([null.truth, alternative.truth])
    lower, upper = model.region().bounds
    line = np.clip(line, np.minimum(lower, ends.min(axis=0)), np.maximum(upper, ends.max(axis=0)))
    line = line[np.isfinite(model.evaluate_each(line, model.data[None])[0])]

    def separation(x: Floats) -> float:
        data = model.asimov(x)
        return math.sqrt(2 * abs(model.evaluate(null.truth, data)[0] - model.evaluate(x, data)[0]))

    separations = np.array([separation(x) for x in line])
    nearest = [np.nanargmin(np.abs(separations - aim)) for aim in (z / 2, z)]
    return Mixture(Ensemble(FREQUENTIST, model, 0, null.truth), np.vstack([ends, line[nearest]]))


def power(
    model: Model,
    *,
    null: float | Values = 0.0,
    alternative: float | Values = 1.0,
    size: float | None = None,
    z: float | None = None,
    poi: str | None = None,
    toys: int = 10_000,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Power:
    """The likelihood-ratio test with at most this `size` (default 0.05), or Φ(−z), and its power.

    A hypothesis is a value of the parameter of interest, or several values by name. Whatever it
    does not name is fitted, to the observed data for drawing toys and then to each toy.
    """
    require_toys(toys)
    size = _size(size, z)
    first, second = (_hypothesis(model, values, poi) for values in (null, alternative))
    if np.array_equal(first.truth, second.truth):
        raise InputError("The two hypotheses are the same.")
    task = partial(_toy_block, first, second, _mixture(first, second, p_to_z(size)))
    with Runner(model, seed=seed, workers=workers, executor=executor, store=store) as runner:
        job = Job(("power", first.key, second.key, size), task, block_size(model))
        rows = runner.run(job, 2 * toys)
    values, null_weights, other_weights = rows.T
    thresholds, sizes, powers = _curve(rows[~np.isnan(values)])
    critical = float(thresholds[sizes <= size].min(initial=math.inf))
    under_null = _reached(values, critical, null_weights)
    if under_null is None:
        raise InferenceError(
            "Too few toys reach a test of this size. Ask for more toys, or for a larger size."
        )
    observed = float(_ratios(first, second, model.data[None])[0])
    tails = _reached(values, observed, null_weights), _reached(-values, -observed, other_weights)
    found, failed = tail_of(values, critical, other_weights), int(np.isnan(values).sum())
    return Power(
        method="toys",
        size=under_null.probability,
        size_error=under_null.error,
        power=found.probability,
        mc_error=math.hypot(found.error, _drift(sizes, powers, size, under_null)),
        critical_value=critical,
        observed_statistic=observed,
        rejected=observed >= critical - TIE,
        p_value=tails[0].probability if tails[0] else None,
        p_alternative=tails[1].probability if tails[1] else None,
        thresholds=thresholds,
        sizes=sizes,
        powers=powers,
        statistic="likelihood ratio",
        ensemble=FREQUENTIST,
        toys=len(rows),
        failed_fits=failed,
        seed=runner.seed,
        warnings=(*model.warnings, *failure_warnings(failed, len(rows))),
    )


def _size(size: float | None, z: float | None) -> float:
    if z is not None:
        if size is not None:
            raise InputError("Give either size or z, not both.")
        require_number("z", z, 0, MAX_SIGMAS)
        return z_to_p(z)
    size = 0.05 if size is None else size
    require_number("The size", size, z_to_p(MAX_SIGMAS), 0.5)
    return size


def _curve(rows: Floats) -> tuple[Floats, Floats, Floats]:
    """Each toy's statistic, in order, and the size and the power of a cut there."""
    rows = rows[np.argsort(rows[:, 0])]
    above = np.cumsum(rows[::-1, 1:], axis=0)[::-1]
    sizes, powers = (above[np.searchsorted(rows[:, 0], rows[:, 0] - TIE)] / above[0]).T
    return rows[:, 0], sizes, powers


def _reached(values: Floats, threshold: float, weights: Floats) -> Tail | None:
    """The tail, if enough toys carry it."""
    tail = tail_of(values, threshold, weights)
    return tail if tail.error * math.sqrt(_LEAST_TAIL_TOYS) < tail.probability else None


def _drift(sizes: Floats, powers: Floats, size: float, found: Tail) -> float:
    """How much the power moves with the error on the size, through the critical value."""
    low, high = (powers[sizes <= size + k * found.error].max(initial=0) for k in (-1, 1))
    return float(high - low) / 2
