"""Intervals that hold every node's value under jitter, widened by bounds on float64 rounding.

Without negative weights a neuron is monotone: it fires earliest when all its inputs do, and latest likewise.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from firstspike.deploy._decisions import Question, gaps
from firstspike.deploy._parts import apply, compose, span
from firstspike.network.description import Affine, Indices, Layer, Spike

EPS = torch.finfo(torch.float64).eps


class Interval(NamedTuple):
    low: Tensor
    high: Tensor

    def take(self, columns: Indices) -> "Interval":
        return Interval(self.low[:, columns], self.high[:, columns])

    def widened(self, amount: Tensor) -> "Interval":
        return Interval(self.low - amount, self.high + amount)

    def magnitude(self) -> Tensor:
        """The largest absolute value, or zero for a spike that never comes."""
        return torch.maximum(-self.low, self.high).nan_to_num(posinf=0)


def rounding(terms: int) -> float:
    """Bounds the relative error of a sum of products twice over: once here and once in the network."""
    return 2 * (terms + 8) * EPS


def entering(question: Question, rows: Tensor) -> Interval:
    """The spike times that enter the first spiking layer."""
    times = Interval(rows, rows)
    for index, layer in enumerate(question.parts.encoder):
        times = _through(layer, times, index)
    return times


def enclose(question: Question, times: Interval, radius: Tensor) -> Interval:
    """The outputs of the body, under jitter of up to `radius [rows]`."""
    parts, body = question.parts, question.parts.body
    nodes = Interval(*times.low.new_empty(2, len(radius), body.size))

    def store(values: Interval, columns: slice) -> None:
        jitter = radius[:, None] * question.jittered[columns]
        values = values.widened(jitter + 4 * EPS * (jitter + values.magnitude()))
        nodes.low[:, columns], nodes.high[:, columns] = values

    store(times, slice(body.inputs))
    for stage in body.stages:
        store(_through(stage.operation, nodes.take(stage.sources), parts.first + stage.layer), span(stage))
    return nodes.take(body.outputs)


class Readout:
    """Bounds the gap of each pair of outputs. The two share the body's outputs, so it subtracts first."""

    def __init__(self, question: Question) -> None:
        layers = [layer for layer in question.parts.decoder if isinstance(layer, Affine)]
        self._weight = None
        if layers:
            whole = compose(layers)
            self._weight, self._bias = torch.from_numpy(whole.weight), torch.from_numpy(whole.bias)
            self._terms = compose(Affine(abs(layer.weight), abs(layer.bias)) for layer in layers)
            self._rounding = sum(rounding(layer.weight.shape[1]) for layer in layers)

    def least_gaps(self, pairs: Tensor, ends: Interval) -> Tensor:
        if self._weight is None:
            return gaps(ends.high, ends.low, pairs)
        first, second = pairs.unbind(2)
        weight = self._weight[second] - self._weight[first]
        least = (weight * torch.where(weight > 0, ends.low[:, None], ends.high[:, None])).sum(2)
        error = self._rounding * apply(self._terms, ends.magnitude(), 0)
        return least + gaps(self._bias + error, self._bias - error, pairs)

    def closing_speeds(self, pairs: Tensor, slopes: Tensor) -> Tensor:
        """How fast each gap can close, if the body's outputs move at `slopes`."""
        if self._weight is None:
            return slopes[pairs].sum(2)
        return (self._weight[pairs[..., 1]] - self._weight[pairs[..., 0]]).abs() @ slopes


def lipschitz_slopes(question: Question) -> Tensor:
    """For each output of the body, the most that it moves per unit of jitter."""
    slopes = question.jittered.clone()
    for stage in question.parts.body.stages:
        layer, moved = stage.operation, slopes[stage.sources]
        if isinstance(layer, Spike):
            moved = (torch.from_numpy(layer.weight > 0) * moved).amax(1)
        elif isinstance(layer, Affine):
            moved = torch.from_numpy(abs(layer.weight)) @ moved * (1 + rounding(len(moved)))
        slopes[span(stage)] += moved
    return slopes[question.parts.body.outputs]


def _through(layer: Layer, x: Interval, index: int) -> Interval:
    if isinstance(layer, Spike):
        return _fire(layer, x)
    if not isinstance(layer, Affine):
        return Interval(x.low.relu(), x.high.relu())
    middle = apply(layer, (x.low + x.high) / 2, index)
    error = rounding(layer.weight.shape[1])
    reach = (x.high - x.low) / 2 + error * x.magnitude()
    return Interval(middle, middle).widened(
        apply(Affine(abs(layer.weight), error * abs(layer.bias)), reach, index)
    )


def _fire(layer: Spike, inputs: Interval) -> Interval:
    times = Interval(*apply(replace(layer, deadline=None), torch.stack(inputs), 0))
    # A crossing is a weighted mean of its causal arrivals plus a lag, all counted from the earliest.
    elapsed = (times.high - inputs.low.amin(1, keepdim=True)).where(times.high < math.inf, 0)
    times = times.widened(rounding(2 * layer.weight.shape[1]) * elapsed + 4 * EPS * times.magnitude())
    return times if layer.deadline is None else Interval(*(end.clamp(max=layer.deadline) for end in times))
