"""The <Function> elements, and the parameters that they declare."""

import re
from xml.etree.ElementTree import Element

from muhat.core.errors import InputError, located
from muhat.core.parameters import Parameter, validate_parameter
from muhat.formats.histfactory.elements import place, text
from muhat.formats.root_formulas import Function
from muhat.formats.tokens import number

_DEPENDENT = re.compile(r"([^\s,\[\]]+)(?:\[([^][]*)\])?")


def read_functions(elements: list[Element]) -> tuple[dict[str, Function], dict[str, Parameter]]:
    """ROOT builds them in order, before any sample.

    It drops one that it cannot build, and a NormFactor of that name then floats freely. Such
    a function is refused.
    """
    functions: dict[str, Function] = {}
    declared: dict[str, str] = {}
    parameters = {}
    for element in elements:
        with located(place(element)):
            dependents = _DEPENDENT.findall("".join(text(element, "Dependents").split()))
            for name, numbers in dependents:
                if not numbers and name not in declared and name not in functions:
                    raise InputError(
                        f"Give {name!r} a start value and a range, as in {name}[1,0,10]. "
                        "If it is a Function, it must come before this one."
                    )
                if numbers and (name in functions or declared.setdefault(name, numbers) != numbers):
                    raise InputError(f"{name!r} is already defined otherwise. Give its name alone.")
                if numbers:
                    with located(name):
                        parameters[name] = _declared(numbers)
                        validate_parameter(parameters[name])
            if (name := text(element, "Name")) in functions or name in declared:
                raise InputError("The name is already in use.")
            arguments = tuple(name for name, _ in dependents)
            functions[name] = Function(text(element, "Expression"), arguments, place(element))
    return functions, parameters


def _declared(numbers: str) -> Parameter:
    """RooFit's [value], [low,high] or [value,low,high]."""
    match [number(word, "A value in Dependents") for word in numbers.split(",")]:
        case [value]:
            return Parameter(value, fixed=True)
        case [low, high]:
            return Parameter((low + high) / 2, low, high)
        case [value, low, high]:
            return Parameter(value, low, high)
    raise InputError(f"Expected [value], [low,high] or [value,low,high], not [{numbers}].")
