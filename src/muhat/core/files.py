"""Reading text files and writing files atomically."""

import gzip
import os
import secrets
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from muhat.core.errors import InputError

PathLike = str | os.PathLike[str]
MAX_TEXT_BYTES = 2**30


def read_text(path: PathLike, errors: str = "strict") -> str:
    """A UTF-8 file's text, without any byte-order mark. A name that ends in .gz is unpacked.

    `errors` is as for `open`. Callers add the file's name to an InputError.
    """
    packed = Path(path).suffix.lower() == ".gz"
    opener = gzip.open if packed else open
    try:
        if (_unpacked_size(path) if packed else Path(path).stat().st_size) > MAX_TEXT_BYTES:
            raise InputError("The file is larger than the limit of 1 GiB.")
        with opener(path, "rt", encoding="utf-8-sig", errors=errors) as file:
            return file.read()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"Cannot unpack it as a gzip file: {error}.") from None
    except OSError as error:
        raise InputError(f"Cannot read the file: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        raise InputError(f"Byte {error.start} is not UTF-8 text. Save the file as UTF-8.") from None


def _unpacked_size(path: PathLike) -> int:
    """Counted only as far as the limit, and without holding the text in memory."""
    with gzip.open(path) as file:
        return file.seek(MAX_TEXT_BYTES + 1)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Give a scratch path to write to, which replaces `path` only once the writing succeeds."""
    # Through a link the file itself is replaced, and a device or folder never is.
    target = Path(os.path.realpath(path))
    if target.exists() and not target.is_file():
        raise InputError(f"{path}: Cannot write the file: it is a folder or a device.")
    scratch = target.with_name(f".{secrets.token_hex(4)}.{Path(path).name}")
    try:
        yield scratch
        with suppress(OSError):  # a new file, or a disk without permissions
            shutil.copymode(target, scratch)
        scratch.replace(target)
    except OSError as error:
        raise InputError(f"{path}: Cannot write the file: {error.strerror}.") from None
    finally:
        with suppress(OSError):
            scratch.unlink()


def write_text(path: PathLike, text: str) -> None:
    with replacing(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
