"""A progress bar on a terminal, and an early estimate of a long run's time."""

import sys
import time
from contextlib import suppress
from typing import Any

_QUIET_SECONDS = 0.5
_LONG_SECONDS = 10.0


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


class Progress:
    """Counts rows. `expected` is a guess at the total, for a run that plans as it goes."""

    def __init__(self, label: str, advice: str) -> None:
        self.label, self.advice = label, advice
        self.planned = self.expected = self.done = 0
        self._started, self._announced = time.monotonic(), False
        self._bar: Any = None

    def advance(self, rows: int) -> None:
        self.done += rows
        elapsed, total = time.monotonic() - self._started, max(self.planned, self.expected)
        if elapsed < _QUIET_SECONDS:
            return
        if not self._announced and (seconds := elapsed * total / self.done) > _LONG_SECONDS:
            self._announced = True
            note = f"About {total:,} {self.label} will take some {duration(seconds)}. {self.advice}"
            with suppress(OSError):  # A full or closed log is no reason to lose the run.
                print(note.rstrip(), file=sys.stderr, flush=True)
        if sys.stderr.isatty():
            self._bar = self._bar or _started_bar(self.label)
            self._bar.update(self._bar.task_ids[0], completed=self.done, total=total)

    def close(self) -> None:
        if self._bar:
            self._bar.stop()


def _started_bar(label: str) -> Any:
    import rich.console
    import rich.progress

    bar = rich.progress.Progress(
        console=rich.console.Console(stderr=True), transient=True, redirect_stdout=False
    )
    bar.add_task(label)
    bar.start()
    return bar
