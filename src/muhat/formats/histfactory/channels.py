"""A <Channel> element as a channel of the model, by ROOT's rules."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple, Self
from xml.etree.ElementTree import Element

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import quoted
from muhat.core.parameters import Gaussian, Parameter, Poisson, validate_parameter
from muhat.formats.histfactory.elements import flag, place, quantity, text
from muhat.formats.histfactory.measurement import LUMI, Measurement, factor
from muhat.formats.interpolation import rate_formula, reaches_zero
from muhat.formats.root_files import Histogram, RootFiles
from muhat.model.building.axes import common_edges
from muhat.model.description import BinFactor, Channel, HistoSys, NormSys, Sample
from muhat.model.validate import require_bins, require_distinct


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


def _shape(histogram: Histogram) -> tuple[int, ...]:
    return tuple(len(edges) - 1 for edges in histogram.axes)


def _in_root_order(histogram: Histogram, like: Histogram) -> Floats:
    """The values with x running fastest, as ROOT numbers the bins of 2D and 3D histograms."""
    if (shape := _shape(histogram)) != (wanted := _shape(like)):
        raise InputError(
            f"The histogram has {list(shape)} bins where the first sample has {list(wanted)}."
        )
    require_bins("The histogram", histogram.values, histogram.values.size)
    return histogram.values.reshape(shape).ravel(order="F")


def _yields(histogram: Histogram, like: Histogram, measurement: Measurement) -> Floats:
    """ROOT matches yields by their position on the axes, and errors by the bin's number."""
    if histogram.labels and like.labels and histogram.labels != like.labels:
        measurement.warnings.append(
            f"The histograms of channel {measurement.channel!r} differ in their bins' labels. As "
            "in ROOT, the bins are matched by position."
        )
    values = _in_root_order(histogram, like)
    for known, edges in zip(like.axes, histogram.axes, strict=True):
        if not np.array_equal(known, edges):
            common_edges(known, edges)
    return values


def read_channel(element: Element, source: Source, measurement: Measurement) -> Channel:
    """Without <Data>, the observed counts are left at zero."""
    measurement.channel = name = text(element, "Name")
    source = source.within(element)
    elements = element.findall("Sample")
    if not elements:
        raise InputError("It has no <Sample>.")
    with located(place(elements[0])):
        first = source.histogram(elements[0])
    measurement.tally.add("bins", first.values.size)
    samples = []
    for child in elements:
        with located(place(child)):
            samples.append(_sample(child, source, first, measurement))
    statistics = BinFactor(f"gamma_stat_{name}")
    if simulated := [sample for sample in samples if statistics in sample.bin_factors]:
        settings = _last(element, "StatErrorConfig", measurement)
        with located(place(element if settings is None else settings)):
            gammas = _statistical_factors(simulated, settings, measurement)
            measurement.define(statistics.parameter, gammas, _shape(first))
    samples = [
        _with_luminosity(sample, child, measurement)
        for sample, child in zip(samples, elements, strict=True)
    ]
    observed = np.zeros_like(first.values)
    if (data := data_element(element)) is not None:
        with located(place(data)):
            observed = _yields(source.histogram(data), first, measurement)
    return Channel(name, observed, tuple(samples), edges=first.edges)


def _last(parent: Element, tag: str, measurement: Measurement) -> Element | None:
    found = parent.findall(tag)
    if any(each.attrib != found[-1].attrib for each in found):
        measurement.warnings.append(
            f"Channel {measurement.channel!r}, {place(found[-1])}: As in ROOT, this replaces "
            f"the {tag} before it."
        )
    return found[-1] if found else None


def data_element(channel: Element) -> Element | None:
    """The first <Data>. ROOT writes one with no histogram for a channel without data."""
    data = channel.find("Data")
    return data if data is not None and data.get("HistoName") else None


