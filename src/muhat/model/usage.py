"""Where a description uses its parameters, and how users pick names from it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from fnmatch import fnmatchcase

from muhat.core.errors import InputError, unknown
from muhat.core.formula import names_reached, quoted, substitute
from muhat.core.parameters import Gaussian, Parameter, Poisson
from muhat.model.description import Channel, Description, OtherChannel, Sample

Names = str | Iterable[str]


def listed(names: Names) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def matching(kind: str, patterns: Names, known: Collection[str]) -> list[str]:
    """The names that these names or globs pick, in their order. Each has to pick something."""
    found: list[str] = []
    for pattern in listed(patterns):
        matches = [pattern] if pattern in known else [n for n in known if fnmatchcase(n, pattern)]
        if not matches:
            raise unknown(kind, pattern, known)
        found += matches
    return list(dict.fromkeys(found))


def centre(parameter: Parameter) -> float:
    """The nominal value: the allowed one that the constraint prefers, or else the start value."""
    match parameter.constraint:
        case Gaussian(observed) if not parameter.fixed:
            value = observed
        case Poisson(observed, rate) if not parameter.fixed:
            value = observed / rate
        case _:
            return parameter.start
    return min(max(value, parameter.lower), parameter.upper)


def all_samples(channels: Iterable[Channel]) -> Iterator[Sample]:
    return (sample for channel in channels for sample in channel.samples)


def scaling_names(sample: Sample, functions: Mapping[str, str]) -> set[str]:
    """The names in a sample's factors and formulas, and in the functions that those use."""
    return {*sample.factors, *names_reached((*sample.formulas, *sample.bin_formulas), functions)}


def interpolated_names(channels: Collection[Channel]) -> set[str]:
    rates = {rate.parameter for sample in all_samples(channels) for rate in sample.rates}
    return rates | {shape.parameter for sample in all_samples(channels) for shape in sample.shapes}


def per_bin_names(channels: Collection[Channel]) -> set[str]:
    factors = {f.parameter for sample in all_samples(channels) for f in sample.bin_factors}
    return factors | {pool.parameter for channel in channels for pool in channel.pools}


def used_names(
    channels: Iterable[Channel | OtherChannel], functions: Mapping[str, str]
) -> set[str]:
    """Of parameters and of functions."""
    templates, formulas, factors = [], list[str](), set[str]()
    for channel in channels:
        if isinstance(channel, OtherChannel):
            formulas += channel.inputs()
            continue
        templates.append(channel)
        for sample in channel.samples:
            factors.update(sample.factors)
            formulas += (*sample.formulas, *sample.bin_formulas)
    return factors.union(
        interpolated_names(templates), per_bin_names(templates), names_reached(formulas, functions)
    )


def with_samples(description: Description, change: Callable[[Sample], Sample]) -> Description:
    channels = [
        dataclasses.replace(channel, samples=tuple(map(change, channel.samples)))
        for channel in description.channels
    ]
    return dataclasses.replace(description, channels=tuple(channels))


def with_functions(description: Description, functions: Mapping[str, str]) -> Description:
    """The names of these functions were those of parameters, in factors and formulas."""

    def change(sample: Sample) -> Sample:
        added = [quoted(name) for name in sample.factors if functions.get(name, "1.0") != "1.0"]
        factors = tuple(name for name in sample.factors if name not in functions)
        return dataclasses.replace(sample, factors=factors, formulas=(*sample.formulas, *added))

    changed = with_samples(description, change)
    return without_idle_functions(
        dataclasses.replace(changed, functions={**changed.functions, **functions})
    )


def with_validation_inside(description: Description) -> Description:
    """With its validation regions as channels, after the others of their kind."""
    if not (regions := description.validation):
        return description
    return _with_channels(description, [*description.all_channels, *regions], [])


def with_validation_outside(description: Description, names: Collection[str]) -> Description:
    """With the channels of these names as validation regions."""
    everything = description.all_channels
    regions = [channel for channel in everything if channel.name in names]
    fitted = [channel for channel in everything if channel.name not in names]
    return _with_channels(description, fitted, regions) if regions else description


def _with_channels(
    description: Description,
    fitted: list[Channel | OtherChannel],
    validation: list[Channel | OtherChannel],
) -> Description:
    return dataclasses.replace(
        description,
        channels=tuple(channel for channel in fitted if isinstance(channel, Channel)),
        other_channels=tuple(channel for channel in fitted if isinstance(channel, OtherChannel)),
        validation=tuple(validation),
    )


def without_idle_functions(description: Description) -> Description:
    used = used_names((*description.all_channels, *description.validation), description.functions)
    return dataclasses.replace(
        description, functions={n: f for n, f in description.functions.items() if n in used}
    )


def with_new_names(description: Description, names: dict[str, str]) -> Description:
    """Rename these functions, and every mention of these parameters but not their definitions."""

    def new(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def moved(effects: tuple) -> tuple:
        return tuple(
            e._replace(parameter=names[e.parameter]) if e.parameter in names else e for e in effects
        )

    def respelled(formula: str) -> str:
        return substitute(formula, names)

    def in_channel(channel: OtherChannel) -> OtherChannel:
        used, variables = names_reached(channel.inputs(), {}), channel.variables()
        own = {old: new for old, new in names.items() if old in used}
        if taken := [new for new in own.values() if new in variables]:
            raise InputError(
                f"{taken[0]!r} is the name of an observable in channel {channel.name!r}."
            )
        return channel.respelled(lambda formula: substitute(formula, own)) if own else channel

    def change(sample: Sample) -> Sample:
        return dataclasses.replace(
            sample,
            factors=new(sample.factors),
            formulas=tuple(map(respelled, sample.formulas)),
            bin_formulas=tuple(map(respelled, sample.bin_formulas)),
            rates=moved(sample.rates),
            shapes=moved(sample.shapes),
            bin_factors=moved(sample.bin_factors),
        )

    channels = with_samples(description, change).channels
    return dataclasses.replace(
        description,
        channels=tuple(dataclasses.replace(c, pools=moved(c.pools)) for c in channels),
        other_channels=tuple(map(in_channel, description.other_channels)),
        functions={names.get(n, n): respelled(f) for n, f in description.functions.items()},
        pois=tuple(dict.fromkeys(new(description.pois))),
        correlations=tuple(
            group._replace(parameters=new(group.parameters)) for group in description.correlations
        ),
        groups={
            group: tuple(dict.fromkeys(new(members)))
            for group, members in description.groups.items()
        },
    )
