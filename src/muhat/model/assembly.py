"""Put a description's channels, formulas and constraints together for the kernels."""

import threading
from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError, located
from muhat.core.parameters import Parameter, Parameters
from muhat.kernels.backend.simd import padded
from muhat.kernels.formulas import Formulas
from muhat.kernels.likelihood import Channels, Peaks, State, TemplateCalls
from muhat.kernels.minimiser.descent import Descent, new_descent
from muhat.kernels.minimiser.metric import Metric, new_metric
from muhat.kernels.minimiser.search import Search, new_search
from muhat.kernels.probes import MAX_PROBES
from muhat.model.channel import CompiledChannel, Peak
from muhat.model.constraints import ConstraintTerms
from muhat.model.description import Description
from muhat.model.formulas import FormulaGraph, integers, values_of
from muhat.model.templates.channels import TemplateChannels
from muhat.model.templates.layout import MAX_SHARED, require_room

# Shares of a range, whose uneven spacing no period can match.
_UNEVEN = np.sort(np.arange(1, 129) * 0.6180339887498949 % 1)


class Workspace(NamedTuple):
    """One thread's arrays."""

    state: State
    descent: Descent
    search: Search


class Assembly:
    """The `inputs` of all the other channels stand in one row; `places` has each channel's."""

    def __init__(self, description: Description, parameters: Parameters, scale: float) -> None:
        self.parameters, self.scale = parameters, scale
        self.constraints = ConstraintTerms(parameters, description.correlations)
        self.graph = graph = FormulaGraph(parameters, description.functions)
        texts = [channel.inputs() for channel in description.other_channels]
        self.inputs = np.array([graph.formula(t) for own in texts for t in own], dtype=np.int64)
        self._inputs_from = np.cumsum([0, *map(len, texts)])
        self.places = [slice(*ends) for ends in pairwise(self._inputs_from.tolist())]
        self._penalty, self.templates = graph.penalty(), None
        graph.formula("1")  # the width of a peak that has a number for it
        if description.channels:
            wide = np.append(graph.reach(self.inputs.tolist()), self.constraints.correlated)
            self.templates = TemplateChannels(description, parameters, graph, wide)
        elif len(parameters) > MAX_SHARED:
            raise InputError(f"The model has more than the limit of {MAX_SHARED:,} parameters.")
        require_room(
            "inputs of shapes and functions times parameters", len(self.inputs) * self._shared
        )
        self.bins = self.templates.layout.bins if self.templates else 0
        self.others: list[CompiledChannel] = []
        self._own = threading.local()
        if texts:
            self._compile(description, texts)
        self._peaks = self._wandering_peaks()
        self._formulas()  # From here on, threads only read the graph.

    @property
    def _shared(self) -> int:
        return len(self.templates.layout.shared if self.templates else self.parameters)

    def _compile(self, description: Description, texts: list[tuple[str, ...]]) -> None:
        starts = self.inputs_at(self.parameters.start[None])[0].tolist()
        inputs = list(map(self._input, self.inputs.tolist(), starts))
        for channel, own, place in zip(description.other_channels, texts, self.places, strict=True):
            named = Parameters(dict(zip(own, inputs[place], strict=True)))
            if len(description.all_channels) == 1:
                self.others.append(channel.compiled(named))
                continue
            with located(f"channel {channel.name!r}"):
                self.others.append(channel.compiled(named))

    def _input(self, register: int, start: float) -> Parameter:
        if self.graph.is_parameter(register):
            return self.parameters.flat[self.graph.parameters_of(register)[0]]
        return Parameter(start, fixed=not self.graph.parameters_of(register))

    def inputs_at(self, points: Floats) -> Floats:
        """A row for each point."""
        return (
            values_of(self._formulas(), points, self.inputs) if len(self.inputs) else points[:, :0]
        )

    def _formulas(self) -> Formulas:
        """This thread's. Its state shares them, but only within one call of a kernel."""
        if not hasattr(self._own, "formulas"):
            self._own.formulas = self.graph.new_arrays()
        formulas: Formulas = self._own.formulas
        return formulas

    def input_slopes(self, x: Floats) -> tuple[Floats, Floats]:
        """The inputs at x, and each one's derivatives in the metric's shared parameters."""
        values, formulas = self.inputs_at(x[None])[0], self._own.formulas
        starts, sizes = (
            formulas.slopes_from[self.inputs],
            np.diff(formulas.slopes_from)[self.inputs],
        )
        rows = np.repeat(np.arange(len(sizes)), sizes)
        entries = np.arange(len(rows)) + (starts - np.cumsum(sizes) + sizes)[rows]
        slopes = np.zeros((len(sizes), self._shared))
        column = self.workspace().descent.metric.column
        slopes[rows, column[formulas.parameter[entries]]] = formulas.first[entries]
        return values, slopes

    def reaching(self, chosen: Flags) -> Flags:
        """The parameters that the chosen inputs depend on."""
        found = np.zeros(len(self.parameters), dtype=bool)
        found[self.graph.reach(self.inputs[chosen].tolist())] = True
        return found

    def _wandering_peaks(self) -> list[tuple[int, int, Peak]]:
        """Those on a background whose position is a parameter without a constraint.

        One whose width can shrink to nothing is left out: on any single event it has no maximum.
        """
        parameters, found = self.parameters, []
        for channel, place in zip(self.others, self.places, strict=True):
            loose = np.isnan(parameters.widths) & ~parameters.fixed
            for peak in channel.peaks():
                if not self.graph.is_parameter(register := self.inputs[place][peak.position]):
                    continue
                (p,) = self.graph.parameters_of(register)
                widths = self.graph.parameters_of(self.graph.formula(peak.width))
                narrowing = (loose[q] and q != p and parameters.lower[q] <= 0 for q in widths)
                if loose[p] and not any(narrowing):
                    low, high = np.clip(peak.span, parameters.lower[p], parameters.upper[p])
                    size = place.start + peak.size if peak.size >= 0 else -1
                    found.append((p, size, peak._replace(span=(low, high))))
        return found

    def may_be_curved(self) -> Flags:
        """The parameters of formulas, and of peaks too narrow for the kernel's own probes."""
        curved = np.zeros(len(self.parameters), dtype=bool)
        if self.templates:
            curved[self.templates.layout.scalars.curved] = True
        if self.others:
            formulas = np.array([not self.graph.is_parameter(r) for r in self.inputs.tolist()])
            mixed = np.hstack([c.may_be_curved() for c in self.others])
            for channel, place in zip(self.others, self.places, strict=True):
                positions = [place.start + peak.position for peak in channel.peaks()]
                mixed[positions] |= formulas[positions]
            curved |= self.reaching(mixed)
            for p in np.flatnonzero(self.reaching(formulas) & ~curved).tolist():
                curved[p] = not self._is_monotonic(p)
        for p, _, peak in self._peaks:
            registers = np.array([self.graph.formula(peak.width)])
            width = values_of(self._formulas(), self.parameters.start[None], registers)[0, 0]
            curved[p] |= peak.span[1] - peak.span[0] > MAX_PROBES * width * peak.step
        return curved

    def _is_monotonic(self, p: int) -> bool:
        """Whether each input that it acts on only rises or only falls, as -1/tau does."""
        lower, upper = self.parameters.lower[p], self.parameters.upper[p]
        if not np.isfinite(upper - lower):
            return False
        points = np.tile(self.parameters.start, (len(_UNEVEN), 1))
        points[:, p] = lower + (upper - lower) * _UNEVEN
        moved = [p in self.graph.parameters_of(r) for r in self.inputs.tolist()]
        with np.errstate(invalid="ignore"):
            steps = np.diff(self.inputs_at(points)[:, moved], axis=0)
        return bool(((steps > 0).all(axis=0) | (steps < 0).all(axis=0)).all())

    def new_metric(self) -> tuple[Metric, int]:
        """Its rows are the templates' bins, the inputs, and lastly the correlated constraints."""
        rows = padded(self.bins) + len(self.inputs) if self.others else self.bins
        if correlated := len(self.constraints.correlated):
            rows = padded(rows) + padded(correlated)
        if self.templates:
            layout = self.templates.layout
            return new_metric(
                layout.shared, layout.local, layout.local_bin, layout.grid.column, rows
            ), rows
        everything = np.arange(len(self.parameters))
        return new_metric(everything, everything[:0], everything[:0], everything, rows), rows

    def workspace(self) -> Workspace:
        """This thread's."""
        if not hasattr(self._own, "workspace"):
            descent, search = new_descent(*self.new_metric()), new_search(len(self.parameters))
            formulas = self._formulas()
            constraints = self.constraints.for_kernel(descent.metric.column)
            counts, calls = np.zeros(0), TemplateCalls()
            if self.templates:
                counts, calls = self.templates.attach(
                    formulas, constraints, descent.metric, search.probes
                )
            members = [(p, size, self.graph.formula(peak.width)) for p, size, peak in self._peaks]
            spans = np.array([(*peak.span, peak.step) for *_, peak in self._peaks]).reshape(-1, 3)
            state = State(
                formulas, constraints, self._penalty, self.scale, counts, np.zeros(2, np.int64),
                calls, self._new_channels(), Peaks(integers(members, 3), spans),
            )  # fmt: skip
            self._own.workspace = Workspace(state, descent, search)
        workspace: Workspace = self._own.workspace
        return workspace

    def _new_channels(self) -> Channels:
        variants = [channel.variants() for channel in self.others]
        widest = max((len(channel.inputs) for channel in self.others), default=0)
        inputs, slopes, information = np.zeros((3, len(self.inputs)))
        return Channels(
            self._inputs_from,
            self.inputs,
            np.concatenate([np.zeros(0), *(channel.strides for channel in self.others)]),
            np.cumsum([0, *map(len, variants)]),
            integers((variant.addresses() for own in variants for variant in own), 2),
            np.array([channel.strength for channel in self.others], dtype=float),
            padded(self.bins),
            inputs, slopes, information, np.zeros((widest, widest)),
        )  # fmt: skip

    def joined(self, counts: Floats, auxiliary: Floats, parts: list[Floats]) -> Floats:
        """One data set, or a row for each."""
        sizes = np.zeros((*auxiliary.shape[:-1], len(parts))) + [part.shape[-1] for part in parts]
        return np.concatenate([counts, auxiliary, sizes, *parts], axis=-1)

    def split(self, data: Floats) -> Iterator[tuple[CompiledChannel, slice, Floats]]:
        """Each of the other channels, with the places of its inputs and its share of a data set."""
        rest, first = data[self.bins + len(self.parameters) :], len(self.others)
        for i, (channel, place) in enumerate(zip(self.others, self.places, strict=True)):
            yield channel, place, rest[first : (first := first + int(rest[i]))]
