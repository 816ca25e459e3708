"""The look-elsewhere effect: how often the background gives such an excess anywhere in a scan."""

import hashlib
import math
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.files import PathLike
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.frequentist.records import Basis, Significance
from muhat.methods.significance import significance
from muhat.studies.scan import with_hypotheses
from muhat.studies.shared_toys import SharedToys
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.sources import FREQUENTIST
from muhat.toys.store import origin_of
from muhat.toys.weighted import TIE, tail_of

METHODS = ("auto", "toys", "upcrossings")
_ENOUGH = 25  # toys beyond the observed excess, for their count to be the better estimate
_SAME_Z = 0.05
_FIRST_TOYS, _MOST_TOYS = 1000, 64_000


def global_p_value(statistic: float, *, upcrossings: float, level: float, sides: int = 1) -> float:
    """p ≤ p_local + N·exp(−(q − level)/2), for a mean of N upcrossings of `level` by the statistic.

    Gross and Vitells, arXiv:1005.1891. `sides` is 1 for q₀, and 2 for a χ² statistic.
    """
    if not (
        statistic >= 0 and 0 <= upcrossings < math.inf and 0 <= level < 1e3 and sides in (1, 2)
    ):
        raise InputError(
            "The statistic, upcrossings and level must be 0 or more, and sides 1 or 2."
        )
    local = sides * float(ndtr(-math.sqrt(statistic)))
    return min(local + upcrossings * math.exp((level - statistic) / 2), 1.0)


def count_upcrossings(curves: Floats, level: float) -> Floats:
    """How often each row rises through a level."""
    above = curves > level
    counts: Floats = (above[:, 1:] & ~above[:, :-1]).sum(axis=1, dtype=float)
    return counts


@dataclass(frozen=True)
class GlobalEstimate:
    p_value: float
    mc_error: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class LookElsewhere(Basis, Result):
    """`p_value`, `z` and `mc_error` (of the p-value) are global, for the excess at `best`.

    The local numbers are those of `significance` there.
    `local_statistics` are the observed q₀ at the points `names`, whose `values` go with `labels`.
    `upcrossings` is the toys' mean count at q₀ = `level`; it and `by_upcrossings` are None unless
    the scan has one axis. `toy_maxima` are the largest q₀ of each toy.
    """

    labels: tuple[str, ...]
    names: tuple[str, ...]
    values: tuple[tuple[Any, ...], ...]
    local_statistics: Floats
    best: str
    local_z: float
    local_p_value: float
    local_method: str
    z: float
    p_value: float
    mc_error: float
    trial_factor: float
    by_toys: GlobalEstimate
    by_upcrossings: GlobalEstimate | None
    upcrossings: float | None
    level: float
    toy_maxima: Floats = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        counted = self.by_toys
        rows = [
            ("local", number(self.local_p_value), number(self.local_z, 4), self.local_method),
            (f"global ({self.method})", with_error(self.p_value, self.mc_error), number(self.z, 4),
             f"trial factor {number(self.trial_factor, 3)}"),
            ("  by toys", with_error(counted.p_value, counted.mc_error), "", self.basis()),
        ]  # fmt: skip
        if bound := self.by_upcrossings:
            basis = f"{number(self.upcrossings, 3)} upcrossings of {self.level:g}"
            rows.append(("  by upcrossings", with_error(bound.p_value, bound.mc_error), "", basis))
        return [Table(f"The largest excess, at {self.best}", ("", "p-value", "Z", "basis"), rows)]


def _local_error(local: Significance) -> float:
    """The relative Monte Carlo error of the local p-value."""
    return math.hypot(local.z, 0.8) * local.mc_error if local.mc_error else 0.0


def _each_alone(points: int, local: Significance) -> GlobalEstimate:
    p_value = min(points * local.p_value, 1.0)
    return GlobalEstimate(p_value, p_value * _local_error(local))


def _by_upcrossings(
    curves: Floats, local: Significance, level: float
) -> tuple[GlobalEstimate, float]:
    """The bound, which is at most that of independent points, and the mean count."""
    counts = count_upcrossings(curves, level)
    mean, error = float(counts.mean()), float(counts.std()) / math.sqrt(len(counts))
    p_value, higher = (
        global_p_value(local.z**2, upcrossings=n, level=level) for n in (mean, mean + error)
    )
    bound = GlobalEstimate(p_value, math.hypot(higher - p_value, p_value * _local_error(local)))
    return min(bound, _each_alone(curves.shape[1], local), key=lambda e: e.p_value), mean


def _is_coarse(curves: Floats, level: float) -> bool:
    """Whether every other point alone would miss a good share of the upcrossings."""
    every, half = (count_upcrossings(curves[:, ::step], level).mean() for step in (1, 2))
    return bool(half < 0.8 * every)


