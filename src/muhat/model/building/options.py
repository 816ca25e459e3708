"""The parameters that a user's start values, bounds and constraints describe."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from numbers import Real
from typing import Any, NamedTuple, TypedDict

import numpy as np

from muhat.core.errors import InputError, located, require_choice
from muhat.core.fits import Effort
from muhat.core.parameters import Definitions, Gaussian, Parameter, Parameters, validate_parameter
from muhat.model.building.settings import Bounds, bounded
from muhat.model.building.uncertainties import measured, split_covariance
from muhat.model.description import Correlation, Description, OtherChannel
from muhat.model.model import Model

MAX_PARAMETERS = 2000
DEFAULT_CHANNEL = "data"


class Options(TypedDict, total=False):
    """What unbinned, least-squares and custom models accept.

    bounds: {name: (lower, upper)}, with None for no bound. They are physical, and are kept.
    fixed: names, or {name: value}.
    constraints: {name: (value, error)}, or (value, error, "gamma" or "uniform"); or
        {(name, name, ...): (values, covariance)}.
    functions: {name: formula}, which other formulas may use like parameters.
    poi: the parameter or parameters of interest.
    """

    bounds: Mapping[str, Bounds] | None
    fixed: Collection[str] | Mapping[str, float] | None
    constraints: Mapping[Any, Sequence[Any]] | None
    functions: Mapping[str, str] | None
    poi: str | Sequence[str] | None


class Setup(NamedTuple):
    parameters: Parameters
    pois: tuple[str, ...]
    correlations: tuple[Correlation, ...]
    functions: Mapping[str, str]

    def model(
        self,
        channels: Sequence[OtherChannel],
        definitions: Definitions | None = None,
        notes: Sequence[str] = (),
    ) -> Model:
        return Model(
            Description(
                (), definitions or self.parameters.definitions, self.pois, self.correlations,
                warnings=tuple(notes), functions=self.functions, other_channels=tuple(channels),
            )
        )  # fmt: skip

    def started_at(self, model: Model) -> "Setup":
        """With the start values moved to where another model's descent ends."""
        start, effort = self.parameters.start, Effort(1e-3, -1.0, 0)
        ends = model.descend(start[None], model.data[None], model.region(), effort).points[0]
        moved = (
            p._replace(start=x) for p, x in zip(self.parameters.flat, ends.tolist(), strict=True)
        )
        return self._replace(parameters=Parameters(dict(zip(self.parameters, moved, strict=True))))


def stated_values(start: Mapping[str, float] | None, options: Options) -> dict[str, float]:
    """The value that the user gives for each parameter, in `start`, `fixed` or `constraints`."""
    for option in options:
        require_choice("option", option, Options.__annotations__)
    if not isinstance(start, Mapping | None):
        raise InputError("start maps each parameter's name to its value, as in {'a': 1.0}.")
    fixed, values = options.get("fixed"), dict(start or {})
    for name, parameter in _constraints(options)[0].items():
        values.setdefault(name, parameter.start)
    values |= fixed if isinstance(fixed, Mapping) else {}
    for name, value in values.items():
        if not isinstance(name, str) or not isinstance(value, Real):
            raise InputError(f"The value of {name!r} must be one number, not {value!r}.")
    return {name: float(value) for name, value in values.items()}


def setup(
    defaults: Mapping[str, Parameter],
    stated: Mapping[str, float],
    options: Options,
    discrete: Collection[str] = (),
) -> Setup:
    """`defaults` lists every parameter, with the start and bounds that hold unless stated."""
    if not 0 < len(defaults) <= MAX_PARAMETERS:
        raise InputError(f"A model needs from 1 to {MAX_PARAMETERS:,} parameters.")
    bounds, fixed, pois = (
        options.get("bounds") or {},
        options.get("fixed") or (),
        options.get("poi"),
    )
    fixed, pois = ([v] if isinstance(v, str) else list(v or ()) for v in (fixed, pois))
    constraints, correlations = _constraints(options)
    for name in (*stated, *bounds, *fixed, *pois):
        require_choice("parameter", name, defaults)
    definitions = {}
    for name, parameter in defaults.items():
        with located(f"parameter {name!r}"):
            if name in fixed and name not in stated:
                raise InputError("It is fixed, so it needs a value.")
            if known := constraints.get(name):
                lower, upper = max(known.lower, parameter.lower), min(known.upper, parameter.upper)
                parameter = known._replace(lower=lower, upper=upper)
            parameter = bounded(parameter, bounds.get(name, parameter[1:3]))
            parameter = parameter._replace(
                start=stated.get(name, parameter.start), fixed=name in fixed
            )
            validate_parameter(parameter)
        definitions[name] = parameter
    free = [name for name in definitions if name not in fixed and name not in discrete]
    pois = pois or ([name for name in free if name not in constraints] or free)[:1]
    return Setup(
        Parameters(definitions),
        tuple(pois),
        tuple(correlations),
        dict(options.get("functions") or {}),
    )


def own_setup(start: Mapping[str, float] | None, options: Options) -> Setup:
    """For a user's function, whose parameters are those that are given a value."""
    stated = stated_values(start, options)
    return setup({name: Parameter(value) for name, value in stated.items()}, stated, options)


def _constraints(options: Options) -> tuple[dict[str, Parameter], list[Correlation]]:
    found: dict[str, Parameter] = {}
    correlations = []
    for key, entry in (options.get("constraints") or {}).items():
        names = [key] if isinstance(key, str) else list(key)
        with located(f"constraint on {key!r}"):
            if repeated := [name for name, n in Counter(names).items() if n > 1 or name in found]:
                raise InputError(f"{repeated[0]!r} is constrained twice.")
            if not isinstance(entry, Sequence) or len(entry) not in (2, 2 + isinstance(key, str)):
                raise InputError(f"Expected (value, error), not {entry!r}.")
            if isinstance(key, str):
                if not all(isinstance(v, Real) and math.isfinite(v) for v in entry[:2]):
                    raise InputError(f"Expected two finite numbers, not {entry!r}.")
                found[key] = measured(float(entry[0]), float(entry[1]), (*entry, "gaussian")[2])
                continue
            errors, correlation = split_covariance(entry[1], len(names))
            require_covariance(correlation)
            if np.shape(entry[0]) != errors.shape:
                raise InputError(f"It needs {len(names)} values.")
            for name, value, error in zip(names, entry[0], errors.tolist(), strict=True):
                found[name] = Parameter(float(value), constraint=Gaussian(float(value), error))
            correlations.append(Correlation(tuple(names), correlation))
    return found, correlations


def require_covariance(correlation: Any) -> Any:
    """The lower Cholesky factor of a correlation matrix."""
    if np.abs(correlation - correlation.T).max() > 1e-6:
        raise InputError("The covariance matrix is not symmetric.")
    with suppress(np.linalg.LinAlgError):
        if (factor := np.linalg.cholesky(correlation)).diagonal().min() > 1e-7:
            return factor
    raise InputError("The covariance matrix is not positive definite.")
