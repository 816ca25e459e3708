"""Checking, editing, combining, saving and studying work on every kind of channel."""

import functools
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import muhat
from muhat import Shape

EXAMPLES = Path(__file__).parents[2] / "examples"
RELEASED = Path(__file__).parents[1] / "data" / "released"
EVENTS = muhat.read_table(EXAMPLES / "decays.csv")
MASSES = (5100, 5600)
PEAK = Shape("gaussian", mean=5280, sigma="15*jes", events="600*mu")
SLOPE = Shape("exponential", slope="k", events="b")
GIVEN = {"start": {"mu": 1}, "constraints": {"jes": (1, 0.05)}}


def control():
    builder = muhat.Builder()
    builder.channel("SR", observed=[60, 71], samples={"s": [5, 20], "z": [50, 50]})
    builder.factor("mu", samples="s")
    builder.parameter("tilt", start=0)
    builder.function("step", "0.1*tilt")
    builder.formula(["1 - step", "1 + step"], samples="z")
    builder.formula([1, "1 + step/2"], samples="z")
    builder.rate("theory", error=0.1, samples="z")
    return builder.build()


def events(shapes=(PEAK, SLOPE), **options):
    return muhat.unbinned(EVENTS["m"], shapes, **{"range": MASSES} | GIVEN | options)


def two_observables():
    def with_time(mass, lifetime):
        time = Shape("decay", lifetime=lifetime, observable="t")
        parts = [mass.changed(events=None, observable="m"), time]
        return Shape("product", shapes=parts, events=mass.get("events"))

    shapes = [with_time(PEAK, 1.5), with_time(SLOPE, "tau")]
    return muhat.unbinned(EVENTS, shapes, range={"m": MASSES, "t": (0.3, 12)}, **GIVEN)


def choice():
    forms = [SLOPE.changed(events=None), Shape("chebyshev", coefficients=["c"])]
    return events([PEAK, Shape("choice", shapes=forms, index="form", events="b")])


MODELS = {
    "events": events,
    "sidebands": lambda: events(range=[(5100, 5300), (5400, 5600)]),
    "weighted": lambda: events(weights=0.5 + 5 * EVENTS["dt"]),
    "two observables": two_observables,
    "categories": lambda: events(
        {False: [PEAK, SLOPE], True: [PEAK.changed(events="60*mu"), SLOPE.changed(events="b2")]},
        categories=EVENTS["dt"] > 0.105,
    ),
    "choice": choice,
    "histogram": lambda: muhat.binned(
        np.histogram(EVENTS["m"], 40, MASSES), [PEAK, SLOPE], **GIVEN
    ),
    "least squares": lambda: muhat.least_squares(
        [1, 2, 3], [1.1, 1.9, 3.2], 0.2, "mu*jes*x", **GIVEN
    ),
    "custom": lambda: muhat.custom("(y - mu*jes)**2 / 2", data={"y": [0.5, 1.7]}, **GIVEN),
    "bin formulas": control,
    "joint": lambda: muhat.combine([events(), control()]),
}
every_model = pytest.mark.parametrize("kind", MODELS)


@functools.cache
def fitted(kind):
    return muhat.fit(MODELS[kind]())


@every_model
def test_a_saved_model_is_the_same(kind, tmp_path, cli):
    fit = fitted(kind)
    muhat.save(fit.model, path := tmp_path / "model.json")
    assert muhat.load(path).nll(fit.values) == fit.model.nll(fit.values)
    assert cli("fit", path, "--json").json["values"] == json.loads(fit.to_json())["values"]
    assert cli("check", path).status == 0


@every_model
def test_edits_do_what_they_say(kind):
    fit = fitted(kind)
    name = "theory" if kind == "bin formulas" else "jes"
    renamed = muhat.fit(muhat.edit(fit.model, rename={"mu": "r", name: "other"}))
    assert renamed.values["r"] == pytest.approx(fit.values["mu"], abs=1e-3)
    held = muhat.fit(fit.model, fixed={name: fit.model.parameters.start[index(fit, name)]})
    for edit in ({"fix": name}, {"drop": name}):
        found = muhat.fit(muhat.edit(fit.model, **edit))
        assert found.values["mu"] == pytest.approx(held.values["mu"], abs=1e-3)
    assert muhat.fit(muhat.edit(fit.model, bounds={"mu": (0.1, 0.3)})).values["mu"] == 0.3
    if kind != "custom":
        blind = muhat.edit(fit.model, asimov={"mu": 0.7})
        assert muhat.fit(blind).values["mu"] == pytest.approx(0.7, abs=2e-3)


def index(fit, name):
    return fit.model.parameters.index(name)


@every_model
def test_a_combination_adds_the_likelihoods(kind):
    builder = muhat.Builder()
    builder.channel("other", observed=[12], samples={"s": [10]})
    builder.factor("mu", samples="s")
    fit, other = fitted(kind), builder.build()
    if kind == "weighted":  # its scale is found anew
        assert muhat.fit(muhat.combine([fit.model, other])).errors["mu"] < fit.errors["mu"]
        return
    expected = fit.model.nll(fit.values) + other.nll({"mu": fit.values["mu"]})
    assert muhat.combine([fit.model, other]).nll(fit.values) == pytest.approx(expected, abs=1e-7)


@every_model
def test_impacts_are_the_shifts_of_refits(kind):
    fit = fitted(kind)
    name = "theory" if kind == "bin formulas" else "jes"
    if kind == "weighted":
        with pytest.raises(muhat.InferenceError, match="weighted events"):
            muhat.impacts(fit.model)
        return
    shift = muhat.impacts(fit.model)[name].post_fit[1]
    moved = muhat.fit(fit.model, fixed={name: fit.values[name] + fit.errors[name]})
    assert shift == pytest.approx(moved.values["mu"] - fit.values["mu"], rel=0.1)


