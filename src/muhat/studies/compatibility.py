"""Whether the channels agree on the parameter of interest."""

import math
from collections.abc import Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain

import numpy as np
from scipy.special import chdtrc

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, located
from muhat.core.files import PathLike
from muhat.core.fits import Region
from muhat.core.formula import names_reached, quoted
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.fitting.best import best_fit, poi_index
from muhat.fitting.minimise import Minimum, minimise_each
from muhat.frequentist.calculators.batch import TOY_EFFORT
from muhat.frequentist.records import Basis
from muhat.model.model import Model
from muhat.model.usage import (
    Names,
    matching,
    scaling_names,
    with_new_names,
)
from muhat.model.validate import require_distinct
from muhat.studies.breakdown import is_strength, profile_errors
from muhat.toys.blocks import Job, Runner, block_size
from muhat.toys.sources import FREQUENTIST
from muhat.toys.weighted import tail_of

_LEAST_MEAN = 10.0  # with fewer events in a bin that holds signal, χ² is not trusted
_DEFAULT_TOYS = 1000


@dataclass(frozen=True)
class ChannelEstimate:
    """The value for one channel or group, and its profile errors (down, up); NaN if they failed."""

    name: str
    estimate: float
    errors: tuple[float, float]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Compatibility(Basis, Result):
    """`observed_statistic` is −2 ln L(one value) / L(a value for each of `channels`).

    `combined` is the fit of one value. `toy_statistics` is empty if χ² was used.
    """

    poi: str
    combined: ChannelEstimate
    channels: tuple[ChannelEstimate, ...]
    observed_statistic: float
    dof: int
    p_value: float
    mc_error: float
    toy_statistics: Floats = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        rows = [
            (c.name, number(c.estimate, 4), number(-c.errors[0], 3), number(c.errors[1], 3))
            for c in (*self.channels, self.combined)
        ]
        p_value = with_error(self.p_value, self.mc_error)
        test = number(self.observed_statistic, 4), str(self.dof), p_value, self.basis()
        return [
            Table(f"{self.poi} by channel", ("channel", "estimate", "down", "up"), rows),
            Table("Compatibility", ("−2 ln λ", "degrees of freedom", "p-value", "basis"), [test]),
        ]


class _Comparison:
    """The model, and a copy in which each group of channels has its own parameter."""

    def __init__(self, model: Model, index: int, groups: dict[str, list[str]]) -> None:
        description, poi = model.description, model.parameters.labels[index]
        owners = {c: f"{poi} in {group}" for group, names in groups.items() for c in names}
        functions, parts = dict(description.functions), []
        # The functions that depend on the parameter are split along with it.
        split = [n for n in functions if poi in names_reached([quoted(n)], functions)]
        for channel in description.all_channels:
            kind = "channels" if channel in description.channels else "other_channels"
            alone = replace(description, **{"channels": (), "other_channels": (), kind: (channel,)})  # type: ignore[arg-type]
            if owner := owners.get(channel.name):
                alone = with_new_names(
                    alone, {poi: owner} | {n: f"{n} with {owner}" for n in split}
                )
            functions |= alone.functions
            parts.append(alone)
        channels = tuple(c for part in parts for c in part.channels)
        others = tuple(c for part in parts for c in part.other_channels)
        one = model.parameters.flat[index]
        own = dict.fromkeys(owners.values(), one)
        parameters = {**description.parameters, poi: one._replace(fixed=True), **own}
        self.common, self.index = model, index
        self.split = Model(
            replace(
                description,
                channels=channels,
                other_channels=others,
                functions=functions,
                parameters=parameters,
                pois=tuple(own),
            )
        )
        self.indices = [self.split.parameters.index(f"{poi} in {group}") for group in groups]
        lower, upper = model.region().bounds[:, index]
        bounds = -math.inf if is_strength(model, index) else lower, upper
        self.together, self.apart = model.region().allowing(index, *bounds), self.split.region()
        for place in self.indices:
            self.apart = self.apart.allowing(place, *bounds)

    def spread(self, points: Floats) -> Floats:
        """Points of the model as points of the copy, whose new parameters come last."""
        return np.hstack([points, np.repeat(points[:, [self.index]], len(self.indices), axis=1)])

    def toy_block(self, truth: Floats, generator: np.random.Generator, size: int) -> Floats:
        starts = np.tile(truth, (size, 1))
        data = self.common.draw(starts, generator, auxiliary=True)
        # The copy's new parameters have no constraints, but a place among the auxiliary data.
        end = self.common.assembly.bins + len(truth)
        wider = np.insert(data, [end] * len(self.indices), 0.0, axis=1)
        one = minimise_each(self.common, starts, data, self.together, TOY_EFFORT)
        each = minimise_each(self.split, self.spread(one.points), wider, self.apart, TOY_EFFORT)
        rises = 2 * np.maximum(one.values - each.values, 0)
        return np.where(one.converged & each.converged, rises, np.nan)

    def dof(self, x: Floats) -> int:
        """A channel's value adds no freedom if free factors could already do its job."""
        apart = _free_rank(self.split, self.spread(x[None])[0], self.apart)
        return apart - _free_rank(self.common, x, self.together)

    def few_events(self, x: Floats) -> bool:
        points = np.repeat(self.spread(x[None]), 2, axis=0)
        points[1, self.indices] *= 0.5 if x[self.index] else 1
        points[1, self.indices] += x[self.index] == 0
        means, others = (self.split.flat_yields(point)[1] for point in points)
        return bool((means[means != others] < _LEAST_MEAN).any())


