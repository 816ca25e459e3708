"""Which of pyhf's modifiers stands for each effect."""

from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.formula import names_reached
from muhat.core.parameters import Definitions, Gaussian, Parameter, Poisson, components
from muhat.formats.pyhf_export.rewriting import Changes
from muhat.model.description import BinFactor, Description, HistoSys, NormSys, Sample
from muhat.model.usage import all_samples, interpolated_names, per_bin_names

Modifier = dict[str, Any]


class PerBin(NamedTuple):
    """One per-bin modifier: each bin's component (None: no effect), and the samples under it."""

    kind: str
    components: tuple[int | None, ...]
    carriers: list[tuple[str, Sample]]


class Roles(NamedTuple):
    """What each parameter becomes. Those not listed are normsys or histosys parameters."""

    factors: dict[str, str]
    per_bin: dict[str, list[PerBin]]
    foreign: set[str]


def roles_of(description: Description) -> Roles:
    samples = list(all_samples(description.channels))
    scaling = {name for sample in samples for name in sample.factors}
    interpolated = interpolated_names(description.channels)
    binned = per_bin_names(description.channels)
    roles = Roles({}, {}, {name for group in description.correlations for name in group.parameters})
    formulas = [formula for s in samples for formula in (*s.formulas, *s.bin_formulas)]
    roles.foreign.update(
        names_reached(formulas, description.functions) - description.functions.keys()
    )
    roles.foreign.update(interpolated & (scaling | binned))
    carriers = _carriers(description)
    for name in (scaling | interpolated | binned) - roles.foreign:
        parts = components(description.parameters[name])
        constraint = parts[0].constraint
        if name in interpolated:
            unit = isinstance(constraint, Gaussian) and constraint[1:] in ((1, None), (1, 1))
            roles.foreign.update([] if unit or parts[0].fixed else [name])
        elif name == "lumi" and name not in binned and _kind(parts[0]) == "staterror":
            roles.factors[name] = "lumi"
        elif name not in binned and (parts[0].fixed or _kind(parts[0]) == "shapefactor"):
            roles.factors[name] = "normfactor"
        elif found := _per_bin(parts, carriers[name]):
            roles.per_bin[name] = found
        else:
            roles.foreign.add(name)
    return roles


def _kind(parameter: Parameter) -> str | None:
    match parameter.constraint:
        case Gaussian(_, sigma, above):
            return "staterror" if above in (None, sigma) else None
        case Poisson():
            return "shapesys"
    return "shapefactor"


def _carriers(description: Description) -> dict[str, dict[tuple, list[tuple[str, Sample]]]]:
    """For each parameter and each way that its components lie on bins, the samples."""
    carriers: dict[str, dict] = defaultdict(lambda: defaultdict(list))
    for channel in description.channels:
        size = channel.observed.size
        for sample in channel.samples:
            for name in sample.factors:
                carriers[name][(0,) * size].append((channel.name, sample))
            for factor in sample.bin_factors:
                carriers[factor.parameter][_layout(factor, size)].append((channel.name, sample))
    return carriers


def _layout(factor: BinFactor, size: int) -> tuple[int | None, ...]:
    bins = range(size) if factor.bins is None else factor.bins
    positions = {index: factor.first + i for i, index in enumerate(bins)}
    return tuple(map(positions.get, range(size)))


def _per_bin(parts: list[Parameter], layouts: dict[tuple, list]) -> list[PerBin]:
    """The modifiers of one parameter; none if pyhf cannot share its components in this way."""
    used = [index for layout in layouts for index in layout if index is not None]
    kinds = {_kind(parts[index]) for index in used if not parts[index].fixed} or {_kind(parts[0])}
    if len(set(used)) < len(used) or len(kinds) > 1 or (kind := kinds.pop()) is None:
        return []
    for carriers in layouts.values():
        places = {(channel, sample.name) for channel, sample in carriers}
        channels = {channel for channel, _ in carriers}
        spread = {"shapesys": len(places), "staterror": len(channels), "shapefactor": 1}[kind]
        if spread > 1 or len(places) < len(carriers):
            return []
    return [PerBin(kind, layout, carriers) for layout, carriers in layouts.items()]


