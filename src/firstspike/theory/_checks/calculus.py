"""The results of docs/polytope-calculus.md, and each step of the proof for four inputs."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, permutations, product

import numpy as np
from numpy.random import Generator
from scipy.spatial import ConvexHull

from firstspike import regions, theory
from firstspike._graph.ops import Spike
from firstspike._support.arrays import Floats
from firstspike.network import SpikeLayer, describe
from firstspike.theory._checks.claim import Measurement, all_hold, claim, claims_among, count

_ROUNDING = 1e-9


@claim("Minkowski sum", "upper vertices that are exactly Qhull's, among all sums for 3 and 4 inputs")
def _vertices(rng: Generator) -> Measurement:
    agreed = total = 0
    for inputs, width in (3, 3), (4, 2):
        ratios = rng.lognormal(sigma=0.5, size=(width, inputs))
        summands = [theory.lifted_polytope(row).vertices for row in ratios]
        points = np.array([sum(choice) for choice in product(*summands)])
        hull = ConvexHull(points[:, 1:])
        upper = points[np.unique(hull.simplices[hull.equations[:, -2] > _ROUNDING])]
        found = theory.minkowski_sum(ratios).vertices
        same = int((np.abs(upper[:, None] - found).max(axis=2) < _ROUNDING).any(axis=1).sum())
        agreed, total = agreed + same, total + len(upper) + len(found) - same
    return agreed, "=", total


@claim("Minkowski sum", "layers whose upper vertices are the enumerator's patterns, degenerate ones too")
def _regions(rng: Generator) -> Measurement:
    outcomes = []
    for inputs, width in (1, 2), (2, 5), (3, 4), (4, 2):
        shape = width, inputs
        scaled = rng.lognormal(size=(width, 1)) * rng.lognormal(size=inputs)
        for weight, threshold in (
            (rng.lognormal(size=shape), np.ones(width)),
            (rng.integers(0, 3, shape), rng.integers(1, 3, width)),
            (scaled, scaled[:, 0] * rng.integers(1, 3, width)),
        ):
            layer = SpikeLayer.from_values(weight.astype(float), threshold.astype(float))
            patterns = [list(one) for (one,) in regions.space(layer, exact=True).patterns]
            outcomes.append(theory.minkowski_sum(weight, threshold, exact=True).patterns.tolist() == patterns)
    return all_hold(outcomes)


def _added(ratios: Floats) -> dict[tuple[int, ...], int]:
    """For each set `J` of neurons, `c_J`: the regions of its sub-layer, less all that smaller sets add."""
    added: dict[tuple[int, ...], int] = {(): 1}
    for size in range(1, len(ratios) + 1):
        for chosen in combinations(range(len(ratios)), size):
            earlier = sum(value for part, value in added.items() if set(part) < set(chosen))
            added[chosen] = theory.minkowski_count(ratios[list(chosen)]) - earlier
    return added


@claim("Sub-layers", "sets of neurons that add no regions if there are d or more, and else some")
def _sublayers(rng: Generator) -> Measurement:
    return all_hold(
        [
            value == 0 if len(chosen) >= inputs else value > 0
            for inputs, width in ((2, 3), (3, 4), (4, 4))
            for chosen, value in _added(rng.lognormal(size=(width, inputs))).items()
        ]
    )


@claim("Sub-layers", "random layers within the bound")
def _sublayer_bound(rng: Generator) -> Measurement:
    return all_hold(
        [
            theory.minkowski_count(rng.lognormal(size=(m, d))) <= theory.sublayer_bound(d, m)
            for d, m in ((2, 9), (3, 6), (4, 5), (5, 2), (5, 3))
        ]
    )


@dataclass(frozen=True)
class Triple:
    """Three neurons with four inputs, `ratios [3, 4]`, in the terms of the proof."""

    ratios: Floats

    def f(self, i: int, *summed: int) -> float:
        r, s, u = np.argsort(-self.ratios[:, i])
        own, v = self.ratios[:, i], self.ratios[:, summed].sum(axis=1)
        return float((own[r] - own[s]) * v[u] - (own[r] - own[u]) * v[s])

    def overtakes(self, i: int, *others: int) -> int:
        """The proof's indicator `σ_ij` if one other input is given, and its `g_i` if two are."""
        return int(self.f(i, i, *others) > 0)

    def swaps(self, i: int, j: int) -> int:
        return sum(int((a[i] > b[i]) != (a[j] > b[j])) for a, b in combinations(self.ratios, 2))

    def epsilon(self, i: int, j: int) -> int:
        r, s, u = self.ratios[np.argsort(-self.ratios[:, i])][:, [i, j]]
        return -1 if u[1] > s[1] and r @ np.linalg.solve([s, u], [1, 1]) > 1 else 1

    def h(self, i: int) -> int:
        others = set(range(4)) - {i}
        return sum(
            (self.overtakes(i, j) ^ self.overtakes(i, j, k)) + self.epsilon(i, j) * self.overtakes(i, j, k)
            for j, k in permutations(others, 2)
        )

    def on_envelope(self, i: int, j: int, k: int) -> int:
        """What the proof's table gives for the kinds (0, 2, 1) and (0, 1, 2), where `k` arrives third."""
        g_i, g_j = self.overtakes(i, j, k), self.overtakes(j, i, k)
        if not self.swaps(i, j):
            return g_i ^ g_j
        return self.swaps(i, j) + self.epsilon(i, j) * g_i + self.epsilon(j, i) * g_j

    @cached_property
    def points(self) -> Counter[tuple[tuple[int, ...], tuple[int, ...]]]:
        """The triple points by order of arrival and kind, from solving every system of three ties."""
        orders, ties = list(permutations(range(4))), list(product((1, 2, 3), repeat=3))
        ties = [one for one in ties if all(sum(tie <= k for tie in one) <= k for k in (1, 2))]
        # A neuron's potential at an arrival is its slope in each earlier gap, times that gap.
        slopes = self.ratios[:, orders].cumsum(axis=2)[..., :3].transpose(1, 0, 2)
        systems = slopes[:, None] * (np.arange(3) < np.array(ties)[..., None])
        gaps = np.linalg.solve(systems, np.ones(3))
        return Counter(
            (orders[a], tuple(ties[b].count(k) for k in (1, 2, 3)))
            for a, b in np.argwhere((gaps > 0).all(axis=2))
        )

    def of_kind(self, *kind: int, start: tuple[int, ...] = ()) -> int:
        return sum(
            n for (order, own), n in self.points.items() if (own, order[: len(start)]) == (kind, start)
        )


