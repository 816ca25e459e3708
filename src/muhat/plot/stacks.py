"""Data over stacked templates, with their ratio below."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator, NullLocator
from scipy.special import gammaincinv, ndtr

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.plot.style import (
    COLOURS,
    GREY,
    RED,
    as_typed,
    guide,
    legend,
    panels,
    resize,
    with_lower_panel,
)

MAX_STACKED_CHANNELS = 400
_MOST_PANELS, _SLOTS_IN_A_ROW = 12, 30
_MOST_SIGNALS = 3
_BACKGROUND_COLOURS = [colour for colour in COLOURS if colour not in (RED, GREY)]
_SIGNAL_COLOURS = (RED, "#f0508c", "#6e1100")
_HATCH: dict[str, Any] = {"hatch": "////", "facecolor": "none", "edgecolor": "#555", "linewidth": 0}


class Stack(NamedTuple):
    """One channel. `error` is the uncertainty of `total`."""

    name: str
    edges: Floats | None
    observed: Floats
    samples: Mapping[str, Floats]
    total: Floats
    error: Floats
    is_fitted: bool = True

    def title(self, length: int) -> str:
        return as_typed(self.name, length) + " (validation)" * (not self.is_fitted)


class _Layer(NamedTuple):
    label: str
    colour: str
    samples: list[str]


def draw_stacks(
    ax: Axes,
    stacks: Sequence[Stack],
    signals: set[str],
    title: str,
    channels: str | Sequence[str] | None,
    log: bool | None,
) -> None:
    """A panel for each channel or, if they are many or short, all of them side by side."""
    stacks = _selected(stacks, channels)
    layers = _layers(stacks, signals)
    short = np.median([len(stack.total) for stack in stacks]) <= 3
    side_by_side = short or len(stacks) > _MOST_PANELS
    draw = _side_by_side if side_by_side else _in_panels
    _, margin = panels(ax, 1, 2, width_ratios=(1, 1e-3), wspace=0)
    margin.set_axis_off()
    entries: dict[str, Any] = {}
    for upper in draw(ax, stacks, layers, log):
        entries |= dict(zip(*upper.get_legend_handles_labels()[::-1], strict=True))
    margin.legend(
        list(entries.values())[::-1], list(entries)[::-1], title=title, alignment="left",
        loc="upper left", bbox_to_anchor=(0, 1), borderaxespad=0, borderpad=0, fontsize=9,
    )  # fmt: skip


def draw_stack(ax: Axes, stack: Stack, title: str, log: bool) -> Axes:
    """One histogram of "background" and "signal". Returns the panel of the ratio."""
    assert stack.edges is not None
    resize(ax, 6.8, 5.6)
    lower = _draw(ax, stack.edges, [stack], _layers([stack], {"signal"}), log)
    ax.set_title(title)
    legend(ax)
    return lower


def count_errors(counts: Floats) -> Floats:
    """Down and up to the ends of Garwood's central 68% interval."""
    low = np.where(counts > 0, gammaincinv(np.maximum(counts, 1e-9), ndtr(-1)), 0)
    return np.abs([counts - low, gammaincinv(counts + 1, ndtr(1)) - counts])


def draw_points(ax: Axes, x: Floats, y: Floats, errors: Floats, **options: Any) -> None:
    """Data, with marks that shrink as they crowd."""
    size = 4 if len(x) <= 60 else 2.5 if len(x) <= 400 else 1
    options |= {"markersize": size, "elinewidth": size / 4, "rasterized": len(x) > 3000}
    ax.errorbar(x, y, errors, fmt="o", color="black", **options)


def _selected(stacks: Sequence[Stack], channels: str | Sequence[str] | None) -> list[Stack]:
    by_name = {stack.name: stack for stack in stacks}
    names = [channels] if isinstance(channels, str) else list(channels or by_name)
    for name in names:
        require_choice("channel", name, by_name)
    if len(names) > MAX_STACKED_CHANNELS:
        raise InputError(
            f"A plot holds at most {MAX_STACKED_CHANNELS} channels. Choose some with `channels`."
        )
    return [by_name[name] for name in names]


