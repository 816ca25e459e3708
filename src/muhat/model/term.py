"""One part of a likelihood, without the constraints on its parameters."""

import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.model import Budget, Cells, Effort
from muhat.core.parameters import Parameters
from muhat.kernels.parametric.state import Frame
from muhat.kernels.primitives import Probes


class Evaluation(NamedTuple):
    value: float
    gradient: Floats
    curvature: Callable[[], Floats]  # near the Hessian, and positive semi-definite
    soft: bool = False


def undefined(size: int) -> Evaluation:
    return Evaluation(np.inf, np.zeros(size), lambda: np.zeros((size, size)))


class PerThread(threading.local):
    """Scratch space, which a copy sent to another process leaves behind."""

    def __reduce__(self) -> tuple[Any, ...]:
        return PerThread, ()


class Term(ABC):
    """Methods mean what they do for a `Model`, on this term's own parameters and data.

    A data set may be followed by padding, and need not be as long as the observed one.
    """

    parameters: Parameters
    data: Floats
    warnings: tuple[str, ...] = ()
    weighted = False
    is_least_squares = False
    strength = 1.0  # multiplies the term
    resolution = 0.0  # the least change in −ln L that a fit can resolve
    includes_constraints = False
    has_rivals = False  # whether `suggest` may find anything

    def compiled_state(self, frame: Frame) -> Any:
        """The kernel state of a model with only this term, or None if that needs Python."""
        return None

    def suggest(self, x: Floats, data: Floats, skip: Flags, effort: Effort, probes: Probes) -> int:
        """As the kernels' primitive of this name."""
        return 0

    def impossible(self, x: Floats, data: Floats) -> bool:
        return False

    def restart_budget(self, x: Floats, data: Floats, doubtful: bool) -> Budget:
        return Budget()

    def only_scales(self, index: int) -> bool:
        return False

    def may_be_curved(self) -> Flags:
        return np.ones(len(self.parameters), dtype=bool)

    def cells(self, points: Floats) -> Cells:
        size = len(self.data)

        def placed(data: Floats) -> Floats:
            return np.pad(data[:size], (0, max(size - len(data), 0)))

        def draw(points: Floats, generator: np.random.Generator) -> Floats:
            return np.array([placed(data) for data in self.draw(points, generator, True)])

        return Cells(np.zeros(size, dtype=bool), self.asimov, placed, draw)

    def remarks(self, x: Floats) -> tuple[str, ...]:
        return ()

    def variability(self, x: Floats, data: Floats) -> Floats:
        return self.hessian(x, data)

    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        """Only a term that includes constraints has anything to draw."""
        return np.tile(x, (count, 1))

    def affected_by(self, index: int) -> bool:
        # Also away from the start values, which may sit at a zero of some other factor.
        lower, upper, start = self.parameters.lower, self.parameters.upper, self.parameters.start
        for x in (start.copy(), np.clip(start + 0.1 * (start == 0), lower, upper)):
            before, step = self.value(x, self.data), 0.037 * (abs(x[index]) or 1)
            x[index] += step if x[index] + step <= upper[index] else -step
            if not np.isfinite(before) or self.value(x, self.data) != before:
                return True
        return False

    def may_be_lost(self, start: Floats, found: Floats, data: Floats) -> bool:
        """Whether a descent from `start` may have leapt into a poor minimum."""
        return False

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        moved = np.repeat(points[:, None], len(positions), axis=1)
        moved[:, :, index] = positions
        return np.array([[self.value(x, data) for x in row] for row in moved])

    def value(self, x: Floats, data: Floats) -> float:
        return self.evaluate(x, data, 0.0).value

    @abstractmethod
    def evaluate(self, x: Floats, data: Floats, softness: float) -> Evaluation: ...

    @abstractmethod
    def hessian(self, x: Floats, data: Floats) -> Floats: ...

    @abstractmethod
    def constant(self, data: Floats) -> float: ...

    @abstractmethod
    def asimov(self, x: Floats) -> Floats: ...

    @abstractmethod
    def draw(self, points: Floats, generator: np.random.Generator, auxiliary: bool) -> Floats: ...


def padded_rows(rows: list[Floats]) -> Floats:
    table = np.zeros((len(rows), max(map(len, rows), default=0)))
    for target, row in zip(table, rows, strict=True):
        target[: len(row)] = row
    return table
