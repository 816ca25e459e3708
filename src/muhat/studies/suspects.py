"""The rules that find suspicious spots in one channel of a binned model."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from muhat.core.arrays import Flags, Floats
from muhat.core.parameters import Definitions, Poisson, components
from muhat.core.result import number
from muhat.model.description import Channel, Sample
from muhat.model.variations import ONE_SIDED

ROUNDING = 1e-3  # a smaller relative change counts as none
PLACEHOLDER = 1e-5  # events: files often write a tiny yield in place of zero
FEW_EVENTS = 10
NOISE_BINS = 5
NOISE_REACH = 3.0  # in simulation errors: larger jumps are a real effect


@dataclass(frozen=True)
class Finding:
    """`bins` count from 0, and are empty for a whole sample.

    `size` is the number of events at stake over the Poisson uncertainty √max(prediction, 1),
    added in quadrature over the bins.
    """

    kind: str
    channel: str
    sample: str | None
    parameter: str | None
    bins: tuple[int, ...]
    size: float
    detail: str


def floored_bins(sample: Sample) -> Flags:
    """The bins in which no variation can turn the template negative."""
    floors = sample.floors()
    return np.full(sample.nominal.size, sample.logarithmic) | (floors is not None and floors >= 0)


@dataclass(frozen=True)
class Inspection:
    """A channel with each sample's predicted `yields`, and the names of its `signals`."""

    channel: Channel
    yields: Mapping[str, Floats]
    signals: Collection[str]
    parameters: Definitions

    @cached_property
    def total(self) -> Floats:
        return np.sum(list(self.yields.values()), axis=0)

    @cached_property
    def background(self) -> Floats:
        parts = (part for name, part in self.yields.items() if name not in self.signals)
        return sum(parts, np.zeros_like(self.total))

    def findings(self) -> Iterator[Finding]:
        yield from self._empty_bins()
        for sample in self.channel.samples:
            scale = _scale(sample, self.yields[sample.name])
            nominal = scale * sample.nominal
            errors = np.zeros_like(nominal) if sample.errors is None else abs(scale) * sample.errors
            yield from self._negative_yields(sample, nominal)
            yield from self._few_simulated(sample, nominal, errors)
            yield from self._few_in_sideband(sample, nominal)
            for parameter, shifts in _variations(sample).items():
                yield from self._lopsided(sample, parameter, nominal, scale * shifts)
                yield from self._driven_negative(sample, parameter, nominal, scale * shifts)
                yield from self._noise(sample, parameter, nominal, scale * shifts, errors)

    def _finding(
        self,
        kind: str,
        bins: Flags | None,
        events: Floats,
        detail: str,
        sample: Sample | None = None,
        parameter: str | None = None,
    ) -> Finding:
        sizes = self._in_sigmas(events)
        return Finding(
            kind=kind,
            channel=self.channel.name,
            sample=sample.name if sample else None,
            parameter=parameter,
            bins=() if bins is None else tuple(np.flatnonzero(bins).tolist()),
            size=float(np.linalg.norm(sizes if bins is None else sizes[bins])),
            detail=detail,
        )

    def _in_sigmas(self, events: Floats) -> Floats:
        return np.abs(events) / np.sqrt(np.maximum(self.total, 1))

    def _worst(self, bins: Flags, events: Floats) -> int:
        return int(np.argmax(np.where(bins, self._in_sigmas(events), -1)))

    def _empty_bins(self) -> Iterator[Finding]:
        # A floor stands for zero.
        floored = (sample for sample in self.channel.samples if sample.floor)
        floors = sum((s.floor or 0) * abs(_scale(s, self.yields[s.name])) for s in floored)
        bins = self.background <= max(PLACEHOLDER, 2 * (floors + (self.channel.floor or 0)))
        if bins.any():
            signal, observed = self.total - self.background, self.channel.observed
            sums = (number(part[bins].sum(), 3) for part in (self.background, signal, observed))
            detail = "background {}, signal {}, observed {}".format(*sums)
            yield self._finding("empty", bins, np.maximum(np.abs(signal), observed), detail)

    def _negative_yields(self, sample: Sample, nominal: Floats) -> Iterator[Finding]:
        if (bins := nominal < 0).any():
            detail = f"yield {number(nominal[bins].sum(), 3)}"
            yield self._finding("negative", bins, nominal, detail, sample)

    def _few_simulated(self, sample: Sample, nominal: Floats, errors: Floats) -> Iterator[Finding]:
        """A yield y ± e is worth (y/e)² simulated events of weight e²/y."""
        nominal, errors = (
            nominal * _filled(nominal),
            errors * (_filled(nominal) | (errors > PLACEHOLDER)),
        )
        if not (errors.any() and nominal.any()):
            return
        unfilled = (nominal == 0) & (sample.name not in self.signals)
        bins = unfilled | (nominal**2 < FEW_EVENTS * errors**2)
        if not bins.any():
            return
        known = (errors > 0) & (np.abs(nominal) >= errors * (1 - ROUNDING))
        # Where a bin holds less than one event, use the sample's mean weight.
        typical = min(errors @ errors / np.abs(nominal).sum(), errors.max())
        weights = np.divide(errors**2, np.abs(nominal), np.full_like(errors, typical), where=known)
        fewest = np.min(np.divide(nominal, errors, 0 * errors, where=errors > 0)[bins] ** 2)
        detail = f"fewest {number(fewest, 2)}; {_bias(weights[bins].sum(), nominal)}"
        yield self._finding("few-simulated", bins, np.maximum(errors, weights), detail, sample)

    def _few_in_sideband(self, sample: Sample, nominal: Floats) -> Iterator[Finding]:
        for name in sample.factors:
            (parameter,) = components(self.parameters[name])
            term = parameter.constraint
            if isinstance(term, Poisson) and term.observed < FEW_EVENTS and parameter.start > 0:
                weights = nominal / (parameter.start * term.rate)
                bias = _bias(weights.sum(), weights * term.observed)
                detail = f"{number(term.observed, 2)} control events; {bias}"
                errors = weights * max(term.observed, 1) ** 0.5
                yield self._finding("few-simulated", None, errors, detail, sample, name)

    def _lopsided(
        self, sample: Sample, parameter: str, nominal: Floats, shifts: Floats
    ) -> Iterator[Finding]:
        sizes = np.abs(shifts)
        real = sizes > ROUNDING * np.abs(nominal)
        if not real.any():
            return
        weak, strong = sizes.min(axis=0), sizes.max(axis=0)
        if sizes.max(axis=1).min() <= ONE_SIDED * strong.max():
            kind, bins, events = "one-sided", real[0] | real[1], strong
        else:
            kind, bins, events = "same-sign", real[0] & real[1] & (shifts[0] * shifts[1] > 0), weak
        if bins.any():
            detail = _describe(self._worst(bins, events), nominal, shifts)
            yield self._finding(kind, bins, events, detail, sample, parameter)

    def _driven_negative(
        self, sample: Sample, parameter: str, nominal: Floats, shifts: Floats
    ) -> Iterator[Finding]:
        lowest = nominal + shifts.min(axis=0)
        below = (nominal >= 0) & (lowest < -ROUNDING * nominal)
        held = floored_bins(sample)
        for kind, bins in (("negative-variation", below & ~held), ("floored", below & held)):
            if bins.any():
                detail = _describe(self._worst(bins, lowest), nominal, shifts)
                yield self._finding(kind, bins, lowest, detail, sample, parameter)

    def _noise(
        self, sample: Sample, parameter: str, nominal: Floats, shifts: Floats, errors: Floats
    ) -> Iterator[Finding]:
        """Independent noise turns at 2/3 of the inner bins, and a real effect at very few."""
        bins = (nominal > 0) & _filled(nominal)
        if bins.sum() < NOISE_BINS:
            return
        ratios = shifts[:, bins] / nominal[bins]
        turns = max(_turns(side, errors[bins] / nominal[bins]) for side in ratios)
        if turns >= max(3, (bins.sum() - 2) / 2):
            jitter = np.zeros_like(nominal)
            least = sliding_window_view(nominal[bins], 3).min(axis=1)
            # For independent noise, a second difference is √6 times one bin's.
            bends = np.abs(np.diff(ratios, 2)).max(axis=0) / 6**0.5
            jitter[np.flatnonzero(bins)[1:-1]] = bends * least
            detail = f"changes direction {turns} times in {bins.sum()} bins"
            yield self._finding("noise", bins, jitter, detail, sample, parameter)


