"""The coverage of the default 95% limit and 68.27% interval, on models with few events.

Some hundred experiments, spread evenly over the true signals and with the measurements of the
nuisances redrawn, get `muhat.limit` and `muhat.interval`. At each true signal, 20,000 more are then
drawn, and each takes the verdict of the analysed one whose signed likelihood ratio is nearest.
Exits with status 1 if a coverage lies over 2.5 errors below 94.5% or 67%.
"""

import argparse
import sys
from functools import cache

import numpy as np

import muhat
from muhat.fitting.minimise import NEAREST, minimise_each
from muhat.studies.repeats import with_data

FLOORS = (0.945, 0.67)
DRAWS = 20_000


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


def signed_roots(model, mu, datasets):
    """√(−2 ln λ(μ)), negative after a deficit."""
    index, starts = model.parameters.index("mu"), np.tile(truth(model, mu), (len(datasets), 1))
    free, held = (
        minimise_each(model, starts, datasets, region, NEAREST._replace(tolerance=1e-7))
        for region in (model.region(), model.region().fixing(index))
    )
    roots = np.sqrt(2 * np.maximum(held.values - free.values, 0))
    return np.copysign(roots, free.points[:, index] - mu)


def truth(model, mu):
    return model.parameters.vector({"mu": mu})


def spread_evenly(model, largest, count, generator):
    """Every n-th of many experiments, in the order of their excess."""
    points = np.array([truth(model, mu) for mu in np.linspace(0, largest, 50)])
    datasets = model.draw(np.tile(points, (count, 1)), generator, auxiliary=True)
    return datasets[np.argsort(signed_roots(model, largest / 2, datasets))[25::50]]


def analysed(model, datasets, precision):
    """The limit, and the two ends of the interval."""

    @cache
    def ends(data):
        experiment = with_data(model, np.array(data))
        options = {"seed": hash(data) % 2**32, "workers": 1, "precision": precision}
        limit = muhat.limit(experiment, expected=False, **options)
        interval = muhat.interval(experiment, **options)
        return limit.observed, interval.low, interval.high

    return np.transpose([ends(tuple(data)) for data in datasets])


def coverage(roots, covers, many):
    """With its error, from the neighbours that disagree and from the number of draws."""
    roots, groups = np.unique(roots.round(3), return_inverse=True)
    covers = np.bincount(groups, covers) / np.bincount(groups)
    nearest = np.searchsorted((roots[1:] + roots[:-1]) / 2, many)
    shares = np.bincount(nearest, minlength=len(roots)) / len(many)
    guessed = np.bincount(nearest, abs(many - roots[nearest]) > 1e-3, len(roots)) / len(many)
    found = min(shares @ covers, 1.0)
    variance = (guessed[1:] * guessed[:-1]) @ np.diff(covers) ** 2 / 2
    return found, np.sqrt(variance + found * (1 - found) / len(many))


def study(model, count, precision):
    """For the limit and the interval: the least coverage, its error, and the mean coverage."""
    background, generator = model.expected({"mu": 0})["SR"], np.random.default_rng(0)
    largest = 8 + 2 * np.sqrt(background.min())
    # One bin has few outcomes, and needs fewer experiments.
    datasets = spread_evenly(model, largest, count // (1 + (len(background) == 1)), generator)
    limits, lows, highs = analysed(model, datasets, precision)
    found = []
    for mu in np.arange(0.05, largest - 1, 0.1):
        more = model.draw(np.tile(truth(model, mu), (DRAWS, 1)), generator, auxiliary=True)
        roots, many = signed_roots(model, mu, datasets), signed_roots(model, mu, more)
        found.append(
            [coverage(roots, c, many) for c in (mu <= limits, (lows <= mu) & (mu <= highs))]
        )
    return [(*each[each[:, 0].argmin()], each[:, 0].mean()) for each in np.swapaxes(found, 0, 1)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=400)
    parser.add_argument("--precision", type=float, default=0.02, help="Of each result.")
    parser.add_argument("--models", default=":", help="A slice of the list, such as 0::2.")
    options = parser.parse_args()
    chosen, failures = slice(*(int(n) if n else None for n in options.models.split(":"))), 0
    print("model; least coverage ± error (mean over the signals) of the limit, and of the interval")
    for name, model in list(MODELS.items())[chosen]:
        found = study(model, options.experiments, options.precision)
        failed = any(c + 2.5 * e < floor for (c, e, _), floor in zip(found, FLOORS, strict=True))
        failures += failed
        figures = "   ".join("{:.3f} ± {:.3f} ({:.3f})".format(*each) for each in found)
        print(f"{name:38} {figures}", "FAILED" * int(failed), flush=True)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
