"""Which of several definitions of a `rateParam` Combine keeps."""

from collections import defaultdict

from muhat.core.errors import InputError
from muhat.core.parameters import Parameter
from muhat.formats.datacard.card import Card, RateParam


def deciding_definitions(card: Card) -> dict[str, RateParam]:
    """An import wins, then a free parameter, then a formula. Of equals, Combine takes the first."""
    by_name = defaultdict(list)
    for each in card.rate_params:
        if each.name not in card.imports:
            by_name[each.name].append(each)
    formulas = {each.name for each in card.rate_params if each.arguments}
    deciding = {}
    for name, definitions in by_name.items():
        rivals = [each for each in definitions if isinstance(each.definition, Parameter)]
        rivals = rivals or definitions
        winner = rivals[0]
        if any(each.meaning != winner.meaning for each in rivals):
            winner = min(rivals, key=lambda each: _turn(card, each))
            # Combine puts off a formula until its arguments exist, which changes the order again.
            if any(formulas.intersection(each.arguments) for each in rivals):
                lines = " and ".join(str(each.line) for each in rivals[:3])
                raise InputError(f"{lines}: {name!r} has different formulas. Keep one.")
        if loser := next((each for each in definitions if each.meaning != winner.meaning), None):
            card.warn(loser.line, f"as in Combine, {name!r} is defined by {winner.line} instead.")
        deciding[name] = winner
    return deciding


def _turn(card: Card, definition: RateParam) -> tuple[int, int, int, int]:
    """Combine goes through pairs of channel and process, in the order that rateParams name them.

    A line with globs names its pairs process by process, even those that have no column.
    """
    first = next(
        earlier
        for earlier in card.rate_params
        if not earlier.channels.keys().isdisjoint(definition.channels.keys())
        and not earlier.processes.keys().isdisjoint(definition.processes.keys())
    )
    process = next(i for i, name in enumerate(first.processes) if name in definition.processes)
    channel = next(i for i, name in enumerate(first.channels) if name in definition.channels)
    return first.line.number, process, channel, definition.line.number
