"""From a card with workspace shapes to its asymptotic limit, against Combine's two commands.

python benchmarks/workspace_cards.py

COMBINE_PREFIX is a command that runs its arguments where Combine is installed. Both sides are in
CPU seconds. Combine's include starting its two programs, and muhat's are within a running Python.
"""

import json
import os
import resource
import shlex
import subprocess
import tempfile
import time

from timing import CORPUS, header, row, use_one_core

import muhat

PREFIX, PATIENCE = shlex.split(os.environ.get("COMBINE_PREFIX", "")), 300
MULTI_SIGNAL = "HiggsAnalysis.CombinedLimit.PhysicsModel:multiSignalModel"


def ours(path, entry):
    start = time.process_time()
    model = muhat.load(path, mass=entry["mass"], poi_map=entry.get("poi_map"))
    limit = muhat.limit(model, method="cls-asymptotic")
    return time.process_time() - start, limit


def theirs(path, entry):
    """The time, and the status of the command that ran last."""
    before, mass = resource.getrusage(resource.RUSAGE_CHILDREN), ["-m", str(entry["mass"])]
    maps = [word for text in entry.get("poi_map", ()) for word in ("--PO", text)]
    model = ["-P", MULTI_SIGNAL, *maps] * bool(maps)
    with tempfile.TemporaryDirectory() as scratch:
        for folder, command in (
            (path.parent, ["text2workspace.py", path.name, "-o", f"{scratch}/w.root", *model]),
            (scratch, ["timeout", str(PATIENCE), "combine", "-M", "AsymptoticLimits", "w.root"]),
        ):
            run = subprocess.run([*PREFIX, *command, *mass], cwd=folder, capture_output=True)
            if run.returncode:
                break
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return sum(after[:2]) - sum(before[:2]), run.returncode


if __name__ == "__main__":
    use_one_core()
    entries = json.loads((CORPUS / "reference" / "workspace-cards.json").read_text())
    paths = {name: CORPUS / "data" / "workspace-cards" / name for name in entries}
    first = next(iter(entries))
    ours(paths[first], entries[first])  # It may compile.
    times = {name: ours(paths[name], entry)[0] for name, entry in entries.items()}
    header("card", "muhat (s)", "Combine (s)", "lead")
    for name, entry in entries.items():
        seconds, status = theirs(paths[name], entry)
        over = "over " * (status == 124)
        peer = (f"{over}{seconds:.1f}", f"{over}{seconds / times[name]:.0f}×")
        row(
            name.partition("/")[0],
            f"{times[name]:.3g}",
            *(peer if over or not status else ("fails", "")),
        )
