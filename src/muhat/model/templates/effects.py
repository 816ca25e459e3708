"""Pack rate and shape effects into the kernel's tiles."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.parameters import Parameters
from muhat.kernels.backend.simd import LANES, aligned
from muhat.kernels.templates import state
from muhat.kernels.templates.effects import RATE_COEFFICIENTS
from muhat.kernels.templates.state import Knobs
from muhat.model.description import HistoSys, NormSys, Sample

# (parameter, scheme, width, how many times it has already acted on the block)
Knob = tuple[int, int, float, int]

_SHAPE_SCHEMES = {
    "pyhf": state.SMOOTH,
    "combine": state.SMOOTH,
    "linear": state.LINEAR,
    "quadratic": state.QUADRATIC,
    "bridge": state.BRIDGE,
}
_RATE_SCHEMES = _SHAPE_SCHEMES | {"pyhf": state.POLYNOMIAL}
_LOG_NORMAL_WIDTH = 0.5

# The coefficients of α…α⁶ from the value and two derivatives of the factor at α = ±1, in the
# order of the even and odd parts of each.
_POLYNOMIAL = (
    np.array(
        [
            [0, 15, -7, 0, 0, 1],
            [24, 0, 0, -9, 1, 0],
            [0, -10, 10, 0, 0, -2],
            [-24, 0, 0, 14, -2, 0],
            [0, 3, -3, 0, 0, 1],
            [8, 0, 0, -5, 1, 0],
        ]
    )
    / 8
)


def packed(knobs: Sequence[Knob], knob: Ints, position: Ints, values: Sequence[Floats]) -> Knobs:
    """Tiles from entries that each have a knob, a cell or block, and some coefficients."""
    stride = int(position.max(initial=0)) // LANES + 1
    keys, tile = np.unique(knob * stride + position // LANES, return_inverse=True)
    table = aligned(len(keys), len(values), LANES)
    lane = position % LANES
    for row, column in enumerate(values):
        table[tile, row, lane] = column
    used, first_tile = np.unique(keys // stride, return_index=True)
    parameter, scheme, width, _ = np.array(knobs).reshape(-1, 4)[used].T
    tiles = np.append(first_tile, len(keys))
    at = keys % stride * LANES
    return Knobs(
        parameter.astype(np.int64), scheme.astype(np.int64), width.copy(), tiles, at, table
    )


class _KnobNumbers:
    def __init__(self) -> None:
        self.known: dict[Knob, int] = {}

    def of(self, effects: list[tuple[int, int, float]]) -> list[int]:
        """The knobs of one block's effects. A repeated effect gets a knob of its own."""
        repeats = [0] * len(effects)
        if len(set(effects)) < len(effects):
            seen: Counter[tuple[int, int, float]] = Counter()
            for i, effect in enumerate(effects):
                repeats[i] = seen[effect]
                seen[effect] += 1
        known = self.known
        return [
            known.setdefault((*e, n), len(known)) for e, n in zip(effects, repeats, strict=True)
        ]


def _shifts(sample: Sample, varied: Floats) -> Floats:
    if not sample.logarithmic:
        return varied - sample.nominal
    usable = (varied > 0) & (sample.nominal > 0)
    return np.log(np.divide(varied, sample.nominal, out=np.ones_like(varied), where=usable))


def _width(shape: HistoSys) -> float:
    smooth = _SHAPE_SCHEMES[shape.scheme] == state.SMOOTH
    return (shape.smooth if smooth else 1.0) / abs(shape.scale)


def shape_knobs(samples: Sequence[Sample], first_cells: Ints, parameters: Parameters) -> Knobs:
    numbers, slices = _KnobNumbers(), parameters.slices
    columns = [(np.zeros(0, dtype=np.int64),) * 2 + (np.zeros(0),) * 2]
    for sample, first in zip(samples, first_cells, strict=True):
        if not sample.shapes:
            continue
        down = _shifts(sample, np.array([shape.down for shape in sample.shapes], dtype=float))
        up = _shifts(sample, np.array([shape.up for shape in sample.shapes], dtype=float))
        effect, cell = np.nonzero((down != 0) | (up != 0))
        keys = [
            (slices[s.parameter].start, _SHAPE_SCHEMES[s.scheme], _width(s)) for s in sample.shapes
        ]
        scale = np.array([shape.scale for shape in sample.shapes])[effect]
        down, up = down[effect, cell], up[effect, cell]
        odd, even = scale * (up - down) / 2, np.abs(scale) * (up + down) / 2
        columns.append((np.array(numbers.of(keys))[effect], first + cell, odd, even))
    knob, position, *values = (np.concatenate(column) for column in zip(*columns, strict=True))
    del columns
    return packed(list(numbers.known), knob, position, values)


