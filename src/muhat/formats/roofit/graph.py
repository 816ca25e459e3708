"""A RooFit model as plain nodes. `classes` says which of these each of RooFit's classes is."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.formats.root_objects import undamaged
from muhat.model.description import Sample, Scheme
from muhat.model.size import LIMITS

# A number, a `Named` node, or a node without a name.
Ref = Any


class Named:
    """An object of a file. It is read only if a model uses it."""

    __slots__ = ("_make", "_node", "kind", "name", "origin")

    def __init__(self, name: str, kind: str, make: Callable[[], Any], origin: str = "") -> None:
        self.name, self.kind, self.origin, self._make, self._node = name, kind, origin, make, None

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r:.200}"

    @property
    def node(self) -> Any:
        if self._node is None:
            with located(self), undamaged():
                self._node = self._make()
        return self._node

    def renamed(self, name: str) -> "Named":
        return Named(name, self.kind, self._make, self.origin)


# Leaves.


class Variable(NamedTuple):
    value: float
    lower: float
    upper: float
    constant: bool = False
    bins: int | Floats = 100  # the number of equal ones, or their edges

    @property
    def edges(self) -> Floats:
        if not isinstance(self.bins, int):
            return self.bins
        if not (0 < self.bins <= LIMITS["bins"] and np.isfinite(self.upper - self.lower)):
            raise InputError(f"It needs a finite range, and 1 to {LIMITS['bins']:,} bins.")
        return np.linspace(self.lower, self.upper, self.bins + 1)


class Category(NamedTuple):
    states: dict[str, int]
    value: int
    constant: bool = False


class Operand(NamedTuple):
    """A parameter or a function that the model has from elsewhere, such as a datacard."""

    text: str


# Functions.


class Formula(NamedTuple):
    text: str  # as `core.formula` spells it
    arguments: Mapping[str, Ref]
    remarks: Sequence[str] = ()


def formula(text: str, **arguments: Ref) -> Formula:
    return Formula(text, arguments)


class Sum(NamedTuple):
    terms: Sequence[Ref]


class Product(NamedTuple):
    factors: Sequence[Ref]


class Spline(NamedTuple):
    """Through its values, and level beyond its outer knots."""

    x: Ref
    knots: Floats
    values: Floats
    linear: bool


class Pieces(NamedTuple):
    """A polynomial in x − its lower edge on each interval. The highest power comes first."""

    x: Ref
    edges: Floats
    coefficients: Floats


class Steps(NamedTuple):
    """A value in each bin of a grid, whose last axis runs fastest. It is zero outside."""

    xs: Sequence[Ref]
    edges: Sequence[Floats]
    values: Floats | Sequence[Ref]


class Rates(NamedTuple):
    """A product of interpolated factors, each with a scheme of `NormSys`."""

    parameters: Sequence[Ref]
    effects: Sequence[tuple[float, float, Scheme]]  # down, up, scheme


class Morph(NamedTuple):
    """HistFactory's interpolation between functions, by its codes for PiecewiseInterpolation."""

    nominal: Ref
    parameters: Sequence[Ref]
    downs: Sequence[Ref]
    ups: Sequence[Ref]
    codes: Sequence[int]
    positive: bool


class Template(NamedTuple):
    """Combine's morphed histogram, as a sample whose parameters are still to be named.

    If the sample is `renormalised` to 1, this is a density.
    """

    x: Ref
    edges: Floats
    sample: Sample
    parameters: Sequence[Ref]  # one for each of its shapes


class Templates(NamedTuple):
    """The sum of some, with autoMCStats. `errors` has, for each bin, its parameters: each with
    whether it is a factor, and the numbers of the templates that it acts on.
    """

    templates: Sequence[Ref]
    yields: Sequence[Ref]
    errors: Sequence[Sequence[tuple[Ref, bool, Sequence[int]]]]


# Densities.


class Curve(NamedTuple):
    """One of the built-in kinds of `Shape`, with its arguments."""

    kind: str
    x: Ref
    arguments: Mapping[str, Any]


class Density(NamedTuple):
    """A function, normalised. If `extended`, its integral is the expected number of events."""

    function: Ref
    extended: bool = False


class Histogram(NamedTuple):
    """The values of its steps are the bins' probabilities, up to a factor unless `normalised`."""

    steps: Steps
    normalised: bool = False
    is_parametric: bool = False


class Mixture(NamedTuple):
    """With a coefficient for each, all but the last, or none: then each has its own yield."""

    pdfs: Sequence[Ref]
    coefficients: Sequence[Ref]
    extended: bool


class Joint(NamedTuple):
    """A product of densities. For each, `conditions` says what it is normalised over: only these
    observables (True), or all but these (False).
    """

    pdfs: Sequence[Ref]
    conditions: Sequence[tuple[bool, frozenset[str]]] = ()


class Extended(NamedTuple):
    pdf: Ref
    events: Ref


class Efficient(NamedTuple):
    pdf: Ref
    efficiency: Ref


class Convolution(NamedTuple):
    pdf: Ref
    resolution: Ref
    period: tuple[float, float] | None = None
    shift: float = 0.0  # of the result


class NoResolution(NamedTuple):
    x: Ref


class InBins(NamedTuple):
    """A density that is integrated over each bin, where others are taken at its centre."""

    pdf: Ref


class Choice(NamedTuple):
    index: Ref
    pdfs: Sequence[Ref]
    penalties: Sequence[Ref]


class Simultaneous(NamedTuple):
    index: Ref
    pdfs: Mapping[str, Ref]


class Counting(NamedTuple):
    """A Poisson distribution."""

    count: Ref
    mean: Ref
    rounded: bool


class MultiGaussian(NamedTuple):
    xs: Sequence[Ref]
    means: Sequence[Ref]
    covariance: Floats


DENSITIES = (
    Curve, Density, Histogram, Mixture, Joint, Extended, Efficient, Convolution, NoResolution,
    InBins, Choice, Simultaneous, Counting, MultiGaussian, Template,
)  # fmt: skip


def references(node: Any) -> Iterator[Named]:
    """The named nodes that it uses directly, in order."""
    waiting = [node]
    while waiting:
        if isinstance(item := waiting.pop(), Named):
            yield item
        elif isinstance(item, tuple | list):
            waiting += item[::-1]
        elif isinstance(item, dict):
            waiting += reversed(item.values())


def volumes(edges: Sequence[Floats]) -> Floats:
    found = np.ones(1)
    for axis in edges:
        found = np.outer(found, np.diff(axis)).ravel()
    return found


def same_edges(one: Floats, other: Floats) -> bool:
    """They may have passed through single precision."""
    return len(one) == len(other) and (
        one.tobytes() == other.tobytes()
        or bool(np.abs(one - other).max() < 1e-4 * np.diff(one).min())
    )
