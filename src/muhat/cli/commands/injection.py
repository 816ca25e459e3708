"""Signal injection and coverage."""

from typing import Annotated

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import LoadedModel, NuisancePriors, Running
from muhat.cli.output import Shown
from muhat.cli.parsing import optional_numbers
from muhat.core.levels import ONE_SIGMA

TrueValues = Annotated[
    str | None, typer.Option(help="Such as 0:3:0.5 or 0,1,2. Default: ±3σ around the estimate.")
]
Nominal = Annotated[
    bool, typer.Option("--nominal", help="Draw at the nominal nuisances, not the fitted ones.")
]


def linearity(
    model: LoadedModel,
    *,
    injected: TrueValues = None,
    method: Annotated[str, typer.Option(help="fit or bayes.")] = "fit",
    cl: options.Level = ONE_SIGMA,
    poi: options.Poi = None,
    ensemble: options.Ensemble = None,
    nominal: Nominal = False,
    bounded: Annotated[bool, typer.Option(help="Keep a fit's estimate at 0 or more.")] = True,
    prior: options.Prior = None,
    priors: NuisancePriors,
    toys: options.Toys = None,
    running: Running,
) -> Shown:
    """Inject signals, and check bias, errors and the belt."""
    return muhat.linearity(
        model, optional_numbers(injected), method=method, cl=cl, poi=poi, ensemble=ensemble,
        nominal=nominal, bounded=bounded, prior=prior, priors=priors, toys=toys, **running,
    )  # fmt: skip


def coverage(
    model: LoadedModel,
    *,
    true: TrueValues = None,
    method: Annotated[str, typer.Option(help="Any method of interval or limit.")] = "profile",
    kind: Annotated[
        str | None, typer.Option(help="interval or limit, for a method that both have.")
    ] = None,
    cl: options.LevelByKind = None,
    poi: options.Poi = None,
    ensemble: Annotated[
        str, typer.Option(help="frequentist or prior-predictive (hybrid).")
    ] = "frequentist",
    nominal: Nominal = False,
    statistic: options.Statistic = None,
    prior: options.Prior = None,
    priors: NuisancePriors,
    toys: Annotated[int, typer.Option(help="The number of toys at each true value.")] = 1000,
    precision: options.Precision = None,
    running: Running,
) -> Shown:
    """Count how often an interval or limit holds the truth."""
    own = {"statistic": statistic, "prior": prior, "priors": priors, "precision": precision}
    return muhat.coverage(
        model, optional_numbers(true), method=method, kind=kind, cl=cl, poi=poi, ensemble=ensemble,
        nominal=nominal, options={k: v for k, v in own.items() if v is not None}, toys=toys,
        **running,
    )  # fmt: skip
