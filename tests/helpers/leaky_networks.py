"""Random purely spiking networks with one finite time constant, and their regions in `z = exp(t / τ)`.

The regions come from slow and obvious splitting in `Fraction`s, which shares nothing with the library.
"""

import math
from fractions import Fraction
from functools import cmp_to_key, partial

import numpy as np
import torch
from brute_force import Cell, Undecided, combined, contest
from torch import nn

import firstspike as fs

TICK = 0.25
"""Delays and deadlines of networks with ties are multiples of this share of τ."""


class Spiking(nn.Module):
    """A layer, or a graph if `weight` has a column for each of its own neurons too."""

    def __init__(self, inputs, weight, threshold, delay, deadline, **tau):
        super().__init__()
        self.inputs, self.values = inputs, (weight, threshold, delay, deadline)
        if weight.shape[1] == inputs:
            self.module = fs.SpikeLayer.from_values(*self.values, dtype=torch.float64, **tau)
            return
        rows, sources = np.nonzero(weight)
        self.module = fs.SpikeGraph(
            inputs,
            np.column_stack([sources, inputs + rows]),
            np.arange(inputs, weight.shape[1]),
            weight=weight[rows, sources],
            threshold=threshold,
            delay=None if delay is None else delay[rows, sources],
            deadline=deadline,
            signed=True,
            dtype=torch.float64,
            **tau,
        )

    def forward(self, t):
        return self.module(t)

    def units(self, z, tau):
        weight, threshold, delay, deadline = self.values
        delay, end = 0 * weight if delay is None else delay, None if deadline is None else z(deadline)
        return [
            partial(fire, list(map(Fraction, own)), list(map(z, lags)), Fraction(level) / Fraction(tau), end)
            for own, lags, level in zip(weight.tolist(), delay.tolist(), threshold.tolist(), strict=True)
        ]


class Pool(nn.Module):
    """The first or the last spike of each two neighbours."""

    def __init__(self, inputs, smallest):
        super().__init__()
        self.inputs, self.smallest = inputs, smallest

    def forward(self, t):
        return (torch.minimum if self.smallest else torch.maximum)(t[..., :-1], t[..., 1:])

    def units(self, z, tau):
        return [partial(contest, [i, i + 1], self.smallest) for i in range(self.inputs - 1)]


class BiasSpike(nn.Module):
    def __init__(self, inputs, time):
        super().__init__()
        self.inputs, self.time = inputs, time

    def forward(self, t):
        return nn.functional.pad(t, (0, 1), value=self.time)

    def units(self, z, tau):
        passed = [lambda cell, forms, i=i: (None, forms[i]) for i in range(self.inputs)]
        return [*passed, lambda cell, forms: (None, cell.constant(z(self.time)))]


def fire(weights, factors, drain, end, cell, forms):
    """Between arrivals `P = τ·Σ w·(1 − z_i / z)`. It can reach the threshold only if `τ·Σ w` is above it."""
    arrivals = {
        i: combined([(factors[i], forms[i])], 0, cell.size)
        for i, weight in enumerate(weights)
        if weight and forms[i] is not None
    }
    end = None if end is None else cell.constant(end)
    order = sorted(arrivals, key=cmp_to_key(lambda i, j: -cell.above(arrivals[j], arrivals[i])))
    for count in range(1, len(order) + 1):
        if (excess := sum(weights[i] for i in order[:count]) - drain) > 0:
            z = combined([(weights[i] / excess, arrivals[i]) for i in order[:count]], 0, cell.size)
            if count == len(order) or not cell.above(z, arrivals[order[count]]):
                if cell.above(end, z):
                    return tuple(i in order[:count] for i in range(len(weights))), z
                break
    return (False,) * len(weights), end


