"""The part of a model that bears on one parameter.

Channels that share no free parameter with it, even through other channels, only add a constant to
its likelihood ratios. Without them a model keeps its closed forms and exact sums, and its speed.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from muhat.core.model import Model
from muhat.core.parameters import components
from muhat.model.templates.channels import BinnedModel
from muhat.model.usage import used_names


def related_part(model: Model, name: str) -> Model:
    """The model itself, if all of it is related to the parameter or label `name`."""
    if model.weighted:
        return model
    index, slices = model.parameters.index(name), model.parameters.slices
    name = next(known for known, where in slices.items() if where.start <= index < where.stop)
    return _channels(model, name) if isinstance(model, BinnedModel) else _terms(model, name)


def _linked(
    model: Model, name: str, pieces: Sequence[Collection[str]], correlated: Iterable[Sequence[str]]
) -> tuple[list[bool], set[str]]:
    """Which pieces a chain of free parameters joins to `name`, and all the names that they use."""
    definitions, groups = model.parameters.definitions, [*pieces, *correlated]
    free = {n for n, known in definitions.items() if not all(p.fixed for p in components(known))}
    names, kept = {name}, [False] * len(groups)
    while True:
        links = names & free | {name}
        new = [i for i, group in enumerate(groups) if not kept[i] and not links.isdisjoint(group)]
        if not new:
            break
        for i in new:
            kept[i] = True
            names.update(groups[i])
    # A correlation's fixed members stay with the rest of it.
    names.update(*(group for group in groups[len(pieces) :] if not names.isdisjoint(group)))
    return kept[: len(pieces)], names


def _channels(model: BinnedModel, name: str) -> Model:
    whole = model.description
    if len(whole.channels) == 1:
        return model
    pieces = [used_names([channel]) for channel in whole.channels]
    kept, names = _linked(model, name, pieces, (group for group, _ in whole.correlations))
    if all(kept) or not any(kept):
        return model
    part = replace(
        whole,
        channels=tuple(channel for channel, keep in zip(whole.channels, kept, strict=True) if keep),
        parameters={n: known for n, known in whole.parameters.items() if n in names},
        pois=tuple(poi for poi in whole.pois if poi in names),
        correlations=tuple(c for c in whole.correlations if c.parameters[0] in names),
        groups={},
    )
    return BinnedModel(part)


def _terms(model: Model, name: str) -> Model:
    from muhat.model.joint import BinnedTerm
    from muhat.model.model import TermModel

    if not isinstance(model, TermModel):
        return model
    pieces = [part.names.values() for part in model.parts]
    kept, names = _linked(model, name, pieces, (group for group, _ in model.correlations))
    if all(kept) or not any(kept):
        return model
    parts = [part for part, keep in zip(model.parts, kept, strict=True) if keep]
    definitions = {n: known for n, known in model.parameters.definitions.items() if n in names}
    pois = tuple(poi for poi in model.pois if poi in names)
    correlations = [entry for entry in model.correlations if entry[0][0] in names]
    if len(parts) == 1 and isinstance(term := parts[0].term, BinnedTerm) and not correlations:
        own = {n: definitions[n] for n in term.parameters}
        alone = replace(term.model.description, parameters=own, pois=pois)
        return _channels(BinnedModel(alone), name)
    return TermModel(parts, definitions, pois, correlations)
