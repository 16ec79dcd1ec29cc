"""This module keeps track of the threads that firstspike starts itself, which draw no random numbers."""

import threading
from weakref import WeakSet

from tqdm import TMonitor

_own: WeakSet[threading.Thread] = WeakSet()


def register_own_thread() -> None:
    """Each thread that firstspike keeps calls this when it starts."""
    _own.add(threading.current_thread())


def has_other_threads() -> bool:
    """Say whether any thread exists besides this one, firstspike's own and that of the progress bars."""
    others = (thread for thread in threading.enumerate() if thread is not threading.current_thread())
    return any(thread not in _own and not isinstance(thread, TMonitor) for thread in others)
