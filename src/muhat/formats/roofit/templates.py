"""Products of HistFactory's functions, and histograms with yields, as samples of templates."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import chained, numeral
from muhat.formats.interpolation import reaches_zero
from muhat.formats.roofit import graph
from muhat.formats.roofit.functions import Translator, number_in
from muhat.formats.roofit.graph import Named, Ref
from muhat.model.description import (
    BarlowBeeston,
    BinFactor,
    Channel,
    HistoSys,
    NormSys,
    Sample,
    Scheme,
)
from muhat.model.parametric.shapes import Shape

_SCHEMES: dict[int, Scheme] = {0: "linear", 4: "pyhf"}  # by interpolation code


class Grid:
    """A channel's observables and bins."""

    def __init__(
        self, translator: Translator, names: Sequence[str], edges: Sequence[Floats]
    ) -> None:
        self.translator, self.names, self.edges = translator, names, edges
        self.volumes = graph.volumes(edges)
        translator.tally.add("effects on single bins", len(self.volumes))

    @staticmethod
    def of(translator: Translator, steps: graph.Steps) -> "Grid | None":
        names = [name for name in map(translator.observable, steps.xs) if name]
        return Grid(translator, names, steps.edges) if len(set(names)) == len(steps.xs) else None

    def holds(self, pdf: Ref) -> bool:
        """Whether it is a histogram with these bins."""
        steps = bins_of(self.translator.node(pdf))
        return steps is not None and self.translator.is_on(steps, self.names, self.edges)

    def histogram_sample(
        self, name: str, pdf: Ref, events: Sequence[Ref], scale: float = 1.0
    ) -> Sample:
        """A histogram that it `holds`, times its yield."""
        if isinstance(node := self.translator.node(pdf), graph.Template):
            return template_sample(self.translator, name, node, events, scale)
        return self.sample(name, self._histogram_factors(node, events), scale)

    def with_errors(self, name: str, templates: graph.Templates, factor: Ref) -> Channel:
        """A channel of autoMCStats, as yet without data."""
        translator, pools = self.translator, []
        if not all(
            isinstance(translator.node(ref), graph.Template) and self.holds(ref)
            for ref in templates.templates
        ):
            raise InputError("Its templates must have the same bins.")
        names = sample_names(translator, templates.templates, name)
        samples = [
            self.histogram_sample(own, ref, [events, factor])
            for own, ref, events in zip(names, templates.templates, templates.yields, strict=True)
        ]
        for b, own in enumerate(templates.errors[: len(self.volumes)]):
            for ref, is_factor, numbers in own:
                if is_factor:  # a count over its nominal value
                    scaled, number = with_scalars(translator, Sample("", self.volumes), [ref])
                    (k,), (theta,) = numbers, scaled.factors
                    translator.rescaled[theta] = 1 / number
                    samples[k] = replace(
                        samples[k], bin_factors=(*samples[k].bin_factors, BinFactor(theta, (b,)))
                    )
                else:
                    pools.append(
                        BarlowBeeston(
                            translator.parameter(ref) or "", b, tuple(names[k] for k in numbers)
                        )
                    )
        return Channel(name, 0 * self.volumes, tuple(samples), tuple(pools), 1e-9)

    def _histogram_factors(self, histogram: graph.Histogram, events: Sequence[Ref]) -> list[Ref]:
        """Those of its yield in each bin. A yield that is the sum of its bins cancels."""
        translator, (steps, normalised, _) = self.translator, histogram
        if isinstance(steps.values, np.ndarray):
            if not (total := steps.values.sum()) > 0:
                raise InputError("Its histogram is empty.")
            return [steps._replace(values=steps.values / total), *events]
        factors, bins = list(translator.factors(events)), sorted(map(translator.text, steps.values))
        for k, node in enumerate(map(translator.node, factors)):
            if (
                not normalised
                and isinstance(node, graph.Sum)
                and sorted(map(translator.text, node.terms)) == bins
            ):
                return [steps, *factors[:k], *factors[k + 1 :]]
        return [steps, *factors] + [graph.formula("1/s", s=graph.Sum(steps.values))] * (
            not normalised
        )

    def sample(self, name: str, factors: Iterable[Ref], scale: Floats | float = 1.0) -> Sample:
        """The product of these functions at the bins' centres, times `scale`."""
        translator, size = self.translator, len(self.volumes)
        sample, scale = Sample(name, np.ones(size)), scale * np.ones(size)
        scalars, by_bin, bin_factors = [], [[] for _ in range(size)], []  # type: ignore[var-annotated]
        for ref in translator.factors(factors):
            if not translator.uses(ref).observables:
                scalars.append(ref)
            elif not sample.shapes and (morphed := self._morphed(name, translator.node(ref))):
                sample = morphed
            elif isinstance(values := translator.in_bins(ref, self.names, self.edges), np.ndarray):
                scale = scale * values
            else:
                if len(values) != size:
                    raise InputError(f"It has {len(values)} values for {size} bins.")
                for b, value in enumerate(values):
                    if parameter := translator.parameter(value):
                        bin_factors.append(BinFactor(parameter, (b,)))
                    elif (number := number_in(text := translator.text(value))) is not None:
                        scale[b] *= number
                    else:
                        by_bin[b].append(text)
        sample, number = with_scalars(translator, sample, scalars)
        scale = scale * number
        # A floor acts on the template itself, so a change of sign must come after it.
        for b in np.flatnonzero(scale < 0).tolist() if sample.shapes else ():
            scale[b], by_bin[b] = -scale[b], [*by_bin[b], "(-1.0)"]
        return replace(
            sample,
            nominal=sample.nominal * scale,
            shapes=tuple(s._replace(down=s.down * scale, up=s.up * scale) for s in sample.shapes),
            bin_factors=tuple(bin_factors),
            bin_formulas=tuple(chained("*", texts) for texts in by_bin) if any(by_bin) else (),
        )

    def _morphed(self, name: str, morph: object) -> Sample | None:
        """If it shifts a histogram between others, by plain parameters."""
        if not (
            isinstance(morph, graph.Morph) and morph.codes and set(morph.codes) <= _SCHEMES.keys()
        ):
            return None
        translator, parameters = (
            self.translator,
            [*map(self.translator.parameter, morph.parameters)],
        )
        refs = morph.nominal, *morph.downs, *morph.ups
        nominal, *sides = (translator.in_bins(ref, self.names, self.edges) for ref in refs)
        if None in parameters or not all(
            isinstance(side, np.ndarray) for side in (nominal, *sides)
        ):
            return None
        columns = (
            parameters,
            sides[: len(morph.downs)],
            sides[len(morph.downs) :],
            map(_SCHEMES.get, morph.codes),
        )
        shapes = tuple(HistoSys(*row) for row in zip(*columns, strict=True))  # type: ignore[arg-type]
        return Sample(
            name, np.asarray(nominal), shapes=shapes, floor=0.0 if morph.positive else None
        )


