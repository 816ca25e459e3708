"""A stored TH1, TH2 or TH3, with the contents that ROOT would report for it."""

import struct
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError

_PLAIN_TYPES = {"TH1F": ">f4", "TH1D": ">f8"}
_PLAIN_VERSIONS = (6, 7, 8)  # of TH1 in ROOT 5 and 6
_PART = struct.Struct(">IH")  # length and version
_BINNING = struct.Struct(">idd")
_ZOOMED = 1 << 11  # TAxis::kAxisRange, in fBits
_CAN_EXTEND = 1 << 1  # TAxis::kCanExtend, in fBits2


class Histogram(NamedTuple):
    """Bin contents without under- and overflow, flattened so that the last axis runs fastest."""

    values: Floats
    variances: Floats  # NaN where the stored one is NaN or negative
    axes: tuple[Floats, ...]  # the edges along each axis
    labels: tuple[tuple[str, ...], ...] = ()  # of the bins along each axis, if any has them
    zoomed_total: float | None = None  # ROOT's Integral(), if an axis was saved with a range
    has_sumw2: bool = True  # without it, ROOT takes the contents for the variances
    observables: tuple[str, ...] = ()  # the names of its axes, if it is RooFit's
    is_density: bool = False  # whether it is a RooHistPdf, whose total says nothing

    @property
    def edges(self) -> Floats | None:
        return self.axes[0] if len(self.axes) == 1 else None

    @property
    def lost_variances(self) -> bool:
        """Whether it was weighted or scaled, but stored without the sums of squared weights."""
        return not self.has_sumw2 and bool((self.values != self.values.round()).any())


def read_histogram(key: Any) -> Histogram:
    """`key` is uproot's handle on a record."""
    return _plain_histogram(key) or _any_histogram(key.get())


def _any_histogram(stored: Any) -> Histogram:
    values = np.array(stored.values(flow=True), dtype=float)
    squares = np.array(stored.member("fSumw2"), dtype=float)
    has_sumw2 = squares.size == values.size
    variances = _variances(values, squares.reshape(values.shape, order="F") if has_sumw2 else None)
    axes = stored.axes
    if (entries := _unflushed_entries(stored)).size:
        weights, cells = entries[0], tuple(map(_bins_of, axes, entries[1:]))
        has_sumw2 = has_sumw2 or not values.any()
        np.add.at(values, cells, weights)
        np.add.at(variances, cells, weights**2)
    inner = (slice(1, -1),) * len(axes)
    shown = tuple(map(_shown_bins, axes))
    labels = tuple(map(_labels, axes))
    return Histogram(
        values[inner].ravel(),
        variances[inner].ravel(),
        tuple(np.asarray(axis.edges(), dtype=float) for axis in axes),
        labels if any(labels) else (),
        None if shown == inner else float(values[shown].sum()),
        has_sumw2,
    )


def _variances(values: Floats, squares: Floats | None) -> Floats:
    return np.abs(values) if squares is None else np.where(squares >= 0, squares, np.nan)


def _unflushed_entries(stored: Any) -> Floats:
    """Rows of weights and coordinates that ROOT would put in the bins when they are first read."""
    buffer = np.array(stored.member("fBuffer") if stored.member("fBufferSize") else [0], float)
    # The buffer starts with the number of entries, which is negative once they are in the bins.
    count, width = max(int(buffer[0]), 0), 1 + len(stored.axes)
    entries = buffer[1 : 1 + count * width].reshape(count, width).T
    if count and stored.classname[-1] not in "FD" and (entries[0] % 1).any():
        raise InputError("It holds integers, but its buffer has fractional weights.")
    return entries


