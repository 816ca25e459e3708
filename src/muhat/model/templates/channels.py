"""All of a model's template channels, which one kernel computes together."""

import math
import threading
from bisect import bisect_right
from functools import cached_property

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.core.fits import Budget, Effort
from muhat.core.hessian import Hessian
from muhat.core.parameters import Parameters
from muhat.kernels.backend.calls import address_of
from muhat.kernels.constraints import Constraints
from muhat.kernels.formulas import Formulas
from muhat.kernels.likelihood import State, TemplateCalls
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.probes import Probes
from muhat.kernels.templates import jacobian, likelihood, suspects
from muhat.kernels.templates.batches import along_signal, totals_each
from muhat.kernels.templates.state import TINY, Intermediates
from muhat.model.channel import owned
from muhat.model.description import Description
from muhat.model.formulas import FormulaGraph
from muhat.model.templates.hessian import HessianAssembler
from muhat.model.templates.layout import Layout

# An Asimov count below this is a fit on the wall ν = 0, and is taken as zero.
LEAST_COUNT = 1e-6
_SMALL, _MEDIUM, _LARGE = 45, 100, 1000  # numbers of parameters
_NOTABLE_YIELD = 1.0
_LOOSE = 0.25  # the width of a factor's constraint


class TemplateChannels:
    """Poisson counts in their bins. A `state` is the one that this thread has had `attach`ed."""

    def __init__(
        self, description: Description, parameters: Parameters, graph: FormulaGraph, wide: Ints
    ) -> None:
        self.channels, self.parameters, self._graph = description.channels, parameters, graph
        self.layout = Layout(self.channels, parameters, graph, wide)
        self.counts = np.concatenate([channel.observed for channel in self.channels], dtype=float)
        self.warnings = self._check_support(set(description.pois))
        self._own = threading.local()

    def attach(
        self, formulas: Formulas, constraints: Constraints, metric: Metric, probes: Probes
    ) -> tuple[Floats, TemplateCalls]:
        """Make this thread's arrays. Returns what its state needs: the counts and the calls."""
        self._own.record = record = self.layout.new_record(formulas, constraints)
        x, effort = metric.diagonal, Effort(0.0, 0.0, 0)
        return record.memory.observed[: self.layout.bins], TemplateCalls(
            record.address,
            address_of(likelihood.evaluate, record, x, x, 0.0),
            address_of(jacobian.linearise, record, x, 0.0, metric),
            address_of(suspects.suggest, record, x, 0.0, probes.held, effort, probes),
        )

    def means(self, state: State, points: Floats) -> Floats:
        """The mean count in every bin, at each point."""
        totals = np.empty((len(points), self.layout.bins))
        totals_each(state, self._own.record, owned(points), totals)
        totals[(totals < 2 * TINY) & (totals > -likelihood.ROUNDING)] = 0
        return np.maximum(totals, self.layout.grid.bin_floor)

    def yields(self, state: State, x: Floats) -> tuple[Floats, Floats]:
        """Every sample's bins, in the description's order, and the bins' means."""
        means, memory = self.means(state, x[None])[0], self._own.record.memory
        return _without_nudge((memory.cell_scale * memory.template)[self._cells]), means

    @cached_property
    def _cells(self) -> Ints:
        first_blocks, first_cells = self.layout.first_blocks, self.layout.extents[:, 0]
        return np.concatenate(
            [
                first_cells[first_blocks[channel.name, sample.name]]
                + np.arange(len(sample.nominal))
                for channel in self.channels
                for sample in channel.samples
            ]
        )

    def bin_name(self, index: int) -> str:
        channel = bisect_right(self.layout.first_bins, index) - 1
        name = self.channels[channel].name
        return f"channel {name!r}, bin {index - self.layout.first_bins[channel]}"

    def hessian(self, state: State, metric: Metric, x: Floats, data: Floats) -> Hessian:
        if not hasattr(self._own, "assembler"):
            self._own.assembler = HessianAssembler(self.layout)
        assembler: HessianAssembler = self._own.assembler
        return assembler.at(state, self._own.record, metric, x, data)

    def along_signal(
        self, state: State, points: Floats, data: Floats, index: int, positions: Floats
    ) -> Floats:
        """`Model.along`, for a parameter that only scales samples."""
        totals, values = np.zeros((3, self.layout.bins)), np.empty((len(points), len(positions)))
        variances = np.zeros((2, len(self.layout.grid.pools)))
        along_signal(
            state, self._own.record, owned(data), np.array(points), index, positions,
            totals, variances, values,
        )  # fmt: skip
        return values

    def affected_by(self, state: State, index: int) -> bool:
        if not self.layout.acting[index]:
            return False
        # Away from the start values, which may sit at a zero of some other factor.
        x = self.parameters.start + 0.1 * (self.parameters.start == 0)
        before = self._cell_yields(state, x)
        x[index] += 0.37 * max(abs(x[index]), 1)
        return not np.array_equal(before, self._cell_yields(state, x), equal_nan=True)

    def restart_budget(
        self, state: State, x: Floats, data: Floats, value: float, doubtful: bool
    ) -> Budget:
        """A small model's are cheap. Hard pulls, of a poor fit or a wall, make other minima."""
        poor = 2 * value > max(self.layout.bins + 5 * math.sqrt(2 * self.layout.bins), 25)
        size, curved = len(self.parameters), self.layout.bends.interpolated.size > 0
        if poor and size <= _MEDIUM:
            return Budget(96, 384)
        if size <= _SMALL and (self._has_loose_factors or (curved and doubtful)):
            return Budget(64, 384)
        if not curved or size > _LARGE:
            return Budget()
        if self._pushed_bins(state, x, data):
            return Budget(32, 96)
        return Budget(32, 32) if poor else Budget()

    def remarks(self, state: State, x: Floats) -> tuple[str, ...]:
        bins = self._pushed_bins(state, x, self.counts)
        remarks = (f"The fit drives the total to zero in {self._bin_list(bins)}.",) if bins else ()
        memory = self._memory_at(state, x)
        yields = memory.cell_scale * memory.template
        return remarks + (
            self._negative_sample(x, yields) if yields.min() < -_NOTABLE_YIELD else ()
        )

    def _pushed_bins(self, state: State, x: Floats, data: Floats) -> list[int]:
        """The empty bins whose total the parameters have brought down to the wall at zero."""
        if data[: self.layout.bins].all():
            return []
        at_start = self.means(state, self.parameters.start[None])[0]
        walled = (at_start > 1e3 * LEAST_COUNT) & (self.layout.grid.bin_floor < 0)
        means = self._memory_at(state, x).expected[: self.layout.bins]
        return np.flatnonzero((means < LEAST_COUNT) & (means > 2 * TINY) & walled).tolist()

    def _negative_sample(self, x: Floats, yields: Floats) -> tuple[str, ...]:
        """Samples that are negative by design, or through a factor, are no surprise."""
        layout = self.layout
        yields = np.where(layout.grid.base.ravel() >= 0, yields, 0)
        cell, (first, _, size) = int(yields.argmin()), layout.extents.T
        sample = layout.blocks[np.argmax((first <= cell) & (cell < first + size))].sample
        by_factor = sample.formulas or any(x[self.parameters.index(f)] < 0 for f in sample.factors)
        if yields[cell] >= -_NOTABLE_YIELD or by_factor:
            return ()
        return (
            f"The variations turn sample {sample.name!r} negative ({yields[cell]:.2g} events) in "
            f"{self.bin_name(cell % layout.width)}, which the model allows.",
        )

    @cached_property
    def _has_loose_factors(self) -> bool:
        """Whether some yield has two factors that can move far. Their product is not convex."""
        grid, scalars = self.layout.grid, self.layout.scalars
        loose = ~(self.parameters.widths < _LOOSE) & ~self.parameters.fixed
        moving = set(np.flatnonzero(loose).tolist())
        reaches = map(self._graph.parameters_of, scalars.register.tolist())
        on_factor = np.array([len(moving.intersection(reach)) for reach in reaches], dtype=float)
        on_block = np.bincount(scalars.uses[:, 0], on_factor[scalars.uses[:, 1]], len(grid.blocks))
        cells, links = np.unique(grid.links[loose[grid.links[:, 2]], 0], return_counts=True)
        blocks = np.searchsorted(grid.blocks[:, 0], cells, "right") - 1
        return bool(on_block.max() > 1 or (on_block[blocks] + links > 1).any())

    def _memory_at(self, state: State, x: Floats) -> Intermediates:
        totals_each(state, self._own.record, owned(x)[None], np.empty((1, 0)))
        memory: Intermediates = self._own.record.memory
        return memory

    def _cell_yields(self, state: State, x: Floats) -> Floats:
        memory = self._memory_at(state, x)
        return _without_nudge(np.append(memory.cell_scale * memory.template, memory.expected))

    def _bin_list(self, bins: list[int]) -> str:
        more = f" and {len(bins) - 3} more bin(s)" if len(bins) > 3 else ""
        return "; ".join(map(self.bin_name, bins[:3])) + more

    def _check_support(self, pois: set[str]) -> tuple[str, ...]:
        """Refuse events that nothing can explain, and warn of those that only signal can."""
        layout = self.layout
        anything, background = np.zeros((2, layout.bins), dtype=bool)
        for _, first, _, sample in layout.blocks:
            filled = sample.nominal != 0
            if not filled.all():
                for shape in sample.shapes:
                    filled = filled | (shape.up != 0) | (shape.down != 0)
                filled = filled | bool(sample.floor)
            anything[first : first + len(filled)] |= filled
            if pois.isdisjoint(sample.factors):
                background[first : first + len(filled)] |= filled
        anything[layout.grid.pools[:, 1]] = True
        seen = self.counts > 0
        if unexplained := np.flatnonzero(seen & ~anything & (layout.grid.bin_floor <= 0)).tolist():
            raise InputError(
                f"{self._bin_list(unexplained)}: Events were observed, but every sample predicts "
                "zero. Merge the bin with a neighbour, or give it a background."
            )
        if signal_only := np.flatnonzero(seen & ~background).tolist():
            return (
                f"Events were observed over a background of exactly zero in "
                f"{self._bin_list(signal_only)}, so they alone rule out the absence of signal.",
            )
        return ()


def _without_nudge(values: Floats) -> Floats:
    return np.where(np.abs(values) < 2 * TINY, 0.0, values)
