"""The factors of a RooFit likelihood that depend on no observable, as constraints."""

import math
from collections.abc import Collection, Sequence

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.parameters import Constraint, Gaussian, Parameter, Poisson, Uniform, lifted
from muhat.formats.interpolation import NamedFormulas
from muhat.formats.roofit import graph
from muhat.formats.roofit.channels import channels_of
from muhat.formats.roofit.data import Data
from muhat.formats.roofit.functions import FLOATING, Translator
from muhat.formats.roofit.graph import Ref, Variable
from muhat.formats.roofit.shapes import Shapes, name_of
from muhat.model.description import Channel, Correlation, OtherChannel
from muhat.model.functions.least_squares import PointChannel, as_points


def measured(
    formulas: NamedFormulas, name: str, formula: str, value: float, error: float
) -> PointChannel:
    """A Gaussian constraint on a function of the parameters."""
    return PointChannel(
        name, formulas.define(f"{name}_value", formula), (), as_points([0.0], [value], [error])
    )


class Constraints:
    """The usual ones go to their parameter. Any other becomes a channel with one measurement.

    `used` are the parameters of the channels, and `auxiliary` the names of the global observables.
    """

    def __init__(
        self, translator: Translator, used: Collection[str], auxiliary: Collection[str]
    ) -> None:
        self.translator, self._used, self._auxiliary = translator, used, auxiliary
        self.channels: list[Channel | OtherChannel] = []
        self.correlations: list[Correlation] = []
        self.names: set[str] = set()

    def add(self, pdf: Ref) -> None:
        name = name_of(pdf, f"constraint_{len(self.channels) + 1}")
        with located(f"constraint {name!r}"):
            if (
                not self._attached(self.translator.node(pdf))
                and self.translator.uses(pdf).parameters == FLOATING
            ):
                self.channels += self._as_channels(name, pdf)

    def _constant(self, ref: Ref) -> float | None:
        """Not for a constant parameter of the channels, which may be freed."""
        translator = self.translator
        if translator.uses(ref).parameters == FLOATING or translator.parameter(ref) in self._used:
            return None
        return translator.value(ref)

    def _attach(self, ref: Ref, constraint: Constraint) -> bool:
        parameters = self.translator.parameters
        if (name := self.translator.parameter(ref)) is None or parameters[
            name
        ].constraint is not None:
            return False
        parameters[name] = _lifted(parameters[name]._replace(constraint=constraint))
        self.names.add(name)
        return True

    def _attached(self, node: object) -> bool:
        translator = self.translator
        match node:
            case graph.Curve("gaussian" | "bifurcated_gaussian", x, arguments):
                widths = [
                    self._constant(arguments[key])
                    for key in ("sigma", "sigma_high")
                    if key in arguments
                ]
                for theta, other, order in ((x, arguments["mean"], 1), (arguments["mean"], x, -1)):
                    if (
                        (centre := self._constant(other)) is not None
                        and all(widths)
                        and self._constant(theta) is None
                    ):
                        self._remark_on_range(other, centre, max(abs(w or 0) for w in widths))
                        return self._attach(
                            theta, Gaussian(centre, *(abs(w or 0) for w in widths[::order]))
                        )
            case graph.Counting(count, mean, rounded) if (
                observed := self._constant(count)
            ) is not None:
                factors = [(ref, self._constant(ref)) for ref in translator.factors([mean])]
                rate = math.prod(value for _, value in factors if value is not None)
                thetas = [ref for ref, value in factors if value is None]
                if len(thetas) == 1 and 0 < rate < math.inf:
                    return self._attach(
                        thetas[0], Poisson(math.floor(observed) if rounded else observed, rate)
                    )
            case graph.Curve("gamma", x, arguments):
                shape, scale, origin = (
                    self._constant(arguments[key]) for key in ("gamma", "beta", "mu")
                )
                if shape and shape >= 1 and scale and origin == 0:
                    return self._attach(x, Poisson(shape - 1, 1 / scale))
            case graph.Curve("uniform", xs, _):
                for x in xs:
                    variable = translator.node(x)
                    if isinstance(variable, Variable) and math.isfinite(
                        variable.upper - variable.lower
                    ):
                        self._attach(x, Uniform())
                return True
            case graph.MultiGaussian(xs, means, covariance):
                return self._correlated(xs, means, covariance) or self._correlated(
                    means, xs, covariance
                )
        return False

    def _remark_on_range(self, measured: Ref, centre: float, width: float) -> None:
        variable = measured.node if getattr(measured, "name", "") in self._auxiliary else None
        if (
            isinstance(variable, Variable)
            and min(centre - variable.lower, variable.upper - centre) < 3 * width
        ):
            self.translator.warnings.append(
                f"RooFit cuts the Gaussian of {measured.name!r} at that variable's range, and "
                "normalises it again. muhat keeps it whole, as pyhf does, so results differ a "
                "little."
            )

    def _correlated(
        self, thetas: Sequence[Ref], others: Sequence[Ref], covariance: np.ndarray
    ) -> bool:
        centres, names = [*map(self._constant, others)], [*map(self.translator.parameter, thetas)]
        if None in centres or None in names or not self.names.isdisjoint(names):
            return False
        if covariance.shape != (len(names), len(centres)) or not (covariance.diagonal() > 0).all():
            raise InputError("It needs a mean and a positive variance for each of its variables.")
        errors = np.sqrt(covariance.diagonal())
        for theta, centre, error in zip(thetas, centres, errors.tolist(), strict=True):
            self._attach(theta, Gaussian(centre or 0.0, error))
        self.correlations.append(
            Correlation(tuple(map(str, names)), covariance / np.outer(errors, errors))
        )
        return True

    def _as_channels(self, name: str, pdf: Ref) -> list[Channel | OtherChannel]:
        translator = self.translator
        match node := translator.node(pdf):
            case graph.Curve("gaussian", x, {"mean": mean, "sigma": sigma}) if (
                error := self._constant(sigma)
            ):
                for function, other in ((x, mean), (mean, x)):
                    if (value := self._constant(other)) is not None:
                        return [
                            measured(
                                translator.formulas,
                                name,
                                translator.text(function),
                                value,
                                abs(error),
                            )
                        ]
                return [
                    measured(
                        translator.formulas,
                        name,
                        f"{translator.text(x)} - {translator.text(mean)}",
                        0.0,
                        abs(error),
                    )
                ]
            case graph.Counting(count, _, _) if (value := self._constant(count)) is not None:
                stand_in = graph.Named(
                    f"{name}_count", "count", lambda: Variable(value, 0, math.inf)
                )
                pdf, variables = node._replace(count=stand_in), {stand_in.name: stand_in.node}
            case _:
                variables = {
                    named.name: named.node._replace(value=translator.value(named))
                    for named in graph.references(node)
                    if isinstance(named.node, Variable) and named.name in self._auxiliary
                }
        if not variables:
            return [self._penalty(name, node)]
        data = Data(variables, {own: np.array([v.value]) for own, v in variables.items()}, None)
        return channels_of(Shapes(translator.observing(variables)), name, pdf, data)

    def _penalty(self, name: str, node: object) -> OtherChannel:
        """With no global observable, a density in the parameters only multiplies the likelihood."""
        from muhat.model.functions.custom import CustomChannel

        if not isinstance(node, graph.Density):
            raise InputError(
                "Without a global observable, it must be a Gaussian, Poisson, gamma or formula."
            )
        return CustomChannel(name, f"-log({self.translator.text(node.function)})", ())


def _lifted(parameter: Parameter) -> Parameter:
    """Without the ranges that HistFactory and Combine add unasked."""
    _, lower, upper, constraint = parameter[:4]
    match constraint:
        case Gaussian(_, 1.0, None) if -lower == upper and upper in (4, 5, 7):
            return lifted(parameter)
        case Gaussian(centre, width) if lower == 0 and _is_among(upper, 1 + 5 * width, 10 * centre):
            return lifted(parameter, lower=0.0)
        case Poisson(_, rate) if lower == 0 and _is_among(upper, 1 + 5 / math.sqrt(rate), 10):
            return lifted(parameter, lower=0.0)
    return parameter


def _is_among(value: float, *others: float) -> bool:
    return any(math.isclose(value, other, rel_tol=1e-5) for other in others)
