"""Physics models against the polynomials from which their samples were made."""

import numpy as np
import pytest
from cards import card_text
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import muhat


def card(folder, rates, signals=None):
    columns = [("a", name, repr(rate)) for name, rate in rates.items()]
    lines = card_text({"a": 14}, [*columns, ("a", "bkg", 10)]).splitlines()
    numbers = [-k if name in (signals or rates) else k + 2 for k, name in enumerate(rates)]
    lines[-2] = "process " + " ".join(map(str, [*numbers, 1]))
    (path := folder / "card.txt").write_text("\n".join(lines))
    return path


def assert_mean(model, point, mean):
    assert model.expected(point)["a"] == pytest.approx([mean + 10], rel=1e-9)


def pairs(kl, kt=1):
    return (2.1 * kt**2 - 0.9 * kt * kl) ** 2 + 0.3 * kt**4


HH = {f"ggHH_kl_{name}_kt_1_bbgg": pairs(kl) for name, kl in (("0", 0), ("2p45", 2.45), ("m5", -5))}


def test_hh_at_any_couplings(tmp_path):
    with pytest.raises(muhat.InputError, match=r"ggHH_kl_0.*--physics hh"):
        muhat.load(card(tmp_path, HH))
    model = muhat.load(tmp_path / "card.txt", physics="hh")
    assert model.description.pois == ("r",)
    assert_mean(model, {"r": 2, "kl": 7, "kt": 0.8}, 2 * pairs(7, 0.8))


def test_a_limit_against_a_coupling(tmp_path, cli):
    path, options = card(tmp_path, HH), {"method": "cls-asymptotic", "compute": "limit"}
    run = cli(
        "scan",
        path,
        "--physics",
        "hh",
        "--over",
        "kl=-2:4:3",
        "--method",
        "cls-asymptotic",
        "--json",
    )
    events = muhat.limit(
        muhat.counting(observed=14, background=10), method="cls-asymptotic"
    ).observed
    expected = pytest.approx([events / pairs(kl) for kl in (-2, 1, 4)], rel=1e-3)
    assert [
        point["limits"]["cls-asymptotic"]["observed"] for point in run.json["points"]
    ] == expected
    result = muhat.scan(muhat.load(path, physics="hh"), {"kl": [-2, 1, 4]}, **options)
    assert [
        point["limits"]["cls-asymptotic"]["observed"] for point in result.to_dict()["points"]
    ] == expected
    with pytest.raises(muhat.InputError, match="no parameter 'k1'"):
        muhat.scan(path, {"k1": [1, 2]}, physics="hh")


def eft(a, b):
    return 5 + 0.7 * a - 0.2 * b + 0.4 * a * a + 0.3 * b * b + 0.1 * a * b


@pytest.mark.parametrize(
    "rates",
    [
        {
            "sm": 5,
            "lin_cA": 0.7,
            "lin_cB": -0.2,
            "quad_cA": 0.4,
            "quad_cB": 0.3,
            "mixed_cA_cB": 0.1,
        },
        {
            "sm": 5,
            "sm_lin_quad_cA": eft(1, 0),
            "sm_lin_quad_cB": eft(0, 1),
            "quad_cA": 0.4,
            "quad_cB": 0.3,
            "sm_lin_quad_mixed_cA_cB": eft(1, 1),
        },
    ],
)
def test_eft_at_any_coefficients(tmp_path, rates):
    with pytest.raises(muhat.InputError, match="--physics eft"):
        muhat.load(card(tmp_path, rates))
    model = muhat.load(tmp_path / "card.txt", physics="eft")
    assert model.description.pois == ("cA", "cB")
    assert_mean(model, {"cA": -1.5, "cB": 2.5}, eft(-1.5, 2.5))


YAML = """
muhat_physics: 1
parameters:
  kV: {start: 1, bounds: [0, 3]}
  kF: {start: 1, bounds: [-3, 3]}
functions:
  width: 0.25*kV^2 + 0.75*kF^2
scale:
  ggH: kF^2*kV^2/width
  a/qq*: kV^4/width
"""


def test_a_yaml_model_and_a_map_say_the_same(tmp_path, cli):
    path = card(tmp_path, {"ggH": 3, "qqH": 1})
    (tmp_path / "kappas.yaml").write_text(YAML)
    width = "(0.25*@0*@0+0.75*@1*@1)"
    maps = [
        "map=none:kV[1,0,3]",
        "map=none:kF[1,-3,3]",
        f'map=.*/ggH:g=expr;;g("@0*@0*@1*@1/{width}",kV,kF)',
        f'map=.*/qq:q=expr;;q("pow(@0,4)/{width}",kV,kF)',
    ]
    for model in (
        muhat.load(path, physics=tmp_path / "kappas.yaml"),
        muhat.load(path, poi_map=maps),
    ):
        assert model.description.pois == ("kV", "kF")
        assert_mean(model, {"kV": 2, "kF": 0.5}, (3 * 1 + 16) / 1.1875)
    fit = cli("fit", path, "--poi-map", "map=.*/..H:r[1,0,9]", "--json").json
    assert fit["nll"] == pytest.approx(-stats.poisson.logpmf(14, 14))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"physics": {"scale": {"ggH": "r"}}}, "Nothing scales the signal 'qqH'"),
        ({"physics": {"scale": {"gH": "r"}}}, "no process 'gH'"),
        ({"physics": {"signal": "typo"}}, "'typo'"),
        ({"physics": "hh"}, "No process has a name such as"),
        ({"poi_map": "map=(:r[1,0,2]"}, "regular expression"),
        ({"poi_map": "map=.*:r[1,0,2]", "physics": "eft"}, "only one"),
    ],
)
def test_faults_are_named(tmp_path, options, message):
    with pytest.raises(muhat.InputError, match=message):
        muhat.load(card(tmp_path, {"ggH": 3, "qqH": 1}), **options)


@given(st.lists(st.integers(-9, 9), min_size=3, max_size=5, unique=True), st.floats(-20, 20))
def test_any_three_samples_give_the_same_prediction(points, kl):
    samples = {f"s{k}": {"kl": at} for k, at in enumerate(points)}
    formulas = muhat.coupling_formulas(samples, ["1", "kl"])
    shares = (eval(formulas[name], {"kl": kl}) * pairs(at["kl"]) for name, at in samples.items())
    assert sum(shares) == pytest.approx(pairs(kl), rel=1e-8)


def test_too_few_samples_are_refused():
    with pytest.raises(muhat.InputError, match="3 independent terms"):
        muhat.coupling_formulas({"a": {"k": 1}, "b": {"k": 2}}, ["1", "k"])
    assert np.array_equal(list(muhat.eft_formulas(["sm", "lin_c", "other"])), ["sm", "lin_c"])
