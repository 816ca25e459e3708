"""Events or bins under a user's function, which is integrated over the range for them."""

import math
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InferenceError, InputError
from muhat.core.parameters import Parameters
from muhat.kernels.parametric.state import OFFSET
from muhat.model.functions.calling import FunctionTerm, Named, one_each
from muhat.model.functions.differences import NOISY, Differences, cross_derivatives
from muhat.model.functions.wide import Wide
from muhat.model.parametric.quadrature import NODES, Function, Grid, Integrator
from muhat.model.parametric.samples import (
    DRIVEN_TO_ZERO,
    Sample,
    SampleTerm,
    subdivided,
    unpacked,
)
from muhat.model.term import Evaluation, undefined

_RELATIVE_STEP = 3e-7
_LEAST, _EXTREME = 1e-300, 1e30
_SLACK = 1e-3  # events over the whole range by which the density may dip below zero


class _Prediction(NamedTuple):
    grid: Grid
    points: Floats  # the events, then the grid's nodes
    values: Floats  # the function at each event, or its integral over each bin
    integral: float
    on_grid: Floats
    shift: float | None  # the logarithm of a factor by which the function is divided


def _density_in(result: Any) -> Any:
    """A function written for iminuit's extended fits returns its integral first."""
    return result[1] if type(result) is tuple else result


