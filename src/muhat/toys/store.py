"""Finished blocks on disk: an SQLite file, to which each block is committed as it arrives."""

import hashlib
import io
import json
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.files import PathLike

if TYPE_CHECKING:  # Merging stores needs no kernels.
    from muhat.model.model import Model

FORMAT_VERSION = 3
_WITHOUT_CHECKSUMS = 2  # Such a store is read and extended as it is.
_APPLICATION = int.from_bytes(b"muht")
_PROBES = 3


class Origin(NamedTuple):
    """What the blocks were made from. `probes` may differ in their last digits between machines."""

    seed: int
    digest: str
    probes: list[float]

    def same_model(self, other: "Origin", model: "Model | None" = None) -> bool:
        """Give the `model` if this origin may come from a store of format 2.

        Its release integrated functions in another way, and laid out the data of templates that
        are joined to other channels in another order.
        """
        tolerance = 1e-5 if model and model.others else 1e-9
        return (
            self.digest == other.digest or bool(model and model.others and model.templates)
        ) and (
            np.allclose(self.probes, other.probes, rtol=tolerance, atol=tolerance, equal_nan=True)
        )


def origin_of(model: "Model", seed: int) -> Origin:
    """Know a model by its parameters, its data, and its likelihood at a few points."""
    from muhat.model.conventions import floored_samples

    parameters, generator = model.parameters, np.random.default_rng(0)
    digest = hashlib.sha256(json.dumps(parameters.labels).encode())
    for array in (model.data, parameters.start, *model.region()):
        digest.update(np.asarray(array, dtype="<f4").tobytes())
    # The points lie too near the start to meet a floor.
    if floored_samples(model.description):
        digest.update(b"floored")
    widths = np.nan_to_num(parameters.widths, nan=0.1)
    points = parameters.start + widths * generator.uniform(-0.5, 1, (_PROBES, len(parameters)))
    # Stores of format 2 kept to the range of a scan only in models of templates alone.
    scan_ends = parameters.upper if model.others else parameters.file_ranges[1]
    points = np.clip(points, parameters.lower, np.minimum(parameters.upper, scan_ends))
    points[0] = parameters.start
    values, gradients = model.evaluate_each(points, model.data[None])
    slopes = np.where(np.isfinite(values), np.abs(gradients * widths).sum(axis=1), 0)
    return Origin(seed, digest.hexdigest(), [*values.tolist(), *slopes.tolist()])


def _other_reading(model: "Model", known: Origin) -> str:
    """What to do, if the toys are for the same file, read to the letter."""
    from muhat.model.conventions import literal, without_scan_range
    from muhat.model.model import Model

    advice = "load it with literal=True (--literal)"
    readings = {
        advice: literal(model.description),
        f"{advice}, and remove the upper bound on the parameter of interest, which they ignored": (
            without_scan_range(literal(model.description))
        ),
    }
    for remedy, description in readings.items():
        with suppress(InputError):  # a start value beyond the format's range
            if origin_of(Model(description), known.seed).same_model(known, model):
                return (
                    " It is this one as the file's own tool reads it, without floors or lifted "
                    f"ranges. To resume, {remedy}. Otherwise name a new store."
                )
    return ""


def _checksum(label: object, content: bytes) -> bytes:
    return hashlib.sha256(json.dumps(label).encode() + content).digest()


class Store:
    """Arrays by (key, block number), all from one `origin`, which is None in a new store."""

    def __init__(self, path: PathLike) -> None:
        self.path, self._checked = Path(path), True
        self._layouts: dict[str, tuple[object, ...]] = {}
        with self._explained():
            self._database = sqlite3.connect(self.path, timeout=60, isolation_level=None)
            try:
                self.origin = self._read_origin()
                if self._database.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
                    raise self.damaged("its tables are inconsistent")
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._database.close()

    def damaged(self, symptom: str) -> InputError:
        return InputError(
            f"{self.path}: The toy store is damaged: {symptom}. Delete it and run its toys again."
        )

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except (sqlite3.Error, ValueError, TypeError) as error:
            if getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT"):
                raise self.damaged("it is cut short or overwritten") from None
            raise InputError(f"{self.path}: Cannot use this as a toy store: {error}.") from None

    def _read_origin(self) -> Origin | None:
        ask = self._database.execute
        if not ask("SELECT count(*) FROM sqlite_master").fetchone()[0]:
            return None
        if ask("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise ValueError("it belongs to another program")
        version = ask("PRAGMA user_version").fetchone()[0]
        if version not in (_WITHOUT_CHECKSUMS, FORMAT_VERSION):
            raise ValueError(f"it has format {version}, and this muhat reads 2 and 3")
        self._checked = version == FORMAT_VERSION
        text, *checksum = ask("SELECT * FROM origin").fetchone()
        if checksum != self._checksums(text, b""):
            raise self.damaged("its seed and model fail their checksum")
        return Origin(*json.loads(text))

    def _checksums(self, label: object, content: bytes) -> list[bytes]:
        """The last column of a row, if this format has it."""
        return [_checksum(label, content)] if self._checked else []

    def claim(self, origin: Origin, model: "Model | None" = None) -> None:
        """Dedicate a new store to `origin`, that of `model`; refuse one that holds another's."""
        with self._explained(), self._database as database:
            database.execute("BEGIN IMMEDIATE")
            if (known := self._read_origin()) is None:
                database.execute(f"PRAGMA application_id = {_APPLICATION}")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
                database.execute("CREATE TABLE origin (value, checksum)")
                database.execute(
                    "CREATE TABLE blocks (key, block, rows, checksum, PRIMARY KEY (key, block))"
                )
                text = json.dumps(origin)
                database.execute("INSERT INTO origin VALUES (?, ?)", [text, _checksum(text, b"")])
        self.origin = known or origin
        self.require(origin, model)

    def require(self, origin: Origin, model: "Model | None" = None) -> None:
        if self.origin and not self.origin.same_model(origin, None if self._checked else model):
            advice = "" if model is None else _other_reading(model, self.origin)
            raise InputError(
                f"{self.path}: These toys were made for another model or other data.{advice}"
            )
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
            query = "SELECT * FROM blocks WHERE key = ? AND block = ?"
            if (found := self._database.execute(query, (key, block)).fetchone()) is None:
                return None
            _, _, content, *checksum = found
            if checksum != self._checksums((key, block), content):
                raise self.damaged(f"block {block} fails its checksum")
        try:
            return np.lib.format.read_array(io.BytesIO(content), allow_pickle=False)
        except (ValueError, TypeError, EOFError, SyntaxError, TokenError, MemoryError):
            raise self.damaged(f"block {block} is not an array") from None

    def require_shape(self, key: str, rows: Floats, size: int) -> None:
        """Every block of a job, stored or new, has `size` rows of the same floats."""
        wanted = self._layouts.setdefault(key, (size, *rows.shape[1:]))
        if rows.shape != wanted or rows.dtype.str[1:] != "f8":
            raise self.damaged(f"its blocks of {size} toys are not all floats of one shape")

    def put(self, key: str, block: int, rows: Floats) -> None:
        np.save(packed := io.BytesIO(), rows, allow_pickle=False)
        row = key, block, packed.getvalue(), *self._checksums((key, block), packed.getvalue())
        with self._explained():
            query = f"INSERT OR IGNORE INTO blocks VALUES ({', '.join('?' * len(row))})"
            self._database.execute(query, row)

    @contextmanager
    def together(self) -> Iterator[None]:
        """Commit the blocks put inside all at once."""
        with self._explained(), self._database as database:
            database.execute("BEGIN")
            yield
