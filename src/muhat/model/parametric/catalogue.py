"""The built-in shapes of one variable, before normalisation, as nodes of the graph."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_banded

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.expression import Node, Operand, call
from muhat.model.parametric.scaled import Scaled, summed
from muhat.model.parametric.steps import CRYSTAL_BALL, VOIGT, bin_number, normal_cdf, piece

Ends = tuple[float, float]
# A limit of an integral is a node, or a float that may be infinite.
Integral = Callable[[Operand, Operand], Scaled]

_ROOT_TWO_PI = math.sqrt(2 * math.pi)
# In widths from a peak: the edges of the first panels.
_GAUSSIAN_MARKS, _HEAVY_MARKS = (2.2, 4.5, 8.0), (1.0, 3.0, 10.0, 40.0, 200.0, 1500.0)
_GAUSSIAN_REACH = 38.0  # beyond this a Gaussian underflows
# So many widths down a peak's tail, rounding spoils the normalisation and fakes a better fit.
_DEEPEST_TAIL = 4e6


class ShapeCurve(NamedTuple):
    value: Scaled
    landmarks: Sequence[Operand] = ()  # between them it is smooth, and hides no peak
    integral: Integral | None = None  # in closed form
    support: tuple[Operand, Operand] = (-math.inf, math.inf)
    doubt: Operand = 0.0  # is not 0 if it may be negative


def _positive(node: Node) -> Node:
    return call("positive", node)


def _around(centre: Node, width: Node, marks: Sequence[float]) -> list[Operand]:
    return [centre, *(centre + width * (side * mark) for mark in marks for side in (-1, 1))]


def _width(mean: Node, width: Node, ends: Ends) -> Node:
    """The width, or NaN if it is not positive or the range lies hopelessly far down a tail."""
    room = _DEEPEST_TAIL * width
    if ends[0] > -math.inf:
        width = call("where", call("<", mean + room, ends[0]), 0.0, width)
    if ends[1] < math.inf:
        width = call("where", call("<", ends[1], mean - room), 0.0, width)
    return _positive(width)


def _mapped(limit: Operand, change: Callable[[Node], Node], like: Node) -> Operand:
    """A limit after a rising change of variable."""
    return limit if limit in (-math.inf, math.inf) else change(like.graph.node(limit))


def _normal_between(low: Operand, high: Operand, like: Node) -> Scaled:
    """Φ(high) − Φ(low), from whichever tail does not cancel."""
    if not isinstance(low, Node):
        return normal_cdf(high) if isinstance(high, Node) else Scaled.plain(like.graph.one)
    if not isinstance(high, Node):
        return normal_cdf(-low)
    mirrored = call("<", 0.0, low + high)
    inner, outer = call("where", mirrored, -low, high), call("where", mirrored, -high, low)
    return summed([normal_cdf(inner), normal_cdf(outer).times(-1.0)])


def gaussian(x: Node, ends: Ends, mean: Node, sigma: Node) -> ShapeCurve:
    sigma = _width(mean, sigma, ends)

    def standard(at: Node) -> Node:
        return (at - mean) * (1 / sigma)

    def integral(low: Operand, high: Operand) -> Scaled:
        between = _normal_between(_mapped(low, standard, x), _mapped(high, standard, x), x)
        return between.times(_ROOT_TWO_PI * sigma)

    z, reach = standard(x), _GAUSSIAN_REACH * sigma
    marks = _around(mean, sigma, _GAUSSIAN_MARKS)
    return ShapeCurve(Scaled.exp(z * z * -0.5), marks, integral, (mean - reach, mean + reach))


def bifurcated_gaussian(
    x: Node, ends: Ends, mean: Node, sigma: Node, sigma_high: Node
) -> ShapeCurve:
    below, above = _width(mean, sigma, ends), _width(mean, sigma_high, ends)
    z = (x - mean) * call("where", call("<", x, mean), 1 / below, 1 / above)
    marks = [mean + width * mark for width in (-below, above) for mark in (0, *_GAUSSIAN_MARKS)]
    support = mean - _GAUSSIAN_REACH * below, mean + _GAUSSIAN_REACH * above
    return ShapeCurve(Scaled.exp(z * z * -0.5), marks, None, support)


def crystal_ball(x: Node, ends: Ends, mean: Node, sigma: Node, **tails: Node) -> ShapeCurve:
    widths = [_width(mean, width, ends) for width in (sigma, tails.get("sigma_high", sigma))]
    low, marks, sides = call("<", x, mean), [mean], []
    z = (x - mean) * call("where", low, *(1 / width for width in widths))
    for sign, suffix, width in zip((-1, 1), ("", "_high"), widths, strict=True):
        if "n" + suffix not in tails:
            sides.append((x.graph.node(1e9), x.graph.one))
            marks += [mean + width * (sign * mark) for mark in _GAUSSIAN_MARKS]
            continue
        sides.append((alpha := _positive(tails["alpha" + suffix]), _positive(tails["n" + suffix])))
        marks += [mean + width * (sign * (alpha + mark)) for mark in (0, 2, 7, 25, 120, 800)]
    alpha, n = (call("where", low, *pair) for pair in zip(*sides, strict=True))
    return ShapeCurve(Scaled.exp(CRYSTAL_BALL.function(call("where", low, -z, z), alpha, n)), marks)


def breit_wigner(x: Node, ends: Ends, mean: Node, width: Node) -> ShapeCurve:
    half = 0.5 * _positive(width)
    z = (x - mean) * (1 / half)
    return ShapeCurve(Scaled.plain(1 / (1 + z * z)), _around(mean, half, _HEAVY_MARKS))


def voigt(x: Node, ends: Ends, mean: Node, sigma: Node, width: Node) -> ShapeCurve:
    """Re w(z), with z = (x − mean + i·width/2)/(σ√2)."""
    inverse = math.sqrt(0.5) / _positive(sigma)
    half = 0.5 * call("where", call("<", width, 0.0), math.nan, width)
    value = VOIGT.function((x - mean) * inverse, half * inverse)
    return ShapeCurve(Scaled.plain(value), _around(mean, 1.5 * sigma + half, _HEAVY_MARKS))


def _asinh(z: Node) -> Node:
    sign = call("where", call("<", z, 0.0), -1.0, 1.0)
    return sign * call("log", sign * z + call("sqrt", 1 + z * z))


def johnson(x: Node, ends: Ends, mean: Node, width: Node, gamma: Node, delta: Node) -> ShapeCurve:
    """Johnson's S_U: γ + δ·asinh((x − mean)/width) is a standard Gaussian."""
    width, delta = _positive(width), _positive(delta)

    def standard(at: Node) -> Node:
        return gamma + delta * _asinh((at - mean) * (1 / width))

    def integral(low: Operand, high: Operand) -> Scaled:
        between = _normal_between(_mapped(low, standard, x), _mapped(high, standard, x), x)
        return between.times(_ROOT_TWO_PI * width / delta)

    z, u = (x - mean) * (1 / width), standard(x)
    growths = [call("exp", (mark - gamma) / delta) for mark in (-8, -5, -3, -1.5, 0, 1.5, 3, 5, 8)]
    marks = [mean + 0.5 * width * (growth - 1 / growth) for growth in growths]
    return ShapeCurve(Scaled(1 / call("sqrt", 1 + z * z), u * u * -0.5), marks, integral)


