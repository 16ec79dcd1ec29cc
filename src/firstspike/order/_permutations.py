"""Orders: reading them from spike times, measuring them and numbering them.

An order lists neuron indices, from 0, in the sequence in which the neurons fire. Every function takes
any number of leading batch dimensions.
"""

import itertools
import math
import numbers
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from firstspike._runtime.compiled import portable_kernel
from firstspike._support.arrays import Indices, Mask
from firstspike._support.coercion import as_reals
from firstspike.order._checks import as_times, check_count

MOST_LISTED = 10
MOST_RANKED = 20_000
# 20! is the last factorial that fits in 64 bits.
_MOST_IN_INT64 = 20


def as_orders(orders: Any, name: str = "orders") -> Indices:
    """Check that every row is a permutation of `0 .. M − 1`."""
    array = as_reals(name, orders)
    if array.ndim == 0 or array.shape[-1] == 0:
        raise ValueError(f"{name} must have shape [..., neurons], not {list(array.shape)}")
    size = array.shape[-1]
    rows = array.reshape(-1, size)
    wrong = (np.sort(rows) != np.arange(size)).any(-1)
    if wrong.any():
        row = rows[wrong.argmax()]
        missing = np.setdiff1d(np.arange(size), row)
        hint = "; neurons are counted from 0" if missing.tolist() == [0] and size in row else ""
        where = f"row {wrong.argmax()} of {name}" if array.ndim > 1 else name
        raise ValueError(f"{where} is no permutation of 0..{size - 1}: it lacks {missing[0]}{hint}")
    return np.ascontiguousarray(array, dtype=np.int64)


def as_targets(targets: Any, name: str = "targets") -> Indices:
    """Check a batch `[runs, M]` of orders. A single order is one run."""
    orders = np.atleast_2d(as_orders(targets, name))
    if orders.ndim != 2 or len(orders) == 0 or orders.shape[1] < 2:
        raise ValueError(
            f"{name} must have shape [runs, neurons] with a run and two neurons or more, "
            f"not {list(orders.shape)}"
        )
    return orders


def by_neuron(in_sequence: NDArray[Any], orders: Indices) -> NDArray[Any]:
    """Hand the k-th value to the neuron that fires k-th."""
    values = np.empty(orders.shape, in_sequence.dtype)
    np.put_along_axis(values, orders, in_sequence, -1)
    return values


def positions(orders: Indices) -> Indices:
    """The place of each neuron in its order."""
    return by_neuron(np.arange(orders.shape[-1]), orders)


def is_order(times: Any) -> Mask:
    """Whether each row of `times [..., M]` is an order: every neuron fires, and no two at once."""
    ascending = np.sort(as_times(times))
    return np.isfinite(ascending[..., -1]) & (ascending[..., 1:] > ascending[..., :-1]).all(-1)


def read_order(times: Any) -> Indices:
    """The neurons of `times [..., M]` from first to last.

    A tie or a silent neuron is no order and raises `ValueError`; `is_order` tells such rows apart.
    """
    times = as_times(times)
    orders = np.argsort(times, kind="stable")
    valid = is_order(times).reshape(-1)
    if valid.all():
        return orders
    index = valid.argmin()
    row, order = times.reshape(len(valid), -1)[index], orders.reshape(len(valid), -1)[index]
    where = f"row {index} of times" if times.ndim > 1 else "times"
    if np.isinf(row).any():
        raise ValueError(f"{where} is no order: neuron {row.argmax()} is silent")
    first = np.diff(row[order]).argmin()
    raise ValueError(f"{where} is no order: neurons {order[first]} and {order[first + 1]} tie")


@portable_kernel
def _lehmer_codes(orders: Indices) -> Indices:
    """For each entry, how many later entries are smaller; counted with a Fenwick tree."""
    runs, size = orders.shape
    codes = np.zeros((runs, size), np.int64)
    tree = np.zeros(size + 1, np.int64)
    for run in range(runs):
        for node in range(size + 1):
            tree[node] = 0
        for place in range(size - 1, -1, -1):
            node = orders[run, place]
            while node > 0:
                codes[run, place] += tree[node]
                node &= node - 1
            node = orders[run, place] + 1
            while node <= size:
                tree[node] += 1
                node += node & -node
    return codes


def inversions(orders: Indices) -> Indices:
    """The pairs that are out of ascending order in each row of unchecked permutations."""
    rows = np.ascontiguousarray(orders.reshape(-1, orders.shape[-1]))
    return _lehmer_codes(rows).sum(-1).reshape(orders.shape[:-1])[()]


def kendall_distance(first: Any, second: Any) -> Indices:
    """The number of pairs of neurons that two orders put the other way round, in `O(M log M)`."""
    first, second = as_orders(first, "first"), as_orders(second, "second")
    if first.shape[-1] != second.shape[-1]:
        raise ValueError(f"first has {first.shape[-1]} neurons and second has {second.shape[-1]}")
    place, second = np.broadcast_arrays(positions(first), second)
    return inversions(np.take_along_axis(place, second, -1))


def rank(orders: Any) -> Any:
    """The index of each order, from 0, in the lexicographic list of all `M!`.

    Beyond 20 neurons the indices are Python integers.
    """
    orders = as_orders(orders)
    size = orders.shape[-1]
    check_count("the number of neurons to rank", size, 1, MOST_RANKED)
    codes = _lehmer_codes(orders.reshape(-1, size)).astype(np.int64 if size <= _MOST_IN_INT64 else object)
    index = codes[:, 0]
    for place in range(1, size):
        index = index * (size - place) + codes[:, place]
    return index.reshape(orders.shape[:-1])[()]


def unrank(index: Any, size: int) -> Indices:
    """The order of `size` neurons that has the given `rank`."""
    check_count("size", size, 1, MOST_RANKED)
    rest = np.array(index.cpu() if isinstance(index, torch.Tensor) else index, dtype=object)
    count = math.factorial(size)
    if not all(isinstance(value, numbers.Integral) and 0 <= int(value) < count for value in rest.flat):
        raise ValueError(f"index must hold whole numbers from 0 to {size}! − 1")
    shape = rest.shape
    rest = rest.reshape(-1).astype(np.int64 if size <= _MOST_IN_INT64 else object)
    orders = np.zeros((len(rest), size), np.int64)
    for place in reversed(range(size)):
        orders[:, place], rest = rest % (size - place), rest // (size - place)
        orders[:, place + 1 :] += orders[:, place + 1 :] >= orders[:, place, None]
    return orders.reshape(*shape, size)


def all_orders(size: int) -> Indices:
    """All `size!` orders, by rank, for up to 10 neurons."""
    check_count("size", size, 1, MOST_LISTED)
    return np.fromiter(itertools.permutations(range(size)), np.dtype((np.int64, (size,))))
