"""A positive approximation to the Hessian, M = Jᵀ·diag(weight)·J + diag(diagonal).

It steers the descent and is the sampler's mass matrix. A *local* parameter acts on a single row
of J (a bin), and is eliminated in closed form. The *shared* ones are solved for directly or, if
there are fewer rows than parameters, through Woodbury's identity.
"""

import math

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, aligned, load, padded, spread, store, total
from muhat.kernels.linear import add_multiple, add_product, cholesky, dot, fill, solve_cholesky

# An unconstrained parameter gets this share of its Gauss-Newton curvature on the diagonal.
_LEAST_DIAGONAL = 1e-11


class Metric(Record):
    jacobian: Floats  # (shared parameters, rows)
    local_slope: Floats
    weight: Floats
    diagonal: Floats
    shared: Ints
    local: Ints
    local_row: Ints
    column: Ints  # a shared parameter's place in `shared`, or -1 - a local one's in `local`

    @property
    def filled(self) -> tuple[Floats, ...]:
        """The arrays that a model's `linearise` fills."""
        return self.jacobian, self.local_slope, self.weight, self.diagonal


class Factors(Record):
    """M's factorisation. With C = diag(diagonal), its shared part is √C·(1 + Z·Zᵀ)·√C."""

    by_rows: bool  # Woodbury: factorise 1 + Zᵀ·Z instead
    z: Floats  # Z if by_rows, otherwise Zᵀ
    upper: Floats
    inverse_diagonal: Floats
    scale: Floats  # 1/√C, and 0 for a held parameter
    local_z: Floats
    row_scale: Floats  # 1/√(1 + Σ local_z²)
    on_shared: Floats  # these three are scratch
    on_rows: Floats
    from_locals: Floats
    stiffness: Floats  # one number: how far the rows' curvature exceeds a constraint's, at most


def new_metric(shared: Ints, local: Ints, local_row: Ints, column: Ints, rows: int) -> Metric:
    width = padded(rows)
    diagonal = np.zeros(len(shared) + len(local))
    jacobian = aligned(len(shared), width)
    return Metric(
        jacobian, np.zeros(len(local)), aligned(width), diagonal, shared, local, local_row, column
    )


def new_factors(metric: Metric, rows: int) -> Factors:
    shared, width = metric.jacobian.shape
    by_rows = rows < shared
    size = min(rows, shared)
    return Factors(
        by_rows,
        aligned(max(rows, shared), padded(size)),
        aligned(padded(size), padded(size)),
        np.zeros(size),
        np.zeros(len(metric.diagonal)),
        np.zeros(len(metric.local)),
        aligned(width),
        aligned(padded(shared)),
        aligned(width),
        aligned(width),
        np.zeros(1),
    )


@inner
def _inverse_root(diagonal: float, from_rows: float, held: bool) -> float:
    return 0.0 if held else 1 / math.sqrt(max(diagonal, _LEAST_DIAGONAL * from_rows, 1e-100))


@inner
def _row_curvature(metric: Metric, i: int) -> float:
    squares, width = spread(0.0), metric.weight.size
    for row in range(0, width, LANES):
        slopes = load(metric.jacobian, i * width + row)
        squares += slopes * slopes * load(metric.weight, row)
    result: float = total(squares)
    return result


@inner
def _damped(diagonal: float, from_rows: float, x: float, damping: float) -> float:
    return (1 + damping) * diagonal if diagonal > 0 else damping / (x * x + 1e4 / from_rows)


@inner
def damp(metric: Metric, x: Floats, damping: float) -> None:
    """Shorten the steps that the rows do not demand, as Levenberg and Marquardt do.

    A parameter's yardstick is its constraint's width or, without one, its own size.
    """
    for i in range(metric.shared.size):
        p = metric.shared[i]
        metric.diagonal[p] = _damped(metric.diagonal[p], _row_curvature(metric, i), x[p], damping)
    for i in range(metric.local.size):
        p, from_row = (
            metric.local[i],
            metric.local_slope[i] ** 2 * metric.weight[metric.local_row[i]],
        )
        metric.diagonal[p] = _damped(metric.diagonal[p], from_row, x[p], damping)


