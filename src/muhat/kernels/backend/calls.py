"""Calls to code whose address is data.

The likelihood reaches each kind of channel this way. So the descent and the sampler are compiled
once for all models, and the code for a kind of channel only when some model has one.
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from muhat.kernels.backend.jit import inner

_addresses: dict[tuple[Any, Any], int] = {}
# What stopped this thread's last call to Python, as `error`.
pending = threading.local()


def address_of(function: Callable[..., Any], record: Any, *examples: Any) -> int:
    """Of a kernel's machine code, for this record and further arguments like the examples."""
    kernel: Any = function
    if (key := (kernel, record._numba_type_)) not in _addresses:
        kernel.compile(signature := tuple(map(numba.typeof, (record, *examples))))
        compiled = kernel.overloads[signature]
        _addresses[key] = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    return _addresses[key]


def _caller(result: Any) -> Any:
    """call(address, the record's address, (further arguments)).

    Nothing checks their types against the examples that gave the address. A NamedTuple that is
    read from a record is not of the type of one that Python passes.
    """

    @intrinsic
    def call(_: Any, address: Any, record: Any, arguments: Any) -> Any:
        kinds = [types.voidptr, *arguments]

        def generate(context: Any, builder: Any, _: Any, values: Any) -> Any:
            convention = context.call_conv
            kind = convention.get_function_type(result, kinds)
            function = builder.inttoptr(values[0], kind.as_pointer())
            given = [builder.inttoptr(values[1], cgutils.voidptr_t)]
            given += cgutils.unpack_tuple(builder, values[2])
            status, value = convention.call_function(builder, function, result, kinds, given)
            with cgutils.if_unlikely(builder, status.is_error):
                convention.return_status_propagate(builder, status)
            return value

        return result(types.int64, types.int64, arguments), generate

    return call


call_for_count = _caller(types.int64)
call_for_value = _caller(types.Tuple([types.float64, types.boolean]))


class PythonStopped(Exception):
    """Kernels can raise only a fixed class. Creating this one raises the real exception."""

    def __init__(self, *_: object) -> None:
        raise vars(pending).pop("error")


@intrinsic
def _call_c(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.void(types.int64), generate


@inner
def call_python(line: Any) -> None:
    """`line` holds the address of a C function without arguments, and whether that failed."""
    line[1] = 0
    _call_c(line[0])
    if line[1]:
        raise PythonStopped


@intrinsic
def floats_at(_: Any, address: Any, size: Any) -> Any:
    """An array over memory that is already there."""
    kind = types.float64[::1]

    def generate(context: Any, builder: Any, __: Any, arguments: Any) -> Any:
        array, step = context.make_array(kind)(context, builder), arguments[1].type(8)
        data = builder.inttoptr(arguments[0], array.data.type)
        context.populate_array(
            array, data=data, shape=[arguments[1]], strides=[step], itemsize=step, meminfo=None
        )
        return array._getvalue()

    return kind(types.int64, types.int64), generate
