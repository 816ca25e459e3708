"""Warm up the compiled sampler, and run several chains with it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from muhat.bayes.modes import rough_widths
from muhat.bayes.priors import Prior
from muhat.bayes.target import make_target, unwarped, without_jumps
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Region
from muhat.fitting.best import BestFit
from muhat.kernels import sampler as kernel
from muhat.kernels.minimiser.metric import new_factors
from muhat.kernels.sampler import Averages, Chain, Point, Target
from muhat.model.model import Model

CHAINS = 4
_WINDOWS = (1, 15, 30, 60, 120)
_QUARTER_PERIOD = math.pi / 2
_MAX_DURATION = 20.0
_WEIGHTY = 4.0  # a mode this much higher in −ln L gets no chain of its own


class Tuning(NamedTuple):
    step: float
    mass: list[Floats]


class Sampler:
    """Draws from likelihood × priors over a region, starting from a fit and its other modes."""

    chains = CHAINS

    def __init__(
        self,
        model: Model,
        data: Floats,
        region: Region,
        priors: Mapping[int, Prior],
        fit: BestFit,
        modes: list[Floats],
        generator: np.random.Generator,
    ) -> None:
        self.model, self.data, self.region, self.priors = model, data, region, priors
        self.fit, self.modes, self.generator = fit, [fit.minimum.x, *modes], generator
        mass, rows = model.new_metric()
        size = len(model.parameters)
        here, there = (Point(*np.zeros((5, size))) for _ in range(2))
        factors, (momentum, velocity) = new_factors(mass, rows), np.zeros((2, size))
        self.chain = Chain(mass, factors, here, there, momentum, velocity, np.zeros(4))
        self.averages = Averages(model.new_metric()[0], model.new_metric()[0])
        self.step, self.duration = 0.3, _QUARTER_PERIOD
        self.centre, self.first_widths = fit.minimum.x, self._first_widths(fit)
        self.widths = self.first_widths
        self.target = self._new_target()
        self.positions = [unwarped(self.target, self.centre, 0.5)]

    def _first_widths(self, fit: BestFit) -> Floats:
        widths = rough_widths(self.model, self.region, fit)
        for p, prior in self.priors.items():
            if prior.landmarks:
                widths[p] = min(widths[p], (prior.landmarks[-3] - prior.landmarks[2]) / 2 or np.inf)
        return widths

    def _new_target(self) -> Target:
        for point in (self.chain.here, self.chain.there):
            point.stretch[:], point.curvature[:] = 1, 0
        return make_target(self.region, self.priors, self.modes, self.centre, self.widths)

    def _advance(self, position: Floats, count: int, learning_rate: float = 0.0) -> Floats:
        """`count` draws from `position`, which moves along."""
        chain, draws = self.chain, np.empty((count, len(position)))
        normals = self.generator.standard_normal((count, len(position) + len(chain.mass.weight)))
        chain.here.u[:] = position
        step = kernel.run_chain(
            self.model.state(), self.data, self.target, chain, self.averages, self.step,
            self.duration, learning_rate, normals, self.generator.random((count, 5)), draws,
        )  # fmt: skip
        if math.isnan(step):
            raise InferenceError("The sampler found no start at which the posterior is positive.")
        position[:], self.step = chain.here.u, step
        return draws

    def _renew_mass(self, count: int) -> None:
        """The mean metric of the last draws: the mean Jacobian, and its scatter on the diagonal."""
        mass, total = self.chain.mass, self.averages.total
        mass.jacobian[:], mass.local_slope[:] = total.jacobian / count, total.local_slope / count
        mass.weight[:], mass.diagonal[:] = 1, total.diagonal / count
        mass.diagonal[mass.shared] -= np.einsum("ij,ij->i", mass.jacobian, mass.jacobian)
        mass.diagonal[mass.local] -= mass.local_slope**2
        # A prior's own curvature is not in the metric, and nothing else may bound the parameter.
        least = np.full(len(self.widths), 0.02)
        least[self.target.tabulated] = 0.5
        mass.diagonal[:] = np.maximum(mass.diagonal, least / self.widths**2)
        kernel.factorise_metric(mass, ~self.region.free, self.chain.factors)
        self._renew_sums()

    def warm_up(self, patience: int = 1) -> Floats:
        """Tune the metric, the step size and the trajectories' length; return the last draws."""
        position = self._feasible(self.positions[0])
        for window, count in enumerate(_WINDOWS):
            count *= patience if window else 1
            step, draws = self.step, self._advance(position, count, 0.6 if count < 50 else 0.2)
            self.step = self.step if window else step
            if window >= 2:
                self._lengthen(draws)
            if window == 3:
                # The approach to the bounds is settled one window before the metric.
                self.centre = draws.mean(axis=0)
                self.widths = np.clip(draws.std(axis=0), self.widths / 3, None)
            self._renew_mass(count)
            if window == 3:
                self.target = self._new_target()
                position = self._feasible(unwarped(self.target, draws[-1]))
        self._advance(position, 40 * patience, 0.1)
        self.positions, last, starts = [], [], self.starts()
        if stranded := [start for start in starts if len(starts) > 1 and self._stranded(start)]:
            # A chain would jump out of such a mode and never return, and all would seem well.
            # Without jumps, one stays there and disagrees with the others.
            self.target, starts = without_jumps(self.target), [draws[-1], *stranded]
        for chain in range(CHAINS):
            if starts and len(self.modes) > 1:
                position = self._feasible(unwarped(self.target, starts[chain % len(starts)]))
            last.append(self._advance(position, 25 * patience, 0.02))
            self.positions.append(position.copy())
        self._renew_sums()
        self.chain.tally[:] = 0
        return np.concatenate(last)

    def starts(self) -> list[Floats]:
        """Points at the weighty modes. Chains that start there disagree if they cannot cross."""
        found = []
        for mode in self.modes:
            with suppress(InferenceError):
                self._advance(unwarped(self.target, mode, 0.01), 0)
                found.append(self.chain.here.x.copy())
        if len(found) < 2:
            return found
        points = np.array(found)
        values = self.model.evaluate_each(points, self.data[None])[0]
        values -= sum(prior.log_density(points[:, p]) for p, prior in self.priors.items())
        return list(points[values < values.min() + _WEIGHTY])

    def _stranded(self, start: Floats) -> bool:
        """Whether the metric is so unfit for this mode that even short steps fail there."""
        position = self._feasible(unwarped(self.target, start))
        tuned = self.target, self.step, self.duration
        self.target, self.duration = without_jumps(self.target), self.step
        self.step /= 10
        draws = self._advance(position, 20)
        self.target, self.step, self.duration = tuned
        return not np.ptp(draws, axis=0).any()

    def adapt_to(self, data: Floats, start: Floats, tuning: Tuning) -> Floats:
        """A short warm-up on other data, from the tuning for similar ones; return some draws."""
        self.data, self.step = data, tuning.step
        for own, tuned in zip(self.chain.mass.filled, tuning.mass, strict=True):
            own[:] = tuned
        kernel.factorise_metric(self.chain.mass, ~self.region.free, self.chain.factors)
        position = self._feasible(unwarped(self.target, start, 0.05))
        self._advance(position, 8, 0.4)
        self._renew_sums()
        self._advance(position, 12, 0.3)
        self._renew_mass(12)
        draws = self._advance(position, 24, 0.15)
        self.positions = [position.copy() for _ in range(CHAINS)]
        for position in self.positions:
            self._advance(position, 3)
        self.chain.tally[:] = 0
        return draws

    def shift_held(self, shift: Floats) -> None:
        """Move parameters that the chains hold fixed, if the chains can follow; then settle."""
        for share in (1, 0.5, 0.2, 0):
            moved = [position + share * shift for position in self.positions]
            with suppress(InferenceError):
                for position in moved:
                    self._advance(position, 6)
                self.positions = moved
                return

    def tuning(self) -> Tuning:
        return Tuning(self.step, [array.copy() for array in self.chain.mass.filled])

    def _renew_sums(self) -> None:
        total = self.averages.total
        for sums in (total.jacobian, total.local_slope, total.diagonal):
            sums[:] = 0

    def _feasible(self, position: Floats) -> Floats:
        """Moving off the bounds can cross a wall. Then stay nearer to the mode."""
        for clearance in (1e-2, 1e-5, 1e-12):
            try:
                self._advance(position, 0)
            except InferenceError:
                position = unwarped(self.target, self.modes[0], clearance)
        return position

    def _lengthen(self, draws: Floats) -> None:
        """Lengthen the trajectories while the slowest parameters move less than their spread."""
        draws = draws[:, np.ptp(draws, axis=0) > 0]
        moved = (np.diff(draws, axis=0) ** 2).mean(axis=0) / (2 * draws.var(axis=0))
        if len(moved) and (slowest := np.quantile(moved, 0.02)) < 0.3:
            longest = min(_MAX_DURATION, self.step * kernel.MAX_LEAPS / 2)
            self.duration = max(
                min(self.duration * min(0.6 / math.sqrt(slowest), 2), longest), _QUARTER_PERIOD
            )

    def run(self, count: int) -> Floats:
        """The next draws of every chain, as (chain, draw, parameter)."""
        return np.array([self._advance(position, count) for position in self.positions])

    @property
    def divergences(self) -> int:
        return int(self.chain.tally[kernel.DIVERGENCES])
