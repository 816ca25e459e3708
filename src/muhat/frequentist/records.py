"""The results of frequentist methods."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from muhat.core.arrays import Floats
from muhat.core.records import BAND_HEADER, WORST_ERROR, Interval, Limit, band_cells
from muhat.core.result import UNEXPORTED, Result, Table, number, with_error


def probability_cell(probability: float, error: float) -> str:
    """A p-value with its error, or an upper bound if too few toys reached it."""
    if error > WORST_ERROR * probability:
        return f"< {min(probability + 2 * error, 1.0):.2g}"
    return with_error(probability, error)


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Basis:
    """How a test statistic's distribution was found. `reason` says why, if muhat chose."""

    statistic: str
    ensemble: str
    toys: int = 0
    failed_fits: int = 0
    reason: str | None = None

    def basis(self) -> str:
        toys = f", {self.toys:,} toys" if self.toys else ""
        failed = f", {self.failed_fits} failed" if self.failed_fits else ""
        return f"{self.statistic}, {self.ensemble}{toys}{failed}"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class FrequentistLimit(Basis, Limit):
    """A limit that excludes every signal is NaN (null in JSON); `empty` says so of `observed`.

    `segments` are the stretches that are not excluded, of which the last ends at `observed`.
    `expected_errors` are the band's Monte Carlo errors. An edge that toys could not fix to 10% is
    NaN, and so is its error. A power-constrained limit keeps the
    classical one in `unconstrained`. Toys and sums keep rows of (μ, CLs or CLs+b) in `curve`, and
    of (μ, its finite band) in `expected_curves`. For a formula, `trace(values)` calculates such
    rows on request: (μ, the observed probability, its band).
    """

    empty: bool = False
    segments: tuple[tuple[float, float], ...] = ()
    expected_errors: tuple[float, ...] | None = None
    unconstrained: float | None = None
    curve: Floats | None = field(default=None, metadata=UNEXPORTED)
    expected_curves: Floats | None = field(default=None, metadata=UNEXPORTED)
    trace: Callable[[Floats], Floats] | None = field(default=None, metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        (table,) = super().tables()
        *cells, basis = table.rows[0]
        limits = self.observed, *(self.expected or ())
        errors = self.mc_error, *(self.expected_errors or [0.0] * len(limits))
        for place, (limit, error) in enumerate(zip(limits, errors, strict=False), start=1):
            shown = with_error(limit, error) if error else cells[place]
            cells[place] = "empty" if math.isnan(limit) and not math.isnan(error) else shown
        tables = [table._replace(rows=[(*cells, basis)])]
        if len(self.segments) > 1:
            rows = [(self.method, number(low, 3), number(high, 3)) for low, high in self.segments]
            title = f"Values of {self.poi} that are not excluded"
            tables.append(Table(title, ("method", "from", "to"), rows))
        return tables


@dataclass(frozen=True)
class Histograms:
    """The probability of each bin of the statistic, under the tested value and under no signal."""

    edges: Floats
    tested: Floats
    background: Floats | None


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ConfidenceInterval(Basis, Interval):
    pass


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class HypothesisTest(Basis, Result):
    """A test of `poi` = `value`. The CLs fields are None for a statistic that has no CLs.

    `mc_error` is that of `cls`, or else of `p_value`. `expected` is the band of CLs.
    """

    poi: str
    value: float
    observed_statistic: float
    p_value: float
    cls: float | None = None
    clsb: float | None = None
    clb: float | None = None
    expected: tuple[float, ...] | None = None
    mc_error: float = 0.0
    histograms: Histograms | None = field(default=None, metadata=UNEXPORTED)

    def tables(self) -> list[Table]:
        title = f"Test of {self.poi} = {number(self.value)}"
        start = self.method, number(self.observed_statistic)
        if self.cls is None:
            row = (*start, probability_cell(self.p_value, self.mc_error), self.basis())
            return [Table(title, ("method", "statistic", "p-value", "basis"), [row])]
        header = ("method", "statistic", "CLs", "CLs+b", "CLb", *BAND_HEADER, "basis")
        tails = probability_cell(self.cls, self.mc_error), number(self.clsb), number(self.clb)
        if self.mc_error > WORST_ERROR * self.cls:
            tails = tails[0], "-", "-"
        return [Table(title, header, [(*start, *tails, *band_cells(self.expected), self.basis())])]


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Significance(Basis, Result):
    """The one-sided evidence against `poi` = 0. `expected` is the median Z at `poi` = `signal`.

    `mc_error` is that of `z`.
    """

    poi: str
    z: float
    p_value: float
    observed_statistic: float
    estimate: float
    signal: float
    expected: float | None
    mc_error: float = 0.0

    def tables(self) -> list[Table]:
        header = ("method", "Z", "p-value", f"expected Z at {number(self.signal)}", "basis")
        z = with_error(self.z, self.mc_error)
        row = (self.method, z, number(self.p_value), number(self.expected), self.basis())
        return [Table(f"Significance of {self.poi} > 0", header, [row])]
