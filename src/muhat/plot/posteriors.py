"""Posteriors, credible regions, and studies of priors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Patch

from muhat.core.errors import InputError
from muhat.core.result import number, percent
from muhat.plot.distributions import draw_histogram, mark_observed
from muhat.plot.drawing import draws
from muhat.plot.likelihoods import finish_rises
from muhat.plot.parameters import draw_pulls
from muhat.plot.rows import BandRow, draw_outcomes
from muhat.plot.stacks import Stack, draw_stacks
from muhat.plot.style import BLUE, RED, as_typed, legend, measurement, panels, resize, symbol

if TYPE_CHECKING:
    from muhat.bayes.comparison import ProfileVsMarginal
    from muhat.bayes.density import Density
    from muhat.bayes.factor import BayesFactor
    from muhat.bayes.interval import BayesianInterval
    from muhat.bayes.limit import BayesianLimit
    from muhat.bayes.posterior import ParameterPosterior, Posterior
    from muhat.bayes.predictive import PosteriorPredictive
    from muhat.bayes.records import BayesianResult
    from muhat.bayes.regions import CredibleRegion
    from muhat.bayes.sensitivity import PriorSensitivity

Segments = Sequence[tuple[float, float]]
_CURVE_POINTS = 600


def _draw_density(ax: Axes, result: "BayesianResult", segments: Segments, label: str) -> None:
    draw_density(ax, result.density, result.poi, result.prior, segments, label)


def draw_density(
    ax: Axes, density: "Density", name: str, prior: str, segments: Segments, label: str
) -> None:
    """A heavy tail is followed only so far as leaves the bulk visible."""
    first, low, high, last = density.quantiles([0.0005, 0.05, 0.95, 0.9995])
    ends = np.array([max(first, low - 1.5 * (high - low)), min(last, high + 1.5 * (high - low))])
    ends = np.append(ends, segments)
    margin = 0.06 * np.ptp(ends)
    start, stop = np.clip([ends.min() - margin, ends.max() + margin], *density.edges[[0, -1]])
    values = np.linspace(start, stop, _CURVE_POINTS)
    heights = density.pdf(values)
    ax.plot(values, heights, color="black", label=f"Posterior (prior: {as_typed(prior, 24)})")
    for index, segment in enumerate(segments):
        inside, once = np.linspace(*segment, _CURVE_POINTS), None if index else label
        ax.fill_between(inside, density.pdf(inside), color=BLUE, alpha=0.5, lw=0, label=once)
    # A prior such as 1/√μ is infinite at zero.
    top = 1.08 * min(heights.max(), 3 * np.sort(heights)[-5])
    ax.set(xlabel=symbol(name), ylabel="Posterior density", xlim=(start, stop), ylim=(0, top))


@draws("BayesianLimit", kind="posterior")
def limit_posterior(limit: "BayesianLimit", ax: Axes) -> None:
    label = f"{percent(limit.cl)} credibility: up to {measurement(limit.observed)}"
    _draw_density(ax, limit, [(limit.density.edges[0], limit.observed)], label)
    legend(ax)


@draws("BayesianInterval", "Posterior", kind="posterior")
def interval_posterior(result: "BayesianInterval | Posterior", ax: Axes) -> None:
    pieces = ", ".join(f"[{number(a, 4)}, {number(b, 4)}]" for a, b in result.segments[:2])
    pieces += ", …" * (len(result.segments) > 2)
    _draw_density(ax, result, result.segments, f"{percent(result.cl)} credibility: {pieces}")
    legend(ax)


@draws("BayesFactor", kind="posterior")
def factor_posterior(result: "BayesFactor", ax: Axes) -> None:
    _draw_density(ax, result, [], "")
    ax.axvline(result.null, color=RED, linestyle="--", linewidth=3, label="No signal")
    ax.set_title(f"Bayes factor: {number(result.value, 3)}")
    legend(ax)


@draws("BayesianLimit", kind="expected")
def expected_limits(limit: "BayesianLimit", ax: Axes) -> None:
    if limit.toy_limits is None:
        raise InputError("This limit has no pseudo-experiments. Ask for the expected band.")
    values = limit.toy_limits[np.isfinite(limit.toy_limits)]
    edges = np.histogram_bin_edges(np.append(values, limit.observed), 40)
    shares = np.histogram(values, edges)[0] / limit.toy_limits.size
    draw_histogram(ax, edges, shares, BLUE, "Pseudo-experiments")
    label = f"{percent(limit.cl)} upper limit on {symbol(limit.poi)}"
    mark_observed(ax, limit.observed, edges, label, log=False)


@draws("Posterior", kind="pulls")
def posterior_pulls(result: "Posterior", ax: Axes, *, top: int = 60) -> None:
    """A free factor is left out: the middle of its bounds is no value to be pulled from."""
    parameters = result.problem.model.parameters
    kept = {
        name: m
        for name, m in result.nuisances.items()
        if m.prior_sd > 0 < m.sd
        and (name in result.priors or parameters.widths[parameters.index(name)] > 0)
    }
    pulls = np.array([(m.mean - m.prior_mean) / m.prior_sd for m in kept.values()])
    draw_pulls(ax, list(kept), pulls, np.array([m.sd / m.prior_sd for m in kept.values()]), top)


@draws("ParameterPosterior", kind="parameter")
def parameter_posterior(result: "ParameterPosterior", ax: Axes) -> None:
    ax.fill_between(result.values, result.posterior, color=BLUE, alpha=0.5, label="Posterior")
    if result.prior is not None:
        ax.plot(result.values, result.prior, color="black", linestyle="--", label="Prior")
    ax.margins(x=0)
    ax.set(xlabel=symbol(result.name), ylabel="Density", ylim=(0, None))
    legend(ax)


@draws("CredibleRegion", kind="region")
def credible_regions(result: "CredibleRegion", ax: Axes) -> None:
    patches, widest_first = [], sorted(zip(result.heights, result.levels, strict=True))
    for rank, (height, level) in enumerate(widest_first, start=1):
        colour = tuple(1 - 0.9 * rank / len(widest_first) * np.array([0.75, 0.44, 0.15]))
        ax.contourf(result.x, result.y, result.density.T, [height, np.inf], colors=[colour])
        ax.contour(result.x, result.y, result.density.T, [height], colors="black", linewidths=0.8)
        patches.append(Patch(color=colour, label=f"{percent(level)} credibility"))
    ax.set(xlabel=symbol(result.names[0]), ylabel=symbol(result.names[1]))
    legend(ax, handles=patches[::-1])


@draws("PosteriorPredictive", kind="predictive")
def predictive(
    result: "PosteriorPredictive",
    ax: Axes,
    *,
    channels: str | Sequence[str] | None = None,
    log: bool | None = None,
) -> None:
    stacks = [
        Stack(name, None, channel.observed, {"mean yield": channel.mean}, channel.mean, channel.sd)
        for name, channel in result.channels.items()
    ]
    draw_stacks(ax, stacks, set(), "Posterior", channels, log)


@draws("ProfileVsMarginal", kind="likelihood")
def profile_and_marginal(result: "ProfileVsMarginal", ax: Axes) -> None:
    ax.plot(result.values, result.profile, color="black", label="Profiled")
    for name, heights, errors, colour in (
        ("Marginalised", result.marginal, result.marginal_errors, BLUE),
        ("Hybrid", result.hybrid, result.hybrid_errors, RED),
    ):
        if heights is not None:
            ax.errorbar(result.values, heights, errors, color=colour, linestyle="--", label=name)
    finish_rises(ax, result.poi)
    legend(ax)


@draws("PriorSensitivity", kind="priors")
def prior_sensitivity(result: "PriorSensitivity", ax: Axes) -> None:
    priors, cutoffs = panels(ax, 1, 2)
    label = f"{percent(result.cl)} upper limit on {symbol(result.poi, 24)}"
    rows = [
        BandRow(row.prior + " (no result)" * (row.limit is None), row.limit, None, row.mc_error)
        for row in result.limits
    ]
    draw_outcomes(priors, rows, label)
    cutoffs.errorbar(result.cutoffs, result.cutoff_limits, result.cutoff_errors, fmt="o-")
    cutoffs.set(xscale="log", xlabel="Cutoff of the flat prior", ylabel=label)
    cutoffs.set_ylim(0, 1.15 * cutoffs.get_ylim()[1])
    resize(ax, 11, 4.4)
