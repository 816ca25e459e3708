"""Loading, fits, asymptotic limits and the whole command, beside the peers on one core.

    python benchmarks/fits.py [--seed N] [PART OF A FILE NAME ...]

Needs the extra `peers`. ROOT_PYTHON may name a Python that has ROOT. A peer's time is in
brackets, and does not count, where its answer differs from ours.
"""

from timing import best_time, header, row, use_one_core

use_one_core()

import json
import math
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import nextstat
import pyhf
import subjects

import muhat

# A peer's limit is stopped once it has taken this many times as long as ours, or a second.
PATIENCE = 250
TOOLS = Path(sys.executable).parent


def run(*command, **options):
    return subprocess.run(command, check=True, capture_output=True, **options).stdout


def pyhf_model(path):
    workspace = pyhf.Workspace(json.loads(path.read_text()))
    model = workspace.model()
    return workspace.data(model), model


def timed(action, answer):
    """The warm time of a peer, and whether it gives our answer."""
    try:
        right = answer(action())
        return best_time(action), right
    except Exception:  # peers fail in many ways
        return math.nan, False


def roofit(path, near):
    if "ROOT_PYTHON" not in os.environ:
        return math.nan, False
    with tempfile.TemporaryDirectory() as folder:
        try:
            run(TOOLS / "pyhf", "json2xml", path, "--output-dir", folder)
            script = Path(__file__).resolve().with_name("roofit.py")
            output = run(os.environ["ROOT_PYTHON"], script, cwd=folder, timeout=90)
        except subprocess.SubprocessError:
            return math.nan, False
    seconds, estimate = json.loads(output.splitlines()[-1])
    return seconds, near(estimate)


def _nextstat_limit(text, answers):
    nextstat.set_threads(1)
    model = nextstat.from_pyhf(text)
    answers.put(None)
    start = time.perf_counter()
    try:
        nextstat.upper_limit(model, method="root")
        answers.put(time.perf_counter() - start)
    except Exception:
        answers.put(math.nan)


def nextstat_limit(text, ours):
    """Its seconds and our lead, or lower bounds on them."""
    context, patience = multiprocessing.get_context("spawn"), max(PATIENCE * ours, 1.0)
    answers = context.SimpleQueue()
    process = context.Process(target=_nextstat_limit, args=(text, answers))
    process.start()
    answers.get()
    process.join(patience)
    process.kill()
    if answers.empty():
        return f"> {patience:.2g}", f"> {patience / ours:.0f}"
    seconds = answers.get()
    return ("fails", "-") if math.isnan(seconds) else (seconds, seconds / ours)


def shown(timing):
    seconds, right = timing
    return "-" if math.isnan(seconds) else 1e3 * seconds if right else f"({1e3 * seconds:.0f})"


def lead(timings, ours):
    """Over the fastest peer that is right or, if none is, that finishes."""
    right = [seconds for seconds, is_right in timings if is_right]
    return min(right or [s for s, _ in timings if not math.isnan(s)], default=math.nan) / ours


def compare(path):
    model, text = muhat.load(path), path.read_text()
    (data, theirs), other = pyhf_model(path), nextstat.from_pyhf(text)
    best, limit = muhat.fit(model), partial(muhat.limit, model, method="cls-asymptotic")
    value, name = limit().observed, path.stem.removeprefix("atlas-")[:26]

    def near(estimate):
        return abs(estimate - best.values[model.poi]) < 0.1 * best.errors[model.poi]

    fits = [
        timed(
            partial(pyhf.infer.mle.fit, data, theirs), lambda x: near(x[theirs.config.poi_index])
        ),
        timed(partial(nextstat.fit, other), lambda fit: near(fit.parameters[other.poi_index()])),
        roofit(path, near),
    ]
    bounds = theirs.config.suggested_bounds()
    bounds[theirs.config.poi_index] = (0, max(bounds[theirs.config.poi_index][1], 2 * value))
    tests = [
        timed(partial(test, value), lambda cls: abs(cls / 0.05 - 1) < 0.05)
        for test in (
            partial(pyhf.infer.hypotest, data=data, pdf=theirs, par_bounds=bounds),
            lambda value: nextstat.hypotest(value, other),
        )
    ]
    fit_time, limit_time = best_time(partial(muhat.fit, model)), best_time(limit)
    load = best_time(partial(muhat.load, path), 0.3), best_time(partial(pyhf_model, path), 0.3)
    return (
        (name, len(model.parameters), 1e3 * fit_time, *map(shown, fits), lead(fits, fit_time)),
        (name, 1e3 * limit_time, *nextstat_limit(text, limit_time), lead(tests, limit_time)),
        (name, 1e3 * load[0], 1e3 * load[1], load[1] / load[0]),
    )


def commands(paths):
    header("model", "`muhat limit` (s)", "`pyhf cls` (s)", "ratio")
    for path in paths:
        ours = partial(run, TOOLS / "muhat", "limit", path, "--method", "cls-asymptotic")
        times = best_time(ours, 2), best_time(partial(run, TOOLS / "pyhf", "cls", path), 3)
        row(path.stem, *times, times[1] / times[0])


def main():
    pyhf.set_backend("jax", precision="64b")
    nextstat.set_threads(1)
    paths = subjects.workspaces(subjects.arguments(__doc__).parse_args())
    header("model", "parameters", "fit (ms)", "pyhf", "NextStat", "RooFit", "ratio")
    results = []
    for path in paths:
        results.append(compare(path))
        row(*results[-1][0])
    header("model", "limit (ms)", "NextStat (s)", "ratio", "a peer's one CLs / our limit")
    for result in results:
        row(*result[1])
    header("model", "load (ms)", "pyhf", "ratio")
    for result in results:
        row(*result[2])
    commands([path for path in paths if "sbottom-A" in path.name or "2L0J" in path.name])


if __name__ == "__main__":
    main()
