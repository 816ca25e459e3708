"""Yields before and after the fit, with their uncertainties."""

from dataclasses import dataclass, field, replace
from itertools import accumulate, pairwise

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import names_reached
from muhat.core.parameters import Values
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.fitting.fit import Fit, fit
from muhat.model.model import Model, description_of
from muhat.model.usage import with_validation_inside

MAX_ENTRIES = 200_000_000
_STEP = 1e-3  # of a derivative, in errors


@dataclass(frozen=True)
class Yield:
    """A prediction and its uncertainty, in each bin and summed over the channel."""

    name: str
    is_signal: bool
    bins: Floats
    bin_errors: Floats
    value: float
    error: float


@dataclass(frozen=True)
class Prediction:
    """One channel's samples, the sum of those that are not signal, and the sum of all.

    Pooled simulation errors belong to no sample: they count in `background` and `total` only.
    """

    samples: tuple[Yield, ...]
    background: Yield
    total: Yield

    def __getitem__(self, name: str) -> Yield:
        return {sample.name: sample for sample in self.samples}[name]


@dataclass(frozen=True)
class ChannelYields:
    """`observed` has a count for each bin. `edges` is None if the model does not know them.

    Only a validation region has a `significance`: that of its total count over the post-fit
    prediction, in standard deviations. `bin_significances` has the same for each bin.
    """

    name: str
    edges: Floats | None
    observed: Floats
    pre_fit: Prediction
    post_fit: Prediction
    significance: float | None = None
    bin_significances: Floats | None = None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Yields(Result):
    """`fixed` holds the values that were held in the fit. Tables go bin by bin if `by_bin`."""

    fixed: dict[str, Floats]
    channels: tuple[ChannelYields, ...]
    by_bin: bool = field(metadata=UNEXPORTED)

    def __getitem__(self, name: str) -> ChannelYields:
        return {channel.name: channel for channel in self.channels}[name]

    def tables(self) -> list[Table]:
        if not self.by_bin:
            return [_table(channel, None) for channel in self.channels]
        return [_table(c, b) for c in self.channels for b in range(len(c.observed))]


def _table(channel: ChannelYields, place: int | None) -> Table:
    def cells(prediction: Prediction) -> list[tuple[str, str]]:
        any_signal = any(sample.is_signal for sample in prediction.samples)
        parts = [*prediction.samples, *[prediction.background] * any_signal, prediction.total]
        if place is None:
            return [(part.name, with_error(part.value, part.error)) for part in parts]
        return [(part.name, with_error(part.bins[place], part.bin_errors[place])) for part in parts]

    pairs = zip(cells(channel.pre_fit), cells(channel.post_fit), strict=True)
    rows = [(name, before, after) for (name, before), (_, after) in pairs]
    count = number(channel.observed.sum() if place is None else channel.observed[place], 7)
    title = f"Yields in {channel.name}" + ("" if place is None else f", bin {place}")
    rows.append(("data", count, count))
    if (by_bin := channel.bin_significances) is not None:
        title += " (validation, not fitted)"
        z = channel.significance if place is None else by_bin[place]
        rows.append(("significance", "", f"{z:+.2f}σ"))
    return Table(title, ("sample", "pre-fit", "post-fit"), rows)


def _significances(counts: Floats, means: Floats, errors: Floats) -> Floats:
    """From the mid-p of each count, whose mean follows a gamma distribution of this width."""
    from scipy import special

    with np.errstate(all="ignore"):
        shape = np.minimum((means / errors) ** 2, 1e10 * np.maximum(means, 1))
        share, least = means / (means + shape), np.maximum(counts + np.array([[0], [1]]), 1e-300)
        above = special.betainc(least, shape, share).mean(axis=0)
        below = special.betaincc(least, shape, share).mean(axis=0)
        z = np.where(above < below, -special.ndtri(above), special.ndtri(below))
    return np.where(
        means > 0, np.where(np.isinf(errors), 0.0, z), np.where(counts > 0, np.inf, 0.0)
    )


def _validated(channel: ChannelYields) -> ChannelYields:
    counts, total = channel.observed, channel.post_fit.total
    pairs = (counts, counts.sum()), (total.bins, total.value), (total.bin_errors, total.error)
    z = _significances(*(np.append(*pair) for pair in pairs))
    return replace(channel, significance=float(z[-1]), bin_significances=z[:-1])


