"""The counting calculator."""

import re
from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import TYPE_CHECKING, Annotated, Any

import typer

import muhat
from muhat.cli.options import (
    Ensemble,
    LevelByKind,
    Precision,
    Prior,
    Seed,
    Tau,
    Toys,
    Workers,
    methods,
)
from muhat.cli.output import Shown, compare
from muhat.core.errors import InputError, require_choice

if TYPE_CHECKING:
    from muhat.core.result import Result

_PLUS_OR_MINUS = re.compile(r"±|\+\s*/?\s*[-−]")
_METHODS = "Any method of limit or interval (bayes-interval for the Bayesian one), or significance."


def count(
    observed: Annotated[int, typer.Option(help="Events seen.")],
    background: Annotated[str | None, typer.Option(help="Events, as 5, 5+-1 or 5+-20%.")] = None,
    efficiency: Annotated[str, typer.Option(help="Such as 0.8+-0.1.")] = "1",
    luminosity: Annotated[str, typer.Option(help="Such as 140+-1.2.")] = "1",
    sideband: Annotated[
        float | None, typer.Option(help="Events in a sideband, in place of a background.")
    ] = None,
    tau: Tau = None,
    constraint: Annotated[str, typer.Option(help="gamma, gaussian or lognormal.")] = "gamma",
    method: Annotated[list[str], methods(_METHODS)] = ["cls"],
    cl: LevelByKind = None,
    prior: Prior = None,
    signal: Annotated[
        float | None, typer.Option(help="The signal for the expected significance.")
    ] = None,
    ensemble: Ensemble = None,
    precision: Precision = None,
    toys: Toys = None,
    seed: Seed = None,
    workers: Workers = None,
) -> Shown:
    """A limit, interval or significance from one count."""
    if (sideband is None) != (tau is None):
        raise InputError("--sideband and --tau go together.")
    model = muhat.counting(
        observed=observed,
        background=None if background is None else _measured("background", background),
        efficiency=_measured("efficiency", efficiency),
        luminosity=_measured("luminosity", luminosity),
        sideband=None if sideband is None or tau is None else (sideband, tau),
        constraint=constraint,
    )
    calculations = _calculations(
        cl=cl, prior=prior, signal=signal, ensemble=ensemble, precision=precision, toys=toys,
        seed=seed, workers=workers,
    )  # fmt: skip
    for name in method:
        require_choice("method", name, calculations)
    return compare(method, lambda method: calculations[method](model))


def _calculations(**options: Any) -> dict[str, Callable[..., "Result"]]:
    """Every method by name, with the options of its verb. A shared name means the limit."""
    from muhat.methods import interval, limit, significance

    found: dict[str, Callable[..., Result]] = {}
    for verb, known, spelling in (
        (limit.limit, limit.METHODS, "{}"),
        (interval.interval, interval.METHODS, "{}"),
        (significance.significance, significance.METHODS, "significance-{}"),
    ):
        taken = signature(verb).parameters
        given = {key: value for key, value in options.items() if value is not None and key in taken}
        for method in known:
            name = spelling.format(method).removesuffix("-auto")
            found[f"{name}-interval" if name in found else name] = partial(
                verb, method=method, **given
            )
    return found


def _measured(name: str, text: str) -> tuple[float, float]:
    value, *errors = (part.strip() for part in _PLUS_OR_MINUS.split(text))
    try:
        (error,) = errors or ["0"]
        unit = float(value) / 100 if error.endswith("%") else 1.0
        return float(value), float(error.removesuffix("%")) * unit
    except ValueError:
        raise InputError(f"Write the {name} as 5, 5+-1, 5±1 or 5+-20%, not {text!r}.") from None
