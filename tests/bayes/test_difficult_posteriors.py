"""Thin ridges, separate branches, walls and heavy tails."""

import math

import numpy as np
import pytest
from plain_likelihood import shift
from scipy import integrate, stats
from workspaces import MU, modifier, one_channel, sample, workspace

import muhat
from muhat.bayes.expected import plan
from muhat.bayes.integrate import survey
from muhat.bayes.interval import interval_goal
from muhat.bayes.limit import bayes_limit
from muhat.bayes.marginal import PriorCells
from muhat.bayes.problem import pose
from muhat.bayes.umbrella_sampling import UmbrellaSampling

# Without a statistical error, μ = n/ε, and a flat prior on μ divides the prior of ε by ε.
SPREAD = math.log(1.1)
RIDGES = {
    "gamma": 1 / stats.gamma(99, scale=0.01).ppf(0.05),
    "lognormal": stats.lognorm(SPREAD, scale=math.exp(SPREAD**2)).ppf(0.95),
}


@pytest.mark.parametrize(("count", "constraint"), [(10**9, "gamma"), (10**12, "lognormal")])
def test_a_huge_count_with_an_uncertain_efficiency(count, constraint):
    model = muhat.counting(
        observed=count, background=(5, 1), efficiency=(1, 0.1), constraint=constraint
    )
    found = muhat.limit(model, method="bayes", seed=1)
    assert abs(found.observed - count * RIDGES[constraint]) < 4 * found.mc_error
    assert found.diagnostics.draws < 20_000


def test_chains_on_a_ridge_draw_the_right_efficiencies():
    model = muhat.counting(observed=10**9, background=5, efficiency=(1, 0.2))
    draws = muhat.posterior(model, precision=0.02, seed=1).samples("efficiency")
    exact = stats.gamma(24, scale=0.04)
    assert [draws.mean(), draws.std()] == pytest.approx([exact.mean(), exact.std()], abs=0.008)


def test_a_null_beyond_the_reach_of_windows_is_refused_for_that():
    model = muhat.counting(observed=10**9, background=5, efficiency=(1, 0.1))
    with pytest.raises(muhat.InferenceError, match=r"exclude mu = 0 by about 190,\d+σ"):
        muhat.bayes_factor(model, prior="uniform:0:2e9", seed=1)


def test_a_window_resolves_the_curves_of_its_draws():
    """Nodes that are too coarse underweigh steep curves, which fattens the tail."""
    model = muhat.counting(observed=3, background=1, efficiency=(1, 0.3), constraint="gaussian")
    umbrellas = UmbrellaSampling(survey(pose(model, None, "uniform:0:100")), 1, 0.95, tilted=True)
    umbrellas.add(1, 100)
    run, _ = umbrellas.runs[1][0]
    umbrella, grid = run.sampler.priors[run.index], np.linspace(*run.nodes[[0, -1]], 20001)
    weights, ratios = PriorCells(run.nodes, umbrella, 1000).weights(), []
    for efficiency in (0.1, 0.6):
        heights = stats.poisson.pmf(3, 1 + efficiency * grid) * np.exp(umbrella.log_density(grid))
        summed = stats.poisson.pmf(3, 1 + efficiency * run.nodes) @ weights
        ratios.append(summed / integrate.trapezoid(heights, grid))
    assert ratios[0] == pytest.approx(ratios[1], rel=0.005)


@pytest.mark.parametrize("literal", [True, False])
def test_quadrature_across_the_wall_or_floor_of_an_empty_bin(literal):
    signal, background, up, down = np.array([[1.0, 0.5], [1, 2], [2, 2.4], [0.2, 1.5]])
    shape = modifier("a", "histosys", {"lo_data": down.tolist(), "hi_data": up.tolist()})
    wider = modifier("b", "histosys", {"lo_data": [0.4, 2.5], "hi_data": [1.6, 1.5]})
    samples = [sample("s", signal.tolist(), MU), sample("b", background.tolist(), shape, wider)]
    model = muhat.load(workspace({"SR": ([0, 3], samples)}), literal=literal)
    found = bayes_limit(model, cl=0.95, seed=1)
    pulls, strengths = np.linspace(-5, 5, 150), np.linspace(0, 20, 401)
    first = np.array([shift(a, down - background, up - background, "pyhf") for a in pulls])
    others = background + first[:, None] + pulls[:, None] * [0.6, -0.5]
    others = others if literal else np.maximum(others, 0)
    prior, curve = np.exp(-np.add.outer(pulls**2, pulls**2) / 2), []
    for strength in strengths:
        empty, filled = (others + strength * signal).transpose(2, 0, 1)
        curve.append(
            (prior * np.exp(-empty - filled) * filled**3)[(empty >= 0) & (filled > 0)].sum()
        )
    below = integrate.cumulative_trapezoid(curve, strengths, initial=0)
    assert found.calculation == "quadrature"
    assert found.observed == pytest.approx(np.interp(0.95 * below[-1], below, strengths), rel=1e-3)


