"""A datacard's channels whose shapes are in RooWorkspaces."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.formula import numeral, quoted
from muhat.formats.datacard.assembly import Assembly
from muhat.formats.datacard.card import FROM_HISTOGRAM, Card, Column
from muhat.formats.datacard.physics import Physics
from muhat.formats.datacard.samples import (
    Effects,
    counted_sample,
    histogram_sample,
    morphs_of,
    variation_rates,
)
from muhat.formats.datacard.templates import DATA, CardTemplates, as_data, integral
from muhat.formats.datacard.workspaces import CardTranslator
from muhat.formats.roofit import graph
from muhat.formats.roofit.channels import parametric_channel, template_channel
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.graph import Named, Ref
from muhat.formats.roofit.likelihood import choice
from muhat.formats.roofit.shapes import Shapes
from muhat.formats.roofit.templates import Grid, bins_of, histogram_shape, with_scalars
from muhat.formats.root_files import Histogram
from muhat.model.description import Channel, OtherChannel, Sample
from muhat.model.parametric.shapes import Shape


class Process(NamedTuple):
    """A histogram, which is the template of `sample`; or a pdf, whose yield is that of `sample`."""

    sample: Sample
    shape: Histogram | Ref
    norms: Sequence[Ref]


class WorkspaceAssembly(Assembly):
    def __init__(self, card: Card, templates: CardTemplates, physics: Physics) -> None:
        super().__init__(card, templates, physics)
        self.data: dict[str, Data] = {}
        self._stored: set[str] = set()  # the channels whose data are in a workspace
        for name in card.channels if card.observations else ():
            with located(f"channel {name!r}"):
                self._read_data(name)
        # Channels share an observable by its name, and the last one's range holds for all.
        variables = {n: v for data in self.data.values() for n, v in data.variables.items()}
        self.translator = CardTranslator(
            card, self.parameters, templates, variables, sorted(self.live)
        )
        self.translator.variables |= variables
        self.shapes = Shapes(self.translator)

    def _read_data(self, channel: str) -> None:
        found = self.templates.nominal(channel, DATA)
        if isinstance(found, Histogram):
            self.data[channel] = as_data(found)
        elif found is not None:
            if not isinstance(found.node, Data):
                raise InputError(f"Its data are the {found}, where a data set is needed.")
            self.data[channel] = found.node
            self._stored.add(channel)

    def channel(self, name: str) -> Channel | OtherChannel:
        self.translator.channel, sources = name, {}
        for process, position in self.card.channels[name].items():
            with located(f"process {process!r}"):
                if position in self.live:
                    sources[position] = self.templates.nominal(name, process)
        is_plain = (
            s is None or (isinstance(s, Histogram) and not s.observables) for s in sources.values()
        )
        if name not in self._stored and all(is_plain):
            return super().channel(name)
        if name in self.card.bin_statistics:
            raise InputError("As in Combine, autoMCStats needs plain histograms, not a workspace.")
        if (data := self.data.get(name)) is not None:
            self.require_total(name, float(data.counts.sum()))
        elif self.card.observations:
            raise InputError(f"Its shapes are in a workspace, so {DATA} must be there too.")
        processes = []
        for position, source in sources.items():
            with located(f"process {self.card.columns[position].process!r}"):
                processes += self._process(position, source)
        if not processes:
            raise InputError("No process contributes to it.")
        return workspace_channel(self.shapes, name, processes, data)

    def _process(self, position: int, source: Histogram | Named | None) -> list[Process]:
        column, effects = self.card.columns[position], self.effects[position]
        norms = [self.translator.norms[position]] if position in self.translator.norms else []
        if source is None:
            raise InputError("It is only counted, but the channel has shapes.")
        if isinstance(source, Named):
            sample, source = pdf_sample(self.translator, column, effects, source, self.templates)
        elif column.rate == FROM_HISTOGRAM and not source.values.any():
            return []
        else:
            sample = histogram_sample(column, effects, source, self.templates, None)
        return [Process(self.scaled(position, sample), source, norms)]

    def warnings(self) -> list[str]:
        return super().warnings() + self.translator.warnings + self.translator.remarks()

    def with_choices(self, definitions: dict[str, Any]) -> dict[str, Any]:
        for name, penalties in self.shapes.penalties.items():
            is_listed = name in self.card.discrete
            fixed = not is_listed or name in self.card.frozen or self.translator.is_constant(name)
            definitions[name] = choice(definitions[name].start, penalties, fixed)
            if fixed and name not in self.card.frozen:
                reason = (
                    "it is constant in its workspace"
                    if is_listed
                    else "no 'discrete' line names it"
                )
                self.card.warnings.append(
                    f"As in Combine, the index {name!r} is held, since {reason}."
                )
        return super().with_choices(definitions)


def pdf_sample(
    translator: CardTranslator, column: Column, effects: Effects, pdf: Ref, templates: CardTemplates
) -> tuple[Sample, Ref]:
    """Its yield as one bin, and the pdf with its shape systematics."""
    node = translator.node(pdf)
    if not isinstance(node, graph.DENSITIES):
        raise InputError(f"The {pdf} is a function, where a pdf or a histogram is needed.")
    if isinstance(node, graph.Extended):
        raise InputError(
            f"As in Combine, the {pdf} cannot be extended. Its yield is {pdf.name}_norm."
        )
    shares: Sequence[Ref] = [1.0]
    if isinstance(node, graph.Mixture) and len(node.coefficients) == len(node.pdfs):
        shares = node.coefficients
    if abs((total := sum(translator.value(share) for share in shares)) - 1) > 1e-4:
        raise InputError(
            f"As in Combine, the coefficients of the {pdf} must add up to 1, not {total:g}."
        )
    rates, morphs = morphs_of(column, effects, templates)
    sample = counted_sample(column, replace(effects, rates=[*effects.rates, *rates], shapes=[]))
    if not morphs:
        return sample, pdf
    if not (isinstance(node, graph.Histogram) and node.is_parametric):
        raise InputError(
            f"{morphs[0][0].line}: Shape systematics need histograms, not the {pdf}. Vary a "
            "parameter of the pdf with a 'param' line."
        )
    # Each shift is that from the bin's start value, and is applied as a share of the bin.
    starts = np.array([*map(translator.value, node.steps.values)])
    bins, smooth = [[value] for value in node.steps.values], min(1.0, *(m[1] for m in morphs))
    for row, strength, name in morphs:
        with located(row.line):
            down, up = (templates.variation(*column[:2], name + side) for side in ("Down", "Up"))
            if strength != 1 or not len(down.values) == len(up.values) == len(starts):
                raise InputError(
                    "A RooParametricHist needs the entry 1, and templates with its bins."
                )
            ratios = [integral(side) / starts.sum() for side in (down, up)]
            sample = replace(
                sample, rates=(*sample.rates, *variation_rates(row.name, ratios, strength))
            )
        theta = quoted(row.name)
        for own, low, high in zip(
            bins, (down.values - starts).tolist(), (up.values - starts).tolist(), strict=True
        ):
            shift = "+".join(translator.formulas.shift(theta, low, high, "combine", smooth)) or "0"
            own.append(
                graph.formula("1 + shift/bin", shift=graph.Operand(f"({shift})"), bin=own[0])
            )
    return sample, node._replace(steps=node.steps._replace(values=[*map(graph.Product, bins)]))


def workspace_channel(
    shapes: Shapes, name: str, processes: Sequence[Process], data: Data | None
) -> Channel | OtherChannel:
    """Of templates if all its shapes are histograms with the same bins."""
    translator = shapes.translator
    bins = [_bins_of(shapes, process.shape) for process in processes]
    if (first := bins[0]) and all(
        own and own[0] == first[0] and all(map(graph.same_edges, own[1], first[1])) for own in bins
    ):
        grid, samples = Grid(translator, *first), []
        for process in processes:
            with located(f"process {process.sample.name!r}"):
                samples.append(_template(grid, process))
        if data is None:
            axes = {
                n: graph.Variable(e[0], e[0], e[-1], bins=e) for n, e in zip(*first, strict=True)
            }
            data = Data(axes, None, np.zeros(len(grid.volumes)))
        return template_channel(name, grid, samples, data)
    if data is None:
        raise InputError(
            "Parametric shapes need an 'observation' line and data_obs, which name the observables."
        )
    parts, variables = [], set[str]()
    for process in processes:
        with located(f"process {process.sample.name!r}"):
            parts.append(_shape(shapes, name, process, frozenset(data.variables)))
        variables.update(
            translator.uses(process.shape).observables
            if not isinstance(process.shape, Histogram)
            else process.shape.observables
        )
    if shapes.constraints:
        raise InputError(
            "A factor of one of its products depends on no observable. Constrain with 'param'."
        )
    if lacking := variables - data.variables.keys():
        raise InputError(f"Its shapes depend on {min(lacking)!r}, which its data lack.")
    ranges = {own: translator.variables[own] for own in variables}
    return parametric_channel(name, parts, ranges, data, translator.warnings)


def _bins_of(
    shapes: Shapes, shape: Histogram | Ref
) -> tuple[list[str], Sequence[np.ndarray]] | None:
    if isinstance(shape, Histogram):
        return list(as_data(shape).variables), [v.edges for v in as_data(shape).variables.values()]  # type: ignore[union-attr]
    steps = bins_of(shapes.translator.node(shape))
    grid = steps and Grid.of(shapes.translator, steps)
    return (list(grid.names), grid.edges) if grid else None


def _template(grid: Grid, process: Process) -> Sample:
    sample, shape, norms = process
    if isinstance(shape, Histogram):
        sample, number = with_scalars(grid.translator, sample, norms)
        return (
            sample if number == 1 else replace(sample, formulas=(*sample.formulas, numeral(number)))
        )
    own = grid.histogram_sample(sample.name, shape, norms, sample.nominal[0])
    return replace(
        own,
        factors=(*sample.factors, *own.factors),
        formulas=(*sample.formulas, *own.formulas),
        rates=(*sample.rates, *own.rates),
    )


def _shape(
    shapes: Shapes, channel: str, process: Process, observables: frozenset[str]
) -> tuple[Shape, bool]:
    translator, (sample, source, norms) = shapes.translator, process
    formulas, stem = translator.formulas, f"bin{channel}_proc_{sample.name}"
    if isinstance(source, Histogram):
        bins = _bins_of(shapes, source) or ((), ())
        shape, integrated = histogram_shape(translator, sample, f"shape_{stem}", *bins), False
    else:
        shape, integrated = shapes.outermost(source, observables)
    factors = [numeral(sample.nominal.sum()), *formulas.scale(sample), *map(translator.text, norms)]
    events = formulas.define(f"n_exp_{stem}", formulas.chained("*", factors))
    return shape.changed(events=events, name=sample.name), integrated
