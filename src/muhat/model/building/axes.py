"""The axes of a channel's histograms, which are matched by name, label and edges."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple, Self

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located


class HistogramAxis(NamedTuple):
    size: int
    name: str = ""
    edges: Floats | None = None
    labels: tuple[str, ...] | None = None
    grows: bool = False  # it has only the labels that were met, so any other bin is empty
    shuffled: bool = False  # its bins come in more than one order, so a position says nothing


class Contents(NamedTuple):
    """Bin contents on their axes. A flat list has no axes. An error that was lost is NaN."""

    values: Floats
    errors: Floats | None = None
    axes: tuple[HistogramAxis, ...] = ()


class Binning(NamedTuple):
    """The axes that some histograms share, in the order of the first one."""

    axes: tuple[HistogramAxis, ...] = ()
    transposed: bool = False  # the axes come in more than one order

    @classmethod
    def of(cls, histograms: Mapping[str, Contents]) -> Self:
        """The keys are the places to name in a refusal. Growing axes add their labels."""
        binning = cls()
        for place, contents in histograms.items():
            with located(place):
                binning = binning._joined(contents.axes)
        binning._require_shared_labels([contents.axes for contents in histograms.values()])
        return binning

    @property
    def edges(self) -> Floats | None:
        return self.axes[0].edges if len(self.axes) == 1 else None

    def with_edges(self, edges: Floats) -> Floats | None:
        """Edges that were given apart from the histograms, and so by position."""
        if self.edges is None:
            self.require_order()
        return common_edges(edges, self.edges)

    def placed(self, contents: Contents) -> Contents:
        """The contents, with their axes and bins in this binning's order."""
        joined = self._joined(contents.axes)
        if not (self.axes and contents.axes):
            self.require_order()
            return contents
        order = self._order(contents.axes)
        own = [contents.axes[i] for i in order]
        self._replace(axes=joined.axes).require_order(own)
        stacked = np.array([part for part in contents[:2] if part is not None])
        stacked = stacked.transpose(0, *(1 + i for i in order))
        for dimension, (known, axis) in enumerate(zip(self.axes, own, strict=True), start=1):
            stacked = _by_label(stacked.swapaxes(1, dimension), axis, known).swapaxes(1, dimension)
        return Contents(stacked[0], None if contents.errors is None else stacked[1], self.axes)

    def other_names(self, contents: Contents) -> list[tuple[str, str]]:
        """The axes that go by another name here, and so were matched by position."""
        order = self._order(contents.axes) if self.axes and contents.axes else []
        pairs = [(contents.axes[i].name, self.axes[k].name) for k, i in enumerate(order)]
        return [pair for pair in pairs if all(pair) and pair[0] != pair[1]]

    def _order(self, axes: Sequence[HistogramAxis]) -> list[int]:
        """Which of `axes` is each of ours: the one of its name, or else the next one left."""
        if len(axes) != len(self.axes):
            own, known = ([axis.size for axis in each] for each in (axes, self.axes))
            raise InputError(f"It has {own} bins along its axes, where the others have {known}.")
        by_name = {axis.name: i for i, axis in reversed(list(enumerate(axes))) if axis.name}
        named = [by_name.pop(known.name, None) for known in self.axes]
        left = (i for i in range(len(axes)) if i not in named)
        return [next(left) if i is None else i for i in named]

    def _joined(self, axes: tuple[HistogramAxis, ...]) -> Self:
        if not (self.axes and axes):
            return self._replace(axes=self.axes or axes)
        order = self._order(axes)
        joined = tuple(_joined(known, axes[i]) for known, i in zip(self.axes, order, strict=True))
        return self._replace(axes=joined, transposed=self.transposed or order != sorted(order))

    def require_order(self, axes: Sequence[HistogramAxis] = ()) -> None:
        """Refuse to match these axes, or else a flat list, by a position that is in doubt."""
        for known, own in zip(self.axes, axes or [HistogramAxis(0)] * len(self.axes), strict=True):
            by_edges = known.labels is None and own.edges is not None
            if known.shuffled and own.labels is None and not by_edges:
                raise InputError(
                    "Bins without labels cannot be matched, because the labelled ones are out of "
                    "order or come in several orders. Label all of them, or give all one order."
                )
            if self.transposed and not own.name:
                raise InputError(
                    "Its axes need names, because the other histograms have theirs in several "
                    "orders."
                )

    def _require_shared_labels(self, everyone: list[tuple[HistogramAxis, ...]]) -> None:
        """An axis of data sets or row numbers would give each histogram bins of its own."""
        ordered = [[axes[i] for i in self._order(axes)] for axes in everyone if axes]
        for known, *each in zip(self.axes, *ordered, strict=True):
            sizes = [axis.size for axis in each if axis.labels]
            counted = all(axis.grows for axis in each) and in_natural_order(known)
            if len(sizes) > 1 and sum(sizes) == known.size and not counted:
                raise InputError(
                    f"No two histograms share a label ({_shown(known.labels or ())}). Select or "
                    "sum over that axis, or give plain arrays to match the bins by position."
                )


