"""Scans over hypotheses, their look-elsewhere effect, and posteriors over them."""

from pathlib import Path
from typing import Annotated, Any

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import Group, NuisancePriors, Running, repeatable
from muhat.cli.output import CommandOutput, Shown
from muhat.cli.parsing import numbers, pairs
from muhat.core.errors import InputError
from muhat.core.levels import ONE_SIGMA

Value = Annotated[float, typer.Option(help="The parameter of interest under each hypothesis.")]
_STEPS = (
    "limit, test, significance, candidates or bayes-factor. Default: limit and significance "
    "along one axis, and otherwise test."
)


def _files_by_point(entries: list[str]) -> dict[tuple[float, ...], Path]:
    files = {}
    for values, path in pairs(entries, "each of several files as MASS=FILE").items():
        if (point := tuple(numbers(values))) in files:
            raise InputError(f"There are two files for {values}.")
        files[point] = Path(path)
    return files


def _hypotheses(
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="A background workspace; a model that depends on the mass or a parameter, or has "
            "$MASS in its name; or several, as MASS=FILE or M1,M2=FILE.",
        ),
    ],
    patchset: options.Patchset = None,
    mass: Annotated[
        str | None, typer.Option(help="Such as 110:150:5,160. Several files are morphed to these.")
    ] = None,
    over: Annotated[
        list[str] | None,
        repeatable(
            "A side of a grid: a parameter to hold, or $NAME in the file's name.", "NAME=VALUES"
        ),
    ] = None,
    label: Annotated[list[str] | None, repeatable("The name of M1, M2...")] = None,
    only: Annotated[list[str] | None, repeatable("A name or glob of the points to keep.")] = None,
    ignore_digest: options.IgnoreDigest = False,
    *,
    reading: options.Reading,
) -> Any:
    sides = [f"mass={mass}"] * (mass is not None) + (over or [])
    grid = {name: numbers(text) for name, text in pairs(sides, "NAME=VALUES").items()}
    single = len(models) == 1 and ("=" not in models[0] or patchset or grid)
    return muhat.hypotheses(
        models[0] if single else _files_by_point(models), grid or None, patchset=patchset,
        labels=label or None, only=only or (), ignore_digest=ignore_digest, **reading,
    )  # fmt: skip


Hypotheses = Annotated[Any, Group(_hypotheses)]


def scan(
    hypotheses: Hypotheses,
    *,
    method: Annotated[list[str], options.methods("Any method of limit.")] = ["cls"],
    compute: Annotated[list[str] | None, repeatable(_STEPS)] = None,
    cl: options.Level = 0.95,
    value: Value = 1.0,
    axis: Annotated[list[str] | None, repeatable("A label for the ranges or contours.")] = None,
    poi: options.Poi = None,
    testing: options.Testing,
    prior: options.Prior = None,
    priors: NuisancePriors,
    expected: options.Expected = None,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Find limits, and the excluded ranges or contours."""
    result = muhat.scan(
        hypotheses, method=method, compute=compute or None, cl=cl, value=value, axes=axis or None,
        poi=poi, prior=prior, priors=priors, expected=expected, toys=toys, precision=precision,
        **testing, **running,
    )  # fmt: skip
    return CommandOutput([result], result.to_dict, failed=bool(result.failed))


def look_elsewhere(
    hypotheses: Hypotheses,
    *,
    method: Annotated[str, typer.Option(help="auto, toys or upcrossings.")] = "auto",
    level: Annotated[float, typer.Option(help="The q0 at which upcrossings are counted.")] = 0.5,
    poi: options.Poi = None,
    toys: options.Toys = None,
    running: Running,
) -> Shown:
    """Find the global p-value of the largest excess."""
    return muhat.look_elsewhere(
        hypotheses, method=method, level=level, poi=poi, toys=toys, **running
    )


def scan_posterior(
    hypotheses: Hypotheses,
    *,
    prior: Annotated[
        str | None, typer.Option(help="Of the scanned parameter, such as log:1:60. Default: flat.")
    ] = None,
    signal_prior: Annotated[
        str | None, typer.Option(help="Of the signal strength. Default: fixed at --value.")
    ] = None,
    value: Value = 1.0,
    cl: options.Level = ONE_SIGMA,
    priors: NuisancePriors,
    poi: options.Poi = None,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Find the posterior of the scanned parameter."""
    return muhat.scan_posterior(
        hypotheses, prior=prior, signal_prior=signal_prior, value=value, cl=cl, poi=poi,
        priors=priors, precision=precision, **running,
    )  # fmt: skip