def two_branches(bins):
    """A huge control region leaves two thin curves, which meet only 9σ out in `norm`."""
    builder = muhat.Builder()
    builder.channel("SR", observed=[14], samples={"s": [3], "known": [8]})
    builder.channel("CR", observed=[1.6e9] * bins, samples={"b": [1e9] * bins})
    builder.factor("mu", samples="s")
    builder.rate("scale", down=1.25, up=1.3, samples="b")
    builder.rate("scale", error=0.25, samples="s")
    builder.rate("norm", error=0.05, samples="b")
    return builder.build()


@pytest.mark.parametrize("seed", range(3))
def test_chains_jump_between_thin_branches(seed):
    scale, strengths = np.linspace(-7, 7, 1401), np.linspace(0, 40, 2001)
    norm = np.log(1.6 / np.where(scale > 0, 1.3**scale, 1.25**-scale)) / np.log(1.05)
    likelihood = stats.poisson.pmf(14, 8 + 3 * np.outer(strengths, 1.25**scale))
    curve = likelihood @ np.exp(-(scale**2 + norm**2) / 2)
    below = integrate.cumulative_trapezoid(curve, strengths, initial=0)
    found = muhat.limit(two_branches(1), method="bayes-sampler", seed=seed)
    assert abs(found.observed - np.interp(0.95 * below[-1], below, strengths)) < 4 * found.mc_error


def test_branches_that_chains_cannot_cross_are_refused_early():
    """These are too many bins for the chains that follow a ridge."""
    with pytest.raises(muhat.InferenceError, match=r"in [12]\d,\d+ draws.*separate branches"):
        muhat.limit(two_branches(201), method="bayes-sampler", seed=1)


def test_a_background_that_only_a_downward_variation_fills():
    shape = modifier("a", "histosys", {"lo_data": [2], "hi_data": [0]})
    mirrored = modifier("a", "histosys", {"lo_data": [0], "hi_data": [2]})
    down, up = (
        muhat.bayes_factor(muhat.load(one_channel([3], [1], [0], m)), prior="uniform:0:10", seed=1)
        for m in (shape, mirrored)
    )
    assert down.value == pytest.approx(up.value, rel=1e-4)


def test_pseudo_experiments_on_a_ridge():
    model = muhat.counting(observed=10**9, background=5, efficiency=(1, 0.1))
    problem, truth = pose(model, None), model.parameters.vector({"mu": 1e9})
    experiments = plan(problem, interval_goal(0.6827, False, 0.04), truth, None)
    ((low, high, mode, _),) = experiments(np.random.default_rng(1), 1)
    assert (high - low) / mode == pytest.approx(0.2, abs=0.03)


def test_windows_on_different_branches_are_not_joined():
    def rate(name, low, high):
        return modifier(name, "normsys", {"lo": low, "hi": high})

    def shape(low, high):
        return modifier("a", "histosys", {"lo_data": low, "hi_data": high})

    effects = rate("a", 1.55, 2.73), shape([26, 38, 151], [351, 47, 214]), rate("b", 0.986, 0.957)
    samples = [
        sample("s", [285, 100, 114], MU, *effects),
        sample("b1", [754, 407, 687], rate("b", 0.794, 1.386)),
        sample("b2", [202, 53, 353], shape([191, 47, 343], [205, 59, 330]), rate("b", 1.21, 1.09)),
    ]
    model = muhat.load(workspace({"SR": ([861, 346, 2454], samples)}))
    with pytest.raises(muhat.InferenceError, match="another branch"):
        muhat.bayes_factor(model, prior="uniform:0:22", calculation="sampler", seed=1)
