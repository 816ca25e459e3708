"""The binned likelihood in plain NumPy, as docs/likelihood.md states it, and random models."""

import numpy as np
from scipy import special, stats

from muhat.core.parameters import Gaussian, Parameter, Poisson, Uniform, components
from muhat.model.description import (
    SCHEMES,
    BarlowBeeston,
    BinFactor,
    Channel,
    Correlation,
    Description,
    HistoSys,
    NormSys,
    Sample,
)

FORMULAS = {
    "k*k + 0.5*mu*k": lambda v: v["k"] ** 2 + 0.5 * v["mu"] * v["k"],
    "exp(0.2*a0)/sqrt(k)": lambda v: np.exp(0.2 * v["a0"]) / np.sqrt(v["k"]),
    "k^(1+a1/9) + log(2+sin(a0))": lambda v: (
        v["k"] ** (1 + v["a1"] / 9) + np.log(2 + np.sin(v["a0"]))
    ),
    "2+tanh(a1)*erf(k)*cos(mu)": lambda v: (
        2 + np.tanh(v["a1"]) * special.erf(v["k"]) * np.cos(v["mu"])
    ),
    "where(a0>0, 1+atan(a0), 1+abs(a0)) + max(k,1) + tan(a1/9)/9 + log10(1+k)": lambda v: (
        (1 + np.arctan(v["a0"]) if v["a0"] > 0 else 1 - v["a0"])
        + max(v["k"], 1)
        + np.tan(v["a1"] / 9) / 9
        + np.log10(1 + v["k"])
    ),
}


def smooth_sign(x):
    return x * (15 - 10 * x**2 + 3 * x**4) / 8 if abs(x) < 1 else np.sign(x)


def shift(x, down, up, scheme, smooth=1.0):
    """`down` and `up` are the changes at x = −1 and +1."""
    linear, quadratic = (
        x * up if x > 0 else -x * down,
        x * (up - down) / 2 + x * x * (up + down) / 2,
    )
    if scheme == "bridge":
        weight = 1 / (1 + 3 * abs(x))
        return weight * quadratic + (1 - weight) * linear
    if scheme in ("linear", "quadratic"):
        return linear if scheme == "linear" else quadratic
    return x / 2 * (up - down + (up + down) * smooth_sign(x / smooth))


def rate_factor(x, down, up, scheme):
    if scheme == "combine":
        return np.exp(shift(x, np.log(down), np.log(up), scheme, 0.5))
    if scheme == "pyhf":
        if abs(x) >= 1:
            return up**x if x > 0 else down**-x
        # The polynomial that meets both exponentials with two derivatives.
        k = np.arange(1, 7)
        rows = [
            f * np.float64(end) ** (k - n)
            for end in (1, -1)
            for n, f in enumerate([1, k, k * (k - 1)])
        ]
        ends = [up - 1, up * np.log(up), up * np.log(up) ** 2]
        ends += [down - 1, -down * np.log(down), down * np.log(down) ** 2]
        return 1 + np.linalg.solve(rows, ends) @ x**k
    change = shift(x, down - 1, up - 1, scheme)
    return np.exp(change) if scheme == "bridge" and change < 0 else max(1 + change, 1e-8)


def template(sample, values):
    warp = np.log if sample.logarithmic else np.asarray
    total = base = warp(sample.nominal)
    for shape in sample.shapes:
        changes = warp(shape.down) - base, warp(shape.up) - base
        total = total + shift(
            shape.scale * values[shape.parameter], *changes, shape.scheme, shape.smooth
        )
    total = np.exp(total) if sample.logarithmic else total
    if sample.floor is not None:
        total = np.maximum(total, sample.floor)
    elif sample.non_negative:
        sides = [sample.nominal, *(side for s in sample.shapes for side in (s.down, s.up))]
        total = np.where(np.any(np.less(sides, 0), axis=0), total, np.maximum(total, 0))
    return total * sample.nominal.sum() / total.sum() if sample.renormalised else total


def means(channel, values):
    total, errors = np.zeros(len(channel.observed)), {}
    for sample in channel.samples:
        factor = np.prod([values[name] for name in sample.factors])
        factor *= np.prod([FORMULAS[text](values) for text in sample.formulas])
        factor *= np.prod([rate_factor(values[r.parameter], *r[1:]) for r in sample.rates])
        yields = factor * template(sample, values)
        for name, bins, first in sample.bin_factors:
            bins = list(range(len(total)) if bins is None else bins)
            yields[bins] *= np.atleast_1d(values[name])[first : first + len(bins)]
        total += yields
        errors[sample.name] = factor * sample.errors
    for name, b, samples in channel.pools:
        total[b] += values[name] * np.linalg.norm([errors[sample][b] for sample in samples])
    return total if channel.floor is None else np.maximum(total, channel.floor)


