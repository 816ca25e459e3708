"""Read a Combine datacard as a model with Combine's own likelihood."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from muhat.core.errors import InputError
from muhat.core.files import PathLike, read_text
from muhat.formats.datacard import physics as models
from muhat.formats.datacard.assembly import Assembly
from muhat.formats.datacard.parser import parse_card
from muhat.formats.datacard.templates import CardTemplates
from muhat.formats.missing_data import with_expected_data
from muhat.formats.root_files import RootFiles
from muhat.model.model import Model


def read(
    path: PathLike,
    *,
    mass: float | None = None,
    poi_per_signal: bool = False,
    poi_map: str | Sequence[str] | None = None,
    physics: PathLike | Mapping[str, Any] | None = None,
    keywords: Mapping[str, str] | None = None,
    classes: Mapping[str, str] | None = None,
    literal: bool = False,
) -> Model:
    """The options are those of `load`."""
    if mass is not None and not math.isfinite(mass):
        raise InputError(f"The mass must be finite, not {mass}.")
    if poi_per_signal + (poi_map is not None) + (physics is not None) > 1:
        raise InputError("Give only one of poi_per_signal, poi_map and physics.")
    # A stray byte can only be in a comment or a name. Escaping it keeps different names apart.
    card = parse_card(read_text(path, errors="backslashreplace"))
    if physics is not None:
        from muhat.formats.datacard.physics_yaml import read_physics

        scaling = read_physics(card, physics)
    elif poi_map is not None:
        scaling = models.mapped(card, poi_map)
    else:
        scaling = (
            models.strength_per_signal(card)
            if poi_per_signal
            else models.one_strength(card, literal)
        )
    if mass is not None and "MH" in scaling.parameters:
        scaling.parameters["MH"] = scaling.parameters["MH"]._replace(start=mass)
    with RootFiles() as files:
        templates = CardTemplates(
            card, files, Path(path).parent, mass, keywords or {}, classes or {}
        )
        assembly = Assembly
        if templates.uses_workspaces:
            from muhat.formats.datacard.workspace_channels import WorkspaceAssembly as assembly
        model = Model(assembly(card, templates, scaling).description())
    if card.observations:
        return model
    warning = "The datacard has no 'observation' line, so the data are the expected background."
    return with_expected_data(model, card.channels, dict.fromkeys(model.pois, 0.0), warning)
