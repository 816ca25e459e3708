"""Pulls, constraints, and the impact of each parameter and group on the parameter of interest."""

import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.fits import Effort, Minima, Region
from muhat.core.result import UNEXPORTED, Result, Table, number, rounded
from muhat.fitting.best import BestFit, best_fit, poi_index
from muhat.fitting.errors import checked_errors
from muhat.fitting.minimise import THOROUGH, minimise_each
from muhat.model.model import Model
from muhat.model.usage import Names
from muhat.studies.breakdown import GroupImpact, breakdown, is_strength, profile_errors
from muhat.studies.compatibility import Compatibility, compatibility
from muhat.toys.executors import require_count, thread_count

ERROR_KINDS = ("hessian", "profile")
MAX_CORRELATED = 2000
_BEST, _REFIT = THOROUGH._replace(tolerance=1e-11), Effort(1e-9, 0.1, 0)


@dataclass(frozen=True)
class Impact:
    """One parameter. Each pair is for its shift (down, up); NaN stands for a failed refit.

    `errors` are the sizes of its post-fit shifts. `pull` is (value − nominal) / prior width and
    `constraint` is mean error / prior width. `post_fit` and `pre_fit` are the changes in the
    parameter of interest for shifts by the errors and by the prior width. A parameter without a
    constraint has NaN for `pull`, `constraint` and `pre_fit`. `correlation` is with the parameter
    of interest.
    """

    name: str
    value: float
    errors: tuple[float, float]
    pull: float
    constraint: float
    post_fit: tuple[float, float]
    pre_fit: tuple[float, float]
    correlation: float

    @property
    def size(self) -> float:
        """The larger post-fit impact, by which parameters are ranked."""
        return float(np.nan_to_num(np.abs(self.post_fit)).max())


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Impacts(Result):
    """`parameters` holds every other free parameter, largest impact first.

    `errors` (down, up) are the profile errors of `estimate`, and `statistical` are those with
    every constrained parameter held. `signal` is the truth of Asimov data, or None for the
    observed data. `correlations` lists the strongest pairs. `correlation` is the matrix over
    `labels`: the parameter of interest, and then the ranking (at most 2,000 in all).
    """

    poi: str
    signal: float | None
    estimate: float
    errors: tuple[float, float]
    statistical: tuple[float, float]
    parameters: tuple[Impact, ...]
    groups: tuple[GroupImpact, ...]
    correlations: tuple[tuple[str, str, float], ...]
    compatibility: Compatibility | None
    labels: tuple[str, ...] = field(metadata=UNEXPORTED)
    correlation: Floats = field(metadata=UNEXPORTED)
    top: int = field(metadata=UNEXPORTED)

    def __getitem__(self, name: str) -> Impact:
        return {impact.name: impact for impact in self.parameters}[name]

    def tables(self) -> list[Table]:
        data = "" if self.signal is None else " on Asimov data"
        parts = [("total", self.errors), ("statistical", self.statistical)]
        parts += [(f"{g.name} ({len(g.parameters)})", g.contribution) for g in self.groups]
        tables = [
            Table(
                f"Uncertainty of {self.poi} = {number(self.estimate)}{data}",
                ("source", "down", "up"),
                [(name, _signed(-down), _signed(up)) for name, (down, up) in parts],
            ),
            self._ranking(),
            Table(
                "Strongest correlations",
                ("parameter", "with", "correlation"),
                [(first, second, f"{rho:+.2f}") for first, second, rho in self.correlations],
            ),
            *(self.compatibility.tables() if self.compatibility else ()),
        ]
        return [table for table in tables if table.rows]

    def _ranking(self) -> Table:
        rows = [
            (p.name, number(rounded(p.value, max(p.errors), 3), 4),
             number(rounded(p.pull, 1, 3), 3), number(p.constraint, 2),
             *map(_signed, (*p.post_fit, *p.pre_fit)))
            for p in self.parameters[: self.top]
        ]  # fmt: skip
        header = ("parameter", "value", "pull", "constraint", "−1σ", "+1σ", "pre-fit −1σ", "+1σ")
        return Table(f"Impacts on {self.poi}: {len(rows)} of {len(self.parameters)}", header, rows)


