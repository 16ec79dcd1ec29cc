"""This module tells patterns.js how the states of a layer's stages make the pattern that users know.

The page has one rule for each primitive. Each is tried against `Operation.pattern` on random states, so that
a layer with a rule of its own is refused, and never shown as something else.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from functools import partial
from itertools import groupby, pairwise
from typing import Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.ops import Graph, SpikeConvolution
from firstspike._graph.primitives import Extreme, Kink, RampNeurons
from firstspike._graph.stages import Stage
from firstspike.report.explorer._typed_arrays import table

Pattern = Callable[[Sequence[np.ndarray]], np.ndarray]

_TRIALS = 16


def shown_layers(description: Description, evaluated: Sequence[Stage]) -> list[dict[str, Any]]:
    """An entry for each layer with states. It counts stages from the first of `evaluated`."""
    shown = []
    cutting = (stage for stage in evaluated if not stage.primitive.is_affine)
    for index, group in groupby(cutting, lambda stage: stage.layer):
        stages, layer, shape = list(group), description.layers[index], description.shapes[index]
        pattern = partial(layer.pattern, shape, stages)
        rules = [
            rule for kind, rule in _RULES.items() if all(isinstance(one.primitive, kind) for one in stages)
        ]
        entry = rules[0](stages, pattern, np.random.default_rng(0)) if rules else None
        if entry is None:
            raise description.refusal(stages[0], "the explorer")
        parts = [
            {"stage": stage.index - evaluated[0].index, "rows": table(stage.rows)} | own
            for stage, own in zip(stages, entry.pop("parts"), strict=True)
        ]
        # The neurons of a graph go by their node numbers, as its inputs do.
        first_name = layer.inputs if isinstance(layer, Graph) else 0
        names = {
            "firstName": first_name,
            "copyName": "position" if isinstance(layer, SpikeConvolution) else "row",
        }
        shown.append({"index": index, "shape": list(map(int, shape)), **names, "parts": parts} | entry)
    return shown


def _trials(units: int) -> range:
    """Few units need several trials before a difference is sure to show."""
    return range(math.ceil(_TRIALS / units))


def _levels(stages: list[Stage], pattern: Pattern, rng: np.random.Generator) -> dict[str, Any] | None:
    """A unit's state is `lowest` plus the number of knots that its input has passed."""
    base = pattern([np.zeros(len(stage.rows), bool) for stage in stages])
    if any(len(stage.rows) != base.size for stage in stages):
        return None
    lowest, knots = int(base.min()), np.array([stage.primitive.knot for stage in stages])  # type: ignore[attr-defined]
    places = knots.argsort(kind="stable").argsort()
    for _ in _trials(base.size):
        passed = rng.integers(0, len(stages) + 1, base.size)
        states = [passed[stage.rows] > place for place, stage in zip(places, stages, strict=True)]
        if not np.array_equal(pattern(states).ravel(), lowest + passed):
            return None
    ends = [f"{knot:g}" for knot in sorted(knots)]
    ranges = [f"≤ {ends[0]}", *(f"{low} to {high}" for low, high in pairwise(ends)), f"> {ends[-1]}"]
    names = ["off", "on"] if base.dtype == bool else ranges
    parts: list[Any] = [{} for _ in stages]
    return {"kind": "levels", "shape": list(base.shape), "lowest": lowest, "names": names, "parts": parts}


def _winners(stages: list[Stage], pattern: Pattern, rng: np.random.Generator) -> dict[str, Any] | None:
    """A unit's state is the input that wins."""
    stage, *others = stages
    windows = stage.columns.reshape(len(stage.rows), -1)
    for _ in _trials(len(windows)):
        states = rng.integers(0, windows.shape[1], len(windows))
        expected = windows[np.arange(len(windows)), states][stage.rows.argsort()]
        if others or not np.array_equal(pattern([states]).ravel(), expected):
            return None
    return {"kind": "winners", "parts": [{"columns": table(stage.columns)}]}


def _causal_sets(stages: list[Stage], pattern: Pattern, rng: np.random.Generator) -> dict[str, Any] | None:
    """Each stage is a block of a matrix of synapses. The same block again belongs to the next copy."""
    states = [rng.integers(0, 2, (len(stage.rows), len(stage.columns)), bool) for stage in stages]
    whole, seen, parts = pattern(states), Counter[int](), []
    if whole.ndim < 2:
        return None
    whole = whole.reshape(-1, *whole.shape[-2:])
    for stage, causal in zip(stages, states, strict=True):
        copy = seen[stage.rows[0]]
        seen[stage.rows[0]] += 1
        if copy >= len(whole) or not np.array_equal(whole[copy][np.ix_(stage.rows, stage.columns)], causal):
            return None
        parts.append({"copy": copy, "columns": table(stage.columns)})
    return {"kind": "causes", "copies": len(whole), "parts": parts}


_RULES = {Kink: _levels, Extreme: _winners, RampNeurons: _causal_sets}
