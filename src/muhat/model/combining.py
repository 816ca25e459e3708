"""One likelihood from several models, which share the parameters of the same name."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.formula import quoted
from muhat.core.parameters import Gaussian, Parameter, components
from muhat.model.building.options import DEFAULT_CHANNEL
from muhat.model.description import Correlation, Description
from muhat.model.editing import renamed
from muhat.model.model import Model
from muhat.model.sharing import Definition, share
from muhat.model.usage import (
    interpolated_names,
    per_bin_names,
    used_names,
    with_functions,
    with_new_names,
    with_validation_inside,
    with_validation_outside,
)


def combine(
    models: Iterable[Model] | Mapping[str, Model],
    *,
    poi: str | None = None,
    separate_pois: bool = False,
) -> Model:
    """The joint model of any kinds. A dictionary's keys go in front of its models' channel names.

    `poi` is the name that each model's first parameter of interest takes. Without it, models
    whose parameters of interest have different names need `separate_pois`.
    """
    labelled = isinstance(models, Mapping)
    if not isinstance(models, Mapping):
        models = {f"model{i}": model for i, model in enumerate(models, start=1)}
    if not models:
        raise InputError("There are no models to combine.")
    if strangers := [model for model in models.values() if not isinstance(model, Model)]:
        raise InputError(f"Expected a model to combine, not {strangers[0]!r:.60}.")
    parts = {label: with_validation_inside(model.description) for label, model in models.items()}
    regions: list[str] = []
    if poi is None and not separate_pois:
        _require_common_poi(list(parts.values()))
    data = [id(channel.identity) for part in parts.values() for channel in part.other_channels]
    if len(set(data)) < len(data):
        raise InputError("The data of one of the models are already in the combination.")
    taken = Counter(channel.name for part in parts.values() for channel in part.all_channels)
    for label, part in parts.items():
        with located(label):
            own = {channel.name for channel in models[label].description.validation}
            before, part = part, _labelled(part, label, labelled, taken)
            pairs = zip(before.all_channels, part.all_channels, strict=True)
            regions += (new.name for old, new in pairs if old.name in own)
            if poi and part.pois and poi != part.pois[0]:
                if part.other_channels and poi in part.parameters:
                    raise InputError(f"It already has another parameter called {poi!r}.")
                part = renamed(part, {part.pois[0]: poi})
        parts[label] = part
    channels = Counter(channel.name for part in parts.values() for channel in part.all_channels)
    if repeated := [name for name, count in channels.items() if count > 1]:
        raise InputError(
            f"Several models have a channel {repeated[0]!r}. If they hold different events, "
            "give each model a label; if the same, mask the channel in all but one."
        )
    joint = _joined(_with_own_functions(_in_common_units(_with_own_statistics(parts))))
    return Model(with_validation_outside(joint, regions))


def _labelled(
    part: Description, label: str, labelled: bool, taken: Mapping[str, int]
) -> Description:
    """A channel that nobody has named takes the label for its name."""

    def name(old: str, is_template: bool) -> str:
        if not is_template and old == DEFAULT_CHANNEL:
            return label if labelled or taken[old] > 1 else old
        return f"{label}_{old}" if labelled or (taken[old] > 1 and not is_template) else old

    return dataclasses.replace(
        part,
        channels=tuple(dataclasses.replace(c, name=name(c.name, True)) for c in part.channels),
        other_channels=tuple(
            dataclasses.replace(c, name=name(c.name, False)) for c in part.other_channels
        ),
    )


def _require_common_poi(parts: list[Description]) -> None:
    """Shapes often get their parameter of interest by default, so any shared one will do.

    A control region may have none.
    """
    parts = [part for part in parts if part.pois]
    lenient = any(part.other_channels for part in parts)
    for part in parts[1:]:
        ours, theirs = (set(m.parameters if lenient else m.pois) for m in (parts[0], part))
        if ours.isdisjoint(theirs):
            raise InputError(
                f"The parameters of interest differ ({', '.join(parts[0].pois)} and "
                f"{', '.join(part.pois)}). Give poi (--poi) to make them one parameter, or "
                "separate_pois (--separate-pois) to keep them apart."
            )


def _warned(description: Description, warnings: Iterable[str]) -> Description:
    return dataclasses.replace(description, warnings=(*description.warnings, *warnings))


def _with_own_statistics(parts: dict[str, Description]) -> dict[str, Description]:
    """Constrained per-bin parameters belong to their own model's bins, whatever their names."""
    counts = Counter(name for part in parts.values() for name in part.parameters)
    result = {}
    for label, part in parts.items():
        names = {
            name: f"{label}_{name}"
            for name in sorted(per_bin_names(part.channels))
            if counts[name] > 1 and components(part.parameters[name])[0].constraint is not None
        }
        if taken := [name for name in names.values() if name in counts]:
            raise InputError(f"The name {taken[0]!r} is in use. Give the models other labels.")
        note = f"Per-bin uncertainties of the same name stay independent, with the prefix {label}_."
        result[label] = _warned(renamed(part, names), [note] if names else [])
    return result


