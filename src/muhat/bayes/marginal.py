"""The marginal likelihood L′(μ) = ∫ L(μ, θ) π(θ) dθ, and the posterior that a prior makes of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from muhat.bayes.density import Density, density_from
from muhat.bayes.grids import cells_of, distinct, gauss_points, interpolated, log_integrals, refined
from muhat.bayes.priors import Prior
from muhat.core.arrays import Floats

# Stands for ln 0, so that differences stay finite.
LOG_ZERO = -1e30
# With this many cells, precision matters more than speed: each gets two points instead of one.
PRECISE_CELLS = 40_000
_SMOOTHED_NODES, _ROUGH, _DEEPEST = 4.0, 0.004, 30.0


class PriorCells:
    """A fine grid over the nodes, with the prior's mass in each cell."""

    def __init__(self, nodes: Floats, prior: Prior, count: int) -> None:
        lower, upper = max(nodes[0], prior.lower), min(nodes[-1], prior.upper)
        marks = refined(np.array(prior.landmarks), 10) if prior.landmarks else nodes[:0]
        coarse = distinct(np.clip(nodes, lower, upper), np.clip(marks, lower, upper))
        self.nodes, self.edges = nodes, refined(coarse, math.ceil(count / len(coarse)))
        self.centres = (self.edges[1:] + self.edges[:-1]) / 2
        self.owners = cells_of(nodes, self.centres)
        self.prior, self.log_masses = prior, prior.log_masses(self.edges)
        self.precise = count >= PRECISE_CELLS

    def weights(self) -> Floats:
        """Of each node, in the integral of prior × curve if that is straight between the nodes."""
        masses, left = np.exp(self.log_masses - self.log_masses.max()), self.owners
        right = masses * (self.centres - self.nodes[left]) / np.diff(self.nodes)[left]
        size = len(self.nodes)
        weights = np.bincount(left, masses - right, size) + np.bincount(left + 1, right, size)
        return np.asarray(weights, dtype=float)


@dataclass(frozen=True)
class Curve:
    """One estimate of ln L′, with a prior."""

    cells: PriorCells
    logs: Floats

    def log_at(self, positions: ArrayLike) -> Floats:
        nodes, positions = self.cells.nodes, np.asarray(positions, dtype=float)
        return interpolated(nodes, self.logs, cells_of(nodes, positions), positions)

    @cached_property
    def _integrated(self) -> tuple[Density, float]:
        cells = self.cells
        if cells.precise:
            points = gauss_points(cells.edges)
            logs = self.log_at(points) + cells.prior.log_density(points)
            return density_from(cells.edges, log_integrals(cells.edges, logs))
        logs = interpolated(cells.nodes, self.logs, cells.owners, cells.centres)
        return density_from(cells.edges, logs + cells.log_masses)

    @property
    def density(self) -> Density:
        return self._integrated[0]

    @property
    def log_integral(self) -> float:
        """ln ∫ L′ π dμ, with the prior as it is given."""
        return self._integrated[1]


Summary = Callable[[Curve], ArrayLike]


