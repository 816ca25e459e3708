"""Minimisation with a policy: a failed descent is retried by stronger means."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError
from muhat.core.fits import Effort, Minima, Region
from muhat.fitting.envelope import envelope
from muhat.fitting.ranges import search_ranges
from muhat.model.model import Model

THOROUGH = Effort(tolerance=1e-9, margin=0.1, restarts=4)
NEAREST = THOROUGH._replace(margin=-1.0)
_RETRY_SPREADS = 0.3 + np.arange(12) / 4


class ZeroLikelihoodError(InferenceError):
    """No values of the free parameters make the data possible."""


class Minimum(NamedTuple):
    x: Floats
    value: float
    gradient: Floats
    others: list[tuple[float, Floats]]


def minimise_each(
    model: Model,
    starts: Floats,
    datasets: Floats,
    region: Region,
    effort: Effort = THOROUGH,
) -> Minima:
    """Fit every data set. Rows that fail by every means are marked as not converged."""
    if region.choices:
        held = partial(minimise_each, model, region=region._replace(choices=()), effort=effort)
        return envelope(model, held, starts, datasets, region)
    minima = model.descend(starts, datasets, region, effort)
    if effort.margin >= 0:
        search_ranges(model, minima, datasets, region, effort)
    if minima.converged.all():
        return minima
    for row in np.flatnonzero(~minima.converged):
        data = datasets[row]
        for start in _other_starts(model, starts[row], minima.points[row], data, region):
            retry = model.descend(start[None], data[None], region, effort)
            # A retry that converges above a point already seen has not found the minimum.
            if retry.values[0] < minima.values[row] + 1e-3:
                minima.adopt(int(row), retry, 0)
                if retry.converged[0]:
                    break
    return minima


def minimise(
    model: Model,
    start: Floats,
    data: Floats,
    region: Region,
    effort: Effort = THOROUGH,
) -> Minimum:
    minima = minimise_each(model, start[None], data[None], region, effort)
    if not minima.converged[0]:
        raise _failure(model, start, region, bool(np.isfinite(minima.values[0])))
    return Minimum(minima.points[0], float(minima.values[0]), minima.gradients[0], minima.others)


def _failure(model: Model, start: Floats, region: Region, feasible: bool) -> InferenceError:
    held = np.flatnonzero(~region.free & ~model.parameters.fixed)[:3]
    where = "".join(f" at {model.parameters.labels[i]} = {start[i]:.6g}" for i in held)
    if not feasible:
        return ZeroLikelihoodError(
            f"The fit{where} found no point with a positive likelihood. "
            "Look for negative predictions or undefined formulas at the start values."
        )
    return InferenceError(
        f"The fit{where} did not converge, even with Minuit. A free parameter may run to "
        "infinity; bound or fix it. `muhat check` lists the model's suspicious spots."
    )


def scattered(
    model: Model, centre: Floats, region: Region, spreads: Floats, generator: np.random.Generator
) -> Floats:
    """Random starts, each about `spread` widths from the centre.

    A parameter without a constraint has no known width. It is moved by orders of magnitude.
    """
    normal, logs = spreads[:, None] * generator.standard_normal((2, len(spreads), len(centre)))
    widths, sizes = model.parameters.widths, np.maximum(np.abs(centre), 0.1) * np.exp(2 * logs)
    loose = np.where(region.bounds[0] >= 0, sizes, centre + sizes * normal)
    starts = np.where(np.isnan(widths), loose, centre + widths * normal)
    return np.where(region.free, starts, centre)


def _other_starts(
    model: Model, first: Floats, reached: Floats, data: Floats, region: Region
) -> Iterator[Floats]:
    """Starts to try in turn. `reached` is the lowest point so far, and changes between them."""
    nominal = np.where(region.free, model.parameters.start, first)
    yield reached.copy()
    yield nominal
    unconstrained = region.free & np.isnan(model.parameters.widths)
    for factor in (1e-2, 1e2, 0.0):
        yield np.where(unconstrained, factor * nominal, nominal)
    yield from scattered(model, nominal, region, _RETRY_SPREADS, np.random.default_rng(0))
    if np.isfinite(model.evaluate(reached, data)[0]):
        yield minuit_minimum(model, reached, data, region)[0]


def minuit_minimum(
    model: Model, start: Floats, data: Floats, region: Region
) -> tuple[Floats, float]:
    """Minuit's MIGRAD: the last resort, and an independent check of the descent."""
    from iminuit import Minuit

    def value(x: Floats) -> float:
        return min(model.evaluate(x, data)[0], 1e300)

    minuit = Minuit(value, start, grad=lambda x: np.nan_to_num(model.evaluate(x, data)[1]))
    minuit.errordef, minuit.strategy, minuit.tol = Minuit.LIKELIHOOD, 0, 1e-3
    for i in np.flatnonzero(region.free).tolist():
        minuit.limits[i] = tuple(region.bounds[:, i])
    minuit.fixed = (~region.free | (region.bounds[0] == region.bounds[1])).tolist()
    minuit.migrad(ncall=20_000, iterate=2, use_simplex=False)
    return np.array(minuit.values), value(np.array(minuit.values))
