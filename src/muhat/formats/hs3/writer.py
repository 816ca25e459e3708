"""A model as an HS3 document with the same likelihood, up to a constant."""

import math

import numpy as np

from muhat.core.errors import InputError, located
from muhat.core.formula import filled, numeral, quoted
from muhat.core.parameters import Gaussian, Parameters, Poisson, Uniform
from muhat.core.version import __version__
from muhat.formats.conversion import NO_VALIDATION, Conversion, accepted, sentences
from muhat.formats.hs3.output import Entry, Output, span
from muhat.formats.hs3.written_shapes import Parametric
from muhat.formats.hs3.written_templates import Templates
from muhat.model.description import Correlation, OtherChannel
from muhat.model.functions.custom import CustomChannel
from muhat.model.functions.least_squares import PointChannel
from muhat.model.model import Model
from muhat.model.parametric.data import ParametricChannel


def to_hs3(model: Model, *, approximate: bool = False) -> Conversion:
    """The model in HS3. It is refused if that needs an unasked approximation."""
    description, parameters = model.description, model.parameters
    out = Output(description, parameters.labels)
    constraints = _Constraints(out, parameters, description.correlations)
    templates = Templates(out, parameters, constraints.own)
    terms: dict[str, tuple[str, Entry]] = {}  # the distribution and the data of each channel
    for channel in description.all_channels:
        with located(f"channel {channel.name!r}"):
            if isinstance(channel, ParametricChannel):
                terms[channel.name] = Parametric(out, parameters, channel).written()
            elif isinstance(channel, OtherChannel):
                constraints.add_channel(channel)
            else:
                terms[channel.name] = templates.channel(channel)
    if not terms:
        raise InputError("HS3 needs a channel of templates or of shapes.")
    names = {label: out.name(label) for label in parameters.labels}
    # ROOT would not find the global observables of aux_distributions, and it drops a constraint
    # whose parameter is in no product.
    everything = *constraints.own.values(), *constraints.others
    others = [name for name in everything if name not in templates.linked]
    distributions = [
        out.distribution(f"{name}_whole", "product_dist", factors=[name, *others * (k == 0)])
        if others
        else name
        for k, (name, _) in enumerate(terms.values())
    ]
    out.sections["data"] = [
        {"name": f"obsData_{name}", **data} for name, (_, data) in terms.items()
    ]
    pois = [
        names[label]
        for poi in description.pois
        for label in parameters.labels[parameters.where(poi)]
    ]
    document = _document(
        out, parameters, dict(zip(terms, distributions, strict=True)), pois, constraints.observables
    )
    losses = {
        "Other tools hold these discrete choices fixed": [
            parameters.labels[p] for p in parameters.choices
        ],
        "Only their constraints are written, not the powers in the Bayesian priors, of": [
            label
            for label, part in zip(parameters.labels, parameters.flat, strict=True)
            if isinstance(part.constraint, Poisson) and part.constraint.prior_power
        ],
        NO_VALIDATION: [channel.name for channel in description.validation],
        "HS3 has no groups of parameters": list(description.groups),
    }
    return Conversion(
        **accepted(out.changes, approximate, "HS3"),
        workspace=document,
        names={label: name for label, name in names.items() if label != name},
        warnings=(*description.warnings, *sentences(losses)),
    )


def _document(
    out: Output,
    parameters: Parameters,
    channels: dict[str, str],
    pois: list[str],
    auxiliary: list[Entry],
) -> Entry:
    names, sections = [*map(out.name, parameters.labels)], out.finish()
    ranges, values = [], []
    for name, part, fixed in zip(names, parameters.flat, parameters.fixed.tolist(), strict=True):
        values.append({"name": name, "value": float(part.start), "const": fixed})
        ranges.append({"name": name, **span(part.lower, part.upper)})
    domains = {
        "default_domain": [*ranges, *auxiliary, *out.axes.values()],
        "analysis_parameters": ranges,
        "analysis_global_observables": auxiliary,
    }
    domains = {name: axes for name, axes in domains.items() if axes}
    analysis = {"name": "analysis", "likelihood": "main", "parameters_of_interest": pois}
    penalties = {names[p]: list(parameters.flat[p].penalties) for p in parameters.choices}
    likelihood = {"name": "main", "distributions": [*channels.values()]}
    # ROOT joins the channels and their data by a category.
    category = {
        "index_cat": out.fresh("channelCat"),
        "labels": [*channels],
        "indices": [*range(len(channels))],
    }
    joined = {
        "combined_distributions": {
            out.fresh("simPdf"): category | {"distributions": [*channels.values()]}
        },
        "combined_datasets": {"obsData": category},
    }
    choices = {"muhat": {"choices": out.choices, "penalties": penalties}} if penalties else {}
    return {
        "metadata": {"hs3_version": "0.2", "packages": [{"name": "muhat", "version": __version__}]},
        **{name: entries for name, entries in sections.items() if entries},
        "likelihoods": [likelihood | {"data": [data["name"] for data in sections["data"]]}],
        "analyses": [analysis | {"domains": [*domains][1:]}],
        "domains": [
            {"name": n, "type": "product_domain", "axes": axes} for n, axes in domains.items()
        ],
        "parameter_points": [{"name": "default_values", "parameters": values + out.values}],
        "misc": {"ROOT_internal": joined, **choices},
    }


