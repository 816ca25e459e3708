"""Read the likelihood of an HS3 document."""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located, require_choice, unknown
from muhat.core.parameters import Parameter
from muhat.formats.hs3.objects import TYPES, Fields, axes_of, binned, bound_of
from muhat.formats.roofit import graph
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.functions import Translator
from muhat.formats.roofit.graph import Named, Ref, Variable
from muhat.formats.roofit.likelihood import Likelihood, described
from muhat.formats.roofit.reader import chosen
from muhat.formats.tokens import is_number
from muhat.model.description import Description

Entry = Mapping[str, Any]
_RANGE = ("min", "max", "nbins", "edges")
# Analyses with these words in their names are for cross-checks.
_SIDE_ANALYSES = ("asimov", "bonly", "expected")


@contextmanager
def _well_formed() -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except KeyError as error:
        raise InputError(f"It needs the key {error.args[0]!r:.60}.") from None
    except (TypeError, ValueError, AttributeError, LookupError, ArithmeticError, RecursionError):
        raise InputError(
            "A value in it is of the wrong kind, or a list of the wrong length."
        ) from None


def describe_hs3(
    document: Entry,
    measurement: str | None = None,
    distribution: str | None = None,
    data: str | None = None,
) -> Description:
    """`measurement` names an analysis or a likelihood. Without those, `distribution` and `data`
    say what to fit, if that is in doubt.
    """
    with _well_formed():
        description = described(Document(document).likelihood(measurement, distribution, data))
        parameters = dict(description.parameters)
        # The standard has no discrete choices, so muhat keeps its own beside it.
        for name, values in (
            (document.get("misc") or {}).get("muhat", {}).get("penalties", {}).items()
        ):
            if isinstance(own := parameters.get(name), Parameter) and own.penalties:
                pairs = zip(own.penalties, map(float, values), strict=True)
                parameters[name] = own._replace(penalties=tuple(value for _, value in pairs))
    return replace(description, parameters=parameters)


