"""Datacard models against a plain statement of Combine's rules, and against Combine's numbers."""

import json
import math

import numpy as np
import pytest
import uproot
from cards import card_text, write_histograms
from scipy import optimize, special, stats

import muhat
from muhat.fitting.minimise import THOROUGH

SHAPES = ["* * h.root $CHANNEL/$PROCESS $CHANNEL/$PROCESS_$SYSTEMATIC"]


def step(x):
    return x * (15 - 10 * x**2 + 3 * x**4) / 8 if abs(x) < 1 else np.sign(x)


def morph(x, down, up, smooth):
    return x / 2 * ((up - down) + (up + down) * step(x / smooth))


def asymmetric_factor(theta, down, up):
    return math.exp(theta / 2 * (math.log(up / down) + math.log(up * down) * step(2 * theta)))


def poisson_nll(count, mean):
    return np.sum(mean - special.xlogy(count, mean) + special.gammaln(np.add(count, 1)))


def gaussian_nll(pulls):
    return -stats.norm.logpdf(list(pulls)).sum()


def template(nominal, variations, point, kind, mode):
    """A process's factor and template. `mode` is that of autoMCStats, or 0 without it."""
    total, factor = nominal.sum(), 1.0
    smooth = min([1, *(strength for strength, _, _ in variations.values())])
    shift = np.zeros_like(nominal)
    for name, (strength, *sides) in variations.items():
        ratios = [1 if mode == 2 else side.sum() / total for side in sides]
        sides = [side / ratio for side, ratio in zip(sides, ratios, strict=True)]
        if kind == "shapeN":
            with np.errstate(all="ignore"):
                steps = [np.where((s > 0) & (nominal > 0), np.log(s / nominal), 0) for s in sides]
        else:
            steps = [side - nominal for side in sides]
        shift += morph(strength * point[name], *steps, smooth)
        if max(abs(ratio - 1) for ratio in ratios) >= 1e-3:
            factor *= asymmetric_factor(point[name], *np.power(ratios, strength))
    if kind == "shapeN":
        shape = np.maximum(nominal, 0) * np.exp(shift)
        return factor, np.maximum(shape * total / shape.sum(), 1e-9 if mode else 0)
    if mode:
        return factor, np.maximum(nominal + shift, 1e-9)
    shape = np.maximum((nominal + shift) / total, 1e-9)
    return factor, shape * total / shape.sum()


