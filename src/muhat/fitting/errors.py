"""Errors that hold where the Hessian does not: on kinks, at walls and in degenerate fits.

Two gradients beside the minimum test the Hessian. The parameters for which it fails are moved until
their profile has risen by ½, and the covariance is corrected to what they meet on the way.
"""

import math
from contextlib import suppress
from functools import cache
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Region
from muhat.fitting.best import BestFit, curvature_at
from muhat.fitting.covariance import MeasuredCovariance, with_column
from muhat.fitting.minimise import NEAREST, Minimum, minimise
from muhat.fitting.roots import rising_root
from muhat.model.model import Model

# The Hessian is tested over these steps, in errors, and may miss the gradient by a share of them.
# Smooth likelihoods pass the short one. Only a kink that moves an error by 2% fails the long one.
_SHORT, _LONG, _MISMATCH = 1e-3, 0.1, 0.2
_TOO_WIDE = 2.0  # in constraint widths. Only a nearly flat spot gives a nuisance such an error.
_INFLATED = 1e4  # for a parameter at a bound: its variance over that with the others held
_AGREEING, _NEAR_LEVEL = 0.03, 0.02  # relative: an error and the profile's; √(−2 ln λ) and 1
# A profile is flat if it rises less over a tenth of its error. A quartic rises by 5e-5.
_FLAT_RISE = 2e-6
_ROUGH, _LOWER = NEAREST._replace(tolerance=1e-4), 0.01
_WALL = 0.03  # an end that is nearer than this share of its interval is a wall
_SIDES = np.array([[1.0], [-1.0]])
_MAX_DESCENTS, _SWEEPS = 12, 5


class Errors(NamedTuple):
    best: BestFit
    errors: Floats
    profiled: tuple[int, ...] = ()  # the parameters whose error is their profile's
    degenerate: tuple[tuple[int, ...], ...] = ()  # groups that can move together at no cost
    walled: tuple[int, ...] = ()  # the parameters beyond whose value the likelihood is zero


class _LowerMinimum(Exception):
    """Carries a minimum that a profile has found below the best fit."""


class _End(NamedTuple):
    """Of a profile's interval. It is not `reached` if a bound or a wall comes first, or nothing."""

    distance: float
    move: Floats  # of all the parameters
    reached: bool


def checked_errors(model: Model, best: BestFit, data: Floats, region: Region) -> Errors:
    """`best`, with a covariance that describes the likelihood over one error."""
    for _ in range(_MAX_DESCENTS):
        try:
            return _checked(model, best, data, region)
        except _LowerMinimum as found:
            best = curvature_at(model, found.args[0], data, region)
    raise InferenceError(
        "The likelihood keeps rising as the parameters are moved, so it may have no maximum. "
        "A free parameter may run to infinity; bound or fix it."
    )


def _checked(model: Model, best: BestFit, data: Floats, region: Region) -> Errors:
    at_bound, flat_moves, noise = best.at_bound, [], 0.0
    errors = best.errors()
    if not (region.free.any() and (suspects := _suspects(model, best, errors, data, region))):
        return Errors(best, errors)
    while True:
        varied = region.free & ~best.at_bound
        # Differences along the parameters may be what failed. Along the axes they do not.
        if suspects and (axes := model.principal_axes(best.minimum.x, data, varied)):
            basis, noise = axes
            spread = np.where(best.at_bound, best.errors(), np.linalg.norm(basis, axis=1))
            best = best._replace(covariance=MeasuredCovariance(basis, spread, best.at_bound))
            suspects += [p for p in np.flatnonzero(region.free).tolist() if p not in suspects]
        walk = _Walk(model, best, data, region, noise)
        if (flat := walk.measure(suspects)) is None:
            break
        # With one of its parameters held, a degenerate fit has the right errors for all the rest.
        flat_moves.append(flat)
        region = region.fixing(flat[0])
        best = curvature_at(model, best.minimum, data, region)
        suspects = _suspects(model, best, best.errors(), data, region)
    errors, root = walk.errors, walk.matched_root()
    groups = _groups(flat_moves, errors)
    errors[[p for group in groups for p in group]] = math.inf
    best = best._replace(at_bound=at_bound, covariance=MeasuredCovariance(root, errors, at_bound))
    profiled = tuple(p for p in sorted(walk.profiled) if errors[p] < math.inf)
    return Errors(best, errors, profiled, groups, tuple(walk.walled))


