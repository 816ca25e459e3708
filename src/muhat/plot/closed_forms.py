"""Belts, and the other results that have closed forms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from muhat.core.result import percent
from muhat.plot.drawing import draws
from muhat.plot.rows import BandRow, Range, draw_bars, draw_outcomes, draw_ranges
from muhat.plot.style import COLOURS, legend, panels, resize

if TYPE_CHECKING:
    from muhat.exact.barlow import Combination
    from muhat.exact.hypotheses import Probabilities
    from muhat.exact.implied_prior import ImpliedPrior
    from muhat.exact.intervals import Belt, ExactInterval, PoissonLimit
    from muhat.exact.on_off import OnOff
    from muhat.exact.planning import Sensitivity

_MOST_HYPOTHESES = 40


@draws("Belt", kind="belt", overlays=True)
def belts(results: Sequence["Belt"], ax: Axes) -> None:
    for index, belt in enumerate(results):
        measured, low, high = np.array([belt.measured, belt.low, belt.high], dtype=float)
        if counts := isinstance(belt.measured[0], int):
            measured = np.repeat(measured, 2) + np.tile([-0.5, 0.5], len(measured))
            low, high = np.repeat([low, high], 2, axis=1)
            ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        colour, name = COLOURS[index % len(COLOURS)], f"{belt.method}, {percent(belt.cl)} CL"
        ax.fill_between(measured, low, high, color=colour, alpha=0.35, linewidth=0, label=name)
        ax.plot(measured, low, measured, high, color=colour)
        ax.set(xlabel="Events seen" if counts else "Measured value")
    ax.margins(x=0)
    ax.set(ylabel="True signal", ylim=(0, None))
    legend(ax)


@draws("PoissonLimit", kind="summary", overlays=True)
def poisson_limits(results: Sequence["PoissonLimit"], ax: Axes) -> None:
    rows = [BandRow(limit.method, limit.observed, limit.expected) for limit in results]
    draw_outcomes(ax, rows, f"{percent(results[0].cl)} CL upper limit on the signal")


@draws("ExactInterval", kind="summary", overlays=True)
def exact_intervals(results: Sequence["ExactInterval"], ax: Axes) -> None:
    rows = [
        Range(r.method, [] if r.low is None or r.high is None else [(r.low, r.high)])
        for r in results
    ]
    draw_ranges(ax, rows, f"{percent(results[0].cl)} CL interval")


@draws("Combination", kind="summary", overlays=True)
def combinations(results: Sequence["Combination"], ax: Axes) -> None:
    rows = [Range(r.method, [(r.centre - r.minus, r.centre + r.plus)], r.centre) for r in results]
    draw_ranges(ax, rows, "Combined value")


@draws("ImpliedPrior", kind="prior", overlays=True)
def implied_priors(results: Sequence["ImpliedPrior"], ax: Axes) -> None:
    resize(ax, 9.6, 4.4)
    curves, densities = panels(ax, 1, 2)
    for prior in results:
        curves.plot(prior.theta, prior.curve, label=prior.method)
        densities.plot(prior.yields, prior.density)
    first = results[0]
    given = first.centre + np.array([-first.minus, 0, first.plus])
    curves.plot([-1, 0, 1], given, "o", color="black")
    curves.set(xlabel="θ", ylabel="Yield")
    # A curve that turns round has an infinite density there, which must not set the scale.
    heights = [np.quantile(p.density[np.isfinite(p.density)], 0.95) for p in results]
    densities.set(xlabel="Yield", ylabel="Prior density", ylim=(0, 1.5 * max(heights) or 1))
    legend(curves)


@draws("OnOff", kind="summary")
def on_off(result: "OnOff", ax: Axes) -> None:
    values = {
        "binomial": result.z_bi,
        "gamma prior": result.z_gamma,
        "Gaussian prior": result.z_n,
        "profile, Poisson error": result.z_pl,
        "profile, Gaussian error": result.z_pl_gaussian,
    }
    draw_bars(ax, values, "Significance")


@draws("Sensitivity", kind="summary")
def sensitivity(result: "Sensitivity", ax: Axes) -> None:
    values = {
        "exact, known background": result.z_exact,
        "Asimov, known background": result.z_known,
        "Asimov, Poisson error": result.z_poisson_aux,
        "Asimov, Gaussian error": result.z_gaussian_aux,
        "s/√b": result.s_over_sqrt_b,
    }
    draw_bars(ax, values, "Median significance of a discovery")


@draws("Probabilities", kind="summary")
def hypotheses(result: "Probabilities", ax: Axes) -> None:
    names = sorted(result.posteriors, key=lambda name: -result.posteriors[name])[:_MOST_HYPOTHESES]
    draw_bars(ax, {name: result.posteriors[name] for name in names}, "Probability")
    ax.containers[-1].set_label("Posterior")
    priors = [result.priors[name] for name in names]
    ax.plot(priors, np.arange(len(names)) + 0.38, "^", color="black", label="Prior")
    legend(ax)
