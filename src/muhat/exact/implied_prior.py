"""The prior on a yield that a unit Gaussian in θ implies under each interpolation scheme."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.integrate import simpson
from scipy.special import ndtri

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.parameters import Gaussian, Parameter
from muhat.core.result import Result, Table, number
from muhat.exact.barlow import Asymmetric, Cumulants, Written, parse
from muhat.model.description import SCHEMES, Channel, Description, NormSys, Sample, Scheme
from muhat.model.model import Model

MAX_FACTOR = 100
# Every scheme's joins (0, ±½ and ±1) fall between Simpson panels. The range holds the third
# moment of a log-normal with the largest factor.
_THETA = np.arange(-20 * 128, 20 * 128 + 1) / 128
_SHOWN = (np.abs(_THETA) <= 4) & (_THETA * 16 % 1 == 0)
_QUANTILES = 1_000_001
_MODE_WINDOW = 2000  # quantiles, so 0.2% of the probability


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ImpliedPrior(Result):
    """The yield is `curve` at each `theta`, and its prior is `density` at each of `yields`."""

    centre: float
    minus: float
    plus: float
    mean: float
    median: float
    mode: float
    sd: float
    skewness: float
    theta: Floats
    curve: Floats
    yields: Floats
    density: Floats

    def tables(self) -> list[Table]:
        decimals = 2 - math.floor(math.log10(self.sd))
        summary = (number(round(x, decimals), 12) for x in (self.mean, self.median, self.mode))
        shown = (-3, -1, 1, 3)
        curve = map(number, np.interp(shown, self.theta, self.curve))
        row = (self.method, *summary, number(self.sd, 3), f"{self.skewness:z.2f}", *curve)
        header = ("scheme", "mean", "median", "mode", "sd", "skew", *(f"θ={k:+d}" for k in shown))
        title = f"The prior implied by {Asymmetric(self.centre, self.minus, self.plus)}"
        return [Table(title, header, [row])]


def curve(value: Asymmetric, scheme: Scheme, theta: Floats) -> Floats:
    """The factor on the yield at each θ, from the engine that fits use."""
    rate = NormSys("theta", 1 - value.minus / value.centre, 1 + value.plus / value.centre, scheme)
    channel = Channel("bin", np.ones(1), (Sample("yield", np.ones(1), rates=(rate,)),))
    parameters = {"theta": Parameter(0.0, constraint=Gaussian())}
    model = Model(Description((channel,), parameters, pois=("theta",)))
    return np.array([model.expected({"theta": point})["bin"][0] for point in theta])


def asymmetric_prior(value: Written, *, scheme: Scheme = "pyhf") -> ImpliedPrior:
    """The distribution of a yield such as "10 +2 -1" when `scheme` interpolates its errors."""
    require_choice("interpolation scheme", scheme, SCHEMES)
    parsed = parse(value)
    _require_yield(parsed, scheme)
    yields = parsed.centre * curve(parsed, scheme, _THETA)
    mean, variance, third = _moments(yields)
    normal_quantiles = ndtri((np.arange(_QUANTILES) + 0.5) / _QUANTILES)
    quantiles = np.sort(np.interp(normal_quantiles, _THETA, yields))
    narrowest = np.argmin(quantiles[_MODE_WINDOW:] - quantiles[:-_MODE_WINDOW])
    counts, edges = np.histogram(quantiles, bins=200, range=(quantiles[500], quantiles[-501]))
    return ImpliedPrior(
        method=scheme,
        **parsed._asdict(),
        mean=mean,
        median=float(quantiles[_QUANTILES // 2]),
        mode=float(quantiles[narrowest + _MODE_WINDOW // 2]),
        sd=math.sqrt(variance),
        skewness=third / variance**1.5,
        theta=_THETA[_SHOWN],
        curve=yields[_SHOWN],
        yields=(edges[:-1] + edges[1:]) / 2,
        density=counts / np.diff(edges) / _QUANTILES,
    )


def _require_yield(value: Asymmetric, scheme: Scheme) -> None:
    centre, minus, plus = value
    if not centre >= 1e-60:
        raise InputError(f"{value}: The schemes scale a yield, so the centre must be positive.")
    if not 1e-9 <= max(abs(minus), abs(plus)) / centre < MAX_FACTOR:
        raise InputError(
            f"{value}: The larger error must be 1e-9 to {MAX_FACTOR} times the centre."
        )
    if scheme in ("pyhf", "combine") and min(centre - minus, centre + plus) < centre / MAX_FACTOR:
        raise InferenceError(
            f"The {scheme} scheme interpolates logarithms, so it cannot describe a variation to "
            "zero, or near it. Use linear, quadratic or bridge."
        )


def _moments(yields: Floats) -> Cumulants:
    weights = np.exp(-(_THETA**2) / 2) / math.sqrt(math.tau)
    mean = float(simpson(weights * yields, x=_THETA))
    variance, third = (float(simpson(weights * (yields - mean) ** k, x=_THETA)) for k in (2, 3))
    return Cumulants(mean, variance, third)
