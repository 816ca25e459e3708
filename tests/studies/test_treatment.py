"""Treated templates against models that were built that way."""

import numpy as np
import pytest
from cards import card_text, write_histograms
from hypothesis import given
from hypothesis import strategies as st

import muhat
from muhat import Template

X = np.linspace(-1, 1, 20)
NOMINAL = 4000 * np.exp(-X)


def varied(down, up, /, nominal=NOMINAL, **rate):
    builder = muhat.Builder()
    signal = np.arange(len(nominal), dtype=float)
    builder.channel("SR", observed=nominal, samples={"signal": signal, "top": nominal})
    builder.factor("mu", samples="signal")
    builder.shape("jes", down=nominal * down, up=nominal * up, samples="top")
    if rate:
        builder.rate("xs", samples="top", **rate)
    return builder.build()


def top(model):
    return model.description.channels[0].samples[1]


def constraint(model):
    return muhat.fit(model, fixed={"mu": 0}).errors["jes"]


def test_smoothing_removes_false_constraints_and_keeps_true_ones():
    random, found = np.random.default_rng(1), []
    for _ in range(15):
        noise = 0.03 * random.normal(size=20) * np.exp(X / 2)
        noise -= NOMINAL @ noise / NOMINAL.sum()
        shifts = noise, noise + 0.1 * np.sin(3 * X), 0.1 * np.sin(3 * X)
        false, both, true = (varied(1 - shift, 1 + shift) for shift in shifts)
        after = [constraint(muhat.treat(m, smooth="jes").model) for m in (false, both)]
        found.append([constraint(false), after[0], after[1] / constraint(true)])
    raw, smooth, kept = np.median(found, axis=0)
    assert raw < 0.15 and smooth > 0.7 and kept == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(
    "shift", [0.2 * X, 0.1 * np.sin(3 * X), 0.2 * X * np.exp(-20 * X**2), 0.1 * (X > 0)]
)
def test_a_shape_without_noise_stays(shift):
    smooth = top(muhat.treat(varied(1 - shift, 1 + shift), smooth="*").model).shapes[0]
    assert smooth.up.sum() == pytest.approx(NOMINAL @ (1 + shift))
    assert np.abs(smooth.up / NOMINAL - 1 - shift).max() < 0.1 * np.abs(shift).max()


def test_symmetrising():
    two = top(
        muhat.treat(varied(1 - 0.1 * X, 1 + 0.3 * X, down=1 / 1.1, up=1.1**3), symmetrise="*").model
    )
    assert two.shapes[0].down == pytest.approx(NOMINAL * (1 - 0.2 * X))
    assert two.rates[0][1:3] == pytest.approx((1.1**-2, 1.1**2))
    one = top(muhat.treat(varied(1 + 0.1 * X, 1, down=1, up=1.25), symmetrise=["jes", "xs"]).model)
    assert one.shapes[0].up == pytest.approx(NOMINAL * (1 - 0.1 * X))
    assert one.rates[0][1:3] == pytest.approx((0.8, 1.25))


def test_pruning_says_what_it_dropped_and_what_that_cost(cli, tmp_path):
    model = varied(1 - 0.004 * X, 1 + 0.004 * X, error=0.02)
    muhat.save(model, tmp_path / "a.json")
    run = cli("treat", tmp_path / "a.json", "--prune", 0.005, "-o", tmp_path / "b.json", "--json")
    (change,) = run.json["steps"][1]["changes"]
    assert list(change.values()) == ["shape of jes dropped", "SR", "top", None]
    assert list(muhat.load(tmp_path / "b.json").parameters) == ["mu", "xs"]
    limits = [
        muhat.limit(m, method="cls-asymptotic").expected[2]
        for m in (model, muhat.edit(model, drop="jes"))
    ]
    assert [step["expected_limit"] for step in run.json["steps"]] == pytest.approx(limits, rel=1e-3)


def binned(starts, statistics):
    def merged(values):
        return np.add.reduceat(np.array(values, dtype=float), starts)

    def template(values, variances):
        return Template(merged(values), errors=np.sqrt(merged(variances)))

    samples = {
        "signal": merged([0, 0, 1, 2, 3, 2]),
        "top": template([50, 20, 9, 4, 2, 1], [9, 4, 2, 1, 1, 0.5]),
        "fakes": template([20, 9, 3, 2, 1, 0.5], [4, 4, 1, 1, 0.3, 0.1]),
    }
    builder, edges = muhat.Builder(), [10 * b for b in (*starts, 6)]
    builder.channel(
        "SR",
        observed=merged([75, 26, 14, 5, 4, 3]),
        samples=samples,
        edges=edges,
        statistics=statistics,
    )
    builder.factor("mu", samples="signal")
    builder.shape("jes", up=merged([55, 21, 9, 4, 1.8, 0.8]), samples="top")
    return builder.build()


@given(
    st.sets(st.integers(1, 5), min_size=1),
    st.sampled_from(["gaussian", "gamma", "per-sample", "none"]),
)
def test_rebinning_gives_the_model_of_the_wider_bins(inner, statistics):
    starts = [0, *sorted(inner)]
    treated = muhat.treat(
        binned(list(range(6)), statistics), rebin={"S*": [10 * b for b in (*starts, 6)]}
    ).model
    fits = [muhat.fit(m, fixed={"mu": 1}).nll for m in (treated, binned(starts, statistics))]
    assert fits[0] == pytest.approx(fits[1], abs=1e-6)


def test_rebinning_a_card_to_a_least_background(tmp_path):
    values, errors = np.array([90, 30, 6, 2, 1.0]), np.array([3, 2, 3, 1, 1.0])
    write_histograms(
        tmp_path / "h.root", {"data_obs": values, "bkg": (values, errors), "sig": np.ones(5)}
    )
    text = card_text(
        {"a": -1},
        [("a", "sig", -1), ("a", "bkg", -1)],
        ["* autoMCStats 10"],
        ["* * h.root $PROCESS"],
    )
    (tmp_path / "card.txt").write_text(text)
    treated = muhat.treat(muhat.load(tmp_path / "card.txt"), rebin={"a": 10}).model
    background = muhat.yields(treated)["a"].pre_fit.background
    assert background.bins == pytest.approx([90, 39])
    assert background.bin_errors == pytest.approx([3, np.sqrt(4 + 9 + 1 + 1)], rel=1e-6)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "at least one"),
        ({"rebin": {"SR": [0, 15, 60]}}, "channel 'SR'.*no bin edge at 15"),
        ({"rebin": {"SR": [0, 20, 50]}}, "rise from 0 to 60"),
        ({"smooth": "jer"}, "no nuisance 'jer'"),
        ({"prune": 5}, "share from 0 to 1"),
    ],
)
def test_faults_are_named(options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.treat(binned(list(range(6)), "none"), **options)
