"""What a report calculates and shows, section by section."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from muhat.core.errors import InferenceError, InputError
from muhat.core.records import Limit
from muhat.core.result import Result, Table, number, percent
from muhat.core.tables import joined
from muhat.fitting.fit import fit
from muhat.frequentist.goodness import goodness_of_fit
from muhat.frequentist.likelihood_scan import likelihood_scan
from muhat.methods.interval import interval
from muhat.methods.limit import limit
from muhat.methods.significance import significance
from muhat.model.model import Model
from muhat.plot.style import measurement
from muhat.report.pages import Image, image_of
from muhat.studies.check import check
from muhat.studies.impacts import impacts
from muhat.studies.yields import yields

_Found = TypeVar("_Found")


@dataclass(frozen=True)
class Request:
    """`random` holds the options of every calculation that may draw random numbers."""

    model: Model
    poi: str | None
    cl: float
    methods: Sequence[str]
    prior: object
    random: dict[str, Any]


@dataclass
class Section:
    """Gathers a section's content. A calculation that refuses leaves its reason and no more."""

    title: str
    results: dict[str, Result] = field(default_factory=dict)
    refusals: dict[str, str] = field(default_factory=dict)
    headlines: list[tuple[str, str]] = field(default_factory=list)
    images: list[Image] = field(default_factory=list)
    _shown: list[Table] = field(default_factory=list)

    @property
    def tables(self) -> list[Table]:
        return joined(self._shown)

    @property
    def reasons(self) -> list[str]:
        """Why each calculation was chosen."""
        return [line for result in self.results.values() for line in result.explanation()]

    @property
    def warnings(self) -> list[str]:
        return list(dict.fromkeys(w for result in self.results.values() for w in result.warnings))

    def attempt(self, name: str, compute: Callable[[], _Found]) -> _Found | None:
        try:
            return compute()
        except (InferenceError, InputError) as error:
            self.refusals[name] = str(error)
            return None

    def run(self, name: str, compute: Callable[[], Any], *, tables: bool = True) -> Any:
        """The result, or None after a refusal."""
        if (result := self.attempt(name, compute)) is not None:
            self.results[name] = result
            self._shown += result.tables() if tables else []
        return result

    def plot(self, caption: str, results: Result | list[Result], kind: str) -> None:
        several = results if isinstance(results, list) else [results]
        if image := self.attempt(f"plot ({kind})", lambda: image_of(caption, several, kind)):
            self.images.append(image)


def _check(section: Section, request: Request) -> None:
    section.run("check", lambda: check(request.model))


def _fit(section: Section, request: Request) -> None:
    model, poi = request.model, request.poi
    if found := section.run("interval", lambda: interval(model, poi=poi, **request.random)):
        text = measurement(found.estimate, found.estimate - found.low, found.high - found.estimate)
        section.headlines.append((f"Best fit of {found.poi}", text))
    best = section.run("fit", lambda: fit(model, poi=poi))
    if best and model.others:
        section.plot("The data and the best fit", best, "data")
    if scan := section.run(
        "likelihood scan", lambda: likelihood_scan(model, poi=poi), tables=False
    ):
        section.plot("The profile likelihood", scan, "likelihood")
    if best and (best.errors.vector / model.parameters.widths > 0).any():
        section.plot("Pulls and constraints", best, "pulls")
    if best and (best.errors.vector > 0).sum() > 1:
        section.plot("Correlations at the best fit", best, "correlations")


def _yields(section: Section, request: Request) -> None:
    model = request.model
    if not model.predictions or model.is_least_squares:
        return
    if (found := section.run("yields", lambda: yields(model))) and (model.templates or model.bins):
        section.plot("The data and the prediction before the fit", found, "pre-fit")
        section.plot("The data and the best fit", found, "post-fit")


def _impacts(section: Section, request: Request) -> None:
    if request.model.region().free.sum() < 2:
        return
    options = {name: request.random[name] for name in ("seed", "workers")}
    if found := section.run("impacts", lambda: impacts(request.model, poi=request.poi, **options)):
        section.plot("The parameters that move the result most", found, "ranking")
        section.plot("The uncertainty by group", found, "groups")


def _goodness(section: Section, request: Request) -> None:
    found = section.run("goodness of fit", lambda: goodness_of_fit(request.model, **request.random))
    if found:
        p_value = measurement(found.p_value, found.mc_error)
        section.headlines.append(("Goodness of fit", f"p = {p_value} ({found.method})"))
        section.plot(
            "The deviance, and its distribution if the model is right", found, "distribution"
        )


def _limits(section: Section, request: Request) -> None:
    found = [_limit(section, request, method) for method in request.methods]
    if limits := [result for result in found if result]:
        section.plot("Observed and expected limits", list(limits), "summary")
    for result in limits:
        bayesian = result.method.startswith("bayes")
        caption = "The posterior" if bayesian else f"The limit from {result.method}"
        section.plot(caption, result, "posterior" if bayesian else "curve")


def _limit(section: Section, request: Request, method: str) -> Limit | None:
    prior = request.prior if method.startswith("bayes") else None
    options: dict[str, Any] = {
        "method": method,
        "poi": request.poi,
        "cl": request.cl,
        "prior": prior,
    }
    found: Limit | None = section.run(
        f"limit ({method})", lambda: limit(request.model, **options | request.random)
    )
    title = f"{percent(request.cl)} upper limit ({found.method if found else method})"
    text = measurement(found.observed, found.mc_error) if found else "no result"
    median = f" (expected {measurement(found.expected[2])})" if found and found.expected else ""
    section.headlines.append((title, text + median))
    return found


def _significance(section: Section, request: Request) -> None:
    options: dict[str, Any] = request.random | {"poi": request.poi}
    if found := section.run("significance", lambda: significance(request.model, **options)):
        text = f"Z = {number(found.z, 3)}, p = {number(found.p_value, 3)} ({found.method})"
        section.headlines.append(("Significance", text))
        section.plot("The test statistic without signal", found, "distribution")


SECTIONS: dict[str, tuple[str, Callable[[Section, Request], None]]] = {
    "check": ("Model check", _check),
    "fit": ("Fit", _fit),
    "yields": ("Data and yields", _yields),
    "impacts": ("Impacts", _impacts),
    "goodness": ("Goodness of fit", _goodness),
    "limits": ("Upper limits", _limits),
    "significance": ("Significance", _significance),
}
