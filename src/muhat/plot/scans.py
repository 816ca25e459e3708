"""Scans over hypotheses: Brazil plots, local p-values and exclusion contours."""

from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import LogLocator, NullFormatter
from scipy.special import ndtr

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.result import number, percent
from muhat.plot.distributions import draw_toys, mark_observed
from muhat.plot.drawing import draws
from muhat.plot.likelihoods import draw_outline
from muhat.plot.posteriors import draw_density
from muhat.plot.rows import BandRow, draw_outcomes, require_top
from muhat.plot.style import (
    COLOURS,
    GREEN_BAND,
    GREY,
    RED,
    YELLOW_BAND,
    as_typed,
    expected_band,
    guide,
    legend,
    limit_title,
    line_colours,
    symbol,
)

if TYPE_CHECKING:
    from muhat.studies.elsewhere import LookElsewhere
    from muhat.studies.scan_posterior import ScanPosterior
    from muhat.studies.scan_result import Scan

_MOST_LISTED = 100
_LEAST_SHOWN = 1e-8


@draws("Scan", kind="exclusion")
def exclusion(scan: "Scan", ax: Axes) -> None:
    """Contours in two dimensions. Otherwise the limits, or whatever else the scan has found."""
    if len(scan.axes) == 2 and scan.excluded:
        _contours(scan, ax)
    elif scan.limit_methods:
        limits(scan, ax)
    elif np.isfinite(scan.cls).any():
        cls_values(scan, ax)
    elif scan.weights and np.isnan(scan.p_values).all():
        candidates(scan, ax)
    elif np.isnan(scan.p_values).all():
        bayes_factors(scan, ax)
    else:
        p_values(scan, ax)


@draws("Scan", kind="limits")
def limits(scan: "Scan", ax: Axes, *, log: bool | None = None) -> None:
    """The first method that has a band shows it, and the others are lines over it."""
    tables = {method: scan.limits(method) for method in scan.limit_methods}
    _require_some([*tables.values()], "limits")
    label = f"{limit_title(scan.cl, tables)} on {symbol(scan.poi, 24)}"
    if len(scan.axes) != 1:
        _list(scan, ax, tables, label)
        return
    x, order = _line(scan, ax)
    _draw_lines(ax, x, {method: table[order] for method, table in tables.items()})
    values = np.array([point.value for point in scan.points])[order]
    ax.plot(x, values, color=RED, linewidth=1, linestyle="-.", label="Hypothesis")
    first = next(iter(tables))
    for index, piece in enumerate(scan.excluded[first].observed if first in scan.excluded else ()):
        name = None if index else f"Excluded ({first})"
        ax.axvspan(piece[0], piece[1], 0, 0.03, color=RED, alpha=0.55, linewidth=0, label=name)
    seen = np.append([*tables.values()], values)
    seen = seen[np.isfinite(seen) & (seen > 0)]
    if seen.max() > 12 * seen.min() if log is None else log:
        ax.set(yscale="log", ylim=(seen.min() / 1.6, 1.4 * seen.max()))
        ax.yaxis.set_major_locator(
            LogLocator(subs=(1, 2, 5) if seen.max() < 300 * seen.min() else (1,))
        )
        ax.yaxis.set_major_formatter("{x:g}")
        ax.yaxis.set_minor_formatter(NullFormatter())
    else:
        ax.set_ylim(0, 1.08 * seen.max())
    ax.set_ylabel(label)
    legend(ax)


@draws("Scan", kind="cls")
def cls_values(scan: "Scan", ax: Axes) -> None:
    _require_some(table := scan.cls, "tests")
    if len(scan.axes) != 1:
        _list(scan, ax, {"cls": table}, "CLs")
        return
    x, order = _line(scan, ax)
    _draw_lines(ax, x, {"cls": table[order]})
    ax.axhline(1 - scan.cl, color=RED, linewidth=1, label=f"{percent(scan.cl)} CL")
    least = np.clip(np.nanmin(table[:, [0, 3]]), _LEAST_SHOWN, (1 - scan.cl) / 5)
    ax.set(yscale="log", ylabel="CLs", ylim=(least / 2, 1.3))
    legend(ax)


