"""A fit's pulls and correlations."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.plot.rows import Range, draw_ranges, require_top
from muhat.plot.style import (
    GREEN_BAND,
    NAME_WIDTH,
    YELLOW_BAND,
    as_typed,
    guide,
    measurement,
    name_ticks,
    panels,
    resize,
    resize_for_rows,
)

if TYPE_CHECKING:
    from muhat.fitting.fit import Fit

_ROWS_IN_A_COLUMN, _MOST_COLUMNS = 40, 5
_MOST_WRITTEN = 25
PULL_LABEL = "(θ − θ₀) / Δθ"


def fit_values(fit: "Fit", ax: Axes, *, top: int = 40) -> None:
    """The parameters of interest and those without a constraint, each with its error."""
    require_top(top)
    rows = [
        Range(f"{label} = {measurement(value, error)}", [(value - error, value + error)], value)
        for label, value, error, pull in zip(
            fit.labels, fit.values.vector, fit.errors.vector, fit.pulls.vector, strict=True
        )
        if label in fit.pois or np.isnan(pull)
    ]
    draw_ranges(ax, rows[:top], "Value" + f" (the first {top} of {len(rows)})" * (len(rows) > top))


def fit_pulls(fit: "Fit", ax: Axes, *, top: int = 60) -> None:
    """Each constrained parameter's pull and error, in units of its constraint's width."""
    pulls, widths = fit.pulls.vector, fit.errors.vector / fit.model.parameters.widths
    kept = np.flatnonzero(np.isfinite(pulls) & (widths > 0))
    labels = fit.labels
    draw_pulls(ax, [labels[i] for i in kept], pulls[kept], widths[kept], top)


def draw_pulls(ax: Axes, names: Sequence[str], pulls: Floats, widths: Floats, top: int) -> None:
    """The `top` about which the data say most, by their divergence from the constraint."""
    require_top(top)
    if not names:
        raise InputError("The fit has no constrained parameter, and so no pulls to plot.")
    narrowed = np.minimum(widths, 1)
    order = np.argsort(-(pulls**2 + narrowed**2 - 2 * np.log(narrowed)), kind="stable")[:top]
    columns = min(math.ceil(len(order) / _ROWS_IN_A_COLUMN), _MOST_COLUMNS)
    resize_for_rows(ax, [names[i] for i in order], columns, width=4.6 if columns == 1 else 2.6)
    reach = max(2.6, np.abs(pulls[order]).max() + 0.6)
    for panel, part in zip(panels(ax, 1, columns), np.array_split(order, columns), strict=True):
        panel.axvspan(-2, 2, color=YELLOW_BAND, linewidth=0)
        panel.axvspan(-1, 1, color=GREEN_BAND, linewidth=0)
        guide(panel, x=0)
        bars = np.minimum(widths[part], 2 * reach)
        panel.errorbar(pulls[part], range(len(part)), xerr=bars, fmt="o", color="black", lw=1.2)
        name_ticks(panel, [names[i] for i in part], fontsize=9)
        panel.set(xlim=(-reach, reach), xlabel=PULL_LABEL)
    if len(order) < len(names):
        ax.set_title(f"The {len(order)} most moved of {len(names)}", fontsize=10)


def fit_correlations(fit: "Fit", ax: Axes, *, top: int = 20) -> None:
    """The parameters of interest, and those with the strongest correlations."""
    errors, labels = fit.errors.vector, fit.labels
    kept = np.flatnonzero((errors > 0) & np.isfinite(errors))
    matrix = fit.correlation[np.ix_(kept, kept)]
    draw_correlations(ax, [labels[i] for i in kept], matrix, top, fit.pois)


def draw_correlations(
    ax: Axes, names: Sequence[str], matrix: Floats, top: int, first: Sequence[str] = ()
) -> None:
    require_top(top)
    if len(names) < 2:
        raise InputError("Correlations need two parameters that are free and bounded.")
    strength = np.abs(matrix - np.eye(len(names))).max(axis=1) + 2 * np.isin(names, first)
    order = np.argsort(-strength, kind="stable")[:top]
    shown, chosen = matrix[np.ix_(order, order)], [names[i] for i in order]
    side = min(2.6 + 0.27 * len(order), 40) + 0.05 * max(
        len(as_typed(n, NAME_WIDTH)) for n in chosen
    )
    resize(ax, side + 1.6, side)
    image = ax.imshow(shown, cmap="RdBu_r", vmin=-1, vmax=1, aspect="auto")
    ax.figure.colorbar(image, ax=ax, label="Correlation", aspect=30, pad=0.02)
    if len(order) <= _MOST_WRITTEN:
        for row, column in np.argwhere((np.abs(shown) >= 0.05) & ~np.eye(len(order), dtype=bool)):
            value = shown[row, column]
            look = {"color": "white" if abs(value) > 0.6 else "black", "fontsize": 7}
            text = f"{value:.2f}".replace("-", "−")
            ax.text(column, row, text, look, ha="center", va="center", in_layout=False)
    name_ticks(ax, chosen, fontsize=9)
    name_ticks(ax, chosen, "x", fontsize=9, rotation=45, ha="right", rotation_mode="anchor")
    if len(order) < len(names):
        ax.set_title(f"The {len(order)} most correlated of {len(names)}", fontsize=10)
