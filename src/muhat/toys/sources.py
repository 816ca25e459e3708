"""The two ensembles: what a repetition of the experiment means."""

from dataclasses import dataclass

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import require_choice
from muhat.model.model import Model

FREQUENTIST, PRIOR_PREDICTIVE = "frequentist", "prior-predictive"
_NAMES = {FREQUENTIST: FREQUENTIST, PRIOR_PREDICTIVE: PRIOR_PREDICTIVE, "hybrid": PRIOR_PREDICTIVE}


def ensemble_named(name: str) -> str:
    """The name that results record."""
    spelled = str(name).lower().replace("_", "-")
    require_choice("ensemble", spelled, _NAMES)
    return _NAMES[spelled]


@dataclass(frozen=True, eq=False)
class Ensemble:
    """A source of data sets under one hypothesis.

    `truth` is normally the fit to the observed data with parameter `index` held at the hypothesis.
    Frequentist: the data and the auxiliary data are drawn at `truth`.
    Prior-predictive: each toy draws the other constrained parameters from their priors, and keeps
    the observed auxiliary data. Parameters without a constraint stay at `truth`.
    """

    name: str
    model: Model
    index: int
    truth: Floats

    def points(self, generator: np.random.Generator, count: int) -> Floats:
        """The true parameters of each toy."""
        if self.name == FREQUENTIST:
            return np.tile(self.truth, (count, 1))
        free = self.model.region().fixing(self.index).free
        return self.model.draw_nuisances(self.truth, free, count, generator)

    def drawn(self) -> Flags:
        """The parameters that differ between toys."""
        constrained = np.array([part.constraint is not None for part in self.model.parameters.flat])
        free = self.model.region().fixing(self.index).free
        return free & constrained & (self.name == PRIOR_PREDICTIVE)

    def draw_at(self, points: Floats, generator: np.random.Generator) -> Floats:
        return self.model.draw(points, generator, auxiliary=self.name == FREQUENTIST)

    def draw(self, generator: np.random.Generator, count: int) -> Floats:
        """`count` data sets. Their fits are best started at `truth`."""
        return self.draw_at(self.points(generator, count), generator)
