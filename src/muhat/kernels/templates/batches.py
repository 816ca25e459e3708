"""Many points in one call: the bins' totals, and the likelihood along a signal strength."""

import math

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.constraints import deviance
from muhat.kernels.likelihood import State, evaluate_templates, use_data
from muhat.kernels.templates.state import Grid, Intermediates, Templates


@kernel
def totals_each(likelihood: State, state: Templates, points: Floats, totals: Floats) -> None:
    for row in range(points.shape[0]):
        evaluate_templates(likelihood, points[row], state.memory.bend, 0.0)
        for b in range(totals.shape[1]):
            totals[row, b] = state.memory.expected[b]


@inner
def _split(grid: Grid, memory: Intermediates, x: Floats, totals: Floats, variances: Floats) -> None:
    """The bins' totals without the pools, and the pools' variances."""
    for b in range(grid.bins):
        totals[b] = memory.expected[b]
    for i in range(grid.pools.shape[0]):
        totals[grid.pools[i, 1]] -= x[grid.pools[i, 0]] * memory.pool_width[i]
        variances[i] = memory.pool_width[i] ** 2


@kernel
def along_signal(
    likelihood: State,
    state: Templates,
    data: Floats,
    points: Floats,
    index: int,
    positions: Floats,
    totals: Floats,
    variances: Floats,
    values: Floats,
) -> None:
    """values[i, j] = −ln L at points[i] with x[index] = positions[j], up to a constant for each i.

    Two evaluations give the background and the signal; the rest takes one logarithm for each bin.
    """
    grid, memory = state.grid, state.memory
    background, signal, expected = totals[0], totals[1], totals[2]
    unit = abs(positions[positions.size // 2]) + abs(positions[1] - positions[0])
    use_data(likelihood, data)
    for row in range(points.shape[0]):
        x = points[row]
        for part in range(2):
            x[index] = part * unit
            evaluate_templates(likelihood, x, memory.bend, 0.0)
            _split(grid, memory, x, totals[part], variances[part])
        for b in range(grid.bins):
            signal[b] -= background[b]
        for j in range(positions.size):
            strength = positions[j] / unit
            for b in range(grid.bins):
                expected[b] = background[b] + strength * signal[b]
            for i in range(grid.pools.shape[0]):
                variance = variances[0, i] + strength**2 * (variances[1, i] - variances[0, i])
                expected[grid.pools[i, 1]] += x[grid.pools[i, 0]] * math.sqrt(max(variance, 0.0))
            value = 0.0
            for b in range(grid.bins):
                if signal[b] != 0 or grid.pools.size:
                    value += deviance(memory.observed[b], max(expected[b], grid.bin_floor[b]))[0]
            values[row, j] = value
