"""A range that a card states holds. One that Combine adds holds only under literal=True."""

import math

import numpy as np
import pytest
from cards import card_text, write_histograms
from scipy import optimize

import muhat

INF = math.inf
SHAPES = ["* * h.root $PROCESS $PROCESS_$SYSTEMATIC"]


def write_card(folder, histograms, rows):
    write_histograms(folder / "h.root", histograms)
    columns = [("c", "sig", -1), ("c", "bkg", -1)]
    (folder / "card.txt").write_text(card_text({"c": -1}, columns, rows, SHAPES))
    return folder / "card.txt"


@pytest.mark.parametrize(
    ("row", "name", "default", "literal"),
    [
        ("x lnN - 1.1", "x", (-INF, INF), (-7, 7)),
        ("x shape - 1", "x", (-INF, INF), (-4, 4)),
        ("x shapeN - 1", "x", (-INF, INF), (-7, 7)),
        ("x shapeU - 1", "x", (-1, 1), (-1, 1)),
        ("x lnU - 2", "x", (-1, 1), (-1, 1)),
        ("x unif -1 2 - 0.1", "x", (-1, 2), (-1, 2)),
        ("x trG - 0.5", "x", (-2, INF), (-2, 7)),
        ("x trG -0.25 0.1", "x", (-10, 4), (-7, 4)),
        ("x gmM - 0.1", "x", (0, INF), (0.5, 1.5)),
        ("x gmN 0 - 104", "x", (0, INF), (0, 1.2**19)),
        ("x param 1 -0.1/+0.2", "x", (-INF, INF), (0.6, 1.8)),
        ("x param 1 0.1 [0,9]", "x", (0, 9), (0, 9)),
        ("x rateParam c bkg 1 [0,9]", "x", (0, 9), (0, 9)),
        ("c autoMCStats 5", "prop_binc_bin0", (-INF, INF), (-7, 7)),
        ("c autoMCStats 5", "prop_binc_bin1_bkg", (0, INF), (1.2798e-12, 30.843)),
    ],
)
def test_which_ranges_hold(tmp_path, row, name, default, literal):
    histograms = {"sig": [1.0, 2.0], "bkg": ([100.0, 4.0], [5, 4]), "data_obs": [99.0, 5.0]}
    histograms |= {"bkg_xUp": [101.0, 5.0], "bkg_xDown": [99.0, 3.0]}
    path = write_card(tmp_path, histograms, [row])
    for wanted, model in (default, muhat.load(path)), (literal, muhat.load(path, literal=True)):
        found = model.description.parameters[name]
        assert (found.lower, found.upper) == pytest.approx(wanted, rel=1e-4)


def test_a_shape_can_be_pulled_past_four(tmp_path):
    signal, background, shift = np.array([[0, 50, 100], [1e4, 1e4, 1e4], [-200, 0, 200]])
    data = signal + background + 6 * shift
    histograms = {"sig": signal, "bkg": background, "data_obs": data}
    histograms |= {"bkg_jUp": background + shift, "bkg_jDown": background - shift}
    path = write_card(tmp_path, histograms, ["j shape - 1"])

    def nll(point):
        mean = point[0] * signal + background + point[1] * shift
        return (mean - data + data * np.log(data / mean)).sum() + point[1] ** 2 / 2

    right = optimize.minimize(nll, [1, 0]).x
    assert muhat.fit(muhat.load(path)).values.vector == pytest.approx(right, abs=0.01)
    assert muhat.fit(muhat.load(path, literal=True)).values["j"] == 4


@pytest.mark.parametrize("statistics", ["", "c autoMCStats 0", "c autoMCStats 0 0 2"])
@pytest.mark.parametrize("kind", ["shape", "shapeN"])
def test_templates_stay_finite_far_out(tmp_path, kind, statistics):
    """Every bin falls in the up template, and an almost empty bin fills in the down one."""
    histograms = {"sig": [1.0, 2.0, 0.0], "bkg": ([9.0, 4.0, 1e-12], 0.5), "data_obs": [9.0, 5, 0]}
    histograms |= {"bkg_xUp": [8.0, 2.0, 0.0], "bkg_xDown": [9.0, 5.0, 1.0]}
    model = muhat.load(write_card(tmp_path, histograms, [f"x {kind} - 1", statistics]))
    for x in (-20, -8, 8, 20, 300):
        value, gradient = model.evaluate(model.parameters.vector({"x": x}), model.data)
        assert value >= x**2 / 2
        assert np.isfinite([value, *gradient]).all()
    for x in (-1e4, -300, 1e4):  # a fit's trial step may overflow, but never looks good
        assert model.evaluate(model.parameters.vector({"x": x}), model.data)[0] >= x**2 / 2
