"""One column of a datacard as a sample, by Combine's rules."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.formats.datacard.card import (
    FROM_HISTOGRAM,
    BinStatistics,
    Card,
    Column,
    Entry,
    Row,
    both_sides,
)
from muhat.formats.datacard.templates import CardTemplates, integral
from muhat.formats.root_files import Histogram
from muhat.model.description import HistoSys, NormSys, Sample
from muhat.model.validate import MAX_YIELD, require_bins

FLOOR = 1e-9


@dataclass
class Effects:
    """What acts on one column, sorted by the way it acts."""

    rates: list[NormSys] = field(default_factory=list)
    factors: list[str] = field(default_factory=list)
    shapes: list[tuple[Row, Entry, str]] = field(default_factory=list)  # with the templates' name
    sideband: tuple[Row, float] | None = None  # gmN, with its α


def effects_by_column(rows: list[Row], card: Card) -> list[Effects]:
    columns = card.columns
    effects = [Effects() for _ in columns]
    for row in rows:
        if row.is_shape:
            for position, entry in row.entries.items():
                template_name = card.template_names.get((row.name, position), row.name)
                effects[position].shapes.append((row, entry, template_name))
        elif row.kind in ("gmN", "gmM"):
            for position, entry in row.entries.items():
                effects[position].factors.append(row.name)
                if row.kind == "gmN" and effects[position].sideband:
                    raise InputError(f"{row.line}: This is a second gmN on {columns[position]}.")
                if row.kind == "gmN":
                    effects[position].sideband = row, both_sides(entry)[1]
        else:
            rates = {entry: _rate(row, entry) for entry in set(row.entries.values())}
            for position, entry in row.entries.items():
                effects[position].rates.append(rates[entry])
    return effects


def _rate(row: Row, entry: Entry) -> NormSys:
    down, up = both_sides(entry)
    if row.kind in ("trG", "unif"):
        return NormSys(row.name, 1 - up, 1 + up, "linear")
    return NormSys(row.name, down, up, "combine")


def require_rate(column: Column) -> None:
    if column.rate == FROM_HISTOGRAM:
        raise InputError("A rate of -1 means the integral of a histogram, but there is none.")


def counted_sample(column: Column, effects: Effects) -> Sample:
    require_rate(column)
    rates = [_rate(row, entry) for row, entry, _ in effects.shapes if row.kind.endswith("?")]
    nominal = np.array([_unit_yield(column.rate, effects)])
    return Sample(column.process, nominal, tuple(effects.factors), rates=(*effects.rates, *rates))


def _unit_yield(rate: float, effects: Effects) -> float:
    """The yield that the factors multiply: the rate or, with gmN, α."""
    if effects.sideband is None:
        return rate
    row, alpha = effects.sideband
    count = row.arguments[0]
    if abs(alpha * count - rate) > max(0.05 * max(rate, 1), alpha):
        raise InputError(
            f"The gmN of {row.line} predicts {count:g} × {alpha:g} events, "
            f"but the rate is {rate:g}."
        )
    return alpha


def histogram_sample(
    column: Column,
    effects: Effects,
    histogram: Histogram,
    templates: CardTemplates,
    statistics: BinStatistics | None,
) -> Sample:
    """With `statistics`, templates stay in events and are not renormalised after their floor."""
    if histogram.is_density:
        require_rate(column)
    values = histogram.values
    require_bins("The histogram", values, values.size)
    total = float(values.sum())
    found = column.rate if histogram.is_density else integral(histogram)
    rate = found if column.rate == FROM_HISTOGRAM else column.rate
    if rate > 0 and abs(found - rate) > 0.01 * max(1, rate):
        raise InputError(
            f"The rate is {rate:g}, but the histogram holds {found:g}. Write -1 to use the latter."
        )
    unit = _unit_yield(rate, effects)
    if statistics:
        scale = 1 / (effects.sideband[0].arguments[0] or 1) if effects.sideband else 1.0
    elif total > 0 and unit > 0:
        scale = unit / total
    else:
        raise InputError(f"The rate ({rate:g}) and the integral ({total:g}) must be positive.")
    sample = Sample(
        column.process,
        values * scale,
        tuple(effects.factors),
        rates=tuple(effects.rates),
        errors=_errors(histogram, scale, bool(statistics and statistics.threshold >= 0)),
        floor=FLOOR * (scale if statistics else unit),
        renormalised=not statistics,
    )
    raw = bool(statistics and statistics.raw)
    sample = _with_shapes(
        sample, column, effects, templates, integral(histogram, scale), scale, raw
    )
    return sample if sample.shapes else _settled(sample)


def _errors(histogram: Histogram, scale: float, needed: bool) -> Floats | None:
    """Faulty variances matter only to autoMCStats."""
    if (known := np.isfinite(histogram.variances)).all():
        return np.sqrt(histogram.variances) * scale
    if needed:
        raise InputError(
            "autoMCStats needs its variances (Sumw2), but that of bin "
            f"{known.argmin()} is negative, infinite or NaN."
        )
    return None


def padded(sample: Sample) -> Sample:
    """Combine pads a channel to the length of the longest, and then floors its nominal templates.

    The shifts to the varied templates are already fixed by then.
    """
    if not (sample.renormalised and not sample.logarithmic and (sample.nominal < 0).any()):
        return sample
    assert sample.floor
    raised = np.maximum(sample.nominal, sample.floor)
    lift, scale = raised - sample.nominal, float(sample.nominal.sum() / raised.sum())
    shapes = tuple(
        shape._replace(down=(shape.down + lift) * scale, up=(shape.up + lift) * scale)
        for shape in sample.shapes
    )
    return replace(sample, nominal=raised * scale, shapes=shapes, floor=sample.floor * scale)


def floored_nominal(sample: Sample) -> Floats:
    """The template while all its parameters are 0."""
    if sample.floor is None:
        return sample.nominal
    floored = np.maximum(sample.nominal, sample.floor)
    return floored * (sample.nominal.sum() / floored.sum()) if sample.renormalised else floored


def _settled(sample: Sample) -> Sample:
    """A template that never moves is floored once, here."""
    return replace(sample, nominal=floored_nominal(sample), floor=None, renormalised=False)


def morphs_of(
    column: Column, effects: Effects, templates: CardTemplates
) -> tuple[list[NormSys], list[tuple[Row, float, str]]]:
    """The `shape?` rows without templates, as rates; and the rest, with their templates' name."""
    rates, morphs = [], []
    for row, entry, name in effects.shapes:
        if row.kind.endswith("?") and not templates.has_variation(*column[:2], f"{name}Up"):
            rates.append(_rate(row, entry))
        elif isinstance(entry, tuple):
            raise InputError(f"{row.line}: With templates, the entry must be a single number.")
        else:
            morphs.append((row, entry, name))
    return rates, morphs


