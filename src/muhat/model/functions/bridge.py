"""Serve a kernel's calls from Python, and carry exceptions and Ctrl-C back out through it."""

import ctypes
from collections.abc import Iterator
from typing import Protocol

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.model import Effort
from muhat.kernels.minimiser.search import MAX_PROBES, new_search
from muhat.kernels.parametric.callback import pending
from muhat.kernels.parametric.state import EVALUATE, LINEARISE, CallbackState, Frame
from muhat.kernels.primitives import Probes
from muhat.model.term import Evaluation, Term, undefined


class Terms(Protocol):
    terms: tuple[Term, ...]

    def split_body(self, body: Floats) -> Iterator[tuple[Term, Ints, Floats]]: ...

    def evaluate_terms(self, x: Floats, body: Floats, softness: float) -> Evaluation: ...


class Bridge:
    """`state` works for as long as this object lives, on one thread at a time."""

    def __init__(self, model: Terms, frame: Frame) -> None:
        size = len(frame.curvature)
        self._model, self._last = model, undefined(size)
        self._address, self._data = (0, 0), np.zeros(0)
        server = self._serve()
        next(server)
        self._function = ctypes.CFUNCTYPE(None)(server.__next__)
        address = ctypes.cast(self._function, ctypes.c_void_p).value or 0
        request = np.zeros(3, dtype=np.int64)
        x, gradient = np.zeros((2, size))
        search = new_search(size)
        rows = MAX_PROBES if any(term.has_rivals for term in model.terms) else 0
        points, held, single = search.probes
        probes = Probes(points[:rows], held[:rows], single[:rows])
        self.state = CallbackState(
            address, request, np.zeros(3), x, gradient, search.tried, probes, frame
        )

    def _serve(self) -> Iterator[None]:
        """A generator resumes inside its `try`. A function would meet Ctrl-C before it."""
        while True:
            try:
                while True:
                    yield
                    with np.errstate(all="ignore"):
                        self._answer()
            except GeneratorExit:
                raise
            except BaseException as error:
                pending.error, self.state.request[1] = error, 1

    def _answer(self) -> None:
        request = self.state.request
        if request[0] == EVALUATE:
            self._evaluate()
        elif request[0] == LINEARISE:
            self.state.frame.curvature[:] = self._last.curvature()
        else:
            request[2] = self._suggest(Effort(0.0, float(self.state.numbers[0]), int(request[2])))

    def _suggest(self, effort: Effort) -> int:
        """Gather the terms' probes, for as long as there is room."""
        state, count = self.state, 0
        for term, places, data in self._model.split_body(self._data):
            if not term.has_rivals:
                continue
            own = new_search(len(places)).probes
            found = term.suggest(state.x[places], data, state.skip[places], effort, own)
            rows, single = slice(count, min(count + found, MAX_PROBES)), own.single
            found, count = rows.stop - count, rows.stop
            state.probes.points[rows] = np.nan
            state.probes.points[rows, places] = own.points[:found]
            state.probes.held[rows] = own.held[:found]
            state.probes.single[rows] = np.where(single < 0, -1, places[single])[:found]
        return count

    def _evaluate(self) -> None:
        state = self.state
        if (address := tuple(state.frame.data.tolist())) != self._address:
            memory = (ctypes.c_double * address[1]).from_address(address[0])
            self._address, self._data = address, np.frombuffer(memory)
            self._data.flags.writeable = False
        self._last = found = self._model.evaluate_terms(
            state.x.copy(), self._data, float(state.numbers[0])
        )
        state.numbers[1], state.numbers[2], state.gradient[:] = (
            found.value,
            found.soft,
            found.gradient,
        )
