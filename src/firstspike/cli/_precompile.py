"""A second process can compile the plane's kernel into the cache, while the first does other work."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_LONGEST_WAIT_SECONDS = 300


@contextmanager
def compiling_planes() -> Iterator[Callable[[], None]]:
    """Start the second process, and yield a function that waits for it. Leaving the block ends it.

    If that process fails, only time is lost: the first call of `regions.plane` then compiles as it always
    does.
    """
    quiet = subprocess.DEVNULL
    command = [sys.executable, "-P", "-c", f"from {__name__} import compile_planes; compile_planes()"]
    try:
        child = subprocess.Popen(command, stdin=quiet, stdout=quiet, stderr=quiet)
    except OSError:
        yield lambda: None
        return

    def wait() -> None:
        with suppress(subprocess.TimeoutExpired):
            child.wait(_LONGEST_WAIT_SECONDS)

    try:
        yield wait
    finally:
        child.kill()
        child.wait()


def compile_planes() -> None:
    from firstspike import regions
    from firstspike._graph.description import Description
    from firstspike._graph.ops import Relu

    regions.plane(Description(2, (Relu(),)), [0, 0], [1, 0], [0, 1], [[-1, 1], [-1, 1]])