@draws("Scan", kind="p-values")
def p_values(scan: "Scan", ax: Axes) -> None:
    _require_some(scan.p_values, "significances")
    observed = np.array([point.z and point.z.observed for point in scan.points], dtype=float)
    if len(scan.axes) == 2:
        _map(scan, ax, observed, "Local significance")
        return
    x, order = _line(scan, ax)
    expected = np.array([point.expected_z for point in scan.points], dtype=float)
    ax.plot(x, ndtr(-expected[order]), "--", color="black", lw=1.2, label="Expected with signal")
    _draw_local(ax, x, scan.p_values[order], np.nanmin(np.append(ndtr(-expected), 1)))


def _draw_local(ax: Axes, x: Floats, local: Floats, in_view: float = 1.0) -> None:
    ax.plot(x, local, "o-", color="black", markersize=3.5, label="Observed")
    least = min(np.min(local, where=local > 0, initial=1e-3), max(in_view, 1e-7)) / 4
    for sigmas in range(1, 40, 1 if least > 1e-30 else 5):
        if (level := float(ndtr(-sigmas))) > least:
            guide(ax, y=level)
            ax.text(1.01, level, f"{sigmas}σ", transform=ax.get_yaxis_transform(), va="center")
    ax.set(yscale="log", ylabel="Local p-value", ylim=(least, 1.5))
    legend(ax)


@draws("Scan", kind="candidates")
def candidates(scan: "Scan", ax: Axes, *, top: int = 8) -> None:
    require_top(top)
    heaviest = [item for item in scan.weights.items() if np.any(item[1] > 0)][:top]
    _require_some([weights for _, weights in heaviest], "candidates")
    x, order = _line(scan, ax)
    for name, weights in heaviest:
        ax.plot(x, weights[order], "o-", markersize=3, label=as_typed(name, 28))
    ax.set(ylabel="Weight, ln(1 + s/b)", ylim=(0, None))
    legend(ax)


@draws("Scan", kind="bayes-factors")
def bayes_factors(scan: "Scan", ax: Axes) -> None:
    found = [point.log_bayes_factor for point in scan.points]
    _require_some(logs := np.array([o and o.observed for o in found], dtype=float), "Bayes factors")
    if len(scan.axes) == 2:
        _map(scan, ax, logs, "ln B")
        return
    x, order = _line(scan, ax)
    ax.plot(x, logs[order], "o-", color="black")
    guide(ax, y=0)
    ax.set_ylabel("ln B, against the background alone")


def _require_some(values: Any, what: str) -> None:
    if not np.isfinite(values).any():
        raise InputError(f"This scan has no {what} to plot. Ask for them with `compute`.")


def _line(scan: "Scan", ax: Axes) -> tuple[Floats, Any]:
    """The rising positions along the one axis, or else the points' numbers; and their order."""
    on_axis = len(scan.axes) == 1
    positions = scan.coordinates[:, 0] if on_axis else np.arange(len(scan.points), dtype=float)
    ax.set_xlabel(as_typed(scan.axes[0]) if on_axis else "Point")
    ax.margins(x=0)
    order = np.argsort(positions, kind="stable")
    return positions[order], order


def _draw_lines(ax: Axes, x: Floats, tables: dict[str, Floats]) -> None:
    banded = False
    for (method, table), colour in zip(tables.items(), line_colours(), strict=False):
        named = f" ({method})" * (len(tables) > 1)
        # An infinite limit runs off the top.
        observed, *band = np.minimum(table, 100 * table[np.isfinite(table)].max(initial=0)).T
        # Methods often agree, so the later ones must leave the first visible.
        look: dict[str, Any] = (
            {"marker": "o"}
            if colour == "black"
            else {"marker": "s", "ls": ":", "mfc": "none", "ms": 6}
        )
        ax.plot(x, observed, color=colour, zorder=3, label=f"Observed{named}", **look)
        if np.isfinite(band).any() and banded:
            ax.plot(x, band[2], "--", color=colour, linewidth=1.2, label=f"Expected{named}")
        elif np.isfinite(band).any():
            expected_band(ax, x, np.array(band), f"Expected{named}")
            banded = True


