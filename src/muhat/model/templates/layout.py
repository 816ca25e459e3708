"""Turn a description into the kernel's flat arrays."""

from collections.abc import Iterable, Sequence
from itertools import count
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.core.parameters import Parameters
from muhat.kernels.backend.simd import LANES, aligned, padded
from muhat.kernels.minimiser.metric import Metric, new_metric
from muhat.kernels.tape import OPERATIONS
from muhat.kernels.templates.state import SCAN_POINTS, BinnedState, Grid, Memory, Scalars
from muhat.model.constraints import ConstraintTerms
from muhat.model.description import Channel, Description, Sample
from muhat.model.tape import Recorder
from muhat.model.templates.effects import rate_entries, rate_knobs, shape_knobs
from muhat.model.templates.nonlinearity import bends

MAX_SHARED = 10_000
MAX_CELLS, MAX_MATRIX_ENTRIES = 30_000_000, 100_000_000


class Block(NamedTuple):
    row: int
    first_bin: int
    channel: Channel
    sample: Sample


def _table(rows: Iterable[Sequence[Any]], columns: int) -> Ints:
    return np.array(list(rows), dtype=np.int64).reshape(-1, columns)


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
        blocks += [Block(row, first_bin, channel, sample) for row, sample in taken.items()]
    return sorted(blocks, key=lambda block: block[:2])


