"""Integrals of a density and of its slopes, over adaptive Gauss-Legendre panels.

The integrand is a program whose results are f and e, with the density f·exp(e), and then slopes in
units of exp(e). An integral gives the same results. So integrals nest, and one step serves for
normalisations, bins, conditional densities and convolutions.
"""

import math
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.calls import call_for_count
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, load, spread, store, total
from muhat.kernels.backend.simd_functions import NEGLIGIBLE, exp, larger
from muhat.kernels.parametric.fused import bin_of
from muhat.kernels.parametric.program import repeat_last

NODES = 2 * LANES  # in a panel
POSITIONS, WEIGHTS = np.polynomial.legendre.leggauss(NODES)
# Each row turns the values at the nodes into the coefficient of a Legendre polynomial.
TO_LEGENDRE = np.ascontiguousarray(
    (np.polynomial.legendre.legvander(POSITIONS, NODES - 1) * (np.arange(NODES) + 0.5)).T * WEIGHTS
)
MAX_SPLITS = 2000  # for one integral
# What all integrals of a channel share: the number of equal panels under a user's expression, the
# relative noise of a user's function, and whether that has been negative in this evaluation.
EVEN_PANELS, NOISE, NEGATIVE = range(3)
# A panel is (point, its two ends, side, anchor). Towards an infinite end the side is ±1, and its
# variable is y, with x = anchor ± scale·(eʸ − 1).
_POINT, _LOW, _HIGH, _SIDE, _ANCHOR = range(5)
_OUTWARDS = np.array([0.0, 1.0, 3.0, 8.0, 21.0, 24.0, 270.0, 300.0])
# For each point: ln of the largest mass seen in a panel, the splits, the error left unresolved.
_SCALE, _SPLITS, _UNRESOLVED = range(3)
_TOLERATED, _DIVERGENT = 1e-5, 1e-7


class Integrand(NamedTuple):
    """A program of one more variable than its caller has."""

    memory: Floats
    base: int
    run: int  # the addresses of the interpreter and of the program
    program: int
    variable: int
    imports: Ints  # (the caller's row, its own)
    results: Ints
    landmarks: Floats  # rising; between them it is smooth, and hides no peak
    moving: Ints  # the places of further landmarks
    span: Floats  # the finite part of the range, over which the equal panels lie
    is_written: bool  # by a user, and so with no known landmarks
    settings: Floats
    watched: Ints  # the cells that it depends on, if no row is among them,
    seen: Floats  # and their last values, so that an unchanged step is not repeated
    edges: Floats  # scratch


class Quadrature(Record):
    integrand: Integrand
    limits: Ints
    results: Ints
    tolerance: float
    batch: int  # the panels in a chunk
    queue: Floats  # a ring of the panels that wait,
    ends: Ints  # with the number that have left it and that have entered it
    tallies: Floats  # (3, point)
    references: Floats  # for each panel of a batch: its exponent, and its mass
    trail: Floats  # its first entry counts the ends of the panels that matter, which follow


@inner
def is_unchanged(integrand: Integrand) -> bool:
    """Whether the step's last results still hold. Otherwise it must finish with `remember`."""
    seen, same = integrand.seen, integrand.watched.size > 0
    for i in range(integrand.watched.size):
        same &= seen[i + 1] == integrand.memory[integrand.base + integrand.watched[i]]
    same &= seen[0] == integrand.settings[EVEN_PANELS]
    seen[0] = seen[0] if same else math.nan
    return same


@inner
def remember(integrand: Integrand) -> None:
    integrand.seen[0] = integrand.settings[EVEN_PANELS]
    for i in range(integrand.watched.size):
        integrand.seen[i + 1] = integrand.memory[integrand.base + integrand.watched[i]]


@inner
def value_at(integrand: Integrand, place: int, point: int) -> float:
    return integrand.memory[integrand.base + place + (point if place >= 0 else 0)]


@inner
def _insert(edges: Floats, count: int, x: float, low: float, high: float) -> int:
    if not low < x < high:
        return count
    place = count
    while place > 0 and edges[place - 1] > x:
        place -= 1
    if place > 0 and edges[place - 1] == x:
        return count
    for i in range(count, place, -1):
        edges[i] = edges[i - 1]
    edges[place] = x
    return count + 1


