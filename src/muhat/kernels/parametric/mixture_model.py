"""The primitives of a model that is one sum of built-in shapes."""

import math

from muhat.core.arrays import Flags, Floats
from muhat.core.model import Effort
from muhat.kernels import primitives
from muhat.kernels.backend.jit import implements, inner, kernel
from muhat.kernels.minimiser.metric import Metric
from muhat.kernels.parametric.frame import constrained, fill_metric, floats_at, take_data
from muhat.kernels.parametric.integrals import panel_width
from muhat.kernels.parametric.mixture import component, curvature_from_chunk, mixture_nll
from muhat.kernels.parametric.state import Mixture, MixtureState, Peaks
from muhat.kernels.primitives import Probes, begin_probe

# A peak of fewer standard deviations may be a fluctuation, with a rival elsewhere. The second
# holds for fits without restarts, which begin at the truth or at a known minimum.
_CONVINCING, _CONVINCING_NEARBY = 6.0, 3.0


@implements(primitives.use_data, MixtureState)
def _use_data(state: MixtureState, data: Floats) -> None:
    take_data(state.frame, data)


@implements(primitives.evaluate, MixtureState)
def _evaluate(
    state: MixtureState, x: Floats, gradient: Floats, softness: float
) -> tuple[float, bool]:
    # The first number is the size of the only term's data.
    sample, none = (
        floats_at(state.frame.data[0], state.frame.data[1])[1:],
        state.frame.curvature[:0],
    )
    value, soft = mixture_nll(state.mixture, sample, x, softness, gradient, none)
    for p in range(x.size):
        gradient[p] *= state.peaks.strength
    return constrained(state.frame, x, value * state.peaks.strength, gradient), soft


@implements(primitives.linearise, MixtureState)
def _linearise(state: MixtureState, x: Floats, softness: float, metric: Metric) -> None:
    curvature = state.frame.curvature
    if not curvature_from_chunk(state.mixture, curvature):
        sample = floats_at(state.frame.data[0], state.frame.data[1])[1:]
        mixture_nll(state.mixture, sample, x, softness, metric.diagonal, curvature)
    for p in range(x.size):
        for q in range(x.size):
            curvature[p, q] *= state.peaks.strength
    fill_metric(state.frame, x, softness, metric)


@inner
def _is_doubtful(mixture: Mixture, c: int, skip: Flags, enough: float) -> bool:
    """Whether a peak is weak by the last curvature, without being held at zero."""
    slot = mixture.components[c, 1]
    size, movable = mixture.inputs[slot], False
    for i in range(mixture.slopes.shape[0]):
        movable |= mixture.slopes[i, 0] == slot and not skip[mixture.slopes[i, 1]]
    return size * size * mixture.outer[slot, slot] < enough and (movable or size != 0)


@inner
def _peak_probes(
    mixture: Mixture, peaks: Peaks, x: Floats, skip: Flags, effort: Effort, probes: Probes
) -> int:
    """Try a weak peak at other positions."""
    enough = (_CONVINCING if effort.restarts else _CONVINCING_NEARBY) ** 2 / peaks.strength
    count, members = 0, peaks.members.shape[0]
    for i in range(members):
        c, p = peaks.members[i, 0], peaks.members[i, 1]
        if skip[p] or not _is_doubtful(mixture, c, skip, enough):
            continue
        low, high = peaks.spans[i, 0], peaks.spans[i, 1]
        width = panel_width(component(mixture, c), x[p], 1.0)
        places = math.ceil(min((high - low) / width, probes.held.size // members))
        for k in range(places):
            begin_probe(probes, count, True, p)
            probes.points[count, p] = low + (k + 0.5) * (high - low) / places
            count += 1
    return count


@implements(primitives.suggest, MixtureState)
def _suggest(
    state: MixtureState, x: Floats, value: float, skip: Flags, effort: Effort, probes: Probes
) -> int:
    return _peak_probes(state.mixture, state.peaks, x, skip, effort, probes)


@kernel
def peak_probes(
    mixture: Mixture, peaks: Peaks, x: Floats, skip: Flags, effort: Effort, probes: Probes
) -> int:
    """For a mixture in a joint model, whose curvature was last computed at x."""
    return _peak_probes(mixture, peaks, x, skip, effort, probes)
