"""A model's data sets, put together from those of its channels and its constraints."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.fits import Bins, Cells
from muhat.core.formula import quoted
from muhat.model.channel import ChannelLayout
from muhat.model.templates.channels import LEAST_COUNT

if TYPE_CHECKING:
    from muhat.model.model import Model

Draw = Callable[[Floats, np.random.Generator], Floats]


def asimov(model: "Model", x: Floats, others: Sequence[Callable[[Floats], Floats]]) -> Floats:
    """`others` gives the expectation of each channel that is not made of templates."""
    assembly, constraints = model.assembly, model.assembly.constraints
    counts = model.templates.means(model.state(), x[None])[0] if model.templates else np.zeros(0)
    auxiliary, inputs = constraints.expected(x), assembly.inputs_at(x[None])[0]
    counts[counts < LEAST_COUNT] = 0
    auxiliary[(constraints.rate > 0) & (auxiliary < LEAST_COUNT)] = 0
    parts = [own(inputs[place]) for own, place in zip(others, assembly.places, strict=True)]
    return assembly.joined(counts, auxiliary, parts)


def draw(
    model: "Model",
    others: Sequence[Draw],
    redraws_auxiliary: bool,
    points: Floats,
    generator: np.random.Generator,
) -> Floats:
    assembly, counts = model.assembly, np.zeros((len(points), 0))
    if model.templates:
        means = model.templates.means(
            model.state(), points[:1] if (points == points[0]).all() else points
        )
        counts = generator.poisson(np.maximum(means, 0), (len(points), assembly.bins)).astype(float)
    inputs = assembly.inputs_at(points)
    parts = [
        own(inputs[:, place], generator) for own, place in zip(others, assembly.places, strict=True)
    ]
    if redraws_auxiliary:
        return assembly.joined(counts, assembly.constraints.draw(points, generator), parts)
    return assembly.joined(counts, np.tile(assembly.constraints.observed, (len(points), 1)), parts)


def cells(model: "Model", points: Floats) -> Cells:
    assembly, inputs = model.assembly, model.assembly.inputs_at(points)
    parts = [
        c.cells(inputs[:, place]) for c, place in zip(model.others, assembly.places, strict=True)
    ]

    def placed(data: Floats) -> Floats:
        own = [
            part.placed(rest) for part, (*_, rest) in zip(parts, assembly.split(data), strict=True)
        ]
        return assembly.joined(data[: assembly.bins], data[assembly.bins :][: len(points.T)], own)

    sizes = np.zeros(len(parts), dtype=bool)
    is_count = [np.ones(assembly.bins, dtype=bool), assembly.constraints.rate > 0, sizes]
    return Cells(
        np.concatenate([*is_count, *(part.is_count for part in parts)]),
        partial(asimov, model, others=[part.asimov for part in parts]),
        placed,
        partial(draw, model, [part.draw for part in parts], True),
    )


def bins_of(model: "Model") -> Bins | None:
    entries = [np.arange(model.assembly.bins)]
    first = model.assembly.bins + len(model.parameters) + len(model.others)
    for channel in model.others:
        if channel.count_entries is None:
            return None
        entries.append(np.arange(first, first := first + len(channel.data))[channel.count_entries])
    sizes = [len(channel.observed) for channel in model.predictions]
    names = tuple(channel.name for channel in model.predictions)
    return Bins(np.concatenate(entries), names, np.cumsum([0, *sizes]).tolist())


def predictions_of(model: "Model") -> tuple[ChannelLayout, ...]:
    templates = [
        ChannelLayout(
            channel.name,
            channel.edges,
            channel.observed,
            tuple(
                (
                    s.name,
                    (*(quoted(f) for f in s.factors if "`" not in f), *s.formulas, *s.bin_formulas),
                )
                for s in channel.samples
            ),
        )
        for channel in model.description.channels
    ]
    return (*templates, *filter(None, (channel.prediction() for channel in model.others)))
