"""Which counts carry over to one finite time constant, against the enumerator in `z = exp(t / τ)`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from firstspike import regions, theory
from firstspike.network import Description, Network, describe
from firstspike.theory._checks.claim import Measurement, all_hold, claim, claims_among, count, layer_of
from firstspike.theory._checks.networks import Architecture, random_networks

_NEARLY_A_RAMP = 2.0**20


def _leaky(network: Network | Description, tau: float) -> Description:
    ramp = describe(network)
    return replace(ramp, layers=tuple(replace(layer, tau_mem=tau) for layer in ramp.layers))  # type: ignore[type-var]


def _space(network: Network | Description, tau: float) -> regions.Space:
    return regions.space(_leaky(network, tau), exact=True, coordinates="exponential")


def _counts(
    rng: Generator, architectures: Sequence[Architecture], shared: bool = False
) -> Iterator[tuple[Architecture, int]]:
    """Count random networks, with time constants from those that silence most neurons to slight ones."""
    for sizes, network in random_networks(rng, architectures, shared):
        yield sizes, _space(network, rng.lognormal(1)).count


def _within(
    rng: Generator,
    architectures: Sequence[Architecture],
    bound: Callable[[Architecture], int],
    shared: bool = False,
) -> Measurement:
    return all_hold([found <= bound(sizes) for sizes, found in _counts(rng, architectures, shared)])


@claim("Leak: one neuron", "neurons whose regions are the sets with τ·Σw > θ, or else silence")
def _one_neuron(rng: Generator) -> Measurement:
    weight, outcomes = rng.integers(1, 4, 4), []
    for threshold in range(1, 2 * weight.sum() + 2):
        sets = [bits for bits in range(16) if 2 * weight @ (bits >> np.arange(4) & 1) > threshold]
        found = _space(theory.shared_network(weight, [threshold]), 2).patterns
        outcomes.append(found == [((bits,),) for bits in sets or [0]])
    return all_hold(outcomes)


@claim("Leak: Proposition 4.1", "regions of 4 inputs, each of which can fire the neuron alone")
def _every_set(rng: Generator) -> Measurement:
    return _space(theory.shared_network(1 + rng.lognormal(size=4), [1]), 1).count, "=", theory.naive_bound(4)


@claim("Leak: Proposition 5.1", "random deep networks whose regions are each one convex cone")
def _cones(rng: Generator) -> Measurement:
    found = (_space(network, 4).regions for _, network in random_networks(rng, [(3, 2, 2)] * 3))
    return all_hold(
        [all(len(one.parts) == 1 and not one.parts[0].offsets.any() for one in own) for own in found]
    )


@claim("Leak: Propositions 6.1, 6.2", "random layers within both bounds, and that of nested sets")
def _shallow(rng: Generator) -> Measurement:
    layers = [(2, 6), (3, 2), (3, 4), (4, 2)] * 2
    return _within(
        rng, layers, lambda sizes: min(theory.arrangement_bound(*sizes), theory.nested_bound(*sizes))
    )


@claim("Leak: small layers", "random layers within the ramp's maximum")
def _small_layers(rng: Generator) -> Measurement:
    return _within(rng, [(2, 4), (3, 3), (3, 5), (4, 2)] * 2, lambda sizes: theory.exact_maximum(*sizes) or 0)


@claim("Leak: Proposition 6.4", "regions of 3 inputs and 3 neurons with shared weights, each above θ/τ")
def _shared(rng: Generator) -> Measurement:
    layer = theory.shared_network(3 + rng.lognormal(size=3), [1, 2, 3])
    return _space(layer, 1).count, "=", theory.shared_count(3, 3)


@claim("Leak: Lemma 6.2", "shared layers whose regions are the chains in which each set has τ·Σw > θ")
def _chains(rng: Generator) -> Measurement:
    weight, thresholds, outcomes = rng.integers(1, 4, 3), np.array([1.0, 2, 3]), []
    for tau in (0.25, 0.5, 1, 2):
        firing = thresholds[thresholds < tau * weight.sum()]
        chains = theory.nested_chains(3, len(firing)) if len(firing) else [()]
        expected = sum(
            all(tau * weight[list(one)].sum() > level for one, level in zip(chain, firing, strict=True))
            for chain in chains
        )
        outcomes.append(_space(theory.shared_network(weight, thresholds), tau).count == expected)
    return all_hold(outcomes)


@claim("Leak: Theorem 7.1", "random deep networks within the bound")
def _deep(rng: Generator) -> Measurement:
    return _within(rng, [(2, 2, 1), (2, 3, 3, 2), (3, 2, 2)] * 2, theory.deep_bound)


@claim("Leak: Theorem 7.3", "random deep networks with shared weights within the bound")
def _shared_deep(rng: Generator) -> Measurement:
    return _within(rng, [(2, 2, 1), (3, 2, 2), (4, 2, 1)] * 2, theory.shared_deep_bound, shared=True)


@claim("Leak: monotone gaps", "random two-input networks with shared weights within the linear bound")
def _linear_in_depth(rng: Generator) -> Measurement:
    architectures = [(2, 2, 2), (2, 4, 3, 3), (2, 3, 2, 3, 2)] * 2
    return _within(rng, architectures, lambda sizes: theory.shared_two_input_bound(sizes[1:]), shared=True)


@claim("Leak: the ramp is the limit", "constructions that keep all their patterns at τ = 2²⁰")
def _limit(rng: Generator) -> Measurement:
    built = (
        theory.general_position_network(3, 4),
        theory.three_input_network(4),
        theory.folding_network([5, 5]),
    )
    return all_hold(
        [set(regions.space(one).patterns) <= set(_space(one, _NEARLY_A_RAMP).patterns) for one in built]
    )


@claim("Leak: Theorem 7.2 needs a large τ", "its bound, against the regions of two folds of 5 at τ = 1")
def _short_folds(rng: Generator) -> Measurement:
    return theory.folding_bound((2, 5, 2, 5, 2)), ">", _space(theory.folding_network([5, 5]), 1).count


@claim("Leak: it can add regions", "regions of one (3, 3) layer at τ = 1, against its own as a ramp")
def _more_regions(rng: Generator) -> Measurement:
    layer = layer_of([[6, 10, 11], [3, 7, 9], [4, 4, 4]])
    return _space(layer, 1).count, ">", count(layer)


CLAIMS = claims_among(globals())
