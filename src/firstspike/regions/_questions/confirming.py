"""Choosing a witness that the module's own forward pass confirms.

The cells put an answer at a vertex or on a boundary, where rounding decides which side a forward pass sees.
So each question offers candidates, usually ever further inside the cell, and takes the first that is firm.

A *trial* is a forward pass at a candidate. There is one in float64, one in the module's dtype, and several
*shaken* ones, in which every value is moved by a few last places. The shaken trials stand for the other ways
in which the module may round: in a batch, on another device, or with its layers not folded.

Shaking also breaks true ties, which quantised weights hold on whole regions. Where no candidate survives it,
the choice falls on one that passes the plain trials and is *clear*: far from the boundary, beside rounding.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, rows_at_once
from firstspike._graph.ops.softmax import Softmax
from firstspike._graph.primitives import Linear
from firstspike._graph.stages import Stage
from firstspike._graph.ties import draws
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._cells import classes_of
from firstspike.regions._domain import Domain
from firstspike.regions._witness import Witness, witness_at

_LAST_PLACES = 4
_LEAST_SHAKE = 2.0**-47
"""Float64 has digits to spare, so a witness also survives being worked out again from its coordinates."""
_OPPOSITE_SHAKES = 3
"""Each shake is tried with both signs, so that one of the two moves towards any boundary."""
_HIGHEST_MISS = 1e200

Misses = Callable[[Floats, int, Indices], Floats]
"""From the outputs `[trials, points, outputs]` at one step, for some of the witnesses, how wrong each is."""


class Candidates(NamedTuple):
    """The local points `[steps, witnesses, d]` from which each witness is chosen, best first."""

    points: Floats
    depths: Floats
    """How far each step is from the ideal witness, on a scale that rises from 0 to 1."""
    is_clear: Mask
    """Whether each point may be trusted even if a shaken trial fails there, as `[steps, witnesses]`."""


def inwards(domain: Domain, edges: Floats, insides: Floats, dtype: torch.dtype) -> Candidates:
    """Candidates at ever longer steps from points on the edges of cells to points well inside them."""
    eps = torch.finfo(dtype).eps
    depths: Floats = np.ldexp(1.0, 2 * np.arange(math.floor(math.log(eps, 4)), 1))
    # In exponential coordinates an edge may lie at z = 0, which no forward pass takes.
    depths = np.append(0, depths) if domain.description.coordinates == "time" else depths
    ends = np.nan_to_num(domain.inputs_at(domain.from_local(np.array([edges, insides]))), posinf=0)
    lengths, sizes = abs(ends[1] - ends[0]).max(1), abs(ends).max((0, 2))
    is_clear = (depths[:, None] * lengths >= eps ** (2 / 3) * sizes) | (depths[:, None] == 1)
    return Candidates(edges + depths[:, None, None] * (insides - edges), depths, is_clear)


def near_limits(
    domain: Domain, edges: Floats, insides: Floats, watched: Indices, values: tuple[Floats, Floats]
) -> Witness:
    """For each point on the edge of a cell, a witness whose outputs are as near as can be to their limit.

    Args:
        watched: The outputs that matter to each witness, as `[witnesses, count]`.
        values: Those outputs at the edges, as limits from within the cell, and at the insides.
    """
    dtype, (limits, inner) = domain.description.dtype, values
    candidates, fires = inwards(domain, edges, insides, dtype), limits < math.inf
    changes = np.subtract(inner, limits, out=np.zeros_like(limits), where=fires & (inner < math.inf))

    def misses(outputs: Floats, step: int, which: Indices) -> Floats:
        seen = np.take_along_axis(outputs, watched[None, which], 2)
        expected = limits[which] + candidates.depths[step] * changes[which]
        gaps = abs(np.subtract(seen, expected, out=np.zeros_like(seen), where=seen != expected))
        return np.nan_to_num(gaps, nan=_HIGHEST_MISS, posinf=_HIGHEST_MISS).max(2)

    # Even where an output is flat, depth must cost more than the differences that rounding makes.
    costs = (abs(changes) + np.where(fires, abs(limits - domain.offset) / 128, 1)).max(1)
    return witness_at(domain, _choose(domain, candidates, costs, misses, dtype, False)[0])


def of_classes(
    domain: Domain, candidates: Candidates, is_right: Callable[[Indices, Indices], Mask], dtype: torch.dtype
) -> tuple[Witness, Mask]:
    """The witnesses at which the trials agree on a class that is right, and whether each is firm.

    `is_right` takes classes `[trials, points]`, and the numbers of the witnesses that they are for.
    """

    def misses(outputs: Floats, _: int, which: Indices) -> Floats:
        failed = np.asarray(np.isnan(outputs).any(2))
        classes = classes_of(domain.description.module_decider, np.where(failed[..., None], 0, outputs))
        return 2.0 * (failed | (classes != classes[0]) | ~is_right(classes, which))

    points, is_firm = _choose(domain, candidates, np.ones(candidates.points.shape[1]), misses, dtype, True)
    return witness_at(domain, points), is_firm


def _choose(
    domain: Domain, candidates: Candidates, costs: Floats, misses: Misses, dtype: torch.dtype, for_class: bool
) -> tuple[Floats, Mask]:
    """The candidates with the least sum of misses and depth times `costs`, and whether each is firm."""
    description, chosen = domain.description, candidates.points[0].copy()
    best, is_firm = np.full(len(costs), math.inf), np.zeros(len(costs), bool)
    at_once = max(1, rows_at_once(description) // (2 * _OPPOSITE_SHAKES))
    for step, (points, depth, is_clear) in enumerate(zip(*candidates, strict=True)):
        hopeful = np.flatnonzero(depth * costs < best)
        for first in range(0, len(hopeful), at_once):
            which = hopeful[first : first + at_once]
            x = domain.inputs_at(domain.from_local(points[which]))
            trials = _trials(description, x, torch.float64, 0, for_class)
            trials = np.concatenate([trials, _trials(description, x, dtype, _OPPOSITE_SHAKES, for_class)])
            in_float64, in_dtype, *shaken = misses(trials, step, which)
            # A class is worth any depth at which it is firm, but a value moves away from its limit.
            doubt, most = np.max(shaken, axis=0), costs[which] * (1 if for_class else 4 * depth)
            doubt = np.where(is_clear[which], np.minimum(doubt, most), 2 * doubt)
            missed = 8 * in_float64 + 4 * in_dtype + doubt
            scores = depth * costs[which] + missed
            is_better = scores < best[which]
            better = which[is_better]
            best[better], is_firm[better] = scores[is_better], missed[is_better] == 0
            chosen[better] = points[better]
    return chosen, is_firm


def _trials(description: Description, x: Floats, dtype: torch.dtype, shakes: int, to_end: bool) -> Floats:
    """The outputs `[1 + 2·shakes, points, outputs]` of a plain trial and shaken ones, or NaN where one fails.

    With `to_end` they pass through a final softmax or sigmoid, whose rounding can hide a small lead.
    """
    working = torch.promote_types(dtype, torch.float32)
    strength = max(_LAST_PLACES * torch.finfo(dtype).eps, _LEAST_SHAKE)
    noise, failed = draws(description.size), torch.zeros(1 + 2 * shakes, len(x), 1, dtype=torch.bool)

    def shake(values: Tensor, nodes: Indices) -> Tensor:
        own = strength * noise[nodes, :shakes].T
        factors = torch.from_numpy(np.vstack([np.ones(len(nodes)), 1 + own, 1 - own]))
        return (values * factors[:, None].to(working)).to(dtype).to(working)

    def step(stage: Stage, sources: Tensor) -> Tensor:
        # Shaking may silence a neuron that an affine stage reads, which must spoil only its own trial.
        is_bad = ~sources.isfinite() if stage.primitive.is_affine else ~(sources > -math.inf)
        failed.logical_or_(is_bad.any(2, keepdim=True))
        sources = sources.masked_fill(is_bad, 1)
        # A pixel that equals its latency code's `low` stays silent, however the module rounds.
        if not (isinstance(stage.primitive, Linear) and stage.primitive.kernels.shape[2] == 1):
            sources = shake(sources, stage.sources)
        return stage.primitive.forward(sources.flatten(0, 1)).to(working).unflatten(0, sources.shape[:2])

    inputs = torch.from_numpy(x).to(dtype).to(working).expand(len(failed), -1, -1)
    try:
        outputs = shake(evaluate(description, inputs, step), description.output_nodes)
    except ValueError:  # A threshold or a time constant may lie outside the range of a narrow dtype.
        return np.full((len(failed), len(x), description.outputs), math.nan)
    if to_end and isinstance(last := description.layers[-1], Softmax):
        outputs = shake(
            last.forward(outputs.reshape(-1, *last.view)).view_as(outputs), description.output_nodes
        )
    return outputs.masked_fill(failed, math.nan).double().numpy()
