"""A <Channel> element as a channel of the model, by ROOT's rules."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.parameters import Gaussian, Parameter, Poisson
from muhat.formats.histfactory.elements import flag, place, quantity, text
from muhat.formats.histfactory.interpolation import rate_formula
from muhat.formats.histfactory.measurement import Measurement
from muhat.formats.root_files import Histogram, RootFiles
from muhat.models.binned.description import BinFactor, Channel, Rate, Sample, Shape
from muhat.models.binned.validate import require_bins


class Source(NamedTuple):
    """The file and folder of histograms, which an element inherits from its parent."""

    files: RootFiles
    locate: Callable[[str], Path]
    file: str = ""
    folder: str = ""

    def within(self, element: Element, side: str = "") -> Self:
        file = element.get(f"HistoFile{side}") or element.get("InputFile") or self.file
        folder = element.get(f"HistoPath{side}", self.folder)
        # An empty HistoPath means the top folder, except in StatError.
        inherits = element.tag == "StatError" and not folder
        return self._replace(file=file, folder=self.folder if inherits else folder)

    def histogram(self, element: Element, side: str = "") -> Histogram:
        source = self.within(element, side)
        if not source.file:
            raise InputError("It needs an InputFile, of its own or from its sample or channel.")
        name = f"{source.folder}/{text(element, f'HistoName{side}')}".lstrip("/")
        return self.files.histogram(self.locate(source.file), name)

    def bins(self, element: Element, like: Histogram, side: str = "") -> Floats:
        return _in_root_order(self.histogram(element, side), like)


def _in_root_order(histogram: Histogram, like: Histogram) -> Floats:
    """The values with x running fastest, as ROOT numbers the bins of 2D and 3D histograms."""
    shape, wanted = ([len(edges) - 1 for edges in each.axes] for each in (histogram, like))
    if shape != wanted:
        raise InputError(f"The histogram has {shape} bins where the first sample has {wanted}.")
    require_bins("The histogram", histogram.values, histogram.values.size)
    return histogram.values.reshape(shape).ravel(order="F")


def read_channel(element: Element, source: Source, measurement: Measurement) -> Channel:
    """Without <Data>, the observed counts are left at zero."""
    name = text(element, "Name")
    source = source.within(element)
    elements = element.findall("Sample")
    if not elements:
        raise InputError("It has no <Sample>.")
    with located(place(elements[0])):
        first = source.histogram(elements[0])
    measurement.tally.add("bins", first.values.size)
    samples, simulated = [], []
    for child in elements:
        with located(place(child)):
            sample = _sample(child, source, first, measurement)
            if any(flag(error, "Activate") for error in child.findall("StatError")[-1:]):
                simulated.append(sample)
                factors = (*sample.bin_factors, BinFactor(f"gamma_stat_{name}"))
                sample = replace(sample, bin_factors=factors)
        samples.append(
            sample
            if flag(child, "NormalizeByTheory", default=True)
            else _scaled(sample, measurement.lumi)
        )
    if simulated:
        configuration = element.find("StatErrorConfig")
        with located("StatErrorConfig"):
            measurement.define(f"gamma_stat_{name}", _statistical_factors(simulated, configuration))
    data = data_element(element)
    with located("Data"):
        observed = np.zeros_like(first.values) if data is None else source.bins(data, first)
    return Channel(name, observed, tuple(samples), edges=first.edges)


def data_element(channel: Element) -> Element | None:
    """The first <Data>. ROOT writes one with no histogram for a channel without data."""
    data = channel.find("Data")
    return data if data is not None and data.get("HistoName") else None


def _scaled(sample: Sample, factor: float) -> Sample:
    shapes = (each._replace(down=each.down * factor, up=each.up * factor) for each in sample.shapes)
    errors = None if sample.errors is None else sample.errors * factor
    return replace(sample, nominal=sample.nominal * factor, errors=errors, shapes=tuple(shapes))


def _sample(element: Element, source: Source, first: Histogram, measurement: Measurement) -> Sample:
    histogram = source.histogram(element)
    nominal = _in_root_order(histogram, first)
    errors = np.sqrt(_in_root_order(histogram._replace(values=histogram.variances), first))
    parts = _Parts(source.within(element), first, measurement, nominal, errors)
    if flag(element, "NormalizeByTheory", default=True):
        parts.factors.append(measurement.luminosity())
    for child in element:
        with located(place(child)):
            _MODIFIERS[child.tag](parts, child)
    effects = parts.factors, parts.formulas, parts.rates, parts.shapes, parts.bin_factors
    sample = Sample(text(element, "Name"), nominal, *map(tuple, effects))  # type: ignore[arg-type]
    return replace(sample, errors=parts.errors, floor=0.0 if parts.shapes else None)


@dataclass
class _Parts:
    """What the children of one <Sample> have said so far."""

    source: Source
    first: Histogram
    measurement: Measurement
    nominal: Floats
    errors: Floats
    factors: list[str] = field(default_factory=list)
    formulas: list[str] = field(default_factory=list)
    rates: list[Rate] = field(default_factory=list)
    shapes: list[Shape] = field(default_factory=list)
    bin_factors: list[BinFactor] = field(default_factory=list)

    def bins(self, element: Element, side: str = "") -> Floats:
        return self.source.bins(element, self.first, side)

    def add_gammas(self, element: Element, gammas: list[Parameter]) -> None:
        self.measurement.tally.add("effects on single bins", len(gammas))
        name = self.measurement.define(f"gamma_{text(element, 'Name')}", gammas)
        self.bin_factors.append(BinFactor(name))


def _norm_factor(parts: _Parts, element: Element) -> None:
    name, measurement = text(element, "Name"), parts.measurement
    if formula := measurement.formula(name):
        parts.formulas.append(formula)
        return
    if flag(element, "Const"):
        measurement.warnings.append(
            f"As in ROOT, Const on the NormFactor {name!r} is ignored. A ParamSetting fixes it."
        )
    start, low, high = (quantity(element, attribute) for attribute in ("Val", "Low", "High"))
    parts.factors.append(measurement.define(name, Parameter(start, low, high)))


def _overall_sys(parts: _Parts, element: Element) -> None:
    name, measurement = text(element, "Name"), parts.measurement
    low, high = quantity(element, "Low"), quantity(element, "High")
    match measurement.term(name)[0]:
        case "NoConstraint":
            measurement.warnings.append(
                f"As in ROOT, NoConstraint removes the OverallSys {name!r}."
            )
        case "Gamma" | "LogNormal":
            parts.formulas.append(rate_formula(measurement.transformed_alpha(name), low, high))
        case _:
            parts.rates.append(Rate(measurement.alpha(name), low, high))


def _histo_sys(parts: _Parts, element: Element) -> None:
    alpha = parts.measurement.alpha(text(element, "Name"))
    parts.shapes.append(Shape(alpha, parts.bins(element, "Low"), parts.bins(element, "High")))


def _stat_error(parts: _Parts, element: Element) -> None:
    if flag(element, "Activate") and element.get("HistoName"):
        parts.errors = np.abs(parts.bins(element) * parts.nominal)


def _shape_sys(parts: _Parts, element: Element) -> None:
    kind = element.get("ConstraintType", "Gaussian")
    parts.add_gammas(element, _constrained_factors(parts.bins(element), kind))


def _shape_factor(parts: _Parts, element: Element) -> None:
    starts = parts.bins(element) if element.get("HistoName") else np.ones_like(parts.nominal)
    fixed = flag(element, "Const")
    gammas = [Parameter(start, 0.0, max(1000.0, start), fixed=fixed) for start in starts.tolist()]
    parts.add_gammas(element, gammas)


_MODIFIERS = {
    "NormFactor": _norm_factor,
    "OverallSys": _overall_sys,
    "HistoSys": _histo_sys,
    "StatError": _stat_error,
    "ShapeSys": _shape_sys,
    "ShapeFactor": _shape_factor,
}


def _statistical_factors(samples: list[Sample], configuration: Element | None) -> list[Parameter]:
    """σ = √Σδ² / |Σ nominal| over the samples that activate StatError."""
    settings = Element("StatErrorConfig") if configuration is None else configuration
    total = np.abs(np.sum([sample.nominal for sample in samples], axis=0))
    error = np.linalg.norm(np.array([sample.errors for sample in samples]), axis=0)
    widths = np.divide(error, total, out=np.zeros_like(total), where=total > 0)
    threshold = quantity(settings, "RelErrorThreshold", 0.05)
    return _constrained_factors(widths, settings.get("ConstraintType", "Poisson"), threshold)


def _constrained_factors(widths: Floats, kind: str, threshold: float = 0.0) -> list[Parameter]:
    require_choice("ConstraintType", kind.capitalize(), ("Gaussian", "Gauss", "Poisson", "Pois"))

    def factor(width: float) -> Parameter:
        if width < 1e-30:
            return Parameter(1.0, 0.0, 10.0, fixed=True)
        poisson = kind.capitalize().startswith("Pois")
        constraint = Poisson(width**-2, width**-2) if poisson else Gaussian(1.0, width)
        return Parameter(1.0, 0.0, 1 + 5 * width, constraint, width < threshold)

    return list(map(factor, widths.tolist()))
