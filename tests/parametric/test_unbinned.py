"""Unbinned fits against closed forms, Minuit and their own toys."""

import os
import pickle
import signal

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, special, stats

import muhat
from muhat import Shape
from muhat.core.fits import Effort
from muhat.fitting.best import calibrated_for
from muhat.fitting.minimise import minimise_each

TIMES = np.random.default_rng(4).exponential(2.0, 50)
PEAK = [
    Shape("gaussian", mean="m", sigma="w", events="s"),
    Shape("exponential", slope="k", events="b"),
]
TRUTH = {"s": 150, "m": 5, "w": 0.3, "b": 400, "k": -0.2}


def decay(x, tau):
    return np.exp(-x / tau)


def peak(x, s, m, w, b, k):
    return s * stats.norm.pdf(x, m, w) + b * k * np.exp(k * x) / np.expm1(10 * k)


def peak_events(generator, s=150, b=400):
    background = stats.truncexpon.rvs(2, scale=5, size=generator.poisson(b), random_state=generator)
    return np.append(generator.normal(5, 0.3, generator.poisson(s)), background)


@pytest.mark.parametrize("unit", [1, 1e-12, 1e9])
@pytest.mark.parametrize("density", [decay, "exp(-x/tau)", Shape("exponential", slope="-1/tau")])
def test_the_exponential_in_closed_form(density, unit):
    model = muhat.unbinned(TIMES * unit, density, {"tau": unit}, range=(0, np.inf))
    fit, interval, mean = (
        muhat.fit(model),
        muhat.interval(model, method="profile"),
        TIMES.mean() * unit,
    )
    assert fit.values["tau"] == pytest.approx(mean, rel=3e-5, abs=0)
    assert fit.errors["tau"] == pytest.approx(mean / np.sqrt(50), rel=1e-4, abs=0)
    assert fit.nll == pytest.approx(50 * (np.log(mean) + 1), abs=1e-6)
    ends = [optimize.brentq(lambda r: np.log(r) + 1 / r - 1.01, 1, end) for end in (0.1, 9)]
    assert [interval.low / mean, interval.high / mean] == pytest.approx(ends, rel=1e-4)


@pytest.mark.parametrize(("density", "extended"), [(decay, "n"), ("n*exp(-x/tau)/tau", True)])
def test_an_extended_fit_counts_the_events(density, extended):
    model = muhat.unbinned(TIMES, density, {"tau": 1, "n": 5}, range=(0, None), extended=extended)
    fit = muhat.fit(model)
    assert [fit.values["n"], fit.errors["n"]] == pytest.approx([50, np.sqrt(50)], rel=1e-4)
    expected = -stats.poisson.logpmf(50, 5) - stats.expon.logpdf(TIMES).sum()
    assert model.nll() == pytest.approx(expected)


def test_shapes_and_a_function_agree_on_events_and_on_bins():
    events = peak_events(np.random.default_rng(5))
    histogram = np.histogram(events, [0, 2, 4, 4.5, 4.8, 5, 5.2, 5.5, 6, 10])
    for make in (
        lambda *a, **k: muhat.unbinned(events, *a, range=(0, 10), **k),
        lambda *a, **k: muhat.binned(histogram, *a, **k),
    ):
        ours, theirs = muhat.fit(make(PEAK)), muhat.fit(make(peak, TRUTH, extended=True))
        assert ours.nll == pytest.approx(theirs.nll, abs=1e-6)
        for name in TRUTH:
            assert ours.values[name] == pytest.approx(
                theirs.values[name], abs=1e-3 * ours.errors[name]
            )
            assert ours.errors[name] == pytest.approx(theirs.errors[name], rel=1e-3)


def test_a_function_with_a_narrow_peak_and_a_kink_is_normalised():
    def density(x, w):
        return np.abs(x - 1.234) + np.exp(-0.5 * ((x - 7.77) / w) ** 2)

    integral = (1.234**2 + 8.766**2) / 2 + 2e-3 * np.sqrt(2 * np.pi)
    events = TIMES[TIMES < 10]
    model = muhat.unbinned(events, density, {"w": 2e-3}, range=(0, 10))
    assert model.nll() == pytest.approx(-np.log(density(events, 2e-3) / integral).sum(), abs=1e-5)