class _Constraints:
    """`own` are the distributions that constrain one parameter, by its label."""

    def __init__(
        self, out: Output, parameters: Parameters, correlations: tuple[Correlation, ...]
    ) -> None:
        self.out, self.observables = out, list[Entry]()
        self.own: dict[str, str] = {}
        self.others: list[str] = []
        left = dict(
            zip(parameters.labels, (part.constraint for part in parameters.flat), strict=True)
        )
        for names, matrix in correlations:
            labels = [
                label for name in names for label in parameters.labels[parameters.where(name)]
            ]
            parts = [part for label in labels if isinstance(part := left.pop(label), Gaussian)]
            sigmas = np.array([part.sigma for part in parts])
            fields = {
                "x": [*map(out.name, labels)],
                "mean": [
                    self._measured(label, part.observed)
                    for label, part in zip(labels, parts, strict=True)
                ],
                "covariances": (matrix * np.outer(sigmas, sigmas)).tolist(),
            }
            self.others.append(out.distribution("correlated", "multivariate_normal_dist", **fields))
        for label, constraint in left.items():
            if isinstance(constraint, Uniform):
                self.others.append(
                    out.distribution(f"{label}_flat", "uniform_dist", x=[out.name(label)])
                )
            elif constraint is not None:
                self.own[label] = self._constraint(label, quoted(label), constraint)

    def _measured(self, stem: str, value: float, least: float = -math.inf) -> str:
        self.observables.append(
            {"name": (name := self.out.constant(f"nom_{stem}", value)), **span(least, math.inf)}
        )
        return name

    def _constraint(self, stem: str, formula: str, constraint: Gaussian | Poisson) -> str:
        out, name, mean = self.out, f"{stem}_constraint", self.out.operand(stem, formula)
        if isinstance(constraint, Poisson):
            factors = [mean, constraint.rate]
            mean = out.add("functions", f"{stem}_mean", "product", factors=factors)
            count = self._measured(stem, constraint.observed, 0)
            return out.distribution(name, "poisson_dist", x=count, mean=mean, integer=False)
        fields = {"x": self._measured(stem, constraint.observed), "mean": mean}
        sigma = constraint.sigma
        if constraint.sigma_above is None:
            return out.distribution(name, "gaussian_dist", **fields, sigma=sigma)
        # Where the parameter is above the measurement, the measurement is on the left.
        above = constraint.sigma_above
        return out.distribution(
            name, "bifurkated_gaussian_dist", **fields, sigmaL=above, sigmaR=sigma
        )

    def add_channel(self, channel: OtherChannel) -> None:
        """Measurements of a formula, or a penalty."""
        match channel:
            case PointChannel(function=str(curve), loss="squares") if (
                channel.points.colouring is None
            ):
                points = channel.points
                for x, y, error in zip(
                    points.x.tolist(), points.y.tolist(), points.errors.tolist(), strict=True
                ):
                    formula = filled(curve, {"x": numeral(x)})
                    self.others.append(self._constraint(channel.name, formula, Gaussian(y, error)))
            case CustomChannel(function=str(nll)) if not channel.columns:
                expression = self.out.expression(f"exp(-({nll}))")
                self.others.append(
                    self.out.distribution(channel.name, "generic_dist", expression=expression)
                )
            case _:
                raise InputError("HS3 has no distribution for this function and its data.")
