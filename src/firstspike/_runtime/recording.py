"""The tracer sees some of our functions as single calls, as it sees those of torch."""

from collections.abc import Callable
from contextlib import nullcontext
from contextvars import ContextVar
from functools import wraps
from typing import Any, TypeVar

import torch
from torch.overrides import _pop_mode_temporarily

Function = TypeVar("Function", bound=Callable[..., Any])

LISTENER: ContextVar[Callable[..., Any] | None] = ContextVar("listener", default=None)
"""While a listener is set, it gets each such function with its arguments, and makes the call itself."""


def is_recorded() -> bool:
    """Say whether the tracer is recording this thread's calls."""
    return not torch.compiler.is_compiling() and LISTENER.get() is not None


def recorded_whole(function: Function) -> Function:
    """Mark a function that the tracer reads as one operation, without looking inside it."""

    @wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if not torch.compiler.is_compiling() and (listener := LISTENER.get()) is not None:
            # What it does inside would only cost the tracer time.
            with _pop_mode_temporarily() if torch._C._len_torch_function_stack() else nullcontext():
                return listener(function, args, kwargs)
        return function(*args, **kwargs)

    return call  # type: ignore[return-value]
