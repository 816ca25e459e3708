"""Choose a reader by the file's name or content."""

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

# Readers are imported on use. Anything else is a datacard.
_YAML = ("muhat.formats.model_yaml", "a YAML model", {"mass"})
_READERS = {
    ".xml": ("muhat.formats.histfactory.reader", "HistFactory XML", {"measurement"}),
    ".yaml": _YAML,
    ".yml": _YAML,
}
_DATACARD = ("muhat.formats.datacard.reader", "a datacard", {"mass", "poi_per_signal"})


def load(
    source: PathLike | Mapping[str, Any],
    *,
    patchset: PathLike | Mapping[str, Any] | None = None,
    patch: Patch | Sequence[Patch] | None = None,
    ignore_digest: bool = False,
    measurement: str | None = None,
    mass: float | None = None,
    poi_per_signal: bool = False,
    literal: bool = False,
) -> Model:
    """Read a pyhf workspace (a file or a dictionary), datacard, XML, YAML or saved model.

    With `patchset`, `patch` is the name or the values of one of its patches. Otherwise it is
    one or more JSON patches, as files or lists of operations. `ignore_digest` applies a
    patchset that was made for another workspace. `mass` fills a datacard's $MASS, and
    `poi_per_signal` gives each of its signal processes its own parameter of interest.

    `literal` gives the likelihood of the file's own tool, for cross-checks: morphed samples may
    turn negative, and nuisance parameters stop at the ranges that the format adds, such as ±5.
    """
    options: dict[str, Any] = {
        "patchset": patchset,
        "patch": patch,
        "ignore_digest": ignore_digest or None,
        "measurement": measurement,
        "mass": mass,
        "poi_per_signal": poi_per_signal or None,
    }
    given = {name: value for name, value in options.items() if value is not None}
    if isinstance(source, Mapping):
        return model_of(_described(source, given), literal)
    path = Path(source)
    with located(path):
        if path.suffix.lower() == ".json":
            # The parsed file is several times larger than the model, so it is freed first.
            return model_of(_described(read_json(path, packed=patch is None), given), literal)
        module, kind, accepted = _READERS.get(path.suffix.lower(), _DATACARD)
        _refuse_others(given, accepted, kind)
        # A joint model's files are loaded one by one, and ROOT departs from what some XML says.
        given |= {} if module == _DATACARD[0] else {"literal": literal}
        model: Model = import_module(module).read(path, **given)
        reading = conventions.literal if literal else conventions.with_non_negative_factors
        description = reading(model.description)
        return model if description is model.description else Model(description)


def model_of(description: Description, literal: bool) -> Model:
    return Model(conventions.literal(description) if literal else description)


def _described(document: Any, options: dict[str, Any]) -> Description:
    from muhat.formats.pyhf_json import describe_workspace

    if isinstance(document, Mapping) and "muhat_format" in document:
        _refuse_others(options, set(), "a saved model")
        description: Description = import_module("muhat.formats.saved").describe_saved(document)
        return description
    _refuse_others(options, {"patchset", "patch", "ignore_digest", "measurement"}, "a workspace")
    measurement = options.pop("measurement", None)
    workspace, warnings = patched(document, **options)
    return describe_workspace(workspace, measurement, warnings)


def _refuse_others(options: Mapping[str, Any], accepted: set[str], kind: str) -> None:
    if others := sorted(options.keys() - accepted):
        raise InputError(f"The option {others[0]!r} does not apply to {kind}.")
