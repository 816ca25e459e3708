"""Every method on every kind of model: each cell agrees with the fit, or refuses for a true reason.

The models all measure a signal of about three standard deviations.
"""

import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import pytest
import uproot
from scipy import special, stats

import muhat
from muhat import Shape

PRIOR = "uniform:0:200"
TOYS = {"toys": 100, "seed": 1, "workers": 1}
CHAINS = {"prior": PRIOR, "precision": 0.1, "seed": 1}
EVEN = (np.arange(100) + 0.5) / 100
EVENTS = np.append(4 * EVEN + 3, stats.norm.ppf(EVEN[2::4], 5, 0.3))
# Python's functions get enough events for the formulas, which keeps their default methods quick.
MANY = np.append(
    3 + (np.arange(1200) + 0.5) / 300, stats.norm.ppf((np.arange(66) + 0.5) / 66, 5, 0.3)
)
BINS = 30
SHAPES = [Shape("gaussian", mean=5, sigma=0.3, events="s"), Shape("uniform", events="b")]
START, BOUNDS = {"s": 10, "b": 90}, {"s": (0, None)}


def density(x, s, b):
    return s * np.exp(-0.5 * ((x - 5) / 0.3) ** 2) / (0.3 * np.sqrt(2 * np.pi)) + b / 4


def custom(**pieces):
    def nll(data, s, b):
        return ((data[0] - s - b) ** 2 + (data[1] - b) ** 2) / 64

    return muhat.custom(nll, START, data=[125, 100], bounds=BOUNDS, **pieces)


def joint():
    builder = muhat.Builder(poi="b")
    builder.channel("control", observed=[2400], samples={"background": [2]})
    builder.factor("b", samples="background")
    return muhat.combine([muhat.unbinned(MANY, SHAPES, START, range=(3, 7)), builder.build()])


def built():
    builder = muhat.Builder(poi="s")
    builder.channel("c", observed=[425, 390], samples={"signal": [1, 0], "other": [370, 400]})
    builder.factor("s", samples="signal")
    builder.rate("norm", error=0.02, samples="other")
    return builder.build()


CARD = """
bin c d
observation 425 390
bin c c d
process signal other other
process 0 1 1
rate 1 370 400
norm lnN - 1.02 1.02
"""
TOP = """<Combination><Input>channel.xml</Input>
<Measurement Name="m" LumiRelErr="0.02"><POI>s</POI></Measurement></Combination>"""
CHANNEL = """<Channel Name="c" InputFile="h.root"><Data HistoName="data"/>
<Sample Name="signal" HistoName="signal"><NormFactor Name="s" Val="1" Low="0" High="9"/></Sample>
<Sample Name="other" HistoName="other"/></Channel>"""


def from_file(name, text):
    with tempfile.TemporaryDirectory() as folder:
        with uproot.recreate(Path(folder, "h.root")) as file:
            for key, counts in {"data": [425, 390], "signal": [1, 0], "other": [370, 400]}.items():
                file[key] = np.array(counts, dtype=float), np.arange(3.0)
        Path(folder, "channel.xml").write_text(CHANNEL)
        Path(folder, name).write_text(text)
        return muhat.load(Path(folder, name))


def draw(generator, s, b):
    return generator.normal([s + b, b], np.sqrt(32))


def asimov(s, b):
    return [s + b, b]


BINNED = {
    "workspace": lambda: muhat.load(muhat.to_pyhf(built()).workspace),
    "datacard": lambda: from_file("card.txt", CARD),
    "xml": lambda: from_file("top.xml", TOP),
    "builder": built,
    "counting": lambda: muhat.counting(observed=240, background=(200, 4)),
}
KINDS = BINNED | {
    "shapes": lambda: muhat.unbinned(EVENTS, SHAPES, START, range=(3, 7)),
    "function": lambda: muhat.unbinned(
        MANY, density, START, range=(3, 7), extended=True, bounds=BOUNDS
    ),
    "histogram": lambda: muhat.binned(np.histogram(EVENTS, 8, (3, 7)), SHAPES, START),
    "histogram function": lambda: muhat.binned(
        np.histogram(MANY, BINS, (3, 7)), density, START, extended=True, bounds=BOUNDS
    ),
    "weighted": lambda: muhat.unbinned(
        EVENTS, SHAPES, START, range=(3, 7), weights=np.resize([0.7, 1.3], 125)
    ),
    "least squares": lambda: muhat.least_squares(
        [0, 1, 1], [99, 122, 128], 7, "b + s*x", START, bounds=BOUNDS
    ),
    "custom": lambda: custom(draw=draw, asimov=asimov),
    "custom with toys": lambda: custom(draw=draw),
    "custom with Asimov data": lambda: custom(asimov=asimov),
    "bare custom": custom,
    "joint": joint,
}


def upper(**options):
    return lambda model, s, error: ((muhat.limit(model, **options).observed - s) / error, 1.645)


def width(**options):
    def cell(model, s, error):
        found = muhat.interval(model, **options)
        return (found.high - found.low) / error, 2

    return cell