@inner
def factorise(metric: Metric, held: Flags, factors: Factors) -> None:
    """Factorise M for the parameters that are not held."""
    jacobian, z, row_scale, root = metric.jacobian, factors.z, factors.row_scale, factors.on_rows
    width = root.size
    for row in range(width):
        root[row] = math.sqrt(metric.weight[row])
        row_scale[row] = 1.0
    for i in range(metric.local.size):
        p, row = metric.local[i], metric.local_row[i]
        slope = metric.local_slope[i] * root[row]
        factors.scale[p] = _inverse_root(metric.diagonal[p], slope * slope, held[p])
        factors.local_z[i] = slope = slope * factors.scale[p]
        row_scale[row] += slope * slope
    for row in range(width):
        row_scale[row] = 1 / math.sqrt(row_scale[row])
        root[row] *= row_scale[row]
    factors.stiffness[0] = 0.0
    for i in range(metric.shared.size):
        p = metric.shared[i]
        from_rows = _row_curvature(metric, i)
        if metric.diagonal[p] > 0 and not held[p]:
            factors.stiffness[0] = max(factors.stiffness[0], from_rows / metric.diagonal[p])
        factors.scale[p] = scale = _inverse_root(metric.diagonal[p], from_rows, held[p])
        if factors.by_rows:
            for row in range(0, width, LANES):
                store(z, i * width + row, load(jacobian, i * width + row) * load(root, row) * scale)
        else:
            for row in range(z.shape[0]):
                z[row, i] = jacobian[i, row] * root[row] * scale
    for at in range(0, factors.upper.size, LANES):
        store(factors.upper, at, spread(0.0))
    add_product(z, z, factors.upper)
    # The pivots of one plus a Gram matrix are at least 1, whatever rounding says.
    cholesky(factors.upper, factors.inverse_diagonal, 1.0)


@inner
def solve(metric: Metric, factors: Factors, vector: Floats, solution: Floats) -> None:
    """solution = M⁻¹·vector, with zeros for held parameters. The two may be one array."""
    z, scale, row_scale = factors.z, factors.scale, factors.row_scale
    on_shared, on_rows, from_locals = factors.on_shared, factors.on_rows, factors.from_locals
    fill(from_locals, 0.0)
    for i in range(metric.local.size):
        p, row = metric.local[i], metric.local_row[i]
        from_locals[row] += factors.local_z[i] * row_scale[row] * scale[p] * vector[p]
    for i in range(metric.shared.size):
        on_shared[i] = scale[metric.shared[i]] * vector[metric.shared[i]]
    # Both branches leave on_rows = Zᵀ·(the shared solution) + from_locals.
    if factors.by_rows:
        for row in range(on_rows.size):
            on_rows[row] = from_locals[row]
        for i in range(z.shape[0]):
            add_multiple(on_shared[i], z[i], on_rows)
        solve_cholesky(factors.upper, factors.inverse_diagonal, on_rows)
        for i in range(z.shape[0]):
            on_shared[i] -= dot(z[i], on_rows)
    else:
        for row in range(z.shape[0] if metric.local.size else 0):
            add_multiple(-from_locals[row], z[row], on_shared)
        solve_cholesky(factors.upper, factors.inverse_diagonal, on_shared)
        for row in range(z.shape[0] if metric.local.size else 0):
            on_rows[row] = dot(z[row], on_shared) + from_locals[row]
    for i in range(metric.shared.size):
        solution[metric.shared[i]] = scale[metric.shared[i]] * on_shared[i]
    for i in range(metric.local.size):
        p, row = metric.local[i], metric.local_row[i]
        coupled = factors.local_z[i] * row_scale[row] * on_rows[row]
        solution[p] = scale[p] * (scale[p] * vector[p] - coupled)
