import dataclasses
import json

import numpy as np
import pytest
from built_models import everything, search, started
from hypothesis import given
from hypothesis import strategies as st
from workspaces import random_workspace

from muhat.core.errors import InputError
from muhat.formats.load import load
from muhat.formats.pyhf_export.writer import to_pyhf
from muhat.formats.saved import save
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template
from muhat.model.editing import edit
from muhat.model.model import Model

pyhf = pytest.importorskip("pyhf")


class Peer:
    """The exported workspace in pyhf itself."""

    def __init__(self, conversion):
        workspace = pyhf.Workspace(json.loads(json.dumps(conversion.workspace, allow_nan=False)))
        self.model = workspace.model()
        self.data = workspace.data(self.model)
        self.config = self.model.config

    def vector(self, values):
        x = np.array(self.config.suggested_init(), dtype=float)
        for name, value in values.items():
            x[self.config.par_slice(name)] = value
        return x

    def nll(self, values):
        return -self.model.logpdf(self.vector(values), self.data)[0]

    def expected(self, values, channel):
        counts = self.model.expected_actualdata(self.vector(values))
        return counts[self.config.channel_slices[channel]]


def assert_same_likelihood(model, split=lambda values: values):
    conversion = to_pyhf(model)
    peer, again, layout = Peer(conversion), load(conversion.workspace), model.parameters
    steps = np.where(layout.fixed, 0, np.nan_to_num(0.5 * layout.widths, nan=0.1))
    for shift in np.random.default_rng(1).uniform(-1, 1, (4, len(layout))):
        values = dict(layout.named(np.maximum(layout.start + steps * shift, layout.lower)))
        wanted = pytest.approx(model.nll(values) - model.nll(), abs=1e-7)
        assert peer.nll(split(values)) - peer.nll({}) == wanted
        assert again.nll(split(values)) - again.nll() == wanted
    held = [low == high for low, high in peer.config.suggested_bounds()]
    assert (~np.logical_or(peer.config.suggested_fixed(), held)).sum() == (~layout.fixed).sum()


def test_built_models_are_exact():
    builder = started(["mu", "k"])
    builder.formula("2 * k * lumi", samples="top")
    builder.parameter("k", start=0.5, bounds=(0, 4))
    builder.parameter("lumi", start=1, error=0.02)
    builder.rate("eff", error=0.2, samples="signal", constraint="gaussian")
    builder.rate("side", error=0.3, samples="top", channels="CR", constraint="gamma")
    builder.rate("jes", down=0.9, up=1.2)
    builder.shape("jes", down=[9, 4], up=[12, 5], samples="top", channels="SR")
    builder.shape("straight", up=[11, 3], samples="top", channels="SR", scheme="linear")
    builder.bin_by_bin("fakes", errors=[1, 0], samples="top", channels="SR", constraint="gamma")
    builder.factor("free", samples="signal", per_bin=True)
    assert_same_likelihood(builder.build())
    assert_same_likelihood(edit(builder.build(), fix={"free[0]": 1.2, "jes": 0.4}))


def ranges(model):
    flat = zip(model.parameters.labels, model.parameters.flat, strict=True)
    return {label: (p.lower, p.upper, p.file_range) for label, p in flat if not p.fixed}


@given(st.integers(0, 10**6))
def test_lifted_ranges_come_back_lifted(seed):
    model = load(random_workspace(seed))
    conversion = to_pyhf(model)
    assert ranges(load(conversion.workspace)) == ranges(model)
    assert not [warning for warning in conversion.warnings if "floor" not in warning]
    assert Peer(conversion).config.suggested_bounds()[Peer(conversion).config.poi_index] == [0, 10]


def test_written_bounds_come_back_as_written():
    model = edit(search(), bounds={"jes": (-5, 5), "lumi": (-1, 2)})
    again = ranges(load(to_pyhf(model).workspace))
    assert (again["jes"], again["lumi"]) == ((-5, 5, None), (-1, 2, None))
    assert (again["mu"][:2], again["stat_SR[0]"][1]) == ((0, np.inf), np.inf)


