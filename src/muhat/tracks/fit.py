"""Fit many tracks in one compiled call."""

import math
from numbers import Integral
from typing import Any

import numpy as np

from muhat.core.arrays import Floats
from muhat.core.errors import InferenceError, InputError
from muhat.tracks.constants import PION_MASS
from muhat.tracks.detector import Detector, require_size, spread
from muhat.tracks.kernels.kalman import Scratch, TrackArrays, TrackModel, fit_each
from muhat.tracks.records import Tracks


def fit_tracks(
    hits: Any,
    detector: Detector,
    *,
    errors: Any = None,
    momentum: Any = None,
    mass: float = PION_MASS,
    prior: tuple[Any, Any] | None = None,
    outlier_chi2: float = 16.0,
    max_outliers: int = 2,
    names: Any = None,
) -> Tracks:
    """Kalman fits of `hits`: a row of y for each track, with NaN where a plane has no hit.

    errors: of each hit, in place of the detector's resolution.
    momentum, mass: in GeV, for the scattering. In a field the default is the fitted momentum.
    prior: the mean and covariance of the state at the first plane. The default is none at all.
    outlier_chi2: a track is refitted without its worst hit if that has a larger smoothed χ²,
        at most `max_outliers` times.
    """
    hits = _as_hits(hits, detector.z.size)
    tracks, planes = hits.shape
    errors = _as_errors(errors, hits, detector)
    names = np.arange(tracks) if names is None else np.asarray(names)
    if names.shape != (tracks,):
        raise InputError(f"There are {tracks} tracks and {names.size} names.")
    if not (outlier_chi2 > 0 and isinstance(max_outliers, Integral) and max_outliers >= 0):
        raise InputError("outlier_chi2 must be above 0, and max_outliers a whole number from 0.")
    start, prior_log_determinant = _start(prior, detector.dimension)
    setup = TrackModel(
        detector.z, detector.material, detector.kink, detector.bending,
        mass=float(spread("mass", mass, ())),
        prior=start,
        needed=detector.dimension if prior is None else 0,
        linear=not (detector.field or detector.material.any()),
        outlier_chi2=float(outlier_chi2),
        max_outliers=min(int(max_outliers), planes),
    )  # fmt: skip
    work = Scratch(*(np.zeros((planes, *row)) for row in ((), (3,), (6,), (), (9,), (9,))))
    fits = _blank_fits(tracks, planes, detector.dimension)
    fit_each(setup, hits, errors, detector.inverse_momenta(momentum, tracks), work, fits)

    dof = np.maximum(fits.used - setup.needed, 0)
    for array in (*fits[:6], fits.chi2):
        array[~fits.fitted] = np.nan
    fits.pulls[dof == 0] = np.nan
    fits.outliers[~fits.fitted] = False
    extras = _momenta(fits) if detector.field else {}
    if prior is not None:
        terms = np.where(np.isnan(hits) | fits.outliers, 0, np.log(2 * math.pi * errors**2))
        total = fits.chi2 + fits.log_determinant + prior_log_determinant + terms.sum(axis=1)
        extras["log_likelihood"] = -total / 2
    warnings = _warnings(fits, setup.needed) + _scattering_warnings(hits, detector, momentum)
    arrays = {
        name: getattr(fits, name) for name in TrackArrays._fields if name in Tracks.__annotations__
    }
    return Tracks(
        method="kalman", names=names, z=detector.z, dof=dof, hits=hits, errors=errors,
        detector=detector, warnings=warnings, **arrays, **extras,
    )  # fmt: skip


def _as_hits(hits: Any, planes: int) -> Floats:
    try:
        table: Floats = np.ma.array(hits, dtype=float, ndmin=2, copy=True, order="C").filled(np.nan)
    except (TypeError, ValueError):
        raise InputError("The hits must be rows of numbers, with NaN for a missing hit.") from None
    if table.ndim != 2 or table.shape[1] != planes or not table.size:
        raise InputError(f"The hits need the shape (tracks, {planes}), not {np.shape(hits)}.")
    require_size(*table.shape)
    if np.isinf(table).any():
        track, plane = np.argwhere(np.isinf(table))[0]
        raise InputError(f"track {track}, plane {plane}: The hit is infinite.")
    return table


