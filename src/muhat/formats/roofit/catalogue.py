"""All classes that can be read, and those that a user supplies."""

import re
from collections.abc import Mapping
from typing import Any

from muhat.core.errors import InputError
from muhat.core.formula import names_in
from muhat.formats.roofit.classes import HISTFACTORY, ROOFIT, Members
from muhat.formats.roofit.combine_classes import COMBINE
from muhat.formats.roofit.graph import (
    Density,
    Formula,
)
from muhat.formats.tformula import translate

CLASSES = ROOFIT | HISTFACTORY | COMBINE


def node_of(kind: str, members: Members, is_pdf: bool, supplied: Mapping[str, str]) -> Any:
    """`supplied` has the user's formulas of the members, by class."""
    if kind in supplied:
        known = members.arguments()
        text, remarks = translate(supplied[kind], known)
        own = Formula(text, {name: members[name] for name in names_in(text)}, remarks)
        return Density(own) if is_pdf else own
    if entry := CLASSES.get(re.sub(r"<\d+>$", "", kind)):
        return entry(members)
    raise InputError(
        f"The class {kind} is not supported. If it is one formula of its members "
        f"({', '.join(members.arguments()[:20]) or 'none'}), give that with "
        f"--class '{kind}=FORMULA', or classes={{'{kind}': FORMULA}}."
    )
