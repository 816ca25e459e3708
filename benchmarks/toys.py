"""Toys per second (half at μ, half at 0) beside the peers on one core; two threads; memory.

python benchmarks/toys.py [--seed N] [PART OF A FILE NAME ...]
"""

import json
import math
import resource
import time
from functools import partial

import subjects
from timing import CORPUS, header, row, use_one_core

import muhat

WORKSPACES = ("sbottom-A", "1Lbb", "atlas-compressed", "agc", "atlas-3L-offshell")
# Combine's HybridNew, in toys a second on one core of the same kind. It is not run here.
CARDS = {"paper/datacard-2-template-analysis.txt": 2000, "ci-htt-8TeV/htt_multiple_regions.txt": 36}


def rate(run, toys, seconds=1.5):
    """`run(n)` returns the number of toys that it fitted. The first call warms up."""
    run(toys)
    while True:
        start = time.perf_counter()
        done = run(toys)
        if (elapsed := time.perf_counter() - start) > seconds:
            return done / elapsed
        toys = math.ceil(toys * min(1.3 * seconds / elapsed, 30))


def with_muhat(model, workers):
    value = muhat.limit(model, method="cls-asymptotic").observed
    test = partial(muhat.hypotest, model, value, method="cls-toys", seed=1, workers=workers)
    return lambda toys: test(toys=toys).toys


def with_pyhf(path, value):
    import pyhf

    pyhf.set_backend("jax", precision="64b")
    model = pyhf.Workspace(json.loads(path.read_text())).model()
    config = model.config
    start, bounds, fixed = (
        config.suggested_init(),
        config.suggested_bounds(),
        config.suggested_fixed(),
    )
    bounds[config.poi_index] = (0, max(10, 2 * value))

    def run(toys):
        for strength in (value, 0.0):
            truth = [strength if i == config.poi_index else x for i, x in enumerate(start)]
            for data in model.make_pdf(pyhf.tensorlib.astensor(truth)).sample((toys,)):
                pyhf.infer.test_statistics.qmu_tilde(value, data, model, start, bounds, fixed)
        return 2 * toys

    return run


def with_nextstat(path, value):
    import nextstat

    nextstat.set_threads(1)
    model = nextstat.from_pyhf(path.read_text())

    def run(toys):
        nextstat.hypotest_toys(value, model, n_toys=toys)
        return 2 * toys

    return run


def peer_rate(peer, path, value):
    try:
        return rate(peer(path, value), 2)
    except Exception:  # peers fail in many ways
        return math.nan


def memory(model):
    header("toys", "peak memory (MB)")
    for toys in (5000, 50_000, 500_000):
        row(with_muhat(model, 2)(toys), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024)


def threads_and_cards(paths):
    cards = {name: muhat.load(CORPUS / "data/combine" / name, mass=125) for name in CARDS}
    memory(next(iter(cards.values())))
    header("model", "two threads / one")
    for path in paths:
        one, two = (rate(with_muhat(muhat.load(path), n), 1000, 3) for n in (1, 2))
        row(path.stem, two / one)
    header("card", "toys a second", "Combine", "ratio")
    for name, model in cards.items():
        ours = rate(with_muhat(model, 1), 500)
        row(name, ours, CARDS[name], ours / CARDS[name])


def main():
    options = subjects.arguments(__doc__).parse_args()
    paths = subjects.workspaces(options, WORKSPACES)
    if options.seed is None:
        threads_and_cards([path for path in paths if "sbottom" in path.name or "1Lbb" in path.name])
    use_one_core()
    header("model", "toys a second", "pyhf", "NextStat", "ratio")
    for path in paths:
        model = muhat.load(path)
        value = muhat.limit(model, method="cls-asymptotic").observed
        ours = rate(with_muhat(model, 1), 100, 3)
        theirs = [peer_rate(peer, path, value) for peer in (with_pyhf, with_nextstat)]
        fastest = max((each for each in theirs if not math.isnan(each)), default=math.nan)
        row(path.stem, ours, *theirs, ours / fastest)


if __name__ == "__main__":
    main()
