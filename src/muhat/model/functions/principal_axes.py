"""Directions in which −ln L is a round bowl, found from its values alone.

Differences along the parameters fail if those are nearly collinear, as the coefficients of a
polynomial in large x are. Along these axes they hold, and their steps can suit the noise.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.parameters import Parameter, Parameters
from muhat.model.functions.differences import Differences, cross_derivatives, scatter

# An axis may be this many times a parameter's error with the others held. Beyond that, rounding
# the parameters moves −ln L as much as the data do, and the direction counts as flat.
_LONGEST = 1e12
_ROUND_ENOUGH = 0.05  # the least curvature of a Hessian with a unit diagonal
_LEAST_NOISE, _MAX_ROUNDS = 1e-7, 16


class Axes(NamedTuple):
    """A column of `basis` is a move of the parameters that raises −ln L by about ½."""

    basis: Floats  # the separate parameters' own axes come first
    slopes: Floats  # of −ln L along each
    noise: float  # of −ln L
    unresolved: Flags  # the parameters of a direction that is too long to keep, but has a slope
    alone: Floats  # each parameter's error with the others held

    def collinear(self, x: Floats) -> Flags:
        """The parameters whose errors come from correlations, or whose last digits count."""
        inflated = np.linalg.norm(self.basis, axis=1) > 1e3 * self.alone
        loose: Flags = inflated | ((np.abs(x) > _LONGEST * self.alone) & (self.alone > 0))
        return self.unresolved | loose


def principal_axes(total: Callable[[Floats], float], x: Floats, mixed: Flags, apart: Flags) -> Axes:
    """A parameter that is `apart` moves along one axis only, and the `mixed` ones follow it."""
    lowest, count = total(x), int(np.count_nonzero(apart))

    def nll(point: Floats) -> float:
        return total(point) - lowest  # a large constant would lengthen the steps

    order = np.concatenate([np.flatnonzero(apart), np.flatnonzero(mixed)])
    basis = np.diag(np.where(x == 0, 1.0, np.abs(x)))[:, order]
    basis = basis * _errors_along(nll, x, basis)
    alone, unresolved = np.abs(basis).sum(axis=1, keepdims=True), np.zeros(len(x), dtype=bool)
    noise, slopes = 0.0, np.zeros(len(order))
    for _ in range(_MAX_ROUNDS):
        if not (size := basis.shape[1]):
            break

        def along(u: Floats, basis: Floats = basis) -> float:
            return nll(x + basis @ u)

        origin, everywhere = np.zeros(size), np.outer([-math.inf, math.inf], np.ones(size))
        steps = np.full(size, 0.01 / math.sqrt(size))
        noise = float(scatter(lambda u: np.array([along(u)]), origin, steps, everywhere)[0])
        parabolas = Differences.in_errors(size, max(noise, _LEAST_NOISE)).parabolas(
            along, origin, 0.0
        )
        hessian = np.nan_to_num(
            cross_derivatives(along, origin, 0.0, parabolas, exact=True), posinf=0, neginf=0
        )
        # Below what the noise allows to be seen, a curvature is only an upper limit.
        least = np.maximum(30 * noise, _LEAST_NOISE) / parabolas[0] ** 2
        scale = 1 / np.sqrt(np.maximum(np.abs(hessian.diagonal()), least))
        turn, rounded = _turned(hessian * scale * scale[:, None], count, (least * scale**2).min())
        turn *= scale[:, None]
        # Only an axis that has been tried at its full length is known to be flat.
        tried = (np.abs(basis) > 0.5 * _LONGEST * alone).any(axis=0).sum()
        basis, slopes = basis @ turn, np.nan_to_num(parabolas[4], posinf=0, neginf=0) @ turn
        excess = np.maximum((np.abs(basis) / (_LONGEST * alone + 1e-300)).max(axis=0), 1.0)
        basis, slopes = basis / excess, slopes / excess
        flat = (excess > 1) & (np.arange(size) >= count) & (tried >= np.count_nonzero(excess > 1))
        sloping = flat & (np.abs(slopes) > 0.02 + 10 * math.sqrt(noise))
        unresolved |= (np.abs(basis[:, sloping]) > 1e-6 * _LONGEST * alone).any(axis=1)
        basis, slopes = basis[:, ~flat], slopes[~flat]
        if rounded:
            break
    return Axes(basis, slopes, noise, unresolved, alone[:, 0])


def _errors_along(nll: Callable[[Floats], float], x: Floats, basis: Floats) -> Floats:
    """Roughly, in units of each column; 1 where it has no effect."""
    size = basis.shape[1]
    differences = Differences(Parameters({str(k): Parameter(0.0) for k in range(size)}))
    differences.noise = 1e-3  # so that the steps are about one error long
    curvatures = differences.parabolas(lambda u: nll(x + basis @ u), np.zeros(size), 0.0)
    seen = np.abs(curvatures[5]) * curvatures[0] ** 2
    errors: Floats = np.where((seen > 1e-3) & (seen < math.inf), np.abs(curvatures[5]) ** -0.5, 1.0)
    return errors


def _turned(hessian: Floats, count: int, least: float) -> tuple[Floats, bool]:
    """New axes in terms of the old, and whether the old ones were round enough to trust them."""
    own, mixed = slice(count), slice(count, None)
    values, vectors = np.linalg.eigh(hessian[mixed, mixed])
    turn = np.eye(len(hessian))
    turn[mixed, mixed] = inverse_root = vectors / np.sqrt(np.maximum(np.abs(values), least))
    turn[mixed, own] = -inverse_root @ (inverse_root.T @ hessian[mixed, own])
    rest = np.abs((hessian @ turn[:, own] * turn[:, own]).sum(axis=0))
    turn[:, own] /= np.sqrt(np.maximum(rest, least))
    return turn, bool(np.abs(np.append(values, rest)).min() > _ROUND_ENOUGH)
