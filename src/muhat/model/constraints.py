"""The constraint terms of a set of parameters: their arrays, constants and auxiliary data."""

import math
from collections.abc import Sequence

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.parameters import Gaussian, Parameter, Parameters, Poisson
from muhat.kernels.constraints import Constraints


def poisson_constant(counts: Floats) -> float:
    """Σ n − n·ln n + ln n!, which with the deviance makes −ln Pois(n | ν)."""
    large = counts[counts > 1e3]
    stirling = 0.5 * np.log(2 * np.pi * large) + 1 / (12 * large) - 1 / (360 * large**3)
    small = counts[(counts > 0) & (counts <= 1e3)].tolist()
    return float(stirling.sum()) + sum(n - n * math.log(n) + math.lgamma(n + 1) for n in small)


def _two_sided(below: Floats, above: Floats, count: int, generator: np.random.Generator) -> Floats:
    """Draws from Gaussians about zero whose two halves may differ in width."""
    normal = generator.standard_normal((count, len(below)))
    if np.array_equal(below, above):
        return normal * below
    upwards = generator.random(normal.shape) * (below + above) < above
    return np.abs(normal) * np.where(upwards, above, -below)


def prior_quantiles(parameter: Parameter, shares: Floats) -> Floats:
    """The quantiles of a constraint, read as a prior and cut at the parameter's bounds."""
    from scipy import special

    bounds = np.array([parameter.lower, parameter.upper])
    match parameter.constraint:
        case Gaussian(centre, below, above):
            above = above or below
            # A bifurcated Gaussian is two halves of one, weighted by their widths.
            halves = np.where(bounds > centre, above, below)
            low, high = halves * (special.ndtr((bounds - centre) / halves) - 0.5)
            places = low + shares * (high - low)
            widths = np.where(places > 0, above, below)
            values = centre + widths * special.ndtri(0.5 + places / widths)
        case Poisson(observed, rate, power):
            low, high = special.gammainc(observed + 1 + power, rate * np.maximum(bounds, 0))
            values = special.gammaincinv(observed + 1 + power, low + shares * (high - low)) / rate
        case _:
            values = bounds[0] + shares * (bounds[1] - bounds[0])
    return np.clip(values, *bounds)


class ConstraintTerms:
    """Auxiliary data have one entry for each parameter, which is 0 if it has no constraint."""

    def __init__(
        self, parameters: Parameters, correlations: Sequence[tuple[Sequence[str], Floats]] = ()
    ) -> None:
        self.parameters, size = parameters, len(parameters)
        self.observed = np.zeros(size)
        self.below, self.above, self.rate = np.zeros((3, size))
        for p, parameter in enumerate(parameters.flat):
            if isinstance(constraint := parameter.constraint, Gaussian):
                self.observed[p], self.below[p] = constraint.observed, constraint.sigma
                self.above[p] = constraint.sigma_above or constraint.sigma
            elif isinstance(constraint, Poisson):
                self.observed[p], self.rate[p] = constraint.observed, constraint.rate
        everything = np.arange(size)
        names = [name for group, _ in correlations for name in group]
        self.correlated = np.concatenate(
            [everything[:0], *(everything[parameters.where(name)] for name in names)]
        )
        self.colouring = self._colouring([matrix for _, matrix in correlations])
        inverse = np.tril(np.linalg.inv(self.colouring)) if names else self.colouring
        self.whitening, alone = np.ascontiguousarray(inverse), self.below != 0
        alone[self.correlated], self.precision = False, self.whitening.T @ self.whitening
        self.gaussian = np.flatnonzero(alone)
        self.poisson = np.flatnonzero(self.rate)
        widths = (self.below + self.above)[self.gaussian] / 2
        logs = np.log(np.concatenate([widths, np.diag(self.colouring)]) * math.sqrt(2 * math.pi))
        self._gaussian_constant = float(logs.sum())

    def _colouring(self, matrices: list[Floats]) -> Floats:
        """The lower Cholesky factor of the correlated constraints' covariance."""
        factor, first = np.zeros((len(self.correlated),) * 2), 0
        for matrix in matrices:
            block = slice(first, first := first + len(matrix))
            factor[block, block] = np.linalg.cholesky(matrix)
        return self.below[self.correlated, None] * factor

    def for_kernel(self, column: Ints) -> Constraints:
        return Constraints(
            self.observed.copy(),
            self.gaussian,
            self.below[self.gaussian] ** -2,
            self.above[self.gaussian] ** -2,
            self.poisson,
            self.rate[self.poisson],
            self.correlated,
            column[self.correlated],
            self.whitening,
            self.precision,
        )

    def constant(self, auxiliary: Floats) -> float:
        return self._gaussian_constant + poisson_constant(auxiliary[self.poisson])

    def expected(self, x: Floats) -> Floats:
        """The auxiliary data that x predicts."""
        return np.where(self.below > 0, x, self.rate * x)

    def draw(self, points: Floats, generator: np.random.Generator) -> Floats:
        """Auxiliary data for each point. Those of a fixed parameter stay as observed."""
        auxiliary = np.tile(self.observed, (len(points), 1))
        gaussian, poisson = (
            kind[~self.parameters.fixed[kind]] for kind in (self.gaussian, self.poisson)
        )
        offsets = _two_sided(self.above[gaussian], self.below[gaussian], len(points), generator)
        auxiliary[:, gaussian] = points[:, gaussian] + offsets
        auxiliary[:, poisson] = generator.poisson(self.rate[poisson] * points[:, poisson])
        auxiliary[:, self.correlated] = points[:, self.correlated] + self._coloured(
            len(points), generator
        )
        return auxiliary

    def _coloured(self, count: int, generator: np.random.Generator) -> Floats:
        return generator.standard_normal((count, len(self.correlated))) @ self.colouring.T

    def draw_priors(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        """Copies of x with the constrained parameters drawn from their priors, cut at their bounds.

        Only correlated ones may fall outside; the caller rejects those.
        """
        points, flat = np.tile(x, (count, 1)), self.parameters.flat
        for p in np.flatnonzero(free):
            if flat[p].constraint is not None and p not in self.correlated:
                points[:, p] = prior_quantiles(flat[p], generator.random(count))
        varied = free[self.correlated]
        if varied.any():
            # Conditional on the correlated parameters that are held.
            precision, chosen = self.precision, self.correlated[varied]
            covariance = np.linalg.inv(precision[np.ix_(varied, varied)])
            held = (x - self.observed)[self.correlated[~varied]]
            mean = self.observed[chosen] - covariance @ precision[np.ix_(varied, ~varied)] @ held
            points[:, chosen] = generator.multivariate_normal(
                mean, covariance, count, method="cholesky"
            )
        return points