@dataclass(frozen=True)
class Marginal:
    """ln L′ at the nodes, up to a constant. Each of the `replicas` leaves out a batch of draws.

    A calculation without random numbers has no replicas. `cells` sets the fineness of integrals.
    """

    nodes: Floats
    logs: Floats
    replicas: Floats | tuple[()] = ()
    cells: int = 1500

    def curve(self, prior: Prior) -> Curve:
        return Curve(PriorCells(self.nodes, prior, self.cells), self.logs)

    def estimate(self, prior: Prior, summary: Summary) -> tuple[Floats, Floats]:
        """Any summary of the posterior, and its Monte Carlo error by the jackknife."""
        curve = self.curve(prior)
        value = np.asarray(summary(curve), dtype=float)
        if not len(self.replicas):
            return value, np.zeros_like(value)
        replicas = np.array([summary(Curve(curve.cells, logs)) for logs in self.replicas])
        noise = jackknife(replicas) * _memory(replicas)
        # The grid's error, from one half as fine. It matters where all draws give the same curve.
        kept = np.unique(np.append(np.arange(0, len(self.nodes), 2), len(self.nodes) - 1))
        coarse = Marginal(self.nodes[kept], self.logs[kept], cells=self.cells // 3)
        return value, np.hypot(noise, (summary(coarse.curve(prior)) - value) / 3)

    def smoothed(self) -> "Marginal":
        """Local parabolas in place of node-to-node noise, which would split modes and intervals.

        There is such noise only if the nuisance parameters all but fix the parameter of interest.
        """
        if not len(self.replicas):
            return self
        replicas = np.asarray(self.replicas)
        noise = jackknife(np.clip(np.diff(replicas, 2), -10, 10))
        bulk = self.logs[1:-1] > self.logs.max() - 2
        if not bulk.any() or np.median(noise[bulk]) < _ROUGH:
            return self
        seen = replicas.min(axis=0) > self.logs.max() - _DEEPEST
        known = np.flatnonzero(seen & (np.pad(noise, 1, mode="edge") < 2))
        matrix = np.eye(len(self.nodes))
        spacing = np.gradient(self.nodes)
        for node in known:
            reach = _SMOOTHED_NODES * spacing[max(node - 4, 0) : node + 5].max()
            offsets = (self.nodes[known] - self.nodes[node]) / reach
            near = np.abs(offsets) < 4
            if near.sum() > 4:
                root = np.exp(-(offsets[near] ** 2) / 4) * np.sqrt(spacing[known[near]] / reach)
                fitted = np.linalg.pinv(np.vander(offsets[near], 3) * root[:, None])[-1] * root
                matrix[node, known[near]] = fitted
        return replace(self, logs=matrix @ self.logs, replicas=replicas @ matrix.T)

    def joined(self, other: "Marginal", shifts: Floats, seam: float, side: int) -> "Marginal":
        """Continued by `other` beyond the seam. `shifts` raise its logs, then each replica."""
        own, new = side * (self.nodes - seam) <= 0, side * (other.nodes - seam) > 0
        new &= side * (other.nodes - self.nodes[own][-1 if side > 0 else 0]) > 1e-9 * abs(seam)
        nodes = np.concatenate([self.nodes[own], other.nodes[new]])
        order = np.argsort(nodes)
        rows = np.hstack([self.rows()[:, own], other.rows()[:, new] + shifts[:, None]])[:, order]
        return replace(self, nodes=nodes[order], logs=rows[0], replicas=rows[1:])

    def extrapolated(self, prior: Prior, centre: float) -> "Marginal":
        """Continued as a power of the distance from `centre`, wherever the prior has no end.

        Otherwise cutoffs beyond the last node would all agree, however heavy the tail.
        """
        nodes, logs, steps = [self.nodes], [self.logs], np.arange(1, 100)
        for last, end in ((0, prior.lower), (-1, prior.upper)):
            if math.isinf(end) and (reach := self.nodes[last] - centre):
                fall = np.interp(centre + reach / 2, self.nodes, self.logs) - self.logs[last]
                nodes.append(centre + reach * 2.0**steps)
                logs.append(np.maximum(self.logs[last] - max(fall, 0) * steps, LOG_ZERO))
        places, order = np.unique(np.concatenate(nodes), return_index=True)
        return Marginal(places, np.concatenate(logs)[order], cells=self.cells)

    def rows(self) -> Floats:
        """The logs, and then the replicas."""
        return np.array([self.logs, *self.replicas])


def jackknife(replicas: Floats) -> Floats:
    """The standard error, from estimates that each leave out one batch."""
    errors: Floats = replicas.std(axis=0) * math.sqrt(len(replicas) - 1)
    return errors


def _memory(replicas: Floats) -> Floats:
    """The factor on an error where chains move so slowly that successive batches are alike."""
    offsets = replicas - replicas.mean(axis=0)
    lagged, squares = (offsets[1:] * offsets[:-1]).sum(axis=0), (offsets**2).sum(axis=0)
    correlation = np.clip(lagged / np.maximum(squares, 1e-300), 0, 0.9)
    return np.asarray(np.sqrt((1 + correlation) / (1 - correlation)))


def marginal_from(nodes: Floats, batches: Floats) -> Marginal:
    """From each batch's sum of curves."""
    others = (1 - np.eye(len(batches))) @ batches
    with np.errstate(divide="ignore"):
        logs = np.maximum(np.log([batches.sum(axis=0), *others]), LOG_ZERO)
    return Marginal(nodes, logs[0], logs[1:])


def conditional_curves(nlls: Floats, weights: Floats) -> Floats:
    """p(μ | θ, data) / π(μ) at the nodes, from a row of −ln L for each θ."""
    with np.errstate(invalid="ignore"):
        curves = np.nan_to_num(np.exp(nlls.min(axis=1, keepdims=True) - nlls), copy=False)
    curves /= np.maximum(curves @ weights, 1e-300)[:, None]
    return curves
