"""Numba's decorators: `compiled` for what Python calls, and `jitable` for what that calls."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.extending import register_jitable

Function = TypeVar("Function", bound=Callable[..., Any])


def compiled(function: Function) -> Function:
    """Compile a function on its first call, and keep the result on disk if there is a place."""
    try:
        return cast(Function, njit(cache=True)(function))
    except RuntimeError:  # Neither the package nor the user's cache folder can be written to.
        return cast(Function, njit(function))


def jitable(function: Function) -> Function:
    """Let compiled code call a function. It needs no wrapper for Python, so it compiles faster."""
    return register_jitable(function)
