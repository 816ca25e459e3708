"""Hamiltonian Monte Carlo, with the model's metric as the mass matrix.

The chain moves in coordinates u that equal the parameters x far from their bounds, and approach
a bound exponentially, so that few trajectories are lost there.
"""

import math
from typing import NamedTuple

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.likelihood import State, evaluate, linearise, use_data
from muhat.kernels.linear import add_multiple, copy, dot
from muhat.kernels.minimiser.metric import Factors, Metric, factorise, solve

# Trajectories feel walls as springs, and so bounce. Their ends are judged by the true density.
_SOFTNESS = 0.2
_DIVERGENT_ENERGY = 50.0
_WANTED_ACCEPTANCE = 0.85
MAX_LEAPS = 400

# What a run adds up in `Chain.tally`.
ACCEPTANCE, DIVERGENCES, LEAPS, JUMPS = range(4)


class Target(NamedTuple):
    """The posterior besides the likelihood."""

    bounds: Floats
    warped: Ints  # the parameters that come near a bound
    warp: Floats  # for each: (lower, upper, width of the approach)
    tabulated: Ints  # the parameters with a prior of their own
    knots: Floats
    log_priors: Floats  # linear between the knots
    pivots: Ints  # a jump to another mode mirrors this parameter about `pivot_centres`
    pivot_centres: Floats
    jumps: Floats  # and shifts the others by ± this; the pivot's entry gives the direction


class Point(NamedTuple):
    u: Floats
    x: Floats
    gradient: Floats  # in u
    stretch: Floats  # dx/du
    curvature: Floats  # what the change of variables and the priors add to the Hessian's diagonal


class Chain(Record):
    mass: Metric
    factors: Factors
    here: Point
    there: Point
    momentum: Floats
    velocity: Floats
    tally: Floats


class Averages(Record):
    """Sums over draws of the metric in u, from which warm-up makes the next mass matrix."""

    scratch: Metric
    total: Metric  # slopes times √weight; the diagonal also has their squares


@inner
def _soft_step(z: float) -> tuple[float, float]:
    """ln(1 + eᶻ) and its slope."""
    if abs(z) > 36:
        return (z, 1.0) if z > 0 else (math.exp(z), math.exp(z))
    grown = math.exp(z)
    return math.log1p(grown), grown / (1 + grown)


@inner
def _potential(state: State, target: Target, point: Point, softness: float) -> tuple[float, bool]:
    """−ln of the posterior density in u, and whether softness changed it."""
    u, x, gradient = point.u, point.x, point.gradient
    copy(u, x)
    for i in range(target.warped.size):
        p, lower, upper, width = (
            target.warped[i],
            target.warp[i, 0],
            target.warp[i, 1],
            target.warp[i, 2],
        )
        # Measured from the nearer bound, where precision matters.
        near, sign = (lower, 1.0) if u[p] - lower < upper - u[p] else (upper, -1.0)
        inside, rise = _soft_step(sign * (u[p] - near) / width)
        beyond, fall = _soft_step((sign * (u[p] - near) - (upper - lower)) / width)
        x[p], point.stretch[p] = near + sign * width * (inside - beyond), rise - fall
        point.curvature[p] = sign * (1 - rise - fall) / width  # for now, the slope of ln(stretch)
    for p in range(x.size):
        if not target.bounds[0, p] <= x[p] <= target.bounds[1, p]:
            return math.inf, False
    value, soft = evaluate(state, x, gradient, softness)
    for i in range(target.tabulated.size):
        p, knots = target.tabulated[i], target.knots[i]
        left, right = 0, knots.size - 1
        while right - left > 1:
            middle = (left + right) // 2
            left, right = (middle, right) if knots[middle] <= x[p] else (left, middle)
        slope = (target.log_priors[i, right] - target.log_priors[i, left]) / (
            knots[right] - knots[left]
        )
        value -= target.log_priors[i, left] + slope * (x[p] - knots[left])
        gradient[p] -= slope
    for i in range(target.warped.size):
        p, width = target.warped[i], target.warp[i, 2]
        stretch, log_slope = point.stretch[p], point.curvature[p]
        value -= math.log(stretch)
        point.curvature[p] = stretch * (gradient[p] * log_slope + (1 - stretch) / (width * width))
        gradient[p] = gradient[p] * stretch - log_slope
    return (value if value < math.inf else math.inf), soft


@inner
def _true_potential(state: State, target: Target, point: Point) -> float:
    """The potential with hard walls. Leaves the soft gradient in `point`."""
    value, soft = _potential(state, target, point, _SOFTNESS)
    if soft:
        value, _ = _potential(state, target, point, 0.0)
        _potential(state, target, point, _SOFTNESS)
    return value


@inner
def _draw_momentum(mass: Metric, factors: Factors, noise: Floats, momentum: Floats) -> None:
    """From N(0, M), with one normal number for each parameter and each row of the Jacobian."""
    rows = noise[momentum.size :]
    for p in range(momentum.size):
        momentum[p] = noise[p] / factors.scale[p] if factors.scale[p] > 0 else 0.0
    for i in range(mass.shared.size):
        momentum[mass.shared[i]] += dot(mass.jacobian[i], rows)
    for i in range(mass.local.size):
        momentum[mass.local[i]] += mass.local_slope[i] * rows[mass.local_row[i]]


