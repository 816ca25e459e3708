"""Whatever a public function returns can leave its process, as in a pool or on Dask."""

import pickle
from contextlib import chdir

import everything_cases as cases
import numpy as np
import pytest
from everything_inputs import write_inputs

import muhat
from muhat.core.result import Result
from muhat.plot.drawing import figure_of, kinds
from muhat.studies.hypotheses import Hypotheses


class Given:
    """A case's arguments. Those in `cases.GIVEN` are made on demand."""

    def __init__(self):
        self.size, self.seed = cases.SIZES["small"], 1
        self.n, self.toys = self.size.count, {"toys": self.size.toys, "seed": 1}
        self.terms, self.z = ["10+2-2.5", "11+3-2.5"], [100 * k for k in range(self.size.planes)]
        self.background, self.patchset = "background.json", "patchset.json"
        self.source = {"source": "model.json"}

    def __getattr__(self, name):
        return cases.GIVEN[name](self)


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    with chdir(folder):
        write_inputs(cases.SIZES["small"], 1)
    return folder


@pytest.fixture
def given(inputs, monkeypatch):
    monkeypatch.chdir(inputs)
    return Given()


def drawn(result, kind):
    """The numbers and texts in a plot, or why there is none."""
    try:
        figure = figure_of([result], kind)
    except muhat.InputError as refusal:
        return str(refusal)
    return repr([
        ([line.get_xydata().tolist() for line in ax.lines], ax.get_xlim(), ax.get_ylim(),
         [text.get_text() for text in ax.texts], len(ax.patches), len(ax.collections))
        for ax in figure.axes
    ])  # fmt: skip


def assert_same_after_pickling(made):
    copy = pickle.loads(pickle.dumps(made))
    assert type(copy) is type(made)
    if isinstance(made, muhat.Model):
        assert muhat.fit(copy).to_json() == muhat.fit(made).to_json()
    elif isinstance(made, Result):
        assert (copy.to_json(), copy.tables()) == (made.to_json(), made.tables())
        for kind in kinds(type(made)):
            assert drawn(copy, kind) == drawn(made, kind), kind
        # Plots fill caches, which must not stand in the way either.
        assert pickle.loads(pickle.dumps(made)).to_json() == made.to_json()
    elif isinstance(made, Hypotheses):
        assert [p.model().nll() for p in copy.points] == [p.model().nll() for p in made.points]


def test_every_public_function_has_a_case():
    assert set(muhat.__all__) <= cases.NOT_CALLED | set(cases.FUNCTIONS)


@pytest.mark.parametrize("case", cases.FUNCTIONS)
def test_what_a_function_returns_pickles(case, given):
    assert_same_after_pickling(cases.FUNCTIONS[case](given))


def decay(x, tau):
    return np.exp(-x / tau)


def line(x, a, b):
    return a + b * x


def peak(g):
    return muhat.unbinned(g.masses, g.shapes, range=(0, 10))


def posterior(g):
    return muhat.posterior(g.model, seed=1, precision=0.05)


QUICK = {"toys": 200, "seed": 1}
OTHERS = {
    "shapes": peak,
    "function": lambda g: muhat.unbinned(g.masses, decay, {"tau": 3}, range=(0, 10)),
    "formula": lambda g: muhat.unbinned(g.masses, "exp(-x/tau)", {"tau": 3}, range=(0, 10)),
    "weighted": lambda g: muhat.unbinned(g.masses, g.shapes, range=(0, 10), weights=1 + g.masses),
    "histogram": lambda g: muhat.binned(g.histogram, g.shapes),
    "custom": lambda g: muhat.custom(cases.normal_nll, {"mean": 1, "width": 2}, data=g.masses),
    "least squares": lambda g: muhat.least_squares(*g.points, line, {"a": 0, "b": 1}),
    "YAML curve": lambda g: g.curves[0],
    "joint": lambda g: muhat.combine([peak(g), g.model], separate_pois=True),
    "counting": lambda g: muhat.counting(observed=3, background=(2, 0.5)),
    "files by mass": lambda g: muhat.hypotheses({0.4: "model.json", 1: "1.json"}),
    "morphed files": lambda g: muhat.hypotheses({0.4: "model.json", 1: "1.json"}, [0.5, 0.6]),
    "band": lambda g: muhat.fit(g.curves[0]).band(),
    "parameter": lambda g: posterior(g).parameter("sys0"),
    "credible region": lambda g: posterior(g).region("mu", "sys0"),
    "predictive": lambda g: posterior(g).predictive(),
    "toy test": lambda g: muhat.hypotest(g.model, method="cls-toys", **QUICK),
    "toy significance": lambda g: muhat.significance(g.model, method="toys", **QUICK),
    "toy goodness": lambda g: muhat.goodness_of_fit(g.model, method="toys", **QUICK),
    "bayes interval": lambda g: muhat.interval(g.model, method="bayes", seed=1),
    "bayes band": lambda g: muhat.limit(g.model, method="bayes", expected=True, toys=20, seed=1),
    "unified": lambda g: muhat.interval(g.model, method="feldman-cousins-asymptotic"),
    "known background": lambda g: muhat.limit(muhat.counting(observed=3, background=2)),
    "limit on shapes": lambda g: muhat.limit(peak(g), poi="signal", method="cls-asymptotic"),
    "posterior of shapes": lambda g: muhat.posterior(peak(g), poi="signal", seed=1, precision=0.05),
    "channels": lambda g: muhat.impacts(g.model, channels=True, seed=1),
}


@pytest.mark.parametrize("case", OTHERS)
def test_other_models_and_results_pickle(case, given):
    assert_same_after_pickling(OTHERS[case](given))
