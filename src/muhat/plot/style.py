"""The look that all plots share: mplhep's conventions, at the size of a journal's column."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import matplotlib
import mplhep
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.gridspec import GridSpec
from matplotlib.rcsetup import cycler
from matplotlib.ticker import NullLocator

from muhat.core.arrays import Floats
from muhat.core.result import percent, with_errors

# Petroff's ten colours (arXiv:2107.02270), which stay apart for colour-blind readers.
COLOURS = (
    "#3f90da", "#ffa90e", "#bd1f01", "#94a4a2", "#832db6",
    "#a96b59", "#e76300", "#b9ac70", "#717581", "#92dadd",
)  # fmt: skip
BLUE, ORANGE, RED, GREY = COLOURS[:4]
GREEN_BAND, YELLOW_BAND = "#4cc25a", "#ffdf4f"
OWN_FIGURE = "muhat"
FIGURE_SIZE = 6.4, 4.8
NAME_WIDTH = 72
_LEGEND_WIDTH, _HANDLE_WIDTH = 80, 7  # in characters

# Named outright, because "sans-serif" would be looked up again when the user saves the figure.
_FONTS = ["TeX Gyre Heros", "DejaVu Sans"]
_STYLE: dict[Any, Any] = mplhep.style.ROOT | {
    "axes.formatter.limits": (-4, 5),
    "axes.formatter.useoffset": False,
    "axes.linewidth": 1.0,
    "axes.prop_cycle": cycler(color=COLOURS),
    "axes.titlelocation": "left",
    "axes.titlesize": "medium",
    "axes.unicode_minus": True,
    "figure.figsize": FIGURE_SIZE,
    "font.family": _FONTS,
    "font.size": 12,
    "lines.markersize": 4.5,
    "savefig.dpi": 150,
    "svg.hashsalt": "muhat",
    "text.parse_math": True,
    "text.usetex": False,
}


def styled() -> AbstractContextManager[None]:
    """The style, for the length of a `with` block only."""
    return matplotlib.rc_context(_STYLE)


def style_axes(ax: Axes) -> None:
    """Ticks point inwards on all four sides. Set on the axes, where they outlast `styled`."""
    ax.minorticks_on()
    ax.tick_params(which="both", direction="in", top=True, right=True, labelfontfamily=_FONTS)
    ax.tick_params(which="both", labelsize=10, pad=4)
    ax.tick_params(which="major", length=6)
    ax.tick_params(which="minor", length=3)
    ax.set_axisbelow(False)


def as_typed(name: object, width: int = 48) -> str:
    """A user's text for a label: never mathtext, and cut in the middle if longer than `width`."""
    text = " ".join(str(name).split())
    if len(text) > width:
        text = f"{text[: width // 2]}…{text[-((width - 1) // 2) :]}"
    # A legend leaves out labels that start with an underscore, but not after a zero-width space.
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def symbol(parameter: str, width: int = 48) -> str:
    """A parameter's name for a label. The usual signal strength gets its letter."""
    return "μ" if parameter == "mu" else as_typed(parameter, width)


def measurement(value: float, *errors: float) -> str:
    """`with_errors` for a label, with true minus signs."""
    return with_errors(value, *errors).replace("-", "−")


def limit_title(cl: float, methods: Iterable[str]) -> str:
    """A Bayesian limit has a credibility, not a confidence level."""
    kind = "" if any(method.startswith("bayes") for method in methods) else " CL"
    return f"{percent(cl)}{kind} upper limit"


def name_ticks(ax: Axes, names: Sequence[str], axis: str = "y", **text: Any) -> None:
    """Put users' names at 0, 1, 2… Along y, the first is at the top."""
    along = ax.yaxis if axis == "y" else ax.xaxis
    along.set_ticks(range(len(names)), [as_typed(name, NAME_WIDTH) for name in names], **text)
    along.set_minor_locator(NullLocator())
    along.set_tick_params(length=0)
    ends = -0.5, max(len(names), 1) - 0.5
    ax.set(**({"ylim": ends[::-1]} if axis == "y" else {"xlim": ends}))


