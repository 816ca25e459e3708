"""Read a pyhf workspace."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, unknown
from muhat.core.parameters import Gaussian, Parameter, Poisson, lifted
from muhat.formats.patches import apply_patch
from muhat.formats.pyhf_schema import checked_workspace
from muhat.model.building.settings import bounded
from muhat.model.conventions import without_scan_range
from muhat.model.description import BinFactor, Channel, Description, HistoSys, NormSys, Sample
from muhat.model.size import Tally
from muhat.model.validate import require_bins, require_distinct

_PER_BIN = ("shapefactor", "shapesys", "staterror")
# What pyhf assumes where the measurement gives no bounds.
FACTOR = lifted(Parameter(1.0, 0.0, 10.0), lower=0.0)
GAMMA = lifted(Parameter(1.0, 1e-10, 10.0), lower=1e-10)
UNIT_GAUSSIAN = lifted(Parameter(0.0, -5.0, 5.0, Gaussian()))
# In the order of the parameters, with the overrides that each type takes besides the common ones.
_TYPES = {
    "histosys": {"auxdata"},
    "lumi": {"auxdata", "sigmas"},
    "normfactor": set(),
    "normsys": {"auxdata"},
    "shapefactor": set(),
    "shapesys": {"auxdata", "factors"},
    "staterror": {"auxdata", "sigmas"},
}
_COMMON_OVERRIDES = {"name", "inits", "bounds", "fixed"}


class _Modifiers:
    """What the samples have said so far about each parameter."""

    def __init__(self) -> None:
        self.types: dict[str, str] = {}
        self.per_bin: dict[str, list[Parameter]] = defaultdict(list)
        self.tally = Tally()

    def declare(self, name: str, kind: str) -> None:
        known = self.types.setdefault(name, kind)
        if known != kind:
            if {known, kind} != {"normsys", "histosys"}:
                raise InputError(f"The name {name!r} is used for both a {known} and a {kind}.")
            self.types[name] = "histosys"

    def channel(self, channel: Any, observed: Floats) -> Channel:
        self.tally.add("bins", len(observed))
        staterrors: dict[str, list[tuple[Floats, Floats]]] = defaultdict(list)
        samples = []
        for sample in channel["samples"]:
            with located(f"sample {sample['name']!r}"):
                require_bins("The nominal yield", sample["data"], len(observed))
                samples.append(self._sample(sample, staterrors))
        for name, carriers in staterrors.items():
            nominal, errors = np.array(carriers).swapaxes(0, 1)
            self.per_bin[name] += _staterror(np.abs(nominal.sum(axis=0)), np.hypot.reduce(errors))
        return Channel(channel["name"], observed, tuple(samples))

    def _sample(self, sample: Any, staterrors: dict[str, list[tuple[Floats, Floats]]]) -> Sample:
        nominal, modifiers = sample["data"], sample["modifiers"]
        keys = [(modifier["name"], modifier["type"]) for modifier in modifiers]
        if len(set(keys)) < len(keys):
            name, kind = Counter(keys).most_common(1)[0][0]
            raise InputError(f"The {kind} {name!r} is listed more than once.")
        factors, rates, shapes, bin_factors, variances = [], [], [], [], []
        for (name, kind), modifier in zip(keys, modifiers, strict=True):
            if self.types.get(name) != kind:
                self.declare(name, kind)
            data = modifier.get("data")
            if kind == "histosys":
                shapes.append(HistoSys(name, data["lo_data"], data["hi_data"]))
            elif kind == "normsys":
                rates.append(NormSys(name, data["lo"], data["hi"]))
            elif kind not in _PER_BIN:
                factors.append(name)
            elif kind == "shapefactor":
                bin_factors.append(self._shapefactor(name, len(nominal)))
            else:
                require_bins(f"The {kind} {name!r}", data, len(nominal), signed=False)
                bin_factors.append(BinFactor(name, first=len(self.per_bin[name])))
                variances.append(data**2)
                if kind == "staterror":
                    staterrors[name].append((nominal, data))
                elif self.per_bin[name]:
                    raise InputError(f"The shapesys {name!r} already belongs to another sample.")
                else:
                    self.per_bin[name] = _shapesys(nominal, data)
        errors = np.sqrt(sum(variances)) if variances else None
        return Sample(
            sample["name"], nominal, tuple(factors), (), tuple(rates), tuple(shapes),
            tuple(bin_factors), errors,
        )  # fmt: skip

    def _shapefactor(self, name: str, size: int) -> BinFactor:
        self.tally.add("effects on single bins", size)
        if len(self.per_bin.setdefault(name, [FACTOR] * size)) != size:
            raise InputError(f"The shapefactor {name!r} has another number of bins elsewhere.")
        return BinFactor(name)

    def parameters(self, overrides: dict[str, Any]) -> dict[str, Parameter | list[Parameter]]:
        order = list(_TYPES)
        result: dict[str, Parameter | list[Parameter]] = {}
        for name in sorted(self.types, key=lambda name: (order.index(self.types[name]), name)):
            kind = self.types[name]
            parts = self.per_bin[name] if kind in _PER_BIN else [_SCALARS[kind]]
            if name in overrides or kind == "lumi":
                with located(f"parameter {name!r}"):
                    parts = _overridden(parts, kind, overrides.get(name, {}))
            result[name] = parts if kind in _PER_BIN else parts[0]
        return result


_SCALARS = {
    "histosys": UNIT_GAUSSIAN,
    "normsys": UNIT_GAUSSIAN,
    "normfactor": FACTOR,
    "lumi": FACTOR._replace(constraint=Gaussian(1.0, 1.0)),
}


def _staterror(nominal: Floats, error: Floats) -> list[Parameter]:
    return [
        GAMMA._replace(constraint=Gaussian(1.0, e / n if n and e else 1.0), fixed=not (n and e))
        for n, e in zip(nominal.tolist(), np.abs(error).tolist(), strict=True)
    ]


def _shapesys(nominal: Floats, error: Floats) -> list[Parameter]:
    counts = [
        (n / e) ** 2 if n and e else 0.0
        for n, e in zip(nominal.tolist(), error.tolist(), strict=True)
    ]
    return [GAMMA._replace(constraint=Poisson(c or 1.0, c or 1.0), fixed=not c) for c in counts]


def _overridden(parts: list[Parameter], kind: str, override: dict[str, Any]) -> list[Parameter]:
    if extra := sorted(override.keys() - _COMMON_OVERRIDES - _TYPES[kind]):
        raise InputError(f"A {kind} does not take {extra[0]!r}.")
    if kind == "lumi" and (missing := {"auxdata", "sigmas", "inits", "bounds"} - override.keys()):
        raise InputError(f"The measurement must give its {', '.join(sorted(missing))}.")
    for key, values in override.items():
        if isinstance(values, list) and len(values) != len(parts):
            raise InputError(f"{key!r} has {len(values)} item(s) for {len(parts)} component(s).")
    fields = {"auxdata": "observed", "sigmas": "sigma", "factors": "rate"}
    result = []
    for i, part in enumerate(parts):
        if changes := {field: override[key][i] for key, field in fields.items() if key in override}:
            part = part._replace(constraint=part.constraint._replace(**changes))  # type: ignore[union-attr]
        if "bounds" in override:
            part = bounded(part._replace(fixed=False), override["bounds"][i])
        start = override["inits"][i] if "inits" in override else part.start
        result.append(part._replace(start=start, fixed=override.get("fixed", parts[i].fixed)))
    return result


def _by_name(kind: str, items: list[Any]) -> dict[str, Any]:
    require_distinct(kind, (item["name"] for item in items))
    return {item["name"]: item for item in items}


def describe_workspace(
    document: Any,
    measurement: str | None = None,
    warnings: tuple[str, ...] = (),
    known: Mapping[int, Any] | None = None,
) -> Description:
    workspace = checked_workspace(document, known)
    measurements = _by_name("measurement", workspace["measurements"])
    if measurement is not None and measurement not in measurements:
        raise unknown("measurement", measurement, measurements)
    configuration = measurements[measurement or next(iter(measurements))]["config"]
    observations = _by_name("observation", workspace["observations"])
    modifiers, channels = _Modifiers(), {}
    # pyhf numbers the components of a staterror that spans channels in the channels' sorted order.
    for name, channel in sorted(_by_name("channel", workspace["channels"]).items()):
        with located(f"channel {name!r}"):
            if name not in observations:
                raise InputError("It has no observation.")
            channels[name] = modifiers.channel(channel, observations[name]["data"])
    parameters = modifiers.parameters(_by_name("parameter", configuration["parameters"]))
    poi = configuration["poi"]
    if poi and poi not in parameters:
        absent = f"The parameter of interest {poi!r} acts on no sample. Is a signal patch missing?"
        poi, warnings = "", (*warnings, absent)
    in_file_order = tuple(channels[channel["name"]] for channel in workspace["channels"])
    pois = (poi,) if poi else ()
    return without_scan_range(Description(in_file_order, parameters, pois, warnings=warnings))


class Background:
    """A workspace that is checked once, and then described under many patches."""

    def __init__(self, document: Any) -> None:
        self._document = document
        self._known: dict[int, Any] = {}
        # A patch may mend a fault; any other is reported with the patched workspace.
        with suppress(InputError):
            checked = checked_workspace(document)["channels"]
            for raw, channel in zip(document["channels"], checked, strict=True):
                self._known |= dict(zip(map(id, raw["samples"]), channel["samples"], strict=True))

    def __reduce__(self) -> tuple[Any, ...]:
        return Background, (self._document,)

    def describe(
        self, operations: Any, measurement: str | None, warnings: tuple[str, ...]
    ) -> Description:
        """A patch copies whatever it changes, so a sample that keeps its id is unchanged."""
        workspace = apply_patch(self._document, operations)
        return describe_workspace(workspace, measurement, warnings, self._known)
