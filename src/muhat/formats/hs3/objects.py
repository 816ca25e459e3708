"""HS3's functions and distributions as nodes. Most are one of RooFit's classes with other keys."""

import math
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from muhat.core.errors import InputError
from muhat.core.formula import names_in
from muhat.formats.hs3.histfactory import histfactory_channel
from muhat.formats.roofit import graph
from muhat.formats.roofit.catalogue import CLASSES
from muhat.formats.roofit.classes import density
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.graph import Variable
from muhat.formats.tformula import translate

if TYPE_CHECKING:
    from muhat.formats.hs3.reader import Document

_SPELLED = {"TRUE": 1.0, "FALSE": 0.0, "PI": math.pi, "EULER": math.e}


class Fields:
    """An object's keys. Names become nodes, unless they are asked for `raw`.

    `members` gives the keys, or the values, of the members of the RooFit class that it stands for.
    """

    def __init__(
        self, document: "Document", raw: Mapping[str, Any], members: Mapping[str, Any] | None = None
    ) -> None:
        self.document, self.raw, self._members = document, raw, members or {}

    def __getitem__(self, member: str) -> Any:
        key = self._members.get(member, member)
        if not isinstance(key, str):
            return key(self) if callable(key) else key
        if (found := next((own for own in key.split("|") if own in self.raw), None)) is None:
            raise InputError(f"It needs the key {key.partition('|')[0]!r}.")
        return self.document.ref(self.raw[found])

    def get(self, member: str, default: Any = None) -> Any:
        key = self._members.get(member, member)
        known = not isinstance(key, str) or any(own in self.raw for own in key.split("|"))
        return self[member] if known else default

    def cache_bins(self, member: str) -> int | None:
        return None


def axes_of(axes: Any) -> dict[str, Variable]:
    found = {}
    for axis in axes:
        if "edges" in axis:
            edges = np.array(axis["edges"], dtype=float)
            if edges.ndim != 1 or len(edges) < 2 or not np.diff(edges).min() > 0:
                raise InputError(f"The edges of the axis {axis['name']!r} must rise.")
            found[axis["name"]] = Variable(edges[0], edges[0], edges[-1], bins=edges)
        else:
            low, high = (bound_of(axis, key) for key in ("min", "max"))
            found[axis["name"]] = Variable(0.0, low, high, bins=int(axis.get("nbins", 100)))
    return found


def bound_of(fields: Mapping[str, Any], key: str) -> float:
    value = fields.get(key)
    infinite = math.inf if key == "max" else -math.inf
    return infinite if value is None or abs(float(value)) >= 1e30 else float(value)


def binned(variables: Mapping[str, Variable], contents: Any) -> Data:
    data = Data(variables, None, np.array(contents, dtype=float).ravel())
    if (size := math.prod(len(data.edges(name)) - 1 for name in data.variables)) != len(
        data.counts
    ):
        raise InputError(f"It has {len(data.counts)} contents for {size} bins.")
    return data


def _expression(m: Fields) -> graph.Formula:
    """Unlike C++, HS3 has no division of whole numbers."""
    text = str(m.raw["expression"]).replace("===", "==").replace("!==", "!=")
    text, remarks = translate(text, m.document.names | _SPELLED.keys(), whole_numbers=False)
    arguments = {
        n: m.document.ref(n) if n in m.document.names else _SPELLED[n] for n in names_in(text)
    }
    return graph.Formula(text, arguments, remarks)


def _as(kind: str, **members: Any) -> Callable[[Fields], Any]:
    return lambda m: CLASSES[kind](Fields(m.document, m.raw, members))


def _flag(key: str, default: Any) -> Callable[[Fields], Any]:
    return lambda m: m.raw.get(key, default)


def _numbers(key: str) -> Callable[[Fields], Any]:
    return lambda m: np.array(m.raw[key], dtype=float)


def _listed(key: str) -> Callable[[Fields], Any]:
    return lambda m: value if isinstance(value := m.document.ref(m.raw[key]), list) else [value]


def _codes(m: Fields, default: int) -> list[int]:
    if "interpolations" in m.raw:
        raise InputError("Its interpolations are of a later version of HS3.")
    return [*map(int, m.raw.get("interpolationCodes", [default] * len(m.raw["vars"])))]


