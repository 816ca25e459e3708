"""Making the Typer app from the functions in `commands`."""

import inspect
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import ExitStack, contextmanager
from importlib import import_module
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

from muhat.cli import output
from muhat.cli.contents import MODULES, SECTIONS, SIGNED_ARGUMENTS, WITHOUT_PLOT
from muhat.cli.options import Group
from muhat.core.errors import InputError
from muhat.core.version import __version__

_PLAIN: dict[str, Any] = {"no_args_is_help": True, "rich_markup_mode": None}
_ABOUT = """Fits, limits, intervals and posteriors for particle physics.

\b
To try it:   muhat example && muhat limit examples/search.json
For options: muhat limit --help
"""


class _InSections(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, MODULES))
        for heading, names in SECTIONS.items():
            with formatter.section(heading):
                formatter.write_dl([(name.ljust(width), summary(name)) for name in names])


class _Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Click would keep the last of an option's values, and drop the others without a word."""
        given = Counter(self.make_parser(ctx).parse_args(args=list(args))[2])
        for option, count in given.items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                raise InputError(f"{option.opts[0]} is given {count} times. Give it once.")
        return super().parse_args(ctx, args)


def build_app(names: Iterable[str] = MODULES) -> typer.Typer:
    """The app with only these commands, since each one adds to the start-up."""
    app = typer.Typer(
        cls=_InSections, help=_ABOUT, add_completion=False, pretty_exceptions_enable=False, **_PLAIN
    )
    app.callback(invoke_without_command=True)(_version)
    parents = {"": app}
    for name in names:
        parent, _, word = name.rpartition(" ")
        if parent not in parents:
            parents[parent] = typer.Typer(**_PLAIN)
            app.add_typer(parents[parent], name=parent)
        settings = {"ignore_unknown_options": name in SIGNED_ARGUMENTS}
        parents[parent].command(word, cls=_Command, context_settings=settings)(_runner(name))
    return app


def summary(name: str) -> str:
    return str(_function(name).__doc__).splitlines()[0]


def _version(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if version:
        typer.echo(f"muhat {__version__}")
        raise typer.Exit


def _function(name: str) -> Callable[..., Any]:
    module = import_module(f"muhat.cli.commands.{MODULES[name]}")
    return getattr(module, name.split()[-1].replace("-", "_"))


def _runner(name: str) -> Callable[..., None]:
    """The function as Typer needs it. One that returns a result gets the options to show it."""
    function = _function(name)
    returns = inspect.signature(function).return_annotation is not None
    showing = output.showing if name in WITHOUT_PLOT else output.showing_and_plotting

    def run(**given: Any) -> None:
        with ExitStack() as stack:
            # First, so that a bad name for a file is refused before the calculation.
            show = _call(showing, given, stack) if returns else None
            result = _call(function, given, stack)
        if show:
            show(result)

    options = _options(function) + (_options(showing) if returns else [])
    run.__doc__ = function.__doc__
    run.__dict__["__signature__"] = inspect.Signature(options)
    run.__annotations__ = {option.name: option.annotation for option in options}
    return run


def _group_of(parameter: inspect.Parameter) -> Group | None:
    marks = getattr(parameter.annotation, "__metadata__", ())
    return next((mark for mark in marks if isinstance(mark, Group)), None)


def _options(function: Callable[..., Any]) -> list[inspect.Parameter]:
    """Its parameters, with a group's own in place of the group."""
    found: list[inspect.Parameter] = []
    last: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if group := _group_of(parameter):
            (last if group.last else found).extend(_options(group.make))
        else:
            found.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
    return found + last


def _call(function: Callable[..., Any], given: dict[str, Any], stack: ExitStack) -> Any:
    """Call it with its share of the `given` options. A generator is closed with the `stack`."""
    arguments = {}
    for name, parameter in inspect.signature(function).parameters.items():
        group = _group_of(parameter)
        arguments[name] = _call(group.make, given, stack) if group else given[name]
    if inspect.isgeneratorfunction(function):
        return stack.enter_context(contextmanager(function)(**arguments))
    return function(**arguments)
