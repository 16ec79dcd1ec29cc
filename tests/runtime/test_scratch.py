from concurrent.futures import ThreadPoolExecutor

import numpy as np

from firstspike._runtime.scratch import reused


def test_a_thread_gets_its_own_small_arrays_again_and_keeps_few():
    room = reused(lambda size: (np.empty(1), (np.empty(size),)))
    first = room(5)
    assert room(5) is first
    with ThreadPoolExecutor(1) as other:
        assert other.submit(room, 5).result() is not first
    assert room(1 << 20) is not room(1 << 20)
    for size in range(6, 20):
        room(size)
    assert room(5) is not first