def _signed(value: float) -> str:
    return "-" if math.isnan(value) else f"{value + 0.0:+.3g}"


def impacts(
    model: Model,
    *,
    poi: str | None = None,
    signal: float | None = None,
    bounded: bool = False,
    errors: str = "hessian",
    groups: Mapping[str, Names] | None = None,
    channels: bool = False,
    top: int = 20,
    seed: int | None = None,
    workers: int | None = None,
) -> Impacts:
    """Shift each parameter by ±1σ from the best fit, hold it there, and refit the others.

    signal: use Asimov data with this true value, and nominal nuisances, for expected impacts.
    bounded: keep a signal strength at 0 or above, which cuts off impacts near 0. Other bounds
        always hold.
    errors: the post-fit σ comes from the "hessian" or from each parameter's "profile".
    groups: {name: parameter names or globs}. The default is the model's own groups.
    channels: also test the compatibility between the channels (`seed` is for its toys).
    top: the number of rows that tables show.
    """
    require_choice("kind of error", errors, ERROR_KINDS)
    require_count("top", top)
    if channels and signal is not None:
        raise InputError("The compatibility between channels is a test of the observed data.")
    if model.weighted:
        raise InferenceError("Refits misjudge the errors of weighted events. Use fit's covariance.")
    index, region = poi_index(model, poi), model.region()
    name, (lower, upper) = model.parameters.labels[index], region.bounds[:, index]
    lifted = is_strength(model, index) and not bounded
    region = region.allowing(index, -math.inf if lifted else lower, upper)
    start = model.parameters.vector(None if signal is None else {name: signal})
    data = model.data if signal is None else model.asimov(start)
    with threadpool_limits(1), ThreadPoolExecutor(thread_count(workers)) as threads:
        study, ranked = _ranked(_Study(model, data, region, index, start, errors), threads)
        total, statistical, parts = breakdown(
            model, data, index, region, study.best.minimum, groups
        )
    labels = (name, *(impact.name for impact in ranked))[:MAX_CORRELATED]
    correlation = study.correlation([model.parameters.where(label).start for label in labels])
    between = compatibility(model, poi=poi, seed=seed, workers=workers) if channels else None
    warnings = (*model.warnings, *study.warnings(ranked), *(between.warnings if between else ()))
    return Impacts(
        method="refit",
        poi=name,
        signal=signal,
        estimate=float(study.best.minimum.x[index]),
        errors=total,
        statistical=statistical,
        parameters=tuple(ranked),
        groups=parts,
        correlations=_strongest(labels, correlation, min(top, 10)),
        compatibility=between,
        labels=labels,
        correlation=correlation,
        top=top,
        seed=between.seed if between else None,
        warnings=tuple(dict.fromkeys(warnings)),
    )


