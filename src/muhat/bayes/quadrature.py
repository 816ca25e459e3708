"""L′ by adaptive Gauss-Legendre quadrature, for models with few nuisance parameters.

Every parameter's range is cut into panels. A panel is split while the last Legendre coefficients
of the integrand on it matter to the posterior, and ranges grow while their ends do.
"""

import math
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
from numpy.polynomial import legendre

from muhat.bayes.grids import distinct
from muhat.bayes.laplace import Laplace, own_scale
from muhat.bayes.marginal import LOG_ZERO, PRECISE_CELLS, Marginal
from muhat.bayes.modes import thinness
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.parameters import Gaussian

MAX_NUISANCES = 3
_TOLERANCES = (1e-13, 1e-7, 1e-7, 3e-6)  # by the number of nuisance parameters
# Across a wall or a narrow ridge the estimated error falls slowly, and overstates the true one.
_PASSABLE, _AFTER_SHARE = 2e-3, 0.1  # this will do, once this share of the budget is spent
_ORDER, _POI_ORDER = 8, 14
_MAX_ROUNDS, _MAX_POSITIONS, _NODES_PER_WIDTH = 60, 20_000, 30
_BLOCK = 2_000_000  # numbers held at a time
_FINE = (1 - np.cos(np.linspace(0, math.pi, 401))) / 2
# L′ may go to zero as a power at the lower end.
_FIRST_FINE = np.concatenate([[0], np.geomspace(1e-7, _FINE[200], 1500), _FINE[201:]])


class TooCostly(InferenceError):
    """Quadrature did not converge within its budget."""


@cache
def _rule(order: int) -> tuple[Floats, Floats, Floats]:
    """Nodes and weights on [0, 1], and the matrix from values to Legendre coefficients."""
    nodes, weights = legendre.leggauss(order)
    to_coefficients = np.linalg.inv(legendre.legvander(nodes, order - 1)).astype(float)
    return (nodes + 1) / 2, weights / 2, to_coefficients


@dataclass
class _Axis:
    index: int
    bounds: tuple[float, float]
    breaks: Floats
    order: int = _ORDER
    error: float = math.inf  # in probability, before the last improvement

    def nodes(self) -> Floats:
        steps = np.diff(self.breaks)[:, None]
        return (self.breaks[:-1, None] + steps * _rule(self.order)[0]).ravel()

    def weights(self) -> Floats:
        return (np.diff(self.breaks)[:, None] * _rule(self.order)[1]).ravel()

    def roughness(self, heights: Floats) -> Floats:
        """The size of the last two coefficients on each panel, for (node, ...) heights."""
        panels = heights.reshape(-1, self.order, *heights.shape[1:])
        last = np.abs(np.tensordot(_rule(self.order)[2][-2:], panels, (1, 1)))
        return np.asarray(0.3 * last[0] + last[1])

    def improve(self, errors: Floats, heights: Floats, tolerance: float) -> bool:
        """Split and extend as the panels' errors and the posterior's heights demand."""
        breaks, steps, new = self.breaks, np.diff(self.breaks), []
        self.error = float(errors.sum())
        if self.error > tolerance:
            new += (breaks[:-1] + steps / 2)[errors > tolerance / len(errors)].tolist()
        for end, side, bound in zip((0, -1), (-1, 1), self.bounds, strict=True):
            span, panel = breaks[-1] - breaks[0], heights.reshape(-1, self.order)[end]
            if breaks[end] != bound and heights[end] * span > tolerance:
                new.append(float(np.clip(breaks[end] + side * span, *self.bounds)))
                self.error += heights[end] * span
            elif breaks[end] == bound and errors[end] > tolerance and panel[end] == panel.max():
                new += [bound - side * steps[end] / parts for parts in (4, 8, 16, 32)]
        self.breaks = np.unique(np.append(breaks, new))
        return len(self.breaks) > len(breaks)


def _first_breaks(problem: BayesProblem, index: int, needed: Floats, wanted: Floats) -> Floats:
    """Breaks at kinks and at the `needed` places, and at the `wanted` ones that are not close."""
    lower, upper = problem.region.bounds[:, index]
    if isinstance(constraint := problem.model.parameters.flat[index].constraint, Gaussian):
        kinks = np.array([-1.0, 0.0, 1.0] if constraint[:2] == (0, 1) else [constraint.observed])
        needed = np.append(needed, kinks[(kinks > wanted.min()) & (kinks < wanted.max())])
    wanted = np.unique(wanted)
    breaks = np.clip(np.append(needed, wanted[[0, -1]]), lower, upper)
    for place, gap in zip(wanted, np.gradient(wanted), strict=True):
        if lower < place < upper and np.abs(breaks - place).min() > 0.45 * gap:
            breaks = np.append(breaks, place)
    return distinct(breaks)


