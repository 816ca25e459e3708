"""The lowest penalised minimum over discrete choices (Dauncey et al., JINST 10 P04015)."""

import math
from collections.abc import Callable, Iterator
from itertools import product

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.fits import Minima, Region
from muhat.model.model import Model

# With more combinations than this, the choices take turns, for as long as one of them changes.
_EXHAUSTIVE, _MAX_SWEEPS = 40, 8
_DISTINCT = 1e-7  # in −ln L


def _trials(
    choices: tuple[int, ...], counts: list[int]
) -> Iterator[tuple[list[int], tuple[int, ...]]]:
    """Some of the choices, with values to give them."""
    if math.prod(counts) <= _EXHAUSTIVE:
        return ((list(choices), values) for values in product(*map(range, counts)))
    return (
        ([p], (value,)) for p, count in zip(choices, counts, strict=True) for value in range(count)
    )


def envelope(
    model: Model,
    fit: Callable[[Floats, Floats], Minima],
    starts: Floats,
    datasets: Floats,
    region: Region,
) -> Minima:
    """`fit` holds the choices. The last data set keeps the others' minima among its own.

    A parameter that the best choice leaves idle gets its value from another one's fit, so that
    later fits start well.
    """
    starts, counts = (
        starts.copy(),
        [len(model.parameters.flat[p].penalties) for p in region.choices],
    )
    starts[:, region.choices] = starts[:, region.choices].round().clip(0, np.subtract(counts, 1))
    best, trials = fit(starts, datasets), list(_trials(region.choices, counts))
    waiting, last, rivals = np.arange(len(starts)), len(starts) - 1, {}
    first = best.points.copy()
    for _ in range(1 if len(trials[0][0]) == len(region.choices) else _MAX_SWEEPS):
        changed = np.zeros(len(starts), dtype=bool)
        for places, values in trials:
            known = first if len(places) == len(region.choices) else best.points
            if not len(rows := waiting[(known[waiting][:, places] != values).any(axis=1)]):
                continue
            points = best.points[rows]
            points[:, places] = values
            found = fit(points, datasets[rows])
            lower = found.values < best.values[rows] - _DISTINCT
            if rows[-1] == last:
                loser, row = (best, last) if lower[-1] else (found, -1)
                if loser.converged[row]:
                    rivals[tuple(loser.points[row, region.choices])] = (
                        float(loser.values[row]),
                        loser.points[row].copy(),
                    )
                if lower[-1]:
                    best.others[:] = found.others
            _carry(
                model,
                best,
                rows[~lower & found.converged],
                found.points[~lower & found.converged],
                region,
            )
            best.adopt(rows[lower], found, lower)
            changed[rows[lower]] = True
        if not len(waiting := np.flatnonzero(changed)):
            break
    rivals.pop(tuple(best.points[last, region.choices]), None)
    best.others.extend(rivals.values())
    return best


def _carry(model: Model, best: Minima, rows: Ints, fitted: Floats, region: Region) -> None:
    idle: dict[bytes, np.ndarray] = {}
    for row, point in zip(rows.tolist(), fitted, strict=True):
        if (key := best.points[row, region.choices].tobytes()) not in idle:
            idle[key] = model.idle(best.points[row])
        best.points[row, idle[key]] = point[idle[key]]
