"""Choosing the function that draws a result, and saving its figure."""

import functools
import inspect
import io
import pkgutil
from collections.abc import Callable, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from muhat.core.errors import InputError, require_choice
from muhat.core.files import PathLike, replacing
from muhat.core.result import Result
from muhat.plot.style import FIGURE_SIZE, OWN_FIGURE, panels, resize, style_axes, styled

# Each format's metadata, less the date, so that one result always gives one file.
_FORMATS: dict[str, dict[str, None]] = {
    ".png": {},
    ".pdf": {"CreationDate": None},
    ".svg": {"Date": None},
}


class _Drawer(NamedTuple):
    function: Callable[..., None]
    overlays: bool


_DRAWERS: dict[str, dict[str, _Drawer]] = {}
_Job = Callable[[Axes], None]
_Function = TypeVar("_Function", bound=Callable[..., None])


def draws(*classes: str, kind: str, overlays: bool = False) -> Callable[[_Function], _Function]:
    """Register `function(result, ax, *, options)` as a plot of the result classes so named.

    Every module of this package is found and imported, so import result classes only under
    TYPE_CHECKING. A class's first kind is its default, and subclasses inherit their bases' kinds.
    With `overlays`, the function takes a list of results in place of one.
    """

    def register(function: _Function) -> _Function:
        for name in classes:
            _DRAWERS.setdefault(name, {})[kind] = _Drawer(function, overlays)
        return function

    return register


def kinds(result_class: type[Result]) -> list[str]:
    """The names of a class's plots, the default first."""
    return list(_drawers(result_class))


def is_kind(name: str) -> bool:
    _import_drawers()
    return any(name in drawers for drawers in _DRAWERS.values())


def overlay(
    results: Result | Sequence[Result],
    ax: Axes | None = None,
    *,
    kind: str | None = None,
    file: PathLike | None = None,
    xlabel: str | None = None,
    ylabel: str | None = None,
    **options: Any,
) -> Figure:
    """Draw on `ax` or a new figure, and save that to `file`.

    Several results are overlaid if they have a plot in common, and else drawn one below another.
    `xlabel` goes below every panel that has numbers there, and `ylabel` beside the first.
    """
    jobs = _jobs([results] if isinstance(results, Result) else list(results), kind, options)
    if file is not None:
        require_format(file)
    if ax is None and file is None:
        import matplotlib.pyplot  # So that `show()` and notebooks know of the figure.

        with styled():
            ax = _only_axes(matplotlib.pyplot.figure())
    figure = _draw(jobs, ax, xlabel, ylabel)
    if file is not None:
        save(figure, file)
    return figure


def figure_of(results: Sequence[Result], kind: str | None = None, **options: Any) -> Figure:
    """A new figure that pyplot does not hold on to, and which needs no screen."""
    return _draw(_jobs(results, kind, options), None)


def require_format(file: PathLike) -> None:
    if Path(file).suffix.lower() not in _FORMATS:
        raise InputError(f"{file}: The name of a plot must end in {', '.join(_FORMATS)}.")


def save(figure: Figure, file: PathLike) -> None:
    require_format(file)
    with replacing(file) as scratch, styled():
        figure.savefig(scratch, metadata=_FORMATS[scratch.suffix.lower()])


def as_svg(figure: Figure) -> bytes:
    with io.BytesIO() as stream, styled():
        figure.savefig(stream, format="svg", metadata=_FORMATS[".svg"])
        return stream.getvalue()


def _only_axes(figure: Figure) -> Axes:
    figure.set_gid(OWN_FIGURE)
    figure.set_layout_engine("constrained")
    return figure.add_subplot()


def _draw(
    jobs: list[_Job], ax: Axes | None, xlabel: str | None = None, ylabel: str | None = None
) -> Figure:
    with styled():
        ax = _only_axes(Figure()) if ax is None else ax
        figure = ax.figure.figure  # The axes may belong to a subfigure.
        assert isinstance(figure, Figure)
        others = set(figure.axes) - {ax}
        style_axes(ax)
        places = panels(ax, len(jobs)) if len(jobs) > 1 else [ax]
        grid, sizes = ax.get_gridspec(), []
        for job, place in zip(jobs, places, strict=True):
            resize(ax, *FIGURE_SIZE)
            job(place)
            sizes.append(figure.get_size_inches())
        for panel in set(figure.axes) - others if xlabel is not None else ():
            if panel.axison and panel.get_xticklabels():
                panel.set(xlabel=xlabel)
        if ylabel is not None:
            ax.set_ylabel(ylabel)
    if len(jobs) > 1 and grid is not None:
        widths, heights = zip(*sizes, strict=True)
        grid.set_height_ratios(heights)
        resize(ax, max(widths), sum(heights))
    return figure


def _jobs(results: Sequence[Result], kind: str | None, options: dict[str, Any]) -> list[_Job]:
    """A `kind` picks the results that have such a plot."""
    if not results or not all(isinstance(result, Result) for result in results):
        raise InputError("Give a result, or a list of results, to plot.")
    for result in results:
        if not _drawers(type(result)):
            raise InputError(f"A {type(result).__name__} has no plot. Its table says it all.")
    if kind is not None:
        known = dict.fromkeys(name for result in results for name in kinds(type(result)))
        require_choice("kind of plot", kind, known)
        results = [result for result in results if kind in kinds(type(result))]
    choices = [_drawers(type(result)) for result in results]
    for name, drawer in choices[0].items() if len(results) > 1 else ():
        if kind in (None, name) and drawer.overlays and all(c.get(name) == drawer for c in choices):
            return [_job(drawer, results, options)]
    drawers = (choice[kind or next(iter(choice))] for choice in choices)
    return [_job(d, [result], options) for d, result in zip(drawers, results, strict=True)]


def _job(drawer: _Drawer, results: Sequence[Result], options: dict[str, Any]) -> _Job:
    accepted = list(inspect.signature(drawer.function).parameters)[2:]
    for option in options:
        require_choice("plot option", option, accepted)
    return functools.partial(drawer.function, results if drawer.overlays else results[0], **options)


def _drawers(result_class: type[Result]) -> dict[str, _Drawer]:
    _import_drawers()
    found: dict[str, _Drawer] = {}
    for base in result_class.__mro__:
        for kind, drawer in _DRAWERS.get(base.__name__, {}).items():
            found.setdefault(kind, drawer)
    return found


@functools.cache
def _import_drawers() -> None:
    for module in pkgutil.iter_modules([str(Path(__file__).parent)]):
        import_module(f"{__package__}.{module.name}")
