"""What everything.py times. A case's first word is its function or command."""

import math
from typing import NamedTuple

import muhat as m


class Size(NamedTuple):
    channels: int
    bins: int  # in each channel
    samples: int
    systematics: int
    masses: int
    toys: int
    events: int  # or tracks
    planes: int
    count: int  # for the closed forms
    terms: int  # with asymmetric errors


SIZES = {
    "small": Size(2, 4, 3, 6, 5, 200, 1000, 5, 5, 3),
    "large": Size(15, 10, 8, 100, 20, 300, 100_000, 10, 5000, 100),
}


def built(size):
    builder, yields = m.Builder(), [50.0 + i for i in range(size.bins)]
    samples = {f"s{s}": m.Template(yields, errors=[1] * size.bins) for s in range(size.samples)}
    for c in range(size.channels):
        builder.channel(f"c{c}", observed=[50 * size.samples] * size.bins, samples=samples)
    builder.factor("mu", samples="s0")
    for k in range(size.systematics):
        builder.rate(f"sys{k}", error=0.05, samples=f"s{k % size.samples}")
    return builder.build()


def normal_nll(data, mean, width):
    return ((data - mean) ** 2).sum() / (2 * width**2) + len(data) * math.log(abs(width))


def histogram(values, bins):
    import numpy as np  # Not above: a command's peak memory starts from that of its parent.

    return np.histogram(values, bins, (0, 10))


def bump(size, place):
    return m.Template([1 / (1 + (i - place * size.count) ** 2) for i in range(size.count)])


# What cases ask for, as attributes of `g`. Making these is timed as loading.
GIVEN = {
    "model": lambda g: m.load(**g.source),
    "other": lambda g: m.load("1.json"),
    "signals": lambda g: m.hypotheses(g.background, patchset=g.patchset, ignore_digest=True),
    "classifier": lambda g: m.train_classifier("events.csv", label="label", method="fisher"),
    "detector": lambda g: m.Detector(g.z, resolution=0.05, material=0.01, field=1, unit="mm"),
    "hits": lambda g: m.read_hits("hits.csv").y,
    "masses": lambda g: m.read_table("peak.csv")["mass"],
    "histogram": lambda g: histogram(g.masses, g.n + 20),
    "points": lambda g: list(m.read_table("points.csv").values()),
    "peak": lambda g: m.load("peak.yaml"),
    "curves": lambda g: [m.load("line.yaml"), m.load("bent.yaml")],
    "shapes": lambda g: [
        m.Shape("gaussian", mean=5, sigma="width", events="signal"),
        m.Shape("exponential", slope="slope", events="background"),
    ],
}

