"""Where muhat's reading of a file differs from that of the file's own tool."""

import math
from collections.abc import Callable
from dataclasses import replace

from muhat.core.parameters import Gaussian, Parameter, lifted
from muhat.model.description import Description
from muhat.model.templates.effects import needs_floor
from muhat.model.usage import all_samples, with_samples


def without_scan_range(description: Description) -> Description:
    """For formats in which the upper bound of a signal strength only says how far to scan."""

    def change(parameter: Parameter, is_strength: bool) -> Parameter:
        # Bounds that are out of order stay, and are refused.
        is_range = is_strength and parameter.lower <= parameter.upper < math.inf
        return lifted(parameter, lower=parameter.lower) if is_range else parameter

    return _with_parameters(description, change)


def with_non_negative_factors(description: Description) -> Description:
    """A Gaussian factor on a sample stops at zero, unless the user wrote its range."""
    changed = {}
    for name in {name for sample in all_samples(description.channels) for name in sample.factors}:
        match factor := description.parameters[name]:
            case Parameter(start, lower, _, Gaussian(centre), False, (_, _)):
                if lower < 0 < min(start, centre):
                    changed[name] = factor._replace(lower=0.0)
    parameters = {**description.parameters, **changed}
    return replace(description, parameters=parameters) if changed else description


def literal(description: Description) -> Description:
    """Samples may turn negative, and nuisance parameters keep to their format's ranges."""

    def change(parameter: Parameter, is_strength: bool) -> Parameter:
        if is_strength or parameter.file_range is None:
            return parameter
        lower, upper = parameter.file_range
        return parameter._replace(lower=lower, upper=upper, file_range=None)

    signed = with_samples(description, lambda sample: replace(sample, non_negative=False))
    return _with_parameters(signed, change)


def with_floors(description: Description) -> Description:
    """Samples whose file did not say whether they may turn negative get their floor."""
    return with_samples(
        description, lambda sample: replace(sample, non_negative=sample.non_negative is not False)
    )


def floored_samples(description: Description) -> list[str]:
    """The samples whose floor at zero `literal` would take away."""
    return [
        sample.name
        for sample in all_samples(description.channels)
        if (sample.floor is None and sample.floors() is not None)
        or any(needs_floor(sample, rate) for rate in sample.rates)
    ]


def _with_parameters(
    description: Description, change: Callable[[Parameter, bool], Parameter]
) -> Description:
    """A signal strength is a parameter of interest without a constraint."""
    parameters = dict(description.parameters)
    for name, known in parameters.items():
        if isinstance(known, Parameter):
            parameters[name] = change(known, name in description.pois and known.constraint is None)
        else:
            parameters[name] = [change(part, False) for part in known]
    return replace(description, parameters=parameters)
