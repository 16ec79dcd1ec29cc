"""Sections 5 to 7 and appendices B and C, against the simulated network and the enumerator."""

from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from firstspike import regions, theory
from firstspike._graph.ops import Affine, Relu
from firstspike.network import Description, Network, build
from firstspike.theory._checks.claim import (
    Measurement,
    all_hold,
    claim,
    claims_among,
    count,
    gaps_as_times,
    heard,
    output_gaps,
    outputs,
)

Architecture = tuple[int, ...]


def random_networks(
    rng: Generator, architectures: Sequence[Architecture], shared: bool = False
) -> Iterator[tuple[Architecture, Network]]:
    for sizes in architectures:
        yield sizes, theory.random_network(sizes, int(rng.integers(2**32)), shared)


def within_bound(
    rng: Generator,
    architectures: Sequence[Architecture],
    bound: Callable[[Architecture], int],
    shared: bool = False,
) -> Measurement:
    networks = random_networks(rng, architectures, shared)
    return all_hold([count(network) <= bound(sizes) for sizes, network in networks])


@claim("Proposition 5.1", "pairs in one region whose midpoint is in it, with the mean output")
def _convex_and_affine(rng: Generator) -> Measurement:
    [(_, network)] = random_networks(rng, [(3, 3, 3)])
    t = rng.normal(size=(1000, 3))
    patterns = heard(network, t)
    first = np.array([patterns.index(pattern) for pattern in patterns])
    middle = (t + t[first]) / 2
    same = [a == b for a, b in zip(heard(network, middle), patterns, strict=True)]
    y = outputs(network, t)
    affine = np.isclose(outputs(network, middle), (y + y[first]) / 2).all(axis=1)
    return all_hold((same & affine)[first != np.arange(len(t))])


@claim("Propositions 6.1, 6.2", "random layers within both bounds")
def _shallow_bounds(rng: Generator) -> Measurement:
    layers = random_networks(rng, [(2, 2), (2, 6), (3, 1), (3, 2), (3, 4), (4, 2)] * 3)
    return all_hold(
        [
            theory.naive_bound(d)
            <= count(layer)
            <= theory.arrangement_bound(d, m)
            <= theory.naive_bound(d, m)
            for (d, m), layer in layers
        ]
    )


@claim("Proposition 6.3", "regions in the box, 3 inputs and 6 neurons: the 10 bounded cells and 12 more")
def _general_position(rng: Generator) -> Measurement:
    box = [[-1.125, -0.875], [-1.125, -0.875], [0, 2.0**-20]]
    # Not exact: rounding alone would put lines through one point in general position.
    found = regions.space(theory.general_position_network(3, 6), box).count
    return found, "=", theory.general_position_bound(3, 6) + 2 * 6


@claim("Lemmas 6.1, 7.2", "inputs at which causal sets are nested, and prefixes in layer 2")
def _prefixes(rng: Generator) -> Measurement:
    first = theory.shared_network(rng.lognormal(size=4), [0.5, 1, 2, 4])
    second = theory.shared_network(rng.lognormal(size=4), [0.1, 0.4, 1.6])
    outcomes = []
    for sets in heard(Network(*first, *second), rng.normal(size=(500, 4))):
        nested = all(set(a) <= set(b) for layer in (sets[:4], sets[4:]) for a, b in pairwise(layer))
        outcomes.append(nested and all(one == tuple(range(len(one))) for one in sets[4:]))
    return all_hold(outcomes)


@claim("Example 6.2", "regions of 3 inputs and 2 neurons with shared weights")
def _two_shared(rng: Generator) -> Measurement:
    return count(theory.shared_network(rng.lognormal(size=3), [1, 2])), "=", theory.shared_count(3, 2)


@claim("Proposition 6.4", "regions of 3 inputs and 3 neurons with shared weights")
def _three_shared(rng: Generator) -> Measurement:
    return count(theory.shared_network(rng.lognormal(size=3), [1, 2, 3])), "=", theory.shared_count(3, 3)


