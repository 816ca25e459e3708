"""Knowledge of a track's state (y, slope, q/p), and how each step of a filter changes it.

It is the quadratic χ²(δ) = δᵀΛδ − 2ηᵀδ in the deviation δ from a reference path, so a diffuse start
is exactly Λ = 0.
"""

from typing import Any

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner

# Nine numbers: a symmetric matrix (yy, yt, yq, tt, tq, qq) and a vector (y, t, q). They are Λ and
# η, or a covariance and a state.
Nine = Any
# Six numbers (a, b, c, e, dy, dt) for the map δ → (y + a·t + b·q + dy, c·t + e·q + dt, q).
Link = Any


@inner
def measured(known: Nine, weight: float, offset: float) -> Nine:
    yy, yt, yq, tt, tq, qq, y, t, q = known
    return yy + weight, yt, yq, tt, tq, qq, y + (weight * offset if weight else 0.0), t, q


@inner
def scattered(known: Nine, variance: float) -> Nine:
    """After a kink of this variance in the slope, by the Sherman-Morrison formula."""
    yy, yt, yq, tt, tq, qq, y, t, q = known
    kept = 1 / (1 + variance * tt)
    lost_y, lost_q = variance * kept * yt, variance * kept * tq
    return (
        yy - lost_y * yt, yt * kept, yq - lost_y * tq, tt * kept, tq * kept, qq - lost_q * tq,
        y - lost_y * t, t * kept, q - lost_q * t,
    )  # fmt: skip


@inner
def substituted(known: Nine, link: Link) -> Nine:
    """Knowledge of Gδ + d as knowledge of δ: GᵀΛG and Gᵀ(η − Λd)."""
    yy, yt, yq, tt, tq, qq, y, t, q = known
    a, b, c, e, dy, dt = link
    y, t, q = y - yy * dy - yt * dt, t - yt * dy - tt * dt, q - yq * dy - tq * dt
    new_yt, new_yq, middle = a * yy + c * yt, b * yy + e * yt + yq, b * yt + e * tt + tq
    return (
        yy, new_yt, new_yq, a * new_yt + c * (a * yt + c * tt), a * new_yq + c * middle,
        b * (new_yq + yq) + e * (middle + tq) + qq,
        y, a * y + c * t, b * y + e * t + q,
    )  # fmt: skip


@inner
def inverted(link: Floats) -> Link:
    c = 1 / link[2]
    a, e = -link[0] * c, -link[3] * c
    return a, -link[1] - link[0] * e, c, e, -link[4] - a * link[5], -c * link[5]


@inner
def solved(known: Nine) -> tuple[Nine, float]:
    """The covariance Λ⁻¹ with the estimate Λ⁻¹η, and 1/det Λ."""
    yy, yt, yq, tt, tq, qq, y, t, q = known
    a, b, c = tt * qq - tq * tq, yq * tq - yt * qq, yt * tq - yq * tt
    scale = 1 / (yy * a + yt * b + yq * c)
    a, b, c = a * scale, b * scale, c * scale
    d, e, f = (yy * qq - yq * yq) * scale, (yt * yq - yy * tq) * scale, (yy * tt - yt * yt) * scale
    estimate = a * y + b * t + c * q, b * y + d * t + e * q, c * y + e * t + f * q
    return (a, b, c, d, e, f, estimate[0], estimate[1], estimate[2]), scale


@inner
def as_nine(row: Floats) -> Nine:
    return row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8]


@inner
def plus(a: Nine, b: Floats) -> Nine:
    return (
        a[0] + b[0], a[1] + b[1], a[2] + b[2], a[3] + b[3], a[4] + b[4], a[5] + b[5],
        a[6] + b[6], a[7] + b[7], a[8] + b[8],
    )  # fmt: skip


@inner
def store(row: Floats, values: Nine) -> None:
    row[0], row[1], row[2], row[3], row[4], row[5], row[6], row[7], row[8] = values


@inner
def prior_terms(prior: Floats, state: Floats) -> tuple[Nine, float]:
    """The prior as knowledge of the deviation from `state`, and its χ² there."""
    yy, yt, yq, tt, tq, qq, y, t, q = as_nine(prior)
    y, t, q = y - state[0], t - state[1], q - state[2]
    a, b, c = yy * y + yt * t + yq * q, yt * y + tt * t + tq * q, yq * y + tq * t + qq * q
    return (yy, yt, yq, tt, tq, qq, a, b, c), a * y + b * t + c * q
