"""A quick survey by Laplace's approximation, which tells the real integrals where to look."""

import math
from functools import partial

import numpy as np

from muhat.bayes.grids import distinct
from muhat.bayes.marginal import LOG_ZERO, Marginal
from muhat.bayes.modes import HIGHEST_MODE, fit_with_modes
from muhat.bayes.problem import BayesProblem
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.fitting.best import BestFit
from muhat.fitting.minimise import NEAREST, Minimum
from muhat.fitting.profile import Profile, restarting
from muhat.kernels.minimiser.metric import new_factors
from muhat.kernels.sampler import factorise_metric

# An empty bin then has the stiffness of its Poisson term, e^(−ν), over the wall at ν = 0.
_ONE_EVENT = 1.0
_FALLEN, _NEGLIGIBLE = 2.0, 25.0  # in ln L′ and in the logarithm of the posterior's mass
_LEFT_BY_FIT = 1e-4  # a squared slope over its curvature
_MAX_STEPS, _MAX_FLAT_STEPS = 120, 32
# Far along a level valley, rounding shrinks Laplace's volume. Only a rising profile counts there.
_TRUSTED_STEPS, _LEVEL = 20, 0.01
_PAST_FLOOR = 0.02  # of each pull
_MAX_PROBED, _PROBED_ERRORS = 60, 1e3


