"""The Higgs peak in CMS's open four-lepton events of 2011 and 2012.

    python validation/higgs_four_leptons.py [--toys N]

The model is a Gaussian of 2 GeV at 125 GeV on a straight line, from 105 to 160 GeV. The fit and the
Bayes factor are checked against SciPy, and the importance-sampled p-value against plain toys.
It exits with 1 if any check fails.
"""

import argparse
import os
import sys
from pathlib import Path

import numpy as np
from scipy import optimize, stats

import muhat
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT

CORPUS = Path(os.environ.get("MUHAT_CORPUS", Path(__file__).resolve().parents[2] / "shared"))
LOW, HIGH, MASS, SIGMA, MOST = 105, 160, 125, 2, 30
SHAPES = [
    muhat.Shape("gaussian", mean="mass", sigma=SIGMA, events="s"),
    muhat.Shape("chebyshev", coefficients=["tilt"], events="b"),
]
BOUNDS = {"tilt": (-1, 1), "b": (0, 100)}


def log_likelihood(masses, s, b, tilt):
    total = -s - b
    for mass in masses:
        line = (1 + tilt * (2 * mass - LOW - HIGH) / (HIGH - LOW)) / (HIGH - LOW)
        total = total + np.log(s * stats.norm.pdf(mass, MASS, SIGMA) + b * line)
    return total


def independent_z(masses):
    def lowest(most):
        bounds = [(0, most), (1, 100), (-1, 1)]
        return optimize.minimize(
            lambda x: -log_likelihood(masses, *x), [0, 20, 0], bounds=bounds
        ).fun

    return np.sqrt(2 * (lowest(0) - lowest(MOST)))


def independent_bayes_factor(masses):
    nodes, weights = np.polynomial.legendre.leggauss(60)
    s, b, tilt = np.meshgrid(MOST / 2 * (1 + nodes), 50 * (1 + nodes), nodes, indexing="ij")
    with_signal, without = (np.exp(log_likelihood(masses, each, b, tilt)) for each in (s, 0 * s))
    return (with_signal @ weights @ weights @ weights) / (without @ weights @ weights @ weights)


def plain_toys(model, q0, count):
    """How many toys without signal reach the observed q0."""
    generator, region, reached = np.random.default_rng(1), model.region(), 0
    points = np.tile(muhat.fit(model, fixed={"s": 0}).values.vector, (10_000, 1))
    for _ in range(count // len(points)):
        toys = model.draw(points, generator, auxiliary=True)
        null = minimise_each(model, points, toys, region.fixing(0), TOY_EFFORT)
        free = minimise_each(model, null.points, toys, region, TOY_EFFORT)
        assert null.converged.all() and free.converged.all()
        reached += int((2 * (null.values - free.values) >= q0).sum())
    return reached


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--toys", type=int, default=500_000, help="a multiple of 10,000")
    count = parser.parse_args().toys
    files = sorted((CORPUS / "data" / "events" / "cms_4lepton").glob("*.csv"))
    masses = np.concatenate([muhat.read_table(path, ["M"])["M"] for path in files])
    masses = masses[(masses >= LOW) & (masses <= HIGH)]
    print(f"{len(masses)} events")
    print(muhat.fit(muhat.unbinned(masses, SHAPES, range=(LOW, HIGH), bounds=BOUNDS)))
    model = muhat.unbinned(masses, SHAPES, range=(LOW, HIGH), bounds=BOUNDS, fixed={"mass": MASS})
    formula = muhat.significance(model, method="asymptotic", signal=8)
    toys = muhat.significance(model, method="toys", signal=8, seed=1)
    factor = muhat.bayes_factor(model, prior=f"uniform:0:{MOST}", seed=1)
    print(muhat.fit(model), formula, toys, factor, sep="\n")
    reached = plain_toys(model, formula.observed_statistic, count)
    checks = {
        "asymptotic Z, SciPy": (formula.z, independent_z(masses), 1e-3),
        "p by toys, plain toys": (
            toys.p_value,
            reached / count,
            3 * np.hypot(toys.p_error, np.sqrt(reached + 1) / count),
        ),
        "Bayes factor, quadrature": (
            factor.value,
            independent_bayes_factor(masses),
            0.06 * factor.value,
        ),
    }
    passed = [abs(ours - theirs) < allowed for ours, theirs, allowed in checks.values()]
    for (name, (ours, theirs, _)), good in zip(checks.items(), passed, strict=True):
        print(f"{name:26} {ours:10.4g} {theirs:10.4g}  {'ok' if good else 'FAILED'}")
    sys.exit(not all(passed))


if __name__ == "__main__":
    main()
