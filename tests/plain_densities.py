"""Random densities, each as `Shape`s and as a plain NumPy function that is normalised on a grid."""

from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import interpolate, special, stats

from muhat import Shape


class Both(NamedTuple):
    shape: Shape
    density: object  # of the values by name, which include the observables


def nodes(pieces, cuts=(), panels=40, order=12):
    """Gauss-Legendre points and weights, on panels that end at the cuts."""
    positions, rule = np.polynomial.legendre.leggauss(order)
    found = []
    for low, high in pieces:
        edges = np.union1d(np.linspace(low, high, panels + 1), np.clip(cuts, low, high))
        half = np.diff(edges)[:, None] / 2
        found.append([(edges[:-1, None] + half * (1 + positions)).ravel(), (half * rule).ravel()])
    return np.hstack(found)


def _smeared_decay(x, tau, sigma):
    return stats.exponnorm.pdf(x, tau / sigma, 0, sigma)


# On 1 < x < 9: the arguments with their ranges, the other arguments, and the function.
KINDS = {
    "gaussian": ({"mean": (3, 7), "sigma": (0.6, 2)}, {}, stats.norm.pdf),
    "breit_wigner": (
        {"mean": (3, 7), "width": (1, 3)},
        {},
        lambda x, m, w: 1 / ((x - m) ** 2 + w * w / 4),
    ),
    "voigt": (
        {"mean": (3, 7), "sigma": (0.5, 1), "width": (0.5, 2)},
        {},
        lambda x, m, s, w: special.voigt_profile(x - m, s, w / 2),
    ),
    "johnson": (
        {"mean": (4, 6), "width": (1, 2), "gamma": (-0.5, 0.5), "delta": (1, 2)},
        {},
        lambda x, m, w, g, d: stats.johnsonsu.pdf(x, g, d, m, w),
    ),
    "exponential": ({"slope": (-0.5, 0.5)}, {}, lambda x, k: np.exp(k * x)),
    "power_law": ({"power": (-3, 1)}, {}, lambda x, k: x**k),
    "decay": ({"lifetime": (1, 4)}, {}, lambda x, tau: np.exp(-x / tau)),
    "argus": (
        {"endpoint": (9.5, 11), "curvature": (-3, 1), "power": (0.3, 1)},
        {},
        lambda x, end, c, p: x * (1 - (x / end) ** 2) ** p * np.exp(c * (1 - (x / end) ** 2)),
    ),
    "histogram": (
        {},
        {"contents": [2, 5, 1], "edges": [1, 3, 5, 9]},
        lambda x: np.select([x < 3, x < 5], [1, 2.5], 0.25),
    ),
}
CUTS = (3, 5)


