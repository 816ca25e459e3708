"""Kalman track fits, and simulated hits to try them on."""

from pathlib import Path
from typing import Annotated

import typer

import muhat
from muhat.cli.options import Arguments, Decimal, Group, Seed
from muhat.cli.output import Shown
from muhat.cli.parsing import numbers
from muhat.core.errors import InputError, located
from muhat.tracks.constants import PION_MASS

_EACH = "One number, or one for each plane, with commas between."
Momentum = Annotated[float | None, typer.Option(help="In GeV.")]
Mass = Annotated[float, typer.Option(help="In GeV. The default is the pion's.")]


def _numbers(option: str, text: str) -> list[float]:
    with located(f"--{option}"):
        return numbers(text)


def _surroundings(
    material: Annotated[str, typer.Option(help=f"Thickness in radiation lengths. {_EACH}")] = "0",
    kink: Annotated[str, typer.Option(help=f"The width of the slope's change. {_EACH}")] = "0",
    field: Annotated[float, typer.Option(help="In tesla; positive tracks bend towards +y.")] = 0.0,
    unit: Annotated[str | None, typer.Option(help="mm, cm or m. A field needs it.")] = None,
) -> Arguments:
    scattering = {"material": _numbers("material", material), "kink": _numbers("kink", kink)}
    return {"field": field, "unit": unit, **scattering}


Surroundings = Annotated[Arguments, Group(_surroundings)]


def tracks(
    hits: Annotated[Path, typer.Argument(help="A table with columns z, y and maybe track, error.")],
    *,
    resolution: Annotated[str | None, typer.Option(help=f"The error of a hit. {_EACH}")] = None,
    surroundings: Surroundings,
    momentum: Momentum = None,
    mass: Mass = PION_MASS,
    planes: Annotated[
        str | None, typer.Option(help="Z1,Z2,... of planes that have no hits.")
    ] = None,
    outlier_chi2: Annotated[float, typer.Option(help="The smoothed χ² of an outlier.")] = 16.0,
    max_outliers: Annotated[int, typer.Option(help="For each track; 0 keeps all hits.")] = 2,
    decimal: Decimal = None,
    output: Annotated[
        Path | None, typer.Option(help="A CSV file with a row for each track.")
    ] = None,
) -> Shown:
    """Fit tracks with a Kalman filter and smoother."""
    from muhat.formats.column_output import require_output, write_columns

    require_output(output, hits)
    table = muhat.read_hits(
        hits, planes=_numbers("planes", planes) if planes else (), decimal=decimal
    )
    if resolution is None and table.errors is None:
        raise InputError(f"{hits}: Give --resolution, or a column 'error'.")
    errors = _numbers("resolution", resolution or "1")
    result = muhat.fit_tracks(
        table.y,
        muhat.Detector(table.z, resolution=errors, **surroundings),
        errors=None if resolution else table.errors,
        momentum=momentum,
        mass=mass,
        outlier_chi2=outlier_chi2,
        max_outliers=max_outliers,
        names=table.names,
    )
    if output:
        write_columns(output, result.columns())
    return result


def simulate_tracks(
    output: Annotated[Path, typer.Argument(help="The CSV file of hits to write.")],
    *,
    planes: Annotated[str, typer.Option(help="Z1,Z2,... or FIRST:LAST:STEP.")],
    resolution: Annotated[str, typer.Option(help=f"The error of a hit. {_EACH}")],
    tracks: Annotated[int, typer.Option(help="How many.")] = 1000,
    surroundings: Surroundings,
    momentum: Momentum = None,
    mass: Mass = PION_MASS,
    y_spread: Annotated[float, typer.Option(help="The width of the first y.")] = 0.0,
    slope_spread: Annotated[float, typer.Option(help="The width of the first slope.")] = 0.1,
    efficiency: Annotated[float, typer.Option(help="The chance of a hit.")] = 1.0,
    outlier_rate: Annotated[float, typer.Option(help="The chance that a hit is an outlier.")] = 0.0,
    seed: Seed = None,
) -> Shown:
    """Write simulated hits to try the track fit on."""
    from muhat.formats.column_output import require_output, write_columns

    require_output(output)
    z, errors = _numbers("planes", planes), _numbers("resolution", resolution)
    result = muhat.simulate_tracks(
        muhat.Detector(z, resolution=errors, **surroundings),
        tracks=tracks,
        momentum=momentum,
        mass=mass,
        y_spread=y_spread,
        slope_spread=slope_spread,
        efficiency=efficiency,
        outlier_rate=outlier_rate,
        seed=seed,
    )
    write_columns(output, result.columns())
    return result
