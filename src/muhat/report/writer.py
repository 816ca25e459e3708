"""One HTML file with everything that a reviewer asks of a model."""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from muhat.bayes.problem import pose
from muhat.core.errors import InputError, require_choice, require_level, require_precision
from muhat.core.files import PathLike, write_text
from muhat.core.result import UNEXPORTED, Result, Table
from muhat.methods.limit import METHODS
from muhat.model.model import Model
from muhat.model.usage import listed
from muhat.report.exporting import require_folder
from muhat.report.pages import render
from muhat.report.sections import SECTIONS, Request, Section
from muhat.toys.executors import require_count
from muhat.toys.seeds import chosen_seed


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Report(Result):
    """`results` holds each calculation by name, and `refusals` the reasons for those missing."""

    file: str
    command: str
    results: Mapping[str, Result]
    refusals: Mapping[str, str]
    headlines: tuple[tuple[str, str], ...] = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        rows = [*self.headlines, ("Seed", str(self.seed))]
        return [Table(f"Wrote {self.file}", (), rows)]


def write_report(
    model: Model,
    file: PathLike,
    *,
    title: str | None = None,
    poi: str | None = None,
    cl: float = 0.95,
    methods: str | Sequence[str] = ("cls", "bayes"),
    prior: object = None,
    skip: str | Sequence[str] = (),
    precision: float | None = None,
    seed: int | None = None,
    workers: int | None = None,
    command: str | None = None,
) -> Report:
    """Run the usual calculations, and write their tables and plots as one self-contained page.

    methods: those of `limit`. prior: the Bayesian limit's.
    skip: sections to leave out, of check, fit, yields, impacts, goodness, limits, significance.
    precision: the relative Monte Carlo error to reach. The default is each method's own.
    command: what to show as the way to make the report again. The default is this call.
    """
    methods, skip, seed = listed(methods), listed(skip), chosen_seed(seed)
    _require_options(file, cl, methods, skip, precision, workers)
    if (poi := poi or next(iter(model.pois), None)) is not None:
        model.parameters.index(poi)
    if prior is not None:
        pose(model, poi, prior)
    random = {"seed": seed, "workers": workers} | ({"precision": precision} if precision else {})
    sections = _filled(Request(model, poi, cl, methods, prior, random), skip)
    given = {"title": title, "poi": poi, "cl": cl, "methods": methods, "prior": prior}
    given |= {"skip": skip or None, "precision": precision, "seed": seed}
    arguments = "".join(f", {name}={value!r}" for name, value in given.items() if value is not None)
    refusals = {
        name: why for section in sections.values() for name, why in section.refusals.items()
    }
    report = Report(
        method="report",
        file=os.fspath(file),
        command=command or f"muhat.write_report(model, {os.fspath(file)!r}{arguments})",
        results={name: r for section in sections.values() for name, r in section.results.items()},
        refusals=refusals,
        headlines=tuple(row for section in sections.values() for row in section.headlines),
        seed=seed,
        warnings=(
            *dict.fromkeys(note for section in sections.values() for note in section.warnings),
            *(f"The {name} has no result. {why}" for name, why in refusals.items()),
        ),
    )
    page = render(
        "report.html", title=title or Path(file).stem, report=report, sections=sections,
        common=model.warnings, nll=model.nll(),
    )  # fmt: skip
    write_text(file, page)
    return report


def _require_options(
    file: PathLike,
    cl: float,
    methods: Sequence[str],
    skip: Sequence[str],
    precision: float | None,
    workers: int | None,
) -> None:
    """A mistake in the call is an error at once, and not a refusal in some section."""
    if Path(file).suffix.lower() not in (".html", ".htm"):
        raise InputError(f"{file}: The name of a report must end in .html.")
    require_folder(file)
    require_level(cl)
    for method in methods:
        require_choice("limit method", method, METHODS)
    for name in skip:
        require_choice("section", name, SECTIONS)
    if precision is not None:
        require_precision(precision)
    if workers is not None:
        require_count("workers", workers)


def _filled(request: Request, skip: Sequence[str]) -> dict[str, Section]:
    """The sections that apply to this kind of model."""
    sections = {name: Section(title) for name, (title, _) in SECTIONS.items() if name not in skip}
    for name, section in sections.items():
        if sys.stderr.isatty():
            print(f"{section.title}…", file=sys.stderr)
        SECTIONS[name][1](section, request)
    return {name: s for name, s in sections.items() if s.results or s.refusals}
