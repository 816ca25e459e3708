"""What every Bayesian result says about how it came about."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from muhat.bayes.density import Density
from muhat.bayes.diagnostics import Diagnostics
from muhat.bayes.expected import Outcomes, Running, expected_outcomes
from muhat.bayes.integrate import Goal, Integral, integrate
from muhat.bayes.problem import Problem
from muhat.core.result import UNEXPORTED, Result
from muhat.ensembles.seeds import chosen_seed

_CUT_OFF = 0.02  # the density at the prior's end, times the posterior's width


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


def common_fields(
    integral: Integral, seed: int | None, notes: tuple[str, ...] = (), *, edge: bool = True
) -> dict[str, Any]:
    problem, density = integral.guide.problem, integral.curve().density
    upper, spread = problem.prior.upper, density.quantile(0.95) - density.quantile(0.05)
    if edge and problem.linear and density.pdf(upper) * spread > _CUT_OFF:
        notes += (
            f"The posterior has not died away where the prior ends, at {upper:g}, so the "
            "result depends on that choice.",
        )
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
    problem: Problem,
    goal: Goal,
    purpose: str,
    signal: float | None,
    fitted_at: float | None,
    calculation: str | None,
    running: Running,
) -> tuple[Integral, Outcomes | None, dict[str, Any]]:
    """The integral, the outcomes of pseudo-experiments if there is a `signal`, and their fields."""
    outcomes = None
    if signal is not None:
        outcomes = expected_outcomes(
            problem, goal, purpose, signal, fitted_at or 0.0, calculation, running
        )
    seed, notes = (outcomes.seed, outcomes.notes) if outcomes else (chosen_seed(running.seed), ())
    integral = integrate(problem, goal, calculation, seed)
    return integral, outcomes, common_fields(integral, seed, notes) | {"signal": signal}
