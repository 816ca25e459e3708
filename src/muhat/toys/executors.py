"""Where blocks run: threads, or any executor, such as Dask's."""

import os
import pickle
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from functools import cached_property, lru_cache
from numbers import Integral
from typing import Any

from threadpoolctl import threadpool_limits

from muhat.core.errors import InputError, missing_extra

MAX_TOYS = 10**8


def require_count(name: str, value: object) -> None:
    if not isinstance(value, Integral) or int(value) < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {value!r}.")


def require_toys(count: int) -> None:
    require_count("toys", count)
    if count > MAX_TOYS:
        raise InputError(f"{count:,} toys are more than the limit of {MAX_TOYS:,}.")


def thread_count(workers: int | None) -> int:
    """By default, the cores that this process may use."""
    if workers is not None:
        require_count("workers", workers)
        return workers
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Parcel:
    """A task that is pickled once, if at all, and unpacked once by each process that gets it.

    Unpacking rebuilds the model, which can take longer than a block.
    """

    def __init__(self, task: Callable[..., Any]) -> None:
        self.task = task

    @cached_property
    def _packed(self) -> bytes:
        import cloudpickle

        return bytes(cloudpickle.dumps(self.task))

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpacked, (self._packed,)


@lru_cache(maxsize=16)
def _unpacked(packed: bytes) -> Parcel:
    parcel = Parcel(pickle.loads(packed))
    threadpool_limits(1)
    return parcel


@contextmanager
def dask_executor(address: str) -> Iterator[Executor]:
    """An executor on the Dask scheduler at `address`."""
    try:
        from distributed import Client
    except ImportError:
        raise missing_extra("A Dask scheduler", "dask") from None
    try:
        client = Client(address, timeout=10, set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
    with client:
        yield client.get_executor(pure=False)