@pytest.mark.parametrize("own_function", [False, True])
def test_the_z_peak_agrees_with_minuit_and_minos(corpus, own_function):
    masses = muhat.read_table(corpus / "data/events/cms_Zmumu_Run2011A_masses.csv", ["M"])["M"]
    masses = masses[(masses >= 70) & (masses <= 110)]
    nodes, weights = np.polynomial.legendre.leggauss(200)

    def density(x, s, b, m, sigma, k):
        line = special.voigt_profile(np.append(x, 90 + 20 * nodes) - m, sigma, 2.4952 / 2)
        background = k * np.exp(k * (x - 70)) / np.expm1(40 * k)
        return s * line[:-200] / (20 * weights @ line[-200:]) + b * background

    start = {"s": 9000, "b": 1000, "m": 91, "sigma": 1.5, "k": -0.05}
    shapes = [
        Shape("voigt", mean="m", sigma="sigma", width=2.4952, events="s"),
        Shape("exponential", slope="k", events="b"),
    ]
    arguments = (density, start) if own_function else (shapes,)
    model = muhat.unbinned(masses, *arguments, range=(70, 110), extended=True)
    minuit = Minuit(
        lambda v: v[0] + v[1] - np.log(density(masses, *v)).sum(), [*start.values()], name=[*start]
    )
    minuit.errordef, minuit.tol = 0.5, 1e-3
    names = ["m"] if own_function else list(start)
    assert minuit.migrad().hesse().minos(*names).valid
    fit = muhat.fit(model)
    for name in names:
        value, error, interval = (
            minuit.values[name],
            minuit.errors[name],
            muhat.interval(model, method="profile", poi=name),
        )
        ours = [fit.values[name], fit.errors[name], interval.low, interval.high]
        ends = [value + minuit.merrors[name].lower, value + minuit.merrors[name].upper]
        assert ours == pytest.approx([value, error, *ends], abs=0.01 * error)


def assert_unit(pulls):
    count = len(pulls)
    assert np.abs(np.mean(pulls, axis=0)).max() < 0.1 + 3 / np.sqrt(count)
    assert np.abs(np.std(pulls, axis=0) - 1).max() < 0.02 + 3 / np.sqrt(2 * count)


def test_toys_have_unit_pulls():
    truth = TRUTH | {"s": 600, "b": 1600}
    model = muhat.unbinned([], PEAK, truth, range=(0, 10), constraints={"w": (0.3, 0.01)})
    points = np.tile(model.parameters.start, (1000, 1))
    toys = model.draw(points, np.random.default_rng(6), auxiliary=True)
    fits = minimise_each(model, points, toys, model.region(), Effort(1e-6, 0.1, 0))
    assert fits.converged.all()
    hessians = [model.hessian(x, toy).dense() for x, toy in zip(fits.points, toys, strict=True)]
    assert_unit((fits.points - points) / np.sqrt(np.linalg.inv(hessians).diagonal(0, 1, 2)))


@pytest.mark.parametrize("kind", ["efficiency", "subtraction", "histogram"])
def test_weighted_events_have_unit_pulls_and_intervals_that_cover(kind):
    generator, pulls, roots = np.random.default_rng(7), [], []
    shape, truth = Shape("exponential", slope="k", events="n"), np.array([1500, -0.4])
    for _ in range(500):
        events = stats.truncexpon.rvs(
            4, scale=2.5, size=generator.poisson(1500), random_state=generator
        )
        if kind == "subtraction":
            flat, sideband = (generator.uniform(0, 10, generator.poisson(n)) for n in (200, 400))
            weights = np.append(np.ones(len(events) + len(flat)), np.full(len(sideband), -0.5))
            events = np.concatenate([events, flat, sideband])
        else:
            efficiency = 0.1 + 0.09 * events
            kept = generator.random(len(events)) < efficiency
            events, weights = events[kept], 1 / efficiency[kept]
        if kind == "histogram":
            counts, variances = (
                np.histogram(events, 20, (0, 10), weights=weights**p) for p in (1, 2)
            )
            model = muhat.binned(counts, shape, variances=variances[0], poi="k")
        else:
            model = muhat.unbinned(events, shape, range=(0, 10), weights=weights, poi="k")
        fit = muhat.fit(model)
        pulls.append((fit.values.vector - truth) / fit.errors.vector)
        rise = muhat.fit(model, fixed={"k": -0.4}).nll - fit.nll
        roots.append(np.sign(pulls[-1][1]) * np.sqrt(2 * max(rise, 0)))
    assert_unit(np.column_stack([pulls, roots]))


