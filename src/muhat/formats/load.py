"""Choose a reader by the file's name or content."""

import os
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from muhat.core.errors import InputError, located
from muhat.core.files import PathLike
from muhat.formats.json_text import read_json
from muhat.formats.patches import Patch, patched
from muhat.model import conventions
from muhat.model.description import Description
from muhat.model.model import Model

# Readers are imported on use, and each takes some options. Anything else is a datacard.
_YAML = ("muhat.formats.model_yaml", "a YAML model", {"mass", "literal"})
_WORKSPACE = {"measurement", "distribution", "data"}
_READERS = {
    ".xml": ("muhat.formats.histfactory.reader", "HistFactory XML", {"measurement", "literal"}),
    ".root": (
        "muhat.formats.roofit.reader",
        "a RooWorkspace",
        {*_WORKSPACE, "workspace", "mass", "classes"},
    ),
    ".yaml": _YAML,
    ".yml": _YAML,
}
_DATACARD = (
    "muhat.formats.datacard.reader",
    "a datacard",
    {"mass", "poi_per_signal", "poi_map", "physics", "keywords", "classes", "literal"},
)
_IN_ROOT_FILE = re.compile(r"(.*\.root):(.+)", re.IGNORECASE)


def load(
    source: PathLike | Mapping[str, Any],
    *,
    patchset: PathLike | Mapping[str, Any] | None = None,
    patch: Patch | Sequence[Patch] | None = None,
    ignore_digest: bool = False,
    measurement: str | None = None,
    distribution: str | None = None,
    data: str | None = None,
    mass: float | None = None,
    poi_per_signal: bool = False,
    poi_map: str | Sequence[str] | None = None,
    physics: PathLike | Mapping[str, Any] | None = None,
    keywords: Mapping[str, str] | None = None,
    classes: Mapping[str, str] | None = None,
    literal: bool = False,
) -> Model:
    """Read a pyhf workspace or an HS3 model (a file or a dictionary), a datacard, a RooWorkspace
    (FILE.root or FILE.root:NAME), HistFactory XML, YAML or a saved model.

    patchset, patch: with a patchset, `patch` is the name or the values of one of its patches.
        Otherwise it is one or more JSON patches, as files or lists of operations.
    ignore_digest: apply a patchset that was made for another workspace.
    measurement: the measurement, ModelConfig or HS3 analysis to use.
    distribution, data: the names of the pdf and of the data set in a RooWorkspace or an HS3 file.
    mass: fills a datacard's $MASS, and sets MH.
    poi_per_signal, poi_map, physics: in place of a datacard's one `r`, a parameter for each signal
        process; the maps of Combine's multiSignalModel; or "hh", "eft" or a physics model in YAML.
    keywords: fill a datacard's other $WORDs.
    classes: a formula of its members for each RooFit class that muhat does not know.
    literal: the likelihood of the file's own tool, for cross-checks. Morphed samples may turn
        negative, and nuisance parameters stop at the ranges that the format adds, such as ±5.
    """
    options: dict[str, Any] = {
        "patchset": patchset,
        "patch": patch,
        "ignore_digest": ignore_digest or None,
        "measurement": measurement,
        "distribution": distribution,
        "data": data,
        "mass": mass,
        "poi_per_signal": poi_per_signal or None,
        "poi_map": poi_map or None,
        "physics": physics,
        "keywords": keywords or None,
        "classes": classes or None,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, Mapping):
        return model_of(_described(source, given), literal)
    if inner := _IN_ROOT_FILE.fullmatch(os.fspath(source)):
        source, given["workspace"] = inner.groups()
    path = Path(source)
    with located(path):
        if path.name.lower().endswith((".json", ".json.gz")):
            # The parsed file is several times larger than the model, so it is freed first.
            return model_of(_described(read_json(path, packed=patch is None), given), literal)
        module, kind, accepted = _READERS.get(path.suffix.lower(), _DATACARD)
        _refuse_others(given, accepted, kind)
        # A joint model's files are loaded one by one, and ROOT departs from what some XML says.
        given |= {"literal": literal} if "literal" in accepted else {}
        model: Model = import_module(module).read(path, **given)
        reading = conventions.literal if literal else conventions.with_non_negative_factors
        description = reading(model.description)
        return model if description is model.description else Model(description)


def takes_mass(path: PathLike) -> bool:
    """Whether files of this kind can depend on a mass that is given to `load`."""
    return not re.search(r"\.(json(\.gz)?|xml|root(:.+)?)$", os.fspath(path), re.IGNORECASE)


def model_of(description: Description, literal: bool) -> Model:
    return Model(conventions.literal(description) if literal else description)


def _described(document: Any, options: dict[str, Any]) -> Description:
    from muhat.formats.pyhf_json import describe_workspace

    if isinstance(document, Mapping) and "muhat_format" in document:
        _refuse_others(options, set(), "a saved model")
        description: Description = import_module("muhat.formats.saved").describe_saved(document)
        return description
    if isinstance(document, Mapping) and (
        "distributions" in document or "hs3_version" in str(document.get("metadata"))
    ):
        _refuse_others(options, _WORKSPACE, "an HS3 file")
        from muhat.formats.hs3.reader import describe_hs3

        return describe_hs3(document, **options)
    _refuse_others(options, {"patchset", "patch", "ignore_digest", "measurement"}, "a workspace")
    measurement = options.pop("measurement", None)
    workspace, warnings = patched(document, **options)
    return describe_workspace(workspace, measurement, warnings)


def _refuse_others(options: Mapping[str, Any], accepted: set[str], kind: str) -> None:
    if others := sorted(options.keys() - accepted):
        raise InputError(f"The option {others[0]!r} does not apply to {kind}.")