class TemplateCard:
    """One channel of low counts, with empty and negative bins, two shapes, lnN and rateParam."""

    def __init__(self, folder, kind, mode, threshold=0, include_signal=0, bins=12):
        rng = np.random.default_rng(5)
        self.settings = kind, mode, threshold, include_signal
        self.nominal, self.errors, self.variations = {}, {}, {}
        for process, size in {"sig": 1.5, "top": 6.0, "qcd": 3.0}.items():
            nominal = rng.exponential(size, bins) + 0.1
            self.errors[process] = nominal * rng.choice([0, 0.05, 0.2, 0.5, 1, 1.5], bins)
            nominal[:2] = (0, -0.2) if process == "qcd" else nominal[:2]
            self.nominal[process] = nominal
            self.variations[process] = {
                name: (strength, *(nominal * rng.uniform(0.5, 1.6, (2, bins))))
                for name, strength in {"jes": 1, "fsr": 0.5}.items()
                if (process, name) != ("sig", "fsr")
            }
        self.variations["top"]["jes"][1][3] = 0
        self.data = rng.poisson(self.nominal["top"] + np.abs(self.nominal["qcd"])).astype(float)
        histograms = {"c/data_obs": self.data}
        for process, variations in self.variations.items():
            histograms[f"c/{process}"] = self.nominal[process], self.errors[process]
            for name, (_, down, up) in variations.items():
                histograms |= {f"c/{process}_{name}Down": down, f"c/{process}_{name}Up": up}
        write_histograms(folder / "h.root", histograms)
        rows = [f"jes {kind} 1 1 1", f"fsr {kind} - 0.5 0.5", "xs lnN - 0.8/1.1 1.3"]
        rows += ["k rateParam c top 1", "twice rateParam c qcd 2*@0 k"]
        rows += [f"* autoMCStats {threshold} {include_signal} {mode}"] if mode else []
        columns = [("c", process, -1) for process in self.nominal]
        self.path = folder / "card.txt"
        self.path.write_text(card_text({"c": -1}, columns, rows, SHAPES))

    def nll(self, point):
        """−ln L, and the names of the parameters that it used."""
        kind, mode, *_ = self.settings
        factors = {
            "sig": point["r"],
            "top": point["k"] * asymmetric_factor(point["xs"], 0.8, 1.1),
            "qcd": 2 * point["k"] * 1.3 ** point["xs"],
        }
        yields = {}
        for process, nominal in self.nominal.items():
            factor, shape = template(nominal, self.variations[process], point, kind, mode)
            factors[process] *= factor
            yields[process] = factors[process] * shape
        mean = sum(yields.values())
        gaussian, poisson = ["jes", "fsr", "xs"], {}
        for name, b, processes, events in self.bin_parameters() if mode else ():
            if events:
                poisson[name] = poisson_nll(events, events * point[name])
                mean[b] += (point[name] - 1) * yields[processes[0]][b]
            else:
                gaussian.append(name)
                errors = [factors[process] * self.errors[process][b] for process in processes]
                mean[b] += point[name] * math.hypot(*errors)
        value = poisson_nll(self.data, np.maximum(mean, 1e-9) if mode else mean)
        value += gaussian_nll(point[name] for name in gaussian) + sum(poisson.values())
        return value, {"r", "k", *gaussian, *poisson}

    def bin_parameters(self):
        kind, mode, threshold, include_signal = self.settings
        weights = {"sig": include_signal, "top": 1, "qcd": 2}
        for b in range(len(self.data)):
            values = {p: template(self.nominal[p], {}, {}, kind, mode)[1][b] for p in weights}
            total = sum(weights[process] * values[process] for process in weights)
            variance = sum((weights[process] * self.errors[process][b]) ** 2 for process in weights)
            if variance and math.floor(total**2 / variance + 0.5) > threshold:
                yield f"prop_binc_bin{b}", b, list(weights), None
            elif variance:
                for process, value in values.items():
                    if error := self.errors[process][b]:
                        events = math.floor((value / error) ** 2 + 0.5)
                        poisson = value >= 0.999 * error and events <= threshold
                        yield f"prop_binc_bin{b}_{process}", b, [process], poisson * events


SETTINGS = [
    ("shape", 0),
    ("shapeN", 0),
    ("shape", 1, 0),
    ("shape", 1, 10),
    ("shape", 1, 10, 1),
    ("shapeN", 1, 10),
    ("shape", 2, 30),
]


@pytest.mark.parametrize("settings", SETTINGS, ids=str)
def test_templates_follow_combines_rules(tmp_path, settings):
    card = TemplateCard(tmp_path, *settings)
    model = muhat.load(card.path)
    rng = np.random.default_rng(1)
    for spread in (0, 0.4, 1, 3):
        x = model.parameters.start + rng.uniform(-0.3, 0.3, len(model.parameters)) * bool(spread)
        point = dict(model.parameters.named(x))
        point |= {name: rng.uniform(-spread, spread) for name in ("jes", "fsr", "xs")}
        value, names = card.nll(point)
        assert names == set(model.parameters)
        assert model.nll(point) == pytest.approx(value, abs=1e-6)


@pytest.mark.parametrize("settings", SETTINGS[:2] + SETTINGS[3:4], ids=str)
def test_template_gradients_and_fits(tmp_path, settings):
    model = muhat.load(TemplateCard(tmp_path, *settings).path)
    parameters = model.parameters

    def objective(x):
        return model.evaluate(x, model.data)

    x = parameters.start + np.random.default_rng(2).uniform(0.05, 0.3, len(parameters))
    shifts = 1e-6 * np.eye(len(x))
    slopes = [(objective(x + shift)[0] - objective(x - shift)[0]) / 2e-6 for shift in shifts]
    assert objective(x)[1] == pytest.approx(slopes, abs=1e-5)
    bounds = optimize.Bounds(parameters.lower, parameters.upper)
    peer = optimize.minimize(objective, parameters.start, jac=True, bounds=bounds, tol=1e-12)
    fit = muhat.fit(model)
    assert fit.converged
    assert fit.nll <= peer.fun + model.constant(model.data) + 1e-4


