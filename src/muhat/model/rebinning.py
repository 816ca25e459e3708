"""Merging a channel's bins, together with the uncertainties that belong to single bins."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.core.parameters import Gaussian, Parameter, Parameters, Poisson, components
from muhat.model.building.histograms import as_numbers
from muhat.model.description import BarlowBeeston, BinFactor, Channel, Description, Sample
from muhat.model.usage import centre, per_bin_names, used_names

Definitions = dict[str, Parameter | list[Parameter]]


def starts_at(channel: Channel, edges: Any) -> Ints:
    """The first old bin of each new one. A channel without edges has the edges 0, 1, 2..."""
    old = np.arange(len(channel.observed) + 1.0) if channel.edges is None else channel.edges
    new = as_numbers("The edges", edges)
    same = np.isclose(new[:, None], old, rtol=1e-9, atol=1e-6 * np.diff(old).min())
    if len(strangers := new[~same.any(axis=1)]):
        raise InputError(f"It has no bin edge at {strangers[0]:g}.")
    places = same.argmax(axis=1)
    if len(places) < 2 or places[0] or places[-1] != len(old) - 1 or np.diff(places).min() < 1:
        raise InputError(f"The new edges must rise from {old[0]:g} to {old[-1]:g}.")
    return places[:-1]


def starts_for(background: Floats, least: float) -> Ints:
    """The first old bin of each new one, filled from the last bin, where tails usually are."""
    starts, held = [], 0.0
    for b in reversed(range(len(background))):
        if (held := held + background[b]) >= least:
            starts.append(b)
            held = 0.0
    return np.array([0, *starts[-2::-1]])  # what is left over joins its neighbour


def rebinned(description: Description, channel: Channel, starts: Ints) -> Description:
    if len(starts) == len(channel.observed):
        return description
    if len(channel.axes or ()) > 1 or any(sample.bin_formulas for sample in channel.samples):
        raise InputError(
            "Bins along several axes, or with formulas of their own, cannot be merged."
        )
    own, others = (
        per_bin_names([channel]),
        [c for c in description.all_channels if c is not channel],
    )
    plain = replace(
        channel, pools=(), samples=tuple(replace(s, bin_factors=()) for s in channel.samples)
    )
    tied = used_names([*others, plain], description.functions).union(
        description.pois, *(correlation.parameters for correlation in description.correlations)
    )
    if shared := own & tied:
        raise InputError(f"{min(shared)!r} belongs to its bins, and also acts elsewhere.")
    merged = partial(np.add.reduceat, indices=starts)
    definitions, factors = _bin_factors(description, channel, starts)
    pooled = {sample.name: np.zeros(len(channel.observed)) for sample in channel.samples}
    pools: dict[int, BarlowBeeston] = {}
    for name, b, members in channel.pools:
        for member in members:
            pooled[member][b] = 1
        first = pools.setdefault(
            k := int(np.searchsorted(starts, b, "right")) - 1, BarlowBeeston(name, k, ())
        )
        pools[k] = first._replace(samples=tuple(dict.fromkeys([*first.samples, *members])))
        definitions[first.parameter] = description.parameters[first.parameter]

    def changed(s: Sample) -> Sample:
        # An error that a factor already covers must stay out of the pool.
        share = pooled[s.name] if pooled[s.name].any() else 1
        return replace(
            s,
            nominal=merged(s.nominal),
            shapes=tuple(v._replace(down=merged(v.down), up=merged(v.up)) for v in s.shapes),
            errors=None if s.errors is None else np.sqrt(merged(share * s.errors**2)),
            bin_factors=tuple(factors[s.name]),
        )

    edges = None if channel.edges is None else channel.edges[[*starts, -1]]
    samples = tuple(map(changed, channel.samples))
    new = Channel(
        channel.name, merged(channel.observed), samples, tuple(pools.values()), channel.floor, edges
    )
    kept = {name: parts for name, parts in description.parameters.items() if name not in own}
    parameters = kept | definitions
    return replace(
        description,
        channels=tuple(new if c is channel else c for c in description.channels),
        parameters=parameters,
        groups={
            g: tuple(n for n in names if n in parameters) for g, names in description.groups.items()
        },
    )


def _bin_factors(
    description: Description, channel: Channel, starts: Ints
) -> tuple[Definitions, dict[str, list[BinFactor]]]:
    """The merged parameters, and each sample's factors. Absolute errors add in quadrature."""
    carriers: dict[tuple[str, int], dict[int, list[Sample]]] = defaultdict(
        lambda: defaultdict(list)
    )
    for sample in channel.samples:
        for name, bins, first in sample.bin_factors:
            for k, b in enumerate(range(len(sample.nominal)) if bins is None else bins):
                carriers[name, first + k][b].append(sample)
    # Lone parameters of the same samples, as Combine makes them, are merged with one another.
    families: dict[Any, list[tuple[str, int, Parameter]]] = defaultdict(list)
    for (name, k), by_bin in carriers.items():
        if len(by_bin) > 1:
            raise InputError(f"{name!r} ties several of its bins together.")
        ((b, samples),), definition = by_bin.items(), description.parameters[name]
        key = name if isinstance(definition, list) else "", tuple(samples)
        families[key].append((name, b, components(definition)[k]))
    definitions: Definitions = {}
    factors: dict[str, list[BinFactor]] = defaultdict(list)
    for (_, samples), members in families.items():
        total, name = np.sum([sample.nominal for sample in samples], axis=0), members[0][0]
        if name in definitions:
            raise InputError(f"{name!r} acts on different samples in different bins.")
        by_start = defaultdict(list)
        for _, b, part in members:
            by_start[int(np.searchsorted(starts, b, "right")) - 1].append((part, total[b]))
        totals = np.add.reduceat(total, starts)
        definitions[name] = [_merged(name, parts, totals[k]) for k, parts in by_start.items()]
        for sample in samples:
            factors[sample.name].append(BinFactor(name, tuple(by_start)))
    return definitions, factors


def _merged(name: str, parts: list[tuple[Parameter, float]], total: float) -> Parameter:
    """One factor for those of several bins, each of which comes with its yield."""
    free = [(part, size) for part, size in parts if not part.fixed]
    if not free or all(part.constraint is None for part, _ in free):
        model = (free or parts)[0][0]
        start = sum(part.start * size for part, size in parts) / total if total else model.start
        return model._replace(
            start=start, lower=min(model.lower, start), upper=max(model.upper, start)
        )
    widths = Parameters({name: [part for part, _ in free]}).widths
    if np.isnan(widths).any() or not np.allclose([centre(part) for part, _ in free], 1):
        raise InputError(
            f"The constraints of {name!r} are not centred on 1, so they cannot be merged."
        )
    if not (error := float(np.linalg.norm(widths * [size for _, size in free]))) or total <= 0:
        return Parameter(1.0, fixed=True)
    width, old = error / total, free[0][0].constraint
    new = (
        old._replace(observed=width**-2, rate=width**-2)
        if isinstance(old, Poisson)
        else Gaussian(1, width)
    )
    return Parameter(1.0, 0.0, constraint=new)
