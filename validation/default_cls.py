"""Calibrate the default CLs: its limits against converged toys, at large counts.

Fails if any of the six limits is off by more than 5% plus twice the Monte Carlo error.
"""

import argparse
import itertools
import sys
from collections import defaultdict
from pathlib import Path

import numpy as np

import muhat
from muhat.core.parameters import Parameter
from muhat.model.building.uncertainties import UNIT_PARAMETERS
from muhat.model.description import Channel, Description, Rate, Sample
from muhat.model.model import Model

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from workspaces import MU, modifier, sample, workspace


def experiment(background, bins, on_background, on_signal, sigmas):
    """A flat background in each bin, a falling signal, and log-normal uncertainties."""
    parameters, rates = {"mu": Parameter(1.0, 0.0)}, {}
    for name, size in (("signal", on_signal), ("background", on_background)):
        rates[name] = (Rate(name, 1 / (1 + size), 1 + size),) if size else ()
        parameters |= {name: UNIT_PARAMETERS["gaussian"]} if size else {}
    spread = np.sqrt(background / bins + (on_background * background) ** 2)
    samples = (
        Sample("signal", 0.4 ** np.arange(bins), factors=("mu",), rates=rates["signal"]),
        Sample("background", np.full(bins, float(background)), rates=rates["background"]),
    )
    counts = np.full(bins, max(np.round(background + sigmas * spread), 0.0))
    return Model(Description((Channel("search", counts, samples),), parameters, ("mu",)))


def spectra(seed):
    """Up to three channels of 100 to 10,000 events a bin, and up to 24 lopsided systematics."""
    random = np.random.default_rng(seed)
    scale, systematics = 10 ** random.uniform(2, 4), random.integers(3, 25)
    size, channels = random.choice([0.03, 0.06, 0.12]), {}
    for c in range(random.integers(1, 4)):
        x = np.linspace(0, 1, random.integers(2, 9))
        peak = 0.05 * scale * np.exp(-10 * (x - random.random()) ** 2)
        parts = [sample("signal", peak, MU, *variations(random, peak, size, systematics))]
        total = peak * (random.random() < 0.3)
        for name in ("first", "second"):
            yields = scale * random.uniform(0.3, 1) * np.exp(-random.uniform(0, 2) * x)
            errors = modifier(f"stat{c}", "staterror", list(0.3 * np.sqrt(yields)))
            parts.append(
                sample(name, yields, errors, *variations(random, yields, size, systematics))
            )
            total = total + yields
        channels[f"c{c}"] = (random.poisson(total).tolist(), parts)
    return muhat.load(workspace(channels))


def variations(random, yields, size, systematics):
    for k in range(systematics):
        rate, tilt = size * random.normal(size=2)
        lopsided, slope = random.uniform(0.7, 1.3), tilt * np.linspace(-1, 1, len(yields))
        if random.random() < 0.3:
            yield modifier(f"a{k}", "normsys", {"hi": np.exp(rate), "lo": np.exp(-lopsided * rate)})
        if random.random() < 0.2:
            high, low = yields * (1 + slope), yields * (1 - lopsided * slope)
            yield modifier(f"a{k}", "histosys", {"hi_data": list(high), "lo_data": list(low)})


def models(every, seeds):
    systematics = ((0, 0), (0.03, 0.05), (0.1, 0.1), (0.3, 0.2))
    # With fewer events the default keeps ties that `cls-toys` splits, and coverage is the test.
    cases = itertools.product((10000, 1000, 300, 100), (1, 3), systematics, (-1.5, 0, 2))
    for background, bins, sizes, sigmas in list(cases)[::every]:
        name = f"b = {background:g}, {bins} bins, {sizes}, {sigmas:+}σ"
        yield name, experiment(background, bins, *sizes, sigmas)
    for seed in seeds:
        yield f"spectra {seed}", spectra(seed)


def limits_and_errors(result):
    errors = result.mc_error, *(result.expected_errors or [0] * 5)
    return np.array([(result.observed, *result.expected), errors])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=5, help="Use every n-th of 96 counts.")
    parser.add_argument("--spectra", type=int, default=25, help="The number of random spectra.")
    parser.add_argument("--seed", type=int, default=100, help="That of the first spectrum.")
    parser.add_argument("--precision", type=float, default=0.012, help="Of the converged toys.")
    options = parser.parse_args()
    failures, found = 0, defaultdict(list)
    print("model; method; % off: observed, −2σ ... +2σ; the toys' largest error in %")
    for name, model in models(options.every, range(options.seed, options.seed + options.spectra)):
        chosen = muhat.limit(model, seed=1)
        limits, errors = limits_and_errors(chosen)
        toys = muhat.limit(model, method="cls-toys", precision=options.precision, seed=2)
        true, true_errors = limits_and_errors(toys)
        off = limits / true - 1
        failed = (np.abs(off) > 0.05 + 2 * np.hypot(errors, true_errors) / true).any()
        failures += failed
        found[chosen.method].append(np.abs(off))
        figures = f"{np.round(100 * off, 1)} {100 * (true_errors / true).max():.1f}"
        print(f"{name:40} {chosen.method:15} {figures}", "FAILED" * int(failed), flush=True)
    for method, offs in found.items():
        print(f"{method}: {len(offs)} models, at worst {np.round(100 * np.max(offs, axis=0), 1)}")
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
