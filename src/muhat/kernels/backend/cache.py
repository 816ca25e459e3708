"""Compiled kernels on disk.

Numba's own cache numbers its files and keeps an index of them. Jobs that race on a shared folder
can then load each other's machine code, and a damaged file stops every later run. Here a file is
named after all that its code depends on, and starts with a checksum. There is no index to race on.
"""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core.caching import NullCache
from numba.core.compiler import CompileResult
from numba.core.serialize import dumps

from muhat.core.errors import InputError
from muhat.core.files import replacing
from muhat.core.version import __version__

_VERSIONS = (
    __version__, sys.implementation.cache_tag, numba.__version__, llvmlite.__version__,
    np.__version__,
)  # fmt: skip
_CHECKSUM_BYTES = hashlib.sha256().digest_size


@cache
def _folders() -> tuple[Path, ...]:
    """Where to look, in order. They are named after all kernel sources, which call each other."""
    here = Path(__file__).parents[1]
    paths = [*here.rglob("*.py"), *(here.parent / "tracks/kernels").glob("*.py")]
    sources = b"".join(path.read_bytes() for path in sorted(paths))
    digest = hashlib.sha256(sources).hexdigest()[:16]
    root = os.environ.get("MUHAT_CACHE_DIR") or platformdirs.user_cache_dir("muhat")
    return Path(root, digest), here / "__pycache__" / digest


@cache
def _say_once(text: str) -> None:
    with suppress(OSError):  # A log on a full disk is no reason to stop.
        print(f"muhat: {text}", file=sys.stderr)


def _checksum(name: str, content: bytes) -> bytes:
    """It covers the name too, so that a sound file in another's place is not used."""
    checksum = hashlib.sha256(name.encode())
    checksum.update(content)
    return checksum.digest()


class KernelCache(NullCache):
    """The compiled forms of one function: a file for each signature and each kind of CPU."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = f"{function.__module__}.{function.__qualname__}"

    def _file_name(self, signature: Any, codegen: Any) -> str:
        key = repr((signature, codegen.magic_tuple(), _VERSIONS))
        return f"{self._function}-{hashlib.sha256(key.encode()).hexdigest()[:16]}.kernel"

    def load_overload(self, signature: Any, context: Any) -> Any:
        """None makes Numba compile. Numba's own cache would first import all of its compiler."""
        name = self._file_name(signature, context.codegen())
        for folder in _folders():
            try:
                stored = (folder / name).read_bytes()
            except OSError:
                continue
            content = stored[_CHECKSUM_BYTES:]
            if stored[:_CHECKSUM_BYTES] == _checksum(name, content):
                types, parts = pickle.loads(content)
                # Two classes of the same name print alike, and so have the same file name.
                if types == signature:
                    return CompileResult._rebuild(context, *parts)
        _say_once("compiling kernels, which takes under a minute. Later runs reuse them.")
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        if compiled.library.has_dynamic_globals:  # addresses that hold in this process only
            return
        name = self._file_name(signature, compiled.codegen)
        content = dumps((signature, compiled._reduce()))
        for folder in _folders():
            with suppress(OSError, InputError):
                folder.mkdir(parents=True, exist_ok=True)
                with replacing(folder / name) as scratch:
                    scratch.write_bytes(_checksum(name, content) + content)
                return
        _say_once(
            f"{_folders()[0].parent} is full or cannot be written, so the next run compiles again. "
            "Set MUHAT_CACHE_DIR to a folder with room."
        )
