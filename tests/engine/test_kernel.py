"""The compiled likelihood and its derivatives against plain NumPy and finite differences."""

import copy
import pickle

import numpy as np
import plain_likelihood
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from plain_likelihood import random_description, random_point
from scipy import stats

from muhat.core.hessian import Hessian
from muhat.fitting.covariance import Covariance
from muhat.kernels.minimiser.metric import new_factors
from muhat.kernels.minimiser.search import linearise_at
from muhat.kernels.sampler import factorise_metric
from muhat.model.model import Model

SEEDS = st.integers(0, 10**6)


def model_and_point(seed):
    model = Model(random_description(seed))
    x = random_point(model, seed)
    assume(model.bin_means(x[None])[0].min() > 0.5)
    return model, x


def differences(model, x, step=1e-6):
    """Central differences of the value and of the gradient."""
    above, below = (
        model.evaluate_each(x + s * np.eye(len(x)), model.data[None]) for s in (step, -step)
    )
    return [(up - down) / (2 * step) for up, down in zip(above, below, strict=True)]


@settings(max_examples=150)
@given(SEEDS)
def test_the_likelihood_equals_its_plain_statement(seed):
    model, x = model_and_point(seed)
    values = model.parameters.named(x)
    assert model.nll(values) == pytest.approx(
        plain_likelihood.nll(model.description, values), rel=1e-11
    )


@settings(max_examples=150)
@given(SEEDS, st.booleans())
def test_derivatives_equal_finite_differences(seed, without_signal):
    model, x = model_and_point(seed)
    if without_signal:
        x[model.parameters.index("mu")] = 0
        # A pool of the signal alone has a kink here.
        x[model.templates.layout.grid.pools[:, 0]] = 0
        assume(model.bin_means(x[None])[0].min() > 0.5)
    gradient, hessian = differences(model, x)
    scale = np.sqrt(np.abs(hessian.diagonal()) + 1)
    assert model.evaluate(x, model.data)[1] / scale == pytest.approx(gradient / scale, abs=1e-5)
    error = (model.hessian(x, model.data).dense() - hessian) / scale / scale[:, None]
    if without_signal:
        pools = model.templates.layout.grid.pools[:, 0]
        error[pools], error[:, pools] = 0, 0
    assert np.abs(error).max() < 1e-5


@given(SEEDS)
def test_eliminating_local_parameters_gives_the_dense_inverse(seed):
    model, x = model_and_point(seed)
    hessian = model.hessian(x, model.asimov(x))
    varied = np.random.default_rng(seed).random(len(x)) < 0.8
    dense = hessian.dense()[np.ix_(varied, varied)]
    assume(np.linalg.eigvalsh(dense)[0] > 1e-4)
    covariance, inverse = Covariance(hessian, varied), np.zeros((len(x), len(x)))
    inverse[np.ix_(varied, varied)] = np.linalg.inv(dense)
    assert covariance.matrix() == pytest.approx(inverse, rel=1e-6, abs=1e-9)
    assert covariance.times(x) == pytest.approx(inverse @ x, rel=1e-6, abs=1e-9)
    assert covariance.log_determinant == pytest.approx(np.linalg.slogdet(dense)[1])
    assert [hessian.column(p) for p in range(len(x))] == pytest.approx(hessian.dense())


@pytest.mark.parametrize("size", [1, 7, 8, 9, 150, 603])
def test_dense_hessians_of_any_size_are_inverted(size):
    random = np.random.default_rng(size)
    slopes, varied = random.normal(size=(size, size + 5)), np.arange(size) % 9 != 4
    matrix, inverse = slopes @ slopes.T, np.zeros((size, size))
    inverse[np.ix_(varied, varied)] = np.linalg.inv(part := matrix[np.ix_(varied, varied)])
    covariance = Covariance(Hessian(np.arange(size), matrix), varied)
    assert np.abs(covariance.matrix() - inverse).max() < 1e-10
    assert covariance.log_determinant == pytest.approx(np.linalg.slogdet(part)[1])


@given(SEEDS)
def test_a_hessian_that_is_not_positive_gives_a_way_down(seed):
    random = np.random.default_rng(seed)
    size = random.integers(2, 20)
    vectors, values = np.linalg.qr(random.normal(size=(size, size)))[0], random.uniform(1, 9, size)
    values[0] *= -1
    matrix = vectors * values @ vectors.T
    downhill = Covariance(Hessian(np.arange(size), matrix), np.ones(size, dtype=bool)).downhill
    assert downhill @ matrix @ downhill == pytest.approx(-1)


def test_only_the_degenerate_members_of_a_local_group_are_unbounded():
    within = np.array([[1.0, 1, 0], [1, 1, 0], [0, 0, 4]])
    hessian = Hessian(
        np.array([0]), np.eye(1), np.arange(1, 4), np.array([0, 3]), within, np.zeros((3, 1))
    )
    variances = Covariance(hessian, np.ones(4, dtype=bool)).variances
    assert variances.tolist() == pytest.approx([1, np.inf, np.inf, 0.25])


