"""These functions spread work over as many threads as torch uses."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from itertools import takewhile
from threading import Event, local
from typing import Any, TypeVar

import torch

from firstspike._runtime.own_threads import register_own_thread
from firstspike._support.progress import progress

Result = TypeVar("Result")

_COST_BITS = 21
"""A thread pays its way from two to this power of operations."""

_this_thread = local()


@cache
def _pool() -> ThreadPoolExecutor:
    # Plain threads: a second OpenMP runtime would clash with torch's and hang after a fork.
    return ThreadPoolExecutor(os.cpu_count(), "firstspike", register_own_thread)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


def run_together(
    work: Callable[[Any], Result], shares: Sequence[Any], cancel: Callable[[], object] = lambda: None
) -> list[Result]:
    """Call `work` on every share at once, the first in this thread. After an error, `cancel` the rest."""

    if len(shares) == 1:
        return [work(shares[0])]

    def guarded(share: Any) -> Result:
        try:
            return work(share)
        except BaseException:
            cancel()
            raise

    others = [(_pool().submit(guarded, share), share) for share in shares[1:]]
    try:
        # A share that has not begun is done here, since the pool may be full of long work.
        return [work(shares[0]), *(work(share) if one.cancel() else one.result() for one, share in others)]
    except BaseException:
        cancel()
        wait([one for one, _ in others if not one.cancel()])
        raise


def split(count: int, cost: int) -> list[range]:
    """Share `count` items, of `cost` operations in all, among as many threads as pay their way."""
    if cost < 2 << _COST_BITS:
        return [range(count)]
    available = 1 if getattr(_this_thread, "takes_turns", False) else torch.get_num_threads()
    threads = max(1, min(available, count, cost >> _COST_BITS))
    # The first share is the largest, since its thread is already awake.
    return [range(-(-count * k // threads), -(-count * (k + 1) // threads)) for k in range(threads)]


def pieces(share: range, size: int) -> Iterator[slice]:
    return (slice(first, min(first + size, share.stop)) for first in share[::size])


def in_turns(work: Callable[[Any], Result], shares: Sequence[Any]) -> list[Result]:
    """Call `work` on each share, in whichever thread is free. Ctrl-C takes effect between shares."""
    if len(shares) == 1:
        return [work(shares[0])]
    numbers, results, failed = iter(range(len(shares))), {}, Event()
    threads = max(1, min(torch.get_num_threads(), len(shares)))

    def take_turns(_: int) -> None:
        # The cores are busy, so `split` keeps the work of a share in its thread.
        before, _this_thread.takes_turns = getattr(_this_thread, "takes_turns", False), True
        try:
            # The interpreter's lock gives each number to one thread.
            for number in takewhile(lambda _: not failed.is_set(), numbers):
                results[number] = work(shares[number])
        finally:
            _this_thread.takes_turns = before

    run_together(take_turns, range(threads), failed.set)
    return [results[number] for number in sorted(results)]


def in_chunks(work: Callable[[slice], Result], total: int, size: int, label: str) -> list[Result]:
    """Call `work` on consecutive slices of `range(total)`, as `in_turns` does, with a progress bar."""
    chunks = list(pieces(range(total), max(1, size)))
    if len(chunks) == 1:
        return [work(chunks[0])]

    def counted(chunk: slice) -> Result:
        result = work(chunk)
        bar.update(chunk.stop - chunk.start)
        return result

    with progress(label, total) as bar:
        return in_turns(counted, chunks)
