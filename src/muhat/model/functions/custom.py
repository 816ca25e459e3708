"""A user's own −ln L."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Self, Unpack

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.expression import gradient as slopes_of
from muhat.core.fits import Cells
from muhat.core.formula import names_in, quoted
from muhat.core.parameters import Parameters
from muhat.kernels.parametric import sums
from muhat.model.building.arrays import finite_numbers, named_columns
from muhat.model.building.options import DEFAULT_CHANNEL, Options, own_setup
from muhat.model.channel import CompiledChannel, Evaluation, Variant, padded_rows, undefined
from muhat.model.formulas import integers
from muhat.model.functions.bridge import ChannelBridge
from muhat.model.functions.calling import Named
from muhat.model.functions.differences import (
    NOISY,
    Differences,
    cross_derivatives,
    hessian_from_gradients,
    made_positive,
)
from muhat.model.functions.written import WrittenChannel, require_declared
from muhat.model.model import Model
from muhat.model.parametric.programs import Plan

_UNDEFINED = "At the start values, −ln L is not a finite number."
_NO_ASIMOV = (
    "This needs the expected data, which the custom likelihood does not give. Pass "
    "data= and asimov= to muhat.custom, or use the method bayes or a profile interval. "
    "With draw=, Feldman-Cousins intervals and significances work too."
)
_NO_TOYS = (
    "This needs toys, which the custom likelihood cannot draw. Pass data= and draw= to "
    "muhat.custom, or use an asymptotic or a Bayesian method."
)


@dataclass(frozen=True, eq=False)
class CustomChannel(WrittenChannel):
    """The function is −ln L. A formula is summed over the rows of its `columns`."""

    data: Floats | None = None
    gradient: Named | None = None
    draw: Named | None = None
    asimov: Named | None = None
    columns: Mapping[str, Floats] = field(default_factory=dict)

    @property
    def identity(self) -> object:
        return self.columns

    def variables(self) -> tuple[str, ...]:
        return tuple(self.columns)

    def with_observed(self, data: Any) -> tuple[Self, list[str]]:
        if self.data is not None:
            return replace(
                self, data=finite_numbers("data", np.ravel(data)).reshape(np.shape(data))
            ), []
        if not self.columns:
            raise InputError("It has no data to replace.")
        return replace(self, columns=named_columns(data, list(self.columns))), []

    def compiled(self, inputs: Parameters) -> CompiledChannel:
        return (
            SummedFormula(self, inputs) if isinstance(self.function, str) else Custom(self, inputs)
        )


class SummedFormula(CompiledChannel):
    """Its table is no data set: nothing says how other rows would arise."""

    is_written, resolution = True, 1e-9

    def __init__(self, description: CustomChannel, inputs: Parameters) -> None:
        super().__init__(description, inputs, np.zeros(0))
        self.description, formula = description, description.node()
        derivatives = {(leaf.detail, -1): slope for leaf, slope in slopes_of(formula).items()}
        for (k, _), slope in [*derivatives.items()]:
            derivatives |= {(k, leaf.detail): second for leaf, second in slopes_of(slope).items()}
        self._entries = integers(derivatives, 2)
        self._plan = Plan([formula, *derivatives.values()], description.variables(), len(inputs))
        self._columns = np.concatenate([np.zeros(0), *description.columns.values()])
        if not math.isfinite(self.value(inputs.start, self.data)):
            raise InputError(_UNDEFINED)

    def __repr__(self) -> str:
        return "a custom likelihood"

    def new_variants(self) -> list[Variant]:
        memory, totals = self._plan.new_memory(np.zeros(0)), np.zeros(1 + len(self._entries))
        return [
            Variant(
                sums.rows_nll,
                sums.Rows(memory.stages, self._columns, self._entries, totals),
                memory,
            )
        ]

    def observing(self, data: Floats) -> CustomChannel:
        return self.description

    def hessian(self, x: Floats, data: Floats) -> Floats:
        return self.evaluate(x, data).curvature()

    def constant(self, data: Floats) -> float:
        return 0.0

    def asimov(self, x: Floats) -> Floats:
        raise InferenceError(_NO_ASIMOV)

    def draw(self, points: Floats, generator: np.random.Generator) -> Floats:
        raise InferenceError(_NO_TOYS)


class Custom(CompiledChannel):
    """A data set is its length along the first axis, then its numbers."""

    is_written = calls_python = True

    def __init__(self, description: CustomChannel, inputs: Parameters) -> None:
        assert isinstance(description.function, Named)
        self.description, self._nll, data = description, description.function, description.data
        self._shape = None if data is None else data.shape
        super().__init__(
            description, inputs, np.zeros(0) if data is None else self._packed("data", data)
        )
        self._differences, start = Differences(inputs), inputs.start
        with np.errstate(all="ignore"):
            if not math.isfinite(value := self.value(start, self.data)):
                raise InputError(_UNDEFINED)
            nll = partial(self.value, data=self.data)
            parabolas = self._differences.parabolas(nll, start, value)
            noise = float(self._differences.scatter(lambda x: np.array([nll(x)]), start, 3.0)[0])
            if noise > NOISY * min(max(abs(value), 1.0), 1e5):
                self._differences.noise, self.noisy = noise, True
                parabolas = self._differences.parabolas(nll, start, value)
            self._differences.settle()
            self._check_gradient(parabolas)
        self._steps = (0.1 if self.noisy else 1e-3) * np.abs(parabolas[0])
        self.resolution = min(max(10 * self._differences.noise, 1e-9), 1e-2)

    def new_variants(self) -> list[Variant]:
        return [ChannelBridge(self).variant()]

    def affected_by(self, index: int) -> bool:
        return self._differences.has_effect(index) or super().affected_by(index)

    def observing(self, data: Floats) -> CustomChannel:
        return replace(
            self.description, data=None if self._shape is None else np.array(self._leading(data)[0])
        )

    def __repr__(self) -> str:
        return "a custom likelihood"

    def _check_gradient(self, parabolas: Floats) -> None:
        if self.description.gradient is None:
            return
        given, (step, *_, slope, curvature) = (
            self._gradient(self.inputs.start, self.data),
            parabolas,
        )
        allowed = 0.02 * np.abs(slope) + 10 * np.abs(curvature * step) + 1e-8 / np.abs(step)
        if (wrong := np.abs(given - slope) > allowed).any():
            k = wrong.argmax()
            raise InputError(
                f"At the start values the gradient in {self._nll.names[k]!r} is "
                f"{given[k]:.5g}, but −ln L has the slope {slope[k]:.5g}."
            )

    def _packed(self, what: str, data: Any) -> Floats:
        shape, wanted = np.shape(data), self._shape or ()
        if len(shape) != len(wanted) or shape[1:] != wanted[1:]:
            raise InputError(f"{what} has the shape {shape}, unlike the data's {wanted}.")
        return np.append((*shape, 1)[0], finite_numbers(what, np.ravel(data)))

    def _leading(self, data: Floats) -> tuple[Any, ...]:
        if not self._shape:
            return () if self._shape is None else (data[1],)
        shape = (int(data[0]), *self._shape[1:])
        view = data[1 : 1 + math.prod(shape)].reshape(shape)
        view.flags.writeable = False
        return (view,)

    def value(self, x: Floats, data: Floats) -> float:
        found = self._nll(x, *self._leading(data))
        if not isinstance(found, float) and (found is None or np.size(found) != 1):
            raise InputError("−ln L must return one number: the sum over the data.")
        value = float(found) if isinstance(found, float) else float(np.ravel(found)[0])
        return value if math.isfinite(value) else math.inf

    def _gradient(self, x: Floats, data: Floats) -> Floats:
        assert self.description.gradient is not None
        found = self.description.gradient(x, *self._leading(data))
        if isinstance(found, Mapping) and found.keys() == set(self._nll.names):
            found = [found[name] for name in self._nll.names]
        if isinstance(found, Mapping) or np.size(found) != len(x):
            raise InputError(
                f"The gradient needs a number for each of {', '.join(self._nll.names)}."
            )
        return np.array(found, dtype=float).ravel()

    def evaluate(
        self, x: Floats, data: Floats, softness: float = 0.0, request: int = 0
    ) -> Evaluation:
        if (value := self.value(x, data)) == math.inf:
            return undefined(len(x))
        if self.description.gradient is not None:
            gradient, steps = self._gradient(x, data), np.maximum(self._steps, 1e-10 * np.abs(x))
            slopes = partial(self._gradient, data=data)
            rough = partial(hessian_from_gradients, slopes, x, gradient, steps, self.inputs.upper)
        else:
            nll = partial(self.value, data=data)
            parabolas = self._differences.parabolas(nll, x, value)
            gradient = parabolas[4]
            rough = partial(cross_derivatives, nll, x, value, parabolas, exact=False)
        return Evaluation(value, gradient, lambda: made_positive(rough()))

    def hessian(self, x: Floats, data: Floats) -> Floats:
        nll, value = partial(self.value, data=data), self.value(x, data)
        parabolas = self._differences.parabolas(nll, x, value)
        if self.description.gradient is None:
            return cross_derivatives(nll, x, value, parabolas, exact=True)
        slopes = partial(self._gradient, data=data)
        steps = (0.1 if self.noisy else 1e-2) * np.abs(parabolas[0])
        return hessian_from_gradients(slopes, x, slopes(x), steps, self.inputs.upper)

    def constant(self, data: Floats) -> float:
        return 0.0

    def cells(self, points: Floats) -> Cells:
        """Whole numbers are counts, unless the likelihood shows that they are not."""
        cells, values = super().cells(points), self.data[1:]
        if not (len(values) and ((values >= 0) & (values % 1 == 0)).all()):
            return cells
        if self.description.asimov is not None and len(points) > 1:
            # One more event in each count changes a Poisson log-likelihood by ln ν.
            more = np.append(self.data[0], values + 1)
            with np.errstate(all="ignore"):
                changes = [self.value(x, self.data) - self.value(x, more) for x in points[:2]]
                logs = [np.log(self.asimov(x)[1:]).sum() for x in points[:2]]
                if abs(np.diff(changes)[0] - np.diff(logs)[0]) > 1e-3 * abs(np.diff(logs)[0]):
                    return cells
        return cells._replace(is_count=np.arange(len(self.data)) > 0)

    def asimov(self, x: Floats) -> Floats:
        if self.description.asimov is None:
            raise InferenceError(_NO_ASIMOV)
        return self._packed("The result of asimov", self.description.asimov(x))

    def draw(self, points: Floats, generator: np.random.Generator) -> Floats:
        if (draw := self.description.draw) is None:
            raise InferenceError(_NO_TOYS)
        return padded_rows([self._packed("The result of draw", draw(x, generator)) for x in points])


def custom(
    nll: Callable[..., float] | str,
    start: Mapping[str, float] | None = None,
    *,
    data: Any = None,
    gradient: Callable[..., Any] | None = None,
    draw: Callable[..., ArrayLike] | None = None,
    asimov: Callable[..., ArrayLike] | None = None,
    **options: Unpack[Options],
) -> Model:
    """The model whose −ln L is nll(a, b, ...), or with `data`, nll(data, a, b, ...).

    nll: may be a formula, which is summed over the rows of `data`, a table of named columns.
    gradient: takes the same arguments, and returns the slopes by name or in the order of `start`.
    draw: draw(generator, a, b, ...) returns random data, for toys. Their length may vary.
    asimov: asimov(a, b, ...) returns the expected data, for frequentist limits and tests.
    Further options are `bounds`, `fixed`, `constraints`, `functions` and `poi`.
    """
    if data is None and (draw or asimov):
        raise InputError("draw and asimov replace the data, so give data= and nll(data, ...).")
    found, leading = own_setup(start, options), int(data is not None)
    names = list(found.parameters)
    if isinstance(nll, str):
        if gradient or draw or asimov:
            raise InputError("gradient, draw and asimov go with a Python function, not a formula.")
        used = [
            name
            for name in names_in(nll)
            if name not in names and data is not None and name in data
        ]
        require_declared(nll, names, used, found.functions)
        columns = named_columns(data, used) if used else {}
        return found.model([CustomChannel(DEFAULT_CHANNEL, nll, (), columns=columns)])
    numbers = (
        None if data is None else finite_numbers("data", np.ravel(data)).reshape(np.shape(data))
    )
    optional = ((gradient, leading), (draw, 1), (asimov, 0))
    others: Any = (
        None if piece is None else Named(piece, names, count) for piece, count in optional
    )
    arguments = tuple(map(quoted, names))
    return found.model(
        [CustomChannel(DEFAULT_CHANNEL, Named(nll, names, leading), arguments, numbers, *others)]
    )
