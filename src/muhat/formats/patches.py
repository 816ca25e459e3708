"""JSON patches and pyhf patchsets."""

import hashlib
import json
import os
from collections.abc import Mapping, Sequence
from typing import Any

from muhat.core.errors import InputError, located, unknown
from muhat.core.files import PathLike
from muhat.formats.json_text import read_json
from muhat.model.validate import require_distinct

MAX_COPIED = 1_000_000
# A file, a list of operations, or the name or values of a patch in a patchset.
Patch = PathLike | float | Sequence[Any]


class Patchset:
    """Named signal patches for one background workspace."""

    def __init__(self, source: PathLike | Mapping[str, Any]) -> None:
        self.place = "patchset" if isinstance(source, Mapping) else f"patchset {source}"
        with located(self.place):
            document = source if isinstance(source, Mapping) else read_json(source)
            try:
                metadata, entries = document["metadata"], document["patches"]
                self.digests = dict(metadata["digests"])
                self.labels = tuple(metadata["labels"])
                require_distinct("patch", (entry["metadata"]["name"] for entry in entries))
                self.operations = {str(e["metadata"]["name"]): e["patch"] for e in entries}
                self.values = {
                    str(e["metadata"]["name"]): tuple(e["metadata"]["values"]) for e in entries
                }
            except (KeyError, TypeError, ValueError) as error:
                problem = f"it lacks {error}" if isinstance(error, KeyError) else error
                raise InputError(f"This is not a pyhf patchset: {problem}.") from None

    def verify(self, workspace: Any, ignore_digest: bool) -> tuple[str, ...]:
        """Refuse a workspace that the patches were not made for, or else return a warning."""
        try:
            spelled = json.dumps(workspace, sort_keys=True, ensure_ascii=False, default=_as_json)
        except (TypeError, ValueError, RecursionError) as error:
            raise InputError(f"The workspace is not JSON, so it has no digest: {error}.") from None
        text = spelled.encode(errors="replace")
        for algorithm, digest in self.digests.items():
            if algorithm not in ("md5", "sha256"):
                raise unknown("digest", algorithm, ("md5", "sha256"))
            if hashlib.new(algorithm, text, usedforsecurity=False).hexdigest() != digest:
                problem = f"The {self.place} was made for another workspace: its digest differs."
                if ignore_digest:
                    return (problem,)
                raise InputError(f"{problem} To go on, use ignore_digest (--ignore-digest).")
        return ()

    def name_of(self, patch: Any) -> str:
        """The patch with this name, or with these values (also as the text "300,100")."""
        patch = patch.tolist() if hasattr(patch, "tolist") else patch
        if isinstance(patch, list | tuple) and len(patch) < 2:
            patch = next(iter(patch), None)
        if not self.values:
            raise InputError(f"The {self.place} has no patches.")
        if patch is None:
            raise InputError(f"Choose a patch, such as {next(iter(self.values))!r}.")
        if isinstance(patch, str) and patch in self.operations:
            return patch
        parts = patch.split(",") if isinstance(patch, str) else patch
        wanted = _comparable(parts if isinstance(parts, list | tuple) else [parts])
        names = [name for name, values in self.values.items() if _comparable(values) == wanted]
        if len(names) > 1:
            raise InputError(f"The patches {', '.join(names)} share these values. Use a name.")
        if not names:
            raise unknown("patch", patch, self.operations)
        return str(names[0])


def _as_json(value: Any) -> Any:
    """A workspace from Python may hold NumPy's arrays and numbers."""
    if isinstance(value, Mapping):
        return dict(value)
    if not hasattr(value, "tolist"):
        raise TypeError(f"it holds a {type(value).__name__}")
    return value.tolist()


def _comparable(values: Sequence[Any]) -> list[Any]:
    def as_number(value: Any) -> Any:
        try:
            return float(value)
        except (TypeError, ValueError, OverflowError):
            return value

    return [as_number(value) for value in values]


def apply_patch(workspace: Any, operations: Any) -> Any:
    """A patched workspace. It shares with the original whatever the patch does not touch."""
    import jsonpatch
    import jsonpointer

    if not isinstance(operations, list):
        raise InputError("A JSON patch is a list of operations. For a patchset, use patchset.")
    own: dict[int, Any] = {}
    room = MAX_COPIED
    failures = (jsonpatch.JsonPatchException, jsonpointer.JsonPointerException, RecursionError)
    for number, operation in enumerate(operations):
        try:
            for key in ("path", "from"):
                if key in operation:
                    path = jsonpointer.JsonPointer(operation[key]).parts
                    workspace = _copied_along(workspace, path, own)
            if "from" in operation and operation.get("op") == "copy":
                room = _room_after(jsonpointer.resolve_pointer(workspace, operation["from"]), room)
            workspace = jsonpatch.apply_patch(workspace, [operation], in_place=True)
        except (*failures, TypeError, AttributeError) as error:
            place = operation.get("path") if isinstance(operation, dict) else None
            reason = str(error).partition(" in {")[0][:120]
            raise InputError(
                f"Operation {number} (path {place!s:.200}) does not apply: {reason}."
            ) from None
    return workspace


def _room_after(copied: Any, room: int) -> int:
    """Each copy can double the workspace."""
    waiting = [copied]
    while waiting:
        value, room = waiting.pop(), room - 1
        if isinstance(value, Mapping | list):
            waiting += value if isinstance(value, list) else value.values()
        if room < 0:
            raise InputError(f"It copies more than the limit of {MAX_COPIED:,} values.")
    return room


def _copied_along(document: Any, path: list[str], own: dict[int, Any]) -> Any:
    """Copy only the containers that lead to `path`: a workspace can be hundreds of megabytes.

    `own` holds the copies made so far, by their id.
    """
    if not path or not isinstance(document, Mapping | list):
        return document
    if id(document) not in own:
        document = list(document) if isinstance(document, list) else dict(document)
        own[id(document)] = document
    copy: Any = document
    if isinstance(copy, dict) and path[0] in copy:
        copy[path[0]] = _copied_along(copy[path[0]], path[1:], own)
    elif isinstance(copy, list) and path[0].isdecimal() and float(path[0]) < len(copy):
        copy[int(path[0])] = _copied_along(copy[int(path[0])], path[1:], own)
    return copy


def patched(
    workspace: Any,
    patchset: PathLike | Mapping[str, Any] | None = None,
    patch: Any = None,
    ignore_digest: bool = False,
) -> tuple[Any, tuple[str, ...]]:
    """The workspace after `load`'s patch options, and any warnings."""
    if patchset is not None:
        patches = Patchset(patchset)
        name = patches.name_of(patch)
        warnings = patches.verify(workspace, ignore_digest)
        with located(f"patch {name!r}"):
            return apply_patch(workspace, patches.operations[name]), warnings
    several = isinstance(patch, list | tuple) and not any(isinstance(p, Mapping) for p in patch)
    for one in patch if several else [] if patch is None else [patch]:
        is_file = isinstance(one, str | os.PathLike)
        with located(f"patch {one}" if is_file else "patch"):
            workspace = apply_patch(workspace, read_json(one) if is_file else one)
    return workspace, ()
