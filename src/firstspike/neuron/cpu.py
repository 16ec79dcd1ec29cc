"""The operator on the CPU: hands tensors to the compiled kernels and shares the work among threads."""

import numpy as np
from torch import Tensor

from firstspike._compiled import run_together, split
from firstspike._simd import TILE_BYTES
from firstspike._sorting import order_of
from firstspike.neuron import cpu_backward, cpu_delayed, cpu_sorted

_TIMES_AT_ONCE = 1 << 16


def fire(
    t: Tensor, weight: Tensor, threshold: Tensor, delay: Tensor | None, deadline: float
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    (samples, inputs), outputs = t.shape, len(weight)
    time, last, lag, slope = (t.new_empty(samples, outputs) for _ in range(4))
    results = [result.numpy() for result in (time, last, lag, slope)]
    times, weights, thresholds = _array(t), _array(weight), _array(threshold)
    if delay is None:
        lanes = TILE_BYTES // t.element_size()
        # Torch aligns its memory to cache lines.
        tiles = t.new_empty(-(-outputs // lanes), inputs, lanes).numpy()
        signed = cpu_sorted.pack(weights, tiles)
    else:
        delays = _array(delay)

    def work(share: range) -> None:
        step = max(16, _TIMES_AT_ONCE // inputs)
        for first in share[::step]:
            rows = slice(first, min(first + step, share.stop))
            parts = (result[rows] for result in results)
            if delay is None:
                cpu_sorted.fire(
                    times[rows], order_of(times[rows]), tiles, signed, thresholds, deadline, *parts
                )
            else:
                cpu_delayed.fire(times[rows], weights, thresholds, delays, deadline, *parts)

    run_together(work, split(samples, samples * weight.numel()))
    return time, last, lag, slope


def fire_backward(
    grad: Tensor, t: Tensor, weight: Tensor, delay: Tensor | None, last: Tensor, lag: Tensor, slope: Tensor
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    shapes = t.shape, weight.shape, weight.shape[:1], (0, 0) if delay is None else weight.shape
    grad_t, grad_weight, grad_threshold, grad_delay = grads = [t.new_empty(shape) for shape in shapes]
    arguments = [None if x is None else _array(x) for x in (grad, t, weight, delay, last, lag, slope)]
    results = [x.numpy() for x in grads]
    tiles = -(-t.shape[1] * t.element_size() // TILE_BYTES)
    run_together(
        lambda share: cpu_backward.accumulate(*arguments, (share.start, share.stop), *results),
        split(tiles, len(t) * weight.numel()),
    )
    return grad_t, grad_weight, grad_threshold, grad_delay


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().contiguous().numpy()
