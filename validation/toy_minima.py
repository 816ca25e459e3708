"""What the minima that toy fits miss do to a limit and its band.

The same toys are fitted three times: without probes for other minima, as by default, and with many
blind restarts each. Exits with status 1 if the last two differ by over 1%.

    python validation/toy_minima.py WORKSPACE --toys 800
"""

import argparse
import sys
from dataclasses import replace
from unittest import mock

import numpy as np

import muhat
from muhat.frequentist.calculators.problem import Problem


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workspace")
    parser.add_argument("--toys", type=int, default=800)
    parser.add_argument("--restarts", type=int, default=32)
    parser.add_argument("--workers", type=int)
    options = parser.parse_args()
    model, chosen = muhat.load(options.workspace), Problem.for_toys
    band = muhat.limit(model, method="cls-asymptotic").expected
    grid = np.geomspace(0.85 * band[0], 1.3 * band[-1], 6).round(4)

    def limits(**effort):
        def for_toys(*arguments):
            search = chosen(*arguments)
            return replace(search, effort=search.effort._replace(**effort))

        with mock.patch.object(Problem, "for_toys", for_toys):
            found = muhat.limit(
                model, grid=grid, toys=options.toys, seed=1, workers=options.workers
            )
        return np.array([found.observed, *found.expected])

    thorough = limits(restarts=options.restarts)
    print("observed, −2σ ... +2σ with many restarts:", thorough.round(4), flush=True)
    shifts = limits() / thorough - 1
    print("% off by default:", (100 * shifts).round(2), flush=True)
    print("% off without probes:", (100 * (limits(margin=-1.0) / thorough - 1)).round(2))
    return int(np.abs(shifts).max() > 0.01)


if __name__ == "__main__":
    sys.exit(main())
