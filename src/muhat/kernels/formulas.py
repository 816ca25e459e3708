"""The model's formulas: the nodes of the expression graph that depend on parameters alone.

Each node is a register. Its partial derivatives in its operands are registers too, so that any
derivative in the parameters is a sweep along the graph's edges.
"""

import math

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.linear import fill

OPERATIONS = (
    *("+", "-", "*", "/", "chain", "pow", "<", "<=", "where"),
    *("exp", "log", "sqrt", "sin", "cos", "atan", "tanh", "erf"),
)
ADD, SUBTRACT, MULTIPLY, DIVIDE, CHAIN, POWER, LESS, AT_MOST, WHERE = range(9)
EXP, LOG, SQRT, _SIN, _COS, _ATAN, _TANH, _ERF = range(9, len(OPERATIONS))


class Formulas(Record):
    leaves: Ints  # (register, parameter)
    steps: Ints  # (operation, register, three operands)
    first_order_steps: int  # the rest give second derivatives
    edges: Ints  # (register, operand, the partial derivative's register), by register
    pairs: Ints  # (register, operand, operand, the second partial derivative's), likewise
    slopes_from: Ints  # register r has the entries slopes_from[r]:slopes_from[r + 1] of these:
    parameter: Ints  # the parameters that it depends on, rising,
    first: Floats  # its derivative in each,
    second: Floats  # and its second derivative
    values: Floats  # numbers are already in place
    weights: Floats  # the slope of −ln L in each register
    scratch: Floats  # (2, parameter), left as zeros


@inner
def chain(a: float, b: float) -> float:
    return 0.0 if a == 0 else a * b


@inner
def apply(operation: int, a: float, b: float, c: float) -> float:
    if operation == MULTIPLY:
        return a * b
    if operation == ADD:
        return a + b
    if operation == SUBTRACT:
        return a - b
    if operation == DIVIDE:
        return a / b
    if operation == CHAIN:
        return chain(a, b)
    if operation == POWER:
        return math.pow(a, b)
    if operation == LESS:
        return 1.0 if a < b else 0.0
    if operation == AT_MOST:
        return 1.0 if a <= b else 0.0
    if operation == WHERE:
        return b if a != 0 else c
    if operation == EXP:
        return math.exp(a)
    if operation == LOG:
        return math.log(a)
    if operation == SQRT:
        return math.sqrt(a)
    if operation == _SIN:
        return math.sin(a)
    if operation == _COS:
        return math.cos(a)
    if operation == _ATAN:
        return math.atan(a)
    return math.tanh(a) if operation == _TANH else math.erf(a)


@inner
def _run_steps(steps: Ints, values: Floats) -> None:
    for i in range(steps.shape[0]):
        a, b, c = values[steps[i, 2]], values[steps[i, 3]], values[steps[i, 4]]
        values[steps[i, 1]] = apply(steps[i, 0], a, b, c)


@inner
def run_formulas(formulas: Formulas, x: Floats) -> None:
    """Find the values, and clear the weights."""
    for i in range(formulas.leaves.shape[0]):
        formulas.values[formulas.leaves[i, 0]] = x[formulas.leaves[i, 1]]
    _run_steps(formulas.steps[: formulas.first_order_steps], formulas.values)
    fill(formulas.weights, 0.0)


@inner
def add_formula_gradient(formulas: Formulas, gradient: Floats) -> None:
    """The reverse sweep, from the weights that the channels have put on their registers."""
    edges, weights = formulas.edges, formulas.weights
    for i in range(edges.shape[0] - 1, -1, -1):
        weights[edges[i, 1]] += chain(weights[edges[i, 0]], formulas.values[edges[i, 2]])
    for i in range(formulas.leaves.shape[0]):
        gradient[formulas.leaves[i, 1]] += weights[formulas.leaves[i, 0]]


@inner
def _add_common_slopes(formulas: Formulas, a: int, b: int, factor: float, sums: Floats) -> None:
    """sums += factor·a′·b′, for each parameter that both registers depend on."""
    j, last = formulas.slopes_from[b], formulas.slopes_from[b + 1]
    for i in range(formulas.slopes_from[a], formulas.slopes_from[a + 1]):
        while j < last and formulas.parameter[j] < formulas.parameter[i]:
            j += 1
        if j < last and formulas.parameter[j] == formulas.parameter[i]:
            sums[formulas.parameter[i]] += chain(formulas.first[i] * formulas.first[j], factor)


@inner
def find_slopes(formulas: Formulas) -> None:
    """The forward sweep: `first` and `second` at the last point. Those of leaves never change."""
    edges, pairs, values, start = (
        formulas.edges,
        formulas.pairs,
        formulas.values,
        formulas.slopes_from,
    )
    first, second, pair = formulas.scratch[0], formulas.scratch[1], 0
    _run_steps(formulas.steps[formulas.first_order_steps :], values)
    for i in range(edges.shape[0]):
        register, operand, partial = edges[i, 0], edges[i, 1], values[edges[i, 2]]
        for k in range(start[operand], start[operand + 1] if partial != 0 else 0):
            first[formulas.parameter[k]] += chain(formulas.first[k], partial)
            second[formulas.parameter[k]] += chain(formulas.second[k], partial)
        if i + 1 < edges.shape[0] and edges[i + 1, 0] == register:
            continue
        while pair < pairs.shape[0] and pairs[pair, 0] == register:
            factor = values[pairs[pair, 3]]
            _add_common_slopes(formulas, pairs[pair, 1], pairs[pair, 2], factor, second)
            pair += 1
        for k in range(start[register], start[register + 1]):
            p = formulas.parameter[k]
            formulas.first[k], formulas.second[k] = first[p], second[p]
            first[p] = second[p] = 0.0


@inner
def add_formula_hessian(formulas: Formulas, column: Ints, matrix: Floats) -> None:
    """Add Σ weight·∇²(register), after both sweeps. `column` places a parameter in the matrix."""
    pairs, start = formulas.pairs, formulas.slopes_from
    for i in range(pairs.shape[0]):
        factor = 0.5 * chain(formulas.weights[pairs[i, 0]], formulas.values[pairs[i, 3]])
        for j in range(start[pairs[i, 1]], start[pairs[i, 1] + 1] if factor != 0 else 0):
            for k in range(start[pairs[i, 2]], start[pairs[i, 2] + 1]):
                p, q = column[formulas.parameter[j]], column[formulas.parameter[k]]
                product = chain(formulas.first[j] * formulas.first[k], factor)
                matrix[p, q] += product
                matrix[q, p] += product


@kernel
def formulas_at(formulas: Formulas, points: Floats, registers: Ints, values: Floats) -> None:
    """The values of some registers at each point. Leaves the slopes at the last."""
    for row in range(points.shape[0]):
        run_formulas(formulas, points[row])
        for i in range(registers.size):
            values[row, i] = formulas.values[registers[i]]
    find_slopes(formulas)
