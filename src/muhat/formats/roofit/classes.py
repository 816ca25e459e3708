"""Each of RooFit's and HistFactory's classes as a node, from the names of its members.

An entry takes the object's members: nodes, lists of nodes, numbers and arrays.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import names_in
from muhat.formats.roofit.graph import (
    Category,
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
    Variable,
    formula,
    volumes,
)
from muhat.formats.root_formulas import positional
from muhat.formats.tformula import translate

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


def curve_entry(kind: str, x: str, **arguments: str) -> Entry:
    return lambda m: Curve(kind, m[x], {key: function(t)(m) for key, t in arguments.items()})


def _tformula(m: Members) -> Formula:
    arguments: list[Named] = m["_actualVars"]
    names = [argument.name for argument in arguments]
    text, remarks = translate(positional(m["_formExpr"], names, True), names)
    return Formula(text, dict(zip(names, arguments, strict=True)), remarks)


def range_of(x: Ref) -> tuple[float, float]:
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


def in_range(kind: str, *first: float) -> Entry:
    """A polynomial whose basis spans the observable's range."""

    def entry(m: Members) -> Curve:
        _whole_range(m, "_refRangeName")
        coefficients = [*first, *m["_coefList"]]
        return Curve(kind, m["_x"], {"coefficients": coefficients or [0.0]})

    return entry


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
    curve = curve_entry(
        "johnson", "_mass", mean="_mu", width="_lambda", gamma="_gamma", delta="_delta"
    )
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
    range_of(m["_x"])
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
    return Density(
        Spline(m["_x"], m["_lo"] + m["_binWidth"] * np.arange(len(values)), values, True)
    )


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
        effects: list[Any] = [
            (d / nominal, u / nominal, "pyhf") for d, u in zip(downs, ups, strict=True)
        ]
        return Product([nominal, Rates(parameters, effects)])
    return Morph(nominal, parameters, downs, ups, codes, True)


def _piecewise_interpolation(m: Members) -> Morph:
    codes = [2 if code == 3 else code for code in np.asarray(m["_interpCode"]).tolist()]
    sides = m["_paramSet"], m["_lowSet"], m["_highSet"]
    return Morph(m["_nominal"], *sides, codes, m["_positiveDefinite"])


def _simultaneous(m: Members) -> Simultaneous:
    return Simultaneous(
        m["_indexCat"], dict(zip(m.names("_pdfProxyList"), m["_pdfProxyList"], strict=True))
    )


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


GAUSSIAN = curve_entry("gaussian", "x", mean="mean", sigma="sigma")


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
    "RooGaussian": GAUSSIAN,
    "RooBifurGauss": curve_entry(
        "bifurcated_gaussian", "x", mean="mean", sigma="sigmaL", sigma_high="sigmaR"
    ),
    "RooCBShape": curve_entry(
        "crystal_ball", "m", mean="m0", sigma="sigma", signed_alpha="alpha", n="n"
    ),
    "RooCrystalBall": _crystal_ball,
    "RooBreitWigner": curve_entry("breit_wigner", "x", mean="mean", width="abs(width)"),
    "RooVoigtian": curve_entry("voigt", "x", mean="mean", sigma="abs(sigma)", width="abs(width)"),
    "RooJohnson": _johnson,
    "RooLandau": curve_entry("landau", "x", mean="mean", width="sigma"),
    "RooArgusBG": curve_entry("argus", "m", endpoint="m0", curvature="c", power="p"),
    "RooExponential": lambda m: curve_entry(
        "exponential", "x", slope="-c" if m.get("_negateCoefficient") else "c"
    )(m),
    "RooUniform": lambda m: Curve("uniform", m["x"], {}),
    "RooPolynomial": _polynomial_pdf,
    "RooChebychev": in_range("chebyshev"),
    "RooBernstein": in_range("bernstein"),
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
            "where(abs(t) < 1e-7, exp(-z*z/2), "
            "where(z*t < 1 - 1e-7, exp(-pow(log(1 - z*t)/w, 2)/2 - w*w/2), 0))",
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
