"""What a Bayesian calculation integrates: a model, its data, and a prior for every parameter."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from muhat.bayes.prior_forms import PriorLike, Range, prior_for
from muhat.bayes.priors import Prior, power_shape
from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.fits import Region
from muhat.core.parameters import Constraint, Gaussian, Parameter, Poisson
from muhat.fitting.best import calibrated_for, poi_index
from muhat.model.model import Model

NamedPriors = Mapping[str, PriorLike] | None


@dataclass(frozen=True)
class BayesProblem:
    """The posterior is likelihood × `prior` × `factors` over the region.

    The likelihood includes the constraints. `chosen` are the user's priors for nuisance
    parameters, and `factors` turn the constraints into those, or into their own priors.
    """

    model: Model
    data: Floats
    index: int
    prior: Prior
    region: Region
    factors: Mapping[int, Prior]
    chosen: Mapping[int, Prior]

    @property
    def poi(self) -> str:
        return self.model.parameters.labels[self.index]

    @property
    def nuisances(self) -> list[int]:
        return np.flatnonzero(self.region.fixing(self.index).free).tolist()

    @property
    def linear(self) -> bool:
        """Whether the parameter of interest only scales yields, which makes its curves cheap."""
        return self.model.only_scales(self.index)

    def under(self, prior: Prior) -> "BayesProblem":
        """With another prior for the parameter of interest."""
        region = self.region.allowing(self.index, prior.lower, prior.upper)
        return replace(self, prior=prior, region=region)

    def fitting_region(self) -> Region:
        """Fits see only constraints, so keep any other parameter where its prior has weight."""
        region = self.region
        for p, prior in self.chosen.items():
            if prior.landmarks and self.model.parameters.flat[p].constraint is None:
                region = region.allowing(p, prior.landmarks[0], prior.landmarks[-1])
        return region

    def log_factors(self, points: Floats) -> Floats:
        total = np.zeros(len(points))
        for p, factor in self.factors.items():
            total += factor.log_density(points[:, p])
        return total

    def prior_names(self) -> dict[str, str]:
        return {self.model.parameters.labels[p]: prior.name for p, prior in self.chosen.items()}


def pose(
    model: Model,
    poi: str | None,
    prior: PriorLike = None,
    priors: NamedPriors = None,
    least: float = -math.inf,
) -> BayesProblem:
    """`least` cuts the prior of the parameter of interest from below."""
    model = calibrated_for(model, poi)
    index, region = poi_index(model, poi), model.region()
    if region.choices:
        raise InputError(
            f"{model.parameters.labels[region.choices[0]]!r} is a discrete choice, whose penalties "
            "are no prior. For a Bayesian result, fix it with muhat.edit (muhat edit --fix)."
        )
    written = _by_position(model, priors)
    if index in written:
        if prior is not None:
            label = model.parameters.labels[index]
            raise InputError(f"{label!r} is given two priors. Keep one.")
        prior = written.pop(index)
    lower, upper = written_bounds(model, index)
    if not max(lower, least) < upper:
        label, above = model.parameters.labels[index], f" above {least:g}" * (lower < upper)
        raise InputError(f"The bounds [{lower:g}, {upper:g}] leave {label!r} no range{above}.")
    own = prior_for(prior, _default_range(model, index), (max(lower, least), upper))
    chosen = {}
    for p, text in written.items():
        with located(model.parameters.labels[p]):
            chosen[p] = prior_for(text, _range(model, p), written_bounds(model, p))
    for p in _idle(model, index):
        region = region.fixing(p)
    stand_ins = {p: _stand_in(one) for p, one in chosen.items()}
    if prior is not None and model.parameters.flat[index].constraint is not None:
        stand_ins[index] = model.parameters.flat[index]._replace(constraint=None)
    model = _with_parameters(model, stand_ins)
    for p, one in chosen.items():
        region = region.allowing(p, one.lower, one.upper)
    factors = {p: _over_constraint(model, p, one) for p, one in chosen.items()}
    for p, parameter in enumerate(model.parameters.flat):
        power = parameter.constraint.prior_power if isinstance(parameter.constraint, Poisson) else 0
        if (shape := power_shape(power)) and p == index:
            own = own.times(shape)
        elif shape and region.free[p] and p not in chosen:
            factors[p] = Prior("constraint", 0.0, shape=shape)
    if prior is None and model.parameters.flat[index].constraint is not None:
        own = replace(own, name="its constraint")
    return BayesProblem(model, model.data, index, own, region, factors, chosen).under(own)


def _by_position(model: Model, priors: NamedPriors) -> dict[int, PriorLike]:
    if not isinstance(priors, Mapping | None):
        raise InputError(f"priors must map parameters' names to priors, not be {priors!r}.")
    everything = range(len(model.parameters))
    return {
        p: prior
        for name, prior in (priors or {}).items()
        for p in everything[model.parameters.where(name)]
    }


def _range(model: Model, index: int) -> Range:
    parameter = model.parameters.flat[index]
    return parameter.lower, parameter.upper


def written_bounds(model: Model, index: int) -> Range:
    """What no prior may pass. A factor for which none are written has the range [0, ∞)."""
    bounds = _range(model, index)
    return (-math.inf, math.inf) if bounds == (0, math.inf) else bounds


def _default_range(model: Model, index: int) -> Range:
    """A signal strength runs from zero up, even if fits may take it below."""
    lower, upper = _range(model, index)
    strength = model.is_signal_strength(index)
    return (0.0 if strength and lower < 0 < upper else lower), upper


def _idle(model: Model, index: int) -> list[int]:
    """Free parameters on which nothing depends, such as the factor of an empty bin."""
    parameters = model.parameters
    loose = model.region().fixing(index).free & np.isnan(parameters.widths)
    unbounded = np.flatnonzero(loose & np.isinf(parameters.upper - parameters.lower)).tolist()
    if not (idle := [p for p in unbounded if not model.affected_by(p)]):
        return idle
    # A variation may yet fill an empty template, on either side.
    pulls = np.outer([1, -1], np.nan_to_num(parameters.widths) * ~parameters.fixed)
    points = np.clip(parameters.start + pulls, parameters.lower, parameters.upper)
    slopes = model.evaluate_each(points, model.data[None])[1]
    return [p for p in idle if not slopes[:, p].any()]


def _stand_in(prior: Prior) -> Parameter:
    """A parameter whose constraint is roughly the prior, to guide fits and the sampler's metric."""
    if not prior.proper:
        return Parameter(min(max(1.0, prior.lower), prior.upper), prior.lower, prior.upper)
    low, centre, high = prior.table[0].quantiles([0.05, 0.5, 0.95]).tolist()
    width = max(high - centre, centre - low) / 1.645
    return Parameter(centre, prior.lower, prior.upper, Gaussian(centre, width))


