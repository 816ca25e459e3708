"""One parameter from several definitions under the same name."""

from muhat.core.errors import InputError
from muhat.core.parameters import Parameter, components

Definition = Parameter | list[Parameter]


def share(parameters: dict[str, Definition], name: str, definition: Definition) -> None:
    """Define `name`, or join the definition it has: one constraint, within both ranges."""
    known = parameters.setdefault(name, definition)
    if known is definition:
        return
    ours, theirs = components(known), components(definition)
    if len(ours) != len(theirs):
        raise _conflict(name, f"{len(ours)} and {len(theirs)} components")
    joined = [_joined(name, *pair) for pair in zip(ours, theirs, strict=True)]
    parameters[name] = joined[0] if isinstance(known, Parameter) else joined


def _joined(name: str, ours: Parameter, theirs: Parameter) -> Parameter:
    if ours.constraint != theirs.constraint:
        raise _conflict(name, f"the constraints {ours.constraint} and {theirs.constraint}")
    if len(ours.penalties) != len(theirs.penalties):
        raise _conflict(name, f"{len(ours.penalties)} and {len(theirs.penalties)} discrete values")
    if ours.fixed != theirs.fixed or (ours.fixed and ours.start != theirs.start):
        states = (f"fixed at {p.start:g}" if p.fixed else "free" for p in (ours, theirs))
        raise _conflict(name, 'the states "{}" and "{}"'.format(*states))
    lower, upper = max(ours.lower, theirs.lower), min(ours.upper, theirs.upper)
    if lower > upper:
        raise _conflict(name, "two ranges that do not overlap")
    start = ours.start if ours.fixed else min(max(ours.start, lower), upper)
    file_range = None
    if ours.file_range or theirs.file_range:
        lowers, uppers = zip(
            *(p.file_range or (p.lower, p.upper) for p in (ours, theirs)), strict=True
        )
        file_range = (max(lowers), min(uppers)) if max(lowers) <= min(uppers) else None
    return ours._replace(start=start, lower=lower, upper=upper, file_range=file_range)


def _conflict(name: str, needs: str) -> InputError:
    return InputError(
        f"{name!r} cannot be one parameter: it would have {needs}. "
        "Make the two agree, or give them different names."
    )
