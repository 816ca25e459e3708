"""Start values and natural bounds for the parameters of shapes."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import names_in, names_reached, parse
from muhat.core.parameters import Parameter
from muhat.model.parametric.data import ParametricChannel
from muhat.model.parametric.shapes import Shape

# Half a unit of −ln L for each free parameter, as Combine has it (Dauncey et al., JINST 10 P04015).
_PENALTY = 0.5
_CONSTANT = {
    "alpha": 1.5, "n": 3.0, "bernstein": 1.0, "chebyshev": 0.0, "polynomial": 0.0, "gamma": 0.0,
    "delta": 1.5, "curvature": -5.0, "values": 1.0, "contents": 1.0, "index": 0.0,
}  # fmt: skip
# By n = 1000 a tail is an exponential, and a fit would be lost on the plateau beyond.
_UPPER = {"fraction": 1.0, "n": 1000.0}
_SIGNED = ("mean", "slope", "chebyshev", "polynomial", "gamma", "curvature", "power")
_UNGUESSED = ("formula", "arguments")


def _uses(shape: Shape, in_resolution: bool = False) -> Iterator[tuple[Shape, str, str, bool]]:
    """Each formula with its shape and its role. A sum's yields or fractions come first."""
    for part in shape.get("shapes", ()):
        yield from (
            (shape, key, text, False)
            for key, text in part.formulas()
            if key in ("events", "fraction")
        )
    for key, text in shape.formulas():
        if key not in ("events", "fraction"):
            yield (
                shape,
                shape.kind if key == "coefficients" else key.removesuffix("_high"),
                text,
                in_resolution,
            )
    for child in shape.children():
        yield from _uses(child, in_resolution or child is shape.get("resolution"))


def shape_parameters(
    channel: ParametricChannel, stated: Mapping[str, float], functions: Mapping[str, str]
) -> dict[str, Parameter | None]:
    """Every name that the shapes use. It is None if nothing can be guessed or was stated."""
    found: dict[str, Parameter | None] = {}
    guesser, others = _Guesser(channel), {*channel.variables(), *functions}
    for shape, role, text, in_resolution in _uses(channel.shape):
        names = [name for name in names_in(text) if name not in others]
        inner = sorted(names_reached([text], functions) - others - {*names}) if functions else []
        for name in (*names, *inner):
            alone = len(parse(text)) == 1 and name in names and role not in _UNGUESSED
            if found.setdefault(name, None) is None and alone:
                start = (
                    stated[name]
                    if name in stated
                    else guesser.start(shape, role, name, in_resolution)
                )
                lower = -math.inf if role in _SIGNED else 0.0
                upper = (
                    len(shape.given["shapes"]) - 1.0
                    if role == "index"
                    else _UPPER.get(role, math.inf)
                )
                upper = math.inf if role == "n" and start > upper else upper
                found[name] = Parameter(start, lower, upper, guessed=name not in stated)
    return {
        name: known or (Parameter(stated[name]) if name in stated else None)
        for name, known in found.items()
    }


def penalties(
    choice: Shape, free: Collection[str], functions: Mapping[str, str]
) -> tuple[float, ...]:
    """As given, or for each free parameter that not all of the shapes have."""
    shapes, given = choice.given["shapes"], choice.get("penalty", (_PENALTY,))
    if len(given) == len(shapes) > 1:
        return tuple(given)
    texts = ([text for part in shape.walk() for _, text in part.formulas()] for shape in shapes)
    names = [names_reached(own, functions).intersection(free) for own in texts]
    return tuple(given[0] * len(own - set.intersection(*names)) for own in names)


class _Guesser:
    def __init__(self, channel: ParametricChannel) -> None:
        self._channel = channel
        self._bumps: dict[int, tuple[float, float]] = {}
        self._placed: Counter[int] = Counter()
        self._widths: Counter[tuple[int, bool]] = Counter()

    def start(self, shape: Shape, role: str, name: str, in_resolution: bool) -> float:
        channel = self._channel
        if role in ("events", "fraction"):
            total = max(channel.total, channel.event_weight) if role == "events" else 1.0
            return total / len(shape.given["shapes"])
        if role in _CONSTANT:
            return _CONSTANT[role]
        k = channel.variables().index(shape.given["observable"][0])
        (low, high), (first, last) = channel.axes[k].span, channel.axes[k].ends
        match role:
            case "slope":
                return 3 * (math.isinf(first) - math.isinf(last)) / (high - low)
            case "power":
                return 0.5 if shape.kind == "argus" else -1.0
            case "endpoint":
                return high + 1e-3 * (high - low)
            case "mean" if in_resolution:
                return 0.0
            case "mean":
                self._placed[k] += 1
                if self._placed[k] > 1:
                    raise InputError(f"There are several peaks, so {name!r} needs a start value.")
                return self._bump(k)[0]
        # Equal starts would leave two shapes of one kind at a saddle.
        self._widths[key := (k, role == "lifetime")] += shape.kind != "voigt" or role == "sigma"
        if role == "lifetime":
            counts, edges = self._histogram(k)
            mean = (
                np.abs(counts)
                @ np.abs(edges[1:] + edges[:-1])
                / (2 * np.abs(counts).sum() or math.inf)
            )
            return float(mean or (high - low) / 4) * 0.6 ** (self._widths[key] - 1)
        width = min(self._bump(k)[1] / 2, (high - low) / 100) if in_resolution else self._bump(k)[1]
        return width * 1.5 ** (max(self._widths[key], 1) - 1)

    def _histogram(self, k: int) -> tuple[Floats, Floats]:
        channel = self._channel
        if (edges := channel.observables[k].edges) is None:
            return np.histogram(
                channel.events[k], 512, channel.axes[k].span, weights=channel.weights
            )
        return np.histogram(
            channel.bins[2 * k : 2 * k + 2].mean(axis=0), edges, weights=channel.weights
        )

    def _bump(self, k: int) -> tuple[float, float]:
        if k not in self._bumps:
            counts, edges = self._histogram(k)
            self._bumps[k] = _strongest_bump(counts / self._channel.event_weight, edges)
        return self._bumps[k]


def _strongest_bump(counts: Floats, edges: Floats) -> tuple[float, float]:
    """The position and width of the window that stands out most from its neighbours."""
    sums, best = np.append(0.0, np.cumsum(counts)), (0.0, 0, 0, 0.0)

    def heights(size: int) -> Floats:
        return (sums[size:] - sums[:-size]) / (edges[size:] - edges[:-size])

    for size in (2**k for k in range(12) if 3 * 2**k <= len(counts)):
        height, width = heights(size), (edges[size:] - edges[:-size])[size:-size]
        inner, sides = height[size:-size], np.maximum(height[: -2 * size], height[2 * size :])
        excess = (inner - sides) * width / np.sqrt(np.abs(inner + sides) * width + 1)
        i = int(excess.argmax())
        best = max(best, (excess[i], i + size, size, sides[i]))
    _, first, size, floor = best
    if size == 0:
        return float(edges[0] + edges[-1]) / 2, float(edges[-1] - edges[0]) / 4
    # Within the window, the stretch above half of the maximum.
    fine = max(size // 8, 1)
    height = heights(fine)[first : first + size - fine + 1]
    above = first + np.flatnonzero(height >= (height.max() + floor) / 2)
    left, right = edges[above[0] + fine // 2], edges[above[-1] + fine // 2 + 1]
    return float(left + right) / 2, float(right - left) / 2.355
