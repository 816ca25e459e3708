import numpy as np
import pytest
from scipy import optimize, stats

import muhat
from muhat import Shape

VALUES = np.random.default_rng(1).normal(3, 2, 40)
START = {"mean": 0, "sigma": 1}


def gaussian(data, mean, sigma):
    return np.sum(0.5 * ((data - mean) / sigma) ** 2 + np.log(sigma))


def slopes(data, mean, sigma):
    z = (data - mean) / sigma
    return {"sigma": np.sum(1 - z**2) / sigma, "mean": -z.sum() / sigma}


@pytest.mark.parametrize("unit", [1, 1e-8, 1e8])
@pytest.mark.parametrize("gradient", [None, slopes])
def test_a_custom_likelihood_in_closed_form(gradient, unit):
    values, start = VALUES * unit, {"mean": 0, "sigma": unit}
    model = muhat.custom(gaussian, start, data=values, gradient=gradient)
    fit, sigma = muhat.fit(model), values.std()
    assert fit.values.vector == pytest.approx([values.mean(), sigma], rel=1e-5, abs=0)
    assert fit.errors.vector == pytest.approx(sigma / np.sqrt([40, 80]), rel=1e-4, abs=0)
    half = sigma * np.sqrt(np.expm1(1 / 40))
    assert muhat.interval(model, method="profile").high - values.mean() == pytest.approx(
        half, rel=1e-4, abs=0
    )


def test_a_curved_valley():
    fit = muhat.fit(
        muhat.custom(lambda a, b: (1 - a) ** 2 + 100 * (b - a * a) ** 2, {"a": -1.2, "b": 1})
    )
    assert fit.values.vector == pytest.approx([1, 1], abs=1e-3)
    assert fit.covariance == pytest.approx(np.linalg.inv([[802, -400], [-400, 200]]), rel=5e-3)


def test_a_wrong_gradient_is_refused():
    with pytest.raises(muhat.InputError, match="gradient in 'mean'"):
        muhat.custom(gaussian, START, data=VALUES, gradient=lambda data, mean, sigma: [1, 1])


def test_a_method_names_the_missing_piece():
    model = muhat.custom(gaussian, START, data=VALUES)
    with pytest.raises(muhat.InferenceError, match="asimov="):
        muhat.limit(model, method="cls-asymptotic")
    with pytest.raises(muhat.InferenceError, match="draw="):
        muhat.significance(model, method="toys", toys=100)


def test_a_custom_count_equals_the_binned_one():
    model = muhat.custom(
        lambda n, s, b: s + b - n * np.log(s + b),
        {"s": 1},
        data=14,
        asimov=lambda s, b: s + b,
        constraints={"b": (9, 1.5)},
        bounds={"s": (0, None)},
    )
    binned = muhat.counting(observed=14, background=(9, 1.5), constraint="gaussian")
    ours, theirs = (muhat.limit(each, method="cls-asymptotic") for each in (model, binned))
    assert [ours.observed, *ours.expected] == pytest.approx(
        [theirs.observed, *theirs.expected], 1e-3
    )


def test_correlated_constraints():
    covariance = np.array([[1, 0.8], [0.8, 4.0]])
    constraints = {("a", "b"): ([1, 2], covariance)}
    fit = muhat.fit(muhat.custom(lambda a, b: 0.5 * (a - 3) ** 2, constraints=constraints))
    expected = np.linalg.inv(np.linalg.inv(covariance) + np.diag([1, 0]))
    assert fit.covariance == pytest.approx(expected, rel=1e-6)
    assert fit.values.vector == pytest.approx([2, 2.8], abs=1e-5)


EVENTS = np.append(np.random.default_rng(2).uniform(0, 10, 30), [4.9, 5.0, 5.1, 5.2, 5.25])


def peak():
    shapes = [
        Shape("gaussian", mean=5, sigma=0.2, events="s"),
        Shape("uniform", events="25*b*1.1^lumi"),
    ]
    return muhat.unbinned(EVENTS, shapes, {"b": 1}, range=(0, 10), constraints={"lumi": (0, 1)})


def control():
    builder = muhat.Builder(poi="b")
    builder.channel("control", observed=[110], samples={"background": [100]})
    builder.factor("b", samples="background")
    builder.formula("1.1^lumi", samples="background")
    builder.parameter("lumi", start=0, error=1)
    return builder.build()


def by_hand(s, b, lumi):
    scale = b * 1.1**lumi
    logs = np.log(s * stats.norm.pdf(EVENTS, 5, 0.2) + 2.5 * scale).sum() - 35 * np.log(
        s + 25 * scale
    )
    counts = stats.poisson.logpmf([35, 110], [s + 25 * scale, 100 * scale]).sum()
    return -logs - counts - stats.norm.logpdf(lumi)


def test_an_unbinned_peak_with_a_binned_control_region():
    model = muhat.combine([peak(), control()])
    assert model.pois == ("s", "b")
    assert model.nll({"s": 3, "b": 1.2, "lumi": 0.7}) == pytest.approx(by_hand(3, 1.2, 0.7))
    best = optimize.minimize(lambda x: by_hand(*x), [3, 1, 0], tol=1e-10)
    fit = muhat.fit(model)
    assert fit.values.vector == pytest.approx(best.x, abs=1e-4)
    assert fit.errors["lumi"] == pytest.approx(1, rel=1e-4)  # its constraint counts once
    x = fit.values.vector
    assert model.evaluate(x, model.asimov(x))[1] == pytest.approx(0, abs=1e-6)
    drawn = model.draw_nuisances(x, model.region().free, 2000, np.random.default_rng(3))
    assert drawn.std(axis=0) == pytest.approx([0, 0, 1], abs=0.05)


def test_combining_in_steps_and_under_one_name():
    measurement = muhat.least_squares([0], [4], 2, "strength + 0*x", {"strength": 0})
    with pytest.raises(muhat.InputError, match="parameters of interest differ"):
        muhat.combine([peak(), measurement])
    joint = muhat.combine([muhat.combine([peak(), control()]), measurement], poi="mu")
    expected = by_hand(3, 1.2, 0.7) - stats.norm.logpdf(4, 3, 2)
    assert joint.nll({"mu": 3, "b": 1.2, "lumi": 0.7}) == pytest.approx(expected)
    with pytest.raises(muhat.InputError, match="already in"):
        muhat.combine([joint, measurement], poi="mu")


def test_a_joint_model_looks_for_a_weak_peak_elsewhere():
    shapes = [Shape("gaussian", mean="m", sigma=0.2, events="s"), Shape("uniform", events="25*b")]
    alone = muhat.unbinned(EVENTS, shapes, {"b": 1, "m": 9, "s": 1}, range=(0, 10))
    joint = muhat.combine([alone, control()])
    scanned = min(muhat.fit(joint, fixed={"m": m}).nll for m in np.arange(0, 10, 0.25))
    assert muhat.fit(joint).nll <= scanned < muhat.fit(joint, fixed={"m": 9}).nll


def test_joint_least_squares_report_one_chi2():
    parts = [muhat.least_squares([0, 1], y, 1, "a + 0*x", {"a": 0}) for y in ([1, 2], [3, 4])]
    fit = muhat.fit(muhat.combine(parts))
    assert [fit.values["a"], fit.errors["a"], fit.chi2, fit.dof] == pytest.approx([2.5, 0.5, 5, 3])
