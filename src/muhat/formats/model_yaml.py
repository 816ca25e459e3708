"""A model written as a YAML file. Its `kind` picks the schema and the code that builds it."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

from muhat.core.errors import InputError, located, require_choice
from muhat.core.files import PathLike, read_text
from muhat.formats.root_contents import contents_of
from muhat.formats.root_files import RootFiles
from muhat.formats.schema import Schema
from muhat.formats.yaml_schema import (
    BinnedFile,
    ChannelEntry,
    JointFile,
    ShapeEntry,
    TemplateEntry,
    at_mass,
)
from muhat.formats.yaml_text import YamlDocument
from muhat.model.building.axes import Contents
from muhat.model.building.builder import Builder
from muhat.model.building.histograms import Template, as_contents, as_numbers
from muhat.model.editing import edit
from muhat.model.model import Model
from muhat.model.size import Tally

MAX_MODELS = 1000
Reader = Callable[[YamlDocument, Path, float | None], Model]


def read(path: PathLike, *, mass: float | None = None, literal: bool = False) -> Model:
    """`mass` replaces the file's own. ROOT files are looked for relative to the file."""
    document = YamlDocument(read_text(path))
    header = document.content if isinstance(document.content, dict) else {}
    if (version := header.get("version", "1")) != "1":
        raise InputError(f"The file has version {version}, and this muhat reads version 1.")
    kind = str(header.get("kind", "binned")).lower().replace("_", "-").replace(" ", "-")
    with document.at("kind"):
        require_choice("kind of model", kind, [*_KINDS, "joint"])
    if kind == "joint":
        return _read_joint(document, Path(path).parent, mass, literal)
    return _KINDS[kind](document, Path(path).parent, mass)


def _given(entry: Schema, **converted: Any) -> dict[str, Any]:
    """The entry's keys, leaving the defaults to the builder."""
    return {key: value for key, value in vars(entry).items() if value is not None} | converted


def _read_binned(document: YamlDocument, folder: Path, mass: float | None) -> Model:
    file = document.validated(BinnedFile)
    with RootFiles() as root_files:
        templates = _Templates(root_files, folder, file.mass if mass is None else mass)
        builder = Builder(poi=file.poi, mass=templates.mass)
        for name, channel in file.channels.items():
            with document.at("channels", name):
                _add_channel(builder, templates, name, channel)
        for index, shape in enumerate(file.shapes):
            with document.at("shapes", index):
                _add_shape(builder, templates, shape, file.channels)
    sections: dict[str, Callable[..., None]] = {
        "factors": builder.factor,
        "formulas": builder.formula,
        "rates": builder.rate,
        "bin_by_bin": builder.bin_by_bin,
        "correlations": builder.correlate,
    }
    for name, formula in file.functions.items():
        with document.at("functions", name):
            builder.function(name, formula)
    for section, add in sections.items():
        for index, entry in enumerate(getattr(file, section)):
            with document.at(section, index):
                add(**_given(entry))
    for name, parameter in file.parameters.items():
        builder.parameter(name, **_given(parameter))
    for name, members in file.groups.items():
        builder.group(name, members)
    return _validating(builder.build(), file.validation, document)


def _validating(model: Model, regions: list[str], document: YamlDocument) -> Model:
    with document.at("validation"):
        return edit(model, validation=regions) if regions else model


def _read_joint(document: YamlDocument, folder: Path, mass: float | None, literal: bool) -> Model:
    from muhat.formats.load import load, takes_mass
    from muhat.model.combining import combine

    file, models, tally = document.validated(JointFile), {}, Tally()
    if len(file.models) > MAX_MODELS:
        raise InputError(f"It lists more than the limit of {MAX_MODELS:,} models.")
    mass = file.mass if mass is None else mass
    for label, name in file.models.items():
        with document.at("models", label):
            if (path := folder / name).suffix.lower() in (".yaml", ".yml") and _is_joint(path):
                raise InputError(f"{name} is itself a joint model. List its models here.")
            own_mass = mass if takes_mass(path) else None
            models[label] = model = load(path, mass=own_mass, literal=literal)
            tally.add_model(model.description)
    joint = combine(models, poi=file.poi, separate_pois=file.separate_pois)
    return _validating(joint, file.validation, document)


def _is_joint(path: Path) -> bool:
    with located(path):
        content = YamlDocument(read_text(path)).content
    return isinstance(content, dict) and str(content.get("kind")).lower() == "joint"


def _on_use(reader: str) -> Reader:
    """Only those who use these kinds pay for importing them."""
    return lambda *given: getattr(import_module("muhat.formats.yaml_functions"), reader)(*given)


