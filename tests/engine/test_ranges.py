"""Parameters with many minima in their range, against a fine grid in plain NumPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from workspaces import random_workspace

import muhat
from muhat.fitting.minimise import minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT

TIMES = np.linspace(0.2, 6, 30)
FREQUENCIES = np.linspace(0.5, 14, 20_000)


def wave(x, size, frequency):
    return size * np.sin(frequency * x)


def lowest(y):
    """χ²/2 and the frequency at the lowest minimum. The size is linear, and within [0, 3]."""
    shapes = np.sin(np.outer(FREQUENCIES, TIMES))
    sizes = np.clip(shapes @ y / (shapes**2).sum(axis=1), 0, 3)
    heights = ((y - sizes[:, None] * shapes) ** 2).sum(axis=1) / 2
    return heights.min(), FREQUENCIES[heights.argmin()]


def oscillation(y, function=wave):
    bounds = {"size": (0, 3), "frequency": (0.5, 14)}
    return muhat.least_squares(TIMES, y, 1, function, {"size": 1, "frequency": 1}, bounds=bounds)


@settings(max_examples=15)
@given(st.integers(0, 999), st.floats(1, 13), st.sampled_from([0, 0.5, 2.5]))
def test_a_frequency_is_searched_over_its_range(seed, frequency, size):
    y = wave(TIMES, size, frequency) + np.random.default_rng(seed).normal(size=30)
    assert muhat.fit(oscillation(y)).chi2 / 2 < lowest(y)[0] + 1e-3


def test_toys_search_as_hard_as_the_data():
    model = oscillation(np.random.default_rng(0).normal(size=30), "size * sin(frequency * x)")
    starts = np.tile([0.0, 1.0], (40, 1))
    datasets = model.draw(starts, np.random.default_rng(1), auxiliary=True)
    fits = minimise_each(model, starts, datasets, model.region(), TOY_EFFORT)
    assert fits.values == pytest.approx([lowest(data[-30:])[0] for data in datasets], abs=2e-3)


def test_a_frequency_in_a_formula_on_templates():
    counts = np.random.default_rng(2).poisson(200 * (1 + 0.3 * np.cos(9.3 * TIMES)))
    builder = muhat.Builder(poi="dm")
    for i, count in enumerate(counts):
        builder.channel(f"t{i}", observed=[count], samples={"events": [200]})
    for i, time in enumerate(TIMES):
        builder.formula(f"1 + a * cos(dm * {time})", samples="events", channels=f"t{i}")
    builder.parameter("a", start=0.1, bounds=(0, 0.9))
    builder.parameter("dm", start=1, bounds=(0.5, 14))
    found = muhat.interval(builder.build())
    assert found.estimate == pytest.approx(9.3, abs=0.06) and found.method == "profile"


@pytest.mark.parametrize("position", [7.3, 412.0, 961.5])
def test_a_narrow_peak_is_found_anywhere_in_its_bounds(position):
    generator = np.random.default_rng(0)
    events = np.r_[generator.uniform(0, 1000, 1000), generator.normal(position, 1, 25)]
    shapes = [
        muhat.Shape("gaussian", mean="mass", sigma=1, events="s"),
        muhat.Shape("exponential", slope=0, events="b"),
    ]
    start, bounds = {"mass": 200, "s": 5}, {"mass": (1, 999)}
    model = muhat.unbinned(events, shapes, start, range=(0, 1000), bounds=bounds)
    assert muhat.fit(model).values["mass"] == pytest.approx(position, abs=1)


def test_the_slope_is_right_at_the_edge_of_a_plateau():
    y, tau = 3 * np.exp(-TIMES / 2), np.geomspace(0.01, 0.05, 14)
    model = muhat.least_squares(TIMES, y, 0.1, "exp(-x / tau)", {"tau": 1})
    curves = np.exp(-TIMES / tau[:, None])
    slopes = ((curves - y) * curves * TIMES).sum(axis=1) / (0.1 * tau) ** 2
    found = model.evaluate_each(tau[:, None], model.data[None])[1][:, 0]
    assert found == pytest.approx(slopes, rel=0.01)


def test_a_parameter_with_one_minimum_is_not_searched():
    bounds = {"a": (0, 10), "tau": (0.01, 100)}
    y = 3 * np.exp(-TIMES / 2)
    model = muhat.least_squares(
        TIMES, y, 0.1, "a * exp(-x / tau)", {"a": 1, "tau": 1}, bounds=bounds
    )
    assert not model.search_grids


@pytest.mark.parametrize("seed", range(40, 52))
def test_a_joined_model_finds_the_minimum_of_its_parts(seed):
    alone = muhat.load(random_workspace(seed))
    shape = muhat.Shape("gaussian", mean="z", sigma=1)
    other = muhat.unbinned([-1.0, 0.0, 1.0], [shape], {"z": 0.0}, range=(-9, 9))
    joined = muhat.combine([alone, other], separate_pois=True)
    assert muhat.fit(joined).nll < muhat.fit(alone).nll + muhat.fit(other).nll + 1e-3
