"""Integrate out the nuisance parameters by sampling, until a result is precise enough."""

import math
from collections.abc import Callable

import numpy as np

from muhat.bayes.diagnostics import Diagnostics, effective_size, r_hat, r_hat_within_mode, ranks
from muhat.bayes.grids import distinct, stretched
from muhat.bayes.marginal import Marginal, PriorCells, conditional_curves, marginal_from
from muhat.bayes.priors import Prior
from muhat.bayes.riemannian import RiemannianSampler, needs_riemannian
from muhat.bayes.sampler import CHAINS, Sampler
from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError

_CHUNK = 128  # draws of each chain; their curves are summed together
_BATCHES = 32
_ROUND, _LEAST_ROUNDS = 4, 2  # a round is this many chunks, which makes equal batches
_MAX_DRAWS = 4_000_000
_PATIENT_AFTER, _HOPELESS_AFTER = 16_000, 200_000
_PATIENCE = 8  # how much longer the second warm-up is
_STUCK = 8.0  # first draws that fall this far short of agreeing are not worth adding to
_SLOW_R_HAT = 1.04  # with a parameter this slow, a short run understates its error
_KEPT_NUMBERS = 10_000_000
_NODE_SPACING = 0.07  # in widths of the draws


def _nodes_for(
    values: Floats, least_width: float, prior: Prior, peaks: Floats, spacing: float
) -> Floats:
    """Nodes for the curves of a parameter with these draws, and with modes at the `peaks`."""
    low, centre, high = np.quantile(values, [0.1, 0.5, 0.9])
    width = max((high - low) / 2, least_width)
    lower, upper = max(prior.lower, centre - 1e4 * width), min(prior.upper, centre + 1e4 * width)
    nodes = stretched(centre, width, lower, upper, spacing)
    if np.ptp(peaks) > 30 * least_width:
        around = np.add.outer(peaks, least_width * np.linspace(-30, 30, 100)).ravel()
        spread = np.linspace(peaks.min(), peaks.max(), 50)
        nodes = distinct(nodes, np.clip(np.append(around, spread), lower, upper))
    # L′ may go to zero as a power at the lower end.
    return distinct(nodes, nodes[0] + np.outer(nodes[1] - nodes[0], [0.02, 0.1, 0.25, 0.5])[0])


