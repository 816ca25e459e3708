"""The model of a counting experiment: n ~ Poisson(mu · efficiency · luminosity + background)."""

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located, require_choice
from muhat.core.parameters import Parameter, Poisson
from muhat.model.building import uncertainties
from muhat.model.description import Channel, Description, Sample
from muhat.model.model import Model

CONSTRAINTS = ("gamma", "gaussian", "lognormal")
MAX_EVENTS = 1e12
_SMALLEST, _LARGEST = 1e-40, 1e40

Measured = float | Sequence[float]  # a value, or a value and its error
Parameters = dict[str, Parameter]


def counting(
    *,
    observed: float,
    background: Measured | None = None,
    efficiency: Measured = 1.0,
    luminosity: Measured = 1.0,
    sideband: Sequence[float] | None = None,
    constraint: str = "gamma",
) -> Model:
    """One count, whose parameter "mu" is in signal events / (efficiency × luminosity).

    background, efficiency, luminosity: a number, or a (value, error) pair.
    sideband: (count, tau) in place of a background, where count ~ Poisson(tau × background).
    constraint: the shape of every error: "gamma", "gaussian" (cut at zero) or "lognormal".
    """
    require_choice("constraint", constraint, CONSTRAINTS)
    if not (isinstance(observed, Real) and 0 <= observed <= MAX_EVENTS and observed % 1 == 0):
        raise InputError(
            f"observed must be a whole number from 0 to {MAX_EVENTS:g}, not {observed!r}."
        )
    if sideband is not None and background is not None:
        raise InputError("Give either a background or a sideband, which measures the background.")
    factors = {"efficiency": efficiency, "luminosity": luminosity}
    signal, nuisances, exposure = _product("signal", factors, constraint, ("mu",))
    if exposure == 0:
        raise InputError("The efficiency and the luminosity must be above 0.")
    if sideband is None:
        factors = {"background": 0.0 if background is None else background}
        other, more, _ = _product("background", factors, constraint)
    else:
        other = Sample("background", np.ones(1), ("background",))
        more = {"background": _sideband_parameter(sideband)}
    channel = Channel("count", np.array([float(observed)]), (signal, other))
    parameters = {"mu": Parameter(1 / exposure, 0.0)} | nuisances | more
    return Model(Description((channel,), parameters, ("mu",)))


def _product(
    sample: str, factors: dict[str, Measured], constraint: str, free: tuple[str, ...] = ()
) -> tuple[Sample, Parameters, float]:
    """The sample whose yield is the product of the factors, its nuisances, and that product."""
    nominal, central, parameters, scaling, rates = 1.0, 1.0, {}, list(free), []
    for name, written in factors.items():
        with located(name):
            value, error = _value_and_error(name, written)
        central *= value
        if error == 0:
            nominal *= value
        elif constraint == "lognormal":
            nominal *= value
            parameters[name], rate = uncertainties.rate_effect(
                name, error / value, None, None, constraint, "combine"
            )
            rates += [rate] if rate else []
        else:
            parameters[name] = uncertainties.measured(value, error, constraint)._replace(lower=0.0)
            scaling.append(name)
    return (
        Sample(sample, np.array([nominal]), tuple(scaling), rates=tuple(rates)),
        parameters,
        central,
    )


def _value_and_error(name: str, written: Measured) -> tuple[float, float]:
    value, error = _pair((written, 0) if isinstance(written, Real) else written, "(value, error)")
    if value == 0 and error > 0 and name == "background":
        raise InputError(
            f"0 ± {error:g} does not say how likely each background is. If it comes from an "
            "empty sideband or simulation, give the sideband option a count of 0 and its tau."
        )
    return value, error if value else 0.0


def _sideband_parameter(sideband: Sequence[float]) -> Parameter:
    with located("sideband"):
        count, tau = _pair(sideband, "(count, tau)")
        if tau == 0:
            raise InputError("tau, its background over the signal region's, must be above 0.")
    return Parameter((count or 1.0) / tau, 0.0, math.inf, Poisson(count, tau))


def _pair(written: Any, form: str) -> tuple[float, float]:
    sized = isinstance(written, tuple | list) or np.ndim(written) == 1
    if not (sized and len(written) == 2 and all(isinstance(part, Real) for part in written)):
        raise InputError(f"Expected the numbers {form}, not {written!r}.")
    for part in written:
        if not (part == 0 or _SMALLEST <= part <= _LARGEST):
            raise InputError(f"{part} is neither 0 nor between {_SMALLEST:g} and {_LARGEST:g}.")
    return float(written[0]), float(written[1])
