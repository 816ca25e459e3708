"""Rebinning, smoothing, symmetrising and pruning, with what each does to the expected limit."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from muhat.core.errors import InferenceError, InputError, located
from muhat.core.parameters import components
from muhat.core.result import UNEXPORTED, Result, Table, number
from muhat.methods.limit import limit
from muhat.model import rebinning, variations
from muhat.model.building.histograms import as_numbers
from muhat.model.description import Description, Sample
from muhat.model.editing import edit
from muhat.model.model import Model, description_of
from muhat.model.usage import (
    Names,
    interpolated_names,
    listed,
    matching,
    scaling_names,
    used_names,
    with_validation_inside,
    with_validation_outside,
)


@dataclass(frozen=True)
class Change:
    """`moved` is the largest change of a variation, as a share of the sample's fullest bin."""

    what: str
    channel: str
    sample: str | None = None
    moved: float | None = None


@dataclass(frozen=True)
class Step:
    """The expected limit is that after this step."""

    name: str
    changes: tuple[Change, ...]
    expected_limit: float | None

    def rows(self) -> Iterator[tuple[str, ...]]:
        """One for all the samples that had the same change."""
        alike = defaultdict(list)
        for change in self.changes:
            alike[change.what].append(change)
        for what, changes in alike.items():
            most = max(changes, key=lambda change: change.moved or 0)
            where = most.channel + (f": {most.sample}" if most.sample else "")
            where += f", and {len(changes) - 1} more" * (len(changes) > 1)
            yield self.name, what, where, f"{100 * most.moved:.2g}%" if most.moved else "-"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Treatment(Result):
    """`model` is the treated model. The first of the `steps` is the original."""

    steps: tuple[Step, ...]
    model: Model = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        first, rows = self.steps[0].expected_limit, []
        for step in self.steps:
            after = step.expected_limit
            moved = f"{after / first - 1:+.2%}" if first and after and first < math.inf else "-"
            rows.append((step.name, str(len(step.changes)), number(after), moved))
        changes = [row for step in self.steps for row in step.rows()]
        return [
            *[Table("Changes", ("step", "what", "where", "moved by up to"), changes)]
            * bool(changes),
            Table("Treatment", ("step", "changes", "expected limit", "from the original"), rows),
        ]


def treat(
    model: Model,
    *,
    rebin: Mapping[str, Any] | None = None,
    smooth: Names = (),
    symmetrise: Names = (),
    prune: float | None = None,
) -> Treatment:
    """Treat a model's templates, in the order of the arguments. No step looks at the data.

    rebin: for each channel or glob, the new edges; or one number, the least background in a bin.
    smooth, symmetrise: the names or globs of nuisance parameters.
    prune: drop the rates and shapes that change no bin of their sample by this share.
    """
    regions = [channel.name for channel in description_of(model).validation]
    whole = with_validation_inside(model.description)
    if not whole.channels:
        raise InputError("The model has no templates to treat.")
    steps, treated = [Step("original", (), _expected_limit(model))], model
    for name, change in _plan(whole, rebin or {}, smooth, symmetrise, prune):
        before, whole = whole, change(whole)
        treated = Model(with_validation_outside(whole, regions))
        used = (used_names(d.all_channels, d.functions) for d in (before, whole))
        if idle := (next(used) - next(used)).intersection(whole.parameters).difference(whole.pois):
            whole = with_validation_inside((treated := edit(treated, drop=idle)).description)
        steps.append(Step(name, tuple(_differences(before, whole)), _expected_limit(treated)))
    if len(steps) == 1:
        raise InputError("Give at least one of rebin, smooth, symmetrise and prune.")
    return Treatment(
        method="cls-asymptotic", steps=tuple(steps), model=treated, warnings=model.warnings
    )


