"""The states of models made of terms. Numba's cache imports this for any model, so it is light.

A *mixture* is a sum of shapes, its *components*. A *slot* is one of a component's inputs: its
yield, then its arguments. Each is a number, a parameter or a formula, read from the tape.
"""

from typing import NamedTuple

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.records import Record
from muhat.kernels.constraints import Constraints
from muhat.kernels.primitives import Probes
from muhat.kernels.tape import Tape

# Shapes up to EXPONENTIAL fall away from one highest point.
GAUSSIAN, CRYSTAL_BALL, BREIT_WIGNER, VOIGT, EXPONENTIAL, CHEBYSHEV, BERNSTEIN, HISTOGRAM = range(8)
CHUNK = 256  # events in the cache at once
MAX_PANELS = 2000  # on each side of a peak
# A sample is this header, then its weights if it has any, then its events. Bins are weights.
COUNT, WEIGHTED, OFFSET, HEADER = range(4)
# Added to a density, so that an event which nothing explains is a limit from above, not an error.
TINY = 1e-30
EVALUATE, LINEARISE, SUGGEST = range(3)


class Frame(NamedTuple):
    """What surrounds the terms: −ln L = scale·(terms + constraints)."""

    constraints: Constraints
    scale: float
    curvature: Floats  # the terms' own, positive semi-definite
    data: Ints  # the address and size of the data set in use, after its auxiliary observations


class Quadrature(NamedTuple):
    rule: Floats  # Gauss-Legendre's eight nodes on [−1, 1], then their weights
    nodes: Floats  # the rest is scratch for one panel
    exponent: Floats
    rows: Floats
    sums: Floats
    trail: Floats  # the edges of the last integral's panels


class Chunk(NamedTuple):
    """Scratch for some events. A component's density is rows[its yield]·exp(exponent)."""

    points: Floats
    weights: Floats
    stiffness: Floats  # the weights of the scores' outer products
    density: Floats
    exponents: Floats  # (component, event)
    rows: Floats  # (slot, event)
    whole: Ints  # one number: how much of the chunk holds a whole sample's scores, or 0


class Mixture(Record):
    tape: Tape
    components: Ints  # (kind, first slot, last slot + 1, first of its table, last + 1)
    registers: Ints  # each slot's
    slopes: Ints  # (slot, parameter, register of the derivative)
    varied: Ints  # the slots that are not plain numbers
    tables: Floats
    low: float
    high: float
    edges: Floats  # of the bins; empty for events
    extended: bool
    guards: Floats  # where the density is kept from going negative; the last eight follow peaks
    guard_scale: float  # turns a density there into events
    inputs: Floats  # the rest is scratch. For each slot: its value,
    log_slopes: Floats  # the slope of the logarithm of its component's integral,
    gradient: Floats  # and that of −ln L
    outer: Floats
    log_integrals: Floats
    quadrature: Quadrature
    chunk: Chunk


class Peaks(NamedTuple):
    """The components that may fit better elsewhere."""

    members: Ints  # (component, the parameter that is its position)
    spans: Floats
    strength: float  # multiplies the mixture's −ln L


class MixtureState(Record):
    mixture: Mixture
    peaks: Peaks
    frame: Frame


class CallbackState(Record):
    function: int  # the address of a C function without arguments
    request: Ints  # what is asked, whether that failed, and the restarts, then the probes found
    numbers: Floats  # the softness or the margin, the value, and whether the softness mattered
    x: Floats
    gradient: Floats
    skip: Flags
    probes: Probes  # without rows if no term suspects other minima
    frame: Frame
