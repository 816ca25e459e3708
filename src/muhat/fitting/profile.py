"""The likelihood along one parameter, with the others refitted."""

import math
from bisect import bisect_left
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import TypeVar

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Region
from muhat.fitting.best import best_fit
from muhat.fitting.minimise import NEAREST, THOROUGH, Minimum, minimise
from muhat.fitting.restarts import distinct, restarted
from muhat.fitting.roots import power_step, rising_root
from muhat.model.model import Model

T = TypeVar("T")

_SAME_HEIGHT, _JUMP = 1e-5, 1e-3
_SHORT_STEP, _SAME_PLACE = 0.1, 0.2  # as shares of the distance from the estimate
_MAX_STRIDES, _MAX_HALVINGS = 12, 6
_CARRIED_BASINS, _CARRIED_RISE, _MAX_BASINS = 4, 4.0, 24
# Blind restarts are kept for the points that end up in a result.
_PROBING = THOROUGH._replace(restarts=0)
_RIVAL = NEAREST._replace(tolerance=1e-6)


class LowerMinimumFound(Exception):
    """A profile has corrected points that it gave out before. Start again."""


class Profile:
    """Remembers its points, so that each new one starts from its neighbours and their basins.

    Any method may raise LowerMinimumFound: use it inside `restarting`. Profiles of similar data
    can share `basins`, the starts of all the minima that any of them has met.
    """

    def __init__(
        self,
        model: Model,
        data: Floats,
        index: int,
        region: Region,
        best: Minimum | None = None,
        basins: list[Floats] | None = None,
    ) -> None:
        self.model, self.data, self.index, self.region = model, data, index, region
        self.best = best or best_fit(model, model.parameters.start, data, region).minimum
        self.basins = [] if basins is None else basins
        self._held = region.fixing(index)
        self._basins_tried: dict[float, int] = {}
        self._restarted: list[float] = []
        self._keep({self.estimate: self.best})

    @property
    def estimate(self) -> float:
        return float(self.best.x[self.index])

    def at(self, position: float) -> Minimum:
        place = bisect_left(self._positions, position)
        if place < len(self._positions) and self._positions[place] == position:
            return self._points[place]
        for _ in range(_MAX_STRIDES):
            # A start that the data rule out would be replaced by one in some other basin.
            if (reachable := self._reachable(position)) == position:
                break
            self._add(reachable)
        return self._add(position)

    def _reachable(self, position: float) -> float:
        """`position`, or a point on the way whose predicted start has a positive likelihood."""
        nearest, between = self._positions[self._nearest(position)], position
        for _ in range(_MAX_HALVINGS):
            if self.model.evaluate(self._predicted(between), self.data)[0] < math.inf:
                return between
            between = (between + nearest) / 2
        return position

    def _add(self, position: float) -> Minimum:
        place = bisect_left(self._positions, position)
        sides = [i for i in (place - 1, place) if 0 <= i < len(self._points)]
        basins = [x for i in sides for _, x in self._points[i].others]
        # A short step keeps to its neighbour's basin: where it ends a search, it is confirmed.
        short = self._is_near(position, self._positions, _SHORT_STEP)
        start, effort = self._predicted(position), NEAREST if short else _PROBING
        point = minimise(self.model, start, self.data, self._held, effort)
        if (basins and not short) or self._breaks(point, sides):
            point = self._lowest(point, basins + [self._points[i].x for i in sides])
        elif short:
            point = point._replace(others=self.near(position).others)
        broken = self._breaks(point, sides)
        self._check_best(point)
        lower = {i: self._lowest(self._points[i], [point.x]) for i in broken}
        poorer = [i for i in broken if lower[i].value < self._points[i].value - _JUMP]
        for i in poorer:
            self._check_best(lower[i])
            self._points[i] = lower[i]
        self._positions.insert(place, position)
        self._points.insert(place, point)
        if poorer:
            # Unconfirmed points further on may lie in the same poor basin.
            kept = {
                position,
                self.estimate,
                *self._basins_tried,
                *(lower[i].x[self.index] for i in poorer),
            }
            self._keep(
                {p: q for p, q in zip(self._positions, self._points, strict=True) if p in kept}
            )
            raise LowerMinimumFound
        return point

    def _is_near(self, position: float, others: Iterable[float], share: float) -> bool:
        reach = share * abs(position - self.estimate)
        return any(abs(other - position) < reach for other in others)

    def _breaks(self, point: Minimum, neighbours: list[int]) -> list[int]:
        return [i for i in neighbours if not self._joined(point, self._points[i])]

    def _joined(self, one: Minimum, other: Minimum) -> bool:
        """Whether two points' heights and slopes fit on one smooth curve."""
        distance = other.x[self.index] - one.x[self.index]
        least, most = sorted(distance * point.gradient[self.index] for point in (one, other))
        return bool(least - _JUMP < other.value - one.value < most + _JUMP)

    def near(self, position: float) -> Minimum:
        """The known point nearest to `position`."""
        return self._points[self._nearest(position)]

    def _nearest(self, position: float) -> int:
        return min(range(len(self._points)), key=lambda i: abs(self._positions[i] - position))

    def settled(self, position: float) -> Minimum:
        """The point at `position`, after a search with full effort."""
        point = self.at(position)
        self.confirm(position)
        return point

    def confirm(self, position: float) -> None:
        """Search the known point nearest to `position` with full effort, and from every basin."""
        place = self._nearest(position)
        position, point = self._positions[place], self._points[place]
        tried = self._basins_tried.get(position)
        reached = self._descended(point, self.basins[tried:])
        lowest = _lowest_of(point, reached) if reached else point
        if tried is None:
            searched = point if point is self.best else self._searched(lowest.x)
            known = [f for f, _ in lowest.others] * bool(self.basins) + [lowest.value]
            known += (minimum.value for minimum in reached)
            for value, x in distinct(
                [(searched.value, searched.x), *searched.others], -math.inf, _SAME_HEIGHT
            ):
                if (
                    len(self.basins) < _MAX_BASINS
                    and min(abs(value - f) for f in known) > _SAME_HEIGHT
                ):
                    self.basins.append(x)
            lowest = min(lowest, searched, key=lambda minimum: minimum.value)
        self._basins_tried[position] = len(self.basins)
        if lowest.value < point.value - _SAME_HEIGHT:
            self._check_best(lowest)
            # The points between the confirmed ones may lie in the same poor basin.
            kept = {p: self.at(p) for p in self._basins_tried} | {self.estimate: self.best}
            self._keep(kept | {position: lowest._replace(others=[(point.value, point.x)])})
            raise LowerMinimumFound

    def _searched(self, start: Floats) -> Minimum:
        found = minimise(self.model, start, self.data, self._held)
        if self._is_near(start[self.index], self._restarted, _SAME_PLACE):
            return found
        self._restarted.append(start[self.index])
        return restarted(self.model, found, self.data, self._held, THOROUGH)

    def _keep(self, points: dict[float, Minimum]) -> None:
        self._positions = sorted(points)
        self._points = [points[position] for position in self._positions]

    def _check_best(self, point: Minimum) -> None:
        lower, upper = self.region.bounds[:, self.index]
        if point.value < self.best.value - _SAME_HEIGHT and lower <= point.x[self.index] <= upper:
            freed = minimise(self.model, point.x, self.data, self.region)
            self.best = min(freed, point, key=lambda minimum: minimum.value)
            self._keep({self.estimate: self.best})
            self._basins_tried.clear()
            raise LowerMinimumFound

    def _predicted(self, position: float) -> Floats:
        """On the line through the two nearest points."""
        positions, place = self._positions, bisect_left(self._positions, position)
        near = range(max(place - 2, 0), min(place + 2, len(positions)))
        first, *rest = sorted(near, key=lambda i: abs(positions[i] - position))
        start = self._points[first].x.copy()
        if rest:
            share = (position - positions[first]) / (positions[rest[0]] - positions[first])
            if abs(share) < 1e3:
                start += max(share, -2.0) * (self._points[rest[0]].x - start)
        start[self.index], choices = position, list(self.region.choices)
        start[choices] = self._points[first].x[choices]
        return start

    def _lowest(self, point: Minimum, basins: list[Floats]) -> Minimum:
        """The lowest of `point` and the minima nearest to some other starts."""
        return _lowest_of(point, self._descended(point, basins)) if basins else point

    def _descended(self, point: Minimum, basins: list[Floats]) -> list[Minimum]:
        """The minima nearest to these starts, at the point's position."""
        if not basins:
            return []
        starts = np.array(basins)
        starts[:, self.index] = point.x[self.index]
        more = self.model.descend(starts, np.tile(self.data, (len(starts), 1)), self._held, _RIVAL)
        return [
            Minimum(more.points[i], float(more.values[i]), more.gradients[i], [])
            for i in np.flatnonzero(more.converged)
        ]

    def root_statistic(self, position: float) -> tuple[float, float]:
        """√(−2 ln λ), which is nearly linear in the position, and its slope."""
        point = self.at(position)
        root = math.sqrt(2 * max(point.value - self.best.value, 0.0))
        return root, float(point.gradient[self.index]) / root if root > 0 else 0.0

    @cached_property
    def scale(self) -> float:
        """About the move that raises −ln L by ½ with the others held: at most one error."""
        x, step = self.best.x.copy(), max(abs(self.estimate), 1.0) * 0.1
        lowest = self.model.evaluate(x, self.data)[0]
        upwards = self.estimate < self.region.bounds[1, self.index]
        for _ in range(40):
            x[self.index] = self.estimate + (step if upwards else -step)
            rise = abs(self.model.evaluate(x, self.data)[0] - lowest)
            if 0.1 < rise < 2 or step < 1e-12 * max(abs(self.estimate), 1e-6):
                break
            step *= min(max(math.sqrt(0.5 / max(rise, 1e-300)), 0.1), 100)
        # Collinear parameters can make the error far longer than any search that starts from that.
        inside = self.region.free & (self.best.x != self.region.bounds).all(axis=0)
        if inside[self.index] and (
            axes := self.model.principal_axes(self.best.x, self.data, inside)
        ):
            return max(step, 1e-3 * float(np.linalg.norm(axes[0][self.index])))
        return step

    def crossing(self, level: float, direction: int = 1, origin: float | None = None) -> float:
        """Where √(−2 ln λ) reaches `level`, going one way from a minimum; else the bound there."""
        start = self.estimate if origin is None else origin
        bound = float(self.region.bounds[int(direction > 0), self.index])
        room = abs(bound - start)

        def position(distance: float) -> float:
            return bound if distance == room else start + direction * distance

        def outward(distance: float) -> tuple[float, float]:
            root, slope = self.root_statistic(position(distance))
            return root, direction * slope

        guess = level * self.scale
        known = [p for p in self._positions if origin is None and direction * (p - start) > 0]
        if known:
            nearest = min(known, key=lambda p: abs(self.root_statistic(p)[0] - level))
            root, slope = self.root_statistic(nearest)
            guess = power_step(abs(nearest - start), root, direction * slope, level)
            if abs(root / level - 1) < 1e-3 and abs(guess / (nearest - start) - direction) < 1e-3:
                self.confirm(nearest)
                return position(min(guess, room))
        end = position(rising_root(outward, level, guess, room, self.scale))
        self.confirm(end)
        return end


def _lowest_of(point: Minimum, others: list[Minimum]) -> Minimum:
    """It carries the nearest of the rest."""
    found = [point, *others]
    lowest = min(found, key=lambda minimum: minimum.value)
    rivals = distinct(point.others + [(m.value, m.x) for m in found], lowest.value, _SAME_HEIGHT)
    near = [rival for rival in rivals if rival[0] < lowest.value + _CARRIED_RISE]
    return lowest._replace(others=near[:_CARRIED_BASINS])


def restarting(compute: Callable[[], T], basins: list[Floats] | None = None) -> T:
    """Run `compute` again whenever one of its profiles corrects itself, or adds to `basins`."""
    for _ in range(50):
        known = len(basins or ())
        try:
            result = compute()
        except LowerMinimumFound:
            continue
        if len(basins or ()) == known:
            return result
    raise InferenceError("The likelihood keeps falling along the profile; it may have no minimum.")
