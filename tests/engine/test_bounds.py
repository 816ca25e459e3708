"""A written bound holds, an unwritten one changes nothing, and so the formats agree."""

import json
from typing import NamedTuple

import numpy as np
import pytest
import yaml
from cards import card_text, write_histograms
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize
from workspaces import modifier, one_channel

import muhat

SIGNAL, BACKGROUND = np.array([1.0, 0.5, 0]), np.array([2000.0, 3000, 20000])
TILT = np.array([-50.0, 100, -50])  # It keeps the total, so Combine's shape is pyhf's.
FORMATS = ("json", "txt", "yaml")


class Search(NamedTuple):
    """Three bins whose background has a rate x, a tilt y and a true signal, pulled far out."""

    kappa: float
    x: float
    y: float
    signal: float

    def means(self, mu, x, y):
        return mu * SIGNAL + self.kappa**x * (BACKGROUND + y * TILT)

    @property
    def observed(self):
        return np.round(self.means(self.signal, self.x, self.y))

    def profile(self, mu):
        """−2 ln L at its least over x and y, with no bounds, in plain NumPy."""

        def residuals(point):
            means, n = self.means(mu, *point), self.observed
            deviance = 2 * np.maximum(means - n - n * np.log1p(means / n - 1), 0)
            return np.append(np.sign(means - n) * np.sqrt(deviance), point)

        return (
            2
            * optimize.least_squares(residuals, np.round([self.x, self.y]) + 0.1, method="lm").cost
        )

    def load(self, folder, suffix):
        n, sides = self.observed.tolist(), [(BACKGROUND + k * TILT).tolist() for k in (-1, 1)]
        if suffix == "json":
            rate = modifier("x", "normsys", {"lo": 1 / self.kappa, "hi": self.kappa})
            shape = modifier("y", "histosys", {"lo_data": sides[0], "hi_data": sides[1]})
            text = json.dumps(one_channel(n, SIGNAL, BACKGROUND, rate, shape))
        elif suffix == "txt":
            names = "data_obs", "sig", "b", "b_yDown", "b_yUp"
            histograms = map(np.array, (n, SIGNAL, BACKGROUND, *sides))
            write_histograms(folder / "h.root", dict(zip(names, histograms, strict=True)))
            text = card_text(
                {"SR": -1},
                [("SR", "sig", -1), ("SR", "b", -1)],
                [f"x lnN - {self.kappa!r}", "y shape - 1"],
                ["* * h.root $PROCESS $PROCESS_$SYSTEMATIC"],
            )
        else:
            samples = {"s": SIGNAL.tolist(), "b": BACKGROUND.tolist()}
            text = yaml.safe_dump(
                {
                    "channels": {"SR": {"observed": n, "samples": samples}},
                    "factors": [{"name": "mu", "samples": "s"}],
                    "rates": [{"name": "x", "error": self.kappa - 1, "samples": "b"}],
                    "shapes": [{"name": "y", "down": sides[0], "up": sides[1], "samples": "b"}],
                }
            )
        (folder / f"model.{suffix}").write_text(text)
        return muhat.load(folder / f"model.{suffix}")


SEARCHES = st.builds(
    Search, st.floats(1.05, 1.15), st.floats(-12, 12), st.floats(-9, 9), st.floats(0, 600)
)


def answers(model):
    fit, interval = muhat.fit(model), muhat.interval(model, method="profile")
    limit = muhat.limit(model, method="cls-asymptotic")
    found = fit.values[model.poi], interval.low, interval.high, limit.observed, *limit.expected
    return np.array(found), np.array([fit.values["x"], fit.values["y"]])


@settings(max_examples=25)
@given(search=SEARCHES)
def test_one_model_gives_one_answer_in_every_format(tmp_path, search):
    found = [answers(search.load(tmp_path, suffix)) for suffix in FORMATS]
    for results, pulls in found[1:]:
        assert results == pytest.approx(found[0][0], rel=2e-3, abs=0.1)
        assert pulls == pytest.approx(found[0][1], abs=2e-3)
    best, _, high = found[0][0][:3]
    assert search.profile(high) - search.profile(best) == pytest.approx(1, abs=5e-3)


@settings(max_examples=15)
@given(search=SEARCHES, suffix=st.sampled_from(FORMATS))
def test_an_unwritten_bound_is_like_one_far_away(tmp_path, search, suffix):
    model = search.load(tmp_path, suffix)
    far = muhat.edit(model, bounds={model.poi: (0, 1e6), "x": (-50, 50), "y": (-50, 50)})
    assert answers(model)[0] == pytest.approx(answers(far)[0], rel=2e-3, abs=0.1)


@settings(max_examples=15)
@given(bound=st.floats(0.5, 7), side=st.sampled_from([-1, 1]), suffix=st.sampled_from(FORMATS))
def test_a_written_bound_that_binds_is_like_a_fixed_value(tmp_path, bound, side, suffix):
    model = Search(1.1, 11 * side, 0, 100).load(tmp_path, suffix)
    # With no signal in the last bin, nothing else can take up the pull on x.
    bounded = muhat.edit(model, bounds={"x": (-bound, bound)})
    held = muhat.edit(model, fix={"x": side * bound})
    assert muhat.fit(bounded).values["x"] == pytest.approx(side * bound)
    assert answers(bounded)[0][:3] == pytest.approx(answers(held)[0][:3], rel=2e-3, abs=0.1)


@pytest.mark.parametrize("bounds", [[-5, 5], [-2, 3]])
def test_a_range_written_in_a_workspace_holds_even_if_it_is_pyhfs_default(bounds):
    rate = modifier("x", "normsys", {"lo": 1 / 1.1, "hi": 1.1})
    written = [{"name": "x", "bounds": [bounds]}]
    model = muhat.load(one_channel([400], [1], [1000], rate, parameters=written))
    assert muhat.fit(model).values["x"] == pytest.approx(bounds[0])


@given(st.floats(0.2, 3), st.integers(60, 200), st.floats(0.01, 0.2))
def test_a_written_bound_on_the_parameter_of_interest_holds(upper, observed, error):
    def built(end):
        builder = muhat.Builder(poi="f")
        builder.channel("SR", observed=[observed], samples={"s": [30], "b": [100]})
        builder.factor("f", samples="s")
        builder.rate("x", error=error, samples="b")
        builder.parameter("f", start=0.1, bounds=(0, end))
        return builder.build()

    model, open_ended = built(upper), built(None)
    best = muhat.fit(open_ended).values["f"]
    assert muhat.fit(model).values["f"] == pytest.approx(min(best, upper), abs=1e-3)
    ours, free = (muhat.interval(m, method="profile") for m in (model, open_ended))
    assert ours.high == pytest.approx(min(free.high, upper), rel=1e-3)
    assert free.high < upper or ours.warnings
    limit = muhat.limit(open_ended, method="cls-asymptotic").observed
    beyond = muhat.limit(built(limit + upper), method="cls-asymptotic").observed
    assert beyond == pytest.approx(limit, rel=2e-3)
    bounded = muhat.limit(model, method="cls-asymptotic")
    assert bounded.observed == pytest.approx(min(limit, upper), rel=2e-3)
    assert limit < upper or "bound" in bounded.warnings[0]
