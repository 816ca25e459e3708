"""Turn template channels into the kernel's flat arrays."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.core.parameters import Parameters
from muhat.kernels.backend.simd import LANES, aligned, padded
from muhat.kernels.constraints import Constraints
from muhat.kernels.formulas import Formulas
from muhat.kernels.templates.state import SCAN_POINTS, Grid, Intermediates, Scalars, Templates
from muhat.model.description import BinFactor, Channel, Sample
from muhat.model.formulas import FormulaGraph
from muhat.model.templates.effects import rate_entries, rate_knobs, shape_knobs
from muhat.model.templates.nonlinearity import bends

MAX_SHARED = 10_000
MAX_CELLS, MAX_MATRIX_ENTRIES = 30_000_000, 100_000_000


class Block(NamedTuple):
    """A sample, or one bin of a sample whose bins have a formula each."""

    row: int
    first_bin: int
    channel: Channel
    sample: Sample


def _table(rows: Iterable[Sequence[Any]], columns: int) -> Ints:
    return np.array(list(rows), dtype=np.int64).reshape(-1, columns)


def _split(sample: Sample) -> list[Sample]:
    """Each bin with its own formula becomes a sample of one bin."""

    def one_bin(b: int, formula: str) -> Sample:
        own = slice(b, b + 1)
        factors = []
        for name, bins, first in sample.bin_factors:
            if bins is None or b in bins:
                factors.append(
                    BinFactor(name, None, first + (b if bins is None else bins.index(b)))
                )
        return replace(
            sample,
            nominal=sample.nominal[own],
            errors=None if sample.errors is None else sample.errors[own],
            formulas=(*sample.formulas, formula),
            shapes=tuple(s._replace(down=s.down[own], up=s.up[own]) for s in sample.shapes),
            bin_factors=tuple(factors),
        )

    return [one_bin(*entry) for entry in enumerate(sample.bin_formulas)] or [sample]


def _placed(channels: Sequence[Channel], first_bins: Sequence[int]) -> list[Block]:
    """Give each sample a row of the grid. Namesakes share one, so that their tiles fill up."""
    usual: dict[str, int] = {}
    blocks = []
    for channel, first_bin in zip(channels, first_bins, strict=False):
        taken: dict[int, Sample] = {}
        homeless = []
        for sample in channel.samples:
            if sample.name in usual and usual[sample.name] not in taken:
                taken[usual[sample.name]] = sample
            else:
                homeless.append(sample)
        free_rows = (row for row in count() if row not in taken)
        for sample, row in zip(homeless, free_rows, strict=False):
            taken[row] = sample
            usual.setdefault(sample.name, row)
        for row, sample in taken.items():
            parts = enumerate(_split(sample), first_bin)
            blocks += [Block(row, first, channel, part) for first, part in parts]
    return sorted(blocks, key=lambda block: block[:2])


class Layout:
    """The arrays that threads share, and the means to make each thread's own."""

    def __init__(
        self, channels: Sequence[Channel], parameters: Parameters, graph: FormulaGraph, wide: Ints
    ) -> None:
        """`wide` are the parameters that also act outside the templates."""
        self.parameters, self._graph = parameters, graph
        self.first_bins = np.cumsum([0, *(len(c.observed) for c in channels)]).tolist()
        self.bins: int = self.first_bins[-1]
        self.width = padded(self.bins)
        self.blocks = _placed(channels, self.first_bins)
        require_room("bins times samples", (self.blocks[-1].row + 1) * self.width, MAX_CELLS)
        self.extents = _table(
            (
                (b.row * self.width + b.first_bin, b.first_bin, len(b.sample.nominal))
                for b in self.blocks
            ),
            3,
        )
        samples = [block.sample for block in self.blocks]
        # The first block of each sample.
        self.first_blocks = {
            (b.channel.name, b.sample.name): i for i, b in reversed([*enumerate(self.blocks)])
        }
        self.shapes = shape_knobs(samples, self.extents[:, 0], parameters)
        rates = rate_entries(samples, parameters)
        self.rates = rate_knobs(rates)
        self.scalars = self._scalars(samples)
        links, (pools, members, member_error) = self._links(), self._pools(channels)
        column = self._split_parameters(links, pools, wide)
        floors = [-np.inf if channel.floor is None else channel.floor for channel in channels]
        bin_floor = np.repeat(np.array(floors, dtype=float), np.diff(self.first_bins))
        self.grid = Grid(
            self.bins, self._base(), self.extents, *self._warps(samples),
            links, pools, members, member_error, bin_floor, column,
        )  # fmt: skip
        self.bends = bends(self.grid, self.shapes, rates, parameters)

    def _base(self) -> Floats:
        base = aligned(self.blocks[-1].row + 1, self.width)
        for row, first, _, sample in self.blocks:
            values = sample.nominal
            if sample.logarithmic:
                values = np.log(values, out=np.full(len(values), -np.inf), where=values > 0)
            base[row, first : first + len(values)] = values
        return base

    def _warps(self, samples: list[Sample]) -> tuple[Ints, Floats, Ints, Floats]:
        cells = (self.blocks[-1].row + 1) * self.width
        cell_warp, cell_floor = np.full(cells, -1), np.full(cells, -np.inf)
        warped: list[tuple[int, bool]] = []
        totals = []
        for block, (sample, (first, _, size)) in enumerate(
            zip(samples, self.extents.tolist(), strict=True)
        ):
            if (floors := sample.floors()) is not None:
                cell_floor[first : first + size] = floors
            if sample.logarithmic or sample.renormalised or floors is not None:
                cell_warp[first : first + size] = len(warped)
                warped.append((block, sample.logarithmic))
                totals.append(sample.nominal.sum() if sample.renormalised else 0.0)
        return _table(warped, 2), np.array(totals, dtype=float), cell_warp, cell_floor

    def _links(self) -> Ints:
        rows = []
        for (cell, first_bin, size), block in zip(self.extents.tolist(), self.blocks, strict=True):
            for name, bins, first in block.sample.bin_factors:
                start = self.parameters.slices[name].start + first
                chosen = range(size) if bins is None else bins
                rows += [(cell + b, first_bin + b, start + i) for i, b in enumerate(chosen)]
        return _table(sorted(rows), 3)

    def _pools(self, channels: Sequence[Channel]) -> tuple[Ints, Ints, Floats]:
        pools, errors = [], []
        members: list[tuple[int, int]] = []
        for channel, first_bin in zip(channels, self.first_bins, strict=False):
            for name, b, samples in channel.pools:
                first = len(members)
                for block in (self.first_blocks[channel.name, sample] for sample in samples):
                    block += b if self.blocks[block].sample.bin_formulas else 0
                    own, place = (
                        self.blocks[block].sample.errors,
                        first_bin + b - self.extents[block, 1],
                    )
                    if own is not None and own[place] > 0:
                        members.append((block, self.extents[block, 0] + place))
                        errors.append(own[place])
                pools.append((self.parameters.index(name), first_bin + b, first, len(members)))
        return _table(pools, 4), _table(members, 2), np.array(errors, dtype=float)

    def _scalars(self, samples: list[Sample]) -> Scalars:
        graph, uses = self._graph, []
        factors: dict[int, int] = {}
        for block, sample in enumerate(samples):
            registers = [
                *map(graph.parameter, sample.factors),
                *map(graph.formula, sample.formulas),
            ]
            uses += [(block, factors.setdefault(register, len(factors))) for register in registers]
        return Scalars(
            np.array(list(factors), dtype=np.int64), _table(uses, 2), graph.curved(factors)
        )

    def _split_parameters(self, links: Ints, pools: Ints, wide: Ints) -> Ints:
        """Find the local parameters, which act on one bin and in no other way."""
        size = len(self.parameters)
        parameter = np.concatenate([links[:, 2], pools[:, 0]])
        acted_on = np.concatenate([links[:, 1], pools[:, 1]])
        first, last = np.full(size, self.bins), np.full(size, -1)
        np.minimum.at(first, parameter, acted_on)
        np.maximum.at(last, parameter, acted_on)
        is_local = first == last
        wider = (
            self.shapes.parameter,
            self.rates.parameter,
            self._graph.reach(self.scalars.register),
        )
        self.acting = last >= 0
        self.acting[np.concatenate(wider)] = True
        is_local[np.concatenate([*wider, wide])] = False
        self.shared, local = np.flatnonzero(~is_local), np.flatnonzero(is_local)
        self.local = local[np.argsort(first[local], kind="stable")]
        self.local_bin = first[self.local]
        if len(self.shared) > MAX_SHARED:
            raise InputError(f"More than the limit of {MAX_SHARED} parameters act on several bins.")
        rows = max(size, self.width, len(self.blocks))
        require_room("bins, samples or parameters times shared ones", len(self.shared) * rows)
        crowd = np.bincount(self.local_bin, minlength=1).max()
        require_room("per-bin parameters times the most in one bin", len(local) * crowd)
        column = np.empty(size, dtype=np.int64)
        column[self.shared] = np.arange(len(self.shared))
        column[self.local] = -1 - np.arange(len(self.local))
        return column

    def only_scales(self, index: int) -> bool:
        """Whether a parameter acts only as a factor, once on any sample."""
        scalars, grid, graph = self.scalars, self.grid, self._graph
        own = [
            f for f, r in enumerate(scalars.register.tolist()) if index in graph.parameters_of(r)
        ]
        plain = all(graph.is_parameter(scalars.register[f]) for f in own)
        blocks = scalars.uses[np.isin(scalars.uses[:, 1], own), 0]
        elsewhere = (self.bends.interpolated, grid.links[:, 2], grid.pools[:, 0])
        alone = not any(index in parameters for parameters in elsewhere)
        return bool(plain and alone and len(set(blocks)) == len(blocks))

    def new_record(self, formulas: Formulas, constraints: Constraints) -> Templates:
        """For one thread, whose state has these."""
        size, factors = len(self.parameters), len(self.scalars.register)
        arrays: list[Any] = [
            *aligned(3, self.width),
            *aligned(5, self.grid.base.size),
            *aligned(3, padded(len(self.blocks))),
            aligned(len(self.rates.at) * LANES),
            *np.zeros((3, factors)),
            np.zeros(len(self.grid.pools)),
            np.zeros(len(self.shapes.parameter)),
            *np.zeros((2, size)),
            aligned(2, self.width),
            np.zeros(SCAN_POINTS),
            np.zeros(1, dtype=bool),
        ]
        memory = Intermediates(*arrays)
        memory.template_slope[:] = 1
        return Templates(
            self.grid,
            self.shapes,
            self.rates,
            self.scalars,
            formulas,
            constraints,
            self.bends,
            memory,
        )


def require_room(what: str, entries: int, most: int | None = None) -> None:
    if entries > (most := most or MAX_MATRIX_ENTRIES):
        raise InputError(f"The model's {what} exceed the limit of {most:,}.")