def _filled(yields: Floats) -> Flags:
    """The bins that hold more than zero or a placeholder for it."""
    return np.abs(yields) > min(PLACEHOLDER, 1e-4 * np.abs(yields).max())


def _scale(sample: Sample, yields: Floats) -> float:
    """What the sample's factors multiply its template by."""
    filled = (sample.nominal != 0) & (yields != 0)
    return float(np.median(yields[filled] / sample.nominal[filled])) if filled.any() else 0.0


def _variations(sample: Sample) -> dict[str, Floats]:
    """Each parameter's shifts at θ = −1 and +1, as two rows, with its rate and shape together."""
    varied: dict[str, Floats] = {}
    central = np.array([sample.nominal, sample.nominal])
    for shape in sample.shapes:
        sides = np.array([shape.down, shape.up] if shape.scale > 0 else [shape.up, shape.down])
        shifts = abs(shape.scale) * (sides - central)
        varied[shape.parameter] = varied.get(shape.parameter, central) + shifts
    for rate in sample.rates:
        varied[rate.parameter] = varied.get(rate.parameter, central) * [[rate.down], [rate.up]]
    return {name: sides - central for name, sides in varied.items()}


def _turns(ratios: Floats, errors: Floats) -> int:
    """How often a relative shift changes direction, unless it jumps more than noise could."""
    steps = np.diff(ratios)
    # Both neighbours fluctuate, in both the nominal and the varied sample.
    noise = np.sqrt(2 * (errors[1:] ** 2 + errors[:-1] ** 2))
    if noise.all() and np.mean((steps / noise) ** 2) > NOISE_REACH**2:
        return 0
    directions = np.sign(steps[np.abs(steps) > 2 * ROUNDING])
    return int(np.count_nonzero(np.diff(directions)))


def _bias(events: float, nominal: Floats) -> str:
    total = np.abs(nominal).sum()
    return f"bias {events:+.3g} events" + (f" ({events / total:+.0%})" if total else "")


def _describe(index: int, nominal: Floats, shifts: Floats) -> str:
    down, up = shifts[:, index]
    where = f"bin {index}: " if nominal.size > 1 else ""
    return f"{where}{nominal[index]:.4g}, up {up:+.3g}, down {down:+.3g}"
