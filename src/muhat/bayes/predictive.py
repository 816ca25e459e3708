"""What the posterior predicts for each bin."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.result import Result, Table, number, with_error
from muhat.model.model import Model


@dataclass(frozen=True)
class ChannelPrediction:
    """`mean` and `sd` are those of each bin's expected count.

    A repetition's count lies in [`low`, `high`] with at least 68% probability, and is at least
    the observed one with probability `p_above`.
    """

    observed: Floats
    mean: Floats
    sd: Floats
    low: Floats
    high: Floats
    p_above: Floats


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class PosteriorPredictive(Result):
    channels: Mapping[str, ChannelPrediction]

    def tables(self) -> list[Table]:
        rows = [
            (
                name,
                str(b),
                number(c.observed[b], 7),
                with_error(c.mean[b], c.sd[b]),
                f"[{c.low[b]:.0f}, {c.high[b]:.0f}]",
                number(c.p_above[b], 2),
            )
            for name, c in self.channels.items()
            for b in range(len(c.mean))
        ]
        header = ("channel", "bin", "observed", "yield", "68% of counts", "P(count ≥ observed)")
        return [Table("Posterior-predictive yields", header, rows)]


def predictive(
    model: Model, points: Floats, generator: np.random.Generator, seed: int | None
) -> PosteriorPredictive:
    if model.bins is None:
        raise InputError("Posterior-predictive yields need a binned model.")
    from scipy.special import gammainc

    means = np.maximum(model.bin_means(points), 0)
    observed = model.data[model.bins.entries]
    low, high = np.quantile(generator.poisson(means), [0.16, 0.84], axis=0, method="inverted_cdf")
    above = np.where(observed > 0, gammainc(np.maximum(observed, 1e-300), means).mean(axis=0), 1.0)
    columns = np.array([observed, means.mean(axis=0), means.std(axis=0), low, high, above])
    parts = np.split(columns, model.bins.firsts[1:-1], axis=1)
    names = model.bins.channels
    channels = {name: ChannelPrediction(*part) for name, part in zip(names, parts, strict=True)}
    return PosteriorPredictive(method="bayes", channels=channels, seed=seed)
