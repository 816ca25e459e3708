"""Recognise a model whose signal lies in one count, for which closed forms exist."""

from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.frequentist.calculators.chooser import Unsuitable
from muhat.frequentist.calculators.problem import Problem

_STRENGTHS = np.array([0, 1, 0.01, 0.3, 7, 1e3])


class OneCount(NamedTuple):
    """observed ~ Poisson(μ·signal + background)."""

    observed: float
    signal: float
    background: float

    def whole(self) -> int:
        if self.observed % 1:
            raise Unsuitable
        return int(self.observed)


def one_count(problem: Problem, x: Floats) -> OneCount:
    """With the nuisances held at x. The parameter must scale the signal of one bin, and no more."""
    model, index = problem.model, problem.index
    if model.weighted or model.parameters.flat[index].constraint is not None:
        raise Unsuitable
    unit = min(abs(model.parameters.start[index]) or 1.0, problem.asymptotics.upper / 1e3)
    points = np.tile(x, (len(_STRENGTHS), 1))
    points[:, index] = strengths = unit * _STRENGTHS
    if model.bins is None or model.parameters.choices:
        raise Unsuitable
    means = model.bin_means(points)
    signals = (means[-1] - means[0]) / strengths[-1]
    linear = np.allclose(means, means[0] + np.outer(strengths, signals), rtol=1e-9, atol=1e-8)
    if not linear or np.count_nonzero(signals) != 1:
        raise Unsuitable
    place = np.flatnonzero(signals)[0]
    found = OneCount(
        float(problem.data[model.bins.entries[place]]),
        float(signals[place]),
        float(means[0, place]),
    )
    if min(found) < 0:
        raise Unsuitable
    return found


def known_background(problem: Problem) -> OneCount:
    """The same, for a model without free nuisances."""
    if problem.model.region().fixing(problem.index).free.any():
        raise Unsuitable
    return one_count(problem, problem.model.parameters.start)
