"""The parameters of a HistFactory measurement, as its samples ask for them."""

from collections import defaultdict
from xml.etree.ElementTree import Element

from muhat.core.errors import InputError, located, require_choice, unknown
from muhat.core.formula import quoted
from muhat.core.parameters import Gaussian, Parameter, Poisson, components, lifted
from muhat.formats.histfactory.elements import names, place, quantity, text
from muhat.formats.histfactory.functions import read_functions
from muhat.formats.root_formulas import Functions
from muhat.model.sharing import Definition
from muhat.model.size import Tally

LUMI = "Lumi"
MAX_GAMMA_COUNT = 10.0  # the end of ROOT's range for the auxiliary count of a Gamma constraint
_CONSTRAINT_TYPES = ("Gaussian", "Gamma", "LogNormal", "Uniform", "NoConstraint")
_ALPHA = lifted(Parameter(0.0, -5.0, 5.0, Gaussian()))
# Here the range is what makes the distribution uniform, so it holds.
_UNIFORM_ALPHA = Parameter(0.0, -5.0, 5.0, Gaussian(0.0, 100.0))


def factor(start: float, upper: float, constraint: Gaussian | Poisson | None = None) -> Parameter:
    """A factor from 0 up, which ROOT stops at `upper` unasked."""
    return lifted(Parameter(start, 0.0, upper, constraint), lower=0.0)