def test_shape_lookup_masses_and_renamed_templates(tmp_path):
    (tmp_path / "in").mkdir()
    write_histograms(tmp_path / "in" / "m125.5.root", {"s125.5": [1.0, 3.0]})
    write_histograms(
        tmp_path / "h.root",
        {"c/data_obs": [5.0, 7.0], "c/top": [4.0, 6.0], "c/empty": [0.0, 0.0], "c/qcd": [1.0, 1.0]}
        | {"c/top_jesUp": [6.0, 6.0], "c/top_jesDown": [2.0, 6.0]},
    )
    columns = [("c", "sig", 4.02), ("c", "top", 10), ("c", "empty", -1), ("c", "qcd", -1)]
    columns += [("c", "absent", 0), ("n", "top", 7)]
    shapes = [*SHAPES, "sig * in/m$MASS.root s$MASS", "* n FAKE"]
    rows = ["jes shape? 1.5 1 - - 1 1.1", "side gmN 4 - - - 0.5 - -", "nuisance edit rename jes j"]
    (tmp_path / "card.txt").write_text(card_text({"c": 12, "n": 6}, columns, rows, shapes))
    model = muhat.load(tmp_path / "card.txt", mass=125.5)
    yields = model.yields({"j": 1, "side": 6})
    assert yields["c"].keys() == {"sig", "top", "qcd"}
    assert yields["c"]["sig"] == pytest.approx(np.array([1.005, 3.015]) * 1.5)
    assert yields["c"]["top"] == pytest.approx([6, 6])
    assert yields["c"]["qcd"] == pytest.approx([1.5, 1.5])
    assert yields["n"]["top"] == pytest.approx([7.7])
    assert list(model.description.channels[0].edges) == [0, 10, 20]


@pytest.mark.parametrize(
    ("observed", "rate", "rows", "message"),
    [
        (9, 10, [], "The observation is 9, but data_obs holds 12"),
        (12, 11, [], "The rate is 11, but the histogram holds 10"),
        (12, 10, ["jer shape 1"], "line 11: .*no histogram 'c/top_jerDown'"),
        (12, 10, ["zero shape 1"], "'zero' .* positive integrals"),
        (12, 10, ["short shape 1"], "'short' has 1 bin"),
        (12, 10, ["short shape 1", "zero shapeN 1"], "both shape and shapeN"),
    ],
)
def test_faults_in_templates(tmp_path, observed, rate, rows, message):
    histograms = {"c/data_obs": [5.0, 7.0], "c/top": [4.0, 6.0]}
    for side in ("Up", "Down"):
        histograms |= {f"c/top_zero{side}": [0.0, 0.0], f"c/top_short{side}": [9.0]}
    write_histograms(tmp_path / "h.root", histograms)
    (tmp_path / "c.txt").write_text(card_text({"c": observed}, [("c", "top", rate)], rows, SHAPES))
    with pytest.raises(muhat.InputError, match=f"channel 'c'.*{message}"):
        muhat.load(tmp_path / "c.txt")


def load_counting(folder, observations, columns, rows):
    (folder / "card.txt").write_text(card_text(observations, columns, rows))
    return muhat.load(folder / "card.txt")


def test_counting_nuisances(tmp_path):
    columns = [("c", "sig", 2), ("c", "top", 3), ("c", "qcd", 4)]
    rows = ["a lnN 1.1 0.7/1.2 -", "u lnU - - 2", "g gmN 6 - 0.5 -", "t trG - - -0.2"]
    rows += ["f unif -1 2 0.1 - -", "m gmM - - 0.25", "p param 1 0.3", "p rateParam c sig 1"]
    model = load_counting(tmp_path, {"c": 11}, columns, rows)
    point = {"r": 2, "a": -0.3, "u": 0.6, "g": 4.5, "t": 1.5, "f": 1.2, "m": 1.1, "p": 0.8}
    mean = 2 * 2 * 1.1**-0.3 * 1.12 * 0.8 + 0.5 * 4.5 * asymmetric_factor(-0.3, 0.7, 1.2)
    mean += 4 * 2**0.6 * 0.7 * 1.1
    wanted = poisson_nll(11, mean) + gaussian_nll([-0.3, 1.5]) + poisson_nll(6, 4.5)
    wanted -= stats.norm.logpdf(0.8, 1, 0.3) + stats.gamma.logpdf(1.1, 16, scale=1 / 16)
    assert model.nll(point) == pytest.approx(wanted + math.log(16))
    assert model.description.parameters["t"].upper == 5