def _with_luminosity(sample: Sample, element: Element, measurement: Measurement) -> Sample:
    with located(place(element)):
        by_theory = flag(element, "NormalizeByTheory", default=True)
    measurement.unscaled += [] if by_theory else [sample.name]
    if by_theory or measurement.literal:
        return replace(sample, factors=(LUMI, *sample.factors))
    lumi = measurement.lumi
    shapes = (each._replace(down=each.down * lumi, up=each.up * lumi) for each in sample.shapes)
    errors = None if sample.errors is None else sample.errors * lumi
    return replace(sample, nominal=sample.nominal * lumi, errors=errors, shapes=tuple(shapes))


def _sample(element: Element, source: Source, first: Histogram, measurement: Measurement) -> Sample:
    name, histogram = text(element, "Name"), source.histogram(element)
    nominal = _yields(histogram, first, measurement)
    errors = np.sqrt(histogram.variances).reshape(_shape(first)).ravel(order="F")
    parts = _Parts(
        source.within(element), first, measurement, nominal, errors, histogram.lost_variances
    )
    require_distinct("OverallSys", (each.get("Name", "") for each in element.iter("OverallSys")))
    children = [child for child in element if child.tag != "StatError"]
    for child in (*children, _last(element, "StatError", measurement)):
        if child is not None:
            with located(place(child)):
                _MODIFIERS[child.tag](parts, child)
    if parts.shapes and nominal.min() < 0:
        measurement.warnings.append(
            f"As in ROOT, the negative bins of {name!r} in channel {measurement.channel!r} count "
            "as zero, because it has a HistoSys."
        )
    # ROOT applies a per-bin factor once, however often a sample lists it.
    bin_factors = dict.fromkeys(parts.bin_factors)
    effects = parts.factors, parts.formulas, parts.rates, parts.shapes, bin_factors
    sample = Sample(name, nominal, *map(tuple, effects))  # type: ignore[arg-type]
    known = parts.errors if np.isfinite(parts.errors).all() else None
    return replace(sample, errors=known, floor=0.0 if parts.shapes else None)


@dataclass
class _Parts:
    """What the children of one <Sample> have said so far."""

    source: Source
    first: Histogram
    measurement: Measurement
    nominal: Floats
    errors: Floats
    lost_variances: bool
    factors: list[str] = field(default_factory=list)
    formulas: list[str] = field(default_factory=list)
    rates: list[NormSys] = field(default_factory=list)
    shapes: list[HistoSys] = field(default_factory=list)
    bin_factors: list[BinFactor] = field(default_factory=list)

    def bins(self, element: Element) -> Floats:
        return _in_root_order(self.source.histogram(element), self.first)

    def name(self, element: Element) -> str:
        if (plain := text(element, "Name")) != (name := element.attrib["Name"]):
            self.measurement.warnings.append(f"As in ROOT, {name!r} is not the same as {plain!r}.")
        return name

    def add_gammas(self, element: Element, gammas: list[Parameter]) -> None:
        self.measurement.tally.add("effects on single bins", len(gammas))
        name = self.measurement.define(f"gamma_{self.name(element)}", gammas, _shape(self.first))
        self.bin_factors.append(BinFactor(name))


def _norm_factor(parts: _Parts, element: Element) -> None:
    name, measurement = parts.name(element), parts.measurement
    if formula := measurement.formula(name):
        parts.formulas.append(formula)
        return
    if flag(element, "Const"):
        measurement.warnings.append(
            f"Const on the NormFactor {name!r} is ignored, as in the versions of ROOT that accept "
            "it. A ParamSetting fixes it."
        )
    start = quantity(element, "Val", 1.0)
    parameter = Parameter(start, quantity(element, "Low"), quantity(element, "High"))
    validate_parameter(parameter)
    parts.factors.append(measurement.define(name, parameter))


def _overall_sys(parts: _Parts, element: Element) -> None:
    name, measurement = parts.name(element), parts.measurement
    low, high = quantity(element, "Low"), quantity(element, "High")
    if "NoConstraint" in measurement.terms(name):
        measurement.warnings.append(f"As in ROOT, NoConstraint removes the OverallSys {name!r}.")
    elif (alpha := measurement.transformed_alpha(name)) or reaches_zero(low, high):
        parts.formulas.append(rate_formula(alpha or quoted(measurement.alpha(name)), low, high))
    else:
        parts.rates.append(NormSys(measurement.alpha(name), low, high))