_KINDS: dict[str, Reader] = {
    "binned": _read_binned,
    "unbinned": _on_use("read_unbinned"),
    "histogram": _on_use("read_histogram"),
    "least-squares": _on_use("read_least_squares"),
    "custom": _on_use("read_custom"),
}


class _Templates:
    """Turns the file's entries into what the builder takes."""

    def __init__(self, root_files: RootFiles, folder: Path, mass: float | None) -> None:
        self._root_files = root_files
        self._folder = folder
        self.mass = mass

    def get(self, entry: TemplateEntry, channel: str, sample: str) -> Any:
        if entry.masses is None:
            return self._single(entry, channel, sample, self.mass)
        self._require_one_source(entry)
        return {
            mass: self._single(inner, channel, sample, mass, entry.scale)
            for mass, inner in zip(_masses(entry), entry.masses.values(), strict=True)
        }

    def _single(
        self, entry: TemplateEntry, channel: str, sample: str, mass: float | None, scale: float = 1
    ) -> Contents:
        self._require_one_source(entry)
        if entry.masses is not None:
            raise InputError("Templates by mass cannot be nested.")
        source: Any = entry.values
        if entry.histogram is not None:
            address = at_mass(entry.histogram, mass).replace("$CHANNEL", channel)
            path, _, name = address.replace("$SAMPLE", sample).rpartition(":")
            if not path:
                raise InputError(f"A histogram is written FILE:NAME, not {entry.histogram!r}.")
            found = self._root_files.histogram(self._folder / path.strip(), name.strip())
            source = contents_of(found)
        values, errors, axes = as_contents(
            source if entry.errors is None else Template(source, entry.errors)
        )
        scale *= entry.scale
        return Contents(values * scale, None if errors is None else errors * abs(scale), axes)

    @staticmethod
    def _require_one_source(entry: TemplateEntry) -> None:
        if sum(source is not None for source in (entry.values, entry.histogram, entry.masses)) != 1:
            raise InputError("A template needs exactly one of values, histogram and masses.")
        if entry.masses is not None and entry.errors is not None:
            raise InputError("Give the errors under each mass.")


def _add_channel(builder: Builder, templates: _Templates, name: str, entry: ChannelEntry) -> None:
    samples = {}
    for sample, source in entry.samples.items():
        with located(f"channel {name!r}: sample {sample!r}"):
            samples[sample] = templates.get(source, name, sample)
    with located(f"channel {name!r}: observed"):
        observed = templates.get(entry.observed, name, "$SAMPLE")
    builder.channel(name, **_given(entry, observed=observed, samples=samples))


def _add_shape(
    builder: Builder, templates: _Templates, entry: ShapeEntry, channels: dict[str, ChannelEntry]
) -> None:
    """One entry covers many samples through $CHANNEL and $SAMPLE."""
    seen = set()
    for channel, sample in builder.select(samples=entry.samples, channels=entry.channels):
        sides = {"up": entry.up} if entry.down is None else {"up": entry.up, "down": entry.down}
        with located(f"shape {entry.name!r}: channel {channel!r}: sample {sample!r}"):
            for side, source in sides.items():
                spelled = repr(source).replace("$CHANNEL", channel).replace("$SAMPLE", sample)
                if (side, spelled) in seen:
                    raise InputError(
                        "It would get the same template as another sample. Select one sample in "
                        "one channel, or put $CHANNEL and $SAMPLE in the histogram's name."
                    )
                seen.add((side, spelled))
            nominal = channels[channel].samples[sample]
            found = {
                side: templates.get(_scaled_like(nominal, source), channel, sample)
                for side, source in sides.items()
            }
        builder.shape(**_given(entry, **found, samples=sample, channels=channel))


def _scaled_like(nominal: TemplateEntry, variation: TemplateEntry) -> TemplateEntry:
    """A variation without a scale of its own takes its sample's, mass by mass."""
    update: dict[str, Any] = (
        {} if "scale" in variation.model_fields_set else {"scale": nominal.scale}
    )
    if nominal.masses and variation.masses:
        by_mass = dict(zip(_masses(nominal), nominal.masses.values(), strict=True))
        update["masses"] = {
            key: _scaled_like(by_mass.get(mass, inner), inner)
            for mass, (key, inner) in zip(_masses(variation), variation.masses.items(), strict=True)
        }
    return variation.model_copy(update=update)


def _masses(entry: TemplateEntry) -> list[float]:
    masses: list[float] = as_numbers("The masses", list(entry.masses or ())).tolist()
    if len(set(masses)) < len(masses):
        raise InputError("A mass is repeated.")
    return masses
