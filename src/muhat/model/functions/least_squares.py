"""Points with Gaussian errors around a curve: −ln L = χ²/2 and a constant."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, NamedTuple, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike
from scipy.linalg import solve_triangular

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import quoted
from muhat.core.parameters import Parameters
from muhat.kernels.losses import LOSSES, calibration, loss
from muhat.kernels.parametric import sums
from muhat.model.building.arrays import finite_numbers, require_same_rows
from muhat.model.building.options import DEFAULT_CHANNEL, Options, own_setup, require_covariance
from muhat.model.building.uncertainties import split_covariance
from muhat.model.channel import ChannelLayout, CompiledChannel, Evaluation, Variant, undefined
from muhat.model.functions.bridge import ChannelBridge
from muhat.model.functions.calling import Named, one_each
from muhat.model.functions.differences import NOISY, Differences
from muhat.model.functions.written import WrittenChannel, require_declared
from muhat.model.model import Model
from muhat.model.parametric.programs import Plan, SumPlan
from muhat.model.parametric.scaled import Scaled

MAX_CORRELATED = 10_000
_STEP = 1e-3  # in standard deviations
_HOPELESS = 10.0  # −ln L for each point


class Points(NamedTuple):
    x: Floats
    y: Floats
    errors: Floats
    colouring: Floats | None  # the Cholesky factor of the correlation matrix


class _Slopes(NamedTuple):
    """Of the curve over the errors, for each parameter."""

    jacobian: Floats
    steps: Floats
    changes: Floats  # over those steps
    bends: Floats  # second differences


@dataclass(frozen=True, eq=False)
class PointChannel(WrittenChannel):
    """The function is the curve, whose variable is x."""

    points: Points
    loss: str = "squares"

    @property
    def identity(self) -> object:
        return self.points

    def variables(self) -> tuple[str, ...]:
        return ("x",) if isinstance(self.function, str) else ()

    def with_observed(self, data: Any) -> tuple[Self, list[str]]:
        return replace(
            self, points=self.points._replace(y=finite_numbers("y", data, len(self.points.y)))
        ), []

    def compiled(self, inputs: Parameters) -> "Squares":
        return Squares(self, inputs)


class Squares(CompiledChannel):
    """The kernels compute a formula's −ln L and its slopes. The rest is as for a function."""

    is_least_squares = is_written = True

    def __init__(self, description: PointChannel, parameters: Parameters) -> None:
        points, function = description.points, description.function
        super().__init__(description, parameters, points.y)
        self.description, self.points, self.loss = description, points, description.loss
        self._loss, self._differences = LOSSES.index(self.loss), Differences(parameters)
        self.measurements = len(points.y) if self.loss == "squares" else None
        self.calls_python = isinstance(function, Named)
        if isinstance(function, str):
            if points.x.ndim > 1:
                raise InputError("A formula takes one coordinate x. For several, give a function.")
            self._curve = Plan([description.node(False)], ["x"], len(parameters))
        count, size = len(points.y), float(np.abs(points.y / points.errors).max())
        self.resolution = 1e-15 * max(count, size * math.sqrt(count))
        with np.errstate(all="ignore"):
            first = self.curve(parameters.start)
            if not (finite := np.isfinite(first)).all():
                index = finite.argmin()
                raise InputError(
                    f"At the start values the function is {first[index]} at point {index}."
                )
            self._slopes(parameters.start, first)
            if noise := self._relative_noise(parameters.start):
                self._differences.noise, self.noisy = noise, True
                self.resolution = min(10 * noise * size * math.sqrt(count), 1e-2)
                self._slopes(parameters.start, first)
        self._differences.settle()

    def _relative_noise(self, x: Floats) -> float:
        """As a share of the curve's greatest height in errors, or 0 if it is only rounding."""
        heights = [1e-3]

        def scaled(moved: Floats) -> Floats:
            heights.append(float(np.abs(found := self.curve(moved) / self.points.errors).max()))
            return found

        noise = self._differences.scatter(scaled, x, 10.0)
        relative = math.sqrt(noise @ noise / len(noise)) / max(heights)
        return relative if relative > NOISY else 0.0

    def __repr__(self) -> str:
        return f"{len(self.data)} points"

    def new_variants(self) -> list[Variant]:
        if self.calls_python:
            return [ChannelBridge(self).variant()]
        points, plan = (
            self.points,
            SumPlan(Scaled.plain(self.description.node()), ["x"], len(self.inputs)),
        )
        memory, count = plan.plan.new_memory(np.zeros(0)), len(points.y)
        colouring = (
            np.zeros((0, 0)) if points.colouring is None else np.ascontiguousarray(points.colouring)
        )
        record = sums.PointSum(
            memory.stages, plan.new_slopes(), points.x, points.errors, colouring, self._loss,
            calibration(self._loss), np.zeros((1 + plan.rows, count)), np.zeros(count),
        )  # fmt: skip
        return [Variant(sums.squares_nll, record, memory)]

    def affected_by(self, index: int) -> bool:
        return self._differences.has_effect(index) or super().affected_by(index)

    def observing(self, data: Floats) -> PointChannel:
        return replace(
            self.description, points=self.points._replace(y=data[: len(self.data)].copy())
        )

    def prediction(self) -> ChannelLayout:
        return ChannelLayout(self.name, None, self.data, (("curve", ()),))

    def yields(self, x: Floats) -> Floats:
        return self.asimov(x)[None]

    def curve(self, x: Floats, at: Floats | None = None) -> Floats:
        """The function at the data's positions, or at others."""
        if isinstance(function := self.description.function, str):
            columns = (self.points.x if at is None else at).reshape(1, -1)
            values: Floats = self._curve.memory(np.zeros(0)).results_at(x, columns)[0]
            return values
        if at is None:
            return one_each(function(x, self.points.x), len(self.data))
        return one_each(
            function(x, at), at.shape[-1] if self.has_coordinates_in_rows() else len(at)
        )

    def has_coordinates_in_rows(self) -> bool:
        """Whether several coordinates are rows, as SciPy's curve_fit has them, or columns."""
        return self.points.x.shape[-1] == len(self.data)

    def _whitened(self, scaled: Floats) -> Floats:
        if self.points.colouring is None:
            return scaled
        solved: Floats = solve_triangular(
            self.points.colouring, scaled.T, lower=True, check_finite=False
        )
        return solved.T

    def residuals(self, x: Floats, data: Floats) -> Floats:
        """Independent, and of unit variance."""
        return self._whitened((data - self.curve(x)) / self.points.errors)

    def _slopes(self, x: Floats, here: Floats) -> _Slopes:
        def change(moved: Floats) -> Floats:
            return (self.curve(moved) - here) / self.points.errors

        # Far above its errors a curve rounds coarsely, and needs longer steps.
        size = float(np.abs(here / self.points.errors).max())
        noise = self._differences.noise * size
        wanted = max(_STEP / math.sqrt(len(here)), 1e-8 * size, min(noise ** (1 / 3), 1.0))
        jacobian, changes, bends = np.empty((3, len(x), len(here)))
        steps, lower, upper = np.empty(len(x)), self.inputs.lower, self.inputs.upper
        for k in range(len(x)):
            a, changes[k] = self._differences.changes(change, x, k, wanted)
            steps[k], moved = a, x.copy()
            for ratio in (-1, 2) if lower[k] <= x[k] - a <= upper[k] else (2,):
                moved[k] = x[k] + ratio * a
                bends[k] = 2 * (change(moved) / ratio - changes[k]) / (ratio - 1)
                if np.isfinite(bends[k]).all():
                    break
            jacobian[k] = (changes[k] - bends[k] / 2) / a
            if not noise and bends[k].dot(bends[k]) > 0.01 * changes[k].dot(changes[k]):
                # On a plateau, a step that changes the curve enough is too long for a parabola.
                moved[k] = x[k] + (short := (x[k] + 1e-4 * a) - x[k] or a)
                near = change(moved)
                moved[k] = x[k] + 2 * short
                jacobian[k] = (2 * near - change(moved) / 2) / short
        return _Slopes(jacobian, steps, changes, bends)

    def value(self, x: Floats, data: Floats) -> float:
        return calibration(self._loss) * float(loss(self._loss, self.residuals(x, data))[0].sum())

    def evaluate(
        self, x: Floats, data: Floats, softness: float = 0.0, request: int = 0
    ) -> Evaluation:
        if not self.calls_python:
            return super().evaluate(x, data, softness, request)
        here, scale = self.curve(x), calibration(self._loss)
        residuals = self._whitened((data - here) / self.points.errors)
        terms, weights, _ = loss(self._loss, residuals)
        if not math.isfinite(value := scale * float(terms.sum())):
            return undefined(len(x))
        jacobian = self._whitened(self._slopes(x, here).jacobian)
        weighted = jacobian * (scale * weights)
        return Evaluation(value, -(weighted @ residuals), lambda: weighted @ jacobian.T)

    def hessian(self, x: Floats, data: Floats) -> Floats:
        """JᵀJ − Σ r·∇²f. The second part is left out where it is only rounding."""
        here, errors = self.curve(x), self.points.errors
        residuals, slopes = self._whitened((data - here) / errors), self._slopes(x, here)
        (_, weights, curvatures), jacobian = (
            loss(self._loss, residuals),
            self._whitened(slopes.jacobian),
        )
        hessian = (jacobian * curvatures) @ jacobian.T
        rounding = 1e-14 * (np.abs(here / errors) + np.abs(x) @ np.abs(slopes.jacobian))
        rounding += 30 * self._differences.noise * np.abs(here / errors).max()
        for i, j in [*combinations(range(len(x)), 2), *enumerate(range(len(x)))]:
            bend = slopes.bends[i]
            if i != j:
                moved = x.copy()
                moved[[i, j]] += slopes.steps[[i, j]]
                bend = (self.curve(moved) - here) / errors - slopes.changes[i] - slopes.changes[j]
            if (np.abs(bend) > rounding).any() and np.isfinite(bend).all():
                push = self._whitened(bend) @ (weights * residuals)
                hessian[j, i] = hessian[i, j] = hessian[i, j] - push / slopes.steps[[i, j]].prod()
        return calibration(self._loss) * hessian

    def may_be_lost(self, start: Floats, found: Floats, data: Floats) -> bool:
        with np.errstate(all="ignore"):
            return self.value(found, data) > _HOPELESS * len(data) and len(found) > 1

    def constant(self, data: Floats) -> float:
        widths, colouring = self.points.errors, self.points.colouring
        widths = widths if colouring is None else widths * colouring.diagonal()
        return float(np.log(widths * math.sqrt(2 * math.pi)).sum())

    def asimov(self, x: Floats) -> Floats:
        with np.errstate(all="ignore"):
            return self.curve(x)

    def draw(self, points: Floats, generator: np.random.Generator) -> Floats:
        distinct = points[:1] if (points == points[0]).all() else points
        noise = generator.standard_normal((len(points), len(self.data)))
        noise = noise if self.points.colouring is None else noise @ self.points.colouring.T
        return np.array([self.curve(x) for x in distinct]) + noise * self.points.errors


