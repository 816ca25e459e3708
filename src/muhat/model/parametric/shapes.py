"""The built-in shapes, as users describe them."""

import math
from collections.abc import Sequence
from functools import cache
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import parse
from muhat.kernels.parametric import state as kinds
from muhat.model.building.histograms import as_template

Input = float | str
MAX_DEGREE = 15
_NO_TAIL = {"alpha": 1e9, "n": 1.0}
_VOIGT_TERMS = 36


class Family(NamedTuple):
    kind: int
    keys: tuple[str, ...]


FAMILIES = {
    "gaussian": Family(kinds.GAUSSIAN, ("mean", "sigma")),
    "crystal_ball": Family(
        kinds.CRYSTAL_BALL, ("mean", "sigma", "alpha", "n", "alpha_high", "n_high")
    ),
    "breit_wigner": Family(kinds.BREIT_WIGNER, ("mean", "width")),
    "voigt": Family(kinds.VOIGT, ("mean", "sigma", "width")),
    "exponential": Family(kinds.EXPONENTIAL, ("slope",)),
    "uniform": Family(kinds.CHEBYSHEV, ()),
    "chebyshev": Family(kinds.CHEBYSHEV, ("coefficients",)),
    "bernstein": Family(kinds.BERNSTEIN, ("coefficients",)),
    "histogram": Family(kinds.HISTOGRAM, ("contents", "edges")),
}


class Shape:
    """One component of a density. Each argument is a number, a parameter's name or a formula.

    gaussian(mean, sigma); crystal_ball(mean, sigma, alpha, n, alpha_high, n_high), with either
    tail or both; breit_wigner(mean, width); voigt(mean, sigma, width); exponential(slope);
    uniform(); chebyshev(coefficients); bernstein(coefficients); histogram(contents, edges).

    `events` is its yield within the range, which makes the model extended. Otherwise all shapes
    but one have a `fraction`.
    """

    def __init__(
        self,
        shape: str,
        *,
        events: Input | None = None,
        fraction: Input | None = None,
        **arguments: Any,
    ) -> None:
        self.name = str(shape).lower().replace("-", "_").replace(" ", "_")
        require_choice("shape", self.name, FAMILIES)
        self.kind, keys = FAMILIES[self.name]
        with located(f"shape {self.name!r}"):
            for key in arguments:
                require_choice("argument", key, keys)
            self.events = None if events is None else _checked("events", events)
            self.fraction = None if fraction is None else _checked("fraction", fraction)
            self.inputs: tuple[tuple[str, Input], ...]
            self.contents: tuple[Floats, Floats] | None
            if self.kind == kinds.HISTOGRAM:
                self.contents, self.inputs = _histogram(arguments), ()
            else:
                self.contents, self.inputs = None, tuple(self._inputs(keys, arguments))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in vars(self):
            raise AttributeError("A Shape cannot be changed. Make a new one.")
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        given = [("events", self.events), ("fraction", self.fraction), *self.inputs]
        listed = "".join(f", {key}={value!r}" for key, value in given if value is not None)
        return f"Shape({self.name!r}{listed})"

    def _inputs(self, keys: tuple[str, ...], given: dict[str, Any]) -> list[tuple[str, Input]]:
        if self.kind == kinds.CRYSTAL_BALL:
            absent = [s for s in ("", "_high") if not {"alpha" + s, "n" + s} & given.keys()]
            given = given | {key + side: v for side in absent[-1:] for key, v in _NO_TAIL.items()}
        if missing := [key for key in keys if key not in given]:
            raise InputError(f"It needs {' and '.join(missing)}.")
        if keys != ("coefficients",):
            return [(key, _checked(key, given[key])) for key in keys]
        values = given["coefficients"]
        values = [values] if isinstance(values, str | Real) else list(values)
        if not values or len(values) - (self.kind == kinds.BERNSTEIN) > MAX_DEGREE:
            raise InputError(f"It needs a coefficient, and its degree is at most {MAX_DEGREE}.")
        return [(self.name, _checked("A coefficient", value)) for value in values]

    def table(self, low: float, high: float) -> Floats:
        """The numbers that the kernel needs beside the arguments."""
        if self.kind > kinds.EXPONENTIAL and math.isinf(high - low):
            raise InputError(f"The shape {self.name!r} needs a finite range.")
        if self.kind == kinds.EXPONENTIAL and math.isinf(low) and math.isinf(high):
            raise InputError("An exponential needs a range with a finite end.")
        if self.contents is not None:
            heights, edges = self.contents
            edges = np.concatenate([[min(edges[0], low)], edges, [max(edges[-1], high)]])
            heights, wide = np.pad(heights, 1), np.diff(edges) > 0
            return np.concatenate([np.unique(edges), heights[wide]])
        if self.kind == kinds.BERNSTEIN:
            count = len(self.inputs)
            return np.array([math.comb(count - 1, k) for k in range(count)], dtype=float)
        return _faddeeva_series() if self.kind == kinds.VOIGT else np.zeros(0)


def _checked(key: str, value: Any) -> Input:
    if isinstance(value, str):
        parse(value)
        return value
    if not isinstance(value, Real) or not math.isfinite(value):
        raise InputError(f"{key} must be a number, a name or a formula, not {value!r}.")
    if key.removesuffix("_high") in ("sigma", "alpha", "n", "width") and float(value) <= 0:
        raise InputError(f"{key} must be positive, not {value}.")
    return float(value)


def _histogram(arguments: dict[str, Any]) -> tuple[Floats, Floats]:
    """The heights per unit, and the edges."""
    template = as_template(arguments.get("contents"), one_axis=True)
    if "edges" in arguments:
        template = as_template(template._replace(edges=arguments["edges"]))
    if template.edges is None or not np.isfinite(template.edges).all():
        raise InputError("It needs finite bin edges.")
    if template.values.min() < 0:
        raise InputError(f"Bin {template.values.argmin()} is negative.")
    heights = template.values / np.diff(template.edges)
    return heights / (heights.max() or 1), template.edges


@cache
def _faddeeva_series() -> Floats:
    """L, then the coefficients, highest first (Weideman, SIAM J. Numer. Anal. 31, 1497).

    They are the cosine coefficients of (L² + t²)·exp(−t²) in θ, where t = L·tan(θ/2).
    """
    length, count = math.sqrt(_VOIGT_TERMS / math.sqrt(2)), 8 * _VOIGT_TERMS
    angles = np.pi * (np.arange(count) + 0.5) / count
    t = length * np.tan(angles / 2)
    cosines = np.cos(np.outer(np.arange(_VOIGT_TERMS, 0, -1), angles))
    return np.append(length, cosines @ ((length**2 + t**2) * np.exp(-(t**2))) / count)


def sizes_of(shapes: Sequence[Shape]) -> tuple[list[Input], bool]:
    """Each shape's yield or fraction, and whether they are yields."""
    yields = [shape.events for shape in shapes if shape.events is not None]
    fractions = [shape.fraction for shape in shapes if shape.fraction is not None]
    if shapes and len(yields) == len(shapes) and not fractions:
        return yields, True
    if yields or len(fractions) != len(shapes) - 1:
        raise InputError("Give every shape its events, or all shapes but one a fraction.")
    rest = "1" + "".join(f" - ({fraction})" for fraction in fractions)
    return [rest if shape.fraction is None else shape.fraction for shape in shapes], False