def common_edges(known: Floats | None, other: Floats | None) -> Floats | None:
    """The edges of two histograms that have to share their binning."""
    if known is None or other is None:
        return other if known is None else known
    # One of them may have been stored in single precision.
    tolerance = 1e-3 * np.diff(known).min(initial=np.inf)
    if known.shape != other.shape or not np.allclose(known, other, rtol=0, atol=tolerance):
        shown = (np.array2string(edges, threshold=8, separator=", ") for edges in (other, known))
        raise InputError("The bin edges {} differ from {}.".format(*shown))
    return known


def in_natural_order(axis: HistogramAxis) -> bool:
    """Whether the axis runs from low to high. Categories have no order of their own."""
    labels = axis.labels or ()
    if len(labels) < 2:
        return True
    return all(map(_is_number, labels)) and list(labels) == sorted(labels, key=float)


def root_axis(edges: Floats, labels: Sequence[str]) -> HistogramAxis:
    """ROOT doubles an axis that is filled by label, so some of its bins may have none."""
    filled = tuple(label or f"bin {i}" for i, label in enumerate(labels))
    return HistogramAxis(len(edges) - 1, edges=edges, labels=filled or None, grows=True)


def _joined(known: HistogramAxis, other: HistogramAxis) -> HistogramAxis:
    known = known._replace(name=known.name or other.name, shuffled=known.shuffled or other.shuffled)
    if known.labels is not None and other.labels is not None:
        return known if known.labels == other.labels else _with_labels(known, other.labels)
    edges = common_edges(known.edges, other.edges)
    if known.size != other.size:
        raise InputError(f"It has {other.size} bin(s) where the others have {known.size}.")
    labelled = other if known.labels is None else known
    if edges is not None and labelled.edges is None and labelled.labels is not None:
        values = [float(label) if _is_number(label) else np.nan for label in labelled.labels]
        if not ((edges[:-1] <= values) & (values < edges[1:])).all():
            raise InputError(f"The labels {_shown(labelled.labels)} do not fit the bin edges.")
    return known._replace(edges=edges, labels=labelled.labels)


def _with_labels(known: HistogramAxis, others: tuple[str, ...]) -> HistogramAxis:
    own = known.labels or ()
    for labels in (own, others):
        if len(set(labels)) < len(labels):
            raise InputError(f"The labels {_shown(labels)} cannot be matched: one is repeated.")
    labels = tuple(dict.fromkeys((*own, *others)))
    if labels == own:
        return known._replace(shuffled=True)
    labels = tuple(sorted(labels, key=float)) if all(map(_is_number, labels)) else labels
    return HistogramAxis(len(labels), known.name, labels=labels, shuffled=True)


def _by_label(stacked: Floats, own: HistogramAxis, known: HistogramAxis) -> Floats:
    """`stacked` has a row for the values and one for any errors, with `own` as its next axis."""
    if own.labels is None or known.labels is None or own.labels == known.labels:
        return stacked
    places = {label: i for i, label in enumerate(own.labels)}
    if not own.grows and (missing := [label for label in known.labels if label not in places]):
        raise InputError(f"It has no bin {missing[0]!r}, which another histogram has.")
    taken = [places.pop(label, -1) for label in known.labels]
    if extra := [label for label, i in places.items() if stacked[0, i].any()]:
        raise InputError(f"It has entries in {extra[0]!r}, which is not a bin of the channel.")
    empty = np.zeros((len(stacked), 1, *stacked.shape[2:]))
    return np.concatenate([stacked, empty], axis=1)[:, taken]


def _shown(labels: Sequence[str]) -> str:
    return ", ".join(map(repr, labels[:6])) + ", ..." * (len(labels) > 6)


def _is_number(label: str) -> bool:
    return re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+][0-9]+)?", label) is not None
