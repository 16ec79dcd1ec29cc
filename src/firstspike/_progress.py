"""Progress of long work, on standard error."""

import sys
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
        # A log file gets a line now and then, not an animation.
        mininterval=0.2 if sys.stderr.isatty() else 5,
    )