def _plan(
    description: Description,
    rebin: Mapping[str, Any],
    smooth: Names,
    symmetrise: Names,
    prune: float | None,
) -> list[tuple[str, Callable[[Description], Description]]]:
    """Only nuisances are treated: a free parameter's variations are a measurement's own."""
    varied = interpolated_names(description.channels)
    names = [
        n
        for n, d in description.parameters.items()
        if n in varied and components(d)[0].constraint is not None
    ]
    if prune is not None and not (isinstance(prune, Real) and 0 <= prune < 1):
        raise InputError(f"prune must be a share from 0 to 1, such as 0.005, not {prune!r}.")
    smoothed, symmetrised = (
        {*matching("nuisance", given, names)} for given in (smooth, symmetrise)
    )
    steps: dict[str, tuple[Any, Callable[[Description], Description]]] = {
        "rebin": (rebin, partial(_rebinned, rebin)),
        "smooth": (
            listed(smooth),
            partial(_each, partial(variations.smoothed, names=smoothed), True),
        ),
        "symmetrise": (
            symmetrised,
            partial(_each, partial(variations.symmetrised, names=symmetrised), False),
        ),
        "prune": (
            prune is not None,
            partial(_each, partial(variations.pruned, names={*names}, threshold=prune or 0), False),
        ),
    }
    return [(name, change) for name, (wanted, change) in steps.items() if wanted]


def _each(
    change: Callable[[Sample], Sample], needs_line: bool, description: Description
) -> Description:
    """With `needs_line`, channels whose bins do not lie along one axis are left as they are."""
    channels = []
    for channel in description.channels:
        axes = channel.axes or ()
        is_kept = needs_line and (len(axes) > 1 or any(a.edges is None and a.labels for a in axes))
        with located(f"channel {channel.name!r}"):
            channels.append(
                channel
                if is_kept
                else replace(channel, samples=tuple(map(change, channel.samples)))
            )
    return replace(description, channels=tuple(channels))


def _rebinned(rebin: Mapping[str, Any], description: Description) -> Description:
    yields, pois = Model(description).yields(), set(description.pois)
    known = [channel.name for channel in description.channels]
    wanted = {name: own for glob, own in rebin.items() for name in matching("channel", glob, known)}
    for channel in (channel for channel in description.channels if channel.name in wanted):
        with located(f"channel {channel.name!r}"):
            if np.size(given := wanted[channel.name]) == 1:
                others = (
                    s
                    for s in channel.samples
                    if pois.isdisjoint(scaling_names(s, description.functions))
                )
                total = sum((yields[channel.name][s.name] for s in others), 0 * channel.observed)
                least = as_numbers("The least background", np.ravel(given))[0]
                starts = rebinning.starts_for(total, least)
            else:
                starts = rebinning.starts_at(channel, given)
            description = rebinning.rebinned(description, channel, starts)
    return description


def _differences(before: Description, after: Description) -> Iterator[Change]:
    for old, new in zip(before.channels, after.channels, strict=True):
        if len(old.observed) != len(new.observed):
            edges = "" if new.edges is None else ": " + ", ".join(f"{e:g}" for e in new.edges)
            yield Change(f"{len(old.observed)} bins to {len(new.observed)}{edges}", old.name)
            continue
        for one, other in zip(old.samples, new.samples, strict=True):
            for kind, size in (("rates", 1), ("shapes", np.abs(one.nominal).max() or 1)):
                now = {effect.parameter: effect[1:3] for effect in getattr(other, kind)}
                for effect in getattr(one, kind):
                    what = f"{kind[:-1]} of {effect.parameter}"
                    if effect.parameter not in now:
                        yield Change(f"{what} dropped", old.name, one.name)
                        continue
                    moved = np.abs(np.subtract(now[effect.parameter], effect[1:3])).max() / size
                    if moved > 1e-9:
                        yield Change(what, old.name, one.name, float(moved))


def _expected_limit(model: Model) -> float | None:
    """The median, at nominal nuisances, so that the data play no part."""
    if model.pois:
        with suppress(InferenceError):
            blank = edit(model, asimov={model.poi: 0})
            return float(limit(blank, method="cls-asymptotic", expected=False).observed)
    return None