class Measurement:
    """Collects `definitions` under ROOT's names. `channel` is the one that is being read."""

    def __init__(self, element: Element, functions: list[Element], literal: bool) -> None:
        self.literal, self.channel = literal, ""
        self.definitions: dict[str, Definition] = {}
        self.shapes: dict[str, tuple[int, ...]] = {}  # the bins along each axis; () for one number
        self.warnings: list[str] = []
        self.unscaled: list[str] = []  # the samples that Lumi does not multiply
        self.tally = Tally()
        self._owners: dict[str, str] = {}
        self._pois = [name for poi in element.iter("POI") for name in (poi.text or "").split()]
        self._terms: dict[str, dict[str, float]] = defaultdict(dict)
        self._systematics: set[str] = set()
        for term in element.iter("ConstraintTerm"):
            with located(place(term)):
                self._add_term(term)
        self._formulas, self._dependents = read_functions(functions)
        self.functions = Functions(self._formulas, self._use_dependent)
        self.lumi = quantity(element, "Lumi", 1.0)
        error = self.lumi * quantity(element, "LumiRelErr", 0.1)
        if self.lumi <= 0 or error < 0:
            raise InputError("Lumi must be positive, and LumiRelErr not negative.")
        lumi = factor(self.lumi, 10 * self.lumi, Gaussian(self.lumi, error) if error else None)
        self.define(LUMI, lumi._replace(fixed=not error))

    def _add_term(self, element: Element) -> None:
        """A systematic may have terms of several types. Of one type, the last counts."""
        kind = text(element, "Type")
        require_choice("type", kind, _CONSTRAINT_TYPES)
        width = quantity(element, "RelativeUncertainty", 0.0)
        if kind in ("Gamma", "LogNormal") and not width > 1e-9:
            raise InputError(f"A {kind} constraint needs a positive RelativeUncertainty.")
        for name in names(element):
            if kind == "NoConstraint" and width:
                self.warnings.append(
                    f"As in ROOT, NoConstraint with a RelativeUncertainty is ignored: {name!r} "
                    "keeps its constraint. Use Uniform to free it."
                )
            elif kind != "Gaussian":
                self._terms[name][kind] = width

    def _use_dependent(self, name: str) -> str:
        return self.define(name, self._dependents[name])

    def define(self, name: str, definition: Definition, shape: tuple[int, ...] = ()) -> str:
        """Of several definitions, ROOT keeps a Function's, or else the first in the channel
        whose name sorts first. A constraint acts whichever definition brought it.
        """
        if name not in self.definitions:
            self.tally.add("parameters", len(components(definition)))
            self.definitions[name] = self._dependents.get(name, definition)
            self._owners[name] = "" if name in self._dependents else self.channel
            self.shapes[name] = () if name in self._dependents else shape
        if self.shapes[name] != shape:
            raise InputError(f"{name!r} is also used with {list(self.shapes[name]) or 1} bin(s).")
        kept, other = self.definitions[name], definition
        if self.channel < self._owners[name]:
            kept, other, self._owners[name] = other, kept, self.channel
        self.definitions[name] = kept if kept == other else self._joined(name, kept, other)
        return name

    def _joined(self, name: str, kept: Definition, other: Definition) -> Definition:
        ours, theirs = ([part.constraint for part in components(each)] for each in (kept, other))
        if isinstance(kept, list) and ours != theirs:
            raise InputError(
                f"{name!r} is also used with other errors. Give each its own Name, or the same "
                "histogram and ConstraintType."
            )
        if ours == theirs and name != LUMI:
            self.warnings.append(
                f"{name!r} is defined in several ways. As in ROOT, a Function's definition counts, "
                "or else the first in the channel whose name sorts first."
            )
        if isinstance(kept, list) or isinstance(other, list):
            return kept
        constraint = kept.constraint or other.constraint
        return kept._replace(constraint=constraint, fixed=kept.fixed or other.fixed)

    def formula(self, name: str) -> str | None:
        """The formula of the <Function> with this name, if there is one."""
        return self.functions.use(name) if name in self._formulas else None

    def terms(self, systematic: str) -> dict[str, float]:
        """The relative uncertainty of each type of <ConstraintTerm> that names the systematic."""
        self._systematics.add(systematic)
        return self._terms.get(systematic, {})

    def alpha(self, systematic: str) -> str:
        uniform = "Uniform" in self.terms(systematic)
        return self.define(f"alpha_{systematic}", _UNIFORM_ALPHA if uniform else _ALPHA)

    def transformed_alpha(self, systematic: str) -> str | None:
        """The formula that stands for α under a gamma or log-normal constraint."""
        terms = self.terms(systematic)
        if width := terms.get("Gamma"):
            return f"(({quoted(self._beta(systematic, width**-2))} - 1) / {width!r})"
        if width := terms.get("LogNormal"):
            return f"((pow({1 + width!r}, {quoted(self.alpha(systematic))}) - 1) / {width!r})"
        return None

    def _beta(self, systematic: str, rate: float) -> str:
        if rate > MAX_GAMMA_COUNT:
            self.warnings.append(
                f"ROOT cuts the auxiliary count of the Gamma constraint on {systematic!r} from "
                f"{rate:.4g} to 10, which pulls beta_{systematic} to {MAX_GAMMA_COUNT / rate:.2g}. "
                "muhat does that only with literal=True."
            )
        count = min(rate, MAX_GAMMA_COUNT) if self.literal else rate
        return self.define(f"beta_{systematic}", factor(1.0, 10.0, Poisson(count, rate)))

    def finish(self) -> tuple[str, ...]:
        """Remark on what has had no effect, and return the parameters of interest."""
        for name in self._pois:
            if name not in self.definitions:  # as in a background-only configuration
                self.warnings.append(str(unknown("parameter of interest", name, self.definitions)))
        for name in self._terms:
            if name not in self._systematics:
                self.warnings.append(f"The ConstraintTerm of {name!r} names no systematic.")
        self.warnings += self.functions.warnings
        lumi = components(self.definitions[LUMI])[0]
        if self.unscaled and not (lumi.fixed and lumi.start == self.lumi):
            self.warnings.append(
                f'As in ROOT 6.40, NormalizeByTheory="False" is ignored: Lumi multiplies '
                f"{self.unscaled[0]!r}."
                if self.literal
                else f'With NormalizeByTheory="False", {self.unscaled[0]!r} has no luminosity '
                "uncertainty. ROOT 6.40 ignores that setting, and so does literal=True."
            )
        return tuple(dict.fromkeys(name for name in self._pois if name in self.definitions))