@cache
def _landau_table() -> tuple[Floats, Floats]:
    """Edges in s = asinh λ, and polynomial pieces of ln p(λ) + exp(−1 − λ), which is smooth.

    p is Zolotarev's integral of u·exp(−u)/π over 0 < φ < π, with u = exp(−λ − φ·cot φ)·φ/sin φ,
    or for λ > 0 Landau's of exp(−t·ln t − λt)·sin(πt)/π. Both have one sign where they matter.
    """
    edges, local = np.arange(-3.0, 30.01, 0.125), 0.0625 * np.cos(np.pi * (np.arange(9) + 0.5) / 9)
    centres = edges[:-1] + 0.0625
    lambdas = np.sinh(centres[:, None] + local).reshape(-1, 1)
    left, right = lambdas[lambdas[:, 0] <= 0], lambdas[lambdas[:, 0] > 0]
    angles = np.pi * (np.arange(2500) + 0.5) / 2500
    logs = np.minimum(np.log(angles / np.sin(angles)) - angles / np.tan(angles) - left, 50)
    below = np.exp(logs - np.exp(logs) + np.exp(-1 - left)).mean(axis=1)
    t = np.exp(np.arange(-20, 4.2, 0.08)) / (1 + right)
    above = 0.08 / np.pi * (t * np.exp(-t * np.log(t) - right * t) * np.sin(np.pi * t)).sum(axis=1)
    smooth = np.append(np.log(below), np.log(above) + np.exp(-1 - right[:, 0]))
    coefficients = np.linalg.solve(np.vander(local / 0.0625), smooth.reshape(-1, 9).T).T
    return edges, np.column_stack([centres, coefficients / 0.0625 ** np.arange(8, -1, -1)])


