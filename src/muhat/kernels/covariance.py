"""The steps that invert a Hessian. `fitting.covariance` takes over where one is not positive."""

import math

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.hessian import Hessian
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.simd import LANES, store
from muhat.kernels.linear import add_multiple, add_product, cholesky, combination, copy, dot, fill

# In a matrix scaled to a unit diagonal, a smaller pivot or eigenvalue counts as flat.
FLAT = 1e-12


@inner
def _invert_group(within: Floats, local: Ints, varied: Flags, inverse: Floats) -> float:
    """Gauss-Jordan elimination over the varied members; returns ln det, or NaN."""
    size, log_determinant = local.size, 0.0
    for i in range(size):
        for j in range(size):
            inverse[i, j] = within[i, j] if varied[local[i]] and varied[local[j]] else 0.0
    for k in range(size):
        if varied[local[k]]:
            pivot, inverse[k, k] = inverse[k, k], 1.0
            if not pivot > FLAT * abs(within[k, k]):
                return math.nan
            log_determinant += math.log(pivot)
            for j in range(size):
                inverse[k, j] /= pivot
            for i in range(size):
                if i != k:
                    factor, inverse[i, k] = inverse[i, k], 0.0
                    add_multiple(-factor, inverse[k], inverse[i])
    return log_determinant


@kernel
def invert_groups(hessian: Hessian, varied: Flags, inverse: Floats, logs: Floats) -> float:
    """Invert each group of local parameters, with its ln det in `logs`; return their sum."""
    total = 0.0
    for g in range(logs.size):
        first, last = hessian.groups[g], hessian.groups[g + 1]
        within, local = hessian.within[first:last], hessian.local[first:last]
        logs[g] = _invert_group(within, local, varied, inverse[first:last])
        total += logs[g]
    return total


@kernel
def eliminate(
    hessian: Hessian, varied: Flags, inverse: Floats, cross: Floats, response: Floats, schur: Floats
) -> None:
    """Find how the local parameters follow the shared ones, and the Hessian that is left for those.

    All outputs start as zeros, and only the upper triangle of `schur` is set.
    """
    shared, groups = hessian.shared, hessian.groups
    for i in range(cross.shape[0]):
        for j in range(shared.size if varied[hessian.local[i]] else 0):
            cross[i, j] = hessian.to_shared[i, j] if varied[shared[j]] else 0.0
    for g in range(groups.size - 1):
        for i in range(groups[g], groups[g + 1]):
            for j in range(groups[g], groups[g + 1]):
                add_multiple(-inverse[i, j - groups[g]], cross[j], response[i])
    for i in range(shared.size):
        for j in range(i, shared.size if varied[shared[i]] else 0):
            schur[i, j] = hessian.among_shared[i, j] if varied[shared[j]] else 0.0
    add_product(cross, response, schur)


@kernel
def inverse_root(matrix: Floats, shared: Ints, varied: Flags, scratch: Floats) -> float:
    """Replace the matrix by a triangular R with R·Rᵀ = its inverse; return ln det, or NaN."""
    size, width = shared.size, matrix.shape[1]
    scale, inverse_diagonal, log_determinant = scratch[0], scratch[1, :size], 0.0
    for i in range(size):
        if varied[shared[i]]:
            scale[i] = 1 / math.sqrt(matrix[i, i])
            log_determinant += math.log(matrix[i, i])
    for i in range(size):
        row = matrix[i]
        for j in range(i + 1, size):
            row[j] *= scale[i] * scale[j]
        row[i] = 0.0
    cholesky(matrix, inverse_diagonal, FLAT / 4)
    for i in range(size - 1, -1, -1):
        if not (inverse_diagonal[i] ** 2 * FLAT < 1 and abs(log_determinant) < math.inf):
            return math.nan
        log_determinant -= 2 * math.log(inverse_diagonal[i])
        # From the right, so that the entries of U that are still needed are still there.
        for j in range(width - LANES, i - LANES, -LANES):
            later = combination(matrix[i], matrix, i + 1, min(j + LANES, size), j)
            store(matrix, i * width + j, later * -inverse_diagonal[i])
        fill(matrix[i, :i], 0.0)
        matrix[i, i] = inverse_diagonal[i]
    for i in range(size):
        row = matrix[i]
        for j in range(i, size):
            row[j] *= scale[i]
    return log_determinant


@kernel
def spread_root(
    hessian: Hessian,
    inverse: Floats,
    response: Floats,
    root: Floats,
    triangular: bool,
    spread: Floats,
    variances: Floats,
) -> None:
    """Extend the shared parameters' root to the local ones, and find every variance."""
    size, width, groups = hessian.shared.size, root.shape[1], hessian.groups
    for i in range(size):
        copy(root[i], spread[hessian.shared[i]])
        variances[hessian.shared[i]] = dot(root[i], root[i])
    for g in range(groups.size - 1):
        for i in range(groups[g], groups[g + 1]):
            p = hessian.local[i]
            for j in range(0, width, LANES):
                last = min(j + LANES, size) if triangular else size
                store(spread, p * width + j, combination(response[i], root, 0, last, j))
            variances[p] = inverse[i, i - groups[g]] + dot(spread[p], spread[p])
