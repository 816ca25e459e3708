"""Confidence regions for two parameters, from the profile likelihood or by Feldman-Cousins."""

import math
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Integral

import contourpy
import numpy as np
from scipy import ndimage

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError, require_choice, require_level
from muhat.core.files import PathLike
from muhat.core.fits import Effort, Region
from muhat.core.levels import ONE_SIGMA
from muhat.core.result import UNEXPORTED, Result, Table, number, percent
from muhat.fitting.minimise import minimise_each
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.batch import TRIAL_TOYS, sufficient_effort
from muhat.frequentist.calculators.chooser import choose, toys_asked_for
from muhat.frequentist.calculators.ties import ties_of
from muhat.frequentist.calculators.validity import RIVAL_RISE, profile_covers
from muhat.frequentist.profile_interval import free_profile, segments_below
from muhat.frequentist.records import Basis
from muhat.frequentist.surface import Plane, Ranges, Surface, pair_of, plane_for
from muhat.model.model import Model
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.sources import FREQUENTIST
from muhat.toys.weighted import WeightedToys, failure_warnings, plain

_DEFAULT_POINTS = {"profile": 41, "feldman-cousins": 21}
MAX_POINTS = 301
_WIDENINGS = 4


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConfidenceRegion(Basis, Result):
    """`contours` are closed outlines, as rows of the two parameters; `extents` their projections.

    `twice_delta_nll[i, j]` and `p_values[i, j]` belong to (`axes[0][i]`, `axes[1][j]`).
    `mc_error` is that of a p-value on the outline.
    """

    pois: tuple[str, str]
    cl: float
    estimate: tuple[float, float]
    extents: tuple[tuple[float, float], ...]
    contours: tuple[Floats, ...]
    mc_error: float = 0.0
    axes: tuple[Floats, Floats] = field(metadata=UNEXPORTED)
    twice_delta_nll: Floats = field(metadata=UNEXPORTED)
    p_values: Floats = field(metadata=UNEXPORTED)

    def contains(self, first: float, second: float) -> bool:
        """Whether the point is in the region. One off the grid is not."""
        from scipy.interpolate import interpn

        heights = _heights(self.p_values)
        here = interpn(self.axes, heights, (first, second), bounds_error=False, fill_value=math.inf)
        return bool(here[0] < _heights(np.array(1 - self.cl)))

    def tables(self) -> list[Table]:
        rows = [
            (self.method, name, number(estimate), f"[{number(low)}, {number(high)}]", self.basis())
            for name, estimate, (low, high) in zip(
                self.pois, self.estimate, self.extents, strict=True
            )
        ]
        title = f"{percent(self.cl)} region for {' and '.join(self.pois)}"
        return [Table(title, ("method", "parameter", "estimate", "extent", "basis"), rows)]


def _heights(p_values: Floats) -> Floats:
    """√(−2 ln p), which rises about linearly from the best fit, and so interpolates well."""
    return np.sqrt(-2 * np.log(np.clip(p_values, 1e-300, 1)))