def _mixture(m: Fields) -> Any:
    pdfs, coefficients = m["summands"], m.get("coefficients", [])
    if index := m.document.choices.get(m.raw["name"]):
        return graph.Choice(m.document.ref(index), pdfs, [0.0] * len(pdfs))
    return graph.Mixture(
        pdfs, coefficients, bool(m.raw.get("extended", len(coefficients) in (0, len(pdfs))))
    )


def _crystal_ball(m: Fields) -> Any:
    """With only `alpha`, ROOT means one tail."""
    both = "alpha_R" in m.raw or "n_R" in m.raw or "doublesided" in m.raw["type"]
    keys = {
        f"{key}{side}_": f"{key}_{side}|{key}" for key in ("sigma", "alpha", "n") for side in "LR"
    }
    return _as("RooCrystalBall", x_="m", x0_="m0", **keys | ({} if both else {"alphaR_": None}))(m)


def _histogram(m: Fields) -> graph.Steps:
    data = binned(axes_of(m.raw["data"]["axes"]), m.raw["data"]["contents"])
    return graph.Steps(
        m.document.ref([*data.variables]), [*map(data.edges, data.variables)], data.counts
    )


def _step(m: Fields) -> graph.Steps:
    """As in ROOT, the first axis runs fastest."""
    variables = (
        axes_of(m.raw["axes"])
        if "axes" in m.raw
        else {n: m.document.ref(n).node for n in m.raw["variables"]}
    )
    members = {
        "_dataSet": Data(variables, None, None),
        "_dataVars": m.document.ref([*variables]),
        "_paramSet": "parameters",
    }
    return _as("ParamHistFunc", **members)(m)


def _barlow_beeston(m: Fields) -> graph.Joint:
    pairs = zip(m["x"], m["expected"], strict=True)
    return graph.Joint([graph.Counting(tau, graph.Product([x, tau]), False) for x, tau in pairs])


def _covariance(m: Fields) -> Any:
    if "covariances" in m.raw:
        return np.array(m.raw["covariances"], dtype=float)
    errors = np.array(m.raw["standard_deviations"], dtype=float)
    return np.outer(errors, errors) * np.array(m.raw["correlations"], dtype=float)


def _spline(m: Fields) -> graph.Spline:
    members = {
        "xvar_": "x",
        "x_": _numbers("x0"),
        "y_": _numbers("y0"),
        "type_": lambda _: "CSPLINE",
    }
    spline: graph.Spline = _as("RooSpline1D", **members)(m)
    if m.raw.get("interpolation", "poly3") != "poly3" or m.raw.get("logx") or m.raw.get("logy"):
        raise InputError("Only a plain cubic spline is supported.")
    return spline


def _from_zero(kind: str) -> Callable[[Fields], Any]:
    return _as(kind, _x="x", _coefList="coefficients", _lowestOrder=0)


_WEIGHTED = {"_funcList": "samples", "_coefList": "coefficients"}
_GAUSSIAN = _as("RooGaussian", mean="mean|mu")
_ARGUS = _as("RooArgusBG", m="mass", m0="resonance", c="slope", p="power")
_RESOLUTION = _as("RooGaussModel", msf=1.0, ssf=1.0)
_EXTENDED = _as(
    "RooExtendPdf", _pdf="dist|distribution|pdf", _n="rate|norm", _rangeName=_flag("range", "")
)

