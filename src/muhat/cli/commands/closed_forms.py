"""Calculators that need no model: significances, exact intervals, and Bayes' theorem."""

from functools import partial
from typing import Annotated

import typer

import muhat
from muhat.cli import options
from muhat.cli.options import Level, methods, repeatable
from muhat.cli.output import Shown, compare
from muhat.cli.parsing import one_number_each
from muhat.core.levels import ONE_SIGMA

Background = Annotated[float, typer.Option(help="The expected background, in events.")]
Signal = Annotated[float, typer.Option(help="The expected signal, in events.")]
_LIMITS = "cls, classical, feldman-cousins or feldman-cousins-raw."
_INTERVALS = "feldman-cousins, feldman-cousins-raw or garwood."


def sigma(
    p: Annotated[float | None, typer.Option("--p", help="A p-value.")] = None,
    z: Annotated[float | None, typer.Option("--z", help="A significance.")] = None,
    log_p: Annotated[float | None, typer.Option(help="A p-value's natural logarithm.")] = None,
    two_sided: Annotated[bool, typer.Option("--two-sided", help="Count both tails.")] = False,
) -> Shown:
    """Convert between a p-value and a significance."""
    return muhat.sigma(p=p, z=z, log_p=log_p, two_sided=two_sided)


def poisson_limit(
    count: Annotated[
        int | None, typer.Argument(help="Events seen. Omit for expected only.")
    ] = None,
    background: Background = 0.0,
    method: Annotated[list[str], methods(_LIMITS)] = ["cls"],
    cl: Level = 0.95,
) -> Shown:
    """The exact limit from a count with known background."""
    return compare(method, partial(muhat.poisson_limit, count, background=background, cl=cl))


def poisson_interval(
    count: Annotated[int, typer.Argument(help="Events seen.")],
    background: Background = 0.0,
    method: Annotated[list[str], methods(_INTERVALS)] = ["feldman-cousins"],
    cl: Level = ONE_SIGMA,
) -> Shown:
    """The exact interval from a count with known background."""
    return compare(method, partial(muhat.poisson_interval, count, background=background, cl=cl))


def gaussian_interval(
    value: Annotated[float, typer.Argument(help="The measured value, which may be negative.")],
    sigma: Annotated[float, typer.Option(help="Its standard deviation.")] = 1.0,
    cl: Level = ONE_SIGMA,
) -> Shown:
    """The Feldman-Cousins interval of a non-negative mean."""
    return muhat.gaussian_interval(value, sigma=sigma, cl=cl)


def belt(
    background: Annotated[float | None, typer.Option(help="For a count. Default: 0.")] = None,
    sigma: Annotated[float | None, typer.Option(help="For a Gaussian of this width.")] = None,
    up_to: Annotated[
        int | None, typer.Option(help="The last count (20), or number of widths (3).")
    ] = None,
    method: Annotated[str, typer.Option(help=_INTERVALS)] = "feldman-cousins",
    cl: Level = ONE_SIGMA,
) -> Shown:
    """A table of exact intervals, for a count or a Gaussian."""
    return muhat.belt(background=background, sigma=sigma, up_to=up_to, method=method, cl=cl)


def onoff(
    n_on: Annotated[int, typer.Argument(help="Events in the signal region.")],
    n_off: Annotated[float | None, typer.Option(help="Events in the sideband.")] = None,
    tau: options.Tau = None,
    background: Annotated[float | None, typer.Option(help="In place of a sideband.")] = None,
    background_error: Annotated[float | None, typer.Option(help="Its uncertainty.")] = None,
) -> Shown:
    """The significance of a count, given a sideband."""
    return muhat.onoff(
        n_on, n_off=n_off, tau=tau, background=background, background_error=background_error
    )


def sensitivity(
    signal: Signal,
    background: Background,
    background_error: Annotated[float, typer.Option(help="Its uncertainty, in events.")] = 0.0,
) -> Shown:
    """The median significance of a counting experiment."""
    return muhat.sensitivity(
        signal=signal, background=background, background_error=background_error
    )


def counting_power(
    signal: Signal, background: Background, size: options.Size = None, z: options.SizeAsZ = None
) -> Shown:
    """The size and power of a test on a count."""
    return muhat.counting_power(signal=signal, background=background, size=size, z=z)


def bayes_theorem(
    likelihood: Annotated[list[str], repeatable("P(data | NAME) of a hypothesis.", "NAME=P")],
    prior: Annotated[list[str] | None, repeatable("Default: all equal.", "NAME=P")] = None,
) -> Shown:
    """Posterior probabilities of a few hypotheses."""
    return muhat.bayes_theorem(one_number_each(likelihood), priors=one_number_each(prior) or None)
