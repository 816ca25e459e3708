"""A likelihood as plain, named, frozen data. Every reader produces one.

In a template channel, a sample's yield in a bin is

    (product of factors, formulas and rates) × (product of bin factors and formulas) × template

and a bin's mean is the sum over samples plus its pooled simulation errors.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.parameters import Definitions, Parameters
from muhat.model.building.axes import HistogramAxis

if TYPE_CHECKING:
    from muhat.model.channel import CompiledChannel

# docs/likelihood.md gives the formula of each scheme.
Scheme = Literal["pyhf", "combine", "linear", "quadratic", "bridge"]
SCHEMES: tuple[Scheme, ...] = ("pyhf", "combine", "linear", "quadratic", "bridge")


class NormSys(NamedTuple):
    """A factor on the whole sample that is `down` at θ = −1 and `up` at θ = +1."""

    parameter: str
    down: float
    up: float
    scheme: Scheme = "pyhf"


class HistoSys(NamedTuple):
    """A shift of the template that reaches `down` at scale·θ = −1 and `up` at scale·θ = +1.

    The "pyhf" and "combine" schemes are one polynomial, joined to straight lines at
    |scale·θ| = `smooth`. Both templates are in the units of the sample's nominal one.
    """

    parameter: str
    down: Floats
    up: Floats
    scheme: Scheme = "pyhf"
    scale: float = 1.0
    smooth: float = 1.0


class BinFactor(NamedTuple):
    """Component `first + i` of the parameter multiplies bin `bins[i]` (by default, bin i)."""

    parameter: str
    bins: tuple[int, ...] | None = None
    first: int = 0


class BarlowBeeston(NamedTuple):
    """Adds θ·√Σ(c·error)² to one bin, over `samples`, where c is a sample's scalar factor."""

    parameter: str
    bin: int
    samples: tuple[str, ...]


@dataclass(frozen=True, eq=False)
class Sample:
    """One process in one channel.

    The template is `nominal` plus the shifts of `shapes`; if `logarithmic`, its logarithm is
    shifted instead (not in bins where either template is ≤ 0). It is then raised to at least
    `floor`, and then, if `renormalised`, scaled back to the nominal total. Without a `floor`, a
    `non_negative` sample is floored at zero in the bins where none of its templates is negative.
    Nor can a rate in pyhf's scheme change the sign of a `non_negative` sample.
    """

    name: str
    nominal: Floats
    factors: tuple[str, ...] = ()  # parameters that multiply the sample
    formulas: tuple[str, ...] = ()  # see core.formula
    rates: tuple[NormSys, ...] = ()
    shapes: tuple[HistoSys, ...] = ()
    bin_factors: tuple[BinFactor, ...] = ()
    errors: Floats | None = None  # simulation errors on `nominal`; only pools act on them
    logarithmic: bool = False
    floor: float | None = None
    renormalised: bool = False
    non_negative: bool | None = True  # None if a file did not say; see `Model.physical`
    bin_formulas: tuple[str, ...] = ()  # a factor for each bin, or none

    def floors(self) -> Floats | None:
        """The least value of the template in each bin, if it has one in any."""
        if self.floor is not None:
            return np.full(len(self.nominal), self.floor)
        if not (self.non_negative and self.shapes) or self.logarithmic:
            return None
        sides = [side for shape in self.shapes for side in (shape.down, shape.up)]
        physical = np.min([self.nominal, *sides], axis=0) >= 0
        return np.where(physical, 0.0, -np.inf) if physical.any() else None


@dataclass(frozen=True, eq=False)
class Channel:
    """A channel of templates."""

    name: str
    observed: Floats
    samples: tuple[Sample, ...]
    pools: tuple[BarlowBeeston, ...] = ()
    floor: float | None = None  # each bin's total is raised to at least this
    edges: Floats | None = None
    axes: tuple[HistogramAxis, ...] | None = None  # if there are several, or they have labels


@dataclass(frozen=True, eq=False)
class OtherChannel(ABC):
    """Events, bins or points whose −ln L is a function of some formulas of the parameters."""

    name: str

    @property
    @abstractmethod
    def identity(self) -> object:
        """Its data, which stay the same object when it is renamed or respelled."""

    @abstractmethod
    def inputs(self) -> tuple[str, ...]:
        """Those formulas."""

    @abstractmethod
    def respelled(self, change: Callable[[str], str]) -> Self:
        """With a change made to each formula, in which the `variables` must stay as they are."""

    @abstractmethod
    def compiled(self, inputs: Parameters) -> "CompiledChannel":
        """`inputs` has the start value of each, and its bounds if it is a parameter."""

    @abstractmethod
    def with_observed(self, data: Any) -> tuple[Self, list[str]]:
        """With other data in the form that its maker takes, and any remarks on them."""

    def variables(self) -> tuple[str, ...]:
        """The names that stand for its data."""
        return ()


class Correlation(NamedTuple):
    """The correlation matrix of the symmetric Gaussian constraints of these names' components."""

    parameters: tuple[str, ...]
    matrix: Floats


@dataclass(frozen=True, eq=False)
class Description:
    """`functions` are named formulas, which any formula may use like parameters.

    `warnings` are remarks from the reader, which every result repeats. The `validation` regions
    are no part of the likelihood: they are only predicted.
    """

    channels: tuple[Channel, ...]
    parameters: Definitions
    pois: tuple[str, ...]
    correlations: tuple[Correlation, ...] = ()
    groups: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    warnings: tuple[str, ...] = ()
    functions: Mapping[str, str] = field(default_factory=dict)
    other_channels: tuple[OtherChannel, ...] = ()
    validation: tuple[Channel | OtherChannel, ...] = ()

    @property
    def all_channels(self) -> tuple[Channel | OtherChannel, ...]:
        return (*self.channels, *self.other_channels)
