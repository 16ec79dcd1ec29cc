"""This module starts worker processes on this machine. It imports little, so they start before torch."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from multiprocessing.sharedctypes import Synchronized

from tqdm import tqdm

from firstspike._runtime.own_threads import register_own_thread

MAX_PROCESSES = 1024

number: int | None = None
"""This process's place in its pool, counted from 0, or None if it is no worker."""


@contextmanager
def local_processes(count: int, advice: str) -> Iterator[Executor]:
    """Yield a pool of silent processes that open no port. They end with the block, or with this process.

    `advice` tells the user how to go on if one of them dies.
    """
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    executor = ProcessPoolExecutor(count, context, _start_worker, (lifeline, context.Value("i")))
    try:
        yield executor
    except BrokenExecutor:
        raise ChildProcessError(f"a worker process died, perhaps for lack of memory. {advice}") from None
    finally:
        held.close()
        executor.shutdown()
        lifeline.close()


def _start_worker(lifeline: Connection, started: "Synchronized[int]") -> None:
    """Leave Ctrl-C and the terminal to the parent, and end when the parent closes its end of the pipe."""

    def watch() -> None:
        register_own_thread()
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(0)

    global number
    with started.get_lock():
        number, started.value = started.value, started.value + 1
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    os.environ["OMP_NUM_THREADS"] = "1"
    sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    # The usual lock of tqdm is a semaphore, which the sudden end would leak.
    tqdm.set_lock(threading.RLock())
    threading.Thread(target=watch, daemon=True).start()
