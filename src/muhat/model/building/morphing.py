"""Templates and models between simulated masses, by horizontal morphing.

The quantiles of the two neighbouring templates are interpolated linearly, so that a peak moves
instead of fading out and in (A. L. Read, Nucl. Instrum. Meth. A 425 (1999) 357).
"""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping
from itertools import chain
from typing import Any, TypeVar

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.model.building.axes import Binning, common_edges
from muhat.model.building.histograms import Template, as_contents, as_edges, as_numbers, as_template
from muhat.model.description import Channel, Sample
from muhat.model.model import Model, templates_of
from muhat.model.usage import used_names
from muhat.model.validate import require_bins

Item = TypeVar("Item")


def morph_template(templates: Mapping[float, Any], *, mass: float, edges: Any = None) -> Template:
    """The template at `mass`. `edges` serves templates that carry none; bins are else equal."""
    checked = {}
    for simulated, source in templates.items():
        with located(place := f"mass {simulated}"):
            checked[simulated] = place, as_contents(source)
    lighter, heavier, weight = _neighbours(checked, mass)
    binning, placed = Binning.of(dict([lighter, heavier])), []
    for place, contents in (lighter, heavier):
        with located(place):
            contents = binning.placed(contents)
            if contents.values.squeeze().ndim > 1:
                raise InputError("Only one axis can be morphed. Make a channel of each row.")
            placed.append(as_template(contents._replace(axes=())))
    below, above = placed
    edges = (
        binning.edges if edges is None else binning.with_edges(as_edges(edges, below.values.size))
    )
    values = _between(below.values, above.values, weight, edges)
    if (below.errors is None) != (above.errors is None):
        raise InputError("Give simulation errors at both neighbouring masses, or at neither.")
    return Template(values, _errors_between(below.errors, above.errors, weight, edges), edges)


def morph(models: Mapping[float, Model], *, mass: float) -> Model:
    """The model at `mass`, from models of the same data at simulated masses."""
    below, above, weight = _neighbours(models, mass)
    near, far = templates_of(below, "Morphing"), templates_of(above, "Morphing")
    if near.validation or far.validation:
        raise InputError("Morph the models first, and then choose the validation regions.")
    if weight > 0.5:
        near, far, weight = far, near, 1 - weight
    channels, warnings = [], list(near.warnings)
    others = {channel.name: channel for channel in far.channels}
    _require_same(
        "functions", *([f"{n} = {f}" for n, f in d.functions.items()] for d in (near, far))
    )
    _require_same("channels", [channel.name for channel in near.channels], list(others))
    for channel in near.channels:
        with located(f"channel {channel.name!r}"):
            channels.append(_channel_between(channel, others[channel.name], weight))
    if weight and any(channel.edges is None and channel.observed.size > 1 for channel in channels):
        warnings.append("Channels without bin edges were morphed as equal bins along one axis.")
    used = used_names(channels, near.functions)
    parameters = {name: part for name, part in far.parameters.items() if name in used}
    parameters = {**near.parameters, **parameters, **near.parameters}
    if near.parameters != far.parameters:
        warnings.append(
            "The parameters (such as simulation statistics) differ between the masses. "
            "Those of the nearer mass are used."
        )
    return Model(
        dataclasses.replace(
            near, channels=tuple(channels), parameters=parameters, warnings=tuple(warnings)
        )
    )


def _neighbours(by_mass: Mapping[float, Item], mass: float) -> tuple[Item, Item, float]:
    """The items on either side of `mass`, and the weight of the heavier one."""
    masses, items = as_numbers("The masses", list(by_mass)), list(by_mass.values())
    if not (items and np.isfinite(masses).all()):
        raise InputError("Morphing needs templates at finite masses.")
    if not masses.min() <= mass <= masses.max():
        raise InputError(
            f"The mass {mass:g} is outside the simulated range, {masses.min():g} to "
            f"{masses.max():g}. Templates are not extrapolated."
        )
    low, high = masses[masses <= mass].max(), masses[masses >= mass].min()
    weight = float((mass - low) / (high - low)) if high > low else 0.0
    return items[np.argmax(masses == low)], items[np.argmax(masses == high)], weight


