"""Data for the channels of a blinded file, which has none."""

from collections.abc import Collection
from dataclasses import replace

from muhat.core.parameters import Values
from muhat.model.model import Model


def with_expected_data(
    model: Model, channels: Collection[str], values: Values, warning: str
) -> Model:
    """The model whose counts in these channels are its prediction at `values`."""
    expected = model.expected(values)
    description = model.description
    filled = tuple(
        replace(channel, observed=expected[channel.name]) if channel.name in channels else channel
        for channel in description.channels
    )
    return Model(replace(description, channels=filled, warnings=(warning, *description.warnings)))