# fmt: off
FUNCTIONS = {
    "load": lambda g: m.load(**g.source),
    "Builder": lambda g: built(g.size),
    "Template": lambda g: bump(g.size, 0.5),
    "edit": lambda g: m.edit(g.model, drop="sys0*", asimov={"mu": 0}),
    "combine": lambda g: m.combine({"a": g.model, "b": g.other}),
    "morph": lambda g: m.morph({0.4: g.model, 1: g.other}, mass=0.6),
    "morph_template": lambda g: m.morph_template({k: bump(g.size, k) for k in (0, 1)}, mass=0.3),
    "save": lambda g: m.save(g.model, "saved.json"),
    "to_pyhf": lambda g: m.to_pyhf(g.model),
    "to_hs3": lambda g: m.to_hs3(g.model),
    "coupling_formulas": lambda g: m.coupling_formulas(
        {f"s{k}": {"kl": k} for k in range(3 + g.size.planes)}, ["1", "kl"]
    ),
    "eft_formulas": lambda g: m.eft_formulas(
        ["sm", *(f"{kind}_c{k}" for kind in ("lin", "quad") for k in range(g.size.planes))]
    ),
    "treat": lambda g: m.treat(g.model, smooth="*", symmetrise="*", prune=0.005),
    "check": lambda g: m.check(g.model),
    "fit": lambda g: m.fit(g.model),
    "likelihood_scan": lambda g: m.likelihood_scan(g.model),
    "limit": lambda g: m.limit(g.model, seed=g.seed),
    "limit cls-asymptotic": lambda g: m.limit(g.model, method="cls-asymptotic"),
    "limit cls-toys": lambda g: m.limit(g.model, method="cls-toys", **g.toys),
    "limit bayes": lambda g: m.limit(g.model, method="bayes", seed=g.seed),
    "hypotest": lambda g: m.hypotest(g.model, seed=g.seed),
    "significance": lambda g: m.significance(g.model, seed=g.seed),
    "interval": lambda g: m.interval(g.model),
    "interval feldman-cousins": lambda g: m.interval(g.model, method="feldman-cousins", **g.toys),
    "confidence_region": lambda g: m.confidence_region(g.model, ("mu", "sys0")),
    "goodness_of_fit": lambda g: m.goodness_of_fit(g.model, seed=g.seed),
    "power": lambda g: m.power(g.model, **g.toys),
    "merge": lambda g: m.merge(["1.toys", "2.toys"], output="joined.toys"),
    "posterior": lambda g: m.posterior(g.model, seed=g.seed),
    "bayes_factor": lambda g: m.bayes_factor(g.model, prior="uniform:0:5", seed=g.seed),
    "prior_sensitivity": lambda g: m.prior_sensitivity(g.model, seed=g.seed),
    "profile_vs_marginal": lambda g: m.profile_vs_marginal(g.model, seed=g.seed),
    "yields": lambda g: m.yields(g.model),
    "impacts": lambda g: m.impacts(g.model),
    "candidates": lambda g: m.candidates(g.model),
    "compatibility": lambda g: m.compatibility(g.model, seed=g.seed),
    "linearity": lambda g: m.linearity(g.model, [0, 1, 2], **g.toys),
    "coverage": lambda g: m.coverage(g.model, [1], **g.toys),
    "hypotheses": lambda g: m.hypotheses(g.background, patchset=g.patchset),
    "scan": lambda g: m.scan(g.signals, method="cls-asymptotic", seed=g.seed),
    "look_elsewhere": lambda g: m.look_elsewhere(g.signals, **g.toys),
    "scan_posterior": lambda g: m.scan_posterior(g.signals, seed=g.seed),
    "global_p_value": lambda g: m.global_p_value(16, upcrossings=g.n, level=0.5),
    "write_report": lambda g: m.write_report(g.model, "report.html", seed=g.seed),
    "export": lambda g: m.export(m.fit(g.model), "fit.tex"),
    "counting": lambda g: m.limit(m.counting(observed=g.n, background=(g.n, 2)), seed=g.seed),
    "read_table": lambda g: m.read_table("events.csv"),
    "Shape": lambda g: m.Shape("gaussian", mean="mean", sigma="width"),
    "unbinned": lambda g: m.fit(m.unbinned(g.masses, g.shapes, range=(0, 10))),
    "binned": lambda g: m.fit(m.binned(g.histogram, g.shapes)),
    "density": lambda g: m.density(g.peak),
    "integral": lambda g: m.integral(g.peak, (4, 6)),
    "sweights": lambda g: m.sweights(g.peak),
    "custom": lambda g: m.fit(m.custom(normal_nll, {"mean": 1, "width": 2}, data=g.masses)),
    "least_squares": lambda g: m.fit(m.least_squares(*g.points, "a + b*x", {"a": 0, "b": 1})),
    "polynomial_degree": lambda g: m.polynomial_degree(*g.points),
    "compare_nested": lambda g: m.compare_nested(g.curves),
    "sigma": lambda g: m.sigma(log_p=-g.n),
    "poisson_limit": lambda g: m.poisson_limit(g.n, background=g.n),
    "poisson_interval": lambda g: m.poisson_interval(g.n, background=g.n / 2),
    "gaussian_interval": lambda g: m.gaussian_interval(g.n, sigma=4),
    "belt": lambda g: m.belt(background=3, up_to=g.size.terms),
    "onoff": lambda g: m.onoff(g.n, n_off=2 * g.n, tau=2.1),
    "sensitivity": lambda g: m.sensitivity(signal=5, background=g.n, background_error=1),
    "counting_power": lambda g: m.counting_power(signal=5, background=g.n),
    "bayes_theorem": lambda g: m.bayes_theorem({f"h{k}": 0.5**k for k in range(g.size.terms)}),
    "asymmetric_prior": lambda g: m.asymmetric_prior(f"{g.n}+2-1"),
    "add_asymmetric": lambda g: m.add_asymmetric(g.terms),
    "average_asymmetric": lambda g: m.average_asymmetric(g.terms),
    "train_classifier": lambda g: m.train_classifier("events.csv", label="label", seed=g.seed),
    "compare_classifiers": lambda g: m.compare_classifiers(
        "events.csv", label="label", methods=["fisher", "likelihood", "tree"], seed=g.seed),
    "compare_with_data": lambda g: m.compare_with_data(g.classifier, "data.csv"),
    "model_from_scores": lambda g: m.model_from_scores(g.classifier, data="data.csv"),
    "Detector": lambda g: m.Detector(g.z, resolution=0.05),
    "simulate_tracks": lambda g: m.simulate_tracks(
        g.detector, tracks=g.size.events, momentum=5, seed=g.seed),
    "read_hits": lambda g: m.read_hits("hits.csv"),
    "fit_tracks": lambda g: m.fit_tracks(g.hits, g.detector),
}
# fmt: on
# These are types to catch or subclass; nothing calls them.
NOT_CALLED = {"InferenceError", "InputError", "Model"}
ON_THE_CORPUS = {
    "load", "check", "fit", "limit cls-asymptotic", "limit bayes", "hypotest", "significance",
    "interval", "yields", "impacts", "scan",
}  # fmt: skip

