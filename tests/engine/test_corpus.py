"""Published likelihoods against their reference values."""

import json

import pytest

import muhat

NAMES = [
    "agc-cms-opendata-ttbar-ml",
    "atlas-1Lbb-700_250",
    "atlas-2L0J-simplified-300_100",
    "atlas-3L-eRJR-250_50",
    "atlas-3L-offshell-200_160",
    "atlas-compressed-ewkino-200_190",
    "atlas-sbottom-A-1300_205_60",
    "atlas-sbottom-B-1400_550_60",
    "atlas-sbottom-C-1600_850_60",
    "atlas-stau-combined-200_1",
    "atlas-ttZ-3l",
    "atlas-ttbar-ljets-xsec",
    "derived-atlas-3Loffshell+compressed-250_240",
]


@pytest.fixture(scope="module", params=NAMES)
def case(request, corpus):
    name = f"{request.param}.json"
    reference = json.loads((corpus / "reference" / "histfactory.json").read_text())[name]
    return muhat.load(corpus / "data" / "histfactory" / name, literal=True), reference


def test_likelihood(case):
    model, reference = case
    tolerance = reference.get("nll_tolerance", 1e-6)
    assert (model.poi, len(model.parameters)) == (reference["poi"], reference["parameters"])
    assert model.nll() == pytest.approx(reference["nll_at_start"], abs=tolerance)
    point = reference["point"]
    assert model.nll(point["values"]) == pytest.approx(point["nll"], abs=tolerance)


def test_fit(case):
    model, reference = case
    fit = muhat.fit(model)
    assert fit.nll == pytest.approx(reference["nll_min"], abs=reference.get("nll_tolerance", 1e-4))
    assert fit.values[model.poi] == pytest.approx(reference["poi_hat"], abs=0.005, rel=0.002)
    assert 0 < fit.errors[model.poi] < reference["cls_observed"]


def test_limit(case):
    model, reference = case
    limit = muhat.limit(model, method="cls-asymptotic")
    assert limit.observed == pytest.approx(reference["cls_observed"], rel=0.002)
    if "cls_expected" in reference:
        assert limit.expected == pytest.approx(reference["cls_expected"], rel=0.002)
    test = muhat.hypotest(model, limit.observed, method="cls-asymptotic")
    assert test.cls == pytest.approx(0.05, rel=0.002)


def test_the_stau_model_reports_the_minimum_that_a_plain_descent_finds(corpus):
    stau = corpus / "data/histfactory/atlas-stau-combined-200_1.json"
    fit = muhat.fit(muhat.load(stau, literal=True))
    assert fit.values["TopSystHardCodeSR1"] == pytest.approx(1.19, abs=0.01)
    assert fit.other_minima[0].nll == pytest.approx(107.68792, abs=1e-4)
    assert fit.other_minima[0].parameter == "TopSystHardCodeSR1"


def test_a_published_patchset_gives_the_patched_workspace(corpus):
    folder = corpus / "data/patchsets/atlas-sbottom-A"
    whole = muhat.load(corpus / "data/histfactory/atlas-sbottom-A-1300_205_60.json")
    patched = muhat.load(
        folder / "BkgOnly.json", patchset=folder / "patchset.json", patch=(1300, 205, 60)
    )
    assert patched.nll() == whole.nll()
