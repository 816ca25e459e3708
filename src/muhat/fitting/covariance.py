"""The inverse of a Hessian, with the local parameters eliminated group by group."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.hessian import Hessian
from muhat.kernels.backend.simd import padded
from muhat.kernels.covariance import FLAT, eliminate, inverse_root, invert_groups, spread_root

# From here on LAPACK's use of the cache outweighs the time that it takes to import.
_LAPACK_SIZE = 600


class _Directions(NamedTuple):
    root: Floats  # root·rootᵀ is the inverse over the directions with positive curvature
    unbounded: Flags  # parameters that take part in any other direction
    downhill: Floats | None  # the most negative direction, scaled to a curvature of −1
    log_determinant: float


def _spectrum(upper: Floats, varied: Flags) -> tuple[Floats, Floats, Floats]:
    """The scale that gives a symmetric matrix a unit diagonal, then its eigenvalues and vectors."""
    matrix = np.where(np.outer(varied, varied), upper, np.eye(len(varied)))
    diagonal = np.nan_to_num(matrix.diagonal())
    scale = 1 / np.sqrt(np.where(diagonal == 0, 1, np.abs(diagonal)))
    values, vectors = np.linalg.eigh(np.nan_to_num(matrix * scale * scale[:, None]), "U")
    return scale, values, vectors


def _directions(upper: Floats, varied: Flags) -> _Directions:
    """For a symmetric matrix that is not positive, given by its upper triangle."""
    scale, values, vectors = _spectrum(upper, varied)
    good = values > FLAT
    unbounded = (vectors[:, ~good] ** 2).sum(axis=1) > 1e-6
    vectors *= (scale * varied)[:, None]
    downhill = vectors[:, 0] / np.sqrt(-values[0]) if values[0] < -1e-9 else None
    log_determinant = np.log(values[good]).sum() - 2 * np.log(scale).sum()
    root = vectors / np.sqrt(np.where(good, values, np.inf))
    return _Directions(root, unbounded, downhill, float(log_determinant))


def _lapack_inverse_root(matrix: Floats, varied: Flags) -> float:
    """As the kernel's `inverse_root`."""
    from scipy.linalg import lapack

    held = np.flatnonzero(~np.pad(varied, (0, len(matrix) - len(varied))))
    matrix[held, held] = 1
    diagonal = matrix.diagonal().copy()
    failed = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)[1]
    pivots = matrix.diagonal() ** 2
    if failed or not (pivots > FLAT * diagonal).all():
        return math.nan
    lapack.dtrtri(matrix.T, lower=True, overwrite_c=True)
    matrix[held, held] = 0
    return float(np.log(pivots).sum())


class Covariance:
    """H⁻¹ over the `varied` parameters, and zero for the others.

    `variances` is infinite for a parameter that the Hessian does not bound. `downhill` is a
    direction of negative curvature, or None. H⁻¹ is kept as S·Sᵀ plus each local group's inverse.
    """

    def __init__(self, hessian: Hessian, varied: Flags) -> None:
        self._hessian, self._varied = hessian, varied
        self._unbounded: list[int] = []
        self.downhill: Floats | None = None
        self.log_determinant = self._invert_groups()
        response, root = self._eliminated()
        if len(root) < _LAPACK_SIZE:
            logs = inverse_root(root, hessian.shared, varied, np.zeros((2, len(root))))
        else:
            logs = _lapack_inverse_root(root, varied[hessian.shared])
        if not (positive := math.isfinite(logs)):
            root, logs = self._partial_root()
        self.log_determinant += logs
        self._spread, self.variances = np.empty((len(varied), len(root))), np.empty(len(varied))
        spread_root(hessian, self._inverse, response, root, positive, self._spread, self.variances)
        if self._unbounded:
            self.variances[self._unbounded] = np.inf

    def _invert_groups(self) -> float:
        hessian = self._hessian
        self._inverse, logs = np.zeros(hessian.within.shape), np.empty(len(hessian.groups) - 1)
        if math.isfinite(total := invert_groups(hessian, self._varied, self._inverse, logs)):
            return total
        for g in np.flatnonzero(~np.isfinite(logs)):
            rows = slice(*hessian.groups[g : g + 2])
            members = hessian.local[rows]
            found = _directions(hessian.within[rows, : len(members)], self._varied[members])
            self._inverse[rows, : len(members)] = found.root @ found.root.T
            self._unbounded += members[found.unbounded].tolist()
            logs[g] = found.log_determinant
        return float(logs.sum())

    def _eliminated(self) -> tuple[Floats, Floats]:
        """The local parameters' response to the shared ones, and the Schur complement."""
        width = padded(len(self._hessian.shared))
        response, schur = np.zeros((len(self._inverse), width)), np.zeros((width, width))
        cross = np.zeros(response.shape)
        eliminate(self._hessian, self._varied, self._inverse, cross, response, schur)
        return response, schur

    def _partial_root(self) -> tuple[Floats, float]:
        shared, (response, root) = self._hessian.shared, self._eliminated()
        size = len(shared)
        found = _directions(root[:size, :size], self._varied[shared])
        root[:size, :size] = found.root
        self._unbounded += shared[found.unbounded].tolist()
        if found.downhill is not None:
            self.downhill = np.empty(len(self._varied))
            self.downhill[shared] = found.downhill
            self.downhill[self._hessian.local] = response[:, :size] @ found.downhill
        return root, found.log_determinant

    @cached_property
    def _within_groups(self) -> tuple[Ints, Ints, Floats]:
        return self._hessian.grouped(self._inverse)

    def times(self, vector: Floats) -> Floats:
        """H⁻¹·vector."""
        rows, columns, values = self._within_groups
        within = np.bincount(rows, values * vector[columns], len(vector))
        return self._spread @ (vector @ self._spread) + within

    def matrix(self) -> Floats:
        result, (rows, columns, values) = self._spread @ self._spread.T, self._within_groups
        result[rows, columns] += values
        np.fill_diagonal(result, self.variances)
        return result

    def root(self) -> Floats:
        """S with S·Sᵀ = H⁻¹. A negative curvature counts as positive, and none as a slight one."""
        if not self._unbounded:
            local, values = self._hessian.local, self._within_groups[2]
            if not len(local):
                return self._spread
            if len(values) == len(local):  # each group has one member
                within = np.zeros((len(self._varied), len(local)))
                within[local, np.arange(len(local))] = np.sqrt(values)
                return np.hstack([self._spread, within])
        scale, values, vectors = _spectrum(self._hessian.dense(), self._varied)
        return vectors * (scale * self._varied)[:, None] / np.sqrt(np.maximum(np.abs(values), FLAT))


class MeasuredCovariance(Covariance):
    """One that no Hessian gives. `errors` also has those of the parameters at a bound."""

    def __init__(self, root: Floats, errors: Floats, at_bound: Flags) -> None:
        self._spread, self.errors, self.downhill = root, errors, None
        self.variances = np.where(at_bound & (errors < math.inf), 0.0, errors**2)
        self._within_groups = (none := np.zeros(0, dtype=np.int64)), none, np.zeros(0)

    def root(self) -> Floats:
        return self._spread


def with_column(root: Floats, parameter: int, move: Floats) -> Floats:
    """The covariance in which all parameters `move` so when this one moves by its error.

    With it held, nothing changes. So a combination that the data fix precisely stays precise.
    """
    if not (size := float(np.linalg.norm(root[parameter]))):
        return np.column_stack([root, move])
    direction = root[parameter] / size
    return root + np.outer(move - root @ direction, direction)
