"""Each of Combine's classes as a node, in the same way as RooFit's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.core.formula import names_in, substitute
from muhat.formats.roofit.classes import (
    GAUSSIAN,
    Entry,
    Members,
    _simultaneous,
    curve_entry,
    density,
    function,
    in_range,
    range_of,
)
from muhat.formats.roofit.graph import (
    Choice,
    Curve,
    Density,
    Formula,
    Histogram,
    InBins,
    Joint,
    Mixture,
    Pieces,
    Product,
    Rates,
    Ref,
    Spline,
    Steps,
    Sum,
    Template,
    Templates,
    formula,
)
from muhat.model.description import HistoSys, Sample


def bernstein_sum(t: Ref, coefficients: Sequence[Ref]) -> Sum:
    n = len(coefficients) - 1
    return Sum(
        [
            formula(f"{math.comb(n, k)}*c*pow(t, {k})*pow(1 - t, {n - k})", c=c, t=t)
            for k, c in enumerate(coefficients)
        ]
    )


def _across(x: Ref) -> Formula:
    low, high = range_of(x)
    return formula("(x - low)/width", x=x, low=low, width=high - low)


def _double_crystal_ball(m: Members) -> Curve:
    mean = Sum([m["mean"], m["xp"]]) if m.get("xp") else m["mean"]
    keys = {"sigma": "width", "alpha": "alpha1", "n": "n1", "alpha_high": "alpha2", "n_high": "n2"}
    return Curve("crystal_ball", m["x"], {"mean": mean} | {k: m[v] for k, v in keys.items()})


def _spline(m: Members) -> Any:
    x, knots, values, kind = m["xvar_"], m["x_"], m["y_"], m["type_"]
    require_choice("kind of spline", kind, ("CSPLINE", "LINEAR", "AKIMA"))
    if len(knots) != len(values) or len(knots) < 2 or not np.diff(knots).min() > 0:
        raise InputError("It needs two or more rising knots, and a value for each.")
    if kind != "AKIMA":
        return Spline(x, knots, values, kind == "LINEAR")
    from scipy.interpolate import Akima1DInterpolator

    return Pieces(x, knots, Akima1DInterpolator(knots, values).c.T)


def _parametric_histogram(m: Members) -> Histogram:
    if m.get("_hasMorphs"):
        raise InputError("Its stored morphs are not supported. Use the datacard that made it.")
    return Histogram(Steps([m["x"]], [m["bins"]], m["pars"]), is_parametric=True)


def _parametric_histogram_2d(m: Members) -> Histogram:
    edges, parameters = [m["bins_x"], m["bins_y"]], m["pars"]
    order = np.arange(len(parameters)).reshape([len(e) - 1 for e in edges], order="F")
    return Histogram(
        Steps([m["x"], m["y"]], edges, [parameters[k] for k in order.ravel().tolist()])
    )


def _process_normalisation(m: Members) -> Product:
    logarithms = [(-k, k) for k in m["logKappa_"].tolist()] + m["logAsymmKappa_"]
    effects: list[Any] = [(math.exp(down), math.exp(up), "combine") for down, up in logarithms]
    rates = Rates(m["thetaList_"] + m["asymmThetaList_"], effects)
    return Product([m["nominalValue_"], rates, *m["otherFactorList_"]])


def _asymmetric_power(m: Members) -> Formula:
    theta = m["theta_"]
    even = "where(abs(t) < 0.5, t*t*(15 + 4*t*t*(12*t*t - 10))/4, abs(t))"
    text = f"exp((t*log(up/down) + {even}*log(up*down))/2)"
    return formula(text, t=theta, down=m["kappaLow_"], up=m["kappaHigh_"])


def _active(template: Members) -> Floats:
    """Combine pads each channel's templates to the length of the longest."""
    return np.asarray(template["values_"][: template["size_"]])


