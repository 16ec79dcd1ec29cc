"""Timing two calls side by side, and the memory that one takes."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

SECONDS_PER_ROW = 3


@dataclass(frozen=True)
class Pair:
    ours: Callable[[], object]
    theirs: Callable[[], object]
    note: str = ""
    their_repeats: float = 1
    """How many calls of `theirs` would do the whole job."""


def side_by_side(pair: Pair) -> tuple[float, float]:
    """Median seconds of each. They take turns, so that a slow spell of the machine falls on both."""
    ours, theirs, started = [], [], time.perf_counter()
    while len(ours) < 3 or time.perf_counter() - started < SECONDS_PER_ROW:
        ours.append(_seconds(pair.ours))
        theirs.append(_seconds(pair.theirs))
        if time.perf_counter() - started > 4 * SECONDS_PER_ROW:
            break
    return statistics.median(ours), statistics.median(theirs) * pair.their_repeats


def _seconds(work: Callable[[], object]) -> float:
    """The median of a burst of calls, so that each side is timed with its own data in the caches."""
    times = []
    while sum(times) < 0.05:
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return statistics.median(times)


def extra_megabytes(work: Callable[[], object]) -> float:
    """How far one call raises the peak of resident memory. It needs Linux with glibc."""
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = _peak_megabytes()
    work()
    return _peak_megabytes() - before


def _peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e6
