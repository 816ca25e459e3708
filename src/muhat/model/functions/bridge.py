"""Serve a kernel's calls from Python, and carry exceptions and Ctrl-C back out through it."""

import ctypes
from collections.abc import Callable, Iterator

import numpy as np

from muhat.core.arrays import Floats
from muhat.kernels.backend.calls import pending
from muhat.kernels.likelihood import CURVATURE, LAST_CURVATURE
from muhat.kernels.python import PythonChannel, python_nll
from muhat.model.channel import CompiledChannel, Variant, undefined


class Callback:
    """`line` works for as long as this object lives, on one thread at a time."""

    def __init__(self, answer: Callable[[], None]) -> None:
        server = self._serve(answer)
        next(server)
        self._function = ctypes.CFUNCTYPE(None)(server.__next__)
        self.line = np.array(
            [ctypes.cast(self._function, ctypes.c_void_p).value, 0], dtype=np.int64
        )

    def _serve(self, answer: Callable[[], None]) -> Iterator[None]:
        """A generator resumes inside its `try`. A function would meet Ctrl-C before it."""
        while True:
            try:
                while True:
                    yield
                    answer()
            except GeneratorExit:
                raise
            except BaseException as error:
                pending.error, self.line[1] = error, 1


class ChannelBridge:
    """For a channel whose own `evaluate` and `value` call a user's function."""

    def __init__(self, channel: CompiledChannel) -> None:
        size, self._channel = len(channel.inputs), channel
        self._last, self._address = undefined(size), (0, 0)
        self._data: Floats = np.zeros(0)
        self._callback = Callback(self._answer)
        self._record = PythonChannel(
            self._callback.line, np.zeros(3, np.int64), np.zeros(3), np.zeros(size),
            np.zeros(size), np.zeros((size, size)),
        )  # fmt: skip

    def variant(self) -> Variant:
        return Variant(python_nll, self._record, self)

    def _answer(self) -> None:
        record, channel = self._record, self._channel
        request, *address = record.question.tolist()
        if tuple(address) != self._address:
            memory = (ctypes.c_double * address[1]).from_address(address[0])
            self._address, self._data = tuple(address), np.frombuffer(memory)
            self._data.flags.writeable = False
        if channel.wanted_slopes == ():
            record.numbers[1:] = channel.value(record.inputs.copy(), self._data), 0.0
            record.slopes[:] = 0
            return
        with np.errstate(all="ignore"):
            if request != LAST_CURVATURE:
                self._last = found = channel.evaluate(record.inputs.copy(), self._data)
                record.numbers[1], record.slopes[:] = found.value, found.gradient
            if request >= CURVATURE:
                record.curvature[:] = self._last.curvature()