class _Study:
    """The best fit, and refits around it."""

    def __init__(
        self, model: Model, data: Floats, region: Region, index: int, start: Floats, kind: str
    ) -> None:
        self.model, self.data, self.region, self.index, self.kind = model, data, region, index, kind
        checked = checked_errors(model, best_fit(model, start, data, region, _BEST), data, region)
        self.best: BestFit = checked.best
        self.errors = self.best.errors()
        self.pulls = model.parameters.pulls(self.best.minimum.x)

    def _column(self, parameter: int) -> Floats:
        return self.best.covariance.times(1.0 * (np.arange(len(self.errors)) == parameter))

    def correlation(self, chosen: list[int]) -> Floats:
        errors = np.where(self.errors > 0, self.errors, np.inf)[chosen]
        matrix = np.array([self._column(p)[chosen] for p in chosen]) / errors / errors[:, None]
        np.fill_diagonal(matrix, 1)
        return matrix

    def _errors_of(self, parameter: int) -> tuple[float, float]:
        error = float(self.errors[parameter])
        # A minimum on a kink, or with no curvature, can still have a finite interval.
        if self.kind == "hessian" and math.isfinite(error):
            return error, error
        return profile_errors(self.model, self.data, parameter, self.region, self.best.minimum)

    def impact(self, parameter: int) -> tuple[Impact, Minima]:
        x, (down, up) = self.best.minimum.x, self._errors_of(parameter)
        width = float(self.model.parameters.widths[parameter])
        shifts = np.array([-down, up, -width, width])
        usable, column = np.isfinite(shifts), self._column(parameter)
        held = np.clip(x[parameter] + shifts[usable], *self.region.bounds[:, parameter])
        # Start where the covariance predicts the minimum, unless that is far outside its reach.
        moves = np.clip(held - x[parameter], -2 * down, 2 * up)
        starts = x + np.outer(moves, column / (column[parameter] or math.inf))
        starts[:, parameter] = held
        datasets = np.tile(self.data, (len(starts), 1))
        fits = minimise_each(self.model, starts, datasets, self.region.fixing(parameter), _REFIT)
        changes = np.full(4, np.nan)
        changes[usable] = np.where(
            fits.converged, fits.points[:, self.index] - x[self.index], np.nan
        )
        return Impact(
            name=self.model.parameters.labels[parameter],
            value=float(x[parameter]),
            errors=(down, up),
            pull=float(self.pulls[parameter]),
            constraint=(down + up) / 2 / width,
            post_fit=tuple(changes[:2].tolist()),
            pre_fit=tuple(changes[2:].tolist()),
            correlation=float(column[self.index] / self.errors[[parameter, self.index]].prod()),
        ), fits

    def warnings(self, ranked: list[Impact]) -> list[str]:
        x, parameters = self.best.minimum.x, self.model.parameters
        name, warnings = parameters.labels[self.index], list(self.model.remarks(x))
        advice = "Expected impacts (signal=1, --signal 1) may tell more."
        if warnings:
            warnings.append(f"On that wall, errors from the curvature are rough. {advice}")
        if x[self.index] < parameters.lower[self.index]:
            warnings.append(
                f"{name} was let below its bound of {parameters.lower[self.index]:g}, which would "
                "hide the impacts."
            )
        if self.best.at_bound[self.index]:
            warnings.append(f"{name} is at a bound, which hides the impacts. {advice}")
        if missing := [impact.name for impact in ranked if np.isnan(impact.post_fit).any()]:
            warnings.append(
                f"{len(missing)} parameter(s) lack an impact, because the data do not bound them "
                f"or a refit failed: {', '.join(missing[:8])}."
            )
        return warnings


def _ranked(study: _Study, threads: ThreadPoolExecutor) -> tuple[_Study, list[Impact]]:
    """A refit can find a lower minimum than the best fit. Then all start again from there."""
    acting = study.model.narrowed(study.region, study.best.minimum.x)
    others = np.flatnonzero(acting.fixing(study.index).free).tolist()
    again = partial(_Study, study.model, study.data, study.region, study.index, kind=study.kind)
    for _ in range(5):
        found, lowest, start = [], study.best.minimum.value - 1e-4, None
        for impact, fits in threads.map(study.impact, others):
            found.append(impact)
            if len(fits.values) and fits.values.min() < lowest:
                lowest, start = fits.values.min(), fits.points[fits.values.argmin()]
        if start is None:
            return study, sorted(found, key=lambda impact: -impact.size)
        study = again(start)
    raise InferenceError("Refits keep finding lower minima; the likelihood may have no maximum.")


def _strongest(
    labels: tuple[str, ...], matrix: Floats, count: int
) -> tuple[tuple[str, str, float], ...]:
    rows, columns = np.triu_indices(len(labels), 1)
    order = np.argsort(-np.abs(matrix[rows, columns]), kind="stable")[:count]
    pairs = zip(rows[order], columns[order], strict=True)
    return tuple((labels[i], labels[j], float(matrix[i, j])) for i, j in pairs if matrix[i, j])