def test_the_warnings_say_what_is_lost():
    builder = started()
    builder.rate("lumi", error=0.1)
    assert to_pyhf(builder.build()).warnings == ()
    builder.shape("jes", down=[9, 4], up=[12, 5], samples="top", channels="SR")
    assert to_pyhf(builder.build(literal=True)).warnings == ()
    builder.factor("k", samples="top")
    builder.parameter("mu", bounds=(0, 1))
    bound, closed, floors = to_pyhf(builder.build()).warnings
    assert "lifts the upper bound" in bound and bound.endswith(": mu.")
    assert closed.startswith("Open bounds") and closed.endswith(": k.")
    assert "does not floor" in floors and floors.endswith(": top.")


def test_moved_constraints_are_exact():
    assert_same_likelihood(edit(search(), asimov={"mu": 1, "jes": 1, "stat_SR": [1.1, 0.9]}))


def test_the_error_of_a_negative_sample_survives():
    builder = Builder()
    samples = {"signal": [2, 2], "top": [40, 40], "minus": Template([-9, 3], errors=[3, 0])}
    builder.channel("SR", observed=[30, 44], samples=samples)
    builder.factor("mu", samples="signal")
    assert_same_likelihood(builder.build())


def test_errors_across_channels_are_split():
    builder = started()
    builder.bin_by_bin("b", errors=[1, 1, 5], samples="top")
    assert_same_likelihood(
        builder.build(), lambda v: {"mu": v["mu"], "b_SR": v["b"][:2], "b_CR": v["b"][2:]}
    )


@pytest.mark.parametrize("name", ["atlas-sbottom-B-1400_550_60", "atlas-2L0J-simplified-300_100"])
def test_published_workspaces_are_exact(corpus, name):
    assert_same_likelihood(load(corpus / f"data/histfactory/{name}.json"))


@pytest.mark.parametrize(
    "step",
    [
        lambda b: b.rate("x", down=0.9, up=1.3, scheme="combine"),
        lambda b: b.rate("x", down=0.0, up=1.3, scheme="linear"),
        lambda b: b.shape("x", down=[2, 4], up=[3, 5], samples="signal", scheme="quadratic"),
        lambda b: [b.formula("1.2^x", samples="top"), b.parameter("x", start=0, error=1)],
    ],
)
def test_approximations_are_refused_or_listed_and_match_at_one_sigma(step):
    builder = started()
    step(builder)
    model = builder.build()
    with pytest.raises(InputError, match=r": x\. .*--approximate"):
        to_pyhf(model)
    conversion = to_pyhf(model, approximate=True)
    assert len(conversion.approximations) == 1
    for point in ({"x": -1}, {"x": 0}, {"x": 1, "mu": 2}):
        wanted = model.expected(point)["SR"]  # a linear rate stops at 1e-8, not at 0
        assert Peer(conversion).expected(point, "SR") == pytest.approx(wanted, abs=1e-6)


def test_a_covariance_is_decomposed():
    builder, covariance = started(), np.array([[4, -0.9], [-0.9, 1]])
    builder.bin_by_bin("b", covariance=covariance, samples="top", channels="SR")
    peer = Peer(to_pyhf(builder.build(), approximate=True))
    shifts = np.array([peer.expected({name: 1}, "SR") - [12, 9] for name in ("b_0", "b_1")])
    assert shifts.T @ shifts == pytest.approx(covariance)


def test_every_feature_has_an_approximation_with_the_same_nominal_yields():
    model = Model(dataclasses.replace(everything().description, correlations=()))
    conversion = to_pyhf(model, approximate=True)
    for word in ("floored", "Logarithmic", "autoMCStats", "lnU", "formula", "combine scheme"):
        assert word in " ".join(conversion.approximations)
    assert Peer(conversion).expected({}, "SR") == pytest.approx(model.expected()["SR"])


def test_a_free_parameter_in_a_formula_is_always_refused():
    builder = started()
    builder.formula("mu^2", samples="top")
    with pytest.raises(InputError, match=r"even approximately.*'mu'"):
        to_pyhf(builder.build(), approximate=True)


def test_convert_command(cli, tmp_path):
    source, target = tmp_path / "model.json", tmp_path / "out.json"
    save(everything(), source)
    assert cli("convert", source, "-o", target).status == 2
    assert not target.exists()
    assert cli("convert", source, "-o", target, "--approximate", "--json").json["approximations"]
    assert pyhf.Workspace(json.loads(target.read_text())).measurement_names == ["mu", "k"]
    assert cli("convert", source, "-o", target, "--to", "muhat").status == 0
    assert json.loads(target.read_text()) == json.loads(source.read_text())