@pytest.mark.parametrize("density", [decay, Shape("exponential", slope="-1/tau")])
def test_the_weighted_exponential_in_closed_form(density):
    weights = 1 + TIMES
    model = muhat.unbinned(TIMES, density, {"tau": 1}, range=(0, None), weights=weights)
    mean = np.average(TIMES, weights=weights)
    error = np.linalg.norm(weights * (TIMES - mean)) / weights.sum()
    fit, narrow = (
        muhat.fit(model),
        muhat.interval(model, method="profile", cl=2 * special.ndtr(0.1) - 1),
    )
    assert [fit.values["tau"], fit.errors["tau"]] == pytest.approx([mean, error], rel=1e-4)
    assert narrow.high - narrow.low == pytest.approx(0.2 * error, rel=2e-3)


def test_weights_are_corrected_for_along_each_parameter():
    events = peak_events(np.random.default_rng(8), 1500, 4000)
    model = muhat.unbinned(events, PEAK, range=(0, 10), weights=0.1 + np.abs(events - 5) ** 2)
    fit = muhat.fit(model)
    for name in ("s", "k"):
        interval = muhat.interval(calibrated_for(model, name), method="profile", poi=name)
        assert (interval.high - interval.low) / 2 == pytest.approx(fit.errors[name], rel=0.03)


@pytest.mark.parametrize(("density", "extended"), [(PEAK, None), (peak, True)])
def test_yields_that_start_far_off(density, extended):
    events = peak_events(np.random.default_rng(10))
    found = [
        muhat.fit(
            muhat.unbinned(events, density, TRUTH | start, range=(0, 10), extended=extended)
        ).nll
        for start in ({}, {"s": 1, "b": 1e5, "m": 5.3}, {"s": 1e4, "b": 1, "w": 0.6})
    ]
    assert np.ptp(found) < 1e-5


def test_a_weak_peak_is_found_from_a_wrong_start():
    shapes = [Shape("gaussian", mean="m", sigma=0.3, events="s"), PEAK[1]]
    events = peak_events(np.random.default_rng(9), 40, 200)
    fit = muhat.fit(muhat.unbinned(events, shapes, {"m": 9, "s": 1}, range=(0, 10)))
    assert fit.values["m"] == pytest.approx(5, abs=0.25)


def test_the_density_stays_positive_where_there_are_no_events():
    shapes = [Shape("gaussian", mean=5, sigma=0.1, events="s"), Shape("uniform", events=10)]
    model = muhat.unbinned([1, 2, 8, 9], shapes, range=(0, 10), bounds={"s": (None, None)})
    fit = muhat.fit(model)
    assert fit.values["s"] == pytest.approx(-0.1 * np.sqrt(2 * np.pi), abs=1e-4)
    assert "drives the density to zero" in fit.warnings[0]
    line = Shape("chebyshev", coefficients=["c"])
    assert muhat.fit(muhat.unbinned([1, 2, 3], line, range=(0, 10))).values["c"] == pytest.approx(
        -1, abs=1e-4
    )


@pytest.mark.parametrize("count", [10, 10_000])
def test_a_function_stays_positive_too(count):
    fit = muhat.fit(muhat.unbinned(np.linspace(0, 0.9, count), "1 + a*x", {"a": 0}, range=(-1, 1)))
    assert fit.values["a"] == pytest.approx(1, abs=1e-4)
    assert "drives the density to zero" in fit.warnings[0]


