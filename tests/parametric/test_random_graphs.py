"""The likelihood of random densities and formulas, and its derivatives, against plain NumPy."""

import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plain_densities import CUTS, Maker, nodes
from scipy import special, stats

import muhat

SEEDS = st.integers(0, 10**6)
RANGES = {"m": [(1, 4), (6, 9)], "t": [(1, 9)]}


def random_model(seed, names, given=()):
    maker = Maker(seed, RANGES)
    parts = [maker.density(names, given) for _ in range(2)]
    sizes = [maker.argument(10, 30) for _ in parts]
    assume(maker.values)
    shapes = [part.shape.changed(events=size[0]) for part, size in zip(parts, sizes, strict=True)]

    def density(v):
        return sum(size[1](v) * part.density(v) for part, size in zip(parts, sizes, strict=True))

    options = {
        "start": maker.values,
        "functions": maker.functions,
        "range": {n: RANGES[n] for n in names},
    }
    return shapes, options, density, lambda v: sum(size[1](v) for size in sizes)


def slopes(function, values, step=1e-5):
    def moved(name, by):
        return function(values | {name: values[name] + by})

    return {name: (moved(name, step) - moved(name, -step)) / (2 * step) for name in values}


def assert_same(model, nll, start):
    assert model.nll() == pytest.approx(nll(start), abs=1e-6)
    found = model.parameters.named(model.evaluate(model.parameters.start, model.data)[1])
    assert dict(found) == pytest.approx(slopes(nll, start), rel=1e-5, abs=1e-5)


@pytest.mark.parametrize(("names", "given_"), [(["m"], []), (["m"], ["t"]), (["m", "t"], [])])
@settings(max_examples=25)
@given(SEEDS)
def test_events(names, given_, seed):
    shapes, options, density, total = random_model(seed, names, given_)
    random = np.random.default_rng(seed)
    events = {
        "m": random.uniform(1, 4, 6) + 5 * random.integers(2, size=6),
        "t": random.uniform(1, 9, 6),
    }

    def nll(v):
        return total(v) - np.log(density(v | events)).sum() + special.gammaln(7)

    assert_same(muhat.unbinned(events, shapes, **options), nll, options["start"])


@settings(max_examples=25)
@given(SEEDS)
def test_bins(seed):
    shapes, options, density, _ = random_model(seed, ["m"])
    edges, counts = np.array([1, 1.5, 4, 6, 6.1, 9]), np.array([3, 9, 99, 0, 12])
    grids = [nodes([ends], CUTS) for ends in ((1, 1.5), (1.5, 4), (6, 6.1), (6.1, 9))]

    def nll(v):
        means = [density(v | {"m": x}) @ weights for x, weights in grids]
        return -stats.poisson.logpmf(counts[[0, 1, 3, 4]], means).sum()

    assert_same(muhat.binned(counts, shapes, edges={"m": edges}, **options), nll, options["start"])


@pytest.mark.parametrize(("names", "given_"), [(["m"], ["t"]), (["m", "t"], [])])
@settings(max_examples=8)
@given(SEEDS)
def test_toys_and_asimov_data_have_no_mean_score(names, given_, seed):
    shapes, options, _, _ = random_model(seed, names, given_)
    events = {"m": np.full(200, 2.0), "t": np.linspace(1, 9, 200)}
    model = muhat.unbinned(events, shapes, **options)
    x, random = model.parameters.start, np.random.default_rng(seed)
    toys = model.draw(np.tile(x, (300, 1)), random, auxiliary=True)
    scores = model.evaluate_each(np.tile(x, (300, 1)), toys)[1]
    spread = scores.std(axis=0) + 1e-9
    assert (np.abs(scores.mean(axis=0)) < 5 * spread / np.sqrt(300)).all()
    assert (np.abs(model.evaluate(x, model.asimov(x))[1]) < 1e-3 * spread + 1e-6).all()


OPERATIONS = {
    "{}+{}": np.add,
    "{}*{}": np.multiply,
    "{}/(1+{}^2)": lambda a, b: a / (1 + b * b),
    "sqrt(1+{}^2)^tanh({})": lambda a, b: np.hypot(1, a) ** np.tanh(b),
    "sin({})*erf({})": lambda a, b: np.sin(a) * special.erf(b),
    "where({0}>0, log(1+{0}), atan({1}))": lambda a, b: np.log1p(a) if a > 0 else np.arctan(b),
    "exp(-abs({}))-cos({})": lambda a, b: np.exp(-abs(a)) - np.cos(b),
}


@settings(max_examples=60)
@given(SEEDS)
def test_bins_that_are_formulas_of_shared_functions(seed):
    random, builder = np.random.default_rng(seed), muhat.Builder(poi="mu")
    start, recipes = {f"p{k}": float(random.normal()) for k in range(4)}, {}
    for k in range(20):
        operands = [*random.choice([*start, *recipes], 2)] if k > 3 else [f"p{k}", f"p{3 - k}"]
        recipes[f"f{k}"] = str(random.choice(list(OPERATIONS))), operands
        builder.function(f"f{k}", recipes[f"f{k}"][0].format(*operands))
    counts, nominal = random.poisson(20, 20), random.uniform(5, 10, 20)
    builder.channel("c", observed=counts, samples={"signal": np.ones(20), "other": nominal})
    builder.factor("mu", samples="signal")
    builder.factor("each", samples="other", per_bin=True)
    builder.rate("norm", error=0.1, samples="other")
    builder.formula([f"2 + atan({name})" for name in recipes], samples="other")
    for name, value in start.items():
        builder.parameter(name, start=value)
    model = builder.build()

    def nll(v):
        v = dict(v)
        for name, (operation, operands) in recipes.items():
            v[name] = OPERATIONS[operation](*(v[operand] for operand in operands))
        means = 1 + nominal * (2 + np.arctan([v[name] for name in recipes]))
        return -stats.poisson.logpmf(counts, means).sum() - stats.norm.logpdf(0)

    x, places = model.parameters.start, [model.parameters.index(name) for name in start]
    assert model.nll() == pytest.approx(nll(start))
    assert model.evaluate(x, model.data)[1][places] == pytest.approx(
        [*slopes(nll, start, 1e-7).values()], rel=1e-4, abs=1e-4
    )
    steps = 1e-7 * np.eye(len(x))
    above, below = (model.evaluate_each(x + side * steps, model.data[None])[1] for side in (1, -1))
    assert model.hessian(x, model.data).dense() == pytest.approx(
        (above - below) / 2e-7, rel=1e-4, abs=1e-4
    )
