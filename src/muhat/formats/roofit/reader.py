"""Read the model of a RooWorkspace in a ROOT file."""

from collections.abc import Collection, Mapping
from pathlib import Path

from muhat.core.errors import InputError, require_choice
from muhat.formats.roofit.graph import Named, Variable
from muhat.formats.roofit.likelihood import Likelihood, described
from muhat.formats.roofit.workspace import Workspace
from muhat.formats.root_files import RootFiles
from muhat.formats.root_objects import undamaged
from muhat.model.model import Model

# What HistFactory, Combine and ATLAS's combinations call the observed data.
_OBSERVED = ("obsData", "data_obs", "combData")


def read(
    path: Path,
    *,
    workspace: str | None = None,
    measurement: str | None = None,
    distribution: str | None = None,
    data: str | None = None,
    mass: float | None = None,
    classes: Mapping[str, str] | None = None,
) -> Model:
    """`measurement` names a ModelConfig, and `distribution` a pdf in place of that one's."""
    with RootFiles() as files:
        names = [name for name, kind in files.classes(path).items() if kind == "RooWorkspace"]
        name = chosen("RooWorkspace", workspace, names, ("combined",), "FILE.root:NAME")
        found = Workspace(files.stored(path, name, "RooWorkspace"), path.name, classes or {})
    settings = dict.fromkeys(
        ("fPdfName", "fPOIName", "fGlobalObsName", "fConditionalObsName", "fExtConstraintsName"), ""
    )
    if found.configurations or measurement:
        name = chosen(
            "ModelConfig", measurement, found.configurations, ("ModelConfig",), "measurement"
        )
        with undamaged():
            settings = {key: found.configurations[name].get(key, "") for key in settings}
    pdf, pois, auxiliary, conditional, constraints = settings.values()
    dataset = chosen("data set", data, found.datasets, _OBSERVED, "data")
    pdf = (
        distribution
        or pdf
        or chosen("outermost pdf", None, found.outermost_pdfs(), (), "distribution")
    )
    require_choice("pdf", pdf, found.nodes)
    # Some files list the constraints among their global observables.
    variables = [named for named in found.members_of(auxiliary) if named.kind == "RooRealVar"]
    values = {named.name: named.node.value for named in variables} | found.auxiliary_data(dataset)
    strengths = found.members_of(pois)
    likelihood = Likelihood(
        [(pdf, found.nodes[pdf], found.datasets[dataset].node)],
        strengths,
        found.members_of(constraints),
        values,
        frozenset(named.name for named in found.members_of(conditional)),
        _mass(found.nodes.get("MH"), mass, strengths),
    )
    return Model(described(likelihood))


def chosen(
    kind: str, name: str | None, known: Collection[str], usual: Collection[str], option: str
) -> str:
    if name is not None:
        require_choice(kind, name, known)
        return name
    if len(found := [own for own in usual if own in known][:1] or list(known)) == 1:
        return found[0]
    if not found:
        raise InputError(f"It holds no {kind}.")
    raise InputError(
        f"It holds more than one {kind}. Choose with {option} from: "
        f"{', '.join(found[:12])}{'...' * (len(found) > 12)}."
    )


def _mass(named: Named | None, mass: float | None, pois: Collection[Named]) -> dict[str, float]:
    """Combine's MH is a number unless it floats, so that its splines are numbers too."""
    if named is None or not isinstance(variable := named.node, Variable):
        if mass is not None:
            raise InputError("It has no variable MH for the mass to set.")
        return {}
    if mass is None and (named in pois or not variable.constant):
        return {}
    return {"MH": variable.value if mass is None else mass}
