"""The last resort for parameters that pyhf cannot hold: templates that match theirs at ±1σ."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.parameters import Gaussian, Parameter, Parameters, Poisson
from muhat.formats.pyhf_export.rewriting import Changes, rebased, unused_name
from muhat.model.building.uncertainties import UNIT_PARAMETERS
from muhat.model.description import Channel, Description, HistoSys, Sample
from muhat.model.model import Model
from muhat.model.usage import centre, without_idle_functions


def linearised(description: Description, foreign: set[str], changes: Changes) -> Description:
    """The description without formulas and `foreign`, which includes all their parameters."""
    layout = Parameters({n: d for n, d in description.parameters.items() if n in foreign})
    _require_constrained(layout, description)
    probe = _Probe(description, layout)
    middle = np.array([centre(parameter) for parameter in layout.flat])
    parameters = {n: d for n, d in description.parameters.items() if n not in foreign}
    nominal = probe.at(middle)
    added: dict[tuple[str, str], list[HistoSys]] = {place: [] for place in nominal}
    for label, below, above in _directions(layout, description):
        changes["A formula, constraint or correlation becomes a histosys, matched at ±1σ"].append(
            label
        )
        name = unused_name(label.replace("[", "_").replace("]", ""), parameters)
        parameters[name] = UNIT_PARAMETERS["gaussian"]
        lows, highs = probe.at(middle - below), probe.at(middle + above)
        for place, pair in nominal.items():
            base, down, up = (np.multiply(*found) for found in (pair, lows[place], highs[place]))
            if (down != base).any() or (up != base).any():
                added[place].append(HistoSys(name, down, up))

    def change(channel: Channel, sample: Sample) -> Sample:
        place = channel.name, sample.name
        native = rebased(_part(sample, foreign, inside=False), *nominal[place])
        return dataclasses.replace(
            native, formulas=(), bin_formulas=(), shapes=(*native.shapes, *added[place])
        )

    channels = tuple(
        dataclasses.replace(channel, samples=tuple(change(channel, s) for s in channel.samples))
        for channel in description.channels
    )
    return Description(channels, parameters, description.pois)


def _require_constrained(layout: Parameters, description: Description) -> None:
    for label, parameter in zip(layout.labels, layout.flat, strict=True):
        constrained = parameter.fixed or isinstance(parameter.constraint, Gaussian | Poisson)
        if label in description.pois or not constrained:
            raise InputError(
                f"pyhf cannot express, even approximately, how the free parameter {label!r} "
                "acts (such as in a formula other than a product). Fix it first, or keep "
                "muhat's own format."
            )


def _part(sample: Sample, names: set[str], *, inside: bool) -> Sample:
    """The sample with only the effects of `names`, or only the others."""
    effects = {
        field: tuple(e for e in getattr(sample, field) if (e.parameter in names) == inside)
        for field in ("rates", "shapes", "bin_factors")
    }
    factors = tuple(name for name in sample.factors if (name in names) == inside)
    return dataclasses.replace(sample, factors=factors, **effects)  # type: ignore[arg-type]


class _Probe:
    """Each sample's template and factor, as the parameters in `layout` alone make them."""

    def __init__(self, description: Description, layout: Parameters) -> None:
        channels = []
        for channel in description.channels:
            samples = []
            for sample in channel.samples:
                part = _part(sample, set(layout), inside=True)
                ones = np.ones(sample.nominal.size)
                samples += [
                    Sample(f"template {sample.name}", sample.nominal, shapes=part.shapes),
                    dataclasses.replace(
                        part, name=f"factor {sample.name}", nominal=ones, shapes=()
                    ),
                ]
            channels.append(Channel(channel.name, np.zeros(channel.observed.size), tuple(samples)))
        poi = unused_name("poi", layout.definitions)
        parameters = {**layout.definitions, poi: Parameter(1.0)}
        self._model = Model(
            Description(
                tuple(channels),
                parameters,
                (poi,),
                functions=without_idle_functions(description).functions,
            )
        )
        self._layout = layout
        self._places = [(c.name, s.name) for c in description.channels for s in c.samples]

    def at(self, point: Floats) -> dict[tuple[str, str], tuple[Floats, Floats]]:
        found = self._model.yields(self._layout.named(point))
        return {
            (channel, name): (found[channel][f"template {name}"], found[channel][f"factor {name}"])
            for channel, name in self._places
        }


def _directions(
    layout: Parameters, description: Description
) -> Iterator[tuple[str, Floats, Floats]]:
    """Independent one-sigma steps down and up: for correlated parameters, Cholesky's columns."""
    alone, positions = ~layout.fixed, np.arange(len(layout))
    for names, matrix in description.correlations:
        members = np.concatenate([positions[layout.where(name)] for name in names])
        free = ~layout.fixed[members]
        columns = np.linalg.cholesky(matrix[np.ix_(free, free)]).T
        alone[members] = False
        for member, column in zip(members[free], columns, strict=True):
            step = np.zeros(len(layout))
            step[members[free]] = column * layout.widths[members[free]]
            yield layout.labels[member], step, step
    for index in np.flatnonzero(alone):
        parameter, unit = layout.flat[index], (positions == index).astype(float)
        below = above = layout.widths[index]
        if isinstance(parameter.constraint, Gaussian):
            above = parameter.constraint.sigma_above or above
        room = centre(parameter) - parameter.lower
        yield layout.labels[index], unit * min(below, room), unit * above
