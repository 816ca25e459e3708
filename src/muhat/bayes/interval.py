"""Bayesian measurements: the mode, and the shortest or the central credible interval."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from functools import partial

from muhat.bayes.density import Density, Segments
from muhat.bayes.expected import Running
from muhat.bayes.integrate import QUADRATURE, SAMPLER, Goal, if_precise
from muhat.bayes.marginal import Curve
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.problem import NamedPriors, pose
from muhat.bayes.records import BayesianResult, observed_and_expected
from muhat.core.arrays import Floats
from muhat.core.files import PathLike
from muhat.core.records import BAND_HEADER, Interval, band_cells
from muhat.core.result import UNEXPORTED, Table
from muhat.model.model import Model


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class BayesianInterval(Interval, BayesianResult):
    """`cl` is a credibility level, `estimate` the mode and `mc_error` that of the worse end.

    `expected` is the band of half-widths over pseudo-experiments at `signal`, and each row of
    `toy_intervals` has the low end, the high end and the mode of one.
    """

    central: bool
    is_upper_limit: bool
    estimate_error: float
    signal: float | None = None
    expected: tuple[float, ...] | None = None
    expected_errors: tuple[float, ...] | None = None
    toy_intervals: Floats | None = field(default=None, metadata=UNEXPORTED)

    def basis(self) -> str:
        kind = "central" if self.central else "upper limit" if self.is_upper_limit else "shortest"
        error = f", ends ± {self.mc_error:.2g}" if self.mc_error else ""
        return f"credibility, {kind}, {self.provenance()}{error}"

    def tables(self) -> list[Table]:
        if self.expected is None:
            return super().tables()
        title = f"Expected uncertainty (half the interval) at {self.poi} = {self.signal:g}"
        band = tuple(map(if_precise, self.expected, self.expected_errors or ()))
        return [*super().tables(), Table(title, BAND_HEADER, [band_cells(band)])]


def _segments(density: Density, cl: float, central: bool) -> Segments:
    return density.central(cl) if central else density.shortest(cl)


def _ends_and_mode(cl: float, central: bool, curve: Curve) -> tuple[float, float, float]:
    segments = _segments(curve.density, cl, central)
    return segments[0][0], segments[-1][1], curve.density.mode()


def interval_goal(cl: float, central: bool, precision: float) -> Goal:
    level = max((1 + cl) / 2, 0.95)
    return Goal(partial(_ends_and_mode, cl, central), precision, level, smooth=True)


def bayes_interval(
    model: Model,
    *,
    cl: float,
    poi: str | None = None,
    prior: PriorLike = None,
    priors: NamedPriors = None,
    central: bool = False,
    precision: float = 0.01,
    seed: int | None = None,
    expected: bool = False,
    signal: float | None = None,
    toys: int | None = None,
    workers: int | None = None,
    executor: Executor | None = None,
    store: PathLike | None = None,
    calculation: str | None = None,
) -> BayesianInterval:
    """`precision` is relative to the interval's length. `signal` defaults to the start value."""
    problem, goal = pose(model, poi, prior, priors), interval_goal(cl, central, precision)
    if expected and signal is None:
        signal = float(model.parameters.start[problem.index])
    running = Running(seed, toys, workers, executor, store)
    integral, outcomes, fields = observed_and_expected(
        problem, goal, f"bayes interval {cl} {central}", signal, signal, calculation, running
    )
    if outcomes:
        fields["expected"] = tuple(length / 2 for length in outcomes.band)
        fields["expected_errors"] = tuple(error / 2 for error in outcomes.band_errors)
        fields["toy_intervals"] = outcomes.values
    (low, high, mode), errors = (part.tolist() for part in integral.estimate(goal.summary))
    segments = _segments(fields["density"], cl, central)
    return BayesianInterval(
        cl=cl, estimate=mode, low=low, high=high, segments=segments, central=central,
        is_upper_limit=len(segments) == 1 and low == problem.prior.lower,
        mc_error=max(errors[:2]), estimate_error=errors[2], **fields,
    )  # fmt: skip


quadrature_interval = partial(bayes_interval, calculation=QUADRATURE)
sampled_interval = partial(bayes_interval, calculation=SAMPLER)
