"""How often a method's interval or limit holds the true value."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
from scipy import special

from muhat.bayes.integrate import QUADRATURE
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice, require_level
from muhat.core.files import PathLike
from muhat.core.levels import ONE_SIGMA
from muhat.core.result import UNEXPORTED, Result, Table, number, percent
from muhat.methods import interval, limit
from muhat.model.model import Model
from muhat.studies.injection import Injection
from muhat.studies.repeats import options_digest
from muhat.toys.blocks import Job, Runner
from muhat.toys.sources import FREQUENTIST, Ensemble

_VERBS: dict[str, tuple[Callable[..., Any], dict[str, str], float]] = {
    "interval": (interval.interval, interval.METHODS, ONE_SIGMA),
    "limit": (limit.limit, limit.METHODS, 0.95),
}
_DEFAULT_VALUES, _BLOCK, _REMEMBERED = 5, 25, 10_000
_SUSPECT = 0.00135  # a shortfall this unlikely, 3σ, is reported


@dataclass(frozen=True)
class CoveragePoint:
    """The toys at one true value. `coverage` is among those with a result; `failed` had none.

    `below` and `above` are the shares whose whole interval lies on that side of the truth.
    `undercovers` is true if the coverage is short of the level by over three standard errors.
    `ends` has a row (low, high) for each toy; an upper limit starts at −∞.
    """

    true: float
    coverage: float
    mc_error: float
    below: float
    above: float
    failed: int
    undercovers: bool
    ends: Floats = field(metadata=UNEXPORTED)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Coverage(Result):
    """`kind` is "interval" or "limit", and `toys` is the number at each true value."""

    poi: str
    kind: str
    cl: float
    ensemble: str
    toys: int
    points: tuple[CoveragePoint, ...]

    def tables(self) -> list[Table]:
        rows = [
            (number(p.true), f"{p.coverage:.1%} ± {p.mc_error:.1%}", f"{p.below:.1%}",
             f"{p.above:.1%}", str(p.failed), "undercovers" * p.undercovers)
            for p in self.points
        ]  # fmt: skip
        title = (
            f"Coverage of the {percent(self.cl)} {self.kind} for {self.poi} "
            f"({self.method}; {self.toys:,} {self.ensemble} toys each)"
        )
        return [Table(title, ("true", "coverage", "too low", "too high", "failed", ""), rows)]


@dataclass(frozen=True)
class _Trial:
    """Applies the method to toys. Counts repeat, so results without random error are kept."""

    method: str | Callable[[Model], Any]
    kind: str
    options: dict[str, Any]
    known: dict[bytes, Floats] = field(default_factory=dict)

    def segments(self, model: Model, data: Floats, seed: int) -> Floats:
        if (key := data.tobytes()) in self.known:
            return self.known[key]
        toy = model.with_data(data)
        if callable(self.method):
            found = self.method(toy)
        else:
            verb = _VERBS[self.kind][0]
            found = verb(toy, method=self.method, seed=seed, workers=1, **self.options)
        segments = _segments_of(found)
        exact = (
            getattr(found, "mc_error", 1) == 0 or getattr(found, "calculation", "") == QUADRATURE
        )
        if exact and len(self.known) < _REMEMBERED:
            self.known[key] = segments
        return segments

    def block(self, ensemble: Ensemble, generator: np.random.Generator, size: int) -> Floats:
        """Rows (low, high, whether the truth is held); NaN where the method refuses."""
        true, rows = ensemble.truth[ensemble.index], np.full((size, 3), np.nan)
        datasets, seeds = ensemble.draw(generator, size), generator.integers(2**32, size=size)
        for row, data, seed in zip(rows, datasets, seeds.tolist(), strict=True):
            try:
                lows, highs = self.segments(ensemble.model, data, seed).T
            except InferenceError:
                continue
            covers = ((lows <= true) & (true <= highs)).any()
            row[:] = lows.min(initial=np.inf), highs.max(initial=-np.inf), covers
        return rows


def _segments_of(found: Any) -> Floats:
    if isinstance(found, Result):
        found = getattr(found, "segments", None) if hasattr(found, "low") else found
    try:
        ends = (-math.inf, found.observed) if hasattr(found, "observed") else found
        return np.array(ends, dtype=float).reshape(-1, 2)
    except (TypeError, ValueError):
        raise InputError("The method must give an interval, a limit or (low, high).") from None


def coverage(
    model: Model,
    true: float | Iterable[float] | None = None,
    *,
    method: str | Callable[[Model], Any] = "profile",
    kind: str | None = None,
    cl: float | None = None,
    poi: str | None = None,
    ensemble: str = FREQUENTIST,
    nominal: bool = False,
    options: dict[str, Any] | None = None,
    toys: int = 1000,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Coverage:
    """Apply a method to toys, exactly as to real data, and count how often it holds the truth.

    true: by default 5 values that span ±3σ around the observed estimate.
    method: a method of `interval` or `limit`, or a function of a model that returns such a result
        or (low, high).
    kind: "interval" or "limit", for a name that both have. The default is the interval.
    cl: by default that of the verb, 68.27% or 95%.
    nominal: draw at the nominal nuisance parameters, not at those fitted to the data.
    options: for the method, such as {"prior": "uniform:0:10"}.
    """
    kind = kind or ("interval" if callable(method) or method in interval.METHODS else "limit")
    require_choice("kind", kind, _VERBS)
    verb, methods, usual_level = _VERBS[kind]
    require_level(cl := usual_level if cl is None else cl)
    if not callable(method):
        require_choice(f"{kind} method", method, methods)
    elif store is not None or options:
        raise InputError("A function as the method takes neither a store nor options.")
    ours = {"model", "method", "cl", "poi", "seed", "workers", "executor", "store", "shard"}
    for option in options or {}:
        require_choice("option", option, [p for p in signature(verb).parameters if p not in ours])
    injection = Injection(model, poi, ensemble, nominal)
    values = injection.values(true, _DEFAULT_VALUES).tolist()
    # The expected band plays no part, and can be most of the work.
    settings = {"expected": False, **(options or {}), "cl": cl, "poi": injection.poi}
    trial, name = _Trial(method, kind, settings), getattr(method, "__name__", str(method))
    key = ("coverage", *injection.key, kind, name, options_digest(settings))
    jobs = [
        Job((*key, value), partial(trial.block, injection.ensemble(value)), _BLOCK)
        for value in values
    ]
    with Runner(model, seed=seed, workers=workers, executor=executor, store=store) as runner:
        found = runner.run_all((job, toys) for job in jobs)
    points = tuple(_summary(value, rows, cl) for value, rows in zip(values, found, strict=True))
    failed = sum(point.failed for point in points)
    note = f"The method gave no result for {failed:,} toys, which the coverage leaves out."
    return Coverage(
        method=name, poi=injection.poi, kind=kind, cl=cl, ensemble=injection.name, toys=toys,
        points=points, seed=runner.seed, warnings=(*model.warnings, *[note] * (failed > 0)),
    )  # fmt: skip


def _summary(true: float, rows: Floats, cl: float) -> CoveragePoint:
    kept = rows[~np.isnan(rows[:, 2])]
    if not (count := len(kept)):
        raise InferenceError(
            f"The method gave no result for any toy at {true:g}. Try it on the data to see why."
        )
    covered = int(kept[:, 2].sum())
    # Wilson's error, which does not vanish when every toy is covered.
    error = math.sqrt(covered * (count - covered) / count + 0.25) / (count + 1)
    return CoveragePoint(
        true=true,
        coverage=covered / count,
        mc_error=error,
        below=float((kept[:, 1] < true).mean()),
        above=float((kept[:, 0] > true).mean()),
        failed=len(rows) - count,
        undercovers=bool(special.bdtr(covered, count, cl) < _SUSPECT),
        ends=kept[:, :2],
    )
