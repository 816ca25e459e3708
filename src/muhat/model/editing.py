"""Changed copies of a model. Each step is a function of its description."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.parameters import Gaussian, Parameter, Parameters, Poisson, Values, components
from muhat.model.building.axes import Binning, Contents, common_edges, in_natural_order
from muhat.model.building.histograms import as_contents
from muhat.model.building.settings import Bounds, bounded
from muhat.model.description import Channel, Correlation, Description, Sample
from muhat.model.model import Model, description_of
from muhat.model.sharing import Definition, share
from muhat.model.usage import (
    Names,
    centre,
    listed,
    matching,
    used_names,
    with_functions,
    with_new_names,
    with_samples,
    with_validation_inside,
    with_validation_outside,
    without_idle_functions,
)
from muhat.model.validate import require_bins

_STAND_INS = (None, Gaussian(1, 1), Poisson(1, 1))


def edit(
    model: Model,
    *,
    mask: Names = (),
    validation: Names = (),
    drop: Names = (),
    bounds: Mapping[str, Bounds] | None = None,
    free: Names = (),
    fix: Names | Mapping[str, Any] = (),
    observed: Mapping[str, Any] | None = None,
    asimov: Values | None = None,
    poi: Names = (),
    rename: Mapping[str, str] | None = None,
) -> Model:
    """A new model with these changes, made in the order of the arguments.

    Channels are names or globs; parameters may also be groups, or components such as "stat[2]".
    `validation` channels leave the likelihood, and `yields` predicts them. `fix` holds parameters
    at the given values, or else at their nominal ones. `asimov` replaces the data by their
    expectation at these values. Renaming onto one name shares the parameter.
    """
    if observed and asimov is not None:
        raise InputError("Give either other observed data or Asimov data.")
    regions = [channel.name for channel in description_of(model).validation]
    description = _masked(with_validation_inside(model.description), mask)
    if listed(validation):
        regions += matching("channel", validation, [c.name for c in description.all_channels])
        description = _without_unfitted(description, regions)
    description = _dropped(description, drop)
    for name, limits in (bounds or {}).items():
        description = _changed(description, name, partial(bounded, bounds=limits))
    description = _freed(description, free)
    description = _with_observed(_fixed(description, fix), observed or {})
    if asimov is not None:
        description = _with_asimov(description, asimov)
    if pois := matching("parameter", poi, description.parameters):
        description = dataclasses.replace(description, pois=tuple(pois))
    return Model(with_validation_outside(renamed(description, rename or {}), regions))


def renamed(description: Description, names: Mapping[str, str]) -> Description:
    for old, new in names.items():
        require_choice("parameter", old, description.parameters)
        if not (isinstance(new, str) and new):
            raise InputError(f"{old!r} cannot be renamed to {new!r}.")
    parameters: dict[str, Definition] = {}
    for name, definition in description.parameters.items():
        share(parameters, names.get(name, name), definition)
    return dataclasses.replace(with_new_names(description, dict(names)), parameters=parameters)


def _picked(description: Description, patterns: Names) -> list[str]:
    """Parameter names and component labels."""
    names, labels = [], set(Parameters(description.parameters).labels)
    for pattern in listed(patterns):
        if pattern in labels or pattern in description.parameters:
            names.append(pattern)
        elif pattern in description.groups:
            names += description.groups[pattern]
        else:
            names += matching("parameter", pattern, description.parameters)
    return names


def _with_flat(
    description: Description, layout: Parameters, flat: Iterable[Parameter]
) -> Description:
    return dataclasses.replace(description, parameters=layout.regrouped(list(flat)))


def _changed(
    description: Description, patterns: Names, change: Callable[[Parameter], Parameter]
) -> Description:
    layout = Parameters(description.parameters)
    flat = list(layout.flat)
    for where in map(layout.where, _picked(description, patterns)):
        flat[where] = map(change, flat[where])
    return _with_flat(description, layout, flat)


def _freed(description: Description, patterns: Names) -> Description:
    """Bins without an error are fixed under a stand-in constraint, which must not come to life."""
    labels: list[str] = []
    skipped: list[str] = []
    for name in _picked(description, patterns):
        if not isinstance(parts := description.parameters.get(name), list):
            labels.append(name)
            continue
        constrained = any(part.constraint is not None for part in parts)
        for index, part in enumerate(parts):
            stays = constrained and part.fixed and part.constraint in _STAND_INS
            (skipped if stays else labels).append(f"{name}[{index}]")
    if skipped:
        note = (
            f"{len(skipped)} bin(s) that seem to have no error, such as {skipped[0]!r}, stay "
            "fixed. Name a component to free it."
        )
        description = dataclasses.replace(description, warnings=(*description.warnings, note))
    return _changed(description, labels, lambda parameter: parameter._replace(fixed=False))


def _at(description: Description, values: Mapping[str, Any]) -> tuple[Parameters, list[float]]:
    """The flat vector with these values, and nominal values elsewhere."""
    layout = Parameters(description.parameters)
    nominal = [centre(parameter) for parameter in layout.flat]
    given = {name: nominal[where] for name, where in layout.slices.items()}
    labels = set(layout.labels)
    for pattern, value in values.items():
        if value is not None:
            known = pattern in labels or pattern in given
            for name in [pattern] if known else _picked(description, pattern):
                given[name] = value
    return layout, layout.vector(given).tolist()


def _fixed(description: Description, fix: Names | Mapping[str, Any]) -> Description:
    values = fix if isinstance(fix, Mapping) else dict.fromkeys(listed(fix))
    layout, point = _at(description, values)
    held = np.zeros(len(layout), dtype=bool)
    for name in _picked(description, list(values)):
        held[layout.where(name)] = True
    flat = [
        parameter._replace(start=value, fixed=True) if hold else parameter
        for parameter, value, hold in zip(layout.flat, point, held, strict=True)
    ]
    return _with_flat(description, layout, flat)


def _dropped(description: Description, patterns: Names) -> Description:
    """Rates, shapes and per-bin effects go; factors and formulas keep the nominal value."""
    names = set(_picked(description, patterns))
    if not names:
        return description
    for name in sorted(names):
        if name not in description.parameters:
            raise InputError(f"{name!r} is one component of a parameter. Fix it instead.")
        if name in description.pois:
            raise InputError(f"{name!r} is a parameter of interest. Choose another one first.")

    def kept(effects: tuple) -> tuple:
        return tuple(effect for effect in effects if effect.parameter not in names)

    def change(s: Sample) -> Sample:
        return dataclasses.replace(
            s, rates=kept(s.rates), shapes=kept(s.shapes), bin_factors=kept(s.bin_factors)
        )

    values = {n: repr(float(centre(components(description.parameters[n])[0]))) for n in names}
    channels = with_samples(description, change).channels
    channels = tuple(dataclasses.replace(c, pools=kept(c.pools)) for c in channels)
    description = with_functions(dataclasses.replace(description, channels=channels), values)
    return _without_definitions(description, names)


def _without_definitions(description: Description, names: set[str]) -> Description:
    """The others of a correlated set keep their marginal distribution."""
    correlations = []
    for members, matrix in description.correlations:
        keep = [m not in names for m in members for _ in components(description.parameters[m])]
        if any(keep):
            remaining = tuple(member for member in members if member not in names)
            correlations.append(Correlation(remaining, matrix[np.ix_(keep, keep)]))
    return dataclasses.replace(
        description,
        parameters={n: d for n, d in description.parameters.items() if n not in names},
        correlations=tuple(correlations),
        groups={
            group: tuple(member for member in members if member not in names)
            for group, members in description.groups.items()
        },
    )


def _masked(description: Description, patterns: Names) -> Description:
    """Parameters that acted only in the masked channels go with them."""
    everything, functions = description.all_channels, description.functions
    masked = set(matching("channel", patterns, dict.fromkeys(c.name for c in everything)))
    if not masked:
        return description
    channels = tuple(channel for channel in description.channels if channel.name not in masked)
    others = tuple(channel for channel in description.other_channels if channel.name not in masked)
    idle = used_names(everything, functions) - used_names((*channels, *others), functions)
    idle_pois = [poi for poi in description.pois if poi in idle]
    warnings = [f"{poi!r} acts only in masked channels, so it is fixed." for poi in idle_pois]
    description = dataclasses.replace(
        description,
        channels=channels,
        other_channels=others,
        warnings=(*description.warnings, *warnings),
    )
    description = without_idle_functions(description)
    return _fixed(_without_definitions(description, idle.difference(idle_pois)), idle_pois)


def _without_unfitted(description: Description, regions: list[str]) -> Description:
    """Nothing measures a free parameter that acts only in validation regions, so it is fixed."""
    everything, functions = description.all_channels, description.functions
    fitted = used_names((c for c in everything if c.name not in regions), functions)
    layout, alone = Parameters(description.parameters), used_names(everything, functions) - fitted
    loose = [
        label
        for name, where in layout.slices.items()
        if name in alone
        for label, part in zip(layout.labels[where], layout.flat[where], strict=True)
        if part.constraint is None and not part.fixed
    ]
    if guessed := [label for label in loose if layout.guessed[layout.index(label)]]:
        raise InputError(
            f"{guessed[0]!r} acts only in validation regions, and its start value was guessed "
            "from their data. Give it a value."
        )
    notes = [f"{label!r} acts only in validation regions, so it is fixed." for label in loose[:8]]
    return _fixed(dataclasses.replace(description, warnings=(*description.warnings, *notes)), loose)


def _with_observed(description: Description, observed: Mapping[str, Any]) -> Description:
    channels, warnings = {c.name: c for c in description.channels}, list(description.warnings)
    others = {channel.name: channel for channel in description.other_channels}
    for name, source in observed.items():
        require_choice("channel", name, [*channels, *others])
        with located(f"channel {name!r}"):
            if name in others:
                others[name], notes = others[name].with_observed(source)
                warnings += notes
                continue
            data = as_contents(source)
            counts = _counts(data, channels[name])
            if _by_position(data, channels[name]):
                warnings.append(
                    f"Channel {name!r} has no labels, so its new data are taken in their own order."
                )
        channels[name] = dataclasses.replace(channels[name], observed=counts)
    return dataclasses.replace(
        description,
        channels=tuple(channels.values()),
        other_channels=tuple(others.values()),
        warnings=tuple(warnings),
    )


def _counts(data: Contents, channel: Channel) -> Floats:
    if channel.axes is None and data.values.squeeze().ndim > 1:
        raise InputError("Formats unroll several axes in different orders. Give a flat array.")
    counts = Binning(channel.axes or ()).placed(data).values.ravel()
    require_bins("The observed count", counts, channel.observed.size)
    common_edges(channel.edges, Binning(data.axes).edges)
    return counts


def _by_position(data: Contents, channel: Channel) -> bool:
    """Whether labels go unchecked. Those in an order that came about by chance are refused."""
    if any(axis.labels for axis in channel.axes or ()):
        return False
    doubtful = [axis for axis in data.axes if not in_natural_order(axis)]
    if any(axis.shuffled or (axis.grows and axis.edges is None) for axis in doubtful):
        raise InputError(
            "The model's bins have no labels to match these to. Give a plain array, in the order "
            "of the model's bins."
        )
    return bool(doubtful)


def _with_asimov(description: Description, values: Values) -> Description:
    layout, point = _at(description, values)
    # The old data play no part, and need not be possible under the edited model.
    empty = {channel.name: np.zeros(channel.observed.size) for channel in description.channels}
    model = Model(_with_observed(description, empty))
    expected = model.expected(layout.named(np.array(point))) if empty else {}
    expected = {name: expected[name] for name in empty}
    others = [model.channel_at(c.name, np.array(point)) for c in description.other_channels]
    description = dataclasses.replace(
        description, other_channels=tuple(c.observing(c.asimov(x)) for c, x in others)
    )
    with located("Asimov data"):
        for name, counts in expected.items():
            require_bins(f"The expectation in channel {name!r}", counts, counts.size, signed=False)
    flat = map(_measured_at, layout.flat, point)
    return _with_flat(_with_observed(description, expected), layout, flat)


def _measured_at(parameter: Parameter, value: float) -> Parameter:
    match constraint := parameter.constraint:
        case Gaussian():
            return parameter._replace(constraint=constraint._replace(observed=value))
        case Poisson() if value != constraint.observed / constraint.rate:
            count = constraint.rate * value
            return parameter._replace(constraint=constraint._replace(observed=count))
    return parameter