def _rate_coefficients(scheme: Ints, down: Floats, up: Floats) -> list[Floats]:
    table = np.zeros((RATE_COEFFICIENTS, len(scheme)))
    table[:2] = (up - down) / 2, (up + down) / 2 - 1
    smooth = scheme == state.SMOOTH
    table[:2, smooth] = np.log([up[smooth] / down[smooth], up[smooth] * down[smooth]]) / 2
    polynomial = scheme >= state.POLYNOMIAL
    down, up = down[polynomial], up[polynomial]
    slope_up, slope_down = np.log(up), -np.log(down)
    at_up = np.array([up - 1, up * slope_up, up * slope_up**2])
    at_down = np.array([down - 1, down * slope_down, down * slope_down**2])
    parts = np.stack([at_up + at_down, at_up - at_down], axis=1).reshape(6, -1) / 2
    table[:2, polynomial] = slope_up, slope_down
    table[2:, polynomial] = _POLYNOMIAL @ parts
    return list(table)


def needs_floor(sample: Sample, rate: NormSys) -> bool:
    """Whether pyhf's polynomial dips below zero between its ends, as for factors of 30 or more."""
    if rate.down + rate.up < 4 or rate.scheme != "pyhf" or not sample.non_negative:
        return False
    columns = (np.array([item]) for item in (state.POLYNOMIAL, float(rate.down), float(rate.up)))
    coefficients = np.append(1.0, _rate_coefficients(*columns)[2:])
    return bool(np.polyval(coefficients[::-1], np.linspace(-1, 1, 201)).min() < 0)


def _rate_scheme(sample: Sample, rate: NormSys) -> int:
    return state.FLOORED if needs_floor(sample, rate) else _RATE_SCHEMES[rate.scheme]


class RateEntries(NamedTuple):
    """The rates that have an effect, as columns."""

    knobs: list[Knob]
    knob: Ints
    parameter: Ints
    scheme: Ints
    block: Ints
    down: Floats
    up: Floats


def rate_entries(samples: Sequence[Sample], parameters: Parameters) -> RateEntries:
    numbers, slices = _KnobNumbers(), parameters.slices
    knobs: list[int] = []
    for sample in samples:
        knobs += numbers.of(
            [
                (slices[rate.parameter].start, _rate_scheme(sample, rate), _LOG_NORMAL_WIDTH)
                for rate in sample.rates
            ]
        )
    down = np.array([rate.down for sample in samples for rate in sample.rates], dtype=float)
    up = np.array([rate.up for sample in samples for rate in sample.rates], dtype=float)
    block = np.repeat(np.arange(len(samples)), [len(sample.rates) for sample in samples])
    acts = (down != 1) | (up != 1)
    knob, known = np.array(knobs, dtype=np.int64)[acts], list(numbers.known)
    parameter, scheme = np.array([key[:2] for key in known], dtype=np.int64).reshape(-1, 2)[knob].T
    return RateEntries(known, knob, parameter, scheme, block[acts], down[acts], up[acts])


def rate_knobs(rates: RateEntries) -> Knobs:
    coefficients = _rate_coefficients(rates.scheme, rates.down, rates.up)
    return packed(rates.knobs, rates.knob, rates.block, coefficients)


def entries(knobs: Knobs) -> tuple[Ints, Ints, Ints]:
    """The lanes that hold an effect, with the cell or block and the parameter of each."""
    lanes = np.flatnonzero(knobs.coefficients.any(axis=1))
    tile = lanes // LANES
    parameter = np.repeat(knobs.parameter, np.diff(knobs.tiles))
    return lanes, knobs.at[tile] + lanes % LANES, parameter[tile]
