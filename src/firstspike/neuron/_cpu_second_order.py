"""Second derivatives on the CPU where `K(s) = s`: the sums that no first backward pass gives."""

from typing import Any

import numpy as np

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import full, lane_count, total, where_at_most
from firstspike._runtime.simd_layout import load_first, store_first

_SAMPLES_AT_ONCE = 64
"""The times and shifts of so many samples stay in the second cache."""


@lean_kernel
def along(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray | None,
    t_step: np.ndarray,
    weight_step: np.ndarray,
    threshold_step: np.ndarray,
    delay_step: np.ndarray | None,
    spikes: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray],
    neurons: tuple[int, int],
    sums: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """Fill in `moved`, `pull` and the weights' own terms, which `_reference.second_gradients` describes.

    The sums start as zeros. `weight_step` is zero where the weight is, and there the terms mean nothing.
    """
    (grad, last, lag, slope), (moved, pull, of_weights) = spikes, sums
    (samples, inputs), lanes, zero = t.shape, lane_count(t), full(t, 0)
    for first in range(0, samples, _SAMPLES_AT_ONCE):
        for j in range(*neurons):
            for b in range(first, min(first + _SAMPLES_AT_ONCE, samples)):
                if not slope[b, j] > 0:
                    continue
                latest, wait = full(t, last[b, j]), full(t, lag[b, j])
                charge = rate = zero
                for i in range(0, inputs, lanes):
                    place, synapse, count = b * inputs + i, j * inputs + i, inputs - i
                    arrival = _delayed(t, place, delay, synapse, count)
                    shift = _delayed(t_step, place, delay_step, synapse, count)
                    step = load_first(weight_step, synapse, count)
                    term = load_first(weight, synapse, count) * shift - step * (latest - arrival + wait)
                    charge = where_at_most(arrival, latest, charge + term, charge)
                    rate = where_at_most(arrival, latest, rate + step, rate)
                scaled = grad[b, j] / slope[b, j]
                moved[b, j] = (threshold_step[j] + total(charge)) / slope[b, j]
                pull[b, j] = -scaled * total(rate)
                factor, own = full(t, scaled), full(t, moved[b, j])
                for i in range(0, inputs if scaled != 0 else 0, lanes):
                    place, synapse, count = b * inputs + i, j * inputs + i, inputs - i
                    arrival = _delayed(t, place, delay, synapse, count)
                    term = factor * (_delayed(t_step, place, delay_step, synapse, count) - own)
                    before = load_first(of_weights, synapse, count)
                    store_first(
                        of_weights, synapse, count, where_at_most(arrival, latest, before + term, before)
                    )


@subroutine
def _delayed(t: np.ndarray, place: int, delay: np.ndarray | None, synapse: int, count: int) -> Any:
    if delay is None:
        return load_first(t, place, count)
    return load_first(t, place, count) + load_first(delay, synapse, count)
