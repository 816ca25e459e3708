"""The binned model."""

import math
from bisect import bisect_right
from functools import cached_property, partial
from typing import Any

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.hessian import Hessian
from muhat.core.model import Budget, Cells
from muhat.core.parameters import Parameters, Values
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.templates import (
    jacobian,  # noqa: F401 (they register)
    likelihood,
    suspects,  # noqa: F401 (they register)
)
from muhat.kernels.templates.batches import along_signal, totals_each
from muhat.kernels.templates.state import TINY, BinnedState, Memory
from muhat.model.compiled import CompiledModel, owned
from muhat.model.constraints import poisson_constant
from muhat.model.description import Description
from muhat.model.templates.hessian import HessianAssembler
from muhat.model.templates.layout import Layout
from muhat.model.validate import validate

# An Asimov count below this is a fit on the wall ν = 0, and is taken as zero.
_LEAST_COUNT = 1e-6
_MAX_REDRAWS = 200
_SMALL, _MEDIUM, _LARGE = 45, 100, 1000  # numbers of parameters
_NOTABLE_YIELD = 1.0
_LOOSE = 0.25  # the width of a factor's constraint


class BinnedModel(CompiledModel):
    """Poisson counts in the bins of several channels, times the parameters' constraints."""

    def __init__(self, description: Description) -> None:
        super().__init__()
        validate(description)
        self.description = description
        self.parameters = Parameters(description.parameters)
        self.pois = description.pois
        self._affected: dict[int, bool] = {}
        self.layout = Layout(description, self.parameters)
        counts = [channel.observed for channel in description.channels]
        self.data = np.concatenate([*counts, self.layout.constraints.observed], dtype=float)
        self.warnings = description.warnings + self._check_support()

    def __reduce__(self) -> tuple[Any, ...]:
        return BinnedModel, (self.description,)

    def __repr__(self) -> str:
        return (
            f"BinnedModel({len(self.description.channels)} channels, {self.layout.bins} bins, "
            f"{len(self.parameters)} parameters, pois={self.pois})"
        )

    def physical(self) -> "BinnedModel":
        saved = self.description
        if all(s.non_negative is not None for channel in saved.channels for s in channel.samples):
            return self
        from muhat.model.conventions import floored_samples, with_floors

        floored = with_floors(saved)
        return self if floored_samples(floored) == floored_samples(saved) else BinnedModel(floored)

    def expected(self, values: Values | None = None) -> dict[str, Floats]:
        """The mean count in each bin, by channel."""
        means = self.means(self.parameters.vector(values))
        parts = np.split(means, self.layout.first_bins[1:-1])
        return {c.name: part for c, part in zip(self.description.channels, parts, strict=True)}

    def yields(self, values: Values | None = None) -> dict[str, dict[str, Floats]]:
        """Each sample's yields, by channel. Pooled simulation errors belong to no sample."""
        memory = self._memory_at(self.parameters.vector(values))
        cells = _without_nudge(memory.cell_scale * memory.template)
        found = {
            (block.channel.name, block.sample.name): cells[first : first + size]
            for block, (first, _, size) in zip(self.layout.blocks, self.layout.extents, strict=True)
        }
        channels = self.description.channels
        return {c.name: {s.name: found[c.name, s.name] for s in c.samples} for c in channels}

    def means(self, x: Floats) -> Floats:
        """The mean count in every bin."""
        means: Floats = self.means_each(x[None])[0]
        return means

    def means_each(self, points: Floats) -> Floats:
        totals = np.empty((len(points), self.layout.bins))
        totals_each(self.state(), owned(points), totals)
        totals[(totals < 2 * TINY) & (totals > -likelihood.ROUNDING)] = 0
        return np.maximum(totals, self.layout.grid.bin_floor)

    def bin_means(self, points: Floats) -> Floats:
        return self.means_each(points)

    def bin_name(self, index: int) -> str:
        channel = bisect_right(self.layout.first_bins, index) - 1
        name = self.description.channels[channel].name
        return f"channel {name!r}, bin {index - self.layout.first_bins[channel]}"

    def impossible(self, x: Floats, data: Floats) -> bool:
        return bool(((self.means(x) == 0) & (data[: self.layout.bins] > 0)).any())

    def constant(self, data: Floats) -> float:
        if data is self.data:
            return self._observed_constant
        bins = self.layout.bins
        return poisson_constant(data[:bins]) + self.layout.constraints.constant(data[bins:])

    def hessian(self, x: Floats, data: Floats) -> Hessian:
        if not hasattr(self._per_thread, "assembler"):
            self._per_thread.assembler = HessianAssembler(self.layout)
        assembler: HessianAssembler = self._per_thread.assembler
        state, descent, _ = self.workspace()
        return assembler.at(state, descent.metric, owned(x), owned(data))

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        if not self.layout.only_scales(index):
            return super().along(points, data, index, positions)
        totals, variances = (
            np.zeros((3, self.layout.bins)),
            np.zeros((2, len(self.layout.grid.pools))),
        )
        values = np.empty((len(points), len(positions)))
        along_signal(
            self.state(), owned(data), np.array(points), index, positions, totals, variances, values
        )
        return values

    def asimov(self, x: Floats) -> Floats:
        data = np.concatenate([self.means(x), self.layout.constraints.expected(x)])
        counts = self.layout.count_entries
        data[counts[data[counts] < _LEAST_COUNT]] = 0
        return data

    def cells(self, points: Floats) -> Cells:
        is_count = np.zeros(len(self.data), dtype=bool)
        is_count[self.layout.count_entries] = True
        return Cells(is_count, self.asimov, np.asarray, partial(self.draw, auxiliary=True))

    def only_scales(self, index: int) -> bool:
        return self.layout.only_scales(index)

    def may_be_curved(self) -> Flags:
        curved = np.zeros(len(self.parameters), dtype=bool)
        curved[self.layout.scalars.curved] = True
        return curved

    def draw(self, points: Floats, generator: np.random.Generator, *, auxiliary: bool) -> Floats:
        same = (points == points[0]).all()
        means = self.means_each(points[:1] if same else points)
        datasets = np.tile(self.data, (len(points), 1))
        bins = self.layout.bins
        datasets[:, :bins] = generator.poisson(np.maximum(means, 0), (len(points), bins))
        if auxiliary:
            datasets[:, bins:] = self.layout.constraints.draw(points, generator)
        return datasets

    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        """The priors are cut where a bin's total would be negative."""
        kept, parameters = np.empty((0, len(x))), self.parameters
        for _ in range(_MAX_REDRAWS):
            points = self.layout.constraints.draw_priors(x, free, count, generator)
            inside = (points == x) | ((points >= parameters.lower) & (points <= parameters.upper))
            allowed = inside.all(axis=1) & (self.means_each(points) >= 0).all(axis=1)
            if len(kept := np.concatenate([kept, points[allowed]])) >= count:
                return kept[:count]
        raise InferenceError(
            "Nearly every draw from the nuisance priors predicts a negative total."
        )

    def affected_by(self, index: int) -> bool:
        if index not in self._affected:
            self._affected[index] = self._changes_with(index)
        return self._affected[index]

    def _changes_with(self, index: int) -> bool:
        if not self.layout.acting[index]:
            return False
        # Away from the start values, which may sit at a zero of some other factor.
        x = self.parameters.start + 0.1 * (self.parameters.start == 0)
        before = self._cell_yields(x)
        x[index] += 0.37 * max(abs(x[index]), 1)
        return not np.array_equal(before, self._cell_yields(x), equal_nan=True)

    def restart_budget(self, x: Floats, data: Floats, value: float, doubtful: bool) -> Budget:
        """A small model's are cheap. Hard pulls, of a poor fit or a wall, make other minima."""
        poor = 2 * value > max(self.layout.bins + 5 * math.sqrt(2 * self.layout.bins), 25)
        size, curved = len(self.parameters), self.layout.bends.interpolated.size > 0
        if poor and size <= _MEDIUM:
            return Budget(96, 384)
        if size <= _SMALL and (self._has_loose_factors or (curved and doubtful)):
            return Budget(64, 384)
        if not curved or size > _LARGE:
            return Budget()
        if self._pushed_bins(x, data):
            return Budget(32, 96)
        return Budget(32, 32) if poor else Budget()

    def remarks(self, x: Floats) -> tuple[str, ...]:
        bins = self._pushed_bins(x, self.data)
        remarks = (f"The fit drives the total to zero in {self._bin_list(bins)}.",) if bins else ()
        memory = self._memory_at(x)
        yields = memory.cell_scale * memory.template
        return remarks + (
            self._negative_sample(x, yields) if yields.min() < -_NOTABLE_YIELD else ()
        )

    def _pushed_bins(self, x: Floats, data: Floats) -> list[int]:
        """The empty bins whose total the parameters have brought down to the wall at zero."""
        if data[: self.layout.bins].all():
            return []
        walled = (self._start_means > 1e3 * _LEAST_COUNT) & (self.layout.grid.bin_floor < 0)
        means = self._memory_at(x).expected[: self.layout.bins]
        return np.flatnonzero((means < _LEAST_COUNT) & (means > 2 * TINY) & walled).tolist()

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

    def new_state(self) -> BinnedState:
        return self.layout.new_state()

    def new_metric(self) -> tuple[Metric, int]:
        return self.layout.new_metric()

    @property
    def _counts(self) -> Floats:
        return self.data[: self.layout.bins]

    @cached_property
    def _observed_constant(self) -> float:
        return self.constant(self.data.copy())

    @cached_property
    def _has_loose_factors(self) -> bool:
        """Whether some yield has two factors that can move far. Their product is not convex."""
        grid, scalars = self.layout.grid, self.layout.scalars
        loose = ~(self.parameters.widths < _LOOSE) & ~self.parameters.fixed
        on_factor = np.bincount(
            scalars.slopes[:, 0], loose[scalars.slopes[:, 1]], len(scalars.register)
        )
        on_block = np.bincount(scalars.uses[:, 0], on_factor[scalars.uses[:, 1]], len(grid.blocks))
        cells, links = np.unique(grid.links[loose[grid.links[:, 2]], 0], return_counts=True)
        blocks = np.searchsorted(grid.blocks[:, 0], cells, "right") - 1
        return bool(on_block.max() > 1 or (on_block[blocks] + links > 1).any())

    @cached_property
    def _start_means(self) -> Floats:
        return self.means(self.parameters.start)

    def _memory_at(self, x: Floats) -> Memory:
        self.evaluate(x, self.data)
        memory: Memory = self.state().memory
        return memory

    def _cell_yields(self, x: Floats) -> Floats:
        memory = self._memory_at(x)
        return _without_nudge(np.append(memory.cell_scale * memory.template, memory.expected))

    def _bin_list(self, bins: list[int]) -> str:
        more = f" and {len(bins) - 3} more bin(s)" if len(bins) > 3 else ""
        return "; ".join(map(self.bin_name, bins[:3])) + more

    def _check_support(self) -> tuple[str, ...]:
        """Refuse events that nothing can explain, and warn of those that only signal can."""
        layout, pois = self.layout, set(self.pois)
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
        seen = self._counts > 0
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