def _morphed_pdf(m: Members) -> Template:
    """It stores the sum and difference of each pair of shifts, of the density or its logarithm."""
    stored, logarithmic = m["_cacheNominal"], m["_smoothAlgo"] < 0
    density, edges = _active(stored), stored["binEdges_"][: stored["size_"] + 1]
    nominal, shapes = density * np.diff(edges), []
    for morph in m["_morphs"]:
        total, difference = (morph[key]["values_"][: len(density)] for key in ("sum", "diff"))
        shifts = (total - difference) / 2, (total + difference) / 2
        down, up = (
            nominal * np.exp(s) if logarithmic else nominal + s * np.diff(edges) for s in shifts
        )
        shapes.append(HistoSys("", down, up, "combine", smooth=m["_smoothRegion"]))
    sample = Sample(
        "",
        nominal,
        shapes=tuple(shapes),
        logarithmic=logarithmic,
        floor=0.0 if logarithmic else 1e-9,
        renormalised=True,
    )
    return Template(m["_x"], edges, sample, m["_coefList"])


def _morphed_function(m: Members) -> Template:
    if m["hmorphs_"] or m["rebin_"] or m.get("external_morph_"):
        raise InputError("Only vertical morphing is supported.")
    size, logarithmic = m["cache_"]["size_"], m["vtype_"] == 1
    nominal, *sides = (np.asarray(template["values_"][:size]) for template in m["storage_"])
    shapes = tuple(
        HistoSys("", *pair, "combine", smooth=m["vsmooth_par_"])
        for pair in zip(sides[::2], sides[1::2], strict=True)
    )
    errors = np.asarray(m["binerrors_"]["values_"][:size])
    sample = Sample(
        "",
        nominal,
        shapes=shapes,
        errors=errors,
        logarithmic=logarithmic,
        floor=1e-9,
        renormalised=logarithmic,
    )
    return Template(m["x_"], m["cache_"]["binEdges_"][: size + 1], sample, m["vmorphs_"])


def _error_propagator(m: Members) -> Templates:
    """A bin's types are [1] for a shift of the sum; or for each template, 2 for a factor, 3 for a
    shift and else nothing.
    """
    parameters, everything = iter(m["binpars_"]), range(len(m["funcs_"]))
    errors = [
        [
            (next(parameters), kind == 2, everything if kind == 1 else [k])
            for k, kind in enumerate(kinds)
            if 0 < kind < 4
        ]
        for kinds in (own.tolist() for own in m["bintypes_"])
    ]
    return Templates(m["funcs_"], m["coeffs_"], errors)


def _choice(m: Members) -> Choice:
    factor = m.get("cFactor", 0.5)
    return Choice(m["x"], m["c"], [Product([factor, count]) for count in m["corr"]])


def _modified_z(m: Members) -> Density:
    defaults = {"m": 91.2, "w": 2.5, "b": 0.0, "c": 2.0}
    given = {key: m[key] or value for key, value in defaults.items()}
    text = "exp(a*x + b*x*x)/(pow(x*x - m*m, c) + pow(w*m, c))"
    curve, weights = formula(text, x=m["x"], a=m["a"], **given), m["bernCoef"]
    if not weights:
        return Density(curve)
    last = formula(f"-s/{len(weights) + 1}", s=Sum(weights))
    shape = formula(
        f"1 + {len(weights) + 1}*p", p=bernstein_sum(_across(m["x"]), [last, *weights[::-1]])
    )
    return Density(Product([curve, shape]))


def _from_z(m: Members) -> Ref:
    return formula("x - m", x=m["x"], m=m["m"] or 91.2) if m["offset"] else m["x"]


def _two(kind: str, key: str) -> Entry:
    """A mixture of two curves, of which a power law may start at the Z mass."""

    def entry(m: Members) -> Mixture:
        first = _from_z(m) if kind == "power_law" else m["x"]
        curves = [Curve(kind, first, {key: m["a1"]}), Curve(kind, m["x"], {key: m["a2"]})]
        return Mixture(curves, [m["f"]], False)

    return entry


def _step_bernstein(m: Members) -> Density:
    t = formula("(u - s)/(1 - s)", u=_across(m["_x"]), s=m["_stepThresh"])
    return Density(formula("where(t < 0, 0, p)", t=t, p=bernstein_sum(t, m["_coefList"])))


