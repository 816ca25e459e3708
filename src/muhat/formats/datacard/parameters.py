"""The parameters that a datacard defines, and which definition wins where names meet."""

from collections.abc import Callable

from muhat.core.errors import InputError, located, unknown
from muhat.core.formula import filled, names_in, names_reached, quoted
from muhat.core.parameters import Gaussian, Parameter, validate_parameter
from muhat.formats.datacard.card import Card, Column, Line, Row
from muhat.formats.datacard.kinds import row_parameter
from muhat.formats.datacard.physics import Physics
from muhat.formats.datacard.rate_params import deciding_definitions
from muhat.formats.interpolation import NamedFormulas
from muhat.formats.root_formulas import Function, Functions
from muhat.model.formulas import evaluated


class CardParameters:
    """Collects `definitions`. A free parameter joins them only once a yield uses it.

    As in Combine, a name is first of all the physics model's or the mass, then a constrained
    nuisance, an object `from_workspaces`, an extArg, a free rateParam and lastly a formula.
    """

    def __init__(self, card: Card, rows: list[Row], mass: float | None, physics: Physics) -> None:
        self._card, self._physics, self.pois = card, physics, tuple(physics.pois)
        self.from_workspaces: Callable[[str], str | None] = lambda name: None
        self.definitions: dict[str, Parameter] = {}
        deciding = deciding_definitions(card)
        free = [
            (name, each.line, each.definition)
            for name, each in deciding.items()
            if isinstance(each.definition, Parameter)
        ]
        free += [(name, *found) for name, found in card.external.items()]
        self._available = {name: parameter for name, _, parameter in free}
        if mass is not None:
            self._available["MH"] = Parameter(mass, fixed=True)
        self._constrained: dict[str, Parameter] = {}
        for row in rows:
            with located(row.line):
                self._constrain(row)
        self._available |= self._constrained
        for name, parameter in physics.parameters.items():
            self._available[name] = self._constrained.get(name, parameter)
        for name, line, parameter in free:
            self._reconcile(card.new_name(name), line, parameter)
        for name in (*self.pois, *self._constrained):
            self._define(name)
        self._formulas = physics.functions | {
            f"{name}_Func": f for name, (f, _) in card.constraints.items()
        }
        for name, each in deciding.items():
            if isinstance(each.definition, Function):
                if card.new_name(name) in self._available:
                    card.warn(
                        each.line, f"as in Combine, the parameter {name!r} hides the formula."
                    )
                else:
                    self._formulas.setdefault(name, each.definition)
        self._functions = Functions(self._formulas, self._use)
        self.formulas = NamedFormulas(self._functions.translated)
        self.uses_mass = any("MH" in function.arguments for function in self._formulas.values())
        self._check_renamed_params()

    def _check_renamed_params(self) -> None:
        """Combine renames a param only where it multiplies a process directly, and only once."""
        card = self._card
        arguments = {name for function in self._formulas.values() for name in function.arguments}
        for old, (line, new) in card.renamed.items():
            in_formula = old in arguments and old in self._available
            if (
                in_formula
                or old in self._constrained
                or (new in card.renamed and old in self._available)
            ):
                raise InputError(
                    f"{line}: Combine would rename only some uses of the param {old!r}. "
                    "Write its final name throughout the card."
                )

    def leads(self, name: str) -> bool:
        """Whether the card's definition of the name counts, whatever a workspace holds."""
        return (
            name in self._constrained
            or name in self._physics.parameters
            or name in self._physics.functions
        )

    def defines(self, name: str) -> bool:
        return name in self._available or name in self._formulas

    def _constrain(self, row: Row) -> None:
        new = row_parameter(row)
        validate_parameter(new)
        old = self._constrained.setdefault(row.name, new)
        if old.constraint != new.constraint:
            if not (isinstance(old.constraint, Gaussian) and isinstance(new.constraint, Gaussian)):
                raise InputError(f"{row.name!r} has another kind of constraint in an earlier row.")
            self._card.warn(row.line, f"as in Combine, {row.name!r} keeps its first constraint.")
        if row.kind == "param":
            self._constrained[row.name] = new._replace(constraint=old.constraint)
        elif isinstance(new.constraint, Gaussian):
            # Each lnN or shape row puts its parameter back at 0.
            lower, upper = old.file_range or (old.lower, old.upper)
            self._constrained[row.name] = old._replace(start=min(max(0.0, lower), upper))

    def _reconcile(self, name: str, line: Line, stated: Parameter) -> None:
        """Combine ignores the range of a rateParam or extArg whose name is already taken.

        Where it is the wider one, it still stops the lifting of Combine's own range.
        """
        used = self._available.get(name, stated)
        low, high = used.file_range or (used.lower, used.upper)
        if used.file_range and name not in self.pois:
            lower = max(used.lower, stated.lower) if stated.lower <= low else used.lower
            upper = min(used.upper, stated.upper) if stated.upper >= high else used.upper
            self._available[name] = used._replace(lower=lower, upper=upper)
        if stated.lower > low or stated.upper < high or stated.fixed > used.fixed:
            self._card.warn(
                line, f"as in Combine, its bracket is ignored, since another line defines {name!r}."
            )

    def _use(self, name: str) -> str:
        name = self._card.new_name(name)
        if not self.leads(name) and (text := self.from_workspaces(name)):
            if text != quoted(name):
                self.formulas.define(name, text)
            return name
        if name == "MH" and name not in self._available:
            raise InputError("The formula uses MH, so it needs a mass (--mass).")
        if name not in self._available:
            raise unknown("parameter", name, self._available)
        return self._define(name)

    def _define(self, name: str) -> str:
        parameter = self._available[name]
        frozen = name in self._card.frozen
        self.definitions[name] = parameter._replace(fixed=True) if frozen else parameter
        return name

    def add(self, name: str, parameter: Parameter) -> None:
        if name in self.definitions or name in self._available:
            raise InputError(f"The name {name!r}, which autoMCStats needs, is already in use.")
        self._card.tally.add("parameters")
        self.definitions[name] = parameter

    def operand(self, name: str) -> str:
        return self._functions.use(name) if name in self._formulas else quoted(self._use(name))

    def scalings(self, position: int, column: Column) -> tuple[list[str], list[str]]:
        """The parameters and the formulas that multiply a column."""
        texts = [
            self.operand(text)
            if text in self._physics.parameters
            else filled(text, {n: self.operand(n) for n in names_in(text)})
            for text in self._physics.scale(column)
        ]
        for name, times in self._card.scalings.get(position, {}).items():
            texts += [self.operand(name)] * times
        names = [text.strip("`") for text in texts]
        factors = [name for name in names if name in self.definitions]
        return factors, [
            text for text, name in zip(texts, names, strict=True) if name not in self.definitions
        ]

    def without_idle(self, used: set[str]) -> dict[str, Parameter]:
        """Those that act, with any of a workspace's that the card freezes held."""
        frozen = self._card.frozen
        return {
            name: parameter._replace(fixed=True) if name in frozen else parameter
            for name, parameter in self.definitions.items()
            if name in used or name in self._constrained or name in self.pois
        }

    def warnings(self) -> list[str]:
        return [f"Datacard {warning}" for warning in self._functions.warnings]

    def start(self, name: str) -> float:
        return self.definitions[name].start

    def formula_at_start(self, formula: str) -> float:
        names = names_reached([formula], self.functions) - self.functions.keys()
        return evaluated(formula, self.functions, {name: self.start(name) for name in names})

    @property
    def functions(self) -> dict[str, str]:
        return self._functions.translated

    def groups(self, defined: dict[str, Parameter]) -> dict[str, tuple[str, ...]]:
        """The card's groups, less the members that affect nothing."""
        card = self._card
        known = {
            *self._available,
            *self.definitions,
            *card.flat,
            *card.imports,
            *card.discrete,
            *card.constraints,
        }
        known.update(row.name for row in card.rows)
        groups = {}
        for name, members in card.groups.items():
            for member in members:
                if member not in known:
                    with located(f"group {name!r}"):
                        raise unknown("parameter", member, sorted(known))
            groups[name] = tuple(dict.fromkeys(m for m in members if m in defined))
        return groups
