"""Progress of long work, on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from tqdm import tqdm


def progress(label: str, total: float, unit: str | None = None) -> "tqdm[Any]":
    """A bar that appears only once the work has taken two seconds. Use it in a `with` block.

    Without a `unit` it shows a percentage alone, which suits fractional steps.
    """
    return tqdm(
        desc=label,
        total=total,
        unit=unit or "it",
        bar_format=None if unit else "{l_bar}{bar}| {elapsed}<{remaining}",
        delay=2,
        leave=False,
        # Left to itself, tqdm waits for as large a step as the last, which can take minutes.
        miniters=0,
        # A log file gets a line now and then, not an animation.
        mininterval=0.2 if sys.stderr.isatty() else 5,
    )


@contextmanager
def share_done(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function to call with the share that is done. Brief work does not pay for making a bar."""
    started, bars = time.perf_counter(), list["tqdm[Any]"]()

    def reach(share: float) -> None:
        if not bars and time.perf_counter() - started > 0.05:
            bars.append(stack.enter_context(progress(label, 1)))
        for bar in bars:
            bar.update(share - bar.n)

    with ExitStack() as stack:
        yield reach