def _nuisance_axis(problem: BayesProblem, laplace: Laplace, index: int, errors: Floats) -> _Axis:
    lower, upper = problem.region.bounds[:, index].tolist()
    width = np.fmin(errors[index], np.fmin(upper - lower, problem.model.parameters.widths[index]))
    width = width if 0 < width < math.inf else own_scale(laplace.fit, index)
    points = [laplace.fit.minimum.x, *laplace.modes]
    wanted = np.add.outer([x[index] for x in points], width * np.array([-7, -3.2, 0, 3.2, 7]))
    # The posterior's tails in the parameter of interest pull the others along.
    low, _, high = laplace.bulk(laplace.marginal, 0.999)
    pulled = np.array([laplace.point_at(position).x[index] for position in (low, high)])
    marks = np.array(problem.chosen[index].landmarks[::2] if index in problem.chosen else ())
    outside = pulled[(pulled < wanted.min()) | (pulled > wanted.max())]
    return _Axis(
        index, (lower, upper), _first_breaks(problem, index, marks, np.append(wanted, outside))
    )


def _poi_axis(problem: BayesProblem, laplace: Laplace, anchors: tuple[float, ...]) -> _Axis:
    prior = problem.prior
    low, centre, high = laplace.bulk(laplace.marginal, 0.84)
    ends = laplace.marginal.curve(prior).density.quantiles([1e-11, 1 - 1e-11])
    steps = (high - low) * 4.0 ** np.arange(60)
    wanted = np.concatenate([centre - steps, [centre], centre + steps])
    wanted = np.append(wanted[(wanted > ends[0]) & (wanted < ends[1])], ends)
    needed = np.append(
        prior.landmarks[1:-1:2], laplace.peaks[np.abs(laplace.peaks - centre) > 4 * laplace.scale]
    )
    breaks, bounds = (
        _first_breaks(problem, problem.index, needed, wanted),
        (prior.lower, prior.upper),
    )
    for end, bound in zip((0, -1), bounds, strict=True):
        if abs(breaks[end] - bound) < 0.3 * abs(breaks[end] - centre):
            breaks[end] = bound
    bounds = min((bounds[0], *anchors)), max((bounds[1], *anchors))
    ends = np.clip([prior.lower, prior.upper], min([*breaks, *anchors]), max([*breaks, *anchors]))
    return _Axis(problem.index, bounds, np.unique([*breaks, *anchors, *ends]), _POI_ORDER)


def _log_terms(problem: BayesProblem, points: Floats, positions: Floats) -> Floats:
    """ln (likelihood × nuisance priors) at each point, with μ at each position."""
    model, rows = problem.model, np.arange(len(points))
    values = model.along(points, problem.data, problem.index, positions)
    best = values.argmin(axis=1)
    points[:, problem.index] = positions[best]
    with np.errstate(invalid="ignore"):
        offsets = values[rows, best] - model.evaluate_each(points, problem.data[None])[0]
        offsets += problem.log_factors(points)
    offsets[~np.isfinite(offsets)] = -np.inf
    return np.subtract(offsets[:, None], values, out=values)


