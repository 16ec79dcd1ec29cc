"""Running any compiled engine on all threads, with retries and a clean stop.

An engine is a generator of reports, one after each short call of its kernel. The plane and the space are
searched depth first. Every thread walks the top of the same tree, and each subtree that is small enough is a
*task*. Tasks are numbered in order, and each goes to the thread that draws its number.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from firstspike._runtime.threads import run_together
from firstspike._support.arrays import Indices

Result = TypeVar("Result")

OUT_OF_BITS = "a cell has more walls than bits for them"


class Room(NamedTuple):
    """How much working memory an engine takes. A kernel that runs out of it raises `OverflowError`."""

    pools: int = 1
    """A factor on the sizes of all pools."""
    words: int = 1
    """How many 64-bit words a vertex of a polytope has, to name the walls on which it lies."""


class Team(NamedTuple):
    """What the threads of one attempt at a search share."""

    threads: int
    room: Room
    counter: Indices
    """The number of the next task that no thread has drawn."""
    stop: threading.Event


class Report(NamedTuple):
    """What one thread has to tell after a call of the kernel."""

    done: float
    """The share of the whole search that this thread has finished so far."""
    found: int
    """The number of cells that it has found since its last report."""
    finds: Sequence[tuple[int, Any]] = ()
    """Batches of cells, and doubts, in order. Each comes with the number of its first task."""


def with_enough_room(attempt: Callable[[Room], Result]) -> Result:
    room = Room()
    while True:
        try:
            return attempt(room)
        except OverflowError as error:
            lacks_bits = OUT_OF_BITS in error.args
            room = room._replace(words=2 * room.words) if lacks_bits else room._replace(pools=4 * room.pools)


def run_team(
    team: Team, engine: Callable[[Team], Iterator[Report]], take: Callable[[int, Report], list[Any]]
) -> list[Any]:
    """Run the engine in each thread, and pass each report to `take` with the number of that thread.

    `take` returns one value for each of the report's finds. These values are returned in the order of their
    tasks, which does not depend on the threads.
    """

    def work(thread: int) -> list[tuple[int, Any]]:
        kept: list[tuple[int, Any]] = []
        for report in engine(team):
            if team.stop.is_set():
                break
            kept += zip((task for task, _ in report.finds), take(thread, report), strict=True)
        return kept

    shares = run_together(work, range(team.threads), cancel=team.stop.set)
    return [
        kept for _, kept in sorted((pair for share in shares for pair in share), key=lambda pair: pair[0])
    ]


def new_team(threads: int, room: Room) -> Team:
    return Team(threads, room, np.zeros(1, np.int64), threading.Event())


def runs_of_tasks(tasks: np.ndarray) -> Indices:
    """The starts of the runs of cells that no other thread's cells belong between, and then their end."""
    return np.array([0, *np.flatnonzero(np.diff(tasks) > 1) + 1, len(tasks)])
