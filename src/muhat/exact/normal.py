"""p-values and Gaussian significances: p = Φ(−Z) one-sided, and 2Φ(−|Z|) two-sided."""

import math
from dataclasses import dataclass

from scipy.special import log_ndtr, ndtr, ndtri, ndtri_exp

from muhat.core.errors import InputError
from muhat.core.result import Result, Table, number
from muhat.exact.arguments import require_number, require_positive

MAX_Z = 1e4


def z_to_p(z: float, *, two_sided: bool = False) -> float:
    return float(2 * ndtr(-abs(z)) if two_sided else ndtr(-z))


def p_to_z(p: float, *, two_sided: bool = False) -> float:
    return 0.0 - float(ndtri(p / 2 if two_sided else p))


def z_to_log_p(z: float, *, two_sided: bool = False) -> float:
    """ln p, which stays accurate beyond 38σ, where p itself underflows."""
    return float(math.log(2) + log_ndtr(-abs(z)) if two_sided else log_ndtr(-z))


def log_p_to_z(log_p: float, *, two_sided: bool = False) -> float:
    return 0.0 - float(ndtri_exp(log_p - math.log(2) if two_sided else log_p))


def p_text(log_p: float) -> str:
    """A p-value for a table cell, even one too small for a float."""
    if not -math.inf < log_p < -700:
        return number(math.exp(log_p))
    exponent, fraction = divmod(log_p / math.log(10), 1)
    return f"{10**fraction:.5g}e{exponent:.0f}"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class TailProbability(Result):
    z: float
    p_value: float
    log_p: float

    def tables(self) -> list[Table]:
        row = (self.method, p_text(self.log_p), number(self.z))
        return [Table("Significance", ("convention", "p-value", "Z"), [row])]


def sigma(
    *,
    p: float | None = None,
    z: float | None = None,
    log_p: float | None = None,
    two_sided: bool = False,
) -> TailProbability:
    """Convert one of a p-value, its natural logarithm and a significance into the others."""
    if [p, z, log_p].count(None) != 2:
        raise InputError("Give exactly one of p, z and log_p.")
    if p is not None:
        require_positive("p", p, 1)
        log_p = math.log(p)
    if z is not None:
        require_number("z", z, 0 if two_sided else -MAX_Z, MAX_Z)
        log_p = z_to_log_p(z, two_sided=two_sided)
    assert log_p is not None
    require_number("log_p", log_p, -(MAX_Z**2), 0)
    return TailProbability(
        method="two-sided" if two_sided else "one-sided",
        z=log_p_to_z(log_p, two_sided=two_sided) if z is None else z,
        p_value=math.exp(log_p) if p is None else p,
        log_p=log_p,
    )