@inner
def first_edges(integrand: Integrand, point: int, low: float, high: float) -> int:
    """Put the finite limits and the landmarks between them into `edges`; return how many."""
    edges, fixed, span = integrand.edges, integrand.landmarks, integrand.span
    count = _insert(edges, 0, low, -math.inf, math.inf)
    for i in range(bin_of(fixed, low) if fixed.size > 1 else 0, fixed.size):
        if fixed[i] >= high:
            break
        count = _insert(edges, count, fixed[i], low, high)
    if integrand.is_written:
        panels = int(integrand.settings[EVEN_PANELS])
        step = (span[1] - span[0]) / panels
        first = int(min(max((low - span[0]) / step, 0.0), panels))
        for k in range(first, int(min(max((high - span[0]) / step, 0.0), panels)) + 1):
            count = _insert(edges, count, span[0] + k * step, low, high)
    for place in integrand.moving:
        count = _insert(edges, count, value_at(integrand, place, point), low, high)
    count = _insert(edges, count, high, -math.inf, math.inf)
    return count if count else _insert(edges, 0, span[0], low, high)


@inner
def _enqueue(
    work: Quadrature, point: float, low: float, high: float, side: float, anchor: float
) -> None:
    panel = work.queue[work.ends[1] % work.queue.shape[0]]
    panel[_POINT], panel[_LOW], panel[_HIGH], panel[_SIDE] = point, low, high, side
    panel[_ANCHOR] = anchor
    work.ends[1] += 1


@inner
def _last_step_outwards(work: Quadrature) -> int:
    """A user's expression may overflow where a built-in shape does not."""
    return _OUTWARDS.size - (3 if work.integrand.is_written else 1)


@inner
def _begin(work: Quadrature, point: int) -> None:
    integrand, edges = work.integrand, work.integrand.edges
    low, high = (
        value_at(integrand, work.limits[0], point),
        value_at(integrand, work.limits[1], point),
    )
    for k in range(work.results.size):
        integrand.memory[integrand.base + work.results[k] + point] = 0.0
    integrand.memory[integrand.base + work.results[1] + point] = -1e300
    work.tallies[_SCALE, point], work.tallies[_SPLITS, point] = -math.inf, 0.0
    work.tallies[_UNRESOLVED, point] = 0.0 if low < high or low >= high else math.nan
    if not low < high:
        return
    count = first_edges(integrand, point, low, high)
    for i in range(count - 1):
        _enqueue(work, point, edges[i], edges[i + 1], 0.0, 0.0)
    for k in range(_last_step_outwards(work)):
        if low == -math.inf:
            _enqueue(work, point, _OUTWARDS[k], _OUTWARDS[k + 1], -1.0, edges[0])
        if high == math.inf:
            _enqueue(work, point, _OUTWARDS[k], _OUTWARDS[k + 1], 1.0, edges[count - 1])


@inner
def _position(work: Quadrature, panel: Floats, y: float) -> float:
    scale = work.integrand.span[1] - work.integrand.span[0]
    return panel[_ANCHOR] + panel[_SIDE] * scale * math.expm1(y) if panel[_SIDE] else y


@inner
def _place_nodes(work: Quadrature, panel: Floats, first: int) -> None:
    integrand, middle, half = (
        work.integrand,
        (panel[_LOW] + panel[_HIGH]) / 2,
        (panel[_HIGH] - panel[_LOW]) / 2,
    )
    memory, start = integrand.memory, integrand.base + first
    for at in range(0, NODES, LANES):
        store(memory, start + integrand.variable + at, middle + half * load(POSITIONS, at))
        for i in range(integrand.imports.shape[0]):
            value = value_at(integrand, integrand.imports[i, 0], int(panel[_POINT]))
            store(memory, start + integrand.imports[i, 1] + at, spread(value))
    for i in range(
        start + integrand.variable, start + integrand.variable + NODES if panel[_SIDE] else 0
    ):
        memory[i] = _position(work, panel, memory[i])


@inner
def highest(memory: Floats, first: int) -> float:
    """Of a panel's values."""
    top = memory[first]
    for i in range(first + 1, first + NODES):
        top = max(top, memory[i])
    return top


@inner
def project(memory: Floats, first: int, order: int) -> float:
    """The coefficient of a Legendre polynomial in a panel's values."""
    lanes = load(memory, first) * load(TO_LEGENDRE, order * NODES)
    lanes += load(memory, first + LANES) * load(TO_LEGENDRE, order * NODES + LANES)
    coefficient: float = total(lanes)
    return coefficient


@inner
def roughness(memory: Floats, first: int) -> float:
    """The two highest coefficients, which bound the error even at a kink."""
    return abs(project(memory, first, NODES - 1)) + abs(project(memory, first, NODES - 2))


