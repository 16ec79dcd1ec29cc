"""Whether a sum of vertices is an upper vertex of the Minkowski sum: a linear program in integers.

A sum is an upper vertex if some direction `(t, 1)` exposes every summand. Each neuron adds constraints,
called *demands*: its potential, as a share of its threshold, must be below `1 − margin` at the arrivals
of its causal set and above `1 + margin` at the others. The dual simplex method finds the greatest margin,
and goes on from that optimum when demands are added.
"""

from collections import defaultdict
from collections.abc import Sequence
from fractions import Fraction
from operator import mul
from typing import NamedTuple

Vector = Sequence[int]
"""Homogeneous coordinates: the times, the margin, and a common denominator that is zero for a direction."""

# The enumerator moves parameters by 2⁻⁴⁸ in random directions. Half of that in the worst one agrees best.
_ROUNDING_BITS = 49


class Demand(NamedTuple):
    """The constraint `row · point ≤ 0`, which says that one neuron hears, or misses, one input."""

    neuron: int
    arrival: int
    row: Vector


class Optimum(NamedTuple):
    """The point of greatest margin. Along `edges[k]`, every demand but `tight[k]` holds with equality."""

    point: Vector
    edges: Sequence[Vector]
    tight: Sequence[Demand | None]
    """The demands that hold with equality. None stands for a free time, or for the cap on the margin."""


def demands(neuron: int, weight: Sequence[int], threshold: int, members: int) -> list[Demand]:
    """The demands under which the inputs in the bit set `members` are the causal set (equation 8)."""
    heard = [w if members >> i & 1 else 0 for i, w in enumerate(weight)]
    found = []
    for arrival, w in enumerate(weight):
        if w:
            sign = 1 if heard[arrival] else -1
            row = [-sign * one for one in heard]
            row[arrival] += sign * sum(heard)
            found.append(Demand(neuron, arrival, (*row, threshold, -sign * threshold)))
    return found


def unconstrained(inputs: int) -> Optimum:
    """The optimum without demands: all times 0 and the margin at its cap of 1. Time 0 never moves."""
    edges = [[int(k == i) for k in range(inputs + 2)] for i in range(1, inputs)]
    return Optimum([0] * inputs + [1, 1], [*edges, [0] * inputs + [-1, 0]], [None] * inputs)


def tighten(start: Optimum, asked: Sequence[Demand]) -> Optimum | None:
    """The optimum for the demands `asked`, from one for some of them. None if no margin above 0 is left."""
    point, edges, tight = start
    while True:
        # Taking the first violated demand, and the first of equal edges, is Bland's rule: no cycles.
        for demand in asked:
            if (excess := sum(map(mul, demand.row, point))) > 0:
                break
        else:
            return Optimum(point, edges, tight)
        rates = [sum(map(mul, demand.row, edge)) for edge in edges]
        k = _cheapest_edge(edges, rates, tight, asked)
        step, rate, previous = edges[k], -rates[k], point[-1]
        if rate < 0:
            step, rate = [-x for x in step], -rate
        if point[-2] * rate + step[-2] * excess <= 0:
            return None
        # Every entry is a minor of the rows, so these divisions leave no remainder.
        point = [(x * rate + y * excess) // previous for x, y in zip(point, step, strict=True)]
        edges = [
            step if i == k else [(x * rate + y * own) // previous for x, y in zip(edge, step, strict=True)]
            for i, (edge, own) in enumerate(zip(edges, rates, strict=True))
        ]
        tight = [*tight[:k], demand, *tight[k + 1 :]]


def _cheapest_edge(
    edges: Sequence[Vector], rates: Sequence[int], tight: Sequence[Demand | None], asked: Sequence[Demand]
) -> int:
    """The edge that meets a demand at the least loss of margin. A lower margin meets any, so there is one."""
    best = -1
    for k, rate in enumerate(rates):
        if rate and tight[k] is None and not edges[k][-2]:
            return k
        if rate < 0:
            gain = 1 if best < 0 else edges[best][-2] * rate - edges[k][-2] * rates[best]
            if gain > 0 or (gain == 0 and _place(tight[k], asked) < _place(tight[best], asked)):
                best = k
    return best


def _place(demand: Demand | None, asked: Sequence[Demand]) -> int:
    return -1 if demand is None else asked.index(demand)


def within_rounding(optimum: Optimum) -> bool:
    """Whether changing each weight and threshold by 2⁻⁴⁹ of itself could take the margin to zero."""
    *times, margin, denominator = optimum.point
    # The sensitivities below add up to about 2 at most.
    if margin << (_ROUNDING_BITS - 2) > denominator:
        return False
    sensitivity = defaultdict[tuple[int, int], Fraction](Fraction)
    for demand, edge in zip(optimum.tight, optimum.edges, strict=True):
        if demand is not None:
            price = Fraction(edge[-2], sum(map(mul, demand.row, edge)))
            for i, time in enumerate(times):
                sensitivity[demand.neuron, i] += price * demand.row[i] * (time - times[demand.arrival])
            sensitivity[demand.neuron, -1] += price * demand.row[-1] * denominator
    return margin << _ROUNDING_BITS <= sum(map(abs, sensitivity.values()))
