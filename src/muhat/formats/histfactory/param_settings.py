"""<ParamSetting>: start values, constants and auxiliary data, under the names that ROOT gives."""

import math
from xml.etree.ElementTree import Element

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.parameters import Gaussian, Parameter, Poisson, components
from muhat.formats.histfactory.elements import names, place, quantity
from muhat.formats.histfactory.measurement import LUMI, MAX_GAMMA_COUNT, Measurement

# The constants that ROOT derives from a ConstraintTerm's RelativeUncertainty.
_DERIVED = {"theta": "Gamma", "tau": "LogNormal", "kappa": "LogNormal"}


def apply_settings(element: Element, measurement: Measurement) -> None:
    """Apply those of a <Measurement>, once all parameters are known."""
    for setting in element.iter("ParamSetting"):
        constant = setting.get("Const", "False")
        if constant not in ("True", "False", "false"):
            measurement.warnings.append(
                f'{place(setting)}: As in ROOT, Const="{constant}" fixes nothing. Write "True".'
            )
        with located(place(setting)):
            value = quantity(setting, "Val") if "Val" in setting.attrib else None
            for name in names(setting):
                _set(measurement, name, value, constant == "True")


def _set(measurement: Measurement, name: str, value: float | None, constant: bool) -> None:
    own = LUMI if name == "nominalLumi" else name.removeprefix("nom_")
    prefix, _, systematic = name.partition("_")
    if found := _find(measurement, name):
        parameter = _at(measurement, *found)
        if value is not None:
            _require_within(name, value, parameter.file_range or parameter[1:3])
            parameter = parameter._replace(start=value)
        _put(measurement, *found, parameter._replace(fixed=parameter.fixed or constant))
    elif (
        name != f"nom_{LUMI}"
        and (found := _find(measurement, own))
        and isinstance(
            term := (parameter := _at(measurement, *found)).constraint, Gaussian | Poisson
        )
    ):
        if value is not None:  # auxiliary data are constant anyway
            _require_within(name, value, _auxiliary_range(own, term, measurement.lumi))
            _put(measurement, *found, parameter._replace(constraint=term._replace(observed=value)))
    elif prefix in _DERIVED and _DERIVED[prefix] in measurement.terms(systematic):
        if value is not None:
            raise InputError(f"{name!r} cannot be set. Change the RelativeUncertainty instead.")
    else:
        measurement.warnings.append(
            f"ParamSetting names {name!r}, which ROOT's model does not have, so it is ignored."
            + _hint(measurement, name)
        )


def _find(measurement: Measurement, name: str) -> tuple[str, int] | None:
    """The definition and the component. ROOT names a bin by its index along each axis."""
    if measurement.shapes.get(name) == ():
        return name, 0
    stem, _, suffix = name.rpartition("_bin_")
    shape, indices = measurement.shapes.get(stem, ()), suffix.split("_")
    if len(indices) != len(shape) or any(
        index not in map(str, range(size)) for index, size in zip(indices, shape, strict=True)
    ):
        return None
    return stem, int(np.ravel_multi_index(list(map(int, indices)), shape, order="F"))


def _at(measurement: Measurement, name: str, index: int) -> Parameter:
    return components(measurement.definitions[name])[index]


def _put(measurement: Measurement, name: str, index: int, parameter: Parameter) -> None:
    if isinstance(known := measurement.definitions[name], list):
        known[index] = parameter
    else:
        measurement.definitions[name] = parameter


def _auxiliary_range(name: str, term: Gaussian | Poisson, lumi: float) -> tuple[float, float]:
    if isinstance(term, Poisson):
        return 0, MAX_GAMMA_COUNT if name.startswith("beta_") else math.inf
    if name == LUMI:
        return 0, lumi + 10 * term.sigma
    return -10 if name.startswith("alpha_") else 0, 10


def _require_within(name: str, value: float, limits: tuple[float, float]) -> None:
    """ROOT 6.40 refuses such a value too. Older versions move it to the end of the range."""
    if not limits[0] <= value <= limits[1]:
        raise InputError(
            f"Val={value:g} lies outside ROOT's range for {name!r}, [{limits[0]:g}, {limits[1]:g}]."
        )


def _hint(measurement: Measurement, name: str) -> str:
    if name.split() != [name]:
        return " Separate names with spaces, not with tabs or line breaks alone."
    stem = name.rpartition("_bin_")[0] or name
    if shape := measurement.shapes.get(stem):
        return f" Name single bins, from {stem}_bin{'_0' * len(shape)} on."
    return ""
