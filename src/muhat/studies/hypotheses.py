"""The points of a scan, and how each one's model is made."""

import hashlib
import math
import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from itertools import product
from numbers import Real
from pathlib import Path
from string import Template
from typing import Any, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError, located, require_choice
from muhat.core.files import PathLike
from muhat.formats.json_text import read_json
from muhat.formats.load import load, model_of, takes_mass
from muhat.formats.patches import Patchset
from muhat.formats.pyhf_json import Background
from muhat.model.building.morphing import morph
from muhat.model.editing import edit
from muhat.model.model import Model
from muhat.model.usage import Names, matching
from muhat.model.validate import require_distinct

MAX_POINTS = 100_000
READING = ("distribution", "data", "poi_per_signal", "poi_map", "physics", "keywords", "classes")
Coordinates = tuple[Any, ...]
Reader = Callable[..., Model]


class Hypothesis(NamedTuple):
    name: str
    values: Coordinates
    build: Callable[[], Model]

    def model(self) -> Model:
        """Whatever goes wrong in a user's function is this point's fault alone."""
        try:
            model = self.build()
        except (InputError, InferenceError):
            raise
        except Exception as error:
            raise InputError(f"Making the model raised {type(error).__name__}: {error}") from error
        if not isinstance(model, Model):
            raise InputError(f"A model is needed, not a {type(model).__name__}.")
        return model


class Hypotheses(NamedTuple):
    """The points of a scan, in the order of their values. `labels` name those values."""

    labels: tuple[str, ...]
    points: tuple[Hypothesis, ...]

    @property
    def axes(self) -> tuple[str, ...]:
        """The labels whose values are numbers, and differ between the points."""
        columns = zip(self.labels, zip(*(p.values for p in self.points), strict=True), strict=True)
        return tuple(name for name, c in columns if len(set(c)) > 1 and all(map(_is_number, c)))

    @property
    def is_line(self) -> bool:
        """Whether only one label varies, with one point at each of its values."""
        columns = [set(column) for column in zip(*(p.values for p in self.points), strict=True)]
        return len(self.axes) == 1 and math.prod(map(len, columns)) == len(self.points) == len(
            columns[self.labels.index(self.axes[0])]
        )

    def positions(self) -> Floats:
        """The values along a line, which rise."""
        if not self.is_line:
            raise InputError("This needs a scan along one parameter, with one point at each value.")
        return np.array([p.values[self.labels.index(self.axes[0])] for p in self.points], float)


def data_digest(model: Model) -> str:
    """Tells observed data apart, whatever the signal's own auxiliary data."""
    channels = sorted((c.name, c.observed.tolist()) for c in model.description.channels)
    rest = model.observations[model.assembly.bins :] if channels else model.data
    return hashlib.sha256(repr(channels).encode() * bool(channels) + rest.tobytes()).hexdigest()


