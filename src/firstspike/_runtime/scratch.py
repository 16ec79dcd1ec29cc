"""Each thread keeps its small working memory, since allocating it takes longer than a small layer does."""

from collections.abc import Callable
from functools import wraps
from threading import local
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])

_MOST_BYTES = 1 << 21
_MOST_KEPT = 8


def reused(make: Function) -> Function:
    """Let a function that makes a tuple of scratch arrays give the same ones again for the same arguments.

    The caller must expect any content, and must be done with the arrays before its next call.
    """
    own = local()

    @wraps(make)
    def get(*arguments: Any) -> Any:
        kept: dict[Any, Any] = own.__dict__
        if (arrays := kept.get(arguments)) is None:
            arrays = make(*arguments)
            if _bytes(arrays) <= _MOST_BYTES:
                if len(kept) == _MOST_KEPT:
                    del kept[next(iter(kept))]
                kept[arguments] = arrays
        return arrays

    return get  # type: ignore[return-value]


def _bytes(value: Any) -> int:
    return sum(map(_bytes, value)) if isinstance(value, tuple) else getattr(value, "nbytes", 0)
