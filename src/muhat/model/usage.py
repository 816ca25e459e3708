"""Where a description uses its parameters, and how users pick names from it."""

import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator
from fnmatch import fnmatchcase

from muhat.core.errors import InputError, unknown
from muhat.core.formula import names_in, quoted, substitute
from muhat.core.model import Model
from muhat.core.parameters import Gaussian, Parameter, Poisson
from muhat.model.description import Channel, Description, Sample
from muhat.model.templates.channels import BinnedModel

Names = str | Iterable[str]


def description_of(model: Model, advice: str = "") -> Description:
    """`advice` says what to do with a model of another kind."""
    if not isinstance(model, Model):
        raise InputError(f"Expected a model, such as muhat.load returns, not {model!r:.60}.")
    if not isinstance(model, BinnedModel):
        problem = f"This needs a binned model of channels and samples, not {model!r}."
        raise InputError(f"{problem} {advice}".rstrip())
    return model.description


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


def scaling_names(sample: Sample) -> set[str]:
    """The parameters of a sample's factors and formulas."""
    return {*sample.factors, *(name for formula in sample.formulas for name in names_in(formula))}


def interpolated_names(channels: Collection[Channel]) -> set[str]:
    rates = {rate.parameter for sample in all_samples(channels) for rate in sample.rates}
    return rates | {shape.parameter for sample in all_samples(channels) for shape in sample.shapes}


def per_bin_names(channels: Collection[Channel]) -> set[str]:
    factors = {f.parameter for sample in all_samples(channels) for f in sample.bin_factors}
    return factors | {pool.parameter for channel in channels for pool in channel.pools}


def used_names(channels: Collection[Channel]) -> set[str]:
    scaling = map(scaling_names, all_samples(channels))
    return interpolated_names(channels).union(per_bin_names(channels), *scaling)


def with_samples(description: Description, change: Callable[[Sample], Sample]) -> Description:
    channels = [
        dataclasses.replace(channel, samples=tuple(map(change, channel.samples)))
        for channel in description.channels
    ]
    return dataclasses.replace(description, channels=tuple(channels))


def with_formulas(description: Description, formulas: dict[str, str]) -> Description:
    """Put a formula in place of each of these parameters, in factors and formulas."""
    bracketed = {name: f"({formula})" for name, formula in formulas.items()}

    def change(sample: Sample) -> Sample:
        added = [formulas[name] for name in sample.factors if name in formulas]
        return dataclasses.replace(
            sample,
            factors=tuple(name for name in sample.factors if name not in formulas),
            formulas=(
                *(substitute(formula, bracketed) for formula in sample.formulas),
                *(formula for formula in added if formula != "1.0"),
            ),
        )

    return with_samples(description, change)


def with_new_names(description: Description, names: dict[str, str]) -> Description:
    """Rename every mention of these parameters, but not their definitions."""

    def new(old: Iterable[str]) -> tuple[str, ...]:
        return tuple(names.get(name, name) for name in old)

    def moved(effects: tuple) -> tuple:
        return tuple(
            e._replace(parameter=names[e.parameter]) if e.parameter in names else e for e in effects
        )

    def respelled(formula: str) -> str:
        return substitute(formula, {n: quoted(names[n]) for n in names_in(formula) if n in names})

    def change(sample: Sample) -> Sample:
        return dataclasses.replace(
            sample,
            factors=new(sample.factors),
            formulas=tuple(map(respelled, sample.formulas)),
            rates=moved(sample.rates),
            shapes=moved(sample.shapes),
            bin_factors=moved(sample.bin_factors),
        )

    channels = with_samples(description, change).channels
    return dataclasses.replace(
        description,
        channels=tuple(dataclasses.replace(c, pools=moved(c.pools)) for c in channels),
        pois=tuple(dict.fromkeys(new(description.pois))),
        correlations=tuple(
            group._replace(parameters=new(group.parameters)) for group in description.correlations
        ),
        groups={
            group: tuple(dict.fromkeys(new(members)))
            for group, members in description.groups.items()
        },
    )
