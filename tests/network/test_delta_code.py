import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from recordings import lists

import firstspike as fs


def one_frame_at_a_time(signal, step, interval, start):
    events = []
    for channel, values in enumerate(signal):
        level = before = values[0] if start is None else start
        for frame, value in enumerate(values):
            while abs(value - level) >= step:
                falls = value < level
                level += -step if falls else step
                time = max(frame - 1 + (level - before) / (value - before), 0) * interval
                events.append((round(time, 9), channel + len(signal) * falls))
            before = value
    return sorted(events)


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 30), st.sampled_from([None, -1.5]))
def test_events_follow_the_definition(seed, channels, frames, start):
    """Quarters make many frames land on a step exactly."""
    signal = np.random.default_rng(seed).integers(-8, 9, (channels, frames)) / 4
    events = fs.delta_code(signal, 0.5, interval=2.0, start=start)
    expected = np.array(one_frame_at_a_time(signal, 0.5, 2.0, start)).reshape(-1, 2)
    np.testing.assert_allclose(np.array(sorted(lists(events)[0])).reshape(-1, 2), expected, atol=1e-5)
    assert events.inputs == 2 * channels
    assert (events.times.diff() >= 0).all()


def test_batches_of_any_lengths_and_dtypes():
    long, short = np.array([[0, 200, 0]], np.uint8), torch.tensor([[0.0, -100.0]], requires_grad=True)
    expected = [[(0.5, 0), (1.0, 0), (1.5, 1), (2.0, 1)], [(1.0, 1)]]
    assert lists(fs.delta_code([long, short], 100)) == expected
    assert lists(fs.delta_code(np.stack([long, long]), 100)) == expected[:1] * 2
    assert lists(fs.delta_code([3.0, 3.4, 2.6], 0.5)) == [[]]


def test_rounding_loses_no_step():
    assert (
        len(fs.delta_code([0, 0.3], 0.1).times) == len(fs.delta_code(torch.tensor([0, 2.1]), 0.7).times) == 3
    )


@pytest.mark.parametrize(
    ("signal", "step", "message"),
    [
        ([0, 1], 0, "step must be above zero"),
        ([[[0, 1]], [[0, -math.inf]]], 1, "sample 1 of the signal holds NaN or infinity"),
        ([np.ones((2, 3)), np.ones((3, 3))], 1, "sample 1 of the signal has 3 channels"),
        ([0, 1], 1e-12, "use a larger step"),
        ([], 1, r"must have shape \[channels, frames\]"),
        ([1j, 2j], 1, "real"),
    ],
)
def test_bad_signals_are_named(signal, step, message):
    with pytest.raises(ValueError, match=message):
        fs.delta_code(signal, step)
