"""Build a model from histograms: channels first, then what acts on their samples."""

import dataclasses
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import names_in
from muhat.model import conventions
from muhat.model.building import uncertainties
from muhat.model.building.channel_templates import (
    ChannelTemplates,
    as_matrix,
    bin_covariance,
    bin_errors,
)
from muhat.model.building.settings import Settings, with_correlation
from muhat.model.building.simulation import STATISTICS, with_statistics
from muhat.model.description import (
    BinFactor,
    Channel,
    Description,
    HistoSys,
    Sample,
    Scheme,
)
from muhat.model.model import Model
from muhat.model.sharing import Definition, share
from muhat.model.size import Tally
from muhat.model.usage import Names, listed, matching, used_names
from muhat.model.validate import require_bins, require_distinct

Place = tuple[str, str]  # a channel and a sample


class Builder:
    """Collects a model step by step; `build` returns it.

    A template is a list or array, a UHI histogram, a `Template`, or {mass: template}, which is
    morphed to `mass`. Labelled bins are matched by label, and named axes by name. `samples` and
    `channels` take a name, a glob or a list of them. Effects with the same name share one
    parameter.
    """

    def __init__(self, *, poi: Names = "mu", mass: float | None = None) -> None:
        self._pois = tuple(dict.fromkeys(listed(poi)))
        if not self._pois:
            raise InputError("Name at least one parameter of interest.")
        self._mass = mass
        self._channels: dict[str, Channel] = {}
        self._samples: dict[str, dict[str, Sample]] = {}
        self._effects: dict[Place, dict[str, dict]] = defaultdict(lambda: defaultdict(dict))
        self._templates: dict[str, ChannelTemplates] = {}
        self._statistics: dict[str, str] = {}
        self._parameters: dict[str, Definition] = {}
        self._settings: dict[str, Settings] = {}
        self._correlations: list[tuple[list[str], Any, bool]] = []
        self._groups: dict[str, list[str]] = {}
        self._functions: dict[str, str] = {}
        self._selected = False
        self._tally = Tally()

    def channel(
        self,
        name: str,
        *,
        observed: Any,
        samples: Mapping[str, Any],
        edges: Any = None,
        statistics: str = "gaussian",
    ) -> None:
        """Add a signal or control region. Templates with errors get simulation `statistics`."""
        with located(f"channel {name!r}"):
            if self._selected:
                raise InputError("Add all channels before factors and uncertainties.")
            require_distinct("channel", [name] * (1 + (name in self._channels)))
            require_choice("statistics option", statistics, STATISTICS)
            if not (isinstance(samples, Mapping) and all(isinstance(s, str) for s in samples)):
                raise InputError("samples must be a dictionary of templates by name.")
            templates, members = ChannelTemplates(observed, samples, edges, self._mass), {}
            for sample, source in templates.samples.items():
                values, errors, _ = templates.template(
                    f"sample {sample!r}", source, with_errors=statistics != "none"
                )
                members[sample] = Sample(sample, values, errors=errors)
            self._tally.add("bins", templates.observed.size)
        self._channels[name] = templates.channel(name)
        self._samples[name], self._templates[name] = members, templates
        self._statistics[name] = statistics

    def factor(
        self, name: str, *, samples: Names, channels: Names = "*", per_bin: bool = False
    ) -> None:
        """Multiply samples by a free parameter, or by one for each bin, shared by the channels."""
        with located(f"factor {name!r}"):
            free = uncertainties.FREE_FACTOR
            places = self.select(samples=samples, channels=channels)
            sizes = {self._sample(place).nominal.size for place in places}
            if not per_bin:
                self._attach(places, name, free, factors=name)
            elif len(sizes) == 1:
                self._attach(places, name, [free] * sizes.pop(), bin_factors=BinFactor(name))
            else:
                raise InputError("Its channels must have the same number of bins.")

    def formula(
        self, formula: str | Sequence[str], *, samples: Names, channels: Names = "*"
    ) -> None:
        """Multiply samples by a formula, or by a list of one for each bin.

        Its names are parameters, which `parameter` declares, or those of a `function`.
        """
        places = self.select(samples=samples, channels=channels)
        if isinstance(formula, str):
            names_in(formula)
            self._attach(places, formula, None, formulas=formula)
            return
        formulas = tuple(text if isinstance(text, str) else repr(float(text)) for text in formula)
        for channel, sample in places:
            if (size := self._sample((channel, sample)).nominal.size) != len(formulas):
                raise InputError(
                    f"Channel {channel!r} has {size} bins, but there are {len(formulas)} formulas."
                )
        self._attach(places, ", ".join(formulas), None, bin_formulas=formulas)

    def function(self, name: str, formula: str) -> None:
        """Name a formula. However many others use it, it is computed once."""
        require_distinct("function", [name] * (1 + (name in self._functions)))
        with located(f"function {name!r}"):
            names_in(formula)
        self._functions[name] = formula

    def rate(
        self,
        name: str,
        *,
        error: float | None = None,
        down: float | None = None,
        up: float | None = None,
        samples: Names = "*",
        channels: Names = "*",
        constraint: str = "lognormal",
        scheme: Scheme | None = None,
    ) -> None:
        """An uncertainty on whole samples: a relative `error`, or the factors at ∓1σ."""
        with located(f"rate {name!r}"):
            parameter, rate = uncertainties.rate_effect(name, error, down, up, constraint, scheme)
            effect = {"factors": name} if rate is None else {"rates": rate}
            self._attach(self.select(samples=samples, channels=channels), name, parameter, **effect)

    def shape(
        self,
        name: str,
        *,
        up: Any,
        down: Any = None,
        samples: Names,
        channels: Names = "*",
        constraint: str = "gaussian",
        scheme: Scheme = "pyhf",
    ) -> None:
        """One sample's templates at ∓1σ, in one channel. Without `down`, `up` is mirrored."""
        with located(f"shape {name!r}"):
            require_choice("constraint", constraint, uncertainties.UNIT_PARAMETERS)
            place, *others = self.select(samples=samples, channels=channels)
            if others:
                raise InputError(
                    f"Templates vary one sample in one channel, not {len(others) + 1}."
                )
            templates, nominal = self._templates[place[0]], self._sample(place).nominal
            high = templates.template(f"{name!r} up", up).values
            low = 2 * nominal - high
            if down is not None:
                low = templates.template(f"{name!r} down", down).values
            effects = uncertainties.shape_effects(HistoSys(name, low, high, scheme), nominal)
            self._attach([place], name, uncertainties.UNIT_PARAMETERS[constraint], **effects)

    def bin_by_bin(
        self,
        name: str,
        *,
        errors: Any = None,
        covariance: Any = None,
        samples: Names,
        channels: Names = "*",
        constraint: str = "gaussian",
    ) -> None:
        """Absolute errors on the samples' sum, or their covariance, channel after channel."""
        with located(f"bin_by_bin {name!r}"):
            if (errors is None) == (covariance is None):
                raise InputError("Give either errors or a covariance.")
            if name in self._parameters:
                raise InputError("The name is in use. Each set of per-bin errors needs its own.")
            places = self.select(samples=samples, channels=channels)
            sums: dict[str, Any] = {}
            for place in places:
                sums[place[0]] = sums.get(place[0], 0) + self._sample(place).nominal
            totals = np.concatenate(list(sums.values()))
            binnings = [self._templates[channel].binning for channel in sums]
            if covariance is not None:
                require_choice("constraint with a covariance", constraint, ["gaussian"])
                covariance = bin_covariance(covariance, binnings)
                errors, matrix = uncertainties.split_covariance(covariance, totals.size)
            else:
                errors = bin_errors(errors, binnings)
            require_bins("The error", errors, totals.size, signed=False)
            if (empty := np.flatnonzero((totals == 0) & (errors > 0))).size:
                raise InputError(
                    f"Bin {empty[0]} has an error but no yield to scale. Use a control region."
                )
            parameter = uncertainties.bin_parameters(totals, errors, constraint)
            starts = np.cumsum([0, *map(len, sums.values())]).tolist()
            first = dict(zip(sums, starts, strict=False))
            for place in places:
                factor = BinFactor(name, None, first[place[0]])
                self._attach([place], name, parameter, bin_factors=factor)
            if covariance is not None:
                self.correlate(name, correlation=matrix)

    def parameter(
        self,
        name: str,
        *,
        start: float | None = None,
        bounds: tuple[float | None, float | None] | None = None,
        fixed: bool = False,
        error: float | None = None,
        constraint: str | None = None,
    ) -> None:
        """Declare a formula's parameter, or adjust any other. `error` constrains it to `start`."""
        require_distinct("parameter", [name] * (1 + (name in self._settings)))
        self._settings[name] = Settings(start, bounds, fixed, error, constraint)

    def correlate(self, names: Names, *, covariance: Any = None, correlation: Any = None) -> None:
        """Correlate Gaussian constraints. A covariance also constrains free parameters."""
        if (covariance is None) == (correlation is None):
            raise InputError("Give either a covariance or a correlation matrix.")
        matrix = as_matrix(correlation if covariance is None else covariance, listed(names))
        self._correlations.append((listed(names), matrix, covariance is not None))

    def group(self, name: str, parameters: Names) -> None:
        """Label parameters, to fix or drop them together."""
        self._groups.setdefault(name, []).extend(listed(parameters))

    def select(self, *, samples: Names = "*", channels: Names = "*") -> list[Place]:
        """The (channel, sample) pairs that these names pick."""
        picked = matching("channel", channels, self._channels)
        known = dict.fromkeys(sample for channel in picked for sample in self._samples[channel])
        wanted = set(matching("sample", samples, known))
        if not wanted:
            raise InputError("No sample is selected.")
        self._selected = True
        return [(c, sample) for c in picked for sample in self._samples[c] if sample in wanted]

    def build(self, *, literal: bool = False) -> Model:
        """With `literal`, morphed samples may turn negative, and unit Gaussians stop at ±7."""
        parameters, channels, tally = dict(self._parameters), [], Tally()
        for name, channel in self._channels.items():
            samples = tuple(self._finished((name, sample)) for sample in self._samples[name])
            channel = dataclasses.replace(channel, samples=samples)
            channel, added = with_statistics(
                channel, self._statistics[name], self._pois, self._functions, tally
            )
            require_distinct("parameter", [*added, *(new for new in added if new in parameters)])
            channels.append(channel)
            parameters |= added
        acting = used_names(channels, self._functions)
        known = acting.union(*(names for names, _, _ in self._correlations))
        for name, settings in self._settings.items():
            with located(f"parameter {name!r}"):
                if name not in known:
                    raise InputError("No factor, formula or uncertainty uses it.")
                parameters[name] = settings.applied(parameters.get(name))
        if missing := sorted(acting - parameters.keys() - self._functions.keys()):
            raise InputError(f"A formula uses {missing[0]!r}. Declare it as a parameter.")
        if channels and (idle := [poi for poi in self._pois if poi not in acting]):
            raise InputError(f"No factor or formula uses the parameter of interest {idle[0]!r}.")
        correlations = [with_correlation(parameters, *entry) for entry in self._correlations]
        groups = {
            name: tuple(matching("parameter", members, parameters))
            for name, members in self._groups.items()
        }
        warnings = tuple(
            f"channel {name!r}: {warning}"
            for name, templates in self._templates.items()
            for warning in dict.fromkeys(templates.warnings)
        )
        built = Description(
            tuple(channels),
            parameters,
            self._pois,
            tuple(correlations),
            groups,
            warnings,
            {n: f for n, f in self._functions.items() if n in acting},
        )
        return Model(conventions.literal(built) if literal else built)

    def _sample(self, place: Place) -> Sample:
        return self._samples[place[0]][place[1]]

    def _attach(
        self, places: list[Place], name: str, parameter: Definition | None, **effects: Any
    ) -> None:
        """Add each effect to the samples' field of that name. A refusal changes nothing."""
        for channel, sample in places:
            if any(name in self._effects[channel, sample][field] for field in effects):
                raise InputError(f"{name!r:.80} already acts on {sample!r} in channel {channel!r}.")
        if "bin_factors" in effects:
            bins = sum(self._sample(place).nominal.size for place in places)
            self._tally.add("effects on single bins", bins)
        else:
            self._tally.add("effects on samples", len(places))
        if parameter is not None:
            share(self._parameters, name, parameter)
        for place in places:
            for field, effect in effects.items():
                self._effects[place][field][name] = effect

    def _finished(self, place: Place) -> Sample:
        fields: Any = {field: tuple(by.values()) for field, by in self._effects[place].items()}
        lists = fields.get("bin_formulas", ())
        products = (f"({')*('.join(own)})" for own in zip(*lists, strict=True))
        fields["bin_formulas"] = lists[0] if len(lists) == 1 else tuple(products)
        return dataclasses.replace(self._sample(place), **fields)
