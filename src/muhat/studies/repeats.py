"""What it takes to repeat an analysis: the model with other data, and a name for its options."""

import hashlib
import json
import math
from dataclasses import replace
from typing import Any

import numpy as np

from muhat.bayes.prior_forms import prior_for
from muhat.core.arrays import Floats
from muhat.core.model import Model
from muhat.core.parameters import Gaussian, Parameter, Poisson
from muhat.model.templates.channels import BinnedModel


def with_data(model: Model, data: Floats) -> Model:
    """The model as if it had observed this data set, auxiliary data included."""
    if not isinstance(model, BinnedModel):
        twin = object.__new__(type(model))
        twin.__dict__.update(model.__dict__, data=data)
        return twin
    *counts, auxiliary = np.split(data, model.layout.first_bins[1:])
    pairs = zip(model.description.channels, counts, strict=True)
    channels = tuple(replace(channel, observed=n) for channel, n in pairs)
    flat = list(map(_observing, model.parameters.flat, auxiliary.tolist()))
    parameters = model.parameters.regrouped(flat)
    return BinnedModel(replace(model.description, channels=channels, parameters=parameters))


def _observing(parameter: Parameter, observed: float) -> Parameter:
    if isinstance(constraint := parameter.constraint, Gaussian | Poisson):
        return parameter._replace(constraint=constraint._replace(observed=observed))
    return parameter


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
