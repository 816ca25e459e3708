"""The coverage of the default 95% limit and 68.27% interval, on models with few events.

Experiments are drawn for true signals from zero to a few events, with the measurements of the
nuisances redrawn. They are sorted by their excess and cut into strata. One experiment of each
stratum gets `muhat.limit` and `muhat.interval`, and is reweighted to every true signal.
Exits with status 1 if a coverage lies over 2.5 errors below 94.5% or 67%.
"""

import argparse
import sys
from functools import cache

import numpy as np

import muhat
from muhat.frequentist.batch import statistic_values
from muhat.frequentist.statistics import TEVATRON
from muhat.studies.repeats import with_data

FLOORS = (0.945, 0.67)
DRAWS = 100_000


def search(signal, background, on_signal=0.0, on_background=0.0, *, control=0.0, each=0.0):
    """The signal sums to 1. A `control` region holds so many times the background, which is then
    free. `each` is an uncertainty of every bin's own."""
    signal, background = np.divide(signal, np.sum(signal)), np.array(background, dtype=float)
    builder = muhat.Builder()
    builder.channel("SR", observed=np.ceil(background), samples={"s": signal, "b": background})
    if control:
        total = control * background.sum()
        builder.channel("CR", observed=[np.ceil(total)], samples={"b": [total]})
        builder.factor("norm", samples="b")
    builder.factor("mu", samples="s")
    for name, error, sample in (("efficiency", on_signal, "s"), ("rate", on_background, "b")):
        if error:
            builder.rate(name, error=error, samples=sample, channels="SR")
    if each:
        builder.bin_by_bin("stat", errors=each * background, samples="b", channels="SR")
    return builder.build()


MODELS = {
    "1 bin, b = 0.1 ± 0.1%": search([1], [0.1], 0, 0.001),
    "1 bin, b = 0.1 ± 10%": search([1], [0.1], 0, 0.1),
    "1 bin, b = 1 ± 30%": search([1], [1], 0, 0.3),
    "1 bin, b = 3 ± 50%": search([1], [3], 0, 0.5),
    "1 bin, b = 10 ± 5%": search([1], [10], 0, 0.05),
    "1 bin, b = 0.1, s ± 20%": search([1], [0.1], 0.2),
    "1 bin, b = 0.01, s ± 2%": search([1], [0.01], 0.02),
    "1 bin, b = 0.5 ± 20%, s ± 10%": search([1], [0.5], 0.1, 0.2),
    "1 bin, b = 2 ± 10%, s ± 30%": search([1], [2], 0.3, 0.1),
    "1 bin, b = 0.5, control × 4": search([1], [0.5], control=4),
    "1 bin, b = 3, control × 1": search([1], [3], control=1),
    "1 bin, b = 0.3, control × 1,000": search([1], [0.3], control=1000),
    "1 bin, b = 1, control × 20, s ± 10%": search([1], [1], 0.1, control=20),
    "2 equal bins, b ± 10%": search([1, 1], [0.1, 0.1], 0, 0.1),
    "2 like bins, s ± 5%": search([1, 1], [0.1, 0.13], 0.05),
    "2 bins, s ± 0.1%, b ± 0.1%": search([1, 1], [0.1, 1], 0.001, 0.001),
    "2 bins, s ± 10%": search([1, 1], [0.1, 1], 0.1),
    "2 bins, s ± 5%, b ± 10%": search([3, 1], [0.05, 3], 0.05, 0.1),
    "2 bins, s ± 15%, b ± 30%": search([7, 3], [1, 3], 0.15, 0.3),
    "2 bins, control × 10": search([2, 1], [0.3, 1], control=10),
    "2 bins, each b ± 30%": search([1, 2], [0.5, 0.3], each=0.3),
    "3 equal bins, s ± 3%, b ± 20%": search([1, 1, 1], [0.2, 0.2, 0.2], 0.03, 0.2),
    "3 bins, s ± 10%": search([1, 1, 1], [0.05, 0.3, 1], 0.1),
    "3 bins, s ± 20%, b ± 20%": search([3, 2, 1], [0.1, 0.5, 2], 0.2, 0.2),
    "3 bins, control × 100, s ± 2%": search([5, 3, 2], [0.2, 0.4, 0.8], 0.02, control=100),
    "3 bins, one rich in background": search([6, 3, 1], [0.1, 0.3, 30], 0.05, 0.2),
    "4 bins, s ± 1%, b ± 1%": search([4, 3, 2, 1], [0.02, 0.05, 0.1, 0.2], 0.01, 0.01),
    "4 bins, s ± 10%, each b ± 20%": search([1, 2, 2, 1], [1, 0.5, 0.3, 0.1], 0.1, each=0.2),
    "4 bins, control × 3": search([1, 3, 3, 1], [0.5, 0.5, 0.5, 0.5], control=3),
    "5 bins, b ± 30%": search([1, 2, 4, 2, 1], [0.4, 0.3, 0.2, 0.1, 0.05], 0, 0.3),
    "5 bins, s ± 20%, b ± 10%": search([1, 1, 1, 1, 1], [0.01, 0.03, 0.1, 0.3, 1], 0.2, 0.1),
    "5 bins, control × 30, s ± 5%": search(
        [1, 2, 3, 4, 5], [2, 1, 0.5, 0.2, 0.1], 0.05, control=30
    ),
}


