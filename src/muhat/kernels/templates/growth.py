"""Minima in which many rates together inflate one sample.

A product of rates grows exponentially while their constraints cost only quadratically. So a
sample of a fraction of an event can explain an excess, although no single parameter can move it.
"""

import math

from muhat.core.arrays import Flags, Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.probes import Probes, begin_probe
from muhat.kernels.templates.state import Grid, Intermediates, Nonlinearity

_FIRST_FORCE, _FORCE_RATIO, _FORCES = 0.2, 1.4, 12
_LARGEST_GAIN = 8.0
_SYSTEMATIC = 0.4  # a generous relative uncertainty on a bin's total
_WILD = 1.5  # in the uncertainty of a sample's logarithm


@inner
def _under_force(
    bends: Nonlinearity, i: int, alpha: float, weight: float, force: float
) -> tuple[float, float, float]:
    """Where a parameter goes if `force`, not the data, pulls on the block's logarithm.

    Returns its position, the growth of the logarithm, and the linear part of that growth.
    """
    down, up = bends.logarithms[i, 0], bends.logarithms[i, 1]
    slope = up if alpha > 0 else -down
    unpulled = alpha + weight * slope
    above, below = max(unpulled + force * up, 0.0), min(unpulled - force * down, 0.0)
    position = above if above > -below else below
    logarithm = position * (up if position > 0 else -down)
    return position, logarithm - alpha * slope, slope * (position - alpha)


@inner
def _best_force(
    bends: Nonlinearity, block: int, x: Floats, skip: Flags, weight: float, gain: float, blind: bool
) -> float:
    """The force whose move lowers −ln L for the stiffest data; NaN if `gain` cannot pay for any.

    It is 0 for a block that is inflated already. If `blind`, it is the first to fill the excess.
    """
    best, highest = math.nan, 1 / (8 * gain)
    for step in range(-1, _FORCES):
        force = _FIRST_FORCE * _FORCE_RATIO**step if step >= 0 else 0.0
        growth, linear, cost = 0.0, 0.0, 0.0
        for i in range(bends.growing_from[block], bends.growing_from[block + 1]):
            p = bends.growing[i]
            if not skip[p]:
                position, logarithm, tangent = _under_force(bends, i, x[p], weight, force)
                growth, linear = growth + logarithm, linear + tangent
                cost += 0.5 * (position - x[p]) ** 2
        if step < 0 and growth < -1:
            return 0.0
        if cost > gain + 1:
            break
        change = weight * math.expm1(growth)
        if blind and growth > 1 and change < -1:
            return force
        score = -(change - weight * linear + cost) / (change * change + 0.01)
        if growth > 1 and score > highest:
            best, highest = force, score
    return best


@inner
def _prospect(grid: Grid, memory: Intermediates, block: int, excess: float) -> tuple[float, float]:
    """The block's weight, and about the most that filling its bins can gain.

    Each bin is taken to hold an excess of at least `excess` standard deviations.
    """
    weight, gain = 0.0, 0.0
    for i in range(grid.blocks[block, 2]):
        c, b = grid.blocks[block, 0] + i, grid.blocks[block, 1] + i
        expected, slope = max(memory.expected[b], 1.0), memory.bin_weight[b]
        if excess > 0:
            slope = min(slope, -excess / math.sqrt(expected))
        weight += slope * memory.cell_scale[c] * memory.template[c]
        gain += 0.5 * min(slope, 0.0) ** 2 * (2 * expected + (_SYSTEMATIC * expected) ** 2)
    return weight, gain


@inner
def add_growth_probes(
    grid: Grid,
    bends: Nonlinearity,
    memory: Intermediates,
    x: Floats,
    value: float,
    skip: Flags,
    thorough: bool,
    probes: Probes,
    count: int,
) -> int:
    """Try inflating each sample that the data want larger, or deflating one that is inflated.

    A thorough search also inflates the most uncertain others, which can free a fit elsewhere.
    """
    for block in range(bends.spread.size):
        spread = bends.spread[block]
        if spread == 0 or count == probes.held.size:
            continue
        blind = thorough and spread > _WILD
        weight, gain = _prospect(grid, memory, block, 1.0 if blind else 0.0)
        gain = min(math.inf if blind else gain, value, _LARGEST_GAIN)
        if weight < 0 and -weight * math.exp(spread * math.sqrt(2 * gain + 2)) > 0.5:
            force = _best_force(bends, block, x, skip, weight, gain, blind)
            if not math.isnan(force):
                begin_probe(probes, count, blind and force > 0, -1)
                for i in range(bends.growing_from[block], bends.growing_from[block + 1]):
                    p = bends.growing[i]
                    probes.points[count, p] = _under_force(bends, i, x[p], weight, force)[0]
                count += 1
    return count
