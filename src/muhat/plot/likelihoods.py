"""Profile likelihoods in one and two parameters, and the intervals that they give."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from muhat.core.arrays import Floats
from muhat.core.result import percent
from muhat.plot.drawing import draws
from muhat.plot.rows import Range, draw_ranges
from muhat.plot.style import BLUE, guide, legend, line_colours, symbol

if TYPE_CHECKING:
    from muhat.core.records import Interval
    from muhat.frequentist.feldman_cousins import UnifiedInterval
    from muhat.frequentist.likelihood_scan import LikelihoodScan
    from muhat.frequentist.profile_interval import ProfileInterval
    from muhat.frequentist.regions import ConfidenceRegion

RISE_LABEL = "−2 Δln L"


@draws("LikelihoodScan", kind="likelihood", overlays=True)
def likelihood_scans(scans: Sequence["LikelihoodScan"], ax: Axes) -> None:
    for scan, colour in zip(scans, line_colours(), strict=False):
        order = np.argsort(scan.values)
        marker = "o" if len(order) < 12 else ""
        ax.plot(scan.values[order], scan.twice_delta_nll[order], color=colour, marker=marker)
    finish_rises(ax, scans[0].poi)


def finish_rises(ax: Axes, poi: str) -> None:
    """Label a plot of −2 Δln L, and mark the levels of whole standard deviations."""
    ax.margins(x=0)
    ax.set(xlabel=symbol(poi), ylabel=RISE_LABEL, ylim=(0, ax.get_ylim()[1]))
    top = ax.get_ylim()[1]
    for sigmas in (k for k in (1, 2, 3, 5) if top / 30 < k**2 < top):
        guide(ax, y=sigmas**2)
        ax.text(1.01, sigmas**2, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="center")


@draws("ProfileInterval", kind="likelihood")
def profile(interval: "ProfileInterval", ax: Axes) -> None:
    from muhat.frequentist.likelihood_scan import likelihood_scan

    # The usual scan reaches about 3σ, and an interval may reach further.
    scan = likelihood_scan(interval.model, poi=interval.poi)
    if (ends := [end for end in (interval.low, interval.high) if np.isfinite(end)]) and not (
        scan.values[0] <= min(ends) and max(ends) <= scan.values[-1]
    ):
        span = min(scan.values[0], *ends), max(scan.values[-1], *ends)
        scan = likelihood_scan(interval.model, poi=interval.poi, range=span)
    likelihood_scans([scan], ax)
    shade(ax, interval)
    legend(ax)


@draws("UnifiedInterval", kind="p-values")
def unified_p_values(interval: "UnifiedInterval", ax: Axes) -> None:
    """The interval is where the p-value exceeds 1 − CL. Closed forms have tested no values."""
    if not len(interval.tested):
        intervals([interval], ax)
        return
    ax.plot(interval.tested, interval.p_values, "o", color="black", ms=3, label="Values tested")
    guide(ax, y=1 - interval.cl)
    shade(ax, interval)
    ax.set(xlabel=symbol(interval.poi), ylabel="p-value", ylim=(0, None))
    legend(ax)


def shade(ax: Axes, interval: "Interval") -> None:
    """Shade an interval, up to the edge of what is drawn if it has no end."""
    ends = np.array(interval.segments)
    seen = np.append(ends[np.isfinite(ends)], ax.get_xlim())
    label: str | None = f"{percent(interval.cl)} interval ({interval.method})"
    for low, high in np.clip(ends, seen.min(), seen.max()):
        ax.axvspan(low, high, color=BLUE, alpha=0.25, linewidth=0, label=label)
        label = None


@draws("Interval", kind="summary", overlays=True)
def intervals(results: Sequence["Interval"], ax: Axes) -> None:
    rows = [Range(f"{r.method}, {percent(r.cl)}", r.segments, r.estimate) for r in results]
    draw_ranges(ax, rows, symbol(results[0].poi))


@draws("Intervals", kind="summary", overlays=True)
def several_intervals(results: Sequence[Any], ax: Axes) -> None:
    rows = [
        Range(symbol(i.poi) + f" ({result.method})" * (len(results) > 1), i.segments, i.estimate)
        for group in zip(*(result.intervals for result in results), strict=True)
        for i, result in zip(group, results, strict=True)
    ]
    draw_ranges(ax, rows, f"Estimate and {percent(results[0].intervals[0].cl)} interval")


def draw_outline(ax: Axes, lines: Sequence[Floats], label: str, **look: Any) -> None:
    """Any number of lines, each as rows (x, y), under one label."""
    gap = np.full((1, 2), np.nan)
    ax.plot(
        *np.concatenate([gap, *(np.vstack([line, gap]) for line in lines)]).T, label=label, **look
    )


@draws("ConfidenceRegion", kind="contours", overlays=True)
def regions(results: Sequence["ConfidenceRegion"], ax: Axes) -> None:
    first = results[0]
    rises = np.ma.masked_invalid(first.twice_delta_nll.T)
    shading = ax.contourf(
        *first.axes,
        rises,
        np.arange(13),
        cmap="Blues_r",
        extend="max",
        alpha=0.45,
        antialiased=True,
    )
    ax.figure.colorbar(shading, ax=ax, label=RISE_LABEL, pad=0.02)
    for region, colour in zip(results, line_colours(), strict=False):
        name = f"{percent(region.cl)} CL ({region.method})"
        draw_outline(ax, region.contours, name, color=colour)
    ax.plot(*first.estimate, "+", color="black", ms=11, mew=2, clip_on=False, label="Best fit")
    ax.set(xlabel=symbol(first.pois[0]), ylabel=symbol(first.pois[1]))
    legend(ax)
