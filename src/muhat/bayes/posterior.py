"""The posterior of all parameters."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.bayes.density import Density, Segments
from muhat.bayes.grids import stretched
from muhat.bayes.integrate import FAR_CUTOFF, TOLERATED_SHIFT, MarginalIntegral, cut, integrate
from muhat.bayes.interval import interval_goal
from muhat.bayes.marginal import PriorCells, conditional_curves, marginal_from
from muhat.bayes.predictive import PosteriorPredictive, predictive
from muhat.bayes.prior_forms import PriorLike
from muhat.bayes.priors import Prior
from muhat.bayes.problem import BayesProblem, NamedPriors, nuisance_prior, pose
from muhat.bayes.records import BayesianResult, common_fields
from muhat.bayes.regions import CredibleRegion, credible_region
from muhat.bayes.umbrella_sampling import UmbrellaSampling
from muhat.core.arrays import Floats
from muhat.core.errors import InputError, missing_extra, require_level
from muhat.core.files import PathLike, replacing
from muhat.core.levels import ONE_SIGMA
from muhat.core.result import UNEXPORTED, Result, Table, number, percent
from muhat.model.constraints import prior_quantiles
from muhat.model.model import Model
from muhat.toys.seeds import chosen_seed, generator_for

_PRIOR_QUANTILES = 2000
_CURVE_POINTS, _SHOWN_POINTS, _SHOWN_NUISANCES = 101, 21, 15
_AVERAGED_DRAWS, _PREDICTED_DRAWS, _BATCHES = 2048, 4096, 16
_FORBIDDEN = re.compile(r"[/\x00-\x1f\x7f]|^[^\w\x80-\U0010ffff]| $")  # in NetCDF's names


@dataclass(frozen=True)
class Moments:
    """The posterior's mean and standard deviation. The prior's are NaN if it is improper."""

    mean: float
    sd: float
    prior_mean: float
    prior_sd: float

    def surprise(self) -> float:
        """How much the data have moved and narrowed it: the divergence between two Gaussians."""
        if not self.prior_sd > 0 < self.sd:
            return math.inf
        ratio, shift = self.sd / self.prior_sd, (self.mean - self.prior_mean) / self.prior_sd
        return (ratio**2 + shift**2 - 1) / 2 - math.log(ratio)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ParameterPosterior(Result):
    """The `posterior` density at `values`, beside the `prior`, which is None if improper."""

    name: str
    values: Floats
    posterior: Floats
    prior: Floats | None
    density: Density = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        shown = range(0, len(self.values), (len(self.values) - 1) // (_SHOWN_POINTS - 1))
        priors = [None] * len(self.values) if self.prior is None else self.prior.tolist()
        rows = [
            (number(self.values[i], 4), number(self.posterior[i], 3), number(priors[i], 3))
            for i in shown
        ]
        return [Table(f"Density of {self.name}", (self.name, "posterior", "prior"), rows)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Posterior(BayesianResult):
    """`segments` is the shortest interval of credibility `cl`, and `mc_error` that of its ends.

    `heights` is the density at `values`. `draws` is an array of (chain, draw, parameter).
    `mean` and `sd` are NaN if the tail is too heavy for them to exist.
    """

    cl: float
    mode: float
    median: float
    mean: float
    sd: float
    segments: Segments
    mc_error: float
    values: Floats
    heights: Floats
    nuisances: Mapping[str, Moments]
    draws: Floats = field(metadata=UNEXPORTED)
    problem: BayesProblem = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        pieces = " and ".join(f"[{number(low)}, {number(high)}]" for low, high in self.segments)
        header = ("mode", "median", "mean", "sd", f"shortest {percent(self.cl)}", "basis")
        numbers = (number(value) for value in (self.mode, self.median, self.mean, self.sd))
        row = (*numbers, pieces, f"credibility, {self.provenance()}")
        tables = [Table(f"Posterior of {self.poi}", header, [row])]
        ranked = sorted(self.nuisances.items(), key=lambda item: -item[1].surprise())
        rows = [
            (
                name,
                "flat" if math.isnan(m.prior_sd) else _mean_and_sd(m.prior_mean, m.prior_sd),
                _mean_and_sd(m.mean, m.sd),
            )
            for name, m in ranked[:_SHOWN_NUISANCES]
        ]
        title = "Nuisance parameters"
        if len(ranked) > len(rows):
            title += f": the {len(rows)} of {len(ranked)} that the data change most"
        return tables + [Table(title, ("parameter", "prior", "posterior"), rows)] * bool(rows)

    def samples(self, name: str | None = None) -> Floats:
        """A parameter's draws as (chain, draw), with a last axis for a per-bin parameter."""
        name, parameters = name or self.poi, self.problem.model.parameters
        draws = self.draws[:, :, parameters.where(name)]
        return draws if isinstance(parameters.definitions.get(name), list) else draws[:, :, 0]

    def parameter(self, name: str) -> ParameterPosterior:
        """Any parameter's smooth posterior density, beside its prior."""
        problem, index = self.problem, self._varied(name)
        if index == problem.index:
            density, prior = self.density, problem.prior if problem.prior.proper else None
        else:
            density = _nuisance_density(problem, index, self._points(_AVERAGED_DRAWS))
            prior = nuisance_prior(problem, index)
        ends = density.quantiles([0.0005, 0.9995])
        if prior is not None and index != problem.index:
            near = ends + np.ptp(ends) * np.array([-1, 1])
            ends = np.append(ends, np.clip(prior.table[0].quantiles([0.01, 0.99]), *near))
        values = np.linspace(ends.min(), ends.max(), 2 * _CURVE_POINTS - 1)
        return ParameterPosterior(
            method="bayes", name=name, values=values, posterior=density.pdf(values),
            prior=None if prior is None else np.exp(prior.log_density(values) - prior.table[1]),
            density=density, seed=self.seed,
        )  # fmt: skip

    def region(self, x: str, y: str, *, levels: Sequence[float] = (0.68, 0.95)) -> CredibleRegion:
        """The smallest regions of two parameters that hold these probabilities."""
        pair = [self._varied(x), self._varied(y)]
        if pair[0] == pair[1]:
            raise InputError(f"A region needs two parameters, not {x!r} twice.")
        for level in levels:
            require_level(level)
        draws, bounds = self.draws[:, :, pair].reshape(-1, 2), self.problem.region.bounds[:, pair]
        return credible_region((x, y), draws, bounds, tuple(levels), self.seed)

    def predictive(self) -> PosteriorPredictive:
        """Each bin's yield, and the counts that a repetition would see."""
        generator = generator_for(self.seed or 0, "predictive")
        return predictive(self.problem.model, self._points(_PREDICTED_DRAWS), generator, self.seed)

    def to_arviz(self) -> Any:
        """The draws of the parameters that are not fixed, for ArviZ's plots and diagnostics.

        Names that NetCDF or ArviZ cannot hold are changed: "e/mu" becomes "e_mu".
        """
        try:
            import arviz
        except ImportError:
            raise missing_extra("Export to ArviZ", "arviz") from None
        parameters, free = self.problem.model.parameters, self.problem.region.free
        names = [name for name in parameters if free[parameters.where(name)].any()]
        draws = {new: self.samples(name) for name, new in _netcdf_names(names).items()}
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(posterior=draws)
        return arviz.from_dict({"posterior": draws})

    def save_draws(self, file: PathLike) -> None:
        """Write `to_arviz()` as a NetCDF file."""
        with replacing(file) as scratch:
            self.to_arviz().to_netcdf(str(scratch))

    def _varied(self, name: str) -> int:
        index = self.problem.model.parameters.index(name)
        if not self.problem.region.free[index]:
            raise InputError(f"{name!r} is fixed, so it has no posterior.")
        return index

    def _points(self, most: int) -> Floats:
        points = self.draws.reshape(-1, self.draws.shape[2])
        return points[:: math.ceil(len(points) / most)]


