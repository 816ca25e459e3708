"""The parameters of a HistFactory measurement, as its samples ask for them."""

import re
from xml.etree.ElementTree import Element

from muhat.core.errors import InputError, located, require_choice, unknown
from muhat.core.formula import quoted
from muhat.core.parameters import Gaussian, Parameter, Poisson, components
from muhat.formats.histfactory.elements import flag, place, quantity, text, words
from muhat.formats.root_formulas import Function, Functions
from muhat.formats.tokens import number
from muhat.models.binned.size import Tally

LUMI = "Lumi"
_CONSTRAINT_TYPES = ("Gaussian", "Gamma", "LogNormal", "Uniform", "NoConstraint")
_DEPENDENT = re.compile(r"([^\s,\[\]]+)(?:\[([^][]*)\])?")


class Measurement:
    """Collects `definitions` under ROOT's names. The first definition of a name wins."""

    def __init__(self, element: Element, functions: list[Element]) -> None:
        self._element = element
        self.definitions: dict[str, Parameter | list[Parameter]] = {}
        self.warnings: list[str] = []
        self.tally = Tally()
        self.pois = tuple(dict.fromkeys(name for poi in element.iter("POI") for name in words(poi)))
        self.lumi = quantity(element, "Lumi", 1.0)
        self._lumi_error = self.lumi * quantity(element, "LumiRelErr", 0.1)
        if self.lumi <= 0 or self._lumi_error < 0:
            raise InputError("Lumi must be positive, and LumiRelErr not negative.")
        self._terms = {
            name: _constraint_term(term)
            for term in element.iter("ConstraintTerm")
            for name in words(term)
        }
        self._constrained: set[str] = set()
        self._dependents: dict[str, Parameter] = {}
        self._formulas = {
            text(function, "Name"): self._function(function) for function in functions
        }
        self._functions = Functions(self._formulas, self._use_dependent)

    def _function(self, element: Element) -> Function:
        with located(place(element)):
            dependents = _DEPENDENT.findall(text(element, "Dependents"))
            for name, numbers in dependents:
                if numbers:
                    self._dependents.setdefault(name, _declared(numbers))
            names = tuple(name for name, _ in dependents)
            return Function(text(element, "Expression"), names, place(element))

    def _use_dependent(self, name: str) -> str:
        if name not in self._dependents:
            raise InputError(f"Give {name!r} a start value and a range, as in {name}[1,0,10].")
        return self.define(name, self._dependents[name])

    def define(self, name: str, definition: Parameter | list[Parameter]) -> str:
        if name not in self.definitions:
            self.tally.add("parameters", len(components(definition)))
        known = self.definitions.setdefault(name, self._dependents.get(name, definition))
        if len(components(known)) != len(components(definition)):
            raise InputError(f"{name!r} is also used with {len(components(known))} bin(s).")
        return name

    def formula(self, name: str) -> str | None:
        """The formula of the <Function> with this name, if there is one."""
        return self._functions.expanded(name) if name in self._formulas else None

    def luminosity(self) -> str:
        constraint = Gaussian(self.lumi, self._lumi_error) if self._lumi_error else None
        return self.define(
            LUMI, Parameter(self.lumi, 0.0, 10 * self.lumi, constraint, not constraint)
        )

    def alpha(self, systematic: str) -> str:
        width = 100.0 if self.term(systematic)[0] == "Uniform" else 1.0
        return self.define(f"alpha_{systematic}", Parameter(0.0, -5.0, 5.0, Gaussian(0.0, width)))

    def term(self, systematic: str) -> tuple[str, float]:
        """The type of a systematic's constraint, and its relative uncertainty."""
        self._constrained.add(systematic)
        return self._terms.get(systematic, ("Gaussian", 0.0))

    def transformed_alpha(self, systematic: str) -> str:
        """The formula that stands for α under a gamma or log-normal constraint."""
        kind, width = self.term(systematic)
        if kind == "LogNormal":
            return f"((pow({1 + width!r}, {quoted(self.alpha(systematic))}) - 1) / {width!r})"
        beta = Parameter(1.0, 0.0, 10.0, Poisson(width**-2, width**-2))
        return f"(({quoted(self.define(f'beta_{systematic}', beta))} - 1) / {width!r})"

    def apply_settings(self) -> None:
        """Apply each <ParamSetting>, once all parameters are known."""
        for setting in self._element.iter("ParamSetting"):
            with located(setting.tag):
                for name in words(setting):
                    self._set(name, setting)
        for name in self.pois:
            if name not in self.definitions:  # as in a background-only configuration
                self.warnings.append(str(unknown("parameter of interest", name, self.definitions)))
        self.pois = tuple(name for name in self.pois if name in self.definitions)
        for name, (kind, _) in self._terms.items():
            if kind != "Gaussian" and name not in self._constrained:
                self.warnings.append(f"The ConstraintTerm of {name!r} names no systematic.")

    def _set(self, name: str, setting: Element) -> None:
        def changed(parameter: Parameter) -> Parameter:
            start = quantity(setting, "Val", parameter.start)
            return parameter._replace(start=start, fixed=parameter.fixed or flag(setting, "Const"))

        stem, _, index = name.rpartition("_bin_")
        whole, bins = self.definitions.get(name), self.definitions.get(stem)
        if isinstance(whole, Parameter):
            self.definitions[name] = changed(whole)
        elif whole:
            self.definitions[name] = list(map(changed, whole))
        elif isinstance(bins, list) and index in map(str, range(len(bins))):
            bins[int(index)] = changed(bins[int(index)])
        elif name != LUMI:
            self.warnings.append(f"ParamSetting names {name!r}, which the model does not have.")


def _constraint_term(element: Element) -> tuple[str, float]:
    with located(element.tag):
        kind = text(element, "Type")
        require_choice("type", kind, _CONSTRAINT_TYPES)
        width = quantity(element, "RelativeUncertainty", 0.0)
        if kind in ("Gamma", "LogNormal") and not width > 1e-9:
            raise InputError(f"A {kind} constraint needs a positive RelativeUncertainty.")
    return kind, width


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