_SEED, _TOYS = "--seed {seed}", "--toys {size.toys} --seed {seed}"
_SIGNALS, _FIELD = "background.json --patchset patchset.json", "--material .01 --field 1 --unit mm"
COMMANDS = {
    "--help": "",
    "example": "",
    "check": "model.json",
    "fit": "model.json",
    "likelihood-scan": "model.json",
    "limit": f"model.json {_SEED}",
    "limit --method cls-asymptotic": "model.json",
    "limit --method bayes": f"model.json {_SEED}",
    "limit --plot limit.png": "model.json --method cls-asymptotic",
    "hypotest": f"model.json {_SEED}",
    "significance": f"model.json {_SEED}",
    "interval": "model.json",
    "confidence-region": "model.json --pois mu sys0",
    "goodness-of-fit": f"model.json {_SEED}",
    "power": f"model.json {_TOYS}",
    "merge": "1.toys 2.toys -o merged.toys",
    "posterior": f"model.json {_SEED}",
    "bayes-factor": f"model.json --prior uniform:0:5 {_SEED}",
    "prior-sensitivity": f"model.json {_SEED}",
    "profile-vs-marginal": f"model.json {_SEED}",
    "yields": "model.json",
    "impacts": "model.json",
    "candidates": "model.json",
    "compatibility": f"model.json {_SEED}",
    "linearity": f"model.json --injected 0,1,2 {_TOYS}",
    "coverage": f"model.json --true 1 {_TOYS}",
    "scan": f"{_SIGNALS} --method cls-asymptotic {_SEED}",
    "look-elsewhere": f"{_SIGNALS} {_TOYS}",
    "scan-posterior": f"{_SIGNALS} {_SEED}",
    "report": f"model.json {_SEED}",
    "convert": "model.json -o converted.json",
    "edit": "model.json --drop sys0* --asimov mu=0 -o edited.json",
    "treat": "model.json --smooth * --symmetrise * --prune 0.005 -o treated.json",
    "combine": "a=model.json b=1.json -o combined.json",
    "morph": "0.4=model.json 1=1.json --mass 0.6 -o morphed.json",
    "density": "peak.yaml",
    "integral": "peak.yaml --range 4:6",
    "sweights": "peak.yaml --output weights.csv",
    "band": "bent.yaml",
    "compare-nested": "line.yaml bent.yaml",
    "polynomial-degree": "points.csv",
    "count": "--observed {n} --background {n}+-2 --seed {seed}",
    "calculator": "--port 0",
    "sigma": "--log-p -{n}",
    "poisson-limit": "{n} --background {n}",
    "poisson-interval": "{n} --background 2.5",
    "gaussian-interval": "{n} --sigma 4",
    "belt": "--background 3 --up-to {size.terms}",
    "onoff": "{n} --n-off {n} --tau 1.1",
    "sensitivity": "--signal 5 --background {n} --background-error 1",
    "counting-power": "--signal 5 --background {n}",
    "bayes-theorem": "--likelihood a=0.1 --likelihood b=0.3",
    "asymmetric prior": "{n}+2-1",
    "asymmetric add": "{terms}",
    "asymmetric average": "{terms}",
    "classify": f"events.csv --label label --data data.csv --save scores.json {_SEED}",
    "simulate-tracks": "simulated.csv --planes {z} --resolution .05 --momentum 5 "
    f"--tracks {{size.events}} {_FIELD} {_SEED}",
    "tracks": f"hits.csv {_FIELD} --output tracks.csv",
}
CALCULATOR_PAGE = "/?observed={n}&background={n}&background_error=2"
