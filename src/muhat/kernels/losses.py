"""What a residual of r standard deviations adds to −ln L."""

from functools import cache
from typing import Any

import numpy as np

from muhat.kernels.backend.jit import inner

LOSSES = ("squares", "huber", "cauchy")
# With these, each loses 5% of the information in Gaussian data.
_HUBER, _CAUCHY = 1.345, 2.385


@inner
def loss(kind: int, r: Any) -> tuple[Any, Any, Any]:
    """The term, its slope over r, and its curvature. From Python, r may be an array."""
    if kind == 1:
        size = np.abs(r)
        core = np.minimum(size, _HUBER)
        return core * (size - core / 2), _HUBER / np.maximum(size, _HUBER), 1.0 * (size < _HUBER)
    if kind == 2:
        square = (r / _CAUCHY) ** 2
        weight = 1 / (1 + square)
        return _CAUCHY**2 / 2 * np.log1p(square), weight, (1 - square) * weight**2
    return r * r / 2, 1.0, 1.0


@cache
def calibration(kind: int) -> float:
    """E[ψ′]/E[ψ²] for a Gaussian r, where ψ is the loss's slope.

    Times this, a robust loss gives errors and likelihood ratios that are right for Gaussian data.
    """
    r = np.linspace(0, 9, 2001)
    weight, gaussian = loss(kind, r)[1], r * r * np.exp(-r * r / 2)
    # E[ψ′] = E[r·ψ].
    return float((weight * gaussian).sum() / (weight**2 * gaussian).sum())
