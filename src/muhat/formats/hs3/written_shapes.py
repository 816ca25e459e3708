"""A parametric channel in HS3. A shape that has no type there becomes a formula."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.formula import chained, filled, names_in, numeral, parse, quoted
from muhat.core.parameters import Parameters
from muhat.formats.hs3.output import Entry, Output
from muhat.formats.roofit.classes import fft_grid
from muhat.formats.roofit.graph import Variable
from muhat.formats.roofit.shapes import shifted
from muhat.model.parametric.catalogue import spline_pieces
from muhat.model.parametric.data import ParametricChannel, bins_within
from muhat.model.parametric.shapes import KINDS, Shape, sizes_of

# The type, and the formula of each key. These have integrals in closed form in most tools.
_TYPES = {
    "gaussian": ("gaussian_dist", {"x": "x", "mean": "mean", "sigma": "sigma"}),
    "exponential": ("exponential_dist", {"x": "x", "c": "-slope"}),
    "landau": ("landau_dist", {"x": "x", "mean": "mean", "sigma": "width"}),
    "bifurcated_gaussian": (
        "bifurkated_gaussian_dist",
        {"x": "x", "mean": "mean", "sigmaL": "sigma", "sigmaR": "sigma_high"},
    ),
}
_Z = "((x - mean)/where(x < mean, sigma, sigma_high))"
_U = "((x - mean)/width)"
_FORMULAS = {
    "gaussian": f"exp(-pow({_Z}, 2)/2)",
    "bifurcated_gaussian": f"exp(-pow({_Z}, 2)/2)",
    "crystal_ball": f"where({_Z} < -alpha, exp(-alpha*alpha/2)"
    f"*pow(1 - alpha*({_Z} + alpha)/n, -n), "
    f"where({_Z} > alpha_high, exp(-alpha_high*alpha_high/2)"
    f"*pow(1 + alpha_high*({_Z} - alpha_high)/n_high, -n_high), exp(-pow({_Z}, 2)/2)))",
    "breit_wigner": f"1/(1 + 4*pow({_U}, 2))",
    "johnson": f"exp(-pow(gamma + delta*log({_U} + sqrt(1 + pow({_U}, 2))), 2)/2)"
    f"/sqrt(1 + pow({_U}, 2))",
    "exponential": "exp(slope*(x - low))",
    "power_law": "pow(x/low, power)",
    "argus": "where(x < endpoint, max(x, 0)*pow(1 - pow(x/endpoint, 2), power)"
    "*exp(curvature*(1 - pow(x/endpoint, 2))), 0)",
    "uniform": "1 + 0*x",
}
_DEFAULTS = {"power": 0.5, "alpha": 1e9, "alpha_high": 1e9, "n": 1.0, "n_high": 1.0}
_SIDES = ("positive", "both", "negative")  # in the order of ROOT's codes
# Re w(u + iv) by the trapezoid rule with step 1/2, and its pole's term. It is exact to rounding.
_VOIGT = (
    f"v/{2 * math.pi!r}*("
    + "+".join(f"{math.exp(-n * n / 4)!r}/(pow(u - ({n / 2}), 2) + v*v)" for n in range(-12, 13))
    + ") + where(v < 6.28, 2*exp(v*v - u*u)*(cos(2*u*v) - g*cos(f - 2*u*v))"
    + "/(1 - 2*g*cos(f) + g*g), 0)"
)


class Parametric:
    def __init__(self, out: Output, parameters: Parameters, channel: ParametricChannel) -> None:
        self.out, self.parameters, self.channel = out, parameters, channel
        self.observables = {observable.name: observable for observable in channel.observables}
        self.operands, self.axes = {}, dict[str, Entry]()
        for name, pieces, edges in channel.observables:
            own, ends = f"{name}:{channel.name}", (pieces[0][0], pieces[-1][1])
            edges = (
                edges
                if edges is None
                else edges[np.append(u := bins_within(edges, (ends,)), False) | np.append(False, u)]
            )
            self.operands[name], self.axes[name] = quoted(own), out.observable(own, *ends, edges)

    def written(self) -> tuple[str, Entry]:
        """The name of its distribution, and its data."""
        channel, total = self.channel, self.channel.shape
        parts = [self._outermost(k, shape) for k, shape in enumerate(total.given["shapes"])]
        sizes, extended = sizes_of(total)
        if any(size is True for size in sizes):
            raise InputError("HS3 cannot hold a yield that is the integral of a formula.")
        return self._mixture(channel.name, parts, sizes, extended), self._data()

    def _data(self) -> Entry:
        channel, axes = self.channel, [*self.axes.values()]
        if channel.weight_errors is not None or (
            channel.is_binned and channel.variances is not None
        ):
            self.out.changes["The errors of the weights are left out in"].append(channel.name)
        weights = channel.weights
        if not channel.is_binned or weights is None:
            own = {} if weights is None else {"weights": weights.tolist()}
            return {"type": "unbinned", "axes": axes, "entries": channel.events.T.tolist(), **own}
        used = [
            bins_within(edges, pieces)[bins_within(edges, ((pieces[0][0], pieces[-1][1]),))]
            for _, pieces, edges in channel.observables
            if edges is not None
        ]
        counts = np.zeros([*map(len, used)])
        counts[np.ix_(*used)] = weights.reshape([flags.sum() for flags in used])
        return {"type": "binned", "axes": axes, "contents": counts.ravel().tolist()}

    def _outermost(self, number: int, shape: Shape) -> str:
        with located(f"shape {shape.label!r}"):
            name = self._density(shape)
        if not self.channel.is_binned or number in self.channel.centred:
            return name
        if len(self.axes) > 1:
            self.out.changes["Values at the bins' centres stand for integrals in"].append(
                self.channel.name
            )
            return name
        (axis,) = self.axes.values()
        return self.out.distribution(
            f"{name}_in_bins", "binsampling_dist", pdf=name, observable=axis["name"], epsilon=1e-8
        )

    def _text(self, value: Any) -> str:
        if not isinstance(value, str):
            return numeral(value)
        text = filled(value, self.operands)
        return text if len(parse(text)) == 1 else f"({text})"

    def _operand(self, value: Any) -> str | float:
        return self.out.operand(
            self.channel.name, self._text(value) if isinstance(value, str) else value
        )

    def _mixture(
        self,
        stem: str,
        parts: list[str],
        sizes: Sequence[Any],
        extended: bool = False,
        kind: str = "mixture_dist",
    ) -> str:
        if len(parts) == 1 and not extended:
            return parts[0]
        shares = [*map(self._operand, sizes if extended else sizes[:-1])]
        return self.out.distribution(
            stem, kind, summands=parts, coefficients=shares, extended=extended
        )

    def _density(self, shape: Shape, whole: bool = False) -> str:
        """With `whole`, it is not cut to the pieces of the range."""
        out, own, stem = self.out, shape.given["observable"], f"{shape.label}_{self.channel.name}"
        used = {name for _, text in shape.formulas() for name in names_in(text)}
        if others := (used & self.observables.keys()) - {*own}:
            raise InputError(
                f"It is conditional on {min(others)!r}, and HS3 has no conditional densities."
            )
        resolution, period = shape.get("resolution"), shape.get("period")
        if efficiency := shape.get("efficiency"):
            base = self._density(shape.changed(efficiency=None), whole)
            factor = out.operand(f"{stem}_efficiency", self._formula(efficiency))
            return out.distribution(stem, "efficiency_product_pdf_dist", pdf=base, eff=factor)
        if "shapes" in shape.given and not period:
            parts = shape.given["shapes"]
            parts = [part.changed(resolution=resolution) for part in parts] if resolution else parts
            return self._composite(shape, stem, parts, whole)
        name = self._convolved(shape, stem) if resolution else self._leaf(shape, stem)
        cuts = [
            chained("+", [f"({x} >= {numeral(a)})*({x} <= {numeral(b)})" for a, b in pieces])
            for x, pieces in ((self.operands[n], self.observables[n].pieces) for n in own)
            if len(pieces) > 1 and not whole
        ]
        if not cuts:
            return name
        inside = out.operand(f"{stem}_inside", chained("*", [f"({cut})" for cut in cuts]))
        return out.distribution(
            f"{stem}_in_range", "efficiency_product_pdf_dist", pdf=name, eff=inside
        )

    def _composite(self, shape: Shape, stem: str, shapes: Sequence[Shape], whole: bool) -> str:
        if shape.kind == "choice":
            index = self.parameters.index(label := names_in(shape.given["index"])[0])
            if index not in self.parameters.choices:
                return self._density(shapes[int(self.parameters.start[index])], whole)
        parts = [self._density(part, whole) for part in shapes]
        if shape.kind == "product":
            return self.out.distribution(stem, "product_dist", factors=parts)
        if shape.kind == "sum":
            return self._mixture(stem, parts, sizes_of(shape)[0])
        switches = [f"abs({quoted(label)} - {k}) < 0.5" for k in range(len(parts))]
        self.out.choices[name := self._mixture(stem, parts, switches)] = self.out.name(label)
        return name

    def _arguments(self, shape: Shape) -> dict[str, str]:
        name = shape.given["observable"][0]
        low, high = self.observables[name].pieces[0][0], self.observables[name].pieces[-1][1]
        given = _DEFAULTS | {
            "x": shape.get("variable", quoted(name)),
            "sigma_high": shape.get("sigma", 1.0),
        }
        given |= {"low": low if low > -math.inf else min(high, 1e300), "high": min(high, 1e300)}
        keys = (key for key in KINDS[shape.kind] if key and key != "sides")
        given |= {key: shape.given[key] for key in keys if isinstance(shape.get(key), str | float)}
        return {key: self._text(value) for key, value in given.items()}

    def _leaf(self, shape: Shape, stem: str) -> str:
        out, arguments = self.out, self._arguments(shape)
        kind, keys = _TYPES.get(shape.kind, ("", {}))
        if shape.kind == "crystal_ball" and {"n", "n_high"} <= shape.given.keys():
            kind, keys = "crystalball_doublesided_dist", {"m": "x", "m0": "mean"}
            for side, suffix in (("L", ""), ("R", "_high")):
                keys |= {f"{key}_{side}": key + suffix for key in ("sigma", "alpha", "n")}
        if kind:
            fields = {
                key: out.operand(f"{stem}_{key}", filled(text, arguments))
                for key, text in keys.items()
            }
            return out.distribution(stem, kind, **fields)
        if shape.kind == "histogram" and (name := self._histogram(shape, stem)):
            return name
        return out.distribution(
            stem, "generic_dist", expression=out.expression(self._formula(shape))
        )

    def _histogram(self, shape: Shape, stem: str) -> str | None:
        """If it spans the range. One whose contents are formulas is a mixture of its bins."""
        contents, axes = shape.given["contents"], []
        for name, edges in zip(shape.given["observable"], shape.given["edges"], strict=True):
            pieces = self.observables[name].pieces
            if (edges[0], edges[-1]) != (pieces[0][0], pieces[-1][1]):
                return None
            axes.append({"name": self.axes[name]["name"], "edges": list(edges)})

        def of(values: Sequence[float]) -> str:
            data = {"axes": axes, "contents": list(values)}
            return self.out.distribution(stem, "histogram_dist", data=data)

        if not any(isinstance(content, str) for content in contents):
            return of(contents)
        total = self.out.formulas.shared(
            "total", self.out.formulas.chained("+", [*map(self._text, contents)])
        )
        shares = [f"({content})/{total}" for content in contents]
        return self._mixture(stem, [*map(of, np.eye(len(contents)).tolist())], shares)

    def _formula(self, shape: Shape) -> str:
        """Its value before it is normalised."""
        kind, at, given = shape.kind, self._arguments(shape), shape.given
        shared = self.out.formulas.shared
        if {"resolution", "efficiency"} & given.keys() or kind in ("landau", "choice"):
            raise InputError(f"HS3 has no formula for this {kind}.")
        if kind == "function":
            raise InputError("A file cannot hold a Python function. Write it as a formula.")
        if kind in ("sum", "product"):
            parts = [f"({self._formula(part)})" for part in given["shapes"]]
            if kind == "product":
                return chained("*", parts)
            return chained(
                "+",
                [f"{self._text(f)}*{p}" for f, p in zip(sizes_of(shape)[0], parts, strict=True)],
            )
        if kind == "voigt":
            u, v = (
                shared("voigt", filled(f"{t}/(sqrt(2)*sigma)", at))
                for t in ("(x - mean)", "width/2")
            )
            return filled(
                _VOIGT,
                {"u": u, "v": v, "f": f"({4 * math.pi!r}*{u})", "g": f"exp({4 * math.pi!r}*{v})"},
            )
        if kind == "decay":
            cut = {"positive": "*(x >= 0)", "negative": "*(x <= 0)", "both": ""}
            return filled("exp(-abs(x)/lifetime)" + cut[shape.get("sides", "positive")], at)
        if "coefficients" in given:
            return _polynomial(kind, [*map(self._text, given["coefficients"])], at)
        if kind == "spline":
            return self._spline(shape, at["x"])
        if kind == "histogram":
            sizes = math.prod(np.ix_(*map(np.diff, given["edges"])), start=np.ones(1))
            texts = [
                f"{self._text(c)}/{s!r}"
                for c, s in zip(given["contents"], sizes.ravel().tolist(), strict=True)
            ]
            for name, edges in reversed([*zip(given["observable"], given["edges"], strict=True)]):
                rows = np.array(texts, dtype=object).reshape(-1, len(edges) - 1).tolist()
                ends = [*edges[:-1], math.nextafter(edges[-1], math.inf)]
                texts = [_between(self.operands[name], ends, ["0", *row, "0"]) for row in rows]
            return texts[0]
        return self._text(given["formula"]) if kind == "formula" else filled(_FORMULAS[kind], at)

    def _spline(self, shape: Shape, x: str) -> str:
        knots, values = np.array(shape.given["knots"]), shape.given["values"]
        numbers = np.array([0.0 if isinstance(value, str) else value for value in values])
        heights = {"1": numbers} | {
            self._text(text): np.array([float(value == text) for value in values])
            for text in values
            if isinstance(text, str)
        }
        terms = []
        for factor, own in heights.items():
            pieces = []
            for low, row in zip(
                knots[:-1], spline_pieces(knots, own, shape.get("degree") == 1), strict=True
            ):
                powers = enumerate(row[::-1])
                pieces.append(
                    "+".join(f"{numeral(c)}*pow({x} - {numeral(low)}, {k})" for k, c in powers)
                )
            text = _between(x, knots.tolist(), [numeral(own[0]), *pieces, numeral(own[-1])])
            terms.append(f"{factor}*{self.out.formulas.shared('spline', text)}")
        return self.out.formulas.chained("+", terms)

    def _convolved(self, shape: Shape, stem: str) -> str:
        out, resolution, (name,) = self.out, shape.given["resolution"], shape.given["observable"]
        x, pieces = self.axes[name]["name"], self.observables[name].pieces
        if (
            shape.kind == "decay"
            and "period" not in shape.given
            and (model := self._gaussians(resolution, x))
        ):
            fields = {
                "t": x,
                "tau": self._operand(shape.given["lifetime"]),
                "resolutionModel": model,
            }
            return out.distribution(
                stem, "decay_dist", **fields, decayType=_SIDES.index(shape.get("sides", "positive"))
            )
        bins = self.axes[name].get("nbins", 100)
        low, high, shift = fft_grid(Variable(0.0, pieces[0][0], pieces[-1][1], bins=bins))
        if not np.allclose(shape.get("period", math.inf), (low, high), rtol=1e-9):
            out.changes[
                "A convolution joins the ends of its range, as RooFFTConvPdf does, in"
            ].append(shape.label)
        plain = self._density(shape.changed(resolution=None, period=None), True)
        smearing = self._density(shifted(resolution, -shift), True)
        return out.distribution(
            stem, "fft_conv_pdf", conv_var=x, pdf1=plain, pdf2=smearing, ipOrder=2
        )

    def _gaussians(self, resolution: Shape, x: str) -> str | None:
        """As a resolution model, if it is a Gaussian or a sum of them."""
        if not all(part.kind in ("gaussian", "sum") for part in resolution.walk()):
            return None
        if any(
            name in self.observables
            for part in resolution.walk()
            for _, text in part.formulas()
            for name in names_in(text)
        ):
            raise InputError(
                "Its resolution differs for each event, and HS3 has no conditional densities."
            )
        if resolution.kind == "sum":
            parts = [str(self._gaussians(part, x)) for part in resolution.given["shapes"]]
            return self._mixture("resolution", parts, sizes_of(resolution)[0], kind="mixture_model")
        given = {key: self._operand(resolution.given[key]) for key in ("mean", "sigma")}
        # Here ROOT takes no plain numbers.
        fields = {k: v if isinstance(v, str) else self.out.constant(k, v) for k, v in given.items()}
        return self.out.distribution("resolution", "gauss_model_function", x=x, **fields)


def _polynomial(kind: str, coefficients: list[str], at: dict[str, str]) -> str:
    x, t, n = at["x"], filled("((x - low)/(high - low))", at), len(coefficients) - 1
    if kind == "bernstein":
        basis = [f"{math.comb(n, k)}*pow({t}, {k})*pow(1 - {t}, {n - k})" for k in range(n + 1)]
    elif kind == "polynomial":
        basis = [f"pow({x}, {k + 1})" for k in range(n + 1)]
    else:
        rows = (np.polynomial.chebyshev.cheb2poly(unit) for unit in np.eye(n + 2)[1:])
        basis = [
            "("
            + "+".join(f"{numeral(c)}*pow(2*{t} - 1, {k})" for k, c in enumerate(row) if c)
            + ")"
            for row in rows
        ]
    terms = [f"{c}*{term}" for c, term in zip(coefficients, basis, strict=True)]
    return "+".join(["1"] * (kind != "bernstein") + terms)


def _between(x: str, edges: Sequence[float], texts: Sequence[str]) -> str:
    """The text for the interval that holds x, by bisection. The first lies below all edges."""
    if not edges:
        return texts[0]
    k = len(edges) // 2
    below, above = (
        _between(x, edges[:k], texts[: k + 1]),
        _between(x, edges[k + 1 :], texts[k + 1 :]),
    )
    return f"where({x} < {numeral(edges[k])}, {below}, {above})"
