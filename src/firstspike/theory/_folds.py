"""The fold of Lemma 7.1, its stack in Theorem 7.2, and stacks side by side.

The mechanism is the paper's. The constants are chosen so that a fold shrinks its interval about as
little as positive weights allow, and so that every parameter is a short binary fraction. The stored
floats therefore fold exactly.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product

import numpy as np
from scipy.linalg import block_diag

from firstspike._graph.ops import Spike
from firstspike._support.arrays import Floats
from firstspike.network import Description, Network, build
from firstspike.theory._arguments import floats, whole, wholes

MAX_WIDTH = 100_000
MAX_PARALLEL_SYNAPSES = 10**7
MAX_FOLDED_INPUTS = 10**6

_BENDING_WEIGHTS = (1, 15)
_SLOPE = Fraction(_BENDING_WEIGHTS[1], sum(_BENDING_WEIGHTS))
_CONTRAST = 16
# Relative to times near 1. Floating-point geometry merges boundaries some hundred times closer.
_NARROWEST = 2.0**-38
# Far enough above underflow to leave room for the cross weights.
_NARROWEST_EXACT = 2.0**-900


@dataclass(frozen=True, eq=False)
class Fold:
    """Two layers, 2 → m → 2, that act on the gap `x = t[1] − t[0]`.

    Between any two neighbouring `breakpoints`, the output gap runs once over the whole of `image`.
    """

    layers: tuple[Spike, Spike]
    breakpoints: tuple[Fraction, ...]
    image: tuple[Fraction, Fraction]

    def __repr__(self) -> str:
        span = f"({float(self.breakpoints[0]):.6g}, {float(self.breakpoints[-1]):.6g})"
        image = f"({float(self.image[0]):.6g}, {float(self.image[1]):.6g})"
        return f"Fold({len(self.breakpoints) - 1} pieces of {span} onto {image})"

    @property
    def network(self) -> Network:
        return build(Description(2, self.layers))

    @property
    def spacing(self) -> Fraction:
        return self.breakpoints[1] - self.breakpoints[0]

    def preimages(self, gap: Fraction) -> list[Fraction]:
        """The input gap in each piece that gives this output gap."""
        along = (gap - self.image[0]) / (self.image[1] - self.image[0])
        return [
            start + self.spacing * (1 - along if piece % 2 else along)
            for piece, start in enumerate(self.breakpoints[:-1])
        ]


def fold(width: int, interval: Sequence[float] = (0, 1)) -> Fold:
    """The block of Lemma 7.1, which folds `width − 1` pieces of an interval of positive gaps onto one."""
    width = whole("width", width, 2, MAX_WIDTH)
    ends = floats("interval", interval)
    if (
        ends.shape != (2,)
        or not 0 <= ends[0] < ends[1]
        or not _NARROWEST_EXACT < ends[1] < 1 / _NARROWEST_EXACT
    ):
        raise ValueError(f"interval must be (a, b) with 0 ≤ a < b and b within 1e±270, not {ends.tolist()}")
    block = _fold(width, Fraction(ends[0]), Fraction(ends[1]))
    if block.image[1] - block.image[0] < _NARROWEST * ends[1]:
        raise ValueError(f"the interval {ends.tolist()} is too narrow for float64 to hold a fold of {width}")
    return block


def folding_network(widths: Sequence[int], exact: bool = False) -> Network:
    """The network `2 → m_1 → 2 → … → m_L → 2` of Theorem 7.2.

    The network has at least `Π (m_l − 1)` regions on the line from `(0, 0)` to `(0, 1)`. Each fold shrinks
    the gap by a little over `(m − 1)²`, and a stack that float64 arithmetic cannot resolve is
    refused. With `exact=True` it is built anyway, to be counted with `exact=True`.
    """
    return parallel_folding_network(widths, 1, exact)


def parallel_folding_network(widths: Sequence[int], pairs: int, exact: bool = False) -> Network:
    """One `folding_network(widths)` for each of the input pairs (0, 1), (2, 3), …, with no zero weight.

    The network has at least `Π (m_l − 1)^pairs` regions in the unit cube. The weights between pairs are so
    small that they move none of `folding_inputs` across a boundary of its own pair.
    """
    pairs = whole("pairs", pairs)
    stack = _stack(widths, exact)
    layers = [layer for block in stack for layer in block.layers]
    whole(
        "the number of synapses",
        pairs**2 * sum(one.weight.size for one in layers),
        most=MAX_PARALLEL_SYNAPSES,
    )
    cross = _cross_weight(stack, pairs)
    joined = []
    for layer in layers:
        weight = block_diag(*[layer.weight] * pairs)
        joined.append(Spike(np.where(weight > 0, weight, cross), np.tile(layer.threshold, pairs)))
    return build(Description(2 * pairs, tuple(joined)))


def folding_inputs(widths: Sequence[int], pairs: int = 1) -> Floats:
    """One input `[2·pairs]` in each region that the folds promise, up to a million of them."""
    pairs = whole("pairs", pairs, most=math.isqrt(MAX_PARALLEL_SYNAPSES))
    *earlier, last = stack = _stack(widths, exact=False)
    if math.prod(len(block.breakpoints) - 1 for block in stack) ** pairs > MAX_FOLDED_INPUTS:
        raise ValueError(f"these folds have more regions than the limit of {MAX_FOLDED_INPUTS:,} inputs")
    gaps = last.preimages(sum(last.image, Fraction()) / 2)
    for block in reversed(earlier):
        gaps = [source for gap in gaps for source in block.preimages(gap)]
    choices = np.array(list(product(sorted(map(float, gaps)), repeat=pairs)))
    inputs = np.zeros((len(choices), 2 * pairs))
    inputs[:, 1::2] = choices
    return inputs


def _stack(widths: Sequence[int], exact: bool) -> list[Fold]:
    stack: list[Fold] = []
    interval = (Fraction(0), Fraction(1))
    for width in wholes("widths", widths, 2, MAX_WIDTH):
        block = _fold(width, *interval)
        if block.spacing < (_NARROWEST_EXACT if exact else _NARROWEST):
            advice = "" if exact else "; use fewer or narrower folds, or build and count with exact=True"
            raise ValueError(f"float64 can hold only the first {len(stack)} of these folds{advice}")
        stack.append(block)
        interval = block.image
    return stack


def _fold(width: int, low: Fraction, high: Fraction) -> Fold:
    pieces = width - 1
    # Leaves about an eighth of a piece free at each end.
    room = (high - low) / (pieces + Fraction(1, 4))
    grid = _power_of_two(room / 32)
    spacing = room // grid * grid
    first = (low + high - pieces * spacing) / 2 // grid * grid
    breakpoints = tuple(first + k * spacing for k in range(width))
    bending = Spike(
        np.tile(np.array(_BENDING_WEIGHTS, dtype=float), (width, 1)),
        np.array([float(_BENDING_WEIGHTS[0] * point) for point in breakpoints]),
    )

    # Equation 53: the two outputs' weights differ by a multiple of −1, 2, −2, …, ±1.
    difference = 2 * _CONTRAST * (-1.0) ** np.arange(1, width + 1)
    difference[[0, -1]] /= 2
    weight = 1 + np.maximum([-difference, difference], 0)
    total = int(weight[0].sum())
    # The first layer's spikes span at most `pieces · spacing`, so both outputs hear all of them.
    summing = Spike(weight, np.array([float(total * pieces * spacing), float(total * width * spacing)]))

    rise = spacing * _CONTRAST / total
    bottom = spacing + (1 - _SLOPE) * rise * (pieces % 2)
    return Fold((bending, summing), breakpoints, (bottom, bottom + _SLOPE * rise))


def _cross_weight(stack: list[Fold], pairs: int) -> float:
    """A weight small enough for the argument in docs/open-questions.md."""
    margin = (1 - _SLOPE) * stack[-1].spacing / 2
    latest = 1 + sum(block.breakpoints[-1] + len(block.breakpoints) * block.spacing for block in stack)
    synapses = pairs * sum(2 + len(block.breakpoints) for block in stack)
    return float(_power_of_two(margin / (2 * latest * synapses)))


def _power_of_two(value: Fraction) -> Fraction:
    """The greatest power of two that is not above the value."""
    power = Fraction(2) ** (value.numerator.bit_length() - value.denominator.bit_length())
    return power if power <= value else power / 2
