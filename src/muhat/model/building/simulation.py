"""Simulation statistics: per-bin parameters from the errors of a channel's templates."""

import dataclasses
from collections.abc import Collection, Mapping

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.parameters import Parameter
from muhat.model.building.uncertainties import UNIT_PARAMETERS, bin_parameters
from muhat.model.description import BarlowBeeston, BinFactor, Channel, Sample
from muhat.model.size import Tally
from muhat.model.usage import scaling_names

STATISTICS = ("gaussian", "gamma", "per-sample", "none")


def with_statistics(
    channel: Channel,
    statistics: str,
    pois: Collection[str],
    functions: Mapping[str, str],
    tally: Tally,
) -> tuple[Channel, dict[str, Parameter | list[Parameter]]]:
    """The channel with its simulation statistics, and their parameters."""
    if statistics == "none":
        return channel, {}
    samples = {sample.name: sample for sample in channel.samples}
    parameters: dict[str, Parameter | list[Parameter]] = {}
    pools = []
    groups = _sharing(channel, statistics, pois, functions)
    tally.add("parameters", len(groups) * channel.observed.size)
    for name, members in groups.items():
        totals = sum((sample.nominal for sample in members), np.zeros(1))
        errors = summed_errors(members)
        constraint = "gaussian" if statistics == "gaussian" else "gamma"
        parameters[name] = bin_parameters(totals, errors, constraint)
        for sample in members:
            factors = (*sample.bin_factors, BinFactor(name))
            samples[sample.name] = dataclasses.replace(sample, bin_factors=factors)
        # No factor can move a bin whose weights cancel, so its error is added instead.
        for index in np.flatnonzero((totals == 0) & (errors > 0)).tolist():
            pools.append(BarlowBeeston(f"{name}_bin{index}", index, tuple(s.name for s in members)))
            parameters[pools[-1].parameter] = UNIT_PARAMETERS["gaussian"]
    changed = dataclasses.replace(channel, samples=tuple(samples.values()), pools=tuple(pools))
    return changed, parameters


def summed_errors(samples: Collection[Sample]) -> Floats:
    squares = [sample.errors**2 for sample in samples if sample.errors is not None]
    return np.sqrt(np.sum(squares, axis=0))


def _sharing(
    channel: Channel, statistics: str, pois: Collection[str], functions: Mapping[str, str]
) -> dict[str, list[Sample]]:
    """The samples under each name.

    A signal stands alone, or the backgrounds' error would depend on the signal's units.
    """
    groups: dict[str, list[Sample]] = {}
    for sample in channel.samples:
        if sample.errors is not None and sample.errors.any():
            alone = statistics == "per-sample" or not scaling_names(sample, functions).isdisjoint(
                pois
            )
            name = f"stat_{channel.name}_{sample.name}" if alone else f"stat_{channel.name}"
            groups.setdefault(name, []).append(sample)
    return groups
