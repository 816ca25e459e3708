"""Histograms as users hand them over: numbers, UHI histograms, or labelled arrays."""

import reprlib
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.model.building.axes import Binning, Contents, HistogramAxis, root_axis
from muhat.model.validate import require_bins

_UNNAMED = (None, "xaxis", "yaxis", "zaxis")


class Template(NamedTuple):
    """Bin contents, with their absolute simulation errors and bin edges where known."""

    values: Any
    errors: Any = None
    edges: Any = None


def require_unmasked(what: str, source: Any) -> None:
    """NumPy drops a mask in silence, also from the rows of a list."""
    rows = source if isinstance(source, list | tuple) else [source]
    if not any(issubclass(kind, np.ma.MaskedArray) for kind in set(map(type, rows))):
        return
    if (mask := np.concatenate([np.ma.getmaskarray(row).ravel() for row in rows])).any():
        raise InputError(
            f"{what}: There are masked entries, from number {mask.argmax()} on. Remove them first."
        )


def as_numbers(what: str, source: Any) -> Floats:
    """A private array of finite floats, so that later changes to `source` cannot reach a model."""
    require_unmasked(what, source)
    try:
        numbers = np.array(source, dtype=float, ndmin=1)
    except (TypeError, ValueError, OverflowError):
        raise InputError(f"{what} must be numbers, not {reprlib.repr(source)}.") from None
    if (unknown := np.isnan(numbers)).any():
        raise InputError(f"{what} must be numbers, and entry {unknown.argmax()} is not.")
    return numbers


def as_edges(source: Any, size: int) -> Floats:
    edges = as_numbers("The edges", source)
    if edges.shape != (size + 1,) or (np.diff(edges) <= 0).any():
        raise InputError(f"{size} bin(s) need {size + 1} increasing edges.")
    return edges


def as_contents(source: Any, what: str = "The bin contents") -> Contents:
    """Checked contents, with all that the source says about its axes."""
    if isinstance(source, Contents):
        contents = source
    elif isinstance(source, Template):
        contents = _from_template(source)
    elif hasattr(source, "axes") and hasattr(source, "variances"):
        contents = _from_histogram(source)
    elif _is_numpy_histogram(source):
        contents = _from_template(Template(source[0], edges=source[1]))
    elif isinstance(source, Mapping):
        raise InputError("Templates by mass are not allowed here.")
    else:
        contents = _from_array(what, source)
    require_bins("The content", contents.values.ravel(), contents.values.size)
    return contents


def as_template(source: Any, *, one_axis: bool = False) -> Template:
    """Checked, flat arrays. Several axes are unrolled with the last one changing fastest."""
    values, errors, axes = as_contents(source)
    if one_axis and values.squeeze().ndim > 1:
        raise InputError("It must have one axis. Make a channel or a model of each row.")
    binning = Binning(axes)
    if binning.edges is None:
        binning.require_order()
    if errors is not None:
        errors = None if np.isnan(errors).all() else known_errors(errors)
    return Template(values.ravel(), errors, binning.edges)


def known_errors(errors: Floats) -> Floats:
    if (lost := np.isnan(errors := errors.ravel())).any():
        raise InputError(
            f"The variance of bin {lost.argmax()} is missing, negative or not a number. Weighted "
            "or scaled histograms must store their squared weights (Weight storage, or Sumw2). "
            "Or give the values and their errors apart."
        )
    require_bins("The error", errors, errors.size, signed=False)
    return errors


def _is_numpy_histogram(source: Any) -> bool:
    return (
        type(source) is tuple
        and len(source) == 2
        and all(isinstance(part, np.ndarray) and part.ndim == 1 for part in source)
        and source[0].size + 1 == source[1].size
    )


def _from_template(template: Template) -> Contents:
    values, errors, axes = as_contents(template.values)._replace(errors=None)
    if template.errors is not None:
        given = as_contents(template.errors, "The errors")
        with located("errors"):
            if not axes:
                Binning(given.axes).require_order()
            errors = Binning(axes).placed(given).values.ravel()
        require_bins("The error", errors, values.size, signed=False)
        errors = errors.reshape(values.shape)
    if template.edges is None:
        return Contents(values, errors, axes)
    edges = Binning(axes).with_edges(as_edges(template.edges, values.size))
    axis = axes[0] if len(axes) == 1 else HistogramAxis(values.size)
    flat = None if errors is None else errors.ravel()
    return Contents(values.ravel(), flat, (axis._replace(edges=edges),))


