"""The limits on a model's size, which docs/limits-of-size.md states."""

from muhat.core.errors import InputError
from muhat.core.parameters import components
from muhat.model.description import Description

LIMITS = {
    "bins": 1_000_000,
    "parameters": 2_000_000,
    "effects on samples": 5_000_000,
    "effects on single bins": 10_000_000,
    "characters in formulas": 10_000_000,
    "bins read from ROOT files": 100_000_000,
}


class Tally:
    """Running totals. Globs let a small file describe a huge model, so readers count as they go."""

    def __init__(self) -> None:
        self._totals = dict.fromkeys(LIMITS, 0)

    def add(self, what: str, count: int = 1) -> None:
        if (total := self._totals[what] + count) > LIMITS[what]:
            raise InputError(f"The model has more than the limit of {LIMITS[what]:,} {what}.")
        self._totals[what] = total

    def add_model(self, description: Description) -> None:
        self.add("parameters", sum(map(len, map(components, description.parameters.values()))))
        formulas = {
            *description.functions.values(),
            *(f for c in description.other_channels for f in c.inputs()),
        }
        for channel in description.channels:
            self.add("bins", size := channel.observed.size)
            effects, per_bin = 0, sum(len(pool.samples) for pool in channel.pools)
            for s in channel.samples:
                own = len(s.factors) + len(s.formulas) + len(s.rates) + len(s.shapes)
                effects += (own + 1) * size if s.bin_formulas else own
                per_bin += sum(size if f.bins is None else len(f.bins) for f in s.bin_factors)
                formulas.update(s.formulas, s.bin_formulas)
            self.add("effects on samples", effects)
            self.add("effects on single bins", per_bin)
        self.add("characters in formulas", sum(map(len, formulas)))
