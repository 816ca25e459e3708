"""A datacard's channels of histograms or counts, put together as a description."""

from dataclasses import replace
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.formats.datacard import physics as models
from muhat.formats.datacard.bin_statistics import with_bin_statistics
from muhat.formats.datacard.card import FROM_HISTOGRAM, Card, Row
from muhat.formats.datacard.parameters import CardParameters
from muhat.formats.datacard.samples import (
    FLOOR,
    counted_sample,
    effects_by_column,
    histogram_sample,
    padded,
)
from muhat.formats.datacard.templates import DATA, CardTemplates, integral
from muhat.formats.root_files import Histogram
from muhat.model.description import Channel, Description, OtherChannel, Sample
from muhat.model.usage import used_names
from muhat.model.validate import require_bins


class Assembly:
    def __init__(self, card: Card, templates: CardTemplates, physics: models.Physics) -> None:
        self.card, self.templates = card, templates
        self.live = {at for at in _live_columns(card) if "0" not in physics.scale(card.columns[at])}
        rows = _effective_rows(card, self.live)
        self.effects = effects_by_column(rows, card)
        self.parameters = CardParameters(card, rows, templates.mass, physics)
        self.statistical: list[str] = []

    def description(self) -> Description:
        found: list[Channel | OtherChannel] = []
        for name in self.card.channels:
            with located(f"channel {name!r}"):
                found.append(self.channel(name))
        found += self.constraints()
        longest, functions = self.templates.most_bins, self.parameters.functions
        channels = [
            self.padded(each) if each.observed.size < longest else each
            for each in found
            if isinstance(each, Channel)
        ]
        used = used_names(found, functions)
        definitions = self.parameters.without_idle(used)
        groups = self.parameters.groups(definitions)
        if self.statistical:
            groups.setdefault("autoMCStats", tuple(self.statistical))
        return Description(
            tuple(channels),
            self.with_choices(definitions),
            self.parameters.pois,
            groups=groups,
            functions={name: text for name, text in functions.items() if name in used},
            warnings=tuple(dict.fromkeys(self.warnings())),
            other_channels=tuple(each for each in found if isinstance(each, OtherChannel)),
        )

    def warnings(self) -> list[str]:
        return self.card.warnings + self.parameters.warnings()

    def with_choices(self, definitions: dict[str, Any]) -> dict[str, Any]:
        for name, line in self.card.discrete.items():
            if not (name in definitions and definitions[name].penalties):
                self.card.warn(
                    line, f"{name!r} is the index of no RooMultiPdf, so it has no effect."
                )
        return definitions

    def constraints(self) -> list[OtherChannel]:
        if not self.card.constraints:
            return []
        from muhat.formats.roofit.constraints import measured

        return [
            measured(
                self.parameters.formulas, name, self.parameters.operand(f"{name}_Func"), 0.0, width
            )
            for name, (_, width) in self.card.constraints.items()
        ]

    def padded(self, channel: Channel) -> Channel:
        samples = tuple(map(padded, channel.samples))
        self.card.warnings += [
            f"As in Combine, the negative bins of {new.name!r} in channel {channel.name!r} are "
            "floored before it is morphed, only because another channel has more bins."
            for old, new in zip(channel.samples, samples, strict=True)
            if new is not old
        ]
        return replace(channel, samples=samples)

    def channel(self, name: str) -> Channel | OtherChannel:
        samples, edges, counted = [], None, False
        for process, position in self.card.channels[name].items():
            with located(f"process {process!r}"):
                if position in self.live and (found := self.sample(position)):
                    sample, histogram = found
                    edges = histogram.edges if histogram else None
                    counted |= histogram is None
                    samples.append(sample)
        if not samples:
            raise InputError("No process contributes to it.")
        self.card.tally.add("bins", bins := samples[0].nominal.size)
        for sample in samples:
            require_bins(f"Process {sample.name!r}", sample.nominal, bins)
        channel = Channel(name, self.observed(name, samples), tuple(samples), edges=edges)
        settings = self.card.bin_statistics.get(name)
        if settings is None or counted:
            return channel
        if settings.threshold >= 0:
            self.card.tally.add("effects on single bins", bins * len(samples))
            channel = with_bin_statistics(channel, self.card.processes, settings, self.parameters)
            self.statistical += [pool.parameter for pool in channel.pools]
            self.statistical += [f.parameter for s in channel.samples for f in s.bin_factors]
        return replace(channel, floor=FLOOR)

    def sample(self, position: int) -> tuple[Sample, Histogram | None] | None:
        """A column's sample and any histogram; None if that is empty."""
        column, effects = self.card.columns[position], self.effects[position]
        statistics = self.card.bin_statistics.get(column.channel)
        histogram = self.templates.nominal(column.channel, column.process)
        if not isinstance(histogram, Histogram):
            sample, histogram = counted_sample(column, effects), None
            for row, _, _ in effects.shapes:
                if not row.kind.endswith("?"):
                    self.card.warn(row.line, "a shape has no effect where events are only counted.")
            if statistics:
                self.card.warnings.append(
                    "autoMCStats has no effect where events are only counted."
                )
        elif column.rate == FROM_HISTOGRAM and not histogram.values.any():
            return None
        else:
            sample = histogram_sample(column, effects, histogram, self.templates, statistics)
            if statistics and statistics.threshold >= 0 and histogram.lost_variances:
                self.card.warnings.append(
                    f"A histogram of {column.process!r} is weighted but has no Sumw2. "
                    "As in Combine, autoMCStats takes its contents for its variances."
                )
        return self.scaled(position, sample), histogram

    def scaled(self, position: int, sample: Sample) -> Sample:
        factors, formulas = self.parameters.scalings(position, self.card.columns[position])
        return replace(sample, factors=(*factors, *sample.factors), formulas=tuple(formulas))

    def observed(self, channel: str, samples: list[Sample]) -> Floats:
        if not self.card.observations:
            return np.zeros_like(samples[0].nominal)
        if not isinstance(histogram := self.templates.nominal(channel, DATA), Histogram):
            return np.array([self.card.observations[channel]])
        self.require_total(channel, integral(histogram))
        return histogram.values

    def require_total(self, channel: str, total: float) -> None:
        stated = self.card.observations[channel]
        if stated != FROM_HISTOGRAM and abs(total - stated) > (0.005 * stated or 0.01):
            raise InputError(
                f"The observation is {stated:g}, but {DATA} holds {total:g}. "
                "Write -1 to use the latter."
            )


def _live_columns(card: Card) -> set[int]:
    """A rate of 0 removes a column, unless it comes from an empty gmN sideband."""
    live = {position for position, column in enumerate(card.columns) if column.rate != 0}
    return live.union(*(row.entries for row in card.rows if row.kind == "gmN"))


def _effective_rows(card: Card, live: set[int]) -> list[Row]:
    """The rows that change a yield, with only the entries that do."""
    rows = []
    scalings = {name for each in card.rate_params for name in (each.name, *each.arguments)}
    for row in card.rows:
        idle = (1.0, (1.0, 1.0)) if row.kind in ("lnN", "lnU") else ()
        entries = {
            at: entry for at, entry in row.entries.items() if at in live and entry not in idle
        }
        # Combine drops an lnN of 1, but an lnU of 1 or an lnN of 1/1 still defines its name.
        defines = row.name in scalings and any(
            at in live and (row.kind, entry) != ("lnN", 1) for at, entry in row.entries.items()
        )
        if entries or defines or row.kind == "param":
            # A trG is truncated even for the columns that are removed.
            rows.append(row if row.kind == "trG" else replace(row, entries=entries))
    return rows