def _smeared_step_bernstein(m: Members) -> Density:
    """A Bernstein polynomial from the step a to b = 1.1 × the range's end, times a Gaussian.

    With t = (v − a)/(b − a), the moments Mₖ = ∫tᵏ·N(t | c, s)dt over [0, 1] obey
    Mₖ = c·Mₖ₋₁ + (k − 1)·s²·Mₖ₋₂ + s²·(N(0) for k = 1, less N(1)).
    """
    x, a, coefficients = m["_x"], m["_stepVal"], m["_coefList"]
    if not 0 < len(coefficients) <= 6:
        raise InputError("It takes 1 to 6 coefficients.")
    length = formula("b - a", a=a, b=1.1 * range_of(x)[1])
    c = formula("(x - (a + m))/w", x=x, a=a, m=m["_mean"], w=length)
    s = formula("s/w", s=m["_sigma"], w=length)
    peak = f"s*exp(-pow((c - t)/s, 2)/2)/{math.sqrt(2 * math.pi)!r}"
    low, high = (formula(peak, c=c, s=s, t=t) for t in (0.0, 1.0))
    moments = [formula("(erf((1 - c)/(s*sqrt(2))) + erf(c/(s*sqrt(2))))/2", c=c, s=s)]
    for k in range(1, len(coefficients)):
        inner = low if k == 1 else formula(f"{k - 1}*s*s*m", s=s, m=moments[-2])
        moments.append(formula("c*m + inner - high", c=c, m=moments[-1], inner=inner, high=high))
    n = len(coefficients) - 1
    weights = [
        Sum(
            [
                Product([(-1) ** (k - i) * math.comb(n, k) * math.comb(k, i), coefficients[i]])
                for i in range(k + 1)
            ]
        )
        for k in range(n + 1)
    ]
    return Density(Sum([Product(pair) for pair in zip(weights, moments, strict=True)]))


def _masked_simultaneous(m: Members) -> Joint:
    """A channel whose mask is set is left out."""
    whole = _simultaneous(m)
    masked = {
        mask.name.removeprefix("mask_")
        for mask in m.get("_channelMasks", ())
        if mask.node.value > 0
    }
    pdfs = {label: pdf for label, pdf in whole.pdfs.items() if label not in masked}
    return Joint([whole._replace(pdfs=pdfs), *m.get("_extraConstraints", ())])


def _ratio(text: str, second: Mapping[str, str], first: Mapping[str, str] = {}) -> Entry:
    """A formula over itself with other members, as in the alpha method."""
    return density(f"({substitute(text, first)})/({substitute(text, second)})")


def _with_a(text: str) -> Entry:
    return _ratio(text, {name: f"{name}a" for name in names_in(text) if name != "x"})


def _numbered(text: str) -> Entry:
    second, first = ({name: f"{name}{k}" for name in names_in(text) if name != "x"} for k in (1, 0))
    return _ratio(text, second, first)


_OVER_ENERGY = "(x/13000)"  # fixed in Combine's source
_TURN_ON = "*(1 + erf((x - offset)/max(width, 0.01)))"
_ERF_EXP, _ERF_POW = f"exp(c*x){_TURN_ON}", f"pow({_OVER_ENERGY}, c){_TURN_ON}"
_ERF_POW2 = f"pow({_OVER_ENERGY}, -c0 - c1*log{_OVER_ENERGY}){_TURN_ON}"
_ERF_POW_EXP = f"exp(-c1*pow(log{_OVER_ENERGY}, 2) - c0*{_OVER_ENERGY}){_TURN_ON}"
_GAUSS_EXP = "exp(c*x) + exp(-pow((x - mean)/max(sigma, 0.01), 2)/2)"
_EXP_N, _EXP_TAIL = "exp(c*x + n/x)", "exp(-x/(s + a*x))"


