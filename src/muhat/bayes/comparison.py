"""Profile against marginalise: the likelihood along one parameter, both ways and in between."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from muhat.bayes.hybrid import hybrid_curve
from muhat.bayes.integrate import Goal, integrate
from muhat.bayes.laplace import Laplace
from muhat.bayes.marginal import Curve
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem, pose, written_bounds
from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError
from muhat.core.result import Result, Table, number, with_error
from muhat.fitting.profile import restarting
from muhat.model.model import Model
from muhat.toys.seeds import chosen_seed

MAX_POINTS = 1000
_SIGMAS = 3.0


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ProfileVsMarginal(Result):
    """Each curve is −2 ln of a likelihood at `values`, above its own lowest point among them."""

    poi: str
    values: Floats
    profile: Floats
    marginal: Floats
    marginal_errors: Floats
    profiled: tuple[str, ...]
    hybrid: Floats | None
    hybrid_errors: Floats | None

    def tables(self) -> list[Table]:
        columns = {
            self.poi: map(number, self.values),
            "profiled": (number(height, 4) for height in self.profile),
            "marginalised": map(with_error, self.marginal.round(3), self.marginal_errors),
        }
        if self.hybrid is not None and self.hybrid_errors is not None:
            columns["hybrid"] = map(with_error, self.hybrid.round(3), self.hybrid_errors)
        rows = list(zip(*columns.values(), strict=True))
        return [Table("−2 Δln L, with the nuisance parameters", tuple(columns), rows)]


def _selected(problem: BayesProblem, patterns: Sequence[str]) -> Flags:
    parameters = problem.model.parameters
    chosen = np.zeros(len(parameters), dtype=bool)
    for pattern in patterns:
        for name in [name for name in parameters if fnmatchcase(name, pattern)] or [pattern]:
            chosen[parameters.where(name)] = True
    return chosen & problem.region.fixing(problem.index).free


def _default_range(laplace: Laplace) -> tuple[float, float]:
    low, high = (restarting(partial(laplace.profile.crossing, _SIGMAS, side)) for side in (-1, 1))
    far = 30 * laplace.scale
    return (
        low if math.isfinite(low) else laplace.centre - far,
        high if math.isfinite(high) else laplace.centre + far,
    )


def _heights(positions: Floats, curve: Curve) -> Floats:
    """The first two are the heights at the ends, where they are least precise."""
    logs = curve.log_at(positions)
    heights = 2 * (logs.max() - logs)
    return np.append(heights[[0, -1]] / np.maximum(heights[[0, -1]], 1) ** 0.5, heights)


def profile_vs_marginal(
    model: Model,
    *,
    poi: str | None = None,
    profiled: Sequence[str] = (),
    range: tuple[float, float] | None = None,
    points: int = 21,
    precision: float = 0.05,
    seed: int | None = None,
    calculation: str | None = None,
) -> ProfileVsMarginal:
    """The profile likelihood beside the marginal one, at `points` over `range` (about ±3σ).

    profiled: names or globs. A third, hybrid curve maximises over these and integrates the rest.
    precision: the Monte Carlo error to reach at the ends, over the root of the height there.
    """
    if not 2 <= points <= MAX_POINTS:
        raise InputError(f"points must be from 2 to {MAX_POINTS:,}, not {points}.")
    problem, seed = pose(model, poi), chosen_seed(seed)
    bounds = written_bounds(problem.model, problem.index)
    chosen = _selected(problem, [profiled] if isinstance(profiled, str) else profiled)
    low, high = _default_range(Laplace(problem, far=1.0)) if range is None else range
    if not -math.inf < low < high < math.inf:
        raise InputError(f"The range must be finite and in order, not {(low, high)}.")
    flat = Prior("flat", low, high, problem.prior.shape).within(*bounds)
    problem, low, high = problem.under(flat), flat.lower, flat.upper
    values = np.linspace(low, high, points)
    goal = Goal(partial(_heights, values), precision, 0.9, False, smooth=True, anchors=(low, high))
    integral = integrate(problem, goal, calculation, seed)
    marginal, errors = (part[2:] for part in integral.estimate(goal.summary))
    scan = integral.laplace.profile
    fits = restarting(lambda: [scan.settled(value) for value in values.tolist()], scan.basins)
    profile = 2 * np.array([fit.value for fit in fits])
    profile -= profile.min()
    hybrid: tuple[Floats | None, Floats | None] = None, None
    if 0 < chosen.sum() < len(problem.nuisances):
        hybrid = hybrid_curve(problem, np.array([fit.x for fit in fits]), chosen, seed)
    elif profiled:
        hybrid = (profile, np.zeros(points)) if chosen.any() else (marginal, errors)
    return ProfileVsMarginal(
        method="bayes", poi=problem.poi, values=values, profile=profile, marginal=marginal,
        marginal_errors=errors, hybrid=hybrid[0], hybrid_errors=hybrid[1],
        profiled=tuple(model.parameters.labels[p] for p in np.flatnonzero(chosen)),
        seed=seed, warnings=model.warnings,
    )  # fmt: skip
