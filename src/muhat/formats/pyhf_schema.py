"""The structure of a pyhf workspace, and errors that name the channel, sample or modifier.

It is written for pydantic's core, which starts five times sooner than its annotated classes.
"""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from pydantic_core import SchemaValidator, ValidationError, core_schema

from muhat.core.errors import InputError


def _record(*, optional: Mapping[str, Any] | None = None, **required: Any) -> Any:
    fields = {
        key: core_schema.typed_dict_field(schema, required=key in required)
        for key, schema in {**required, **(optional or {})}.items()
    }
    return core_schema.typed_dict_schema(fields, extra_behavior="forbid")


def _unless_known(sample: Any, check: Callable[[Any], Any], info: Any) -> Any:
    return (info.context or {}).get(id(sample)) or check(sample)


_list = partial(core_schema.list_schema, fail_fast=True)
_TEXT, _NUMBER = core_schema.str_schema(), core_schema.float_schema(strict=True)
_NUMBERS = core_schema.no_info_after_validator_function(np.array, _list(_NUMBER))
_named = partial(_record, name=_TEXT)
_MODIFIERS = {
    "normsys": _named(type=_TEXT, data=_record(lo=_NUMBER, hi=_NUMBER)),
    "histosys": _named(type=_TEXT, data=_record(lo_data=_NUMBERS, hi_data=_NUMBERS)),
    **dict.fromkeys(("shapesys", "staterror"), _named(type=_TEXT, data=_NUMBERS)),
    **dict.fromkeys(
        ("normfactor", "shapefactor", "lumi"),
        _named(type=_TEXT, optional={"data": core_schema.none_schema()}),
    ),
}
_SAMPLE = core_schema.with_info_wrap_validator_function(
    _unless_known,
    _named(data=_NUMBERS, modifiers=_list(core_schema.tagged_union_schema(_MODIFIERS, "type"))),
)
_OVERRIDE = _named(
    optional={
        **dict.fromkeys(("inits", "auxdata", "sigmas", "factors"), _list(_NUMBER)),
        "bounds": _list(core_schema.tuple_schema([_NUMBER, _NUMBER])),
        "fixed": core_schema.bool_schema(strict=True),
    }
)
_MEASUREMENT = _named(config=_record(poi=_TEXT, parameters=_list(_OVERRIDE)))
_WORKSPACE = SchemaValidator(
    _record(
        channels=_list(_named(samples=_list(_SAMPLE))),
        observations=_list(_named(data=_NUMBERS)),
        measurements=_list(_MEASUREMENT, min_length=1),
        version=core_schema.literal_schema(["1.0.0"]),
    )
)


def checked_workspace(document: Any, known: Mapping[int, Any] | None = None) -> Any:
    """The document with its lists of yields as arrays. `known` has checked samples by their id."""
    if isinstance(document, Mapping) and "patches" in document:
        raise InputError(
            "This is a patchset. Load its background workspace, and pass it as patchset."
        )
    try:
        return _WORKSPACE.validate_python(
            dict(document) if isinstance(document, Mapping) else document, context=known
        )
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        raise InputError(f"{_place(document, first['loc'])}: {first['msg']}.") from None


def _place(document: Any, path: tuple[int | str, ...]) -> str:
    """A path of keys and indices, with names in place of indices where the items have them."""
    words: list[str] = []
    for key in path:
        if isinstance(key, int):
            document = document[key] if key < len(document) else None
            named = isinstance(document, Mapping) and "name" in document
            if named:
                words[-1] = f"{words[-1].removesuffix('s')} {document['name']!r}"
            else:
                words[-1] += f"[{key}]"
        elif not (isinstance(document, Mapping) and document.get("type") == key):
            document = document.get(key) if isinstance(document, Mapping) else None
            words.append(key)
    return ", ".join(words) or "the workspace"
