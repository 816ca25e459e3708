"""Random events from a density."""

from collections.abc import Callable

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InferenceError
from muhat.kernels.parametric.drawing import invert
from muhat.model.parametric.data import inside
from muhat.model.parametric.fitted import FittedDensity, every_pair, subdivided
from muhat.model.parametric.programs import Plan

_STARTS = 4096
_CELLS, _GIVEN_CELLS = 60_000, 32  # of the envelope over linked observables
_HEADROOM, _MAX_ROUNDS = 1.3, 2000


def draw_events(density: FittedDensity, counts: Ints, generator: np.random.Generator) -> Floats:
    """(observable, event), for toys of these sizes laid end to end."""
    axes, total = density.programs.axes, int(counts.sum())
    if len(axes) == 1:
        name = axes[0].name
        return _from_table(
            density, name, lambda x: density.projected({name: x}).sum(axis=0), total, generator
        )[None]
    given, weights = density.channel.given_rows, density.channel.description.weights
    if not len(given):
        given = np.zeros((0, total))
    elif density.channel.extended or weights is not None:
        density.typical_rows(1)  # refuses if there are none
        shares = None if weights is None else weights / weights.sum()
        given = given[:, generator.choice(given.shape[1], total, p=shares)]
    else:
        given = np.tile(given, len(counts))
    events = np.empty((len(axes), total))
    events[density.is_given], events[~density.is_given] = (
        given,
        _Terms(density, generator).draw(given),
    )
    return events