@pytest.mark.parametrize("kind", ["events", "two observables", "categories", "histogram", "joint"])
def test_yields_and_the_report(kind, tmp_path):
    fit = fitted(kind)
    channel = muhat.yields(fit.model).channels[-1]
    if kind in ("events", "two observables", "histogram"):
        assert channel.post_fit.total.value == pytest.approx(sum(channel.observed), rel=1e-4)
    report = muhat.write_report(fit.model, tmp_path / "report.html", skip=["limits"], seed=1)
    assert {"check", "fit", "interval", "significance", "impacts"} <= set(report.results)


def test_lists_of_formulas_multiply():
    assert control().expected({"mu": 0, "tilt": 2})["SR"] == pytest.approx([40, 66])


def test_channels_agree_on_the_signal():
    found = muhat.compatibility(fitted("joint").model, seed=1)
    alone = [muhat.fit(model) for model in (control(), events())]
    assert [c.estimate for c in found.channels] == pytest.approx(
        [fit.values["mu"] for fit in alone], abs=0.02
    )


def test_a_python_function_cannot_be_saved(tmp_path):
    model = events([PEAK, Shape(lambda x, k: np.exp(k * x), k=-0.002, events="b")])
    with pytest.raises(muhat.InputError, match="Python function"):
        muhat.save(model, tmp_path / "model.json")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("name", ["x", "b2"])
def test_a_parameter_cannot_be_renamed_into_an_observable_or_a_function(name):
    with pytest.raises(muhat.InputError, match=name):
        muhat.edit(events(functions={"b2": "2*b"}, shapes=[PEAK, SLOPE.changed(events="b2")],
                          start={"mu": 1, "b": 500}), rename={"k": name})  # fmt: skip


def test_yaml_has_categories_sidebands_functions_and_choices(tmp_path):
    table = pd.DataFrame({"m": EVENTS["m"], "run": 1 + (EVENTS["dt"] > 0.07)})
    table.to_csv(tmp_path / "events.csv", index=False)
    (tmp_path / "model.yaml").write_text("""
kind: unbinned
table: events.csv
range: {m: [[5100, 5300], [5400, 5600]]}
category: run
functions: {half: 300*mu}
categories:
  1:
    - &peak {shape: gaussian, mean: 5280, sigma: w, events: half, efficiency: m/5000}
    - {shape: exponential, slope: k, events: b1}
  2:
    - *peak
    - shape: choice
      index: form
      events: b2
      shapes: [{shape: uniform}, {shape: power_law, power: p}]
parameters: {mu: 1}
""")
    peak = Shape("gaussian", mean=5280, sigma="w", events="300*mu", efficiency="m/5000")
    forms = [Shape("uniform"), Shape("power_law", power="p")]
    densities = {
        1: [peak, SLOPE.changed(events="b1")],
        2: [peak, Shape("choice", shapes=forms, index="form", events="b2")],
    }
    pieces = {"m": [(5100, 5300), (5400, 5600)]}
    fit = muhat.fit(muhat.unbinned(table, densities, {"mu": 1}, range=pieces, categories=table.run))
    found = muhat.fit(muhat.load(tmp_path / "model.yaml"))
    assert (found.nll, found.choices) == (pytest.approx(fit.nll, abs=1e-4), {"form": 1})


def test_the_commands_after_a_fit(cli, tmp_path):
    model = muhat.load(path := EXAMPLES / "decays.yaml")
    window = muhat.integral(model, {"m": [(5200, 5250), (5300, 5350)]})
    found = cli("integral", path, "--range", "m=5200:5250,5300:5350", "--json").json
    assert found["components"] == pytest.approx(window.components)
    found = cli("density", path, "--at", "t=0:1:0.5", "--range", "m=5250:5310", "--json").json
    curve = muhat.density(model, {"t": [0, 0.5, 1]}, range={"m": (5250, 5310)})
    assert found["total"] == pytest.approx(curve.total)
    assert "Expected ranges" in cli("integral", path, "--range", "m=5").err

    path, output = EXAMPLES / "decays_mass.yaml", tmp_path / "weights.csv"
    assert [cli("sweights", path, "--output", output).status for _ in range(2)] == [0, 0]
    weights = muhat.sweights(muhat.load(path))["signal"]
    assert muhat.read_table(output)["signal"] == pytest.approx(np.asarray(weights))
    decay = muhat.unbinned(
        EVENTS["t"], Shape("decay", lifetime="tau"), range=(0.3, 12), weights=weights
    )
    found = cli("fit", EXAMPLES / "decays_weighted.yaml", "--json").json
    assert found["errors"]["tau"] == pytest.approx(muhat.fit(decay).errors["tau"])

    shutil.copy(EXAMPLES / "decays.csv", output)
    assert cli("sweights", path, "--output", output).status == 2
    assert output.read_bytes() == (EXAMPLES / "decays.csv").read_bytes()


@pytest.mark.parametrize("name", ["shapes", "formula", "joint"])
def test_a_released_store_of_other_channels_resumes(name, tmp_path):
    store = shutil.copy(RELEASED / f"{name}.toys", tmp_path)
    model = muhat.load(RELEASED / f"{name}.yaml", literal=True)
    found = muhat.hypotest(model, 3, method="cls-toys", toys=100, store=store, workers=1)
    assert found.seed == 1
    assert Path(store).read_bytes() == (RELEASED / f"{name}.toys").read_bytes()