def _netcdf_names(names: list[str]) -> dict[str, str]:
    """Each name, or a distinct one that NetCDF allows and that no dimension has."""
    allowed = {name: _FORBIDDEN.sub("_", name) for name in names}
    taken = {"chain", "draw", *(f"{name}_dim_0" for name in allowed.values())}
    for name in sorted(names, key=lambda name: allowed[name] != name):
        while allowed[name] in taken:
            allowed[name] += "_"
        taken |= {allowed[name], f"{allowed[name]}_dim_0"}
    return allowed


def _mean_and_sd(mean: float, sd: float) -> str:
    digits = 1 - math.floor(math.log10(sd)) if sd > 0 else 5
    return f"{round(mean, digits) + 0.0:.10g} ± {round(sd, digits):g}"


def _nuisance_density(problem: BayesProblem, index: int, points: Floats) -> Density:
    values, (lower, upper) = points[:, index], problem.region.bounds[:, index]
    margin = 1.5 * values.std()
    lower, upper = max(lower, values.min() - margin), min(upper, values.max() + margin)
    nodes = stretched(float(np.median(values)), 2 * values.std(), lower, upper, 0.05)
    prior = problem.factors.get(index, Prior("flat")).within(lower, upper)
    nlls = problem.model.along(points, problem.data, index, nodes)
    curves = conditional_curves(nlls, PriorCells(nodes, prior, 1000).weights())
    batches = np.array([batch.sum(axis=0) for batch in np.array_split(curves, _BATCHES)])
    return marginal_from(nodes, batches).smoothed().curve(prior).density


