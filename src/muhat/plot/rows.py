"""Plots with a named row for each number."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes

from muhat.core.errors import InputError
from muhat.plot.style import (
    BLUE,
    GREEN_BAND,
    YELLOW_BAND,
    legend,
    name_ticks,
    resize_for_rows,
)

MAX_ROWS = 1000


class Range(NamedTuple):
    """Stretches along a line, of which there may be none, and perhaps a best value."""

    name: str
    segments: Sequence[tuple[float, float]]
    estimate: float | None = None


class BandRow(NamedTuple):
    """An observed number and the band that was expected. Either may be missing."""

    name: str
    observed: float | None
    expected: Sequence[float] | None
    error: float = 0.0


def require_top(top: int) -> None:
    if not (isinstance(top, int) and 1 <= top <= MAX_ROWS):
        raise InputError(f"top must be a whole number from 1 to {MAX_ROWS}, not {top!r}.")


def name_rows(ax: Axes, names: Sequence[str]) -> None:
    resize_for_rows(ax, names)
    name_ticks(ax, names)


def draw_bars(ax: Axes, values: dict[str, float | None], label: str) -> None:
    """A bar for each value, with the value written at its end."""
    known = {name: value for name, value in values.items() if value is not None}
    lengths = np.nan_to_num(list(known.values()), posinf=0, neginf=0)
    bars = ax.barh(range(len(known)), lengths, height=0.6, color=BLUE)
    ax.bar_label(bars, [f"{value:.3g}" for value in known.values()], padding=3, fontsize=9)
    ax.margins(x=0.18)
    name_rows(ax, list(known))
    ax.set_xlabel(label)


def draw_ranges(ax: Axes, ranges: Sequence[Range], label: str) -> None:
    """An end at infinity runs to the edge, and has an arrowhead."""
    numbers = np.array([end for row in ranges for part in row.segments for end in part])
    finite = numbers[np.isfinite(numbers)] if np.isfinite(numbers).any() else np.array([0.0, 1.0])
    margin = 0.1 * (np.ptp(finite) or 1.0)
    for place, row in enumerate(ranges):
        for segment in row.segments:
            ends = np.clip(segment, finite.min() - margin, finite.max() + margin)
            ax.plot(ends, [place] * 2, color=BLUE, linewidth=2.5)
            for end, true, head in zip(ends, segment, "<>", strict=True):
                ax.plot(end, place, "|" if end == true else head, color=BLUE, ms=10, mew=2)
        if row.estimate is not None:
            ax.plot(row.estimate, place, "o", color="black", markersize=6)
    name_rows(ax, [row.name + ("" if row.segments else " (empty)") for row in ranges])
    ax.set_xlabel(label)


def draw_outcomes(ax: Axes, outcomes: Sequence[BandRow], label: str) -> None:
    """Each observed value over its green and yellow band. An infinite band runs off the axes."""
    rows = np.array([(o.observed, *(o.expected or (np.nan,) * 5)) for o in outcomes], dtype=float)
    edge = 1.12 * (rows[np.isfinite(rows)].max(initial=0) or 1.0)
    observed, places = rows[:, 0], np.arange(len(rows))
    errors = [outcome.error for outcome in outcomes]
    ax.errorbar(observed, places, xerr=errors, fmt="o", color="black", ms=6, label="Observed")
    if (banded := np.array([outcome.expected is not None for outcome in outcomes])).any():
        band, places = np.clip(np.nan_to_num(rows[banded, 1:].T), 0, 2 * edge), places[banded]
        ends = places - 0.3, places + 0.3
        ax.vlines(band[2], *ends, color="black", linestyle="--", linewidth=1.2, label="Expected")
        for k, colour in ((1, GREEN_BAND), (2, YELLOW_BAND)):
            low, high = band[2 - k], band[2 + k]
            ax.barh(places, high - low, 0.6, low, color=colour, zorder=1 - k / 10, label=f"±{k}σ")
        legend(ax)
    name_rows(ax, [outcome.name for outcome in outcomes])
    ax.set(xlabel=label, xlim=(0, edge))
