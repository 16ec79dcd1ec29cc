"""A thread mode watches the torch operators that one thread runs."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any, Self

import torch
from torch.utils._python_dispatch import TorchDispatchMode, _pop_mode, _push_mode

GLOBAL_STATE = threading.RLock()
"""This lock is held while a setting that all threads share is changed."""


class ThreadMode(TorchDispatchMode):
    """A mode that leaves torch's global flags alone, which several threads would restore out of order."""

    def __enter__(self) -> Self:
        _push_mode(self)
        return self

    def __exit__(self, *_: Any) -> None:
        _pop_mode()

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        # No compiled code runs under these modes, and skipping would import the compiler.
        return False


@contextmanager
def uncompiled() -> Iterator[None]:
    """Run compiled code as it was written, so that a mode sees its operations."""
    may_compile = "torch._dynamo" in sys.modules
    with GLOBAL_STATE, torch.compiler.set_stance("force_eager") if may_compile else nullcontext():
        yield
