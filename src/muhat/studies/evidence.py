"""The Bayes factor of one hypothesis in a scan, against the background alone."""

import math

from muhat.bayes.factor import impossible_at
from muhat.bayes.integrate import Goal, integrate
from muhat.bayes.marginal import Curve
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.problem import NamedPriors, pose
from muhat.core.errors import InferenceError, InputError
from muhat.model.model import Model
from muhat.toys.seeds import chosen_seed


def log_bayes_factor(
    model: Model,
    value: float,
    *,
    signal_prior: PriorLike = None,
    poi: str | None = None,
    priors: NamedPriors = None,
    precision: float = 0.05,
    seed: int | None = None,
) -> tuple[float, float]:
    """ln L′(value)/L′(0), or L′ averaged over `signal_prior` in its place; and its error."""
    fixed = signal_prior is None
    problem = pose(model, poi, f"uniform:0:{float(value)!r}" if fixed else signal_prior, priors)
    if not problem.prior.proper:
        raise InputError("The signal's prior must be proper, such as 'uniform:0:10'.")
    if fixed and problem.prior.upper < value:
        raise InputError(f"{problem.poi} = {value:g} is over its bound, {problem.prior.upper:g}.")
    if impossible_at(problem, 0.0):
        raise InferenceError("The background alone cannot explain the data.")

    def summary(curve: Curve) -> list[float]:
        signal = curve.log_at(value) if fixed else curve.log_integral - problem.prior.table[1]
        return [float(signal - curve.log_at(0.0))]

    goal = Goal(summary, precision, 0.9, relative=False, anchors=(0.0, value) if fixed else (0.0,))
    (logarithm,), (error,) = integrate(problem, goal, None, chosen_seed(seed)).estimate(summary)
    if math.isnan(logarithm):
        raise InferenceError("The marginal likelihood could not be found.")
    return float(logarithm), float(error)