def least_squares(
    x: ArrayLike,
    y: ArrayLike,
    yerr: ArrayLike,
    function: Callable[..., Any] | str,
    start: Mapping[str, float] | None = None,
    *,
    loss: str = "squares",
    **options: Unpack[Options],
) -> Model:
    """The likelihood of measurements y around function(x, a, b, ...), or around a formula in x.

    yerr: one error for all points, one for each, or their covariance matrix.
    loss: "squares", or "huber" or "cauchy" to limit the pull of outliers.
    Further options are `bounds`, `fixed`, `constraints`, `functions` and `poi`.
    """
    require_choice("loss", loss, LOSSES)
    points, found = as_points(x, y, yerr), own_setup(start, options)
    if loss != "squares" and points.colouring is not None:
        raise InputError("A robust loss needs independent points: an outlier would leak into all.")
    names = list(found.parameters)
    if isinstance(function, str):
        require_declared(function, names, ["x"], found.functions)
    curve = function if isinstance(function, str) else Named(function, names, 1)
    channel = PointChannel(DEFAULT_CHANNEL, curve, tuple(map(quoted, names)), points, loss)
    if loss == "cauchy":
        # It ignores distant points, so from a poor start it would ignore the good ones.
        found = found.started_at(found.model([replace(channel, loss="huber")]))
    return found.model([channel])


