"""The primitives of a likelihood that Python computes.

They call a C function whose address is data, so one cached compilation serves every such model.
"""

import threading
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from muhat.core.arrays import Flags, Floats
from muhat.core.model import Effort
from muhat.kernels import primitives
from muhat.kernels.backend.jit import implements, inner, kernel
from muhat.kernels.linear import copy
from muhat.kernels.minimiser.descent import LAST_SOFTNESS
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.parametric.frame import constrained, fill_metric, take_data
from muhat.kernels.parametric.state import EVALUATE, LINEARISE, SUGGEST, CallbackState
from muhat.kernels.primitives import Probes, State

# What stopped this thread's last callback, as `error`.
pending = threading.local()


class CallbackStopped(Exception):
    """Kernels can raise only a fixed class. Creating this one raises the real exception."""

    def __init__(self, *_: object) -> None:
        raise vars(pending).pop("error")


@intrinsic
def _call(_: Any, address: Any) -> Any:
    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [])
        builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), [])

    return types.void(types.int64), generate


@inner
def _ask(state: CallbackState, request: int) -> None:
    state.request[0], state.request[1] = request, 0
    _call(state.function)
    if state.request[1]:
        raise CallbackStopped


@implements(primitives.use_data, CallbackState)
def _use_data(state: CallbackState, data: Floats) -> None:
    take_data(state.frame, data)


@implements(primitives.evaluate, CallbackState)
def _evaluate(
    state: CallbackState, x: Floats, gradient: Floats, softness: float
) -> tuple[float, bool]:
    copy(x, state.x)
    state.numbers[0] = softness
    _ask(state, EVALUATE)
    copy(state.gradient, gradient)
    return constrained(state.frame, x, state.numbers[1], gradient), state.numbers[2] != 0


@implements(primitives.linearise, CallbackState)
def _linearise(state: CallbackState, x: Floats, softness: float, metric: Metric) -> None:
    _ask(state, LINEARISE)
    fill_metric(state.frame, x, softness, metric)


@implements(primitives.suggest, CallbackState)
def _suggest(
    state: CallbackState, x: Floats, value: float, skip: Flags, effort: Effort, probes: Probes
) -> int:
    if state.probes.held.size == 0:
        return 0
    for p in range(x.size):
        state.x[p], state.skip[p] = x[p], skip[p]
    state.numbers[0], state.request[2] = effort.margin, effort.restarts
    _ask(state, SUGGEST)
    count: int = state.request[2]
    for k in range(count):
        probes.held[k], probes.single[k] = state.probes.held[k], state.probes.single[k]
        copy(state.probes.points[k], probes.points[k])
    return count


@kernel
def suggest_at(
    state: State,
    data: Floats,
    x: Floats,
    skip: Flags,
    effort: Effort,
    probes: Probes,
    scratch: Floats,
) -> int:
    """The probes of a compiled model that is one term of a joint one."""
    primitives.use_data(state, data)
    value, _ = primitives.evaluate(state, x, scratch, LAST_SOFTNESS)
    return primitives.suggest(state, x, value, skip, effort, probes)
