"""The envelope over discrete choices, against separate fits of each."""

from itertools import product

import numpy as np
import pytest
from scipy import optimize, stats

import muhat
from muhat import Shape
from muhat.fitting.minimise import minimise_each

RANDOM = np.random.default_rng(11)
EVENTS = np.append(
    100 + stats.truncexpon.rvs(1.5, scale=40, size=900, random_state=RANDOM),
    RANDOM.normal(125, 3, 25),
)
PENALTIES = [0.5, 0.5, 1.0]


def backgrounds(tag=""):
    return [
        Shape("exponential", slope=f"k{tag}"),
        Shape("power_law", power=f"p{tag}"),
        Shape("bernstein", coefficients=[1, f"c{tag}", f"d{tag}"]),
    ]


def model_of(background, events=EVENTS, tag=""):
    shapes = [
        Shape("gaussian", mean=125, sigma=3, events="s"),
        background.changed(events=f"b{tag}"),
    ]
    return muhat.unbinned(events, shapes, range=(100, 160))


def envelope(events=EVENTS, tag=""):
    return model_of(Shape("choice", shapes=backgrounds(tag), index=f"i{tag}"), events, tag)


def by_hand(fixed=None, events=EVENTS):
    return [
        muhat.fit(model_of(shape, events), fixed=fixed).nll + p
        for shape, p in zip(backgrounds(), PENALTIES, strict=True)
    ]


def test_a_fit_takes_the_lowest_penalised_choice():
    fit, heights = muhat.fit(envelope()), by_hand()
    assert (fit.nll, fit.choices) == (pytest.approx(min(heights)), {"i": np.argmin(heights)})
    assert sorted(other.nll for other in fit.other_minima) == pytest.approx(sorted(heights)[1:])
    assert len(fit.fixed) == 4 - (1, 1, 2)[fit.choices["i"]]
    assert not fit.warnings
    for index, height in enumerate(heights):
        assert muhat.fit(envelope(), fixed={"i": index}).nll == pytest.approx(height)
        assert muhat.fit(muhat.edit(envelope(), fix={"i": index})).nll == pytest.approx(height)


def test_scans_intervals_and_errors_follow_the_envelope():
    model, lowest, values = envelope(), min(by_hand()), [0, 10, 30, 50, 70]
    expected = [2 * (min(by_hand({"s": s})) - lowest) for s in values]
    assert muhat.likelihood_scan(model, values).twice_delta_nll == pytest.approx(expected, abs=1e-4)
    assert len({int(np.argmin(by_hand({"s": s}))) for s in values}) > 1
    interval = muhat.interval(model, method="profile")
    ends = [min(by_hand({"s": end})) - lowest for end in (interval.low, interval.high)]
    assert ends == pytest.approx([0.5, 0.5], abs=1e-3)
    assert muhat.fit(model).errors["s"] == pytest.approx(
        (interval.high - interval.low) / 2, rel=0.02
    )


def test_the_asymptotic_limit_by_hand():
    model = envelope()
    null = muhat.fit(model, fixed={"s": 0})
    asimov = muhat.edit(model, asimov=dict(null.values))

    def root(each, s):
        heights = [
            [muhat.fit(each, fixed={"i": i} | held).nll for i in range(3)]
            for held in ({"s": s}, {})
        ]
        return np.sqrt(2 * (min(heights[0]) - min(heights[1])))

    def cls(s):
        return stats.norm.sf(root(model, s)) / stats.norm.cdf(root(asimov, s) - root(model, s))

    expected = optimize.brentq(lambda s: cls(s) - 0.05, 45, 120, xtol=0.01)
    assert muhat.limit(model, method="cls-asymptotic").observed == pytest.approx(expected, rel=2e-3)
    assert muhat.limit(model, seed=1, precision=0.05, expected=False).observed == pytest.approx(
        expected, rel=0.15
    )


def test_each_toy_makes_its_own_choice():
    model, random = envelope(), np.random.default_rng(12)
    points = np.tile(muhat.fit(model).values.vector, (12, 1))
    toys = model.draw(points, random, auxiliary=True)
    fits = minimise_each(model, points, toys, model.region())
    assert len(set(fits.points[:, model.parameters.index("i")])) > 1
    for toy, value in zip(toys, fits.values, strict=True):
        events = model.with_data(toy).description.other_channels[0].events[0]
        assert value + model.constant(toy) == pytest.approx(min(by_hand(events=events)), abs=1e-5)


def test_many_categories_take_turns():
    parts = [envelope(EVENTS[k::4], str(k)) for k in range(4)]
    model = muhat.combine(parts)
    fit = muhat.fit(model)
    held = (dict(zip(fit.choices, values, strict=True)) for values in product(range(3), repeat=4))
    assert fit.nll == pytest.approx(min(muhat.fit(model, fixed=fixed).nll for fixed in held))


def test_what_a_choice_cannot_do():
    with pytest.raises(muhat.InputError, match="penalties are no prior"):
        muhat.limit(envelope(), method="bayes")
    with pytest.raises(muhat.InputError, match="choice from 0 to 2"):
        muhat.fit(envelope(), fixed={"i": 3})
    with pytest.raises(muhat.InputError, match="discrete choice"):
        muhat.interval(envelope(), poi="i")
    fixed, alone = muhat.edit(envelope(), fix={"i": 0}), model_of(backgrounds()[0])
    limits = [muhat.limit(each, method="bayes", seed=1).observed for each in (fixed, alone)]
    assert limits[0] == pytest.approx(limits[1], rel=0.03)
