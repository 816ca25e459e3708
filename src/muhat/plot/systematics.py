"""Impacts, groups of uncertainties, compatibility between channels, and candidates."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from muhat.core.errors import InputError
from muhat.core.result import number
from muhat.plot.drawing import draws
from muhat.plot.parameters import PULL_LABEL, draw_correlations, draw_pulls
from muhat.plot.rows import Range, draw_ranges, name_rows, require_top
from muhat.plot.stacks import Stack, draw_stack
from muhat.plot.style import (
    BLUE,
    ORANGE,
    guide,
    legend,
    measurement,
    name_ticks,
    panels,
    resize_for_rows,
    symbol,
)

if TYPE_CHECKING:
    from muhat.studies.candidates import Candidates
    from muhat.studies.compatibility import Compatibility
    from muhat.studies.impacts import Impact, Impacts


@draws("Impacts", kind="ranking")
def ranking(result: "Impacts", ax: Axes, *, top: int | None = None) -> None:
    """Pulls on the left. On the right, the change in the parameter of interest."""
    require_top(top := result.top if top is None else top)
    if not (shown := result.parameters[:top]):
        raise InputError("The model has no other free parameter, and so no impacts to plot.")
    names, rows = [impact.name for impact in shown], np.arange(len(shown))
    resize_for_rows(ax, names, width=6.8)
    pulls, changes = panels(ax, 1, 2, width_ratios=(2, 3), wspace=0.02)
    _draw_ranked_pulls(pulls, shown)
    before, after = np.array([[impact.pre_fit, impact.post_fit] for impact in shown]).transpose(
        1, 2, 0
    )
    for side, colour, sign in ((1, BLUE, "+"), (0, ORANGE, "−")):
        # Two shifts that push the same way would hide each other.
        same = (after[0] * after[1] > 0) | (before[0] * before[1] > 0)
        heights, places = np.where(same, 0.36, 0.72), rows + same * (0.18 - 0.36 * side)
        changes.barh(places, after[side], heights, color=colour, label=f"Post-fit {sign}1σ")
        changes.barh(
            places, before[side], heights, fill=False, edgecolor=colour, label=f"Pre-fit {sign}1σ"
        )
    guide(changes, x=0)
    name_ticks(changes, [""] * len(names))
    reach = 1.1 * (np.abs(np.nan_to_num([before, after], posinf=0, neginf=0)).max() or 1)
    changes.set(xlim=(-reach, reach), xlabel=f"Change in {symbol(result.poi, 30)}")
    changes.locator_params(axis="x", nbins=6)
    legend(changes, ncols=2)
    estimate = f"{symbol(result.poi, 16)} = {measurement(result.estimate, *result.errors)}"
    source = "" if result.signal is None else "Asimov data, "
    pulls.set_title(
        f"{estimate}\n{source}top {len(shown)} of {len(result.parameters)}", fontsize=10
    )


def _draw_ranked_pulls(ax: Axes, shown: tuple["Impact", ...]) -> None:
    """A parameter without a constraint has its value written in place of a pull."""
    pulls, widths = np.array([(impact.pull, impact.constraint) for impact in shown]).T
    ax.axvspan(-1, 1, color="#e4e6e8", linewidth=0)
    guide(ax, x=0)
    reach = max(2.4, np.abs(np.nan_to_num(pulls)).max() + 1)
    bars = np.minimum(widths, 2 * reach)
    ax.errorbar(pulls, range(len(shown)), xerr=bars, fmt="o", color="black", linewidth=1.2)
    for row in np.flatnonzero(np.isnan(pulls)).tolist():
        value = measurement(shown[row].value, sum(shown[row].errors) / 2)
        ax.text(0, row, value, ha="center", va="center", fontsize=9)
    name_ticks(ax, [impact.name for impact in shown], fontsize=9)
    ax.set(xlim=(-reach, reach), xlabel=PULL_LABEL)


@draws("Impacts", kind="pulls")
def impact_pulls(result: "Impacts", ax: Axes, *, top: int = 60) -> None:
    kept = [impact for impact in result.parameters if impact.constraint > 0]
    pulls, widths = np.array([(i.pull, i.constraint) for i in kept]).reshape(-1, 2).T
    draw_pulls(ax, [impact.name for impact in kept], pulls, widths, top)


@draws("Impacts", kind="correlations")
def impact_correlations(result: "Impacts", ax: Axes, *, top: int = 20) -> None:
    draw_correlations(ax, result.labels, np.nan_to_num(result.correlation), top, [result.poi])


@draws("Impacts", kind="groups")
def groups(result: "Impacts", ax: Axes, *, top: int = 40) -> None:
    require_top(top)
    parts = [(group.name, group.contribution) for group in result.groups[:top]]
    names, errors = zip(
        ("total", result.errors), ("statistical", result.statistical), *parts, strict=True
    )
    down, up = np.nan_to_num(errors, posinf=0).T
    ax.use_sticky_edges = False
    ax.barh(range(len(names)), down + up, 0.6, -down, color=BLUE)
    guide(ax, x=0)
    rows = zip(names, errors, strict=True)
    name_rows(ax, [f"{name}:  +{up:#.2g} −{down:#.2g}" for name, (down, up) in rows])
    ax.set_xlabel(f"Uncertainty of {symbol(result.poi)}")


@draws("Compatibility", kind="channels")
def compatibility(result: "Compatibility", ax: Axes) -> None:
    rows = [
        Range(c.name, [(c.estimate - c.errors[0], c.estimate + c.errors[1])], c.estimate)
        for c in (*result.channels, result.combined)
    ]
    draw_ranges(ax, rows, symbol(result.poi))
    ax.axvspan(*np.clip(rows[-1].segments[0], *ax.get_xlim()), color="#e4e6e8", zorder=0)
    guide(ax, x=result.combined.estimate)
    ax.axhline(len(rows) - 1.5, color="black", linewidth=0.7)
    ax.set_title(f"Compatibility: p = {number(result.p_value, 3)}")


@draws("Candidates", kind="ranked-bins")
def ranked_bins(result: "Candidates", ax: Axes, *, log: bool = True) -> None:
    observed, signal, background = result.histogram
    samples = {"background": background, "signal": signal}
    stack = Stack("", result.edges, observed, samples, signal + background, 0 * signal)
    title = f"{symbol(result.poi, 20)} = {number(result.signal)}"
    draw_stack(ax, stack, title, log).set_xlabel("log₁₀(s/b)")
