"""The fitted density of a parametric channel and its integrals, by component and with errors."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, located, require_choice
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error
from muhat.fitting.fit import Fit, fit
from muhat.model.building.arrays import column_names, named_columns
from muhat.model.model import Model, description_of
from muhat.model.parametric.data import ParametricChannel, Pieces
from muhat.model.parametric.unbinned import as_pieces

STEP = 1e-3  # of a derivative, in errors
_POINTS, _MOST_SHOWN = 101, 201


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ComponentDensity(Result):
    """Events per unit of the observables of `at`. `errors` is by component, and has a "total"."""

    channel: str
    at: dict[str, Floats]
    components: dict[str, Floats]
    total: Floats
    errors: dict[str, Floats]
    range: dict[str, Pieces]
    fit: Fit = field(metadata=UNEXPORTED)

    def __getitem__(self, name: str) -> Floats:
        return self.components[name]

    def tables(self) -> list[Table]:
        curves = {**self.components, "total": self.total}
        rows = [
            (
                *(number(x[i]) for x in self.at.values()),
                *(with_error(y[i], self.errors[n][i]) for n, y in curves.items()),
            )
            for i in range(min(len(self.total), _MOST_SHOWN))
        ]
        return [Table(f"Events per unit in {self.channel}", (*self.at, *curves), rows)]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Integral(Result):
    """Events within `range`. `errors` has each component's and the "total"'s."""

    channel: str
    range: dict[str, Pieces]
    components: dict[str, float]
    total: float
    errors: dict[str, float]

    def __getitem__(self, name: str) -> float:
        return self.components[name]

    def tables(self) -> list[Table]:
        values = {**self.components, "total": self.total}
        where = "; ".join(
            f"{n} in " + ", ".join(f"[{a:g}, {b:g}]" for a, b in p) for n, p in self.range.items()
        )
        rows = [(name, with_error(value, self.errors[name])) for name, value in values.items()]
        return [
            Table(
                f"Events in {self.channel}" + (f", for {where}" if where else ""),
                ("component", "events"),
                rows,
            )
        ]


def fitted_channel(source: Fit | Model, name: str | None) -> tuple[Fit, ParametricChannel]:
    """The fit, made now if need be, and the parametric channel of that name or the only one."""
    channels = description_of(source.model if isinstance(source, Fit) else source).other_channels
    known = {c.name: c for c in channels if isinstance(c, ParametricChannel)}
    if not known:
        raise InputError("This needs a model with shapes, from muhat.unbinned or muhat.binned.")
    if name is None and len(known) > 1:
        raise InputError(f"Choose a channel: {', '.join(known)}.")
    require_choice("channel with shapes", name := name or next(iter(known)), known)
    return source if isinstance(source, Fit) else fit(source), known[name]


def error_moves(best: Fit) -> Floats:
    """Independent moves of one standard deviation (rows)."""
    errors = best.errors.vector
    varied = np.flatnonzero((errors > 0) & (errors < np.inf))
    sizes, axes = np.linalg.eigh(best.correlation[np.ix_(varied, varied)])
    moves = np.zeros((len(varied), len(errors)))
    moves[:, varied] = (axes * np.sqrt(np.maximum(sizes, 0))).T * errors[varied]
    return moves


def _with_errors(
    best: Fit, channel: str, compute: Callable[[Any], Floats]
) -> tuple[dict[str, Floats], dict[str, Floats], Floats]:
    """By component: the values, and their linearly propagated errors; then the total."""

    def at(x: Floats) -> Floats:
        compiled, inputs = best.model.channel_at(channel, x)
        rows = compute(compiled.at(inputs))
        return np.vstack([rows, rows.sum(axis=0)])

    def change(move: Floats) -> Floats:
        try:
            return (at(x + STEP * move) - values) / STEP
        except InferenceError:  # past a bound
            return (values - at(x - STEP * move)) / STEP

    values = at(x := best.values.vector)
    errors = np.sqrt(sum((change(move) ** 2 for move in error_moves(best)), 0 * values))
    for index in np.flatnonzero(np.isinf(best.errors.vector)).tolist():
        errors[change(np.where(np.arange(len(x)) == index, abs(x[index]) + 1, 0.0)) != 0] = np.inf
    names = [
        name for name, _ in next(p for p in best.model.predictions if p.name == channel).samples
    ]
    return (
        dict(zip(names, values, strict=False)),
        dict(zip([*names, "total"], errors, strict=True)),
        values[-1],
    )


def window_of(channel: ParametricChannel, given: Any) -> dict[str, Pieces]:
    names = channel.variables()
    if given is not None and not isinstance(given, Mapping) and len(names) > 1:
        raise InputError(f"Give the range by observable, as in {{{names[0]!r}: (0, 10)}}.")
    window = {}
    for name, pieces in (
        given if isinstance(given, Mapping) else {} if given is None else {names[0]: given}
    ).items():
        require_choice("observable", name, names)
        with located(name):
            window[name] = as_pieces(pieces)
    return window


def density(
    source: Fit | Model, at: Any = None, *, range: Any = None, channel: str | None = None
) -> ComponentDensity:
    """The fitted events per unit, by component. A model is fitted first.

    at: points by observable, such as {"t": [0.5, 1.0]}; or an array, if there is one observable;
        or an observable's name, for points across its range. Others are integrated over.
    range: by observable, the part of those others to integrate over.
    """
    best, found = fitted_channel(source, channel)
    names, spans = found.variables(), {axis.name: axis.span for axis in found.axes}
    if at is None or isinstance(at, str):
        require_choice("observable", name := at or names[0], names)
        at = {name: np.linspace(*spans[name], _POINTS)}
    elif not column_names(at):
        if len(names) > 1:
            raise InputError(f"Give the points by observable, as in {{{names[0]!r}: [1, 2]}}.")
        at = {names[0]: np.atleast_1d(at)}
    if isinstance(at, Mapping):
        for name in at:
            require_choice("observable", name, names)
        at = {name: np.atleast_1d(values) for name, values in at.items()}
    points = named_columns(at, [n for n in names if n in column_names(at)] or names)
    window = window_of(found, range)
    values, errors, total = _with_errors(
        best, found.name, lambda d: d.projected(points, window=window)
    )
    return ComponentDensity(
        method="linear-propagation", channel=found.name, at=points, components=values, total=total,
        errors=errors, range=window, fit=best, warnings=best.warnings,
    )  # fmt: skip


def integral(source: Fit | Model, range: Any = None, *, channel: str | None = None) -> Integral:
    """The fitted events in a range, by component. A model is fitted first.

    range: as for `unbinned`. It may lie between the sidebands, or beyond the fitted range.
    """
    best, found = fitted_channel(source, channel)
    window = window_of(found, range)
    values, errors, total = _with_errors(best, found.name, lambda d: d.projected({}, window=window))
    return Integral(
        method="linear-propagation",
        channel=found.name,
        range=window,
        components={name: float(value[0]) for name, value in values.items()},
        total=float(total[0]),
        errors={name: float(error[0]) for name, error in errors.items()},
        warnings=best.warnings,
    )
