"""Start values and natural bounds for the parameters of built-in shapes."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import parse
from muhat.core.parameters import Parameter
from muhat.model.parametric.samples import Sample
from muhat.model.parametric.shapes import Shape, sizes_of

_CONSTANT = {"alpha": 1.5, "n": 3.0, "bernstein": 1.0, "chebyshev": 0.0}
# By n = 1000 a tail is an exponential, and a fit would be lost on the plateau beyond.
_UPPER = {"fraction": 1.0, "n": 1000.0}
_SIGNED = ("mean", "slope", "chebyshev")


def shape_parameters(
    shapes: Sequence[Shape], sample: Sample, stated: Mapping[str, float]
) -> dict[str, Parameter]:
    """Every name that the shapes use: those of the yields or fractions, then the others."""
    size = "events" if sizes_of(shapes)[1] else "fraction"
    uses = [(size, getattr(shape, size)) for shape in shapes]
    uses += [(key.removesuffix("_high"), v) for shape in shapes for key, v in shape.inputs]
    found: dict[str, Parameter | None] = {}
    guesser = _Guesser(sample, len(shapes))
    for role, text in uses:
        steps = parse(text) if isinstance(text, str) else ()
        for name in (str(step.value) for step in steps if step.kind == "name"):
            if found.setdefault(name, None) is None and len(steps) == 1:
                start = stated[name] if name in stated else guesser.start(role, name)
                lower = -math.inf if role in _SIGNED else 0.0
                upper = _UPPER.get(role, math.inf)
                upper = math.inf if role == "n" and start > upper else upper
                found[name] = Parameter(start, lower, upper, guessed=name not in stated)
    if missing := [name for name, known in found.items() if not known and name not in stated]:
        raise InputError(f"{missing[0]!r} appears only in formulas, so it needs a start value.")
    return {name: known or Parameter(stated[name]) for name, known in found.items()}


class _Guesser:
    def __init__(self, sample: Sample, shapes: int) -> None:
        self._sample, self._shapes = sample, shapes
        self._placed = False

    def start(self, role: str, name: str) -> float:
        sample = self._sample
        if role in ("events", "fraction"):
            return (
                max(sample.total, sample.event_weight) if role == "events" else 1.0
            ) / self._shapes
        if role == "slope":
            low, high = sample.span()
            return 3 * (math.isinf(sample.low) - math.isinf(sample.high)) / (high - low)
        if role == "mean":
            if self._placed:
                raise InputError(f"There are several peaks, so {name!r} needs a start value.")
            self._placed = True
            return self._bump[0]
        return self._bump[1] if role in ("sigma", "width") else _CONSTANT[role]

    @cached_property
    def _bump(self) -> tuple[float, float]:
        """The position and width of the window that stands out most from its neighbours."""
        sample, (low, high) = self._sample, self._sample.span()
        if sample.edges is None:
            counts, edges = np.histogram(sample.events, 512, (low, high), weights=sample.weights)
        else:
            counts, edges = np.asarray(sample.weights), sample.edges
        sums, best = np.append(0.0, np.cumsum(counts)) / sample.event_weight, (0.0, 0, 0, 0.0)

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
            return (low + high) / 2, (high - low) / 4
        # Within the window, the stretch above half of the maximum.
        fine = max(size // 8, 1)
        height = heights(fine)[first : first + size - fine + 1]
        above = first + np.flatnonzero(height >= (height.max() + floor) / 2)
        left, right = edges[above[0] + fine // 2], edges[above[-1] + fine // 2 + 1]
        return float(left + right) / 2, float(right - left) / 2.355