def _from_table(
    density: FittedDensity,
    name: str,
    heights: Callable[[Floats], Floats],
    count: int,
    generator: np.random.Generator,
) -> Floats:
    """By the inverse of a table whose cells are finer the more events there are."""
    panels = density.panels(name)
    edges = subdivided(
        panels, int(min(max(16 * count**0.25, 128), 2048, max(2**18 // len(panels), 4)))
    )
    middles, axis = (
        (edges[1:] + edges[:-1]) / 2,
        next(a for a in density.programs.axes if a.name == name),
    )
    shares = np.append(
        0.0,
        np.cumsum(np.maximum(heights(middles), 0) * np.diff(edges) * inside(middles, axis.pieces)),
    )
    shares /= shares[-1]
    values = generator.random(count)
    invert(
        edges,
        shares,
        np.searchsorted(shares, np.arange(_STARTS) / _STARTS, side="right") - 1,
        values,
    )
    return values


class _Terms:
    """Each event picks a term of the sum, and draws each group of linked observables in it.

    Terms with a negative yield are left out, and the events are then thinned to the true density.
    """

    def __init__(self, density: FittedDensity, generator: np.random.Generator) -> None:
        self.density, self.generator, self.programs = density, generator, density.programs
        self.yields, self.groups, self.values = density.programs.terms()

    def draw(self, given: Floats) -> Floats:
        events, waiting = (
            np.empty((len(self.programs.own), given.shape[1])),
            np.arange(given.shape[1]),
        )
        for _ in range(_MAX_ROUNDS):
            yields = self.density.run(
                self.yields, given[:, waiting] if len(given) else given[:, :1]
            )
            drawn = self._from_positive_terms(np.maximum(yields, 0), given[:, waiting])
            kept = np.ones(len(waiting), dtype=bool)
            if (yields < 0).any():
                values = self.density.run(self.values, np.vstack([drawn, given[:, waiting]]))
                proposal = np.maximum(values, 0) * (yields > 0)
                if (values > proposal + 1e-9 * proposal.sum(axis=0)).any():
                    raise InferenceError(
                        "Toys in several observables need shapes that keep one sign."
                    )
                kept = self.generator.random(len(waiting)) * proposal.sum(axis=0) < values.sum(
                    axis=0
                )
            events[:, waiting[kept]], waiting = drawn[:, kept], waiting[~kept]
            if not len(waiting):
                return events
        raise InferenceError(
            "The negative components cancel nearly all of the others, so toys cannot be drawn."
        )

    def _from_positive_terms(self, yields: Floats, given: Floats) -> Floats:
        ends, count = np.cumsum(yields, axis=0), given.shape[1]
        picked = (self.generator.random(count) * ends[-1] > ends[:-1]).sum(axis=0)
        events = np.empty((len(self.programs.own), count))
        users: dict[tuple[tuple[str, ...], Plan], list[int]] = {}
        for term, groups in enumerate(self.groups):
            for group in groups:
                users.setdefault(group, []).append(term)
        for (names, plan), terms in users.items():
            if len(chosen := np.flatnonzero(np.isin(picked, terms))):
                for name, values in zip(
                    names, self._group(names, plan, given[:, chosen]), strict=True
                ):
                    events[self.programs.own.index(name), chosen] = values
        return events

    def _logs(self, plan: Plan, columns: Floats) -> Floats:
        factors, exponents = self.density.run(plan, columns)
        with np.errstate(all="ignore"):
            return np.where(factors > 0, np.log(factors) + exponents, -np.inf)

    def _group(self, names: tuple[str, ...], plan: Plan, given: Floats) -> Floats:
        if len(names) > 1 or plan.uses.intersection(self.programs.given):
            return self._by_rejection(names, plan, given)

        def heights(x: Floats) -> Floats:
            logs = self._logs(plan, every_pair(x[None], given[:, :1]))
            return np.exp(logs - logs.max())

        return _from_table(self.density, names[0], heights, given.shape[1], self.generator)[None]

    def _by_rejection(self, names: tuple[str, ...], plan: Plan, given: Floats) -> Floats:
        """Under an envelope that is constant in cells. Wherever it proves too low, it is raised."""
        lines = [_given_edges(values, len(given)) for values in given]
        each = (_CELLS / np.prod([len(line) for line in lines])) ** (1 / len(names))
        edges = [_own_edges(self.density.panels(name), each) for name in names]
        corners = np.array(np.meshgrid(*edges, *lines, indexing="ij"))
        tops: Floats = self._logs(plan, corners.reshape(len(corners), -1)).reshape(
            corners.shape[1:]
        )
        for axis in range(tops.ndim):
            tops = np.maximum(np.delete(tops, 0, axis), np.delete(tops, -1, axis))
        sizes, volumes = tops.shape[: len(names)], np.ones(1)
        for name, cuts in zip(names, edges, strict=True):
            pieces = next(axis.pieces for axis in self.programs.axes if axis.name == name)
            volumes = np.outer(
                volumes, np.diff(cuts) * inside((cuts[1:] + cuts[:-1]) / 2, pieces)
            ).ravel()
        tops = np.array(tops).reshape(len(volumes), -1).T
        # A floor keeps every cell in play, in case a narrow ridge has slipped between the corners.
        peaks = np.maximum(tops.max(axis=1, keepdims=True), -1e300)
        mean = np.exp(tops - peaks) @ volumes / volumes.sum()
        tops = np.logaddexp(tops, peaks + np.log(0.02 * mean + 1e-300)[:, None]) + np.log(_HEADROOM)
        rows = np.zeros(given.shape[1], dtype=np.int64)
        for line, values in zip(lines, given, strict=True):
            rows = rows * (len(line) - 1) + np.searchsorted(line[1:-1], values, side="right")
        events, waiting = np.empty((len(names), len(rows))), np.arange(len(rows))
        for _ in range(_MAX_ROUNDS):
            shares = np.cumsum(np.exp(tops - tops.max(axis=1, keepdims=True)) * volumes, axis=1)
            shares = (shares / shares[:, -1:] + np.arange(len(shares))[:, None]).ravel()
            cells = np.searchsorted(
                shares, rows[waiting] + self.generator.random(len(waiting)), side="right"
            )
            cells = np.minimum(cells, (rows[waiting] + 1) * len(volumes) - 1)
            numbers = np.unravel_index(cells % len(volumes), sizes)
            drawn = np.array(
                [
                    e[k] + np.diff(e)[k] * self.generator.random(len(k))
                    for e, k in zip(edges, numbers, strict=True)
                ]
            )
            excess = self._logs(plan, np.vstack([drawn, given[:, waiting]])) - tops.flat[cells]
            if (excess > 0).any():
                raised = tops.flat[cells] + excess + 2 * np.log(_HEADROOM)
                np.maximum.at(
                    tops := tops.copy(),
                    np.unravel_index(cells[excess > 0], tops.shape),
                    raised[excess > 0],
                )
                # Only if the events that it has missed could be noticed is all drawn again.
                if np.expm1(np.minimum(excess[excess > 0], 20)).sum() > 1e-4 * len(waiting):
                    waiting = np.arange(len(rows))
                    continue
            kept = self.generator.random(len(waiting)) < np.exp(np.minimum(excess, 0))
            events[:, waiting[kept]], waiting = drawn[:, kept], waiting[~kept]
            if not len(waiting):
                return events
        raise InferenceError(
            f"The density of {' and '.join(names)} is too sharp to draw toys from."
        )


def _given_edges(values: Floats, observables: int) -> Floats:
    count = max(int(_GIVEN_CELLS ** (1 / observables)), 2)
    edges = np.unique(np.quantile(values, np.linspace(0, 1, count + 1), method="nearest"))
    return edges if len(edges) > 1 else np.repeat(edges, 2)


def _own_edges(panels: Floats, count: float) -> Floats:
    return subdivided(panels, max(int(count / len(panels)), 1))