def as_points(x: ArrayLike, y: ArrayLike, yerr: ArrayLike) -> Points:
    require_same_rows({"x": x, "y": y, "yerr": yerr})
    values = finite_numbers("y", y)
    if not len(values):
        raise InputError("There are no points.")
    positions = as_positions(x)
    if len(values) not in (positions.shape[0], positions.shape[-1]):
        raise InputError(f"y has {len(values)} points, but x has the shape {positions.shape}.")
    if _dimensions(yerr) == 2 and np.shape(yerr)[1] > 1:
        return Points(positions, values, *_from_covariance(yerr, len(values)))
    each = np.full(len(values), yerr) if _dimensions(yerr) == 0 else yerr
    errors = finite_numbers("yerr", each, len(values))
    if errors.min() <= 0:
        raise InputError(f"yerr[{errors.argmin()}] is {errors.min():g}. Errors must be positive.")
    return Points(positions, values, errors, None)


def as_positions(x: Any) -> Floats:
    """One coordinate for each point, or several."""
    flat = finite_numbers("x", np.ravel(x) if _dimensions(x) in (0, 2) else x)
    positions = flat.reshape(np.shape(x) or (1,))
    positions.flags.writeable = False
    return positions


def _dimensions(source: Any) -> int:
    try:
        return np.ndim(source)
    except ValueError:
        raise InputError("The rows of a matrix must be equally long.") from None


def _from_covariance(covariance: Any, size: int) -> tuple[Floats, Floats | None]:
    with located("yerr"):
        if size > MAX_CORRELATED:
            raise InputError(f"A covariance matrix has at most {MAX_CORRELATED:,} rows.")
        errors, correlation = split_covariance(covariance, size)
        if errors.min() == 0:
            raise InputError(f"Point {errors.argmin()} has no variance.")
        independent = np.count_nonzero(correlation) == size
        return errors, None if independent else require_covariance(correlation)
