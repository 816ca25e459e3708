"""Best fits and yields, over their data."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from muhat.core.errors import InputError
from muhat.plot.curves import draw_events, draw_squares
from muhat.plot.drawing import draws
from muhat.plot.parameters import fit_correlations, fit_pulls, fit_values
from muhat.plot.stacks import Stack, draw_stacks
from muhat.plot.style import panels, resize

if TYPE_CHECKING:
    from muhat.fitting.fit import Fit
    from muhat.model.model import TermModel
    from muhat.studies.check import Check
    from muhat.studies.yields import Yields

Channels = str | Sequence[str] | None
_MOST_PARTS = 12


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
        stacks.append(
            Stack(
                channel.name, channel.edges, channel.observed, samples, total.bins, total.bin_errors
            )
        )
        signals |= {sample.name for sample in prediction.samples if sample.is_signal}
    draw_stacks(ax, stacks, signals, "Post-fit" if fitted else "Pre-fit", channels, log)


@draws("Fit", kind="data")
def fitted_data(
    fit: "Fit",
    ax: Axes,
    *,
    channels: Channels = None,
    part: int | None = None,
    bins: int | None = None,
    log: bool | None = None,
) -> None:
    """Stacks for a binned model, and curves for others. A joint model has a panel for each part."""
    from muhat.model.model import TermModel
    from muhat.model.templates.channels import BinnedModel
    from muhat.studies.yields import yields

    if isinstance(fit.model, BinnedModel):
        held = {label: fit.values[label] for label in fit.fixed}
        post_fit(yields(fit.model, fixed=held), ax, channels=channels, log=log)
    elif isinstance(fit.model, TermModel) and (parts := _parts(fit.model, part)):
        for index, place in zip(parts, panels(ax, len(parts)), strict=True):
            _draw_part(fit, fit.model, index, place, channels, bins, log)
        if len(parts) > 1:
            resize(ax, 9, 4.6 * len(parts))
    else:
        fit_values(fit, ax)


def _parts(model: "TermModel", part: int | None) -> list[int]:
    """The parts with data that can be drawn, which a user's own likelihood does not have."""
    from muhat.model.functions.custom import CustomTerm

    parts = [i for i, term in enumerate(model.terms) if not isinstance(term, CustomTerm)]
    if part is not None and part not in parts:
        raise InputError(f"The parts with data to plot are {parts}, not {part!r}.")
    if part is None and len(parts) > _MOST_PARTS:
        raise InputError(f"A plot holds at most {_MOST_PARTS} parts. Choose one with `part`.")
    return parts if part is None else [part]


def _draw_part(
    fit: "Fit",
    model: "TermModel",
    index: int,
    ax: Axes,
    channels: Channels,
    bins: int | None,
    log: bool | None,
) -> None:
    from muhat.model.joint import BinnedTerm
    from muhat.model.parametric.samples import SampleTerm
    from muhat.studies.yields import yields

    term, x = model.terms[index], fit.values.vector[model.places[index]]
    if isinstance(term, BinnedTerm):
        held = yields(term.model, fixed=term.parameters.named(x))
        post_fit(held, ax, channels=channels, log=log)
    elif isinstance(term, SampleTerm):
        draw_events(ax, term, x, bins, bool(log))
    else:
        draw_squares(ax, fit, index, bool(log))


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