def _as_errors(errors: Any, hits: Floats, detector: Detector) -> Floats:
    if errors is None:
        errors = detector.resolution
    elif np.size(errors) == hits.size and np.shape(errors)[-1] == hits.shape[1]:
        errors = np.where(np.isnan(hits), detector.resolution, errors)
    return spread("errors", errors, hits.shape, positive=True)


def _start(prior: tuple[Any, Any] | None, size: int) -> tuple[Floats, float]:
    """The prior as the kernel takes it, and ln det of its covariance."""
    information, mean, log_determinant = np.zeros((3, 3)), np.zeros(3), 0.0
    # Without a field q/p is coupled to nothing, and a unit prior keeps the matrices regular.
    information[2, 2] = size == 2
    if prior is not None:
        try:
            centre, covariance = (np.asarray_chkfinite(part, dtype=float) for part in prior)
            mean[:size], covariance = centre.reshape(size), covariance.reshape(size, size)
            if not np.allclose(covariance, covariance.T, atol=0):
                raise ValueError
            log_determinant = 2 * np.log(np.linalg.cholesky(covariance).diagonal()).sum()
        except (TypeError, ValueError):
            raise InputError(
                f"The prior must be a mean of {size} numbers and a positive-definite covariance."
            ) from None
        information[:size, :size] = np.linalg.inv(covariance)
    return np.concatenate([information[np.triu_indices(3)], mean]), log_determinant


def _blank_fits(tracks: int, planes: int, size: int) -> TrackArrays:
    state, matrix = (tracks, planes, size), (tracks, planes, size, size)
    return TrackArrays(
        states=np.empty(state),
        covariances=np.empty(matrix),
        filtered=np.empty(state),
        filtered_covariances=np.empty(matrix),
        residuals=np.empty((tracks, planes)),
        pulls=np.empty((tracks, planes)),
        outliers=np.zeros((tracks, planes), dtype=bool),
        chi2=np.zeros(tracks),
        log_determinant=np.zeros(tracks),
        used=np.zeros(tracks, dtype=np.int64),
        fitted=np.zeros(tracks, dtype=bool),
    )


def _momenta(fits: TrackArrays) -> dict[str, Any]:
    qop, error = fits.states[:, 0, 2], np.sqrt(fits.covariances[:, 0, 2, 2])
    with np.errstate(divide="ignore"):
        return {"momentum": 1 / abs(qop), "momentum_error": error / qop**2, "charge": np.sign(qop)}


def _warnings(fits: TrackArrays, needed: int) -> tuple[str, ...]:
    tracks, short = fits.used.size, int((fits.used < needed).sum())
    failed, trimmed = tracks - int(fits.fitted.sum()) - short, int(fits.outliers.any(axis=1).sum())
    if short == tracks:
        raise InputError(f"No track has the {needed} hits that a fit needs.")
    advice = "Check the units, the field, the resolution and the material."
    if short + failed == tracks:
        raise InferenceError(f"No track's fit converged. {advice}")
    notes = {
        f"{short:,} track(s) have fewer than {needed} hits, and no fit.": short,
        f"The fit of {failed:,} track(s) did not converge, and they hold NaN.": failed,
        f"{trimmed:,} of {tracks:,} track(s) lost hits as outliers. {advice}": trimmed > tracks / 5,
    }
    return tuple(note for note, applies in notes.items() if applies)


def _scattering_warnings(hits: Floats, detector: Detector, momentum: Any) -> tuple[str, ...]:
    notes, material = [], detector.material[:-1].sum()
    if material and momentum is None:
        # The angle of scattering over that of bending, which is the same at any momentum.
        blur = 0.0136 * math.sqrt(material) / abs(detector.bending * np.ptp(detector.z))
        if blur > 0.1:
            notes.append(
                f"Scattering blurs the momentum by about {blur:.0%}, and the errors that rest on "
                "it can be too small. Give the momentum if it is known."
            )
    if (material or detector.kink.any()) and np.isnan(hits).mean() > 0.6:
        notes.append("Most planes have no hit of a given track, yet each of them scatters it.")
    return tuple(notes)