def _list(scan: "Scan", ax: Axes, tables: dict[str, Floats], label: str) -> None:
    """A row for each point of a scan that is not along one axis."""
    rows = [
        BandRow(
            point.name + f" ({method})" * (len(tables) > 1),
            table[index, 0],
            tuple(table[index, 1:]) if np.isfinite(table[index, 1:]).any() else None,
        )
        for index, point in enumerate(scan.points)
        for method, table in tables.items()
    ]
    if len(rows) <= _MOST_LISTED and len(scan.axes) != 2:
        draw_outcomes(ax, rows, label)
    elif len(scan.axes) == 2:
        observed = next(iter(tables.values()))[:, 0]
        _map(scan, ax, np.log10(np.maximum(observed, _LEAST_SHOWN)), f"log₁₀ of {label}")
    else:
        raise InputError("These points are too many to list. Give the scan one or two `axes`.")


def _map(scan: "Scan", ax: Axes, values: Floats, label: str) -> None:
    size = np.clip(8000 / len(values), 8, 90)
    x, y = scan.coordinates.T
    marks = ax.scatter(x, y, size, values, marker="s", cmap="viridis")
    ax.figure.colorbar(marks, ax=ax, label=label, pad=0.02)
    ax.set(xlabel=as_typed(scan.axes[0]), ylabel=as_typed(scan.axes[1]))


def _contours(scan: "Scan", ax: Axes) -> None:
    """The points say which side of a line is excluded."""
    (first, found), *others = scan.excluded.items()
    draw_outline(ax, found.observed, "Observed", color="black", linewidth=2, zorder=3)
    if found.expected:
        draw_outline(ax, found.expected[2], "Expected", color="black", linestyle="--", zorder=2.5)
        for k, colour in ((1, GREEN_BAND), (2, YELLOW_BAND)):
            draw_outline(ax, found.expected[2 - k] + found.expected[2 + k], f"±{k}σ", color=colour)
    for (name, other), colour in zip(others, COLOURS, strict=False):
        draw_outline(ax, other.observed, f"Observed ({name})", color=colour)
    if first in scan.limit_methods:
        margins = np.array([point.value for point in scan.points]) - scan.limits(first)[:, 0]
    else:
        margins = 1 - scan.cl - scan.cls[:, 0]
    for chosen, marker, colour, name in (
        (margins > 0, "o", RED, "Excluded"),
        (margins <= 0, "o", GREY, "Not excluded"),
        (np.isnan(margins), "x", "black", "No result"),
    ):
        if chosen.any():
            ax.plot(*scan.coordinates[chosen].T, marker, color=colour, markersize=3, label=name)
    ax.set(xlabel=as_typed(scan.axes[0]), ylabel=as_typed(scan.axes[1]))
    ax.set_title(f"Exclusion at {percent(scan.cl)} CL")
    legend(ax)


@draws("LookElsewhere", kind="distribution")
def largest_excesses(result: "LookElsewhere", ax: Axes) -> None:
    seen = np.append(result.toy_maxima, observed := float(np.nanmax(result.local_statistics)))
    edges = np.linspace(0, 1.05 * max(seen[np.isfinite(seen)].max(), 1), 51)
    draw_toys(ax, edges, result.toy_maxima, None, "No signal")
    ax.set_title(f"Local Z = {number(result.local_z, 3)}, global Z = {number(result.z, 3)}")
    mark_observed(ax, observed, edges, "Largest $q_0$ in the scan", log=True)


@draws("LookElsewhere", kind="p-values")
def local_and_global(result: "LookElsewhere", ax: Axes) -> None:
    """The local p-values are those of the asymptotic formula."""
    on_axis = len(result.labels) == 1 and not isinstance(result.values[0][0], str)
    x = np.array([values[0] if on_axis else i for i, values in enumerate(result.values)], float)
    ax.set_xlabel(as_typed(result.labels[0]) if on_axis else "Point")
    ax.axhline(result.p_value, color=RED, label=f"Global p-value: {number(result.p_value, 2)}")
    ax.set_title("Local p-values from the asymptotic formula")
    _draw_local(ax, x, ndtr(-np.sqrt(result.local_statistics)))


@draws("ScanPosterior", kind="posterior")
def scan_posterior(result: "ScanPosterior", ax: Axes) -> None:
    label = f"{percent(result.cl)} credibility"
    draw_density(ax, result.density, result.label, result.prior, result.segments, label)
    prior = result.prior_density
    ax.plot(prior.centres, prior.heights, "--", color=GREY, label="Prior")
    ax.set_xlim(*result.density.edges[[0, -1]])
    legend(ax)
