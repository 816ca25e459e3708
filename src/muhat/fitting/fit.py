"""The maximum-likelihood fit, as users see it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.fits import Region
from muhat.core.parameters import ByName, Values
from muhat.core.result import UNEXPORTED, Result, Table, number, plain, rounded
from muhat.fitting.best import BestFit, best_fit, curvature_at, sensitive_index
from muhat.fitting.errors import Errors, checked_errors
from muhat.fitting.minimise import THOROUGH, Minimum
from muhat.model.model import Model

# Other minima up to about 1 higher in −ln L are looked for and reported.
_EFFORT = THOROUGH._replace(tolerance=1e-11, margin=1.0)
_MAX_EXPORTED_COVARIANCE, _MAX_NAMED = 1000, 8


@dataclass(frozen=True)
class OtherMinimum:
    """`parameter` is the one that differs most from the best fit."""

    nll: float
    parameter: str
    values: ByName


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Fit(Result):
    """A fixed parameter has an error of 0, and one that the data do not bound, of infinity.

    On a kink or at a wall, errors come from the profile in place of the Hessian.
    For a parameter at a bound, the error is the distance inwards over which −ln L rises by ½,
    and the other errors are those with it held there. Weighted events get the sandwich estimate.

    `choices` are the discrete ones that the fit made. The errors span the intervals of all that fit
    about as well, and the parameters of the shapes not chosen count as `fixed`.
    """

    values: ByName
    errors: ByName
    pulls: ByName
    nll: float
    converged: bool
    pois: tuple[str, ...]
    fixed: tuple[str, ...]
    choices: dict[str, int]
    at_bound: tuple[str, ...]
    other_minima: tuple[OtherMinimum, ...]
    model: Model = field(metadata=UNEXPORTED)
    best: BestFit = field(metadata=UNEXPORTED)
    sandwich: Floats | None = field(default=None, metadata=UNEXPORTED)

    @property
    def labels(self) -> tuple[str, ...]:
        """The rows of `covariance` and `correlation`."""
        return tuple(self.model.parameters.labels)

    @cached_property
    def covariance(self) -> Floats:
        matrix = self.best.covariance.matrix() if self.sandwich is None else self.sandwich.copy()
        if self.choices:
            sizes = np.sqrt(matrix.diagonal())
            growth = np.divide(
                self.errors.vector,
                sizes,
                out=np.ones(len(sizes)),
                where=(sizes > 0) & (sizes < np.inf),
            )
            matrix *= np.outer(growth, growth)
        np.fill_diagonal(matrix, self.errors.vector**2)
        matrix.flags.writeable = False
        return matrix

    @property
    def correlation(self) -> Floats:
        errors = np.where(self.errors.vector > 0, self.errors.vector, np.inf)
        with np.errstate(invalid="ignore"):
            matrix = self.covariance / errors / errors[:, None]
        np.fill_diagonal(matrix, 1)
        return matrix

    def to_dict(self) -> dict[str, Any]:
        small = len(self.labels) <= _MAX_EXPORTED_COVARIANCE
        covariance = plain(self.covariance) if small else None
        return super().to_dict() | {"labels": list(self.labels), "covariance": covariance}

    def tables(self) -> list[Table]:
        notes = dict.fromkeys(self.fixed, "fixed") | dict.fromkeys(self.at_bound, "at a bound")
        notes |= dict.fromkeys(self.choices, "chosen")
        columns = (self.values.vector, self.errors.vector, self.pulls.vector)
        rows = [
            (
                *(label, _shown(value, error), number(error, 3)),
                *(number(rounded(pull, 1, 3), 3), notes.get(label, "")),
            )
            for label, value, error, pull in zip(self.labels, *columns, strict=True)
        ]
        rows.sort(key=lambda row: row[0] not in self.pois)
        header = ("parameter", "value", "error", "pull", "")
        tables = [Table(f"Best fit: −ln L = {self.nll:.5f}", header, rows)]
        others = [
            (number(o.nll - self.nll, 3), o.parameter, number(o.values[o.parameter]))
            for o in self.other_minima
        ]
        headings = ("rise in −ln L", "differs most in", "value there")
        return [*tables, Table("Other minima", headings, others)] if others else tables


def _shown(value: float, error: float) -> str:
    """Down to the fourth digit of the error, but a huge error rounds off no more than decimals."""
    value = rounded(value, min(error, max(abs(value), 1.0)), 4) or 0.0
    precise = value and 0 < error < abs(value) / 100
    return number(value, min(math.ceil(math.log10(abs(value) / error)) + 2, 17) if precise else 5)


def fit(model: Model, *, fixed: Values | None = None, poi: str | None = None) -> Fit:
    """Maximise the likelihood. `fixed` holds parameters at the given values.

    The fit of a least-squares model is a `CurveFit`, with its χ² and its error band.
    """
    parameters, region = model.parameters, model.region()
    for name in fixed or {}:
        region = region.fixing(parameters.where(name))
    pois = model.pois if poi is None else (poi,)
    for name in pois:
        if region.free[parameters.index(name)]:
            sensitive_index(model, name)
    best = best_fit(model, parameters.vector(fixed), model.data, region, _EFFORT)
    whole, region = region, model.narrowed(region, best.minimum.x)
    remarks = model.remarks(best.minimum.x)  # these may refuse the fit
    checked = checked_errors(model, best, model.data, region)
    if checked.best.minimum is not best.minimum:
        remarks = model.remarks(checked.best.minimum.x)
    best = checked.best
    x, errors, constant = best.minimum.x, checked.errors, model.constant(model.data)
    sandwich = best.sandwich(model.variability(x, model.data)) if model.weighted else None
    errors = errors if sandwich is None else np.sqrt(sandwich.diagonal())
    others = _other_minima(model, best, whole, errors, constant)
    errors = _over_choices(model, best, whole, errors) if whole.choices else errors
    labels = parameters.labels
    result = Fit(
        method="weighted-likelihood" if model.weighted else "maximum-likelihood",
        values=parameters.named(x),
        errors=parameters.named(errors),
        pulls=parameters.named(parameters.pulls(x)),
        nll=model.evaluate(x, model.data)[0] + constant,
        converged=True,
        pois=pois,
        fixed=tuple(labels[i] for i in (~region.free).nonzero()[0] if i not in whole.choices),
        choices={labels[i]: int(x[i]) for i in whole.choices},
        at_bound=tuple(labels[i] for i in best.at_bound.nonzero()[0]),
        other_minima=others,
        warnings=(
            *model.warnings,
            *remarks,
            *_warnings(model, checked, errors, others, region),
        ),
        model=model,
        best=best,
        sandwich=sandwich,
    )
    if not model.is_least_squares:
        return result
    from muhat.fitting.curves import with_agreement

    return with_agreement(result)


def _other_minima(
    model: Model, best: BestFit, region: Region, errors: Floats, constant: float
) -> tuple[OtherMinimum, ...]:
    """The distinct true minima among the stationary points that the search met."""
    if not best.minimum.others:
        return ()
    scale = np.where(errors > 0, errors, np.inf)
    known, found = [best.minimum.x], []
    for value, x in sorted(best.minimum.others, key=lambda other: other[0]):
        if switched := [p for p in region.choices if x[p] != best.minimum.x[p]]:
            found.append(
                OtherMinimum(
                    value + constant,
                    model.parameters.labels[switched[0]],
                    model.parameters.named(x),
                )
            )
        elif all(np.abs((x - seen) / scale).max() > 0.02 for seen in known):
            known.append(x)
            there = curvature_at(model, Minimum(x, value, x, []), model.data, region)
            if there.covariance.downhill is None:
                furthest = np.abs((x - best.minimum.x) / scale).argmax()
                label = model.parameters.labels[furthest]
                found.append(OtherMinimum(value + constant, label, model.parameters.named(x)))
    return tuple(found)


def _over_choices(model: Model, best: BestFit, region: Region, errors: Floats) -> Floats:
    """Half the width of the stretch in which some choice's parabola is within ½ of the lowest."""
    lowest = best.minimum
    low, high = lowest.x - errors, lowest.x + errors
    for value, x in lowest.others:
        room = 1 - 2 * (value - lowest.value)
        if room > 0 and (x != lowest.x)[list(region.choices)].any():
            own = curvature_at(model, Minimum(x, value, 0 * x, []), model.data, region).errors()
            common = (errors > 0) & (own > 0) & (own < np.inf)
            low = np.where(common, np.minimum(low, x - own * math.sqrt(room)), low)
            high = np.where(common, np.maximum(high, x + own * math.sqrt(room)), high)
    return (high - low) / 2


