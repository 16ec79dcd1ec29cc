"""The neuron from its definition, in rational arithmetic."""

import math
from fractions import Fraction


def fire(t, weight, threshold, delay=None, deadline=None):
    """One neuron's spike time and causal set."""
    delay = delay or [0] * len(t)
    synapses = {
        i: (Fraction(t[i]) + Fraction(delay[i]), Fraction(weight[i]))
        for i in range(len(t))
        if weight[i] and t[i] < math.inf
    }
    end = math.inf if deadline is None else deadline
    arrivals = sorted({arrival for arrival, _ in synapses.values()})
    for now, following in zip(arrivals, [*arrivals[1:], math.inf], strict=False):
        causal = [i for i, (arrival, _) in synapses.items() if arrival <= now]
        slope = sum(synapses[i][1] for i in causal)
        if slope > 0:
            time = (Fraction(threshold) + sum(math.prod(synapses[i]) for i in causal)) / slope
            if time <= following:
                return (float(time), causal) if time < end else (end, [])
    return end, []