def confidence_region(
    model: Model,
    pois: tuple[str, str] | None = None,
    *,
    method: str = "auto",
    cl: float = ONE_SIGMA,
    ranges: Ranges | None = None,
    points: int | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> ConfidenceRegion:
    """The joint region of two parameters (by default the model's two), with the others profiled.

    method: "profile" (χ² with two degrees of freedom) or "feldman-cousins" (toys). "auto" uses
        the first only where it covers.
    ranges: {name: (low, high)} for the grid. By default it is fitted around the region.
    points: along each side of the grid. toys: at each point of it that is near the outline.
    """
    require_choice("region method", method, ["auto", *_DEFAULT_POINTS])
    require_level(cl)
    if points is not None and not (isinstance(points, Integral) and 5 <= points <= MAX_POINTS):
        raise InputError(f"points must be a whole number from 5 to {MAX_POINTS}, not {points!r}.")
    names, level = pair_of(model, pois), math.sqrt(-2 * math.log1p(-cl))
    plane = plane_for(model, names, level, ranges or {}, physical=method == "feldman-cousins")
    count = max(1000, math.ceil(100 / (1 - cl))) if toys is None else toys

    def by_profile() -> ConfidenceRegion:
        reason = None
        for name in names if method == "auto" else ():
            profile = free_profile(model, name, level**2 / 2 + RIVAL_RISE, plane.region)
            segments = restarting(partial(segments_below, profile, level), profile.basins)
            reason = profile_covers(profile, segments, cl)
        found = _region(plane, names, cl, points or _DEFAULT_POINTS["profile"], None)
        return replace(found, reason=reason)

    def by_toys() -> ConfidenceRegion:
        with Runner(
            model, seed=seed, workers=workers, executor=executor, store=store,
            advice="The method 'profile' is quick.",
        ) as runner:  # fmt: skip
            side = points or _DEFAULT_POINTS["feldman-cousins"]
            runner.progress.expected = 6 * side * count
            return _region(plane, names, cl, side, _Tester(runner, count, 1 - cl))

    if method != "auto":
        return by_profile() if method == "profile" else by_toys()
    return choose(formulas=by_profile if toys is None else toys_asked_for, toys=by_toys)


def _region(
    plane: Plane, names: tuple[str, str], cl: float, points: int, tester: "_Tester | None"
) -> ConfidenceRegion:
    model = plane.model
    for attempt in range(_WIDENINGS + 1):
        surface = plane.surface(points)
        p_values = tester.p_values(surface) if tester else np.exp(-surface.rises / 2)
        cut = surface.open_sides(p_values > 1 - cl)
        if attempt == _WIDENINGS or (wider := plane.widened(cut)) is None:
            break
        plane = wider
    toys, failed = (tester.total, tester.failed) if tester else (0, 0)
    contours = _outlines(surface, p_values, cl)
    corners = np.concatenate(contours)
    beyond = [
        f"The region goes on {side} the grid's range of {name}."
        for name, sides in zip(names, cut, strict=True)
        for side, is_cut in zip(("below", "above"), sides, strict=True)
        if is_cut
    ]
    return ConfidenceRegion(
        method="feldman-cousins" if tester else "profile",
        pois=names,
        cl=cl,
        estimate=tuple(surface.best[plane.indices].tolist()),
        extents=tuple(zip(corners.min(axis=0).tolist(), corners.max(axis=0).tolist(), strict=True)),
        contours=contours,
        axes=surface.axes,
        twice_delta_nll=surface.rises,
        p_values=p_values,
        statistic="ttilde" if tester else "t",
        ensemble=FREQUENTIST if tester else "asymptotic",
        toys=toys,
        failed_fits=failed,
        mc_error=math.sqrt(cl * (1 - cl) / tester.toys) if tester else 0.0,
        seed=tester.runner.seed if tester else None,
        warnings=(
            *model.warnings,
            *model.remarks(surface.best),
            *beyond,
            *failure_warnings(failed, toys),
        ),
    )


def _outlines(surface: Surface, p_values: Floats, cl: float) -> tuple[Floats, ...]:
    lines = contourpy.contour_generator(
        *surface.axes, _heights(p_values).T, fill_type="OuterOffset"
    )
    pieces, offsets, *_ = lines.filled(-1.0, float(_heights(np.array(1 - cl))))
    if not pieces:
        raise InputError("No point of the grid lies in the region. Change its ranges or points.")
    return tuple(
        ring
        for piece, starts in zip(pieces, offsets, strict=True)
        for ring in np.split(np.asarray(piece), np.asarray(starts)[1:-1])
    )


@dataclass
class _Tester:
    """Runs toys at the grid points on both sides of the outline, until that stops moving."""

    runner: Runner
    toys: int
    alpha: float
    total: int = 0
    failed: int = 0
    effort: Effort | None = None

    def p_values(self, surface: Surface) -> Floats:
        p_values = np.exp(-surface.rises / 2)
        done = ~np.isfinite(surface.rises)
        plane = surface.plane
        while len(places := np.argwhere(_borders(p_values > self.alpha) & ~done)):
            truths, rises = surface.points[*places.T], surface.rises[*places.T]
            allowances = [
                ties_of(plane.model, plane.model.data, surface.best, x, plane.indices).allowance
                for x in truths
            ]
            streams = [
                plain(self._job(plane, truth))._replace(columns=[column])
                for column, truth in enumerate(truths)
            ]
            toys = WeightedToys(self.runner, streams, (rises - allowances).tolist(), self.toys)
            p_values[*places.T] = [toys.tail(column).probability for column in range(len(places))]
            done[*places.T] = True
            self.total, self.failed = self.total + toys.toys, self.failed + toys.failed
        return p_values

    def _job(self, plane: Plane, truth: Floats) -> Job:
        block = partial(_toy_block, plane.model, plane.region, plane.held, truth)
        self.effort = self.effort or sufficient_effort(
            lambda effort: block(effort, np.random.default_rng(0), TRIAL_TOYS)
        )
        key = ("region", *(f"{i}={truth[i].hex()}" for i in plane.indices))
        return Job(key, partial(block, self.effort), block_size(plane.model))


def _borders(inside: Flags) -> Flags:
    """The points with a neighbour on the other side."""
    borders: Flags = ndimage.maximum_filter(inside, 3) != ndimage.minimum_filter(inside, 3)
    return borders


def _toy_block(
    model: Model,
    region: Region,
    held: Region,
    truth: Floats,
    effort: Effort,
    generator: np.random.Generator,
    size: int,
) -> Floats:
    starts = np.tile(truth, (size, 1))
    datasets = model.draw(starts, generator, auxiliary=True)
    there = minimise_each(model, starts, datasets, held, effort)
    free = minimise_each(model, there.points, datasets, region, effort)
    rises = 2 * np.maximum(there.values - free.values, 0)
    return np.where(there.converged & free.converged, rises, np.nan)
