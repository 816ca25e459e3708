"""Quoted Monte Carlo errors against the scatter over seeds, on hard cases and on the corpus.

python validation/bayes_errors.py [--seeds 30] [--only scatter|corpus]
"""

import argparse
import json
import os
import sys
from functools import partial
from pathlib import Path

import numpy as np
from scipy import stats

import muhat
from muhat.bayes.interval import bayes_interval
from muhat.bayes.limit import bayes_limit

CORPUS = Path(os.environ.get("MUHAT_CORPUS", Path(__file__).resolve().parents[2] / "shared"))
LEAST_P = 0.001


def limit(model, **options):
    found = bayes_limit(model, cl=0.95, **options)
    return found.observed, found.mc_error


def interval_end(model, **options):
    found = bayes_interval(model, cl=0.68, **options)
    return found.high, found.mc_error


def factor(model, **options):
    found = muhat.bayes_factor(model, **options)
    return found.value, found.mc_error


def cases():
    """(name, calculation, whether quadrature knows the answer)."""
    count = partial(muhat.counting, constraint="gaussian")
    d0 = count(observed=10, background=(5, 1), efficiency=(1, 0.1))
    heavy = count(observed=3, background=1, efficiency=(1, 0.3))
    excess = count(observed=220, background=(100, 20), efficiency=(1, 0.1))
    yield "D0 limit", partial(limit, d0), True
    yield "D0 interval", partial(interval_end, d0), True
    yield "heavy tail", partial(limit, heavy, prior="uniform:0:100", precision=0.03), True
    yield "5σ Bayes factor", partial(factor, excess, prior="uniform:0:300", precision=0.1), True
    for name in ("sbottom-A-1300_205_60", "1Lbb-700_250", "stau-combined-200_1"):
        model = muhat.load(CORPUS / "data" / "histfactory" / f"atlas-{name}.json")
        yield f"{name} limit", partial(limit, model), False


def scatter(seeds):
    print("| case | mean | exact | scatter | quoted | largest pull |\n" + "|---" * 6 + "|")
    passed = True
    for name, compute, known in cases():
        values, errors = np.transpose(
            [compute(calculation="sampler", seed=s) for s in range(seeds)]
        )
        exact = compute(calculation="quadrature")[0] if known else values.mean()
        pulls = (values - exact) / errors
        # Each error comes from 32 batches, so pulls follow Student's t.
        normal = stats.norm.ppf(stats.t.cdf(pulls, 31))
        passed &= stats.chi2.sf(normal @ normal, seeds - (not known)) > LEAST_P
        passed &= not known or stats.norm.sf(abs(normal.sum()) / np.sqrt(seeds)) > LEAST_P
        cells = f"{values.mean():.5g}", f"{exact:.5g}" if known else "-"
        spreads = f"{values.std(ddof=1):.2g} | {np.sqrt(np.mean(errors**2)):.2g}"
        print(
            f"| {name} | {' | '.join(cells)} | {spreads} | {np.abs(pulls).max():.1f} |", flush=True
        )
    return passed


def corpus_loaders():
    for path in sorted((CORPUS / "data" / "histfactory").glob("*.json")):
        yield path.stem, partial(muhat.load, path)
    for name, entry in json.loads((CORPUS / "reference" / "combine.json").read_text()).items():
        yield name, partial(muhat.load, CORPUS / "data" / "combine" / name, mass=entry["mass"])


def corpus(seeds):
    """Every model must have a default limit, on which all seeds agree within their errors."""
    print("| model | limit | scatter | quoted | p | literal |\n" + "|---" * 6 + "|")
    passed = True
    for name, load in corpus_loaders():
        model = load()
        values, errors = np.transpose([limit(model, seed=seed) for seed in range(seeds)])
        pulls = np.divide(values - values.mean(), errors, out=0 * values, where=errors > 0)
        normal = stats.norm.ppf(stats.t.cdf(pulls, 31))
        passed &= (p := stats.chi2.sf(normal @ normal, seeds - 1)) > LEAST_P
        spreads = f"{values.std(ddof=1):.2g} | {np.sqrt(np.mean(errors**2)):.2g} | {p:.2g}"
        literal = "{:.4g} ± {:.2g}".format(*limit(load(literal=True), seed=seeds))
        print(f"| {name} | {values.mean():.4g} | {spreads} | {literal} |", flush=True)
    return passed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--only", choices=["scatter", "corpus"])
    options = parser.parse_args()
    studies = {"scatter": scatter, "corpus": corpus}
    results = [
        study(options.seeds) for name, study in studies.items() if options.only in (None, name)
    ]
    sys.exit(0 if all(results) else 1)