def _moments(problem: BayesProblem, draws: Floats) -> dict[str, Moments]:
    parameters, moments = problem.model.parameters, {}
    shares = (np.arange(_PRIOR_QUANTILES) + 0.5) / _PRIOR_QUANTILES
    for p in problem.nuisances:
        before = np.array([math.nan])
        if p in problem.chosen:
            before = (
                problem.chosen[p].table[0].quantiles(shares) if problem.chosen[p].proper else before
            )
        elif parameters.flat[p].constraint is not None:
            before = prior_quantiles(parameters.flat[p], shares)
        elif np.isfinite(bounds := problem.region.bounds[:, p]).all():
            before = bounds[0] + shares * np.ptp(bounds)
        both = [float(f(values)) for values in (draws[:, :, p], before) for f in (np.mean, np.std)]
        moments[parameters.labels[p]] = Moments(*both)
    return moments


def _settled_moments(integral: MarginalIntegral) -> tuple[float, float]:
    """The mean and sd. Either is NaN if it still moves with the cutoff of an improper prior."""
    far, laplace = integral.curve().density, integral.laplace
    bulk = far.quantile(0.05), far.quantile(0.5), far.quantile(0.95)
    nearer = integral.marginal.curve(cut(laplace.problem.prior, bulk, FAR_CUTOFF / 10)).density
    moments = np.array([far.mean(), far.sd()])
    shifts = np.abs(moments - [nearer.mean(), nearer.sd()])
    mean, sd = np.where(shifts > TOLERATED_SHIFT * nearer.sd(), math.nan, moments).tolist()
    return mean, sd


def posterior(
    model: Model,
    *,
    poi: str | None = None,
    prior: PriorLike = None,
    priors: NamedPriors = None,
    cl: float = ONE_SIGMA,
    precision: float = 0.01,
    seed: int | None = None,
    calculation: str | None = None,
) -> Posterior:
    """The posterior density of the parameter of interest, with draws of all parameters.

    prior: a string such as "uniform:0:10", a frozen SciPy distribution or a density function.
    priors: priors for nuisance parameters, by name. Each replaces the parameter's constraint.
    precision: the Monte Carlo error to reach, relative to the length of the interval at `cl`.
    calculation: "quadrature" or "sampler". By default, quadrature where that is quick.
    """
    require_level(cl)
    problem, seed = pose(model, poi, prior, priors), chosen_seed(seed)
    goal = interval_goal(cl, False, precision)
    integral = integrate(problem, goal, calculation, seed)
    if (umbrellas := integral.umbrellas) is None:
        umbrellas = UmbrellaSampling(integral.laplace, seed, goal.level, tilted=False)
        umbrellas.refine(lambda marginal: 0.0)
    draws, density = umbrellas.core.draws, integral.curve().density
    notes: tuple[str, ...] = ()
    if (missed := 1 - np.ptp(density.cdf(umbrellas.core.nodes[[0, -1]]))) > 0.005:
        notes = (
            f"The draws, and all that is said of nuisance parameters, leave out the far tail of "
            f"{problem.poi}, which holds {missed:.1%} of its posterior. Its density includes that.",
        )
    if model.weighted and problem.region.free.sum() > 1:
        notes += (f"Event weights are corrected for along {problem.poi} only, not for the others.",)
    mean, sd = _settled_moments(integral)
    if math.isnan(sd):
        lacking = "mean and sd" if math.isnan(mean) else "sd"
        notes += (f"The tail of {problem.poi} is too heavy to have a definite {lacking}.",)
    values = np.linspace(density.quantile(1e-4), density.quantile(0.999), _CURVE_POINTS)
    return Posterior(
        cl=cl, mode=density.mode(), median=density.quantile(0.5), mean=mean, sd=sd,
        segments=density.shortest(cl),
        mc_error=float(integral.estimate(goal.summary)[1][:2].max()),
        values=values, heights=density.pdf(values), nuisances=_moments(problem, draws),
        draws=draws, problem=problem, **common_fields(integral, seed, notes),
    )  # fmt: skip
