"""A user's own −ln L."""

import math
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple, Unpack

import numpy as np
from numpy.typing import ArrayLike

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.core.model import Cells
from muhat.core.parameters import Parameters
from muhat.model.building.arrays import finite_numbers
from muhat.model.building.options import Options, own_setup
from muhat.model.functions.calling import FunctionTerm, Named
from muhat.model.functions.differences import (
    NOISY,
    Differences,
    cross_derivatives,
    hessian_from_gradients,
    made_positive,
)
from muhat.model.model import TermModel
from muhat.model.term import Evaluation, padded_rows, undefined


class Pieces(NamedTuple):
    nll: Named
    gradient: Named | None
    draw: Named | None
    asimov: Named | None


class CustomTerm(FunctionTerm):
    """A data set is its length along the first axis, then its numbers."""

    def __init__(self, pieces: Pieces, parameters: Parameters, data: ArrayLike | None) -> None:
        self._pieces, self.parameters = pieces, parameters
        self._shape = None if data is None else np.shape(data)
        self.data = np.zeros(0) if data is None else self._packed("data", data)
        self._differences, start = Differences(parameters), parameters.start
        with np.errstate(all="ignore"):
            if not math.isfinite(value := self.value(start, self.data)):
                raise InputError("At the start values, −ln L is not a finite number.")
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

    def __repr__(self) -> str:
        return "a custom likelihood"

    def _check_gradient(self, parabolas: Floats) -> None:
        if self._pieces.gradient is None:
            return
        given, (step, *_, slope, curvature) = (
            self._gradient(self.parameters.start, self.data),
            parabolas,
        )
        allowed = 0.02 * np.abs(slope) + 10 * np.abs(curvature * step) + 1e-8 / np.abs(step)
        if (wrong := np.abs(given - slope) > allowed).any():
            k = wrong.argmax()
            raise InputError(
                f"At the start values the gradient in {self.parameters.labels[k]!r} is "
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
        found = self._pieces.nll(x, *self._leading(data))
        if not isinstance(found, float) and (found is None or np.size(found) != 1):
            raise InputError("−ln L must return one number: the sum over the data.")
        value = float(found) if isinstance(found, float) else float(np.ravel(found)[0])
        return value if math.isfinite(value) else math.inf

    def _gradient(self, x: Floats, data: Floats) -> Floats:
        assert self._pieces.gradient is not None
        found = self._pieces.gradient(x, *self._leading(data))
        if isinstance(found, Mapping) and found.keys() == set(self.parameters):
            found = [found[name] for name in self.parameters]
        if isinstance(found, Mapping) or np.size(found) != len(x):
            raise InputError(
                f"The gradient needs a number for each of {', '.join(self.parameters)}."
            )
        return np.array(found, dtype=float).ravel()

    def evaluate(self, x: Floats, data: Floats, softness: float) -> Evaluation:
        if (value := self.value(x, data)) == math.inf:
            return undefined(len(x))
        if self._pieces.gradient is not None:
            gradient, steps = self._gradient(x, data), np.maximum(self._steps, 1e-10 * np.abs(x))
            slopes = partial(self._gradient, data=data)
            rough = partial(
                hessian_from_gradients, slopes, x, gradient, steps, self.parameters.upper
            )
        else:
            nll = partial(self.value, data=data)
            parabolas = self._differences.parabolas(nll, x, value)
            gradient = parabolas[4]
            rough = partial(cross_derivatives, nll, x, value, parabolas, exact=False)
        return Evaluation(value, gradient, lambda: made_positive(rough()))

    def hessian(self, x: Floats, data: Floats) -> Floats:
        nll, value = partial(self.value, data=data), self.value(x, data)
        parabolas = self._differences.parabolas(nll, x, value)
        if self._pieces.gradient is None:
            return cross_derivatives(nll, x, value, parabolas, exact=True)
        slopes = partial(self._gradient, data=data)
        steps = (0.1 if self.noisy else 1e-2) * np.abs(parabolas[0])
        return hessian_from_gradients(slopes, x, slopes(x), steps, self.parameters.upper)

    def constant(self, data: Floats) -> float:
        return 0.0

    def cells(self, points: Floats) -> Cells:
        """Whole numbers are counts, unless the likelihood shows that they are not."""
        cells, values = super().cells(points), self.data[1:]
        if not (len(values) and ((values >= 0) & (values % 1 == 0)).all()):
            return cells
        if self._pieces.asimov is not None and len(points) > 1:
            # One more event in each count changes a Poisson log-likelihood by ln ν.
            more = np.append(self.data[0], values + 1)
            with np.errstate(all="ignore"):
                changes = [self.value(x, self.data) - self.value(x, more) for x in points[:2]]
                logs = [np.log(self.asimov(x)[1:]).sum() for x in points[:2]]
                if abs(np.diff(changes)[0] - np.diff(logs)[0]) > 1e-3 * abs(np.diff(logs)[0]):
                    return cells
        return cells._replace(is_count=np.arange(len(self.data)) > 0)

    def asimov(self, x: Floats) -> Floats:
        if self._pieces.asimov is None:
            raise InferenceError(
                "This needs the expected data, which the custom likelihood does not give. Pass "
                "data= and asimov= to muhat.custom, or use the method bayes or a profile interval. "
                "With draw=, Feldman-Cousins intervals and significances work too."
            )
        return self._packed("The result of asimov", self._pieces.asimov(x))

    def draw(self, points: Floats, generator: np.random.Generator, auxiliary: bool) -> Floats:
        if (draw := self._pieces.draw) is None:
            raise InferenceError(
                "This needs toys, which the custom likelihood cannot draw. Pass data= and draw= to "
                "muhat.custom, or use an asymptotic or a Bayesian method."
            )
        return padded_rows([self._packed("The result of draw", draw(x, generator)) for x in points])


def custom(
    nll: Callable[..., float],
    start: Mapping[str, float] | None = None,
    *,
    data: ArrayLike | None = None,
    gradient: Callable[..., Any] | None = None,
    draw: Callable[..., ArrayLike] | None = None,
    asimov: Callable[..., ArrayLike] | None = None,
    **options: Unpack[Options],
) -> TermModel:
    """The model whose −ln L is nll(a, b, ...), or with `data`, nll(data, a, b, ...).

    gradient: takes the same arguments, and returns the slopes by name or in the order of `start`.
    draw: draw(generator, a, b, ...) returns random data, for toys. Their length may vary.
    asimov: asimov(a, b, ...) returns the expected data, for frequentist limits and tests.
    Further options are `bounds`, `fixed`, `constraints` and `poi`.
    """
    if data is None and (draw or asimov):
        raise InputError("draw and asimov replace the data, so give data= and nll(data, ...).")
    found, leading = own_setup(start, options), int(data is not None)
    names = list(found.parameters)
    optional = ((gradient, leading), (draw, 1), (asimov, 0))
    others = (None if piece is None else Named(piece, names, count) for piece, count in optional)
    pieces = Pieces(Named(nll, names, leading), *others)
    return found.model(CustomTerm(pieces, found.parameters, data))