def resize(ax: Axes, width: float, height: float) -> None:
    """Set the figure's size in inches, unless the user made it."""
    if isinstance(ax.figure, Figure) and ax.figure.get_gid() == OWN_FIGURE:
        ax.figure.set_size_inches(width, height)


def panels(ax: Axes, rows: int = 1, columns: int = 1, **grid: Any) -> list[Axes]:
    """Divide the place of `ax` into a grid of axes, row by row. `ax` becomes the first."""
    place = ax.get_subplotspec()
    if place is None:
        box = ax.get_position()
        place = GridSpec(1, 1, ax.figure, box.x0, box.y0, box.x1, box.y1)[0]  # type: ignore[arg-type]
    cells = place.subgridspec(rows, columns, **grid)
    ax.set_subplotspec(cells[0])
    added = [ax.figure.add_subplot(cells[index]) for index in range(1, rows * columns)]
    for panel in added:
        style_axes(panel)
    return [ax, *added]


def with_lower_panel(ax: Axes) -> tuple[Axes, Axes]:
    """`ax`, and a low panel for ratios or residuals that shares its x axis."""
    upper, lower = panels(ax, 2, height_ratios=(3, 1), hspace=0.04)
    lower.sharex(upper)
    upper.tick_params(which="both", labelbottom=False)
    return upper, lower


def legend(ax: Axes, *, ncols: int = 5, handles: list[Any] | None = None) -> None:
    """A legend above the axes, where it can cover nothing, in as many columns as fit.

    The axes' title becomes the legend's.
    """
    handles = ax.get_legend_handles_labels()[0] if handles is None else handles
    widths = np.array([len(str(handle.get_label())) + _HANDLE_WIDTH for handle in handles])
    ncols = min(ncols, len(handles))
    while ncols > 1 and sum(map(max, np.array_split(widths, ncols))) > _LEGEND_WIDTH:
        ncols -= 1
    title = ax.get_title(loc="left")
    ax.set_title("", loc="left")
    ax.legend(
        handles=handles, title=title, ncols=ncols, loc="lower left", bbox_to_anchor=(0, 1),
        alignment="left", columnspacing=1.2, borderaxespad=0, borderpad=0.3,
    )  # fmt: skip


def guide(ax: Axes, *, x: float | None = None, y: float | None = None) -> None:
    """A faint line across the axes."""
    line = ax.axvline if y is None else ax.axhline
    line(x if y is None else y, color="#717581", linestyle=":", linewidth=1)  # type: ignore[arg-type]


def expected_band(ax: Axes, x: Floats, band: Floats, label: str = "Expected") -> None:
    """The green and yellow bands and the dashed median, from five rows: −2σ to +2σ."""
    ax.plot(x, band[2], color="black", linestyle="--", linewidth=1.2, label=label)
    ax.fill_between(x, band[1], band[3], color=GREEN_BAND, linewidth=0, zorder=0.4, label="±1σ")
    ax.fill_between(x, band[0], band[4], color=YELLOW_BAND, linewidth=0, zorder=0.3, label="±2σ")


def line_colours() -> Iterator[str]:
    """For results that are compared: black first, and never the red of a threshold."""
    return itertools.cycle(("black", "#1a3fc0", *COLOURS[4:]))


def resize_for_rows(ax: Axes, names: Sequence[str], columns: int = 1, width: float = 4.6) -> None:
    """Make room for `name_ticks`, with the names shared out over `columns`."""
    longest = max((len(as_typed(name, NAME_WIDTH)) for name in names), default=0)
    rows = -(-len(names) // columns)
    resize(ax, columns * (width + 0.07 * longest), 1.7 + max(0.22 * rows, min(0.5 * rows, 2.5)))
