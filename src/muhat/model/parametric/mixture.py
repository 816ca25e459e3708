"""A sum of built-in shapes, computed by the kernels."""

from collections.abc import Sequence

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.formula import names_in
from muhat.core.model import Effort
from muhat.core.parameters import Parameters
from muhat.kernels.minimiser.search import MAX_PROBES
from muhat.kernels.parametric import state as kinds
from muhat.kernels.parametric.mixture import densities_at, mixture_at, trace_panels
from muhat.kernels.parametric.mixture_model import peak_probes
from muhat.kernels.parametric.state import Frame, MixtureState, Peaks
from muhat.kernels.primitives import Probes
from muhat.model.compiled import owned
from muhat.model.functions.differences import hessian_from_gradients
from muhat.model.parametric.programs import Extent, Program, integers, shared_program
from muhat.model.parametric.samples import DRIVEN_TO_ZERO, Sample, SampleTerm
from muhat.model.parametric.shapes import Shape, sizes_of
from muhat.model.term import Evaluation

_HESSIAN_STEP = 1e-5  # in standard deviations


class MixtureTerm(SampleTerm):
    def __init__(self, sample: Sample, shapes: Sequence[Shape], parameters: Parameters) -> None:
        super().__init__(sample, parameters, sizes_of(shapes)[1])
        self.shapes, (low, high) = tuple(shapes), sample.span()
        extent = Extent(
            sample.low, sample.high, (low, high), self._events_per_unit() * self.strength
        )
        if sample.edges is None:
            self._program = shared_program(self.shapes, tuple(parameters.labels), extent)
        else:
            self._program = Program(shapes, parameters.labels, extent, sample.edges)
        peaks = self._wandering_peaks()
        bounds = (parameters.flat[p][1:3] for _, p in peaks)
        spans = np.array([(max(lower, low), min(upper, high)) for lower, upper in bounds])
        self._peaks = Peaks(integers(peaks, 2), spans.reshape(-1, 2), self.strength)
        self.has_rivals = bool(peaks)

    def compiled_state(self, frame: Frame) -> MixtureState:
        return MixtureState(self._program.mixture(), self._peaks, frame)

    def suggest(self, x: Floats, data: Floats, skip: Flags, effort: Effort, probes: Probes) -> int:
        self._run(x, owned(data), 0.0, True)
        return peak_probes(self._program.mixture(), self._peaks, owned(x), skip, effort, probes)

    def may_be_curved(self) -> Flags:
        """The parameters of formulas, and of peaks too narrow for the kernel's own probes.

        No other input of a built-in shape gives it several minima.
        """
        inputs = [v for s in self.shapes for v in (s.events, s.fraction, *dict(s.inputs).values())]
        formulas = [v for v in inputs if isinstance(v, str) and v not in self.parameters.slices]
        curved = np.isin(self.parameters.labels, [n for text in formulas for n in names_in(text)])
        for (c, p), (low, high) in zip(self._peaks.members, self._peaks.spans, strict=True):
            if isinstance(width := self.shapes[c].inputs[1][1], str):
                known = width in self.parameters.slices
                width = self.parameters.start[self.parameters.index(width)] if known else 0.0
            curved[p] |= high - low > MAX_PROBES * width
        return curved

    def _wandering_peaks(self) -> list[tuple[int, int]]:
        """The peaks on a background whose position is a parameter without a constraint.

        One whose width can shrink to nothing is left out: on any single event it has no maximum.
        """
        peaks, parameters = [], self.parameters
        loose = {
            name: parameter
            for name, parameter in zip(parameters.labels, parameters.flat, strict=True)
            if parameter.constraint is None and not parameter.fixed
        }
        for c, shape in enumerate(self.shapes if len(self.shapes) > 1 else ()):
            if shape.kind < kinds.EXPONENTIAL and (mean := shape.inputs[0][1]) in loose:
                widths = names_in(str(shape.inputs[1][1]))
                if all(
                    name not in loose or name == mean or loose[name].lower > 0 for name in widths
                ):
                    peaks.append((c, parameters.index(str(mean))))
        return peaks

    def require_support(self) -> None:
        """Refuse undefined start values, and events that no histogram can explain."""
        try:
            self.parts(self.parameters.start, np.zeros(0))
        except InferenceError as error:
            raise InputError(f"{error} Check the start values.") from None
        if all(shape.contents is not None for shape in self.shapes):
            mixture, sample = self._program.mixture(), self.sample
            points = sample.events if sample.edges is None else None
            parts = self.parts(self.parameters.start + 0.1 * (self.parameters.start == 0), points)
            seen = True if sample.weights is None else sample.weights != 0
            if (empty := seen & ~parts.any(axis=0)).any():
                where = (mixture.edges if points is None else points)[empty.argmax()]
                raise InputError(f"Events were observed at {where:g}, where every shape is zero.")

    def affected_by(self, index: int) -> bool:
        return index in self._program.acting

    def _run(self, x: Floats, data: Floats, softness: float, curved: bool) -> Evaluation:
        gradient, curvature = np.empty(len(x)), np.zeros((len(x) * curved, len(x)))
        value, soft = mixture_at(
            self._program.mixture(), data, owned(x), softness, gradient, curvature
        )
        return Evaluation(value, gradient, lambda: curvature, soft)

    def value(self, x: Floats, data: Floats) -> float:
        return self._run(x, owned(data), 0.0, False).value

    def evaluate(self, x: Floats, data: Floats, softness: float) -> Evaluation:
        data = owned(data)
        found = self._run(x, data, softness, False)
        return found._replace(curvature=lambda: self._run(x, data, softness, True).curvature())

    def hessian(self, x: Floats, data: Floats) -> Floats:
        data = owned(data)
        here = self._run(x, data, 0.0, True)
        sigmas = np.fmin((self.strength * here.curvature().diagonal()) ** -0.5, np.abs(x) + 1)
        steps = np.maximum(_HESSIAN_STEP * sigmas, 1e-13 * np.abs(x))

        def gradient(moved: Floats) -> Floats:
            found = self._run(moved, data, 0.0, False)
            defined = found.value < np.inf or found.gradient.any()  # past a wall, it still is
            return found.gradient if defined else found.gradient * np.nan

        return hessian_from_gradients(gradient, x, here.gradient, steps, self.parameters.upper)

    def parts(self, x: Floats, points: Floats | None) -> Floats:
        """A row for each shape: its density at the points, or without them its bin integrals."""
        mixture = self._program.mixture()
        where = mixture.edges[1:] if points is None else owned(points)
        parts = np.empty((len(self.shapes), len(where)))
        if not densities_at(mixture, owned(x), where, points is None, parts):
            raise self.undefined_at(x)
        return parts

    def density(self, x: Floats, points: Floats) -> Floats:
        return self.parts(x, points).sum(axis=0)

    def bin_integrals(self, x: Floats) -> Floats:
        return self.parts(x, None).sum(axis=0)

    def panels(self, x: Floats) -> Floats:
        mixture = self._program.mixture()
        self.parts(x, np.zeros(0))
        trail, shapes = mixture.quadrature.trail, range(len(self.shapes))
        edges = [trail[: trace_panels(mixture, c)].copy() for c in shapes]
        return np.unique(np.concatenate([*edges, np.linspace(*self.sample.span(), 9)]))

    def remarks(self, x: Floats) -> tuple[str, ...]:
        if self._run(x, self._packed(np.zeros(0), None), 1.0, False).soft:
            return (DRIVEN_TO_ZERO,)
        return ()
