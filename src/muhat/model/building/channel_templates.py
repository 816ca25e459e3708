"""One channel's histograms, brought into its bins."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.model.building.axes import Binning, Contents, HistogramAxis, common_edges
from muhat.model.building.histograms import as_contents, as_edges, as_numbers, known_errors
from muhat.model.building.morphing import morph_template
from muhat.model.description import Channel
from muhat.model.validate import require_bins

_NO_WEIGHTS = (
    "Its variances equal its contents, which are not whole numbers. If it was weighted or scaled "
    "without storing the squared weights, its simulation errors are wrong: give them apart."
)


class ChannelTemplates:
    """The data and the samples settle the bins, which the variations then have to fit."""

    def __init__(
        self, observed: Any, samples: Mapping[str, Any], edges: Any, mass: float | None
    ) -> None:
        self._mass = mass
        self.warnings: list[str] = []
        with located("observed"):
            histograms = {"observed": (data := as_contents(observed))}
        self.samples = {name: _read(f"sample {name!r}", samples[name]) for name in samples}
        for name, read in self.samples.items():
            by_mass = read if isinstance(read, dict) else {None: read}
            histograms |= {_place(f"sample {name!r}", at): by_mass[at] for at in by_mass}
        self.binning = Binning.of(histograms)
        with located("observed"):
            self.observed = self.binning.placed(data).values.ravel()
        self.edges = self.binning.edges
        if edges is not None:
            self.edges = self.binning.with_edges(as_edges(edges, self.observed.size))

    def channel(self, name: str) -> Channel:
        """The channel without its samples. It keeps what later data have to be matched to."""
        axes = tuple(axis._replace(shuffled=False) for axis in self.binning.axes)
        matters = len(axes) > 1 or any(axis.labels for axis in axes)
        return Channel(name, self.observed, (), edges=self.edges, axes=axes if matters else None)

    def template(self, place: str, source: Any, *, with_errors: bool = False) -> Contents:
        """Flat values and errors, morphed if they come by mass. `with_errors` insists on these."""
        read = _read(place, source)
        if not isinstance(read, dict):
            values, errors, _ = self._placed(place, read, with_errors)
            return Contents(values.ravel(), None if errors is None else errors.ravel())
        placed = {at: self._placed(_place(place, at), read[at], with_errors) for at in read}
        with located(place):
            if self._mass is None:
                raise InputError("It has templates by mass, so the model needs a mass.")
            return Contents(*morph_template(placed, mass=self._mass, edges=self.edges)[:2])

    def _placed(self, place: str, contents: Contents, with_errors: bool) -> Contents:
        with located(place):
            values, errors, axes = self.binning.placed(contents)
            require_bins("The template", values.ravel(), self.observed.size)
            common_edges(self.edges, Binning(axes).edges)
            if errors is not None and (with_errors or np.isfinite(errors).all()):
                errors = known_errors(errors).reshape(values.shape)
                if (
                    with_errors
                    and (values % 1).any()
                    and np.allclose(errors**2, abs(values), atol=0)
                ):
                    self.warnings.append(f"{place}: {_NO_WEIGHTS}")
            else:
                errors = None
        for own, known in self.binning.other_names(contents):
            self.warnings.append(f"{place}: Its axis {own!r} is taken for the channel's {known!r}.")
        return Contents(values, errors)


def bin_errors(source: Any, binnings: Sequence[Binning]) -> Floats:
    """One error for each bin, channel after channel."""
    contents = as_contents(source, "The errors")
    if len(binnings) == 1 and binnings[0].axes:
        return binnings[0].placed(contents).values.ravel()
    _require_positions(contents.axes, binnings)
    return contents.values.ravel()


def bin_covariance(source: Any, binnings: Sequence[Binning]) -> Floats:
    """A row for each bin, channel after channel."""
    axes = binnings[0].axes
    if _is_table(source) and len(binnings) == len(axes) == 1 and axes[0].labels:
        return _along(source, axes[0])
    _require_positions(as_contents(source).axes if _is_table(source) else (), binnings)
    return as_matrix(source, ())


def as_matrix(source: Any, names: Sequence[str]) -> Floats:
    """A table's columns follow its rows. If it has any of `names`, both follow those."""
    if not _is_table(source):
        return as_numbers("The matrix", source)
    rows = as_contents(source).axes[0]
    named = not set(names).isdisjoint(rows.labels or ())
    return _along(source, HistogramAxis(len(names), labels=tuple(names)) if named else rows)


def _is_table(source: Any) -> bool:
    return hasattr(source, "columns") and len(source.columns) > 1


def _along(table: Any, axis: HistogramAxis) -> Floats:
    values, _, axes = as_contents(table, "The matrix")
    rows, columns = (each._replace(name="") for each in axes)
    columns = columns if columns.labels or rows.size != columns.size else rows
    return Binning((axis._replace(name=""),) * 2).placed(Contents(values, None, (rows, columns)))[0]


def _require_positions(axes: tuple[HistogramAxis, ...], binnings: Sequence[Binning]) -> None:
    for binning in (Binning(axes), *binnings):
        binning.require_order()
    if any(own.labels for own in axes) and any(a.labels for b in binnings for a in b.axes):
        raise InputError(
            "Its labels cannot be matched here. Give a plain array, in the bins' order."
        )


def _place(place: str, mass: Any) -> str:
    return place if mass is None else f"{place}: mass {mass}"


def _read(place: str, source: Any) -> Contents | dict[Any, Contents]:
    with located(place):
        if not isinstance(source, Mapping):
            return as_contents(source)
        as_numbers("The masses", list(source))
    by_mass = {}
    for mass, template in source.items():
        with located(_place(place, mass)):
            by_mass[mass] = as_contents(template)
    return by_mass
