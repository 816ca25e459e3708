"""YAML as mappings, lists and text, with the line of each key.

Every scalar stays text for the schema to convert, so 1e3 can be a number and `no` a name.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import yaml
from pydantic import ValidationError

from muhat.core.errors import InputError
from muhat.formats.schema import Route, Schema, first_problem

Parsed = TypeVar("Parsed", bound=Schema)

MAX_NESTING = 30
MAX_VALUES = 5_000_000
_LONG_TEXT = 40  # characters that count as one more value
_LOADER = getattr(yaml, "CBaseLoader", yaml.BaseLoader)


class YamlDocument:
    def __init__(self, text: str) -> None:
        try:
            _require_limits(text)
            self._root: Any = yaml.compose(text, _LOADER)
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            problem = ", ".join(filter(None, [error.context, error.problem]))
            nearby = "".join(text.split("\n")[max(line - 2, 0) : line])
            odd_spaces = "\t" in nearby or "\N{NO-BREAK SPACE}" in nearby
            hint = " Use plain spaces, not tabs or no-break spaces." if odd_spaces else ""
            raise InputError(f"line {line}: This is not valid YAML ({problem}).{hint}") from None
        except yaml.YAMLError as error:
            raise InputError(f"This is not valid YAML ({str(error).splitlines()[0]}).") from None
        if self._root is None:
            raise InputError("The file is empty.")
        self.content = _content(self._root)

    def line(self, route: Route) -> str:
        """The line of the last of these keys that the file has."""
        node, mark = self._root, self._root.start_mark
        for step in route:
            if isinstance(node, yaml.SequenceNode) and isinstance(step, int):
                node = node.value[step]
                mark = node.start_mark
            elif isinstance(node, yaml.MappingNode):
                for key, value in node.value:
                    if key.value == step:
                        node, mark = value, key.start_mark
        return f"line {mark.line + 1}"

    def validated(self, schema: type[Parsed]) -> Parsed:
        try:
            return schema.model_validate(self.content)
        except ValidationError as error:
            route, problem = first_problem(error)
            raise InputError(f"{self.line(route)}: {problem}") from None

    @contextmanager
    def at(self, *route: str | int) -> Iterator[None]:
        """Put the line of these keys in front of any InputError raised inside."""
        try:
            yield
        except InputError as error:
            raise InputError(f"{self.line(route)}: {error}") from None


def _require_limits(text: str) -> None:
    """Measure the document as it would be with its aliases expanded, without building it."""
    anchors: dict[str, tuple[int, int]] = {}  # each one's number of values and depth
    opened: list[list[Any]] = []  # each collection's anchor, values before it, and depth
    total = 0
    for event in yaml.parse(text, _LOADER):
        size = depth = 0
        if isinstance(event, yaml.CollectionStartEvent):
            opened.append([event.anchor, total, 0])
            size = 1
        elif isinstance(event, yaml.CollectionEndEvent):
            anchor, before, inner = opened.pop()
            depth = inner + 1
            anchors[anchor] = total - before, depth
        elif isinstance(event, yaml.ScalarEvent):
            size = 1 + len(event.value) // _LONG_TEXT
            anchors[event.anchor or ""] = size, 0
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in anchors:
                line = event.start_mark.line + 1 if event.start_mark else 1
                raise InputError(f"line {line}: No finished anchor is called {event.anchor!r}.")
            size, depth = anchors[event.anchor]
        total += size
        if opened:
            opened[-1][2] = max(opened[-1][2], depth)
        if len(opened) + depth > MAX_NESTING:
            raise InputError(f"The file nests deeper than the limit of {MAX_NESTING}.")
        if total > MAX_VALUES:
            raise InputError(f"The file expands to more than the limit of {MAX_VALUES:,} values.")


def _content(node: yaml.Node) -> Any:
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [_content(item) for item in node.value]
    own: dict[str, Any] = {}
    for key, value in node.value:
        line = f"line {key.start_mark.line + 1}"
        if not isinstance(key, yaml.ScalarNode):
            raise InputError(f"{line}: A key must be a name.")
        if key.value in own:
            raise InputError(f"{line}: The key {key.value!r} is repeated.")
        own[key.value] = _content(value)
    merged = own.pop("<<", [])
    for inherited in merged if isinstance(merged, list) else [merged]:
        if not isinstance(inherited, dict):
            raise InputError(f"line {node.start_mark.line + 1}: Only a mapping can be merged.")
        own = inherited | own
    return own
