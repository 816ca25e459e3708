"""Parameters and their constraints, by name and as one flat vector."""

import math
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError, unknown


class Gaussian(NamedTuple):
    """N(observed | θ, sigma). `sigma_above` is the width for θ > observed, where it differs."""

    observed: float = 0.0
    sigma: float = 1.0
    sigma_above: float | None = None


class Poisson(NamedTuple):
    """Pois(observed | rate·θ). As a Bayesian prior it is multiplied by θ^prior_power."""

    observed: float
    rate: float
    prior_power: float = 0.0


class Uniform(NamedTuple):
    """Flat between the bounds. It adds no term but, unlike no constraint, is a proper prior."""


Constraint = Gaussian | Poisson | Uniform | None


class Parameter(NamedTuple):
    """One number. A per-bin parameter is a list of these under one name.

    `lower` and `upper` hold in every method. `file_range` is the range that the file's own tool
    would keep in their place; see `lifted`.
    """

    start: float
    lower: float = -math.inf
    upper: float = math.inf
    constraint: Constraint = None
    fixed: bool = False
    file_range: tuple[float, float] | None = None
    guessed: bool = False  # the start value comes from the data, and so predicts nothing
    # Those of a discrete choice: what each of its values 0, 1, ... adds to −ln L.
    penalties: tuple[float, ...] = ()


def lifted(parameter: Parameter, lower: float = -math.inf, upper: float = math.inf) -> Parameter:
    """The parameter with these bounds in place of a range that its format adds unasked.

    Loading with `literal=True` puts that range back, except on a signal strength.
    """
    file_range = parameter.file_range or (parameter.lower, parameter.upper)
    return parameter._replace(lower=lower, upper=upper, file_range=file_range)


Definitions = Mapping[str, Parameter | list[Parameter]]
Values = Mapping[str, ArrayLike]


def components(definition: Parameter | list[Parameter]) -> list[Parameter]:
    return [definition] if isinstance(definition, Parameter) else definition


class Parameters:
    """A model's parameters in the order of its flat vector.

    A name means all its components, and a label such as "stat_SR[2]" means one.
    """

    def __init__(self, definitions: Definitions) -> None:
        self.definitions = definitions
        self.flat: list[Parameter] = []
        self.labels: list[str] = []
        self.slices: dict[str, slice] = {}
        for name, definition in definitions.items():
            parts = components(definition)
            self.slices[name] = slice(len(self.flat), len(self.flat) + len(parts))
            self.flat += parts
            scalar = isinstance(definition, Parameter)
            self.labels += [name] if scalar else [f"{name}[{i}]" for i in range(len(parts))]
        self.start = np.array([part.start for part in self.flat], dtype=float)
        self.lower = np.array([part.lower for part in self.flat], dtype=float)
        self.upper = np.array([part.upper for part in self.flat], dtype=float)
        self.fixed = np.array([part.fixed for part in self.flat], dtype=bool)
        self.fixed |= self.lower == self.upper  # a range of one point is a constant
        # A descent holds a discrete choice. The fit around it tries each of its values.
        discrete = [p for p, part in enumerate(self.flat) if part.penalties]
        self.choices = tuple(p for p in discrete if not self.fixed[p])
        self.fixed[discrete] = True
        for array in (self.start, self.lower, self.upper, self.fixed):
            array.flags.writeable = False

    def __len__(self) -> int:
        return len(self.flat)

    def __iter__(self) -> Iterator[str]:
        return iter(self.slices)

    def __repr__(self) -> str:
        return f"Parameters({', '.join(self.slices)})"

    @property
    def guessed(self) -> Flags:
        return np.array([part.guessed for part in self.flat], dtype=bool)

    @cached_property
    def _by_label(self) -> dict[str, int]:
        return {label: i for i, label in enumerate(self.labels)}

    def where(self, name: str) -> slice:
        """The part of the flat vector that a name or label covers."""
        if name in self.slices:
            return self.slices[name]
        if name in self._by_label:
            return slice(self._by_label[name], self._by_label[name] + 1)
        raise unknown("parameter", name, self.slices)

    def index(self, name: str) -> int:
        """The position of a single number."""
        where = self.where(name)
        if (size := where.stop - where.start) != 1:
            raise InputError(f"Parameter {name!r} has {size} components. Name one: '{name}[0]'.")
        return int(where.start)

    def vector(self, values: Values | None = None) -> Floats:
        """The flat vector with these values, and start values elsewhere."""
        x = self.start.copy()
        for name, value in (values or {}).items():
            where = self.where(name)
            try:
                x[where] = np.asarray(value, dtype=float)
            except (TypeError, ValueError):
                size = where.stop - where.start
                raise InputError(f"{name!r} takes {size} number(s), not {value!r}.") from None
            if not np.isfinite(x[where]).all():
                raise InputError(f"The value of {name!r} must be finite, not {value!r}.")
            if (count := len(self.flat[where.start].penalties)) and x[where.start] not in range(
                count
            ):
                raise InputError(f"{name!r} is a choice from 0 to {count - 1}, not {value!r}.")
        return x

    def regrouped(self, flat: list[Parameter]) -> Definitions:
        """Other parameters under the same names."""
        return {
            name: flat[where] if isinstance(self.definitions[name], list) else flat[where.start]
            for name, where in self.slices.items()
        }

    @cached_property
    def file_ranges(self) -> Floats:
        """The lower and the upper ends; infinite where no bound was lifted."""
        ends = [part.file_range or (-math.inf, math.inf) for part in self.flat]
        return np.array(ends, dtype=float).reshape(-1, 2).T

    def beyond_file_range(self, index: int, value: float, subject: str) -> list[str]:
        """A note if the file's own tool would have stopped short of `value`."""
        lower, upper = self.file_ranges[:, index]
        if not (value < lower or value > upper):
            return []
        side, end, bound = ("above", "upper", upper) if value > upper else ("below", "lower", lower)
        return [f"{subject} lies {side} the model's {end} bound of {bound:g}, which was lifted."]

    def named(self, x: Floats) -> "ByName":
        return ByName(self, x)

    @cached_property
    def _nominal_and_widths(self) -> Floats:
        return np.array([_nominal_and_widths(part) for part in self.flat]).reshape(-1, 3).T

    @property
    def widths(self) -> Floats:
        """Each constraint's standard deviation; NaN for a parameter without one."""
        return self._nominal_and_widths[1]

    def pulls(self, x: Floats) -> Floats:
        """(θ − nominal) / the constraint's width; NaN for a parameter without a constraint."""
        nominal, below, above = self._nominal_and_widths
        return (x - nominal) / np.where(x > nominal, above, below)


