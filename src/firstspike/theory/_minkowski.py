"""The Minkowski sum of a layer's lifted polytopes, whose upper vertices are the layer's regions.

Nothing here is shared with `regions.space`, so each can referee the other.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from firstspike._support.arrays import Floats
from firstspike._support.progress import share_done
from firstspike.theory import _normal_cone
from firstspike.theory._arguments import CausalSet, positive_layer, whole
from firstspike.theory._bounds import shared_count
from firstspike.theory._normal_cone import Demand, Optimum

MAX_INPUTS = 16
MAX_WIDTH = 10_000
MAX_SIZE = 300_000


@dataclass(frozen=True, eq=False)
class MinkowskiSum:
    """The upper `vertices`, `[regions, d + 1]`, of the sum of the neurons' lifted polytopes.

    Vertex `k` is `(−slope, −offset)` of the sum of the spike times on region `k`. A neuron without
    synapses never fires, and adds nothing.
    """

    vertices: Floats
    patterns: NDArray[np.unsignedinteger]
    """Each region's causal sets, `[regions, m]`, sorted. Bit `i` is set if that neuron hears input `i`."""
    ratios: Floats
    """Each weight over its neuron's threshold, `[m, d]`."""

    def __len__(self) -> int:
        return len(self.vertices)

    def __repr__(self) -> str:
        width, inputs = self.ratios.shape
        return f"MinkowskiSum({len(self):,} upper vertices of {width} neurons with {inputs} inputs)"

    def sets(self, vertex: int) -> tuple[CausalSet, ...]:
        """Each neuron's causal set, which names the vertex of its own polytope that it adds to this one."""
        inputs = range(self.ratios.shape[1])
        return tuple(tuple(i for i in inputs if bits >> i & 1) for bits in self.patterns[vertex].tolist())


def minkowski_count(weight: Any, threshold: Any = 1.0, exact: bool = False) -> int:
    """The regions of one layer without delays, counted as the upper vertices of its Minkowski sum.

    Up to 16 inputs and 10,000 neurons, while `(m + 1)^d − m^d` or else the number of sums of vertices
    is at most 300,000. Exact copies of a neuron count once, and unused inputs not at all.

    Args:
        weight: `[m, d]`, or `[d]` for one neuron. A zero is no synapse, and none may be negative.
        threshold: `[m]`, or one number for all.
        exact: Take the floats at face value. By default a vertex is left out if rounding of the
            parameters could have made it, as between a neuron and its copy times 0.1.

    >>> minkowski_count([[1, 1, 1], [1, 1, 1]], [1, 2])
    19
    """
    return sum(1 for _ in _Summands(*positive_layer(weight, threshold)).upper_vertices(exact))


def minkowski_sum(weight: Any, threshold: Any = 1.0, exact: bool = False) -> MinkowskiSum:
    """The vertices that `minkowski_count` counts, with the same arguments and limits."""
    weight, threshold = positive_layer(weight, threshold)
    summands = _Summands(weight, threshold)
    inputs = weight.shape[1]
    found = np.array([chosen.copy() for chosen in summands.upper_vertices(exact)])[:, summands.of_neuron]
    patterns = found[np.lexsort(found.T[::-1])]
    vertices = np.zeros((len(patterns), inputs + 1))
    with np.errstate(all="ignore"):
        ratios = weight / threshold[:, None]
        for r in np.flatnonzero(weight.any(axis=1)):
            heard = (patterns[:, r, None] >> np.arange(inputs) & 1) * ratios[r]
            vertices -= np.column_stack([heard, np.ones(len(heard))]) / heard.sum(axis=1, keepdims=True)
    if not np.isfinite(vertices).all():
        raise ValueError("weight over threshold is too large or too small for float64 to hold the vertices")
    return MinkowskiSum(vertices, patterns, ratios)


_Options = list[tuple[int, Optimum]]
"""The vertices that a summand can still add, as bit sets, each with the optimum that shows it."""


class _PartialSum(NamedTuple):
    """A node of the search: the vertices chosen so far, and the options of the other summands."""

    summand: int
    members: int
    """The vertex that `summand` has just added."""
    earlier: list[Demand]
    undecided: list[tuple[int, _Options]]
    share: float