TYPES: dict[str, Callable[[Fields], Any]] = {
    "sum": lambda m: graph.Sum(m["summands"]),
    "product": lambda m: graph.Product(m["factors"]),
    "polynomial": _from_zero("RooPolyVar"),
    "generic_function": _expression,
    "generic": _expression,
    "weighted_sum": _as("RooRealSumFunc", **_WEIGHTED),
    "histogram": _histogram,
    "step": _step,
    "spline": _spline,
    "binwidth": _as(
        "RooBinWidthFunction", _histFunc="histogram",
        _divideByBinWidth=_flag("divideByBinWidth", True),
    ),
    "binvolume": _as("RooBinWidthFunction", _histFunc="histogram", _divideByBinWidth=False),
    "inverse_binvolume": _as("RooBinWidthFunction", _histFunc="histogram", _divideByBinWidth=True),
    "interpolation0d": _as(
        "RooStats::HistFactory::FlexibleInterpVar", _paramList="vars", _nominal="nom",
        _low=_numbers("low"), _high=_numbers("high"), _interpCode=lambda m: _codes(m, 0),
    ),
    "interpolation": _as(
        "PiecewiseInterpolation", _paramSet="vars", _nominal="nom", _lowSet="low", _highSet="high",
        _interpCode=lambda m: _codes(m, 0), _positiveDefinite=_flag("positiveDefinite", False),
    ),
    "gauss_model_function": _RESOLUTION,
    "gauss_resolution_model": _RESOLUTION,
    "truth_model_function": _as("RooTruthModel"),
    "delta_resolution_model": _as("RooTruthModel"),
    "gaussian_dist": _GAUSSIAN,
    "normal_dist": _GAUSSIAN,
    "bifurkated_gaussian_dist": _as("RooBifurGauss"),
    "generalized_normal_dist": density("exp(-pow(abs(x - mean)/alpha, beta))"),
    "lognormal_dist": _as("RooLognormal", m0="mu", k="sigma", _useStandardParametrization=True),
    "crystalball_dist": _crystal_ball,
    "crystalball_doublesided_dist": _crystal_ball,
    "landau_dist": _as("RooLandau"),
    "gamma_dist": _as("RooGamma"),
    "argus_dist": _ARGUS,
    "exponential_dist": _as("RooExponential", _negateCoefficient=True),
    "uniform_dist": _as("RooUniform", x=_listed("x")),
    "polynomial_dist": _from_zero("RooPolynomial"),
    "legacy_exp_poly_dist": _from_zero("RooLegacyExpPoly"),
    "chebychev_dist": _as("RooChebychev", _x="x", _coefList="coefficients"),
    "bernstein_poly_dist": _as("RooBernstein", _x="x", _coefList="coefficients"),
    "power_sum_dist": _as("RooPowerSum", _x="x", _coefList="coefficients", _expList="exponents"),
    "poisson_dist": _as("RooPoisson", _noRounding=lambda m: not m.raw.get("integer", False)),
    "barlow_beeston_lite_poisson_constraint_dist": _barlow_beeston,
    "multivariate_normal_dist": _as("RooMultiVarGaussian", _x="x", _mu="mean", _cov=_covariance),
    "generic_dist": lambda m: graph.Density(_expression(m)),
    "density_function_dist": density("function"),
    "log_density_function_dist": density("exp(function)"),
    "histogram_dist": lambda m: graph.Histogram(_histogram(m)),
    "histfactory_dist": histfactory_channel,
    "mixture_dist": _mixture,
    "mixture_model": _mixture,
    "mixture_resolution_model": _mixture,
    "product_dist": lambda m: graph.Joint(m["factors"]),
    "weighted_sum_dist": _as("RooRealSumPdf", _extended=_flag("extended", False), **_WEIGHTED),
    "efficiency_product_pdf_dist": _as("RooEffProd", _pdf="pdf", _eff="eff"),
    "rate_extended_dist": _EXTENDED,
    "extend_pdf": _EXTENDED,
    "rate_density_dist": lambda m: graph.Density(m["density"], True),
    "bincounts_extended_dist": lambda m: graph.InBins(_EXTENDED(m)),
    "bincounts_density_dist": lambda m: graph.InBins(graph.Density(m["density"], True)),
    "binsampling_dist": _as("RooBinSamplingPdf", _pdf="pdf"),
    "decay_dist": _as(
        "RooDecay", _t="t", _tau="tau", _model="resolutionModel", _type=_flag("decayType", 0)
    ),
    "fft_conv_pdf": _as(
        "RooFFTConvPdf", _x="conv_var", _xprime="conv_func", _pdf1="pdf1", _pdf2="pdf2",
        _bufFrac=_flag("bufferFraction", 0.1), _bufStrat=0,
    ),
}  # fmt: skip