def test_an_empty_sideband_keeps_its_process(tmp_path):
    columns = [("sr", "sig", 2), ("sr", "top", 1.5), ("sr", "qcd", 0)]
    model = load_counting(tmp_path, {"sr": 4}, columns, ["qcd_cr gmN 0 - - 1.2"])
    limit = muhat.limit(model, method="cls-asymptotic")
    assert muhat.fit(model).values["r"] == pytest.approx(1.25, abs=1e-3)
    assert (limit.observed, limit.expected[2]) == pytest.approx((3.50581, 2.23709), rel=3e-3)


def test_hundreds_of_channels_each_with_an_lnu(tmp_path):
    """Each background is shared with a control region, so it can be profiled in closed form."""
    rng = np.random.default_rng(3)
    size = 300
    background = rng.uniform(10, 40, size)
    on, off = rng.poisson(background + 0.5), rng.poisson(3 * background)
    observations, columns, rows = {}, [], []
    for i, b in enumerate(background):
        observations |= {f"sr{i}": on[i], f"cr{i}": off[i]}
        columns += [(f"sr{i}", "sig", 0.5), (f"sr{i}", "bkg", b), (f"cr{i}", "bkg", 3 * b)]
        rows.append(f"u{i} lnU {'- - - ' * i} - 5 5 {'- - - ' * (size - i - 1)}")
    model = load_counting(tmp_path, observations, columns, rows)

    def profile(r):
        linear = on + off - 4 * 0.5 * r
        b = (linear + np.sqrt(linear**2 + 16 * off * 0.5 * r)) / 8
        return poisson_nll(on, 0.5 * r + b) + poisson_nll(off, 3 * b)

    best = optimize.minimize_scalar(profile, bounds=(0, 5), options={"xatol": 1e-8})
    assert muhat.fit(model).values["r"] == pytest.approx(best.x, abs=2e-3)
    wanted = math.sqrt(2 * (profile(0) - best.fun))
    assert muhat.significance(model, method="asymptotic").z == pytest.approx(wanted, abs=1e-3)


def test_abcd_formulas_with_a_constrained_closure(tmp_path):
    observations, columns = {}, []
    rows = ["closure param 1 0.1"]
    counts = np.array([[30, 50, 100, 250], [9, 20, 30, 150], [4, 7, 9, 40]])
    for i, row in enumerate(counts):
        observations |= {f"{region}{i}": count for region, count in zip("ABCD", row, strict=True)}
        columns += [(f"A{i}", "sig", 3), *((f"{region}{i}", "bkg", 1) for region in "ABCD")]
        rows += [f"a{i} rateParam A{i} bkg (@0*@1/@2*@3) b{i},c{i},d{i},closure"]
        rows += [f"{region.lower()}{i} rateParam {region}{i} bkg 50" for region in "BCD"]
    model = load_counting(tmp_path, observations, columns, rows)

    def nll(x):
        b, c, d = np.exp(x[2:].reshape(3, 3))
        means = np.array([3 * x[0] + x[1] * b * c / d, b, c, d]).T
        return poisson_nll(counts, means) - stats.norm.logpdf(1, x[1], 0.1)

    peer = optimize.minimize(nll, [1, 1, *np.log(counts[:, 1:].T.ravel())])
    fit = muhat.fit(model)
    assert fit.nll == pytest.approx(peer.fun, abs=1e-5)
    assert fit.values["r"] == pytest.approx(peer.x[0], abs=2e-3)


CARDS = """
    paper/datacard-1-counting-experiment paper/datacard-2-template-analysis paper/datacard-4-abcd
    paper/datacard-5-multi-signal counting/realistic-counting-experiment
    counting/simple-counting-experiment groups/myanalysis.dc ci-htt-8TeV/htt_multiple_regions
    ci-large-yields/templ_datacard_largeYields ci-mssm-htt/template-analysis_shapeInterp
    ci-mssm-htt/template-analysis_shapeNInterp cms-htt-2011/comb_htt
"""


