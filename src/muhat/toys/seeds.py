"""Seeds, and the independent random streams that come from one."""

import hashlib
import secrets
from numbers import Integral

import numpy as np

from muhat.core.errors import InputError


def chosen_seed(seed: int | None) -> int:
    """The user's seed, or a new one for the result to record."""
    if seed is None:
        return secrets.randbits(32)
    if not isinstance(seed, Integral) or seed < 0:
        raise InputError(f"The seed must be a whole number of 0 or more, not {seed!r}.")
    return int(seed)


def generator_for(seed: int, *key: str | float) -> np.random.Generator:
    """A stream that depends only on the seed and the key, such as (purpose, μ, block)."""
    text = "/".join(part if isinstance(part, str) else float(part).hex() for part in key)
    return np.random.default_rng([seed, int.from_bytes(hashlib.sha256(text.encode()).digest())])
