"""Finished blocks on disk: an SQLite file, to which each block is committed as it arrives."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.files import PathLike
from muhat.core.model import Model

FORMAT_VERSION = 2
_APPLICATION = int.from_bytes(b"muht")
_PROBES = 3


class Origin(NamedTuple):
    """What the blocks were made from. `probes` may differ in their last digits between machines."""

    seed: int
    digest: str
    probes: list[float]

    def same_model(self, other: "Origin") -> bool:
        return self.digest == other.digest and np.allclose(
            self.probes, other.probes, rtol=1e-9, atol=1e-9, equal_nan=True
        )


def origin_of(model: Model, seed: int) -> Origin:
    """Know a model by its parameters, its data, and its likelihood at a few points."""
    parameters, generator = model.parameters, np.random.default_rng(0)
    digest = hashlib.sha256(json.dumps(parameters.labels).encode())
    for array in (model.data, parameters.start, *model.region()):
        digest.update(np.asarray(array, dtype="<f4").tobytes())
    widths = np.nan_to_num(parameters.widths, nan=0.1)
    points = parameters.start + widths * generator.uniform(-0.5, 1, (_PROBES, len(parameters)))
    points = np.clip(points, parameters.lower, parameters.upper)
    points[0] = parameters.start
    values, gradients = model.evaluate_each(points, model.data[None])
    slopes = np.where(np.isfinite(values), np.abs(gradients * widths).sum(axis=1), 0)
    return Origin(seed, digest.hexdigest(), [*values.tolist(), *slopes.tolist()])


class Store:
    """Arrays by (key, block number), all from one `origin`, which is None in a new store."""

    def __init__(self, path: PathLike) -> None:
        self.path = Path(path)
        with self._explained():
            self._database = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            try:
                self.origin = self._read_origin()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, ValueError, TypeError, EOFError) as error:
            raise InputError(f"{self.path}: Cannot use this as a toy store: {error}.") from None

    def _read_origin(self) -> Origin | None:
        ask = self._database.execute
        if not ask("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return None
        if ask("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise ValueError("it belongs to another program")
        if (version := ask("PRAGMA user_version").fetchone()[0]) != FORMAT_VERSION:
            raise ValueError(f"it has format {version}, and this muhat reads {FORMAT_VERSION}")
        return Origin(*json.loads(ask("SELECT value FROM origin").fetchone()[0]))

    def claim(self, origin: Origin) -> None:
        """Dedicate a new store to `origin`; refuse one that holds anything else."""
        with self._explained(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if (known := self._read_origin()) is None:
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("CREATE TABLE origin (value)")
                database.execute("CREATE TABLE blocks (key, block, rows, PRIMARY KEY (key, block))")
                database.execute("INSERT INTO origin VALUES (?)", [json.dumps(origin)])
        self.origin = known or origin
        self.require(origin)

    def require(self, origin: Origin) -> None:
        if self.origin and not self.origin.same_model(origin):
            raise InputError(f"{self.path}: These toys were made for another model or other data.")
        if self.origin and self.origin.seed != origin.seed:
            raise InputError(
                f"{self.path}: These toys were made with seed {self.origin.seed}, "
                f"not {origin.seed}."
            )

    def contents(self) -> list[tuple[str, int]]:
        with self._explained():
            return self._database.execute("SELECT key, block FROM blocks").fetchall()

    def get(self, key: str, block: int) -> Floats | None:
        with self._explained():
            query = "SELECT rows FROM blocks WHERE key = ? AND block = ?"
            found = self._database.execute(query, (key, block)).fetchone()
            return found and np.lib.format.read_array(io.BytesIO(found[0]), allow_pickle=False)

    def put(self, key: str, block: int, rows: Floats) -> None:
        np.save(packed := io.BytesIO(), rows, allow_pickle=False)
        with self._explained():
            query = "INSERT OR IGNORE INTO blocks VALUES (?, ?, ?)"
            self._database.execute(query, (key, block, packed.getvalue()))

    @contextmanager
    def together(self) -> Iterator[None]:
        """Commit the blocks put inside all at once."""
        with self._database as database:
            database.execute("BEGIN")
            yield
