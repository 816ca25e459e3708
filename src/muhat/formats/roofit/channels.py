"""A RooFit density with its data as channels: of templates where it is made of histograms."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located
from muhat.formats.roofit import graph
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.graph import Ref, Variable
from muhat.formats.roofit.shapes import Component, Shapes, name_of
from muhat.formats.roofit.templates import (
    Grid,
    bins_of,
    distinct,
    finest_steps,
    sample_names,
    with_scalars,
)
from muhat.model.building.axes import root_axis
from muhat.model.description import Channel, OtherChannel, Sample
from muhat.model.parametric.data import Observable, ParametricChannel, within_range
from muhat.model.parametric.shapes import Shape, bound


def channels_of(
    shapes: Shapes, name: str, pdf: Ref, data: Data, conditional: frozenset[str] = frozenset()
) -> list[Channel | OtherChannel]:
    """`conditional` are the observables that the density is not normalised over."""
    translator, factors = shapes.translator, shapes.main_factors(pdf)
    if not factors:
        raise InputError(
            f"The pdf depends on none of the data's observables ({', '.join(data.variables)})."
        )
    counts = [ref for ref, _ in factors if isinstance(translator.node(ref), graph.Counting)]
    rest = [
        factor for factor in factors if not isinstance(translator.node(factor[0]), graph.Counting)
    ]
    found: list[Channel | OtherChannel] = []
    if counts:
        found.append(_counting(shapes, f"{name}_counts" if rest else name, counts, data))
    if rest:
        pdf = (
            rest[0][0]
            if len(rest) == 1 and not rest[0][1][1]
            else graph.Joint(*map(list, zip(*rest, strict=True)))
        )
        components = shapes.components(pdf)
        templates = components and not conditional and _templates(shapes, name, components, data)
        found.append(templates or _of_shapes(shapes, name, pdf, components, data, conditional))
    return found


def _counting(shapes: Shapes, name: str, pdfs: Sequence[Ref], data: Data) -> Channel:
    """A bin for each Poisson distribution. The terms of their means are the samples."""
    translator, observed, rows = shapes.translator, [], []
    if data.counts.tolist() != [1]:
        raise InputError("Poisson distributions need a data set with exactly one entry.")
    for count, mean, rounded in map(translator.node, pdfs):
        if (column := translator.observable(count)) is None or translator.uses(mean).observables:
            raise InputError(
                "A Poisson distribution needs a plain observable, and none in its mean."
            )
        value = data.column(column)[0]
        observed.append(np.floor(value) if rounded else value)
        rows.append(node.terms if isinstance(node := translator.node(mean), graph.Sum) else [mean])
    if len({*map(len, rows)}) > 1:
        rows = [[graph.Sum(terms)] for terms in rows]
    samples = []
    for label, terms in zip(
        sample_names(translator, rows[0], name), zip(*rows, strict=True), strict=True
    ):
        sample = Sample(label, np.ones(len(terms)))
        texts = [[*map(translator.text, translator.factors([term]))] for term in terms]
        # What all bins share acts on the whole sample.
        shared = [ref for ref, text in zip(translator.factors(terms[:1]), texts[0], strict=True)
                  if len({own.count(text) for own in texts}) == 1]  # fmt: skip
        sample, number = with_scalars(translator, sample, shared)
        common = {*map(translator.text, shared)}
        left = ["*".join(text for text in own if text not in common) or "1" for own in texts]
        samples.append(
            replace(
                sample,
                nominal=sample.nominal * number,
                bin_formulas=() if {*left} == {"1"} else tuple(left),
            )
        )
    return Channel(name, np.array(observed, dtype=float), tuple(samples))


def _templates(
    shapes: Shapes, name: str, components: list[Component], data: Data
) -> Channel | None:
    translator, samples = shapes.translator, []
    first = translator.node(components[0].pdf)
    if len(components) == 1 and components[0].events is True:
        function = translator.node(first.function)
        terms = function.terms if isinstance(function, graph.Sum) else [first.function]
        factors = list(translator.factors(terms[:1]))
        if len(terms) == 1 and isinstance(pooled := translator.node(factors[-1]), graph.Templates):
            steps = bins_of(translator.node(pooled.templates[0]))
            if not (grid := steps and Grid.of(translator, steps)):
                return None
            channel = grid.with_errors(name, pooled, graph.Product(factors[:-1]))
            return replace(
                template_channel(name, grid, channel.samples, data),
                pools=channel.pools,
                floor=channel.floor,
            )
        steps = finest_steps(translator, first.function)
        if not (grid := steps and Grid.of(translator, steps)) or translator.uses(
            function
        ).observables != {*grid.names}:
            return None
        for label, term in zip(sample_names(translator, terms, name), terms, strict=True):
            with located(f"sample {label!r}"):
                samples.append(grid.sample(label, [term], grid.volumes))
    else:
        grid = (steps := bins_of(first)) and Grid.of(translator, steps)
        if not (grid and all(grid.holds(c.pdf) for c in components)):
            return None
        for label, (_, events, pdf) in zip(
            distinct([c.name for c in components], name), components, strict=True
        ):
            with located(f"sample {label!r}"):
                samples.append(grid.histogram_sample(label, pdf, [events]))
    return template_channel(name, grid, samples, data)


def template_channel(name: str, grid: Grid, samples: Sequence[Sample], data: Data) -> Channel:
    counts, outside = data.histogram(grid.names, grid.edges)
    if outside:
        raise InputError(f"{outside:g} events lie outside the bins of its histograms.")
    if len(grid.edges) == 1:
        return Channel(name, counts, tuple(samples), edges=grid.edges[0])
    return Channel(name, counts, tuple(samples), axes=tuple(root_axis(e, ()) for e in grid.edges))


def _of_shapes(
    shapes: Shapes,
    name: str,
    pdf: Ref,
    components: list[Component] | None,
    data: Data,
    conditional: frozenset[str],
) -> ParametricChannel:
    translator = shapes.translator
    used = translator.uses(pdf).observables
    parts, own = [], used - conditional
    for component in components or [Component(name_of(pdf, name), None, pdf)]:
        shape, integrated = shapes.outermost(component.pdf, own)
        events = component.events
        if components is None and shape.kind == "sum" and shape.given.keys() == {"shapes"}:
            parts += [(part, integrated) for part in shape.given["shapes"]]
        else:
            events = events if events is None or events is True else translator.argument(events)
            parts.append(
                (shape.changed(events=events, name=distinct([component.name], name)[0]), integrated)
            )
    ranges = {name: translator.variables[name] for name in used}
    return parametric_channel(name, parts, ranges, data, translator.warnings)


def parametric_channel(
    name: str,
    parts: Sequence[tuple[Shape, bool]],
    variables: Mapping[str, Any],
    data: Data,
    warnings: list[str],
) -> ParametricChannel:
    """Each shape comes with whether it is integrated over bins. `variables` have the ranges."""
    names = [own for own in data.variables if own in variables]
    for own in variables:
        if own not in names or not isinstance(variables[own], Variable):
            data.edges(own)  # refuses it by name
    ranges = [(variables[own].lower, variables[own].upper) for own in names]
    if empty := [own for own, (low, high) in zip(names, ranges, strict=True) if not low < high]:
        raise InputError(f"The observable {empty[0]!r} has an empty range.")
    shape = bound(Shape("sum", shapes=[shape for shape, _ in parts]), names)
    if data.is_histogram(names) and {*shape.given["observable"]} == {*names}:
        edges = [_spanning(data.edges(own), *ends) for own, ends in zip(names, ranges, strict=True)]
        if all(axis is not None for axis in edges):
            counts, outside = data.histogram(names, edges)  # type: ignore[arg-type]
            if outside:
                warnings.append(
                    f"In channel {name!r}, {outside:g} events lie outside the range, "
                    "and are not used."
                )
            observables = tuple(map(Observable, names, ((ends,) for ends in ranges), edges))
            centred = tuple(k for k, (_, integrated) in enumerate(parts) if not integrated)
            return ParametricChannel(
                name, observables, shape, np.zeros((len(names), 0)), counts, centred=centred
            )
    if any(integrated for _, integrated in parts):
        raise InputError("A shape that is integrated over bins needs data in those bins.")
    observables = tuple(Observable(own, (ends,)) for own, ends in zip(names, ranges, strict=True))
    events, kept, notes = within_range({own: data.column(own) for own in names}, observables)
    warnings += (f"In channel {name!r}, {note}" for note in notes)
    weights = data.counts[kept := kept & (data.counts != 0)]
    channel = ParametricChannel(name, observables, shape, events[:, kept])
    if (weights == 1).all():
        return channel
    if (weights % 1 == 0).all() or all(_is_grid(column) for column in events):
        return replace(channel, weights=weights)
    warnings.append(f"The events of channel {name!r} have weights. Errors are corrected for them.")
    return replace(channel, weights=weights, variances=weights**2)


def _spanning(edges: np.ndarray, low: float, high: float) -> np.ndarray | None:
    """Those within the range, with a bin added at each end that they leave bare. None if an end of
    the range cuts through a bin.
    """
    margin = 1e-4 * np.diff(edges).min()
    cuts = [
        edges[0] + margin < end < edges[-1] - margin and np.abs(edges - end).min() > margin
        for end in (low, high)
    ]
    if any(cuts) or not np.isfinite(high - low):
        return None
    return np.concatenate([[low], edges[(edges > low + margin) & (edges < high - margin)], [high]])


def _is_grid(column: np.ndarray) -> bool:
    """Weights at evenly spaced points are the counts of an Asimov data set, or of a histogram."""
    gaps = np.diff(np.unique(column))
    return (
        len(gaps) > 1
        and bool(np.abs(gaps / gaps.min() - np.round(gaps / gaps.min())).max() < 1e-3)
        and gaps.min() * 10 * len(column) > np.ptp(column)
    )
