"""Each of RooFit's and Combine's classes as a node, from the names of its members.

An entry takes the object's members: nodes, lists of nodes, numbers and arrays.
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.core.formula import names_in, substitute
from muhat.formats.roofit.graph import (
    Category,
    Choice,
    Convolution,
    Counting,
    Curve,
    Density,
    Efficient,
    Extended,
    Formula,
    Histogram,
    InBins,
    Joint,
    Mixture,
    Morph,
    MultiGaussian,
    Named,
    NoResolution,
    Pieces,
    Product,
    Rates,
    Ref,
    Simultaneous,
    Spline,
    Steps,
    Sum,
    Template,
    Templates,
    Variable,
    formula,
    volumes,
)  # fmt: skip
from muhat.formats.root_formulas import positional
from muhat.formats.tformula import translate
from muhat.model.description import HistoSys, Sample

Members = Any  # read by name, with [] and get
Entry = Callable[[Members], Any]


def function(text: str) -> Entry:
    """A formula of the members."""
    names = names_in(text)
    if names == (text,):
        return lambda m: m[text]
    return lambda m: Formula(text, {name: m[name] for name in names})


def density(text: str) -> Entry:
    return lambda m: Density(function(text)(m))


def _curve(kind: str, x: str, **arguments: str) -> Entry:
    return lambda m: Curve(kind, m[x], {key: function(t)(m) for key, t in arguments.items()})


def _tformula(m: Members) -> Formula:
    arguments: list[Named] = m["_actualVars"]
    names = [argument.name for argument in arguments]
    text, remarks = translate(positional(m["_formExpr"], names, True), names)
    return Formula(text, dict(zip(names, arguments, strict=True)), remarks)


def _range(x: Ref) -> tuple[float, float]:
    if not (isinstance(x, Named) and isinstance(variable := x.node, Variable)):
        raise InputError("Its observable must be a plain variable.")
    return variable.lower, variable.upper


def _whole_range(m: Members, *members: str) -> None:
    for member in members:
        if name := m.get(member):
            raise InputError(
                f"It refers to the named range {getattr(name, 'name', name)!r}, which is not "
                "supported. Make it for the whole range."
            )


def _polynomial(x: Ref, coefficients: Sequence[Ref], lowest: int = 0) -> Ref:
    return Sum([formula(f"c*pow(x, {k + lowest})", c=c, x=x) for k, c in enumerate(coefficients)])


def _polynomial_pdf(m: Members) -> Any:
    x, coefficients, lowest = m["_x"], m["_coefList"], m["_lowestOrder"]
    if lowest == 0 and coefficients[:1] == [1.0]:
        coefficients, lowest = coefficients[1:], 1
    if not coefficients:
        return Curve("uniform", [x], {})
    if lowest == 1:
        return Curve("polynomial", x, {"coefficients": coefficients})
    return Density(Sum([float(lowest > 0), _polynomial(x, coefficients, lowest)]))


def _in_range(kind: str, *first: float) -> Entry:
    """A polynomial whose basis spans the observable's range."""

    def entry(m: Members) -> Curve:
        _whole_range(m, "_refRangeName")
        coefficients = [*first, *m["_coefList"]]
        return Curve(kind, m["_x"], {"coefficients": coefficients or [0.0]})

    return entry


def _bernstein(t: Ref, coefficients: Sequence[Ref]) -> Sum:
    n = len(coefficients) - 1
    return Sum(
        [
            formula(f"{math.comb(n, k)}*c*pow(t, {k})*pow(1 - t, {n - k})", c=c, t=t)
            for k, c in enumerate(coefficients)
        ]
    )


def _across(x: Ref) -> Formula:
    low, high = _range(x)
    return formula("(x - low)/width", x=x, low=low, width=high - low)


def _double_crystal_ball(m: Members) -> Curve:
    mean = Sum([m["mean"], m["xp"]]) if m.get("xp") else m["mean"]
    keys = {"sigma": "width", "alpha": "alpha1", "n": "n1", "alpha_high": "alpha2", "n_high": "n2"}
    return Curve("crystal_ball", m["x"], {"mean": mean} | {k: m[v] for k, v in keys.items()})


