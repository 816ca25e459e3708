"""Bins ranked by signal over background, and the weight of the events seen in them."""

import math
from dataclasses import dataclass, field

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError
from muhat.core.result import UNEXPORTED, Result, Table, number
from muhat.fitting.best import poi_index
from muhat.fitting.fit import fit
from muhat.model.model import Model
from muhat.toys.executors import require_count


@dataclass(frozen=True)
class RankedBin:
    """`ratio` is s/b. Each event seen there adds `weight` = ln(1 + s/b) to ln L(s+b)/L(b)."""

    channel: str
    bin: int
    observed: float
    signal: float
    background: float
    ratio: float
    weight: float


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Candidates(Result):
    """`bins` holds every bin, highest s/b first. The signal is that of `poi` = `signal`.

    `twice_log_ratio` is −2 ln L(s+b)/L(b) = 2·Σs − 2·Σ observed·weight, at one set of nuisances.
    `histogram` has the rows (observed, signal, background), summed between the `edges` in
    log₁₀(s/b). Its outer bins hold everything beyond them.
    """

    poi: str
    signal: float
    bins: tuple[RankedBin, ...]
    twice_log_ratio: float
    edges: Floats
    histogram: Floats
    top: int = field(metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        shown = self.bins[: self.top]
        sums = np.cumsum([(b.observed, b.signal, b.background) for b in shown], axis=0)
        rows = [
            (b.channel, str(b.bin), number(b.observed, 10),
             *(number(v, 4) for v in (b.signal, b.background, b.ratio, b.weight)),
             number(running[0], 10), *(number(v, 4) for v in running[1:]))
            for b, running in zip(shown, sums, strict=True)
        ]  # fmt: skip
        header = ("channel", "bin", "data", "s", "b", "s/b", "weight", "Σ data", "Σ s", "Σ b")
        hypothesis = f"{self.poi} = {number(self.signal)}, {self.method}"
        return [Table(f"Bins by s/b ({hypothesis}): {len(rows)} of {len(self.bins)}", header, rows)]


def candidates(
    model: Model,
    *,
    poi: str | None = None,
    signal: float = 1.0,
    post_fit: bool = False,
    top: int = 20,
) -> Candidates:
    """Rank the bins by s/b, with nominal nuisances or, if `post_fit`, those of the best fit."""
    if model.bins is None:
        raise InputError("Candidates are bins, so this needs a model of counts in bins.")
    channels, index = model.predictions, poi_index(model, poi)
    require_count("top", top)
    if not 0 < signal < math.inf:
        raise InputError(f"The signal must be positive, not {signal}.")
    x = fit(model, poi=poi).values.vector if post_fit else model.parameters.start
    points = np.tile(x, (2, 1))
    points[:, index] = 0, signal
    b, total = np.maximum(model.bin_means(points), 0)
    s, n = total - b, model.data[model.bins.entries]
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.where(s == 0, 0.0, s / b)
        weights, logs = np.log1p(ratios), np.log10(np.maximum(ratios, 0))
    places = [(channel.name, i) for channel in channels for i in range(len(channel.observed))]
    columns = np.column_stack([n, s, b, ratios, weights]).tolist()
    edges = _edges(logs)
    logs = np.clip(logs, edges[0], edges[-1])
    return Candidates(
        method="post-fit" if post_fit else "pre-fit",
        poi=model.parameters.labels[index],
        signal=signal,
        bins=tuple(RankedBin(*places[i], *columns[i]) for i in np.argsort(-ratios, kind="stable")),
        twice_log_ratio=float(2 * (s.sum() - n[n > 0] @ weights[n > 0])),
        edges=edges,
        histogram=np.array([np.histogram(logs, edges, weights=w)[0] for w in (n, s, b)]),
        top=top,
        warnings=model.warnings,
    )


def _edges(logs: Floats) -> Floats:
    """Quarters of a decade, over at most four decades below the highest s/b."""
    quarters = 4 * logs[np.isfinite(logs)]
    if not len(quarters):
        return np.array([0, 0.25])
    last = math.floor(quarters.max()) + 1
    return np.arange(max(math.floor(quarters.min()), last - 16), last + 1) / 4
