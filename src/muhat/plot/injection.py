"""Signal injection and coverage."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from muhat.core.result import number, percent
from muhat.plot.drawing import draws
from muhat.plot.style import BLUE, RED, as_typed, expected_band, guide, legend, line_colours, symbol

if TYPE_CHECKING:
    from muhat.studies.coverage import Coverage
    from muhat.studies.linearity import Linearity


def _injected(result: "Linearity", ax: Axes) -> list[float]:
    ax.set_xlabel(f"Injected {symbol(result.poi)}")
    return [point.injected for point in result.points]


@draws("Linearity", kind="linearity")
def linearity(result: "Linearity", ax: Axes) -> None:
    x, band = np.array(_injected(result, ax)), np.array([point.band for point in result.points]).T
    if len(x) == 1:
        x, band = x + np.array([-0.1, 0.1]) * (abs(x[0]) or 1), np.repeat(band, 2, axis=1)
    expected_band(ax, x, band, "Median")
    ax.plot(x, x, color=RED, linewidth=1, label="Injected")
    ax.margins(x=0)
    ax.set_ylabel(f"Estimate ({result.method})")
    legend(ax)


@draws("Linearity", kind="pulls")
def pulls(result: "Linearity", ax: Axes) -> None:
    x = _injected(result, ax)
    ax.plot(x, [point.pull_mean for point in result.points], "o-", color="black", label="Mean pull")
    ax.plot(x, [point.pull_width for point in result.points], "s-", color=BLUE, label="Pull width")
    shares = [point.at_bound for point in result.points]
    ax.plot(x, shares, "^-", color=RED, label="Share of fits at the bound")
    guide(ax, y=0)
    guide(ax, y=1)
    ax.set_ylabel("Pull, or share of fits")
    legend(ax)


@draws("Linearity", kind="belt")
def belt(result: "Linearity", ax: Axes) -> None:
    true = [point.injected for point in result.points]
    low, high = np.array([point.accepted for point in result.points]).T
    ends = np.append([low, high], result.estimate)
    ends = ends[np.isfinite(ends)]
    low, high = np.clip([low, high], ends.min() - np.ptp(ends) / 20, ends.max() + np.ptp(ends) / 20)
    ax.fill_betweenx(true, low, high, color=BLUE, alpha=0.35, label=f"{percent(result.cl)} CL belt")
    ax.axvline(result.estimate, color="black", linewidth=1, label="Observed")
    inside = np.clip([result.low, result.high], min(true), max(true))
    label = f"Interval: [{number(result.low, 3)}, {number(result.high, 3)}]"
    ax.plot([result.estimate] * 2, inside, color=RED, linewidth=3, label=label)
    ax.margins(y=0)
    ax.set(xlabel=f"Estimate ({result.method})", ylabel=f"True {symbol(result.poi)}")
    legend(ax)


@draws("Coverage", kind="coverage", overlays=True)
def coverage(results: Sequence["Coverage"], ax: Axes) -> None:
    for result, colour in zip(results, line_colours(), strict=False):
        true, shares, errors = np.array([(p.true, p.coverage, p.mc_error) for p in result.points]).T
        ax.errorbar(true, shares, errors, fmt="o-", color=colour, label=as_typed(result.method))
    level = results[0].cl
    ax.axhline(level, color="black", linestyle="--", linewidth=1, label=f"Stated: {percent(level)}")
    ax.set(xlabel=f"True {symbol(results[0].poi)}", ylabel="Coverage")
    legend(ax)
