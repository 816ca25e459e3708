"""Products, conditional densities, convolutions, sidebands and categories."""

import numpy as np
import parametric_models as models
import pytest
from scipy import integrate, special, stats

import muhat
from muhat import Shape
from muhat.core.fits import Effort
from muhat.fitting.minimise import minimise_each

X = np.linspace(0.2, 9.8, 25)
GAUSSIAN = Shape("gaussian", mean=0, sigma="s")


def landau(x):
    def part(t):
        return np.exp(-t * np.log(t) - x * t) * np.sin(np.pi * t) / np.pi

    return integrate.quad(part, 0, 60, points=[1e-3, 1e-2, 0.1, 1, 5, 20], limit=500, epsabs=1e-14)[
        0
    ]


def smeared(function, low, high, width):
    def value(x):
        return integrate.quad(
            lambda v: function(v) * stats.norm.pdf(x - v, 0, width),
            max(low, x - 9 * width),
            min(high, x + 9 * width),
            epsabs=1e-13,
        )[0]

    return value


def two_gaussians(x, tau, s):
    return 0.7 * stats.exponnorm.pdf(x - 2, tau / s, 0, s) + 0.3 * stats.exponnorm.pdf(
        x - 2, tau / 2 / s, 0, 2 * s
    )


CASES = {
    "bifurcated": (
        Shape("bifurcated_gaussian", mean="m", sigma="s", sigma_high=2),
        {"m": 4, "s": 0.7},
        lambda x: np.exp(-0.5 * ((x - 4) / (0.7 if x < 4 else 2)) ** 2),
    ),
    "landau": (
        Shape("landau", mean="m", width="w"),
        {"m": 1.2, "w": 0.5},
        lambda x: landau((x - 1.2) / 0.5),
    ),
    "argus": (
        Shape("argus", endpoint="e", curvature="c"),
        {"e": 9.9, "c": -4},
        lambda x: stats.argus.pdf(x, np.sqrt(8), 0, 9.9),
    ),
    "steps": (
        Shape("histogram", contents=["a", 2, "2*a"], edges=[0, 4, 6, 10]),
        {"a": 3},
        lambda x: 0.75 if x < 4 else 1 if x < 6 else 1.5,
    ),
    "two-sided decay": (
        Shape(
            "decay", lifetime="tau", sides="both", resolution=Shape("gaussian", mean=4, sigma="s")
        ),
        {"tau": 1.5, "s": 0.4},
        lambda x: sum(stats.exponnorm.pdf(side * (x - 4), 1.5 / 0.4, 0, 0.4) for side in (1, -1)),
    ),
    "two resolutions": (
        Shape(
            "decay",
            lifetime="tau",
            resolution=Shape(
                "sum",
                shapes=[
                    GAUSSIAN.changed(mean=2, fraction=0.7),
                    GAUSSIAN.changed(mean=2, sigma="2*s"),
                ],
            ),
        ),
        {"tau": 1.5, "s": 0.4},
        lambda x: two_gaussians(x, 1.5, 0.4),
    ),
    "smeared argus": (
        Shape("argus", endpoint=8, curvature="c", resolution=GAUSSIAN),
        {"c": -2, "s": 0.5},
        smeared(lambda v: stats.argus.pdf(v, 2, 0, 8), 0, 8, 0.5),
    ),
    "smeared mixing": (
        Shape("formula", formula="(x>1)*exp(-x/3)*(1 + 0.8*cos(w*x))", resolution=GAUSSIAN),
        {"w": 2, "s": 0.3},
        smeared(lambda v: np.exp(-v / 3) * (1 + 0.8 * np.cos(2 * v)), 1, 99, 0.3),
    ),
    "heavy resolution": (
        Shape("gaussian", mean="m", sigma="s", resolution=Shape("breit_wigner", mean=0, width="w")),
        {"m": 6, "s": 0.3, "w": 0.2},
        lambda x: special.voigt_profile(x - 6, 0.3, 0.1),
    ),
    "written resolution": (
        Shape("gaussian", mean=5, sigma=1, resolution="exp(-(x/s)^2/2)"),
        {"s": 0.75},
        lambda x: stats.norm.pdf(x, 5, 1.25),
    ),
    "with a function": (
        [
            Shape(lambda x, k: np.exp(-x / k), fraction="f"),
            Shape("gaussian", mean="m", sigma=1, efficiency=lambda x, a: 1 + a * x),
        ],
        {"f": 0.4, "k": 2, "m": 5, "a": 0.3},
        lambda x: (
            0.4 * stats.truncexpon.pdf(x, 5, 0, 2)
            + 0.6 * stats.truncnorm.pdf(x, -5, 5, 5) * (1 + 0.3 * x) / 2.5
        ),
    ),
    "narrow formula": (
        Shape("formula", formula="1 + 300*exp(-(x - m)^2/(2*s^2))"),
        {"m": 5.0007, "s": 1e-3},
        lambda x: 1 + 300 * np.exp(-((x - 5.0007) ** 2) / 2e-6),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_shape_against_scipy(name):
    shape, start, function = CASES[name]
    model = muhat.unbinned(X, shape, start, range=(0, 10))
    area = integrate.quad(
        function, 0, 10, points=[1, 4, 4.99, 5.01, 6, 8, 9.9], epsabs=0, epsrel=1e-9
    )[0]
    assert model.nll() == pytest.approx(-np.log([function(x) / area for x in X]).sum(), abs=2e-6)
    x = model.parameters.start
    steps = np.diag(1e-5 * np.minimum(np.abs(x), 1) * (1e-2 if name == "narrow formula" else 1))
    above, below = (model.values(x + side * steps, model.data) for side in (1, -1))
    assert model.evaluate(x, model.data)[1] == pytest.approx(
        (above - below) / (2 * steps.diagonal()), rel=2e-4, abs=2e-4
    )


def test_a_mass_and_time_fit_has_unit_pulls():
    truth = {name: values[0] for name, values in models.mass_time(3000).items()}
    ranges = {"m": (5100, 5600), "t": (-0.5, 12)}
    model = muhat.unbinned({"m": [], "t": []}, models.MASS_TIME, truth, range=ranges)
    points = np.tile(model.parameters.start, (400, 1))
    toys = model.draw(points, np.random.default_rng(1), auxiliary=True)
    fits = minimise_each(model, points, toys, model.region(), Effort(1e-6, 0.1, 0))
    assert fits.converged.all()
    hessians = [model.hessian(x, toy).dense() for x, toy in zip(fits.points, toys, strict=True)]
    pulls = (fits.points - points) / np.sqrt(np.linalg.inv(hessians).diagonal(0, 1, 2))
    assert np.abs(pulls.mean(axis=0)).max() < 0.2
    assert np.abs(pulls.std(axis=0) - 1).max() < 0.12


def test_a_fit_of_numpy_events_from_guessed_starts():
    random = np.random.default_rng(2)
    errors = random.uniform(0.03, 0.2, 9000)
    events = {
        "m": np.append(random.normal(5280, 15, 3000), random.uniform(5100, 5600, 6000)),
        "t": np.append(random.exponential(1.5, 3000), random.exponential(0.4, 6000))
        + random.normal(0, 1.2 * errors),
        "dt": errors,
    }
    resolution = Shape("gaussian", mean=0, sigma="scale*dt")
    shapes = [
        Shape(
            "product",
            events=name,
            shapes=[
                mass,
                Shape("decay", lifetime=f"tau_{name}", observable="t", resolution=resolution),
            ],
        )
        for name, mass in {
            "s": Shape("gaussian", mean="mass", sigma="width", observable="m"),
            "b": Shape("uniform", observable="m"),
        }.items()
    ]
    model = muhat.unbinned(
        events, shapes, {"scale": 1}, range={"m": (5100, 5600), "t": (None, None)}
    )
    fit, truth = (
        muhat.fit(model),
        {"s": 3000, "b": 6000, "mass": 5280, "width": 15, "tau_s": 1.5, "tau_b": 0.4, "scale": 1.2},
    )
    assert (
        np.abs((fit.values.vector - model.parameters.vector(truth)) / fit.errors.vector).max() < 3
    )
    assert "Punzi" in muhat.check(model).warnings[0]


@pytest.mark.parametrize(
    "shape",
    [
        Shape(
            "product",
            shapes=[
                Shape("gaussian", mean="a*y", sigma=0.05, observable="x"),
                Shape("uniform", observable="y"),
            ],
        ),
        Shape("formula", formula="exp(-((x - a*y)/0.05)^2/2)"),
    ],
)
def test_toys_follow_a_narrow_ridge(shape):
    model = muhat.unbinned(
        {"x": [2.0] * 20_000, "y": [2.0] * 20_000},
        shape,
        {"a": 1},
        range={"x": (0, 10), "y": (1, 9)},
    )
    x, y = model.draw(model.parameters.start[None], np.random.default_rng(3), auxiliary=True)[
        0, -40_000:
    ].reshape(2, -1)
    assert stats.kstest((x - y) / 0.05, "norm").pvalue > 1e-3
    assert stats.kstest((y - 1) / 8, "uniform").pvalue > 1e-3


def test_toys_with_a_negative_component():
    flat = Shape("uniform", observable=["x", "y"], events=1000)
    dip = Shape(
        "product",
        events="s",
        shapes=[Shape("gaussian", mean=0, sigma=1, observable=name) for name in "xy"],
    )
    model = muhat.unbinned(
        {"x": [], "y": []},
        [flat, dip],
        {"s": -50},
        range=dict.fromkeys("xy", (-5, 5)),
        bounds={"s": (None, None)},
    )
    points = np.tile(model.parameters.start, (500, 1))
    scores = model.evaluate_each(
        points, model.draw(points, np.random.default_rng(4), auxiliary=True)
    )[1]
    assert abs(scores.mean()) < 4 * scores.std() / np.sqrt(500)


def test_an_angular_formula_factorises():
    random = np.random.default_rng(5)
    events = {
        "k": random.uniform(-1, 1, 50),
        "l": random.uniform(-1, 1, 50),
        "phi": random.uniform(-np.pi, np.pi, 50),
    }
    formula = "0.75*(1 - F)*(1 - k^2) + F*k^2*(2 - 2*l^2) + S*(1 - k^2)*(1 - l^2)*cos(2*phi)"
    model = muhat.unbinned(
        events,
        formula,
        {"F": 0.4, "S": 0.1},
        range={"k": (-1, 1), "l": (-1, 1), "phi": (-np.pi, np.pi)},
    )
    k, ell, phi = events.values()
    density = (
        0.45 * (1 - k**2)
        + 0.8 * k**2 * (1 - ell**2)
        + 0.1 * (1 - k**2) * (1 - ell**2) * np.cos(2 * phi)
    )
    assert model.nll() == pytest.approx(
        -np.log(density / (2 * np.pi * (0.45 * 8 / 3 + 0.8 * 8 / 9))).sum()
    )


def test_histograms_in_two_dimensions():
    random, edges = np.random.default_rng(6), {"x": [0, 1, 3], "y": [0, 2, 3, 4]}
    template, counts = np.array([[1.0, 2, 3], [4, 5, 6]]), random.poisson(20, (2, 3))
    shapes = [
        Shape(
            "histogram",
            contents=template,
            edges=list(edges.values()),
            observable=["x", "y"],
            events="s",
        ),
        Shape("uniform", observable=["x", "y"], events=30),
    ]
    areas = np.outer([1, 2], [2, 1, 1])
    means = 60 * template / 21 + 30 * areas / 12
    model = muhat.binned(counts, shapes, {"s": 60}, edges=edges)
    assert model.nll() == pytest.approx(-stats.poisson.logpmf(counts, means).sum())
    model = muhat.unbinned(
        {"x": [0.5, 3], "y": [2.5, 0]}, shapes, {"s": 60}, range={"x": (0, 3), "y": (0, 4)}
    )
    assert model.nll() == pytest.approx(
        90 - np.log((means / areas)[[0, 1], [1, 0]]).sum() + np.log(2)
    )


def test_sidebands_predict_the_window():
    events = stats.truncexpon.rvs(2, scale=5, size=4000, random_state=7)
    fit = muhat.fit(
        muhat.unbinned(events, Shape("exponential", slope="k", events="b"), range=[(6, 10), (0, 4)])
    )
    k, b = fit.values["k"], fit.values["b"]
    assert b == pytest.approx(((events < 4) | (events > 6)).sum(), rel=1e-6)

    def window(b, k):
        return (
            b * (np.exp(6 * k) - np.exp(4 * k)) / (np.expm1(4 * k) + np.exp(10 * k) - np.exp(6 * k))
        )

    slopes = np.array([window(1, k), (window(b, k + 1e-6) - window(b, k - 1e-6)) / 2e-6])
    found = muhat.integral(fit, (4, 6))
    assert [found["b"], found.errors["b"]] == pytest.approx(
        [window(b, k), np.sqrt(slopes @ fit.covariance @ slopes)], rel=1e-3
    )
    toy = fit.model.with_data(
        fit.model.draw(fit.values.vector[None], np.random.default_rng(8), auxiliary=True)[0]
    )
    assert not (np.abs(toy.description.other_channels[0].events - 5) < 1).any()


@pytest.mark.parametrize("count", [2000, 50_000])
def test_a_frequency_is_found_anywhere_in_its_range(count):
    random = np.random.default_rng(count)
    times = random.uniform(0, 10, 2 * count)
    times = times[random.uniform(0, 2, 2 * count) < 1 + 12 / count**0.5 * np.cos(17.7 * times)]
    bounds = {"dm": (1, 30), "a": (0, 0.9)}
    start = {"dm": 5, "a": 0.1}
    model = muhat.unbinned(times, "1 + a*cos(dm*x)", start, range=(0, 10), bounds=bounds)
    assert muhat.fit(model).values["dm"] == pytest.approx(17.7, abs=0.1)


def test_a_peak_whose_position_is_a_rising_formula_is_found():
    random = np.random.default_rng(1)
    events = np.append(random.uniform(0, 100, 2000), random.normal(81, 0.5, 80))
    shapes = [Shape("gaussian", mean="k^2", sigma=0.5, events="s"), Shape("uniform", events="b")]
    model = muhat.unbinned(events, shapes, {"k": 3}, range=(0, 100), bounds={"k": (1, 10)})
    assert muhat.fit(model).values["k"] == pytest.approx(9, abs=0.03)


@pytest.mark.parametrize(("mean", "truth"), [("10*k", 8.1), ("k", 81)])
@pytest.mark.parametrize("smeared", [False, True])
def test_a_peak_with_a_width_for_each_event_is_found(mean, truth, smeared):
    random = np.random.default_rng(1)
    errors = random.uniform(0.3, 0.7, 1060)
    x = np.append(random.uniform(0, 100, 1000), random.normal(81, errors[1000:]))
    peak = Shape("gaussian", mean=mean, sigma="dx")
    if smeared:  # the position is then the resolution's
        peak = Shape("decay", lifetime=0.05, sides="both", resolution=peak)
    shapes = [
        peak.changed(events="s", observable="x"),
        Shape("uniform", events="b", observable="x"),
    ]
    given = {"range": {"x": (0, 100)}, "bounds": {"k": (truth / 10, truth * 1.2)}}
    model = muhat.unbinned({"x": x, "dx": errors}, shapes, {"k": truth / 4}, **given)
    assert muhat.fit(model).values["k"] == pytest.approx(truth, rel=0.005)


def test_projections_add_up():
    truth = {name: values[0] for name, values in models.mass_time(3000).items()}
    empty = muhat.unbinned(
        {"m": [], "t": []}, models.MASS_TIME, truth, range={"m": (5100, 5600), "t": (-0.5, 12)}
    )
    fit, times = muhat.fit(muhat.edit(empty, asimov={})), np.linspace(-0.5, 12, 2001)
    assert dict(fit.values) == pytest.approx(truth, rel=1e-5)
    window = {"m": (5250, 5310)}
    curve, total = muhat.density(fit, {"t": times}, range=window), muhat.integral(fit, window)
    share = np.diff(np.exp(-0.003 * np.array([150, 210]))) / np.expm1(-1.5)
    assert curve["n_bkg"] == pytest.approx(
        2100 * share * stats.exponnorm.pdf(times, 0.4 / 0.06, 0, 0.06), rel=1e-3, abs=1e-9
    )
    assert integrate.simpson(curve.total, x=times) == pytest.approx(total.total, rel=1e-6)
    assert muhat.integral(fit).errors["total"] == pytest.approx(np.sqrt(3000), rel=1e-3)


def test_categories_equal_a_combination():
    random = np.random.default_rng(9)
    events, labels = random.normal(5, 1, 300), random.choice(["a", "b"], 300)
    shapes = {
        "a": Shape("gaussian", mean="m", sigma="s", events="n*f"),
        "b": Shape("gaussian", mean="m", sigma=1, events="n*(1 - f)"),
    }
    start = {"n": 250, "f": 0.4, "m": 5}
    model = muhat.unbinned(events, shapes, start | {"s": 1}, range=(0, 10), categories=labels)
    parts = {
        k: muhat.unbinned(
            events[labels == k], s, start | {"s": 1} if k == "a" else start, range=(0, 10)
        )
        for k, s in shapes.items()
    }
    assert model.nll() == pytest.approx(muhat.combine(parts).nll())
    assert list(model.expected()) == list(muhat.combine(parts).expected()) == ["a", "b"]
    assert muhat.fit(model).values["f"] == pytest.approx(np.mean(labels == "a"), abs=1e-5)


MASS = Shape("gaussian", mean=5, sigma="s", observable="m")
FLAT = Shape("uniform", observable="t")


@pytest.mark.parametrize(
    ("shape", "change", "message"),
    [
        (MASS.changed(observable=None), {}, "Give its observable: m or t"),
        (MASS.changed(observable="q"), {}, "no column|no observable 'q'"),
        (
            [MASS.changed(fraction=0.5), Shape("product", shapes=[MASS, FLAT])],
            {},
            "Only some of its shapes are densities in 't'",
        ),
        (MASS.changed(events="s*t"), {}, "yield cannot depend"),
        (MASS.changed(resolution=Shape("uniform")), {}, "A resolution is"),
        (MASS, {"range": {"m": [(0, 6), (5, 10)]}}, "do not overlap"),
        (MASS, {"range": (0, 10)}, "range by observable"),
        (MASS, {"range": {"mass": (0, 10)}}, "no column 'mass'"),
        ({1: MASS}, {"categories": [1, 2]}, "Event 1 is of the category 2"),
        (MASS.changed(sigma="f"), {"functions": {"f": "s*g", "g": "f"}}, "depends on itself"),
    ],
)
def test_bad_compositions(shape, change, message):
    arguments = {"start": {"s": 1}, "range": {"m": (0, 10), "t": (0, 10)}} | change
    with pytest.raises(muhat.InputError, match=message):
        muhat.unbinned({"m": [4, 5], "t": [1, 2]}, shape, **arguments)
