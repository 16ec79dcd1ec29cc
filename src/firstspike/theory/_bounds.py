"""Bounds on the greatest number of regions, in exact integers (sections 6 and 7).

An architecture is the number of inputs followed by each layer's width. Weights are positive.
"""

import math
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from itertools import pairwise

from gmpy2 import comb, mpz

from firstspike.theory._arguments import architecture_of, whole

MAX_SYNAPSES = 10**8
MAX_NESTED_SIDE = 1024
MAX_SUBLAYER_INPUTS = 64

# How often the boundaries of three neurons with four inputs can meet, and how often they do if
# the weights are nearly equal. Both are proved in docs/polytope-calculus.md.
_MOST_TRIPLE_POINTS = 58
_NEARLY_EQUAL_TRIPLE_POINTS = 50


def checked_architecture(architecture: Sequence[int]) -> tuple[int, ...]:
    sizes = architecture_of(architecture)
    # A bound has up to one bit for each synapse.
    whole("the number of synapses", sum(a * b for a, b in pairwise(sizes)), most=MAX_SYNAPSES)
    return sizes


def _layer(inputs: int, width: int) -> tuple[int, ...]:
    return checked_architecture((whole("inputs", inputs), whole("width", width)))


def hyperplane_count(inputs: int) -> int:
    """κ, the number of hyperplanes in one neuron's arrangement (equation 39)."""
    d, _ = _layer(inputs, 1)
    return d * ((1 << (d - 1)) - 1)


def naive_bound(inputs: int, width: int = 1) -> int:
    """`(2^d − 1)^m`, the upper bound of Proposition 6.1. For one neuron it is also the lower bound."""
    d, m = _layer(inputs, width)
    return int(((mpz(1) << d) - 1) ** m)


def arrangement_bound(inputs: int, width: int) -> int:
    """The upper bound of Proposition 6.2: the cells of `m·κ` hyperplanes, or the naive bound if less."""
    d, m = _layer(inputs, width)
    naive = naive_bound(d, m)
    # The sum's last term alone is at least 2^((d − 1)(d − 2)).
    if (d - 1) * (d - 2) >= d * m:
        return naive
    return min(naive, _binomial_sum(m * hyperplane_count(d), d - 1))


def general_position_bound(inputs: int, width: int) -> int:
    """`C(m − 1, d − 1)`, the lower bound of Proposition 6.3."""
    d, m = _layer(inputs, width)
    return int(comb(m - 1, d - 1))


def shared_count(inputs: int, width: int) -> int:
    """`(m + 1)^d − m^d`, the regions of a layer with shared weights and distinct thresholds.

    This is Proposition 6.4, and the number of nested chains in Lemma 6.2.
    """
    d, m = _layer(inputs, width)
    return int(mpz(m + 1) ** d - mpz(m) ** d)


def relu_count(inputs: int, width: int) -> int:
    """`Σ_{j ≤ d} C(m, j)`, the most regions of one ReLU layer (section 6.4)."""
    d, m = _layer(inputs, width)
    return _binomial_sum(m, d)


def deep_bound(architecture: Sequence[int]) -> int:
    """The upper bound of Theorem 7.1: Proposition 6.2 multiplied over the layers."""
    return over_layers(arrangement_bound, architecture)


