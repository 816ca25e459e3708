import json

import numpy as np
import pyhf
import pytest
from cards import write_histograms
from scipy import special, stats

import muhat
from muhat.core.parameters import Gaussian, Parameter, Poisson

HISTOGRAMS = {
    "data": [12.0, 9.0, 6.0],
    "sr/signal": [1.0, 2.0, 3.0],
    "sr/top": ([10.0, 5.0, 2.0], [0.2, 1.0, 0.0]),
    "sr/low": [9.0, 4.0, 0.5],
    "sr/high": [12.0, 5.5, 3.0],
    "sr/relative": [0.1, 0.0, 0.3],
    "sr/short": [1.0],
}
SIGNAL = '<NormFactor Name="mu" Val="1" Low="0" High="5"/>'
XS = '<OverallSys Name="xs" Low="0.7" High="1.2"/>'
JES = '<HistoSys Name="jes" HistoNameLow="low" HistoNameHigh="high"/>'
DATA = '<Data HistoName="data" HistoPath=""/>'


@pytest.fixture
def load(tmp_path):
    """Load a signal and a background, laid out in folders as hist2workspace expects."""
    for folder in ("config", "data"):
        (tmp_path / folder).mkdir()

    def load_xml(
        top="", *, signal=SIGNAL, channel=DATA, settings="", functions="", lumi=1, **options
    ):
        write_histograms(tmp_path / "data" / "h.root", options.pop("histograms", HISTOGRAMS))
        (tmp_path / "config" / "sr.xml").write_text(
            f"""<!DOCTYPE Channel SYSTEM 'HistFactorySchema.dtd'>
            <Channel Name="sr" InputFile="./data/h.root" HistoPath="sr/">{channel}
              <Sample Name="signal" HistoName="signal">{signal}</Sample>
              <Sample Name="top" HistoName="top" NormalizeByTheory="false">{top}</Sample>
            </Channel>"""
        )
        (tmp_path / "config" / "top.xml").write_text(
            f"""\ufeff<Combination OutputFilePrefix="out">{functions}
              <Input> ./config/sr.xml </Input>
              <Measurement Name="first" Lumi="{lumi}" LumiRelErr="0.1">
                <POI>mu</POI>{settings}
              </Measurement>
              <Measurement Name="second" Lumi="3" LumiRelErr="0"><POI>mu</POI></Measurement>
            </Combination>""",
            encoding="utf-8",
            newline="\r\n",
        )
        return muhat.load(tmp_path / "config" / "top.xml", **options)

    return load_xml


def pyhf_factor(alpha):
    interpolate = pyhf.interpolators.code4([[[[0.7], [1.0], [1.2]]]])
    return interpolate(np.array([[alpha]])).item()


def poisson_nll(count, mean):
    return np.sum(mean - special.xlogy(count, mean) + special.gammaln(np.add(count, 1)))


def test_the_likelihood(load):
    model = load(XS + JES + '<StatError Activate="True"/>', lumi=2)
    point = {"mu": 1.5, "Lumi": 2.1, "alpha_xs": 0.4, "alpha_jes": -2, "gamma_stat_sr": [1, 1.1, 1]}
    top = 2 * pyhf_factor(0.4) * np.array([8, 3 * 1.1, 0])  # the last bin is floored
    wanted = poisson_nll([12, 9, 6], top + 1.5 * 2.1 * np.array([1, 2, 3]))
    wanted += poisson_nll([2500, 25], np.array([2500, 25 * 1.1]))
    wanted -= stats.norm.logpdf([0.4, -2]).sum() + stats.norm.logpdf(2, 2.1, 0.2)
    assert model.nll(point) == pytest.approx(wanted)
    gammas = model.description.parameters["gamma_stat_sr"]
    assert [gamma.fixed for gamma in gammas] == [True, False, True]
    assert gammas[1].file_range == pytest.approx((0, 2))
    assert list(model.description.channels[0].edges) == [0, 10, 20, 30]


