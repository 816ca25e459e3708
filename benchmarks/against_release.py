"""Time the corpus's template models against another version of muhat, on one core.

    python benchmarks/against_release.py OTHER/src [PART OF A FILE NAME ...]

Each figure is this version's time over the other's. Both use the file's own likelihood. A job
starts from the file: a fit, an asymptotic limit with its band, and a test with 100 toys a side.
That test is mostly its trial for other minima, so the last column has the cost of further toys.
"""

from timing import CORPUS, best_time, header, row, use_one_core

use_one_core()

import inspect
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path


def measure(parts):
    import muhat

    literal = {"literal": True} if "literal" in inspect.signature(muhat.load).parameters else {}
    workspaces = sorted(CORPUS.glob("data/histfactory/*.json"))
    for path in workspaces:
        if not any(part in path.name for part in parts):
            continue

        def load(path=path):
            return muhat.load(path, **literal)

        def toys(count, value):
            return muhat.hypotest(load(), value, method="cls-toys", toys=count, seed=1)

        value = muhat.limit(load(), method="cls-asymptotic").observed
        jobs = (
            load,
            lambda: muhat.fit(load()),
            lambda: muhat.limit(load(), method="cls-asymptotic"),
            partial(toys, 100, value),
            partial(toys, 400, value),
        )
        *times, more = (best_time(job, 0.5) for job in jobs)
        print(json.dumps([path.stem, *times, more - times[-1]]), flush=True)


def main(other, parts):
    times = []
    for source in (Path(__file__).parents[1] / "src", other):
        cache = os.environ.get("MUHAT_CACHE_DIR") or tempfile.gettempdir()
        environment = os.environ | {"PYTHONPATH": str(source), "MUHAT_CACHE_DIR": cache}
        command = [sys.executable, __file__, "--measure", *parts]
        lines = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
        times.append([json.loads(line) for line in lines.splitlines()])
    header("model", "load", "fit", "limit", "test with toys", "further toys")
    for (name, *ours), (_, *theirs) in zip(*times, strict=True):
        row(name, *(new / old for new, old in zip(ours, theirs, strict=True)))


if __name__ == "__main__":
    first, *parts = sys.argv[1:]
    measure(parts) if first == "--measure" else main(first, parts or [""])
