"""Distributions of test statistics, with the observed value marked."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes
from scipy.special import chdtrc, ndtr

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.result import number
from muhat.plot.drawing import draws
from muhat.plot.rows import BandRow, Range, draw_bars, draw_outcomes, draw_ranges, require_top
from muhat.plot.style import BLUE, RED, guide, legend, measurement, symbol

if TYPE_CHECKING:
    from muhat.frequentist.goodness import GoodnessOfFit
    from muhat.frequentist.neyman_pearson import Power
    from muhat.frequentist.records import HypothesisTest, Significance

_BINS = 50
# A chart of probabilities shows this many decades at most.
_DECADES = 12
_STATISTICS = {
    "qtilde": r"$\tilde{q}_\mu$", "q": r"$q_\mu$", "q0": "$q_0$", "ttilde": r"$\tilde{t}_\mu$",
    "t": r"$t_\mu$", "lep": "−2 ln Q (LEP)", "tevatron": "−2 ln Q (Tevatron)",
}  # fmt: skip


def draw_histogram(ax: Axes, edges: Floats, shares: Floats, colour: str, label: str) -> None:
    ax.stairs(shares, edges, color=colour, fill=True, alpha=0.25)
    ax.stairs(shares, edges, color=colour, linewidth=1.3, label=label)


def mark_observed(ax: Axes, value: float, edges: Floats, statistic: str, log: bool) -> None:
    """Finish a plot of distributions. An infinite value is named in the legend only."""
    ax.axvline(min(value, 2 * edges[-1] + 1), color="black", label=f"Observed: {number(value, 3)}")
    margin = 0.02 * (edges[-1] - edges[0])
    ax.set(xlabel=_STATISTICS.get(statistic, statistic), ylabel="Probability / bin")
    ax.set_xlim(edges[0] - margin, edges[-1] + margin)
    if log:
        ax.set_yscale("log")
        ax.set_ylim(max(ax.get_ylim()[0], 10.0**-_DECADES), 1.5)
    else:
        ax.set_ylim(bottom=0)
    legend(ax)


def _draw_formula(ax: Axes, edges: Floats, survival: Callable[[Floats], Floats], name: str) -> None:
    """The first bin takes all that lies below it, such as a spike at zero."""
    shares = -np.diff(np.append(1, survival(edges[1:])))
    ax.stairs(shares, edges, baseline=None, color=RED, linestyle="--", linewidth=1.3, label=name)


def draw_toys(ax: Axes, edges: Floats, values: Floats, weights: Floats | None, name: str) -> None:
    weights = np.ones(len(values)) if weights is None else weights
    fitted = ~np.isnan(values)
    sums = np.histogram(values[fitted], edges, weights=weights[fitted])[0]
    draw_histogram(ax, edges, sums / weights[fitted].sum(), BLUE, name)


@draws("HypothesisTest", kind="distribution")
def tested_distributions(test: "HypothesisTest", ax: Axes) -> None:
    """A test that has kept no distributions shows its summary."""
    if (found := test.histograms) is None:
        tests([test], ax)
        return
    poi = symbol(test.poi, 20)
    draw_histogram(ax, found.edges, found.tested, RED, f"{poi} = {number(test.value)}")
    if found.background is not None:
        draw_histogram(ax, found.edges, found.background, BLUE, f"{poi} = 0")
    name, value = ("p", test.p_value) if test.cls is None else ("CLs", test.cls)
    ax.set_title(f"{name} = {measurement(value, test.mc_error)} ({test.method})")
    mark_observed(ax, test.observed_statistic, found.edges, test.statistic, log=True)


@draws("HypothesisTest", kind="summary", overlays=True)
def tests(results: Sequence["HypothesisTest"], ax: Axes) -> None:
    first = results[0]
    rows = [
        BandRow(r.method, r.p_value if r.cls is None else r.cls, r.expected, r.mc_error)
        for r in results
    ]
    name = "p-value" if first.cls is None else "CLs"
    draw_outcomes(ax, rows, f"{name} of {symbol(first.poi)} = {number(first.value)}")
    seen = np.array([value for row in rows for value in (row.observed, *(row.expected or ()))])
    least = max(np.min(seen, where=seen > 0, initial=0.01), 1e-200)
    ax.set(xlim=(least / 3, 1.3), xscale="log")


@draws("Significance", kind="distribution")
def discovery(result: "Significance", ax: Axes) -> None:
    observed = result.observed_statistic
    edges = np.linspace(0, max(12, 1.25 * observed if observed < np.inf else 0), _BINS + 1)
    if (values := getattr(result, "statistics", None)) is not None:
        draw_toys(ax, edges, values, getattr(result, "weights", None), "No signal")
    _draw_formula(ax, edges, lambda q: ndtr(-np.sqrt(q)), "½ δ + ½ χ²(1)")
    ax.set_title(f"Z = {number(result.z, 3)}, p = {number(result.p_value, 3)} ({result.method})")
    mark_observed(ax, observed, edges, result.statistic, log=True)


@draws("Significance", kind="summary", overlays=True)
def significances(results: Sequence["Significance"], ax: Axes) -> None:
    rows = [Range(r.method, [(r.z - r.mc_error, r.z + r.mc_error)], r.z) for r in results]
    draw_ranges(ax, rows, "Significance, with its Monte Carlo error")
    guide(ax, x=0)


@draws("GoodnessOfFit", kind="distribution", overlays=True)
def deviances(results: Sequence["GoodnessOfFit"], ax: Axes) -> None:
    first = results[0]
    toys = [r.toy_deviances[:, 0] for r in results if r.toy_deviances is not None]
    spread = 4.5 * np.sqrt(2 * max(first.dof, 1))
    ends = [first.dof - spread, first.dof + spread, 0.95 * first.deviance, 1.05 * first.deviance]
    seen = np.concatenate([ends, *toys])
    seen = seen[np.isfinite(seen)]
    edges = np.linspace(max(seen.min(), 0), seen.max(), _BINS + 1)
    for values in toys[:1]:
        draw_toys(ax, edges, values, None, "Toys")
    if first.dof > 0:
        _draw_formula(ax, edges, partial(chdtrc, first.dof), f"χ²({first.dof})")
    ax.set_title(", ".join(f"p = {number(r.p_value, 3)} ({r.method})" for r in results))
    mark_observed(ax, first.deviance, edges, "Deviance from the saturated model", log=False)


@draws("GoodnessOfFit", kind="channels")
def channel_p_values(result: "GoodnessOfFit", ax: Axes, *, top: int = 40) -> None:
    require_top(top)
    if not result.channels:
        raise InputError("This goodness of fit has no channels to plot.")
    worst = sorted(result.channels, key=lambda channel: np.nan_to_num(channel.p_value, nan=2))[:top]
    draw_bars(ax, {channel.name: channel.p_value for channel in worst}, "p-value")
    if len(worst) < len(result.channels):
        ax.set_title(f"The {len(worst)} lowest of {len(result.channels)}")


@draws("Power", kind="power")
def power_curve(result: "Power", ax: Axes) -> None:
    ax.plot(result.sizes, result.powers, color=BLUE, label="Every critical value")
    label = f"This test: size {number(result.size, 2)}, power {number(result.power, 3)}"
    ax.plot(result.size, result.power, "o", color="black", markersize=7, label=label)
    ax.set(xscale="log", xlabel="Size", ylabel="Power", ylim=(0, 1.03))
    ax.set_xlim(min(1e-3, result.size / 5 or 1e-3), 1)
    legend(ax)


@draws("Power", kind="distribution")
def two_hypotheses(result: "Power", ax: Axes) -> None:
    ax.plot(result.thresholds, result.sizes, color=BLUE, label="Null")
    ax.plot(result.thresholds, result.powers, color=RED, label="Alternative")
    ax.axvline(result.observed_statistic, color="black", label="Observed")
    ax.axvline(result.critical_value, color="black", linestyle="--", label="Critical value")
    ax.set(yscale="log", xlabel="T = 2 ln(L₁/L₀)", ylabel="Probability of T or more")
    ax.set_ylim(min(1e-4, result.size / 30 or 1e-4), 1.5)
    legend(ax)