def test_toys_of_a_function_converge_on_its_wall():
    model = muhat.unbinned(np.linspace(-1, 1, 15), "1 + a*x", {"a": 0.8}, range=(-1, 1))
    points = np.full((60, 1), 0.8)
    toys = model.draw(points, np.random.default_rng(11), auxiliary=True)
    fits = model.descend(points, toys, model.region(), Effort(1e-6, 0.1, 0))
    grid = np.linspace(-1, 1, 2001)
    best = grid[np.log(1 + grid[:, None, None] * toys[:, -15:]).sum(axis=2).argmax(axis=0)]
    assert fits.converged.all()
    assert (best == 1).any()
    assert fits.points[:, 0] == pytest.approx(best, abs=2e-3)


def test_no_events_give_the_poisson_limit():
    model = muhat.unbinned([], Shape("gaussian", mean=5, sigma=1, events="s"), range=(0, 10))
    assert muhat.limit(model, method="bayes", seed=1).observed == pytest.approx(2.996, rel=0.01)


def test_bounds_on_the_parameter_of_interest_are_kept():
    model = muhat.unbinned(TIMES, decay, {"tau": 1}, range=(0, None), bounds={"tau": (0.5, 1.2)})
    assert muhat.fit(model).at_bound == ("tau",)
    assert muhat.interval(model, method="profile").high == 1.2


@pytest.mark.parametrize("density", [decay, "exp(-x/tau)", Shape("exponential", slope="-1/tau")])
def test_a_model_can_be_sent_to_another_process(density):
    model = muhat.unbinned(TIMES, density, {"tau": 1}, range=(0, 20), weights=1 + TIMES)
    assert muhat.fit(model).nll == muhat.fit(pickle.loads(pickle.dumps(model))).nll


@pytest.mark.parametrize("stop", [ZeroDivisionError, KeyboardInterrupt])
def test_an_exception_or_ctrl_c_comes_out_of_the_kernel(stop):
    armed = [True]

    def density(x, tau):
        if tau > 1.5 and armed:
            armed.clear()
            _ = 1 / 0 if stop is ZeroDivisionError else os.kill(os.getpid(), signal.SIGINT)
        return decay(x, tau)

    model = muhat.unbinned(TIMES, density, {"tau": 1}, range=(0, None))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(stop):
            muhat.fit(model)
    finally:
        signal.signal(signal.SIGINT, before)
    assert muhat.fit(model).values["tau"] == pytest.approx(TIMES.mean(), rel=1e-4)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"events": [1, np.nan]}, r"events\[1\] is nan"),
        ({"events": [[1, 2], [3, 4]]}, "flat list"),
        ({"events": []}, "no events"),
        ({"range": (3, 1)}, "range"),
        ({"weights": [1]}, "50 numbers"),
        ({"weights": -TIMES}, "positive sum"),
        ({"start": {"t": 1}}, "takes"),
        ({"bounds": {"t": (0, 1)}}, "no parameter 't'"),
        ({"bounds": {"tau": (2, 3)}}, "outside the bounds"),
        ({"bound": {}}, "no option"),
        ({"constraints": {"tau": (1, 0)}}, "positive"),
        ({"density": lambda x, tau: tau - x}, "is negative"),
        ({"density": lambda x, tau: x[:3]}, "one number for each"),
        ({"density": "tau + x", "range": (0, None)}, "no finite integral"),
    ],
)
def test_bad_input(change, message):
    arguments = {"events": TIMES, "density": decay, "start": {"tau": 1}, "range": (0, 20)}
    with pytest.raises(muhat.InputError, match=message):
        muhat.unbinned(**arguments | change)


def test_models_of_the_same_shapes_do_not_disturb_each_other():
    decay = Shape("exponential", slope="slope")
    samples = [np.random.default_rng(seed).exponential(seed, 200) for seed in (1, 2)]
    models = [muhat.unbinned(times, decay, range=(0, 100)) for times in samples]
    for model, times in 2 * [*zip(models, samples, strict=True)]:
        assert muhat.fit(model).values["slope"] == pytest.approx(-1 / times.mean(), rel=1e-5)
    joint = muhat.fit(muhat.combine(models))
    assert joint.values["slope"] == pytest.approx(-1 / np.mean(samples), rel=1e-5)
    with pytest.raises(AttributeError, match="new one"):
        decay.events = "n"
