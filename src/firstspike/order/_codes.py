"""Error-correcting sets of orders."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstspike._runtime.compiled import portable_kernel
from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Indices, Mask
from firstspike._support.coercion import as_reals
from firstspike.order._checks import as_times, check_count
from firstspike.order._permutations import all_orders, as_orders, as_targets, inversions, positions, rank

MOST_SEARCHED = 7
MOST_WORDS = 5040
_SCORES_IN_A_CHUNK = 2_000_000


def _pair_signs(times: NDArray[Any]) -> NDArray[np.float32]:
    """For each pair of neurons: 1 if the first fires first, −1 if the second does, 0 for a tie."""
    first, second = (times[..., index] for index in np.triu_indices(times.shape[-1], 1))
    return (first < second).astype(np.float32) - (first > second)


def _distances(orders: Indices) -> NDArray[np.float32]:
    signs = _pair_signs(positions(orders))
    return (signs.shape[1] - signs @ signs.T) / 2


@dataclass(frozen=True, eq=False, repr=False)
class OrderCode:
    """A set of orders `words [count, M]`. Message `k`, counted from 0, is sent as `words[k]`."""

    words: Indices

    def __post_init__(self) -> None:
        object.__setattr__(self, "words", as_targets(self.words, "words").copy())
        check_count("the number of words", len(self.words), 2, MOST_WORDS)
        check_count("the number of neurons in a word", self.words.shape[1], 2, 64)
        if self.distance == 0:
            raise ValueError("words holds the same order twice")

    def __len__(self) -> int:
        return len(self.words)

    @cached_property
    def distance(self) -> int:
        """The least Kendall distance between two words. Any `(distance − 1) // 2` flips are corrected."""
        return int(_distances(self.words)[~np.eye(len(self), dtype=bool)].min())

    def encode(self, messages: Any) -> Indices:
        """The orders `[..., M]` of whole numbers below `len(code)`."""
        messages = as_reals("messages", messages)
        if not np.isin(messages, np.arange(len(self))).all():
            raise ValueError(f"messages must be whole numbers from 0 to {len(self) - 1}")
        return self.words.take(messages.astype(np.int64), axis=0)

    def decode(self, orders: Any) -> Indices:
        """The message of the nearest word to each of `orders [..., M]`; the lowest of equally near ones."""
        return self.decode_times(positions(as_orders(orders)))

    def decode_times(self, times: Any) -> Indices:
        """Like `decode`, from spike times. A silent neuron counts as last, and a tied pair has no say."""
        times, size = as_times(times), self.words.shape[1]
        if times.shape[-1] != size:
            raise ValueError(f"the code is for {size} neurons, not {times.shape[-1]}")
        rows, signs = times.reshape(-1, size), _pair_signs(positions(self.words))
        messages, chunk = np.empty(len(rows), np.int64), _SCORES_IN_A_CHUNK // max(signs.shape)
        for start in range(0, len(rows), chunk):
            messages[start : start + chunk] = (_pair_signs(rows[start : start + chunk]) @ signs.T).argmax(1)
        return messages.reshape(times.shape[:-1])[()]

    def __repr__(self) -> str:
        return f"OrderCode({len(self):,} words, {self.words.shape[1]} neurons, distance={self.distance})"


@portable_kernel
def _tabu_search(conflicts: Mask, weights: Indices, tenures: Indices, picks: Indices) -> Mask:
    """A heavy set of vertices without conflicts.

    Each step adds the vertex that gains most and evicts its rivals, which stay out for `tenures[step]`.
    `picks[step]` breaks ties, and every hundredth step is the vertex itself, to leave a plateau.
    """
    count = len(weights)
    chosen, best = np.zeros(count, np.bool_), np.zeros(count, np.bool_)
    loss, barred_until = np.zeros(count, np.int64), np.zeros(count, np.int64)
    candidates = np.zeros(count, np.int64)
    total = best_total = 0
    for step in range(len(picks)):
        found, most = 0, -count * 2
        for vertex in range(count):
            gain = weights[vertex] - loss[vertex]
            if gain >= most and not chosen[vertex] and barred_until[vertex] <= step:
                found = found if gain == most else 0
                candidates[found], most = vertex, gain
                found += 1
        added = candidates[picks[step] % found] if found and step % 100 else picks[step] % count
        if chosen[added]:
            continue
        for vertex in range(count):
            if vertex == added or (chosen[vertex] and conflicts[added, vertex]):
                change = weights[vertex] if vertex == added else -weights[vertex]
                chosen[vertex], barred_until[vertex] = vertex == added, step + tenures[step]
                total += change
                for other in range(count):
                    loss[other] += change * conflicts[vertex, other]
        if total > best_total:
            best_total = total
            for vertex in range(count):
                best[vertex] = chosen[vertex]
    return best


def find_code(size: int, distance: int, *, steps: int = 40_000, seed: int = 0) -> OrderCode:
    """Search for many orders of `size` neurons, up to 7, that are all at least `distance` flips apart.

    Tabu search runs for `steps` over single orders, and again over pairs of mirror images (an order
    reversed, with some neurons exchanged), where large sets are easier to find. The largest set wins; it is
    not proved to be the largest there is.
    """
    check_count("size", size, 2, MOST_SEARCHED)
    check_count("distance", distance, 1, size * (size - 1) // 2)
    check_count("steps", steps, 10, 1_000_000)
    orders = all_orders(size)
    if distance <= 2:
        # Orders of one parity differ in an even number of pairs, and no larger set avoids all neighbours.
        return OrderCode(orders[inversions(orders) % distance == 0])
    own = np.arange(len(orders))
    close = (_distances(orders) < distance) & (own[:, None] != own)
    exchanges = [
        np.where(own[:size] < 2 * pairs, own[:size] ^ 1, own[:size]) for pairs in range(size // 2 + 1)
    ]
    mirrors = [own] + [rank(exchange[orders[:, ::-1]]) for exchange in exchanges]

    def search(which: slice) -> Indices:
        mirror, rng = mirrors[which.start], np.random.default_rng((seed, which.start))
        first = own[(own <= mirror) & ~close[own, mirror]]
        if len(first) == 0:
            return first
        second = mirror[first]
        conflicts = close[np.ix_(first, first)] | close[np.ix_(first, second)]
        chosen = _tabu_search(
            conflicts, 1 + (first != second), rng.integers(2, 10, steps), rng.integers(2**62, size=steps)
        )
        return np.union1d(first[chosen], second[chosen])

    return OrderCode(orders[max(in_chunks(search, len(mirrors), 1, "Searching"), key=len)])