def _free_rank(model: Model, x: Floats, region: Region) -> int:
    loose = np.flatnonzero(model.narrowed(region, x).free & np.isnan(model.parameters.widths))
    hessian = model.hessian(x, model.asimov(x))
    fisher = np.array([hessian.column(p)[loose] for p in loose.tolist()])
    scale = np.where(fisher.diagonal() > 0, fisher.diagonal(), np.inf) ** -0.5
    return int(np.linalg.matrix_rank(fisher * scale * scale[:, None], 1e-9))


def _groups(model: Model, poi: str, groups: Mapping[str, Names]) -> dict[str, list[str]]:
    """The channels in which the parameter acts, grouped as asked and otherwise alone."""
    description = model.description
    channels = {channel.name: channel for channel in description.all_channels}
    acting = [
        channel.name
        for channel in description.channels
        if any(
            poi in scaling_names(s, description.functions) and s.nominal.any()
            for s in channel.samples
        )
    ]
    index = model.parameters.index(poi)
    acting += [c.name for c in description.other_channels if model.parameters_of(c.name)[index]]
    found = {}
    for group, patterns in groups.items():
        with located(f"group {group!r}"):
            found[group] = [c for c in matching("channel", patterns, channels) if c in acting]
            if not found[group]:
                raise InputError(f"{poi!r} scales nothing in its channels.")
    grouped = list(chain(*found.values()))
    alone = {name: [name] for name in acting if name not in grouped}
    require_distinct("grouped channel", grouped)
    require_distinct("group or channel", [*found, *alone])
    if len(found) + len(alone) < 2:
        raise InputError(f"A comparison needs {poi!r} to scale two or more channels or groups.")
    return found | alone


def _estimate(
    name: str, model: Model, index: int, region: Region, best: Minimum
) -> ChannelEstimate:
    try:
        errors = profile_errors(model, model.data, index, region, best)
    except InferenceError:
        errors = math.nan, math.nan
    return ChannelEstimate(name, float(best.x[index]), errors)


def compatibility(
    model: Model,
    *,
    poi: str | None = None,
    groups: Mapping[str, Names] | None = None,
    toys: int | None = None,
    seed: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
) -> Compatibility:
    """Fit the parameter of interest in each channel, with shared nuisances, and test the spread.

    groups: {name: channel names or globs} that share a value. Other channels have one each.
    toys: by default χ² is used, or 1,000 toys if a bin with signal expects under 10 events.
    """
    index = poi_index(model, poi)
    name = model.parameters.labels[index]
    if model.parameters.flat[index].constraint is not None:
        raise InputError(f"{name!r} has a constraint, so it cannot be split between channels.")
    chosen = _groups(model, name, groups or {})
    comparison = _Comparison(model, index, chosen)
    split, apart = comparison.split, comparison.apart
    one = best_fit(model, model.parameters.start, model.data, comparison.together).minimum
    each = best_fit(split, comparison.spread(one.x[None])[0], split.data, apart).minimum
    observed, dof = 2 * max(one.value - each.value, 0.0), comparison.dof(one.x)
    if toys is None and dof > 0 and comparison.few_events(one.x):
        toys = _DEFAULT_TOYS
    p_value, error, failed = float(chdtrc(dof, observed)) if dof > 0 else 1.0, 0.0, 0
    values, warnings = np.empty(0), [*model.warnings, *split.remarks(each.x)]
    if toys is not None:
        key = ("compatibility", name, repr(chosen))
        job = Job(key, partial(comparison.toy_block, one.x), min(block_size(model), 250))
        with Runner(model, seed=seed, workers=workers, executor=executor, store=store) as runner:
            values, seed = runner.run(job, toys), runner.seed
        tail, failed = tail_of(values, observed), int(np.isnan(values).sum())
        p_value, error = tail
        if tail.is_bound:
            warnings.append("No toy disagreed as much, so the p-value may be smaller. Use more.")
    if dof < len(chosen) - 1:
        warnings.append("Free factors can stand in for some channels' values, which are unbounded.")
    return Compatibility(
        method="asymptotic" if toys is None else "toys",
        poi=name,
        combined=_estimate("combined", model, index, comparison.together, one),
        channels=tuple(
            _estimate(group, split, place, apart, each)
            for group, place in zip(chosen, comparison.indices, strict=True)
        ),
        observed_statistic=observed,
        dof=dof,
        p_value=p_value,
        mc_error=error,
        toy_statistics=values,
        statistic="t",
        ensemble="asymptotic" if toys is None else FREQUENTIST,
        toys=toys or 0,
        failed_fits=failed,
        seed=None if toys is None else seed,
        warnings=tuple(warnings),
    )
