"""Importance sampling: toys drawn at several points, weighted to stand for any one of them.

If n_j toys are drawn at each point j, a toy has the probability L_k / Σ_j n_j L_j under point k
(the balance heuristic). These are exact likelihood ratios, so there is no bias, and no weight
exceeds that of a plain toy drawn at k.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.toys.blocks import Job, Key, block_size
from muhat.toys.sources import Ensemble
from muhat.toys.weighted import Stream

_LARGEST_LOG = 300.0  # of a weight. Only toys far outside a tiny tail have more.


class Mixture(NamedTuple):
    """The parameters that `ensemble` draws from their priors are the same at all `points`."""

    ensemble: Ensemble
    points: Floats

    def draw(self, generator: np.random.Generator, count: int) -> tuple[Floats, Floats]:
        """Data sets from points chosen at random, and their log weights (rows) for each point."""
        options = len(self.points)
        datasets, logs = self.draw_from(generator.integers(options, size=count), generator)
        return datasets, log_weights(logs, np.full(options, 1 / options))

    def draw_from(self, chosen: Ints, generator: np.random.Generator) -> tuple[Floats, Floats]:
        """A data set from each chosen point, and its ln L (rows) at every point."""
        model, drawn = self.ensemble.model, self.ensemble.drawn()
        priors = self.ensemble.points(generator, len(chosen))
        datasets = self.ensemble.draw_at(np.where(drawn, priors, self.points[chosen]), generator)
        heights = [
            model.evaluate_each(np.where(drawn, priors, x), datasets)[0] for x in self.points
        ]
        logs = -np.transpose(heights)
        # A draw of the nuisances that predicts a negative total has no weight anywhere.
        possible = np.isfinite(logs[np.arange(len(chosen)), chosen])
        return datasets, np.where(possible[:, None] & ~np.isnan(logs), logs, -np.inf)


def log_weights(logs: Floats, counts: Floats) -> Floats:
    """ln(L_k / Σ_j n_j L_j) for rows of ln L, if `counts` toys come from the points."""
    used = counts > 0
    total = np.logaddexp.reduce(logs[:, used] + np.log(counts[used]), axis=1, keepdims=True)
    return np.asarray(logs - np.where(total > -np.inf, total, np.inf))


def mixed_stream(
    key: Key,
    mixture: Mixture,
    statistics: Callable[..., Floats],
    columns: int = 1,
    log_unit: float = 0.0,
) -> Stream:
    """Toys from the whole mixture. Column k of the statistics is weighted for point k.

    `statistics` takes the data sets, and their `log_weights` in each column.
    Probabilities come in units of exp(`log_unit`), for tails that would underflow.
    """
    size = block_size(mixture.ensemble.model)
    job = Job(key, partial(_mixed_block, mixture, statistics, columns), size)
    return Stream(job, range(columns), partial(_unpacked, math.log(size) + log_unit))


def _mixed_block(
    mixture: Mixture,
    statistics: Callable[..., Floats],
    columns: int,
    generator: np.random.Generator,
    size: int,
) -> Floats:
    datasets, logs = mixture.draw(generator, size)
    logs = logs[:, :columns]
    return np.hstack([statistics(datasets, log_weights=logs), logs])


def _unpacked(log_unit: float, rows: Floats) -> Floats:
    values, logs = np.split(rows, 2, axis=1)
    return np.stack([values, np.exp(np.minimum(logs - log_unit, _LARGEST_LOG))], axis=2)
