"""Time unbinned fits and toys on one core, beside iminuit with numba-stats.

    python benchmarks/unbinned.py [--quick]

The model is an extended Gaussian peak on an exponential, with five parameters. A fit
includes building the model or cost function, and the errors. iminuit runs at strategy 0. Against
shapes it gets the faster of its cost class and a hand-compiled sum; against a user's function, that
function in its cost class. Both start from the same point, and must agree.
"""

import argparse
import time
import tracemalloc

import numba
import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedUnbinnedNLL
from numba_stats import truncexpon, truncnorm
from threadpoolctl import threadpool_limits

import muhat
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT

SHAPES = [
    muhat.Shape("gaussian", mean="mean", sigma="sigma", events="s"),
    muhat.Shape("exponential", slope="-1/tau", events="b"),
]
BOUNDS = {"s": (0, None), "b": (0, None), "mean": (4, 6), "sigma": (0.1, 1), "tau": (0.5, 50)}


def density(x, s, b, mean, sigma, tau):
    peak = truncnorm.pdf(x, 0.0, 10.0, mean, sigma)
    return s * peak + b * truncexpon.pdf(x, 0.0, 10.0, 0.0, tau)


compiled_density = numba.njit(density, fastmath=True)


@numba.njit(fastmath=True)
def compiled_nll(x, v):
    return v[0] + v[1] - np.sum(np.log(compiled_density(x, v[0], v[1], v[2], v[3], v[4])))


def truth(count):
    return {"s": 0.3 * count, "b": 0.7 * count, "mean": 5.0, "sigma": 0.3, "tau": 4.0}


def start(count):
    return {"s": 0.4 * count, "b": 0.5 * count, "mean": 5.1, "sigma": 0.4, "tau": 3.0}


def events_of(count, generator):
    background = -4 * np.log1p(generator.random(generator.poisson(0.7 * count)) * np.expm1(-2.5))
    return np.append(generator.normal(5, 0.3, generator.poisson(0.3 * count)), background)


def with_class(events):
    return ExtendedUnbinnedNLL(events, lambda x, *v: (v[0] + v[1], compiled_density(x, *v)))


def with_sum(events):
    return lambda v: 2 * compiled_nll(events, v)


def migrad(cost_of, events, values):
    first = [list(values.values())] if cost_of is with_sum else values.values()
    minuit = Minuit(cost_of(events), *first, name=list(values))
    minuit.strategy, minuit.limits = 0, list(BOUNDS.values())
    return minuit.migrad()


def seconds(task, budget):
    """The shortest of repeated runs, after one that compiles."""
    task()
    times, end = [], time.process_time() + budget
    while not times or time.process_time() < end:
        before = time.process_time()
        task()
        times.append(time.process_time() - before)
    return min(times)


def report(name, ours, theirs):
    print(f"{name:34} {1e3 * ours:10.3f} {1e3 * theirs:10.3f} {theirs / ours:7.1f}", flush=True)


def errors_by_differences(events, minuit):
    """Over steps of one error. HESSE's small steps drown in the rounding of a million terms."""
    centre, steps = np.array(minuit.values), np.diag(minuit.errors) / 2

    def curvature(a, b):
        corners = ((s * t, centre + s * a + t * b) for s in (1, -1) for t in (1, -1))
        return sum(sign * compiled_nll(events, point) for sign, point in corners)

    hessian = [[curvature(a, b) for a in steps] for b in steps]
    return np.sqrt(np.linalg.inv(hessian).diagonal()) * minuit.errors


def time_fits(count, budget):
    events, first = events_of(count, np.random.default_rng(1)), start(count)

    def fit(model):
        return muhat.fit(
            muhat.unbinned(events, model, first, range=(0, 10), extended=True, bounds=BOUNDS)
        )

    minuit = migrad(with_sum, events, first).hesse()
    for model in (SHAPES, compiled_density):
        found = fit(model)
        assert np.abs((found.values.vector - minuit.values) / minuit.errors).max() < 0.05
        assert np.allclose(found.errors.vector, errors_by_differences(events, minuit), rtol=0.02)
    by_class = seconds(lambda: migrad(with_class, events, first).hesse(), budget)
    by_sum = seconds(lambda: migrad(with_sum, events, first).hesse(), budget)
    report(f"shapes, {count:,} events", seconds(lambda: fit(SHAPES), budget), min(by_class, by_sum))
    report(
        f"own function, {count:,} events", seconds(lambda: fit(compiled_density), budget), by_class
    )


def time_toys(budget):
    model = muhat.unbinned([], SHAPES, truth(100), range=(0, 10), bounds=BOUNDS)
    points, generator = np.tile(model.parameters.start, (500, 1)), np.random.default_rng(2)

    def ours():
        toys = model.draw(points, generator, auxiliary=True)
        assert minimise_each(model, points, toys, model.region(), TOY_EFFORT).converged.all()

    def theirs(cost_of):
        return [migrad(cost_of, events_of(100, generator), truth(100)) for _ in range(50)]

    for name, cost_of in (("cost class", with_class), ("compiled sum", with_sum)):
        loop = seconds(lambda c=cost_of: theirs(c), budget)
        report(f"toy of 100 events ({name})", seconds(ours, budget) / 500, loop / 50)


def memory(count):
    events = events_of(count, np.random.default_rng(3))
    tracemalloc.start()
    muhat.fit(muhat.unbinned(events, SHAPES, start(count), range=(0, 10)))
    print(f"shapes, {count:,} events: {tracemalloc.get_traced_memory()[1] / count:.1f} bytes each")
    tracemalloc.stop()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a tenth of the largest sizes")
    largest, budget = (10**5, 0.2) if parser.parse_args().quick else (10**6, 1.0)
    print(f"{'CPU time in ms':34} {'muhat':>10} {'iminuit':>10} {'ratio':>7}")
    with threadpool_limits(1):
        for count in (1000, largest):
            time_fits(count, budget)
        time_toys(budget)
        for count in (largest, 10 * largest):
            memory(count)


if __name__ == "__main__":
    main()
