"""Read a HistFactory configuration, in XML with ROOT histograms, as a binned model."""

from functools import cache
from pathlib import Path
from xml.etree.ElementTree import Element

from muhat.core.errors import InputError, located, require_choice
from muhat.core.files import PathLike
from muhat.formats.histfactory.channels import Source, data_element, read_channel
from muhat.formats.histfactory.elements import place, read_element
from muhat.formats.histfactory.measurement import LUMI, Measurement
from muhat.formats.histfactory.param_settings import apply_settings
from muhat.formats.missing_data import with_expected_data
from muhat.formats.root_files import RootFiles, locate
from muhat.model.conventions import without_scan_range
from muhat.model.description import Description
from muhat.model.model import Model
from muhat.model.usage import used_names
from muhat.model.validate import require_distinct


def read(path: PathLike, *, measurement: str | None = None, literal: bool = False) -> Model:
    """`path` is the top-level file, with <Combination>. The default measurement is the first.

    `literal` follows ROOT 6.40 in the two places where it departs from what the file says:
    NormalizeByTheory="False", and a narrow Gamma constraint.
    """
    top = read_element(Path(path), "Combination")
    chosen = _measurement(top, measurement)
    with located(place(chosen)):
        parameters = Measurement(chosen, top.findall("Function"), literal)
    inputs = [(element.text or "").strip() for element in top.iter("Input")]
    folders = _folders(Path(path), inputs)
    channels, without_data = [], []
    with RootFiles() as files:
        source = Source(files, cache(lambda name: locate(name, folders)))
        require_distinct("input file", (str(source.locate(name).resolve()) for name in inputs))
        for name in inputs:
            with located(name):
                element = read_element(source.locate(name), "Channel")
                channels.append(read_channel(element, source, parameters))
            if data_element(element) is None:
                without_data.append(channels[-1].name)
    with located(place(chosen)):
        apply_settings(chosen, parameters)
    pois, definitions = parameters.finish(), parameters.definitions
    functions = parameters.functions.translated
    if LUMI not in used_names(channels, functions).union(pois):
        del definitions[LUMI]
    warnings = tuple(dict.fromkeys(parameters.warnings))
    described = Description(
        tuple(channels), definitions, pois, warnings=warnings, functions=functions
    )
    model = Model(without_scan_range(described))
    if not without_data:
        return model
    warning = f"With no <Data>, the prediction stands in for the data of {', '.join(without_data)}."
    return with_expected_data(model, without_data, {}, warning)


def _measurement(top: Element, name: str | None) -> Element:
    measurements = top.findall("Measurement")
    if not measurements:
        raise InputError("It has no <Measurement>.")
    if name is None:
        return measurements[0]
    names = [element.get("Name", "") for element in measurements]
    require_choice("measurement", name, names)
    return measurements[names.index(name)]


def _folders(path: Path, inputs: list[str]) -> list[Path]:
    """Where hist2workspace may have been run: first, the nearest folder that has the inputs."""
    folders = [*path.resolve().parents[:4], Path()]
    return sorted(folders, key=lambda folder: not all((folder / name).is_file() for name in inputs))
