import functools
import pkgutil
from importlib import import_module

import matplotlib
import numpy as np
import pytest
from matplotlib.text import Text
from odd_names import CHANNEL, NUISANCE, POI, odd_model

import muhat
from muhat.core.result import Result
from muhat.plot.drawing import as_svg, figure_of, kinds

QUICK = {"method": "cls-asymptotic"}
FEW = {"toys": 60, "seed": 1}
WITHOUT_PLOT = {
    "Conversion",
    "CountingTest",
    "Report",
    "Saved",
    "SimulatedTracks",
    "StoredToys",
    "TailProbability",
    "Treatment",
}
X = np.linspace(0, 9, 10)


@functools.cache
def model():
    return odd_model()


def at_mass(mass):
    return odd_model(mass)


@functools.cache
def posterior():
    return muhat.posterior(model(), seed=1, precision=0.05)


def line():
    return muhat.fit(muhat.least_squares(X, 2 * X + np.cos(X), 1, "a + b*x", {"a": 0, "b": 1}))


@functools.cache
def peak():
    shapes = [
        muhat.Shape("gaussian", mean=2, sigma=0.3, events="s", name=POI),
        muhat.Shape("uniform", events="b", name=NUISANCE),
    ]
    events = np.r_[np.linspace(0, 5, 40), np.linspace(1.7, 2.3, 20)]
    return muhat.fit(
        muhat.unbinned({CHANNEL: events}, shapes, range=(0, 5), constraints={"b": (40, 5)})
    )


def scan():
    steps = ["limit", "test", "significance", "candidates", "bayes-factor"]
    return muhat.scan(at_mass, [1, 2, 4], compute=steps, seed=1, **QUICK)


RESULTS = {
    "fit": lambda: muhat.fit(model()),
    "check": lambda: muhat.check(model()),
    "yields": lambda: muhat.yields(model()),
    "impacts": lambda: muhat.impacts(model()),
    "compatibility": lambda: muhat.compatibility(model(), seed=1),
    "candidates": lambda: muhat.candidates(model()),
    "likelihood scan": lambda: muhat.likelihood_scan(model(), points=9),
    "interval": lambda: muhat.interval(model()),
    "intervals": lambda: muhat.interval(model(), poi=[POI, NUISANCE], method="profile"),
    "unified": lambda: muhat.interval(model(), method="feldman-cousins-asymptotic"),
    "region": lambda: muhat.confidence_region(model(), (POI, NUISANCE), points=9),
    "limit": lambda: muhat.limit(model(), **QUICK),
    "test": lambda: muhat.hypotest(model(), 1, method="cls-toys", **FEW),
    "significance": lambda: muhat.significance(model(), method="toys", toys=500, seed=1),
    "goodness": lambda: muhat.goodness_of_fit(model(), method="toys", **FEW),
    "power": lambda: muhat.power(model(), null={POI: 0}, alternative={POI: 1}, toys=500, seed=1),
    "bayes limit": lambda: muhat.limit(model(), method="bayes", expected=True, toys=50, seed=1),
    "bayes factor": lambda: muhat.bayes_factor(model(), prior="uniform:0:3", seed=1),
    "posterior": posterior,
    "parameter": lambda: posterior().parameter(NUISANCE),
    "credible region": lambda: posterior().region(POI, NUISANCE),
    "predictive": lambda: posterior().predictive(),
    "priors": lambda: muhat.prior_sensitivity(model(), seed=1),
    "marginal": lambda: muhat.profile_vs_marginal(model(), points=5, seed=1),
    "scan": scan,
    "elsewhere": lambda: muhat.look_elsewhere(at_mass, [1, 2, 4], toys=200, seed=1),
    "scan posterior": lambda: muhat.scan_posterior(at_mass, [0.5, 1, 1.5, 2], seed=1),
    "linearity": lambda: muhat.linearity(model(), [0, 1, 2], toys=200, seed=1),
    "coverage": lambda: muhat.coverage(model(), [1], **FEW),
    "band": lambda: line().band(),
    "fit of shapes": peak,
    "density": lambda: muhat.density(peak()),
    "integral": lambda: muhat.integral(peak(), (1, 3)),
    "sweights": lambda: muhat.sweights(peak()),
    "degree": lambda: muhat.polynomial_degree(X, 2 * X + np.cos(X), 1, max_degree=2),
    "belt": lambda: muhat.belt(background=3),
    "poisson limit": lambda: muhat.poisson_limit(0, background=4, method="classical"),
    "empty interval": lambda: muhat.poisson_interval(0, background=9, method="garwood"),
    "sum": lambda: muhat.add_asymmetric(["1 +2 -1", "3 +1 -1"]),
    "implied prior": lambda: muhat.asymmetric_prior("10 +2 -1"),
    "on/off": lambda: muhat.onoff(10, n_off=0, tau=4),
    "sensitivity": lambda: muhat.sensitivity(signal=5, background=3),
    "hypotheses": lambda: muhat.bayes_theorem({POI: 0.1, CHANNEL: 0.4}),
}


@pytest.mark.filterwarnings("error:Glyph", "error:constrained_layout", "error:Attempt")
@pytest.mark.parametrize("name", RESULTS)
def test_every_kind_of_plot_is_drawn_with_names_as_text(name):
    result, before = RESULTS[name](), matplotlib.rcParams.copy()
    assert kinds(type(result))
    for kind in kinds(type(result)):
        figure = figure_of([result], kind)
        figure.set_layout_engine("none")
        assert as_svg(figure).startswith(b"<?xml")
        assert any(ax.get_xlabel() or ax.get_xticklabels() for ax in figure.axes)
    assert matplotlib.rcParams.copy() == before


def test_a_plane_is_drawn_as_its_contours():
    grid = {"a": [0.5, 1, 2], "b": [0.5, 1, 2]}
    result = muhat.scan(lambda a, b: odd_model(a * b), grid, **QUICK)
    lines = {line.get_label(): line for line in figure_of([result]).axes[0].lines}
    drawn = lines["Observed"].get_xydata()
    (contour,) = result.excluded["test"].observed
    assert drawn[~np.isnan(drawn[:, 0])] == pytest.approx(contour)
    assert len(lines["Excluded"].get_xdata()) == (result.cls[:, 0] < 0.05).sum()
    with pytest.raises(muhat.InputError, match="no limits to plot"):
        figure_of([result], "limits")


def test_a_channel_is_named_as_typed():
    texts = figure_of([muhat.fit(model())]).findobj(Text)
    assert CHANNEL in [text.get_text().replace(r"\$", "$") for text in texts]


def test_each_result_has_a_plot_or_says_that_it_has_none():
    for module in pkgutil.walk_packages(muhat.__path__, "muhat."):
        if not module.name.endswith("__main__"):
            import_module(module.name)
    classes, queue = set(), [Result]
    while queue:
        found = queue.pop().__subclasses__()
        queue += found
        classes |= {one for one in found if one.__module__.startswith("muhat.")}
    concrete = {one for one in classes if one.tables is not Result.tables}
    assert {one.__name__ for one in concrete if not kinds(one)} == WITHOUT_PLOT
    with pytest.raises(muhat.InputError, match="TailProbability has no plot"):
        muhat.sigma(z=3).plot()
