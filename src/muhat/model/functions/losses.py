"""What a residual of r standard deviations adds to −ln L."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats

# With these, each loses 5% of the information in Gaussian data.
_HUBER, _CAUCHY = 1.345, 2.385


class Loss(NamedTuple):
    value: Floats
    weight: Floats  # the slope over r
    curvature: Floats


def _squares(r: Floats) -> Loss:
    return Loss(r * r / 2, ones := np.ones(len(r)), ones)


def _huber(r: Floats) -> Loss:
    size = np.abs(r)
    core = np.minimum(size, _HUBER)
    return Loss(
        core * (size - core / 2),
        _HUBER / np.maximum(size, _HUBER),
        np.where(size < _HUBER, 1.0, 0.0),
    )


def _cauchy(r: Floats) -> Loss:
    square = (r / _CAUCHY) ** 2
    weight = 1 / (1 + square)
    return Loss(_CAUCHY**2 / 2 * np.log1p(square), weight, (1 - square) * weight**2)


LOSSES: dict[str, Callable[[Floats], Loss]] = {
    "squares": _squares,
    "huber": _huber,
    "cauchy": _cauchy,
}


@cache
def calibration(name: str) -> float:
    """E[ψ′]/E[ψ²] for a Gaussian r, where ψ is the loss's slope.

    Times this, a robust loss gives errors and likelihood ratios that are right for Gaussian data.
    """
    if name == "squares":
        return 1.0
    r = np.linspace(0, 9, 2001)
    weight, gaussian = LOSSES[name](r).weight, r * r * np.exp(-r * r / 2)
    # E[ψ′] = E[r·ψ].
    return float(weight @ gaussian / (weight**2 @ gaussian))
