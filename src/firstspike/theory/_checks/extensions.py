"""The results of docs/open-questions.md, and the counter-examples to statements of the paper."""

import math
from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
from numpy.random import Generator

from firstspike import regions, theory
from firstspike._graph.ops import Spike
from firstspike.network import Description, Network, SpikeLayer, build, describe
from firstspike.theory._checks.claim import (
    Measurement,
    all_hold,
    claim,
    claims_among,
    count,
    heard,
    layer_of,
    output_gaps,
)
from firstspike.theory._checks.networks import Architecture, random_networks, within_bound


@claim("Parallel folds", "patterns within pairs, widths 4, 4 and two pairs, every weight above zero")
def _parallel_folds(rng: Generator) -> Measurement:
    network = theory.parallel_folding_network([4, 4], 2)
    positive = all(isinstance(layer, SpikeLayer) and bool((layer.weight > 0).all()) for layer in network)
    # In the layers of 8, neurons 0 to 3 belong to inputs 0 and 1.
    own = {
        tuple(2 * (r // 4) + 1 in sets[start + r] for start in (0, 12) for r in range(8))
        for sets in heard(network, theory.folding_inputs([4, 4], 2))
    }
    return len(own) if positive else 0, "≥", theory.folding_bound((4, 8, 4, 8, 4), pairs=2)


@claim("Two inputs", "regions of 7 neurons, against the upper bound")
def _two_inputs(rng: Generator) -> Measurement:
    return count(theory.shared_network([1, 2], range(1, 8))), "=", theory.arrangement_bound(2, 7)


@claim("Three inputs", "regions of 5 neurons, against the maximum")
def _three_inputs(rng: Generator) -> Measurement:
    return count(theory.three_input_network(5)), "=", theory.best_bound((3, 5), "upper")


@claim("Two neurons", "regions of 4 inputs, against the maximum")
def _two_neurons(rng: Generator) -> Measurement:
    stronger = rng.permutation([1, 1, -1, -1]) * rng.uniform(0.1, 1, 4)
    return count(layer_of(np.exp([stronger, -stronger]))), "=", theory.best_bound((4, 2), "upper")


@claim("Nested sets", "inputs at which any two causal sets of a random layer are nested")
def _nested(rng: Generator) -> Measurement:
    patterns = heard(layer_of(rng.lognormal(size=(6, 5))), rng.normal(size=(300, 5)) / 2)
    chains = (sorted(map(set, sets), key=len) for sets in patterns)
    return all_hold([all(a <= b for a, b in pairwise(chain)) for chain in chains])


@claim("Nested sets", "random networks within the tightest bound")
def _tightest(rng: Generator) -> Measurement:
    architectures = [(3, 2), (3, 4), (4, 2), (4, 3), (3, 2, 2)] * 2
    return within_bound(rng, architectures, lambda sizes: theory.best_bound(sizes, "upper"))


@claim("Monotone gaps", "random two-input networks with shared weights within the linear bound")
def _linear_in_depth(rng: Generator) -> Measurement:
    architectures = [(2, 2, 2), (2, 4, 3, 3), (2, 3, 2, 3, 2)] * 4
    return within_bound(
        rng, architectures, lambda sizes: theory.shared_two_input_bound(sizes[1:]), shared=True
    )


@claim("Section 9", "regions of 3 inputs and 3 neurons with shared weights and a shared delay")
def _shared_delay(rng: Generator) -> Measurement:
    weight, delay = np.tile(rng.lognormal(size=(2, 1, 3)), (3, 1))
    layer = Spike(weight, np.array([1.0, 2.0, 3.0]), delay)
    return count(build(Description(3, (layer,)))), "=", theory.shared_count(3, 3)


def _count_with_shared_delays(rng: Generator, network: Network) -> int:
    # The delays are as large as the gaps between a layer's arrivals, so that they change their order.
    ramp, layers = describe(network), []
    for depth, layer in enumerate(ramp.layers):
        assert isinstance(layer, Spike)
        delay = rng.exponential(2.0**-depth, layer.weight.shape[1])
        layers.append(replace(layer, delay=np.tile(delay, (len(layer.weight), 1))))
    return count(build(replace(ramp, layers=tuple(layers))))


@claim("Shared delays", "deep networks within the product of the layers' counts, the counter-example too")
def _shared_delay_product(rng: Generator) -> Measurement:
    def bound(sizes: Architecture) -> int:
        return min(one.value for one in theory.bounds(sizes) if one.family == "shared weights and delays")

    networks = random_networks(rng, [(2, 2, 1), (2, 3, 3), (3, 2, 2), (2, 2, 2, 2)] * 2, shared=True)
    outcomes = [_count_with_shared_delays(rng, network) <= bound(sizes) for sizes, network in networks]
    return all_hold([*outcomes, count(theory.shared_delay_counterexample()) <= bound((4, 2, 1))])


@claim("(4, 2, 1) is the smallest", "smaller random networks with shared delays within their maxima")
def _smaller_with_delays(rng: Generator) -> Measurement:
    most: dict[Architecture, int] = {(2, 2, 1): 9, (2, 2, 3): 17, (2, 3, 1): 19, (3, 2, 1): 37}
    networks = random_networks(rng, [*most] * 3, shared=True)
    return all_hold(
        [
            _count_with_shared_delays(rng, network) <= most[sizes] <= theory.shared_deep_bound(sizes)
            for sizes, network in networks
        ]
    )


# Each law of the mean is the expectation of an identity, which every sample must meet exactly.
@claim("Expected counts", "random lines on which a layer's breakpoints are the sum of its neurons'")
def _mean_on_a_line(rng: Generator) -> Measurement:
    outcomes = []
    for inputs, width in [(2, 6), (4, 3), (8, 5)] * 2:
        ratios, (start, end) = rng.lognormal(size=(width, inputs)), rng.normal(size=(2, inputs))
        whole, *single = (
            regions.line(layer_of(rows), start, end, exact=True).count - 1
            for rows in (ratios, *ratios[:, None])
        )
        outcomes += [whole == sum(single)] if any(single) else []
    return all_hold(outcomes)


@claim("Expected counts", "random layers with 2m + 1 regions, or for 3 inputs 6 or 8 crossings a pair")
def _mean_in_space(rng: Generator) -> Measurement:
    outcomes = []
    for width in (2, 3, 4, 6):
        ratios = rng.lognormal(size=(width, 3))
        undominated = sum((a > b).any() and (a < b).any() for a, b in combinations(ratios, 2))
        outcomes.append(count(layer_of(ratios)) == 1 + 6 * width + 6 * math.comb(width, 2) + 2 * undominated)
        outcomes.append(count(layer_of(ratios[:, :2])) == 2 * width + 1)
    return all_hold(outcomes)


@claim("Section 9", "regions of 3 inputs and 2 neurons with shared weights and delays per neuron")
def _neuron_delays(rng: Generator) -> Measurement:
    return count(theory.neuron_delay_example()), ">", theory.shared_count(3, 2)


@claim("Section 9 is false in depth", "regions of (4, 2, 1) with shared delays, against Theorem 7.3")
def _shared_delay_in_depth(rng: Generator) -> Measurement:
    return count(theory.shared_delay_counterexample()), ">", theory.shared_deep_bound((4, 2, 1))


@claim("Theorem 7.1 misprints κ", "regions of (2, 1), against the bound with κ as printed")
def _kappa(rng: Generator) -> Measurement:
    inputs, width = 2, 1
    printed = inputs * (2 ** (width - 1) - 1)
    return count(layer_of([[1, 1]])), ">", sum(math.comb(width * printed, k) for k in range(inputs))


@claim("Proposition 6.4 needs w > 0", "its count, against that of the weights (1, 0)")
def _zero_weight(rng: Generator) -> Measurement:
    return theory.shared_count(2, 1), ">", count(layer_of([[1, 0]]))


@claim("Example 6.1 misplaces ties", "ends of the middle interval at which one input alone is causal")
def _ties(rng: Generator) -> Measurement:
    sets = heard(theory.shared_network([1, 1], [1]), [[0, 1], [1, 0]])
    return all_hold([len(one) == 1 for (one,) in sets])


@claim("Lemma C.1 needs x > 0", "directions in which the output gap of a shared (2, 2, 2) network moves")
def _both_orders(rng: Generator) -> Measurement:
    layer = theory.shared_network([1, 1], [0.25, 2])
    return len(set(np.sign(np.diff(output_gaps(Network(*layer, *layer), [-2, 0, 2]))))), ">", 1


CLAIMS = claims_among(globals())
