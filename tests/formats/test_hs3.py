"""HS3: hand-written files against SciPy, and models that are written and read back.

validation/against_root.py has ROOT read the same files.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from built_models import everything, search
from scipy import stats

import muhat
from muhat import Shape

DATA = Path(__file__).parent.parent / "data" / "roofit"
X = np.linspace(1.2, 9.8, 25)


def test_a_handwritten_mixture_with_an_auxiliary_measurement():
    axes = [{"name": "x", "min": 1, "max": 10}]
    starts = {"m": 5, "c": 0.3, "s": 8, "b": 20}
    document = {
        "metadata": {"hs3_version": "0.2"},
        "distributions": [
            {"name": "peak", "type": "gaussian_dist", "x": "x", "mean": "m", "sigma": "width"},
            {"name": "fall", "type": "exponential_dist", "x": "x", "c": "c"},
            {
                "name": "sum",
                "type": "mixture_dist",
                "summands": ["peak", "fall"],
                "coefficients": ["s", "b"],
                "extended": True,
            },
            {"name": "known", "type": "gaussian_dist", "x": 5.2, "mean": "m", "sigma": 0.4},
        ],
        "functions": [{"name": "width", "type": "generic_function", "expression": "1/5*m"}],
        "data": [{"name": "d", "type": "unbinned", "axes": axes, "entries": X[:, None].tolist()}],
        "likelihoods": [
            {"name": "L", "distributions": ["sum"], "data": ["d"], "aux_distributions": ["known"]}
        ],
        "parameter_points": [
            {
                "name": "default_values",
                "parameters": [{"name": n, "value": v} for n, v in starts.items()],
            }
        ],
    }

    def nll(m, c, s, b):
        peak = stats.truncnorm.pdf(X, (1 - m) * 5 / m, (10 - m) * 5 / m, m, m / 5)
        fall = stats.truncexpon.pdf(X, 9 * c, 1, 1 / c)
        return s + b - np.log(s * peak + b * fall).sum() - stats.norm.logpdf(5.2, m, 0.4)

    model, point = muhat.load(document), {"m": 5.6, "c": 0.1, "s": 3, "b": 25}
    assert model.nll(point) - model.nll() == pytest.approx(nll(**point) - nll(**starts), abs=1e-9)


def assert_round_trip(model, tolerance=1e-7):
    conversion, parameters = muhat.to_hs3(model), model.parameters
    back = muhat.load(json.loads(json.dumps(conversion.workspace, allow_nan=False)))
    random, gaps = np.random.default_rng(3), []
    for size in (0, 1, 1, 4):  # the last reaches beyond ±1σ
        steps = np.where(parameters.start == 0, 0.5, 0.02 * parameters.start) * ~parameters.fixed
        x = parameters.start + size * steps * random.uniform(-1, 1, len(steps))
        point = dict(
            zip(parameters.labels, np.clip(x, parameters.lower, parameters.upper), strict=True)
        )
        renamed = {conversion.names.get(name, name): value for name, value in point.items()}
        gaps.append(
            model.nll(point) - back.nll({k: v for k, v in renamed.items() if k in back.parameters})
        )
    assert np.ptp(gaps) < tolerance
    assert back.description.pois == tuple(
        conversion.names.get(n, n) for n in model.description.pois
    )
    return back


PEAK, GAUSSIAN = {"mean": "5*a", "sigma": "b"}, Shape("gaussian", mean=0, sigma="b")
FALL = Shape("exponential", slope="-a/3")
SHAPES = [
    Shape("bifurcated_gaussian", **PEAK, sigma_high=2),
    Shape("crystal_ball", **PEAK, alpha_high=1.2, n_high=3),
    Shape("crystal_ball", **PEAK, alpha=1, n="2*b", alpha_high=1.2, n_high=3, sigma_high=2),
    Shape("breit_wigner", mean="5*a", width="b"),
    Shape("voigt", **PEAK, width=0.3),
    Shape("voigt", mean="5*a", sigma=0.05, width="3*b"),
    Shape("johnson", mean="5*a", width="b", gamma=0.4, delta=1.2),
    Shape("landau", mean="2*a", width="b"),
    Shape("argus", endpoint="11*a", curvature="-b"),
    Shape("power_law", power="-a*b"),
    Shape("decay", lifetime="a*b", sides="both"),
    Shape("decay", lifetime="a", resolution=GAUSSIAN),
    Shape(
        "decay",
        lifetime="a",
        resolution=Shape("sum", shapes=[GAUSSIAN.changed(fraction=0.3), GAUSSIAN.changed(sigma=2)]),
    ),
    Shape("polynomial", coefficients=["a", "b/9"]),
    Shape("chebyshev", coefficients=["a/3", "b/9", 0.1]),
    Shape("bernstein", coefficients=[1, "a", "3*b"]),
    Shape("spline", knots=[2, 4, 7, 9], values=[1, "2*a", "b", 1.5]),
    Shape("histogram", contents=["a", 2, "2*b"], edges=[1, 4, 6, 10]),
    Shape("histogram", contents=["a", 2, "2*b"], edges=[0, 4, 6, 12]),
    Shape("formula", formula="(x < 5*a)/2 + where(x - 3, log10(x), 1)^b - -x"),
    Shape("gaussian", mean="a", sigma="b", variable="log(x)"),
    FALL.changed(efficiency=Shape("gaussian", **PEAK)),
    Shape("product", shapes=[FALL, Shape("gaussian", **PEAK)]),
    Shape(
        "sum",
        recursive=True,
        shapes=[FALL.changed(fraction="a/3"), GAUSSIAN.changed(fraction=0.5), Shape("uniform")],
    ),
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: shape.kind)
def test_a_shape_keeps_its_likelihood(shape):
    assert_round_trip(muhat.unbinned(X, shape, {"a": 1.0, "b": 1.3}, range=(1, 10)), 1e-6)


@pytest.mark.parametrize("pieces", [(1, 10), [(1, 4), (7, 10)]])
@pytest.mark.parametrize("bins", [None, 9, [1, 2, 4, 5, 7, 10]])
def test_bins_and_sidebands(pieces, bins):
    shapes = [Shape("gaussian", **PEAK, events="s"), FALL.changed(events=20)]
    data = X if bins is None else np.histogram(X, bins, (1, 10))
    make = muhat.unbinned if bins is None else muhat.binned
    assert_round_trip(make(data, shapes, {"a": 1.0, "b": 1.3, "s": 4}, range=pieces), 1e-6)


def test_every_kind_of_template_and_constraint():
    assert_round_trip(everything())
    assert "prior" in muhat.to_hs3(everything()).warnings[1]


def test_histfactory_stays_histfactory(corpus):
    model = muhat.load(corpus / "data" / "histfactory" / "atlas-sbottom-A-1300_205_60.json")
    assert_round_trip(model)
    kinds = [entry["type"] for entry in muhat.to_hs3(model).workspace["distributions"]]
    assert kinds.count("histfactory_dist") == len(model.description.channels)


@pytest.mark.parametrize("name", ["envelope", "functions", "table", "bins"])
def test_a_card_converts(cli, tmp_path, name):
    options, output = ["--keyword", "KIND=peak"] * (name == "bins"), tmp_path / "a.hs3.json"
    assert "Exact HS3" in cli("convert", DATA / f"{name}.txt", *options, "-o", output).out
    card, back = (
        cli("limit", *source, "--method", "cls-asymptotic", "--json").json
        for source in ([DATA / f"{name}.txt", *options], [output])
    )
    assert back["observed"] == pytest.approx(card["observed"], rel=1e-3)


def test_names_that_an_expression_cannot_hold():
    model = muhat.edit(search(channel="S R"), rename={"mu": "exp"})
    assert assert_round_trip(model).poi == "exp_2"


def test_what_hs3_cannot_hold():
    smeared = muhat.unbinned(
        X,
        Shape("breit_wigner", mean="m", width=1, resolution=GAUSSIAN),
        {"m": 5, "b": 0.3},
        range=(1, 10),
    )
    with pytest.raises(muhat.InputError, match=r"convolution.*--approximate"):
        muhat.to_hs3(smeared)
    back = muhat.load(muhat.to_hs3(smeared, approximate=True).workspace)
    assert back.nll({"m": 5.3}) - back.nll() == pytest.approx(
        smeared.nll({"m": 5.3}) - smeared.nll(), rel=0.01
    )
    with pytest.raises(muhat.InputError, match="Python function"):
        muhat.to_hs3(muhat.unbinned(X, lambda x, k: x**k, {"k": 1}, range=(1, 10)))
    conditional = Shape("gaussian", mean="m", sigma="e", observable="x")
    model = muhat.unbinned(
        {"x": X, "e": X}, conditional, {"m": 5}, range={"x": (1, 10), "e": (1, 10)}
    )
    with pytest.raises(muhat.InputError, match="conditional on 'e'"):
        muhat.to_hs3(model)