class DensityTerm(SampleTerm, FunctionTerm):
    """The yield is the function's integral, or the last parameter if `own_yield`."""

    def __init__(
        self,
        sample: Sample,
        function: Named,
        parameters: Parameters,
        extended: bool,
        own_yield: bool,
    ) -> None:
        super().__init__(sample, parameters, extended)
        self._function, self._own_yield = function, own_yield
        self._differences, self._curvatures = Differences(parameters), Differences(parameters)
        self._curvatures.settle()
        self._depth_scale = float(np.ptp(sample.span())) * self._depth_unit(1.0)
        with np.errstate(all="ignore"):
            function_at_start, noise = self._at_start()
            self._integrator = Integrator(sample, noise)
            self._differences.noise, self.noisy = noise, noise > 0
            self._curvatures.noise = noise * self.total * self.strength / 10
            self.resolution = max(1e-8, 1e-12 * self.total * self.strength)
            self.resolution = max(self.resolution, min(10 * self._curvatures.noise, 1e-2))
            self._base = self._integrator.first_grid(function_at_start)
            first = self.evaluate(parameters.start, self.data, 0.0)
            if not math.isfinite(first.value):
                raise InputError(self._fault_at_start())
        self._differences.settle()

    def _at_start(self) -> tuple[Function, float]:
        """The function at the start values, and its relative noise if it is more than rounding."""
        start, events = self.parameters.start, self.sample.events
        points = np.append(
            events[:: len(events) // 32 + 1], np.linspace(*self.sample.span(), 35)[1:-1]
        )
        values, shift = self._in_range(start, points)
        function = partial(self._call, start, shift=shift)
        if not (kept := np.isfinite(values) & (values > 0)).any():
            return function, 0.0

        def change(moved: Floats) -> Floats:
            return self._call(moved, points[kept], shift) / values[kept] - 1

        trial = Differences(self.parameters)
        for k in range(len(start)):
            trial.changes(change, start, k, 1e-4)
        # The median overlooks the few points that an edge of the function crosses.
        noise = float(np.median(trial.scatter(change, start, 3.0)))
        return function, noise if noise > NOISY else 0.0

    def _call(self, x: Floats, points: Floats, shift: float | None = None) -> Floats:
        if shift is not None:
            return one_each(self._wide(x, points).over_exp(shift), len(points))
        return one_each(_density_in(self._function(x, points)), len(points))

    def _wide(self, x: Floats, points: Floats) -> Wide:
        return Wide.of(_density_in(self._function(x, Wide.of(points))))

    def _in_range(self, x: Floats, points: Floats) -> tuple[Floats, float | None]:
        """The function and its shift. One that is normalised later may be far beyond any float."""
        values = self._call(x, points)
        if 1 / _EXTREME < values.max() < _EXTREME or (self.extended and not self._own_yield):
            return values, None
        # A function that NumPy's arithmetic does not cover keeps its plain values.
        with suppress(Exception):
            if math.isfinite(shift := float(np.max((wide := self._wide(x, points)).log()))):
                return one_each(wide.over_exp(shift), len(points)), shift
        return values, None

    def _fault_at_start(self) -> str:
        points = np.concatenate([self.sample.events, self._base.nodes])
        values = self._in_range(self.parameters.start, points)[0]
        if len(bad := np.flatnonzero(~np.isfinite(values) | (values < 0))):
            return (
                f"At the start values the density is {values[bad[0]]:g} at x = {points[bad[0]]:g}."
            )
        if len(bad := np.flatnonzero(values[: len(self.sample.events)] == 0)):
            return f"At the start values the density is 0 at the event x = {points[bad[0]]:g}."
        return "At the start values the density has no finite integral, or none in a filled bin."

    def _predict(self, x: Floats, events: Floats) -> _Prediction:
        points = np.concatenate([events, self._base.nodes])
        values, shift = self._in_range(x, points)
        function = partial(self._call, x, shift=shift)
        grid, on_grid = self._integrator.refined(function, self._base, values[len(events) :])
        if grid is not self._base:
            points = np.concatenate([events, grid.nodes])
        return _Prediction(
            grid, points, *self._summed(grid, values[: len(events)], on_grid), on_grid, shift
        )

    def _summed(self, grid: Grid, at_events: Floats, on_grid: Floats) -> tuple[Floats, float]:
        if self.sample.edges is None:
            return at_events, float(on_grid.dot(grid.weights))
        firsts = np.searchsorted(grid.edges, self.sample.edges[:-1]) * NODES
        bins = np.add.reduceat(on_grid * grid.weights, firsts)
        return bins, float(bins.sum())

    def _again(self, x: Floats, like: _Prediction) -> _Prediction:
        """A nearby point's prediction on the same grid, so that differences are smooth."""
        plain, count = like.shift is None, len(like.points) - len(like.on_grid)
        values, shift = (
            (self._call(x, like.points), None) if plain else self._in_range(x, like.points)
        )
        on_grid = values[count:]
        return _Prediction(
            *like[:2], *self._summed(like.grid, values[:count], on_grid), on_grid, shift
        )

    def _yield_and_factor(self, x: Floats, integral: float) -> tuple[float, float]:
        """The expected events (0 if not extended), and what turns the function into ρ."""
        if self.extended and not self._own_yield:
            return integral, 1.0
        expected = x[-1] if self._own_yield else 0.0
        size = max(expected, 1e-30) if self._own_yield else 1.0
        return expected, size / integral if integral > 0 and expected >= 0 else math.nan

    def _nll(self, x: Floats, data: Floats, found: _Prediction) -> float:
        expected, factor = self._yield_and_factor(x, found.integral)
        values, weights = found.values, unpacked(data)[1]
        if weights is None:
            logs, total = np.log(values).sum(), len(values)
        else:
            logs, total = weights.dot(np.log(np.where(weights == 0, 1, values))), weights.sum()
        value = float(data[OFFSET] + expected - logs - total * np.log(factor))
        return value if math.isfinite(value) else math.inf

    def _depths(self, x: Floats, found: _Prediction, nodes: Ints) -> Floats:
        """How far the density is below zero at some nodes, in events over the whole range."""
        factor = self._yield_and_factor(x, found.integral)[1]
        return -factor * self._depth_scale * found.on_grid[nodes]

    def _walled(
        self, x: Floats, data: Floats, found: _Prediction, softness: float
    ) -> tuple[float, Ints]:
        """The value with the price of a negative density, and the nodes at which it is negative."""
        value, negative = self._nll(x, data, found), (found.on_grid < 0).nonzero()[0]
        if len(negative) and value < math.inf:
            depths = self._depths(x, found, negative)
            if softness > 0:
                return value + 0.5 * float(depths @ depths) / softness, negative
            value = math.inf if depths.max() > _SLACK else value
        return value, negative[:0]

    def value(self, x: Floats, data: Floats) -> float:
        return self._walled(x, data, self._predict(x, unpacked(data)[0]), 0.0)[0]

    def evaluate(self, x: Floats, data: Floats, softness: float) -> Evaluation:
        events, weights = unpacked(data)
        here = self._predict(x, events)
        value, negative = self._walled(x, data, here, softness)
        if value == math.inf:
            return undefined(len(x))
        unit = max(abs(self._yield_and_factor(x, here.integral)[0]), self.sample.event_weight)
        rows = self._slopes_at(x, here, weights, unit, negative)
        count = len(here.values)
        scores, of_yield, of_depths = rows[:, :count], rows[:, count], rows[:, count + 1 :]
        gradient = unit * of_yield - (scores.sum(axis=1) if weights is None else scores @ weights)
        if soft := len(negative) > 0:
            of_depths = of_depths * self._depth_unit(unit) / math.sqrt(softness)
            gradient += of_depths @ self._depths(x, here, negative) / math.sqrt(softness)

        def curvature() -> Floats:
            weighted = scores if weights is None else scores * np.abs(weights)
            # A yield with no event near it has no curvature, and would take an endless step.
            return (
                weighted @ scores.T + 1e-2 * np.outer(of_yield, of_yield) + of_depths @ of_depths.T
            )

        return Evaluation(value, gradient, curvature, soft)

    def _depth_unit(self, unit: float) -> float:
        return unit * self._events_per_unit() * self.strength

    def _slopes_at(
        self, x: Floats, here: _Prediction, weights: Floats | None, unit: float, negative: Ints
    ) -> Floats:
        """For each parameter: the events' scores, then the slopes of the yield and of the depths.

        Each score is a difference of its own event's density, which a sum would blur.
        """
        expected, factor = self._yield_and_factor(x, here.integral)
        inverse, count = 1 / np.maximum(here.values, _LEAST) / factor, len(here.values)
        inverse = inverse if weights is None else inverse * (weights != 0)
        ones, depths = here.values * inverse * factor, self._depths(x, here, negative)

        def changes(moved: Floats) -> Floats:
            found = self._again(moved, here)
            there, scale = self._yield_and_factor(moved, found.integral)
            relative = np.empty(count + 1 + len(negative))
            scores = np.multiply(found.values, inverse, out=relative[:count])
            scores *= scale
            scores -= ones
            relative[count] = (there - expected) / unit
            if len(negative):
                deeper = self._depths(moved, found, negative) - depths
                relative[count + 1 :] = deeper / self._depth_unit(unit)
            return relative

        wanted = max(_RELATIVE_STEP, math.sqrt(self._differences.noise))
        rows = np.empty((len(x), count + 1 + len(negative)))
        for k in range(len(x)):
            step, change = self._differences.changes(changes, x, k, wanted)
            np.multiply(change, 1 / step, out=rows[k])
        return rows

    def hessian(self, x: Floats, data: Floats) -> Floats:
        here = self._predict(x, unpacked(data)[0])

        def nll(moved: Floats) -> float:
            return self.strength * self._nll(moved, data, self._again(moved, here))

        value = self.strength * self._nll(x, data, here)
        parabolas = self._curvatures.parabolas(nll, x, value)
        return cross_derivatives(nll, x, value, parabolas, exact=True) / self.strength

    def _defined(self, x: Floats) -> tuple[_Prediction, float]:
        with np.errstate(all="ignore"):
            found = self._predict(x, np.zeros(0))
        factor = self._yield_and_factor(x, found.integral)[1]
        if not math.isfinite(factor * found.integral):
            raise self.undefined_at(x)
        return found, factor

    def density(self, x: Floats, points: Floats) -> Floats:
        found, factor = self._defined(x)
        with np.errstate(all="ignore"):
            return self._call(x, points, found.shift) * factor

    def bin_integrals(self, x: Floats) -> Floats:
        found, factor = self._defined(x)
        return found.values * factor

    def panels(self, x: Floats) -> Floats:
        return subdivided(self._defined(x)[0].grid.edges, 2)

    def remarks(self, x: Floats) -> tuple[str, ...]:
        """Refuses a fit that has made a peak too narrow for the grid to notice."""
        found = self._defined(x)[0]
        with np.errstate(all="ignore"):
            fine = self._integrator.fine_integral(partial(self._call, x, shift=found.shift))
        allowed = max(1e-2 / max(self.total * self.strength, 1), 1e-9, 30 * self._differences.noise)
        if abs(found.integral - fine) > allowed * fine:
            raise InferenceError(
                "At the fitted values the density has a feature too narrow for its integral to "
                "resolve. Start nearer to the result, or put a lower bound on the width."
            )
        return (DRIVEN_TO_ZERO,) if found.on_grid.min() < 0 else ()
