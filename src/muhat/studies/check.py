"""A summary of a model, and its suspicious spots in order of size."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import compress, groupby
from types import MappingProxyType
from typing import Any

from muhat.core.errors import InputError
from muhat.core.formula import names_reached
from muhat.core.parameters import Parameter
from muhat.core.result import UNEXPORTED, Result, Table, number
from muhat.model.model import Model, description_of
from muhat.model.usage import all_samples, scaling_names
from muhat.studies.suspects import FEW_EVENTS, Finding, Inspection, floored_bins

# Each kind of finding, in the order shown, with its heading and why it matters.
KINDS = {
    "empty": ("Bins without background", "one event there looks like a discovery"),
    "negative": ("Negative yields", "a fit can push the bin's total to zero"),
    "negative-variation": ("Variations below zero", "the sample turns negative within 1σ"),
    "floored": ("Variations cut off at zero", "the sample vanishes within 1σ, at a kink"),
    "same-sign": ("Same-sign variations", "the likelihood can have two minima"),
    "one-sided": ("One-sided variations", "the fit can move the prediction only one way"),
    "few-simulated": (
        f"Fewer than {FEW_EVENTS} simulated events",
        "a flat prior adds one event to each bin, so finer bins bring more bias",
    ),
    "noise": ("Variations that look like noise", "the data then constrain them falsely"),
}
MAX_CHANNEL_ROWS = 30


@dataclass(frozen=True)
class ChannelSummary:
    """Totals before the fit. `least_background` is that of the emptiest bin."""

    name: str
    bins: int
    samples: int
    observed: float
    background: float
    signal: float
    least_background: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Check(Result):
    """`findings` holds every finding, largest first; the tables show the `top` of each kind.

    `morphed_bins` counts the bins of the samples that have shape variations. In `unfloored_bins`
    of those, the sample can turn negative.
    """

    pois: tuple[str, ...]
    parameters: Mapping[str, int]
    channels: tuple[ChannelSummary, ...]
    findings: tuple[Finding, ...]
    morphed_bins: int
    unfloored_bins: int
    top: int = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        by_kind = ([found for found in self.findings if found.kind == kind] for kind in KINDS)
        ranked = [_ranked_table(findings, self.top) for findings in by_kind if findings]
        return [self._overview(), self._channel_table(), *ranked]

    def _overview(self) -> Table:
        kinds = ", ".join(f"{count} {kind}" for kind, count in self.parameters.items())
        large = sum(finding.size >= 1 for finding in self.findings)
        found = f"{len(self.findings)}, {large} of size 1 or more (size: events at stake / √total)"
        floors = f"{self.unfloored_bins} of {self.morphed_bins} morphed yields can turn negative"
        rows: list[tuple[str, ...]] = [
            ("of interest", ", ".join(self.pois) or "none"),
            ("channels", str(len(self.channels))),
            ("bins", str(sum(channel.bins for channel in self.channels))),
            ("parameters", f"{sum(self.parameters.values())}: {kinds}"),
            ("floors", floors if self.morphed_bins else "no sample is morphed"),
            ("findings", found if self.findings else "none"),
        ]
        return Table("Model", (), rows)

    def _channel_table(self) -> Table:
        shown, title = self.channels, "Channels, before the fit"
        if len(shown) > (most := max(MAX_CHANNEL_ROWS, self.top)):
            title += f": the {most} of {len(shown)} with the largest s/√(s+b)"
            shown = tuple(sorted(shown, key=_reach, reverse=True)[:most])
        header = "channel", "bins", "samples", "observed", "background", "signal", "least in a bin"
        rows: list[tuple[str, ...]] = [
            (
                channel.name,
                str(channel.bins),
                str(channel.samples),
                number(channel.observed, 8),
                *map(number, (channel.background, channel.signal, channel.least_background)),
            )
            for channel in shown
        ]
        return Table(title, header, rows)


def check(model: Model, *, top: int = 5) -> Check:
    """Summarise a model and find its suspicious spots, without fitting it.

    Yields are taken at the start values, and with a parameter of interest that starts at 0 set
    to 1. The tables show `top` rows for each kind of finding.
    """
    if not isinstance(top, int) or top < 1:
        raise InputError(f"top must be a whole number of 1 or more, not {top!r}.")
    description = description_of(model)
    start = model.parameters.named(model.parameters.start)
    yields = model.yields({poi: 1.0 for poi in description.pois if start[poi] == 0})
    inspections = [
        Inspection(
            channel=channel,
            yields=yields[channel.name],
            signals={
                s.name
                for s in channel.samples
                if scaling_names(s, description.functions) & set(description.pois)
            },
            parameters=description.parameters,
        )
        for channel in description.channels
    ]
    findings = [finding for inspection in inspections for finding in inspection.findings()]
    floored = [floored_bins(s) for s in all_samples(description.channels) if s.shapes]
    return Check(
        method="check",
        pois=description.pois,
        parameters=MappingProxyType(Counter(map(_role, model.parameters.flat))),
        channels=(*map(_summary, inspections), *_other_summaries(model, yields)),
        findings=tuple(sorted(findings, key=lambda finding: -finding.size)),
        morphed_bins=sum(map(len, floored)),
        unfloored_bins=sum(int((~bins).sum()) for bins in floored),
        top=top,
        warnings=(
            *model.warnings,
            *_idle_parameters(model),
            *(n for c in model.others for n in c.doubts()),
        ),
    )


def _role(parameter: Parameter) -> str:
    if parameter.fixed:
        return "fixed"
    if parameter.penalties:
        return "discrete"
    return "free" if parameter.constraint is None else type(parameter.constraint).__name__


def _summary(inspection: Inspection) -> ChannelSummary:
    channel, background = inspection.channel, inspection.background
    return ChannelSummary(
        name=channel.name,
        bins=channel.observed.size,
        samples=len(channel.samples),
        observed=float(channel.observed.sum()),
        background=float(background.sum()),
        signal=float(sum(inspection.yields[name].sum() for name in inspection.signals)),
        least_background=float(background.min()),
    )


def _other_summaries(
    model: Model, yields: Mapping[str, Mapping[str, Any]]
) -> Iterator[ChannelSummary]:
    """Unbinned events count as one bin. A custom likelihood has none."""
    predictions, pois = {p.name: p for p in model.predictions}, set(model.pois)
    for channel in model.others:
        if not (known := predictions.get(channel.name)):
            yield ChannelSummary(channel.name, 0, 0, 0.0, 0.0, 0.0, 0.0)
            continue
        parts = {True: 0 * known.observed, False: 0 * known.observed}
        for name, formulas in known.samples:
            parts[not pois.isdisjoint(names_reached(formulas, model.description.functions))] += (
                yields[known.name][name]
            )
        totals = (float(values.sum()) for values in (known.observed, parts[False], parts[True]))
        yield ChannelSummary(
            known.name, len(known.observed), len(known.samples), *totals, float(parts[False].min())
        )  # type: ignore[call-arg]


def _idle_parameters(model: Model) -> Iterator[str]:
    parameters = model.parameters
    for name, definition in parameters.definitions.items():
        free = isinstance(definition, Parameter) and _role(definition) == "free"
        if free and not model.affected_by(parameters.index(name)):
            yield f"The free parameter {name!r} changes no yield, so the data say nothing about it."


def _reach(channel: ChannelSummary) -> float:
    return abs(channel.signal) / max(channel.signal + channel.background, 1) ** 0.5


def _ranked_table(findings: Sequence[Finding], top: int) -> Table:
    """One row for each parameter, or else sample, or else channel, showing its worst place."""
    groups = defaultdict(list)
    for finding in findings:
        groups[finding.parameter or finding.sample or finding.channel].append(finding)
    rows = [_row(group) for group in list(groups.values())[:top]]
    header = ("size", "parameter", "channel", "sample", "bins", "detail", "elsewhere")
    used = [any(column) for column in zip(*rows, strict=True)]
    heading, reason = KINDS[findings[0].kind]
    shown = f", top {top} of {len(groups)} groups" if len(groups) > top else ""
    return Table(
        f"{heading} ({len(findings)}{shown}): {reason}",
        tuple(compress(header, used)),
        [tuple(compress(row, used)) for row in rows],
    )


def _row(group: Sequence[Finding]) -> tuple[str, ...]:
    worst = group[0]
    place = worst.parameter or "", worst.channel, worst.sample or "", _ranges(worst.bins)
    more = f"{len(group) - 1} more" if len(group) > 1 else ""
    return number(float(f"{worst.size:.2g}")), *place, worst.detail, more


def _ranges(bins: Sequence[int]) -> str:
    """(0, 1, 2, 5) as "0-2,5", cut short after four runs."""
    runs = [[b for _, b in run] for _, run in groupby(enumerate(bins), lambda x: x[1] - x[0])]
    texts = [f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
    return ",".join(texts[:4]) + (",…" if len(texts) > 4 else "")
