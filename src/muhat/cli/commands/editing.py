"""Commands that write a file: convert, edit, treat, combine, morph and merge."""

from pathlib import Path
from typing import Annotated, Any

import typer

import muhat
from muhat.cli.options import Literal, LoadedModel, repeatable
from muhat.cli.output import Shown
from muhat.cli.parsing import assignments, pairs
from muhat.core.errors import InputError, require_choice

Output = Annotated[Path, typer.Option("--output", "-o", help="The .json file to write.")]


def convert(
    model: LoadedModel,
    output: Output,
    to: Annotated[
        str | None, typer.Option(help="pyhf, hs3 or muhat. Default: hs3 for *.hs3.json, else pyhf.")
    ] = None,
    approximate: Annotated[
        bool, typer.Option("--approximate", help="Allow changes to the likelihood, and list them.")
    ] = False,
) -> Shown:
    """Write a model in the format of pyhf, HS3 or muhat."""

    to = to or ("hs3" if output.name.lower().endswith(".hs3.json") else "pyhf")
    require_choice("format", to, ("pyhf", "hs3", "muhat"))
    if to == "muhat":
        return muhat.save(model, output)
    conversion = (muhat.to_hs3 if to == "hs3" else muhat.to_pyhf)(model, approximate=approximate)
    conversion.save(output)
    return conversion


def edit(
    model: LoadedModel,
    output: Output,
    observed: Annotated[
        list[str] | None, repeatable("Other data, or CHANNEL=FILE.root:NAME.", "CHANNEL=N1,N2,...")
    ] = None,
    asimov: Annotated[
        list[str] | None, repeatable("Asimov data at these values.", "NAME=VALUE")
    ] = None,
    post_fit: Annotated[
        bool, typer.Option("--post-fit", help="Fit the other parameters of the Asimov data.")
    ] = False,
    poi: Annotated[list[str] | None, repeatable("The parameters of interest.", "NAME")] = None,
    rename: Annotated[list[str] | None, repeatable("Rename a parameter.", "OLD=NEW")] = None,
) -> Shown:
    """Save a changed copy of a model.

    The options from --mask to --fix act first, and then those from --observed to --rename.
    """

    counts = {name: _counts(name, text) for name, text in pairs(observed, "CHANNEL=DATA").items()}
    model = muhat.edit(model, observed=counts)
    values: Any = assignments(asimov) if asimov else None
    if post_fit:
        values = _fitted(model, values)
    names = pairs(rename, "OLD=NEW")
    return muhat.save(muhat.edit(model, asimov=values, poi=poi or (), rename=names), output)


def treat(
    model: LoadedModel,
    output: Output,
    rebin: Annotated[
        list[str] | None,
        repeatable("New edges, or the least background in a bin.", "CHANNEL=NUMBERS"),
    ] = None,
    smooth: Annotated[list[str] | None, repeatable("Smooth these shapes.", "NAME")] = None,
    symmetrise: Annotated[list[str] | None, repeatable("Make these symmetric.", "NAME")] = None,
    prune: Annotated[float | None, typer.Option(help="Drop effects below this share.")] = None,
) -> Shown:
    """Rebin, smooth, symmetrise or prune a model's templates."""
    treatment = muhat.treat(
        model,
        rebin=assignments(rebin),
        smooth=smooth or (),
        symmetrise=symmetrise or (),
        prune=prune,
    )
    muhat.save(treatment.model, output)
    return treatment


def combine(
    models: Annotated[
        list[str], typer.Argument(metavar="[LABEL=]MODEL...", help="Labels prefix channel names.")
    ],
    output: Output,
    poi: Annotated[
        str | None, typer.Option(help="One name for each model's first parameter of interest.")
    ] = None,
    separate_pois: Annotated[
        bool, typer.Option("--separate-pois", help="Keep different parameters of interest apart.")
    ] = False,
    mass: Annotated[float | None, typer.Option(help="For datacards and YAML models.")] = None,
    literal: Literal = False,
) -> Shown:
    """Save the joint model of several.

    They share the parameters of the same name.
    """

    parts: Any
    if any("=" in text and not Path(text).exists() for text in models):
        labelled = pairs(models, "LABEL=MODEL for every model or for none")
        parts = {label: _load_at(path, mass, literal) for label, path in labelled.items()}
    else:
        parts = [_load_at(path, mass, literal) for path in models]
    return muhat.save(muhat.combine(parts, poi=poi, separate_pois=separate_pois), output)


def morph(
    models: Annotated[
        list[str], typer.Argument(metavar="MASS=MODEL...", help="Models at simulated masses.")
    ],
    mass: Annotated[float, typer.Option(help="The mass to interpolate to.")],
    output: Output,
    literal: Literal = False,
) -> Shown:
    """Save the model at a mass between simulated ones."""
    from muhat.model.building.histograms import as_numbers
    from muhat.model.validate import require_distinct

    texts, paths = zip(*pairs(models, "MASS=MODEL").items(), strict=True)
    masses = as_numbers("The masses", texts).tolist()
    require_distinct("mass", map(str, masses))
    by_mass = {at: _load_at(path, at, literal) for at, path in zip(masses, paths, strict=True)}
    return muhat.save(muhat.morph(by_mass, mass=mass), output)


def merge(
    stores: Annotated[list[Path], typer.Argument(help="The stores that the shards wrote.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The store to write.")],
) -> Shown:
    """Merge the toys that batch jobs have stored.

    For the result, repeat the shards' command with this --store.
    """
    return muhat.merge(stores, output=output)


def _counts(channel: str, text: str) -> Any:
    from muhat.formats.root_contents import contents_of
    from muhat.formats.root_files import RootFiles

    path, _, name = text.rpartition(":")
    if not path:
        return assignments([f"{channel}={text}"])[channel]
    with RootFiles() as files:
        return contents_of(files.histogram(Path(path), name))


def _fitted(model: "muhat.Model", fixed: dict[str, list[float]] | None) -> Any:
    if fixed is None:
        raise InputError("--post-fit goes with --asimov, such as --asimov mu=0 --post-fit.")
    fit = muhat.fit(model, fixed=fixed)
    if not fit.converged:
        raise muhat.InferenceError("The fit for the Asimov data did not converge.")
    return fit.values


def _load_at(path: str, mass: float | None, literal: bool) -> "muhat.Model":
    from muhat.formats.load import takes_mass

    return muhat.load(path, mass=mass if takes_mass(path) else None, literal=literal)
