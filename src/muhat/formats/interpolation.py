"""Interpolated rates and templates as formulas, for the places that cannot hold them as they are.

docs/likelihood.md defines the schemes.
"""

import math
from collections.abc import Sequence

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.formula import chained, numeral, quoted
from muhat.model.description import HistoSys, NormSys, Sample
from muhat.model.size import Tally

_MOST_TERMS = 200  # in one formula
_POWERS = np.arange(1.0, 7.0)
# Each power's value, slope and curvature at α = 1, and then at α = −1.
_CONDITIONS = np.concatenate(
    [
        [end**_POWERS, _POWERS * end ** (_POWERS - 1), _POWERS * (_POWERS - 1) * end**_POWERS]
        for end in (1.0, -1.0)
    ]
)
_GRID = np.linspace(-1, 1, 201)[:, None] ** _POWERS


def reaches_zero(low: float, high: float) -> bool:
    """The polynomial dips below zero if the factors are far from 1. ROOT then floors it."""
    if min(low, high) > 1 / 3 and max(low, high) < 3:
        return False
    return min(low, high) <= 0 or bool((_GRID @ _coefficients(low, high)).min() <= -1)


def rate_formula(alpha: str, low: float, high: float) -> str:
    """high^α above 1 and low^(−α) below −1, joined by the polynomial 1 + Σ aᵢαⁱ of degree 6
    that matches their values and two derivatives there.
    """
    if min(low, high) < 0:
        raise InputError(f"Low and High ({low}, {high}) are factors, so they cannot be negative.")
    polynomial = "0"
    for coefficient in _coefficients(low, high)[::-1].tolist():
        polynomial = f"{alpha} * ({coefficient!r} + {polynomial})"
    between = f"max(0, 1 + {polynomial})" if reaches_zero(low, high) else f"1 + {polynomial}"
    below = f"pow({low!r}, -{alpha})" if low else "0"
    above = f"pow({high!r}, {alpha})" if high else "0"
    return f"where({alpha} >= 1, {above}, where({alpha} <= -1, {below}, {between}))"


def _coefficients(low: float, high: float) -> Floats:
    targets = []
    for end, factor in ((1.0, high), (-1.0, low)):
        slope = end * np.log(factor) if factor else 0.0
        targets += [factor - 1, factor * slope, factor * slope**2]
    return np.linalg.solve(_CONDITIONS, targets)


class NamedFormulas:
    """A model's named functions, as a reader or a writer makes them."""

    def __init__(self, functions: dict[str, str] | None = None) -> None:
        self.functions, self._tally = {} if functions is None else functions, Tally()
        self._names: dict[str, str] = {}

    def define(self, name: str, formula: str) -> str:
        """Returns the name as an operand. It gets a number if it already means something else."""
        first, count = name, 1
        while self.functions.setdefault(name, formula) != formula:
            name = f"{first}_{(count := count + 1)}"
        self._tally.add("characters in formulas", len(formula))
        return quoted(name)

    def shared(self, stem: str, formula: str) -> str:
        """A part that several formulas may need, defined once."""
        if formula not in self._names:
            self._names[formula] = self.define(f"{stem}:{len(self._names)}", formula)
        return self._names[formula]

    def chained(self, symbol: str, terms: Sequence[str]) -> str:
        """A sum or a product of any length."""
        while len(terms) > _MOST_TERMS:
            parts = (terms[k : k + _MOST_TERMS] for k in range(0, len(terms), _MOST_TERMS))
            terms = [self.shared("part", chained(symbol, part)) for part in parts]
        return chained(symbol, terms)

    def even_part(self, theta: str, scheme: str, smooth: float = 1.0) -> str:
        """t(θ), which multiplies the mean of the changes at θ = ±1."""
        square = f"pow({theta}/{smooth!r}, 2)"
        text = {
            "linear": f"abs({theta})",
            "quadratic": f"pow({theta}, 2)",
            "bridge": f"4*pow({theta}, 2)/(1 + 3*abs({theta}))",
        }.get(scheme) or (
            f"where({square} < 1, {smooth / 8!r}*{square}*(15 + {square}*(3*{square} - 10)), "
            f"abs({theta}))"
        )
        return self.shared("even", text)

    def shift(
        self, theta: str, down: float, up: float, scheme: str, smooth: float = 1.0
    ) -> list[str]:
        """The terms of the change that is `down` at θ = −1 and `up` at θ = +1."""
        odd, even = (up - down) / 2, (up + down) / 2
        terms = [f"{numeral(odd)}*{theta}"] * bool(odd)
        if abs(even) > 1e-15 * abs(odd):
            terms.append(f"{numeral(even)}*{self.even_part(theta, scheme, smooth)}")
        return terms

    def rates(self, rates: Sequence[NormSys], thetas: Sequence[str] = ()) -> list[str]:
        """Their factors. `thetas` are operands in place of their parameters."""
        factors, exponents = [], []
        for k, (parameter, down, up, scheme) in enumerate(rates):
            theta = thetas[k] if thetas else quoted(parameter)
            if scheme == "pyhf":
                factors.append(self.shared("rate", rate_formula(theta, down, up)))
            elif scheme == "combine":
                exponents += self.shift(theta, math.log(down), math.log(up), scheme, 0.5)
            else:
                shift = chained("+", self.shift(theta, down - 1, up - 1, scheme))
                below = f"where({shift} < 0, exp({shift}), 1 + {shift})"
                factors.append(below if scheme == "bridge" else f"max(1 + {shift}, 1e-8)")
        return factors + [f"exp({self.chained('+', exponents)})"] * bool(exponents)

    def scale(self, sample: Sample) -> list[str]:
        """The factors on a whole sample."""
        formulas = (f"({formula})" for formula in sample.formulas)
        return [*map(quoted, sample.factors), *formulas, *self.rates(sample.rates)]

    def template(self, sample: Sample, stem: str) -> list[str]:
        """An operand for each bin of a sample's template, morphed, floored and renormalised."""
        floors, bins = sample.floors(), []
        for b, nominal in enumerate(sample.nominal.tolist()):
            terms = [term for shape in sample.shapes for term in self._morph(sample, shape, b)]
            floor = -math.inf if floors is None else float(floors[b])
            if not terms:
                bins.append(numeral(max(nominal, floor)))
                continue
            shift = self.chained("+", terms)
            text = f"{nominal!r}*exp({shift})" if sample.logarithmic else f"{nominal!r} + {shift}"
            bins.append(
                self.define(
                    f"{stem}_bin{b}", f"max({text}, {floor!r})" if floor > -math.inf else text
                )
            )
        if not sample.renormalised:
            return bins
        ratio = self.define(
            f"{stem}_ratio", f"{float(sample.nominal.sum())!r}/({self.chained('+', bins)})"
        )
        return [f"({text}*{ratio})" for text in bins]

    def _morph(self, sample: Sample, shape: HistoSys, b: int) -> list[str]:
        nominal, sides = float(sample.nominal[b]), (float(shape.down[b]), float(shape.up[b]))
        if sample.logarithmic:
            down, up = (math.log(s / nominal) if min(s, nominal) > 0 else 0.0 for s in sides)
        else:
            down, up = (side - nominal for side in sides)
        theta = quoted(shape.parameter)
        theta = theta if shape.scale == 1 else f"({numeral(shape.scale)}*{theta})"
        return self.shift(theta, down, up, shape.scheme, shape.smooth)