def hypotheses(
    source: Any,
    over: Any = None,
    *,
    patchset: PathLike | Mapping[str, Any] | None = None,
    labels: Iterable[str] | None = None,
    only: Names = (),
    ignore_digest: bool = False,
    measurement: str | None = None,
    literal: bool = False,
    **reading: Any,
) -> Hypotheses:
    """The points of a scan. `scan`, `look_elsewhere` and `scan_posterior` take these arguments.

    source: a background workspace, with `patchset`; a function that returns a model; a file that
        depends on the mass, or whose name holds $MASS (or another label in capitals); or
        {value(s): file or model}, which is morphed to the masses in `over`, if there are any.
    over: masses, a grid {label: values}, or a list of points {label: value}. With one model or
        file, any other label is a parameter, which is held at each of its values.
    labels: the names of the keys of such a mapping, or of plain values. The default is "mass".
    only: the names or globs of the points to keep.
    measurement, literal, reading: files are read with these options of `load`, such as `physics`.
    """
    named = None if labels is None else (labels,) if isinstance(labels, str) else tuple(labels)
    for name in reading:
        require_choice("option", name, READING)
    read = partial(load, measurement=measurement, literal=literal, **reading)
    given = [name for name, value in {**reading, "literal": literal}.items() if value]
    if given and _is_made(source):
        raise InputError(
            f"{given[0]} applies to files and workspaces. Give it where models are made."
        )
    if isinstance(source, Hypotheses):
        found = source
    elif patchset is not None:
        if others := [name for name in given if name != "literal"]:
            raise InputError(f"The option {others[0]!r} does not apply to a patchset.")
        if over is not None:
            raise InputError("A patchset has its own points. Choose among them with only.")
        found = _from_patchset(source, patchset, ignore_digest, measurement, literal)
    elif isinstance(source, Mapping) and "channels" not in source:
        found = _from_mapping(source, over, named, read)
    elif over is None or not (callable(source) or isinstance(source, str | os.PathLike | Model)):
        raise InputError(
            "A scan needs a workspace with a patchset, files by mass, or a file or function with "
            "the values to scan over."
        )
    else:
        names, points = _points(over, named)
        by_name = isinstance(over, Mapping) or named is not None or names != ("mass",)
        build = (
            partial(_called, source, names if by_name else None)
            if callable(source)
            else _stepping(source, names, read)
        )
        found = _built(names, points, build)
    return _chosen(found, only)


def _is_made(source: Any) -> bool:
    """Whether the source holds or returns models, which are not read again."""
    if isinstance(source, Mapping):
        return any(isinstance(item, Model) for item in source.values())
    return callable(source) or isinstance(source, Hypotheses | Model)


def _chosen(found: Hypotheses, only: Names) -> Hypotheses:
    if not found.points:
        raise InputError("The scan has no points.")
    _require_room(len(found.points))
    require_distinct("point", (point.name for point in found.points))
    for point in found.points:
        if len(point.values) != len(found.labels):
            raise InputError(f"{point.name!r} needs a value for each of {', '.join(found.labels)}.")
    by_name = {point.name: point for point in found.points}
    points = [by_name[name] for name in matching("point", only, by_name) or by_name]
    points.sort(key=lambda p: [(0, v) if _is_number(v) else (1, str(v)) for v in p.values])
    return found._replace(points=tuple(points))


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def _require_room(count: int) -> None:
    if count > MAX_POINTS:
        raise InputError(f"{count:,} points are more than the limit of {MAX_POINTS:,}.")


def _numbers(values: Any) -> tuple[float, ...]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    numbers = tuple(values) if several else (values,)
    if not all(map(_is_number, numbers)):
        raise InputError(f"The values of a scan must be finite numbers, not {values!r}.")
    return tuple(map(float, numbers))


def _points(over: Any, labels: tuple[str, ...] | None) -> tuple[tuple[str, ...], list[Coordinates]]:
    if isinstance(over, Mapping):
        sides = [_numbers(values) for values in over.values()]
        _require_room(math.prod(map(len, sides)))
        return tuple(over), list(product(*sides))
    items = list(over) if isinstance(over, Iterable) and not isinstance(over, str) else [over]
    if items and all(isinstance(item, Mapping) for item in items):
        names = tuple(items[0])
        if any(item.keys() != set(names) for item in items):
            raise InputError(f"Every point needs the same labels: {', '.join(names)}.")
        return names, [_numbers([item[name] for name in names]) for item in items]
    points = [_numbers(item) for item in items]
    size = len(points[0]) if points else 1
    usual = ("mass",) if size == 1 else tuple(f"mass{i + 1}" for i in range(size))
    return labels or usual, points


def _built(
    labels: tuple[str, ...], points: list[Coordinates], build: Callable[[Coordinates], Model]
) -> Hypotheses:
    def name(values: Coordinates) -> str:
        return ",".join(f"{value:.12g}" for value in values)

    return Hypotheses(labels, tuple(Hypothesis(name(v), v, partial(build, v)) for v in points))


