"""A parametric channel, ready for the kernels."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.expression import Node
from muhat.core.fits import Cells
from muhat.core.parameters import Parameters
from muhat.kernels.likelihood import CURVATURE
from muhat.kernels.parametric.quadrature import EVEN_PANELS, NOISE
from muhat.kernels.parametric.sums import COUNT, HEADER, WEIGHTED
from muhat.model.channel import NO_WALL, ChannelLayout, CompiledChannel, Peak, Variant, padded_rows
from muhat.model.constraints import poisson_constant
from muhat.model.functions.differences import Differences, cross_derivatives, hessian_from_gradients
from muhat.model.parametric.data import ParametricChannel
from muhat.model.parametric.densities import formulas_of, inputs_of, labels_of
from muhat.model.parametric.fitted import FittedDensity
from muhat.model.parametric.likelihood import Blueprint, DensityPrograms, shared_programs
from muhat.model.parametric.peaks import peaks_of, unprobed_positions
from muhat.model.parametric.scaled import Scaled
from muhat.model.parametric.shapes import Shape, sizes_of
from muhat.model.parametric.steps import MAX_EVEN_PANELS
from muhat.model.parametric.support import require_support, vanishes

MAX_VARIANTS, MAX_DRAWN = 1000, 100_000_000
_DRIVEN_TO_ZERO = "The fit drives the density to zero in part of the range."
_FAR = 0.15  # a start this much above the minimum for each event is nothing like the data
_ENOUGH = 4000  # events, to show where −ln L wiggles along a parameter
_COARSE = 0.01  # the share of a shape that its values at the bin centres may miss
_HESSIAN_STEP = 1e-5  # in standard deviations
_MISSED = 1e-2  # a change in −ln L, on finer panels, that shows a feature which the others missed


class ParametricLikelihood(CompiledChannel):
    """Σ yields − Σ w·ln ρ(x) if extended; otherwise −Σ w·ln f(x) for a density of integral 1."""

    is_density = True

    def __init__(self, description: ParametricChannel, inputs: Parameters) -> None:
        self.description, self.total = description, description.total
        self.extended, self.is_binned = sizes_of(description.shape)[1], description.is_binned
        if not self.extended and self.total == 0:
            raise InputError("There are no events in the range, and the model is not extended.")
        self.weighted = description.variances is not None
        if self.weighted and self.total <= 0:
            raise InputError("The weights must have a positive sum.")
        super().__init__(description, inputs, self.packed(description.events, description.weights))
        # About the information of the equivalent unweighted events, beside any other channels.
        self.strength = 1 / description.event_weight
        self.resolution = 1e-14 * abs(self.total) * self.strength
        if self.is_binned and not self.weighted:
            self.measurements = len(description.bins.T) - (not self.extended)
            self.count_entries = slice(HEADER, None) if self.extended else None
        kinds = {shape.kind for shape in description.shape.walk()}
        self.calls_python, self.is_written = (
            "function" in kinds,
            bool(kinds & {"function", "formula"}),
        )
        self._functions: dict[Shape, Any] = {}
        # The cost of a nested integral grows with the square of the panels.
        self._is_convolved = any("resolution" in shape.given for shape in description.shape.walk())
        panels = (
            4
            if len(description.axes) > 1
            else 32
            if self.calls_python
            else 4
            if self._is_convolved
            else 16
        )
        self.settings = np.array([panels, 0.0, 0.0])
        self._programs = self._compiled()
        with np.errstate(all="ignore"):
            self._start()

    def __repr__(self) -> str:
        kind = "bins" if self.is_binned else "weighted events" if self.weighted else "events"
        return f"{int(self.data[COUNT])} {kind}"

    def _compiled(self) -> list[DensityPrograms]:
        """One for each combination of the discrete choices."""
        description, inputs = self.description, self.inputs
        choices = {
            s.given["index"]: len(s.given["shapes"])
            for s in description.shape.walk()
            if s.kind == "choice"
        }
        if math.prod(choices.values()) > MAX_VARIANTS:
            raise InputError(
                f"Its choices have more than the limit of {MAX_VARIANTS:,} combinations."
            )
        for k, (index, count) in enumerate(choices.items()):
            if len(inputs.flat[inputs.index(index)].penalties) not in (0, count):
                raise InputError(
                    f"The choices that {index!r} makes differ in their number of shapes."
                )
            self.strides[inputs.index(index)] = math.prod(list(choices.values())[k + 1 :])
        texts, varied = tuple(inputs.labels), tuple((self.strides == 0).tolist())
        blueprints = (
            Blueprint(
                description.shape,
                description.axes,
                self.is_binned,
                description.centred,
                texts,
                varied,
                tuple(zip(choices, values, strict=True)),
            )
            for values in product(*map(range, choices.values()))
        )
        return [
            DensityPrograms(b, self._function_node) if self.calls_python else shared_programs(b)
            for b in blueprints
        ]

    def _function_node(
        self, shape: Shape, variables: Sequence[Node], arguments: Sequence[Node]
    ) -> Scaled:
        from muhat.model.parametric.python_density import PythonDensity

        if shape not in self._functions:
            self._functions[shape] = PythonDensity(shape, self)
        node: Scaled = self._functions[shape].node(variables, arguments)
        return node

    def _start(self) -> None:
        """Refuse undefined start values. Learn the steps and panels for a user's function."""
        start = self.inputs.start.copy()
        for number in range(len(self._programs) if self.calls_python else 0):
            self.evaluate(self._with_variant(start, number), self.data)
        for function in self._functions.values():
            function.differences.settle()
            self.settings[NOISE] = max(self.settings[NOISE], function.differences.noise)
        if self.calls_python:
            self._curvatures, self.noisy = Differences(self.inputs), self.settings[NOISE] > 0
            self._curvatures.settle()
            self._curvatures.noise = self.settings[NOISE] * self.total * self.strength / 10
            self.resolution = max(
                1e-8, 100 * self.resolution, min(10 * self._curvatures.noise, 1e-2)
            )
        while self._misses_a_feature(start, 1e-5) and self.settings[EVEN_PANELS] < MAX_EVEN_PANELS:
            self.settings[EVEN_PANELS] *= 2
        kinds = {shape.kind for shape in self.description.shape.walk()}
        may_vanish = self.is_written or kinds & {"histogram", "decay", "argus", "spline"}
        if not math.isfinite(self.value(start, self.data)) or (
            may_vanish and vanishes(self, start)
        ):
            require_support(self, start)

    def _with_variant(self, x: Floats, number: int) -> Floats:
        x = x.copy()
        for k in np.flatnonzero(self.strides):
            x[k], number = divmod(number, int(self.strides[k]))
        return x

    def _misses_a_feature(self, x: Floats, tolerance: float) -> bool:
        """Whether much finer panels find another integral for a function of one observable."""
        if not self.is_written or len(self.description.axes) > 1:
            return False
        settings, values = self.variants()[self.variant_at(x)].owner.settings, []
        # A few events show a change in the normalisation as well as all of them.
        count = int(self.data[COUNT])
        events = self.description.events[:, :: count // 100 + 1]
        data, share = (
            (self.data, 1.0)
            if self.is_binned
            else (self.packed(events, None), events.shape[1] / max(count, 1))
        )
        finest = (
            min(8 * self.settings[EVEN_PANELS], MAX_EVEN_PANELS)
            if self._is_convolved
            else MAX_EVEN_PANELS
        )
        for panels in (finest, self.settings[EVEN_PANELS]):
            settings[EVEN_PANELS] = panels
            with self.slopes_only_in():
                values.append(self.evaluate(x, data, NO_WALL).value)
        allowed = (tolerance + 30 * self.settings[NOISE] * count) * share + 1e-13 * abs(values[1])
        return bool(abs(values[0] - values[1]) > allowed)

    def named(self, x: Floats) -> str:
        return ", ".join(
            f"{n:.40} = {v:.5g}" for n, v in zip(self.inputs.labels[:12], x, strict=False)
        )

    def undefined_at(self, x: Floats) -> InferenceError:
        return InferenceError(f"The density has no finite, positive integral at {self.named(x)}.")

    def new_variants(self) -> list[Variant]:
        scale = self.events_per_unit * self.strength
        return [p.new_variant(self.description.bins, scale, self.settings) for p in self._programs]

    @property
    def events_per_unit(self) -> float:
        return 1.0 if self.extended else self.total

    def at(self, x: Floats) -> FittedDensity:
        return FittedDensity(self, self._programs[self.variant_at(x)], x)

    # Data sets.

    def packed(self, events: Floats, weights: Floats | None) -> Floats:
        if weights is None:
            return np.concatenate([[events.shape[1], 0, 0], *events])
        offset = self._saturated(weights) if self.is_binned else 0.0
        return np.concatenate([[len(weights), 1, offset], weights, *events])

    def _unpacked(self, data: Floats) -> tuple[Floats, Floats | None]:
        count, size = int(data[COUNT]), len(self.description.observables)
        first = HEADER + count * int(data[WEIGHTED])
        events = data[first : first + size * count * (not self.is_binned)].reshape(size, -1)
        return events, data[HEADER:first] if data[WEIGHTED] else None

    def thinned(self) -> Floats:
        events, weights = self._unpacked(self.data)
        if self.is_binned or (count := events.shape[1]) < 2 * _ENOUGH:
            return self.data
        chosen = np.random.default_rng(0).choice(count, _ENOUGH, replace=False)
        shares = np.ones(_ENOUGH) if weights is None else weights[chosen]
        return self.packed(events[:, chosen], shares * (count / _ENOUGH))

    def _saturated(self, counts: Floats) -> Any:
        """What makes a histogram's −ln L half its deviance."""
        total = counts.sum(axis=-1)
        logs = (counts * np.log(np.where(counts > 0, counts, 1))).sum(axis=-1)
        return logs - (total if self.extended else total * math.log(self.total))

    def observing(self, data: Floats) -> ParametricChannel:
        events, weights = self._unpacked(data.copy())
        return replace(
            self.description,
            events=events,
            weights=weights,
            variances=None,
            weight_errors=None,
            kept=None,
        )

    def constant(self, data: Floats) -> float:
        events, weights = self._unpacked(data)
        total = float(events.shape[1] if weights is None else weights.sum())
        if not self.is_binned or weights is None:
            return math.lgamma(total + 1) if self.extended else 0.0
        fixed_total = 0.0 if self.extended else poisson_constant(np.array([total]))
        return poisson_constant(weights) - fixed_total

    def asimov(self, x: Floats) -> Floats:
        """Quadrature points, each weighted by the events that it stands for."""
        density = self.at(x)
        if self.is_binned:
            return self.packed(self.description.events, self._bin_means(density))
        weights = density.means_on(grid := density.grid([density]))
        kept = weights > 1e-20 * max(weights.sum(), self.description.event_weight)
        return self.packed(grid.points[:, kept], weights[kept])

    def _bin_means(self, density: FittedDensity) -> Floats:
        """Values at the bins' centres are scaled to the expected total, as in RooFit."""
        means = np.maximum(density.at_data().sum(axis=0), 0)
        if self.description.centred and means.any():
            means *= (
                max(density.shapes_at_data()[0][:, 0].sum(), 0) * self.events_per_unit / means.sum()
            )
        return means

    def cells(self, points: Floats) -> Cells:
        """Events are counted at the nearest quadrature point."""
        grid = None if self.is_binned else self.at(points[0]).grid([self.at(x) for x in points])
        nodes = np.zeros(0) if grid is None else grid.points.ravel()

        def packed(counts: Any) -> Floats:
            return np.concatenate([[len(counts), 1, 0], counts, nodes])

        def asimov(x: Floats) -> Floats:
            return packed(self.asimov(x)[HEADER:] if grid is None else self.at(x).means_on(grid))

        def placed(data: Floats) -> Floats:
            events, weights = self._unpacked(data)
            return packed(
                weights
                if grid is None
                else np.bincount(grid.nearest(events), weights, len(grid.weights))
            )

        def draw(truths: Floats, generator: np.random.Generator) -> Floats:
            distinct, which = np.unique(truths, axis=0, return_inverse=True)
            rows = np.array([asimov(x) for x in distinct])[which]
            rows[:, is_count] = generator.poisson(rows[:, is_count])
            return rows

        size = len(self.description.bins.T) if grid is None else len(grid.weights)
        is_count = np.repeat([False, True, False], [HEADER, size, len(nodes)])
        return Cells(is_count, asimov, placed, draw)

    def draw(self, points: Floats, generator: np.random.Generator) -> Floats:
        if self.weighted:
            raise InferenceError(
                "Toys of weighted events cannot be drawn, because the model does not say how the "
                "weights arise. The asymptotic methods correct for weights; use those."
            )
        draw = self._draw_counts if self.is_binned else self._draw_events
        if (points == points[0]).all():
            return draw(self.at(points[0]), len(points), generator)
        return padded_rows([draw(self.at(x), 1, generator)[0] for x in points])

    def _draw_counts(
        self, density: FittedDensity, toys: int, generator: np.random.Generator
    ) -> Floats:
        means = self._bin_means(density)
        if self.extended:
            counts = generator.poisson(means, (toys, len(means))).astype(float)
        else:
            counts = 1.0 * generator.multinomial(round(self.total), means / means.sum(), toys)
        return np.column_stack(
            [np.tile([len(means), 1], (toys, 1)), self._saturated(counts), counts]
        )

    def _draw_events(
        self, density: FittedDensity, toys: int, generator: np.random.Generator
    ) -> Floats:
        from muhat.model.parametric.drawing import draw_events

        size, mean = len(self.description.observables), max(float(density.sizes().sum()), 0.0)
        if mean * toys * size > MAX_DRAWN:
            raise InferenceError(
                f"{toys:,} toys of {mean:,.0f} events exceed the limit of {MAX_DRAWN:,} numbers in "
                "memory at once. Use an asymptotic method, or fit a histogram."
            )
        counts = (
            generator.poisson(mean, toys) if self.extended else np.full(toys, round(self.total))
        )
        rows = np.zeros((toys, HEADER + size * counts.max()))
        rows[:, COUNT] = counts
        if counts.any():
            events, ends = draw_events(density, counts, generator), np.cumsum(counts).tolist()
            for row, count, end in zip(rows, counts.tolist(), ends, strict=True):
                row[HEADER : HEADER + size * count] = events[:, end - count : end].ravel()
        return rows

    # Derivatives.

    def hessian(self, x: Floats, data: Floats) -> Floats:
        """From differences of the exact gradient or, with a user's function, of values."""
        if self.calls_python:
            return self._hessian_from_values(x, data)
        here, varied = (
            self.evaluate(x, data, NO_WALL, CURVATURE),
            self.acting(x) & (self.strides == 0),
        )
        sigmas = np.fmin((self.strength * here.curvature().diagonal()) ** -0.5, np.abs(x) + 1)
        steps, moved = np.maximum(_HESSIAN_STEP * sigmas, 1e-13 * np.abs(x)), x.copy()

        def gradient(own: Floats) -> Floats:
            moved[varied] = own
            found = self.evaluate(moved, data, NO_WALL)
            return found.gradient[varied] * (1.0 if found.value < np.inf else np.nan)

        matrix = np.zeros((len(x), len(x)))
        if varied.any():
            parts = (array[varied] for array in (x, here.gradient, steps, self.inputs.upper))
            matrix[np.ix_(varied, varied)] = hessian_from_gradients(gradient, *parts)
        return matrix

    def _hessian_from_values(self, x: Floats, data: Floats) -> Floats:
        def nll(moved: Floats) -> float:
            moved = np.where(self.strides == 0, moved, x)
            return self.strength * self.evaluate(moved, data, NO_WALL).value

        with self.slopes_only_in():
            parabolas = self._curvatures.parabolas(nll, x, value := nll(x))
            return cross_derivatives(nll, x, value, parabolas, exact=True) / self.strength

    def variability(self, x: Floats, data: Floats) -> Floats:
        """Σ w²·s·sᵀ over the observed events' scores, and what the weights' own errors add."""
        description = self.description
        if description.variances is None or description.weights is None:
            return self.hessian(x, data)
        columns = description.bins if self.is_binned else description.events
        scores = self._programs[self.variant_at(x)].scores(x, columns, self.settings)
        matrix: Floats = (scores * description.variances) @ scores.T
        if errors := description.weight_errors:
            response = scores @ errors.slopes
            cross = response @ ((scores * description.weights) @ errors.moves).T
            matrix += cross + cross.T + response @ errors.covariance @ response.T
        return matrix

    # What it is like.

    def acting(self, x: Floats) -> Flags:
        return self._programs[self.variant_at(x)].acting | (self.strides > 0)

    def affected_by(self, index: int) -> bool:
        if self.strides[index] or not self.is_written:
            return bool(self.strides[index]) or any(p.acting[index] for p in self._programs)
        text = self.inputs.labels[index]
        seen = (
            f.differences.has_effect(f.texts.index(text))
            for f in self._functions.values()
            if text in f.texts
        )
        return any(seen) or len(self._programs) > 1 or super().affected_by(index)

    def may_be_curved(self) -> Flags:
        """No plain input of a built-in shape gives it several minima, but for a peak's position."""
        written = [s for s in self.description.shape.walk() if s.kind in ("formula", "function")]
        mixed = {
            text for shape in written for text in inputs_of(shape, self.description.variables())
        }
        mixed |= unprobed_positions(self.description, self.inputs)
        whole = set(formulas_of(self.description.shape))
        return np.array(
            [text in mixed or text not in whole for text in self.inputs.labels], dtype=bool
        )

    def peaks(self) -> list[Peak]:
        return peaks_of(self.description, self.inputs)

    def may_be_lost(self, start: Floats, found: Floats, data: Floats) -> bool:
        with np.errstate(all="ignore"):
            return self.value(start, data) - self.value(found, data) > _FAR * self.total

    def impossible(self, x: Floats, data: Floats) -> bool:
        events, weights = self._unpacked(data)
        seen = events.shape[1] if weights is None else weights.any()
        return bool(self.extended and seen and not np.nan_to_num(self.at(x).sizes(False)).any())

    def remarks(self, x: Floats) -> tuple[str, ...]:
        """Refuses a fit that has made a peak too narrow for the panels to notice."""
        with np.errstate(all="ignore"), self.slopes_only_in():
            if self._misses_a_feature(x, _MISSED):
                raise InferenceError(
                    "At the fitted values the density has a feature too narrow for its integral to "
                    "resolve. Start nearer to the result, or put a lower bound on the width."
                )
            driven = self.evaluate(x, np.zeros(HEADER), 1.0).soft
            return (_DRIVEN_TO_ZERO,) * bool(driven) + self._coarse_bins(x)

    def _coarse_bins(self, x: Floats) -> tuple[str, ...]:
        if not (centred := list(self.description.centred)):
            return ()
        sums = self.at(x).shapes_at_data()[1][centred].sum(axis=1)
        if not abs(sums[worst := int(np.abs(sums - 1).argmax())] - 1) > _COARSE:
            return ()
        name = labels_of(self.description.shape)[centred[worst]]
        return (
            f"As in RooFit, shapes are taken at the bins' centres. In channel {self.name!r} the "
            f"bins are too wide for that: they hold {sums[worst]:.1%} of {name!r}, which biases "
            "the fit.",
        )

    def doubts(self) -> list[str]:
        total, found = self.description.shape, []
        given = [axis.name for axis in self.description.axes if axis.is_given]
        if given and len(total.given["shapes"]) > 1:
            found.append(
                f"In channel {self.name!r} no shape is a density in {given[0]!r}. The yields are "
                "biased unless it has the same distribution in all components (Punzi's effect)."
            )
        expected = float(self.at(self.inputs.start).sizes(False).sum())
        if self.total > 10 and not 0.1 < expected / self.total < 10:
            found.append(
                f"In channel {self.name!r} the start values predict {expected:.4g} events, "
                f"against {self.total:.6g} seen."
            )
        return found

    def prediction(self) -> ChannelLayout:
        description, total = self.description, self.description.shape
        scalings = ((size,) if isinstance(size, str) else () for size in sizes_of(total)[0])
        samples = tuple(zip(labels_of(total), scalings, strict=True))
        if description.weights is None or not self.is_binned:
            return ChannelLayout(self.name, None, np.array([self.total]), samples)
        bins = description.bins
        whole = len(bins) == 2 and np.array_equal(bins[0, 1:], bins[1, :-1])
        return ChannelLayout(
            self.name,
            np.append(bins[0], bins[1, -1]) if whole else None,
            description.weights,
            samples,
        )

    def yields(self, x: Floats) -> Floats:
        return self.at(x).at_data(False) if self.is_binned else self.at(x).sizes(False)[:, None]

    @cached_property
    def given_rows(self) -> Floats:
        """The observed values of the observables that no shape is a density in."""
        rows: Floats = self.description.events[[axis.is_given for axis in self.description.axes]]
        return rows