def random_triples(rng: Generator, number: int) -> Iterator[Triple]:
    """The maximal example, and then inputs of very different scales and spreads, to meet every case."""
    [example] = describe(theory.four_input_example()).layers
    assert isinstance(example, Spike)
    yield Triple(example.weight)
    for _ in range(number - 1):
        yield Triple(rng.lognormal(rng.normal(size=4), 10 ** rng.uniform(-1, 0.3, 4), (3, 4)))


@claim("Four inputs, step 1", "triples of neurons that add one region for each triple point")
def _triple_points(rng: Generator) -> Measurement:
    return all_hold([_added(one.ratios)[0, 1, 2] == one.points.total() for one in random_triples(rng, 5)])


@claim("Four inputs, step 2", "triples with 24 points of kind (1, 1, 1), and 0 or 2 of kind (0, 0, 3)")
def _fixed_kinds(rng: Generator) -> Measurement:
    return all_hold(
        [one.of_kind(1, 1, 1) == 24 and one.of_kind(0, 0, 3) in (0, 2) for one in random_triples(rng, 40)]
    )


@claim("Four inputs, step 3", "orders of arrival with σ ⊕ g points of kind (1, 0, 2)")
def _overtaking(rng: Generator) -> Measurement:
    return all_hold(
        [
            one.of_kind(1, 0, 2, start=(i, j, k)) == one.overtakes(i, j) ^ one.overtakes(i, j, k)
            for one in random_triples(rng, 40)
            for i, j, k in permutations(range(4), 3)
        ]
    )


@claim("Four inputs, step 4", "pairs of first inputs whose points on the envelope are as in the table")
def _envelope(rng: Generator) -> Measurement:
    return all_hold(
        [
            one.on_envelope(i, j, k)
            == sum(one.of_kind(0, n, 3 - n, start=start) for n in (1, 2) for start in ((i, j, k), (j, i, k)))
            for one in random_triples(rng, 40)
            for i, j, k in permutations(range(4), 3)
            if i < j
        ]
    )


@claim("Four inputs, step 5", "inputs i with h_i ≤ 2, and with ε = −1 wherever f_i(v_j) > 0")
def _each_input(rng: Generator) -> Measurement:
    return all_hold(
        [
            one.h(i) <= 2 and all(one.epsilon(i, j) == -1 for j in range(4) if one.f(i, j) > 0)
            for one in random_triples(rng, 40)
            for i in range(4)
        ]
    )


@claim("Four inputs, step 6", "triples with at most 26 + 2·ΣX + Σh points, and ΣX ≤ 12")
def _total(rng: Generator) -> Measurement:
    outcomes = []
    for one in random_triples(rng, 40):
        swaps = sum(one.swaps(i, j) for i, j in combinations(range(4), 2))
        outcomes.append(swaps <= 12 and one.points.total() <= 26 + 2 * swaps + sum(map(one.h, range(4))))
    return all_hold(outcomes)


@claim("Four inputs", "regions of the example with 3 neurons, against the upper bound")
def _maximum(rng: Generator) -> Measurement:
    return count(theory.four_input_example()), "=", theory.sublayer_bound(4, 3)


@claim("Four inputs", "regions of 4 neurons with nearly equal weights, against the lower bound")
def _lower_bound(rng: Generator) -> Measurement:
    return count(theory.four_input_network(4)), "=", theory.four_input_bound(4)


CLAIMS = claims_among(globals())