def bins_of(node: object) -> graph.Steps | None:
    """Those of a histogram or a template."""
    if isinstance(node, graph.Template):
        return graph.Steps([node.x], [node.edges], node.sample.nominal)
    return node.steps if isinstance(node, graph.Histogram) else None


def template_sample(
    translator: Translator,
    name: str,
    template: graph.Template,
    events: Sequence[Ref],
    scale: float = 1.0,
) -> Sample:
    shapes = []
    for shape, ref in zip(template.sample.shapes, template.parameters, strict=True):
        theta, number = with_scalars(translator, Sample("", shape.up), [ref])
        if len(theta.factors) != 1 or theta.formulas or theta.rates:
            raise InputError("Each of its morphs needs a parameter, or a multiple of one.")
        shapes.append(shape._replace(parameter=theta.factors[0], scale=number))
    sample, number = with_scalars(
        translator, replace(template.sample, name=name, shapes=tuple(shapes)), events
    )
    if not (scale := scale * number) > 0:
        return replace(sample, formulas=(*sample.formulas, numeral(scale)))
    return replace(
        sample,
        nominal=sample.nominal * scale,
        shapes=tuple(s._replace(down=s.down * scale, up=s.up * scale) for s in sample.shapes),
        errors=None if sample.errors is None else sample.errors * scale,
        floor=(sample.floor or 0.0) * scale,
    )