def tail(**options):
    return lambda model, s, error: (
        stats.norm.isf(muhat.hypotest(model, s + error, **options).cls),
        1,
    )


def rise(model):
    return muhat.fit(model, fixed={model.poi: 0}).nll - muhat.fit(model).nll


def excess(**options):
    def cell(model, s, error):
        return muhat.significance(model, signal=20, **options).z, np.sqrt(2 * rise(model))

    return cell


def scan(model, s, error):
    return muhat.likelihood_scan(model, [s + error]).twice_delta_nll[0], 1


def posterior(model, s, error):
    return muhat.posterior(model, **CHAINS).sd, error


def bayes_factor(model, s, error):
    """Against Laplace's approximation."""
    factor = muhat.bayes_factor(model, **CHAINS).value
    return np.log(factor), rise(model) + np.log(np.sqrt(2 * np.pi) * error / 200)


METHODS = {
    "scan": scan,
    "profile": width(seed=1, precision=0.1, workers=1),
    "feldman-cousins": width(method="feldman-cousins", **TOYS | {"toys": 300}),
    "feldman-cousins-asymptotic": width(method="feldman-cousins-asymptotic"),
    "limit": upper(seed=1, precision=0.1, workers=1),
    "hypotest": tail(seed=1, precision=0.2, workers=1),
    "significance": excess(seed=1, precision=0.3, workers=1),
    "clsb": upper(method="clsb", expected=False, seed=1, precision=0.1, workers=1),
    "pcl": upper(method="pcl", expected=False, seed=1, precision=0.1, workers=1),
    "cls-toys": upper(method="cls-toys", expected=False, **TOYS),
    "cls-asymptotic": upper(method="cls-asymptotic"),
    "bayes limit": upper(method="bayes", **CHAINS),
    "bayes interval": width(method="bayes", **CHAINS),
    "posterior": posterior,
    "bayes factor": bayes_factor,
    "hypotest-asymptotic": tail(method="cls-asymptotic"),
    "hypotest-toys": tail(method="cls-toys", toys=1000, seed=1, workers=1),
    "significance-asymptotic": excess(method="asymptotic"),
    "significance-toys": excess(method="toys", toys=400, seed=1, workers=1),
}
NEEDS_TOYS = {"feldman-cousins", "cls-toys", "hypotest-toys", "significance-toys"}
# Toys for a limit or a test are placed with the help of the Asimov data.
NEEDS_ASIMOV = {"limit", "clsb", "pcl", "feldman-cousins-asymptotic"} | {
    method for method in METHODS if method.startswith(("cls", "hypotest"))
}


def refusal(kind, method):
    if kind == "weighted" and method in NEEDS_TOYS:
        return "Toys of weighted events"
    if kind in ("bare custom", "custom with toys") and method in NEEDS_ASIMOV:
        return "needs the expected data"
    if kind in ("bare custom", "custom with Asimov data") and method in NEEDS_TOYS:
        return "needs toys"
    # Without either piece, nothing can show that the formula holds.
    return "needs toys" if (kind, method) == ("bare custom", "significance") else None


@cache
def fitted(kind):
    model = KINDS[kind]()
    fit = muhat.fit(model)
    return model, fit.values[model.poi], fit.errors[model.poi]


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", KINDS)
def test_a_method_on_a_kind_of_model(kind, method):
    if reason := refusal(kind, method):
        with pytest.raises(muhat.InferenceError, match=reason):
            METHODS[method](*fitted(kind))
    else:
        found, expected = METHODS[method](*fitted(kind))
        assert found == pytest.approx(expected, rel=0.2)


@pytest.mark.parametrize("kind", KINDS)
def test_goodness_of_fit_needs_bins_or_points(kind):
    model = fitted(kind)[0]
    if kind not in (*BINNED, "histogram", "histogram function", "least squares"):
        with pytest.raises(muhat.InputError, match="saturated model exists only"):
            muhat.goodness_of_fit(model)
        return
    if kind == "counting":
        with pytest.raises(muhat.InferenceError, match="nothing is left to test"):
            muhat.goodness_of_fit(model)
        return
    found, fit = muhat.goodness_of_fit(model, **TOYS), muhat.fit(model)
    if kind in BINNED:
        # The signal takes up the first bin, which leaves the second against its constraint.
        expected = 10**2 / (400 + 8**2), 1
        assert (found.deviance, found.dof) == pytest.approx(expected, abs=0.01)
        return
    if kind == "least squares":
        expected = fit.chi2, fit.dof
    else:
        counts, edges = np.histogram(
            *((EVENTS, 8) if kind == "histogram" else (MANY, BINS)), (3, 7)
        )
        means = np.diff(
            fit.values["s"] * stats.norm.cdf(edges, 5, 0.3) + fit.values["b"] * edges / 4
        )
        expected = 2 * special.kl_div(counts, means).sum(), len(counts) - 2
    assert (found.deviance, found.dof) == pytest.approx(expected, abs=1e-6)
    assert found.p_value == pytest.approx(stats.chi2.sf(*expected), abs=0.15)
