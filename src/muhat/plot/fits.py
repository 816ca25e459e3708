"""Best fits and yields, over their data."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from matplotlib.axes import Axes

from muhat.core.errors import InputError
from muhat.model.usage import matching
from muhat.plot.curves import draw_events, draw_squares
from muhat.plot.drawing import draws
from muhat.plot.parameters import fit_correlations, fit_pulls, fit_values
from muhat.plot.stacks import Stack, draw_stacks
from muhat.plot.style import panels, resize

if TYPE_CHECKING:
    from muhat.fitting.fit import Fit
    from muhat.studies.check import Check
    from muhat.studies.yields import Yields

Channels = str | Sequence[str] | None
_MOST_PANELS = 12


@draws("Yields", kind="post-fit")
def post_fit(
    result: "Yields", ax: Axes, *, channels: Channels = None, log: bool | None = None
) -> None:
    _draw_yields(result, ax, True, channels, log)


@draws("Yields", kind="pre-fit")
def pre_fit(
    result: "Yields", ax: Axes, *, channels: Channels = None, log: bool | None = None
) -> None:
    _draw_yields(result, ax, False, channels, log)


def _draw_yields(
    result: "Yields", ax: Axes, fitted: bool, channels: Channels, log: bool | None
) -> None:
    stacks, signals = [], set()
    for channel in result.channels:
        prediction = channel.post_fit if fitted else channel.pre_fit
        samples, total = {s.name: s.bins for s in prediction.samples}, prediction.total
        stack = Stack(
            channel.name, channel.edges, channel.observed, samples, total.bins, total.bin_errors
        )
        stacks.append(stack._replace(is_fitted=channel.significance is None))
        signals |= {sample.name for sample in prediction.samples if sample.is_signal}
    draw_stacks(ax, stacks, signals, "Post-fit" if fitted else "Pre-fit", channels, log)


@draws("Fit", kind="data")
def fitted_data(
    fit: "Fit",
    ax: Axes,
    *,
    channels: Channels = None,
    part: int | None = None,
    observable: str | None = None,
    range: Any = None,
    bins: int | None = None,
    log: bool | None = None,
) -> None:
    """Stacks for templates, and curves for the rest: a panel for each channel and observable.

    `range` keeps a part of the other observables, such as a signal window.
    """
    from muhat.studies.yields import yields

    model, drawers = fit.model, []
    names = [channel.name for channel in model.description.all_channels]
    chosen = names if channels is None else matching("channel", channels, names)
    parts = [i for i, channel in enumerate(model.others) if channel.prediction()]
    parts += [len(model.others)] * bool(model.templates)
    if part is not None and part not in parts:
        raise InputError(f"The parts with data to plot are {parts}, not {part!r}.")
    for index, channel in enumerate(model.others):
        if index not in parts or part not in (None, index) or channel.name not in chosen:
            continue
        if channel.is_least_squares:
            drawers.append(partial(draw_squares, fit=fit, part=index, log=bool(log)))
            continue
        axes = model.channel_at(channel.name, fit.values.vector)[0].description.axes
        drawers += [
            partial(
                draw_events,
                fit=fit,
                channel=channel.name,
                name=axis.name,
                window=range,
                bins=bins,
                log=bool(log),
            )
            for axis in axes
            if observable == axis.name or (observable is None and not axis.is_given)
        ]
    stacked = [c.name for c in model.description.channels if c.name in chosen]
    if stacked and part in (None, len(model.others)) and observable is None:
        held = {label: fit.values[label] for label in (*fit.fixed, *fit.choices)}
        drawers.append(
            partial(
                post_fit,
                yields(model, fixed=held),
                channels=stacked if model.others or model.description.validation else channels,
                log=log,
            )
        )
    if not drawers and parts:
        raise InputError(f"None of the chosen channels has an observable {observable!r} to plot.")
    if len(drawers) > _MOST_PANELS:
        raise InputError(
            f"A plot holds at most {_MOST_PANELS} panels. Choose `channels` or an `observable`."
        )
    if len(drawers) < 2:
        (drawers or [partial(fit_values, fit)])[0](ax)
        return
    for draw, place in zip(drawers, panels(ax, len(drawers)), strict=True):
        draw(place)
    resize(ax, 9, 4.6 * len(drawers))


draws("Fit", kind="pulls")(fit_pulls)
draws("Fit", kind="correlations")(fit_correlations)
draws("Fit", kind="values")(fit_values)


@draws("Check", kind="pre-fit")
def checked(
    result: "Check", ax: Axes, *, channels: Channels = None, log: bool | None = None
) -> None:
    """Each channel's totals."""
    stacks = []
    for channel in result.channels:
        parts = np.array([[channel.background], [channel.signal]])
        samples = {"background": parts[0], "signal": parts[1]}
        observed = np.array([channel.observed])
        stacks.append(Stack(channel.name, None, observed, samples, parts.sum(axis=0), np.zeros(1)))
    draw_stacks(ax, stacks, {"signal"}, "Pre-fit", channels, log)
