"""Unbinned and least-squares fits, with their residuals below."""

from contextlib import suppress
from itertools import cycle
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.result import number
from muhat.plot.drawing import draws
from muhat.plot.stacks import count_errors, draw_points
from muhat.plot.style import (
    BLUE,
    COLOURS,
    RED,
    as_typed,
    guide,
    legend,
    name_ticks,
    resize,
    with_lower_panel,
)

if TYPE_CHECKING:
    from muhat.fitting.curves import Band
    from muhat.fitting.fit import Fit
    from muhat.fitting.nested import Comparison
    from muhat.model.parametric.data import ParametricChannel, Pieces
    from muhat.studies.components import ComponentDensity, Integral
    from muhat.studies.sweights import SWeights

MAX_BINS = 2000
_CURVE_POINTS = 400


def draw_events(
    ax: Axes, fit: "Fit", channel: str, name: str, window: Any, bins: int | None, log: bool
) -> None:
    """Bins of unequal width are scaled to the narrowest, so that one curve describes them all."""
    from muhat.model.parametric.data import inside
    from muhat.model.parametric.fitted import subdivided
    from muhat.studies.components import window_of

    resize(ax, 6.8, 5.6)
    upper, lower = with_lower_panel(ax)
    compiled, x = fit.model.channel_at(channel, fit.values.vector)
    description, density = compiled.description, compiled.at(x)
    axis = description.axes[description.variables().index(name)]
    window = _within_data(
        description, {n: p for n, p in window_of(description, window).items() if n != name}
    )
    edges, counts, bars = _histogram(description, name, window, bins)
    widths, centres = np.diff(edges), (edges[1:] + edges[:-1]) / 2
    shown = inside(centres, axis.pieces)
    unit = widths[shown].min()
    scale = unit / widths[shown]
    draw_points(upper, centres[shown], counts[shown] * scale, bars[:, shown] * scale, label="Data")
    upper.set(xlim=(edges[0], edges[-1]), ylabel=f"Events / {number(unit, 3)}")
    cuts = (f"{n} in " + ", ".join(f"[{a:g}, {b:g}]" for a, b in p) for n, p in window.items())
    several = len(fit.model.description.all_channels) > 1
    upper.set_title(as_typed("; ".join([*[channel] * several, *cuts])))
    pulls = np.full(len(counts), np.nan)
    if not axis.is_given:
        # The density's own panels are narrow wherever it is.
        fine = subdivided(np.union1d(edges, np.clip(density.panels(name), edges[0], edges[-1])), 4)
        grid = np.union1d(fine, np.linspace(edges[0], edges[-1], _CURVE_POINTS))[1:-1]
        parts, fitted = (
            density.projected({name: grid}, window=window) * unit,
            inside(grid, axis.pieces),
        )
        upper.plot(
            grid,
            np.where(fitted, parts.sum(axis=0), np.nan),
            color=BLUE,
            linewidth=1.8,
            label="Fit",
        )
        upper.plot(grid, np.where(fitted, np.nan, parts.sum(axis=0)), ":", color=BLUE)
        names = [label for label, _ in compiled.prediction().samples]
        for label, part, colour in zip(
            names if 1 < len(names) < len(COLOURS) else (), parts, COLOURS[1:], strict=False
        ):
            upper.plot(grid, part, "--", color=colour, label=as_typed(label))
        expected = density.projected({}, {name: np.array([edges[:-1], edges[1:]])}, window).sum(
            axis=0
        )
        facing = np.where(counts > expected, bars[0], bars[1])
        pulls = (counts - expected) / np.where(facing > 0, facing, np.nan)
    _draw_pulls(lower, centres[shown], pulls[shown], name)
    if log:
        least = np.min(counts * unit / widths, where=counts > 0, initial=max(counts.max(), 1))
        upper.set(yscale="log", ylim=(least / 10, None))
    else:
        upper.set_ylim(bottom=min(counts.min(), 0))
    legend(upper)


def _within_data(channel: "ParametricChannel", window: "dict[str, Pieces]") -> "dict[str, Pieces]":
    """The part of a window in which there are data: within the range, and in whole bins."""
    found = {}
    for name, pieces, edges in (o for o in channel.observables if o.name in window):
        common = np.array([(max(a, c), min(b, d)) for a, b in pieces for c, d in window[name]])
        if edges is not None:
            common = edges[np.abs(common[:, :, None] - edges).argmin(axis=2)]
        found[name] = tuple((a, b) for a, b in common.tolist() if a < b)
        if not found[name]:
            raise InputError(f"That range of {name} lies outside the fitted one.")
    return found


