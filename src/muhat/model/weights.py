"""How far event weights widen the distribution of a likelihood ratio."""

import numpy as np

from muhat.core.errors import InferenceError
from muhat.core.fits import Effort
from muhat.model.model import Model

_EFFORT = Effort(tolerance=1e-6, margin=0.1, restarts=4)


def excess_variance(model: Model, index: int) -> float:
    """c = (H⁻¹·D·H⁻¹)ᵢᵢ/(H⁻¹)ᵢᵢ at the best fit, where D is the gradient's covariance.

    Along parameter i, −2 ln λ tends to c·χ²₁, so −ln L/c behaves as a true likelihood does.
    """
    region, start = model.region(), model.parameters.start
    region = region.allowing(index, *region.bounds[:, index])
    minima = model.descend(start[None], model.data[None], region, _EFFORT)
    x, failure = minima.points[0], "the fit from the start values does not converge"
    if minima.converged[0]:
        hessian, failure = model.hessian(x, model.data).dense(), "the fit does not determine it"
        varied = region.free & (x > region.bounds[0]) & (x < region.bounds[1])
        varied &= hessian.diagonal() > 0
        varied[index] = True
        pairs, scale = np.ix_(varied, varied), np.abs(hessian.diagonal()[varied]) + 1e-300
        scale = np.outer(scale**-0.5, scale**-0.5)
        place = int(varied[:index].sum())
        column = (np.linalg.pinv(np.nan_to_num(hessian[pairs] * scale)) * scale)[place]
        variance = column @ model.variability(x, model.data)[pairs] @ column
        if column[place] > 0 and 0 < variance < np.inf:
            return float(variance / column[place])
    raise InferenceError(
        f"The event weights cannot be corrected for along {model.parameters.labels[index]!r}: "
        f"{failure}."
    )
