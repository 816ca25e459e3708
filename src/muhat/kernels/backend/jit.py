"""The one place that sets Numba's options."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba
from numba.extending import overload

from muhat.kernels.backend.cache import KernelCache

Function = TypeVar("Function", bound=Callable[..., Any])

# Kernels allocate nothing, so they run without Numba's reference counting, which would cost
# more than the arithmetic. "contract" allows fused multiply-add and keeps NaN and infinity.
_OPTIONS = {"error_model": "numpy", "fastmath": {"contract"}, "_nrt": False}
_INNER_OPTIONS = _OPTIONS | {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}


def kernel(function: Function) -> Function:
    """Compile a function that Python calls: cached on disk, and releasing the GIL."""
    dispatcher = numba.njit(nogil=True, no_cfunc_wrapper=True, **_OPTIONS)(function)
    # Other packages' Numba extensions load when something compiles, not on every first call.
    dispatcher._compilation_chain_init_hook = lambda: None
    dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


def inner(function: Function) -> Function:
    """Compile a function that only kernels call. From Python it runs uncompiled."""
    overload(function, jit_options=_INNER_OPTIONS, strict=False)(lambda *arguments: function)
    return function
