"""Signals as events."""

import math
from typing import Any

import numpy as np
import torch

from firstspike._modules.events import Events, flat_events, joined_events
from firstspike._support.coercion import as_floats, as_reals
from firstspike.neuron._checks import MOST_EVENTS

_ROUNDINGS = 4


def delta_code(signal: Any, step: float, *, interval: float = 1.0, start: float | None = None) -> Events:
    """Code a signal or a spectrogram as events, one for each rise or fall by a `step`.

    Each channel has a level. When the signal is a whole step above or below that level, the channel sends an
    event, and the level moves by that step. So the events retrace the signal to within one step, and smaller
    ripples send none. Between two frames the signal is taken to run straight.

    Channel `c` sends its rises as input `c`, and its falls as input `channels + c`. The events of a sample
    come in the order of time.

    Args:
        signal: One sample, as `[frames]` or `[channels, frames]`. Several come as `[samples, channels,
            frames]`, or as a list of `[channels, frames]` whose frames may differ in number.
        step: The size of a rise or fall, in the unit of the signal.
        interval: The time from one frame to the next. The first frame is at time 0.
        start: The level before the first frame, such as that of silence. The way from there to the first
            frame is sent at time 0. By default each channel starts at its first value.

    >>> events = delta_code([0.0, 2.0, 1.5, 0.0], step=1.0)
    >>> events.times.tolist(), events.senders.tolist()
    ([0.5, 1.0, 2.3333332538604736, 3.0], [0, 0, 1, 1])
    """
    for name, value in (("step", step), ("interval", interval)):
        if not 0 < value < math.inf:
            raise ValueError(f"{name} must be above zero and finite, not {value}")
    if start is not None and not math.isfinite(start):
        raise ValueError(f"start must be finite, not {start}")
    is_batch = hasattr(signal, "__len__") and len(signal) and np.ndim(signal[0]) > 1
    parts = []
    for number, sample in enumerate(signal if is_batch else [signal]):
        name = f"sample {number} of the signal" if is_batch else "signal"
        parts.append(_coded(name, sample, step, interval, start))
        if parts[-1].inputs != parts[0].inputs:
            raise ValueError(
                f"{name} has {parts[-1].inputs // 2} channels, and the first {parts[0].inputs // 2}"
            )
    return joined_events(parts)


def _coded(name: str, sample: Any, step: float, interval: float, start: float | None) -> Events:
    if not 1 <= (given := as_reals(name, sample)).ndim <= 2 or not given.size:
        raise ValueError(f"{name} must have shape [channels, frames], but has {list(given.shape)}")
    if not np.isfinite(values := np.atleast_2d(given).astype(np.float64)).all():
        raise ValueError(f"{name} holds NaN or infinity; clamp a logarithm from below")
    origin = values[:, :1] if start is None else np.full((len(values), 1), start)
    values = np.hstack([origin, values])
    heights = (values - origin) / step
    # A rise from 0 to 0.3 is three steps of 0.1, whatever rounding says.
    rounding = (
        _ROUNDINGS * torch.finfo(as_floats(name, sample).dtype).eps * (abs(values) + abs(origin)) / step
    )
    heights = np.where(abs(heights - heights.round()) <= rounding, heights.round(), heights)

    # List every arrival at a whole number of steps. One at the level itself is no event.
    before, after = heights[:, :-1].ravel(), heights[:, 1:].ravel()
    sign = np.sign(after - before)
    counts = np.floor(sign * after) - np.floor(sign * before)
    if not counts.sum() <= MOST_EVENTS:
        raise ValueError(f"{name} passes more than {MOST_EVENTS:,} steps of {step}; use a larger step")
    gap = np.repeat(np.arange(len(counts)), counts.astype(np.int64))
    rank = np.arange(len(gap)) - (counts.cumsum() - counts)[gap]
    line = sign[gap] * (np.floor(sign * before)[gap] + 1 + rank)
    channel, frame = np.divmod(gap, heights.shape[1] - 1)
    level = np.where(np.diff(channel, prepend=-1) == 0, np.roll(line, 1), 0)
    times = np.maximum(frame - 1 + (line - before[gap]) / (after - before)[gap], 0) * interval

    sent = np.flatnonzero(line != level)
    sent = sent[times[sent].argsort(kind="stable")]
    senders = torch.from_numpy(channel + len(values) * (line < level))[sent]
    times = torch.from_numpy(times[sent]).to(torch.get_default_dtype())
    return flat_events(times, senders, torch.tensor([len(sent)]), 2 * len(values))