def _histogram(
    channel: "ParametricChannel", name: str, window: "dict[str, Pieces]", bins: int | None
) -> tuple[Floats, Floats, Floats]:
    """The edges, the contents, and their errors down and up."""
    from muhat.model.parametric.data import inside

    k, names = channel.variables().index(name), channel.variables()
    values = (channel.bins[::2] + channel.bins[1::2]) / 2 if channel.is_binned else channel.events
    kept = np.ones(values.shape[1])
    for other, pieces in window.items():
        kept *= inside(values[names.index(other)], pieces)
    axis, edges = channel.axes[k], channel.observables[k].edges
    if edges is None:
        bins = _bin_count(kept.sum(), float(np.ptp(axis.span))) if bins is None else bins
        if not (isinstance(bins, int) and 1 <= bins <= MAX_BINS):
            raise InputError(f"bins must be a whole number from 1 to {MAX_BINS}, not {bins!r}.")
        pieces = np.clip(axis.pieces, *axis.span).tolist()
        each = (
            np.linspace(a, b, 1 + max(round(bins * (b - a) / np.ptp(axis.span)), 1))
            for a, b in pieces
        )
        edges = np.unique(np.concatenate(list(each)))
    edges = edges[(edges >= axis.span[0]) & (edges <= axis.span[1])]
    # An event on the end of a piece counts within that piece.
    places = np.where(
        np.isin(values[k], np.ravel(axis.pieces)[1::2]), np.nextafter(values[k], -np.inf), values[k]
    )
    counts = np.histogram(
        places, edges, weights=kept * (1 if channel.weights is None else channel.weights)
    )[0]
    if channel.variances is None:
        return edges, counts, count_errors(counts)
    return (
        edges,
        counts,
        np.sqrt([np.histogram(places, edges, weights=kept * channel.variances)[0]] * 2),
    )


def _bin_count(events: float, span: float) -> int:
    """About √N bins, of a width with as few digits as the range allows."""
    about = np.clip(np.sqrt(events), 10, 80)

    def digits(count: int) -> tuple[int, float]:
        return len(f"{span / count:.5e}".partition("e")[0].rstrip("0")), abs(count - about)

    return min(range(int(0.7 * about), int(1.4 * about)), key=digits)


def draw_squares(ax: Axes, fit: "Fit", part: int, log: bool) -> None:
    """Points with several coordinates are drawn in the order given."""
    from muhat.fitting.curves import CurveFit

    term, x = fit.model.channel_at(fit.model.others[part].name, fit.values.vector)
    resize(ax, 6.8, 5.6)
    upper, lower = with_lower_panel(ax)
    points, fitted = term.points, term.curve(x)
    along = points.x if points.x.ndim == 1 else np.arange(len(fitted), dtype=float)
    draw_points(upper, along, points.y, points.errors, label="Data")
    _draw_pulls(lower, along, (points.y - fitted) / points.errors)
    grid, curve = along, fitted
    if points.x.ndim == 1:
        grid = np.linspace(along.min(), along.max(), _CURVE_POINTS)
        # A function may know only the positions of the data.
        try:
            with np.errstate(all="ignore"):
                curve = term.curve(x, grid)
        except (ValueError, IndexError):
            grid, curve = np.sort(along), fitted[np.argsort(along)]
    else:
        lower.set_xlabel("Point")
    upper.plot(grid, curve, color=BLUE, linewidth=1.8, label="Fit")
    if isinstance(fit, CurveFit):
        upper.set_title(f"χ² / dof = {number(fit.chi2, 4)} / {fit.dof}")
        with suppress(InferenceError, ValueError, IndexError):
            _shade(upper, grid, fit.band(grid if points.x.ndim == 1 else None, part=part))
    upper.set(ylabel="y", yscale="log" if log else "linear")
    legend(upper)


def _shade(ax: Axes, x: Floats, band: "Band") -> None:
    ax.fill_between(x, band.low, band.high, color=BLUE, alpha=0.3, linewidth=0, label="±1σ")