@inner
def _leap(
    state: State, target: Target, chain: Chain, potential: float, step: float, leaps: int
) -> tuple[float, float]:
    """Follow a trajectory from `here` to `there`; return the potential there and the energy error.

    The error is NaN for a trajectory that ran out of bounds, which says nothing of the step size.
    """
    there, momentum, velocity = chain.there, chain.momentum, chain.velocity
    copy(chain.here.u, there.u)
    solve(chain.mass, chain.factors, momentum, velocity)
    energy = potential + 0.5 * dot(momentum, velocity)
    add_multiple(-0.5 * step, chain.here.gradient, momentum)
    soft = False
    for leap in range(leaps):
        solve(chain.mass, chain.factors, momentum, velocity)
        add_multiple(step, velocity, there.u)
        potential, soft = _potential(state, target, there, _SOFTNESS)
        chain.tally[LEAPS] += 1
        if not potential < energy + _DIVERGENT_ENERGY:
            for p in range(momentum.size):
                outside = not target.bounds[0, p] <= there.x[p] <= target.bounds[1, p]
                if outside and step * abs(velocity[p]) < 0.3 * (
                    target.bounds[1, p] - target.bounds[0, p]
                ):
                    return math.inf, math.nan
            return math.inf, math.inf
        add_multiple(-step if leap < leaps - 1 else -0.5 * step, there.gradient, momentum)
    if soft:
        potential = _true_potential(state, target, there)
        if potential == math.inf:
            return math.inf, math.nan
    solve(chain.mass, chain.factors, momentum, velocity)
    return potential, potential + 0.5 * dot(momentum, velocity) - energy


@inner
def _propose_jump(target: Target, jump: int, u: Floats, jumped: Floats) -> None:
    """A move that is its own inverse, from one mode to the other."""
    pivot, centre = target.pivots[jump], target.pivot_centres[jump]
    copy(u, jumped)
    forwards = (centre - u[pivot]) * target.jumps[jump, pivot] > 0
    add_multiple(1.0 if forwards else -1.0, target.jumps[jump], jumped)
    jumped[pivot] = 2 * centre - u[pivot]


@inner
def _move(chain: Chain) -> None:
    copy(chain.there.u, chain.here.u)
    copy(chain.there.x, chain.here.x)
    copy(chain.there.gradient, chain.here.gradient)


@inner
def _add_metric(metric: Metric, point: Point, total: Metric) -> None:
    for row in range(metric.weight.size):
        metric.weight[row] = math.sqrt(metric.weight[row])
    for p in range(point.u.size):
        own = max(metric.diagonal[p], 0.0) * point.stretch[p] ** 2
        total.diagonal[p] += own + max(point.curvature[p], -0.5 * own)
    for i in range(metric.shared.size):
        p, slopes = metric.shared[i], metric.jacobian[i]
        for row in range(slopes.size):
            slopes[row] *= metric.weight[row] * point.stretch[p]
        add_multiple(1.0, slopes, total.jacobian[i])
        total.diagonal[p] += dot(slopes, slopes)
    for i in range(metric.local.size):
        slope = (
            metric.local_slope[i]
            * metric.weight[metric.local_row[i]]
            * point.stretch[metric.local[i]]
        )
        total.local_slope[i] += slope
        total.diagonal[metric.local[i]] += slope * slope


@kernel
def run_chain(
    state: State,
    data: Floats,
    target: Target,
    chain: Chain,
    averages: Averages,
    step: float,
    duration: float,
    learning_rate: float,
    normals: Floats,
    uniforms: Floats,
    draws: Floats,
) -> float:
    """Advance `chain.here.u` by one draw for each row of random numbers; return the step size.

    With a learning rate, the step size adapts and the metric is summed. NaN means a bad start.
    """
    use_data(state, data)
    potential = _true_potential(state, target, chain.here)
    if potential == math.inf:
        return math.nan
    for draw in range(draws.shape[0]):
        if learning_rate > 0:
            _potential(state, target, chain.here, _SOFTNESS)
            linearise(state, chain.here.x, _SOFTNESS, averages.scratch)
            _add_metric(averages.scratch, chain.here, averages.total)
        # Varied lengths avoid periodic orbits, and varied steps get through stiff corners.
        size = step * (0.5 + 0.7 * uniforms[draw, 0])
        leaps = min(int(duration * (0.5 + uniforms[draw, 1]) / size) + 1, MAX_LEAPS)
        _draw_momentum(chain.mass, chain.factors, normals[draw], chain.momentum)
        reached, error = _leap(state, target, chain, potential, size, leaps)
        if math.log(uniforms[draw, 2]) < -error:
            _move(chain)
            potential = reached
        if not math.isnan(error):
            acceptance = math.exp(min(-error, 0.0))
            step *= math.exp(learning_rate * (acceptance - _WANTED_ACCEPTANCE))
            chain.tally[ACCEPTANCE] += acceptance
            chain.tally[DIVERGENCES] += error > _DIVERGENT_ENERGY
        if target.pivots.size:
            _propose_jump(
                target, int(uniforms[draw, 3] * target.pivots.size), chain.here.u, chain.there.u
            )
            reached = _true_potential(state, target, chain.there)
            if math.log(uniforms[draw, 4]) < potential - reached:
                _move(chain)
                potential = reached
                chain.tally[JUMPS] += 1
        copy(chain.here.x, draws[draw])
    return step


@kernel
def factorise_metric(metric: Metric, held: Flags, factors: Factors) -> float:
    """Factorise the metric; return ln det M over the parameters that are not held."""
    factorise(metric, held, factors)
    total = 0.0
    for scales in (factors.scale, factors.row_scale, factors.inverse_diagonal):
        for scale in scales:
            total -= 2 * math.log(scale) if scale > 0 else 0.0
    return total