def landau(x: Node, ends: Ends, mean: Node, width: Node) -> ShapeCurve:
    """As ROOT's TMath::Landau, whose peak lies 0.22 widths below `mean`."""
    width, (edges, table) = _positive(width), _landau_table()
    scaled = call("max", (x - mean) * (1 / width), math.sinh(edges[0]))
    s = _asinh(scaled)
    inside = call("min", s, edges[-1])
    logarithm = piece(bin_number(inside, edges), table, inside) - 2 * (s - inside)
    marks = [mean + width * mark for mark in (-4.5, -3, -1.5, 0.5, 4, 12, 40, 200, 1500)]
    return ShapeCurve(
        Scaled.exp(logarithm - call("exp", -1 - scaled)), marks, None, (mean - 8 * width, math.inf)
    )


def _exponential_integral(slope: Node, low: Operand, high: Operand, origin: float) -> Scaled:
    """Of exp(slope·(x − origin))."""
    if low == -math.inf or high == math.inf:
        end, sign = (high, 1.0) if low == -math.inf else (low, -1.0)
        return Scaled(1 / _positive(sign * slope), slope * (end - origin))
    length = slope.graph.node(high) - low
    power = slope * length
    size = call("where", rising := call("<", 0.0, power), power, -power)
    # (1 − e⁻ᵘ)/u, whose slope needs the series where u is small.
    series = 1 - size * (1 / 2 - size * (1 / 6 - size * (1 / 24 - size * (1 / 120))))
    share = call("where", call("<", size, 2e-3), series, -call("expm1", -size) / size)
    start = slope * (slope.graph.node(low) - origin)
    return Scaled(length * share, start + call("where", rising, power, 0.0))


def _falling_marks(slope: Node, ends: Ends) -> list[Operand]:
    length = 1 / (call("abs", slope) + 1e-300)
    low, high = (
        end if math.isfinite(end) else ends[0] if math.isfinite(ends[0]) else ends[1]
        for end in ends
    )
    rising = call("<", 0.0, slope)
    return [
        call("where", rising, high - length * mark, low + length * mark) for mark in (4, 12, 35)
    ]


def exponential(x: Node, ends: Ends, slope: Node) -> ShapeCurve:
    if math.isinf(origin := ends[0] if ends[0] > -math.inf else ends[1]):
        raise InputError("An exponential needs a range with a finite end.")

    def integral(low: Operand, high: Operand) -> Scaled:
        return _exponential_integral(slope, low, high, origin)

    return ShapeCurve(Scaled.exp(slope * (x - origin)), _falling_marks(slope, ends), integral)


def _signs(sides: str) -> list[float]:
    return {"positive": [1.0], "negative": [-1.0], "both": [1.0, -1.0]}[sides]


