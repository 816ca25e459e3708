"""Bayes' theorem over a finite set of hypotheses."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from types import MappingProxyType

from scipy.special import logsumexp, xlogy

from muhat.core.errors import InputError
from muhat.core.result import Result, Table, number
from muhat.exact.arguments import require_number


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Probabilities(Result):
    """`evidence` is P(data) = Σ prior × likelihood."""

    priors: Mapping[str, float]
    likelihoods: Mapping[str, float]
    posteriors: Mapping[str, float]
    evidence: float

    def tables(self) -> list[Table]:
        columns = self.priors, self.likelihoods, self.posteriors
        rows = [(str(name), *(number(column[name]) for column in columns)) for name in self.priors]
        return [Table("Bayes' theorem", ("hypothesis", "prior", "likelihood", "posterior"), rows)]


def bayes_theorem(
    likelihoods: Mapping[str, float], *, priors: Mapping[str, float] | None = None
) -> Probabilities:
    """P(H | data) ∝ P(data | H) P(H), for hypotheses that exclude each other and leave no gap.

    The priors are equal by default, and are scaled to add up to 1.
    """
    if len(likelihoods) < 2:
        raise InputError("Give the likelihoods of two hypotheses or more.")
    if priors is None:
        priors = dict.fromkeys(likelihoods, 1 / len(likelihoods))
    for name in [*likelihoods, *priors]:
        if name not in likelihoods or name not in priors:
            raise InputError(f"The hypothesis {name!r} needs both a prior and a likelihood.")
        require_number(f"The prior of {name!r}", priors[name], 0, 1e300)
        require_number(f"The likelihood of {name!r}", likelihoods[name], 0, 1e300)
    if not any(priors[name] and likelihoods[name] for name in priors):
        raise InputError("The data are impossible under every hypothesis that has a prior above 0.")
    total = math.fsum(priors.values())
    shares = {name: priors[name] / total for name in likelihoods}
    log_joint = {name: xlogy(1, shares[name]) + xlogy(1, likelihoods[name]) for name in shares}
    log_evidence = logsumexp(list(log_joint.values()))
    posteriors = {name: math.exp(joint - log_evidence) for name, joint in log_joint.items()}
    rescaled = (f"The priors add up to {number(total)}, and were scaled to add up to 1.",)
    return Probabilities(
        method="bayes",
        priors=MappingProxyType(shares),
        likelihoods=MappingProxyType(dict(likelihoods)),
        posteriors=MappingProxyType(posteriors),
        evidence=math.exp(log_evidence),
        warnings=() if math.isclose(total, 1, rel_tol=1e-5) else rescaled,
    )
