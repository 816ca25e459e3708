"""The model's check, impacts, compatibility between channels, yields and candidates."""

from typing import Annotated

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import Group, LoadedModel, Poi, repeatable
from muhat.cli.output import Shown
from muhat.cli.parsing import names, pairs

Top = Annotated[int, typer.Option(help="The number of rows to show. JSON has them all.")]


def _groups(
    group: Annotated[
        list[str] | None, repeatable("A group and its members.", "NAME=GLOB,...")
    ] = None,
) -> dict[str, list[str]] | None:
    groups: dict[str, list[str]] = {}
    for text in group or []:
        for name, members in pairs([text], "NAME=GLOB,...").items():
            groups.setdefault(name, []).extend(names([members]))
    return groups or None


Groups = Annotated[dict[str, list[str]] | None, Group(_groups)]


def check(
    model: LoadedModel,
    top: Annotated[int, typer.Option(help="Rows for each kind of finding. JSON has all.")] = 5,
) -> Shown:
    """Summarise a model, and list its suspicious spots."""
    return muhat.check(model, top=top)


def impacts(
    model: LoadedModel,
    *,
    poi: Poi = None,
    signal: Annotated[
        float | None, typer.Option(help="Use Asimov data with this true value.")
    ] = None,
    bounded: Annotated[
        bool, typer.Option("--bounded", help="Keep the lower bound of a signal strength.")
    ] = False,
    errors: Annotated[str, typer.Option(help="Post-fit errors: hessian or profile.")] = "hessian",
    groups: Groups,
    channels: Annotated[
        bool, typer.Option("--channels", help="Also test the compatibility between channels.")
    ] = False,
    top: Top = 20,
    seed: options.Seed = None,
    workers: options.Workers = None,
) -> Shown:
    """Rank the uncertainties, with pulls and correlations."""
    return muhat.impacts(
        model, poi=poi, signal=signal, bounded=bounded, errors=errors, groups=groups,
        channels=channels, top=top, seed=seed, workers=workers,
    )  # fmt: skip


def compatibility(
    model: LoadedModel,
    *,
    poi: Poi = None,
    groups: Groups,
    toys: options.Toys = None,
    running: options.Running,
) -> Shown:
    """Test whether the channels agree on the signal."""
    return muhat.compatibility(model, poi=poi, groups=groups, toys=toys, **running)


def yields(
    model: LoadedModel,
    fixed: options.Fixed,
    by_bin: Annotated[bool, typer.Option("--by-bin", help="A table for each bin.")] = False,
) -> Shown:
    """Tabulate the yields before and after the fit."""
    return muhat.yields(model, fixed=fixed, by_bin=by_bin)


def candidates(
    model: LoadedModel,
    poi: Poi = None,
    signal: Annotated[float, typer.Option(help="The value that gives the signal.")] = 1.0,
    post_fit: Annotated[
        bool, typer.Option("--post-fit", help="Use the fitted nuisance parameters.")
    ] = False,
    top: Top = 20,
) -> Shown:
    """Rank the bins by s/b, with each event's weight."""
    return muhat.candidates(model, poi=poi, signal=signal, post_fit=post_fit, top=top)
