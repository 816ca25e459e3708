import json
import math
import os
import signal as signals
import sqlite3
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import norm, poisson

import muhat
from muhat.core.parameters import Gaussian, Parameter
from muhat.model.description import Channel, Description, Sample
from muhat.model.model import Model
from muhat.toys.weighted import Distribution, WeightHistogram, tail_of


def counts(observed, signal, background, on_signal=0.0, on_background=0.0):
    """Counts with Gaussian factors of these widths on the two samples."""
    parameters, samples = {"mu": Parameter(1.0, 0.0)}, []
    for name, yields, width in (("s", signal, on_signal), ("b", background, on_background)):
        if width:
            parameters[name] = Parameter(1.0, 0.0, 10.0, Gaussian(1.0, width))
        factors = ("mu",) * (name == "s") + (name,) * bool(width)
        samples.append(Sample(name, np.array(yields, float, ndmin=1), factors=factors))
    channel = Channel("search", np.array(observed, float, ndmin=1), tuple(samples))
    return Model(Description((channel,), parameters, ("mu",)))


MODEL = counts(3, 2, 3, 0.1, 0.2)
TEST = {"method": "cls-toys", "toys": 3000, "seed": 5}


def test_default_is_exact_for_a_known_background():
    result = muhat.limit(counts(0, 1, 3.1))
    assert result.method == "cls-exact"
    assert result.observed == pytest.approx(2.995732274)
    band = [2.995732274, 3.629832492, 5.346534862, 7.582539463, 10.0753373]
    assert result.expected == pytest.approx(band)


def test_default_uses_the_formulas_only_at_high_counts():
    assert muhat.limit(counts(1000, 10, 1000, 0.05, 0.02)).method == "cls-asymptotic"
    assert muhat.limit(MODEL, expected=False, seed=1).method == "cls-toys"


@pytest.mark.parametrize(("n", "b", "s"), [(0, 3.1, 3), (1, 3, 4), (5, 3, 5), (10, 5, 10)])
def test_sums_and_toys_include_ties(n, b, s):
    truth = poisson.cdf(n, s + b) / poisson.cdf(n, b)
    assert muhat.hypotest(counts(n, s, b)).cls == pytest.approx(truth, rel=1e-7)
    toys = muhat.hypotest(counts(n, s, b), **TEST)
    assert toys.cls == pytest.approx(truth, abs=4 * toys.mc_error + 1e-9)


def test_two_bins_with_the_lep_statistic():
    result = muhat.hypotest(counts([1, 2], [2, 1], [0.5, 3]), statistic="lep")
    assert (result.clsb, result.clb) == pytest.approx((0.1267494696, 0.7276490927), rel=1e-8)


@pytest.mark.parametrize("statistic", ["lep", "tevatron", "qtilde"])
def test_hybrid_limit(statistic):
    model = counts(10, 1, 5, 0.1, 0.2)
    options = {"ensemble": "hybrid", "statistic": statistic, "expected": False}
    assert muhat.limit(model, **options).observed == pytest.approx(12.5258791, rel=1e-5)
    toys = muhat.limit(model, **options, **TEST)
    assert toys.ensemble == "prior-predictive"
    assert toys.observed == pytest.approx(12.5258791, abs=4 * toys.mc_error)


@pytest.mark.parametrize(("background", "width"), [(0.5, 0.01), (3, 0.001), (12, 0.01)])
def test_no_events_with_small_systematics_exclude_three(background, width):
    result = muhat.limit(counts(0, 1, background, width, width), expected=False, seed=1)
    assert result.observed == pytest.approx(2.9957, rel=0.05)


def test_errors_match_the_scatter_over_seeds():
    model, options = counts(3, 1, 3), {"method": "cls-toys", "toys": 1000, "expected": False}
    results = [muhat.limit(model, seed=seed, **options) for seed in range(16)]
    pulls = [(r.observed - muhat.limit(model).observed) / r.mc_error for r in results]
    assert abs(np.mean(pulls)) < 0.9
    assert 0.5 < np.std(pulls) < 1.7


