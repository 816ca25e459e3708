"""Run random tasks in fixed-size blocks, with the same numbers however they are run.

    job = Job(("purpose", mu), partial(task, model, mu), block_size(model))
    with Runner(model, seed=seed, workers=workers, executor=executor, store=store) as runner:
        rows = runner.run(job, 1000)
        more = runner.run(job, 4000)  # starts with the same 1,000, which are not run again

Block b of a job is `task(generator_for(seed, *key, b), size)`.
"""

from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import islice
from typing import Any, Self

import numpy as np
from threadpoolctl import threadpool_limits

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.files import PathLike
from muhat.model.model import Model
from muhat.toys.executors import Parcel, require_toys, thread_count
from muhat.toys.progress import Progress
from muhat.toys.seeds import chosen_seed, generator_for
from muhat.toys.store import Store, origin_of

Key = tuple[str | float, ...]
# Blocks handed to someone else's executor at a time: enough for a large cluster.
_REMOTE_BLOCKS = 1024


@dataclass(frozen=True, eq=False)
class Job:
    """`task(generator, size)` returns an array of `size` rows, and can be pickled.

    `key` must hold every option that changes the rows, since stored blocks are found by it.
    """

    key: Key
    task: Callable[[np.random.Generator, int], Floats]
    size: int

    @cached_property
    def name(self) -> str:
        parts = (part if isinstance(part, str) else repr(float(part)) for part in self.key)
        return "/".join([*parts, str(self.size)])


def block_size(model: Model) -> int:
    """Toys in a block: enough to hide Python's overhead, and few enough to answer Ctrl-C."""
    size = len(model.data) + len(model.parameters)
    size *= 1 + sum(map(len, model.search_grids.values())) // 5  # a rough fit at each position
    steps = ((30, 1000), (100, 500), (200, 250), (400, 100), (1000, 50))
    return next((toys for most, toys in steps if size <= most), max(min(25, 10**7 // size), 1))


def _run_block(parcel: Parcel, seed: int, key: Key, block: int, size: int) -> Floats:
    return np.asarray(parcel.task(generator_for(seed, *key, block), size), dtype=float)


class Runner:
    """Runs jobs on threads or an executor, inside a `with`. `seed` is the one to record.

    With a `store`, finished blocks are saved and never run again, and the seed defaults to the
    store's. `label` names the rows, and `advice` follows the time estimate of a long run.
    """

    def __init__(
        self,
        model: Model,
        *,
        seed: int | None = None,
        workers: int | None = None,
        executor: Executor | None = None,
        store: PathLike | None = None,
        label: str = "toys",
        advice: str = "",
    ) -> None:
        if executor is not None and not hasattr(executor, "submit"):
            raise InputError(f"executor must be a concurrent.futures.Executor, not {executor!r}.")
        threads = thread_count(workers)
        self._ahead = 2 * threads if executor is None else _REMOTE_BLOCKS
        self._finished: dict[tuple[str, int], Floats] = {}
        self.progress = Progress(label, advice)
        with ExitStack() as stack:
            self._store = None if store is None else stack.enter_context(closing(Store(store)))
            if seed is None and self._store and self._store.origin:
                seed = self._store.origin.seed
            self.seed = chosen_seed(seed)
            if self._store:
                self._store.claim(origin_of(model, self.seed), model)
            stack.enter_context(threadpool_limits(1))
            stack.callback(self.progress.close)
            self._executor = executor or stack.enter_context(ThreadPoolExecutor(threads))
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def run(self, job: Job, count: int) -> Floats:
        """The job's first `count` rows."""
        return self.run_all([(job, count)])[0]

    def run_all(self, requests: Iterable[tuple[Job, int]]) -> list[Floats]:
        """`run` for several (job, count), whose blocks share the workers."""
        requests = list(requests)
        wanted = [(job, block) for job, count in requests for block in block_range(job, count)]
        new = {(j.name, b): (j, b) for j, b in wanted if (j.name, b) not in self._finished}
        for job, block, rows in self.blocks(new.values()):
            self._finished[job.name, block] = rows
        return [
            np.concatenate([self._finished[job.name, b] for b in block_range(job, count)])[:count]
            for job, count in requests
        ]

    def blocks(self, wanted: Iterable[tuple[Job, int]]) -> Iterator[tuple[Job, int, Floats]]:
        """(job, block number, rows) in the order asked for. Only early arrivals are kept."""
        wanted, stored = list(wanted), set(self._store.contents() if self._store else ())
        missing = [(job, block) for job, block in wanted if (job.name, block) not in stored]
        self.progress.planned += sum(job.size for job, _ in missing)
        self.progress.expected -= sum(j.size for j, block in wanted if (j.name, block) in stored)
        arrived: dict[tuple[str, int], Floats] = {}
        with closing(self._computed(missing)) as computed:
            for job, block in wanted:
                place = job.name, block
                if (
                    self._store
                    and place in stored
                    and (rows := self._store.get(*place)) is not None
                ):
                    arrived[place] = rows
                while place not in arrived:
                    done, number, rows = next(computed)
                    if self._store:
                        self._store.put(done.name, number, rows)
                    self.progress.advance(done.size)
                    arrived[done.name, number] = rows
                if self._store:
                    self._store.require_shape(job.name, arrived[place], job.size)
                yield job, block, arrived.pop(place)

    def _computed(self, wanted: list[tuple[Job, int]]) -> Generator[tuple[Job, int, Floats]]:
        parcels = {job.name: Parcel(job.task) for job, _ in wanted}
        queue = iter(wanted)
        running: dict[Future[Floats], tuple[Job, int]] = {}
        try:
            while True:
                for job, block in islice(queue, self._ahead - len(running)):
                    arguments = parcels[job.name], self.seed, job.key, block, job.size
                    running[self._executor.submit(_run_block, *arguments)] = job, block
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    yield *running.pop(future), future.result()
        finally:
            for future in running:
                future.cancel()


def block_range(job: Job, count: int) -> range:
    """The blocks that hold the first `count` rows."""
    require_toys(count)
    return range(-(-count // job.size))


@contextmanager
def on_demand(model: Model, **options: Any) -> Iterator[Callable[[], Runner]]:
    """Gives the means to start a `Runner`, once, for a calculation that may need no toys."""
    with ExitStack() as stack:
        yield cache(lambda: stack.enter_context(Runner(model, **options)))
