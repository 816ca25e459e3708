"""Time datacards: against Combine, against pyhf models of their size, and reading as they grow.

python benchmarks/datacards.py
"""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import CORPUS, best_time

import muhat
from muhat.core.parameters import Gaussian, Parameter
from muhat.model.description import BinFactor, Channel, Description, HistoSys, Sample
from muhat.model.model import Model

PROCESSES = 10


def corpus_cards():
    for name, entry in json.loads((CORPUS / "reference" / "combine.json").read_text()).items():
        yield name, CORPUS / "data" / "combine" / name, entry


def load_and_limit(path, mass):
    return muhat.limit(muhat.load(path, mass=mass), method="cls-asymptotic")


def against_combine():
    print("| card | load (ms) | load and limit (ms) | Combine (s) | ratio |\n|---|---|---|---|---|")
    for name, path, entry in corpus_cards():
        mass = entry["mass"]
        load_and_limit(path, mass)  # The first may compile.
        both = best_time(partial(load_and_limit, path, mass), repeats=5)
        load = best_time(partial(muhat.load, path, mass=mass), repeats=5)
        combine = sum(entry["combine_seconds"].values())
        times = f"{1e3 * load:.1f} | {1e3 * both:.1f} | {combine:.1f}"
        print(f"| {name} | {times} | {combine / both:.0f} |")


def pyhf_twin(model):
    """The same bins, samples and parameters with pyhf's interpolation and staterror."""
    parameters, channels = dict(model.description.parameters), []
    for channel in model.description.channels:
        total = sum(sample.nominal for sample in channel.samples)
        for pool in channel.pools:
            error = np.linalg.norm([sample.errors[pool.bin] for sample in channel.samples])
            parameters[pool.parameter] = Parameter(
                1, 1e-10, 10, Gaussian(1, error / total[pool.bin])
            )
        gammas = tuple(BinFactor(pool.parameter, (pool.bin,)) for pool in channel.pools)
        samples = (
            Sample(
                sample.name,
                np.maximum(sample.nominal, 0),  # pyhf has no floor
                sample.factors,
                sample.formulas,
                tuple(rate._replace(scheme="pyhf") for rate in sample.rates),
                tuple(HistoSys(s.parameter, abs(s.down), abs(s.up)) for s in sample.shapes),
                sample.bin_factors + gammas,
            )
            for sample in channel.samples
        )
        channels.append(Channel(channel.name, channel.observed, tuple(samples)))
    return Model(Description(tuple(channels), parameters, model.pois))


def against_pyhf_models():
    print("| card | fit (ms) | fit of its pyhf twin (ms) | ratio |\n|---|---|---|---|")
    for name, path, entry in corpus_cards():
        model = muhat.load(path, mass=entry["mass"])
        card, twin = (
            best_time(partial(muhat.fit, each), repeats=20) for each in (model, pyhf_twin(model))
        )
        print(f"| {name} | {1e3 * card:.2f} | {1e3 * twin:.2f} | {card / twin:.2f} |")


def counting_card(columns, nuisances):
    """A card in which a tenth of the lnN entries are filled."""
    rng = np.random.default_rng(1)
    channel, process = np.divmod(np.arange(columns), PROCESSES)
    lines = [
        ["bin", *(f"c{i}" for i in range(columns // PROCESSES))],
        ["observation", *["50"] * (columns // PROCESSES)],
        ["bin", *(f"c{i}" for i in channel)],
        ["process", *(f"p{i}" for i in process)],
        ["process", *map(str, process)],
        ["rate", *["5"] * columns],
    ]
    for i in range(nuisances):
        kappas = rng.uniform(1.001, 1.05, columns).round(4).astype(str)
        lines.append([f"n{i}", "lnN", *np.where(rng.random(columns) < 0.1, kappas, "-")])
    return "\n".join(map(" ".join, lines))


def growth():
    print("| columns | nuisances | load (s) | ns per entry |\n|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "card.txt"
        for columns, nuisances in [(250, 125), (500, 250), (1000, 500), (2000, 1000)]:
            path.write_text(counting_card(columns, nuisances))
            seconds = best_time(partial(muhat.load, path), repeats=3)
            each = 1e9 * seconds / (columns * nuisances)
            print(f"| {columns} | {nuisances} | {seconds:.3f} | {each:.0f} |")


if __name__ == "__main__":
    against_combine()
    print()
    against_pyhf_models()
    print()
    growth()
