"""Shapes as users describe them: frozen, checked, and free of any data."""

import inspect
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located, require_choice
from muhat.core.formula import names_in, parse, quoted
from muhat.model.building.histograms import as_contents, as_template

Input = float | str
MAX_DEGREE, MAX_KNOTS, MAX_SHAPES, MAX_PARTS, MAX_NESTING = 15, 200, 1000, 20_000, 10
SIDES = ("positive", "negative", "both")

# The arguments of each kind of shape. Those after a None may be left out.
KINDS: dict[str, tuple[str | None, ...]] = {
    "gaussian": ("mean", "sigma"),
    "bifurcated_gaussian": ("mean", "sigma", "sigma_high"),
    "crystal_ball": ("mean", "sigma", None, "alpha", "n", "alpha_high", "n_high", "sigma_high"),
    "breit_wigner": ("mean", "width"),
    "voigt": ("mean", "sigma", "width"),
    "johnson": ("mean", "width", "gamma", "delta"),
    "landau": ("mean", "width"),
    "exponential": ("slope",),
    "decay": ("lifetime", None, "sides"),
    "power_law": ("power",),
    "argus": ("endpoint", "curvature", None, "power"),
    "uniform": (),
    "polynomial": ("coefficients",),
    "chebyshev": ("coefficients",),
    "bernstein": ("coefficients",),
    "spline": ("knots", "values", None, "degree"),
    "histogram": ("contents", None, "edges"),
    "formula": ("formula",),
    "function": ("function", None, "arguments", "leading"),
    "sum": ("shapes", None, "recursive"),
    "product": ("shapes",),
    "choice": ("shapes", "index", None, "penalty"),
}
PEAKS = tuple(kind for kind, keys in KINDS.items() if "mean" in keys)
_COMMON = (
    "events", "fraction", "name", "observable", "variable", "resolution", "period", "efficiency",
)  # fmt: skip
_OF_OTHERS = ("uniform", "histogram", "formula", "function", "sum", "product", "choice")
_POSITIVE = ("sigma", "alpha", "n", "width", "delta", "lifetime", "endpoint")
# These hold no formulas.
_WORDS = ("name", "observable", "sides", "leading")