def interpolated_modifiers(
    sample: Sample, parameters: Definitions, changes: Changes
) -> list[Modifier]:
    """The sample's normsys and histosys modifiers."""
    factors: dict[str, Floats] = {}
    shifts: dict[str, Floats] = defaultdict(lambda: np.zeros((2, sample.nominal.size)))
    for shape in sample.shapes:
        shifts[shape.parameter] += _shifts(shape, sample.nominal, changes)
    for rate in sample.rates:
        ends = np.array([rate.down, rate.up])
        if not shifts and _is_straight(rate, components(parameters[rate.parameter])[0]):
            shifts[rate.parameter] += np.outer(ends - 1, sample.nominal)
        elif ends.min() <= 0:
            changes["A rate that reaches zero becomes a histosys"].append(rate.parameter)
            shifts[rate.parameter] += np.outer(ends - 1, sample.nominal)
        else:
            if (rate.scheme != "pyhf" or rate.parameter in factors) and (ends != 1).any():
                change = f"A rate in the {rate.scheme} scheme becomes a normsys, matched at ±1σ"
                changes[change].append(rate.parameter)
            factors[rate.parameter] = factors.get(rate.parameter, 1.0) * ends
    templates = {name: (sample.nominal + shift).tolist() for name, shift in shifts.items()}
    for shape in sample.shapes:  # the templates themselves, free of rounding, where they serve
        if np.array_equal(shifts[shape.parameter], np.array(shape[1:3]) - sample.nominal):
            templates[shape.parameter] = [shape.down.tolist(), shape.up.tolist()]
    return [
        *(
            modifier(n, "normsys", {"lo": float(f[0]), "hi": float(f[1])})
            for n, f in factors.items()
        ),
        *(
            modifier(n, "histosys", {"lo_data": t[0], "hi_data": t[1]})
            for n, t in templates.items()
        ),
    ]


def modifier(name: str, kind: str, data: Any = None) -> Modifier:
    return {"name": name, "type": kind, "data": data}


def _is_straight(rate: NormSys, parameter: Parameter) -> bool:
    """Whether the factor is one line over the whole range, never held up by its floor at zero."""
    symmetric = rate.scheme in ("linear", "quadratic") and abs(rate.down + rate.up - 2) < 1e-14
    ends = (parameter.lower, parameter.upper, parameter.start)
    return symmetric and not any(1 + end * (rate.up - 1) < -1e-12 for end in ends)


def _shifts(shape: HistoSys, nominal: Floats, changes: Changes) -> Floats:
    shifts = np.array([shape.down, shape.up]) - nominal
    rounding = 1e-14 * np.abs([shape.down, shape.up]).max(axis=0)
    straight = shape.scheme != "bridge" and (np.abs(shifts.sum(axis=0)) <= rounding).all()
    polynomial = shape.scheme in ("pyhf", "combine") and shape.smooth == abs(shape.scale)
    if not (straight or polynomial):
        change = f"A shape in the {shape.scheme} scheme becomes a histosys, in pyhf's interpolation"
        changes[change].append(shape.parameter)
    return abs(shape.scale) * (shifts if shape.scale > 0 else shifts[::-1])


def per_bin_data(entry: PerBin, parts: list[Parameter], sample: Sample) -> list[float] | None:
    """Absolute errors from which pyhf derives these constraints, and zero in fixed bins."""
    if entry.kind == "shapefactor":
        return None
    relative = np.array([0.0 if part.fixed else _relative_width(part) for part in parts])
    yields = np.array([carrier.nominal for _, carrier in entry.carriers])
    sizes = np.abs(yields).sum(axis=0)
    shares = np.divide(np.abs(sample.nominal), sizes, out=np.zeros(sizes.size), where=sizes > 0)
    errors: list[float] = (relative * np.abs(yields.sum(axis=0)) * np.sqrt(shares)).tolist()
    return errors


def _relative_width(parameter: Parameter) -> float:
    match parameter.constraint:
        case Gaussian(_, sigma):
            return sigma
        case Poisson(_, rate):
            return rate**-0.5
    return 0.0
