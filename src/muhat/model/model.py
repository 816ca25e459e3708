"""A model that is a sum of terms, times the constraints on their parameters."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.errors import InferenceError
from muhat.core.hessian import Hessian
from muhat.core.model import Budget, Cells, Effort, Minima, Region
from muhat.core.parameters import Definitions, Parameters, components
from muhat.kernels.backend.simd import padded
from muhat.kernels.constraints import add_constraint_curvature
from muhat.kernels.minimiser.metric import Metric, new_metric
from muhat.kernels.parametric.state import Frame, MixtureState
from muhat.model.approach import one_by_one
from muhat.model.compiled import CompiledModel
from muhat.model.constraints import ConstraintTerms
from muhat.model.term import Evaluation, Term
from muhat.model.weights import excess_variance

Correlations = Sequence[tuple[Sequence[str], Floats]]
_MAX_REDRAWS = 200


class Part(NamedTuple):
    term: Term
    names: Mapping[str, str]  # the model's name for each of the term's parameters


class Calibration(NamedTuple):
    parameter: int
    scale: float


class TermModel(CompiledModel):
    """A data set is the auxiliary observations, the size of each term's data, then those data."""

    def __init__(
        self,
        parts: Sequence[Part],
        definitions: Definitions,
        pois: tuple[str, ...],
        correlations: Correlations = (),
        calibration: Calibration | None = None,
    ) -> None:
        super().__init__()
        self.parts, self.pois, self.correlations = tuple(parts), pois, correlations
        self.terms = tuple(part.term for part in parts)
        self.parameters = Parameters(definitions)
        self._everything = np.arange(len(self.parameters))
        self.places = [self._places(part) for part in parts]
        self.constraints = ConstraintTerms(self._with_own_constraints(), correlations)
        self.weighted = any(term.weighted for term in self.terms)
        self.is_least_squares = all(term.is_least_squares for term in self.terms)
        self._calibration, self._scale = calibration, calibration.scale if calibration else 1.0
        self.data = _joined(self.constraints.observed, [term.data for term in self.terms])
        self.warnings = tuple(dict.fromkeys(note for t in self.terms for note in t.warnings))

    def __reduce__(self) -> tuple[Any, ...]:
        return TermModel, (*self._recipe(), self._calibration)

    def __repr__(self) -> str:
        terms = " + ".join(map(repr, self.terms))
        return f"Model({terms}, {len(self.parameters)} parameters, pois={self.pois})"

    def _recipe(self) -> tuple[Sequence[Part], Definitions, tuple[str, ...], Correlations]:
        return self.parts, self.parameters.definitions, self.pois, self.correlations

    def _places(self, part: Part) -> Ints:
        slices = (self.parameters.where(part.names[name]) for name in part.term.parameters)
        return np.array([p for where in slices for p in range(where.start, where.stop)])

    def _with_own_constraints(self) -> Parameters:
        """The parameters without the constraints that a term already includes."""
        included = {
            names[name]
            for term, names in self.parts
            if term.includes_constraints
            for name, definition in term.parameters.definitions.items()
            if any(part.constraint is not None for part in components(definition))
        }
        if not included:
            return self.parameters
        definitions = dict(self.parameters.definitions)
        for name in included:
            bare = [part._replace(constraint=None) for part in components(definitions[name])]
            definitions[name] = bare if isinstance(definitions[name], list) else bare[0]
        return Parameters(definitions)

    def split(self, data: Floats) -> Iterator[tuple[Term, Ints, Floats]]:
        """Each term, with the places of its parameters and its share of a data set."""
        return self.split_body(data[len(self.parameters) :])

    def split_body(self, body: Floats) -> Iterator[tuple[Term, Ints, Floats]]:
        """As `split`, for a data set without its auxiliary observations."""
        first = len(self.terms)
        for i, (term, places) in enumerate(zip(self.terms, self.places, strict=True)):
            yield term, places, body[first : (first := first + int(body[i]))]

    def evaluate_terms(self, x: Floats, body: Floats, softness: float) -> Evaluation:
        if len(self.terms) == 1 and self.terms[0].strength == 1:
            return self.terms[0].evaluate(x, body[1:], softness)
        value, gradient, found = 0.0, np.zeros(len(x)), []
        for term, places, own in self.split_body(body):
            found.append(term.evaluate(x[places], own, softness))
            value += term.strength * found[-1].value
            gradient[places] += term.strength * found[-1].gradient

        def curvature() -> Floats:
            return self._summed([part.curvature() for part in found])

        return Evaluation(value, gradient, curvature, any(part.soft for part in found))

    def _summed(self, matrices: list[Floats], power: int = 1) -> Floats:
        if len(matrices) == 1:
            return self.terms[0].strength ** power * matrices[0]
        total = np.zeros((len(self.parameters),) * 2)
        for term, places, matrix in zip(self.terms, self.places, matrices, strict=True):
            total[places[:, None], places] += term.strength**power * matrix
        return total

    def _with_constraints(self, matrix: Floats, x: Floats, data: Floats) -> Floats:
        terms = self.constraints
        if not (terms.below.any() or terms.rate.any()):
            return matrix
        matrix[terms.correlated[:, None], terms.correlated] += terms.whitening.T @ terms.whitening
        on_data = self.state().frame.constraints._replace(auxiliary=data[: len(x)])
        add_constraint_curvature(on_data, x, diagonal := np.zeros(len(x)))
        return matrix + np.diag(diagonal)

    def new_state(self) -> Any:
        size = len(self.parameters)
        constraints = self.constraints.for_kernel(self._everything)
        frame = Frame(constraints, self._scale, np.zeros((size, size)), np.zeros(2, dtype=np.int64))
        if len(self.terms) == 1 and (state := self.terms[0].compiled_state(frame)) is not None:
            return state
        from muhat.model.functions.bridge import Bridge

        self._per_thread.bridge = bridge = Bridge(self, frame)
        return bridge.state

    def new_metric(self) -> tuple[Metric, int]:
        size, correlated = len(self.parameters), len(self.constraints.correlated)
        rows, none = padded(size + correlated) if correlated else size, self._everything[:0]
        return new_metric(self._everything, none, none, rows), rows

    def descend(self, starts: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
        tolerance = max(effort.tolerance, *(term.resolution for term in self.terms))
        effort = effort._replace(tolerance=tolerance)
        minima = super().descend(starts, datasets, region, effort)
        if effort.restarts and effort.margin >= 0 and len(starts) == 1:
            return self._checked(minima, starts[0], datasets, region, effort)
        return minima

    def _checked(
        self, minima: Minima, start: Floats, datasets: Floats, region: Region, effort: Effort
    ) -> Minima:
        """From a poor start, one step can remove a peak for good. Then come down with more care."""
        found, (lower, upper) = minima.points[0], region.bounds
        start = np.where(region.free, np.minimum(np.maximum(start, lower), upper), start)
        stopped = ((found == lower) | (found == upper)) & (found != start)
        terms = self.split(datasets[0])
        if np.count_nonzero(region.free) < 2 or not (
            stopped.any()
            or not minima.converged[0]
            or any(term.may_be_lost(start[p], found[p], own) for term, p, own in terms)
        ):
            return minima
        start = one_by_one(super().descend, start, datasets, region)
        rival = super().descend(start[None], datasets, region, effort)
        margin = 1e-6 if minima.converged[0] else -1e-3
        return (
            rival if rival.converged[0] and rival.values[0] < minima.values[0] - margin else minima
        )

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        """Python's terms are spared their gradients."""
        if (
            isinstance(self.state(), MixtureState)
            or self.parameters.flat[index].constraint is not None
        ):
            return super().along(points, data, index, positions)
        values = np.zeros((len(points), len(positions)))
        with np.errstate(all="ignore"):
            for term, places, own in self.split(data):
                for place in np.flatnonzero(places == index).tolist():
                    values += term.strength * term.along(points[:, places], own, place, positions)
        return np.where(np.isnan(values), np.inf, self._scale * values)

    def hessian(self, x: Floats, data: Floats) -> Hessian:
        with np.errstate(all="ignore"):
            parts = [term.hessian(x[places], own) for term, places, own in self.split(data)]
        matrix = self._with_constraints(self._summed(parts), x, data)
        return Hessian(self._everything, self._scale * matrix)

    def variability(self, x: Floats, data: Floats) -> Floats:
        with np.errstate(all="ignore"):
            parts = [term.variability(x[places], own) for term, places, own in self.split(data)]
        return self._scale**2 * self._with_constraints(self._summed(parts, 2), x, data)

    def is_calibrated(self, index: int) -> bool:
        return not self.weighted or (self._calibration or (None,))[0] == index

    def calibrated(self, index: int) -> "TermModel":
        if self.is_calibrated(index):
            return self
        scale = self._scale / excess_variance(self, index)
        return TermModel(*self._recipe(), Calibration(index, scale))

    def constant(self, data: Floats) -> float:
        terms = sum(term.strength * term.constant(own) for term, _, own in self.split(data))
        return self._scale * (terms + self.constraints.constant(data[: len(self.parameters)]))

    def impossible(self, x: Floats, data: Floats) -> bool:
        return any(term.impossible(x[places], own) for term, places, own in self.split(data))

    def restart_budget(self, x: Floats, data: Floats, value: float, doubtful: bool) -> Budget:
        for term, places, own in self.split(data):
            if (budget := term.restart_budget(x[places], own, doubtful)).most:
                return budget._replace(moving=np.isin(self._everything, places))
        return Budget()

    def only_scales(self, index: int) -> bool:
        return self.parameters.flat[index].constraint is None and all(
            term.only_scales(own)
            for term, places in zip(self.terms, self.places, strict=True)
            for own in np.flatnonzero(places == index).tolist()
        )

    def may_be_curved(self) -> Flags:
        curved = np.zeros(len(self.parameters), dtype=bool)
        for term, places in zip(self.terms, self.places, strict=True):
            curved[places] |= term.may_be_curved()
        return curved

    def cells(self, points: Floats) -> Cells:
        parts = [t.cells(points[:, p]) for t, p in zip(self.terms, self.places, strict=True)]

        def asimov(x: Floats) -> Floats:
            each = [part.asimov(x[p]) for part, p in zip(parts, self.places, strict=True)]
            return _joined(self.constraints.expected(x), each)

        def placed(data: Floats) -> Floats:
            pairs = zip(parts, self.split(data), strict=True)
            return _joined(data[: len(self.parameters)], [c.placed(own) for c, (*_, own) in pairs])

        def draw(points: Floats, generator: np.random.Generator) -> Floats:
            each = [
                c.draw(points[:, p], generator) for c, p in zip(parts, self.places, strict=True)
            ]
            return _joined(self.constraints.draw(points, generator), each)

        sizes = np.zeros(len(parts), dtype=bool)
        is_count = np.concatenate([self.constraints.rate > 0, sizes, *(c.is_count for c in parts)])
        return Cells(is_count, asimov, placed, draw)

    def remarks(self, x: Floats) -> tuple[str, ...]:
        pairs = zip(self.terms, self.places, strict=True)
        return tuple(note for term, places in pairs for note in term.remarks(x[places]))

    def affected_by(self, index: int) -> bool:
        with np.errstate(all="ignore"):
            return any(
                place == index and term.affected_by(own)
                for term, places in zip(self.terms, self.places, strict=True)
                for own, place in enumerate(places.tolist())
            )

    def asimov(self, x: Floats) -> Floats:
        parts = [term.asimov(x[p]) for term, p in zip(self.terms, self.places, strict=True)]
        return _joined(self.constraints.expected(x), parts)

    def draw(self, points: Floats, generator: np.random.Generator, *, auxiliary: bool) -> Floats:
        pairs = zip(self.terms, self.places, strict=True)
        parts = [term.draw(points[:, places], generator, auxiliary) for term, places in pairs]
        if auxiliary:
            return _joined(self.constraints.draw(points, generator), parts)
        return _joined(np.tile(self.constraints.observed, (len(points), 1)), parts)

    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        kept, lower, upper = np.empty((0, len(x))), self.parameters.lower, self.parameters.upper
        for _ in range(_MAX_REDRAWS):
            points = self.constraints.draw_priors(x, free, count, generator)
            for term, places in zip(self.terms, self.places, strict=True):
                drawn = term.draw_nuisances(x[places], free[places], count, generator)
                points[:, places] = np.where(drawn == x[places], points[:, places], drawn)
            inside = ((points == x) | ((points >= lower) & (points <= upper))).all(axis=1)
            if len(kept := np.concatenate([kept, points[inside]])) >= count:
                return kept[:count]
        raise InferenceError("Nearly every draw from the nuisance priors is out of bounds.")


def _joined(auxiliary: Floats, parts: list[Floats]) -> Floats:
    """One data set, or a row for each."""
    sizes = np.zeros((*auxiliary.shape[:-1], len(parts))) + [part.shape[-1] for part in parts]
    return np.concatenate([auxiliary, sizes, *parts], axis=-1)