class Laplace:
    """`marginal` approximates L′ wherever the posterior has weight, up to `far` times `reach`.

    `reach` is, for each side, how far from the best fit L′ has fallen well; infinite if never.
    """

    def __init__(self, problem: BayesProblem, far: float) -> None:
        self.problem, self.far = problem, far
        model, index = problem.model, problem.index
        lower, upper = problem.region.bounds
        self.fit, self.modes = fit_with_modes(
            problem, np.clip(model.parameters.start, lower, upper)
        )
        require_bounded(problem, self.fit)
        self.profile = Profile(
            model, problem.data, index, problem.fitting_region(), self.fit.minimum
        )
        self.centre, self.scale = self.profile.estimate, self.profile.scale
        self._factors = new_factors(*model.new_metric())
        self.modes += self._mirror_modes()
        self.peaks = np.array([self.centre] + [x[index] for x in self.modes])
        self._logs = {self.centre: self.log_at(self.centre)}
        self.reach = [self._march(side) for side in (-1, 1)]
        for position in self._landmarks().tolist():
            self._logs[position] = self.log_at(position)
        nodes = distinct(np.array(list(self._logs)))
        self.marginal = Marginal(
            nodes, np.array([self._logs[x] for x in nodes.tolist()]), cells=500
        )

    def log_at(self, position: float) -> float:
        try:
            point = self.point_at(position)
            return max(float(np.logaddexp(self._laplace(point), self._plateau(point))), LOG_ZERO)
        except InferenceError:
            return LOG_ZERO

    def point_at(self, position: float) -> Minimum:
        return restarting(partial(self.profile.at, position))

    def _laplace(self, point: Minimum) -> float:
        problem = self.problem
        held = ~problem.region.fixing(problem.index).free
        metric = problem.model.metric_at(point.x, problem.data, _ONE_EVENT)
        lower, upper = self.profile.region.bounds
        # A slope against a bound or wall narrows the integral. What a fit merely leaves does not.
        stiffness = np.maximum(metric.diagonal, 0)
        stiffness[metric.shared] += metric.jacobian**2 @ metric.weight
        slopes = np.where(point.gradient**2 > _LEFT_BY_FIT * stiffness, point.gradient, 0)
        metric.diagonal[:] = (
            np.maximum(metric.diagonal, 0) + slopes**2 + 6 / (upper - lower + held) ** 2
        )
        volume = -0.5 * factorise_metric(metric, held, self._factors)
        # A prior may vanish or diverge at the bound where the fit ends, so look just inside.
        inset = 1 / np.sqrt(point.gradient**2 + metric.diagonal + 1e-300) * ~held
        inside = np.where(point.x <= lower, lower + inset, point.x)
        inside = np.where(point.x >= upper, upper - inset, inside)
        return float(volume - point.value + problem.log_factors(inside[None])[0])

    def _plateau(self, point: Minimum) -> float:
        """The part of ln L′ from beyond a floor at which the signal has vanished.

        The profile stops at that floor, so Laplace's approximation does not see past it.
        """
        problem, model, parameters = self.problem, self.problem.model, self.problem.model.parameters
        if not problem.linear or point.x[problem.index] <= self.centre:
            return -math.inf
        step = _PAST_FLOOR * np.nan_to_num(parameters.pulls(point.x) * parameters.widths)
        lower, upper = problem.region.bounds
        step *= np.where((point.x + step > lower) & (point.x + step < upper), 1, -1)
        points = np.array([point.x, *[point.x + step * problem.region.free] * 2])
        points[:2, problem.index] = 0
        at_floor, without, with_signal = model.evaluate_each(points, problem.data[None])[0]
        if not without == with_signal < math.inf:
            return -math.inf
        background = self.point_at(0.0)
        beyond = math.erfc(math.sqrt(max(at_floor - background.value, 0))) / 2
        return self._laplace(background) + math.log(beyond) if beyond else -math.inf

    def culprits(self, position: float) -> list[str]:
        """The nuisance parameters whose moves make up for so large a signal, the chief first."""
        problem, nuisances = self.problem, self.problem.nuisances
        if not nuisances or self.log_at(position) == LOG_ZERO:
            return []
        far = self.point_at(position)
        points = np.tile(far.x, (len(nuisances), 1))
        points[np.arange(len(nuisances)), nuisances] = self.fit.minimum.x[nuisances]
        rises = problem.model.evaluate_each(points, problem.data[None])[0] - far.value
        chief = [i for i in np.argsort(-rises)[:3] if rises[i] >= max(0.1 * rises.max(), 1)]
        return [problem.model.parameters.labels[nuisances[i]] for i in chief]

    def _mirror_modes(self) -> list[Floats]:
        """Other minima along the parameter itself, such as a coupling's other sign."""
        problem, best = self.problem, self.fit.minimum
        span = 3 * abs(self.centre) + 30 * self.scale
        lower, upper = problem.prior.lower, problem.prior.upper
        if upper - lower > 100 * span:
            lower, upper = max(lower, self.centre - span), min(upper, self.centre + span)
        positions = np.linspace(lower, upper, 200)
        values = problem.model.along(best.x[None], problem.data, problem.index, positions)[0]
        dips = 1 + np.flatnonzero((values[1:-1] < values[:-2]) & (values[1:-1] < values[2:]))
        found, known = [], [x[problem.index] for x in (best.x, *self.modes)]
        for position in positions[dips[np.argsort(values[dips])[:8]]]:
            if min(abs(position - peak) for peak in known) < positions[1] - positions[0]:
                continue
            start = np.where(np.arange(len(best.x)) == problem.index, position, best.x)
            other = problem.model.descend(
                start[None], problem.data[None], self.profile.region, NEAREST
            )
            new = min(abs(other.points[0, problem.index] - peak) for peak in known) > self.scale
            if new and other.converged[0] and other.values[0] < best.value + 1.5 * HIGHEST_MODE:
                found.append(other.points[0])
                known.append(other.points[0, problem.index])
        return found

    def _march(self, side: int) -> float:
        """Go outwards until nothing is left of the posterior; return the reach."""
        prior = self.problem.prior
        end = prior.upper if side > 0 else prior.lower
        room, last_peak = abs(end - self.centre), (side * (self.peaks - self.centre)).max()
        reach, distance, heaviest = math.inf, 0.0, -math.inf
        for step in range(_MAX_STEPS if room else 0):
            before = self.centre + side * distance
            distance = max((1.6 if math.isinf(reach) else 2.2) * distance, distance + self.scale)
            position = end if distance >= room else self.centre + side * distance
            height = self._logs[position] = self.log_at(position)
            if (
                math.isinf(reach)
                and distance > last_peak
                and height < max(self._logs.values()) - _FALLEN
                and (step < _TRUSTED_STEPS or not self._is_level(position))
            ):
                reach = min(distance, room)
            if distance >= room or height == LOG_ZERO:
                break
            if not prior.proper:
                if distance > self.far * (reach + abs(self.centre)):
                    break
                if math.isinf(reach) and math.isinf(room) and step > _MAX_FLAT_STEPS:
                    break
            heaviest = max(heaviest, height + self._log_mass(before, position))
            last = self.centre + side * min(room, self.far * (distance + abs(self.centre)))
            rest = self._log_mass(position, end if math.isfinite(room) else last)
            if math.isfinite(reach) and height + rest < heaviest - _NEGLIGIBLE:
                break
        return reach if room else 0.0

    def _is_level(self, position: float) -> bool:
        """Whether the profile is still as low there as at the best fit."""
        fitted = self._logs[position] > LOG_ZERO
        return fitted and self.point_at(position).value < self.fit.minimum.value + _LEVEL

    def _log_mass(self, start: float, end: float) -> float:
        prior = self.problem.prior
        if prior.shape is None:
            return math.log(abs(end - start) + 1e-300)
        steps = start + (end - start) * np.append(0, np.geomspace(1e-6, 1, 20))
        edges = distinct(steps, np.clip(prior.landmarks, min(start, end), max(start, end)))
        return float(np.logaddexp.reduce(prior.log_masses(edges), initial=-np.inf))

    def _landmarks(self) -> Floats:
        """Places that the march may have stepped over."""
        peaks = self.peaks[np.abs(self.peaks - self.centre) > 3 * self.scale]
        around = (peaks[:, None] + self.scale * np.array([-4, -1.5, 0, 1.5, 4])).ravel()
        marks = np.append(around, self.problem.prior.landmarks[1:-1])
        return marks[(marks > min(self._logs)) & (marks < max(self._logs))]

    def bulk(self, marginal: Marginal, level: float) -> tuple[float, float, float]:
        """The posterior's quantiles at 1 − level, ½ and level, if heavy tails are left out."""
        prior = self.problem.prior
        top = marginal.curve(prior).density.mode()
        lower, upper = (
            self.centre + side * 10 * max(reach, side * (top - self.centre), self.scale)
            for side, reach in zip((-1, 1), self.reach, strict=True)
        )
        density = marginal.curve(prior.within(lower, upper)).density
        return density.quantile(1 - level), density.quantile(0.5), density.quantile(level)


