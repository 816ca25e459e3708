"""Unbinned and least-squares fits, with their residuals below."""

from contextlib import suppress
from typing import TYPE_CHECKING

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
    from muhat.model.parametric.samples import Sample, SampleTerm

MAX_BINS = 2000
_CURVE_POINTS = 400


def draw_events(ax: Axes, term: "SampleTerm", x: Floats, bins: int | None, log: bool) -> None:
    """Bins of unequal width are scaled to the narrowest, so that one curve describes them all."""
    from muhat.model.parametric.mixture import MixtureTerm
    from muhat.model.parametric.samples import RULE, nodes_and_weights, subdivided

    resize(ax, 6.8, 5.6)
    upper, lower = with_lower_panel(ax)
    edges, counts, bars = _histogram(term.sample, bins)
    widths, events = np.diff(edges), 1.0 if term.extended else term.total
    unit, centres = widths.min(), (edges[1:] + edges[:-1]) / 2
    draw_points(upper, centres, counts * unit / widths, bars * unit / widths, label="Data")
    # The term's own panels are narrow wherever the density is.
    cuts = np.union1d(edges, np.clip(term.panels(x), edges[0], edges[-1]))
    grid = np.union1d(subdivided(cuts, 6), np.linspace(edges[0], edges[-1], _CURVE_POINTS))[1:-1]
    upper.plot(grid, term.density(x, grid) * events * unit, color=BLUE, linewidth=1.8, label="Fit")
    if isinstance(term, MixtureTerm) and 1 < len(term.shapes) < len(COLOURS):
        for shape, part, colour in zip(term.shapes, term.parts(x, grid), COLOURS[1:], strict=False):
            upper.plot(grid, part * events * unit, "--", color=colour, label=as_typed(shape.name))
    nodes, weights = nodes_and_weights(cuts, RULE)
    masses = (term.density(x, nodes.ravel()).reshape(nodes.shape) * weights).sum(axis=1)
    expected = events * np.add.reduceat(masses, np.searchsorted(cuts, edges[:-1]))
    facing = np.where(counts > expected, bars[0], bars[1])
    _draw_pulls(lower, centres, (counts - expected) / np.where(facing > 0, facing, np.nan))
    upper.set(xlim=(edges[0], edges[-1]), ylabel=f"Events / {number(unit, 3)}")
    if log:
        least = np.min(counts * unit / widths, where=counts > 0, initial=max(counts.max(), 1))
        upper.set(yscale="log", ylim=(least / 10, None))
    else:
        upper.set_ylim(bottom=min(counts.min(), 0))
    legend(upper)


def _histogram(sample: "Sample", bins: int | None) -> tuple[Floats, Floats, Floats]:
    """The edges, the contents, and their errors down and up."""
    edges, counts, variances = sample.edges, sample.weights, sample.variances
    if edges is None or counts is None:
        bins = _bin_count(sample) if bins is None else bins
        if not (isinstance(bins, int) and 1 <= bins <= MAX_BINS):
            raise InputError(f"bins must be a whole number from 1 to {MAX_BINS}, not {bins!r}.")
        edges = np.linspace(*sample.span(), bins + 1)
        counts = np.histogram(sample.events, edges, weights=sample.weights)[0].astype(float)
        if variances is not None:
            variances = np.histogram(sample.events, edges, weights=variances)[0]
    return edges, counts, count_errors(counts) if variances is None else np.sqrt([variances] * 2)


def _bin_count(sample: "Sample") -> int:
    """About √N bins, of a width with as few digits as the range allows."""
    about, span = np.clip(np.sqrt(len(sample.events)), 10, 80), np.ptp(sample.span())

    def digits(count: int) -> tuple[int, float]:
        return len(f"{span / count:.5e}".partition("e")[0].rstrip("0")), abs(count - about)

    return min(range(int(0.7 * about), int(1.4 * about)), key=digits)


def draw_squares(ax: Axes, fit: "Fit", part: int, log: bool) -> None:
    """Points with several coordinates are drawn in the order given."""
    from muhat.fitting.curves import CurveFit
    from muhat.model.functions.least_squares import SquaresTerm
    from muhat.model.model import TermModel

    assert isinstance(fit.model, TermModel)
    term, x = fit.model.terms[part], fit.values.vector[fit.model.places[part]]
    assert isinstance(term, SquaresTerm)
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


def _draw_pulls(ax: Axes, x: Floats, pulls: Floats) -> None:
    ax.axhspan(-2, 2, color=BLUE, alpha=0.12, linewidth=0)
    guide(ax, y=0)
    draw_points(ax, x, pulls, np.zeros(len(x)))
    reach = max(3.5, 1.15 * np.abs(np.nan_to_num(pulls)).max())
    ax.set(xlabel="x", ylim=(-reach, reach))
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