def histogram_shape(
    translator: Translator, sample: Sample, stem: str, names: Sequence[str], edges: Sequence[Floats]
) -> Shape:
    """A sample's template, for a channel that also has other shapes."""
    texts = translator.formulas.template(replace(sample, renormalised=False), stem)
    contents = [text if (number := number_in(text)) is None else number for text in texts]
    return Shape(
        "histogram", contents=contents, edges=[e.tolist() for e in edges], observable=names
    )


def with_scalars(
    translator: Translator, sample: Sample, refs: Iterable[Ref]
) -> tuple[Sample, float]:
    """With these as its factors. Those that are plain numbers are returned as their product."""
    number, factors, formulas, rates = 1.0, [], [], []
    for ref in translator.factors(refs):
        if isinstance(node := translator.node(ref), graph.Rates):
            for theta, effect in zip(node.parameters, node.effects, strict=True):
                name = translator.parameter(theta)
                if name and not (effect[2] == "pyhf" and reaches_zero(*effect[:2])):
                    rates.append(NormSys(name, *effect))
                else:
                    formulas.append(translator.text(graph.Rates([theta], [effect])))
        elif name := translator.parameter(ref):
            factors.append(name)
        elif (value := number_in(text := translator.text(ref))) is not None:
            number *= value
        else:
            formulas.append(text)
    return replace(
        sample,
        factors=(*sample.factors, *factors),
        formulas=(*sample.formulas, *formulas),
        rates=(*sample.rates, *rates),
    ), number


def finest_steps(translator: Translator, function: Ref) -> graph.Steps | None:
    """Of the histograms that a function is made of, the one with the most bins."""
    found, seen, waiting = [], set[Named](), [function]
    while waiting:
        if isinstance(node := translator.node(waiting.pop()), graph.Steps):
            found.append(node)
        elif isinstance(node, graph.Morph):
            waiting.append(node.nominal)
        elif isinstance(node, graph.Sum | graph.Product):
            fresh = [r for r in node[0] if not (isinstance(r, Named) and r in seen)]
            seen.update(ref for ref in fresh if isinstance(ref, Named))
            waiting += (ref for ref in fresh if translator.uses(ref).observables)
    return max(found, key=lambda steps: len(steps.values), default=None)


def sample_names(translator: Translator, terms: Sequence[Ref], channel: str) -> list[str]:
    names = []
    for k, term in enumerate(terms):
        named = [term] if isinstance(term, Named) else [*graph.references(term)]
        own = [ref.name for ref in named if translator.uses(ref).observables] or [
            ref.name for ref in named
        ]
        names.append(own[0] if own else f"sample_{k + 1}")
    return distinct(names, channel)


def distinct(names: Sequence[str], channel: str) -> list[str]:
    """Without what HistFactory and Combine add to the names that their user gave."""
    own = re.escape(channel)
    pattern = re.compile(
        rf"(?:L_x_)?(.+?)_{own}_(?:shapes|overallSyst).*|shape(?:Sig|Bkg)_(?:{own}_(.+)_morph|(.+)_{own}(?:_rebinPdf|Pdf)?)"
        rf"|n_exp(?:_final)?_bin{own}_proc_(.+)"
    )
    names = [
        next(filter(None, match.groups())) if (match := pattern.fullmatch(name)) else name
        for name in names
    ]
    counts = Counter(names)
    return [f"{name}_{k + 1}" if counts[name] > 1 else name for k, name in enumerate(names)]
