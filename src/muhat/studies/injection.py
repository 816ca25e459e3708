"""True values to inject, and the ensembles of toys that they give."""

import math
from collections.abc import Iterable
from numbers import Real

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.fitting.best import poi_index
from muhat.fitting.profile import restarting
from muhat.frequentist.calculators.asymptotic import Asymptotics
from muhat.frequentist.statistics import ordering
from muhat.model.model import Model
from muhat.toys.sources import Ensemble, ensemble_named

MAX_VALUES = 1000


class Injection:
    """Nuisance parameters come from the fit to the data at each true value, or are `nominal`."""

    def __init__(self, model: Model, poi: str | None, ensemble: str, nominal: bool) -> None:
        self.model, self.index, self.name = model, poi_index(model, poi), ensemble_named(ensemble)
        kind = "pre-fit" if nominal else "post-fit"
        self.calculator = Asymptotics(model, poi, ordering(model, self.index), kind)
        self.poi, self.region = self.calculator.poi, self.calculator.region
        self.bounds: Floats = self.region.bounds[:, self.index]
        self.key = self.poi, self.name, kind

    def values(self, given: float | Iterable[float] | None, count: int) -> Floats:
        """By default `count` values: from a bound, or 3σ below the estimate, to 3σ above it."""
        if given is None:
            return self._spanning(count)
        values = list(given) if isinstance(given, Iterable) else [given]
        lower, upper = self.bounds
        for value in values:
            if not (isinstance(value, Real) and math.isfinite(value) and lower <= value <= upper):
                raise InputError(f"A true value must lie in [{lower:g}, {upper:g}], not {value!r}.")
        if not 0 < len(values) <= MAX_VALUES:
            raise InputError(f"Give from 1 to {MAX_VALUES} true values, not {len(values)}.")
        return np.unique(np.array(values, dtype=float))

    def _spanning(self, count: int) -> Floats:
        profile = self.calculator.observed
        low, high = restarting(lambda: (profile.crossing(3.0, -1), profile.crossing(3.0, +1)))
        if math.isinf(high - low):
            raise InputError(f"The data do not bound {self.poi!r} at 3σ. Give the true values.")
        if low - self.bounds[0] < (high - low) / 2:
            low = self.bounds[0]
        digits = 2 - math.floor(math.log10((high - low) / count))
        return np.clip(np.linspace(low, high, count).round(digits), *self.bounds)

    def ensemble(self, value: float) -> Ensemble:
        return Ensemble(self.name, self.model, self.index, self.calculator.truth(value))
