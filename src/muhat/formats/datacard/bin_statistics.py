"""`autoMCStats`: the parameters for the limited size of the simulation in each bin."""

import math
from dataclasses import replace
from functools import cache

import numpy as np

from muhat.core.errors import InputError
from muhat.core.parameters import Parameter, Poisson, lifted
from muhat.formats.datacard.card import BinStatistics
from muhat.formats.datacard.kinds import UNIT_GAUSSIAN
from muhat.formats.datacard.parameters import CardParameters
from muhat.formats.datacard.samples import floored_nominal
from muhat.model.description import BarlowBeeston, BinFactor, Channel, HistoSys, NormSys, Sample
from muhat.model.validate import MAX_YIELD


def _starting_factor(sample: Sample, parameters: CardParameters) -> float:
    """What multiplies a sample's template at the start, where every lnN and shape is at rest."""
    factor = math.prod(map(parameters.start, sample.factors))
    factor *= math.prod(map(parameters.formula_at_start, sample.formulas))
    effects: list[NormSys | HistoSys] = [*sample.rates, *sample.shapes]
    for effect in effects:
        if start := parameters.start(effect.parameter):
            if not (isinstance(effect, NormSys) and effect.scheme == "linear"):
                raise InputError(
                    f"autoMCStats needs {effect.parameter!r} to start at 0, but its param line "
                    f"starts it at {start:g}."
                )
            factor *= 1 + (effect.up - 1) * start
    if not abs(factor) < MAX_YIELD:
        raise InputError(f"The rateParams of {sample.name!r} multiply to {factor} at the start.")
    return factor


def with_bin_statistics(
    channel: Channel, signals: dict[str, bool], settings: BinStatistics, parameters: CardParameters
) -> Channel:
    """Above the threshold a bin gets one Gaussian parameter; below it, one for each process."""
    samples = channel.samples
    values = np.array([floored_nominal(sample) for sample in samples])
    errors = np.array([sample.errors for sample in samples])
    counted = [settings.include_signal or not signals[sample.name] for sample in samples]
    weights = np.array([_starting_factor(sample, parameters) for sample in samples]) * counted
    totals, total_errors = weights @ values, np.sqrt(weights**2 @ errors**2)
    pools = []
    factors: list[list[BinFactor]] = [[] for _ in samples]
    for b in np.flatnonzero(total_errors > 0).tolist():
        name = f"prop_bin{channel.name}_bin{b}"
        uncertain = np.flatnonzero(errors[:, b] > 0).tolist()
        if _events(totals[b], total_errors[b]) > settings.threshold:
            parameters.add(name, UNIT_GAUSSIAN)
            pools.append(BarlowBeeston(name, b, tuple(samples[i].name for i in uncertain)))
            continue
        for i in uncertain:
            own = f"{name}_{samples[i].name}"
            events = _events(values[i, b], errors[i, b])
            if values[i, b] >= 0.999 * errors[i, b] and events <= settings.threshold:
                parameters.add(own, _poisson_factor(events))
                factors[i].append(BinFactor(own, (b,)))
            else:
                parameters.add(own, UNIT_GAUSSIAN)
                pools.append(BarlowBeeston(own, b, (samples[i].name,)))
    paired = zip(samples, factors, strict=True)
    samples = tuple(replace(sample, bin_factors=tuple(own)) for sample, own in paired)
    return replace(channel, samples=samples, pools=tuple(pools))


def _events(value: float, error: float) -> float:
    """The whole number of unweighted events with this relative error."""
    ratio = min(abs(float(value) / float(error)), MAX_YIELD)
    return float(math.floor(ratio**2 + 0.5))


@cache
def _poisson_factor(events: float) -> Parameter:
    """λ/n with Pois(n | λ). Combine's range is the 7σ interval of λ."""
    from scipy.special import gammainccinv, gammaincinv, ndtr

    tail = ndtr(-7.0)
    lower, upper = gammaincinv(events, tail), gammainccinv(events + 1, tail)
    bounds = float(lower / events), float(upper / events)
    return lifted(Parameter(1.0, *bounds, Poisson(events, events)), lower=0.0)
