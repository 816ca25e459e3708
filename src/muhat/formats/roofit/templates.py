"""Products of HistFactory's functions, and histograms with yields, as samples of templates."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import chained
from muhat.formats.interpolation import reaches_zero
from muhat.formats.roofit import graph
from muhat.formats.roofit.functions import Translator, number_in
from muhat.formats.roofit.graph import Named, Ref
from muhat.model.description import BinFactor, HistoSys, NormSys, Sample, Scheme

_SCHEMES: dict[int, Scheme] = {0: "linear", 4: "pyhf"}  # by interpolation code


class Grid:
    """A channel's observables and bins."""

    def __init__(self, translator: Translator, names: Sequence[str], edges: Sequence[Floats]) -> None:
        self.translator, self.names, self.edges = translator, names, edges
        self.volumes = graph.volumes(edges)
        translator.tally.add("bins", len(self.volumes))

    @staticmethod
    def of(translator: Translator, steps: graph.Steps) -> "Grid | None":
        names = [name for name in map(translator.observable, steps.xs) if name]
        return Grid(translator, names, steps.edges) if len(set(names)) == len(steps.xs) else None

    def holds(self, pdf: Ref) -> bool:
        """Whether it is a histogram with these bins."""
        node = self.translator.node(pdf)
        return isinstance(node, graph.Histogram) and self.translator.is_on(node.steps, self.names, self.edges)

    def histogram_factors(self, histogram: graph.Histogram, events: Sequence[Ref]) -> list[Ref]:
        """Those of its yield in each bin. A yield that is the sum of its bins cancels."""
        translator, (steps, normalised, _) = self.translator, histogram
        if isinstance(steps.values, np.ndarray):
            if not (total := steps.values.sum()) > 0:
                raise InputError("Its histogram is empty.")
            return [steps._replace(values=steps.values / total), *events]
        factors, bins = list(translator.factors(events)), sorted(map(translator.text, steps.values))
        for k, node in enumerate(map(translator.node, factors)):
            if not normalised and isinstance(node, graph.Sum) and sorted(map(translator.text, node.terms)) == bins:
                return [steps, *factors[:k], *factors[k + 1 :]]
        return [steps, *factors] + [graph.formula("1/s", s=graph.Sum(steps.values))] * (not normalised)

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
        if not (isinstance(morph, graph.Morph) and morph.codes and set(morph.codes) <= _SCHEMES.keys()):
            return None
        translator, parameters = self.translator, [*map(self.translator.parameter, morph.parameters)]
        refs = morph.nominal, *morph.downs, *morph.ups
        nominal, *sides = (translator.in_bins(ref, self.names, self.edges) for ref in refs)
        if None in parameters or not all(isinstance(side, np.ndarray) for side in (nominal, *sides)):
            return None
        columns = parameters, sides[: len(morph.downs)], sides[len(morph.downs) :], map(_SCHEMES.get, morph.codes)
        shapes = tuple(HistoSys(*row) for row in zip(*columns, strict=True))  # type: ignore[arg-type]
        return Sample(name, np.asarray(nominal), shapes=shapes, floor=0.0 if morph.positive else None)


def with_scalars(translator: Translator, sample: Sample, refs: Iterable[Ref]) -> tuple[Sample, float]:
    """With these functions of parameters as factors, but for the product of those that are numbers."""
    number, factors, formulas, rates = 1.0, [], [], []
    for ref in translator.factors(refs):
        if isinstance(node := translator.node(ref), graph.Rates):
            for theta, effect in zip(node.parameters, node.effects, strict=True):
                name = translator.parameter(theta)
                if name and not (effect[2] == "pyhf" and reaches_zero(*effect[:2])):
                    rates.append(NormSys(name, *effect))  # type: ignore[arg-type]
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
    """Without what HistFactory adds to the names that its user gave."""
    names = []
    for k, term in enumerate(terms):
        named = [term] if isinstance(term, Named) else [*graph.references(term)]
        own = [ref.name for ref in named if translator.uses(ref).observables] or [ref.name for ref in named]
        pattern = rf"(?:L_x_)?(.+?)_{re.escape(channel)}_(?:shapes|overallSyst).*"
        names.append(re.sub(pattern, r"\1", own[0]) if own else f"sample_{k + 1}")
    return distinct(names)


def distinct(names: Sequence[str]) -> list[str]:
    repeated = len(set(names)) < len(names)
    return [f"{name}_{k + 1}" if repeated and names.count(name) > 1 else name for k, name in enumerate(names)]
