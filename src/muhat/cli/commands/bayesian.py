"""Posteriors, Bayes factors, and studies of priors."""

from pathlib import Path
from typing import Annotated, Any

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import Arguments, Group, LoadedModel, NuisancePriors, repeatable
from muhat.cli.output import CommandOutput, Shown
from muhat.core.levels import ONE_SIGMA

Precision = Annotated[float, typer.Option(help="The relative Monte Carlo error to reach.")]


def _integration(
    poi: options.Poi = None,
    calculation: Annotated[
        str | None, typer.Option(help="quadrature or sampler. Default: quadrature if it is quick.")
    ] = None,
    seed: options.Seed = None,
) -> Arguments:
    return {"poi": poi, "calculation": calculation, "seed": seed}


Integration = Annotated[Arguments, Group(_integration)]


def posterior(
    model: LoadedModel,
    *,
    prior: options.Prior = None,
    priors: NuisancePriors,
    cl: options.Level = ONE_SIGMA,
    parameter: Annotated[
        list[str] | None, repeatable("Also this density, beside its prior.", "NAME")
    ] = None,
    region: Annotated[
        tuple[str, str] | None, typer.Option(metavar="X Y", help="Also their credible regions.")
    ] = None,
    predictive: Annotated[
        bool, typer.Option("--predictive", help="Also the posterior-predictive yields.")
    ] = False,
    arviz: Annotated[Path | None, typer.Option(help="Write the draws to this NetCDF file.")] = None,
    precision: Precision = 0.01,
    integration: Integration,
) -> Shown:
    """Find the posterior of every parameter."""
    for name in [*(parameter or []), *(region or [])]:
        model.parameters.index(name)  # An unknown name is refused before the sampling.
    result = muhat.posterior(
        model, prior=prior, priors=priors, cl=cl, precision=precision, **integration
    )
    densities = [result.parameter(name) for name in parameter or []]
    others: dict[str, Any] = {"region": result.region(*region)} if region else {}
    if predictive:
        others["predictive"] = result.predictive()
    if arviz:
        result.save_draws(arviz)

    def fields() -> dict[str, Any]:
        listed = {"parameters": [part.to_dict() for part in densities]} if densities else {}
        return result.to_dict() | {key: part.to_dict() for key, part in others.items()} | listed

    return CommandOutput([result, *densities, *others.values()], fields)


def bayes_factor(
    model: LoadedModel,
    *,
    prior: Annotated[str | None, typer.Option(help="A proper prior, such as uniform:0:10.")] = None,
    priors: NuisancePriors,
    null: Annotated[float, typer.Option(help="The value that means no signal.")] = 0.0,
    precision: Precision = 0.05,
    integration: Integration,
) -> Shown:
    """Weigh the evidence for a signal against its absence."""
    return muhat.bayes_factor(
        model, prior=prior, priors=priors, null=null, precision=precision, **integration
    )


def prior_sensitivity(
    model: LoadedModel,
    *,
    choice: Annotated[list[str] | None, repeatable("A prior to try.")] = None,
    cutoff: Annotated[list[float] | None, repeatable("An end for the flat prior.")] = None,
    cl: options.Level = 0.95,
    priors: NuisancePriors,
    precision: Precision = 0.02,
    integration: Integration,
) -> Shown:
    """Show a limit under several priors and cutoffs."""
    return muhat.prior_sensitivity(
        model, choices=choice or None, cutoffs=cutoff or None, cl=cl, priors=priors,
        precision=precision, **integration,
    )  # fmt: skip


def profile_vs_marginal(
    model: LoadedModel,
    *,
    profiled: Annotated[
        list[str] | None, repeatable("Add a hybrid curve that profiles this name or glob.")
    ] = None,
    range: options.Range = None,
    points: options.Points = 21,
    precision: Precision = 0.05,
    integration: Integration,
) -> Shown:
    """Compare the profile likelihood with the marginal."""
    return muhat.profile_vs_marginal(
        model, profiled=profiled or (), range=range, points=points, precision=precision,
        **integration,
    )  # fmt: skip