def _layers(stacks: Sequence[Stack], signals: set[str]) -> list[_Layer]:
    """From the bottom: the minor backgrounds as one, the others by rising share, the signals."""
    shares: Counter[str] = Counter()
    for stack in stacks:
        sizes = {name: float(np.abs(yields).sum()) for name, yields in stack.samples.items()}
        whole = sum(sizes.values()) or 1
        shares.update({name: size / whole for name, size in sizes.items()})
    ranked = [name for name, _ in shares.most_common()]
    backgrounds = [name for name in ranked if name not in signals]
    wanted = [name for name in ranked if name in signals]
    named, rest = backgrounds[: len(_BACKGROUND_COLOURS)], backgrounds[len(_BACKGROUND_COLOURS) :]
    layers = [_Layer(f"{len(rest)} more", GREY, rest)] if rest else []
    layers += reversed(_each_alone(named, _BACKGROUND_COLOURS))
    if len(wanted) > _MOST_SIGNALS:
        return [*layers, _Layer(f"{len(wanted)} signals", RED, wanted)]
    return layers + _each_alone(wanted, _SIGNAL_COLOURS)


def _each_alone(names: list[str], colours: Sequence[str]) -> list[_Layer]:
    return [_Layer(as_typed(n, 32), colour, [n]) for n, colour in zip(names, cycle(colours))]


def _columns(count: int) -> int:
    return count if count <= 2 else 2 if count == 4 else 3


def _in_panels(ax: Axes, stacks: list[Stack], layers: list[_Layer], log: bool | None) -> list[Axes]:
    columns = _columns(len(stacks))
    rows = math.ceil(len(stacks) / columns)
    resize(ax, *((7.6, 5.4) if len(stacks) == 1 else (1.8 + 3.7 * columns, 3.7 * rows)))
    places = panels(ax, rows, columns)
    for spare in places[len(stacks) :]:
        spare.remove()
    for place, stack in zip(places, stacks, strict=False):
        numbered: Floats = np.arange(-0.5, len(stack.total), dtype=float)
        edges = numbered if stack.edges is None else stack.edges
        lower = _draw(place, edges, [stack], layers, log)
        place.set_title(stack.title(40), fontsize=10)
        if stack.edges is None and len(stack.total) == 1:
            lower.set_xticks([])
            lower.xaxis.set_minor_locator(NullLocator())
        elif stack.edges is None:
            lower.set_xlabel("Bin")
            lower.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
            lower.xaxis.set_minor_locator(NullLocator())
    return places[: len(stacks)]


def _side_by_side(
    ax: Axes, stacks: list[Stack], layers: list[_Layer], log: bool | None
) -> list[Axes]:
    """Each channel has a slot wide enough for its name, which its bins share."""
    slots = np.sqrt([len(stack.total) for stack in stacks])
    count = min(math.ceil(slots.sum() / _SLOTS_IN_A_ROW), math.ceil(len(stacks) / 4))
    rows = np.array_split(np.arange(len(stacks)), count)
    longest = max(len(stack.title(36)) for stack in stacks)
    width = float(np.clip(3.5 + 0.3 * slots.sum() / count, 7.6, 16))
    resize(ax, width, count * ((4.6 if count == 1 else 3.8) + 0.05 * longest))
    places = panels(ax, count)
    for place, row in zip(places, rows, strict=True):
        chosen, fences = [stacks[i] for i in row], np.append(0, np.cumsum(slots[row]))
        steps = [np.full(len(stacks[i].total), slots[i] / len(stacks[i].total)) for i in row]
        lower = _draw(place, np.append(0, np.cumsum(np.concatenate(steps))), chosen, layers, log)
        names = [stack.title(36) for stack in chosen]
        fits = len(row) * longest < 50
        slant: dict[str, Any] = (
            {} if fits else {"rotation": 45, "ha": "right", "rotation_mode": "anchor"}
        )
        lower.set_xticks((fences[1:] + fences[:-1]) / 2, names, fontsize=9, **slant)
        lower.xaxis.set_minor_locator(NullLocator())
        for panel in (place, lower):
            panel.tick_params(axis="x", length=0)
            across = panel.get_xaxis_transform()
            panel.vlines(fences[1:-1], 0, 1, transform=across, color="#444", linewidth=0.5)
    return places


