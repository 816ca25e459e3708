"""Reading JSON files strictly."""

import json
from array import array
from collections import Counter
from typing import Any

from muhat.core.errors import InputError
from muhat.core.files import PathLike, read_text

_SHORT = 30


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        owner = f" of {result['name']!r}" if "name" in result else ""
        raise InputError(f"The key {key!r} appears twice in one object{owner}.")
    return result


def _with_packed_templates(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    # This runs for every object of a workspace, and most need nothing more.
    if len(result := dict(pairs)) == len(pairs) and "hi_data" not in result:
        return result
    result = _without_repeats(pairs)
    for key in ("lo_data", "hi_data"):
        values = result.get(key)
        if (
            isinstance(values, list)
            and len(values) > _SHORT
            and set(map(type, values)) <= {float, int}
        ):
            result[key] = array("d", values)
    return result


def read_json(path: PathLike, *, packed: bool = False) -> Any:
    """Refuses a repeated key, of which other readers silently keep the last.

    If `packed`, long varied templates become arrays at once, in a quarter of the memory.
    """
    hook = _with_packed_templates if packed else _without_repeats
    text = read_text(path)
    try:
        return json.loads(text, object_pairs_hook=hook)
    except json.JSONDecodeError as error:
        place = f"line {error.lineno}, column {error.colno}"
        raise InputError(f"{place}: This is not valid JSON ({error.msg}).") from None
    except InputError:
        raise
    except RecursionError:
        raise InputError("The JSON nests too deeply.") from None
    except (OverflowError, ValueError):
        raise InputError("The JSON has a number that is too large.") from None
