"""The counting calculator as a web page, for this computer only."""

import logging
import socket
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from muhat.core.errors import InferenceError, InputError, missing_extra
from muhat.core.records import Interval, Limit
from muhat.core.result import number, percent
from muhat.methods.interval import interval
from muhat.methods.limit import limit
from muhat.model.building.counting import CONSTRAINTS, counting
from muhat.report.entries import EXAMPLE, MEASURED, Entries, read_entries
from muhat.report.pages import image_of, render
from muhat.toys.executors import thread_count

if TYPE_CHECKING:
    from flask import Flask
    from werkzeug.serving import BaseWSGIServer

LOOPBACK = "127.0.0.1"
MAX_SECONDS = 20
_SEED = 1  # so that one address always shows the same numbers
# matplotlib's style is shared by all threads.
_one_at_a_time = threading.Lock()


class _Answer(NamedTuple):
    """After a refusal there is no `text`, and the reason is in `notes`."""

    name: str
    title: str
    text: str
    notes: list[str]
    warnings: tuple[str, ...] = ()
    result: Limit | Interval | None = None


class _Impatient(ThreadPoolExecutor):
    """Threads for toys, which give up before a visitor would."""

    def __init__(self) -> None:
        super().__init__(thread_count(None))
        self._end = time.monotonic() + MAX_SECONDS

    def submit(self, task: Callable[..., Any], /, *arguments: Any, **options: Any) -> Future[Any]:
        return super().submit(self._in_time, partial(task, *arguments, **options))

    def _in_time(self, task: Callable[[], Any]) -> Any:
        if time.monotonic() > self._end:
            raise InferenceError(
                f"Its toys take over {MAX_SECONDS} s. The command below has no such limit."
            )
        return task()


def create_app() -> "Flask":
    try:
        import flask
    except ImportError:
        raise missing_extra("The calculator", "calculator") from None

    app = flask.Flask(__name__, static_folder=None)
    # Another site could otherwise reach the page under a name of its own.
    app.config["TRUSTED_HOSTS"] = [LOOPBACK, "localhost"]

    @app.get("/")
    def page() -> tuple[str, int]:
        query = flask.request.args
        typed = {name: query.get(name, example) for name, example in EXAMPLE.items()}
        entries = read_entries(typed)
        outcome: dict[str, Any] = {"answers": []}
        if query and not entries.messages:
            with _one_at_a_time:
                outcome = _outcome(entries)
        shown = {"typed": typed, "messages": entries.messages, "constraints": CONSTRAINTS}
        html = render("calculator.html", title="Counting calculator", **shown, **outcome)
        return html, 400 if entries.messages else 200

    return app


def create_server(port: int) -> "BaseWSGIServer":
    """A server that listens on loopback. Port 0 takes any free one."""
    app = create_app()
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    try:
        listener = socket.create_server((LOOPBACK, port))
    except OSError as error:
        raise InputError(f"Cannot use port {port}: {error.strerror}. Try --port 0.") from None
    with listener:
        return make_server(LOOPBACK, port, app, threaded=True, fd=listener.fileno())


def _outcome(entries: Entries) -> dict[str, Any]:
    def run(verb: Callable[..., Any], method: str, **options: Any) -> Any:
        model = counting(**entries.experiment)
        with _Impatient() as threads:
            return verb(
                model, method=method, cl=entries.cl, seed=_SEED, executor=threads, **options
            )

    level = percent(entries.cl)
    calculations = {
        "bayes": (f"Bayesian limit, {level}", partial(run, limit, prior=entries.prior)),
        "cls": (f"CLs limit, {level}", partial(run, limit)),
        "feldman-cousins": (f"Feldman-Cousins interval, {level}", partial(run, interval)),
    }
    answers = [_answer(name, *calculation) for name, calculation in calculations.items()]
    bayesian = answers[0].result
    return {
        "answers": answers,
        "posterior": bayesian and image_of("The posterior", [bayesian], "posterior"),
        "command": _command(entries, list(calculations)),
    }


def _answer(method: str, title: str, run: Callable[[str], Limit | Interval]) -> _Answer:
    try:
        result = run(method)
    except (InferenceError, InputError) as error:
        return _Answer(method, title, "", [f"No result. {error}"])
    notes = [f"Monte Carlo error: ± {number(result.mc_error, 2)}"] if result.mc_error else []
    if isinstance(result, Limit):
        text = f"μ < {number(result.observed)}"
        if result.expected:
            _, low, median, high, _ = (number(value, 4) for value in result.expected)
            notes.append(f"Expected without signal: {median}, with a ±1σ band from {low} to {high}")
    else:
        text = " or ".join(f"{number(low)} ≤ μ ≤ {number(high)}" for low, high in result.segments)
    notes.append(f"{result.method}: {result.basis()}")
    notes += filter(None, [getattr(result, "reason", None)])
    return _Answer(method, title, text, notes, result.warnings, result)


def _command(entries: Entries, methods: list[str]) -> str:
    given = entries.experiment
    words = [f"muhat count --observed {given['observed']}"]
    words += ["--{} {:.15g}+-{:.15g}".format(name, *given[name]) for name in MEASURED]
    words += [f"--constraint {given['constraint']} --cl {entries.cl:.15g} --seed {_SEED}"]
    words += [f"--prior {entries.prior}"] if entries.prior else []
    return " ".join(words + [f"--method {method}" for method in methods])