def own_scale(fit: BestFit, index: int) -> float:
    """A parameter's size plus its error with the others held, for when it has no other error."""
    curvature = fit.hessian.column(index)[index]
    return float(abs(fit.minimum.x[index]) + (curvature**-0.5 if curvature > 0 else 1.0))


def require_bounded(problem: BayesProblem, fit: BestFit) -> None:
    """Refuse a flat prior without bounds on a nuisance parameter that the data do not confine."""
    model, region, best = problem.model, problem.fitting_region(), fit.minimum
    loose = region.fixing(problem.index).free & np.isnan(model.parameters.widths)
    open_ends = np.argwhere(np.isinf(region.bounds) & loose)
    errors = fit.errors() if len(open_ends) else best.x
    for side, p in open_ends[np.argsort(-errors[open_ends[:, 1]])][:_MAX_PROBED].tolist():
        # An infinite error means a valley, which the bounds of others may yet close.
        start, step = best.x.copy(), errors[p] if errors[p] < np.inf else 30 * own_scale(fit, p)
        start[p] += (2 * side - 1) * _PROBED_ERRORS * step
        far = model.descend(start[None], problem.data[None], region.fixing(p), NEAREST)
        if far.values[0] - best.value < math.log(_PROBED_ERRORS):
            raise InferenceError(
                f"The posterior is improper: the data do not confine "
                f"{model.parameters.labels[p]!r}, whose prior is flat without a bound. Fix it, "
                "bound it, or give it a proper prior with the option priors."
            )