def test_only_written_ranges_hold(load):
    top = XS + JES + '<StatError Activate="True"/><ShapeSys Name="g" HistoName="relative"/>'
    top += '<ShapeFactor Name="f"/><NormFactor Name="k" Val="1" Low="0.5" High="2"/>'
    top += XS.replace("xs", "gamma") + XS.replace("xs", "flat")
    terms = '<ConstraintTerm Type="Gamma" RelativeUncertainty="0.5">gamma</ConstraintTerm>'
    terms += '<ConstraintTerm Type="Uniform" RelativeUncertainty="1">flat</ConstraintTerm>'
    found = load(top, settings=terms).parameters
    ranges = {name: found.flat[where.start][1:3] for name, where in found.slices.items()}
    factors = ("Lumi", "mu", "gamma_stat_sr", "gamma_g", "gamma_f", "beta_gamma")
    assert ranges == {
        **dict.fromkeys(factors, (0, np.inf)),
        **dict.fromkeys(("alpha_xs", "alpha_jes"), (-np.inf, np.inf)),
        "alpha_flat": (-5, 5),
        "k": (0.5, 2),
    }


def test_a_pull_goes_past_five(load):
    """The background alone must explain an excess of 10%, with an uncertainty of 1%."""
    histograms = {"data": [1.1e6], "sr/signal": [0.0], "sr/top": [1e6]}
    options = {
        "top": f'<OverallSys Name="xs" Low="{1 / 1.01}" High="1.01"/>',
        "settings": '<ParamSetting Const="True">mu Lumi</ParamSetting>',
        "histograms": histograms,
    }
    alpha = np.linspace(9, 10, 10001)
    mean = 1e6 * 1.01**alpha
    best = alpha[np.argmin(mean - 1.1e6 * np.log(mean) + alpha**2 / 2)]
    assert muhat.fit(load(**options)).values["alpha_xs"] == pytest.approx(best, abs=1e-3)
    assert muhat.fit(load(**options, literal=True)).values["alpha_xs"] == pytest.approx(5)


@pytest.mark.parametrize("count", [3.0, -10.0])
def test_a_fit_with_a_factor_of_zero(load, count):
    histograms = {"data": [count + 20], "sr/signal": [20.0], "sr/top": [30.0]}
    fixed = '<ParamSetting Const="True">mu Lumi</ParamSetting>'
    model = load(XS.replace("0.7", "0"), settings=fixed, histograms=histograms)
    grid = np.linspace(-1.5, 1, 2501)
    lowest = min(model.nll({"alpha_xs": alpha}) for alpha in grid)
    assert muhat.fit(model).nll == pytest.approx(lowest, abs=1e-4)


def test_bin_by_bin_options(load):
    top = '<StatError Activate="True" HistoName="relative" HistoPath=""/><ShapeFactor Name="f"/>'
    top += '<ShapeSys Name="g" HistoName="relative"/>'
    top += '<ShapeSys Name="p" HistoName="relative" ConstraintType="Poisson"/>'
    config = '<StatErrorConfig RelErrorThreshold="0.2" ConstraintType="Gaussian"/>'
    settings = '<ParamSetting Const="True" Val="2">gamma_f_bin_1 gone</ParamSetting>'
    model = load(top, channel=DATA + config, settings=settings, literal=True)
    found = model.description.parameters
    assert [gamma.fixed for gamma in found["gamma_stat_sr"]] == [True, True, False]
    assert found["gamma_stat_sr"][2].constraint == pytest.approx(Gaussian(1, 0.3))
    assert found["gamma_g"][0] == Parameter(1, 0, 1.5, Gaussian(1, 0.1))
    assert found["gamma_g"][1].constraint is None
    assert found["gamma_p"][0].constraint == pytest.approx(Poisson(100, 100))
    assert found["gamma_f"][:2] == [Parameter(1, 0, 1000), Parameter(2, 0, 1000, fixed=True)]
    assert "'gone'" in model.warnings[0]