def variation_rates(name: str, ratios: list[float], strength: float) -> list[NormSys]:
    """For the change in the templates' integral. Combine ignores one below 0.1%."""
    if not min(ratios) > 0:
        raise InputError(f"The templates of {name!r} and the nominal one need positive integrals.")
    if max(abs(ratio - 1) for ratio in ratios) < 1e-3:
        return []
    return [NormSys(name, _power(ratios[0], strength), _power(ratios[1], strength), "combine")]


def _with_shapes(
    sample: Sample,
    column: Column,
    effects: Effects,
    templates: CardTemplates,
    nominal_integral: float,
    scale: float,
    raw: bool,
) -> Sample:
    rates, morphs = morphs_of(column, effects, templates)
    rates = [*sample.rates, *rates]
    logarithmic = {"N" in row.kind for row, _, _ in morphs}
    if len(logarithmic) > 1:
        raise InputError("One process cannot have both shape and shapeN nuisances.")
    smooth = min([1.0, *(strength for _, strength, _ in morphs)])
    shapes = []
    strengths: dict[str, float] = {}
    for row, strength, name in morphs:
        with located(row.line):
            if strengths.setdefault(row.name, strength) != strength:
                raise InputError(f"{row.name!r} has two different entries, which Combine mixes up.")
            sides = [templates.variation(*column[:2], name + side) for side in ("Down", "Up")]
            down, up = (side.values * scale for side in sides)
            if not raw:
                total = float(sample.nominal.sum())
                down, up = (side / _ratio(side.sum(), total, name) for side in (down, up))
                ratios = [_ratio(integral(side, scale), nominal_integral, name) for side in sides]
                rates += variation_rates(row.name, ratios, strength)
        shapes.append(HistoSys(row.name, down, up, "combine", strength, smooth))
    sample = replace(sample, rates=tuple(rates), shapes=tuple(shapes))
    if True in logarithmic:
        floor = 0.0 if sample.renormalised else sample.floor
        return replace(sample, logarithmic=True, floor=floor, renormalised=True)
    return sample


def _ratio(varied: float, nominal: float, name: str) -> float:
    if not (0 < varied < MAX_YIELD and nominal > 0):
        raise InputError(f"The templates of {name!r} and the nominal one need positive integrals.")
    return float(varied / nominal)


def _power(ratio: float, strength: float) -> float:
    if abs(strength * math.log(ratio)) > math.log(MAX_YIELD):
        raise InputError(f"The entry {strength:g} scales the yield beyond {MAX_YIELD:g}.")
    return float(ratio**strength)
