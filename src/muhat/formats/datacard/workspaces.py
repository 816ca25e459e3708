"""The objects that a datacard takes from RooWorkspaces, joined as Combine joins them.

Combine imports them all into one workspace, in which each name stands for the first object that
had it. It imports the shapes' `_norm`s first, then the card's own parameters, and lastly the pdfs.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located
from muhat.formats.datacard.card import Card, Column
from muhat.formats.datacard.parameters import CardParameters
from muhat.formats.datacard.templates import CardTemplates
from muhat.formats.roofit.functions import Translator
from muhat.formats.roofit.graph import Category, Named, Operand, Variable


class CardTranslator(Translator):
    """`channel` is the one whose pdfs are being read. `norms` has each column's, by position."""

    def __init__(
        self,
        card: Card,
        parameters: CardParameters,
        templates: CardTemplates,
        observables: Iterable[str],
        live: Iterable[int],
    ) -> None:
        super().__init__(observables)
        self._card, self._card_parameters, self._mass = card, parameters, templates.mass
        self.parameters, self.formulas = parameters.definitions, parameters.formulas
        self.channel: str | None = None
        self._first: dict[str, Named] = {}
        self._resolved: dict[Named, Named] = {}
        self._replaced: list[tuple[Named, Named]] = []
        self._is_early = True
        norms = {position: self._norm(card.columns[position], templates) for position in live}
        self.norms = {position: norm for position, norm in norms.items() if norm}
        self._is_early = False
        parameters.from_workspaces = self._operand
        for name, (line, file, workspace) in card.imports.items():
            with located(line):
                if not parameters.leads(name):
                    self.uses(templates.workspace(line, file, workspace).find(name, data=False))

    def _norm(self, column: Column, templates: CardTemplates) -> Named | None:
        """Combine gives each column a copy of its own, under this name."""
        with located(column):
            if (stored := templates.norm(column.channel, column.process)) is None:
                return None
            kind = "Sig" if column.signal else "Bkg"
            norm = stored.renamed(f"shape{kind}_{column.process}_{column.channel}__norm")
            self.uses(norm)
        self._resolved.setdefault(stored, norm)
        return norm

    def _operand(self, name: str) -> str | None:
        return self.text(self._first[name]) if name in self._first else None

    def is_constant(self, name: str) -> bool:
        return bool(self._first[name].node.constant)

    def keeps(self, name: str) -> bool:
        """Workspaces hold thousands of constants. Those that the card names stay parameters."""
        card = self._card
        return name in card.imports or name in card.flat or name in card.discrete

    def resolve(self, named: Named) -> Named:
        if (found := self._resolved.get(named)) is None:
            found = self._resolved[named] = self._standing_for(named)
            self._resolved[found] = found
        return found

    def _standing_for(self, named: Named) -> Named:
        name, own = self._card.new_name(named.name), self._card_parameters
        if name == "MH" and not own.leads(name) and not own.uses_mass:
            if self._mass is None:
                raise InputError(
                    "The workspace's shapes depend on MH, so it needs a mass (--mass)."
                )
            return Named(name, named.kind, lambda: self._mass)
        if (
            own.leads(name)
            or name == "MH"
            or (not self._is_early and name not in self._first and own.defines(name))
        ):
            return Named(name, named.kind, lambda: Operand(own.operand(name)))
        is_leaf = named.kind in ("RooRealVar", "RooCategory", "RooConstVar")
        if name in self._first and self.channel and not is_leaf:
            name = f"{name}_{self.channel}"  # only once, so a third of the same name is lost
        if name not in self._first:
            self._first[name] = named if name == named.name else named.renamed(name)
        else:
            self._replaced.append((named, self._first[name]))
        return self._first[name]

    def remarks(self) -> list[str]:
        """On objects that were replaced by different ones of the same name."""
        settled = self.observables.union(["MH"], filter(self._card_parameters.defines, self._first))
        compared: set[tuple[Named, Named]] = set()
        for lost, kept in self._replaced:
            if _differ(lost, kept, settled, compared):
                return [
                    f"As in Combine, the {lost} of {lost.origin} is replaced by a different object "
                    f"of that name from {kept.origin}. This is seldom meant: give each object a "
                    "name of its own."
                ]
        return []


def _differ(
    one: Named, other: Named, settled: frozenset[str], compared: set[tuple[Named, Named]]
) -> bool:
    """The start value of a floating variable makes no difference."""
    waiting: list[tuple[Any, Any]] = [(one, other)]
    while waiting:
        match waiting.pop():
            case Named() as a, Named() as b:
                if a is not b and a.name not in settled and (a, b) not in compared:
                    compared.add((a, b))
                    waiting += (
                        [(a.kind, b.kind), (a.node, b.node)][::-1] if a.kind == b.kind else [(0, 1)]
                    )
            case (Variable() | Category()) as a, (Variable() | Category()) as b:
                if a.constant != b.constant or (a.constant and a.value != b.value):
                    return True
            case (tuple() | list()) as a, (tuple() | list()) as b if len(a) == len(b):
                waiting += zip(a, b, strict=True)
            case dict() as a, dict() as b if a.keys() == b.keys():
                waiting += ((a[key], b[key]) for key in a)
            case a, b if (
                type(a) is not type(b)
                or isinstance(a, tuple | list | dict)
                or not np.array_equal(a, b)
            ):
                return True
    return False