class _Quantities:
    """Every row of every channel (samples, background, total) as one vector: bins, then sums."""

    def __init__(self, model: Model) -> None:
        self.model, pois, functions = model, set(model.pois), model.description.functions
        sizes = [len(channel.observed) for channel in model.predictions]
        cells = sum(len(c.samples) * size for c, size in zip(model.predictions, sizes, strict=True))
        self.rows, signal_cells, signal_bins, sources, first = [], [], [], [], 0
        for channel, first_bin in zip(
            model.predictions, accumulate(sizes, initial=0), strict=False
        ):
            bins = np.arange(len(channel.observed))
            for name, formulas in channel.samples:
                self.rows.append(
                    (name, is_signal := not pois.isdisjoint(names_reached(formulas, functions)))
                )
                sources.append(first + bins)
                first += len(bins)
                signal_cells += sources[-1].tolist() * is_signal
                signal_bins += (first_bin + bins).tolist() * is_signal
            self.rows += [("total background", False), ("total", False)]
            sources += [cells + first_bin + bins, cells + sum(sizes) + first_bin + bins]
        self.signal_cells, self.signal_bins = np.array([signal_cells, signal_bins], dtype=int)
        self.sources, self.starts = np.concatenate(sources), np.cumsum([0, *map(len, sources)])
        if max(len(self.sources), len(model.parameters)) * len(model.parameters) > MAX_ENTRIES:
            raise InputError(f"Yields times parameters exceed the limit of {MAX_ENTRIES:,}.")

    def at(self, x: Floats) -> Floats:
        cells, totals = self.model.flat_yields(x)
        signal = np.bincount(self.signal_bins, cells[self.signal_cells], len(totals))
        bins = np.concatenate([cells, totals - signal, totals])[self.sources]
        bins[np.abs(bins) < 1e-40] = 0
        return np.concatenate([bins, np.add.reduceat(bins, self.starts[:-1])])

    def changes(self, x: Floats, steps: Floats) -> Floats:
        """The change for each parameter's step (rows)."""
        centre, changes = self.at(x), np.zeros((len(x), len(self.sources) + len(self.rows)))
        for index in np.flatnonzero(steps):
            moved = x.copy()
            moved[index] += steps[index]
            changes[index] = self.at(moved) - centre
        return changes

    def predictions(self, x: Floats, variances: Floats) -> list[Prediction]:
        values, errors, sums = self.at(x), np.sqrt(np.maximum(variances, 0)), self.starts[-1]
        rows = (
            Yield(*row, values[a:b], errors[a:b], float(values[i]), float(errors[i]))
            for i, (row, (a, b)) in enumerate(
                zip(self.rows, pairwise(self.starts), strict=True), sums
            )
        )
        return [
            Prediction(tuple(next(rows) for _ in channel.samples), next(rows), next(rows))
            for channel in self.model.predictions
        ]


def _prior_variances(quantities: _Quantities, x: Floats) -> Floats:
    """The mean square of the changes at ±1σ, so that same-sign variations count too."""
    parameters = quantities.model.parameters
    varied = ~parameters.fixed & ~np.isnan(parameters.widths)
    above = [getattr(part.constraint, "sigma_above", None) or 0 for part in parameters.flat]
    reach = -parameters.widths, np.where(above, above, parameters.widths)
    down, up = (
        quantities.changes(x, np.where(varied, ends - x, 0))
        for ends in np.clip(x + np.array(reach), parameters.lower, parameters.upper)
    )
    variances: Floats = (down**2 + up**2).sum(axis=0) / 2
    for names, matrix in quantities.model.description.correlations:
        rows = np.concatenate([np.arange(len(x))[parameters.where(name)] for name in names])
        slopes = (up[rows] - down[rows]) / 2
        variances += ((matrix - np.eye(len(rows))) @ slopes * slopes).sum(axis=0)
    return variances


def _fitted_variances(quantities: _Quantities, best: Fit) -> Floats:
    """J·Σ·Jᵀ; infinite for a quantity that moves along a direction that the data do not bound."""
    x, covariance = best.values.vector, best.best.covariance
    matrix = best.covariance.copy() if best.choices or best.model.weighted else covariance.matrix()
    loose = np.flatnonzero(np.isinf(covariance.variances))
    for index in loose.tolist():
        matrix[index, index] = covariance.times(1.0 * (np.arange(len(x)) == index))[index]
    steps = _STEP * np.sqrt(np.maximum(matrix.diagonal(), 0))
    steps[loose] = _STEP * np.maximum(np.abs(x[loose]), 0.1)
    slopes = quantities.changes(x, steps) - quantities.changes(x, -steps)
    slopes /= np.where(steps > 0, 2 * steps, 1)[:, None]
    responses = matrix @ slopes
    variances: Floats = (responses * slopes).sum(axis=0)
    for index in loose.tolist():
        unexplained = best.best.hessian.column(index) @ responses - slopes[index]
        variances[np.abs(unexplained) > 1e-3 * np.abs(slopes[loose]).max(axis=0) + 1e-9] = np.inf
    return variances


def yields(model: Model, *, fixed: Values | None = None, by_bin: bool = False) -> Yields:
    """Each sample's yield and uncertainty, by channel and by bin, before and after the fit.

    Validation regions are predicted from the fit to the other channels.

    fixed: values to hold, such as {"mu": 0} for the background-only fit. The pre-fit yields
        always use the start values, so that they still show the signal.
    by_bin: show a table for each bin. The result holds the bins either way.
    """
    if not description_of(model).channels and not model.predictions:
        raise InputError("A custom likelihood predicts no yields.")
    regions = {channel.name for channel in model.description.validation}
    whole = Model(with_validation_inside(model.description)) if regions else model
    quantities, best, start = _Quantities(whole), fit(model, fixed=fixed), model.parameters.start
    before = quantities.predictions(start, _prior_variances(quantities, start))
    after = quantities.predictions(best.values.vector, _fitted_variances(quantities, best))
    held = f"The post-fit uncertainties hold {', '.join(best.at_bound[:8])} at the bound."
    channels = (
        ChannelYields(channel.name, channel.edges, channel.observed, pre_fit, post_fit)
        for channel, pre_fit, post_fit in zip(whole.predictions, before, after, strict=True)
    )
    return Yields(
        method="linear-propagation",
        fixed={name: best.values[name] for name in fixed or {}},
        channels=tuple(_validated(c) if c.name in regions else c for c in channels),
        by_bin=by_bin,
        warnings=(*best.warnings, *[held] * bool(best.at_bound)),
    )
