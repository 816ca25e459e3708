"""Chains that follow a thin, curved ridge, as large counts make among uncertain factors.

With r = 2√ν, whose statistical error is 1, the posterior is broad and smooth on the surface
(x, r(x)). These are Hamiltonian steps on that surface (RATTLE), whose metric is G = 1 + JᵀJ with
J = ∂r/∂x. A step with the impulse p ends at the x′ where (x′ − x) + Jᵀ(r(x′) − r(x)) = p. Its
Jacobian is the same both ways, so the exact density and a way back are all that acceptance needs.
A jump between two modes goes to the point that the same impulse reaches from the other mode.
"""

import math
from typing import NamedTuple

import numpy as np

from muhat.bayes.modes import thinness
from muhat.bayes.sampler import Sampler
from muhat.core.arrays import Flags, Floats, Ints

_CHAINS = 16
_MAX_PARAMETERS, _MAX_BINS = 60, 200
_THIN = 60.0
_WINDOWS = (20, 30, 50, 80, 80)
_WANTED_ACCEPTANCE, _PERSISTENCE = 0.7, 0.9
_NUDGE, _TOLERANCE, _MAX_ITERATIONS = 1e-7, 1e-4, 20


class _Places(NamedTuple):
    """A row for each chain. The free parameters are measured in their widths."""

    x: Floats
    roots: Floats  # r
    slopes: Floats  # Jᵀ
    whitening: Floats  # G^(−½)
    projection: Floats  # G^(−½)·Jᵀ
    potential: Floats  # −ln posterior + ½ ln det G
    force: Floats  # −G^(−½) · the gradient of −ln posterior

    def impulse(self, move: Floats, roots: Floats) -> Floats:
        """G^(−½)·p for the step that moves this far, and ends at these roots."""
        return _times(self.whitening, move) + _times(self.projection, roots - self.roots)

    def take(self, rows: Ints) -> "_Places":
        return _Places(*(part[rows] for part in self))

    def log_density_from(self, origin: "_Places") -> Floats:
        """ln of the posterior's density in the impulses that lead here from `origin`."""
        stretch = origin.whitening + origin.projection @ self.slopes.swapaxes(1, 2)
        volume = np.linalg.slogdet(self.whitening)[1] + np.linalg.slogdet(stretch)[1]
        return np.asarray(-self.potential - volume)


def _times(matrices: Floats, vectors: Floats) -> Floats:
    return (matrices @ vectors[:, :, None])[:, :, 0]


def needs_riemannian(sampler: Sampler) -> bool:
    """Whether a posterior is thin enough to need these chains, and small enough to afford them."""
    model, free = sampler.model, sampler.region.free
    if model.others or free.sum() > _MAX_PARAMETERS or model.assembly.bins > _MAX_BINS:
        return False
    return thinness(model, sampler.region, sampler.fit) > _THIN