def folding_bound(architecture: Sequence[int], pairs: int = 1) -> int:
    """The lower bound of Theorem 7.2, or of that many folds side by side.

    The architecture needs an even number of layers, and at least `2·pairs` inputs and neurons in each.
    """
    sizes, pairs = checked_architecture(architecture), whole("pairs", pairs)
    if len(sizes) % 2 == 0 or min(sizes) < 2 * pairs:
        raise ValueError(f"folds need an even number of layers and every size at least {2 * pairs}")
    return math.prod(width // pairs - 1 for width in sizes[1::2]) ** pairs


def shared_deep_bound(architecture: Sequence[int]) -> int:
    """The upper bound of Theorem 7.3, for weights shared within each layer and no delays."""
    d, *widths = checked_architecture(architecture)
    return int(shared_count(d, widths[0]) * math.prod(comb(a + b - 1, b) for a, b in pairwise(widths)))


def shared_two_input_bound(widths: Sequence[int]) -> int:
    """An upper bound for two inputs, shared weights and no delays, which is linear in the depth."""
    _, *sizes = checked_architecture((2, *widths))
    return 1 + 2 * (sizes[0] + sum((a - 1) * b for a, b in pairwise(sizes)))


def nested_bound(inputs: int, width: int) -> int:
    """The number of `m`-tuples of nonempty sets of which any two are nested.

    That number bounds the regions of a layer without delays, whatever its weights. The smaller of
    `inputs` and `width` may be up to 1,024.
    """
    d, m = _layer(inputs, width)
    whole("the smaller of inputs and width", min(d, m), most=MAX_NESTED_SIDE)
    # A poly-Bernoulli number, which is the same for (d, m) and (m + 1, d − 1).
    if d > m + 1:
        d, m = m + 1, d - 1
    return int(sum((-1) ** (d - k) * onto * mpz(k) ** m for k, onto in enumerate(_surjections(d))))


def sublayer_bound(inputs: int, width: int) -> int:
    """An upper bound for a layer without delays, from its sub-layers of at most `d − 1` neurons.

    For four inputs it is `1 + 14m + 52·C(m, 2) + 58·C(m, 3)`. There may be up to 64 inputs.

    >>> sublayer_bound(4, 5)
    1171
    """
    d, m = _layer(inputs, width)
    whole("inputs", d, most=MAX_SUBLAYER_INPUTS)
    return sum(math.comb(m, size) * _most_added(d, size) for size in range(min(d - 1, m) + 1))


def four_input_bound(width: int) -> int:
    """`1 + 14m + 52·C(m, 2) + 50·C(m, 3)`, the regions of `four_input_network`, and so a lower bound."""
    short = _MOST_TRIPLE_POINTS - _NEARLY_EQUAL_TRIPLE_POINTS
    return sublayer_bound(4, width) - short * math.comb(width, 3)


@cache
def _most_added(inputs: int, size: int) -> int:
    """A bound on the regions that `size` neurons add together, beyond those that fewer of them add."""
    if size <= 1:
        return naive_bound(inputs) - 1 if size else 1
    if size == 2:
        return _two_neuron_maximum(inputs) - 2 * naive_bound(inputs) + 1
    return _MOST_TRIPLE_POINTS if inputs == 4 else nested_bound(inputs, size)


def exact_maximum(inputs: int, width: int) -> int | None:
    """The most regions of one layer without delays, where it is proved: `d ≤ 3`, `m ≤ 2` or `(4, 3)`."""
    d, m = _layer(inputs, width)
    if d <= 2 or m == 1:
        return shared_count(d, m)
    if d == 3:
        return 4 * m * m + 2 * m + 1
    if (d, m) == (4, 3):
        return sublayer_bound(d, m)
    return _two_neuron_maximum(d) if m == 2 else None


def _two_neuron_maximum(d: int) -> int:
    p, q = d // 2, d - d // 2
    missing = (mpz(3) ** q - 1) * 2**p + (mpz(3) ** p - 1) * 2**q
    return int(naive_bound(d) + 2 * (mpz(3) ** d - (1 << d)) - missing)


def over_layers(bound: Callable[[int, int], int], architecture: Sequence[int]) -> int:
    """The product of a bound for one layer over all layers."""
    return int(math.prod(mpz(bound(a, b)) for a, b in pairwise(checked_architecture(architecture))))


@lru_cache(maxsize=4)
def _surjections(items: int) -> list[mpz]:
    """The number of maps from `items` things onto `k` things, for each `k` from 0."""
    row = [mpz(1)]
    for _ in range(items):
        row = [k * (fewer + same) for k, (fewer, same) in enumerate(pairwise([mpz(0), *row, mpz(0)]))]
    return row


@lru_cache(maxsize=4)
def _binomial_sum(n: int, top: int) -> int:
    """`Σ_{k ≤ top} C(n, k)`, by binary splitting: term by term would take time cubic in `top`."""

    def split(first: int, last: int) -> tuple[mpz, mpz, mpz]:
        if first == last:
            factor = mpz(n - first + 1)
            return factor, mpz(first), factor
        middle = (first + last) // 2
        (p, q, total), (later_p, later_q, later_total) = split(first, middle), split(middle + 1, last)
        return p * later_p, q * later_q, total * later_q + p * later_total

    if top >= n:
        return 1 << n
    if top == 0:
        return 1
    _, denominator, numerator = split(1, top)
    return int(1 + numerator // denominator)