def _crystal_ball(m: Members) -> Curve:
    """With one tail, the sign of alpha chooses its side."""
    arguments = {"mean": m["x0_"], "sigma": m["sigmaL_"], "n": m["nL_"]}
    arguments |= {} if m["sigmaR_"] is m["sigmaL_"] else {"sigma_high": m["sigmaR_"]}
    if m.get("alphaR_") is None:
        return Curve("crystal_ball", m["x_"], arguments | {"signed_alpha": m["alphaL_"]})
    low, high = (formula("abs(a)", a=m[key]) for key in ("alphaL_", "alphaR_"))
    tails = {"alpha": low, "alpha_high": high, "n_high": m["nR_"]}
    return Curve("crystal_ball", m["x_"], arguments | tails)


def _johnson(m: Members) -> Any:
    curve = _curve("johnson", "_mass", mean="_mu", width="_lambda", gamma="_gamma", delta="_delta")
    if (threshold := m["_massThreshold"]) < -1e29:
        return curve(m)
    return Efficient(curve(m), formula("x >= t", x=m["_mass"], t=threshold))


def _lognormal(m: Members) -> Density:
    standard = m.get("_useStandardParametrization")
    return density(
        "exp(-pow((log(x) - m0)/k, 2)/2)/x" if standard else "exp(-pow(log(x/m0)/log(k), 2)/2)/x"
    )(m)


def _decay(m: Members) -> Convolution:
    sides = ("positive", "both", "negative")[m["_type"]]
    return Convolution(
        Curve("decay", m["_t"], {"lifetime": m["_tau"], "sides": sides}), m["_model"]
    )


def fft_grid(
    x: Variable, bins: int | None = None, buffer: float = 0.1, centre: float | None = None
) -> tuple[float, float, float]:
    """The ends of the grid on which RooFit convolves, and how far that shifts the result.

    It joins the ends after a buffer. It finds the resolution's zero by counting whole bins from the
    range's `centre`, which leaves up to two bins over.
    """
    bins = bins or max(len(x.edges) - 1, int(1024 / (1 + buffer)))
    width, extra = (x.upper - x.lower) / bins, int(bins * buffer / 2 + 0.5)
    low, high, count = x.lower - extra * width, x.upper + extra * width, bins + 2 * extra
    centre, step = (x.lower + x.upper) / 2 if centre is None else centre, (high - low) / count
    zero = int(-(high if high < 0 else low) / step) + int(count * centre / (high - low))
    return (
        low,
        high,
        (centre + zero * step - low - step / 2 + (high - low) / 2) % (high - low)
        - (high - low) / 2,
    )


def _fft_convolution(m: Members) -> Convolution:
    if m.get("_xprime") or m["_bufStrat"] or m.get("_shift1"):
        raise InputError(
            "Only the plain convolution, with the buffer strategy Extend, is supported."
        )
    _range(m["_x"])
    low, high, shift = fft_grid(m["_x"].node, m.cache_bins("_x"), m["_bufFrac"], m.get("_shift2"))
    return Convolution(m["_pdf1"], m["_pdf2"], (low, high), shift)


def _mixture(m: Members) -> Mixture:
    _whole_range(m, "_refCoefRangeName")
    pdfs, coefficients = m["_pdfList"], m["_coefList"]
    if m.get("_recursive"):
        coefficients = coefficients[: len(pdfs) - 1]
    return Mixture(pdfs, coefficients, len(coefficients) in (0, len(pdfs)))


def _joint(m: Members) -> Joint:
    pdfs = m["_pdfList"]
    sets = [(label, frozenset(n.name for n in names)) for label, names in m.get("_pdfNSetList", ())]
    conditions = [(label != "cset" and bool(names), names) for label, names in sets]
    return Joint(pdfs, conditions if len(conditions) == len(pdfs) else ())


def _extended(m: Members) -> Extended:
    _whole_range(m, "_rangeName")
    return Extended(m["_pdf"], m["_n"])


def _weighted_sum(m: Members) -> Sum:
    functions, coefficients = m["_funcList"], list(m["_coefList"])
    if len(coefficients) < len(functions):
        coefficients.append(formula("1 - s", s=Sum(coefficients.copy())))
    return Sum([Product(pair) for pair in zip(coefficients, functions, strict=True)])


def _recursive_fraction(m: Members) -> Product:
    first, *rest = m["_list"]
    return Product([first, *(formula("1 - f", f=fraction) for fraction in rest)])


