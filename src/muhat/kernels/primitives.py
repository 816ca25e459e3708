"""What the descent and the sampler ask of a likelihood.

Each kind of model has its own class of state, and `jit.implements` these for it.
"""

import math
from typing import Any, NamedTuple

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.model import Effort
from muhat.kernels.backend.jit import inner
from muhat.kernels.linear import fill
from muhat.kernels.minimiser.metric import Metric

State = Any


class Probes(NamedTuple):
    """Starts from which another minimum may be reached."""

    points: Floats  # NaN for a parameter that starts from the best minimum so far
    held: Flags  # whether the given values are held at first, while the others settle
    single: Ints  # the parameter that a probe is about, or −1; each gets one round of probes


@inner
def begin_probe(probes: Probes, number: int, held: bool, single: int) -> None:
    probes.held[number], probes.single[number] = held, single
    fill(probes.points[number], math.nan)


def use_data(state: State, data: Floats) -> None:
    """Take this data set for the calls that follow."""
    raise NotImplementedError


def evaluate(state: State, x: Floats, gradient: Floats, softness: float) -> tuple[float, bool]:
    """−ln L without its constants, infinite where it is not defined; fills `gradient`.

    With `softness` > 0, walls and kinks are rounded over about that width. The flag says
    whether that changed anything at x.
    """
    raise NotImplementedError


def linearise(state: State, x: Floats, softness: float, metric: Metric) -> None:
    """Fill the metric at x, which must be the point last evaluated."""
    raise NotImplementedError


def suggest(
    state: State, x: Floats, value: float, skip: Flags, effort: Effort, probes: Probes
) -> int:
    """List starts that may lead below `value` + the effort's margin; return how many.

    x is a minimum and the point last evaluated. Parameters to `skip` get no probes of their own.
    """
    raise NotImplementedError