def test_classical_and_power_constrained_limits():
    model = counts(0, 1, 3.1)
    classical = muhat.limit(model, method="clsb")
    assert classical.empty
    assert json.loads(classical.to_json())["observed"] is None
    assert classical.expected[2] == pytest.approx(4.653656528)
    assert muhat.limit(model, method="pcl").observed == pytest.approx(4.743864518 - 3.1)
    large = counts(9850, 100, 10_000)
    formulas = muhat.limit(large, method="pcl-asymptotic")
    assert formulas.unconstrained == pytest.approx(norm.ppf(0.95) - 1.5, abs=0.02)
    assert formulas.observed == pytest.approx(norm.ppf(0.95) + norm.ppf(0.16), abs=0.02)
    toys = muhat.limit(counts(3, 1, 3.1), **TEST | {"method": "clsb-toys"})
    assert toys.observed == pytest.approx(4.653656528, abs=4 * toys.mc_error)


@given(st.lists(st.integers(0, 5), min_size=1), st.integers(0, 5))
def test_tails_are_shares_at_or_above(values, observed):
    weights = np.full((1, 1, len(values)), 1 / len(values))
    tail = Distribution(np.array(values, float), weights).tails(observed)[0, 0]
    assert math.isclose(tail, np.mean(np.array(values) >= observed), abs_tol=1e-12)


@pytest.mark.parametrize("threshold", [0.0, 1.5, 4.0])
def test_replicas_scatter_as_independent_runs_do(threshold):
    """Toys from a shifted Gaussian, weighted back to the unit one."""
    shift, runs = threshold / 2, np.random.default_rng(1).normal(threshold / 2, 1, (200, 4000))
    tails = np.array([tail_of(x, threshold, np.exp(shift**2 / 2 - shift * x)) for x in runs])
    pulls = (tails[:, 0] - norm.sf(threshold)) / tails[:, 1]
    assert abs(pulls.mean()) < 0.25
    assert 0.85 < pulls.std() < 1.15


@given(st.lists(st.integers(0, 50), min_size=4), st.integers(0, 50))
def test_a_tally_keeps_the_observed_tail_of_toys_that_did_not_place_its_bins(values, observed):
    values, weights = np.array(values) / 7, np.full((2, len(values)), 1 / len(values))
    tally = WeightHistogram(Distribution(values[:2], weights[None, :, :2]), observed / 7)
    tally.add(values, weights, np.arange(len(values)))
    tail = tally.distribution(1.0).tails(observed / 7)[0, 0]
    assert tail == pytest.approx(np.mean(values >= observed / 7))


def test_memory_does_not_grow_with_the_toys():
    peaks = []
    for toys in (4000, 4000, 60_000):
        tracemalloc.start()
        muhat.hypotest(counts(3, 2, 3), method="cls-toys", toys=toys, seed=1, workers=1)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < 1.3 * peaks[1]


def test_the_band_reaches_the_precision_and_its_errors_are_true():
    model = counts([4, 1], [2, 1], [3, 1.5], 0.1, 0.2)
    results = [muhat.limit(model, seed=seed, precision=0.01, workers=1) for seed in range(5)]
    bands, errors = (
        np.array([getattr(r, f) for r in results]) for f in ("expected", "expected_errors")
    )
    assert (errors < 0.01 * bands).all()
    assert 0.5 < ((bands - bands.mean(axis=0)) / errors).std() < 1.5


def test_toys_follow_a_cliff_in_the_profile():
    """Between μ = 2.4 and 2.5 the signal triples, so the band's upper edges both lie there."""
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=[10_000], samples={"signal": [100], "background": [10_000]})
    builder.parameter("mu", start=1, bounds=(0, None))
    builder.formula("mu * (1 + 2 / (1 + exp(-(mu - 2.45) * 60)))", samples="signal")
    builder.rate("norm", error=0.001, samples="background")
    formulas = muhat.limit(model := builder.build(), method="cls-asymptotic")
    toys = muhat.limit(model, method="cls-toys", seed=1)
    assert toys.expected == pytest.approx(formulas.expected, rel=0.04)


def test_combine_toy_cls(corpus):
    model = muhat.load(corpus / "data/combine/paper/datacard-2-template-analysis.txt", mass=120)
    result = muhat.hypotest(model, 0.35, **TEST)
    assert result.cls == pytest.approx(0.0472, abs=3 * math.hypot(0.0037, result.mc_error))


