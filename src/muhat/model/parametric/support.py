"""Why a density cannot describe its data at the start values."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.model.channel import NO_WALL

if TYPE_CHECKING:
    from muhat.model.parametric.channel import ParametricLikelihood


def vanishes(channel: "ParametricLikelihood", x: Floats) -> bool:
    """Whether the density is zero at some event or bin."""
    columns = channel.description.bins if channel.is_binned else channel.description.events
    with channel.slopes_only_in():
        return not channel.variants()[channel.variant_at(x)].owner.results_at(x, columns, 1).all()


def require_support(channel: "ParametricLikelihood", start: Floats) -> None:
    """Name what is wrong with the density at the start values, if anything is."""
    description = channel.description
    weights = (
        np.ones(description.events.shape[1]) if description.weights is None else description.weights
    )
    movable = ~channel.inputs.fixed & (channel.strides == 0)
    density = channel.at(
        start + 0.1 * ((start == 0) & movable) if not channel.is_written else start
    )
    columns = description.bins[::2] if channel.is_binned else description.events

    def place(number: Any) -> str:
        return ", ".join(
            f"{a.name} = {x:g}" for a, x in zip(description.axes, columns[:, number], strict=True)
        )

    values = density.at_data(False).sum(axis=0)
    if np.isfinite(values).any() and len(bad := np.flatnonzero(~(values >= 0) & (weights != 0))):
        raise InputError(
            f"At the start values the density is {values[bad[0]]:g} at {place(bad[0])}."
        )
    if len(bad := np.flatnonzero(density.vanishes() & (weights != 0))):
        raise InputError(
            f"Events were observed at {place(bad[0])}, where at the start values every "
            "shape is zero."
        )
    if not math.isfinite(channel.evaluate(start, channel.data, NO_WALL).value):
        raise InputError(
            f"At the start values ({channel.named(start)}) the density has no finite integral, "
            "or is negative or undefined."
        )
    # Any other density is led out of such a start by the soft wall.
    if channel.calls_python and not math.isfinite(channel.value(start, channel.data)):
        raise InputError("At the start values the density is negative in part of the range.")
