"""Fits, limits, tests, significances and intervals."""

from functools import partial
from typing import Annotated, Any

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import LoadedModel, Poi, Running, methods
from muhat.cli.output import Shown, compare
from muhat.cli.parsing import optional_numbers
from muhat.core.levels import ONE_SIGMA

_LIMITS = "cls, clsb, pcl or bayes. Add -asymptotic or -toys to choose a frequentist calculation."
_INTERVALS = "auto, profile, feldman-cousins, feldman-cousins-asymptotic or bayes."


def fit(model: LoadedModel, fixed: options.Fixed, poi: Poi = None) -> Shown:
    """Find the best fit, with errors and pulls."""
    return muhat.fit(model, fixed=fixed, poi=poi)


def likelihood_scan(
    model: LoadedModel, range: options.Range = None, points: options.Points = 41, poi: Poi = None
) -> Shown:
    """Tabulate the profile likelihood of one parameter."""
    return muhat.likelihood_scan(model, range=range, poi=poi, points=points)


def limit(
    model: LoadedModel,
    *,
    method: Annotated[list[str], methods(_LIMITS)] = ["cls"],
    cl: options.Level = 0.95,
    poi: Poi = None,
    testing: options.Testing,
    prior: options.Prior = None,
    priors: options.NuisancePriors,
    expected: options.Expected = None,
    signal: Annotated[
        float | None, typer.Option(help="The signal injected for a Bayesian expected limit.")
    ] = None,
    grid: Annotated[
        str | None, typer.Option(metavar="V1,V2,...", help="Draw toys at these values only.")
    ] = None,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
    shard: options.Shard = None,
) -> Shown:
    """Set an upper limit: CLs, Bayesian or others."""
    compute = partial(
        muhat.limit, model, cl=cl, poi=poi, prior=prior, priors=priors, expected=expected,
        signal=signal, grid=optional_numbers(grid), toys=toys, precision=precision, shard=shard,
        **testing, **running,
    )  # fmt: skip
    return compare(method, compute)


def hypotest(
    model: LoadedModel,
    *,
    value: Annotated[float, typer.Option(help="The tested value.")] = 1.0,
    method: Annotated[list[str], methods("cls, cls-asymptotic or cls-toys.")] = ["cls"],
    poi: Poi = None,
    testing: options.Testing,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
    shard: options.Shard = None,
) -> Shown:
    """Test one value of the parameter of interest."""
    compute = partial(
        muhat.hypotest, model, value, poi=poi, toys=toys, precision=precision, shard=shard,
        **testing, **running,
    )  # fmt: skip
    return compare(method, compute)


def significance(
    model: LoadedModel,
    *,
    method: options.FormulaOrToys = ["auto"],
    signal: Annotated[float, typer.Option(help="The signal for the expected significance.")] = 1.0,
    poi: Poi = None,
    asimov: options.Asimov = None,
    ensemble: options.Ensemble = None,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Find the significance of an excess."""
    compute = partial(
        muhat.significance, model, poi=poi, signal=signal, asimov=asimov, ensemble=ensemble,
        toys=toys, precision=precision, **running,
    )  # fmt: skip
    return compare(method, compute)


def interval(
    model: LoadedModel,
    *,
    method: Annotated[list[str], methods(_INTERVALS)] = ["auto"],
    cl: options.Level = ONE_SIGMA,
    poi: Annotated[
        list[str] | None,
        options.repeatable("A name or glob. Default: the first of interest.", "NAME"),
    ] = None,
    prior: options.Prior = None,
    priors: options.NuisancePriors,
    central: Annotated[
        bool, typer.Option("--central", help="Equal tails, not the shortest Bayesian interval.")
    ] = False,
    expected: Annotated[
        bool, typer.Option("--expected", help="Also the expected Bayesian interval.")
    ] = False,
    signal: Annotated[float | None, typer.Option(help="The true value for --expected.")] = None,
    toys: options.Toys = None,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Measure a parameter, with an interval."""
    from muhat.model.usage import matching

    names = matching("parameter", poi or (), model.parameters.labels)
    chosen: Any = names if len(names) > 1 else next(iter(names), None)
    compute = partial(
        muhat.interval, model, cl=cl, poi=chosen, prior=prior, priors=priors, central=central,
        expected=expected, signal=signal, toys=toys, precision=precision, **running,
    )  # fmt: skip
    return compare(method, compute)
