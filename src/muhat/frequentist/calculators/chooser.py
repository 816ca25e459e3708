"""Choose how a statistic's distribution is found, and say why."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeVar

R = TypeVar("R", bound=Any)


class Unsuitable(Exception):
    """A calculation does not apply. Its text is a sentence, without a full stop, that says why."""


def choose(
    *,
    toys: Callable[[], R],
    closed_form: Callable[[], R] | None = None,
    formulas: Callable[[], R] | None = None,
    sums: Callable[[], R] | None = None,
    keeps_ties: bool = False,
) -> R:
    """The result of the first calculation that is offered and suitable, with its `reason`.

    The order is a closed form, large-count formulas, an exact sum, and toys. `formulas` check
    themselves and give their own reason. Without them the method was named, and needs none.
    """
    if closed_form:
        with suppress(Unsuitable):
            reason = "The model is one count over a known background, which has an exact answer."
            return replace(closed_form(), reason=reason if formulas else None)
    objection = None
    if formulas:
        try:
            return formulas()
        except Unsuitable as unsuitable:
            objection = str(unsuitable)

    def explained(result: R, instead: str) -> R:
        ties = " Outcomes that tie with the data count in full." * keeps_ties
        return replace(result, reason=objection and f"{objection}, so {instead}.{ties}")

    if sums:
        with suppress(Unsuitable):
            return explained(sums(), "the outcomes are summed")
    return explained(toys(), "toys are drawn")


def toys_asked_for() -> Any:
    """Stands in for the formulas when the user has set a number of toys."""
    raise Unsuitable("A number of toys was given")