def look_elsewhere(
    source: Any,
    over: Any = None,
    *,
    method: str = "auto",
    poi: str | None = None,
    toys: int | None = None,
    level: float = 0.5,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    **options: Any,
) -> LookElsewhere:
    """The global p-value of a scan's largest excess. Each toy is fitted at every point.

    source, over and the other options: see `hypotheses`.
    method: "toys", "upcrossings", or "auto", which counts the toys if enough reach the excess.
        Otherwise it extrapolates by upcrossings or, off a line, takes the points as independent.
    toys: by default 1,000, and up to 64,000 while a count of toys is needed but imprecise.
    level: the value of q₀ at which upcrossings are counted.
    """
    require_choice("method", method, METHODS)
    if not 0 < level < 1e3:
        raise InputError(f"The level must be a positive value of q0, not {level}.")
    found, others = with_hypotheses(source, over, options)
    for name in others:
        require_choice("option", name, ())
    if method == "upcrossings":
        found.positions()
    shared = SharedToys(found, poi)
    observed = shared.observed()
    place, top = int(observed.argmax()), float(observed.max())
    model = shared.nulls[place].model
    with Runner(model, seed=seed, workers=workers, executor=executor, store=store) as runner:
        local = significance(model, poi=poi, seed=runner.seed, workers=workers, executor=executor)
        each_alone = min(len(observed) * local.p_value, 1.0)
        gaussian = abs(local.z - math.sqrt(top)) < _SAME_Z + 2 * local.mc_error
        formula_will_do = found.is_line and gaussian
        counts = method == "toys" or (
            method == "auto" and not formula_will_do and each_alone * _MOST_TOYS > _ENOUGH
        )
        curves = runner.run(job := _job(shared), _FIRST_TOYS if toys is None else toys)
        while (
            counts and toys is None and _beyond(curves, top) < _ENOUGH and len(curves) < _MOST_TOYS
        ):
            curves = runner.run(job, 4 * len(curves))
    count, beyond, tail = len(curves), _beyond(curves, top), tail_of(curves.max(axis=1), top)
    if method == "auto":
        method = "toys" if beyond >= _ENOUGH else "upcrossings" if found.is_line else "bonferroni"
    if method == "toys" and not beyond:
        raise InferenceError(
            f"None of {count:,} toys has so large an excess (local Z = {local.z:.3g}), so the "
            f"global p-value is below {3 / count:.2g} at 95% confidence. Use more toys, or 'auto'."
        )
    curves = curves[~np.isnan(curves).any(axis=1)]
    bound, mean = _by_upcrossings(curves, local, level) if found.is_line else (None, None)
    by_toys = GlobalEstimate(tail.probability, tail.error)
    chosen = by_toys if method == "toys" else bound or _each_alone(len(observed), local)
    notes = {
        "Counts are low, so the upcrossings are extrapolated to the calibrated local p-value, "
        "which is approximate.": method == "upcrossings" and not gaussian,
        "The points are too far apart to count every upcrossing, so an excess between them would "
        "be more likely than this.": method == "upcrossings" and _is_coarse(curves, level),
        "Too few toys reach the excess, so every point counts as an independent trial. The true "
        "global p-value is smaller.": method == "bonferroni",
    }
    return LookElsewhere(
        method=method,
        labels=found.labels,
        names=tuple(point.name for point in found.points),
        values=tuple(point.values for point in found.points),
        local_statistics=observed,
        best=found.points[place].name,
        local_z=local.z,
        local_p_value=local.p_value,
        local_method=local.method,
        z=max(-float(ndtri(chosen.p_value)), 0.0) if chosen.p_value else local.z,
        p_value=chosen.p_value,
        mc_error=chosen.mc_error,
        trial_factor=chosen.p_value / local.p_value if local.p_value else math.nan,
        by_toys=by_toys,
        by_upcrossings=bound,
        upcrossings=mean,
        level=level,
        toy_maxima=curves.max(axis=1),
        statistic="q0",
        ensemble=FREQUENTIST,
        toys=count,
        failed_fits=count - len(curves),
        seed=runner.seed,
        warnings=(*local.warnings, *(note for note, applies in notes.items() if applies)),
    )


def _beyond(curves: Floats, top: float) -> int:
    return int((curves.max(axis=1) >= top - TIE).sum())


def _job(shared: SharedToys) -> Job:
    """A store knows only one of the models, so the key tells the others apart."""
    origins = [origin_of(null.model, 0) for null in shared.nulls]
    text = repr([(o.digest, [f"{probe:.6g}" for probe in o.probes]) for o in origins])
    key = ("look-elsewhere", shared.nulls[0].position, hashlib.sha256(text.encode()).hexdigest())
    return Job(key, shared.task, min(block_size(shared.nulls[0].model), 250))
