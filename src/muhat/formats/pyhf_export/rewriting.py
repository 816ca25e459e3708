"""Restating a description in terms that pyhf has. Steps that change the likelihood say so."""

import dataclasses
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping
from itertools import chain, count

import numpy as np

from muhat.core.formula import functions_in_order, parse, quoted
from muhat.core.parameters import Parameter, Uniform, components
from muhat.formats.conversion import Changes
from muhat.model.building.simulation import summed_errors
from muhat.model.building.uncertainties import bin_parameters
from muhat.model.description import BinFactor, Channel, Description, HistoSys, NormSys, Sample
from muhat.model.usage import all_samples, per_bin_names, scaling_names, with_samples

# Each kind of change to the likelihood, with the names that it concerns.


# A number, and the distinct parameters that it is multiplied by.
_Product = tuple[float, list[str]]


def _as_product(formula: str, functions: Mapping[str, _Product | None]) -> _Product | None:
    constant, names = 1.0, []
    for kind, value, _ in parse(formula):
        part = functions.get(str(value), (1.0, [str(value)])) if kind == "name" else (1.0, [])
        if part is None or (kind == "operation" and value != "*"):
            return None
        constant *= float(value) if kind == "number" else part[0]
        names += part[1]
    return (constant, names) if len(set(names)) == len(names) else None


def with_plain_products(description: Description) -> Description:
    """A formula that only multiplies numbers and distinct parameters needs no formula."""
    products: dict[str, _Product | None] = {}
    for name in functions_in_order(map(quoted, description.functions), description.functions):
        products[name] = _as_product(description.functions[name], products)
    return with_samples(description, lambda sample: _with_products(sample, products))


def _with_products(sample: Sample, functions: Mapping[str, _Product | None]) -> Sample:
    factors, formulas, constant = list(dict.fromkeys(sample.factors)), [], 1.0
    repeats = list(sample.factors)
    for name in factors:
        repeats.remove(name)
    formulas += [f"`{name}`" for name in repeats]
    for formula in sample.formulas:
        if (product := _as_product(formula, functions)) and not set(product[1]) & set(factors):
            factors += product[1]
            constant *= product[0]
        else:
            formulas.append(formula)
    return dataclasses.replace(
        rebased(sample, sample.nominal, constant), factors=tuple(factors), formulas=tuple(formulas)
    )


def rebased(sample: Sample, template: np.ndarray, factor: np.ndarray | float) -> Sample:
    """The sample with `template` for its nominal one, the same shifts, and all times `factor`."""
    shift = template - sample.nominal
    return dataclasses.replace(
        sample,
        nominal=template * factor,
        shapes=tuple(
            shape._replace(down=(shape.down + shift) * factor, up=(shape.up + shift) * factor)
            for shape in sample.shapes
        ),
        errors=None if sample.errors is None else sample.errors * np.abs(factor),
    )


def with_additive_templates(description: Description, changes: Changes) -> Description:
    """No floors, logarithms or renormalisation."""

    def change(sample: Sample) -> Sample:
        nominal = sample.nominal
        floored = nominal if sample.floor is None else np.maximum(nominal, sample.floor)
        if sample.floor is not None and sample.shapes:
            changes["Templates are no longer floored"].append(sample.name)
        if sample.logarithmic and sample.shapes:
            changes["Logarithmic morphing (shapeN) becomes linear"].append(sample.name)
        if sample.renormalised:
            floored = floored * (nominal.sum() / floored.sum())
            shapes = [_with_total(shape, nominal.sum()) for shape in sample.shapes]
            sample = dataclasses.replace(sample, shapes=tuple(shapes))
            if shapes:
                changes["Templates are renormalised only at ±1σ"].append(sample.name)
        plain = dataclasses.replace(sample, floor=None, logarithmic=False, renormalised=False)
        return rebased(plain, floored, 1.0)

    for channel in description.channels:
        if channel.floor is not None:
            changes["Bin totals are no longer floored"].append(channel.name)
    return with_samples(description, change)


def _with_total(shape: HistoSys, total: float) -> HistoSys:
    down, up = (side * (total / side.sum()) if side.sum() > 0 else side for side in shape[1:3])
    return shape._replace(down=down, up=up)


def without_pools(description: Description, changes: Changes) -> Description:
    """Pooled errors as factors, with the width that they have on the nominal templates."""
    parameters, channels = dict(description.parameters), []
    for channel in description.channels:
        samples = {sample.name: sample for sample in channel.samples}
        for members, bins in _pooled_bins(channel, description, changes).items():
            totals = np.sum([samples[member].nominal for member in members], axis=0)
            errors = summed_errors([samples[member] for member in members])
            errors *= np.sqrt(np.bincount(bins, minlength=totals.size))
            name = unused_name(f"staterror_{channel.name}", parameters)
            parameters[name] = bin_parameters(totals, errors, "gaussian")
            for member in members:
                factors = (*samples[member].bin_factors, BinFactor(name))
                samples[member] = dataclasses.replace(samples[member], bin_factors=factors)
        channels.append(dataclasses.replace(channel, samples=tuple(samples.values()), pools=()))
    return dataclasses.replace(description, channels=tuple(channels), parameters=parameters)


def _pooled_bins(
    channel: Channel, description: Description, changes: Changes
) -> dict[tuple[str, ...], list[int]]:
    bins = defaultdict(list)
    for pool in channel.pools:
        parameter = components(description.parameters[pool.parameter])[0]
        if not parameter.fixed:
            bins[pool.samples].append(pool.bin)
        if not parameter.fixed or parameter.start != 0:
            change = "Additive simulation errors (autoMCStats) become staterror factors around 1"
            changes[change].append(channel.name)
    return bins


def unused_name(name: str, taken: Container[str]) -> str:
    names = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(new for new in names if new not in taken)


def without_uniform_rates(description: Description, changes: Changes) -> Description:
    """A uniform rate of one size (lnU) is a free factor between its two ends."""
    ends = dict(_uniform_ends(description))
    changes["A uniform rate (lnU) becomes a normfactor between its ends"] += ends

    def change(sample: Sample) -> Sample:
        return dataclasses.replace(
            sample,
            factors=(*sample.factors, *(r.parameter for r in sample.rates if r.parameter in ends)),
            rates=tuple(rate for rate in sample.rates if rate.parameter not in ends),
        )

    factors = {
        name: Parameter(1.0, min(*pair, 1.0), max(*pair, 1.0)) for name, pair in ends.items()
    }
    parameters = {**description.parameters, **factors}
    return dataclasses.replace(with_samples(description, change), parameters=parameters)


def _uniform_ends(description: Description) -> Iterator[tuple[str, tuple[float, float]]]:
    rates: dict[str, set[NormSys]] = defaultdict(set)
    elsewhere = {*per_bin_names(description.channels), *description.pois}
    for sample in all_samples(description.channels):
        elsewhere |= scaling_names(sample, description.functions) | {
            shape.parameter for shape in sample.shapes
        }
        for rate in sample.rates:
            rates[rate.parameter].add(rate)
    for name, (rate, *others) in rates.items():
        parameter = components(description.parameters[name])[0]
        plain = parameter[1:5] == (-1, 1, Uniform(), False)
        if plain and not others and name not in elsewhere:
            yield name, (rate.down, rate.up)