def _by_name(document: Entry, *sections: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for section in sections:
        with located(section), _well_formed():
            for entry in document.get(section) or ():
                if found.setdefault(str(entry["name"]), entry) != entry:
                    raise InputError(f"The name {entry['name']!r} is used twice.")
    return found


class Document:
    def __init__(self, document: Entry) -> None:
        self.objects = _by_name(document, "distributions", "functions")
        sections = ("data", "likelihoods", "analyses", "domains", "parameter_points")
        self._data, self._likelihoods, self._analyses, self._domains, self._points = (
            _by_name(document, s) for s in sections
        )
        misc = document.get("misc") or {}
        self._root, self.choices = (
            misc.get("ROOT_internal", {}),
            misc.get("muhat", {}).get("choices", {}),
        )
        self._distributions = [entry["name"] for entry in document.get("distributions", ())]
        self._variables: dict[str, dict[str, Any]] = {}
        self._named: dict[str, Named] = {}
        self.implied: dict[str, Named] = {}  # the constraints that modifiers imply, by parameter
        self.names = set(self.objects)

    def _learn(self, entries: Sequence[Entry], keys: Sequence[str]) -> None:
        """What comes later counts."""
        for entry in entries:
            self._variables.setdefault(entry["name"], {}).update(
                (key, entry[key]) for key in keys if key in entry
            )
            self.names.add(entry["name"])

    def _learn_range(self, axis: Entry) -> None:
        for key in _RANGE:
            self._variables.get(axis["name"], {}).pop(key, None)
        self._learn([axis], _RANGE)

    def _learn_variables(self, analysis: Entry) -> None:
        """Other domains and points than the default ones and the analysis's are named ranges and
        snapshots. They count only for a variable that those lack.
        """
        own = (
            analysis.get("domains")
            or analysis.get("domain")
            or analysis.get("parameter_domain")
            or []
        )
        for name in (*self._domains, "default_domain", *([own] if isinstance(own, str) else own)):
            if name != "default_domain":
                require_choice("domain", name, self._domains)
            for axis in self._domains.get(name, {}).get("axes") or ():
                self._learn_range(axis)
        if start := analysis.get("init"):
            require_choice("parameter point", start, self._points)
        for name in (*reversed(self._points), "default_values", start):
            for entry in self._points.get(name or "", {}).get("parameters") or ():
                self._learn([{"const": False} | dict(entry)], ("value", "const"))
                self._variables[entry["name"]] = {
                    k: entry[k] for k in ("min", "max") if k in entry
                } | self._variables[entry["name"]]
        for name, attributes in self._root.get("attributes", {}).items():
            if "Constant" in attributes.get("tags", ()) and name in self._variables:
                self._variables[name].setdefault("const", True)

    def axes(self, axes: Sequence[Entry], size: int = 0) -> dict[str, Variable]:
        """Those of a histogram, which also declare their variables. A bare one has `size` bins."""
        for axis in axes:
            if (
                size
                and not self._variables.get(axis["name"], axis).keys() & _RANGE
                and len(axes) == 1
            ):
                axis = {"name": axis["name"], "min": 0, "max": size, "nbins": size}
            if axis.keys() & _RANGE or axis["name"] not in self._variables:
                self._learn_range(axis)
        return axes_of(
            [self._variables.get(axis["name"], {}) | {"name": axis["name"]} for axis in axes]
        )

    def variable(self, name: str, default: Variable) -> Named:
        """A parameter that a modifier declares, unless the document does."""
        if name not in self.objects and name not in self._named:
            usual = {"value": default.value, "const": default.constant}
            ranged = {"min", "max"} & self._variables.get(name, {}).keys()
            usual |= {} if ranged else {"min": default.lower, "max": default.upper}
            self._variables[name] = usual | self._variables.get(name, {})
            self.names.add(name)
        named: Named = self.ref(name)
        return named

    def ref(self, value: Any) -> Ref:
        if isinstance(value, list):
            return [*map(self.ref, value)]
        if not isinstance(value, str) or (value not in self.names and is_number(value)):
            return float(value)
        if value not in self._named:
            kind = str(self.objects[value].get("type")) if value in self.objects else "variable"
            self._named[value] = Named(value, kind, partial(self._node, value, kind))
        return self._named[value]

    def _node(self, name: str, kind: str) -> Any:
        with _well_formed():
            if name in self.objects:
                if (entry := TYPES.get(kind.lower())) is None:
                    raise InputError(
                        "This type is not supported. A generic_dist or generic_function may do."
                    )
                return entry(Fields(self, self.objects[name]))
            if name not in self._variables:
                raise InputError("No function, domain or parameter point defines it.")
            fields = self._variables[name]
            (variable,) = axes_of([fields | {"name": name}]).values()
            low, high = bound_of(fields, "min"), bound_of(fields, "max")
            middle = (low + high) / 2 if math.isfinite(high - low) else min(max(1.0, low), high)
            return variable._replace(
                value=float(fields.get("value", middle)), constant=bool(fields.get("const"))
            )

    def likelihood(
        self, measurement: str | None, distribution: str | None, data: str | None
    ) -> Likelihood:
        analyses = {name: {"likelihood": name} for name in self._likelihoods}
        analysis = (
            self._analysis(self._analyses or analyses, measurement, data)
            if not distribution
            else {}
        )
        self._learn_variables(analysis)
        if analysis:
            require_choice("likelihood", analysis["likelihood"], self._likelihoods)
            own = self._likelihoods[analysis["likelihood"]]
            if len(own["distributions"]) != len(own["data"]):
                raise InputError(
                    f"The likelihood {own['name']!r} needs data for each distribution."
                )
            pairs = list(zip(own["distributions"], own["data"], strict=True))
        else:
            own, pairs = {}, self._pairs(distribution, data)
        terms, auxiliary = [], dict[str, float]()
        constraints = self.ref(
            [*own.get("aux_distributions", ()), *analysis.get("aux_likelihood_terms", ())]
        )
        for name, observed in pairs:
            require_choice("distribution", name, self._distributions)
            with located(f"data {observed!r:.60}"), _well_formed():
                dataset = self._dataset(observed, self.objects[name])
            if self._is_constraint(name, dataset):
                auxiliary |= {own: float(dataset.column(own)[0]) for own in dataset.variables}
                constraints.append(self.ref(name))
            else:
                terms.append((self._label(name), self.ref(name), dataset))
        for name in self._distributions:  # modifiers declare parameters, which formulas may use
            if self.objects[name].get("type") == "histfactory_dist" and name in dict(pairs):
                _ = self.ref(name).node
        pois = analysis.get("parameters_of_interest") or analysis.get("parameter_of_interest") or []
        for domain in self._domains.values():
            if domain["name"].endswith("_global_observables") and domain["name"] in analysis.get(
                "domains", ()
            ):
                auxiliary = {
                    axis["name"]: self._start(axis["name"]) for axis in domain.get("axes") or ()
                } | auxiliary
        pois = [pois] if isinstance(pois, str) else pois
        warnings = [
            f"The parameter of interest {name!r} is not defined."
            for name in pois
            if name not in self.names
        ]
        strengths = [self.ref(name) for name in pois if name in self.names]
        return Likelihood(terms, strengths, constraints, auxiliary, warnings=warnings)

    def _start(self, name: str) -> float:
        return float(self.ref(name).node.value)

    def _analysis(self, analyses: Mapping[str, Entry], name: str | None, data: str | None) -> Entry:
        if not analyses and name is None:
            return {}
        names = list(analyses)
        if data is not None:
            sets = {own: self._likelihoods[analyses[own]["likelihood"]]["data"] for own in names}
            names = [
                own
                for own in names
                if any(d == data or str(d).startswith(f"{data}_") for d in sets[own])
            ]
            if not names:
                raise unknown("analysis of the data", data, self._data)
        main = [own for own in names if not any(word in own.lower() for word in _SIDE_ANALYSES)]
        return analyses[
            chosen("analysis", name, names if name else main or names, (), "measurement")
        ]

    def _pairs(self, distribution: str | None, data: str | None) -> list[tuple[str, str]]:
        """ROOT stores a simultaneous pdf and its data by category."""
        combined, datasets = (
            self._root.get("combined_distributions", {}),
            self._root.get("combined_datasets", {}),
        )
        if combined and (distribution is None or distribution in combined):
            distribution = chosen(
                "distribution", distribution, combined, ("model_s",), "distribution"
            )
            data = chosen("data set", data, datasets, ("obsData", "data_obs"), "data")
            parts = zip(
                combined[distribution]["distributions"],
                combined[distribution]["labels"],
                strict=True,
            )
            return [(name, f"{data}_{label}") for name, label in parts]
        values = [v for entry in self.objects.values() for key, v in entry.items() if key != "name"]
        words = (word for v in values for word in (v if isinstance(v, list) else [v]))
        used = {word for word in words if isinstance(word, str)}
        names = (
            self._distributions
            if distribution
            else [n for n in self._distributions if n not in used]
        )
        return [
            (
                chosen("distribution", distribution, names, ("model_s",), "distribution"),
                chosen("data set", data, self._data, (), "data"),
            )
        ]

    def _label(self, name: str) -> str:
        for combined in self._root.get("combined_distributions", {}).values():
            if name in combined["distributions"]:
                return str(combined["labels"][combined["distributions"].index(name)])
        return (
            name.removeprefix("model_")
            if self.objects[name].get("type") == "histfactory_dist"
            else name
        )

    def _dataset(self, observed: Any, distribution: Entry) -> Data:
        """A bare number is an observation of the distribution's x."""
        if isinstance(observed, str):
            require_choice("data set", observed, self._data)
        fields = (
            self._data[observed]
            if isinstance(observed, str)
            else {"type": "point", "value": observed}
        )
        require_choice("type of data", fields["type"], ("point", "unbinned", "binned"))
        axes = fields.get("axes") or distribution.get("axes") or [{"name": distribution["x"]}]
        # The data's ranges are those over which densities are normalised.
        variables = self.axes(axes, len(fields.get("contents", ())))
        if fields["type"] == "binned":
            return binned(variables, fields["contents"])
        entries = np.array(
            [fields["value"]] if fields["type"] == "point" else fields["entries"], dtype=float
        )
        weights = np.array(fields["weights"], dtype=float) if "weights" in fields else None
        columns = entries.reshape(len(entries), len(variables)).T
        if not np.isfinite(columns).all() or (
            weights is not None and weights.shape != (len(entries),)
        ):
            raise InputError("It needs finite entries, and a weight for each if it has any.")
        return Data(variables, dict(zip(variables, columns, strict=True)), weights)

    def _is_constraint(self, name: str, data: Data) -> bool:
        """Whether it is one measurement of a plain parameter, with a known Gaussian error."""
        node = self.ref(name).node
        if not (
            isinstance(node, graph.Curve)
            and node.kind == "gaussian"
            and data.counts.tolist() == [1]
        ):
            return False
        translator = Translator(data.variables)
        is_plain = translator.parameter(node.arguments["mean"]) and translator.observable(node.x)
        return (
            bool(is_plain)
            and translator.uses(node.arguments["sigma"]).parameters < 2
            and len(self._distributions) > 1
        )
