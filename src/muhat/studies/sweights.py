"""sWeights (Pivk and Le Diberder, NIM A 555, 356), with what a later fit needs for its errors.

The weights come from the same events as that fit. So one more event changes its score directly,
and also through every other event's weight (Langenbruch, EPJ C 82, 393).
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, require_choice
from muhat.core.result import UNEXPORTED, Result, Table, with_error
from muhat.fitting.fit import Fit
from muhat.model.model import Model
from muhat.model.parametric.data import WeightErrors
from muhat.studies.components import STEP, error_moves, fitted_channel

_ALIKE = 1e-10  # the least eigenvalue of the shapes' correlation matrix
_MAX_ENTRIES = 500_000_000


class Weights(np.ndarray):
    """An array that also carries the errors of its weights, through selections and factors."""

    errors: WeightErrors | None = None

    def __getitem__(self, rows: Any) -> Any:
        found = super().__getitem__(rows)
        if self.errors and isinstance(found, Weights) and found.ndim == 1:
            found.errors = self.errors._replace(
                moves=self.errors.moves[rows], slopes=self.errors.slopes[rows]
            )
        return found

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        plain = [np.asarray(item) if isinstance(item, Weights) else item for item in inputs]
        options.pop("out", None)  # `w *= c` gives a new array
        found = getattr(ufunc, method)(*plain, **options)
        scaled = ufunc is np.multiply or (ufunc is np.divide and inputs[0] is self)
        alone = sum(isinstance(item, Weights) for item in inputs) == 1
        if not (
            self.errors
            and scaled
            and alone
            and method == "__call__"
            and np.shape(found) == self.shape
        ):
            return found
        factors = np.broadcast_to(ufunc(1.0, np.asarray(plain[inputs[0] is self])), self.shape)
        return _carrying(
            np.asarray(found), self.errors._replace(slopes=self.errors.slopes * factors[:, None])
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return _carrying, (np.asarray(self), self.errors)


def _carrying(values: Floats, errors: WeightErrors | None) -> Weights:
    weights = values.view(Weights)
    weights.errors = errors
    return weights


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SWeights(Result):
    """A weight for each event and component. Events outside the fit's range or channel have 0."""

    channel: str
    weights: dict[str, Floats]
    fit: Fit = field(metadata=UNEXPORTED)

    def __getitem__(self, name: str) -> Weights:
        """A component's weights, for `muhat.unbinned`, which then allows for their errors."""
        require_choice("component", name, self.weights)
        return _carrying(
            self.weights[name].copy(),
            _errors(self.fit, self.channel, list(self.weights).index(name)),
        )

    def tables(self) -> list[Table]:
        rows = [
            (name, with_error(w.sum(), float(np.linalg.norm(w))))
            for name, w in self.weights.items()
        ]
        return [Table(f"sWeights in {self.channel}", ("component", "Σw ± √Σw²"), rows)]


def _weights_at(model: Model, channel: str, x: Floats) -> tuple[Floats, Floats, Floats]:
    """The weights w = V·a, the ratios a = f/ρ, and ρ, where V⁻¹ = Σ a·aᵀ over the events."""
    compiled, inputs = model.channel_at(channel, x)
    sizes, shapes = compiled.at(inputs).shapes_at_data()
    density = (sizes * shapes).sum(axis=0) * compiled.events_per_unit
    ratios = shapes / density
    matrix = ratios @ ratios.T
    scale = np.sqrt(matrix.diagonal())
    if not (
        np.isfinite(matrix).all()
        and scale.all()
        and np.linalg.eigvalsh(matrix / np.outer(scale, scale))[0] > _ALIKE
    ):
        raise InferenceError(
            "The events cannot tell the components' shapes apart, so there are no sWeights."
        )
    return np.linalg.solve(matrix, ratios), ratios, density


def _spread(values: Floats, model: Model, channel: str) -> Floats:
    """With a row for each of the user's events."""
    kept = model.channel_at(channel, model.parameters.start)[0].description.kept
    if kept is None:
        return values
    whole = np.zeros((len(kept), *values.shape[1:]))
    whole[kept] = values
    return whole


def _errors(best: Fit, channel: str, number: int) -> WeightErrors:
    """An event moves the fitted parameters, and the matrix V."""
    model, x, directions = best.model, best.values.vector, error_moves(best)
    weights, ratios, density = _weights_at(model, channel, x)
    if (len(directions) + len(weights)) * len(density) > _MAX_ENTRIES:
        raise InputError(
            f"Events times parameters exceed the limit of {_MAX_ENTRIES:,} for sWeights."
        )
    moves, slopes = [], []
    for direction in directions:
        moved, _, there = _weights_at(model, channel, x + STEP * direction)
        moves.append((there / density - 1) / STEP)
        slopes.append((moved[number] - weights[number]) / STEP)
    all_moves, count = np.array([*moves, *(-weights[number] * weights)]).T, len(moves)
    covariance = all_moves.T @ all_moves
    # Constraints and other channels move the parameters too. Together, all make a unit covariance.
    sizes, axes = np.linalg.eigh(np.eye(count) - covariance[:count, :count])
    covariance[:count, :count] += axes * np.maximum(sizes, 0) @ axes.T
    all_slopes = np.array([*slopes, *ratios]).T
    return WeightErrors(
        _spread(all_moves, model, channel), _spread(all_slopes, model, channel), covariance
    )


def sweights(source: Fit | Model, *, channel: str | None = None) -> SWeights:
    """Weights that project each component out of the events. A model is fitted first.

    They hold for variables that are independent of the fitted observables within each component.
    """
    best, found = fitted_channel(source, channel)
    if found.is_binned or found.weights is not None:
        raise InputError("sWeights need a fit of unweighted events, from muhat.unbinned.")
    weights = _spread(
        _weights_at(best.model, found.name, best.values.vector)[0].T, best.model, found.name
    )
    samples = next(p for p in best.model.predictions if p.name == found.name).samples
    by_name = {name: column.copy() for (name, _), column in zip(samples, weights.T, strict=True)}
    return SWeights(
        method="sPlot", channel=found.name, weights=by_name, fit=best, warnings=best.warnings
    )