def _groups(flat_moves: list[tuple[int, Floats]], errors: Floats) -> tuple[tuple[int, ...], ...]:
    """Moves that share a parameter are one group. One that is free by itself joins none."""
    moved = [{p, *np.flatnonzero(np.abs(move) > 0.01 * errors).tolist()} for p, move in flat_moves]
    idle = {min(members) for members in moved if len(members) == 1}
    groups = [{p} for p in idle]
    for members in (members - idle for members in moved if members - idle):
        joined = members.union(*(group for group in groups if group & members))
        groups = [group for group in groups if not group & members] + [joined]
    return tuple(sorted(tuple(sorted(group)) for group in groups))


def _suspects(
    model: Model, best: BestFit, errors: Floats, data: Floats, region: Region
) -> list[int]:
    """The parameters whose errors the Hessian may have wrong, the likeliest to be flat first."""
    widths, at_bound = model.parameters.widths, best.at_bound
    loose = errors == math.inf
    inflation = np.where(
        loose, math.inf, np.where(loose, 0.0, errors) ** 2 * best.hessian.diagonal()
    )
    if loose[~at_bound].any() or model.noisy:
        doubted = region.free
    else:
        doubted = np.where(at_bound, inflation > _INFLATED, errors > _TOO_WIDE * widths)
        worst = int(np.where(at_bound, 0.0, inflation).argmax())
        if _mispredicted(model, best, data, region, worst, _SHORT, 0).any():
            for turn in range(3):
                doubted |= at_bound | _mispredicted(model, best, data, region, worst, _LONG, turn)
    if not doubted.any():
        return []
    return [p for p in np.lexsort((-inflation, ~at_bound, widths > 0)).tolist() if doubted[p]]


@cache
def _irregular(size: int, turn: int) -> Floats:
    """A direction of about unit length that lies along no kink."""
    return np.cos((turn + 2.4) * np.arange(size)) / math.sqrt(size)


def _mispredicted(
    model: Model, best: BestFit, data: Floats, region: Region, worst: int, step: float, turn: int
) -> Flags:
    """The parameters that a Newton step does not bring back from beside the minimum.

    The move is mostly along the `worst` parameter, whose direction is the flattest.
    """
    covariance, x, gradient = best.covariance, best.minimum.x, best.minimum.gradient
    errors = np.sqrt(covariance.variances)
    errors[errors == 0] = math.inf
    force = _irregular(len(x), turn) / errors
    force[worst] = 2 / errors[worst]
    move = covariance.times(step / 2 * force)
    lower, upper = np.minimum(region.bounds[0], x), np.maximum(region.bounds[1], x)
    points = np.minimum(np.maximum(x + _SIDES * move, lower), upper)
    values, (ahead, behind) = model.evaluate_each(points, data[None])
    if not values[0] + values[1] < math.inf:
        return errors < math.inf
    # Over the long step, the mean of both sides cancels the skewness of a smooth likelihood.
    miss = np.abs(covariance.times(ahead - behind) / 2 - move)
    if step == _SHORT:
        miss += np.abs(covariance.times((ahead + behind) / 2 - gradient))
    return ~(miss <= _MISMATCH * step * errors)