class Maker:
    """`values` collects the parameters' start values, and `functions` the named formulas."""

    def __init__(self, seed, ranges):
        self.random, self.ranges = np.random.default_rng(seed), ranges
        self.values, self.functions, self._numbers = {}, {}, count()

    def argument(self, low, high, given=()):
        """A number, a parameter, a formula, a named function, or one of another observable."""
        value, name = float(self.random.uniform(low, high)), f"p{next(self._numbers)}"
        form = self.random.integers(5 if given else 4)
        if form == 0:
            return value, lambda v: value
        self.values[name] = value if form == 1 else 0.3
        if form == 1:
            return name, lambda v: v[name]
        if form == 4:
            (other,) = given
            return (
                f"{value}*(1 + {name}*({other} - 5)/30)",
                lambda v: value * (1 + v[name] * (v[other] - 5) / 30),
            )
        shared = self.values.setdefault("shared", 0.2) and "shared"
        text = f"{value}*exp(({name} - 0.3)*sin({shared}))"
        if form == 3:
            self.functions[f"f{name}"], text = text, f"f{name}"
        return text, lambda v: value * np.exp((v[name] - 0.3) * np.sin(v["shared"]))

    def normalised(self, function, names):
        def density(v):
            grids, total = [nodes(self.ranges[name], CUTS, 16, 10) for name in names], dict(v)
            for name, (x, _) in zip(names, grids, strict=True):
                total = {
                    k: a[..., None] if np.ndim(a) and k != name else a for k, a in total.items()
                } | {name: x}
            integral = function(total) * np.ones([len(x) for x, _ in grids])
            for _, weights in grids[::-1]:
                integral = integral @ weights
            return function(v) / integral

        return density

    def leaf(self, name, given):
        kind = self.random.choice(
            [*KINDS, "smeared", "convolved", "spline", "polynomial", "formula"]
        )
        if kind in KINDS:
            ranges, others, function = KINDS[kind]
            parts = {key: self.argument(*ends, given) for key, ends in ranges.items()}
            shape = Shape(
                kind, observable=name, **{key: part[0] for key, part in parts.items()}, **others
            )
            return shape, lambda v: function(v[name], *(part[1](v) for part in parts.values()))
        (a, one), (b, two) = self.argument(1, 3, given), self.argument(0.6, 1.2, given)
        resolution = Shape("gaussian", mean=0, sigma=b)
        if kind == "smeared":
            shape = Shape("decay", lifetime=a, resolution=resolution, observable=name)
            return shape, lambda v: _smeared_decay(v[name], one(v), two(v))
        if kind == "convolved":
            shape = Shape("breit_wigner", mean=4, width=a, resolution=resolution, observable=name)
            return shape, lambda v: special.voigt_profile(v[name] - 4, two(v), one(v) / 2)
        if kind == "spline":
            basis = [
                interpolate.CubicSpline([1, 3, 5, 9], row, bc_type="natural") for row in np.eye(4)
            ]
            shape = Shape("spline", knots=[1, 3, 5, 9], values=[a, 2, b, 2], observable=name)
            return shape, lambda v: sum(
                c * f(v[name]) for c, f in zip([one(v), 2, two(v), 2], basis, strict=True)
            )
        if kind == "polynomial":
            shape = Shape("polynomial", coefficients=[a, b], observable=name)
            return shape, lambda v: 1 + one(v) * v[name] + two(v) * v[name] ** 2
        shape = Shape("formula", formula=f"({b}) + exp(-(({name} - 5)/({a}))^2)", observable=name)
        return shape, lambda v: two(v) + np.exp(-(((v[name] - 5) / one(v)) ** 2))

    def density(self, names, given=(), depth=0):
        choice = self.random.random()
        if depth < 2 and choice < 0.3:
            parts = [self.density(names, given, depth + 1) for _ in range(3)]
            (f, first), (g, second) = self.argument(0.1, 0.4), self.argument(0.1, 0.4)
            recursive = bool(self.random.integers(2))
            shapes = [
                parts[0].shape.changed(fraction=f),
                parts[1].shape.changed(fraction=g),
                parts[2].shape,
            ]

            def function(v):
                a, b = first(v), second(v) * (1 - first(v) * recursive)
                return sum(
                    w * part.density(v) for w, part in zip([a, b, 1 - a - b], parts, strict=True)
                )

            return Both(Shape("sum", shapes=shapes, recursive=recursive), function)
        if len(names) > 1 and choice < 0.85:
            one, other = (
                self.density(names[:1], names[1:], depth + 1),
                self.density(names[1:], (), depth + 1),
            )
            return Both(
                Shape("product", shapes=[one.shape, other.shape]),
                lambda v: one.density(v) * other.density(v),
            )
        if len(names) > 1:
            (a, one), (x, y) = self.argument(0.1, 0.5), names
            shape = Shape("formula", formula=f"{x}*{y} + ({a})*sin({x} - {y})^2 + 1")
            return Both(
                shape,
                self.normalised(
                    lambda v: v[x] * v[y] + one(v) * np.sin(v[x] - v[y]) ** 2 + 1, names
                ),
            )
        shape, function = self.leaf(names[0], given)
        if choice < 0.8:
            return Both(shape, self.normalised(function, names))
        (a, one), (name,) = self.argument(1, 3), names
        shape = shape.changed(efficiency=f"1 - exp(-{name}/({a}))")
        return Both(
            shape, self.normalised(lambda v: function(v) * -np.expm1(-v[name] / one(v)), names)
        )