def _from_array(what: str, source: Any) -> Contents:
    """Lists and arrays. Those of pandas and xarray bring their indexes."""
    values = as_numbers(what, source)
    if hasattr(source, "dims") and hasattr(source, "indexes"):
        axes = [
            _index_axis(source.indexes.get(name), size)._replace(name=str(name))
            for name, size in source.sizes.items()
        ]
    elif hasattr(source, "iloc"):
        values = values[:, 0] if values.shape[1:] == (1,) else values
        axes = list(map(_index_axis, source.axes, values.shape))
        if values.ndim == 1 and (cut := _from_intervals(list(source.index), values, axes[0].name)):
            return cut
    else:
        values = np.atleast_1d(values.squeeze())
        axes = list(map(HistogramAxis, values.shape))
    flat = len(axes) == 1 and axes[0].labels is None and axes[0].edges is None
    return Contents(values, None, () if flat else tuple(axes))


def _from_intervals(index: list[Any], values: Floats, name: str) -> Contents | None:
    """The bins of pandas.cut, which value_counts sorts by their contents."""
    if not (index and all(hasattr(entry, "left") for entry in index)):
        return None
    order = np.argsort([interval.left for interval in index])
    lows, highs = np.array([(index[i].left, index[i].right) for i in order], dtype=float).T
    if (lows[1:] != highs[:-1]).any():
        return None
    shuffled = bool((np.diff(order) < 0).any())
    axis = HistogramAxis(len(index), name, np.append(lows, highs[-1]), shuffled=shuffled)
    return Contents(values[order], None, (axis,))


def _index_axis(index: Any, size: int) -> HistogramAxis:
    """The default index of 0, 1, 2... says nothing about the bins."""
    entries = [] if index is None else list(index)
    name = getattr(index, "name", None)
    axis = HistogramAxis(size, "" if name is None else str(name))
    if not entries or (name is None and entries == list(range(size))):
        return axis
    numeric = all(isinstance(entry, Real) for entry in entries)
    shuffled = numeric and entries != sorted(entries)
    return axis._replace(labels=tuple(map(_label, entries)), shuffled=shuffled)


def _label(entry: Any) -> str:
    """One spelling of 1, 1.0, True and "1"."""
    whole = isinstance(entry, Real | np.bool_) and float(entry).is_integer()
    return str(int(entry) if whole else entry)


def _from_histogram(histogram: Any) -> Contents:
    if histogram.kind != "COUNT":
        raise InputError("A profile histogram holds means, not yields.")
    axes = tuple(map(_histogram_axis, histogram.axes))
    values = as_numbers("The bin contents", histogram.values())
    if axes and values.shape != tuple(axis.size for axis in axes):
        raise InputError("The histogram has several values in each bin. Select one.")
    variances = _stored_by_root(histogram) if hasattr(histogram, "member") else None
    variances = histogram.variances() if variances is None else variances
    if variances is None:
        return Contents(values, np.full(values.shape, np.nan), axes)
    # Without stored weights, a histogram reports its contents, which may be negative.
    valid = (variances >= 0) | (variances == values)
    return Contents(values, np.where(valid, np.sqrt(np.abs(variances, dtype=float)), np.nan), axes)


def _stored_by_root(histogram: Any) -> Floats | None:
    """uproot reports a faulty variance as 0, and overlooks the entries in a buffer."""
    if histogram.member("fBufferSize") and histogram.member("fBuffer")[0] > 0:
        raise InputError("It has entries in its buffer. Call BufferEmpty(1) before writing it.")
    squares, shape = np.asarray(histogram.member("fSumw2")), histogram.values(flow=True).shape
    if squares.size != np.prod(shape):
        return None
    return squares.reshape(shape, order="F")[(slice(1, -1),) * len(shape)]


def _histogram_axis(axis: Any) -> HistogramAxis:
    if hasattr(axis, "member"):  # uproot lists labels in the order in which they were set
        stored = enumerate(axis.member("fLabels", none_if_missing=True) or (), start=1)
        by_bin = {label.member("@fUniqueID") or place: str(label) for place, label in stored}
        labels = [by_bin.get(i + 1, "") for i in range(len(axis))] if by_bin else []
        return root_axis(np.asarray(axis.edges(), dtype=float), labels)
    name = getattr(axis, "name", None)
    found = HistogramAxis(size := len(axis), "" if name in _UNNAMED else str(name))
    if axis.traits.discrete:
        grows = getattr(axis.traits, "growth", False)
        return found._replace(labels=tuple(_label(axis[i]) for i in range(size)), grows=grows)
    edges = [axis[0][0], *(axis[i][1] for i in range(size))]
    return found._replace(edges=as_edges(edges, size))