class _Walk:
    """Profiles in the best fit's own basin. Each improves the starts of the next."""

    def __init__(
        self, model: Model, best: BestFit, data: Floats, region: Region, noise: float
    ) -> None:
        self.model, self.best, self.data, self.region = model, best, data, region
        self.noise = noise  # of −ln L
        self.varied, self.errors = region.free & ~best.at_bound, best.errors()
        self.root = best.covariance.root()
        self.profiled: list[int] = []
        self.walled: list[int] = []

    def measure(self, suspects: list[int]) -> tuple[int, Floats] | None:
        """Correct these errors. Stops at a parameter that can move at no cost, with that move."""
        for p in suspects:
            ends = down, up = self._end(p, -1), self._end(p, +1)
            if (move := self._flat_move(p, ends)) is not None:
                return p, move
            span = down.distance + up.distance
            least = _WALL * span if span < math.inf else 0.0
            reached = [end.distance for end in ends if end.reached and end.distance > least]
            error = float(np.mean(reached)) if reached and span < math.inf else span / 2
            if self.varied[p] and min(down.distance, up.distance) < least:
                self.walled.append(p)
            outreaching = not reached and span < self.errors[p] < math.inf  # its whole range
            if outreaching or abs(self.errors[p] - error) < _AGREEING * error < math.inf:
                continue
            self.errors[p] = error
            self.profiled.append(p)
            column = (up.move - down.move) * self.varied
            if column[p] > 0 and error < math.inf:
                self.root = with_column(self.root, p, column * (error / column[p]))
        return None

    def matched_root(self) -> Floats:
        """Later corrections disturb earlier ones, so the errors are imposed again in turn."""
        root, wanted = self.root, self.varied & (self.errors < math.inf)
        for _ in range(_SWEEPS if self.profiled else 0):
            for p in np.flatnonzero(wanted).tolist():
                size = float(np.linalg.norm(root[p]))
                if size > 0 and abs(size / self.errors[p] - 1) > _SHORT:
                    root = with_column(root, p, root @ root[p] * (self.errors[p] / size**2))
        sizes = np.linalg.norm(root, axis=1)
        factors = np.divide(self.errors, sizes, out=np.ones(len(root)), where=wanted & (sizes > 0))
        scaled: Floats = root * factors[:, None]
        return scaled

    def _room(self, p: int, side: int) -> float:
        return abs(float(self.region.bounds[int(side > 0), p] - self.best.minimum.x[p]))

    def _refit(self, p: int, offset: float, heading: Floats, tolerance: float) -> Minimum:
        """The minimum with p moved by `offset`, from where the others follow along `heading`."""
        model, region, lowest = self.model, self.region, self.best.minimum
        starts = np.array([lowest.x + offset * heading, lowest.x])
        starts[:, p] = lowest.x[p] + offset
        starts = np.where(region.free, starts.clip(*region.bounds), lowest.x)
        start = starts[None, model.evaluate_each(starts, self.data[None])[0].argmin()]
        effort = NEAREST._replace(tolerance=tolerance)
        fit = model.descend(start, self.data[None], region.fixing(p), effort)
        if fit.values[0] < lowest.value - _LOWER - 10 * self.noise:
            with suppress(InferenceError):
                lower = minimise(model, fit.points[0], self.data, region)
                if lower.value < lowest.value - _LOWER / 2 - 5 * self.noise:
                    raise _LowerMinimum(lower._replace(others=lower.others + lowest.others))
        return Minimum(fit.points[0], float(fit.values[0]), fit.gradients[0], [])

    def _end(self, p: int, side: int) -> _End:
        lowest, row = self.best.minimum, self.root[p]
        heading = self.root @ row / (row @ row or math.inf)
        end = _End(0.0, np.zeros(len(heading)), False)

        def outward(distance: float) -> tuple[float, float]:
            nonlocal end, heading
            point = self._refit(p, side * distance, heading, _ROUGH.tolerance)
            root = math.sqrt(2 * max(point.value - lowest.value, 0.0))
            near = abs(root - 1) < _NEAR_LEVEL + 3 * self.noise
            if near or root < 1:
                move = (point.x - lowest.x) / (root if near else 1.0)
                end, heading = _End(abs(move[p]), move, near), move / (move[p] or math.inf)
            return 1.0 if near else root, side * point.gradient[p] / (root or math.inf)

        guess = (float(np.linalg.norm(row)) or self.errors[p]) if self.errors[p] < math.inf else 0
        guess = float(np.fmin(guess or abs(lowest.x[p]) or 1.0, self.model.parameters.widths[p]))
        distance = rising_root(outward, 1.0, guess, self._room(p, side))
        return end if end.reached else end._replace(distance=distance)

    def _flat_move(self, p: int, ends: tuple[_End, _End]) -> Floats | None:
        """A move of p and of those that make up for it, if the likelihood stays the same."""
        if np.isfinite(self.model.parameters.widths[p]):
            return None
        lowest, curvature = self.best.minimum, self.best.hessian.diagonal()[p]
        reach = max(end.distance for end in ends) / 10
        if reach == math.inf:
            reach = max(abs(lowest.x[p]) / 2, 3 / math.sqrt(curvature) if curvature > 0 else 1.0)
        flat = _FLAT_RISE + 5 * self.noise
        for side, end in zip((-1, 1), ends, strict=True):
            # Noise hides the rise of a parabola over a short step.
            step = min(reach * min(max(30 * math.sqrt(flat), 1), 7), end.distance)
            if step >= reach > 0:
                heading = end.move / (end.move[p] or math.inf)
                point = self._refit(p, side * step, heading, NEAREST.tolerance)
                if point.value - lowest.value < flat:
                    return point.x - lowest.x
        return None