class Shape:
    """A density, or a part of one. Each argument is a number, a parameter's name or a formula.

    Peaks: gaussian(mean, sigma); bifurcated_gaussian(mean, sigma, sigma_high); crystal_ball(mean,
    sigma, alpha, n, alpha_high, n_high, sigma_high), with either tail or both; breit_wigner(mean,
    width); voigt(mean, sigma, width); johnson(mean, width, gamma, delta); landau(mean, width).

    Others: exponential(slope); decay(lifetime, sides); power_law(power); argus(endpoint,
    curvature, power); uniform(); polynomial, chebyshev or bernstein(coefficients); spline(knots,
    values, degree); histogram(contents, edges); formula(formula); or a Python function as `shape`.

    From other shapes: sum(shapes, recursive); product(shapes); choice(shapes, index, penalty).

    events: its yield within the range, which makes the model extended; or True for the integral
        of a formula or function. Otherwise all shapes of a sum but one have a `fraction`.
    observable: the one, or those, that it is a density in. It is conditional on any other that
        its arguments name. A peak or another curve runs along the first.
    variable: a formula of the observables, for such a curve to run along instead.
    resolution: a shape to convolve it with.
    period: two ends that the convolution joins, as for an angle.
    efficiency: a shape, formula or function to multiply it by, before it is normalised.
    name: under which results show it.
    """

    kind: str
    given: Mapping[str, Any]

    def __init__(self, shape: str | Callable[..., Any], **arguments: Any) -> None:
        given = {key: value for key, value in arguments.items() if value is not None}
        if callable(shape):
            own = {key: given.pop(key) for key in [*given] if key not in (*_COMMON, "arguments")}
            given |= {"function": shape, "arguments": {**dict(given.get("arguments", ())), **own}}
        kind = (
            "function"
            if callable(shape)
            else str(shape).lower().replace("-", "_").replace(" ", "_")
        )
        require_choice("shape", kind, KINDS)
        with located(f"shape {kind!r}"):
            for key in given:
                require_choice("argument", key, [*filter(None, KINDS[kind]), *_COMMON])
            required = (*KINDS[kind], None)[: (*KINDS[kind], None).index(None)]
            if missing := [key for key in required if key not in given]:
                raise InputError(f"It needs {' and '.join(map(str, missing))}.")
            given = _with_table(given) if kind == "histogram" else given
            keys = (key for key in (*_COMMON[:2], *KINDS[kind], *_COMMON[2:]) if key in given)
            vars(self).update(
                kind=kind, given={key: _checked(str(key), given[str(key)]) for key in keys}
            )
            _check_whole(self)
        vars(self)["_hash"] = hash(
            (kind, *((k, v) for k, v in self.given.items() if k != "function"))
        )

    def __setattr__(self, name: str, value: Any) -> None:
        raise AttributeError("A Shape cannot be changed. Make a new one.")

    def __repr__(self) -> str:
        return f"Shape({self.kind!r}{''.join(f', {k}={v!r:.200}' for k, v in self.given.items())})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Shape) and (self.kind, self.given) == (other.kind, other.given)

    def __hash__(self) -> int:
        return int(vars(self)["_hash"])

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuilt, (self.kind, self.given)

    def get(self, key: str, default: Any = None) -> Any:
        return self.given.get(key, default)

    def changed(self, **changes: Any) -> "Shape":
        return Shape(self.kind, **{**self.given, **changes})

    def children(self) -> tuple["Shape", ...]:
        modifiers = (self.given[key] for key in ("resolution", "efficiency") if key in self.given)
        return (*self.get("shapes", ()), *modifiers)

    def walk(self) -> Iterator["Shape"]:
        yield self
        for child in self.children():
            yield from child.walk()

    def formulas(self) -> Iterator[tuple[str, str]]:
        """Its own, each with its argument's name."""
        for key, value in self.given.items():
            values = [text for _, text in value] if key == "arguments" else value
            for item in (
                () if key in _WORDS else values if isinstance(values, tuple | list) else [values]
            ):
                if isinstance(item, str):
                    yield key, item

    def respelled(self, change: Callable[[str], str]) -> "Shape":
        """With a change made to every formula in it."""

        def changed(value: Any) -> Any:
            if isinstance(value, Shape):
                return value.respelled(change)
            if isinstance(value, tuple):
                return tuple(map(changed, value))
            return change(value) if isinstance(value, str) else value

        given = {
            k: v if k in _WORDS else changed(v) for k, v in self.given.items() if k != "arguments"
        }
        if "arguments" in self.given:
            given["arguments"] = {name: changed(text) for name, text in self.given["arguments"]}
        return Shape(self.kind, **given)

    @property
    def label(self) -> str:
        """Its `name`, or else its yield if that is one parameter, or else its kind."""
        events = self.get("events")
        plain = isinstance(events, str) and len(parse(events)) == 1 and names_in(events)
        return str(self.get("name") or (plain[0] if plain else self.kind))


def _rebuilt(kind: str, given: Mapping[str, Any]) -> Shape:
    return Shape(kind, **given)


def _checked(key: str, value: Any) -> Any:
    """The argument in the one form that is stored."""
    match key:
        case "shapes":
            shapes = (
                (value,) if isinstance(value, Shape) else tuple(value) if np.iterable(value) else ()
            )
            if not 0 < len(shapes) <= MAX_SHAPES or not all(isinstance(s, Shape) for s in shapes):
                raise InputError(f"Expected a list of 1 to {MAX_SHAPES} Shapes.")
            return shapes
        case "resolution" | "efficiency":
            if isinstance(value, Shape):
                return value
            return Shape(value) if callable(value) else Shape("formula", formula=value)
        case "observable" | "leading":
            return (value,) if isinstance(value, str) else tuple(map(str, value))
        case "arguments":
            return tuple((name, _input("An argument", text)) for name, text in dict(value).items())
        case "sides":
            require_choice("sides", str(value).lower(), SIDES)
            return str(value).lower()
        case "coefficients" | "values" | "knots" | "contents" | "penalty" | "period":
            items = [value] if isinstance(value, str | Real) else value
            return tuple(
                _input(f"Each of {key}", item, key in ("knots", "penalty", "period"))
                for item in items
            )
        case "function" | "edges" | "recursive" | "name":
            return value
    return True if key == "events" and value is True else _input(key, value)


def _input(key: str, value: Any, only_number: bool = False) -> Input:
    if isinstance(value, str) and not only_number:
        parse(value)
        return value
    if not isinstance(value, Real) or not math.isfinite(value):
        wanted = "a number" if only_number else "a number, a name or a formula"
        raise InputError(f"{key} must be {wanted}, not {value!r:.60}.")
    if key.removesuffix("_high") in _POSITIVE and float(value) <= 0:
        raise InputError(f"{key} must be positive, not {value}.")
    return float(value)