def _nominal_and_widths(parameter: Parameter) -> tuple[float, float, float]:
    match parameter.constraint:
        case Gaussian(observed, sigma, above):
            return observed, sigma, above or sigma
        case Poisson(observed, rate):
            width = math.sqrt(observed or 1.0) / rate
            return observed / rate, width, width
    return math.nan, math.nan, math.nan


class ByName(Mapping[str, Any]):
    """A read-only flat vector seen by name: a float, or an array for a per-bin parameter."""

    def __init__(self, parameters: Parameters, vector: Floats) -> None:
        self._parameters = parameters
        self.vector = np.array(vector)
        self.vector.flags.writeable = False

    def __getitem__(self, name: str) -> Any:
        try:
            values = self.vector[self._parameters.where(name)]
        except InputError as error:
            raise KeyError(str(error)) from None
        per_bin = isinstance(self._parameters.definitions.get(name), list)
        return values if per_bin else float(values[0])

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters.slices)

    def __repr__(self) -> str:
        return repr(dict(self))


def validate_parameter(parameter: Parameter) -> None:
    start, lower, upper, constraint, fixed = parameter[:5]
    if not math.isfinite(start):
        raise InputError(f"The start value must be finite, not {start}.")
    if not lower <= upper:
        raise InputError(f"The bounds [{lower}, {upper}] are not in order.")
    if not fixed and not lower <= start <= upper:
        raise InputError(f"The start value {start} is outside the bounds [{lower}, {upper}].")
    count = len(parameter.penalties)
    if count and (
        start not in range(count) or constraint or not np.isfinite(parameter.penalties).all()
    ):
        raise InputError(
            f"A discrete choice is a whole number from 0 to {count - 1}, with finite penalties "
            "and no constraint."
        )
    match constraint:
        case Gaussian(observed, sigma, above):
            widths = (sigma, sigma if above is None else above)
            if not (math.isfinite(observed) and all(1e-100 < width < 1e100 for width in widths)):
                raise InputError(f"{constraint} needs a finite centre and a positive width.")
        case Poisson(observed, rate):
            if not (0 <= observed < math.inf and 0 < rate < math.inf):
                raise InputError(f"{constraint} needs a count of 0 or more and a positive rate.")
        case Uniform():
            if not math.isfinite(upper - lower):
                raise InputError("A uniform constraint needs finite bounds.")
