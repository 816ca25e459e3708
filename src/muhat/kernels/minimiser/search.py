"""The lowest minimum: a descent, then probes of the places where the model suspects another."""

import math

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.fits import Effort
from muhat.kernels.backend.jit import inner, kernel
from muhat.kernels.backend.records import Record
from muhat.kernels.likelihood import State, evaluate, linearise, suggest, use_data
from muhat.kernels.linear import copy, fill
from muhat.kernels.minimiser.descent import LAST_SOFTNESS, Descent, descend
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.probes import Probes, new_probes

MAX_OTHERS = 8
_MAX_ROUNDS = 8
_ROUGH, _NEARLY = 0.03, 1e-3


class Search(Record):
    """Work space. After a call, `others` holds the last data set's higher stationary points."""

    probes: Probes
    tried: Flags
    point: Floats
    lower: Floats
    upper: Floats
    others: Floats
    other_values: Floats  # infinite where unused


def new_search(size: int) -> Search:
    probes = new_probes(size)
    point, lower, upper = np.zeros((3, size))
    others = np.zeros((MAX_OTHERS, size))
    return Search(
        probes, np.zeros(size, dtype=bool), point, lower, upper, others, np.zeros(MAX_OTHERS)
    )


@inner
def _remember(search: Search, x: Floats, value: float) -> None:
    worst = 0
    for k in range(MAX_OTHERS):
        if search.other_values[k] > search.other_values[worst]:
            worst = k
    if value < search.other_values[worst]:
        search.other_values[worst] = value
        copy(x, search.others[worst])


@inner
def _apart(x: Floats, other: Floats, distance: float) -> bool:
    apart = False
    for p in range(x.size):
        apart |= abs(other[p] - x[p]) > distance * max(abs(x[p]), 1.0)
    return apart


@inner
def _is_known(search: Search, x: Floats, lowest: float, value: float, tolerance: float) -> bool:
    """Whether a rough descent to `value` at `search.point` has come to a minimum met before."""
    known = value > lowest - tolerance and not _apart(x, search.point, 0.1)
    for k in range(MAX_OTHERS):
        if abs(value - search.other_values[k]) < 10 * _NEARLY:
            known |= not _apart(search.others[k], search.point, 0.1)
    return known


@inner
def _keep_lower(search: Search, x: Floats, value: float, rival: float, tolerance: float) -> bool:
    """Whether the rival minimum at `search.point` replaces x. The loser is remembered."""
    lower = rival < value - 10 * tolerance
    if _apart(x, search.point, 0.05):
        _remember(search, x if lower else search.point, max(value, rival))
    if lower:
        copy(search.point, x)
    return lower


@inner
def _start_probe(search: Search, number: int, x: Floats) -> None:
    probes, lower, upper = search.probes, search.lower, search.upper
    for p in range(x.size):
        value = probes.points[number, p]
        search.point[p] = x[p] if math.isnan(value) else min(max(value, lower[p]), upper[p])
        if probes.held[number] and not math.isnan(value):
            lower[p] = upper[p] = search.point[p]
    if probes.single[number] >= 0:
        search.tried[probes.single[number]] = True


@inner
def _release(search: Search, free: Flags, bounds: Floats, x: Floats, gradient: Floats) -> float:
    """Free what a probe held; return about the most that −ln L can still fall in its basin."""
    reach = 0.0
    for p in range(x.size):
        if free[p] and search.lower[p] == search.upper[p]:
            search.lower[p], search.upper[p] = bounds[0, p], bounds[1, p]
            reach += 0.5 * abs(gradient[p] * (search.point[p] - x[p]))
    return reach


@kernel
def minimise_each(
    state: State,
    work: Descent,
    search: Search,
    datasets: Floats,
    points: Floats,
    free: Flags,
    bounds: Floats,
    effort: Effort,
    values: Floats,
    converged: Flags,
    gradients: Floats,
) -> None:
    """Move each row of `points` to the lowest minimum for the same row of `datasets`."""
    point, lower, upper, probes = search.point, search.lower, search.upper, search.probes
    tolerance, margin, restarts = effort
    for row in range(points.shape[0]):
        x = points[row]
        use_data(state, datasets[row])
        for p in range(x.size):
            lower[p], upper[p] = (bounds[0, p], bounds[1, p]) if free[p] else (x[p], x[p])
            search.tried[p] = not free[p]
        fill(search.other_values, math.inf)
        values[row], converged[row] = descend(state, work, x, lower, upper, tolerance, False)
        copy(work.gradient, gradients[row])
        for round_number in range(_MAX_ROUNDS if converged[row] and margin >= 0 else 0):
            before = values[row]
            now = Effort(tolerance, margin, restarts if round_number == 0 else 0)
            for k in range(suggest(state, x, before, search.tried, now, probes)):
                _start_probe(search, k, x)
                if probes.held[k]:
                    # The others settle first; otherwise they push the parameter straight back.
                    value, _ = descend(state, work, point, lower, upper, _ROUGH, True)
                    reach = _release(search, free, bounds, x, work.gradient)
                    if not value - reach < values[row] + margin + 0.2:
                        continue
                # Most probes come back to x, which a rough descent is enough to show.
                value, good = descend(
                    state, work, point, lower, upper, max(tolerance, _NEARLY), True
                )
                if good and _is_known(search, x, values[row], value, tolerance):
                    continue
                value, good = descend(state, work, point, lower, upper, tolerance, False)
                if good and _keep_lower(search, x, values[row], value, tolerance):
                    values[row] = value
                    copy(work.gradient, gradients[row])
            if values[row] == before:
                break
            evaluate(state, x, work.gradient, LAST_SOFTNESS)


@kernel
def evaluate_each(
    state: State,
    datasets: Floats,
    points: Floats,
    softness: float,
    values: Floats,
    gradients: Floats,
) -> None:
    """Evaluate each row of `points` on the same row of `datasets`, or on its only row."""
    for row in range(points.shape[0]):
        if row < datasets.shape[0]:
            use_data(state, datasets[row])
        values[row], _ = evaluate(state, points[row], gradients[row], softness)


@kernel
def linearise_at(
    state: State, data: Floats, x: Floats, softness: float, gradient: Floats, metric: Metric
) -> None:
    use_data(state, data)
    evaluate(state, x, gradient, softness)
    linearise(state, x, softness, metric)