def _integrate(
    problem: BayesProblem, x: Floats, axes: list[_Axis], positions: Floats
) -> tuple[Floats, list[Floats]]:
    """ln L′ at the positions, and for each axis the share of each of its nodes in that."""
    shape = [len(axis.weights()) for axis in axes] or [1]
    grids = [(axis.index, axis.nodes(), np.log(axis.weights())) for axis in axes]
    sums = [np.zeros((size, len(positions))) for size in shape]
    top = np.full(len(positions), LOG_ZERO)
    rows = max(_BLOCK // (math.prod(shape[1:]) * len(positions)), 1)
    for first in range(0, shape[0], rows):
        block = [min(rows, shape[0] - first), *shape[1:]]
        points, log_weights = np.tile(x, (math.prod(block), 1)), np.zeros(math.prod(block))
        places = np.indices(block).reshape(len(block), -1)
        places[0] += first
        for (p, nodes, logs), place in zip(grids, places, strict=False):
            points[:, p] = nodes[place]
            log_weights += logs[place]
        terms = _log_terms(problem, points, positions)
        terms += log_weights[:, None]
        higher = np.maximum(top, terms.max(axis=0))
        terms -= higher
        terms = np.exp(np.maximum(terms, -600, out=terms), out=terms).reshape(*block, -1)
        for a, total in enumerate(sums):
            total *= np.exp(top - higher)
            part = terms.sum(axis=tuple(b for b in range(len(block)) if b != a))
            total[slice(first, first + rows) if a == 0 else slice(None)] += part
        top = higher
    total = sums[0].sum(axis=0)
    return top + np.log(total), [part / total for part in sums[: len(axes)]]


def _improve_nuisance(axis: _Axis, shares: Floats, importance: Floats, tolerance: float) -> bool:
    heights = shares / axis.weights()[:, None]
    masses = shares.reshape(-1, axis.order, len(importance)).sum(axis=1)
    rough = axis.roughness(heights) * np.diff(axis.breaks)[:, None]
    # Gauss's rule is exact to twice the order, where the coefficients have fallen as much again.
    errors = rough * np.minimum(rough / (masses + 1e-300), 1) @ importance
    return axis.improve(errors, heights @ importance, tolerance)


def _improve_poi(axis: _Axis, logs: Floats, prior: Prior, tolerance: float) -> tuple[bool, Floats]:
    """Also returns each node's share of the posterior."""
    panels, log_weights = logs.reshape(-1, axis.order), np.log(axis.weights())
    log_shares = prior.log_density(axis.nodes()) + log_weights
    total = np.logaddexp.reduce(log_shares + logs)
    shares, tops = np.exp(log_shares + logs - total), panels.max(axis=1)
    log_masses = np.logaddexp.reduce(log_shares.reshape(panels.shape), axis=1)
    rough = axis.roughness(np.exp(panels - tops[:, None]).ravel())
    errors = rough * np.exp(np.minimum(tops + log_masses - total, 50))
    return axis.improve(errors, shares / axis.weights(), 10 * tolerance), shares


def _finely(axis: _Axis, logs: Floats) -> Marginal:
    """The polynomial through each panel's values, on a grid fine enough to stand for it."""
    own_places, _, to_coefficients = _rule(axis.order)
    nodes, fine, last = [], [], len(axis.breaks) - 2
    for number, panel in enumerate(logs.reshape(-1, axis.order)):
        places = (_FINE if number else _FIRST_FINE)[: None if number == last else -1]
        coefficients = to_coefficients @ np.exp(panel - panel.max())
        heights = legendre.legval(2 * places - 1, coefficients)
        # Where a negligible panel is not resolved, the polynomial is not to be believed.
        noise = max(100 * np.abs(coefficients[-2:]).sum(), 1e-300)
        smooth = np.log(np.maximum(heights, noise)) + panel.max()
        straight = np.minimum(np.interp(places, own_places, panel), smooth)
        nodes.append(np.interp(places, [0, 1], axis.breaks[number : number + 2]))
        fine.append(np.where(heights > noise, smooth, straight))
    kept, first = np.unique(np.concatenate(nodes), return_index=True)
    return Marginal(kept, np.concatenate(fine)[first], cells=PRECISE_CELLS)


def by_quadrature(
    problem: BayesProblem, laplace: Laplace, anchors: tuple[float, ...], budget: float
) -> Marginal:
    """ln L′ with all constants, also precise at the `anchors`. `budget` counts evaluations of L."""
    fit, tolerance = laplace.fit, _TOLERANCES[len(problem.nuisances)]
    # Every axis that a ridge crosses needs nodes all along it.
    if (
        problem.nuisances
        and (_NODES_PER_WIDTH * thinness(problem.model, problem.region, fit)) ** 2 > budget
    ):
        raise TooCostly("The posterior is too thin a ridge for quadrature. Use the sampler.")
    errors = fit.errors()
    axes = [_nuisance_axis(problem, laplace, p, errors) for p in problem.nuisances]
    poi, extra, spent = _poi_axis(problem, laplace, anchors), list(anchors), 0
    for _ in range(_MAX_ROUNDS):
        positions, used = np.append(poi.nodes(), extra), replace(poi)
        spent += len(positions) * math.prod(len(axis.weights()) for axis in axes)
        if spent > budget or len(positions) > _MAX_POSITIONS:
            break
        logs, shares = _integrate(problem, fit.minimum.x, axes, positions)
        logs -= problem.model.constant(problem.data)
        own = logs[: len(positions) - len(extra)]
        changed, importance = _improve_poi(poi, own, problem.prior, tolerance)
        importance = np.append(importance, [1.0] * len(extra))
        for axis, part in zip(axes, shares, strict=True):
            changed |= _improve_nuisance(axis, part, importance, tolerance)
        passable = sum(axis.error for axis in (poi, *axes)) < _PASSABLE
        costly = max(spent / budget, len(positions) / _MAX_POSITIONS) > _AFTER_SHARE
        if not changed or (passable and costly):
            marginal = _finely(used, own)
            marginal.logs[np.searchsorted(marginal.nodes, extra)] = logs[len(own) :]
            return marginal
    raise TooCostly("Quadrature did not converge on this model. Use the sampler.")
