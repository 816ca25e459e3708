"""The results that frequentist and Bayesian methods share."""

from dataclasses import dataclass

from muhat.core.result import Result, Table, number, percent, with_error

# The expected band, in standard deviations of the background-only outcome.
BAND = (-2, -1, 0, 1, 2)
BAND_HEADER = ("−2σ", "−1σ", "median", "+1σ", "+2σ")
# No figure is given whose relative Monte Carlo error is larger.
WORST_ERROR = 0.1


def band_cells(band: tuple[float, ...] | None) -> tuple[str, ...]:
    return tuple(number(value, 4) for value in band) if band else ("-",) * len(BAND)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Limit(Result):
    """An upper limit. `mc_error` is the absolute Monte Carlo error of `observed`."""

    poi: str
    cl: float
    observed: float
    expected: tuple[float, ...] | None = None
    mc_error: float = 0.0

    def basis(self) -> str:
        """What the number rests on, in a few words."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        header = ("method", "observed", *BAND_HEADER, "basis")
        observed = with_error(self.observed, self.mc_error)
        row = (self.method, observed, *band_cells(self.expected), self.basis())
        return [Table(f"{percent(self.cl)} upper limit on {self.poi}", header, [row])]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Interval(Result):
    """`low` and `high` span all the `segments`, of which there is usually one."""

    poi: str
    cl: float
    estimate: float
    low: float
    high: float
    segments: tuple[tuple[float, float], ...]
    mc_error: float = 0.0

    def basis(self) -> str:
        """What the numbers rest on, in a few words."""
        raise NotImplementedError

    def tables(self) -> list[Table]:
        header = ("method", "estimate", "interval", "down", "up", "basis")
        pieces = " and ".join(f"[{number(low)}, {number(high)}]" for low, high in self.segments)
        errors = number(self.low - self.estimate, 4), "+" + number(self.high - self.estimate, 4)
        row = (self.method, number(self.estimate), pieces, *errors, self.basis())
        return [Table(f"{percent(self.cl)} interval for {self.poi}", header, [row])]