def strata(model, truths, count, generator):
    """One data set from each stratum, and its weight (columns) at each true signal."""
    index, start = model.parameters.index("mu"), model.parameters.start
    sources, points = np.tile(start, (25, 1)), np.tile(start, (len(truths), 1))
    sources[:, index], points[:, index] = np.linspace(0, truths[-1], len(sources)), truths
    size = DRAWS // count
    datasets = model.draw(np.resize(sources, (size * count, len(start))), generator, auxiliary=True)
    ratios = statistic_values(model, TEVATRON, index, sources[12, None], datasets, start)[:, 0]
    chosen = datasets[np.argsort(ratios)[np.arange(count) * size + generator.integers(size)]]

    def likelihoods(at):
        return np.exp([-model.evaluate_each(np.tile(x, (count, 1)), chosen)[0] for x in at])

    weights = likelihoods(points) / likelihoods(sources).sum(axis=0)
    return chosen, weights / weights.sum(axis=1, keepdims=True)


def least_coverage(covers, weights):
    """Over the true signals (rows). Differences between neighbouring strata give its error."""
    coverages = (covers * weights).sum(axis=1)
    errors = np.sqrt((np.diff(weights * (covers - coverages[:, None])) ** 2).sum(axis=1) / 2)
    worst = coverages.argmin()
    return coverages[worst], errors[worst], coverages.mean()


def study(model, count, precision):
    background = model.expected({"mu": 0})["SR"]
    truths = np.arange(0.025, 8 + 2 * np.sqrt(background.min()), 0.05)
    # One bin has few outcomes, and needs fewer strata.
    count = count // 2 if len(background) == 1 else count
    datasets, weights = strata(model, truths, count, np.random.default_rng(0))

    @cache
    def ends(data):
        experiment = with_data(model, np.array(data))
        options = {"seed": hash(data) % 2**32, "workers": 1, "precision": precision}
        interval = muhat.interval(experiment, **options)
        return (
            muhat.limit(experiment, expected=False, **options).observed,
            interval.low,
            interval.high,
        )

    limits, lows, highs = np.transpose([ends(tuple(data)) for data in datasets])
    truths = truths[:, None]
    covers = truths <= limits, (lows <= truths) & (truths <= highs)
    return [least_coverage(each, weights) for each in covers]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--strata", type=int, default=300)
    parser.add_argument("--precision", type=float, default=0.02, help="Of each result.")
    parser.add_argument("--models", default=":", help="A slice of the list, such as 0::2.")
    options = parser.parse_args()
    chosen, failures = slice(*(int(n) if n else None for n in options.models.split(":"))), 0
    print("model; least coverage ± error (mean over the signals) of the limit, and of the interval")
    for name, model in list(MODELS.items())[chosen]:
        found = study(model, options.strata, options.precision)
        failed = any(c + 2.5 * e < floor for (c, e, _), floor in zip(found, FLOORS, strict=True))
        failures += failed
        figures = "   ".join("{:.3f} ± {:.3f} ({:.3f})".format(*each) for each in found)
        print(f"{name:38} {figures}", "FAILED" * int(failed), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