def _with_table(given: dict[str, Any]) -> dict[str, Any]:
    """A histogram's contents as one flat list, and its edges as a list for each axis."""
    contents, edges = given["contents"], given.get("edges")
    axes: list[Any]
    if isinstance(contents, list | tuple) and any(isinstance(item, str) for item in contents):
        values, axes = np.zeros(len(contents)), [edges]
    else:
        found = as_contents(contents)
        values, axes = found.values, [axis.edges for axis in found.axes]
        if edges is None and found.axes and all(axis.name for axis in found.axes) and len(axes) > 1:
            given = {"observable": [axis.name for axis in found.axes]} | given
        if values.ndim == 1 and edges is not None and np.ndim(edges[0]) == 0:
            as_template(as_template(contents, one_axis=True)._replace(edges=edges))
        contents = values.ravel().tolist()
    if edges is not None:
        axes = list(edges) if np.iterable(edges[0]) else [edges]
    if not axes or any(axis is None or not np.isfinite(axis).all() for axis in axes):
        raise InputError("It needs finite bin edges.")
    sizes = tuple(len(axis) - 1 for axis in axes)
    if values.shape not in (sizes, (math.prod(sizes),)) or any(np.diff(a).min() <= 0 for a in axes):
        raise InputError(f"Its contents of shape {values.shape} need rising edges on each axis.")
    if values.min() < 0:
        raise InputError(f"Bin {values.argmin()} is negative.")
    return given | {"contents": contents, "edges": tuple(tuple(map(float, axis)) for axis in axes)}


def _check_whole(shape: Shape) -> None:
    given = shape.given
    if shape.kind == "crystal_ball":
        tails = [{"alpha" + side, "n" + side} & given.keys() for side in ("", "_high")]
        if not any(tails) or any(len(tail) == 1 for tail in tails):
            raise InputError("It needs alpha and n, alpha_high and n_high, or both pairs.")
    if not 0 < len(given.get("coefficients", [0])) <= MAX_DEGREE + (shape.kind == "bernstein"):
        raise InputError(f"It needs a coefficient, and its degree is at most {MAX_DEGREE}.")
    if "variable" in given and (shape.kind in _OF_OTHERS or "resolution" in given):
        raise InputError("Only a built-in curve without a resolution takes a variable.")
    if "period" in given and not (
        "resolution" in given and (np.diff(given["period"]) > 0).tolist() == [True]
    ):
        raise InputError("A period is two rising numbers, and goes with a resolution.")
    if given.get("degree", 3) not in (1, 3):
        raise InputError("degree must be 1 or 3.")
    if shape.kind == "spline":
        count = len(given["knots"])
        if not 2 <= count == len(given["values"]) or np.diff(given["knots"]).min() <= 0:
            raise InputError("It needs two or more rising knots, and a value for each.")
    if (
        sum(isinstance(v, str) for v in (*given.get("values", ()), *given.get("contents", ())))
        > MAX_KNOTS
    ):
        raise InputError(f"At most {MAX_KNOTS} of its values may be parameters or formulas.")
    if given.get("events") is True and shape.kind not in ("formula", "function"):
        raise InputError("Only a formula or a function has an integral of its own for a yield.")
    if shape.kind == "sum":
        sizes_of(shape)
    elif any(child.get(key) is not None for child in shape.children() for key in _COMMON[:2]):
        raise InputError(
            "Only the shapes of a sum have events or a fraction. Give them to the whole."
        )
    if shape.kind == "choice":
        if not isinstance(given["index"], str) or [step.kind for step in parse(given["index"])] != [
            "name"
        ]:
            raise InputError("index must be the name of the parameter that makes the choice.")
        if len(given.get("penalty", [0])) not in (1, len(given["shapes"])):
            raise InputError("Give one penalty for each free parameter, or one for each shape.")
    if _depth(shape) > MAX_NESTING:
        raise InputError(f"Shapes nest deeper than the limit of {MAX_NESTING}.")


def _depth(shape: Shape) -> int:
    """Also counts the shapes inside, which repeats can make very many."""
    children = shape.children()
    vars(shape)["_count"] = count = 1 + sum(vars(child)["_count"] for child in children)
    if count > MAX_PARTS:
        raise InputError(f"It is made of more than the limit of {MAX_PARTS:,} shapes.")
    vars(shape)["_depth"] = depth = 1 + max(
        (vars(child)["_depth"] for child in children), default=0
    )
    return int(depth)


