"""The values that a search tests, placed so that CLs can be interpolated between them."""

import math
from functools import partial
from itertools import pairwise

import numpy as np
from scipy.interpolate import PchipInterpolator

from muhat.core.arrays import Floats
from muhat.fitting.profile import Profile, restarting
from muhat.frequentist.calculators.problem import Problem

MOST_VALUES = 24
_FLAT = 0.4  # a profile is flat if √q grows more slowly than this power of the signal; ½ at b = 0
_DECIDING_ROOTS, _LARGEST_ROOT = (0.8, 4.0), 10.0
_MOST_ADDED = 8


def is_flat(problem: Problem, low: float, high: float) -> bool:
    """Whether nuisances absorb most of the signal between two values."""
    first, last = _roots(problem.asymptotics.background, np.array([low, high]))
    return bool(last < min(first * (high / low) ** _FLAT, _LARGEST_ROOT))


def closer_where_flat(problem: Problem, grid: Floats) -> tuple[Floats, list[tuple[float, float]]]:
    """More values where CLs can have narrow bumps, in and after flat cells; and those cells."""
    cells = list(pairwise(grid.tolist()))
    flat = np.array([is_flat(problem, *cell) for cell in cells])
    flat[1:] |= flat[:-1].copy()
    parts = np.where(flat, min(max(MOST_VALUES // len(grid), 1), 3), 1)
    pieces = map(partial(np.geomspace, endpoint=False), grid[:-1], grid[1:], parts)
    return np.concatenate([*pieces, grid[-1:]]), [cells[i] for i in np.flatnonzero(flat)]


def following_bends(problem: Problem, grid: Floats, precision: float) -> list[float]:
    """The grid, with cells halved until the observed and the Asimov √q can be interpolated."""
    calculator = problem.asymptotics
    for _ in range(_MOST_ADDED):
        middles = (grid[:-1] + grid[1:]) / 2
        misses = np.maximum(
            *(_misses(each, grid, middles) for each in (calculator.observed, calculator.background))
        )
        # In a cell narrower than the precision, even a jump does no harm.
        misses[np.diff(grid) < precision * middles] = 0
        if misses.max() < max(precision / 2, 1e-3):
            break
        grid = np.sort(np.append(grid, middles[misses.argmax()]))
    return [min(value, calculator.upper) for value in _rounded(grid)]


def _misses(profile: Profile, grid: Floats, middles: Floats) -> Floats:
    """The relative error of the interpolated root, in the cells that can hold a limit."""
    roots, between = _roots(profile, grid), _roots(profile, middles)
    deciding = (roots[1:] > _DECIDING_ROOTS[0]) & (roots[:-1] < _DECIDING_ROOTS[1])
    errors = np.abs(PchipInterpolator(grid, roots)(middles) - between)
    return np.asarray(deciding * errors / np.maximum(between, 2.0))


def _roots(profile: Profile, values: Floats) -> Floats:
    """√(−2 ln λ), negative below the estimate."""
    roots = restarting(lambda: [profile.root_statistic(value)[0] for value in values.tolist()])
    return np.copysign(np.minimum(roots, _LARGEST_ROOT), values - profile.estimate)


def _rounded(values: Floats) -> list[float]:
    """Values become keys of random streams, which must not depend on a machine's last digits."""
    digits = 2 - math.floor(math.log10(min(np.diff(values).min(), values[0])))
    return [round(value, digits) for value in values.tolist()]