def _spline(m: Members) -> Any:
    x, knots, values, kind = m["xvar_"], m["x_"], m["y_"], m["type_"]
    require_choice("kind of spline", kind, ("CSPLINE", "LINEAR", "AKIMA"))
    if len(knots) != len(values) or len(knots) < 2 or not np.diff(knots).min() > 0:
        raise InputError("It needs two or more rising knots, and a value for each.")
    if kind != "AKIMA":
        return Spline(x, knots, values, kind == "LINEAR")
    from scipy.interpolate import Akima1DInterpolator

    return Pieces(x, knots, Akima1DInterpolator(knots, values).c.T)


def _steps(m: Members, arguments: str) -> Steps:
    """The histogram has its own variables, which stand for the arguments in their order."""
    data = m["_dataHist"]
    names = m.names("_histObsList") if m.get("_histObsList") else [x.name for x in m[arguments]]
    by_name = dict(zip(names, m[arguments], strict=True))
    edges = [data.edges(name) for name in data.variables]
    return Steps([by_name[name] for name in data.variables], edges, data.counts)


def _interpolated(steps: Steps, order: int) -> Any:
    """RooFit's polynomials through the neighbouring centres, which are mirrored at the ends."""
    if len(steps.xs) > 1 or not 0 < order < 10:
        raise InputError("Interpolation is supported in one observable, up to order 9.")
    (x,), (edges,), values = steps.xs, steps.edges, np.asarray(steps.values)
    centres = (edges[1:] + edges[:-1]) / 2
    if order == 1 and len(values) > 1:
        return Spline(x, centres, values, True)
    places = np.concatenate([2 * edges[0] - centres[::-1], centres, 2 * edges[-1] - centres[::-1]])
    heights, lows = (
        np.concatenate([values[::-1], values, values[::-1]]),
        np.append(edges[0], centres),
    )
    rows = []
    for k, low in enumerate(lows):
        near = slice(first := len(values) + k - 1 - order // 2, first + order + 1)
        rows.append(np.linalg.solve(np.vander(places[near] - low), heights[near]))
    return Pieces(x, np.append(lows, edges[-1]), np.array(rows))


def _histogram_function(m: Members) -> Any:
    steps = _steps(m, "_depList")
    return _interpolated(steps, m["_intOrder"]) if m["_intOrder"] else steps


def _histogram_pdf(m: Members) -> Any:
    steps = _steps(m, "_pdfObsList")
    values = np.maximum(np.asarray(steps.values), 0)
    if not m["_intOrder"]:
        return Histogram(steps._replace(values=values))
    curve = _interpolated(steps._replace(values=values / volumes(steps.edges)), m["_intOrder"])
    return Density(curve if isinstance(curve, Spline) else formula("max(f, 0)", f=curve))


def _kernel_estimate(m: Members) -> Density:
    values = m["_lookupTable"]
    return Density(Spline(m["_x"], np.linspace(m["_lo"], m["_hi"], len(values)), values, True))


def _bin_parameters(m: Members) -> Steps:
    """They are listed with the first axis fastest."""
    data, xs, parameters = m["_dataSet"], m["_dataVars"], m["_paramSet"]
    edges = [data.edges(name) for name in data.variables]
    order = np.arange(len(parameters)).reshape([len(e) - 1 for e in edges], order="F")
    return Steps(xs, edges, [parameters[k] for k in order.ravel().tolist()])


def _bin_width(m: Members) -> Steps:
    steps = m["_histFunc"].node
    sizes = volumes(steps.edges)
    return Steps(steps.xs, steps.edges, 1 / sizes if m["_divideByBinWidth"] else sizes)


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


def _step_function(m: Members) -> Histogram:
    """Its last bin takes what the others leave."""
    edges = m["_limits"][: m["_nBins"] + 1]
    widths = np.diff(edges).tolist()
    shares = [Product(pair) for pair in zip(m["_coefList"], widths[:-1], strict=True)]
    last = formula("where(s < 1, 1 - s, least)", s=Sum(shares.copy()), least=1e-6 * widths[-1])
    return Histogram(Steps([m["_x"]], [edges], [*shares, last]), normalised=True)


def _flexible_interpolation(m: Members) -> Any:
    """Its code 4 is the code 5 of PiecewiseInterpolation, and its 3 is 2."""
    parameters, nominal = m["_paramList"], m["_nominal"]
    downs, ups = np.asarray(m["_low"]).tolist(), np.asarray(m["_high"]).tolist()
    codes = [{3: 2, 4: 5}.get(code, code) for code in np.asarray(m["_interpCode"]).tolist()]
    if m.get("_interpBoundary", 1.0) != 1:
        raise InputError("Only an interpolation boundary of 1 is supported.")
    if set(codes) <= {5} and nominal > 0:
        effects = [(d / nominal, u / nominal, "pyhf") for d, u in zip(downs, ups, strict=True)]
        return Product([nominal, Rates(parameters, effects)])
    return Morph(nominal, parameters, downs, ups, codes, True)


def _piecewise_interpolation(m: Members) -> Morph:
    codes = [2 if code == 3 else code for code in np.asarray(m["_interpCode"]).tolist()]
    sides = m["_paramSet"], m["_lowSet"], m["_highSet"]
    return Morph(m["_nominal"], *sides, codes, m["_positiveDefinite"])


def _process_normalisation(m: Members) -> Product:
    logarithms = [(-k, k) for k in m["logKappa_"].tolist()] + m["logAsymmKappa_"]
    effects = [(math.exp(down), math.exp(up), "combine") for down, up in logarithms]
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
    """It stores the sum and the difference of each pair of shifts, of the density or its logarithm."""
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
        f"1 + {len(weights) + 1}*p", p=_bernstein(_across(m["x"]), [last, *weights[::-1]])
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
    return Density(formula("where(t < 0, 0, p)", t=t, p=_bernstein(t, m["_coefList"])))


def _smeared_step_bernstein(m: Members) -> Density:
    """A Bernstein polynomial from the step a to b = 1.1 × the range's end, times a Gaussian.

    With t = (v − a)/(b − a), the moments Mₖ = ∫tᵏ·N(t | c, s)dt over [0, 1] obey
    Mₖ = c·Mₖ₋₁ + (k − 1)·s²·Mₖ₋₂ + s²·(N(0) for k = 1, less N(1)).
    """
    x, a, coefficients = m["_x"], m["_stepVal"], m["_coefList"]
    if not 0 < len(coefficients) <= 6:
        raise InputError("It takes 1 to 6 coefficients.")
    length = formula("b - a", a=a, b=1.1 * _range(x)[1])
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


def _simultaneous(m: Members) -> Simultaneous:
    return Simultaneous(
        m["_indexCat"], dict(zip(m.names("_pdfProxyList"), m["_pdfProxyList"], strict=True))
    )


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


def _variable(m: Members) -> Variable:
    binning = m["_binning"]
    if binning.kind not in ("RooUniformBinning", "RooBinning", "RooRangeBinning"):
        raise InputError(f"Its range is a {binning.kind}, which is not supported.")
    ends = (
        binning["_range"]
        if binning.kind == "RooRangeBinning"
        else (binning["_xlo"], binning["_xhi"])
    )
    # RooFit long took 1e30 for infinity.
    lower, upper = (float(end) if abs(end) < 1e30 else math.copysign(math.inf, end) for end in ends)
    bins: int | Floats = binning.get("_nbins", 1)
    if binning.kind == "RooBinning":
        inner = binning["_boundaries"]
        margin = 1e-10 * max(abs(lower), abs(upper))
        bins = np.concatenate(
            [[lower], inner[(inner > lower + margin) & (inner < upper - margin)], [upper]]
        )
    return Variable(m["_value"], lower, upper, "Constant" in m["_boolAttrib"], bins)


def _category(m: Members) -> Category:
    constant = "Constant" in m["_boolAttrib"]
    if (states := m.get("_stateNames")) is not None:
        return Category(dict(states), m["_currentIndex"], constant)
    labelled = {
        bytes(state["_label"].astype("u1"))
        .partition(b"\0")[0]
        .decode(errors="backslashreplace"): state["_value"]
        for state in m["_types"]
    }
    return Category(labelled, m["_value"]["_value"], constant)


def _ratio(text: str, second: Mapping[str, str], first: Mapping[str, str] = {}) -> Entry:
    """A formula over itself with other members, as in the alpha method."""
    return density(f"({substitute(text, first)})/({substitute(text, second)})")


def _with_a(text: str) -> Entry:
    return _ratio(text, {name: f"{name}a" for name in names_in(text) if name != "x"})


def _numbered(text: str) -> Entry:
    second, first = ({name: f"{name}{k}" for name in names_in(text) if name != "x"} for k in (1, 0))
    return _ratio(text, second, first)


_GAUSSIAN = _curve("gaussian", "x", mean="mean", sigma="sigma")
_OVER_ENERGY = "(x/13000)"  # fixed in Combine's source
_TURN_ON = "*(1 + erf((x - offset)/max(width, 0.01)))"
_ERF_EXP, _ERF_POW = f"exp(c*x){_TURN_ON}", f"pow({_OVER_ENERGY}, c){_TURN_ON}"
_ERF_POW2 = f"pow({_OVER_ENERGY}, -c0 - c1*log{_OVER_ENERGY}){_TURN_ON}"
_ERF_POW_EXP = f"exp(-c1*pow(log{_OVER_ENERGY}, 2) - c0*{_OVER_ENERGY}){_TURN_ON}"
_GAUSS_EXP = "exp(c*x) + exp(-pow((x - mean)/max(sigma, 0.01), 2)/2)"
_EXP_N, _EXP_TAIL = "exp(c*x + n/x)", "exp(-x/(s + a*x))"

ROOFIT: dict[str, Entry] = {
    "RooRealVar": _variable,
    "RooConstVar": lambda m: float(m["_value"]),
    "RooCategory": _category,
    "RooFormulaVar": _tformula,
    "RooAddition": lambda m: Sum(m["_set"]),
    "RooProduct": lambda m: Product(m["_compRSet"] + m["_compCSet"]),
    "RooPolyVar": lambda m: _polynomial(m["_x"], m["_coefList"], m["_lowestOrder"]),
    "RooLinearVar": function("_slope*_var + _offset"),
    "RooRatio": function("_numerator/_denominator"),
    "RooRecursiveFraction": _recursive_fraction,
    "RooRealSumFunc": _weighted_sum,
    "RooHistFunc": _histogram_function,
    "RooGenericPdf": lambda m: Density(_tformula(m)),
    "RooWrapperPdf": density("_func"),
    "RooRealSumPdf": lambda m: Density(_weighted_sum(m), m["_extended"]),
    "RooAddPdf": _mixture,
    "RooProdPdf": _joint,
    "RooExtendPdf": _extended,
    "RooEffProd": lambda m: Efficient(m["_pdf"], m["_eff"]),
    "RooSimultaneous": _simultaneous,
    "RooHistPdf": _histogram_pdf,
    "RooKeysPdf": _kernel_estimate,
    "RooParametricStepFunction": _step_function,
    "RooBinSamplingPdf": lambda m: InBins(m["_pdf"]),
    "RooGaussian": _GAUSSIAN,
    "RooBifurGauss": _curve(
        "bifurcated_gaussian", "x", mean="mean", sigma="sigmaL", sigma_high="sigmaR"
    ),
    "RooCBShape": _curve(
        "crystal_ball", "m", mean="m0", sigma="sigma", signed_alpha="alpha", n="n"
    ),
    "RooCrystalBall": _crystal_ball,
    "RooBreitWigner": _curve("breit_wigner", "x", mean="mean", width="abs(width)"),
    "RooVoigtian": _curve("voigt", "x", mean="mean", sigma="abs(sigma)", width="abs(width)"),
    "RooJohnson": _johnson,
    "RooLandau": _curve("landau", "x", mean="mean", width="sigma"),
    "RooArgusBG": _curve("argus", "m", endpoint="m0", curvature="c", power="p"),
    "RooExponential": lambda m: _curve(
        "exponential", "x", slope="-c" if m.get("_negateCoefficient") else "c"
    )(m),
    "RooUniform": lambda m: Curve("uniform", m["x"], {}),
    "RooPolynomial": _polynomial_pdf,
    "RooChebychev": _in_range("chebyshev"),
    "RooBernstein": _in_range("bernstein"),
    "RooPowerSum": lambda m: Density(
        Sum(
            [
                formula("c*pow(x, p)", c=c, x=m["_x"], p=p)
                for c, p in zip(m["_coefList"], m["_expList"], strict=True)
            ]
        )
    ),
    "RooLegacyExpPoly": lambda m: Density(
        formula("exp(p)", p=_polynomial(m["_x"], m["_coefList"], m["_lowestOrder"]))
    ),
    "RooLognormal": _lognormal,
    "RooGamma": lambda m: Curve("gamma", m["x"], {key: m[key] for key in ("gamma", "beta", "mu")}),
    "RooChiSquarePdf": density("pow(_x, _ndof/2 - 1)*exp(-_x/2)"),
    "RooDstD0BG": density(
        "where(dm > dm0, max((1 - exp((dm0 - dm)/C))*pow(dm/dm0, A) + B*(dm/dm0 - 1), 0), 0)"
    ),
    "RooGaussExpTails": density(
        "where(_x - _x0 < -_kL*_sigma, exp(_kL*(_kL/2 + (_x - _x0)/_sigma)), where(_x - _x0 > "
        "_kH*_sigma, exp(_kH*(_kH/2 - (_x - _x0)/_sigma)), exp(-pow((_x - _x0)/_sigma, 2)/2)))"
    ),
    "RooNovosibirsk": lambda m: Density(
        formula(
            "where(abs(t) < 1e-7, exp(-z*z/2), where(z*t < 1 - 1e-7, exp(-pow(log(1 - z*t)/w, 2)/2 - w*w/2), 0))",
            z=function("(x - peak)/width")(m),
            t=m["tail"],
            w=formula("log(u + sqrt(1 + u*u))/sqrt(log(4))", u=function("tail*sqrt(log(4))")(m)),
        )
    ),
    "RooPoisson": lambda m: Counting(m["x"], m["mean"], not m["_noRounding"]),
    "RooMultiVarGaussian": lambda m: MultiGaussian(m["_x"], m["_mu"], m["_cov"]),
    "RooDecay": _decay,
    "RooGaussModel": lambda m: Curve(
        "gaussian",
        m["x"],
        {"mean": Product([m["mean"], m["msf"]]), "sigma": Product([m["sigma"], m["ssf"]])},
    ),
    "RooTruthModel": lambda m: NoResolution(m["x"]),
    "RooAddModel": _mixture,
    "RooFFTConvPdf": _fft_convolution,
    "RooNumConvPdf": lambda m: Convolution(m["_origPdf"], m["_origModel"]),
}

HISTFACTORY: dict[str, Entry] = {
    "PiecewiseInterpolation": _piecewise_interpolation,
    "RooStats::HistFactory::FlexibleInterpVar": _flexible_interpolation,
    "ParamHistFunc": _bin_parameters,
    "RooBinWidthFunction": _bin_width,
}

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
    "SimpleGaussianConstraint": _GAUSSIAN,
    "RooCB": _curve(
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
    "RooBernsteinFast": _in_range("bernstein", 1.0),
    "RooStepBernstein": _step_bernstein,
    "RooGaussStepBernstein": _smeared_step_bernstein,
    "RooPower": _curve("power_law", "x", power="c"),
    "RooPowerLaw": _curve("power_law", "x", power="power"),
    "RooPowerFunction": _curve("power_law", "x", power="r"),
    "RooPowPdf": _curve("power_law", "x", power="p0"),
    "RooPowerLawPdf": lambda m: Curve("power_law", _from_z(m), {"power": m["a1"]}),
    "RooExpPdf": _curve("exponential", "x", slope="a1"),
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
        "exp(-abs(x - m)/(cos(theta)*sigma - sin(theta)*alpha + (sin(theta)*sigma + cos(theta)*alpha)*abs(x - m)))"
    ),
    "RooErfPdf": density("1 + onOff*erf((x - turnOn)/width)"),
    "RooErfExpPdf": density(_ERF_EXP),
    "RooErfPowPdf": density(_ERF_POW),
    "RooErfPow2Pdf": density(_ERF_POW2),
    "RooErfPowExpPdf": density(_ERF_POW_EXP),
    "RooAlpha": _with_a(_ERF_EXP),
    "RooAlphaExp": _curve("exponential", "x", slope="c - ca"),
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

CLASSES = ROOFIT | HISTFACTORY | COMBINE


def node_of(kind: str, members: Members, is_pdf: bool, supplied: Mapping[str, str]) -> Any:
    """`supplied` has the user's formulas of the members, by class."""
    if kind in supplied:
        known = members.arguments()
        text, remarks = translate(supplied[kind], known)
        own = Formula(text, {name: members[name] for name in names_in(text)}, remarks)
        return Density(own) if is_pdf else own
    if entry := CLASSES.get(re.sub(r"<\d+>$", "", kind)):
        return entry(members)
    raise InputError(
        f"The class {kind} is not supported. If it is one formula of its members "
        f"({', '.join(members.arguments()[:20]) or 'none'}), give that with "
        f"--class '{kind}=FORMULA', or classes={{'{kind}': FORMULA}}."
    )