@pytest.mark.parametrize("alpha", [-2.5, -1, -0.4, 0.7, 1.8])
@pytest.mark.parametrize("kind", ["Gamma", "LogNormal", "Uniform"])
def test_constraint_terms(load, kind, alpha):
    term = f'<ConstraintTerm Type="{kind}" RelativeUncertainty="0.25">xs</ConstraintTerm>'
    model = load(XS, settings=term)
    beta = 1 + 0.25 * alpha
    pull = np.log(beta) / np.log(1.25)
    point, constraint = {
        "Gamma": ({"beta_xs": beta}, poisson_nll(16, 16 * beta)),
        "LogNormal": ({"alpha_xs": pull}, -stats.norm.logpdf(pull)),
        "Uniform": ({"alpha_xs": alpha}, -stats.norm.logpdf(alpha, 0, 100)),
    }[kind]
    main = poisson_nll([12, 9, 6], np.array([1, 2, 3]) + pyhf_factor(alpha) * np.array([10, 5, 2]))
    assert model.nll(point) == pytest.approx(main + constraint - stats.norm.logpdf(0, 0, 0.1))


def test_functions_and_measurements(load):
    functions = """
        <Function Name="root" Expression="sqrt(mu)" Dependents="mu[0,3]"/>
        <Function Name="sum" Expression="@0+k*TMath::Exp(c)" Dependents="root, k[2,0,9],c[0]"/>"""
    model = load(signal=SIGNAL.replace("mu", "sum"), functions=functions, measurement="second")
    assert model.description.parameters["mu"] == Parameter(1.5, 0, file_range=(0, 3))
    assert model.description.parameters["Lumi"].fixed
    assert model.yields({"mu": 0.25})["sr"]["signal"] == pytest.approx([7.5, 15, 22.5])


@pytest.mark.parametrize("shape", [(2, 3), (2, 3, 2)])
def test_more_dimensions_are_numbered_with_x_fastest(load, shape):
    values = np.arange(1.0, np.prod(shape) + 1).reshape(shape)
    histograms = {"data": 3 * values, "sr/signal": values, "sr/top": (values, values**2 / 20)}
    model = load('<StatError Activate="True"/>', histograms=histograms, literal=True)
    assert model.description.channels[0].observed[1] == 3 * values[1].flat[0]
    uppers = [gamma.upper for gamma in model.description.parameters["gamma_stat_sr"]]
    assert uppers == pytest.approx(1 + values.T.ravel() / 4)
    assert muhat.fit(model).values["mu"] == pytest.approx(2, abs=1e-3)


def test_without_data_the_prediction_stands_in(load):
    model = load(channel="")
    assert model.description.channels[0].observed == pytest.approx([11, 7, 5])
    assert "<Data>" in model.warnings[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"measurement": "third"}, "Choose from: first, second"),
        ({"top": "<OveralSys/>"}, "sr.xml: .*Sample 'top': There is no element 'OveralSys'"),
        ({"top": XS.replace("Low", "low")}, "no attribute 'low'"),
        ({"top": XS.replace("0.7", "0,7")}, "OverallSys 'xs': Low must be a number"),
        ({"top": XS.replace("0.7", "-0.1")}, "line 4, OverallSys 'xs': .* cannot be negative"),
        ({"top": JES.replace('"low"', '"lo"')}, "HistoSys 'jes': .*no histogram 'sr//?lo'"),
        ({"top": JES.replace('"low"', '"short"')}, r"has \[1\] bins"),
        ({"top": '<StatError Activate="yes"/>'}, "Activate"),
        ({"top": "<a>"}, "sr.xml: It is not valid XML: .*line 4"),
        ({"settings": '<ConstraintTerm Type="Gamma">xs</ConstraintTerm>'}, "RelativeUncertainty"),
    ],
)
def test_faults_are_named(load, options, message):
    with pytest.raises(muhat.InputError, match=f"top.xml: .*{message}"):
        load(**options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"signal": ""}, "no parameter of interest 'mu'"),
        ({"signal": SIGNAL.replace("/>", ' Const="True"/>')}, "Const on the NormFactor 'mu'"),
        ({"settings": '<ConstraintTerm Type="Uniform">x</ConstraintTerm>'}, "names no systematic"),
        (
            {"top": XS, "settings": '<ConstraintTerm Type="NoConstraint">xs</ConstraintTerm>'},
            "removes",
        ),
        ({}, "'top' has no luminosity uncertainty"),
    ],
)
def test_warnings(load, options, message):
    assert message in load(**options).warnings[0]