@inner
def _weigh(work: Quadrature, panel: Floats, number: int) -> None:
    """Scale the panel's results to one exponent, and note its mass."""
    integrand, half = work.integrand, (panel[_HIGH] - panel[_LOW]) / 2
    memory, start = integrand.memory, integrand.base + number * NODES
    powers, length = start + integrand.results[1], 2 * half
    if panel[_SIDE]:
        length *= integrand.span[1] - integrand.span[0]
        for at in range(0, NODES, LANES):
            y = panel[_LOW] + half + half * load(POSITIONS, at)
            store(memory, powers + at, load(memory, powers + at) + y)
    top, sizes = highest(memory, powers), spread(0.0)
    for at in range(0, NODES, LANES):
        shares = exp(load(memory, powers + at) - top, NEGLIGIBLE) * length
        for k in range(integrand.results.size):
            if k != 1:
                row = start + integrand.results[k] + at
                store(memory, row, load(memory, row) * shares)
        values = load(memory, start + integrand.results[0] + at)
        sizes += larger(values, 0.0 - values) * load(WEIGHTS, at)
    mass, point = 0.5 * total(sizes), int(panel[_POINT])
    work.references[number, 0], work.references[number, 1] = top, mass
    if mass > 0:
        work.tallies[_SCALE, point] = max(work.tallies[_SCALE, point], top + math.log(mass))


@inner
def _accept(work: Quadrature, point: int, number: int) -> None:
    integrand, top = work.integrand, work.references[number, 0]
    memory, first = integrand.memory, integrand.base + point
    reference = memory[first + work.results[1]]
    smaller = math.exp(-abs(top - reference)) if top != reference else 1.0
    old, new = (smaller, 1.0) if top > reference else (1.0, smaller)
    for k in range(work.results.size):
        part = project(memory, integrand.base + number * NODES + integrand.results[k], 0)
        memory[first + work.results[k]] = memory[first + work.results[k]] * old + part * new
    memory[first + work.results[1]] = max(top, reference)


@inner
def _judge(work: Quadrature, panel: Floats, number: int) -> None:
    """Halve the panel if the integrand is rough on it. Otherwise add it to its integral."""
    integrand, tallies, point = work.integrand, work.tallies, int(panel[_POINT])
    low, high, mass = panel[_LOW], panel[_HIGH], work.references[number, 1]
    if mass == 0:
        return
    share = math.exp(work.references[number, 0] - tallies[_SCALE, point])
    error = share * roughness(
        integrand.memory, integrand.base + number * NODES + integrand.results[0]
    )
    if error > max(work.tolerance, 10 * integrand.settings[NOISE]):
        room = work.ends[1] - work.ends[0] < work.queue.shape[0] // 2
        if room and tallies[_SPLITS, point] < MAX_SPLITS and high - low > 1e-14 * abs(high):
            tallies[_SPLITS, point] += 1
            _enqueue(work, point, low, (low + high) / 2, panel[_SIDE], panel[_ANCHOR])
            _enqueue(work, point, (low + high) / 2, high, panel[_SIDE], panel[_ANCHOR])
            return
        tallies[_UNRESOLVED, point] += error
    outermost = panel[_SIDE] != 0 and low >= _OUTWARDS[_last_step_outwards(work) - 1]
    if outermost and share * mass > _DIVERGENT:
        tallies[_UNRESOLVED, point] = math.inf
    _accept(work, point, number)
    if share * mass > 1e-16 and work.trail[0] + 2 < work.trail.size:
        used = int(work.trail[0])
        work.trail[used + 1] = _position(work, panel, low)
        work.trail[used + 2], work.trail[0] = _position(work, panel, high), used + 2


@inner
def _run_batch(work: Quadrature) -> None:
    first, ring = work.ends[0], work.queue.shape[0]
    count = min(work.ends[1] - first, work.batch)
    for number in range(count):
        _place_nodes(work, work.queue[(first + number) % ring], number * NODES)
    call_for_count(work.integrand.run, work.integrand.program, (count * NODES,))
    for number in range(count):
        _weigh(work, work.queue[(first + number) % ring], number)
    for number in range(count):
        _judge(work, work.queue[(first + number) % ring], number)
    work.ends[0] += count


@kernel
def integrate(work: Quadrature, count: int) -> int:
    """For each of the caller's points. The integral is NaN where it diverges."""
    integrand = work.integrand
    if is_unchanged(integrand):
        return 0
    work.ends[0], work.ends[1], work.trail[0] = 0, 0, 0.0
    for point in range(count):
        _begin(work, point)
        while work.ends[1] - work.ends[0] >= (work.batch if point + 1 < count else 1):
            _run_batch(work)
    for point in range(count):
        if not work.tallies[_UNRESOLVED, point] < _TOLERATED + 1e3 * integrand.settings[NOISE]:
            integrand.memory[integrand.base + work.results[0] + point] = math.nan
    for place in work.results:
        repeat_last(integrand.memory[integrand.base + place :], count)
    remember(integrand)
    return 0
