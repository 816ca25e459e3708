"""Simulated tracks, with their true states."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from muhat.core.arrays import Flags, Floats
from muhat.core.errors import InputError
from muhat.core.result import UNEXPORTED, Result, Table
from muhat.toys.executors import require_count
from muhat.toys.seeds import chosen_seed, generator_for
from muhat.tracks.constants import PION_MASS
from muhat.tracks.detector import Detector, require_size, spread
from muhat.tracks.kernels.kalman import angle_variance, fly


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class SimulatedTracks(Result):
    """`hits`, the true `states` and the displaced hits, laid out as in `Tracks`."""

    hits: Floats = field(metadata=UNEXPORTED)
    states: Floats = field(metadata=UNEXPORTED)
    outliers: Flags = field(metadata=UNEXPORTED)
    detector: Detector = field(metadata=UNEXPORTED)

    def columns(self) -> dict[str, Any]:
        """One row for each hit, as `muhat tracks` reads them."""
        track, plane = np.nonzero(~np.isnan(self.hits))
        return {
            "track": track,
            "z": self.detector.z[plane],
            "y": self.hits[track, plane],
            "error": self.detector.resolution[plane],
            "true_y": self.states[track, plane, 0],
        }

    def tables(self) -> list[Table]:
        counts = *self.hits.shape, np.isfinite(self.hits).sum(), self.outliers.sum(), self.seed
        header = ("tracks", "planes", "hits", "outliers", "seed")
        return [Table("Simulated tracks", header, [tuple(map(str, counts))])]


def simulate_tracks(
    detector: Detector,
    *,
    tracks: int,
    momentum: Any = None,
    mass: float = PION_MASS,
    y_spread: float = 0.0,
    slope_spread: float = 0.1,
    efficiency: float = 1.0,
    outlier_rate: float = 0.0,
    seed: int | None = None,
) -> SimulatedTracks:
    """Tracks of either charge that start with Gaussian y and slope.

    An outlier is displaced by 10 to 30 times the resolution. A track that turns back leaves no
    more hits.
    """
    require_count("tracks", tracks)
    require_size(tracks, detector.z.size)
    if not (0 <= efficiency <= 1 and 0 <= outlier_rate <= 1):
        raise InputError("efficiency and outlier_rate must lie between 0 and 1.")
    if momentum is None and (detector.field or detector.material.any()):
        raise InputError("Tracks in a field or in material need a momentum.")
    seed = chosen_seed(seed)
    random = generator_for(seed, "tracks")
    y, slope = random.normal(
        0, spread("The spreads", [y_spread, slope_spread], (2,)), (tracks, 2)
    ).T
    qop = detector.inverse_momenta(momentum, tracks) * random.choice([-1, 1], tracks)
    states = _crossings(detector, y, slope, qop, float(spread("mass", mass, ())), random)
    shape = states.shape[:2]
    seen = (random.random(shape) < efficiency) & np.isfinite(states[..., 0])
    outliers = seen & (random.random(shape) < outlier_rate)
    noise, count = random.normal(size=shape), outliers.sum()
    noise[outliers] = random.uniform(10, 30, count) * random.choice([-1, 1], count)
    hits = np.where(seen, states[..., 0] + noise * detector.resolution, np.nan)
    return SimulatedTracks(
        method="simulation",
        seed=seed,
        hits=hits,
        states=states,
        outliers=outliers,
        detector=detector,
    )


def _crossings(
    detector: Detector, y: Floats, slope: Any, qop: Floats, mass: float, random: np.random.Generator
) -> Floats:
    states = [(y, slope, qop)]
    for dz, material, kink in zip(
        np.diff(detector.z), detector.material, detector.kink, strict=False
    ):
        if material:
            width = np.sqrt(angle_variance(material, slope, qop, mass))
            angle = np.arctan(slope) + width * random.normal(size=y.size)
            slope = np.where(abs(angle) < np.pi / 2, np.tan(angle), np.nan)
        with np.errstate(invalid="ignore"):
            rise, slope, *_ = fly(
                slope + kink * random.normal(size=y.size), qop, detector.bending, dz
            )
        y = y + rise
        states.append((y, slope, qop))
    return np.transpose(states, (2, 0, 1))[..., : detector.dimension]