def _draw_pulls(ax: Axes, x: Floats, pulls: Floats, name: str = "x") -> None:
    ax.axhspan(-2, 2, color=BLUE, alpha=0.12, linewidth=0)
    guide(ax, y=0)
    draw_points(ax, x, pulls, np.zeros(len(x)))
    reach = max(3.5, 1.15 * np.abs(np.nan_to_num(pulls)).max())
    ax.set(xlabel=as_typed(name), ylim=(-reach, reach))
    ax.set_ylabel("Pull", loc="center")


@draws("Band", kind="band")
def error_band(band: "Band", ax: Axes) -> None:
    x = band.x if band.x.ndim == 1 else np.arange(len(band.y), dtype=float)
    if (np.diff(x) > 0).all() and len(x) > 1:
        ax.plot(x, band.y, color=BLUE, linewidth=1.8, label="Fit")
        _shade(ax, x, band)
    else:
        ax.errorbar(x, band.y, band.error, fmt="o", color=BLUE, label="Fit ± 1σ")
    ax.set(xlabel="x" if band.x.ndim == 1 else "Point", ylabel="y")
    legend(ax)


@draws("ComponentDensity", kind="curves")
def component_curves(result: "ComponentDensity", ax: Axes) -> None:
    name, x = next(iter(result.at.items()))
    if len(result.at) > 1:
        name, x = "Point", np.arange(len(x), dtype=float)
    order, curves = np.argsort(x), {"total": result.total, **result.components}
    for (label, y), colour in zip(
        list(curves.items())[: 1 if len(curves) == 2 else None], cycle(COLOURS)
    ):
        low, high = (y[order] + side * result.errors[label][order] for side in (-1, 1))
        ax.plot(
            x[order],
            y[order],
            "-" if label == "total" else "--",
            color=colour,
            marker="o" * (len(x) < 10),
            label=as_typed(label),
        )
        ax.fill_between(x[order], low, high, color=colour, alpha=0.3, linewidth=0)
    ax.set(xlabel=as_typed(name), ylabel="Events per unit")
    legend(ax)


@draws("ComponentDensity", kind="data")
def projection(
    result: "ComponentDensity", ax: Axes, *, bins: int | None = None, log: bool = False
) -> None:
    """Over the events within the range, in the first observable."""
    draw_events(ax, result.fit, result.channel, next(iter(result.at)), result.range, bins, log)


@draws("Integral", kind="components")
def component_integrals(result: "Integral", ax: Axes) -> None:
    values = {**result.components, "total": result.total}
    ax.errorbar(
        range(len(values)), list(values.values()), list(result.errors.values()), fmt="o", color=BLUE
    )
    guide(ax, y=0)
    name_ticks(ax, list(values), "x")
    ax.set(ylabel="Events", xlim=(-0.5, len(values) - 0.5))


@draws("SWeights", kind="weights")
def event_weights(result: "SWeights", ax: Axes) -> None:
    """Against the first observable, for up to 5,000 events."""
    channel = result.fit.model.channel_at(result.channel, result.fit.values.vector)[0].description
    some = slice(None, None, channel.events.shape[1] // 5000 + 1)
    for (name, weights), colour in zip(result.weights.items(), cycle(COLOURS)):
        used = weights if channel.kept is None else weights[channel.kept]
        ax.plot(
            channel.events[0, some],
            used[some],
            ".",
            markersize=3,
            color=colour,
            label=as_typed(name),
        )
    guide(ax, y=0)
    ax.set(xlabel=as_typed(channel.observables[0].name), ylabel="sWeight")
    legend(ax)


@draws("Comparison", kind="criterion")
def information_criteria(result: "Comparison", ax: Axes) -> None:
    criteria = np.array([candidate.aic for candidate in result.candidates])
    excess = criteria - criteria.min()
    ax.plot(excess, "o-", color=BLUE)
    chosen = f"Chosen by the tests at a size of {result.size:g}"
    ax.plot(result.chosen, excess[result.chosen], "o", color=RED, markersize=10, label=chosen)
    ax.set_yscale("symlog", linthresh=10)
    ax.set(ylabel="AIC above the least", ylim=(-0.7, 2 * excess.max() + 1))
    names = [candidate.name for candidate in result.candidates]
    name_ticks(ax, names, "x", rotation=30, ha="right", rotation_mode="anchor")
    legend(ax)
