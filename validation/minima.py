"""Do fits and limits finish on nasty random models, and is their minimum the lowest?

    python validation/minima.py [MODELS [FIRST SEED]]

Each fit, and the one behind each median limit, is compared with Minuit from ten random
starts, and with 40 of our own descents.
"""

import sys
import time
from collections import Counter
from pathlib import Path

import numpy as np

import muhat
from muhat.fitting.minimise import NEAREST, minuit_minimum
from muhat.model.model import Model

sys.path.insert(0, str(Path(__file__).parent.parent / "tests"))
from plain_likelihood import random_description
from workspaces import random_workspace

OWN_STARTS, MINUIT_STARTS = 40, 10
MOST_MISSED = 0.001


def lowest_from_restarts(model, data, region, centre, random):
    """The lowest values that Minuit and that our plain descent reach."""
    widths = np.nan_to_num(model.parameters.widths, nan=0.5) * region.free
    starts = centre + widths * random.normal(size=(OWN_STARTS, len(widths)))
    starts = np.clip(starts, region.bounds[0] + 1e-9, region.bounds[1] - 1e-9)
    own = model.descend(starts, np.tile(data, (OWN_STARTS, 1)), region, NEAREST).values
    usable = starts[np.isfinite(model.evaluate_each(starts, data[None])[0])][:MINUIT_STARTS]
    minuit = [minuit_minimum(model, start, data, region)[1] for start in usable]
    return min(minuit, default=np.inf), own.min()


def median_is_too_strong(model, median, random):
    """Whether restarts bring the Asimov statistic at the median limit 1% under 3.84."""
    data = model.asimov(muhat.fit(model, fixed={"mu": 0}).values.vector)
    region, start = model.region().fixing(model.parameters.index("mu")), {"mu": median}
    lowest = lowest_from_restarts(model, data, region, model.parameters.vector(start), random)
    return 2 * min(lowest) < 0.99 * 3.8415


def outcomes(model, seed):
    random, start = np.random.default_rng(seed), model.parameters.start
    try:
        value = muhat.fit(model).nll - model.constant(model.data)
    except muhat.InferenceError:
        return ["fit fails"]
    minuit, own = lowest_from_restarts(model, model.data, model.region(), start, random)
    found = {
        "NaN": not np.isfinite(value),
        "Minuit is lower": minuit < value - 1e-3,
        "a restart is lower": own < value - 1e-3,
    }
    try:
        limit = muhat.limit(model, method="cls-asymptotic")
        median = limit.expected[2]
        found["NaN"] |= np.isnan([limit.observed, *limit.expected]).any()
        found["median too strong"] = median < np.inf and median_is_too_strong(model, median, random)
    except muhat.InferenceError as error:
        found["no finite limit" if "No finite limit" in str(error) else "limit fails"] = True
    return [outcome for outcome, happened in found.items() if happened]


def main(count=300, first=0):
    families = {
        "workspaces": (count, lambda seed: muhat.load(random_workspace(seed))),
        "every effect": (count // 10, lambda seed: Model(random_description(seed))),
    }
    passed = True
    for name, (size, make) in families.items():
        tally, start = Counter(), time.process_time()
        for seed in range(first, first + size):
            found = outcomes(make(seed), seed)
            tally.update(found)
            if set(found) - {"no finite limit"}:
                print(f"  seed {seed}: {', '.join(found)}", flush=True)
        print(f"{name}: {size} models in {time.process_time() - start:.0f} s, {dict(tally)}")
        passed &= not (tally["NaN"] or tally["fit fails"])
        passed &= tally["Minuit is lower"] <= MOST_MISSED * size
    return passed


if __name__ == "__main__":
    sys.exit(not main(*map(int, sys.argv[1:])))
