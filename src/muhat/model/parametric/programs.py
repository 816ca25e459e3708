"""A sum of built-in shapes as the kernels' arrays."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.simd import LANES, aligned
from muhat.kernels.parametric.state import CHUNK, MAX_PANELS, Chunk, Mixture, Quadrature
from muhat.model.compiled import owned
from muhat.model.parametric.samples import RULE
from muhat.model.parametric.shapes import Shape, sizes_of
from muhat.model.tape import Recorder
from muhat.model.term import PerThread

# Denser towards the ends, where a polynomial swings most.
_GUARDS = np.append(0.5 - 0.5 * np.cos(np.linspace(0, np.pi, 120)), np.zeros(LANES))


class Extent(NamedTuple):
    """All that the arrays need to know about a sample of events."""

    low: float
    high: float
    span: tuple[float, float]
    events_per_unit: float


class Program:
    """`labels` are the parameters in their order, and `edges` those of a histogram's bins."""

    def __init__(
        self,
        shapes: Sequence[Shape],
        labels: Sequence[str],
        extent: Extent,
        edges: Floats | None = None,
    ) -> None:
        sizes, self._extended = sizes_of(shapes)
        self._extent, self._scratch = extent, PerThread()
        self._edges = np.zeros(0) if edges is None else owned(edges)
        index = {label: p for p, label in enumerate(labels)}.__getitem__
        registers: list[int] = []
        recorder, components, tables, used = Recorder(), [], [], 0
        for shape, size in zip(shapes, sizes, strict=True):
            tables.append(shape.table(extent.low, extent.high))
            slots = (len(registers), len(registers) + 1 + len(shape.inputs))
            components.append((shape.kind, *slots, used, used := used + len(tables[-1])))
            registers += [
                recorder.formula(value, index) if isinstance(value, str) else recorder.number(value)
                for value in (size, *(value for _, value in shape.inputs))
            ]
        slopes = [
            (slot, p, slope)
            for slot, register in enumerate(registers)
            for p, slope in recorder.derivatives(register).items()
        ]
        self._tape, self._tables = recorder.tape(), np.concatenate(tables)
        self._components, self._registers = integers(components, 5), np.array(registers)
        self._slopes, self.acting = integers(slopes, 3), {p for _, p, _ in slopes}

    def mixture(self) -> Mixture:
        """This thread's. Another model may use its scratch arrays between two of our calls."""
        if not hasattr(self._scratch, "mixture"):
            self._scratch.mixture = self._new_mixture()
        mixture: Mixture = self._scratch.mixture
        return mixture

    def _new_mixture(self) -> Mixture:
        slots, count, extent = len(self._registers), len(self._components), self._extent
        trail = np.empty(2 * MAX_PANELS + len(self._tables) + 2)
        (nodes, exponent), (panel, sums) = np.zeros((2, LANES)), np.zeros((2, slots, LANES))
        rows, whole = aligned(4 + count + slots, CHUNK), np.zeros(1, np.int64)
        chunk = Chunk(rows[0], rows[1], rows[2], rows[3], rows[4:-slots], rows[-slots:], whole)
        inputs, log_slopes, gradient = np.zeros((3, slots))
        low, high = extent.span
        return Mixture(
            self._tape._replace(registers=self._tape.registers.copy()),
            self._components, self._registers, self._slopes,
            np.array(sorted(set(self._slopes[:, 0].tolist())), dtype=np.int64),
            self._tables, extent.low, extent.high, self._edges, self._extended,
            low + (high - low) * _GUARDS, (high - low) * extent.events_per_unit,
            inputs, log_slopes, gradient, np.zeros((slots, slots)), np.zeros(count),
            Quadrature(RULE.ravel(), nodes, exponent, panel, sums, trail), chunk,
        )  # fmt: skip


# Making the arrays takes longer than fitting a thousand events, so a loop over samples shares them.
shared_program = lru_cache(maxsize=16)(Program)


def integers(rows: Sequence[tuple[int, ...]], width: int) -> Ints:
    return np.array(rows, dtype=np.int64).reshape(-1, width)
