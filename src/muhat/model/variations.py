"""Smoothing, symmetrising and pruning the variations of one sample."""

import math
from collections.abc import Callable, Container
from dataclasses import replace

import numpy as np

from muhat.core.arrays import Floats, Ints
from muhat.core.errors import InputError
from muhat.model.description import HistoSys, NormSys, Sample

MAX_SMOOTHED_BINS, _LEAST_BINS = 1000, 4
ONE_SIDED = 0.01  # the most that the idle side shifts, as a share of the other


def smoothed(sample: Sample, names: Container[str]) -> Sample:
    """The odd and even parts of each relative shift are smoothed apart, and keep their totals."""
    used = sample.nominal > 0
    if used.sum() < _LEAST_BINS or not any(shape.parameter in names for shape in sample.shapes):
        return sample
    nominal, smooth = sample.nominal[used], _smoother(np.flatnonzero(used), sample.nominal[used])

    def changed(shape: HistoSys) -> HistoSys:
        down, up = shape.down[used] / nominal - 1, shape.up[used] / nominal - 1
        odd, even = smooth((up - down) / 2), smooth((up + down) / 2)
        sides = shape.down.copy(), shape.up.copy()
        for side, shift in zip(sides, (even - odd, even + odd), strict=True):
            side[used] = np.maximum(nominal * (1 + shift), np.minimum(side[used], 0))
        return shape._replace(down=sides[0], up=sides[1])

    return replace(
        sample, shapes=tuple(changed(s) if s.parameter in names else s for s in sample.shapes)
    )


def _smoother(places: Ints, weights: Floats) -> Callable[[Floats], Floats]:
    """Local straight lines, over the width at which the other bins best predict each bin.

    Noise predicts nothing, so it is averaged over all bins. A true shape keeps the width small.
    """
    if len(places) > MAX_SMOOTHED_BINS:
        raise InputError(f"At most {MAX_SMOOTHED_BINS:,} bins can be smoothed.")
    gaps, size = (places[None] - places[:, None]).astype(float), len(places)

    def lines(kernel: Floats) -> Floats:
        total, first, second = ((kernel * gaps**k).sum(axis=1)[:, None] for k in range(3))
        second = second + 1e-6 * total  # A lone neighbour gives no slope.
        return kernel * (second - first * gaps) / (total * second - first**2)

    others = weights * (1 - np.eye(size))
    fits = [np.tile(weights / weights.sum(), (size, 1))]
    tests = [others / others.sum(axis=1)[:, None]]
    for width in np.geomspace(4 * np.ptp(places), 0.3, 14):
        closeness = np.exp(-0.5 * np.minimum((gaps / width) ** 2, 200))
        fits.append(lines(weights * closeness))
        tests.append(lines(others * closeness))

    def smooth(shifts: Floats) -> Floats:
        misses = [weights @ (test @ shifts - shifts) ** 2 for test in tests]
        found: Floats = fits[int(np.nanargmin(misses))] @ shifts
        return found + weights @ (shifts - found) / weights.sum()

    return smooth


def _half_range(down: Floats, up: Floats) -> Floats:
    """The shift at +1σ. An idle side takes the mirror image of the other."""
    sizes = np.abs(down).max(), np.abs(up).max()
    if min(sizes) <= ONE_SIDED * max(sizes):
        return up if sizes[1] > sizes[0] else -down
    return (up - down) / 2


def symmetrised(sample: Sample, names: Container[str]) -> Sample:
    nominal = sample.nominal

    def of_rate(rate: NormSys) -> NormSys:
        if rate.scheme in ("pyhf", "combine"):
            factor = math.exp(_half_range(np.log([rate.down]), np.log([rate.up]))[0])
            return rate._replace(down=1 / factor, up=factor)
        shift = float(_half_range(np.array([rate.down - 1]), np.array([rate.up - 1]))[0])
        return rate._replace(down=1 - shift, up=1 + shift)

    def of_shape(shape: HistoSys) -> HistoSys:
        if sample.logarithmic:
            with np.errstate(all="ignore"):
                logs = [np.nan_to_num(np.log(s / nominal), posinf=0, neginf=0) for s in shape[1:3]]
            factors = np.exp(_half_range(*logs))
            return shape._replace(down=nominal / factors, up=nominal * factors)
        shift = _half_range(shape.down - nominal, shape.up - nominal)
        least = np.where(np.min([nominal, shape.down, shape.up], axis=0) < 0, -np.inf, 0)
        down, up = np.maximum([nominal - shift, nominal + shift], least)
        return shape._replace(down=down, up=up)

    return replace(
        sample,
        rates=tuple(of_rate(r) if r.parameter in names else r for r in sample.rates),
        shapes=tuple(of_shape(s) if s.parameter in names else s for s in sample.shapes),
    )


def pruned(sample: Sample, names: Container[str], threshold: float) -> Sample:
    """Without the effects that change no bin of the sample by this share, at ±1σ."""

    def counts(effect: NormSys | HistoSys) -> bool:
        centre, scale = (sample.nominal, effect.scale) if isinstance(effect, HistoSys) else (1, 1)
        shifts = np.abs(scale * (np.array([effect.down, effect.up]) - centre))
        return effect.parameter not in names or bool((shifts > threshold * np.abs(centre)).any())

    rates, shapes = filter(counts, sample.rates), filter(counts, sample.shapes)
    return replace(sample, rates=tuple(rates), shapes=tuple(shapes))
