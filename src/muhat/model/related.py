"""The part of a model that bears on one parameter.

Channels that share no free parameter with it, even through other channels, only add a constant to
its likelihood ratios. Without them a model keeps its closed forms and exact sums, and its speed.
"""

from dataclasses import replace

from muhat.core.parameters import components
from muhat.model.model import Model
from muhat.model.usage import used_names


def related_part(model: Model, name: str) -> Model:
    """The model itself, if all of it is related to the parameter or label `name`."""
    whole, index = model.description, model.parameters.index(name)
    if model.weighted or len(whole.all_channels) == 1:
        return model
    slices = model.parameters.slices
    name = next(known for known, where in slices.items() if where.start <= index < where.stop)
    pieces = {c.name: used_names([c], whole.functions) for c in whole.all_channels}
    correlated = [set(group) for group, _ in whole.correlations]
    free = {
        n for n, known in whole.parameters.items() if not all(p.fixed for p in components(known))
    }
    names, count = {name}, 0
    while count < (count := len(names)):
        links = names & free | {name}
        names.update(*(group for group in (*pieces.values(), *correlated) if group & links))
    kept = {channel for channel, used in pieces.items() if used & links}
    # A correlation's fixed members stay with the rest of it.
    names.update(*[group for group in correlated if group & names])
    if len(kept) in (0, len(pieces)):
        return model
    part = replace(
        whole,
        channels=tuple(channel for channel in whole.channels if channel.name in kept),
        other_channels=tuple(channel for channel in whole.other_channels if channel.name in kept),
        parameters={n: known for n, known in whole.parameters.items() if n in names},
        functions={n: formula for n, formula in whole.functions.items() if n in names},
        pois=tuple(poi for poi in whole.pois if poi in names),
        correlations=tuple(c for c in whole.correlations if c.parameters[0] in names),
        groups={},
    )
    return Model(part)
