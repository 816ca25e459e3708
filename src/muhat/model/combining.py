"""One likelihood from several models, which share the parameters of the same name."""

import dataclasses
from collections import Counter
from collections.abc import Iterable, Mapping

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.formula import quoted
from muhat.core.model import Model
from muhat.core.parameters import Gaussian, Parameter, components
from muhat.model.description import Correlation, Description
from muhat.model.editing import renamed
from muhat.model.sharing import Definition, share
from muhat.model.templates.channels import BinnedModel
from muhat.model.usage import (
    description_of,
    interpolated_names,
    per_bin_names,
    with_formulas,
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
    renames = {label: dict.fromkeys(m.pois[:1], poi) if poi else {} for label, m in models.items()}
    all_binned = all(isinstance(model, BinnedModel) for model in models.values())
    if poi is None and not separate_pois:
        _require_common_poi(list(models.values()), all_binned)
    if all_binned:
        return _combined(models, renames, labelled)
    from muhat.model.joint import binned_within, joint_model

    binned = {label: part for label, model in models.items() if (part := binned_within(model))}
    return joint_model(models, renames, _combined(binned, renames, labelled) if binned else None)


def _combined(
    models: Mapping[str, Model], renames: Mapping[str, Mapping[str, str]], labelled: bool
) -> BinnedModel:
    parts = {}
    for label, model in models.items():
        part = _labelled(description_of(model), label) if labelled else description_of(model)
        names = {old: new for old, new in renames[label].items() if old in part.parameters}
        parts[label] = renamed(part, names) if names else part
    channels = Counter(channel.name for part in parts.values() for channel in part.channels)
    if repeated := [name for name, count in channels.items() if count > 1]:
        raise InputError(
            f"Several models have a channel {repeated[0]!r}. If they hold different events, "
            "give each model a label; if the same, mask the channel in all but one."
        )
    return BinnedModel(_joined(_in_common_units(_with_own_statistics(parts))))


def _labelled(description: Description, label: str) -> Description:
    channels = (dataclasses.replace(c, name=f"{label}_{c.name}") for c in description.channels)
    return dataclasses.replace(description, channels=tuple(channels))


def _require_common_poi(parts: list[Model], all_binned: bool) -> None:
    """Other kinds often take their parameter of interest by default, so any shared one will do."""
    for part in parts[1:]:
        ours, theirs = (set(m.pois if all_binned else m.parameters) for m in (parts[0], part))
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
    differing = [
        name
        for name, found in constraints.items()
        if len(found) > 1 and all(isinstance(c, Gaussian) and c.sigma_above is None for c in found)
    ]
    return {label: _as_pulls(part, differing) for label, part in parts.items()}


def _as_pulls(part: Description, names: list[str]) -> Description:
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
    return _warned(
        dataclasses.replace(with_formulas(part, formulas), parameters=parameters), warnings
    )


def _joined(parts: dict[str, Description]) -> Description:
    parameters: dict[str, Definition] = {}
    correlations: list[Correlation] = []
    groups: dict[str, tuple[str, ...]] = {}
    for label, part in parts.items():
        with located(label):
            for name, definition in part.parameters.items():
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
        warnings=tuple(dict.fromkeys(note for part in parts.values() for note in part.warnings)),
    )


def _among(correlation: Correlation, known: list[Correlation]) -> bool:
    return any(
        other.parameters == correlation.parameters
        and np.array_equal(other.matrix, correlation.matrix)
        for other in known
    )
