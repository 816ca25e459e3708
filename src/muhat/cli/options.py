"""Options that several commands share, alone and in groups."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

import muhat
from muhat.cli.parsing import assignments, pairs

Arguments = dict[str, Any]


class Group(NamedTuple):
    """Marks a parameter that stands for the options of `make`, and gets what `make` returns.

    If `make` is a generator, the command runs while it waits at its one `yield`.
    """

    make: Callable[..., Any]
    last: bool = False  # in --help


def repeatable(text: str, metavar: str = "TEXT", *flags: str) -> Any:
    return typer.Option(*flags, metavar=metavar, help=f"{text} Repeatable.")


def methods(choices: str) -> Any:
    return typer.Option(metavar="NAME", help=f"{choices} Repeat it to compare.")


Poi = Annotated[str | None, typer.Option(help="The parameter of interest. Default: the first.")]
Level = Annotated[float, typer.Option(help="The confidence or credibility level.")]
LevelByKind = Annotated[
    float | None, typer.Option(help="Default: 0.95 for a limit, 0.6827 for an interval.")
]
Seed = Annotated[int | None, typer.Option(help="Default: a new seed, which the result records.")]
Workers = Annotated[int | None, typer.Option(help="Threads. Default: all cores.")]
Precision = Annotated[float | None, typer.Option(help="The relative Monte Carlo error to reach.")]
Prior = Annotated[str | None, typer.Option(help="Such as uniform:0:10. Default: flat.")]
Statistic = Annotated[str | None, typer.Option(help="The test statistic. Default: qtilde.")]
Asimov = Annotated[str | None, typer.Option(help="post-fit (the default) or pre-fit.")]
Toys = Annotated[int | None, typer.Option(help="The number of toys for each hypothesis.")]
Ensemble = Annotated[
    str | None, typer.Option(help="frequentist (the default) or prior-predictive (hybrid).")
]
Expected = Annotated[
    bool | None, typer.Option(help="Find the expected band. Default: yes, except for bayes.")
]
Shard = Annotated[
    str | None, typer.Option(metavar="I/N", help="Run only this share of the toys, into --store.")
]
FormulaOrToys = Annotated[list[str], methods("auto, asymptotic or toys.")]
Size = Annotated[float | None, typer.Option(help="The largest size. Default: 0.05.")]
SizeAsZ = Annotated[float | None, typer.Option("--z", help="The size, as a significance.")]
Tau = Annotated[
    float | None, typer.Option(help="The sideband's background over the signal region's.")
]
Range = Annotated[
    tuple[float, float] | None, typer.Option(metavar="LOW HIGH", help="Default: about ±3σ.")
]
Points = Annotated[int, typer.Option(help="The number of values.")]
Decimal = Annotated[str | None, typer.Option(help="The table's decimal mark, if in doubt.")]
Patchset = Annotated[Path | None, typer.Option(help="A pyhf patchset.")]
IgnoreDigest = Annotated[
    bool, typer.Option("--ignore-digest", help="Use a patchset made for another workspace.")
]
Literal = Annotated[
    bool,
    typer.Option("--literal", help="Use the likelihood of the file's own tool, to the letter."),
]
Measurement = Annotated[str | None, typer.Option(help="Default: the first.")]


def _reading(
    measurement: Measurement = None,
    distribution: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pdf in a RooWorkspace or an HS3 file.")
    ] = None,
    data: Annotated[str | None, typer.Option(metavar="NAME", help="The data set there.")] = None,
    poi_per_signal: Annotated[
        bool, typer.Option("--poi-per-signal", help="One strength for each signal of a datacard.")
    ] = False,
    poi_map: Annotated[
        list[str] | None, repeatable("As in Combine's multiSignalModel.", "map=BIN/PROCESS:POI")
    ] = None,
    physics: Annotated[
        str | None, typer.Option(metavar="MODEL", help="For a datacard: hh, eft or a YAML file.")
    ] = None,
    keyword: Annotated[
        list[str] | None, repeatable("Fills a datacard's $WORD.", "WORD=TEXT")
    ] = None,
    classes: Annotated[
        list[str] | None, repeatable("An unknown RooFit class.", "CLASS=FORMULA", "--class")
    ] = None,
    literal: Literal = False,
) -> Arguments:
    return {
        "measurement": measurement, "distribution": distribution, "data": data,
        "poi_per_signal": poi_per_signal, "poi_map": poi_map, "physics": physics,
        "keywords": pairs(keyword, "WORD=TEXT"), "classes": pairs(classes, "CLASS=FORMULA"),
        "literal": literal,
    }  # fmt: skip


Reading = Annotated[Arguments, Group(_reading)]


def _load(
    model: Annotated[
        Path,
        typer.Argument(
            metavar="MODEL",
            help="A pyhf workspace, datacard, RooWorkspace, HS3, HistFactory XML or muhat model.",
        ),
    ],
    patchset: Patchset = None,
    patch: Annotated[
        list[str] | None,
        repeatable("A JSON patch file, or a point's name or values in the patchset."),
    ] = None,
    ignore_digest: IgnoreDigest = False,
    mass: Annotated[float | None, typer.Option(help="The signal's mass ($MASS).")] = None,
    *,
    reading: Reading,
) -> "muhat.Model":
    return muhat.load(
        model, patchset=patchset, patch=patch or None, ignore_digest=ignore_digest, mass=mass,
        **reading,
    )  # fmt: skip


StoredModel = Annotated["muhat.Model", Group(_load, last=True)]


def _changed(
    model: StoredModel,
    mask: Annotated[list[str] | None, repeatable("Leave channels out.", "CHANNEL")] = None,
    validation: Annotated[
        list[str] | None, repeatable("Predict channels, but do not fit them.", "CHANNEL")
    ] = None,
    drop: Annotated[list[str] | None, repeatable("Remove parameters.", "NAME")] = None,
    bounds: Annotated[list[str] | None, repeatable("inf is allowed.", "NAME=LOW,HIGH")] = None,
    free: Annotated[list[str] | None, repeatable("Release fixed parameters.", "NAME")] = None,
    fix: Annotated[list[str] | None, repeatable("Hold parameters.", "NAME[=VALUE]")] = None,
) -> "muhat.Model":
    held = {text: None for text in fix or [] if "=" not in text}
    changes: Arguments = {
        "mask": mask, "validation": validation, "drop": drop, "bounds": assignments(bounds),
        "free": free, "fix": held | assignments([text for text in fix or [] if "=" in text]),
    }  # fmt: skip
    given = {name: change for name, change in changes.items() if change}
    return muhat.edit(model, **given) if given else model


def _running(
    seed: Seed = None,
    workers: Workers = None,
    scheduler: Annotated[
        str | None, typer.Option(metavar="ADDRESS", help="Run the toys on this Dask scheduler.")
    ] = None,
    store: Annotated[
        Path | None, typer.Option(help="A file that keeps finished toys, so that a run can resume.")
    ] = None,
) -> Iterator[Arguments]:
    arguments: Arguments = {"seed": seed, "workers": workers, "store": store}
    if scheduler is None:
        yield arguments
        return
    from muhat.toys.executors import dask_executor

    with dask_executor(scheduler) as executor:
        yield arguments | {"executor": executor}


def _testing(
    statistic: Statistic = None, ensemble: Ensemble = None, asimov: Asimov = None
) -> Arguments:
    return {"statistic": statistic, "ensemble": ensemble, "asimov": asimov}


def _nuisance_priors(
    priors: Annotated[list[str] | None, repeatable("A nuisance's prior.", "NAME=PRIOR")] = None,
) -> dict[str, str] | None:
    return pairs(priors, "NAME=PRIOR") or None


def _fixed(
    fixed: Annotated[
        list[str] | None, repeatable("Hold a parameter, as in mu=0.", "NAME=VALUE")
    ] = None,
) -> dict[str, list[float]]:
    return assignments(fixed)


LoadedModel = Annotated["muhat.Model", Group(_changed, last=True)]
Running = Annotated[Arguments, Group(_running)]
Testing = Annotated[Arguments, Group(_testing)]
NuisancePriors = Annotated[dict[str, str] | None, Group(_nuisance_priors)]
Fixed = Annotated[dict[str, list[float]], Group(_fixed)]
