"""The planes that tracks cross, and the field between them."""

from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InputError, require_choice
from muhat.tracks.constants import GEV_PER_TESLA_METRE

MAX_PLANES = 1_000
MAX_CELLS = 100_000_000  # tracks × planes
_METRES = {"mm": 1e-3, "cm": 1e-2, "m": 1.0}


def spread(name: str, values: Any, shape: tuple[int, ...], *, positive: bool = False) -> Floats:
    """One finite number that is not negative for each place in `shape`."""
    try:
        numbers: Floats = np.ma.asarray(values, dtype=float).filled(np.nan)
        filled = np.array(np.broadcast_to(numbers, shape), order="C")
    except (TypeError, ValueError):
        raise InputError(f"{name} must be one number, or {' × '.join(map(str, shape))}.") from None
    valid = np.isfinite(numbers) & (numbers > 0 if positive else numbers >= 0)
    if not valid.all():
        least = "above 0" if positive else "0 or more"
        raise InputError(f"{name} must be finite and {least}, not {numbers[~valid][0]:g}.")
    return filled


def require_size(tracks: int, planes: int) -> None:
    if planes > MAX_PLANES:
        raise InputError(f"There are {planes:,} planes (values of z). The limit is {MAX_PLANES:,}.")
    if tracks * planes > MAX_CELLS:
        raise InputError(f"Tracks × planes is above the limit of {MAX_CELLS:,}. Work in batches.")


class Detector:
    """Thin planes at increasing `z`, each of which measures y and then scatters the track.

    resolution: the error of a hit.
    material: a plane's thickness in radiation lengths.
    kink: a further standard deviation of the slope's change, the same at any momentum.
    field: in tesla along +x, so that it bends positive particles towards +y.
    unit: of all lengths, "mm", "cm" or "m". Only a field needs it.
    """

    def __init__(
        self,
        z: Any,
        *,
        resolution: Any,
        material: Any = 0.0,
        kink: Any = 0.0,
        field: float = 0.0,
        unit: str | None = None,
    ) -> None:
        try:
            self.z: Floats = np.ma.array(z, dtype=float, ndmin=1, copy=True).filled(np.nan)
        except (TypeError, ValueError):
            raise InputError("z must be a list of numbers.") from None
        ordered = self.z.ndim == 1 and np.isfinite(self.z).all() and (np.diff(self.z) > 0).all()
        if not ordered or self.z.size < 2:
            raise InputError("z must list two or more planes, in increasing order.")
        require_size(1, self.z.size)
        self.resolution = spread("resolution", resolution, self.z.shape, positive=True)
        self.material = spread("material", material, self.z.shape)
        self.kink = spread("kink", kink, self.z.shape)
        if not np.isfinite(field):
            raise InputError(f"The field must be finite, not {field}.")
        if field and unit is None:
            raise InputError("With a field, give the unit of length: mm, cm or m.")
        require_choice("unit", unit or "m", _METRES)
        self.field, self.unit = float(field), unit
        self.bending = GEV_PER_TESLA_METRE * self.field * _METRES[unit or "m"]

    @property
    def dimension(self) -> int:
        """A state is (y, slope), with q/p in a field."""
        return 3 if self.field else 2

    def inverse_momenta(self, momentum: Any, tracks: int) -> Floats:
        """1/p for each track, or 0 where it is not given."""
        if momentum is not None:
            return 1 / spread("momentum", momentum, (tracks,), positive=True)
        if self.material.any() and not self.field:
            raise InputError("Scattering in material needs a momentum, or a field to measure it.")
        return np.zeros(tracks)
