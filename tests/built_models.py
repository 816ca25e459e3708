"""Models that the tests of building, editing and saving share."""

import numpy as np

from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform
from muhat.model import description as d
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template
from muhat.model.model import Model


def started(poi="mu"):
    """Two channels, and a signal strength."""
    builder = Builder(poi=poi)
    builder.channel("SR", observed=[14, 9], samples={"signal": [2, 5], "top": [10, 4]})
    builder.channel("CR", observed=[105], samples={"top": [100]})
    builder.factor("mu", samples="signal")
    return builder


def search(channel="SR", poi="mu", observed=(14, 9)):
    builder = Builder(poi=poi)
    samples = {"signal": [2, 5], "top": Template([10, 4], errors=[1, 0.8])}
    builder.channel(channel, observed=observed, samples=samples)
    builder.factor(poi, samples="signal")
    builder.rate("lumi", error=0.05)
    builder.shape("jes", down=[9, 4.2], up=[11.5, 3.9], samples="top")
    builder.group("detector", ["lumi", "jes"])
    return builder.build()


def everything():
    """Every field of a description, away from its default."""
    unit = Parameter(0.0, -5, 5, Gaussian())
    top = d.Sample(
        "t\u00f6p",
        np.array([10.0, 1 / 3]),
        factors=("k",),
        formulas=("1 + `a b`^2",),
        rates=(d.NormSys("u", 0.7, 1.1, "linear"), d.NormSys("x", 0.9, 1.2, "combine")),
        shapes=(d.HistoSys("y", np.array([9, 0.3]), np.array([12, 0.4]), "combine", 0.5, 0.5),),
        bin_factors=(d.BinFactor("gamma", (1,), 1),),
        errors=np.array([0.1 + 0.2, 0.01]),
        logarithmic=True,
        floor=1e-9,
        renormalised=True,
    )
    signal = d.Sample("signal", np.array([1.0, 2.0]), factors=("mu",))
    pools = (d.BarlowBeeston("pool", 0, (top.name,)),)
    edges = np.array([0, 1, np.inf])
    channel = d.Channel("SR", np.array([12.0, 2.5]), (signal, top), pools, 1e-9, edges)
    parameters = {
        "mu": Parameter(1.0, 0.0),
        "k": Parameter(1.0),
        "a b": Parameter(0.1, constraint=Gaussian(0.1, 0.2, 0.3)),
        "u": Parameter(0.0, -1, 1, Uniform()),
        "y": unit,
        "x": unit,
        "pool": unit,
        "gamma": [Parameter(1.0, fixed=True), Parameter(1.0, 0, 9, Poisson(7.5, 7.0, -1.0))],
        "single": [Parameter(2.0, fixed=True)],
    }
    correlation = d.Correlation(("x", "y"), np.array([[1, 0.3], [0.3, 1]]))
    groups = {"theory": ("x", "y")}
    return Model(
        d.Description((channel,), parameters, ("mu", "k"), (correlation,), groups, ("A remark.",))
    )


def spelled(value):
    """A description as nested lists that compare exactly, with their types and order."""
    if isinstance(value, np.ndarray):
        return ["array", value.tolist()]
    if isinstance(value, dict):
        return [[key, spelled(item)] for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [type(value).__name__, *map(spelled, value)]
    return spelled(vars(value)) if hasattr(value, "__dataclass_fields__") else value