def _called(function: Any, labels: tuple[str, ...] | None, values: Coordinates) -> Any:
    if labels is None:
        return function(*values)
    return function(**dict(zip(labels, values, strict=True)))


def _loaded(source: Any, labels: tuple[str, ...], read: Reader, values: Coordinates) -> Model:
    if isinstance(source, Model):
        return source
    if isinstance(source, Mapping):
        return read(source)
    at = {label.upper(): value for label, value in zip(labels, values, strict=True)}
    path = Path(
        Template(os.fspath(source)).safe_substitute({k: f"{v:.12g}" for k, v in at.items()})
    )
    return read(path, mass=at.get("MASS") if takes_mass(path) else None)


def _stepping(source: Any, labels: tuple[str, ...], read: Reader) -> Callable[[Coordinates], Model]:
    """Labels that choose no file and set no mass are parameters."""
    of_file = set()
    if not isinstance(source, Model):
        of_file = {*Template(os.fspath(source)).get_identifiers(), *["MASS"] * takes_mass(source)}
    held = [label for label in labels if label.upper() not in of_file]
    if len(held) == len(labels):
        source = source if isinstance(source, Model) else read(source)
        known = source.parameters.slices
        labels = tuple("MH" if n == "mass" and "MH" in known else n for n in labels)
        held = [name for name in labels if name != "mass" or name in known]
        for name in held:
            source.parameters.index(name)
    return partial(_held, partial(_loaded, source, labels, read), labels, held)


def _held(
    build: Callable[[Coordinates], Model],
    labels: tuple[str, ...],
    held: list[str],
    values: Coordinates,
) -> Model:
    model, at = build(values), dict(zip(labels, values, strict=True))
    if not held:
        return model
    pois = [name for name in model.description.pois if name not in held]
    # The values that were asked for count, whatever the parameter's range.
    ranges = dict.fromkeys(held, (-math.inf, math.inf))
    return edit(model, bounds=ranges, fix={name: at[name] for name in held}, poi=pois)


def _from_mapping(
    sources: Mapping[Any, Any], over: Any, labels: tuple[str, ...] | None, read: Reader
) -> Hypotheses:
    names, simulated = _points(list(sources), labels)
    build = partial(_looked_up, dict(zip(simulated, sources.values(), strict=True)), names, read)
    if over is None:
        return _built(names, simulated, build)
    wanted, points = _points(over, names)
    if len(names) != 1 or len(wanted) != 1:
        raise InputError("Models are morphed along one parameter only.")
    models = {values[0]: build(values) for values in simulated}
    return _built(wanted, points, partial(_morphed, models))


def _looked_up(
    sources: Mapping[Coordinates, Any], labels: tuple[str, ...], read: Reader, values: Coordinates
) -> Model:
    return _loaded(sources[values], labels, read, values)


def _morphed(models: Mapping[float, Model], values: Coordinates) -> Model:
    return morph(models, mass=values[0])


def _from_patchset(
    source: Any, patchset: Any, ignore_digest: bool, measurement: str | None, literal: bool
) -> Hypotheses:
    if not isinstance(source, Mapping | str | os.PathLike):
        raise InputError("A patchset needs its background workspace, as a file or a dictionary.")
    with located("workspace" if isinstance(source, Mapping) else source):
        document = source if isinstance(source, Mapping) else read_json(source)
    patches = Patchset(patchset)
    warnings, background = patches.verify(document, ignore_digest), Background(document)
    build = partial(_patched, background, measurement, warnings, literal)
    points = (
        Hypothesis(name, values, partial(build, patches.operations[name]))
        for name, values in patches.values.items()
    )
    return Hypotheses(patches.labels, tuple(points))


def _patched(
    background: Background,
    measurement: str | None,
    warnings: tuple[str, ...],
    literal: bool,
    operations: Any,
) -> Model:
    return model_of(background.describe(operations, measurement, warnings), literal)