COMBINE: dict[str, Entry] = {
    "RooMultiPdf": _choice,
    "RooParametricHist": _parametric_histogram,
    "RooParametricHist2D": _parametric_histogram_2d,
    "RooParametricShapeBinPdf": lambda m: InBins(m["mypdf"]),
    "RooSpline1D": _spline,
    "FastVerticalInterpHistPdf2": _morphed_pdf,
    "CMSHistFunc": _morphed_function,
    "CMSHistErrorPropagator": _error_propagator,
    "ProcessNormalization": _process_normalisation,
    "AsymPow": _asymmetric_power,
    "RooSimultaneousOpt": _masked_simultaneous,
    "SimpleGaussianConstraint": GAUSSIAN,
    "RooCB": curve_entry(
        "crystal_ball",
        "x",
        mean="mean",
        sigma="sin(theta)*alpha + cos(theta)*width",
        signed_alpha="cos(theta)*alpha - sin(theta)*width",
        n="n",
    ),
    "RooDoubleCB": _double_crystal_ball,
    "RooDoubleCBFast": _double_crystal_ball,
    "RooDoubleCrystalBall": _double_crystal_ball,
    "RooBernsteinFast": in_range("bernstein", 1.0),
    "RooStepBernstein": _step_bernstein,
    "RooGaussStepBernstein": _smeared_step_bernstein,
    "RooPower": curve_entry("power_law", "x", power="c"),
    "RooPowerLaw": curve_entry("power_law", "x", power="power"),
    "RooPowerFunction": function("pow(x, r)"),
    "RooPowPdf": curve_entry("power_law", "x", power="p0"),
    "RooPowerLawPdf": lambda m: Curve("power_law", _from_z(m), {"power": m["a1"]}),
    "RooExpPdf": curve_entry("exponential", "x", slope="a1"),
    "RooSumTwoExpPdf": _two("exponential", "slope"),
    "RooSumTwoPowerLawPdf": _two("power_law", "power"),
    "RooModZPdf": _modified_z,
    "GaussExp": density(
        "where(x - p0 < p2*p1, exp(-pow((x - p0)/p1, 2)/2), exp(p2*(p2/2 - (x - p0)/p1)))"
    ),
    "RooFermi": density("1/(1 + exp((cutOff - x)/beta))"),
    "RooRelBW": density(
        "pow(x*x, n)/(pow(x*x - mean*mean, 2) + pow(x/mean, 4*n)*pow(mean*width, 2))"
    ),
    "RooBWRunPdf": density("x*x/(pow(x*x - mean*mean, 2) + pow(x*x*width/mean, 2))"),
    "RooLevelledExp": density(
        "exp(-abs(x - m)/(cos(theta)*sigma - sin(theta)*alpha"
        " + (sin(theta)*sigma + cos(theta)*alpha)*abs(x - m)))"
    ),
    "RooErfPdf": density("1 + onOff*erf((x - turnOn)/width)"),
    "RooErfExpPdf": density(_ERF_EXP),
    "RooErfPowPdf": density(_ERF_POW),
    "RooErfPow2Pdf": density(_ERF_POW2),
    "RooErfPowExpPdf": density(_ERF_POW_EXP),
    "RooAlpha": _with_a(_ERF_EXP),
    "RooAlphaExp": curve_entry("exponential", "x", slope="c - ca"),
    "RooAlpha4ErfPowPdf": _with_a(_ERF_POW),
    "RooAlpha4ErfPow2Pdf": _with_a(_ERF_POW2),
    "RooAlpha4ErfPowExpPdf": _with_a(_ERF_POW_EXP),
    "RooAlpha4GausExpPdf": _with_a(_GAUSS_EXP),
    "RooAlpha4ExpNPdf": _numbered(_EXP_N),
    "RooAlpha4ExpTailPdf": _numbered(_EXP_TAIL),
    "RooPow2Pdf": density(f"pow({_OVER_ENERGY}, -p0 - p1*log{_OVER_ENERGY})"),
    "RooQCDPdf": density(
        f"pow(1 - {_OVER_ENERGY}, p0)/pow({_OVER_ENERGY}, p1 + p2*log{_OVER_ENERGY})"
    ),
    "RooPowerExpPdf": density("pow(x, power)*exp(c*x)"),
    "RooExpNPdf": density(_EXP_N),
    "RooExpTailPdf": density(_EXP_TAIL),
    "Roo2ExpPdf": density("exp(c0*x) + min(max(frac, 0), 1)*exp(c1*x)"),
    "RooGausExpPdf": density(_GAUSS_EXP),
}
