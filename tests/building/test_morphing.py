import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from muhat.core.errors import InputError
from muhat.formats.load import load
from muhat.formats.saved import save
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template
from muhat.model.building.morphing import morph, morph_template

CONTENTS = st.lists(st.sampled_from([0, 0, 1e-14, 0.1, 1, 7, 1e3]), min_size=6, max_size=6).filter(
    any
)


@pytest.mark.parametrize("bins", [100, 1000, 10_000])
def test_gaussians_converge_on_the_gaussian_between_them(bins):
    edges = 50 + 150 * np.linspace(0, 1, bins + 1) ** 1.3

    def peak(total, mean, width):
        return total * np.diff(stats.norm.cdf(edges, mean, width))

    found = morph_template({100: peak(10, 100, 4), 140: peak(30, 140, 8)}, mass=110, edges=edges)
    wanted = peak(15, 110, 5)
    # A density that is flat within bins is off at first order in their width.
    assert np.abs(found.values - wanted).max() < 3 / bins * wanted.max()


def test_gaps_stay_empty_and_errors_move_with_the_peak():
    low = Template([4, 0, 1, 0, 0], errors=[2, 0, 1, 0, 0])
    high = Template([0, 0, 4, 0, 1], errors=[0, 0, 2, 0, 1])
    found = morph_template({1: low, 3: high, 9: low}, mass=2)
    assert found.values == pytest.approx([0, 4, 0, 1, 0])
    assert found.errors == pytest.approx([0, 2, 0, 1, 0])


@given(CONTENTS, CONTENTS, st.floats(0, 1))
def test_against_interpolated_quantiles(first, second, weight):
    edges, levels = np.array([0, 1, 3, 4, 4.5, 7, 9]), (np.arange(20_000) + 0.5) / 20_000
    quantiles = [np.interp(levels, np.cumsum([0, *v]) / sum(v), edges) for v in (first, second)]
    counts, _ = np.histogram((1 - weight) * quantiles[0] + weight * quantiles[1], edges)
    found = morph_template({0: first, 1: second}, mass=weight, edges=edges).values
    total = (1 - weight) * sum(first) + weight * sum(second)
    assert (found >= 0).all() and found.sum() == pytest.approx(total)
    assert found / total == pytest.approx(counts / 20_000, abs=2e-4)


def test_a_simulated_mass_gives_its_own_template():
    assert morph_template({1: [3, -1], 2: [1, 1]}, mass=1).values.tolist() == [3, -1]


@pytest.mark.parametrize(
    ("templates", "message"),
    [
        ({2: [1, 2], 3: [2, 1]}, "outside the simulated range, 2 to 3"),
        ({1: [1, -2], 2: [2, 1]}, "-2.0 in bin 1"),
        ({1: [1, 2], 2: [2, 1, 0]}, "3 bin"),
        ({1: np.eye(2), 2: np.eye(2)}, "one axis"),
        ({}, "needs templates"),
    ],
)
def test_refusals(templates, message):
    with pytest.raises(InputError, match=message):
        morph_template(templates, mass=1.5)


def at_mass(signal, error, observed=(5, 5, 5)):
    builder = Builder()
    builder.channel("SR", observed=observed, samples={"signal": signal, "top": [5, 5, 5]})
    builder.factor("mu", samples="signal")
    builder.shape("jes", up=1.5 * np.array(signal), samples="signal")
    if error:
        builder.rate("pdf", up=1 + error, down=1 - error, samples="signal")
    return builder.build()


def test_whole_models_morph_with_their_uncertainties(cli, tmp_path):
    for mass, model in {100: at_mass([2, 0, 0], 0), 120: at_mass([0, 0, 4], 0.2)}.items():
        save(model, tmp_path / f"{mass}.json")
    files = [f"{mass}={tmp_path}/{mass}.json" for mass in (100, 120)]
    assert cli("morph", *files, "--mass", 110, "-o", tmp_path / "out.json").status == 0
    yields = load(tmp_path / "out.json").yields({"jes": 1, "pdf": 1})["SR"]
    assert yields["signal"] == pytest.approx([0, 3 * 1.5 * 1.1, 0])
    assert yields["top"] == pytest.approx([5, 5, 5])


def test_models_of_different_data_are_refused():
    with pytest.raises(InputError, match="'SR': The observed data differ"):
        morph({1: at_mass([1, 0, 0], 0), 2: at_mass([0, 0, 1], 0, (1, 2, 3))}, mass=1.5)


def test_the_builder_morphs_on_edges_that_a_later_sample_brings():
    builder = Builder(mass=1.5)
    samples = {"signal": {1: [4, 0, 0], 2: [0, 0, 4]}, "top": Template([1] * 3, edges=[0, 1, 2, 9])}
    builder.channel("SR", observed=[1, 1, 1], samples=samples)
    builder.factor("mu", samples="signal")
    assert builder.build().yields()["SR"]["signal"] == pytest.approx([0, 1, 3])