def _between(first: Floats, second: Floats, weight: float, edges: Floats | None) -> Floats:
    """x(q) = (1 − w)·x₁(q) + w·x₂(q) for each quantile q, with a linearly interpolated total."""
    require_bins("The template at the other mass", second, first.size)
    if weight == 0 or np.array_equal(first, second):
        return first
    if first.size == 1 or not (first.any() and second.any()):
        return (1 - weight) * first + weight * second
    for values in (first, second):
        require_bins("A template to be morphed", values, first.size, signed=False)
    edges = np.arange(first.size + 1.0) if edges is None else edges
    if not np.isfinite(edges).all():
        raise InputError("Morphing needs finite bin edges.")
    cumulatives = [np.concatenate([[0], np.cumsum(values)]) for values in (first, second)]
    cumulatives = [cumulative / cumulative[-1] for cumulative in cumulatives]
    levels = np.union1d(*cumulatives)
    ends = [_slice_ends(cumulative, levels, edges) for cumulative in cumulatives]
    positions = np.maximum.accumulate(((1 - weight) * ends[0] + weight * ends[1]).ravel())
    cumulative = np.interp(edges, positions, np.column_stack([levels[:-1], levels[1:]]).ravel())
    cumulative[[0, -1]] = 0, 1
    total = (1 - weight) * first.sum() + weight * second.sum()
    return total * np.maximum(np.diff(cumulative), 0)


def _slice_ends(cumulative: Floats, levels: Floats, edges: Floats) -> Floats:
    """Where each slice between two `levels` starts and ends. Each lies inside one filled bin."""
    bins = np.searchsorted(cumulative, levels[:-1], side="right")[:, None] - 1
    slices = np.column_stack([levels[:-1], levels[1:]])
    fractions = (slices - cumulative[bins]) / np.diff(cumulative)[bins]
    return edges[bins] + fractions * np.diff(edges)[bins]


def _errors_between(
    first: Floats | None, second: Floats | None, weight: float, edges: Floats | None
) -> Floats | None:
    if first is None or second is None or weight == 0 or np.array_equal(first, second):
        return first
    return np.sqrt(_between(first**2, second**2, weight, edges))


def _channel_between(near: Channel, far: Channel, weight: float) -> Channel:
    if not np.array_equal(near.observed, far.observed):
        raise InputError("The observed data differ between the masses.")
    edges = common_edges(near.edges, far.edges)
    others = {sample.name: sample for sample in far.samples}
    names = [sample.name for sample in near.samples]
    only_near, only_far = set(names) - others.keys(), others.keys() - set(names)
    if len(only_near) == len(only_far) == 1:  # a signal that is named after its mass
        others[only_near.pop()] = others.pop(only_far.pop())
    _require_same("samples", names, list(others))
    samples = []
    for sample in near.samples:
        with located(f"sample {sample.name!r}"):
            samples.append(_sample_between(sample, others[sample.name], weight, edges))
    return dataclasses.replace(near, samples=tuple(samples), edges=edges)


def _sample_between(near: Sample, far: Sample, weight: float, edges: Floats | None) -> Sample:
    _require_same("factors", *([*s.factors, *s.formulas, *s.bin_formulas] for s in (near, far)))
    # An uncertainty that one mass lacks has no effect there.
    rates, shapes = [], []
    for ours, theirs in _pairs(near.rates, far.rates, 1.0, 1.0):
        down, up = (a + weight * (b - a) for a, b in zip(ours[1:3], theirs[1:3], strict=True))
        rates.append(ours._replace(down=down, up=up))
    for ours, theirs in _pairs(near.shapes, far.shapes, near.nominal, far.nominal):
        with located(f"variation {ours.parameter!r}"):
            down = _between(ours.down, theirs.down, weight, edges)
            shapes.append(ours._replace(down=down, up=_between(ours.up, theirs.up, weight, edges)))
    return dataclasses.replace(
        near,
        nominal=_between(near.nominal, far.nominal, weight, edges),
        errors=_errors_between(near.errors, far.errors, weight, edges),
        rates=tuple(rates),
        shapes=tuple(shapes),
    )


def _pairs(near: Any, far: Any, near_nominal: Any, far_nominal: Any) -> list[tuple[Any, Any]]:
    """The rates, or the shapes, of two samples, matched by parameter."""
    unmatched, pairs = defaultdict(list), []
    for other in far:
        unmatched[other.parameter].append(other)
    for effect in near:
        if matches := unmatched[effect.parameter]:
            pairs.append((effect, matches.pop(0)))
        else:
            pairs.append((effect, effect._replace(down=far_nominal, up=far_nominal)))
    for other in chain(*unmatched.values()):
        pairs.append((other._replace(down=near_nominal, up=near_nominal), other))
    for ours, theirs in pairs:
        if ours[3:] != theirs[3:]:
            raise InputError(f"{ours.parameter!r} is interpolated differently at the two masses.")
    return pairs


def _require_same(kind: str, ours: list[str], theirs: list[str]) -> None:
    if sorted(ours) != sorted(theirs):
        odd = ", ".join(sorted(set(ours) ^ set(theirs)))
        raise InputError(f"The {kind} differ between the masses: {odd}.")