class LeakyNetwork(nn.Sequential):
    def __init__(self, tau, layers):
        super().__init__(*layers)
        self.tau, self.inputs = tau, layers[0].inputs
        self.eval()

    def z(self, time):
        """Times that add up give values that multiply exactly."""
        ticks = Fraction(time) / Fraction(self.tau * TICK)
        return (
            Fraction(math.exp(TICK)) ** ticks
            if ticks.denominator == 1
            else Fraction(math.exp(time / self.tau))
        )

    def on(self, z):
        """The module's own forward pass, in `z`."""
        with torch.no_grad():
            return (self(self.tau * torch.tensor(np.array(z, float)).log()) / self.tau).exp().numpy()

    def regions(self, origin, directions, box):
        """The cells of each pattern."""
        inputs = [tuple(map(Fraction, row)) for row in zip(origin, *directions, strict=True)]
        parts = [(Cell.box(box), (), inputs)]
        for layer in self:
            units, waiting, parts = layer.units(self.z, self.tau), [(*part, []) for part in parts], []
            while waiting:
                cell, pattern, forms, done = waiting.pop()
                try:
                    for unit in units[len(done) :]:
                        done.append(unit(cell, [*forms, *(form for _, form in done)]))
                except Undecided as undecided:
                    waiting += [(half, pattern, forms, [*done]) for half in cell.split(*undecided.args)]
                    continue
                states, own = zip(*done, strict=True)
                parts.append((cell, pattern if states[0] is None else (*pattern, states), own))
        found = {}
        for cell, pattern, _ in parts:
            found.setdefault(pattern, []).append(cell)
        return found

    def line(self, start, end):
        """The breakpoints, and the pattern of each piece."""
        step = [Fraction(last) - Fraction(first) for first, last in zip(start, end, strict=True)]
        found = self.regions(start, [step], [[0, 1]])
        pieces = sorted((min(cell.walls)[0], pattern) for pattern, cells in found.items() for cell in cells)
        pieces = [piece for k, piece in enumerate(pieces) if not k or piece[1] != pieces[k - 1][1]]
        return [first for first, _ in pieces[1:]], [pattern for _, pattern in pieces]


def as_tuples(pattern):
    """A pattern of the library, as `LeakyNetwork` gives them."""
    return tuple(tuple(map(tuple, one.tolist()) if one.ndim > 1 else one.tolist()) for one in pattern)


def random_network(seed, inputs, *, widest=3, deepest=3, shift=0.0, unit=1.0):
    """Each feature has a chance, and half of the networks have whole numbers that tie in many ways.

    `shift` moves all times by that many τ, and `unit` scales them.
    """
    rng = np.random.default_rng(seed)
    tied, signed, delays, deadlines = rng.random(4) < 0.5
    tau, layers = unit * (2.0 ** rng.integers(-2, 3) if tied else rng.lognormal()), []

    def times(low, high, size=None):
        shares = rng.integers(low / TICK, high / TICK, size) * TICK if tied else rng.uniform(low, high, size)
        return tau * shares

    for depth in range(rng.integers(1, deepest + 1)):
        if rng.random() < 0.15:
            layers.append(BiasSpike(inputs, float(times(0, 1) + shift * tau)))
            inputs += 1
        width = int(rng.integers(1 + (widest > 2), widest + 1))
        is_graph = rng.random() < 0.25
        shape = width, inputs + width * is_graph
        weight = rng.integers(-1 if signed else 0, 4, shape) if tied else rng.normal(1, 1, shape)
        weight = np.tril(
            (weight if signed else abs(weight)) * (rng.random(shape) < 0.9),
            inputs - 1 + width * (not is_graph),
        )
        weight[0, 0] = weight[0, 0] or 2
        threshold = tau * (rng.integers(1, 4, width) if tied else rng.uniform(0.1, 1.5, width))
        delay = times(0, 1, shape) if delays and rng.random() < 0.8 else None
        if tied and width > 1 and rng.random() < 0.5:
            weight[-1], threshold[-1] = 3 * weight[0], 3 * threshold[0]
            if delay is not None:
                delay[-1] = delay[0] + times(0, 0.75)
        deadline = (
            float(times(depth + 1, depth + 3) + shift * tau) if deadlines and rng.random() < 0.8 else None
        )
        name = rng.choice(["tau_mem", "tau_syn"])
        layers.append(Spiking(inputs, weight.astype(float), threshold, delay, deadline, **{name: tau}))
        inputs = width
        if inputs > 2 and rng.random() < 0.2:
            layers.append(Pool(inputs, rng.random() < 0.7))
            inputs -= 1
    return LeakyNetwork(tau, layers)
