"""The parameters that a datacard defines, and which definition wins where names meet."""

from muhat.core.errors import InputError, located, unknown
from muhat.core.formula import names_reached
from muhat.core.parameters import Gaussian, Parameter, lifted, validate_parameter
from muhat.formats.datacard.card import Card, Column, Line, Row
from muhat.formats.datacard.kinds import row_parameter
from muhat.formats.datacard.rate_params import deciding_definitions
from muhat.formats.root_formulas import Function, Functions
from muhat.model.formulas import evaluated

SIGNAL_STRENGTH = lifted(Parameter(1.0, 0.0, 20.0), lower=0.0)


class CardParameters:
    """Collects `definitions`. A free parameter joins them only once a yield uses it.

    As in Combine, a name is first of all a signal strength or the mass, then a constrained
    nuisance, an extArg, a free rateParam and lastly a formula.
    """

    def __init__(
        self, card: Card, rows: list[Row], mass: float | None, poi_per_signal: bool
    ) -> None:
        self._card = card
        self._poi_per_signal = poi_per_signal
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
        self.pois = tuple(self._poi(name) for name, signal in card.processes.items() if signal)
        self.pois = tuple(dict.fromkeys(self.pois))
        for name in self.pois:
            self._available[name] = self._constrained.get(name, SIGNAL_STRENGTH)
        for name, line, parameter in free:
            self._reconcile(card.new_name(name), line, parameter)
        for name in (*self.pois, *self._constrained):
            self._define(name)
        self._formulas: dict[str, Function] = {}
        for name, each in deciding.items():
            if isinstance(each.definition, Function):
                if card.new_name(name) in self._available:
                    card.warn(
                        each.line, f"as in Combine, the parameter {name!r} hides the formula."
                    )
                else:
                    self._formulas[name] = each.definition
        self._functions = Functions(self._formulas, self._use)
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

    def _poi(self, process: str) -> str:
        return f"r_{process}" if self._poi_per_signal else "r"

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

    def scalings(self, position: int, column: Column) -> tuple[list[str], list[str]]:
        """The parameters and the formulas that multiply a column."""
        factors = [self._poi(column.process)] if column.signal else []
        formulas = []
        for name, times in self._card.scalings.get(position, {}).items():
            if name in self._formulas:
                formulas += [self._functions.use(name)] * times
            else:
                factors += [self._use(name)] * times
        return factors, formulas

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

    def groups(self) -> dict[str, tuple[str, ...]]:
        """The card's groups, less the members that affect nothing."""
        card = self._card
        known = {*self._available, *self.definitions, *card.flat, *(row.name for row in card.rows)}
        groups = {}
        for name, members in card.groups.items():
            for member in members:
                if member not in known:
                    with located(f"group {name!r}"):
                        raise unknown("parameter", member, sorted(known))
            groups[name] = tuple(dict.fromkeys(m for m in members if m in self.definitions))
        return groups