def test_threads_shards_and_resuming_agree(tmp_path, cli):
    whole = muhat.hypotest(MODEL, workers=1, **TEST).to_dict()
    assert muhat.hypotest(MODEL, workers=2, **TEST).to_dict() == whole
    parts, merged = [tmp_path / f"{i}.toys" for i in (1, 2)], tmp_path / "all.toys"
    for i, part in enumerate(parts, start=1):
        muhat.hypotest(MODEL, shard=f"{i}/2", store=part, **TEST)
    assert "repeats" in cli("merge", parts[0], parts[0], "-o", merged).err
    assert cli("merge", *parts, "-o", merged, "--json").json["toys"] == 6000
    with ThreadPoolExecutor() as stopped:
        pass
    assert muhat.hypotest(MODEL, store=merged, executor=stopped, **TEST).to_dict() == whole
    assert muhat.hypotest(MODEL, store=parts[0], **TEST).to_dict() == whole


def test_stores_refuse_what_is_not_theirs(tmp_path):
    first, second = tmp_path / "first", tmp_path / "second"
    muhat.hypotest(MODEL, shard="1/6", store=first, **TEST)
    muhat.hypotest(counts(3, 2.01, 3, 0.1, 0.2), shard="2/6", store=second, **TEST)
    with pytest.raises(muhat.InputError, match="another model"):
        muhat.merge([first, second], output=tmp_path / "all")
    with closing(sqlite3.connect(first)) as database:
        database.execute("PRAGMA user_version = 1")
    with pytest.raises(muhat.InputError, match="format 1"):
        muhat.hypotest(MODEL, store=first, **TEST)


def test_a_sharded_grid_gives_the_limit(tmp_path):
    options = {"grid": [2, 2.5, 3, 3.5], "expected": False, "store": tmp_path / "toys", **TEST}
    assert muhat.limit(MODEL, shard=(1, 2), **options).toys > 0
    searched = muhat.limit(MODEL, method="cls-toys", expected=False, seed=1)
    assert muhat.limit(MODEL, **options).observed == pytest.approx(searched.observed, rel=0.05)


def test_dask_survives_a_killed_worker(tmp_path, cli):
    distributed = pytest.importorskip("distributed")
    muhat.save(MODEL, path := tmp_path / "model.json")
    command = "hypotest", path, "--method", "cls-toys", "--toys", 60_000, "--seed", 5, "--json"
    local = {
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
        "scheduler_kwargs": {"dashboard": False},
    }
    with distributed.LocalCluster(n_workers=2, threads_per_worker=1, **local) as cluster:
        killed = []

        def kill_midway():
            deadline = time.monotonic() + 100
            while time.monotonic() < deadline and not any(
                task.state == "memory" for task in list(cluster.scheduler.tasks.values())
            ):
                time.sleep(0.001)
            os.kill(cluster.workers[0].pid, signals.SIGKILL)
            killed.append(True)

        threading.Thread(target=kill_midway, daemon=True).start()
        remote = cli(*command, "--scheduler", cluster.scheduler_address)
        assert killed
    assert remote.json == cli(*command).json


def test_the_limit_lies_beyond_a_second_stretch_that_is_not_excluded():
    """The signal falls back to a trickle at μ = 3, so that values there are allowed again."""
    builder = muhat.Builder(poi="mu")
    builder.channel("SR", observed=[3], samples={"signal": [4], "background": [3]})
    builder.parameter("mu", start=0.5, bounds=(0, None))
    builder.formula("mu * (1 - 0.8 * exp(-(mu - 3)^4 * 2))", samples="signal")
    builder.rate("norm", error=0.1, samples="background")
    model = builder.build()
    tests = [muhat.hypotest(model, mu, method="cls-toys", toys=1000, seed=1) for mu in (2, 3)]
    assert tests[0].cls < 0.05 < tests[1].cls
    limit = muhat.limit(model, method="cls-toys", seed=1)
    assert limit.observed > 3 and "second stretch" in " ".join(limit.warnings)
