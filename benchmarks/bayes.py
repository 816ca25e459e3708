"""Bayesian limits to 1%, warm-up included, beside NUTS in NumPyro and NextStat on one core.

    python benchmarks/bayes.py [--draws 300] [--seed N] [PART OF A MODEL'S NAME ...]

Needs the extra `peers`. A peer runs one short chain, and its time to 1% is its warm-up plus its
sampling time, scaled to the effective draws that 1% takes. NumPyro's compilation is left out.
"""

from timing import CORPUS, best_time, header, row, use_one_core

use_one_core()

import json
import math
import multiprocessing
import time
from functools import partial

import numpy as np
import subjects

import muhat
from muhat.bayes.diagnostics import effective_size

MODELS = ("sbottom-A-1300_205_60", "1Lbb-700_250", "compressed-ewkino-200_190")
PRIOR, WARM_UP = "uniform:0:10", 150
# Combine 10.6.0's MarkovChainMC on another machine: (card, mass, prior, relative error, seconds).
COMBINE = (
    ("paper/datacard-2-template-analysis.txt", None, "uniform:0:3", 0.006, 2.8),
    ("ci-htt-8TeV/htt_multiple_regions.txt", 125, "uniform:0:10", 0.015, 9.9),
)


def timed(action):
    start = time.perf_counter()
    return action(), time.perf_counter() - start


def numpyro_chain(path, draws):
    """(draws of mu, seconds of warm-up, seconds of sampling)."""
    import jax
    import pyhf
    from numpyro.distributions import constraints, transforms
    from numpyro.infer import hmc

    pyhf.set_backend("jax", precision="64b")
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    model = workspace.model()
    data, start = (
        jax.numpy.array(x) for x in (workspace.data(model), model.config.suggested_init())
    )
    free = np.flatnonzero(~np.array(model.config.suggested_fixed()))
    bounds = np.array(model.config.suggested_bounds(), dtype=float)
    bounds[model.config.poi_index] = 0, 10
    inside = transforms.biject_to(constraints.interval(*bounds[free].T))

    def potential(u):
        x = inside(u)
        volume = inside.log_abs_det_jacobian(u, x).sum()
        return -model.logpdf(start.at[free].set(x), data)[0] - volume

    begin, advance = hmc.hmc(potential, algo="NUTS")
    state = begin(inside.inv(start[free]), WARM_UP, rng_key=jax.random.PRNGKey(1))
    advance = jax.jit(advance).lower(state).compile()

    def run(count):
        nonlocal state
        return np.array([(state := advance(state)).z for _ in range(count)])

    warming = timed(partial(run, WARM_UP))[1]
    chain, sampling = timed(partial(run, draws))
    return np.array(inside(chain))[:, free == model.config.poi_index][:, 0], warming, sampling


def nextstat_chain(path, draws):
    import nextstat

    nextstat.set_threads(1)
    model = nextstat.from_pyhf(path.read_text())
    run = partial(nextstat.sample_nuts, model, n_chains=1, n_warmup=WARM_UP, n_samples=draws)
    result, seconds = timed(run)
    # It reports no split, so all its time is shared evenly among its iterations.
    share = WARM_UP / (WARM_UP + draws)
    chain = np.ravel(result["posterior"][muhat.load(path).poi])
    return chain, share * seconds, (1 - share) * seconds


# With the seconds that each may take on one model, imports and compilation included.
PEERS = {numpyro_chain: 50, nextstat_chain: 22}


def peer_time(chain, path, draws, needed):
    """Seconds to `needed` effective draws; infinite if the short chain is not done in time."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        try:
            values, warming, sampling = pool.apply_async(chain, (path, draws)).get(PEERS[chain])
        except multiprocessing.TimeoutError:
            return math.inf
    return warming + sampling * needed / effective_size(values[None])


def limit(model, **options):
    return muhat.limit(model, method="bayes", **options)


def mean_time(model, **options):
    """Over seeds, since the length of a run depends on them."""
    return np.mean([best_time(partial(limit, model, seed=s, **options), 0.3, 2) for s in range(3)])


def against_nuts(paths, draws):
    header("model", "limit", "muhat (s)", "NumPyro (s)", "NextStat (s)", "ratio")
    for path in paths:
        model, name = muhat.load(path), path.stem
        found, ours = limit(model, prior=PRIOR, seed=1), mean_time(model, prior=PRIOR)
        # A quantile of N independent draws has the error √(0.95·0.05/N) / density.
        needed = 0.95 * 0.05 / (0.01 * found.observed * found.density.pdf(found.observed)) ** 2
        peers = [float(peer_time(c, path, draws, needed)) for c in PEERS]
        cells = ["unfinished" if math.isinf(seconds) else seconds for seconds in peers]
        row(name, found.observed, ours, *cells, min(peers) / ours if min(peers) < math.inf else "-")


def band():
    model = muhat.load(CORPUS / "data" / "histfactory" / f"atlas-{MODELS[0]}.json")
    header("500-experiment band", "median", "muhat (s)")
    found, seconds = timed(partial(limit, model, prior=PRIOR, expected=True, workers=1, seed=1))
    row(MODELS[0], found.expected[2], seconds)


def against_combine():
    header("card", "error", "muhat (s)", "Combine, as stated (s)", "ratio")
    for card, mass, prior, error, seconds in COMBINE:
        model = muhat.load(CORPUS / "data" / "combine" / card, mass=mass)
        ours = mean_time(model, prior=prior, precision=error)
        row(card, f"{error:.1%}", ours, seconds, seconds / ours)


if __name__ == "__main__":
    parser = subjects.arguments(__doc__)
    parser.add_argument("--draws", type=int, default=300)
    options = parser.parse_args()
    against_nuts(subjects.workspaces(options, MODELS), options.draws)
    if options.seed is None:
        band()
        against_combine()
