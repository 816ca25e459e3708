"""Read a Combine datacard as a binned model with Combine's own likelihood."""

import math
from dataclasses import replace
from pathlib import Path

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located
from muhat.core.files import PathLike, read_text
from muhat.formats.datacard.bin_statistics import with_bin_statistics
from muhat.formats.datacard.card import FROM_HISTOGRAM, Card, Row
from muhat.formats.datacard.parameters import CardParameters
from muhat.formats.datacard.parser import parse_card
from muhat.formats.datacard.samples import (
    FLOOR,
    counted_sample,
    effects_by_column,
    histogram_sample,
    padded,
)
from muhat.formats.datacard.templates import CardTemplates, integral
from muhat.formats.missing_data import with_expected_data
from muhat.formats.root_files import Histogram, RootFiles
from muhat.model.description import Channel, Description, Sample
from muhat.model.model import Model
from muhat.model.validate import require_bins

DATA = "data_obs"


def read(path: PathLike, *, mass: float | None = None, poi_per_signal: bool = False) -> Model:
    """`mass` fills $MASS and MH. `poi_per_signal` gives r_<process> in place of one r."""
    if mass is not None and not math.isfinite(mass):
        raise InputError(f"The mass must be finite, not {mass}.")
    # A stray byte can only be in a comment or a name. Escaping it keeps different names apart.
    card = parse_card(read_text(path, errors="backslashreplace"))
    with RootFiles() as files:
        templates = CardTemplates(card, files, Path(path).parent, mass)
        model = Model(_Assembly(card, templates, mass, poi_per_signal).description())
    if card.observations:
        return model
    warning = "The datacard has no 'observation' line, so the data are the expected background."
    return with_expected_data(model, card.channels, dict.fromkeys(model.pois, 0.0), warning)


class _Assembly:
    def __init__(
        self, card: Card, templates: CardTemplates, mass: float | None, poi_per_signal: bool
    ) -> None:
        self.card = card
        self.templates = templates
        self.live = _live_columns(card)
        rows = _effective_rows(card, self.live)
        self.effects = effects_by_column(rows, card)
        self.parameters = CardParameters(card, rows, mass, poi_per_signal)
        self.statistical: list[str] = []

    def description(self) -> Description:
        channels = []
        for name in self.card.channels:
            with located(f"channel {name!r}"):
                channels.append(self.channel(name))
        longest = self.templates.most_bins
        channels = [
            self.padded(each) if each.observed.size < longest else each for each in channels
        ]
        groups = self.parameters.groups()
        if self.statistical:
            groups.setdefault("autoMCStats", tuple(self.statistical))
        return Description(
            tuple(channels),
            self.parameters.definitions,
            self.parameters.pois,
            groups=groups,
            functions=self.parameters.functions,
            warnings=tuple(dict.fromkeys(self.card.warnings + self.parameters.warnings())),
        )

    def padded(self, channel: Channel) -> Channel:
        samples = tuple(map(padded, channel.samples))
        self.card.warnings += [
            f"As in Combine, the negative bins of {new.name!r} in channel {channel.name!r} are "
            "floored before it is morphed, only because another channel has more bins."
            for old, new in zip(channel.samples, samples, strict=True)
            if new is not old
        ]
        return replace(channel, samples=samples)

    def channel(self, name: str) -> Channel:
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
        if histogram is None:
            sample = counted_sample(column, effects)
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
        factors, formulas = self.parameters.scalings(position, column)
        return replace(
            sample, factors=(*factors, *sample.factors), formulas=tuple(formulas)
        ), histogram

    def observed(self, channel: str, samples: list[Sample]) -> Floats:
        if not self.card.observations:
            return np.zeros_like(samples[0].nominal)
        stated = self.card.observations[channel]
        histogram = self.templates.nominal(channel, DATA)
        if histogram is None:
            return np.array([stated])
        total = integral(histogram)
        if stated != FROM_HISTOGRAM and abs(total - stated) > (0.005 * stated or 0.01):
            raise InputError(
                f"The observation is {stated:g}, but {DATA} holds {total:g}. "
                "Write -1 to use the latter."
            )
        return histogram.values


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
