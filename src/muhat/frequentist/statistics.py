"""Test statistics: the profile likelihood ratios of arXiv:1007.1727, and LEP's and Tevatron's."""

import math
from typing import NamedTuple

from muhat.core.errors import InputError, unknown
from muhat.core.fits import Region
from muhat.model.model import Model


class Statistic(NamedTuple):
    """−2 ln λ(μ), set to zero where the estimate is on the side that is no evidence against μ."""

    name: str
    bounded: bool  # the estimate is kept ≥ 0
    side: int  # +1: only an estimate below μ counts; −1: only one above; 0: both

    def region(self, model: Model, index: int) -> Region:
        """The model's bounds hold, except for a lower one that rules out what is being tested."""
        region = model.region()
        lower, upper = region.bounds[:, index]
        if self.bounded:
            lower = 0.0 if self.side else max(lower, 0.0)
        elif lower == 0 or (lower > 0 and self.side):
            lower = -math.inf
        return region.allowing(index, lower, upper)

    def check(self, value: float) -> None:
        if not math.isfinite(value) or (self.bounded and value < 0):
            raise InputError(f"The statistic {self.name} cannot test a value of {value}.")
        if self.side < 0 and value != 0:
            raise InputError(f"The statistic q0 tests the value 0, not {value}.")


QTILDE, Q0 = Statistic("qtilde", True, 1), Statistic("q0", True, -1)
TTILDE = Statistic("ttilde", True, 0)
Q, T = Statistic("q", False, 1), Statistic("t", False, 0)
# −2 ln L(μ)/L(0), with the nuisances nominal or refitted. Only toys give their distributions.
LEP, TEVATRON = Statistic("lep", True, 1), Statistic("tevatron", True, 1)
STATISTICS = {statistic.name: statistic for statistic in (QTILDE, Q, Q0, TTILDE, T, LEP, TEVATRON)}


def statistic_named(name: str) -> Statistic:
    spelled = name.lower().replace("\N{COMBINING TILDE}", "tilde").replace("_", "").replace("-", "")
    if spelled not in STATISTICS:
        raise unknown("statistic", name, STATISTICS)
    return STATISTICS[spelled]


class _WithinBounds(Statistic):
    """t for a parameter that keeps its own bounds."""

    def region(self, model: Model, index: int) -> Region:
        region = model.region()
        return region.allowing(index, *region.bounds[:, index])


def ordering(model: Model, index: int, *, physical: bool = True) -> Statistic:
    """The statistic of a two-sided interval. If `physical`, a signal strength is kept ≥ 0."""
    lower, upper = model.region().bounds[:, index]
    strength = physical and model.is_signal_strength(index)
    return TTILDE if (strength or lower == 0) and upper > 0 else _WithinBounds("t", False, 0)
