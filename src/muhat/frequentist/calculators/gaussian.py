"""Φ and its inverse for single numbers.

SciPy takes longer to import than most limits take to compute, so it serves only the far tails.
"""

import math
from statistics import NormalDist

_FAR, _LOG_FAR = -30.0, -450.0

quantile = NormalDist().inv_cdf


def below(z: float) -> float:
    return 0.5 * math.erfc(-z / math.sqrt(2))


def log_below(z: float) -> float:
    if z < _FAR:
        from scipy.special import log_ndtr

        return float(log_ndtr(z))
    return math.log1p(-below(-z)) if z > 0 else math.log(below(z))


def quantile_of_log(log_p: float) -> float:
    if not log_p > _LOG_FAR:
        from scipy.special import ndtri_exp

        return float(ndtri_exp(log_p))
    return quantile(math.exp(log_p))
