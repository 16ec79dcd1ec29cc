import os
import threading

import pytest
import torch

from firstspike._runtime.threads import in_chunks, run_together


@pytest.mark.parametrize("threads", [1, 2, 9])
@pytest.mark.parametrize(("total", "size"), [(0, 3), (3, 3), (10, 3), (500, 0)])
def test_chunks_cover_the_range_once_and_in_order(threads, total, size):
    torch.set_num_threads(threads)
    chunks = in_chunks(lambda chunk: range(chunk.start, chunk.stop), total, size, "test")
    assert [number for chunk in chunks for number in chunk] == list(range(total))
    assert all(0 < len(chunk) <= max(size, 1) for chunk in chunks)


@pytest.mark.parametrize("fails_in_caller", [False, True])
def test_an_interruption_in_any_thread_stops_the_others(fails_in_caller):
    torch.set_num_threads(2)
    caller, both_began, failed, done = threading.current_thread(), threading.Barrier(2), threading.Event(), []

    def work(chunk):
        if not failed.is_set():
            both_began.wait(10)
        if (threading.current_thread() is caller) == fails_in_caller:
            failed.set()
            raise KeyboardInterrupt
        failed.wait(10)
        threading.Event().wait(0.01)
        done.append(chunk)

    with pytest.raises(KeyboardInterrupt):
        in_chunks(work, 1000, 1, "test")
    assert 0 < len(done) < 500


def test_work_that_fills_the_pool_can_itself_be_shared():
    shares = range(os.cpu_count() + 2)
    sums = run_together(lambda outer: sum(run_together(lambda inner: outer * inner, range(4))), shares)
    assert sums == [6 * outer for outer in shares]