def decay(x: Node, ends: Ends, lifetime: Node, sides: str = "positive") -> ShapeCurve:
    """exp(−|x|/lifetime), on one side of zero or on both."""
    slope, signs, zero = -1 / _positive(lifetime), _signs(sides), x.graph.zero

    def cut(limit: Operand) -> Operand:
        return call("max", limit, zero) if isinstance(limit, Node) else max(limit, 0.0)

    def integral(low: Operand, high: Operand) -> Scaled:
        limits = ((low, high) if sign > 0 else (-high, -low) for sign in signs)
        return summed(_exponential_integral(slope, cut(a), cut(b), 0.0) for a, b in limits)

    factor = x.graph.one if len(signs) == 2 else call("<=", 0.0, signs[0] * x)
    marks: list[Any] = [0.0, *(lifetime * (sign * mark) for sign in signs for mark in (4, 12, 35))]
    support = (-math.inf if -1 in signs else 0.0), (math.inf if 1 in signs else 0.0)
    return ShapeCurve(Scaled(factor, slope * call("abs", x)), marks, integral, support)


def smeared_decay(
    x: Node, mean: Node, sigma: Node, lifetime: Node, sides: str = "positive"
) -> ShapeCurve:
    """A decay convolved with a Gaussian of unit area.

    On the positive side that is g = exp(c²/2 − c·z)·Φ(z − c), with z = (x − mean)/σ and
    c = σ/lifetime. Its integral is lifetime·(Φ(z) − g).
    """
    sigma, lifetime = _positive(sigma), _positive(lifetime)
    ratio, signs = sigma / lifetime, _signs(sides)

    def standard(at: Node) -> Node:
        return (at - mean) * (1 / sigma)

    def side(z: Node) -> Scaled:
        return normal_cdf(z - ratio).times(Scaled.exp(0.5 * ratio * ratio - ratio * z))

    def integral(low: Operand, high: Operand) -> Scaled:
        a, b = _mapped(low, standard, x), _mapped(high, standard, x)
        parts = [_normal_between(a, b, x).times(float(len(signs)))]
        for sign in signs:
            ends = ((a, sign), (b, -sign))
            parts += [side(sign * z).times(weight) for z, weight in ends if isinstance(z, Node)]
        return summed(parts).times(lifetime)

    marks = _around(mean, sigma, _GAUSSIAN_MARKS)
    marks += [mean + lifetime * (sign * mark) for sign in signs for mark in (4, 12, 35)]
    return ShapeCurve(summed(side(sign * standard(x)) for sign in signs), marks, integral)


def power_law(x: Node, ends: Ends, power: Node) -> ShapeCurve:
    if not ends[0] > 0:
        raise InputError("A power law needs a range above zero.")
    origin = math.log(ends[0])

    def integral(low: Operand, high: Operand) -> Scaled:
        a, b = (_mapped(limit, lambda at: call("log", at), x) for limit in (low, high))
        return _exponential_integral(power + 1, a, b, origin).times(ends[0])

    marks = ends[0] * 2.0 ** np.arange(1, 12)
    return ShapeCurve(
        Scaled.exp(power * (call("log", x) - origin)), marks.tolist(), integral, (0.0, math.inf)
    )


def argus(x: Node, ends: Ends, endpoint: Node, curvature: Node, power: Operand = 0.5) -> ShapeCurve:
    """x·uᵖ·exp(curvature·u) with u = 1 − (x/endpoint)², from zero up to the endpoint."""
    endpoint = _positive(endpoint)
    u = (endpoint - x) * (endpoint + x) * (1 / (endpoint * endpoint))
    inside = call("<", 0.0, u) * call("<", 0.0, x)
    u = call("where", inside, u, 1.0)
    length = endpoint - max(ends[0], 0.0)
    # Its slope in the endpoint has a pole there.
    marks: list[Any] = [
        0.0,
        *(endpoint - length * share for share in (*0.1 ** np.arange(1, 13), 0.0)),
    ]
    value = Scaled(x * inside, power * call("log", u) + curvature * u)
    return ShapeCurve(value, marks, None, (0.0, endpoint))


def _across(x: Node, ends: Ends) -> Node:
    """From 0 to 1 over the range."""
    if math.isinf(ends[1] - ends[0]):
        raise InputError("It needs a finite range.")
    return (x - ends[0]) * (1 / (ends[1] - ends[0]))