def _bins_of(axis: Any, coordinates: Floats) -> Any:
    """Numbered as in ROOT, where 0 is the underflow."""
    bins, low, high = (axis.member(name) for name in ("fNbins", "fXmin", "fXmax"))
    inside = (low <= coordinates) & (coordinates < high)
    if high <= low or (axis.member("fBits2") & _CAN_EXTEND and not inside.all()):
        raise InputError(
            "It was written with entries in its buffer, before ROOT had chosen its bins. "
            "Call BufferEmpty(1) before writing it."
        )
    if len(axis.member("fXbins")):
        return np.searchsorted(axis.edges(), coordinates, side="right")
    positions = bins * (coordinates - low) / (high - low)
    return 1 + np.where(inside, positions, np.where(coordinates < low, -1, bins)).astype(int)


def _shown_bins(axis: Any) -> slice:
    if axis.member("@fBits") & _ZOOMED:
        return slice(axis.member("fFirst"), axis.member("fLast") + 1)
    return slice(1, -1)


def _labels(axis: Any) -> tuple[str, ...]:
    """ROOT keeps them in the order in which they were set, each with the number of its bin."""
    stored = enumerate(axis.member("fLabels", none_if_missing=True) or (), start=1)
    by_bin = {label.member("@fUniqueID") or place: str(label) for place, label in stored}
    return tuple(by_bin.get(b + 1, "") for b in range(len(axis))) if by_bin else ()


def _plain_histogram(key: Any) -> Histogram | None:
    """A TH1F or TH1D of a known version, without a zoom, labels or a buffer; otherwise None.

    A card reads thousands of histograms, and uproot spends most of its time on their titles,
    colours and unused axes. Each of those parts starts with its length, so it can be skipped.
    """
    if key.fClassName not in _PLAIN_TYPES:
        return None
    record = key.get_uncompressed_chunk_cursor()[0].raw_data
    base = _PART.size
    if _PART.unpack_from(record, base)[1] not in _PLAIN_VERSIONS:
        return None
    x_axis = _skip(record, base + _PART.size, 4) + 4  # name, line, fill, marker; number of cells
    binning = _skip(record, x_axis + _PART.size, 2)  # name, style
    bins, low, high = _BINNING.unpack_from(record, binning)
    edges = _array(record, binning + _BINNING.size)
    bits = x_axis + 2 * _PART.size + 6  # a version and an identifier
    labels = _skip_text(record, binning + _BINNING.size + 4 + edges.nbytes + 11)  # range; time
    contours = _skip(record, x_axis, 3) + 68  # the axes; two shorts and eight sums
    squares = _array(record, sumw2 := contours + 4 + _array(record, contours).nbytes)
    buffer = _skip(record, _skip_text(record, sumw2 + 4 + squares.nbytes), 1)  # option; functions
    flags, *extras = (struct.unpack_from(">I", record, at)[0] for at in (bits, labels, buffer))
    if flags & _ZOOMED or any(extras):
        return None
    values = _array(record, _skip(record, base, 1), _PLAIN_TYPES[key.fClassName])
    if values.size != bins + 2 or squares.size not in (0, bins + 2):
        return None
    if edges.size != bins + 1:
        edges = _even_edges(bins, low, high)
    variances = _variances(values, squares if squares.size else None)
    return Histogram(values[1:-1], variances[1:-1], (edges,), has_sumw2=bool(squares.size))


def _skip(record: Any, position: int, parts: int) -> int:
    for _ in range(parts):
        position += 4 + (_PART.unpack_from(record, position)[0] & 0x3FFFFFFF)
    return position


def _skip_text(record: Any, position: int) -> int:
    if (length := int(record[position])) < 255:
        return position + 1 + length
    return position + 5 + int(struct.unpack_from(">I", record, position + 1)[0])


def _array(record: Any, position: int, dtype: str = ">f8") -> Floats:
    (size,) = struct.unpack_from(">I", record, position)
    return np.frombuffer(record, dtype, size, position + 4).astype(float)


def _even_edges(bins: int, low: float, high: float) -> Floats:
    edges = low + np.arange(bins + 1) * ((high - low) / bins)
    edges[-1] = high
    return edges
