"""Background-only toys that every point of a scan sees alike."""

from collections.abc import Hashable
from functools import partial
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InferenceError, InputError, located
from muhat.core.parameters import Gaussian
from muhat.frequentist.calculators.asymptotic import Asymptotics, tested
from muhat.frequentist.calculators.batch import statistic_values
from muhat.frequentist.statistics import Q0
from muhat.model.model import Model
from muhat.studies.hypotheses import Hypotheses, data_digest


class Null(NamedTuple):
    """One point without its signal. Entry i of its data is measurement number `slots[i]`.

    Measurements are shared as (datum − centre) / scale, so that a Gaussian one fluctuates alike
    even where a signal changes its width, as in a common simulation error.
    """

    model: Model
    position: int
    truth: Floats
    slots: Ints
    centres: Floats
    scales: Floats

    def statistics(self, datasets: Floats) -> Floats:
        truth = self.truth
        return statistic_values(self.model, Q0, self.position, truth[None], datasets, truth)[:, 0]


class SharedToys:
    """`task(generator, size)` gives q₀ for each toy (rows) at each point."""

    def __init__(self, found: Hypotheses, poi: str | None) -> None:
        self.calculators: list[Asymptotics] = []
        self.nulls: list[Null] = []
        slots: dict[Hashable, int] = {}
        seen: dict[str, Floats] = {}
        for point in found.points:
            try:
                with located(f"point {point.name}"):
                    self.calculators.append(calculator := Asymptotics(point.model(), poi, Q0))
                    self.nulls.append(_null(calculator, slots, seen))
            except InferenceError as error:
                raise InferenceError(f"point {point.name}: {error}") from None
        binned = all(not null.model.others for null in self.nulls)
        if not binned and len({data_digest(null.model) for null in self.nulls}) > 1:
            raise InputError("The data differ between the points, so they cannot share toys.")
        self.task = partial(_block, self.nulls, len(slots) if binned else None)

    def observed(self) -> Floats:
        return np.array([tested(c, 0.0).observed_statistic for c in self.calculators])


def _null(calculator: Asymptotics, slots: dict[Hashable, int], seen: dict[str, Floats]) -> Null:
    model, truth = calculator.model, calculator.truth(0.0)
    centres, scales = np.zeros(len(model.data)), np.ones(len(model.data))
    keys: list[Hashable] = []
    if not model.others:
        for channel in model.description.channels:
            if not np.array_equal(
                seen.setdefault(channel.name, channel.observed), channel.observed
            ):
                raise InputError(f"The data in channel {channel.name!r} differ between the points.")
            keys += [("count", channel.name, i) for i in range(len(channel.observed))]
        parameters = model.parameters
        for label, part, value in zip(parameters.labels, parameters.flat, truth, strict=True):
            if isinstance(part.constraint, Gaussian) and not part.fixed:
                centres[len(keys)], scales[len(keys)] = value, part.constraint.sigma
                keys.append(("gaussian", label, part.constraint.observed))
            else:
                keys.append(("other", label, part.fixed, part.constraint))
    places = np.array([slots.setdefault(key, len(slots)) for key in keys], dtype=np.int64)
    return Null(model, calculator.index, truth, places, centres, scales)


def _block(
    nulls: list[Null], slots: int | None, generator: np.random.Generator, size: int
) -> Floats:
    """Each measurement is drawn by the first point that has it."""

    def draw(null: Null) -> Floats:
        return null.model.draw(np.tile(null.truth, (size, 1)), generator, auxiliary=True)

    if slots is None:
        datasets = draw(nulls[0])
        return np.transpose([null.statistics(datasets) for null in nulls])
    drawn, known, columns = np.empty((size, slots)), np.zeros(slots, dtype=bool), []
    for null in nulls:
        if (new := ~known[null.slots]).any():
            drawn[:, null.slots[new]] = ((draw(null) - null.centres) / null.scales)[:, new]
            known[null.slots] = True
        columns.append(null.statistics(null.centres + null.scales * drawn[:, null.slots]))
    return np.transpose(columns)
