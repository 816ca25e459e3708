"""HistFactory's XML files as checked elements."""

import re
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import DefusedXMLParser, parse

from muhat.core.errors import InputError, located, require_choice
from muhat.formats.tokens import number

MAX_BYTES = 2**28
_SOURCE = "InputFile HistoPath HistoName"
_SIDES = " ".join(
    f"Histo{part}{side}" for part in ("File", "Path", "Name") for side in ("Low", "High")
)
# Each element's attributes and children. A misspelt one would silently change the model.
_SCHEMA = {
    "Combination": ("OutputFilePrefix Mode", "Function Input Measurement"),
    "Function": ("Name Expression Dependents", ""),
    "Input": ("", ""),
    "Measurement": (
        "Name Lumi LumiRelErr BinLow BinHigh Mode ExportOnly",
        "POI ParamSetting ConstraintTerm Asimov",
    ),
    "POI": ("", ""),
    "ParamSetting": ("Val Const", ""),
    "ConstraintTerm": ("Type RelativeUncertainty", ""),
    "Asimov": ("Name FixParams", ""),
    "Channel": (f"Name {_SOURCE}", "Data StatErrorConfig Sample"),
    "Data": (f"Name {_SOURCE}", ""),
    "StatErrorConfig": ("RelErrorThreshold ConstraintType", ""),
    "Sample": (
        f"Name NormalizeByTheory {_SOURCE}",
        "StatError HistoSys OverallSys ShapeSys NormFactor ShapeFactor",
    ),
    "StatError": (f"Activate {_SOURCE}", ""),
    "HistoSys": (f"Name InputFile {_SIDES}", ""),
    "OverallSys": ("Name Low High", ""),
    "ShapeSys": (f"Name ConstraintType {_SOURCE}", ""),
    "NormFactor": ("Name Val Low High Const", ""),
    "ShapeFactor": (f"Name Const {_SOURCE}", ""),
}


class _Numbered(Element):
    line = 0


def read_element(path: Path, tag: str) -> Element:
    """The file's top element, which must be a `tag`. Entities are refused, and no DTD is read."""

    def numbered(name: str, attributes: dict[str, str]) -> Element:
        element = _Numbered(name, attributes)
        element.line = parser.parser.CurrentLineNumber
        return element

    parser = DefusedXMLParser(target=TreeBuilder(element_factory=numbered, insert_comments=True))
    parser.parser.specified_attributes = True  # a DTD's defaults would be copied into each element
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InputError("The file is larger than the limit of 256 MiB.")
        top = parse(path, parser).getroot()
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None
    except DefusedXmlException:
        raise InputError("XML entities are not supported. Write their values out.") from None
    except (ParseError, LookupError, UnicodeError) as error:
        raise InputError(f"It is not valid XML: {error}.") from None
    if top is None or top.tag != tag:
        raise InputError(f"Expected a HistFactory file whose top element is <{tag}>.")
    _check(top)
    return top


def _check(element: Element) -> None:
    attributes, children = (allowed.split() for allowed in _SCHEMA[element.tag])
    with located(place(element)):
        _remove_comments(element)
        for attribute in element.attrib:
            require_choice("attribute", attribute, attributes)
        for child in element:
            require_choice("element", child.tag, children)
    for child in element:
        _check(child)


def _remove_comments(element: Element) -> None:
    after = "".join(child.tail or "" for child in element if not isinstance(child, _Numbered))
    if after.strip() and element.tag in ("ParamSetting", "ConstraintTerm"):
        raise InputError("ROOT overlooks the names after a comment. Put the comment elsewhere.")
    element.text = (element.text or "") + after
    element[:] = [child for child in element if isinstance(child, _Numbered)]


def place(element: Element) -> str:
    name = f" {element.get('Name')!r}" if element.get("Name") else ""
    return f"line {getattr(element, 'line', 0)}, {element.tag}{name}"


def text(element: Element, attribute: str) -> str:
    if not (value := element.get(attribute, "").strip()):
        raise InputError(f"It needs the attribute {attribute}.")
    return value


def quantity(element: Element, attribute: str, default: float | None = None) -> float:
    if default is not None and attribute not in element.attrib:
        return default
    return number(text(element, attribute), attribute)


def flag(element: Element, attribute: str, *, default: bool = False) -> bool:
    value = element.get(attribute, str(default)).strip().capitalize()
    require_choice(f"value of {attribute}", value, ("True", "False"))
    return value == "True"


def names(element: Element) -> list[str]:
    """ROOT parts them at spaces and backslashes, so a line break becomes part of a name."""
    return [name for name in re.split(r"[ \\]", element.text or "") if name.strip()]