@pytest.mark.parametrize("name", CARDS.split())
def test_combines_numbers(corpus, name):
    wanted = json.loads((corpus / "reference" / "combine.json").read_text())[f"{name}.txt"]
    model = muhat.load(
        corpus / "data" / "combine" / f"{name}.txt", mass=wanted["mass"], literal=True
    )
    limit = muhat.limit(model, method="cls-asymptotic")
    assert limit.observed == pytest.approx(wanted["cls_observed"], rel=5e-3)
    assert muhat.fit(model).values["r"] == pytest.approx(wanted["poi_hat"], abs=0.01, rel=0.01)
    if "largeYields" not in name:  # see the next test
        assert limit.expected[2] == pytest.approx(wanted["cls_expected_median"], rel=5e-3)
        z = muhat.significance(model, method="asymptotic").z
        assert z == pytest.approx(wanted["significance"], abs=0.01, rel=0.01)


def large_yields_means(folder, point):
    """That card's prediction, from its histograms and the rules above."""
    owners = dict.fromkeys(("ME_var", "PS_var", "scale"), "ttbar") | {"scale_var": "wjets"}
    shared = ["pt_scale", "pt_res", *(f"btag_var_{i}" for i in range(4))]
    means = []
    for channel in ("bin4j1b", "bin4j2b"):
        mean = variance = 0
        with uproot.open(folder / f"all_histograms_fps4_{channel}.root") as file:
            for p in ("ttbar", "single_top_s_chan", "single_top_t_chan", "single_top_tW", "wjets"):
                variations = {
                    name: (1, *(file[f"{p}_{name}{side}"].values() for side in ("Down", "Up")))
                    for name in (*shared, *(name for name in owners if owners[name] == p))
                }
                factor, shape = template(file[p].values(), variations, point, "shape", 1)
                factor *= 1.03 ** point["lumi"] * (point["r"] if p == "ttbar" else 1)
                mean, variance = mean + factor * shape, variance + factor**2 * file[p].variances()
        pulls = [point[f"prop_bin{channel}_bin{b}"] for b in range(11)]
        means.append(mean + pulls * np.sqrt(variance))
    return np.concatenate(means)


def test_combines_fits_without_the_signal_of_the_large_yields_card_are_not_minima(corpus):
    """At r = 0, ten parameters of this card sit at their bounds. Combine gives Z = 40.97 and a
    median limit of 0.032217; the plain likelihood has points, within the bounds, that beat both.
    """
    folder = corpus / "data" / "combine" / "ci-large-yields"
    model = muhat.load(folder / "templ_datacard_largeYields.txt", literal=True)
    null = muhat.fit(model, fixed={"r": 0}).values
    assert np.all((model.parameters.lower <= null.vector) & (null.vector <= model.parameters.upper))

    def deviance(point, counts, centres):
        main = poisson_nll(counts, large_yields_means(folder, point)) - poisson_nll(counts, counts)
        return 2 * main + sum((point[name] - centres[name]) ** 2 for name in point if name != "r")

    observed = np.concatenate([channel.observed for channel in model.description.channels])
    at_zero, at_best = (
        deviance(point, observed, dict.fromkeys(null, 0))
        for point in (null, muhat.fit(model).values)
    )
    assert math.sqrt(at_zero) < 39  # no fit can do better than a deviance of 0, so Z is below this
    assert muhat.significance(model, method="asymptotic").z == pytest.approx(
        math.sqrt(at_zero - at_best), abs=1e-3
    )

    def q_asimov(r):
        start = model.parameters.vector({**null, "r": r})
        region = model.region().fixing(model.parameters.index("r"))
        best = model.descend(start[None], model.asimov(null.vector)[None], region, THOROUGH)
        point = model.parameters.named(best.points[0])
        return deviance(point, large_yields_means(folder, null), null)

    median = muhat.limit(model, method="cls-asymptotic").expected[2]
    assert q_asimov(median) == pytest.approx(stats.norm.isf(0.025) ** 2, abs=0.01)  # 3.84
    assert q_asimov(0.032217) < 3.61


def test_the_command_line(cli, tmp_path):
    columns = [("c", "sig1", 2), ("c", "top", 3), ("d", "sig2", 4), ("d", "top", 3)]
    (tmp_path / "card.txt").write_text(card_text({"c": 7, "d": 5}, columns))
    values = cli("fit", tmp_path / "card.txt", "--poi-per-signal", "--json").json["values"]
    assert values == pytest.approx({"r_sig1": 2, "r_sig2": 0.5}, abs=1e-3)
