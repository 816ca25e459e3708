"""What it takes to repeat an analysis: a name for its options."""

import hashlib
import json
import math
from typing import Any

import numpy as np

from muhat.bayes.prior_forms import prior_for


def _described(option: Any) -> Any:
    """An option that JSON cannot hold: an array, or a prior, which is known by its shape."""
    if isinstance(option, np.ndarray | np.generic | range):
        return np.asarray(option).tolist()
    prior = prior_for(option, (-math.inf, math.inf))
    return prior.log_density(np.append(np.geomspace(1e-9, 1e9, 200), prior.landmarks)).tolist()


def options_digest(options: Any) -> str:
    """Under which a store keeps what these options gave."""
    text = json.dumps(options, sort_keys=True, default=_described)
    return hashlib.sha256(text.encode()).hexdigest()
