"""The densities of a RooFit graph as shapes."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from muhat.core.errors import InputError
from muhat.core.formula import filled, names_in, numeral, parse, quoted
from muhat.formats.roofit import graph
from muhat.formats.roofit.functions import Translator
from muhat.formats.roofit.graph import Named, Ref
from muhat.formats.roofit.templates import histogram_shape, template_sample
from muhat.model.parametric.shapes import MAX_PARTS, Shape

Names = frozenset[str]
_GAMMA = "where(x > mu, pow(x - mu, gamma - 1)*exp((mu - x)/beta), 0)"


class Component(NamedTuple):
    name: str
    events: Ref  # True for the integral of its function
    pdf: Ref


def name_of(ref: Ref, default: str) -> str:
    return ref.name if isinstance(ref, Named) else default


def _plain_factors(formula: str) -> list[str]:
    """The names that multiply the whole of it."""
    stack: list[list[str]] = []
    for kind, value, arity in parse(formula):
        operands = [stack.pop() for _ in range(arity)][::-1]
        kept = (
            {"*": operands, "/": operands[:1]}.get(str(value), [])
            if kind == "operation"
            else [[str(value)] * (kind == "name")]
        )
        stack.append([name for names in kept for name in names])
    return stack[0]


def shifted(resolution: Shape, shift: float) -> Shape:
    if "shapes" in resolution.given:
        return resolution.changed(
            shapes=[shifted(part, shift) for part in resolution.given["shapes"]]
        )
    if (mean := resolution.get("mean")) is not None:
        return resolution.changed(
            mean=f"{mean} + {numeral(shift)}" if isinstance(mean, str) else mean + shift
        )
    if resolution.kind != "formula":
        return resolution
    (name,) = resolution.given["observable"]
    return resolution.changed(
        formula=filled(resolution.given["formula"], {name: f"({quoted(name)} - {numeral(shift)})"})
    )


class Shapes:
    """`constraints` gathers the factors of products that depend on no observable.

    `penalties` gathers, for each discrete index, the sum of those of its choices.
    """

    def __init__(self, translator: Translator) -> None:
        self.translator, self._count = translator, 0
        self.constraints: dict[Any, Ref] = {}
        self.penalties: dict[str, Any] = {}

    def main_factors(self, pdf: Ref) -> list[tuple[Ref, tuple[bool, Names]]]:
        """Those of a product that depend on observables, each with its condition."""
        translator, found = self.translator, []
        waiting: list[tuple[Ref, tuple[bool, Names]]] = [(pdf, (False, frozenset()))]
        while waiting:
            translator.tally.add("effects on samples")
            ref, condition = waiting.pop()
            if (
                self._own(ref, condition, translator.observables)
                == translator.uses(ref).observables
            ):
                condition = False, frozenset()
            if isinstance(node := translator.node(ref), graph.Joint) and not condition[1]:
                conditions = node.conditions or [condition] * len(node.pdfs)
                waiting += [*zip(node.pdfs, conditions, strict=True)][::-1]
            elif translator.uses(ref).observables:
                found.append((ref, condition))
            else:
                self.constraints.setdefault(ref if isinstance(ref, Named) else id(ref), ref)
        return found

    def components(self, pdf: Ref) -> list[Component] | None:
        """None unless it predicts the number of events."""
        self._require_room()
        name = name_of(pdf, "model")
        match self.translator.node(pdf):
            case graph.Mixture(pdfs, coefficients, True) if coefficients:
                return [
                    Component(name_of(p, name), c, p)
                    for p, c in zip(pdfs, coefficients, strict=True)
                ]
            case graph.Mixture(pdfs, _, True):
                parts = [self.components(part) for part in pdfs]
                if None in parts:
                    raise InputError(
                        f"The sum {name!r} has no coefficients, so each part needs a yield."
                    )
                return [component for part in parts for component in part or ()]
            case graph.Extended(inner, events):
                return [Component(name_of(inner, name), events, inner)]
            case graph.Density(_, True):
                return [Component(name, True, pdf)]
            case graph.InBins(inner):
                found = self.components(inner)
                return found and [c._replace(pdf=graph.InBins(c.pdf)) for c in found]
            case graph.Joint():
                return self._of_product(pdf, name)
        return None

    def _of_product(self, pdf: Ref, name: str) -> list[Component] | None:
        factors = self.main_factors(pdf)
        pdfs, conditions = [ref for ref, _ in factors], [condition for _, condition in factors]
        extended = {k: found for k, ref in enumerate(pdfs) if (found := self.components(ref))}
        if len(extended) != 1:
            return None
        ((k, found),) = extended.items()
        if len(pdfs) == 1 and not conditions[0][1]:
            return found
        if any(c.events is True for c in found):
            raise InputError(
                f"The product {name!r} takes its yield from an integral, which is not supported."
            )
        owns = [self._own(*factor, self.translator.observables) for factor in factors]
        if any(own & owns[k] for own in owns[:k] + owns[k + 1 :]):
            return [Component(name, graph.Sum([c.events for c in found]), pdf)]
        return [
            c._replace(pdf=graph.Joint([*pdfs[:k], c.pdf, *pdfs[k + 1 :]], conditions))
            for c in found
        ]

    def _own(self, pdf: Ref, condition: tuple[bool, Names], own: Names) -> Names:
        only, names = condition
        return self.translator.uses(pdf).observables & (own & names if only else own - names)

    def _require_room(self) -> None:
        """Shared parts can make a small graph stand for very many shapes."""
        self._count += 1
        if self._count > 50 * MAX_PARTS:
            raise InputError(f"The model has more than the limit of {50 * MAX_PARTS:,} shapes.")

    def outermost(self, pdf: Ref, own: Names) -> tuple[Shape, bool]:
        """A part of a channel's sum, and whether it is integrated over each bin."""
        match node := self.translator.node(pdf):
            case graph.InBins(inner):
                return self.shape(inner, own), True
            case graph.Choice(_, pdfs, _):
                inners = [self.translator.node(part) for part in pdfs]
                if all(isinstance(inner, graph.InBins) for inner in inners):
                    return self.shape(
                        node._replace(pdfs=[inner.pdf for inner in inners]), own
                    ), True
        return self.shape(pdf, own), False

    def shape(self, pdf: Ref, own: Names, penalised: bool = True) -> Shape:
        """Normalised over those of its observables that are its `own`.

        Combine adds the penalty of a choice only where nothing but sums lie above it.
        """
        self._require_room()
        own &= self.translator.uses(pdf).observables
        try:
            if not own:
                raise InputError("It is a density in none of the data's observables.")
            return self._shape(self.translator.node(pdf), own, penalised)
        except InputError as error:
            if not isinstance(pdf, Named) or str(error).startswith(("Roo", "The Roo")):
                raise
            raise InputError(f"{pdf}: {error}") from None

    def _shape(self, node: Any, own: Names, penalised: bool) -> Shape:
        translator = self.translator
        match node:
            case graph.Curve("gamma", x, arguments):
                return self._function(graph.formula(_GAMMA, x=x, **arguments), own)
            case graph.Curve("uniform", _, _):
                return Shape("uniform", observable=sorted(own))
            case graph.Curve():
                return self._curve(node, own)
            case graph.Template(x, edges, _, _) if name := translator.observable(x):
                return histogram_shape(
                    translator,
                    template_sample(translator, "", node, []),
                    f"{name}_shape",
                    [name],
                    [edges],
                )
            case graph.Density(function, _):
                if product := self._of_densities(function):
                    return self._shape(product, own, False)
                return self._function(function, own)
            case graph.Histogram(steps, _, _):
                return self._histogram(steps, steps.values)
            case graph.Mixture():
                return self._mixture(node, own, penalised)
            case graph.Joint():
                factors = self.main_factors(node)
                parts = [self.shape(ref, self._own(ref, only, own), False) for ref, only in factors]
                return parts[0] if len(parts) == 1 else Shape("product", shapes=parts)
            case graph.Extended(inner, _):
                return self.shape(inner, own, False)
            case graph.Efficient(inner, function):
                base, used = self.shape(inner, own, False), translator.uses(function).observables
                if not used:
                    return base
                efficiency = self._function(function, used)
                if (
                    "efficiency" in base.given
                    or not used & own <= translator.uses(inner).observables
                ):
                    return Shape("product", shapes=[base, self._function(function, used & own)])
                return base.changed(efficiency=efficiency)
            case graph.Convolution(inner, resolution, period, shift):
                base = self.shape(inner, own, False)
                if isinstance(translator.node(resolution), graph.NoResolution):
                    return base
                if "resolution" in base.given:
                    raise InputError("A convolution of a convolution is not supported.")
                along = frozenset(base.get("observable", own))
                smearing = self.shape(resolution, along, False)
                if period and abs(shift) > 1e-9 * (period[1] - period[0]):
                    smearing = shifted(smearing, shift)
                    translator.warnings.append(
                        f"As in RooFit, the grid of a RooFFTConvPdf shifts it by {shift:.2g} in "
                        f"{min(along)}, which biases the positions that are fitted. More bins in "
                        "the binning 'cache' lessen that."
                    )
                return base.changed(resolution=smearing, period=period)
            case graph.Choice(index, pdfs, penalties):
                if (name := translator.parameter(index)) is None:  # a constant index
                    chosen = int(translator.value(index))
                    if not 0 <= chosen < len(pdfs):
                        raise InputError(f"Its index is {chosen}, but it has {len(pdfs)} pdfs.")
                    return self.shape(pdfs[chosen], own, False)
                own_penalties = np.array([*map(translator.value, penalties)]) * penalised
                if len({len(pdfs), len(penalties), len(self.penalties.get(name, pdfs))}) > 1:
                    raise InputError(f"The choices that {name!r} makes differ in their number.")
                self.penalties[name] = self.penalties.get(name, 0.0) + own_penalties
                return Shape(
                    "choice",
                    shapes=[self.shape(p, own, False) for p in pdfs],
                    index=translator.text(index),
                )
        kind = type(node).__name__ if isinstance(node, graph.DENSITIES) else None
        problems = {
            "InBins": "It is supported only as one of a channel's outermost shapes.",
            "Counting": "A Poisson distribution is supported only as a channel or a constraint.",
            "Simultaneous": "It is supported only as the whole model.",
            "MultiGaussian": "It is supported only as a constraint.",
            "NoResolution": "It is supported only as the whole resolution of a decay.",
        }
        raise InputError(problems.get(kind or "", "It is a function, where a density is needed."))

    def _of_densities(self, function: Ref) -> graph.Joint | None:
        """A formula that multiplies densities, as their product with the rest of it."""
        translator = self.translator
        if not isinstance(node := translator.node(function), graph.Formula):
            return None
        pdfs = {
            n: ref
            for n in names_in(node.text)
            if isinstance(translator.node(ref := node.arguments[n]), graph.DENSITIES)
        }
        if not pdfs or sorted(name for name in _plain_factors(node.text) if name in pdfs) != sorted(
            step.value for step in parse(node.text) if step.kind == "name" and step.value in pdfs
        ):
            return None
        rest = graph.Density(
            node._replace(arguments={**node.arguments, **dict.fromkeys(pdfs, 1.0)})
        )
        factors = [pdfs[name] for name in _plain_factors(node.text) if name in pdfs]
        return graph.Joint([*factors, *[rest] * bool(translator.uses(rest).observables)])

    def _curve(self, curve: graph.Curve, own: Names) -> Shape:
        translator, (kind, x, arguments) = self.translator, curve
        arguments = dict(arguments)
        if (
            kind == "gaussian"
            and not translator.observable(x)
            and translator.observable(arguments["mean"])
        ):
            x, arguments["mean"] = arguments["mean"], x
        if (alpha := arguments.pop("signed_alpha", None)) is not None:
            side = (
                ""
                if translator.uses(alpha).observables or translator.value(alpha) >= 0
                else "_high"
            )
            size = graph.formula("-a", a=alpha) if side else alpha
            arguments |= {f"alpha{side}": size, f"n{side}": arguments.pop("n")}
        given: dict[str, Any] = {
            key: value
            if isinstance(value, str)
            else [*map(translator.argument, value)]
            if isinstance(value, list)
            else translator.argument(value)
            for key, value in arguments.items()
        }
        along = translator.observable(x)
        if along in own and (kind != "power_law" or translator.variables[along][1] > 0):
            return Shape(kind, observable=[along, *sorted(own - {along})], **given)
        if kind in ("power_law", "exponential"):
            text = "pow(x, power)" if kind == "power_law" else "exp(slope*x)"
            return self._function(graph.formula(text, x=x, **arguments), own)
        if kind in ("chebyshev", "bernstein"):
            raise InputError("Its observable must be a plain variable.")
        return Shape(kind, observable=sorted(own), variable=translator.text(x), **given)

    def _function(self, function: Ref, own: Names) -> Shape:
        translator = self.translator
        node = translator.node(function)
        while isinstance(node, graph.Formula) and node.text.strip("`") in node.arguments:
            node = translator.node(node.arguments[node.text.strip("`")])
        if isinstance(node, graph.Spline) and {translator.observable(node.x)} == own:
            degree = 1 if node.linear else 3
            return Shape(
                "spline", knots=node.knots, values=node.values, degree=degree, observable=min(own)
            )
        if isinstance(node, graph.Steps) and {*map(translator.observable, node.xs)} == own:
            sizes = graph.volumes(node.edges)
            if isinstance(node.values, np.ndarray):
                return self._histogram(node, node.values * sizes)
            return self._histogram(
                node,
                [graph.Product(pair) for pair in zip(node.values, sizes.tolist(), strict=True)],
            )
        return Shape("formula", formula=translator.text(function), observable=sorted(own))

    def _histogram(self, steps: graph.Steps, contents: Any) -> Shape:
        names = [*map(self.translator.observable, steps.xs)]
        if None in names:
            raise InputError("The axes of a histogram must be plain observables.")
        if not isinstance(contents, np.ndarray):
            contents = [*map(self.translator.argument, contents)]
        return Shape(
            "histogram",
            contents=contents,
            edges=[e.tolist() for e in steps.edges],
            observable=names,
        )

    def _mixture(self, mixture: graph.Mixture, own: Names, penalised: bool) -> Shape:
        pdfs, shares = mixture.pdfs, list(mixture.coefficients)
        if not shares and len(pdfs) > 1:
            components = self.components(mixture._replace(extended=True)) or []
            pdfs, shares = [c.pdf for c in components], [c.events for c in components]
        if (
            any(share is True for share in shares)
            or len(pdfs) - len(shares) not in (0, 1)
            or not pdfs
        ):
            raise InputError(
                "It needs a coefficient for each of its parts, or for all but the last."
            )
        if len(shares) == len(pdfs):
            total = Named(f"{name_of(pdfs[0], 'sum')}:total", "sum", lambda: graph.Sum(shares))
            fractions: Sequence[Ref] = [graph.formula("c/s", c=c, s=total) for c in shares[:-1]]
        else:
            fractions = shares
        sizes = [*map(self.translator.argument, fractions), None]
        # flashgg often switches its wrong-vertex part off for good. Such a part is dropped.
        if sizes[:-1].count(1.0) == 1 and all(size in (0.0, 1.0, None) for size in sizes):
            return self.shape(pdfs[sizes.index(1.0)], own, penalised)
        parts = [
            self.shape(pdf, own, penalised).changed(fraction=size, name=name_of(pdf, "part"))
            for pdf, size in zip(pdfs, sizes, strict=True)
            if size != 0
        ]
        return Shape("sum", shapes=parts)