@claim("Lemmas 6.2, B.1", "chains that their input realises, 4 inputs and 3 neurons")
def _chains(rng: Generator) -> Measurement:
    weight, thresholds = rng.lognormal(size=4), rng.lognormal(size=3).cumsum()
    chains = list(set(theory.nested_chains(4, 3)))
    t = np.array([theory.chain_input(weight, thresholds, chain) for chain in chains])
    realised = heard(theory.shared_network(weight, thresholds), t)
    return sum(a == b for a, b in zip(chains, realised, strict=True)), "=", theory.shared_count(4, 3)


@claim("Section 6.4", "regions of a random ReLU layer, 3 inputs and 6 units")
def _relu(rng: Generator) -> Measurement:
    layers = (Affine(rng.normal(size=(6, 3)), rng.normal(size=6)), Relu())
    return count(build(Description(3, layers))), "=", theory.relu_count(3, 6)


@claim("Theorem 7.1", "random deep networks within the bound")
def _deep_bound(rng: Generator) -> Measurement:
    return within_bound(
        rng, [(2, 2, 1), (2, 3, 3, 2), (3, 1, 3), (3, 2, 2), (3, 3, 3)] * 3, theory.deep_bound
    )


@claim("Lemma 7.1", "pieces of a fold of 5 that each map affinely onto its whole image")
def _fold(rng: Generator) -> Measurement:
    block = theory.fold(5)
    breakpoints, image = np.array(block.breakpoints, dtype=float), np.array(block.image, dtype=float)
    patterns = set()
    for piece, ends in enumerate(pairwise(breakpoints)):
        gaps = np.linspace(*ends, 9)
        inside = set(heard(block.network, gaps_as_times(gaps[1:-1])))
        sweep = np.linspace(image[0], image[1], 9)[:: -1 if piece % 2 else 1]
        if (
            len(inside) == 1
            and image[1] > image[0] > 0
            and np.allclose(output_gaps(block.network, gaps), sweep)
        ):
            patterns |= inside
    return len(patterns), "=", 4


@claim("Theorem 7.2, Example 7.1", "regions of two folds of 5")
def _two_folds(rng: Generator) -> Measurement:
    return count(theory.folding_network([5, 5])), "≥", theory.folding_bound((2, 5, 2, 5, 2))


@claim("Theorem 7.2", "promised regions reached, folds of 5, 3, 4 and 6")
def _four_folds(rng: Generator) -> Measurement:
    widths = [5, 3, 4, 6]
    reached = set(heard(theory.folding_network(widths), theory.folding_inputs(widths)))
    return len(reached), "=", theory.folding_bound((2, 5, 2, 3, 2, 4, 2, 6, 2))


@claim("Theorem 7.3", "random deep networks with shared weights within the bound")
def _shared_deep_bound(rng: Generator) -> Measurement:
    architectures = [(2, 2, 1), (2, 3, 3, 2), (3, 2, 2), (4, 2, 1)] * 3
    return within_bound(rng, architectures, theory.shared_deep_bound, shared=True)


@claim("Example C.1", "most regions among 10 random (3, 3, 3) networks with shared weights")
def _example(rng: Generator) -> Measurement:
    most = max(count(network) for _, network in random_networks(rng, [(3, 3, 3)] * 10, shared=True))
    return most, "≤", theory.shared_deep_bound((3, 3, 3))


@claim("Lemma C.1", "random shared (2, m, 2) networks whose output gap is monotone for x > 0")
def _monotone(rng: Generator) -> Measurement:
    networks = random_networks(rng, [(2, width, 2) for width in range(2, 12)] * 3, shared=True)
    gaps = np.geomspace(1e-3, 1e3, 500)
    return all_hold([np.diff(np.abs(output_gaps(network, gaps))).min() > -1e-9 for _, network in networks])


CLAIMS = claims_among(globals())