def _histo_sys(parts: _Parts, element: Element) -> None:
    name, measurement = parts.name(element), parts.measurement
    for kind in measurement.terms(name):
        if kind != "Uniform":
            measurement.warnings.append(
                f"As in ROOT, {kind} does not act on the HistoSys {name!r}, which keeps a "
                "Gaussian constraint. Use Uniform to free it."
            )
    sides = (parts.source.histogram(element, side) for side in ("Low", "High"))
    down, up = (_yields(side, parts.first, measurement) for side in sides)
    parts.shapes.append(HistoSys(measurement.alpha(name), down, up))


def _stat_error(parts: _Parts, element: Element) -> None:
    if not flag(element, "Activate"):
        return
    channel = parts.measurement.channel
    parts.bin_factors.append(BinFactor(f"gamma_stat_{channel}"))
    if element.get("HistoName"):
        parts.errors = np.abs(parts.bins(element) * parts.nominal)
    elif parts.lost_variances:
        parts.measurement.warnings.append(
            f"Channel {channel!r}, {place(element)}: The histogram is weighted but has no Sumw2. "
            "As in ROOT, its errors are the square roots of its contents."
        )
    require_bins("The simulation error", parts.errors, parts.errors.size)


def _shape_sys(parts: _Parts, element: Element) -> None:
    kind, widths = element.get("ConstraintType", "Gaussian"), parts.bins(element)
    if widths.min() < 0:
        parts.measurement.warnings.append(
            f"As in ROOT, the ShapeSys {parts.name(element)!r} has no effect where its error is "
            "negative."
        )
    parts.add_gammas(element, _constrained_factors(widths, kind))


def _shape_factor(parts: _Parts, element: Element) -> None:
    starts = parts.bins(element) if element.get("HistoName") else np.ones_like(parts.nominal)
    require_bins("The start value", starts, starts.size, signed=False)
    fixed = flag(element, "Const")
    gammas = [factor(start, max(1000.0, start))._replace(fixed=fixed) for start in starts.tolist()]
    parts.add_gammas(element, gammas)


_MODIFIERS = {
    "NormFactor": _norm_factor,
    "OverallSys": _overall_sys,
    "HistoSys": _histo_sys,
    "StatError": _stat_error,
    "ShapeSys": _shape_sys,
    "ShapeFactor": _shape_factor,
}


def _statistical_factors(
    samples: list[Sample], configuration: Element | None, measurement: Measurement
) -> list[Parameter]:
    """σ = √Σδ² / Σ nominal over the samples that activate StatError."""
    settings = Element("StatErrorConfig") if configuration is None else configuration
    total = np.sum([sample.nominal for sample in samples], axis=0)
    if total.min() < 0:
        measurement.warnings.append(
            f"As in ROOT, channel {measurement.channel!r} has no StatError where those samples "
            f"sum to less than zero, such as in bin {total.argmin()}."
        )
    error = np.linalg.norm(np.array([sample.errors for sample in samples]), axis=0)
    widths = np.divide(error, total, out=np.zeros_like(total), where=total > 0)
    threshold = quantity(settings, "RelErrorThreshold", 0.05)
    return _constrained_factors(widths, settings.get("ConstraintType", "Poisson"), threshold)


def _constrained_factors(widths: Floats, kind: str, threshold: float = 0.0) -> list[Parameter]:
    require_choice("ConstraintType", kind.capitalize(), ("Gaussian", "Gauss", "Poisson", "Pois"))

    def gamma(width: float) -> Parameter:
        if width < 1e-30:
            return factor(1.0, 10.0)._replace(fixed=True)
        poisson = kind.capitalize().startswith("Pois")
        constraint = Poisson(width**-2, width**-2) if poisson else Gaussian(1.0, width)
        return factor(1.0, 1 + 5 * width, constraint)._replace(fixed=width < threshold)

    return list(map(gamma, widths.tolist()))
