"""The likelihood of RooFit densities and their data, as a description."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from muhat.core.errors import InputError, located
from muhat.core.formula import names_reached
from muhat.core.parameters import Parameter, Poisson, lifted
from muhat.formats.roofit import graph
from muhat.formats.roofit.channels import channels_of
from muhat.formats.roofit.constraints import Constraints
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.functions import Translator
from muhat.formats.roofit.graph import Named, Ref
from muhat.formats.roofit.shapes import Shapes
from muhat.model.conventions import without_scan_range
from muhat.model.description import Channel, Description, OtherChannel
from muhat.model.parametric.data import ParametricChannel
from muhat.model.usage import all_samples, used_names


class Likelihood(NamedTuple):
    """What a ModelConfig or an HS3 analysis says."""

    terms: Sequence[tuple[str, Ref, Data]]  # a name, a density and its data
    pois: Sequence[Named] = ()
    constraints: Sequence[Ref] = ()  # those that are no factor of the densities
    auxiliary: Mapping[str, float] = {}  # the global observables
    conditional: frozenset[str] = frozenset()  # observables that no density is normalised over
    numbers: Mapping[str, float] = {}  # variables that are taken as these values
    warnings: Sequence[str] = ()


def described(likelihood: Likelihood) -> Description:
    observables = {name for _, _, data in likelihood.terms for name in data.variables}
    translator = Translator(observables, {**likelihood.auxiliary, **likelihood.numbers})
    shapes, channels = Shapes(translator), list[Channel | OtherChannel]()
    pois = [name for name in map(translator.parameter, likelihood.pois) if name]
    for term in likelihood.terms:
        for name, pdf, data in _split(shapes, *term):
            with located(f"channel {name!r}"):
                channels += channels_of(shapes, name, pdf, data, likelihood.conditional)
    if any(map(shapes.main_factors, likelihood.constraints)):
        raise InputError("An external constraint depends on an observable.")
    functions = translator.formulas.functions
    constraints = Constraints(
        translator, {*used_names(channels, functions), *pois}, likelihood.auxiliary
    )
    for pdf in shapes.constraints.values():
        constraints.add(pdf)
    channels += constraints.channels
    parameters, functions = translator.used(
        used_names(channels, functions).union(pois, constraints.names)
    )
    for name, unit in translator.rescaled.items():
        parameters[name] = _in_units(parameters[name], unit)
    for name, penalties in shapes.penalties.items():
        parameters[name] = choice(parameters[name].start, penalties, fixed=False)
    description = Description(
        tuple(channel for channel in channels if isinstance(channel, Channel)),
        parameters,
        tuple(pois),
        tuple(constraints.correlations),
        warnings=tuple(dict.fromkeys([*likelihood.warnings, *translator.warnings])),
        functions=functions,
        other_channels=tuple(channel for channel in channels if isinstance(channel, OtherChannel)),
    )
    strengths = replace(description, pois=tuple(sorted(set(pois) - _in_shapes(description))))
    return replace(without_scan_range(strengths), pois=description.pois)


def choice(index: float, penalties: Sequence[float], fixed: bool) -> Parameter:
    return Parameter(
        index, 0, len(penalties) - 1, fixed=fixed, penalties=tuple(map(float, penalties))
    )


def _in_units(count: Parameter, unit: float) -> Parameter:
    """One of autoMCStats' counts as a factor of about 1, which is what a datacard gives."""
    if not isinstance(constraint := count.constraint, Poisson):
        raise InputError("A factor of autoMCStats needs a Poisson constraint.")
    factor = Parameter(
        count.start / unit, count.lower / unit, count.upper / unit, fixed=count.fixed
    )
    return lifted(
        factor._replace(constraint=constraint._replace(rate=constraint.rate * unit)), lower=0.0
    )


def _split(shapes: Shapes, name: str, pdf: Ref, data: Data) -> Iterator[tuple[str, Ref, Data]]:
    """A simultaneous density into its categories."""
    translator, factors = shapes.translator, shapes.main_factors(pdf)
    node = translator.node(factors[0][0]) if len(factors) == 1 else None
    if not isinstance(node, graph.Simultaneous):
        yield name, pdf, data
        return
    category, index = translator.node(node.index), translator.observable(node.index)
    if not (index and isinstance(category, graph.Category)):
        raise InputError(f"The data lack the category {getattr(node.index, 'name', '')!r}.")
    # The data have their own copy of the category, which may number its states otherwise.
    own = data.variables[index]
    states = category.states | (own.states if isinstance(own, graph.Category) else {})
    for label, part in node.pdfs.items():
        if label not in states:
            raise InputError(f"The category {index!r} has no state {label!r}.")
        yield label, part, data.selected(index, states[label])


def _in_shapes(description: Description) -> set[str]:
    """The parameters that do more than scale a yield. Their ranges are no mere scan ranges."""
    formulas = [f for s in all_samples(description.channels) for f in s.bin_formulas]
    for channel in description.other_channels:
        for shape in channel.shape.walk() if isinstance(channel, ParametricChannel) else ():
            formulas += (text for key, text in shape.formulas() if key != "events")
    return names_reached(formulas, description.functions)
