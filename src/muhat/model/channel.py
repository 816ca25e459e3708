"""What the model asks of a channel that is not made of templates."""

import math
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.fits import Cells
from muhat.core.parameters import Parameters
from muhat.kernels.backend.calls import address_of
from muhat.kernels.likelihood import SLOPES
from muhat.model.description import OtherChannel

NO_WALL = math.inf  # as a softness


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    curvature: Callable[[], Floats]  # near the Hessian, and positive semi-definite
    soft: bool = False


class Variant(NamedTuple):
    """A kernel as `kernels.likelihood` describes it, with one thread's record for it."""

    kernel: Any
    record: Any
    owner: Any  # keeps alive whatever the record knows by address

    def addresses(self) -> tuple[int, int]:
        flat, square = np.zeros(1), np.zeros((1, 1))
        example = SLOPES, flat, flat, 0.0, flat, square
        return address_of(self.kernel, self.record, *example), self.record.address


class Peak(NamedTuple):
    """A peak that may fit better elsewhere. Its position, size and width are inputs or formulas."""

    position: int
    size: int
    width: str
    span: tuple[float, float]
    step: float  # between the positions to try, in widths


class ChannelLayout(NamedTuple):
    """The layout of a channel's yields."""

    name: str
    edges: Floats | None
    observed: Floats
    samples: tuple[
        tuple[str, tuple[str, ...]], ...
    ]  # each one's name, and the formulas that scale it


class CompiledChannel(ABC):
    """Methods mean what they do for a `Model`, with the channel's `inputs` for parameters.

    A data set may be followed by padding, and need not be as long as the observed one.
    """

    weighted = False
    is_least_squares = False
    is_density = False  # of events or their histogram
    is_written = False  # whether it has a user's function or formula, which may be badly scaled
    calls_python = False
    noisy = False  # whether a function's last digits are further off than a double's
    strength = 1.0  # multiplies its −ln L
    resolution = 0.0  # the least change in −ln L that a fit can resolve
    measurements: int | None = None  # their number, if it has a saturated model
    count_entries: slice | None = None  # of a data set, if its data are Poisson counts in bins

    def __init__(self, description: OtherChannel, inputs: Parameters, data: Floats) -> None:
        self.name, self.inputs, self.data = description.name, inputs, data
        self.strides = np.zeros(len(inputs))  # Σ stride·input is the number of the variant in use
        self._own = threading.local()

    @abstractmethod
    def new_variants(self) -> list[Variant]: ...

    def variants(self) -> list[Variant]:
        """This thread's."""
        if not hasattr(self._own, "variants"):
            self._own.variants = self.new_variants()
        variants: list[Variant] = self._own.variants
        return variants

    def variant_at(self, x: Floats) -> int:
        return sum(
            int(stride) * round(x[k]) for k, stride in enumerate(self.strides.tolist()) if stride
        )

    @property
    def wanted_slopes(self) -> Container[str] | None:
        """The inputs in which this thread needs the slopes of a user's function, if not all."""
        return getattr(self._own, "wanted", None)

    @contextmanager
    def slopes_only_in(self, inputs: Container[str] = ()) -> Iterator[None]:
        before, self._own.wanted = self.wanted_slopes, inputs
        try:
            yield
        finally:
            self._own.wanted = before

    def evaluate(
        self, x: Floats, data: Floats, softness: float = 0.0, request: int = SLOPES
    ) -> Evaluation:
        """The curvature is there only if it was requested."""
        kernel, record, _ = self.variants()[self.variant_at(x)]
        gradient, matrix = np.empty(len(x)), np.empty((len(x), len(x)))
        value, soft = kernel(record, request, owned(x), owned(data), softness, gradient, matrix)
        return Evaluation(
            value if abs(value) < math.inf else math.inf, gradient, lambda: matrix, soft
        )

    def value(self, x: Floats, data: Floats) -> float:
        with self.slopes_only_in():
            return self.evaluate(x, data).value

    def thinned(self) -> Floats:
        """Data along which −ln L has the features of the observed, and that may be fewer."""
        return self.data

    def acting(self, x: Floats) -> Flags:
        """The inputs that the variant at x uses."""
        return np.ones(len(x), dtype=bool)

    def affected_by(self, index: int) -> bool:
        # Also away from the start values, which may sit at a zero of some other factor.
        lower, upper, start = self.inputs.lower, self.inputs.upper, self.inputs.start
        for x in (start.copy(), np.clip(start + 0.1 * (start == 0), lower, upper)):
            before, step = self.value(x, self.data), 0.037 * (abs(x[index]) or 1)
            x[index] += step if x[index] + step <= upper[index] else -step
            if not np.isfinite(before) or self.value(x, self.data) != before:
                return True
        return False

    def may_be_curved(self) -> Flags:
        return np.ones(len(self.inputs), dtype=bool)

    def peaks(self) -> list[Peak]:
        return []

    def may_be_lost(self, start: Floats, found: Floats, data: Floats) -> bool:
        """Whether a descent from `start` may have leapt into a poor minimum."""
        return False

    def impossible(self, x: Floats, data: Floats) -> bool:
        return False

    def remarks(self, x: Floats) -> tuple[str, ...]:
        return ()

    def doubts(self) -> list[str]:
        """What is suspicious about it before any fit."""
        return []

    def variability(self, x: Floats, data: Floats) -> Floats:
        return self.hessian(x, data)

    def cells(self, points: Floats) -> Cells:
        size = len(self.data)

        def placed(data: Floats) -> Floats:
            return np.pad(data[:size], (0, max(size - len(data), 0)))

        def draw(points: Floats, generator: np.random.Generator) -> Floats:
            return np.array([placed(data) for data in self.draw(points, generator)])

        return Cells(np.zeros(size, dtype=bool), self.asimov, placed, draw)

    def prediction(self) -> ChannelLayout | None:
        """None if it predicts no yields."""
        return None

    def yields(self, x: Floats) -> Floats:
        """A row for each sample of the `prediction`."""
        return np.zeros((0, 0))

    @abstractmethod
    def observing(self, data: Floats) -> OtherChannel:
        """Its description with this data set."""

    @abstractmethod
    def hessian(self, x: Floats, data: Floats) -> Floats: ...

    @abstractmethod
    def constant(self, data: Floats) -> float: ...

    @abstractmethod
    def asimov(self, x: Floats) -> Floats: ...

    @abstractmethod
    def draw(self, points: Floats, generator: np.random.Generator) -> Floats: ...


def undefined(size: int) -> Evaluation:
    return Evaluation(np.inf, np.zeros(size), lambda: np.zeros((size, size)))


def owned(array: Floats) -> Floats:
    """The one array type that kernels are compiled for: writable, contiguous floats."""
    usable = array.flags.carray and array.dtype == np.float64
    return array if usable else np.array(array, dtype=float, order="C")


def padded_rows(rows: list[Floats]) -> Floats:
    table = np.zeros((len(rows), max(map(len, rows), default=0)))
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table
