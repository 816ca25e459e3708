"""Adding and averaging asymmetric errors (R. Barlow, physics/0306138 and physics/0406120)."""

import math
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, located, require_choice
from muhat.core.result import Result, Table, number
from muhat.exact.arguments import require_number
from muhat.exact.bisection import last_true

MAX_SIZE = 1e60
MAX_TERMS = 10_000
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?"
_WRITTEN = re.compile(
    rf"\s*([+-]?{_NUMBER})\s*(?:(?:±|\+/?-)\s*({_NUMBER})|([+-]{_NUMBER})\s*/?\s*([+-]{_NUMBER}))\s*"
)


class Asymmetric(NamedTuple):
    """centre + plus at θ = +1, and centre − minus at θ = −1. Either error may be negative."""

    centre: float
    minus: float
    plus: float

    def __str__(self) -> str:
        return f"{number(self.centre, 8)} {self.plus:+.5g} {-self.minus:+.5g}"


Written = str | Sequence[float]


def parse(written: Written) -> Asymmetric:
    """Read "10 +2 -1", "10 +2 +3", "10 +- 1" or the numbers (centre, minus, plus)."""
    numbers = _numbers_in(written) if isinstance(written, str) else written
    if np.ndim(numbers) != 1 or len(numbers) != 3:
        raise InputError(f"Expected '10 +2 -1' or (centre, minus, plus), not {written!r}.")
    with located(repr(written)):
        for name, value in zip(Asymmetric._fields, numbers, strict=True):
            require_number(name, value, -MAX_SIZE, MAX_SIZE)
    return Asymmetric(*map(float, numbers))


def _numbers_in(text: str) -> tuple[float, ...]:
    match = _WRITTEN.fullmatch(text.replace("−", "-"))
    if not match:
        return ()
    centre, symmetric, first, second = match.groups()
    if symmetric:
        return float(centre), float(symmetric), float(symmetric)
    up, down = (second, first) if (first[0], second[0]) == ("-", "+") else (first, second)
    return float(centre), -float(down), float(up)


class Cumulants(NamedTuple):
    """The mean, the variance and the third central moment, which all add in a sum."""

    mean: float
    variance: float
    third: float


class _Bend(NamedTuple):
    """A shift a·θ + d·g(θ), with a = (plus + minus)/2, d = (plus − minus)/2 and θ ~ N(0, 1)."""

    moments: Cumulants  # of g
    coupling: float  # cov(θ², g)


_HALF_NORMAL = math.sqrt(2 / math.pi)
_BENDS = {
    "linear": _Bend(
        Cumulants(_HALF_NORMAL, 1 - 2 / math.pi, _HALF_NORMAL * (4 / math.pi - 1)), _HALF_NORMAL
    ),  # g = |θ|
    "quadratic": _Bend(Cumulants(1, 2, 8), 2),  # g = θ²
}


def moments(value: Asymmetric, scheme: str) -> Cumulants:
    g, coupling = _BENDS[scheme]
    a, d = (value.plus + value.minus) / 2, (value.plus - value.minus) / 2
    return Cumulants(
        mean=value.centre + d * g.mean,
        variance=a**2 + d**2 * g.variance,
        third=3 * coupling * a**2 * d + d**3 * g.third,
    )


def with_moments(target: Cumulants, scheme: str) -> Asymmetric:
    """The least asymmetric errors that have these moments.

    At fixed variance the third moment is a cubic in d, solved here on its rising branch.
    """
    if target.variance == 0:
        return Asymmetric(target.mean, 0.0, 0.0)
    g, coupling = _BENDS[scheme]
    turning = math.sqrt(coupling * target.variance / (3 * coupling * g.variance - g.third))
    share = target.third / (2 * coupling * target.variance * turning)
    d = 2 * turning * math.sin(math.asin(min(max(share, -1), 1)) / 3)
    a = math.sqrt(max(target.variance - d**2 * g.variance, 0))
    return Asymmetric(target.mean - d * g.mean, a - d, a + d)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Combination(Result):
    """centre +plus −minus. Only an average has a `chi2`, and a `p_value` for its consistency."""

    centre: float
    minus: float
    plus: float
    chi2: float | None = None
    p_value: float | None = None

    def tables(self) -> list[Table]:
        row = (self.method, str(Asymmetric(self.centre, self.minus, self.plus)))
        if self.chi2 is None:
            return [Table("Sum", ("scheme", "result"), [row])]
        consistency = number(self.chi2, 3), number(self.p_value, 3)
        return [Table("Average", ("method", "result", "χ²", "p-value"), [(*row, *consistency)])]


