"""CPU time and peak memory of every command and public function, on a small and a large input.

    python benchmarks/everything.py [--seed N] [--cap SECONDS] [--input large] [PATTERN ...]

A pattern is a glob on the first column, such as fit, "limit*" or "muhat scan". The inputs are
generated from the seed; their sizes are in everything_cases.py. Where the corpus is present, some
functions also run on a point of a patchset, which the seed picks.

Each cell is a process of its own on one core, with the kernels compiled beforehand. A command's
time includes its start-up. A function starts with the libraries imported, and its time is split
into loading (or making) its arguments, the call, and drawing the default plot to a PNG file.
"""

from timing import CORPUS, header, row, use_one_core

use_one_core()

import argparse
import http.client
import json
import os
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from contextlib import chdir
from fnmatch import fnmatchcase
from importlib import import_module
from pathlib import Path

import everything_cases as cases

import muhat
from muhat.cli.contents import MODULES

INPUTS = ("small", "large", "corpus")


class Given:
    """A case's arguments. Those in `cases.GIVEN` are made on demand, and that is timed."""

    def __init__(self, size, seed):
        self.size, self.seed, self.n, self.loading = size, seed, size.count, 0.0
        self.toys = {"toys": size.toys, "seed": seed}
        self.terms = [f"{10 + k % 3}+{2 + k % 2}-2.5" for k in range(size.terms)]
        self.z = [100 * plane for plane in range(size.planes)]
        self.background, self.patchset = "background.json", "patchset.json"
        self.source, self.note = {"source": "model.json"}, ""

    def use_corpus(self, case):
        choose = random.Random(f"{self.seed} {case}").choice
        folder = choose(sorted(CORPUS.glob("data/patchsets/*")))
        self.background, self.patchset = folder / "BkgOnly.json", folder / "patchset.json"
        point = choose(json.loads(self.patchset.read_text())["patches"])["metadata"]["name"]
        self.source = {"source": self.background, "patchset": self.patchset, "patch": point}
        self.source["ignore_digest"] = True  # That of the simplified 1Lbb set differs.
        self.note = f" ({folder.name}{'' if case == 'scan' else f', {point}'})"

    def __getattr__(self, name):
        start, before = time.process_time(), self.loading
        made = cases.GIVEN[name](self)
        self.loading = before + time.process_time() - start
        return made

    def fill(self, text):
        lists = {"terms": " ".join(self.terms), "z": ",".join(map(str, self.z))}
        return text.format(**vars(self) | lists)


def limit_time(cap):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    signal.setitimer(signal.ITIMER_REAL, cap)


def in_child(action):
    """Its wait status, its use of resources, and the text that `action` returns."""
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, (action() or "").encode())
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(writing)
    with os.fdopen(reading) as stream:
        text = stream.read()
    return *os.wait4(child, 0)[1:], text


def time_function(case, given):
    from muhat.core.result import Result
    from muhat.plot.drawing import kinds

    start = time.process_time()
    result = cases.FUNCTIONS[case](given)
    called = time.process_time()
    times = [given.loading, called - start - given.loading]
    if isinstance(result, Result) and kinds(type(result)):
        result.plot(file="plot.png")
        times.append(time.process_time() - called)
    return " + ".join(f"{seconds:.3f}" for seconds in times)


def run_function(case, given, cap):
    return in_child(lambda: limit_time(cap) or time_function(case, given))


def run_command(case, given, cap):
    words = [sys.executable, "-m", "muhat", *given.fill(f"{case} {cases.COMMANDS[case]}").split()]
    process = subprocess.Popen(words, stdout=subprocess.PIPE, preexec_fn=lambda: limit_time(cap))
    if case == "calculator":
        ask_calculator(process, given)
    process.stdout.read()
    _, status, usage = os.wait4(process.pid, 0)
    return status, usage, f"{usage.ru_utime + usage.ru_stime:.2f}"


def ask_calculator(process, given):
    """Fetch one answer from the server that `process` is, and stop it."""
    try:
        if address := re.search(r"http://([^/]+)/", process.stdout.readline().decode()):
            connection = http.client.HTTPConnection(address[1])
            connection.request("GET", given.fill(cases.CALCULATOR_PAGE))
            assert b"Bayesian limit" in connection.getresponse().read()
    except ConnectionError:
        pass  # It has reached the cap, which its status shows.
    finally:
        os.kill(process.pid, signal.SIGINT)


def cells(status, usage, text, cap):
    if status:
        capped = os.waitstatus_to_exitcode(status) == -signal.SIGALRM
        text = f"over {cap:g}" if capped else "FAILED"
    return text, round(usage.ru_maxrss / 1024)


def require_every_case():
    missing = set(muhat.__all__) - cases.NOT_CALLED - set(cases.FUNCTIONS)
    missing |= set(MODULES) - set(cases.COMMANDS)
    if missing:
        sys.exit(f"everything_cases.py has no case for: {', '.join(sorted(missing))}")


def warm_up(seed):
    """Import the libraries, and compile or load the kernels of each kind of model."""
    for name in muhat.__all__:
        getattr(muhat, name)
    import_module("sklearn.ensemble")
    with chdir("small"):
        for case in ("limit bayes", "limit cls-toys", "unbinned", "custom", "fit_tracks"):
            time_function(case, Given(cases.SIZES["small"], seed))


def prepare(options):
    from everything_inputs import write_inputs

    for name in {"small", *options.input} & set(cases.SIZES):
        Path(name).mkdir()
        with chdir(name):
            write_inputs(cases.SIZES[name], options.seed)
    warm_up(options.seed)


def print_rows(run, labels, options):
    """Returns whether every case has worked or reached the cap."""
    texts = []
    for case, label in labels.items():
        line = []
        for name in options.input:
            folder = "small" if name == "corpus" else name
            given = Given(cases.SIZES[folder], options.seed)
            if name == "corpus":
                if label not in cases.ON_THE_CORPUS:
                    line += ["", ""]
                    continue
                given.use_corpus(case)
            with chdir(folder):
                text, memory = cells(*run(case, given, options.cap), options.cap)
            texts.append(text)
            line += [text + given.note, memory]
        row(label, *line)
    return "FAILED" not in texts


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--cap", type=float, default=8, help="seconds for each cell")
    parser.add_argument("--input", action="append", choices=INPUTS)
    options = parser.parse_args()
    options.input = options.input or INPUTS[: 3 if (CORPUS / "data").is_dir() else 2]
    require_every_case()

    def chosen(table, prefix):
        labels = {case: prefix + case for case in table}
        return {c: s for c, s in labels.items() if any(fnmatchcase(s, p) for p in options.patterns)}

    commands, functions = chosen(cases.COMMANDS, "muhat "), chosen(cases.FUNCTIONS, "")
    if not (commands or functions):
        sys.exit("No case matches.")
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        if in_child(lambda: prepare(options))[0]:
            sys.exit("The inputs could not be made.")
        times = (f"{name}: load + run + plot (s)" for name in options.input)
        header("case", *(cell for title in times for cell in (title, "MB")))
        # Commands go first, since a child's peak memory starts from that of this process.
        worked = print_rows(run_command, commands, options)
        if functions:
            warm_up(options.seed)
            worked &= print_rows(run_function, functions, options)
    sys.exit(not worked)


main()