def test_a_faulty_variance_matters_only_to_a_stat_error(load):
    histograms = HISTOGRAMS | {"sr/top": ([10.0, 5.0, 2.0], [1.0, np.nan, 1.0])}
    assert load(histograms=histograms).expected({})["sr"] == pytest.approx([11, 7, 5])
    with pytest.raises(muhat.InputError, match="StatError: The simulation error is nan in bin 1"):
        load('<StatError Activate="True"/>', histograms=histograms)


def test_entities_and_channel_files_are_refused(tmp_path):
    path = tmp_path / "top.xml"
    for text, message in [
        ('<!DOCTYPE a [<!ENTITY b "c">]><Combination>&b;</Combination>', "entities"),
        ("<Channel/>", "<Combination>"),
    ]:
        path.write_text(text)
        with pytest.raises(muhat.InputError, match=message):
            muhat.load(path)


@pytest.mark.parametrize("case", range(4))
def test_roots_numbers(corpus, case):
    wanted = json.loads((corpus / "reference" / "xml.json").read_text())[case]
    path = corpus / "data" / "xml" / wanted["file"]
    model = muhat.load(path, measurement=wanted["measurement"], literal=True)
    best = muhat.fit(model)
    assert best.values[model.poi] == pytest.approx(wanted["poi_hat"], abs=0.01)
    for value, height in wanted["twice_delta_nll"].items():
        profiled = muhat.fit(model, fixed={model.poi: float(value)})
        assert 2 * (profiled.nll - best.nll) == pytest.approx(height, abs=0.01)


def test_the_coupled_histosys_is_fitted_to_its_lower_minimum(corpus):
    """This likelihood has a minimum on each side of α = −0.12, and a grid finds them both."""
    wanted = json.loads((corpus / "reference" / "xml.json").read_text())[2]
    model = muhat.load(corpus / "data" / "xml" / wanted["file"], literal=True)
    alpha = np.linspace(-2, 2, 4001)[:, None]
    step = np.where(abs(alpha) < 1, alpha * (15 - 10 * alpha**2 + 3 * alpha**4) / 8, np.sign(alpha))
    down, up = np.array([[-15, -85, -10, -10], [15, -55, 5, 15]])
    background = [150, 220, 105, 100] + alpha / 2 * (up - down + (up + down) * step)

    def twice_nll(mu, side):
        mean = np.maximum(background + mu * np.array([30, 35, 0, 0]), 1e-9)
        values = 2 * (mean - [170, 220, 110, 105] * np.log(mean)).sum(axis=1) + alpha[:, 0] ** 2
        return values[side * (alpha[:, 0] + 0.12) > 0].min()

    mus = np.linspace(0, 1, 201)
    below, above = (np.array([twice_nll(mu, side) for mu in mus]) for side in (-1, 1))
    assert mus[above.argmin()] == pytest.approx(wanted["poi_hat"], abs=0.01)
    assert below.min() - above.min() > 1.4
    best = muhat.fit(model)
    assert best.values[model.poi] == pytest.approx(mus[above.argmin()], abs=0.01)
    for mu in (0, 2):
        lowest = min(twice_nll(mu, -1), twice_nll(mu, 1)) - above.min()
        found = muhat.fit(model, fixed={model.poi: mu}).nll - best.nll
        assert 2 * found == pytest.approx(lowest, abs=0.01)


def test_roots_other_examples(corpus):
    folder = corpus / "data" / "xml" / "root-examples" / "config"
    fits = {
        name: muhat.fit(muhat.load(folder / "examples" / f"example_{name}.xml"))
        for name in ("DataDriven", "Expression", "ShapeSys", "ShapeSys2D")
    }
    assert all(fit.converged for fit in fits.values())
    plain = muhat.fit(muhat.load(folder / "example.xml"))  # √μ·√μ in place of μ
    assert fits["Expression"].nll == pytest.approx(plain.nll, abs=1e-6)
