"""Where a rising function reaches a level, with no range given."""

import math
from collections.abc import Callable

from muhat.core.errors import InferenceError
from muhat.fitting.minimise import ZeroLikelihoodError

_ROOT_TOLERANCE = 1e-3  # on the last Newton step, whose own error is about the square of this
# A level is never reached if, over this many triplings of the distance, the function levels off
# and each e-fold closes less than this share of the gap.
_FLAT_STEPS, _FLAT = 5, 0.01
_FARTHEST = 1e8  # in units of the scale; beyond it, cancellations are lost in rounding


def power_step(distance: float, value: float, slope: float, level: float) -> float:
    """Newton's step for ln value against ln distance: exact for any power law."""
    # The slope of a value near zero is mostly rounding.
    if not (0.1 * level < value < math.inf and math.isfinite(slope)):
        return distance * (3 if value < level else 0.25)
    power = max(distance * slope / value, 0.01)
    return distance * math.exp(min(max(math.log(level / value) / power, -2.0), 1.1))


def rising_root(
    function: Callable[[float], tuple[float, float]],
    level: float,
    guess: float,
    room: float = math.inf,
    scale: float | None = None,
) -> float:
    """Where a function that rises from about 0 reaches `level`; `room` if not before that.

    `function(distance)` gives its value and slope. `scale` (by default the guess) is the distance
    over which it could rise by 1 at the soonest.
    """
    below, above, distance = 0.0, math.inf, min(guess, room)
    flat_steps, last_value, last_gain, levelled = 0, 0.0, math.inf, False
    for attempt in range(200):
        if distance == 0 or flat_steps == _FLAT_STEPS or distance > _FARTHEST * (scale or guess):
            return room
        try:
            value, slope = function(distance)
        except ZeroLikelihoodError:
            value, slope = math.inf, math.nan
        except InferenceError:
            # On a plateau the signal is cancelled ever more finely, until rounding stops the fit.
            if not levelled:
                raise
            return room
        if value < level and distance == room:
            return room
        below, above = (below, distance) if value >= level else (distance, above)
        gain = value - last_value
        flat = above == math.inf and gain < min(_FLAT * (level - value), max(last_gain, 1e-6))
        flat_steps = flat_steps + 1 if flat and value > 0.05 else 0
        levelled = above == math.inf and (levelled or flat_steps > 0)
        last_value, last_gain = value, gain
        step = power_step(distance, value, slope, level)
        # Next to a pole the step is tiny however far the level is.
        small = abs(step - distance) < _ROOT_TOLERANCE * distance and abs(value / level - 1) < 0.01
        if small and below <= step <= min(above, room):
            return step
        if above - below < 1e-6 * below:  # a jump, where some prediction would turn negative
            return below
        stuck = above < math.inf and attempt > 20 and attempt % 2 == 0
        distance = min(step, room) if below < step < above and not stuck else (above + below) / 2
    raise InferenceError("The search for the end of the interval did not converge.")
