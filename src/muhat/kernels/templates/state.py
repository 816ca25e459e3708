"""The template channels as flat arrays.

A *block* is one sample in one channel, and a *cell* one of its bins. Cells form a grid with a
column for each bin of the model and a row for each sample of a channel. A *knob* is a parameter
with one interpolation scheme. Its effects are stored in *tiles* of eight neighbouring cells or
blocks, and only tiles that are not all zero are kept.
"""

from typing import NamedTuple

from muhat.core.arrays import Flags, Floats, Ints
from muhat.kernels.backend.records import Record
from muhat.kernels.constraints import Constraints
from muhat.kernels.formulas import Formulas

# Interpolation schemes. SMOOTH is the polynomial of pyhf's and Combine's shapes. For a rate it
# acts on the logarithm, as Combine's lnN does, and POLYNOMIAL is pyhf's normsys. FLOORED is that
# polynomial kept positive, for the few rates that need it.
SMOOTH, LINEAR, QUADRATIC, BRIDGE, POLYNOMIAL, FLOORED = range(6)

# A factor of zero is replaced by NUDGE, so that it can be divided out of a product. TINY is
# added to every bin, so that an event over no background is a limit from above, not an error.
NUDGE, TINY = 1e-60, 1e-30

# The search for other minima scans each parameter over |α| ≤ 3.
SCAN_FIRST, SCAN_STEP, SCAN_POINTS = -3.0, 0.125, 49


class Knobs(NamedTuple):
    parameter: Ints
    scheme: Ints
    width: Floats  # of the smooth region
    tiles: Ints  # knob k has tiles[k]:tiles[k + 1]
    at: Ints  # each tile's first cell or block
    coefficients: Floats  # (tile, coefficient, lane): the odd and even parts, or the polynomial's


class Scalars(NamedTuple):
    """Factors that are a parameter or a formula."""

    register: Ints  # each one's, in the model's formulas
    uses: Ints  # (block, factor)
    curved: Ints  # the parameters in which some factor is not linear


class Grid(NamedTuple):
    bins: int
    base: Floats  # (row, bin): the nominal template, or its logarithm
    blocks: Ints  # (first cell, first bin, size)
    warped: Ints  # (block, whether logarithmic) for templates that are not just a sum
    warp_total: Floats  # the total to renormalise each to, or 0
    cell_warp: Ints  # each cell's row in those two, or −1
    cell_floor: Floats
    links: Ints  # (cell, bin, parameter) for per-bin factors, ordered by cell
    pools: Ints  # (parameter, bin, first member, last member + 1)
    members: Ints  # (block, cell)
    member_error: Floats
    bin_floor: Floats
    column: Ints  # a shared parameter's place in the metric, or -1 - a local one's


class Nonlinearity(NamedTuple):
    """How far each parameter's effects are from straight lines, which can make a second minimum."""

    weak: Knobs  # (up + down)/2 − 1 of the rates near 1
    strong: Ints  # (block, −1, curve) for other rates; (cell, bin, curve) for floors in reach
    strong_from: Ints  # parameter p has strong[strong_from[p]:strong_from[p + 1]]
    curves: Floats  # a rate's factor, or what a floor adds, at each point of the scan
    sharpest: Floats  # each curve's least and greatest second derivative
    growing: Ints  # the parameters of the rates on blocks that can grow manyfold
    growing_from: Ints  # block s has growing[growing_from[s]:growing_from[s + 1]]
    logarithms: Floats  # (ln down, ln up) of those rates
    spread: Floats  # for each such block, √Σ ln² of the larger factors; else 0
    interpolated: Ints  # the parameters that have rate or shape effects
    scheme: Ints  # for each parameter, the sharpest scheme among its effects
    width: Floats
    precision: Floats  # 1/σ² of its constraint


class Intermediates(NamedTuple):
    """What an evaluation leaves for the derivatives. A *weight* is the slope of −ln L."""

    observed: Floats  # the state's counts
    expected: Floats
    bin_weight: Floats  # with respect to the bin's total
    template: Floats
    template_slope: Floats  # with respect to the sum of shifts
    cell_scale: Floats  # all the factors on the cell
    cell_weight: Floats  # with respect to the sum of shifts
    lever: Floats  # the slope of the bin's total in the logarithm of the cell's scalar factor
    block_factor: Floats
    block_exponent: Floats
    block_weight: Floats  # with respect to the logarithm of the block's factor
    rate_slope: Floats  # (tile, lane): f′/f
    scalar_moved: Floats  # scratch
    scalar_value: Floats
    scalar_weight: Floats  # with respect to the value
    pool_width: Floats
    shape_bend: Floats  # for each shape knob, the weight of its even part
    bend: Floats  # scratch for each parameter
    curvature: Floats  # for each parameter, Σ bin_weight · ∂²ν/∂θ² of single effects
    along: Floats  # scratch, (2, bin)
    scan: Floats  # scratch for each point of the scan
    renormalised: Flags  # one: whether any template's total had to be restored


class Templates(Record):
    grid: Grid
    shapes: Knobs
    rates: Knobs
    scalars: Scalars
    formulas: Formulas  # this and the constraints are the state's
    constraints: Constraints
    bends: Nonlinearity
    memory: Intermediates