def add_asymmetric(terms: Sequence[Written], *, scheme: str = "linear") -> Combination:
    """The sum of independent quantities, by adding their first three moments."""
    require_choice("scheme", scheme, _BENDS)
    total = np.sum([moments(term, scheme) for term in _parse_several(terms)], axis=0)
    return Combination(method=scheme, **with_moments(Cumulants(*total.tolist()), scheme)._asdict())


def _linear_variance(shift: Floats, minus: Floats, plus: Floats) -> Floats:
    return plus * minus + (plus - minus) * shift


def _linear_sigma(shift: Floats, minus: Floats, plus: Floats) -> Floats:
    return np.maximum((2 * plus * minus + (plus - minus) * shift) / (plus + minus), 0) ** 2


_VARIANCES = {"linear-variance": _linear_variance, "linear-sigma": _linear_sigma}


def average_asymmetric(
    measurements: Sequence[Written], *, method: str = "linear-variance"
) -> Combination:
    """Combine independent measurements of one quantity whose errors come from Δln L = ½.

    Each adds d²/V(d) to χ², with d = x − centre, where V or √V is linear in d.
    """
    require_choice("method", method, _VARIANCES)
    values = _parse_several(measurements)
    for value in values:
        if not (value.minus > 0 and value.plus > 0):
            raise InputError(f"{value}: A measurement needs one error upwards and one downwards.")
    centres, minus, plus = np.array(values).T
    origin, unit = min(values, key=lambda value: value.plus + value.minus).centre, plus.min()

    def chi2(x: float) -> float:
        """At origin + unit·x. It is infinite where a variance is not positive."""
        shifts = origin - centres + unit * x
        variances = _VARIANCES[method](shifts, minus, plus)
        return float(np.sum(shifts**2 / variances)) if (variances > 0).all() else math.inf

    best = _lowest(chi2, (centres - origin) / unit)
    least = chi2(best)
    below, above = (_distance_to_rise(chi2, best, side) * unit for side in (-1, 1))
    p_value = float(chdtrc(len(values) - 1, least))
    disagree = (f"The measurements disagree (p = {number(p_value, 2)}); do not trust the average.",)
    return Combination(
        method=method,
        centre=origin + unit * best,
        minus=below,
        plus=above,
        chi2=least,
        p_value=p_value,
        warnings=disagree if p_value < 0.01 else (),
    )


def _parse_several(values: Sequence[Written]) -> list[Asymmetric]:
    if isinstance(values, str) or not 2 <= len(values) <= MAX_TERMS:
        raise InputError(f"Give a list of 2 to {MAX_TERMS} values, such as '10 +2 -1' '4 +1 -3'.")
    return [parse(value) for value in values]


def _lowest(chi2: Callable[[float], float], centres: Floats) -> float:
    """The minimum lies between the centres. Scan first, because there can be several."""
    grid = np.unique([*np.linspace(centres.min(), centres.max(), 500), *centres])
    for _ in range(8):
        index = int(np.argmin([chi2(x) for x in grid]))
        best = float(grid[index])
        grid = np.append(
            np.linspace(grid[max(index - 1, 0)], best, 10, endpoint=False),
            np.linspace(best, grid[min(index + 1, len(grid) - 1)], 11),
        )
    if chi2(best) == math.inf:
        raise InferenceError("The measurements are too far apart for their errors to be averaged.")
    return best


def _distance_to_rise(chi2: Callable[[float], float], best: float, side: int) -> float:
    """How far from `best`, on one side, χ² has risen by 1."""
    level = chi2(best) + 1
    for reach in 2.0 ** np.arange(-20, 60):
        if chi2(best + side * reach) >= level:
            return float(last_true(np.vectorize(lambda x: chi2(best + side * x) < level), 0, reach))
    raise InferenceError("χ² never rises by 1 on one side. Use the method 'linear-variance'.")
