"""HistFactory's rate interpolation as a formula, for the cases that a plain rate cannot express."""

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError

_POWERS = np.arange(1.0, 7.0)
# Each power's value, slope and curvature at α = 1, and then at α = −1.
_CONDITIONS = np.concatenate(
    [
        [end**_POWERS, _POWERS * end ** (_POWERS - 1), _POWERS * (_POWERS - 1) * end**_POWERS]
        for end in (1.0, -1.0)
    ]
)
_GRID = np.linspace(-1, 1, 201)[:, None] ** _POWERS


def reaches_zero(low: float, high: float) -> bool:
    """The polynomial dips below zero if the factors are far from 1. ROOT then floors it."""
    if min(low, high) > 1 / 3 and max(low, high) < 3:
        return False
    return min(low, high) <= 0 or bool((_GRID @ _coefficients(low, high)).min() <= -1)


def rate_formula(alpha: str, low: float, high: float) -> str:
    """high^α above 1 and low^(−α) below −1, joined by the polynomial 1 + Σ aᵢαⁱ of degree 6
    that matches their values and two derivatives there.
    """
    if min(low, high) < 0:
        raise InputError(f"Low and High ({low}, {high}) are factors, so they cannot be negative.")
    polynomial = "0"
    for coefficient in _coefficients(low, high)[::-1].tolist():
        polynomial = f"{alpha} * ({coefficient!r} + {polynomial})"
    between = f"max(0, 1 + {polynomial})" if reaches_zero(low, high) else f"1 + {polynomial}"
    below = f"pow({low!r}, -{alpha})" if low else "0"
    above = f"pow({high!r}, {alpha})" if high else "0"
    return f"where({alpha} >= 1, {above}, where({alpha} <= -1, {below}, {between}))"


def _coefficients(low: float, high: float) -> Floats:
    targets = []
    for end, factor in ((1.0, high), (-1.0, low)):
        slope = end * np.log(factor) if factor else 0.0
        targets += [factor - 1, factor * slope, factor * slope**2]
    return np.linalg.solve(_CONDITIONS, targets)
