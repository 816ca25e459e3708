"""What a user states about a parameter in the builder, on top of what its effects imply."""

import math
from typing import NamedTuple

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, located, require_choice
from muhat.core.parameters import Gaussian, Parameter, Uniform, components
from muhat.model.building.uncertainties import measured, split_covariance
from muhat.model.description import Correlation
from muhat.model.sharing import Definition

Bounds = tuple[float | None, float | None]


def bounded(parameter: Parameter, bounds: Bounds) -> Parameter:
    """None stands for no bound. A free parameter's start value moves inside."""
    if len(bounds) != 2:
        raise InputError(f"Bounds are a lower and an upper limit, not {bounds}.")
    lower = -math.inf if bounds[0] is None else float(bounds[0])
    upper = math.inf if bounds[1] is None else float(bounds[1])
    start = parameter.start if parameter.fixed else min(max(parameter.start, lower), upper)
    return parameter._replace(start=start, lower=lower, upper=upper, file_range=None)


class Settings(NamedTuple):
    start: float | None
    bounds: Bounds | None
    fixed: bool
    error: float | None
    constraint: str | None

    def applied(self, definition: Definition | None) -> Definition:
        if isinstance(definition, list):
            return [self._applied(part) for part in definition]
        if definition is None and self.start is None:
            raise InputError("It needs a start value.")
        return self._applied(Parameter(0.0) if definition is None else definition)

    def _applied(self, parameter: Parameter) -> Parameter:
        start = parameter.start if self.start is None else float(self.start)
        if (self.error, self.constraint) != (None, None) and parameter.constraint is not None:
            raise InputError("Its uncertainty already gives it a constraint.")
        if self.error is not None:
            known = measured(start, self.error, self.constraint or "gaussian")
            parameter = known._replace(lower=max(known.lower, parameter.lower))
        elif self.constraint == "uniform":
            parameter = parameter._replace(constraint=Uniform())
        elif self.constraint is not None:
            raise InputError(f"The constraint {self.constraint!r} needs an error.")
        parameter = parameter._replace(fixed=self.fixed or parameter.fixed)
        if self.bounds is not None:
            parameter = bounded(parameter, self.bounds)
        return parameter if self.start is None else parameter._replace(start=start)


def with_correlation(
    parameters: dict[str, Definition], names: list[str], matrix: Floats, is_covariance: bool
) -> Correlation:
    """The correlation of `names`. A covariance first constrains the free ones in `parameters`."""
    if not is_covariance:
        return Correlation(tuple(names), matrix)
    with located(f"covariance of {', '.join(names[:4])}"):
        for name in names:
            require_choice("parameter", name, parameters)
        size = sum(len(components(parameters[name])) for name in names)
        errors, correlation = split_covariance(matrix, size)
        widths = iter(errors.tolist())
        for name in names:
            parts = [_with_width(name, part, next(widths)) for part in components(parameters[name])]
            parameters[name] = parts if isinstance(parameters[name], list) else parts[0]
    return Correlation(tuple(names), correlation)


def _with_width(name: str, parameter: Parameter, width: float) -> Parameter:
    own = parameter.constraint
    if own is None:
        return parameter._replace(constraint=Gaussian(parameter.start, width))
    if isinstance(own, Gaussian) and not math.isclose(own.sigma, width, rel_tol=1e-3):
        raise InputError(
            f"It gives {name!r} a width of {width:g}, but its constraint has {own.sigma:g}. "
            "Give the correlation matrix instead."
        )
    return parameter