class Layout:
    """The arrays that threads share, and the means to make each thread's own."""

    def __init__(self, description: Description, parameters: Parameters) -> None:
        channels = description.channels
        self.parameters = parameters
        self.first_bins = np.cumsum([0, *(len(c.observed) for c in channels)]).tolist()
        self.bins: int = self.first_bins[-1]
        self.width = padded(self.bins)
        self.blocks = _placed(channels, self.first_bins)
        _require_room("bins times samples", (self.blocks[-1].row + 1) * self.width, MAX_CELLS)
        self.extents = _table(
            (
                (b.row * self.width + b.first_bin, b.first_bin, len(b.sample.nominal))
                for b in self.blocks
            ),
            3,
        )
        samples = [block.sample for block in self.blocks]
        self.constraints = ConstraintTerms(parameters, description.correlations)
        # The places in a data set of the bins and the Poisson constraints.
        self.count_entries = np.append(np.arange(self.bins), self.bins + self.constraints.poisson)
        self.shapes = shape_knobs(samples, self.extents[:, 0], parameters)
        rates = rate_entries(samples, parameters)
        self.rates = rate_knobs(rates)
        self.scalars, self.mixed_curvatures = self._scalars(samples)
        links, (pools, members, member_error) = self._links(), self._pools(channels)
        column = self._split_parameters(links, pools)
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
        number = {(b.channel.name, b.sample.name): i for i, b in enumerate(self.blocks)}
        pools, errors = [], []
        members: list[tuple[int, int]] = []
        for channel, first_bin in zip(channels, self.first_bins, strict=False):
            for name, b, samples in channel.pools:
                first = len(members)
                for block in (number[channel.name, sample] for sample in samples):
                    sample_errors = self.blocks[block].sample.errors
                    if sample_errors is not None and sample_errors[b] > 0:
                        members.append((block, self.extents[block, 0] + b))
                        errors.append(sample_errors[b])
                pools.append((self.parameters.index(name), first_bin + b, first, len(members)))
        return _table(pools, 4), _table(members, 2), np.array(errors, dtype=float)

    def _scalars(self, samples: list[Sample]) -> tuple[Scalars, Ints]:
        """Also the table (factor, parameter, parameter, register) of mixed second derivatives."""
        recorder, index = Recorder(), self.parameters.index
        recorded = {
            text: recorder.formula(text, index)
            for text in dict.fromkeys(text for sample in samples for text in sample.formulas)
        }
        factors: dict[int, int] = {}
        uses = []
        for block, sample in enumerate(samples):
            registers = [recorder.parameter(index(name)) for name in sample.factors]
            registers += [recorded[text] for text in sample.formulas]
            uses += [(block, factors.setdefault(register, len(factors))) for register in registers]
        firsts = [recorder.derivatives(register) for register in factors]
        first_order_steps = len(recorder.steps)
        slopes, mixed = [], []
        for f, derivatives in enumerate(firsts):
            for p, register in derivatives.items():
                seconds = recorder.derivatives(register)
                slopes.append((f, p, register, seconds.pop(p, recorder.zero)))
                mixed += [(f, p, q, second) for q, second in seconds.items()]
        table = _table(slopes, 4)
        scalars = Scalars(
            recorder.tape(),
            first_order_steps,
            np.array(list(factors), dtype=np.int64),
            _table(uses, 2),
            table,
            np.searchsorted(table[:, 0], np.arange(len(factors) + 1)),
            np.unique(table[table[:, 3] != recorder.zero, 1]),
        )
        return scalars, _table(mixed, 4)

    def _split_parameters(self, links: Ints, pools: Ints) -> Ints:
        """Find the local parameters, which act on one bin and in no other way."""
        size = len(self.parameters)
        parameter = np.concatenate([links[:, 2], pools[:, 0]])
        acted_on = np.concatenate([links[:, 1], pools[:, 1]])
        first, last = np.full(size, self.bins), np.full(size, -1)
        np.minimum.at(first, parameter, acted_on)
        np.maximum.at(last, parameter, acted_on)
        is_local = first == last
        wider = (self.shapes.parameter, self.rates.parameter, self.scalars.slopes[:, 1])
        self.acting = last >= 0
        self.acting[np.concatenate(wider)] = True
        is_local[np.concatenate([*wider, self.constraints.correlated])] = False
        self.shared, local = np.flatnonzero(~is_local), np.flatnonzero(is_local)
        self.local = local[np.argsort(first[local], kind="stable")]
        self.local_bin = first[self.local]
        if len(self.shared) > MAX_SHARED:
            raise InputError(f"More than the limit of {MAX_SHARED} parameters act on several bins.")
        rows = max(size, self.width, len(self.blocks))
        _require_room("bins, samples or parameters times shared ones", len(self.shared) * rows)
        crowd = np.bincount(self.local_bin, minlength=1).max()
        _require_room("per-bin parameters times the most in one bin", len(local) * crowd)
        column = np.empty(size, dtype=np.int64)
        column[self.shared] = np.arange(len(self.shared))
        column[self.local] = -1 - np.arange(len(self.local))
        return column

    def only_scales(self, index: int) -> bool:
        """Whether a parameter is unconstrained, and acts only as a factor, once on any sample."""
        scalars, grid = self.scalars, self.grid
        own = scalars.slopes[scalars.slopes[:, 1] == index, 0]
        plain = (
            scalars.tape.steps[scalars.register[own], 0] == OPERATIONS.index("parameter")
        ).all()
        blocks = scalars.uses[np.isin(scalars.uses[:, 1], own), 0]
        elsewhere = (self.bends.interpolated, grid.links[:, 2], grid.pools[:, 0])
        alone = not any(index in parameters for parameters in elsewhere)
        unconstrained = not (self.constraints.below[index] or self.constraints.rate[index])
        return bool(plain and alone and unconstrained and len(set(blocks)) == len(blocks))

    def new_metric(self) -> tuple[Metric, int]:
        correlated = len(self.constraints.correlated)
        rows = self.width + padded(correlated) if correlated else self.bins
        return new_metric(self.shared, self.local, self.local_bin, rows), rows

    def new_state(self) -> BinnedState:
        size, factors = len(self.parameters), len(self.scalars.register)
        arrays: list[Any] = [
            *aligned(3, self.width),
            *aligned(5, self.grid.base.size),
            *aligned(3, padded(len(self.blocks))),
            aligned(len(self.rates.at) * LANES),
            *np.zeros((2, factors)),
            np.zeros(len(self.grid.pools)),
            np.zeros(len(self.shapes.parameter)),
            *np.zeros((2, size)),
            aligned(2, self.width),
            np.zeros(SCAN_POINTS),
            np.zeros(1, dtype=bool),
        ]
        memory = Memory(*arrays)
        memory.template_slope[:] = 1
        tape = self.scalars.tape._replace(registers=self.scalars.tape.registers.copy())
        constraints = self.constraints.for_kernel(self.grid.column)
        scalars = self.scalars._replace(tape=tape)
        return BinnedState(
            self.grid, self.shapes, self.rates, scalars, constraints, self.bends, memory
        )


def _require_room(what: str, entries: int, most: int | None = None) -> None:
    if entries > (most := most or MAX_MATRIX_ENTRIES):
        raise InputError(f"The model's {what} exceed the limit of {most:,}.")
