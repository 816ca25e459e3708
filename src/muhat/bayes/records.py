"""What every Bayesian result says about how it came about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.bayes.density import Density
from muhat.bayes.diagnostics import Diagnostics
from muhat.bayes.expected import Outcomes, Running, expected_outcomes
from muhat.bayes.integrate import Goal, MarginalIntegral, integrate
from muhat.bayes.laplace import Laplace
from muhat.bayes.marginal import LOG_ZERO
from muhat.bayes.modes import rough_widths
from muhat.bayes.problem import BayesProblem
from muhat.core.parameters import Uniform
from muhat.core.records import WORST_ERROR
from muhat.core.result import UNEXPORTED, Result
from muhat.toys.seeds import chosen_seed

_CUT_OFF = 0.02  # the density at the prior's end, times the posterior's width
_ZERO = 1e-9  # formats keep factors positive with a tiny bound


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BayesianResult(Result):
    """`cutoff` is where an improper prior was cut. Quadrature has no `diagnostics`."""

    poi: str
    prior: str
    priors: Mapping[str, str]
    cutoff: float | None
    calculation: str
    diagnostics: Diagnostics | None
    density: Density = field(metadata=UNEXPORTED)

    def provenance(self) -> str:
        work = "quadrature" if self.diagnostics is None else f"{self.diagnostics.draws:,} draws"
        others = "".join(f", {name} {prior}" for name, prior in self.priors.items())
        return f"prior {self.prior}{others}, {work}"


def _ends_reached(problem: BayesProblem, density: Density) -> tuple[str, ...]:
    """Notes on where the posterior is cut off, other than at zero."""
    spread, notes = density.quantile(0.95) - density.quantile(0.05), []
    own = problem.model.parameters.flat[problem.index]
    for end, bound in ((problem.prior.lower, own.lower), (problem.prior.upper, own.upper)):
        if abs(end) > _ZERO * spread and density.pdf(end) * spread > _CUT_OFF:
            place = f"at {problem.poi}'s bound of" if end == bound else "where the prior ends, at"
            notes.append(
                f"The posterior has not died away {place} {end:g}, so the result depends on that "
                "choice."
            )
    return tuple(notes)


def _bounds_reached(laplace: Laplace, density: Density) -> tuple[str, ...]:
    """A note on the nuisance parameters that a bound holds back, other than one at zero."""
    problem, parameters = laplace.problem, laplace.problem.model.parameters
    bounds, ends = np.array([parameters.lower, parameters.upper]), density.quantiles([0.05, 0.95])
    bounded = np.isfinite(bounds) & (np.abs(bounds) > _ZERO) & (bounds == problem.region.bounds)
    bounded &= problem.region.fixing(problem.index).free
    bounded &= [not isinstance(parameter.constraint, Uniform) for parameter in parameters.flat]
    if not bounded.any():
        return ()
    fits = [laplace.point_at(end).x for end in ends.tolist() if laplace.log_at(end) > LOG_ZERO]
    gaps = np.abs(np.array([laplace.fit.minimum.x, *fits])[:, None] - bounds).min(axis=0)
    near = bounded & (gaps < rough_widths(problem.model, problem.region, laplace.fit))
    names = [
        f"{parameters.labels[p]} at {' and '.join(f'{end:g}' for end in bounds[near[:, p], p])}"
        for p in np.flatnonzero(near.any(axis=0)).tolist()
        if problem.model.affected_by(p)
    ]
    listed = ", ".join(names[:6]) + "…" * (len(names) > 6)
    return (f"The result rests on bounds, which cut the posterior of {listed}.",) * bool(names)


def common_fields(
    integral: MarginalIntegral, seed: int | None, notes: tuple[str, ...] = (), *, edge: bool = True
) -> dict[str, Any]:
    problem, density = integral.laplace.problem, integral.curve().density
    notes += _ends_reached(problem, density) * edge + _bounds_reached(integral.laplace, density)
    return {
        "method": "bayes",
        "poi": problem.poi,
        "prior": problem.prior.name,
        "priors": problem.prior_names(),
        "cutoff": integral.cutoff,
        "calculation": integral.calculation,
        "diagnostics": integral.diagnostics,
        "density": density,
        "seed": seed,
        "warnings": problem.model.warnings + notes,
    }


def observed_and_expected(
    problem: BayesProblem,
    goal: Goal,
    purpose: str,
    signal: float | None,
    fitted_at: float | None,
    calculation: str | None,
    running: Running,
) -> tuple[MarginalIntegral, Outcomes | None, dict[str, Any]]:
    """The integral, the outcomes of pseudo-experiments if there is a `signal`, and their fields."""
    outcomes = None
    if signal is not None:
        outcomes = expected_outcomes(
            problem, goal, purpose, signal, fitted_at or 0.0, calculation, running
        )
    seed, notes = (outcomes.seed, outcomes.notes) if outcomes else (chosen_seed(running.seed), ())
    if outcomes and outcomes.is_rough:
        notes += (
            f"Edges of the expected band with an error over {WORST_ERROR:.0%} are not shown. "
            "Use more toys.",
        )
    integral = integrate(problem, goal, calculation, seed)
    return integral, outcomes, common_fields(integral, seed, notes) | {"signal": signal}