def _draw(
    ax: Axes, edges: Floats, stacks: list[Stack], layers: list[_Layer], log: bool | None
) -> Axes:
    """Draw the channels' bins one after another, and return the panel of the ratio."""
    upper, lower = with_lower_panel(ax)
    observed = np.concatenate([stack.observed for stack in stacks])
    total = np.concatenate([stack.total for stack in stacks])
    # An infinite error fills the panel.
    error = np.minimum(np.concatenate([stack.error for stack in stacks]), 1e3 * total.max())
    if error.any():
        _fill(upper, edges, total - error, total + error, "Uncertainty", zorder=1.5, **_HATCH)
    above, below = np.zeros((2, len(total)))
    for layer in layers:
        yields = np.concatenate([_sum_of(layer.samples, stack) for stack in stacks])
        start = np.where(yields < 0, below, above)  # Negative yields hang below zero.
        _fill(upper, edges, start, start + yields, layer.label, color=layer.colour, linewidth=0)
        above, below = above + np.maximum(yields, 0), below + np.minimum(yields, 0)
    upper.stairs(total, edges, baseline=None, color="black", linewidth=0.8, zorder=1.6)
    centres, bars = (edges[1:] + edges[:-1]) / 2, count_errors(observed)
    draw_points(upper, centres, observed, bars, label="Data")
    upper.set(xlim=(edges[0], edges[-1]), ylabel="Events / bin")
    # Decided by the data, so that the plots before and after a fit have the same scale.
    log = bool(observed.max() > 30 * max(observed.min(), 1)) if log is None else log
    _scale(upper, np.maximum(above, observed + bars[1]), total, below.min(), log)
    _ratio(lower, edges, observed, total, error)
    return lower


def _sum_of(names: list[str], stack: Stack) -> Floats:
    parts = [stack.samples[name] for name in names if name in stack.samples]
    return sum(parts, np.zeros(len(stack.total)))


def _fill(
    ax: Axes, edges: Floats, low: Floats, high: Floats, label: str | None = None, **look: Any
) -> None:
    low, high = np.append(low, low[-1]), np.append(high, high[-1])
    ax.fill_between(edges, low, high, step="post", label=label, **look)


def _scale(ax: Axes, tops: Floats, total: Floats, bottom: float, log: bool) -> None:
    least = max(total[total > 0].min(initial=tops.max()), min(0.03, tops.max() / 1e3))
    if log:
        ax.set(yscale="log", ylim=(least / 12, 3 * tops.max()))
    else:
        ax.set_ylim(1.1 * bottom, 1.15 * tops.max())


def _ratio(ax: Axes, edges: Floats, observed: Floats, total: Floats, error: Floats) -> None:
    """A point beyond the panel is marked by an arrowhead at its edge."""
    divisor = np.where(total > 0, total, np.nan)
    centres, ratio = (edges[1:] + edges[:-1]) / 2, observed / divisor
    bars = count_errors(observed) / divisor
    reach = np.nan_to_num(np.maximum(np.abs(ratio - 1) + bars[1], error / divisor))
    half = float(np.clip(1.15 * np.quantile(reach, 0.95, method="higher"), 1e-6, 1.4))
    _fill(ax, edges, 1 - error / divisor, 1 + error / divisor, **_HATCH)
    guide(ax, y=1)
    draw_points(ax, centres, ratio, bars)
    for side, marker in ((1, "^"), (-1, "v")):
        beyond = centres[side * (ratio - 1) > half]
        ax.plot(beyond, np.full(len(beyond), 1 + 0.88 * side * half), marker, color=RED)
    ax.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    ax.set_ylim(max(1 - half, -0.1), 1 + half)
    ax.set_ylabel("Data / model", loc="center", fontsize=9)
