"""The one model: a likelihood of channels, with all that a statistical method may ask of it."""

import math
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.fits import Bins, Budget, Cells, Effort, Minima, Region
from muhat.core.hessian import Hessian
from muhat.core.parameters import Gaussian, Parameter, Parameters, Poisson, Values
from muhat.core.ranges import resolving_grid
from muhat.kernels.likelihood import State, common_hessian
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.minimiser.search import evaluate_each, linearise_at
from muhat.model import datasets, descent
from muhat.model.assembly import Assembly
from muhat.model.channel import ChannelLayout, CompiledChannel, owned
from muhat.model.constraints import poisson_constant
from muhat.model.description import Description
from muhat.model.validate import validate

_MAX_REDRAWS = 200


class Model:
    """A likelihood with its observed data. It never changes, and threads may share it.

    The primitives work on flat vectors: a point x in the order of `parameters`, and a data set
    laid out like `data`, auxiliary observations included. Their values leave out `constant`.
    """

    def __init__(self, description: Description) -> None:
        self._assemble(description, None, 1.0)
        # With event weights −ln L is no true likelihood. If that cannot be mended, methods refuse.
        if self.weighted and self.pois:
            with suppress(InferenceError):
                vars(self).update(vars(self.calibrated(self.parameters.index(self.poi))))

    def _assemble(self, description: Description, calibrated_for: int | None, scale: float) -> None:
        validate(description)
        self.description, self.pois = description, description.pois
        self.parameters = Parameters(description.parameters)
        self.assembly = assembly = Assembly(description, self.parameters, scale)
        self.templates, self.others = assembly.templates, assembly.others
        counts = self.templates.counts if self.templates else np.zeros(0)
        self.data = assembly.joined(
            counts, assembly.constraints.observed, [c.data for c in self.others]
        )
        self.warnings = description.warnings + (self.templates.warnings if self.templates else ())
        self.weighted = any(channel.weighted for channel in self.others)
        self.calls_python = any(channel.calls_python for channel in self.others)
        self.noisy = any(channel.noisy for channel in self.others)
        self.is_least_squares = not self.templates and all(c.is_least_squares for c in self.others)
        self._calibrated_for = calibrated_for
        self._affected: dict[int, bool] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _assembled, (self.description, self._calibrated_for, self.assembly.scale)

    def __repr__(self) -> str:
        parts = [f"{self.assembly.bins} bins"] * bool(self.templates) + [*map(repr, self.others)]
        return (
            f"Model({len(self.description.all_channels)} channel(s): {' + '.join(parts[:4])}, "
            f"{len(self.parameters)} parameters, pois={self.pois})"
        )

    @property
    def poi(self) -> str:
        """The first parameter of interest."""
        if not self.pois:
            raise InputError("The model has no parameter of interest. Name one with poi.")
        return self.pois[0]

    @property
    def observations(self) -> Floats:
        """The data without the auxiliary observations."""
        return np.delete(self.data, self.assembly.bins + np.arange(len(self.parameters)))

    def nll(self, values: Values | None = None) -> float:
        """−ln L with all constants. Parameters that are not named take their start values."""
        x = self.parameters.vector(values)
        if self.impossible(x, self.data):
            return math.inf
        return self.evaluate(x, self.data)[0] + self.constant(self.data)

    def expected(self, values: Values | None = None) -> dict[str, Floats]:
        """The mean count in each bin, by channel. Unbinned events count as one bin."""
        means = self.flat_yields(self.parameters.vector(values))[1]
        ends = np.cumsum([len(channel.observed) for channel in self.predictions])
        return {
            c.name: part for c, part in zip(self.predictions, np.split(means, ends), strict=False)
        }

    def yields(self, values: Values | None = None) -> dict[str, dict[str, Floats]]:
        """Each sample's yields, by channel. Pooled simulation errors belong to no sample."""
        cells, first = self.flat_yields(self.parameters.vector(values))[0], 0
        found = {}
        for name, _, observed, samples in self.predictions:
            rows = cells[first : (first := first + len(samples) * len(observed))]
            found[name] = dict(zip(dict(samples), rows.reshape(len(samples), -1), strict=True))
        return found

    # The model's variants.

    def physical(self) -> "Model":
        """The model in which no sample turns negative, unless its author chose that it may."""
        saved = self.description
        if all(s.non_negative is not None for channel in saved.channels for s in channel.samples):
            return self
        from muhat.model.conventions import floored_samples, with_floors

        floored = with_floors(saved)
        return self if floored_samples(floored) == floored_samples(saved) else Model(floored)

    def with_parameters(self, replaced: Mapping[int, Parameter]) -> "Model":
        """The model with other definitions for the parameters at these positions."""
        flat = [replaced.get(p, parameter) for p, parameter in enumerate(self.parameters.flat)]
        changed = replace(self.description, parameters=self.parameters.regrouped(flat))
        return _assembled(changed, self._calibrated_for, self.assembly.scale)

    def with_data(self, data: Floats) -> "Model":
        """The model as if it had observed this data set, auxiliary data included."""
        channels, flat = self.description.channels, self.parameters.flat
        *counts, rest = np.split(data, np.cumsum([len(c.observed) for c in channels], dtype=int))
        changed = replace(
            self.description,
            channels=tuple(replace(c, observed=n) for c, n in zip(channels, counts, strict=True)),
            other_channels=tuple(c.observing(own) for c, _, own in self.assembly.split(data)),
            parameters=self.parameters.regrouped(
                [*map(_observing, flat, rest[: len(flat)].tolist())]
            ),
        )
        return Model(changed)

    def is_calibrated(self, index: int) -> bool:
        return not self.weighted or self._calibrated_for == index

    def calibrated(self, index: int) -> "Model":
        """The model whose likelihood ratios along this parameter have their usual distribution."""
        if self.is_calibrated(index):
            return self
        from muhat.model.weights import excess_variance

        return _assembled(
            self.description, index, self.assembly.scale / excess_variance(self, index)
        )

    # What it is like.

    def region(self) -> Region:
        """The fixed parameters and the bounds that a plain fit keeps."""
        parameters = self.parameters
        free = ~parameters.fixed if parameters.choices else ~parameters.fixed & ~self._idle_at_start
        return Region(free, np.array([parameters.lower, parameters.upper]), parameters.choices)

    def narrowed(self, region: Region, x: Floats) -> Region:
        """With the discrete choices held as they are at x, and so also what they leave `idle`."""
        return (
            region.fixing(self.idle(x))._replace(choices=()) if self.parameters.choices else region
        )

    def idle(self, x: Floats) -> Flags:
        """The unconstrained parameters that only the choices not taken at x would use."""
        idle = np.zeros(len(x), dtype=bool)
        if any(channel.strides.any() for channel in self.others):
            acting = np.hstack([channel.acting(own) for channel, own, _ in self._channels_at(x)])
            idle = self.assembly.reaching(~acting) & ~self.assembly.reaching(acting)
            idle &= np.isnan(self.parameters.widths)
        return idle & ~self.templates.layout.acting if self.templates else idle

    @cached_property
    def _idle_at_start(self) -> Flags:
        return self.idle(self.parameters.start)

    def affected_by(self, index: int) -> bool:
        """Whether the prediction depends on this parameter."""
        if index not in self._affected:
            uses = [
                index in self.assembly.graph.parameters_of(r) for r in self.assembly.inputs.tolist()
            ]
            with np.errstate(all="ignore"):
                self._affected[index] = bool(
                    self.templates and self.templates.affected_by(self.state(), index)
                ) or any(
                    used and channel.affected_by(own)
                    for channel, place in zip(self.others, self.assembly.places, strict=True)
                    for own, used in enumerate(uses[place])
                )
        return self._affected[index]

    def only_scales(self, index: int) -> bool:
        """Whether a parameter is a free factor on templates, and acts in no other way."""
        if not self.templates or np.isfinite(self.parameters.widths[index]):
            return False
        elsewhere = self.others and index in self.assembly.graph.reach(
            self.assembly.inputs.tolist()
        )
        return not elsewhere and self.templates.layout.only_scales(index)

    def is_signal_strength(self, index: int) -> bool:
        return self.parameters.labels[index] in self.pois and self.only_scales(index)

    @property
    def is_interpolated(self) -> bool:
        """Whether some template has a rate or shape uncertainty, which can make several minima."""
        return bool(self.templates and self.templates.layout.bends.interpolated.size)

    @cached_property
    def search_grids(self) -> dict[int, Floats]:
        """Positions at which to try each free, bounded parameter that has several minima."""
        parameters, grids = self.parameters, {}
        bounded = np.isfinite(parameters.upper - parameters.lower) & ~parameters.fixed
        if not (bounded := bounded & np.isnan(parameters.widths)).any():
            return {}
        # Away from the start values, which may sit at a zero of some other factor.
        x = parameters.start + 0.1 * (parameters.start == 0) * ~parameters.fixed
        x = np.where(parameters.fixed, x, np.clip(x, parameters.lower, parameters.upper))

        counts, auxiliary = np.split(self.data, self.assembly.bins + np.array([0, len(x)]))[:2]
        data = self.assembly.joined(counts, auxiliary, [c.thinned() for c in self.others])

        def section(index: int, positions: Floats) -> tuple[Floats, Floats]:
            points = np.tile(x, (len(positions), 1))
            points[:, index] = positions
            with np.errstate(all="ignore"):
                return self._with_one_slope(points, data, index)

        for index in np.flatnonzero(bounded & self.assembly.may_be_curved()).tolist():
            ends = parameters.lower[index], parameters.upper[index]
            if ends[0] == -ends[1] and parameters.labels[index] not in self.pois:
                # One that enters only as its square has the same minima on both sides.
                above, below = section(index, np.outer([1, -1], [0.07, 0.61]).ravel() * ends[1])[
                    0
                ].reshape(2, 2)
                ends = (0.0, ends[1]) if (above == below).all() and above[0] != above[1] else ends
            if (grid := resolving_grid(partial(section, index), *ends)) is not None:
                grids[index] = grid
        return grids

    def restart_budget(self, x: Floats, data: Floats, value: float, doubtful: bool) -> Budget:
        """The blind starts that are worth their cost, after a fit reached `value` at x.

        The fit is `doubtful` if it met other minima, or left a nuisance parameter on a bound.
        """
        if not self.templates:
            return Budget()
        with np.errstate(all="ignore"):
            value -= sum(c.strength * c.value(*own) for c, *own in self._channels_at(x, data))
        budget = self.templates.restart_budget(self.state(), x, data, value, doubtful)
        return budget._replace(moving=self.templates.layout.acting) if self.others else budget

    def remarks(self, x: Floats) -> tuple[str, ...]:
        """Warnings about a best fit at x. A fit that cannot be trusted is refused."""
        found = self.templates.remarks(self.state(), x) if self.templates else ()
        if self._rescue:
            self._rescue.require_in_range(x)
        notes = (note for channel, own, _ in self._channels_at(x) for note in channel.remarks(own))
        return (*found, *dict.fromkeys(notes))

    # Its predictions.

    @cached_property
    def bins(self) -> Bins | None:
        """None unless all its data are Poisson counts in bins."""
        return datasets.bins_of(self)

    @property
    def measurements(self) -> int | None:
        """The number of its bins and points, if it has a saturated model."""
        counts = [channel.measurements for channel in self.others]
        return None if None in counts else self.assembly.bins + sum(filter(None, counts))

    def bin_means(self, points: Floats) -> Floats:
        """The mean count in each of the `bins`, at each point."""
        parts = [self.templates.means(self.state(), points)] if self.templates else []
        inputs = self.assembly.inputs_at(points) if self.others else points
        for channel, place in zip(self.others, self.assembly.places, strict=True):
            parts.append(np.array([channel.yields(x).sum(axis=0) for x in inputs[:, place]]))
        return parts[0] if len(parts) == 1 else np.hstack(parts)

    @cached_property
    def predictions(self) -> tuple[ChannelLayout, ...]:
        """The channels that have yields, with their samples."""
        return datasets.predictions_of(self)

    def flat_yields(self, x: Floats) -> tuple[Floats, Floats]:
        """Of the `predictions`: every sample's bins in one row, and the bins' means."""
        parts = [self.templates.yields(self.state(), x)] if self.templates else []
        for channel, own, _ in self._channels_at(x):
            parts.append(((rows := channel.yields(own)).ravel(), rows.sum(axis=0)))
        return np.concatenate([part[0] for part in parts]), np.concatenate(
            [part[1] for part in parts]
        )

    def channel_at(self, name: str, x: Floats) -> tuple[Any, Floats]:
        """A channel that is not made of templates, and its inputs at x."""
        return next(
            (channel, own) for channel, own, _ in self._channels_at(x) if channel.name == name
        )

    def parameters_of(self, name: str) -> Flags:
        """Those that the inputs of such a channel depend on."""
        return self.assembly.reaching(
            np.concatenate([np.full(len(c.inputs), c.name == name) for c in self.others])
        )

    def asimov(self, x: Floats) -> Floats:
        """The data set, auxiliary observations included, that equals its expectation at x."""
        return datasets.asimov(self, x, [channel.asimov for channel in self.others])

    def cells(self, points: Floats) -> Cells:
        """A layout of the data that resolves the predictions at these points."""
        return datasets.cells(self, points)

    def draw(self, points: Floats, generator: np.random.Generator, *, auxiliary: bool) -> Floats:
        """A random data set for each point. Auxiliary data are redrawn, or kept as observed."""
        return datasets.draw(self, [c.draw for c in self.others], auxiliary, points, generator)

    def can_draw(self, x: Floats) -> bool:
        try:
            self.draw(x[None], np.random.default_rng(0), auxiliary=True)
        except InferenceError:
            return False
        return True

    def draw_nuisances(
        self, x: Floats, free: Flags, count: int, generator: np.random.Generator
    ) -> Floats:
        """Copies of x whose free, constrained parameters are drawn from their priors.

        Those are cut at the bounds, and where the total of a template's bin would be negative.
        """
        kept, lower, upper = np.empty((0, len(x))), self.parameters.lower, self.parameters.upper
        for _ in range(_MAX_REDRAWS):
            points = self.assembly.constraints.draw_priors(x, free, count, generator)
            allowed = ((points == x) | ((points >= lower) & (points <= upper))).all(axis=1)
            if self.templates:
                allowed &= (self.templates.means(self.state(), points) >= 0).all(axis=1)
            if len(kept := np.concatenate([kept, points[allowed]])) >= count:
                return kept[:count]
        raise InferenceError(
            "Nearly every draw from the nuisance priors is out of bounds, or predicts a negative "
            "total."
        )

    # The likelihood.

    def state(self) -> State:
        """This thread's argument for the kernels."""
        return self.assembly.workspace().state

    def evaluate(self, x: Floats, data: Floats) -> tuple[float, Floats]:
        """−ln L and its gradient."""
        values, gradients = self.evaluate_each(x[None], data[None])
        return float(values[0]), gradients[0]

    def evaluate_each(self, points: Floats, datasets: Floats) -> tuple[Floats, Floats]:
        """−ln L and its gradient at each point, on a data set each or all on one."""
        values, gradients = np.empty(len(points)), np.empty(points.shape)
        evaluate_each(self.state(), owned(datasets), owned(points), 0.0, values, gradients)
        return values, gradients

    def values(self, points: Floats, data: Floats) -> Floats:
        """−ln L alone, which takes fewer calls of a user's function."""
        return self._with_one_slope(points, data, None)[0]

    def _with_one_slope(
        self, points: Floats, data: Floats, index: int | None
    ) -> tuple[Floats, Floats]:
        with ExitStack() as stack:
            for channel, place in zip(self.others, self.assembly.places, strict=True):
                reaches = map(
                    self.assembly.graph.parameters_of, self.assembly.inputs[place].tolist()
                )
                wanted = (
                    text
                    for text, reach in zip(channel.inputs.labels, reaches, strict=True)
                    if index in reach
                )
                stack.enter_context(channel.slopes_only_in(() if index is None else tuple(wanted)))
            values, gradients = self.evaluate_each(points, data[None])
        return values, gradients[:, index or 0]

    def along(self, points: Floats, data: Floats, index: int, positions: Floats) -> Floats:
        """−ln L with one parameter of each point set to each position, up to a constant a point."""
        if self.templates and self.only_scales(index):
            found = self.templates.along_signal(self.state(), points, data, index, positions)
            return self.assembly.scale * found
        moved = np.repeat(points[:1], len(positions), axis=0)
        values = np.empty((len(points), len(positions)))
        with np.errstate(all="ignore"):
            for row, point in enumerate(points):
                moved[:] = point
                moved[:, index] = positions
                values[row] = self.values(moved, data)
        return values

    def impossible(self, x: Floats, data: Floats) -> bool:
        """Whether L is exactly zero, which `evaluate` may replace by a tiny number."""
        if self.templates:
            empty = self.templates.means(self.state(), x[None])[0] == 0
            if (data[: len(empty)][empty] > 0).any():
                return True
        return any(channel.impossible(*own) for channel, *own in self._channels_at(x, data))

    def constant(self, data: Floats) -> float:
        """The part of −ln L that no parameter changes."""
        if data is self.data:
            return self._observed_constant
        assembly, bins = self.assembly, self.assembly.bins
        total = poisson_constant(data[:bins]) + assembly.constraints.constant(data[bins:])
        total += sum(
            channel.strength * channel.constant(own) for channel, _, own in assembly.split(data)
        )
        return assembly.scale * total

    @cached_property
    def _observed_constant(self) -> float:
        return self.constant(self.data[:])

    def new_metric(self) -> tuple[Metric, int]:
        """An empty metric, and the number of its rows in use."""
        return self.assembly.new_metric()

    def metric_at(self, x: Floats, data: Floats, softness: float = 0.0) -> Metric:
        """The metric at x, in this thread's scratch arrays."""
        state, work, _ = self.assembly.workspace()
        linearise_at(state, owned(data), owned(x), softness, work.gradient, work.metric)
        return work.metric

    def hessian(self, x: Floats, data: Floats) -> Hessian:
        return self._second_moments(x, data, "hessian", 1)

    def variability(self, x: Floats, data: Floats) -> Floats:
        """The gradient's covariance over repeated experiments. Without weights, the Hessian."""
        return self._second_moments(x, data, "variability", 2).dense()

    def _second_moments(self, x: Floats, data: Floats, kind: str, power: int) -> Hessian:
        """The other channels give theirs in their inputs, and the chain rule does the rest."""
        (state, work, _), x, data = self.assembly.workspace(), owned(x), owned(data)
        if self.templates:
            found = self.templates.hessian(state, work.metric, x, data)
        else:
            found = Hessian(work.metric.shared, np.zeros((len(x), len(x))))
            common_hessian(state, data, x, work.metric, found.among_shared)
        if not self.others:
            return found
        inputs, slopes = self.assembly.input_slopes(x)
        for channel, place, own in self.assembly.split(data):
            with np.errstate(all="ignore"):
                matrix = channel.strength**power * getattr(channel, kind)(inputs[place], own)
            used = np.flatnonzero(slopes[place].any(axis=0))
            rows = slopes[place][:, used]
            found.among_shared[used[:, None], used] += rows.T @ np.nan_to_num(matrix) @ rows
        for block in (found.among_shared, found.within, found.to_shared):
            block *= self.assembly.scale**power
        return found

    def descend(self, starts: Floats, datasets: Floats, region: Region, effort: Effort) -> Minima:
        """Fit each data set from its own start. Discrete choices are held."""
        if self._rescue:
            return self._rescue.descend(starts, datasets, region, effort)
        return descent.descend(self.assembly, starts, datasets, region, effort)

    def principal_axes(self, x: Floats, data: Floats, varied: Flags) -> tuple[Floats, float] | None:
        """Where the Hessian can fail: moves (columns) that raise −ln L by ½, and its noise."""
        return self._rescue.principal_axes(x, data, varied) if self._rescue else None

    @cached_property
    def _rescue(self) -> Any:
        if not any(channel.is_written for channel in self.others):
            return None
        from muhat.model.functions.rescue import Rescue

        return Rescue(self)

    def _channels_at(
        self, x: Floats, data: Floats | None = None
    ) -> Iterator[tuple[CompiledChannel, Floats, Floats]]:
        """Each of the other channels, with its inputs and its data."""
        inputs = self.assembly.inputs_at(x[None])[0] if self.others else x
        for channel, place, own in self.assembly.split(self.data if data is None else data):
            yield channel, inputs[place], own


def _assembled(description: Description, calibrated_for: int | None, scale: float) -> Model:
    model = Model.__new__(Model)
    model._assemble(description, calibrated_for, scale)
    return model


def _observing(parameter: Parameter, observed: float) -> Parameter:
    if isinstance(constraint := parameter.constraint, Gaussian | Poisson):
        return parameter._replace(constraint=constraint._replace(observed=observed))
    return parameter


def description_of(model: Model) -> Description:
    if not isinstance(model, Model):
        raise InputError(f"Expected a model, such as muhat.load returns, not {model!r:.60}.")
    return model.description


def templates_of(model: Model, purpose: str) -> Description:
    """The description of a model that must have no other channels."""
    if others := description_of(model).other_channels:
        raise InputError(
            f"{purpose} needs a model of templates, which channel {others[0].name!r} is not."
        )
    return model.description
