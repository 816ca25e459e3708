"""Splitting toys between batch jobs, and merging their stores."""

import re
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path

from muhat.core.errors import InputError
from muhat.core.files import PathLike, replacing
from muhat.core.result import Result, Table
from muhat.toys.blocks import Job, Runner, block_range
from muhat.toys.store import Store

Shard = str | tuple[int, int]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class StoredToys(Result):
    """What a shard or a merge has put into `store`."""

    store: str
    blocks: int
    toys: int

    def tables(self) -> list[Table]:
        row = self.store, f"{self.blocks:,}", f"{self.toys:,}", str(self.seed)
        return [Table(f"Toys stored by {self.method}", ("store", "blocks", "toys", "seed"), [row])]


def parse_shard(shard: Shard) -> tuple[int, int]:
    text = shard if isinstance(shard, str) else "/".join(map(str, shard))
    found = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise InputError(f"A shard is i/n with i from 1 to n, such as 3/10, not {shard!r}.")
    return int(found[1]), int(found[2])


def require_shard_options(shard: Shard, **options: object) -> None:
    parse_shard(shard)
    if missing := [name for name, value in options.items() if value is None]:
        raise InputError(
            f"A shard needs {', '.join(options)}, so that all shards plan the same toys and keep "
            f"them. Missing: {', '.join(missing)}."
        )


def run_shard(
    runner: Runner, requests: Iterable[tuple[Job, int]], shard: Shard, store: PathLike
) -> StoredToys:
    """Run every n-th block of the requests into the runner's store."""
    own, shards = parse_shard(shard)
    wanted = [(job, block) for job, count in requests for block in block_range(job, count)]
    sizes = [job.size for job, _, _ in runner.blocks(wanted[own - 1 :: shards])]
    return StoredToys(
        method=f"shard {own}/{shards}",
        seed=runner.seed,
        store=str(store),
        blocks=len(sizes),
        toys=sum(sizes),
    )


def merge(stores: Sequence[PathLike], *, output: PathLike) -> StoredToys:
    """Join the stores of one model and seed into a new one. Repeated blocks are refused."""
    paths, target = [Path(store) for store in stores], Path(output)
    if not paths:
        raise InputError("There are no stores to merge.")
    if missing := [path for path in paths if not path.is_file()]:
        raise InputError(f"{missing[0]}: There is no such file.")
    if target.exists() and not any(map(target.samefile, paths)):
        raise InputError(f"{target} exists. Name a new file, or list it among the stores to merge.")
    holders: dict[tuple[str, int], Path] = {}
    with ExitStack() as stack:
        merged = stack.enter_context(closing(Store(stack.enter_context(replacing(target)))))
        toys = sum(_copy(path, merged, holders) for path in paths)
    seed = merged.origin.seed if merged.origin else None
    return StoredToys(method="merge", seed=seed, store=str(target), blocks=len(holders), toys=toys)


def _copy(path: Path, merged: Store, holders: dict[tuple[str, int], Path]) -> int:
    """Add one store's blocks, and count their toys."""
    toys = 0
    with closing(Store(path)) as store:
        if store.origin is None:
            raise InputError(f"{path}: The file holds no toys.")
        store.require(merged.origin or store.origin)
        merged.claim(store.origin)
        with merged.together():
            for name in store.contents():
                if name in holders:
                    raise InputError(
                        f"{path}: Block {name[1]} repeats one in {holders[name]}. "
                        "Was a shard run or listed twice?"
                    )
                if (rows := store.get(*name)) is not None:
                    # A job's name ends in the size of its blocks. A scan's points have none.
                    if size := re.search(r"/(\d{1,9})$", str(name[0])):
                        store.require_shape(name[0], rows, int(size[1]))
                    merged.put(*name, rows)
                    holders[name], toys = path, toys + len(rows)
    return toys