def _with_parameters(model: Model, replaced: Mapping[int, Parameter]) -> Model:
    for p in set(replaced) & set(model.assembly.constraints.correlated.tolist()):
        raise InputError(
            f"The constraint of {model.parameters.labels[p]!r} is correlated with others, so a "
            "prior of its own cannot replace it."
        )
    return model.with_parameters(replaced) if replaced else model


def _over_constraint(model: Model, index: int, prior: Prior) -> Prior:
    constraint = model.parameters.flat[index].constraint
    if not isinstance(constraint, Gaussian | Poisson):
        return prior
    return prior.times(partial(constraint_term, constraint))


def constraint_term(constraint: Constraint, values: Floats) -> Floats:
    """Its part of −ln L, up to a constant."""
    match constraint:
        case Gaussian(centre, below, above):
            return 0.5 * ((values - centre) / np.where(values > centre, above or below, below)) ** 2
        case Poisson(observed, rate):
            return rate * values - (observed * np.log(values) if observed else 0)
    return np.zeros(values.shape)


def nuisance_prior(problem: BayesProblem, index: int) -> Prior | None:
    """A nuisance parameter's whole prior, or None if that is improper."""
    constraint = problem.model.parameters.flat[index].constraint
    lower, upper = problem.region.bounds[:, index].tolist()
    prior = problem.chosen.get(index) or problem.factors.get(index, Prior("flat")).within(
        lower, upper
    )
    if index not in problem.chosen and isinstance(constraint, Gaussian | Poisson):
        centre = constraint.observed / (constraint.rate if isinstance(constraint, Poisson) else 1)
        marks = centre + problem.model.parameters.widths[index] * np.linspace(-6, 6, 7)
        prior = prior.times(lambda values: -constraint_term(constraint, values))
        prior = replace(prior, name="constraint", landmarks=tuple(marks))
    return prior if prior.proper else None
