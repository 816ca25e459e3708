"""What a least-squares fit adds: its χ², its outliers and the error band of its curve."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.result import Result, Table, number
from muhat.fitting.fit import Fit
from muhat.model.functions.least_squares import as_positions
from muhat.model.model import Model

OUTLYING = 3.0  # standard deviations
_UNLIKELY = 1e-3
_SHOWN_OUTLIERS = 20
_BAND_STEP = 0.01  # in errors


@dataclass(frozen=True)
class Outlier:
    """`pull` is (y − curve)/error. In a joint model, `index` runs on through the data sets."""

    index: int
    x: Floats
    y: float
    pull: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Band(Result):
    """The fitted curve and one standard deviation of it, at each x."""

    x: Floats
    y: Floats
    error: Floats

    @property
    def low(self) -> Floats:
        return self.y - self.error

    @property
    def high(self) -> Floats:
        return self.y + self.error

    def tables(self) -> list[Table]:
        places = map(number, self.x) if self.x.ndim == 1 else map(str, range(len(self.y)))
        rows = [
            (x, number(y), number(e, 3)) for x, y, e in zip(places, self.y, self.error, strict=True)
        ]
        return [Table("Fitted curve", ("x" if self.x.ndim == 1 else "point", "y", "error"), rows)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class CurveFit(Fit):
    """`chi2` includes the constraints, each of which counts as a point in `dof`.

    Under a robust loss both leave out the outliers, and there is no `p_value`.
    """

    chi2: float
    dof: int
    p_value: float | None
    outliers: tuple[Outlier, ...]

    def tables(self) -> list[Table]:
        row = (number(self.chi2), str(self.dof), number(self.p_value, 3))
        tables = [*super().tables(), Table("Agreement", ("χ²", "dof", "p-value"), [row])]
        worst = sorted(self.outliers, key=lambda outlier: -abs(outlier.pull))[:_SHOWN_OUTLIERS]
        rows = [
            (str(o.index), ", ".join(map(number, np.ravel(o.x))), number(o.y), number(o.pull, 3))
            for o in worst
        ]
        title = f"{len(self.outliers)} point(s) beyond {OUTLYING:g} standard deviations"
        return [*tables, Table(title, ("point", "x", "y", "pull"), rows)] if rows else tables

    def band(self, x: ArrayLike | None = None, *, part: int = 0) -> Band:
        """The curve with its linearly propagated error, at any x.

        The default runs a quarter of the data's span beyond each end. `part` picks a data set of a
        joint model.
        """
        if not 0 <= part < len(self.model.others):
            raise InputError(f"part runs from 0 to {len(self.model.others) - 1}, not {part}.")
        name, best = self.model.others[part].name, self.values.vector
        term, inputs = self.model.channel_at(name, best)
        known = term.points.x
        if x is None and known.ndim == 1:
            x = np.linspace(known.min() - np.ptp(known) / 4, known.max() + np.ptp(known) / 4, 201)
        positions = known if x is None else as_positions(x)
        if np.isinf(self.errors.vector[self.model.parameters_of(name)]).any():
            raise InferenceError("The data do not bound every parameter, so there is no band.")
        inwards = np.diag(np.where(self.best.at_bound, self.errors.vector, 0.0))
        moves = np.vstack([self.best.covariance.root().T, inwards]) * self.model.parameters_of(name)
        with np.errstate(all="ignore"):
            y = term.curve(inputs, positions)
            changes = [
                _change(self.model, name, best, move, positions) for move in moves if move.any()
            ]
        variance = sum((change**2 for change in changes), np.zeros(len(y)))
        beyond = (
            positions.ndim == 1
            and (np.clip(positions, known.min(), known.max()) != positions).any()
        )
        note = "Beyond the data, the band holds only if the function still describes them there."
        return Band(
            method="linear propagation",
            x=positions,
            y=np.array(y),
            error=np.sqrt(variance),
            warnings=(note,) if beyond else (),
        )


def _change(model: Model, name: str, x: Floats, move: Floats, positions: Floats) -> Floats:
    """Of the curve, to first order. Slopes in single parameters would cancel to their rounding."""
    room = (np.array([model.parameters.lower, model.parameters.upper]) - x) / move
    room = room[:, move != 0]
    back = float(np.clip(room.min(axis=0).max(), -_BAND_STEP, 0))
    forth = float(np.clip(room.max(axis=0).min(), 0, _BAND_STEP))
    ahead, behind = (
        term.curve(at, positions)
        for term, at in (model.channel_at(name, x + step * move) for step in (forth, back))
    )
    return (ahead - behind) / (forth - back or 1.0)


def with_agreement(fit: Fit) -> CurveFit:
    """The fit of a model that is all least squares."""
    model, x = fit.model, fit.values.vector
    squares = [model.channel_at(channel.name, x) for channel in model.others]
    chi2, points, first = 2 * model.evaluate(x, model.data)[0], 0, 0
    outliers: list[Outlier] = []
    for term, inputs in squares:
        outliers += _outliers(term, inputs, first)
        residuals, first = term.residuals(inputs, term.data), first + len(term.data)
        if term.loss != "squares":
            residuals = residuals[np.abs(residuals) <= OUTLYING]
            chi2 += float(residuals @ residuals) - 2 * term.value(inputs, term.data)
        points += len(residuals)
    constraints = np.isfinite(model.parameters.widths) & ~model.parameters.fixed
    dof = points + int(constraints.sum()) - (len(x) - len(fit.fixed))
    chi2 = max(chi2 - _fixed_pulls(model, x), 0.0)
    plain = all(term.loss == "squares" for term, _ in squares)
    p_value = float(chdtrc(dof, chi2)) if plain and dof > 0 else None
    fields: dict[str, Any] = vars(fit) | {"warnings": (*fit.warnings, *_doubts(p_value))}
    return CurveFit(**fields, chi2=chi2, dof=dof, p_value=p_value, outliers=tuple(outliers))


def _fixed_pulls(model: Model, x: Floats) -> float:
    """The constraints of parameters that the model fixes are constants, not measurements."""
    return float(np.nansum(model.parameters.pulls(x)[model.parameters.fixed] ** 2))


def _outliers(term: Any, x: Floats, first: int) -> list[Outlier]:
    pulls = (term.data - term.curve(x)) / term.points.errors
    positions = term.points.x.T if term.has_coordinates_in_rows() else term.points.x
    return [
        Outlier(first + i, positions[i], float(term.data[i]), float(pulls[i]))
        for i in np.flatnonzero(np.abs(pulls) > OUTLYING).tolist()
    ]


def _doubts(p_value: float | None) -> list[str]:
    if p_value is not None and p_value < _UNLIKELY:
        return [
            "The curve does not describe the data within their errors, so the parameters' errors "
            "mean little. Look for outliers (loss='huber'), a missing term or too small errors."
        ]
    if p_value is not None and p_value > 1 - _UNLIKELY:
        return ["The χ² is improbably small: the errors may be too large, or correlated."]
    return []
