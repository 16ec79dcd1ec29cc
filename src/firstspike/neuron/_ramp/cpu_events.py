"""Backward kernels for events."""

import numpy as np

from firstspike._runtime.compiled import kernel, lean_kernel
from firstspike._runtime.simd import lane_count
from firstspike.neuron._cpu_events import (
    EventPass,
    add_event,
    finish_tile,
    lead_of,
    output_spikes,
    start_tile,
)
from firstspike.neuron._ramp.cpu_backward import ROWS
from firstspike.neuron._ramp.cpu_sparse import InputSpikes


@lean_kernel
def for_tile(own: EventPass, first: int) -> None:
    start_tile(own, first)
    for b in range(len(own.t)):
        spikes, latest = output_spikes(own, b, first)
        for k in range(np.uintp(own.t.shape[1])):
            if own.t[b, k] <= latest:
                factor, lead = lead_of(own, b, k, spikes)
                add_event(own, b, k, factor * lead, factor)
    finish_tile(own, first)


@kernel
def list_events(t: np.ndarray, index: np.ndarray, latest: np.ndarray, spikes: InputSpikes) -> None:
    """List each sample's events up to its `latest` causal arrival by their inputs, for `cpu_sparse`."""
    inputs, events, lanes, listed = spikes.starts.shape[1] - 1, t.shape[1], lane_count(t), 0
    ends = np.empty(inputs, np.uintp)
    for block, starts in enumerate(spikes.starts):
        rows = range(block * ROWS, min((block + 1) * ROWS, len(t)))
        ends[:] = 0
        for b in rows:
            times, senders, end = t[b], index[b], latest[b]
            for k in range(events):
                if times[k] <= end:
                    ends[np.uintp(senders[k])] += np.uintp(1)
        for i in range(inputs):
            starts[i], ends[i], listed = listed, listed, listed + int(np.intp(ends[i]))
        starts[inputs] = listed
        for b in rows:
            times, senders, end, place = t[b], index[b], latest[b], b % ROWS * lanes
            for k in range(events):
                if times[k] <= end:
                    own = np.uintp(senders[k])
                    at = ends[own]
                    spikes.times[at], spikes.places[at], ends[own] = times[k], place, at + np.uintp(1)
