"""One likelihood from models of any kinds, which share the parameters of the same name."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError, located
from muhat.core.model import Budget, Cells, Effort, Model
from muhat.core.parameters import Parameter, Parameters
from muhat.kernels.minimiser.search import evaluate_each
from muhat.kernels.parametric.callback import suggest_at
from muhat.kernels.primitives import Probes
from muhat.model.building.options import MAX_PARAMETERS, ready
from muhat.model.compiled import owned
from muhat.model.model import Part, TermModel
from muhat.model.sharing import Definition, share
from muhat.model.templates.channels import BinnedModel
from muhat.model.term import Evaluation, Term


class BinnedTerm(Term):
    """A whole binned model, which keeps its constraints."""

    includes_constraints = has_rivals = True

    def __init__(self, model: BinnedModel) -> None:
        self.model, self.data, self.warnings = model, model.data, model.description.warnings
        self.parameters = model.parameters

    def __repr__(self) -> str:
        return f"{self.model.layout.bins} bins"

    def evaluate(self, x: Floats, data: Floats, softness: float) -> Evaluation:
        values, gradients, data = np.empty(1), np.empty((1, len(x))), owned(data)
        evaluate_each(self.model.state(), data[None], owned(x)[None], softness, values, gradients)
        soft = softness > 0 and self.model.evaluate(x, data)[0] != values[0]

        def curvature() -> Floats:
            metric = self.model.metric_at(x, data, softness)
            jacobian = np.zeros((len(x), len(metric.weight)))
            jacobian[metric.shared] = metric.jacobian
            jacobian[metric.local, metric.local_row] = metric.local_slope
            return (jacobian * metric.weight) @ jacobian.T + np.diag(np.maximum(metric.diagonal, 0))

        return Evaluation(float(values[0]), gradients[0], curvature, bool(soft))

    def suggest(self, x: Floats, data: Floats, skip: Flags, effort: Effort, probes: Probes) -> int:
        state = self.model.state()
        return suggest_at(state, owned(data), owned(x), skip, effort, probes, np.empty(len(x)))

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        return self.model.along(points, data, index, positions)

    def hessian(self, x: Floats, data: Floats) -> Floats:
        return self.model.hessian(x, data).dense()

    def constant(self, data: Floats) -> float:
        return self.model.constant(data)

    def impossible(self, x: Floats, data: Floats) -> bool:
        return self.model.impossible(x, data)

    def restart_budget(self, x: Floats, data: Floats, doubtful: bool) -> Budget:
        return self.model.restart_budget(x, data, self.model.evaluate(x, data)[0], doubtful)

    def only_scales(self, index: int) -> bool:
        return self.model.only_scales(index)

    def may_be_curved(self) -> Flags:
        return self.model.may_be_curved()

    def cells(self, points: Floats) -> Cells:
        return self.model.cells(points)

    def remarks(self, x: Floats) -> tuple[str, ...]:
        return self.model.remarks(x)

    def affected_by(self, index: int) -> bool:
        return self.model.affected_by(index)

    def asimov(self, x: Floats) -> Floats:
        return self.model.asimov(x)

    def draw(self, points: Floats, generator: np.random.Generator, auxiliary: bool) -> Floats:
        return self.model.draw(points, generator, auxiliary=auxiliary)

    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        return self.model.draw_nuisances(x, free, count, generator)


def binned_within(model: Model) -> BinnedModel | None:
    """The model itself if it is binned, or the binned part of a joint model."""
    if isinstance(model, BinnedModel):
        return model
    if not isinstance(model, TermModel):
        raise InputError(f"A {type(model).__name__} cannot be combined.")
    return next((term.model for term in model.terms if isinstance(term, BinnedTerm)), None)


def joint_model(
    models: Mapping[str, Model],
    renames: Mapping[str, Mapping[str, str]],
    binned: BinnedModel | None,
) -> TermModel:
    """`binned` is the combination of all the models' binned parts, already renamed."""
    parts: list[Part] = []
    definitions: dict[str, Definition] = {}
    correlations: dict[tuple[str, ...], Floats] = {}
    for label, model in models.items():
        if isinstance(model, TermModel):
            with located(label):
                _add(model, renames[label], parts, definitions, correlations)
    if binned is not None:
        parts.append(Part(term := BinnedTerm(binned), {name: name for name in term.parameters}))
        for name, definition in term.parameters.definitions.items():
            _share(definitions, name, definition)
        _require_constraints_apart(binned, correlations)
    if len(Parameters(definitions)) > MAX_PARAMETERS:
        raise InputError(
            f"A joint model of several kinds has at most {MAX_PARAMETERS:,} parameters."
        )
    pois = (renames[label].get(poi, poi) for label, model in models.items() for poi in model.pois)
    return ready(TermModel(parts, definitions, tuple(dict.fromkeys(pois)), [*correlations.items()]))


def _add(
    model: TermModel,
    renamed: Mapping[str, str],
    parts: list[Part],
    definitions: dict[str, Definition],
    correlations: dict[tuple[str, ...], Floats],
) -> None:
    if taken := [
        new for old, new in renamed.items() if new != old and new in model.parameters.slices
    ]:
        raise InputError(f"It already has another parameter called {taken[0]!r}.")
    for term, names in model.parts:
        if any(term is part.term for part in parts):
            raise InputError("Its data are already in the combination.")
        if not isinstance(term, BinnedTerm):
            parts.append(Part(term, {own: renamed.get(name, name) for own, name in names.items()}))
            for own, name in parts[-1].names.items():
                _share(definitions, name, term.parameters.definitions[own])
    for group, matrix in model.correlations:
        names_now = tuple(renamed.get(name, name) for name in group)
        clash = any(other != names_now and set(other) & set(names_now) for other in correlations)
        if clash or not np.array_equal(correlations.setdefault(names_now, matrix), matrix):
            raise InputError(f"Another model correlates {', '.join(names_now)} differently.")


def _share(definitions: dict[str, Definition], name: str, definition: Definition) -> None:
    """A constraint or a fixed value needs stating in one model only."""
    known = definitions.get(name)
    if isinstance(known, Parameter) and isinstance(definition, Parameter):
        definitions[name], definition = _completed(known, definition), _completed(definition, known)
    share(definitions, name, definition)


def _completed(parameter: Parameter, other: Parameter) -> Parameter:
    if parameter.constraint is None and other.constraint is not None:
        parameter = parameter._replace(constraint=other.constraint)
        parameter = (
            parameter if parameter.fixed else parameter._replace(start=other.start, guessed=False)
        )
    if other.fixed and not parameter.fixed:
        return parameter._replace(start=other.start, fixed=True)
    return parameter


def _require_constraints_apart(binned: BinnedModel, groups: Iterable[Sequence[str]]) -> None:
    for name in (name for group in groups for name in group if name in binned.parameters.slices):
        if binned.parameters.flat[binned.parameters.index(name)].constraint is not None:
            raise InputError(f"{name!r} is constrained in the binned model. Correlate it there.")
