"""Numbers far beyond the range of floats, for densities such as exp(−0.2·x) at x = 5000."""

from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from muhat.core.arrays import Floats


class Wide(NDArrayOperatorsMixin):
    """An array of factor·exp(exponent), which passes through NumPy's arithmetic.

    Any other operation sees plain floats.
    """

    def __init__(self, factor: Any, exponent: Any) -> None:
        self.factor, self.exponent = np.broadcast_arrays(factor, exponent)

    @staticmethod
    def of(values: Any) -> "Wide":
        return values if isinstance(values, Wide) else Wide(np.asarray(values, dtype=float), 0.0)

    def log(self) -> Floats:
        """Of the size."""
        logs: Floats = np.log(np.abs(self.factor)) + self.exponent
        return logs

    def over_exp(self, shift: Any) -> Floats:
        values: Floats = np.sign(self.factor) * np.exp(self.log() - shift)
        return values

    def __len__(self) -> int:
        return len(self.factor)

    def __array__(self, dtype: Any = None, copy: Any = None) -> Floats:
        return np.asarray(self.factor * np.exp(self.exponent), dtype=dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        options.pop("out", None)  # `a *= b` gives a new array
        a, b = Wide.of(inputs[0]), Wide.of(inputs[-1])
        match ufunc if method == "__call__" and not options else None:
            case np.exp:
                return Wide(1.0, np.asarray(a))
            case np.log:
                return Wide(np.log(a.factor) + a.exponent, 0.0)
            case np.negative | np.absolute:
                return Wide(ufunc(a.factor), a.exponent)
            case np.multiply:
                return Wide(a.factor * b.factor, a.exponent + b.exponent)
            case np.divide:
                return Wide(a.factor / b.factor, a.exponent - b.exponent)
            case np.add | np.subtract:
                top = np.maximum(*(np.where(w.factor == 0, -1e300, w.exponent) for w in (a, b)))
                parts = (w.factor * np.exp(np.minimum(w.exponent - top, 0)) for w in (a, b))
                return Wide(ufunc(*parts), top)
            case np.power | np.sqrt | np.square:
                power = {"sqrt": 0.5, "square": 2.0}.get(ufunc.__name__) or np.asarray(b)
                return Wide(np.sign(a.factor) ** power, np.where(a.factor == 0, 0, a.log()) * power)
        found = getattr(ufunc, method)(*map(np.asarray, inputs), **options)
        return Wide.of(found) if found.dtype.kind == "f" else found