def poisson(observed, mean):
    return np.sum(mean - special.xlogy(observed, mean) + special.gammaln(observed + 1))


def nll(description, values):
    total = sum(poisson(c.observed, means(c, values)) for c in description.channels)
    correlated = [name for group in description.correlations for name in group.parameters]
    for name, definition in description.parameters.items():
        for parameter, x in zip(components(definition), np.atleast_1d(values[name]), strict=True):
            constraint = parameter.constraint
            if isinstance(constraint, Poisson):
                total += poisson(constraint.observed, constraint.rate * x)
            elif isinstance(constraint, Gaussian) and name not in correlated:
                centre, below, above = *constraint[:2], constraint.sigma_above or constraint.sigma
                total += ((x - centre) / (above if x > centre else below)) ** 2 / 2
                total += np.log(np.sqrt(np.pi / 2) * (below + above))
    for names, matrix in description.correlations:
        terms = [p.constraint for name in names for p in components(description.parameters[name])]
        centres, widths = np.array([term[:2] for term in terms]).T
        point = np.concatenate([np.atleast_1d(values[name]) for name in names])
        total -= stats.multivariate_normal(centres, matrix * np.outer(widths, widths)).logpdf(point)
    return total


def _random_sample(random, name, size, channel):
    def some(items, chance=0.4):
        return [item for item in items if random.random() < chance]

    def varied(values):
        return values * np.exp(0.15 * random.normal(size=np.shape(values)))

    nominal, alphas = random.uniform(5, 40, size), ["a0", "a1", "a2", "a2", "flat"]
    per_bin = [BinFactor(f"stat{channel}"), BinFactor(f"own{channel}"), BinFactor("wide", (0,), 1)]
    shapes = [
        HistoSys(
            a, varied(nominal), varied(nominal), random.choice(SCHEMES), *random.choice([0.6, 1], 2)
        )
        for a in some(alphas)
    ]
    return Sample(
        name,
        nominal,
        factors=("mu",) * (name == "s0") + tuple(some(["k", "k", "count"], 0.25)),
        formulas=tuple(some(FORMULAS, 0.15)),
        rates=tuple(
            NormSys(a, varied(1.0), varied(1.0), random.choice(SCHEMES)) for a in some(alphas)
        ),
        shapes=tuple(shapes),
        bin_factors=tuple(some(per_bin)),
        errors=nominal * random.uniform(0.01, 0.1, size),
        logarithmic=random.random() < 0.3,
        floor=random.choice([None, 12.0]),
        renormalised=random.random() < 0.3,
    )


def random_description(seed):
    """Every kind of effect and constraint, mixed."""
    random = np.random.default_rng(seed)
    unit, near_one = Parameter(0, -5, 5, Gaussian()), Parameter(1, 0, 10, Gaussian(1, 0.1))
    parameters = {
        "mu": Parameter(1, 0, 10),
        "k": Parameter(1, 0.1, 10),
        "count": Parameter(1, 0, 10, Poisson(20, 22)),
        "flat": Parameter(0, -3, 3, Uniform()),
        "a0": unit,
        "a1": Parameter(0, -5, 5, Gaussian(0.2, 0.8, 1.3)),
        "a2": unit,
        "wide": [near_one, near_one],
    }
    channels = []
    for c in range(random.integers(1, 4)):
        size, names = random.choice([1, 3, 11]), [f"s{s}" for s in range(random.integers(1, 5))]
        parameters[f"stat{c}"] = [near_one] * size
        parameters[f"own{c}"] = [Parameter(1, 0, 10, Poisson(7.5, 7.5))] * size
        pools = [
            BarlowBeeston(f"pool{c}{b}", b, tuple(names[: 1 + b % 3])) for b in range(size) if b % 4
        ]
        parameters |= {pool.parameter: unit for pool in pools}
        samples = tuple(_random_sample(random, name, size, c) for name in names)
        observed = random.poisson(sum(s.nominal for s in samples)) * (random.random(size) > 0.1)
        channels.append(
            Channel(f"c{c}", observed * 1.0, samples, tuple(pools), random.choice([None, 1e-9]))
        )
    matrix = np.array([[1, 0.5, -0.2], [0.5, 1, 0.1], [-0.2, 0.1, 1]])
    correlations = (Correlation(("a2", "wide"), matrix),) * (seed % 2)
    return Description(tuple(channels), parameters, ("mu",), correlations)


def random_point(model, seed):
    random, start = np.random.default_rng(seed), model.parameters.start
    return np.where(
        start == 0, random.uniform(-1.4, 1.4, len(start)), random.uniform(0.7, 1.3, len(start))
    )
