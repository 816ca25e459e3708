"""Starts from which another minimum may be reached."""

import math

import numpy as np

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.jit import inner
from muhat.kernels.backend.records import Record
from muhat.kernels.linear import fill

MAX_PROBES = 32


class Probes(Record):
    points: Floats  # NaN for a parameter that starts from the best minimum so far
    held: Flags  # whether the given values are held at first, while the others settle
    single: Ints  # the parameter that a probe is about, or −1; each gets one round of probes


def new_probes(size: int) -> Probes:
    held, single = np.zeros(MAX_PROBES, dtype=bool), np.zeros(MAX_PROBES, dtype=np.int64)
    return Probes(np.zeros((MAX_PROBES, size)), held, single)


@inner
def begin_probe(probes: Probes, number: int, held: bool, single: int) -> None:
    probes.held[number], probes.single[number] = held, single
    fill(probes.points[number], math.nan)