def _warnings(
    model: Model, checked: Errors, errors: Floats, others: tuple[OtherMinimum, ...], region: Region
) -> list[str]:
    parameters, x = model.parameters, checked.best.minimum.x

    def named(indices: Iterable[int], form: str = "{}") -> str:
        names = [form.format(parameters.labels[i], x[i]) for i in indices]
        more = f" and {len(names) - _MAX_NAMED} more" if len(names) > _MAX_NAMED else ""
        return ", ".join(names[:_MAX_NAMED]) + more

    lower, upper = parameters.file_ranges
    warnings = [
        warning
        for i in (region.free & ((x < lower) | (x > upper))).nonzero()[0].tolist()
        for warning in parameters.beyond_file_range(i, x[i], f"{parameters.labels[i]} = {x[i]:.5g}")
    ]
    for group in [group for group in checked.degenerate if len(group) > 1][:_MAX_NAMED]:
        warnings.append(
            f"The fit is degenerate in {named(group)}: they can change together with no change in "
            "the likelihood that double precision resolves, so their values are arbitrary. Fix, "
            "constrain or redefine one of them."
        )
    if idle := [group[0] for group in checked.degenerate if len(group) == 1]:
        warnings.append(
            f"The data do not determine {named(idle)}: the likelihood is flat there, so the "
            "value is arbitrary."
        )
    flat = {i for group in checked.degenerate for i in group}
    if loose := [i for i in np.isinf(errors).nonzero()[0].tolist() if i not in flat]:
        warnings.append(f"The data do not bound {named(loose)}: the profile never rises by ½.")
    rivals = (
        o.parameter for o in others if not parameters.flat[parameters.index(o.parameter)].penalties
    )
    if names := ", ".join(dict.fromkeys(rivals)):
        warnings.append(
            f"The likelihood has other minima, along {names}. The errors describe only the best."
        )
    if checked.profiled:
        warnings.append(
            "The curvature at the minimum does not describe the likelihood, as on a kink or at a "
            f"wall. The errors of {named(checked.profiled)} come from their profiles."
        )
    if resting := sorted({*checked.best.at_bound.nonzero()[0].tolist(), *checked.walled} - flat):
        warnings.append(
            f"The fit rests on a bound at {named(resting, '{} = {:.5g}')}. The error there is the "
            "distance inwards over which −ln L rises by ½."
        )
    return warnings
