"""The result of fitting tracks."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import chdtrc

from muhat.core.arrays import Flags, Floats, Ints
from muhat.core.result import UNEXPORTED, Result, Table, number, plain, with_error
from muhat.tracks.detector import Detector
from muhat.tracks.kernels.kalman import fly

_SHOWN_TRACKS = 10


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Tracks(Result):
    """Arrays run over tracks, then planes, then (y, slope) and, in a field, q/p in 1/GeV.

    `states` use all hits, and `filtered` only those so far. A track that is not `fitted` holds NaN.
    """

    names: Any
    z: Floats
    fitted: Flags
    chi2: Floats
    dof: Ints
    states: Floats
    covariances: Floats
    filtered: Floats
    filtered_covariances: Floats
    residuals: Floats
    pulls: Floats
    outliers: Flags
    momentum: Floats | None = None
    momentum_error: Floats | None = None
    charge: Floats | None = None
    log_likelihood: Floats | None = None
    hits: Floats = field(metadata=UNEXPORTED)
    errors: Floats = field(metadata=UNEXPORTED)
    detector: Detector = field(metadata=UNEXPORTED)

    @property
    def p_value(self) -> Floats:
        """The χ² probability of each track; NaN with no degree of freedom."""
        return np.where(self.dof > 0, chdtrc(self.dof, self.chi2), np.nan)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"p_value": plain(self.p_value)}

    def band(self, index: int, points: int = 20) -> tuple[Floats, Floats, Floats]:
        """z, y and its error along one track. Nothing scatters before the next plane."""
        plane = np.repeat(np.arange(1, self.z.size), points)
        z = np.linspace(self.z[:-1], self.z[1:], points, axis=1).ravel()
        y, slope, *qop = self.states[index, plane].T
        flown = fly(slope, qop[0] if qop else 0, self.detector.bending, z - self.z[plane])
        gradient = np.array(np.broadcast_arrays(1, *flown[2:4]))[: self.detector.dimension]
        variance = np.einsum("ip,pij,jp->p", gradient, self.covariances[index, plane], gradient)
        return z, y + flown[0], np.sqrt(variance)

    def columns(self) -> dict[str, Any]:
        """One row for each track, with its state at the first plane."""
        found = {"track": self.names, "chi2": self.chi2, "dof": self.dof, "p_value": self.p_value}
        for i, name in enumerate(("y", "slope", "q_over_p")[: self.detector.dimension]):
            found[name] = self.states[:, 0, i]
            found[f"{name}_error"] = np.sqrt(self.covariances[:, 0, i, i])
        if self.momentum is not None:
            found |= {"momentum": self.momentum, "momentum_error": self.momentum_error}
        return found | {"outliers": self.outliers.sum(axis=1)}

    def tables(self) -> list[Table]:
        return [self._tracks(), self._planes() if len(self.chi2) == 1 else self._summary()]

    def _state_cells(self, track: int, plane: int) -> tuple[str, ...]:
        errors = np.sqrt(self.covariances[track, plane].diagonal())
        return tuple(map(with_error, self.states[track, plane], np.nan_to_num(errors)))

    def _state_header(self) -> tuple[str, ...]:
        return ("y", "slope", "q/p (1/GeV)")[: self.detector.dimension]

    def _tracks(self) -> Table:
        rows, p_values, count = [], self.p_value, len(self.chi2)
        for i in range(min(count, _SHOWN_TRACKS)):
            quality = number(self.chi2[i], 4), str(self.dof[i]), number(p_values[i], 3)
            row = (
                str(self.names[i]),
                *quality,
                str(self.outliers[i].sum()),
                *self._state_cells(i, 0),
            )
            if self.momentum is not None and self.momentum_error is not None:
                row += (with_error(self.momentum[i], np.nan_to_num(self.momentum_error[i])),)
            rows.append(row)
        header = ("track", "χ²", "dof", "p-value", "outliers", *self._state_header())
        header += ("p (GeV)",) * (self.momentum is not None)
        part = f" (the first {len(rows)} of {count:,})" if count > len(rows) else ""
        return Table(f"Tracks at z = {self.z[0]:g}{part}", header, rows)

    def _planes(self) -> Table:
        rows = []
        for k, (z, hit) in enumerate(zip(self.z, self.hits[0], strict=True)):
            misses = number(self.residuals[0, k], 3), number(self.pulls[0, k], 3)
            mark = "outlier" if self.outliers[0, k] else ""
            rows.append((number(z), number(hit), *self._state_cells(0, k), *misses, mark))
        return Table("Planes", ("z", "hit", *self._state_header(), "residual", "pull", ""), rows)

    def _summary(self) -> Table:
        rows = []
        for z, pulls, outliers in zip(self.z, self.pulls.T, self.outliers.T, strict=True):
            kept = pulls[np.isfinite(pulls) & ~outliers]
            moments = (kept.mean(), kept.std()) if kept.size > 1 else (None, None)
            cells = (number(moment, 3) for moment in moments)
            rows.append((number(z), str(kept.size), str(outliers.sum()), *cells))
        return Table("Pulls by plane", ("z", "hits", "outliers", "mean", "width"), rows)
