"""A convolution on the CPU: the dense kernels, on as many patches at a time as stay in the cache.

Arrays are laid out as in `_patches`. A *row* is one patch, counted through some samples.
"""

from collections.abc import Callable, Iterator

import numpy as np
import torch

from firstspike._runtime.compiled import lean_kernel, subroutine
from firstspike._runtime.simd import full, lane_count
from firstspike._runtime.simd_layout import load_first, store_first, transpose
from firstspike._runtime.threads import in_turns, pieces, split

_TIMES_AT_ONCE = 1 << 18
_ROWS = 128
"""The backward kernels take so many at a time."""
_CHUNKS_IN_A_SHARE = 4


def fire(
    dense: Callable[..., None], t: np.ndarray, windows: np.ndarray, results: tuple[np.ndarray, ...]
) -> None:
    """`dense` takes patches and their rows of the results."""
    t, flat = contiguous(t), [result.reshape(-1, result.shape[2]) for result in results]

    def work(share: range) -> None:
        for rows, patches in _patches(t, windows, share):
            dense(patches, tuple(result[rows] for result in flat))

    in_turns(work, split(len(flat[0]), flat[0].size * windows.shape[1] * t.shape[2]))


def fire_backward(
    dense: Callable[..., None],
    t: np.ndarray,
    windows: np.ndarray,
    by_spike: tuple[np.ndarray, ...],
    grads: tuple[np.ndarray, ...],
) -> None:
    """`dense` takes patches, their rows of the arrays `by_spike`, and the gradients to fill in."""
    grad_t, *totals = grads
    for total in totals:
        total.fill(0)

    def work(samples: slice) -> list[np.ndarray]:
        # The batch may have its channels first, and is not copied whole.
        times, *flat = (contiguous(one[samples]) for one in (t, *by_spike))
        flat = [one.reshape(-1, one.shape[2]) for one in flat]
        sums, parts = [np.zeros_like(one) for one in totals], [np.empty_like(one) for one in totals]
        grad_t[samples] = 0
        for rows, patches in _patches(times, windows, range(len(flat[0]))):
            of_patches = np.empty_like(patches) if grad_t.size else grad_t.reshape(0, 0)
            dense(patches, tuple(one[rows] for one in flat), (of_patches, *parts))
            if grad_t.size:
                _scatter(of_patches, windows, rows.start, grad_t[samples])
            for total, part in zip(sums, parts, strict=True):
                total += part
        return sums

    # Neither the shares nor the order of their sums follows the number of threads, so no bit does.
    shares = list(pieces(range(len(t)), -(-_CHUNKS_IN_A_SHARE * _rows_at_once(t, windows) // len(windows))))
    for together in pieces(range(len(shares)), torch.get_num_threads()):
        for sums in in_turns(work, shares[together]):
            for total, part in zip(totals, sums, strict=True):
                total += part


def _rows_at_once(t: np.ndarray, windows: np.ndarray) -> int:
    return _ROWS * max(1, min(_TIMES_AT_ONCE // (_ROWS * windows.shape[1] * t.shape[2]), 16))


def _patches(t: np.ndarray, windows: np.ndarray, share: range) -> Iterator[tuple[slice, np.ndarray]]:
    step = _rows_at_once(t, windows)
    room = np.empty((min(step, len(share)), windows.shape[1] * t.shape[2]), t.dtype)
    for rows in pieces(share, step):
        patches = room[: rows.stop - rows.start]
        _gather(t, windows, rows.start, patches)
        yield rows, patches


def contiguous(array: np.ndarray) -> np.ndarray:
    """The same array of three axes, contiguous. NumPy's own transposition is much slower."""
    if array.flags.c_contiguous or not (swapped := array.swapaxes(1, 2)).flags.c_contiguous:
        return np.ascontiguousarray(array)
    _transpose_each(swapped, result := np.empty(array.shape, array.dtype))
    return result


@lean_kernel
def _transpose_each(sources: np.ndarray, targets: np.ndarray) -> None:
    for b in range(len(sources)):
        transpose(sources[b], 0, sources.shape[2], targets[b])


@lean_kernel
def _gather(t: np.ndarray, windows: np.ndarray, first_row: int, patches: np.ndarray) -> None:
    (_, pixels, channels), lanes, (b, position) = t.shape, lane_count(t), divmod(first_row, len(windows))
    for row in range(len(patches)):
        tap, window = 0, windows[position]
        while tap < len(window):
            run = _run(window, tap)
            source, target = (b * pixels + window[tap]) * channels, row * patches.shape[1] + tap * channels
            for k in range(0, run * channels, lanes):
                left = run * channels - k
                times = load_first(t, source + k, left) if window[tap] >= 0 else full(t, np.inf)
                store_first(patches, target + k, left, times)
            tap += run
        b, position = (b, position + 1) if position + 1 < len(windows) else (b + 1, 0)


@lean_kernel
def _scatter(of_patches: np.ndarray, windows: np.ndarray, first_row: int, grad_t: np.ndarray) -> None:
    channels = grad_t.shape[2]
    for row in range(len(of_patches)):
        b, position = (first_row + row) // len(windows), (first_row + row) % len(windows)
        for tap in range(windows.shape[1]):
            pixel = windows[position, tap]
            if pixel >= 0:
                source, target = of_patches[row, tap * channels :], grad_t[b, pixel]
                for channel in range(channels):
                    target[channel] += source[channel]


@subroutine
def _run(window: np.ndarray, tap: int) -> int:
    """Count the taps from this one whose pixels lie side by side."""
    run = 1
    while tap + run < len(window) and window[tap] >= 0 and window[np.uintp(tap + run)] == window[tap] + run:
        run += 1
    return run
