"""Poisson terms, and the constraints that any kind of model may put on its parameters."""

import math
from typing import NamedTuple

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner
from muhat.kernels.minimiser.metric import Metric


class Constraints(NamedTuple):
    auxiliary: Floats  # each parameter's auxiliary observation
    gaussian: Ints
    precision_below: Floats  # 1/σ²
    precision_above: Floats
    poisson: Ints
    poisson_rate: Floats
    correlated: Ints
    correlated_column: Ints  # in the metric
    whitening: Floats  # turns the correlated residuals into independent pulls
    precision: Floats  # the inverse of their covariance


@inner
def deviance(observed: float, expected: float) -> tuple[float, float]:
    """ν − n + n·ln(n/ν), in a form that stays accurate for huge n, and its slope in ν."""
    if observed == 0:
        return (expected if expected >= 0 else math.inf), 1.0
    ratio = expected / observed
    if not ratio > 0:
        return math.inf, 0.0
    return observed * (ratio - 1 - math.log(ratio)), (expected - observed) / expected


@inner
def poisson_weight(observed: float, expected: float, softness: float) -> float:
    """The curvature n/ν², held near Fisher's 1/ν so that a step from far away lands near n."""
    if observed == 0:
        return max(softness, 0.01) / max(expected, 1.0)
    least = 0.1 * min(observed, 1.0) / max(expected, observed)
    return max(min(observed / expected, 20.0) / expected, least, 0.01 / max(expected, 1.0))


@inner
def add_constraints(constraints: Constraints, x: Floats, gradient: Floats) -> float:
    auxiliary = constraints.auxiliary
    value = 0.0
    for i in range(constraints.gaussian.size):
        p = constraints.gaussian[i]
        residual = x[p] - auxiliary[p]
        above, below = constraints.precision_above[i], constraints.precision_below[i]
        slope = residual * (above if residual > 0 else below)
        value += 0.5 * slope * residual
        gradient[p] += slope
    for i in range(constraints.poisson.size):
        p, rate = constraints.poisson[i], constraints.poisson_rate[i]
        term, slope = deviance(auxiliary[p], rate * x[p])
        value += term
        gradient[p] += rate * slope
    for i in range(constraints.correlated.size):
        pull = 0.0
        for j in range(i + 1):
            p = constraints.correlated[j]
            pull += constraints.whitening[i, j] * (x[p] - auxiliary[p])
        value += 0.5 * pull * pull
        for j in range(i + 1):
            gradient[constraints.correlated[j]] += constraints.whitening[i, j] * pull
    return value


@inner
def add_constraint_curvature(constraints: Constraints, x: Floats, curvature: Floats) -> None:
    """Add the second derivatives of the uncorrelated terms."""
    auxiliary = constraints.auxiliary
    for i in range(constraints.gaussian.size):
        p = constraints.gaussian[i]
        above = x[p] > auxiliary[p]
        curvature[p] += constraints.precision_above[i] if above else constraints.precision_below[i]
    for p in constraints.poisson:
        curvature[p] += auxiliary[p] / (x[p] * x[p]) if auxiliary[p] > 0 else 0.0


@inner
def add_correlations(constraints: Constraints, matrix: Floats) -> None:
    """Add the second derivatives of the correlated terms, in the metric's columns."""
    columns = constraints.correlated_column
    for i in range(columns.size):
        for j in range(columns.size):
            matrix[columns[i], columns[j]] += constraints.precision[i, j]


@inner
def linearise_constraints(
    constraints: Constraints, x: Floats, softness: float, metric: Metric
) -> None:
    """Add the constraints to a metric whose diagonal holds the likelihood's own second derivatives.

    Those may be negative; the sum is kept positive. Correlated pulls take the metric's last rows.
    """
    diagonal, auxiliary = metric.diagonal, constraints.auxiliary
    for i in range(constraints.gaussian.size):
        p = constraints.gaussian[i]
        above = x[p] > auxiliary[p]
        precision = constraints.precision_above[i] if above else constraints.precision_below[i]
        diagonal[p] = max(diagonal[p] + precision, 0.2 * precision)
    for i in range(constraints.poisson.size):
        p, rate = constraints.poisson[i], constraints.poisson_rate[i]
        diagonal[p] = max(diagonal[p], 0.0) + rate * rate * poisson_weight(
            auxiliary[p], rate * x[p], softness
        )
    count = constraints.correlated.size
    for i in range(count):
        row = metric.weight.size - count + i
        metric.weight[row] = 1.0
        for j in range(i + 1):
            metric.jacobian[constraints.correlated_column[j], row] = constraints.whitening[i, j]
