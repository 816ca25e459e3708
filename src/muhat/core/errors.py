"""The two errors that muhat raises on purpose, and helpers that word them."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """A file, model or argument is invalid. The message names the place."""


class InferenceError(RuntimeError):
    """A calculation cannot give a trustworthy number. The message says what to try."""


@contextmanager
def located(place: object) -> Iterator[None]:
    """Put `place` (a file, line, channel...) in front of any InputError raised inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{place}: {error}") from None


def unknown(kind: str, name: object, known: Collection[str]) -> InputError:
    """The error for a name that is not among `known`, with the likely alternatives."""
    if not known:
        return InputError(f"There is no {kind} {name!r}.")
    if len(known) <= 12:
        return InputError(f"There is no {kind} {name!r}. Choose from: {', '.join(known)}.")
    close = get_close_matches(str(name)[:200], list(known), n=3, cutoff=0.5)
    hint = f"Did you mean {' or '.join(close)}?" if close else f"There are {len(known)} others."
    return InputError(f"There is no {kind} {name!r}. {hint}")


def missing_extra(purpose: str, extra: str) -> InputError:
    return InputError(f'{purpose} needs the extra "{extra}": pip install "muhat[{extra}]"')


def require_choice(kind: str, name: object, known: Collection[str]) -> None:
    if not isinstance(name, str) or name not in known:
        raise unknown(kind, name, known)


def require_precision(precision: float) -> None:
    if not 0 < precision < 1:
        raise InputError(f"precision must lie between 0 and 1 (0.01 for 1%), not {precision}.")


def require_level(cl: float) -> None:
    if not 0 < cl < 1:
        raise InputError(f"cl must lie between 0 and 1 (0.95 for 95%), not {cl}.")
