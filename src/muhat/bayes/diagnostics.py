"""Whether chains have converged."""

from dataclasses import dataclass

import numpy as np

from muhat.core.arrays import Floats

MAX_R_HAT, MAX_NUISANCE_R_HAT = 1.02, 1.1
MIN_EFFECTIVE_SIZE = 400
MAX_DIVERGENT_SHARE = 0.1
_LEAST_VISITS = 50  # of each chain to a mode, for an R-hat of its own


@dataclass(frozen=True)
class Diagnostics:
    """`r_hat` and `effective_size` are those of the parameter of interest."""

    chains: int
    draws: int
    r_hat: float
    effective_size: float
    worst_r_hat: float
    worst_parameter: str
    divergences: int

    def problem(self) -> str | None:
        if not self.worst_r_hat < MAX_NUISANCE_R_HAT:
            return (
                f"the chains disagree on {self.worst_parameter} (R-hat is {self.worst_r_hat:.3f})"
            )
        if not self.r_hat < MAX_R_HAT:
            return f"the chains disagree (R-hat is {self.r_hat:.3f})"
        if not self.effective_size > MIN_EFFECTIVE_SIZE:
            return f"there are only {self.effective_size:.0f} effective draws"
        if self.divergences > MAX_DIVERGENT_SHARE * self.draws:
            return f"{self.divergences} of {self.draws} trajectories diverged"
        return None

    def shortfall(self) -> float:
        """About how many times longer the chains must run to agree. R-hat² − 1 falls as 1/draws."""
        return max(
            (self.r_hat**2 - 1) / (MAX_R_HAT**2 - 1),
            (self.worst_r_hat**2 - 1) / (MAX_NUISANCE_R_HAT**2 - 1),
        )


def _halves(chains: Floats) -> Floats:
    half = chains.shape[1] // 2
    return np.concatenate([chains[:, :half], chains[:, -half:]])


def r_hat(chains: Floats) -> Floats:
    """Gelman and Rubin's split R-hat, for an array of (chain, draw, ...)."""
    halves = _halves(chains)
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.nan_to_num(np.sqrt(1 - 1 / halves.shape[1] + between / within), nan=np.inf)


def r_hat_within_mode(chains: Floats, modes: Floats, widths: Floats) -> Floats:
    """R-hat of the draws that lie nearest to the most visited mode.

    Jumps between modes spread the draws widely, even those of chains that are otherwise stuck.
    """
    offsets = (modes - modes[0]) / widths
    closeness = (chains - modes[0]) @ (offsets / widths).T - (offsets**2).sum(axis=1) / 2
    nearest = closeness.argmax(axis=2)
    inside = nearest == np.bincount(nearest.ravel()).argmax()
    if (length := inside.sum(axis=1).min()) < _LEAST_VISITS:
        return np.ones(len(widths))
    places = [np.flatnonzero(row)[np.arange(length) * row.sum() // length] for row in inside]
    return r_hat(np.take_along_axis(chains, np.array(places)[:, :, None], axis=1))


def effective_size(chains: Floats) -> float:
    """For an array of (chain, draw), by Geyer's initial positive sequence."""
    halves = _halves(chains)
    length = halves.shape[1]
    spectrum = np.fft.rfft(halves - halves.mean(axis=1, keepdims=True), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[:, :length].mean(axis=0) / length
    variance = covariance[0] + halves.mean(axis=1).var(ddof=1)
    if variance == 0:
        return 0.0
    correlation = 1 - (covariance[0] - covariance) / variance
    pairs = correlation[: length - length % 2].reshape(-1, 2).sum(axis=1)
    positive = pairs[: np.argmax(np.append(pairs, -1) < 0)]
    return float(halves.size / max(2 * np.minimum.accumulate(positive).sum() - 1, 0.1))


def ranks(values: Floats) -> Floats:
    """Ranks in place of values, so that heavy tails do not hide a disagreement."""
    flat = values.ravel()
    return np.searchsorted(np.sort(flat), flat).reshape(values.shape).astype(float)
