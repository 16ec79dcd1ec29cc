"""The ramp's backward pass with a delay for each synapse.

One test of causality serves all three gradients. A group of neurons keeps a tile of its synapses and their
sums in the first cache while the samples pass. Threads take different inputs, so none shares a sum.
"""

import numpy as np

from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.simd import (
    LANES,
    full,
    lane_count,
    load,
    lowest_bit,
    multiply_add,
    negative_part,
    prefetch,
    store,
    where_at_most,
    where_equal,
)
from firstspike._runtime.simd_layout import copy_tile, empty_tiles, load_first, store_first
from firstspike._runtime.threads import run_together, split

_GROUP = 32
_WEIGHTS, _DELAYS, _LEADS, _HEARD = range(4)


def fire_backward(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    spikes: tuple[np.ndarray, np.ndarray, np.ndarray],
    grads: tuple[np.ndarray, np.ndarray, np.ndarray],
) -> None:
    """`spikes` are the scaled gradients, last arrivals and lags. `grads` are as the arguments."""
    lanes = LANES[t.itemsize]

    def work(share: range) -> None:
        room = empty_tiles(t.dtype, 4, _GROUP), np.empty(len(t), np.uint64)
        _for_inputs(t, weight, delay, *spikes, (share.start * lanes, share.stop * lanes), *room, *grads)

    if grads[0].size or grads[1].size:
        run_together(work, split(-(-t.shape[1] // lanes), len(t) * weight.size))


@lean_kernel
def _for_inputs(
    t: np.ndarray,
    weight: np.ndarray,
    delay: np.ndarray,
    scaled: np.ndarray,
    last: np.ndarray,
    lag: np.ndarray,
    columns: tuple[int, int],
    tiles: np.ndarray,
    members: np.ndarray,
    grad_t: np.ndarray,
    grad_weight: np.ndarray,
    grad_delay: np.ndarray,
) -> None:
    """`members` has room for each sample's bits, which say who in the group has a gradient."""
    lanes, (outputs, inputs) = lane_count(t), weight.shape
    weights, delays, leads, heard = tiles[_WEIGHTS], tiles[_DELAYS], tiles[_LEADS], tiles[_HEARD]
    for top in range(0, outputs, _GROUP):
        height = min(_GROUP, outputs - top)
        for b in range(len(t)):
            bits, factors = np.uint64(0), scaled[b, top:]
            for k in range(height):
                bits |= np.uint64(factors[k] != 0) << np.uint64(k)
            members[b] = bits
        for left in range(columns[0], columns[1], lanes):
            used = inputs - left
            copy_tile(weight[top : top + height], left, weights)
            copy_tile(delay[top : top + height], left, delays)
            for k in range(height):
                store(leads, k * lanes, full(t, 0))
                store(heard, k * lanes, full(t, 0))
            for b in range(len(t)):
                at, bits = b * inputs + left, members[b]
                factors, limits, lags = scaled[b, top:], last[b, top:], lag[b, top:]
                prefetch(t, at + 2 * inputs)
                prefetch(grad_t, at + 2 * inputs)
                sent = load_first(t, at, used)
                total = load_first(grad_t, at, used) if top and grad_t.size else full(t, 0)
                while bits:
                    member, bits = np.uintp(lowest_bit(bits)), bits & (bits - np.uint64(1))
                    place = np.intp(member) * lanes
                    early = sent + load(delays, place) - limits[member]
                    causal, lead = (
                        where_at_most(early, 0, factors[member], 0),
                        negative_part(early - lags[member]),
                    )
                    store(leads, place, multiply_add(causal, lead, load(leads, place)))
                    store(heard, place, load(heard, place) + causal)
                    total = multiply_add(causal, load(weights, place), total)
                if grad_t.size:
                    store_first(grad_t, at, used, total)
            for k in range(height if grad_weight.size else 0):
                at, synapse = (top + k) * inputs + left, load(weights, k * lanes)
                prefetch(grad_weight, at + lanes)
                prefetch(grad_delay, at + lanes)
                store_first(grad_weight, at, used, where_equal(synapse, 0, 0, load(leads, k * lanes)))
                store_first(grad_delay, at, used, synapse * load(heard, k * lanes))