class _Summands:
    """The distinct neurons of a layer, each as integer weights and then its threshold."""

    def __init__(self, weight: Floats, threshold: Floats) -> None:
        self.inputs = whole("the number of inputs", weight.shape[1], most=MAX_INPUTS)
        whole("the number of neurons", len(weight), most=MAX_WIDTH)
        places: dict[tuple[int, ...], int] = {}
        rows = np.column_stack([weight, threshold]).tolist()
        self.of_neuron = [places.setdefault(_coprime(row), len(places)) for row in rows]
        self.neurons = list(places)
        self.supports = [sum(1 << i for i, w in enumerate(row[:-1]) if w) for row in self.neurons]
        self.switching = [r for r, support in enumerate(self.supports) if support.bit_count() > 1]
        self._check_size()

    def _check_size(self) -> None:
        supports = [self.supports[r] for r in self.switching]
        if math.prod((1 << support.bit_count()) - 1 for support in supports) <= MAX_SIZE:
            return
        d, m = int(np.bitwise_or.reduce(supports)).bit_count(), len(supports)
        if shared_count(d, m) > MAX_SIZE:
            most = next(fewer for fewer in range(m) if shared_count(d, fewer + 1) > MAX_SIZE)
            raise ValueError(
                f"the layer has {m:,} distinct neurons, above the limit of {most:,} for {d} inputs"
            )

    def upper_vertices(self, exact: bool) -> Iterator[NDArray[np.unsignedinteger]]:
        """For each upper vertex, yield the vertex that each summand adds. The one array is reused.

        Summands are added one by one, depth first. One that has a single option left is decided without
        a branch, so in a random order the work stays in proportion to the number of vertices.
        """

        @cache
        def demands(summand: int, members: int) -> list[Demand]:
            *weight, threshold = self.neurons[summand]
            return _normal_cone.demands(summand, weight, threshold, members)

        def remaining(node: _PartialSum, asked: list[Demand], other: int, options: _Options) -> _Options:
            shared, kept = self.supports[node.summand] & self.supports[other], []
            for members, optimum in options:
                # Both neurons see one order of arrivals, so their sets are nested on the inputs they share.
                if shared & members & ~node.members and shared & node.members & ~members:
                    continue
                found = _normal_cone.tighten(optimum, asked + demands(other, members))
                if found and (exact or not _normal_cone.within_rounding(found)):
                    kept.append((members, found))
            return kept

        chosen = np.array(self.supports, np.min_scalar_type((1 << self.inputs) - 1))
        start, done = _normal_cone.unconstrained(self.inputs), 0.0
        order = np.random.default_rng(0).permutation(self.switching).tolist()
        undecided = [(r, [(members, start) for members in _subsets(self.supports[r])]) for r in order]
        if not undecided:
            yield chosen
            return
        stack = _branches([], undecided, 1.0)
        with share_done("Adding polytopes") as reach:
            while stack:
                node = stack.pop()
                chosen[node.summand] = node.members
                asked = demands(node.summand, node.members) + node.earlier if node.undecided else []
                narrowed = [(r, remaining(node, asked, r, options)) for r, options in node.undecided]
                # A summand has no option only if rounding could have made every vertex of this branch.
                alive = all(options for _, options in narrowed)
                undecided = []
                for r, options in narrowed:
                    if len(options) == 1:
                        chosen[r] = options[0][0]
                    else:
                        undecided.append((r, options))
                if alive and undecided:
                    stack += _branches(asked, undecided, node.share)
                    continue
                if alive:
                    yield chosen
                reach(done := min(done + node.share, 1.0))


def _branches(asked: list[Demand], undecided: list[tuple[int, _Options]], share: float) -> list[_PartialSum]:
    (summand, options), *others = undecided
    return [_PartialSum(summand, members, asked, others, share / len(options)) for members, _ in options]


def _subsets(support: int) -> Iterator[int]:
    members = support
    while members:
        yield members
        members = (members - 1) & support


def _coprime(values: Sequence[float]) -> tuple[int, ...]:
    """The smallest integers in the same proportion."""
    fractions = list(map(Fraction, values))
    scale = max(one.denominator for one in fractions)
    integers = [int(one * scale) for one in fractions]
    divisor = math.gcd(*integers)
    return tuple(one // divisor for one in integers)
