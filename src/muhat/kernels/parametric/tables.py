"""A dear function of one observable, such as a convolution, as polynomials on adaptive panels.

The table is made once an evaluation. Where the function is positive its logarithm is tabulated,
which keeps far tails accurate.
"""

import math

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.calls import call_for_count
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.backend.simd import LANES, load, spread, store
from muhat.kernels.parametric import quadrature
from muhat.kernels.parametric.fused import bin_of
from muhat.kernels.parametric.program import whole_lanes
from muhat.kernels.parametric.quadrature import NODES, POSITIONS, Integrand

MAX_PANELS = 1000
_TOLERANCE, _NARROWEST = 1e-8, 1e-12
# Turns the coefficients of Legendre polynomials into those of powers, highest first.
_TO_POWERS = np.array(
    [
        np.pad(np.polynomial.legendre.leg2poly(row), (0, NODES))[:NODES][::-1]
        for row in np.eye(NODES)
    ]
)


class PiecewiseTable(Record):
    integrand: Integrand
    limits: Floats
    version: int  # a cell that counts the tables made, for the steps that depend on this one
    edges: Floats
    used: Ints  # one number: the panels
    coefficients: Floats  # (panel, power, result)
    waiting: Floats  # the upper ends of the panels still to be made


class Lookup(Record):
    table: PiecewiseTable
    variable: int
    results: Ints
    scratch: Floats


@inner
def _evaluate(integrand: Integrand, low: float, high: float) -> float:
    """At a panel's nodes, with e or with f constant. Returns ln of the greatest size there."""
    memory, base, results = integrand.memory, integrand.base, integrand.results
    for at in range(0, NODES, LANES):
        nodes = (low + high) / 2 + (high - low) / 2 * load(POSITIONS, at)
        store(memory, base + integrand.variable + at, nodes)
    call_for_count(integrand.run, integrand.program, (NODES,))
    factors, powers = memory[base + results[0] :], memory[base + results[1] :]
    top, positive = -1e300, True
    for i in range(NODES):
        positive &= factors[i] > 0
        top = max(top, powers[i] + math.log(abs(factors[i]))) if factors[i] != 0 else top
    for i in range(NODES):
        unit = powers[i] + math.log(factors[i]) if positive else top
        scale = 1 / factors[i] if positive else math.exp(min(powers[i] - top, 700.0))
        for place in results:
            memory[base + place + i] *= scale
        powers[i] = unit
    return top


@inner
def _keep(table: PiecewiseTable, high: float) -> None:
    integrand, panel = table.integrand, table.coefficients[table.used[0]]
    for k in range(integrand.results.size):
        for power in range(NODES):
            panel[power, k] = 0.0
        for order in range(NODES):
            part = quadrature.project(
                integrand.memory, integrand.base + integrand.results[k], order
            )
            for power in range(NODES - 1 - order, NODES):
                panel[power, k] += part * _TO_POWERS[order, power]
    table.used[0] += 1
    table.edges[table.used[0]] = high


@kernel
def tabulate(table: PiecewiseTable, _: int) -> int:
    """Halve each panel until it is smooth. Far below the highest point so far, less will do."""
    integrand, low, high = table.integrand, table.limits[0], table.limits[1]
    if quadrature.is_unchanged(integrand):
        return 0
    memory, base, peak = integrand.memory, integrand.base, -math.inf
    waiting = quadrature.first_edges(integrand, 0, low, high) - 1
    for i in range(waiting):
        table.waiting[i] = integrand.edges[waiting - i]
    table.used[0], table.edges[0] = 0, low
    tolerance = max(_TOLERANCE, 100 * integrand.settings[quadrature.NOISE])
    while waiting:
        left, right = table.edges[table.used[0]], table.waiting[waiting - 1]
        top = _evaluate(integrand, left, right)
        peak = max(peak, top)
        error = quadrature.roughness(memory, base + integrand.results[0])
        error += quadrature.roughness(memory, base + integrand.results[1])
        allowed = tolerance * math.exp(min((peak - top) / 2, 20.0)) + 1e-13 * abs(top)
        room = table.used[0] + waiting < table.coefficients.shape[0]
        if error > allowed and room and right - left > _NARROWEST * (high - low):
            table.waiting[waiting] = (left + right) / 2
            waiting += 1
        else:
            _keep(table, right)
            waiting -= 1
    store(memory, base + table.version, load(memory, base + table.version) + 1.0)
    quadrature.remember(integrand)
    return 0


@kernel
def look_up(step: Lookup, count: int) -> int:
    """The lanes hold eight of a point's results."""
    table, results = step.table, step.results
    memory, base, edges = (
        table.integrand.memory,
        table.integrand.base,
        table.edges[: table.used[0] + 1],
    )
    width = table.coefficients.shape[2]
    for i in range(whole_lanes(count)):
        x = memory[base + step.variable + i]
        panel = bin_of(edges, x)
        t = (2 * x - edges[panel] - edges[panel + 1]) / (edges[panel + 1] - edges[panel])
        for first in range(0, width, LANES):
            odd, even, at = spread(0.0), spread(0.0), panel * NODES * width + first
            for power in range(0, NODES, 2):
                odd = odd * (t * t) + load(table.coefficients, at + power * width)
                even = even * (t * t) + load(table.coefficients, at + (power + 1) * width)
            store(step.scratch, first, odd * t + even)
        for k in range(results.size):
            memory[base + results[k] + i] = step.scratch[k]
    return 0
