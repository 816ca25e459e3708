"""A channel of templates in HS3: as a histfactory_dist, or else as a Poisson for each bin."""

import math
from collections.abc import Mapping

import numpy as np

from muhat.core.formula import chained, quoted
from muhat.core.parameters import Parameters
from muhat.formats.hs3.output import Entry, Output
from muhat.model.description import Channel, NormSys, Sample


class Templates:
    """`constraints` has the distribution of each parameter that has one to itself.

    `linked` gathers those that a modifier names, and that are thus part of a channel.
    """

    def __init__(self, out: Output, parameters: Parameters, constraints: Mapping[str, str]) -> None:
        self.out, self.parameters, self.constraints = out, parameters, constraints
        self.linked: set[str] = set()

    def channel(self, channel: Channel) -> tuple[str, Entry]:
        """The name of its distribution, and its data."""
        is_plain = not channel.pools and channel.floor is None
        if is_plain and all(map(self._is_histfactory, channel.samples)):
            return self._histfactory(channel)
        return self._poissons(channel)

    def _is_histfactory(self, sample: Sample) -> bool:
        """There, a morphed template is floored at zero in every bin."""
        floors = sample.floors()
        floored = floors is not None and not floors.any() if sample.shapes else floors is None
        plain = all(
            (s.scheme, s.scale, s.smooth) in (("pyhf", 1, 1), ("combine", 1, 1))
            and s.parameter in self.constraints
            for s in sample.shapes
        ) and len({s.parameter for s in sample.shapes}) == len(sample.shapes)
        special = sample.logarithmic or sample.renormalised or sample.bin_formulas
        return floored and plain and not special

    def _bin_factors(self, sample: Sample) -> list[list[str]]:
        """The labels of the parameters on each bin."""
        found: list[list[str]] = [[] for _ in sample.nominal]
        for name, bins, first in sample.bin_factors:
            labels = self.parameters.labels[self.parameters.slices[name]][first:]
            for b, label in zip(bins or range(len(found)), labels, strict=False):
                found[b].append(label)
        return found

    def _histfactory(self, channel: Channel) -> tuple[str, Entry]:
        out, edges = self.out, channel.edges
        if edges is None or not np.isfinite(edges).all():
            edges = np.arange(len(channel.observed) + 1.0)
        axes = [out.observable(f"obs_x:{channel.name}", edges[0], edges[-1], edges)]
        samples = [
            {
                "name": out.fresh(sample.name) if not sample.name.isidentifier() else sample.name,
                "data": {"contents": sample.nominal.tolist()},
                "modifiers": self._modifiers(sample, f"{channel.name}_{sample.name}"),
            }
            for sample in channel.samples
        ]
        name = out.distribution(
            f"model_{channel.name}", "histfactory_dist", axes=axes, samples=samples
        )
        counts = channel.observed.tolist()
        return name, {"type": "binned", "axes": axes, "contents": counts}

    def _modifier(self, kind: str, parameter: str, low: object, high: object) -> Entry:
        self.linked.add(constraint := self.constraints[parameter])
        name, data = self.out.name(parameter), {"lo": low, "hi": high}
        return {
            "name": name,
            "type": kind,
            "parameter": name,
            "constraint_name": constraint,
            "data": data,
        }

    def _modifiers(self, sample: Sample, stem: str) -> list[Entry]:
        out, others = self.out, list[NormSys]()
        found: list[Entry] = [
            {"name": name, "type": "normfactor", "parameter": name}
            for name in map(out.name, sample.factors)
        ]
        for rate in sample.rates:
            if rate.scheme == "pyhf" and rate.parameter in self.constraints and min(rate[1:3]) > 0:
                found.append(self._modifier("normsys", *rate[:3]))
            else:
                others.append(rate)
        if factors := [*(f"({text})" for text in sample.formulas), *out.formulas.rates(others)]:
            scale = out.operand(f"{stem}_scale", out.formulas.chained("*", ["1", *factors]))
            found.append({"name": scale, "type": "custom"})
        for shape in sample.shapes:
            sides = ({"contents": side.tolist()} for side in (shape.down, shape.up))
            found.append(self._modifier("histosys", shape.parameter, *sides))
        by_bin = self._bin_factors(sample)
        for k in range(max(map(len, by_bin))):
            names = [out.name(own[k]) if own[k:] else out.constant("one", 1) for own in by_bin]
            found.append(
                {"name": out.fresh(f"{stem}_bins"), "type": "shapefactor", "parameters": names}
            )
        return found

    def _poissons(self, channel: Channel) -> tuple[str, Entry]:
        out, formulas, scales = self.out, self.out.formulas, {}
        terms: list[list[str]] = [[] for _ in channel.observed]
        for sample in channel.samples:
            stem = f"{channel.name}_{sample.name}"
            scale = formulas.define(f"{stem}_scale", formulas.chained("*", formulas.scale(sample)))
            scales[sample.name] = scale, sample.errors
            columns = formulas.template(sample, stem), self._bin_factors(sample)
            for b, (content, labels) in enumerate(zip(*columns, strict=True)):
                own = [f"({text})" for text in sample.bin_formulas[b : b + 1]]
                if content != "0.0":
                    terms[b].append("*".join([scale, content, *map(quoted, labels), *own]))
        for parameter, b, names in channel.pools:
            squares = [
                f"pow({scale}*{float(errors[b])!r}, 2)"
                for scale, errors in map(scales.__getitem__, names)
                if errors is not None
            ]
            terms[b].append(f"{quoted(parameter)}*sqrt({chained('+', squares)})")
        axes, factors = [], []
        for b, own in enumerate(terms):
            mean, stem = formulas.chained("+", own), f"{channel.name}_bin{b}"
            mean = mean if channel.floor is None else f"max({mean}, {channel.floor!r})"
            axes.append(out.observable(f"n:{stem}", 0, math.inf))
            fields = {"x": axes[-1]["name"], "mean": out.operand(f"{stem}_mean", mean)}
            factors.append(out.distribution(stem, "poisson_dist", **fields, integer=False))
        name = out.distribution(channel.name, "product_dist", factors=factors)
        entries = [channel.observed.tolist()]
        return name, {"type": "unbinned", "axes": axes, "entries": entries}
