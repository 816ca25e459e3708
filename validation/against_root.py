"""Compare −ln L with ROOT's, between the start values and random points near them.

Usage: against_root.py [--hs3] [--mass MASS] FILE...

A datacard goes through text2workspace.py. With --hs3, muhat writes each model as HS3, and ROOT
reads that. ROOT_PYTHON is the Python of a ROOT installation, with Combine if a file needs it; it
may be a command with arguments. Exits with status 1 if a change differs by over 0.01 and 0.1%.
"""

import argparse
import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import muhat

ROOT_PYTHON = shlex.split(os.environ.get("ROOT_PYTHON", "python"))
TEXT2WORKSPACE = (
    "import runpy, shutil; runpy.run_path(shutil.which('text2workspace.py'), run_name='__main__')"
)


def nearby_points(model, count=3):
    """Each free parameter moves by a share of its constraint's width, or else by about 0.3%."""
    parameters, generator = model.parameters, np.random.default_rng(1)
    start = parameters.start
    steps = np.where(
        np.isnan(parameters.widths), 3e-3 * np.abs(start) + 1e-5, 0.4 * parameters.widths
    )
    moved = start + steps * ~parameters.fixed * generator.normal(size=(count, len(start)))
    inside = np.where(parameters.fixed, start, np.clip(moved, parameters.lower, parameters.upper))
    return [dict(zip(parameters.labels, x.tolist(), strict=True)) for x in (start, *inside)]


def root_values(request):
    worker = Path(__file__).with_name("root_likelihood.py")
    run = subprocess.run(
        [*ROOT_PYTHON, worker], input=json.dumps(request), text=True, capture_output=True
    )
    if "RESULT" not in run.stdout:
        raise RuntimeError((run.stderr.strip() or run.stdout)[-300:])
    return np.array(json.loads(run.stdout.rpartition("RESULT")[2].splitlines()[0]))


def changes(file, mass, through_hs3, scratch):
    """muhat's and ROOT's."""
    is_card = file.suffix in (".txt", ".dat")
    model = muhat.load(file, literal=not through_hs3, mass=mass if is_card else None)
    points = nearby_points(model)
    request = {"file": str(file), "points": points}
    if through_hs3:
        conversion = muhat.to_hs3(model)
        conversion.save(scratch / "model.json")
        names = {name: conversion.names.get(name, name) for name in points[0]}
        # ROOT drops the constraint of a parameter that has no effect, so those stay where they are.
        objects = conversion.workspace.get("functions", []) + conversion.workspace["distributions"]
        used = set(re.findall(r"\w+", str([o for o in objects if "_constraint" not in o["name"]])))
        points = [points[0] | {k: v for k, v in p.items() if names[k] in used} for p in points]
        renamed = [{names[name]: value for name, value in point.items()} for point in points]
        request = {"file": str(scratch / "model.json"), "points": renamed}
    elif is_card:
        arguments = [file.name, "-m", str(mass or 120), "-o", scratch / "card.root"]
        run = subprocess.run(
            [*ROOT_PYTHON, "-c", TEXT2WORKSPACE, *arguments],
            cwd=file.parent,
            capture_output=True,
            text=True,
        )
        if run.returncode:
            raise RuntimeError(run.stderr.strip()[-200:])
        request |= {"file": str(scratch / "card.root"), "mass": mass}
    ours, theirs = np.array([model.nll(point) for point in points]), root_values(request)
    return ours[1:] - ours[0], theirs[1:] - theirs[0]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("files", nargs="+", type=Path)
    parser.add_argument("--mass", type=float)
    parser.add_argument("--hs3", action="store_true")
    arguments, failed = parser.parse_args(), False
    for file in arguments.files:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                ours, theirs = changes(file.resolve(), arguments.mass, arguments.hs3, Path(scratch))
        except (muhat.InputError, RuntimeError) as error:
            print(
                f"{file}: {type(error).__name__}: {' '.join(str(error).split())[-300:]}", flush=True
            )
            failed = True
            continue
        agrees = bool((np.abs(ours - theirs) <= np.maximum(0.01, 1e-3 * np.abs(theirs))).all())
        verdict = "agrees" if agrees else "DIFFERS"
        gap = np.abs(ours - theirs).max()
        print(
            f"{file}: {verdict}, by {gap:.2g} in {np.abs(theirs).max():.4g}",
            flush=True,
        )
        failed |= not agrees
    return failed


if __name__ == "__main__":
    sys.exit(main())
