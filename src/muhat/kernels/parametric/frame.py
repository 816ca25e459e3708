"""What all models of terms share: the data set in use, the constraints and the metric."""

import math
from typing import Any

from numba import types
from numba.extending import intrinsic

from muhat.core.arrays import Floats
from muhat.kernels.backend.jit import inner
from muhat.kernels.constraints import add_constraints, linearise_constraints
from muhat.kernels.linear import fill
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.parametric.state import Frame

# A pivot below this share of its diagonal entry is rounding.
_DEPENDENT = 1e-13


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


@inner
def take_data(frame: Frame, data: Floats) -> None:
    """The events are not copied. They outlive the kernel's call, and each call names them anew."""
    size = frame.constraints.auxiliary.size
    for p in range(size):
        frame.constraints.auxiliary[p] = data[p]
    frame.data[0], frame.data[1] = data[size:].ctypes.data, data.size - size


@inner
def constrained(frame: Frame, x: Floats, value: float, gradient: Floats) -> float:
    """The whole −ln L and its gradient from the terms'."""
    value += add_constraints(frame.constraints, x, gradient)
    for p in range(x.size):
        gradient[p] *= frame.scale
        if not abs(gradient[p]) < math.inf:
            value = math.inf
    return value * frame.scale if abs(value) < math.inf else math.inf


@inner
def fill_metric(frame: Frame, x: Floats, softness: float, metric: Metric) -> None:
    """The metric's rows are the Cholesky factor of the terms' curvature."""
    root, curvature = metric.jacobian, frame.curvature
    fill(metric.weight, 1.0)
    fill(metric.diagonal, 0.0)
    for i in range(x.size):
        fill(root[i], 0.0)
        for j in range(i + 1):
            rest = curvature[i, j]
            for k in range(j):
                rest -= root[i, k] * root[j, k]
            if j < i:
                root[i, j] = rest / root[j, j] if root[j, j] > 0 else 0.0
            elif _DEPENDENT * curvature[i, i] < rest < math.inf:
                root[i, i] = math.sqrt(rest)
    linearise_constraints(frame.constraints, x, softness, metric)
    fill(metric.weight, frame.scale)
    for p in range(x.size):
        metric.diagonal[p] *= frame.scale