class RiemannianSampler:
    """Draws from the same posterior as a `Sampler`."""

    chains, divergences = _CHAINS, 0

    def __init__(self, sampler: Sampler, reached: Floats) -> None:
        """The chains start at its modes, and at the points that its own chains have `reached`."""
        self.sampler, self.model, self.generator = sampler, sampler.model, sampler.generator
        self.free = np.flatnonzero(sampler.region.free)
        self.step = 0.3
        self.momenta = np.zeros((_CHAINS, len(self.free)))
        starts = np.resize([*reached, *sampler.starts()], (_CHAINS, reached.shape[1]))
        self._measure_in(sampler.first_widths, starts)

    def _measure_in(self, widths: Floats, x: Floats) -> None:
        self.units = np.zeros((len(self.free), x.shape[1]))
        self.units[np.arange(len(self.free)), self.free] = widths[self.free]
        self.widths = widths
        self.here, self.modes = self._places(x), self._places(np.array(self.sampler.modes))

    def _roots(self, x: Floats) -> Floats:
        # An empty bin has the stiffness of one event.
        return 2 * np.sqrt(np.fmin(np.fmax(self.model.bin_means(x), 0), 1e30) + 1)

    def _log_posterior(self, x: Floats) -> tuple[Floats, Floats]:
        values, gradients = self.model.evaluate_each(x, self.sampler.data[None])
        for p, prior in self.sampler.priors.items():
            if prior.shape is not None:
                nudge = _NUDGE * self.widths[p]
                logs, beside = prior.log_density(np.array([x[:, p], x[:, p] + nudge]))
                values -= logs
                gradients[:, p] -= (beside - logs) / nudge
        lower, upper = self.sampler.region.bounds
        inside = ((x >= lower) & (x <= upper))[:, self.free].all(axis=1)
        return np.where(inside, -values, -np.inf), -gradients

    def _places(self, x: Floats) -> _Places:
        nudged = x[:, None] + _NUDGE * np.vstack([0 * x[0], self.units])
        roots = self._roots(nudged.reshape(-1, x.shape[1])).reshape(*nudged.shape[:2], -1)
        transposed = (roots[:, 1:] - roots[:, :1]) / _NUDGE
        squares, axes = np.linalg.eigh(transposed @ transposed.swapaxes(1, 2))
        stiffness = 1 + np.maximum(squares, 0)
        whitening = (axes / np.sqrt(stiffness)[:, None]) @ axes.swapaxes(1, 2)
        with np.errstate(invalid="ignore"):
            logs, slopes = self._log_posterior(x)
        slopes = np.where(np.isfinite(slopes), slopes, 0) @ self.units.T
        potential = np.log(stiffness).sum(axis=1) / 2 - logs
        return _Places(
            x, roots[:, 0], transposed, whitening, whitening @ transposed, potential,
            _times(whitening, slopes),
        )  # fmt: skip

    def _moves(self, start: _Places, impulses: Floats, wanted: Flags) -> tuple[Floats, Flags]:
        """The moves that these impulses make, and which of the `wanted` ones were found."""
        moves, missing = np.zeros_like(impulses), impulses
        going, found, sizes = wanted.copy(), np.zeros_like(wanted), np.full(len(wanted), np.inf)
        for iteration in range(_MAX_ITERATIONS):
            if not going.any():
                break
            moves += _times(start.whitening, np.where(going[:, None], missing, 0))
            missing = impulses - start.impulse(moves, self._roots(start.x + moves @ self.units))
            sizes, before = np.abs(missing).max(axis=1), sizes
            found |= going & (sizes < _TOLERANCE)
            going &= ~found & (sizes < (before if iteration > 2 else 1e20))
        return moves * found[:, None], found

    def _advance(self) -> float:
        """One step of every chain; returns the share that moved."""
        here, random = self.here, self.generator
        fresh = random.standard_normal(self.momenta.shape)
        momenta = _PERSISTENCE * self.momenta + math.sqrt(1 - _PERSISTENCE**2) * fresh
        # Varied steps get through tight bends.
        steps = self.step * np.exp(random.uniform(-1.2, 0.5, (_CHAINS, 1)))
        impulses = steps * (momenta + steps / 2 * here.force)
        moves, accepted = self._moves(here, impulses, np.ones(_CHAINS, dtype=bool))
        there = self._places(here.x + moves @ self.units)
        back = there.impulse(-moves, here.roots)
        arrived = steps / 2 * there.force - back / steps
        with np.errstate(invalid="ignore", over="ignore"):
            gain = here.potential - there.potential + (momenta**2 - arrived**2).sum(axis=1) / 2
        accepted &= gain > -random.exponential(size=_CHAINS)
        returns, accepted = self._moves(there, back, accepted)
        accepted &= np.abs(returns + moves).max(axis=1) < 100 * _TOLERANCE
        self._adopt(there, accepted)
        self.momenta = np.where(accepted[:, None], arrived, -momenta)
        return float(accepted.mean())

    def _adopt(self, there: _Places, accepted: Flags) -> None:
        for own, new in zip(self.here, there, strict=True):
            own[accepted] = new[accepted]

    def _nearest_modes(self, x: Floats) -> Ints:
        offsets = (x[:, None] - self.modes.x) / self.widths
        return np.asarray((offsets[:, :, self.free] ** 2).sum(axis=2).argmin(axis=1))

    def _jump(self) -> None:
        """Offer every chain the place that matches its own, in another mode."""
        here, count, own = self.here, len(self.modes.x), self._nearest_modes(self.here.x)
        other = (own + self.generator.integers(1, count, _CHAINS)) % count
        origin, target = self.modes.take(own), self.modes.take(other)
        offsets = ((here.x - origin.x) / self.widths)[:, self.free]
        impulses = origin.impulse(offsets, here.roots)
        moves, accepted = self._moves(target, impulses, np.ones(_CHAINS, dtype=bool))
        there = self._places(target.x + moves @ self.units)
        with np.errstate(invalid="ignore"):
            gain = there.log_density_from(target) - here.log_density_from(origin)
        accepted &= gain > -self.generator.exponential(size=_CHAINS)
        accepted &= self._nearest_modes(there.x) == other
        returns, accepted = self._moves(origin, impulses, accepted)
        self._adopt(there, accepted & (np.abs(returns - offsets).max(axis=1) < 100 * _TOLERANCE))

    def run(self, count: int, learning_rate: float = 0.0) -> Floats:
        """The next draws of every chain, as (chain, draw, parameter)."""
        draws = np.empty((_CHAINS, count, len(self.widths)))
        for draw in range(count):
            self.step *= math.exp(learning_rate * (self._advance() - _WANTED_ACCEPTANCE))
            if len(self.modes.x) > 1 and not learning_rate:
                self._jump()
            self.step, draws[:, draw] = min(self.step, 1.5), self.here.x
        return draws

    def warm_up(self) -> Floats:
        """Tune the widths and the step size; return the last draws."""
        for count in _WINDOWS[:-1]:
            spreads = self.run(count, 0.3)[:, count // 2 :].std(axis=(0, 1))
            widths = np.fmax(2 * spreads, self.widths / 5)
            self._measure_in(np.fmin(widths, self.model.parameters.widths), self.here.x)
        return self.run(_WINDOWS[-1], 0.1).reshape(-1, len(self.widths))
