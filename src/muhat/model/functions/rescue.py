"""The descent for users' functions and formulas, which may be noisy or badly scaled."""

import math
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Effort, Minima, Region
from muhat.model.descent import descend
from muhat.model.functions.axis_descent import descend_along_axes
from muhat.model.functions.principal_axes import Axes, principal_axes
from muhat.model.model import Model

# A descent along the parameters is finished along the axes if the curvature, scaled to a unit
# diagonal, has a smaller pivot than this,
_COLLINEAR = 1e-8
_HUGE_VALUE = 1e8  # or if −ln L is so large that differences need coarse steps,
_HUGE_PARAMETER = 1e40  # or if a parameter is so large that its curvature may count as none.
_MAX_PARAMETERS = 60  # The axes cost the square of this in calls.
_MOST_NOISE = 0.02  # in −ln L. This moves an interval's end by 2% of an error.
_ROUGH = 1e-3
# A parameter is idle if doubling it changes −ln L by less than this.
_IDLE, _MAX_IDLE = 1e-6, 3
_UNITS = 10.0 ** np.array([-3, 3, -6, 6, -9, 9, -12, 12, -15, 15])


class Rescue:
    """Where differences along the parameters fail, a descent is finished along principal axes."""

    def __init__(self, model: Model) -> None:
        self.model, self.parameters, self.noisy = model, model.parameters, model.noisy
        self.bounds = model.region().bounds
        # A density's formula has exact slopes, and often a scale that its normalisation cancels.
        self._minds_collinearity = any(c.calls_python or not c.is_density for c in model.others)

    def _nll(self, data: Floats, bounds: Floats) -> Callable[[Floats], float]:
        """−ln L without its gradient. The functions are not called out of bounds."""

        def nll(x: Floats) -> float:
            inside = ((x >= bounds[0]) & (x <= bounds[1])).all()
            return float(self.model.values(x[None], data)[0]) if inside else math.inf

        return nll

    def _curvature(self, metric: Any = None) -> Floats:
        """The channels' own in the last metric, which is by default that of the last descent."""
        metric = metric or self.model.assembly.workspace().descent.metric
        curvature = np.zeros((len(self.parameters),) * 2)
        with np.errstate(all="ignore"):
            curvature[np.ix_(metric.shared, metric.shared)] = (
                metric.jacobian * metric.weight @ metric.jacobian.T
            )
        return curvature

    def principal_axes(self, x: Floats, data: Floats, varied: Flags) -> tuple[Floats, float] | None:
        if len(self.parameters) > _MAX_PARAMETERS:
            return None
        with np.errstate(all="ignore"):
            nll = self._nll(data, _including(self.bounds, x))
            axes = principal_axes(nll, x, varied, np.zeros(len(x), dtype=bool))
        self._require_resolved(nll, x, axes)
        return axes.basis, axes.noise

    def descend(self, starts: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
        whole = not (~region.free & ~self.parameters.fixed).any()
        # Along collinear parameters a descent would crawl, and the axes take over anyway.
        rough = not (whole and len(starts) == 1) and self._starts_collinear
        first = effort._replace(tolerance=max(effort.tolerance, _ROUGH)) if rough else effort
        minima = descend(self.model.assembly, starts, datasets, region, first)
        if len(self.parameters) > _MAX_PARAMETERS:
            return minima
        curvature = self._curvature()
        if effort.restarts and effort.margin >= 0 and len(starts) == 1:
            self._leave_plateau(minima, starts[0], datasets, region, effort, curvature)
        if rough or self.noisy or (self._minds_collinearity and self._is_collinear(curvature)):
            doubted = np.ones(len(starts), dtype=bool)
        else:
            huge = np.abs(minima.points).max(axis=1) > _HUGE_PARAMETER
            doubted = huge | ~minima.converged | (np.abs(minima.values) > _HUGE_VALUE)
        for row in doubted.nonzero()[0].tolist():
            if minima.values[row] < math.inf:
                self._finish(minima, row, datasets[row], region, effort, whole)
        return minima

    @cached_property
    def _starts_collinear(self) -> bool:
        if not self.model.is_least_squares or len(self.parameters) > _MAX_PARAMETERS:
            return False
        return self._is_collinear(
            self._curvature(self.model.metric_at(self.parameters.start, self.model.data))
        )

    @cached_property
    def _unconstrained(self) -> Flags:
        return np.isnan(self.parameters.widths) & ~self.parameters.fixed

    def _is_collinear(self, curvature: Floats) -> bool:
        loose = self._unconstrained & (curvature.diagonal() > 0)
        block = curvature if loose.all() else curvature[np.ix_(loose, loose)]
        try:
            pivots = np.linalg.cholesky(block).diagonal() ** 2
        except np.linalg.LinAlgError:
            return True
        return not (pivots > _COLLINEAR * block.diagonal()).all()

    def _leave_plateau(
        self,
        minima: Minima,
        start: Floats,
        datasets: Floats,
        region: Region,
        effort: Effort,
        curvature: Floats,
    ) -> None:
        """A parameter without an effect may have started in the wrong units. Try other ones."""
        x = minima.points[0]
        idle = curvature.diagonal() * np.minimum(x * x, start * start) < _IDLE
        idle &= self._unconstrained & region.free & (start != 0)
        # A yield at its bound leaves its peak's parameters idle in any units.
        if not idle.any() or (region.free & (x == region.bounds).any(axis=0)).any():
            return
        nll, doubled = self._nll(datasets[0], _including(region.bounds, x)), x + np.diag(x)
        with np.errstate(all="ignore"):
            flat = [
                k for k in np.flatnonzero(idle) if x[k] and abs(nll(doubled[k]) - nll(x)) < _IDLE
            ]
        for k, factor in product(flat[:_MAX_IDLE], _UNITS):
            moved = start.copy()
            moved[k] *= factor
            with suppress(ArithmeticError, ValueError):
                rival = descend(
                    self.model.assembly, moved[None], datasets, region, effort._replace(restarts=0)
                )
                if rival.converged[0] and rival.values[0] < minima.values[0] - 1:
                    minima.adopt(0, rival, 0)

    def _finish(
        self, minima: Minima, row: int, data: Floats, region: Region, effort: Effort, whole: bool
    ) -> None:
        """Only a `whole` fit is refused. Far along a profile, more noise does no harm."""
        x = minima.points[row]
        bounds, held = _including(region.bounds, x), ~region.free & ~self.parameters.fixed
        nll = self._nll(data, bounds)
        with np.errstate(all="ignore"):
            if nll(x) == math.inf:  # behind a soft wall
                return
            end = descend_along_axes(nll, x, Region(region.free, bounds), held, effort)
        if whole:
            self._require_resolved(nll, end.x, end.axes)
        if end.gradient is not None:
            minima.gradients[row] = np.where(
                region.free | held, end.gradient, minima.gradients[row]
            )
        if end.gradient is not None or end.value < minima.values[row] - _ROUGH:
            minima.points[row], minima.values[row] = end.x, end.value
        minima.converged[row] = end.converged and not end.axes.unresolved.any()
        if (
            whole
            and not end.converged
            and abs(end.x[k := int(np.abs(end.x).argmax())]) > _HUGE_PARAMETER
        ):
            raise self._out_of_range(k, end.x[k], "and is still growing")

    def _require_resolved(self, nll: Callable[[Floats], float], x: Floats, axes: Axes) -> None:
        if axes.noise <= _MOST_NOISE and not axes.unresolved.any():
            return
        if not self.noisy and (fault := _range_fault(nll, x)):
            k = int(np.abs(axes.basis[:, :1]).sum(axis=1).argmax())
            raise self._out_of_range(k, x[k], f"where the function loses its digits ({fault})")
        if (loose := axes.collinear(x)).any():
            raise InferenceError(
                f"Rounding hides the minimum: {', '.join(np.array(self.parameters.labels)[loose])} "
                "are so nearly collinear that the function's terms cancel beyond its precision. "
                "Redefine them, as by measuring x from the middle of the data."
            )
        raise InferenceError(
            f"The function's numerical noise moves −ln L by about {axes.noise:.2g}, which hides "
            "the minimum. Compute it in double precision, integrate it more precisely, or "
            "simulate it with the same random numbers in every call."
        )

    def _out_of_range(self, index: int, value: float, how: str) -> InferenceError:
        return InferenceError(
            f"The fit reaches {self.parameters.labels[index]} = {value:.6g}, {how}. The function "
            "leaves the range of floats: rescale it, as by measuring x from the middle of the "
            "data, or work with logarithms."
        )

    def require_in_range(self, x: Floats) -> None:
        """Refuses a fit that has stopped at an overflow or an underflow."""
        slopes = self.model.evaluate(x, self.model.data)[1]
        for k in np.flatnonzero(~self.parameters.fixed & (np.abs(slopes * x) > 1)).tolist():
            nll, ahead = self._nll(self.model.data, _including(self.bounds, x)), x.copy()
            ahead[k] -= 0.1 / slopes[k]  # downhill by what would gain 0.1
            with np.errstate(all="ignore"):
                if nll(ahead) == math.inf and (fault := _range_fault(nll, ahead)):
                    raise self._out_of_range(k, x[k], f"and can go no further ({fault})")


def _range_fault(nll: Callable[[Floats], float], x: Floats) -> str | None:
    """NumPy's words for an overflow or an underflow at x."""
    try:
        with np.errstate(all="ignore", over="raise", under="raise"):
            nll(x)
    except FloatingPointError as error:
        return str(error)
    return None


def _including(bounds: Floats, x: Floats) -> Floats:
    """A parameter may be held beyond its bounds."""
    return np.array([np.minimum(bounds[0], x), np.maximum(bounds[1], x)])
