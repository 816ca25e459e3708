"""Upper limits, and the curves that they are read from."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from muhat.core.arrays import Floats
from muhat.core.records import BAND
from muhat.core.result import percent
from muhat.plot.drawing import draws
from muhat.plot.rows import BandRow, draw_outcomes
from muhat.plot.style import (
    RED,
    expected_band,
    legend,
    limit_title,
    line_colours,
    measurement,
    symbol,
)

if TYPE_CHECKING:
    from muhat.core.records import Limit

_BAYES_POINTS, _TRACED_POINTS = 200, 40
_TAILS = {"cls": "CLs", "bayes": "Posterior tail"}


@draws("Limit", kind="curve", overlays=True)
def limit_curves(results: Sequence["Limit"], ax: Axes) -> None:
    """Each limit is where its curve falls through 1 − CL. A posterior's curve is its upper tail."""
    first, banded = results[0], False
    curves = [_curves(limit) for limit in results]
    if any(observed is None for observed, _ in curves):
        limits(results, ax)
        return
    for limit, (observed, expected), colour in zip(results, curves, line_colours(), strict=False):
        assert observed is not None
        value = "empty" if np.isnan(limit.observed) else measurement(limit.observed)
        label = f"Observed ({limit.method}): {value}"
        line = "-" if limit is first else "-."  # Methods often agree, and would hide each other.
        ax.plot(*observed.T, color=colour, linestyle=line, zorder=3, label=label)
        ax.plot(limit.observed, 1 - limit.cl, "o", color=colour, markersize=6, zorder=4)
        if expected is not None and limit.expected and not banded:
            # The columns for an infinite part of the band are missing: nothing is excluded there.
            band = np.vstack([expected.T[1:], np.ones((len(BAND), len(expected)))])[: len(BAND)]
            expected_band(ax, expected[:, 0], band, f"Expected: {measurement(limit.expected[2])}")
            banded = True
    ax.axhline(1 - first.cl, color=RED, linewidth=1)
    names = dict.fromkeys(_TAILS.get(limit.method.split("-")[0], "CLs+b") for limit in results)
    ax.set(xlabel=symbol(first.poi), ylabel=", ".join(names), yscale="log")
    ax.margins(x=0)
    if ax.get_xlim()[0] < 0.01 * ax.get_xlim()[1]:
        ax.set_xlim(left=min(0, ax.get_xlim()[0]))
    ax.set_ylim((1 - first.cl) / 50, 1.1)
    ax.set_title(limit_title(first.cl, (limit.method for limit in results)))
    legend(ax)


def _curves(limit: "Limit") -> tuple[Floats | None, Floats | None]:
    """Rows of (μ, the observed probability), and of (μ, its band)."""
    from muhat.frequentist.records import FrequentistLimit

    if isinstance(limit, FrequentistLimit) and limit.trace:
        ends = np.array([limit.observed, *(limit.expected or ())])
        if not len(ends := ends[np.isfinite(ends)]):
            return None, None
        rows = limit.trace(1.2 * ends.max() * np.linspace(1e-3, 1, _TRACED_POINTS))
        return rows[:, :2], np.delete(rows, 1, axis=1)
    if isinstance(limit, FrequentistLimit):
        return limit.curve, limit.expected_curves
    density = getattr(limit, "density", None)
    if density is None:
        return None, None
    start = density.edges[0]
    values = np.linspace(start, start + 1.7 * (limit.observed - start), _BAYES_POINTS)
    return np.column_stack([values, 1 - density.cdf(values)]), None


@draws("Limit", kind="summary", overlays=True)
def limits(results: Sequence["Limit"], ax: Axes) -> None:
    first, rows = results[0], []
    for limit in results:
        name = limit.method + ("" if limit.cl == first.cl else f", {percent(limit.cl)}")
        rows.append(BandRow(name, limit.observed, limit.expected, limit.mc_error))
    title = limit_title(first.cl, (limit.method for limit in results))
    draw_outcomes(ax, rows, f"{title} on {symbol(first.poi)}")