class Marginalisation:
    """Averages p(μ | θ, data) over the draws of θ (Rao-Blackwell), for a smooth, precise curve.

    The chains may run under any prior for μ, since L′ does not depend on it.
    """

    def __init__(
        self,
        sampler: Sampler,
        index: int,
        warm: Floats | None = None,
        length: int = _CHUNK,
        spacing: float = _NODE_SPACING,
    ) -> None:
        """`warm` are the last draws of a warm-up that is already done. `length` is a chunk's."""
        self.sampler, self.index, self.chunk = sampler, index, length * CHAINS
        self._chains: Sampler | RiemannianSampler = sampler
        self._spacing, self._renewed = spacing, False
        # Unless the parameter only scales yields, a curve costs more than ten draws.
        self._stride = 1 if sampler.model.only_scales(index) else 4
        self._start(sampler.warm_up() if warm is None else warm)

    def _start(self, draws: Floats) -> None:
        sampler, index = self.sampler, self.index
        prior, peaks = sampler.priors[index], np.array(sampler.modes)[:, index]
        least = 0.2 * min(sampler.widths[index], sampler.first_widths[index])
        self.nodes = _nodes_for(draws[:, index], least, prior, peaks, self._spacing)
        self._weights = PriorCells(self.nodes, prior, 1000).weights()
        self._curves: list[Floats] = []
        self._values: list[Floats] = []
        self._draws: list[Floats] = []
        self._thinning = 1

    @property
    def draws(self) -> Floats:
        """(chain, draw, parameter), thinned if the run is long."""
        return np.concatenate(self._draws, axis=1)

    @property
    def count(self) -> int:
        return len(self._curves) * self.chunk

    @property
    def on_ridge(self) -> bool:
        return isinstance(self._chains, RiemannianSampler)

    def begin(self) -> None:
        """A first round of draws, from chains that move."""
        self.extend(_ROUND)
        if self.diagnostics().shortfall() > _STUCK:
            self._renew()
            self.extend(_ROUND)

    def _renew(self) -> None:
        """Start again, with chains that suit a difficult posterior."""
        self._renewed = True
        if needs_riemannian(self.sampler):
            self._chains = RiemannianSampler(self.sampler, self.draws[:, -1])
            self._start(self._chains.warm_up())
        else:
            self._start(self.sampler.warm_up(_PATIENCE))

    def extend(self, chunks: int) -> None:
        sampler, chains = self.sampler, self._chains
        for _ in range(chunks):
            draws = chains.run(self.chunk // chains.chains)
            points = draws[:, :: self._stride].reshape(-1, draws.shape[2])
            nlls = sampler.model.along(points, sampler.data, self.index, self.nodes)
            curves = conditional_curves(nlls, self._weights)
            self._curves.append(curves.reshape(len(draws), 2, -1, len(self.nodes)).sum(axis=2))
            self._values.append(draws[:, :, self.index].copy())
            self._draws.append(draws[:, :: self._thinning].copy())
            if sum(kept.size for kept in self._draws) > _KEPT_NUMBERS:
                self._draws, self._thinning = [self.draws[:, ::2].copy()], 2 * self._thinning

    def marginal(self) -> Marginal:
        halves = np.concatenate(self._curves, axis=1)
        per_chain = min(_BATCHES // len(halves), halves.shape[1])
        starts = np.arange(per_chain) * halves.shape[1] // per_chain
        batches = np.add.reduceat(halves, starts, axis=1)
        return marginal_from(self.nodes, batches.reshape(-1, len(self.nodes)))

    def diagnostics(self) -> Diagnostics:
        sampler, draws = self.sampler, self.draws
        values, each = ranks(np.concatenate(self._values, axis=1)), r_hat(draws)
        if len(sampler.modes) > 1 and not self.on_ridge:
            modes = np.array(sampler.modes)
            each = np.maximum(each, r_hat_within_mode(draws, modes, sampler.first_widths))
        each = np.where(sampler.region.free, each, 0)
        return Diagnostics(
            chains=len(values),
            draws=self.count,
            r_hat=float(r_hat(values)),
            effective_size=effective_size(values),
            worst_r_hat=float(each.max()),
            worst_parameter=sampler.model.parameters.labels[each.argmax()],
            divergences=self._chains.divergences,
        )

    def refine(self, shortfall: Callable[[Marginal], float]) -> tuple[Marginal, Diagnostics]:
        """Run until the chains converge and `shortfall`, an error over the one wanted, is ≤ 1."""
        growth = 1.0
        while True:
            wanted = max(math.ceil(len(self._curves) * growth / _ROUND), _LEAST_ROUNDS)
            self.extend(wanted * _ROUND - len(self._curves))
            marginal, diagnostics = self.marginal(), self.diagnostics()
            problem, needed = diagnostics.problem(), shortfall(marginal) ** 2
            lacking, long = diagnostics.shortfall(), self.count >= _PATIENT_AFTER
            slow = diagnostics.worst_r_hat > _SLOW_R_HAT and not long
            if not (problem or slow) and needed <= 1:
                return marginal, diagnostics
            if problem and not self._renewed and (long or lacking > _STUCK):
                self._renew()
            elif problem and long and self.count * max(lacking, 1) >= _HOPELESS_AFTER:
                raise InferenceError(
                    f"The sampler did not converge in {self.count:,} draws: {problem}. The "
                    "posterior has separate branches, or a ridge or tail too long to cross. Fix or "
                    "bound free parameters, give them priors, or symmetrise the same-sign "
                    "variations that `muhat check` lists."
                )
            elif not problem and long and self.count * needed > _MAX_DRAWS:
                raise InferenceError(
                    f"This precision needs about {self.count * needed:,.0f} draws, more than the "
                    f"limit of {_MAX_DRAWS:,}. Ask for less."
                )
            # Overshoot, so that the run does not end on a lucky underestimate of its error.
            # The error of chains that disagree says nothing of the draws that they need.
            growth = 2.0 if problem or slow else min(1.3 * needed, 8.0)