def _in_common_units(parts: dict[str, Description]) -> dict[str, Description]:
    """Gaussian factors that differ in width, such as luminosities, share their pull instead."""
    constraints: dict[str, set] = {}
    for part in parts.values():
        for name, definition in part.parameters.items():
            constraints.setdefault(name, set()).add(components(definition)[0].constraint)
    elsewhere = set().union(*(used_names(p.other_channels, p.functions) for p in parts.values()))
    differing = [
        name
        for name, found in constraints.items()
        if name not in elsewhere
        and len(found) > 1
        and all(isinstance(c, Gaussian) and c.sigma_above is None for c in found)
    ]
    return {label: _as_pulls(part, label, differing) for label, part in parts.items()}


def _as_pulls(part: Description, label: str, names: list[str]) -> Description:
    untouchable = {*interpolated_names(part.channels), *per_bin_names(part.channels), *part.pois}
    parameters, formulas = dict(part.parameters), {}
    for name in names:
        old = parameters.get(name)
        if name in untouchable or not isinstance(old, Parameter) or old.constraint == Gaussian():
            continue
        assert isinstance(old.constraint, Gaussian)
        mean, sigma = float(old.constraint.observed), float(old.constraint.sigma)
        start, lower, upper, *ends = ((x - mean) / sigma for x in old[:3] + (old.file_range or ()))
        file_range = (ends[0], ends[1]) if ends else None
        parameters[name] = Parameter(start, lower, upper, Gaussian(), old.fixed, file_range)
        formulas[name] = f"{mean!r} + {sigma!r}*{quoted(name)}"
    warnings = [
        f"The constraints on {name!r} differ, so it is now their common pull: {formula} "
        "replaces its old value."
        for name, formula in formulas.items()
    ]
    # The old parameter's place is taken by a function of the pull.
    values = {name: f"{name} in {label}" for name in formulas}
    changed = with_functions(
        with_new_names(part, values), {values[n]: f for n, f in formulas.items()}
    )
    kept = {"groups": part.groups, "correlations": part.correlations, "parameters": parameters}
    return _warned(dataclasses.replace(changed, **kept), warnings)  # type: ignore[arg-type]


def _with_own_functions(parts: dict[str, Description]) -> dict[str, Description]:
    """Functions belong to their own model, so one whose name is used elsewhere gets its label."""
    counts = Counter(
        name for part in parts.values() for name in (*part.parameters, *part.functions)
    )
    return {
        label: with_new_names(part, names)
        if (names := {n: f"{label}_{n}" for n in part.functions if counts[n] > 1})
        else part
        for label, part in parts.items()
    }


def _joined(parts: dict[str, Description]) -> Description:
    parameters: dict[str, Definition] = {}
    correlations: list[Correlation] = []
    groups: dict[str, tuple[str, ...]] = {}
    loose = set().union(*(used_names(p.other_channels, p.functions) for p in parts.values()))
    for label, part in sorted(parts.items(), key=lambda entry: not entry[1].other_channels):
        with located(label):
            for name, definition in part.parameters.items():
                known = parameters.get(name)
                if (
                    name in loose
                    and isinstance(known, Parameter)
                    and isinstance(definition, Parameter)
                ):
                    parameters[name], definition = (
                        _completed(known, definition),
                        _completed(definition, known),
                    )
                share(parameters, name, definition)
        correlations += [c for c in part.correlations if not _among(c, correlations)]
        for name, members in part.groups.items():
            groups[name] = tuple(dict.fromkeys([*groups.get(name, ()), *members]))
    return Description(
        channels=tuple(channel for part in parts.values() for channel in part.channels),
        parameters=parameters,
        pois=tuple(dict.fromkeys(poi for part in parts.values() for poi in part.pois)),
        correlations=tuple(correlations),
        groups=groups,
        functions={name: text for part in parts.values() for name, text in part.functions.items()},
        other_channels=tuple(channel for part in parts.values() for channel in part.other_channels),
        warnings=tuple(dict.fromkeys(note for part in parts.values() for note in part.warnings)),
    )


def _completed(parameter: Parameter, other: Parameter) -> Parameter:
    """Outside templates, a constraint or a fixed value needs stating in one model only."""
    if parameter.constraint is None and other.constraint is not None:
        parameter = parameter._replace(constraint=other.constraint)
        if not parameter.fixed:
            parameter = parameter._replace(start=other.start, guessed=False)
    if other.fixed and not parameter.fixed:
        return parameter._replace(start=other.start, fixed=True)
    return parameter


def _among(correlation: Correlation, known: list[Correlation]) -> bool:
    return any(
        other.parameters == correlation.parameters
        and np.array_equal(other.matrix, correlation.matrix)
        for other in known
    )
