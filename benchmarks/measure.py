"""Timing two calls side by side, and the memory that one takes."""

import ctypes
import re
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

BURSTS_PER_ROW = 60
MOST_SECONDS_PER_ROW = 12


@dataclass(frozen=True)
class Pair:
    ours: Callable[[], object]
    theirs: Callable[[], object]
    note: str = ""
    their_repeats: float = 1
    """How many calls of `theirs` would do the whole job."""
    burst_seconds: float = 0.05
    control: "Pair | None" = None
    """Timed in the same turns, to show what the machine allowed just then."""


def side_by_side(pair: Pair) -> list[float]:
    """Median seconds of ours and theirs, then of the control's.

    They take turns, so that a slow spell of the machine falls on all.
    """
    sides = [side for one in (pair, pair.control) if one for side in (one.ours, one.theirs)]
    turns, started = [], time.perf_counter()
    while len(turns) < 3 or time.perf_counter() - started < BURSTS_PER_ROW * pair.burst_seconds:
        turns.append([_seconds(side, pair.burst_seconds) for side in sides])
        if time.perf_counter() - started > MOST_SECONDS_PER_ROW:
            break
    ours, theirs, *control = map(statistics.median, zip(*turns, strict=True))
    return [ours, theirs * pair.their_repeats, *control]


def _seconds(work: Callable[[], object], burst: float) -> float:
    """The median of a burst of calls, so that each side is timed with its own data in the caches."""
    times = []
    while sum(times) < burst:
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
