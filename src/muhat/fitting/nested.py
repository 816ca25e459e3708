"""Which of several nested models the data need, such as the degree of a polynomial."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.result import UNEXPORTED, Result, Table, number
from muhat.fitting.fit import Fit, fit
from muhat.model.functions.least_squares import as_points, least_squares
from muhat.model.model import Model

MAX_DEGREE = 20
_SAME_HEIGHT = 1e-4


@dataclass(frozen=True)
class Candidate:
    """`gain` is the fall in −2 ln L from the model before, and `p_value` that of such a gain."""

    name: str
    parameters: int
    nll: float
    aic: float
    gain: float | None
    p_value: float | None
    chi2: float | None
    dof: int | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Comparison(Result):
    """`chosen` is the place of the simplest model that no larger one improves on at `size`."""

    chosen: int
    size: float
    candidates: tuple[Candidate, ...]
    fits: tuple[Fit, ...] = field(metadata=UNEXPORTED)

    @property
    def fit(self) -> Fit:
        return self.fits[self.chosen]

    def tables(self) -> list[Table]:
        header = ("model", "parameters", "χ²", "dof", "AIC", "gain in 2 ln L", "p-value", "")
        rows = [
            (
                *(c.name, str(c.parameters), number(c.chi2), number(c.dof), f"{c.aic:.2f}"),
                *(number(c.gain, 4), number(c.p_value, 3), "chosen" * (i == self.chosen)),
            )
            for i, c in enumerate(self.candidates)
        ]
        return [Table(f"Nested models, tested at a size of {self.size:g}", header, rows)]


def compare_nested(
    models: Iterable[Model] | Mapping[str, Model], *, size: float = 0.05
) -> Comparison:
    """Likelihood-ratio tests of models of the same data, each a special case of the next.

    A model is tested against every larger one, at `size` divided by their number, so
    that a useless term cannot hide a useful one after it.
    """
    if not 0 < size < 1:
        raise InputError(f"size must lie between 0 and 1, not {size}.")
    if not isinstance(models, Mapping):
        models = {f"model {i}": model for i, model in enumerate(models, start=1)}
    _require_comparable(list(models.values()))
    fits = tuple(map(fit, models.values()))
    candidates: list[Candidate] = []
    for name, found in zip(models, fits, strict=True):
        candidates.append(_candidate(name, found, candidates[-1] if candidates else None))
    chosen = next(
        i
        for i, simple in enumerate(candidates)
        if all(_p_value(simple, c) * (len(fits) - i - 1) > size for c in candidates[i + 1 :])
    )
    notes = ["The largest model was chosen; a still larger one may be needed."]
    notes *= chosen == len(fits) - 1
    if bounded := [name for found in fits[1:] for name in found.at_bound]:
        notes.append(f"{bounded[0]} is at a bound, where the p-values are not exact.")
    return Comparison(
        method="likelihood-ratio",
        chosen=chosen,
        size=size,
        candidates=tuple(candidates),
        fits=fits,
        warnings=(*fits[chosen].warnings, *notes),
    )


def _require_comparable(models: list[Model]) -> None:
    if len(models) < 2:
        raise InputError("A comparison needs at least two models.")
    if any(model.weighted for model in models):
        raise InferenceError(
            "With event weights a likelihood ratio does not follow χ². Test one added parameter "
            "with hypotest or interval, which correct for the weights."
        )
    for before, after in pairwise(models):
        if not np.array_equal(before.observations, after.observations):
            raise InputError("The models describe different data, so they cannot be compared.")
        if len({int(np.isfinite(m.parameters.widths).sum()) for m in (before, after)}) > 1:
            raise InputError("Nested models have the same constraints. Fix a parameter instead.")


def _p_value(simple: Candidate, larger: Candidate) -> float:
    gain = max(2 * (simple.nll - larger.nll), 0.0)
    return float(chdtrc(larger.parameters - simple.parameters, gain))


def _candidate(name: str, found: Fit, before: Candidate | None) -> Candidate:
    count = len(found.labels) - len(found.fixed)
    chi2, dof = getattr(found, "chi2", None), getattr(found, "dof", None)
    candidate = Candidate(name, count, found.nll, 2 * (found.nll + count), None, None, chi2, dof)
    if before is None:
        return candidate
    if count <= before.parameters:
        raise InputError(f"{name} must have more free parameters than {before.name}.")
    if found.nll > before.nll + _SAME_HEIGHT:
        raise InferenceError(
            f"{name} fits worse than {before.name}. Either it does not contain that model, or its "
            "fit needs better start values."
        )
    gain = max(2 * (before.nll - found.nll), 0.0)
    return replace(candidate, gain=gain, p_value=_p_value(before, candidate))


def _legendre(low: float, high: float, x: Floats, *coefficients: float) -> Any:
    return np.polynomial.legendre.legval((2 * x - low - high) / (high - low), coefficients)


def polynomial_degree(
    x: ArrayLike, y: ArrayLike, yerr: ArrayLike, *, max_degree: int = 6, size: float = 0.05
) -> Comparison:
    """The lowest degree that the points support, as `chosen`; `fit.band()` draws it.

    The coefficients c0, c1, ... are those of Legendre polynomials over the span of x.
    """
    positions = as_points(x, y, yerr).x
    if not isinstance(max_degree, int) or not 1 <= max_degree <= MAX_DEGREE:
        raise InputError(f"max_degree runs from 1 to {MAX_DEGREE}, not {max_degree!r}.")
    if positions.ndim != 1 or (distinct := len(np.unique(positions))) < 2:
        raise InputError("A polynomial needs one coordinate x, with at least two values.")
    curve = partial(_legendre, positions.min(), positions.max())
    models = {
        f"degree {degree}": least_squares(
            x, y, yerr, curve, {f"c{k}": 0 for k in range(degree + 1)}
        )
        for degree in range(min(max_degree, distinct - 1) + 1)
    }
    return compare_nested(models, size=size)
