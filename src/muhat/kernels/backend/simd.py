"""Eight floats that kernels treat as one number.

Real models have thousands of short loops, which LLVM does not vectorise. Written with `load`,
`store` and ordinary arithmetic on lanes, they use whatever vector registers the processor has.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

from muhat.core.arrays import Floats

LANES = 8
_VECTOR = ir.VectorType(ir.DoubleType(), LANES)


def padded(size: int) -> int:
    return -(-size // LANES) * LANES


def aligned(*shape: int) -> Floats:
    """Zeros that start on a cache line, so that no lanes straddle two."""
    size = math.prod(shape)
    memory = np.zeros(size + LANES)
    skip = -(memory.__array_interface__["data"][0] // 8) % LANES
    return memory[skip : skip + size].reshape(shape)


class _LanesType(types.Type):
    pass


_lanes = _LanesType("lanes")


@register_model(_LanesType)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, numba_type: Any) -> None:
        super().__init__(manager, numba_type, _VECTOR)


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.bitcast(builder.gep(data, [arguments[1]]), _VECTOR.as_pointer())


def _shuffled(builder: Any, vector: Any, order: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(ir.IntType(32), LANES), order)
    return builder.shuffle_vector(vector, vector, mask)


def _spread(builder: Any, value: Any) -> Any:
    if value.type == _VECTOR:
        return value
    first = builder.insert_element(ir.Constant(_VECTOR, None), value, ir.IntType(32)(0))
    return _shuffled(builder, first, [0] * LANES)


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    """The eight values from flat position `at`."""

    def generate(*call: Any) -> Any:
        return call[1].load(_address(*call), align=8)

    return _lanes(array, types.int64), generate


@intrinsic
def store(_: Any, array: Any, at: Any, value: Any) -> Any:
    def generate(*call: Any) -> None:
        call[1].store(call[3][2], _address(*call), align=8)

    return types.void(array, types.int64, _lanes), generate


@intrinsic
def spread(_: Any, value: Any) -> Any:
    """One value in every lane."""
    return _lanes(types.float64), lambda _, builder, __, arguments: _spread(builder, arguments[0])


@intrinsic
def total(_: Any, value: Any) -> Any:
    """The sum over lanes."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        vector = arguments[0]
        for distance in (4, 2, 1):
            partner = _shuffled(builder, vector, [lane ^ distance for lane in range(LANES)])
            vector = builder.fadd(vector, partner)
        return builder.extract_element(vector, ir.IntType(32)(0))

    return types.float64(_lanes), generate


def _define_arithmetic(function: Any, instruction: str) -> None:
    operands = [(_lanes, _lanes), (_lanes, types.float64), (types.float64, _lanes)]

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        left, right = (_spread(builder, argument) for argument in arguments)
        return getattr(builder, instruction)(left, right, flags=["contract"])

    type_callable(function)(lambda _: lambda a, b: _lanes if (a, b) in operands else None)
    for pair in operands:
        lower_builtin(function, *pair)(generate)


for _function, _instruction in {
    operator.add: "fadd",
    operator.iadd: "fadd",
    operator.sub: "fsub",
    operator.mul: "fmul",
    operator.truediv: "fdiv",
}.items():
    _define_arithmetic(_function, _instruction)