def _combination(
    coefficients: Sequence[Node], basis: Sequence[Node], first: Operand = 0.0
) -> Scaled:
    terms = (coefficient * term for coefficient, term in zip(coefficients, basis, strict=False))
    return Scaled.plain(sum(terms, basis[0].graph.node(first)))


def any_negative(values: Sequence[Node]) -> Node:
    return sum((call("<", value, 0.0) for value in values), values[0].graph.zero)


def polynomial(x: Node, ends: Ends, coefficients: Sequence[Node]) -> ShapeCurve:
    _across(x, ends)
    value = coefficients[-1]
    for coefficient in (*coefficients[-2::-1], x.graph.one):
        value = value * x + coefficient
    return ShapeCurve(Scaled.plain(value), doubt=1.0)


def chebyshev(x: Node, ends: Ends, coefficients: Sequence[Node]) -> ShapeCurve:
    basis = [x.graph.one, t := 2 * _across(x, ends) - 1]
    while len(basis) <= len(coefficients):
        basis.append(2 * t * basis[-1] - basis[-2])
    swing = sum((call("abs", coefficient) for coefficient in coefficients), x.graph.zero)
    return ShapeCurve(_combination(coefficients, basis[1:], 1.0), doubt=call("<", 1.0, swing))


def bernstein(x: Node, ends: Ends, coefficients: Sequence[Node]) -> ShapeCurve:
    t, degree = _across(x, ends), len(coefficients) - 1
    rising, falling = [x.graph.one], [x.graph.one]
    for _ in range(degree):
        rising, falling = [*rising, rising[-1] * t], [falling[0] * (1 - t), *falling]
    weighted = [math.comb(degree, k) * coefficient for k, coefficient in enumerate(coefficients)]
    basis = [up * down for up, down in zip(rising, falling, strict=True)]
    return ShapeCurve(_combination(weighted, basis), doubt=any_negative(coefficients))


def linear_in(values: Sequence[Node], table_of: Callable[[Floats], Node]) -> Node:
    """A table that is linear in its values: one for all the numbers, and one for each formula."""
    numbers = np.array([value.value or 0.0 for value in values])
    total = table_of(numbers) if numbers.any() else values[0].graph.zero
    for formula in dict.fromkeys(value for value in values if value.value is None):
        total += formula * table_of(np.array([float(value is formula) for value in values]))
    return total


def spline_pieces(knots: Floats, values: Floats, linear: bool = False) -> Floats:
    """For each interval, the coefficients of x − its lower knot, from the highest power down.

    A cubic spline is the natural one, which has no curvature at its ends.
    """
    widths = np.diff(knots)
    slopes, bends = np.diff(values) / widths, np.zeros(len(knots))
    if linear:
        return np.column_stack([slopes, values[:-1]])
    if len(knots) > 2:
        bands = np.array([widths[:-1], 2 * (widths[:-1] + widths[1:]), widths[1:]])
        bends[1:-1] = solve_banded((1, 1), bands, 3 * np.diff(slopes))
    starts = slopes - widths * (2 * bends[:-1] + bends[1:]) / 3
    return np.column_stack([np.diff(bends) / (3 * widths), bends[:-1], starts, values[:-1]])


def spline(
    x: Node, ends: Ends, knots: Sequence[Node], values: Sequence[Node], degree: Node | None = None
) -> ShapeCurve:
    """Through the values, and level beyond the outer knots."""
    edges = np.array([knot.value for knot in knots])
    inside = call("min", call("max", x, edges[0]), edges[-1])
    number = bin_number(inside, edges)

    def table_of(heights: Floats) -> Node:
        coefficients = spline_pieces(edges, heights, degree is not None and degree.value == 1)
        return piece(number, np.column_stack([edges[:-1], coefficients]), inside)

    return ShapeCurve(Scaled.plain(linear_in(values, table_of)), edges.tolist(), doubt=1.0)


CURVES: dict[str, Callable[..., Any]] = {
    curve.__name__: curve
    for curve in (
        gaussian, bifurcated_gaussian, crystal_ball, breit_wigner, voigt, johnson, landau,
        exponential, decay, power_law, argus, polynomial, chebyshev, bernstein, spline,
    )
}  # fmt: skip