def sizes_of(total: Shape) -> tuple[list[Any], bool]:
    """Each yield or fraction in a sum, and whether they are yields."""
    shapes: Sequence[Shape] = total.given["shapes"]
    yields = [shape.given["events"] for shape in shapes if "events" in shape.given]
    fractions = [shape.given["fraction"] for shape in shapes if "fraction" in shape.given]
    if len(yields) == len(shapes) and not fractions:
        return yields, True
    if yields or len(fractions) != len(shapes) - 1:
        raise InputError("Give every shape its events, or all shapes but one a fraction.")
    if not total.get("recursive"):
        rest = "1" + "".join(f" - ({fraction})" for fraction in fractions) if fractions else 1.0
        return [shape.get("fraction", rest) for shape in shapes], False
    if "fraction" in shapes[-1].given:
        raise InputError("With recursive fractions, the last shape is the one without a fraction.")
    left = ["".join(f"*(1 - ({f}))" for f in fractions[:k]) for k in range(len(shapes))]
    return [
        f"({f}){rest}" if rest else f for f, rest in zip([*fractions, 1.0], left, strict=True)
    ], False


def bound(shape: Shape, observables: Sequence[str], inherited: Sequence[str] = ()) -> Shape:
    """With every shape's own observables spelled out, and every argument of a function."""
    own = shape.get("observable") or inherited or (observables if len(observables) == 1 else ())
    changes: dict[str, Any] = {}
    with located(f"shape {shape.label!r}"):
        if shape.kind == "function":
            changes = _call_of(shape, observables, own)
        named = changes.get("leading") or names_in(str(shape.get("formula", 0)))
        if "shapes" in shape.given:
            changes["shapes"] = parts = [
                bound(part, observables, own) for part in shape.given["shapes"]
            ]
            own = _own_of_parts(shape.kind, [part.given["observable"] for part in parts])
            if shape.kind == "product" and "resolution" in shape.given:
                raise InputError("A product takes no resolution. Give it to one of its shapes.")
        elif not (own := own or [name for name in observables if name in named]):
            raise InputError(f"Give its observable: {' or '.join(observables)}.")
        for name in own:
            require_choice("observable", name, observables)
        takes_all = shape.kind in _OF_OTHERS or "observable" in shape.given
        wanted = len(shape.get("edges", own if takes_all else [0]))
        if "shapes" not in shape.given and len(set(own)) != wanted:
            raise InputError(f"It needs {wanted} different observable(s), not {', '.join(own)}.")
        if "resolution" in shape.given and len(own) > 1:
            raise InputError("A resolution acts on a shape of one observable.")
    for key in {"resolution", "efficiency"} & shape.given.keys():
        changes[key] = bound(shape.given[key], observables, own if len(own) == 1 else ())
    return shape.changed(observable=own, **changes)


def _own_of_parts(kind: str, parts: list[tuple[str, ...]]) -> tuple[str, ...]:
    everything = [name for own in parts for name in own]
    if kind != "product" and (lacking := {n for own in parts for n in set(everything) - set(own)}):
        raise InputError(
            f"Only some of its shapes are densities in {min(lacking)!r}, so they cannot be "
            "compared. "
            "Give each a shape in it, if only a uniform one."
        )
    return tuple(dict.fromkeys(everything))


def _call_of(shape: Shape, observables: Sequence[str], own: Sequence[str]) -> dict[str, Any]:
    """A function's first arguments are observables. Others without a default are parameters."""
    arguments = dict(shape.get("arguments", ()))
    try:
        listed = list(inspect.signature(shape.given["function"]).parameters.values())
    except (TypeError, ValueError):
        listed = []
    names = [parameter.name for parameter in listed]
    count = next(
        (k for k, name in enumerate(names) if name not in observables or name in arguments),
        len(names),
    )
    leading = shape.get("leading") or (
        names[:count] if len(observables) > 1 and count else own or observables
    )
    for parameter in () if "leading" in shape.given else listed[len(leading) :]:
        if parameter.default is parameter.empty and parameter.kind not in (
            parameter.VAR_POSITIONAL,
            parameter.VAR_KEYWORD,
        ):
            arguments.setdefault(parameter.name, quoted(parameter.name))
    if mixed := [n for text in arguments.values() for n in names_in(str(text)) if n in observables]:
        raise InputError(
            f"The observable {mixed[0]!r} must be among the function's first arguments."
        )
    return {"leading": leading, "arguments": arguments}
