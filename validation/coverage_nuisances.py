"""The coverage of Feldman-Cousins intervals with profiled nuisance parameters.

Every outcome gets its own intervals from `muhat.interval`. A sideband's outcomes are summed with
their probabilities; other models are sampled, with the auxiliary measurements redrawn. The
flip-flopper quotes a one-sided limit unless the excess reaches 3σ, and a two-sided interval
otherwise, both from the profile likelihood. Exits with status 1 if Feldman-Cousins falls short by
more than 0.02 (sums) or 3 errors (samples), or if flip-flopping does not.
"""

import argparse
import sys
from itertools import chain

import numpy as np
from scipy import stats

import muhat

CL = 0.9


def two_bins(generator, signal, shapes=((0.7, 0.3), (1.0, 3.0)), errors=(0.15, 0.3)):
    """Log-normal errors: the analyst's templates are off by the auxiliary measurements."""
    true = np.array(shapes)
    assumed = true * ((1 + np.array(errors)) ** generator.normal(size=2))[:, None]
    builder = muhat.Builder()
    samples = dict(zip(("signal", "background"), assumed, strict=True))
    builder.channel("bins", observed=generator.poisson([signal, 1] @ true), samples=samples)
    builder.factor("mu", samples="signal")
    for sample, error in zip(samples, errors, strict=True):
        builder.rate(f"{sample}_rate", error=error, samples=sample)
    return builder.build()


def many_events(generator, signal, background=400.0, error=15.0):
    return muhat.counting(
        observed=int(generator.poisson(signal + background)),
        background=(generator.normal(background, error), error),
        constraint="gaussian",
    )


def intervals(model, seed):
    options = {"toys": 1000, "precision": 0.1, "seed": seed, "workers": 1}
    unified = muhat.interval(model, method="feldman-cousins", cl=CL, **options)
    profile = muhat.interval(model, method="profile", cl=CL)
    if muhat.significance(model, method="asymptotic").z >= 3:
        flipped = profile.low, profile.high
    else:
        flipped = 0, muhat.interval(model, method="profile", cl=2 * CL - 1).high
    return (unified.low, unified.high), (profile.low, profile.high), flipped


def covered(ends, signal):
    return (ends[..., 0] <= signal) & (signal <= ends[..., 1])


def summed_sideband(signals=(0, 0.5, 2, 4, 6, 8), background=3.0, tau=2.0):
    """Outcomes too rare to be worth an interval count as misses."""
    on, off = np.mgrid[:40, :30].reshape(2, -1)
    tables = stats.poisson.pmf(on, np.add(signals, background)[:, None])
    tables *= stats.poisson.pmf(off, tau * background)
    kept = np.flatnonzero(tables.max(axis=0) > 1e-4)
    models = (muhat.counting(observed=on[i], sideband=(off[i], tau)) for i in kept)
    ends = np.array([intervals(model, seed) for seed, model in enumerate(models)])
    for signal, table in zip(signals, tables, strict=True):
        yield "sideband, summed", signal, table[kept] @ covered(ends, signal), 0.0


def sampled(count):
    generator = np.random.default_rng(1)
    for experiment, signal in ((two_bins, 3), (many_events, 50)):
        ends = np.array([intervals(experiment(generator, signal), seed) for seed in range(count)])
        error = np.sqrt(CL * (1 - CL) / count)
        yield experiment.__name__, signal, covered(ends, signal).mean(axis=0), error


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=350, help="for each sampled model")
    count, covers, caught = parser.parse_args().experiments, True, False
    print("| model | signal | Feldman-Cousins | profile | flip-flopping | error |")
    print("|---|---|---|---|---|---|")
    for name, signal, coverages, error in chain(summed_sideband(), sampled(count)):
        cells = " | ".join(f"{value:.3f}" for value in (*coverages, error))
        print(f"| {name} | {signal} | {cells} |", flush=True)
        short = coverages < CL - max(0.02, 3 * error)
        covers, caught = covers and not short[0], caught or short[2]
    return 0 if covers and caught else 1


if __name__ == "__main__":
    sys.exit(main())
