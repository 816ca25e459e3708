"""HS3's histfactory_dist, as the nodes of a HistFactory workspace.

Where the standard leaves a choice, this follows ROOT, which writes most such files: a histosys
holds whole templates, and a shapesys holds relative errors.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice, unknown
from muhat.formats.roofit import graph
from muhat.formats.roofit.catalogue import CLASSES
from muhat.formats.roofit.graph import Named, Ref, Variable

if TYPE_CHECKING:
    from muhat.formats.hs3.objects import Fields

_CODES = {"lin": 0, "log": 1, "parabolic": 2, "poly6": 4}  # of PiecewiseInterpolation
_FAMILIES = ("gauss", "gaussian", "poisson", "lognormal", "const", "none")
_PER_BIN = ("staterror", "shapesys", "shapefactor")


def histfactory_channel(m: "Fields") -> graph.Joint:
    channel = _Channel(m)
    samples = []
    for number, fields in enumerate(m.raw["samples"], start=1):
        with located(f"sample {(name := str(fields.get('name', f'sample_{number}')))!r}"):
            samples.append(_named(name, channel.sample(fields)))
    return graph.Joint([graph.Density(graph.Sum(samples), True), *channel.constraints])


def _named(name: str, node: Any) -> Named:
    return Named(name, "sample", lambda: node)


class _Channel:
    def __init__(self, m: "Fields") -> None:
        self.document, self.name = m.document, str(m.raw["name"]).removeprefix("model_")
        axes = self.document.axes(m.raw["axes"], len(m.raw["samples"][0]["data"]["contents"]))
        self.xs, self.edges = self.document.ref([*axes]), [axis.edges for axis in axes.values()]
        self.per_volume = self.steps(1 / graph.volumes(self.edges))
        self.constraints: list[Ref] = []
        pooled = [
            s["data"]
            for s in m.raw["samples"]
            if any(own["type"] == "staterror" for own in s.get("modifiers", ()))
        ]
        totals = sum(self.bins(data["contents"]) for data in pooled)
        errors = np.sqrt(sum(self.bins(data["errors"]) ** 2 for data in pooled if "errors" in data))
        self.statistical = np.where(totals > 0, errors / np.where(totals > 0, totals, 1), 0.0)

    def steps(self, values: Any) -> graph.Steps:
        return graph.Steps(self.xs, self.edges, values)

    def bins(self, values: Any) -> Floats:
        found = np.array(values, dtype=float).ravel()
        if len(found) != len(self.per_volume.values):
            raise InputError(f"It has {len(found)} values for {len(self.per_volume.values)} bins.")
        return found

    def sample(self, fields: Mapping[str, Any]) -> graph.Product:
        nominal, factors, morphs = (
            self.steps(self.bins(fields["data"]["contents"])),
            [],
            list[tuple[Any, ...]](),
        )
        for modifier in fields.get("modifiers", ()):
            kind = modifier["type"]
            with located(f"{kind} {modifier.get('name', modifier.get('parameter', ''))!r}"):
                if kind == "histosys":
                    sides = (
                        self.steps(self.bins(modifier["data"][side]["contents"]))
                        for side in ("lo", "hi")
                    )
                    morphs.append((self.alpha(modifier), *sides, _code(modifier)))
                else:
                    factors.append(self.factor(kind, modifier))
        thetas, downs, ups, codes = ([morph[k] for morph in morphs] for k in range(4))
        template = graph.Morph(nominal, thetas, downs, ups, codes, True) if morphs else nominal
        return graph.Product([template, self.per_volume, *factors])

    def factor(self, kind: str, modifier: Mapping[str, Any]) -> Ref:
        if kind == "normfactor":
            theta = self.document.variable(
                modifier.get("parameter") or modifier["name"], Variable(1.0, -3.0, 5.0)
            )
            self.constrain(theta, modifier, None, 1.0, 1.0)
            return theta
        if kind in ("normsys", "overallsys"):
            low, high, code = (
                float(modifier["data"]["lo"]),
                float(modifier["data"]["hi"]),
                _code(modifier),
            )
            if modifier.get("interpolation") == "poly6":  # the standard's is straight beyond ±1
                return graph.Morph(1.0, [self.alpha(modifier)], [low], [high], [code], True)
            members = {
                "_paramList": [self.alpha(modifier)],
                "_nominal": 1.0,
                "_low": [low],
                "_high": [high],
            }
            return CLASSES["RooStats::HistFactory::FlexibleInterpVar"](
                members | {"_interpCode": [code]}
            )
        if kind in _PER_BIN:
            return self.gammas(kind, modifier)
        if kind == "custom":
            return self.document.ref(modifier["name"])
        raise unknown(
            "type of modifier", kind, ("normfactor", "normsys", "histosys", *_PER_BIN, "custom")
        )

    def alpha(self, modifier: Mapping[str, Any]) -> Named:
        name = modifier.get("parameter") or f"alpha_{modifier['name']}"
        theta = self.document.variable(name, Variable(0.0, -5.0, 5.0))
        self.document.variable(f"nom_{name}", Variable(0.0, -10.0, 10.0, True))
        self.constrain(theta, modifier, "Gauss", 0.0, 1.0)
        return theta

    def gammas(self, kind: str, modifier: Mapping[str, Any]) -> graph.Steps:
        size = len(self.per_volume.values)
        stem = (
            f"stat_{self.name}"
            if kind == "staterror"
            else modifier.get("name", modifier.get("parameter"))
        )
        names = modifier.get("parameters") or [f"gamma_{stem}_bin_{b}" for b in range(size)]
        if len(names) != size:
            raise InputError(f"It has {len(names)} parameters for {size} bins.")
        if kind == "shapefactor":
            widths, family = np.ones(size), None
        elif kind == "staterror":
            widths, family = self.statistical, "Poisson"
        else:
            widths, family = (
                self.bins(modifier.get("data", {}).get("vals", np.ones(size))),
                "Poisson",
            )
        found = []
        for b, (name, width) in enumerate(zip(names, widths.tolist(), strict=True)):
            upper = 1 + 5 * width if family else 1000.0
            theta = self.document.variable(name, Variable(1.0, 0.0, upper, not width > 0))
            own = (
                {**modifier, "constraint": modifier["constraints"][b]}
                if isinstance(modifier.get("constraints"), list)
                else modifier
            )
            if width > 0 or own is not modifier:
                self.constrain(theta, own, family, 1.0, width)
            elif isinstance(theta.node, Variable):  # a bin without an error has no freedom
                theta = _named(name, theta.node._replace(constant=True))
            found.append(theta)
        return self.steps(found)

    def constrain(
        self,
        theta: Named,
        modifier: Mapping[str, Any],
        usual: str | None,
        centre: float,
        width: float,
    ) -> None:
        """By a distribution that the modifier names, or by one of a family."""
        keys = ("constraint_name", "constraint", "constraint_type", "constraints")
        if (given := next((modifier[key] for key in keys if key in modifier), usual)) is None:
            return
        if given in self.document.objects:
            self.constraints.append(self.document.ref(given))
            return
        require_choice("constraint", family := str(given).lower(), _FAMILIES)
        if family == "poisson" and centre:
            node: Any = graph.Counting(width**-2, graph.Product([theta, width**-2]), False)
        elif family.startswith("gauss"):
            node = graph.Curve("gaussian", theta, {"mean": centre, "sigma": width})
        elif family in ("const", "none"):
            return
        else:
            raise InputError(f"A {given} constraint is not supported here. Name a distribution.")
        self.constraints.append(
            self.document.implied.setdefault(theta.name, _named(f"{theta.name}Constraint", node))
        )


def _code(modifier: Mapping[str, Any]) -> int:
    given = modifier.get("interpolation", 4)
    if isinstance(given, int):
        return given
    require_choice("interpolation", given, _CODES)
    return _CODES[given]
