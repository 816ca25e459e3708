"""Priors as users write them: a short string, a SciPy distribution or a function."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from muhat.bayes.priors import LANDMARKS, Prior, power_shape
from muhat.core.arrays import Floats
from muhat.core.errors import InputError, unknown

PriorLike = Any
Range = tuple[float, float]

_POWERS = {"flat": 0.0, "uniform": 0.0, "sqrt": -0.5, "log": -1.0}
_USAGE = {
    "flat": "[:LOW:HIGH]",
    "uniform": "[:LOW:HIGH]",
    "sqrt": "[:LOW:HIGH]",
    "log": ":LOW:HIGH",
    "gaussian": ":MEAN:SD[:LOW:HIGH]",
    "gamma": ":MEAN:SD[:LOW:HIGH]",
    "lognormal": ":MEDIAN:SD[:LOW:HIGH]",
}
_ALIASES = {
    "normal": "gaussian",
    "loguniform": "log",
    "log-uniform": "log",
    "log-normal": "lognormal",
    "1/sqrt": "sqrt",
    "coupling": "sqrt",
}


def _by_centre_and_width(name: str, family: str, centre: float, width: float) -> Prior:
    from scipy import stats

    if not (
        0 < width < math.inf and abs(centre) < math.inf and (family == "gaussian" or centre > 0)
    ):
        raise InputError(f"The prior {name!r} needs a valid centre and a positive width.")
    if family == "gaussian":
        return _from_distribution(stats.norm(centre, width), name)
    if family == "gamma":
        return _from_distribution(stats.gamma((centre / width) ** 2, scale=width**2 / centre), name)
    return _from_distribution(stats.lognorm(math.log1p(width / centre), scale=centre), name)


def _from_text(text: str) -> Prior:
    family, *written = (part.strip() for part in text.lower().replace("−", "-").split(":"))
    family = _ALIASES.get(family, family)
    if family not in _USAGE:
        raise unknown("prior", text, [name + usage for name, usage in _USAGE.items()])
    wrong = InputError(f"Write the prior as {family}{_USAGE[family]}, not {text!r}.")
    try:
        numbers = [float(number) for number in written]
    except ValueError:
        raise wrong from None
    own = 0 if family in _POWERS else 2
    if len(numbers) not in (own, own + 2) or (family == "log" and not numbers):
        raise wrong
    if own:
        prior = _by_centre_and_width(text, family, *numbers[:own])
    else:
        prior = Prior(
            text, 0.0 if _POWERS[family] else -math.inf, shape=power_shape(_POWERS[family])
        )
    if len(numbers) == own:
        return prior
    lower, upper = numbers[own:]
    if not prior.lower <= lower < upper or (family == "log" and lower == 0):
        least = "0 < " if family == "log" else "0 ≤ " if prior.lower == 0 else ""
        raise InputError(f"The prior {text!r} needs a range with {least}LOW < HIGH.")
    return replace(prior, lower=lower, upper=upper, stated=True)


def _from_distribution(distribution: Any, name: str) -> Prior:
    lower, upper = distribution.support()
    quantiles = (getattr(distribution, "ppf", None) or distribution.icdf)(np.array(LANDMARKS))
    if np.ndim(lower) or not np.isfinite(quantiles).all():
        raise InputError(f"The prior {name} has invalid parameters.")
    return Prior(name, float(lower), float(upper), distribution.logpdf, tuple(quantiles.tolist()))


def _logarithm(density: Callable[[Any], Any], values: Floats) -> Floats:
    try:
        heights = np.broadcast_to(np.asarray(density(values), dtype=float), values.shape)
    except (TypeError, ValueError):
        heights = np.array([_at_one(density, value) for value in values.tolist()])
    if (heights < 0).any():
        raise InputError(f"The prior's function is negative at {values[heights < 0][0]:.6g}.")
    return np.where(np.isnan(heights), -np.inf, np.log(heights))


def _at_one(density: Callable[[float], float], value: float) -> float:
    """For a function written with `math` or `if`, which raises where NumPy would give NaN."""
    try:
        return float(density(value))
    except (ArithmeticError, ValueError):
        return math.nan


def _as_prior(prior: PriorLike) -> Prior:
    if prior is None or isinstance(prior, str):
        return _from_text("flat" if prior is None else prior)
    if hasattr(prior, "dist") and hasattr(prior, "logpdf") and hasattr(prior.dist, "pdf"):
        arguments = [*map(str, prior.args), *(f"{k}={v}" for k, v in prior.kwds.items())]
        return _from_distribution(prior, f"{prior.dist.name}({', '.join(arguments)})")
    if hasattr(prior, "icdf") and hasattr(prior, "logpdf"):
        return _from_distribution(prior, str(prior))
    if callable(prior) and not hasattr(prior, "rvs"):
        name = getattr(prior, "__name__", "<lambda>").replace("<lambda>", "function")
        return Prior(name, shape=partial(_logarithm, prior))
    raise InputError(
        "A prior is a string, a frozen continuous SciPy distribution or a function that gives "
        f"the density, not {prior!r}."
    )


def prior_for(written: PriorLike, default: Range, bounds: Range = (-math.inf, math.inf)) -> Prior:
    """A prior within `bounds`. The `default` range applies where it has no end of its own."""
    prior = _as_prior(written)
    lower, upper = (
        end if prior.stated or math.isfinite(end) else usual
        for end, usual in zip((prior.lower, prior.upper), default, strict=True)
    )
    cut = prior.within(max(lower, bounds[0]), min(upper, bounds[1]))
    power_law = isinstance(written, str | None) and not prior.landmarks
    return cut if power_law or (cut == prior and prior.landmarks) else cut.surveyed()
