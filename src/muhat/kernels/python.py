"""The kernels that stand for a user's Python function, as a channel or as a step of a density."""

from muhat.core.arrays import Floats, Ints
from muhat.kernels.backend.calls import call_python
from muhat.kernels.backend.jit import kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.linear import copy


class PythonChannel(Record):
    line: Ints  # see call_python
    question: Ints  # the request, and the address and size of the data
    numbers: Floats  # the softness; then the value, and whether the softness mattered
    inputs: Floats
    slopes: Floats
    curvature: Floats


class PythonStep(Record):
    line: Ints
    count: Ints  # one number: the points in the chunk


@kernel
def python_nll(
    channel: PythonChannel,
    request: int,
    inputs: Floats,
    data: Floats,
    softness: float,
    slopes: Floats,
    curvature: Floats,
) -> tuple[float, bool]:
    channel.question[0], channel.numbers[0] = request, softness
    channel.question[1], channel.question[2] = data.ctypes.data, data.size
    copy(inputs, channel.inputs)
    call_python(channel.line)
    copy(channel.slopes, slopes)
    for i in range(inputs.size if request else 0):
        copy(channel.curvature[i], curvature[i])
    return channel.numbers[1], channel.numbers[2] != 0


@kernel
def python_step(step: PythonStep, count: int) -> int:
    step.count[0] = count
    call_python(step.line)
    return 0