@given(SEEDS)
def test_the_metrics_jacobian_equals_finite_differences(seed):
    model, x = model_and_point(seed)
    above, below = (model.bin_means(x + step * np.eye(len(x))) for step in (1e-6, -1e-6))
    metric = model.metric_at(x, model.data)
    found = metric.jacobian[:, : model.templates.layout.bins]
    assert found == pytest.approx((above - below)[metric.shared] / 2e-6, rel=1e-5, abs=1e-5)


def test_a_copy_of_a_kernels_record_has_its_own_arrays():
    model = Model(random_description(1))
    original = model.metric_at(model.parameters.start, model.data)
    copied, before = copy.deepcopy(original), original.jacobian.copy()
    x = model.parameters.vector({"mu": 3})
    linearise_at(model.state(), model.data, x, 0.0, np.zeros(len(x)), copied)
    assert (original.jacobian == before).all()
    assert (copied.jacobian == model.metric_at(x, model.data).jacobian).all()
    assert (copied.jacobian != before).any()


@given(SEEDS)
def test_the_metrics_factorisation_has_the_dense_determinant(seed):
    model, x = model_and_point(seed)
    metric = model.metric_at(x, model.data)
    metric.diagonal[:] = np.abs(metric.diagonal) + 0.1
    jacobian = np.zeros((len(x), len(metric.weight)))
    jacobian[metric.shared], jacobian[metric.local, metric.local_row] = (
        metric.jacobian,
        metric.local_slope,
    )
    held = np.random.default_rng(seed).random(len(x)) < 0.2
    dense = (jacobian * metric.weight @ jacobian.T + np.diag(metric.diagonal))[np.ix_(~held, ~held)]
    found = factorise_metric(metric, held, new_factors(metric, model.new_metric()[1]))
    assert found == pytest.approx(np.linalg.slogdet(dense)[1])


@given(SEEDS)
def test_the_shortcut_along_a_signal_strength_equals_full_evaluations(seed):
    model, x = model_and_point(seed)
    index, positions = model.parameters.index("mu"), np.linspace(0.2, 3, 7)
    points = np.tile(x, (len(positions), 1))
    points[:, index] = positions
    full = model.evaluate_each(points, model.data[None])[0]
    assume(np.isfinite(full).all())
    quick = model.along(x[None], model.data, index, positions)[0]
    assert quick - quick[0] == pytest.approx(full - full[0], abs=1e-7)


@given(SEEDS)
def test_asimov_data_are_fitted_exactly_by_their_own_point(seed):
    model, x = model_and_point(seed)
    value, gradient = model.evaluate(x, model.asimov(x))
    assert value == pytest.approx(0, abs=1e-9)
    assert gradient == pytest.approx(0, abs=1e-7)


def test_toys_follow_the_likelihood():
    """If toys come from L(x), the mean of L(y)/L(x) over them is 1 for any y."""
    model, random = Model(random_description(3)), np.random.default_rng(0)
    x = model.parameters.start
    points = np.tile(x, (40_000, 1))
    toys = model.draw(points, random, auxiliary=True)
    nearby = x + 0.01 * random.normal(size=len(x))
    nearby[model.parameters.index("a1")] += 0.2
    logs = model.evaluate_each(points, toys)[0] - model.evaluate_each(points - x + nearby, toys)[0]
    assert logs.std() > 0.2
    assert np.exp(logs).mean() == pytest.approx(1, abs=4 * np.exp(logs).std() / 200)


def test_nuisances_are_drawn_from_their_priors():
    model = Model(random_description(3))
    free = np.isin(
        model.parameters.labels, ["count", "flat", "a1", "a2", "wide[0]", "wide[1]", "mu"]
    )
    points = model.draw_nuisances(model.parameters.start, free, 5000, np.random.default_rng(0))
    drawn = dict(zip(model.parameters.labels, points.T, strict=True))
    assert stats.kstest(drawn["count"], stats.gamma(21, scale=1 / 22).cdf).pvalue > 0.01
    assert stats.kstest(drawn["flat"], stats.uniform(-3, 6).cdf).pvalue > 0.01
    assert (drawn["a1"] > 0.2).mean() == pytest.approx(1.3 / 2.1, abs=0.025)
    assert np.corrcoef(drawn["a2"], drawn["wide[0]"])[0, 1] == pytest.approx(0.5, abs=0.04)
    assert set(drawn["mu"]) == {1} and set(drawn["a0"]) == {0}


def test_a_model_can_be_sent_to_another_process():
    model = Model(random_description(1))
    assert pickle.loads(pickle.dumps(model)).nll() == model.nll()
