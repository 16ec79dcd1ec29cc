"""Compares a converted network with its source, and judges whether only rounding separates them."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.description import Description
from firstspike._graph.evaluation import evaluate, forward, rows_at_once
from firstspike._graph.primitives import Linear
from firstspike._graph.stages import Stage
from firstspike._support.arrays import Floats

_FLOAT64_TOLERANCE = 1e-8
_FLOAT32_TOLERANCE = 1e-3
_PROBES_OF_A_KIND = 64
_MOST_PROBES, _MOST_VALUES = 256, 2**25
# Errors on a box in units of the last place of the outputs' terms: what is refused, and what `auto` accepts.
_MOST_ROUNDING, _LITTLE_ROUNDING = 8192, 64
_UNSEEN_INPUTS_FACTOR = 4
# The error that is refused on samples, as a share of the largest output's terms: float32, and then float64.
_MOST_SHARES = {torch.float32: 2.0**-9, torch.float64: 2.0**-24}


def points_of_box(box: Floats) -> Tensor:
    """Make up points inside a box, at its corners and near its low corner."""
    low, high = box.T
    draws = np.random.default_rng(0).random((_PROBES_OF_A_KIND, len(box)))
    shares = np.vstack([draws, draws.round(), draws**8, 0 * low, 0 * low + 0.5, 0 * low + 1])
    return torch.from_numpy(np.vstack([(1 - shares) * low + shares * high, np.clip(0, low, high)]))


class Probes:
    """Some of these points, with the source's outputs there in float64. A large network gets few."""

    def __init__(self, source: Description, points: Tensor, dtype: torch.dtype) -> None:
        count = max(min(_MOST_PROBES, _MOST_VALUES // source.size), 1)
        self.points, self.dtype = points[:: math.ceil(len(points) / count)].to(dtype), dtype
        last, terms = source.stages[-1], []

        def noting_terms(stage: Stage, x: Tensor) -> Tensor:
            values = forward(stage, x)
            if stage is last:
                sizes = (
                    stage.primitive.absolute.forward(x.abs())
                    if isinstance(stage.primitive, Linear)
                    else values
                )
                terms.append(sizes.abs().amax(1))
            return values

        chunks = self.points.double().split(rows_at_once(source))
        self.outputs = torch.cat([evaluate(source, chunk, noting_terms) for chunk in chunks])
        self.terms = torch.cat(terms)

    def errors(self, converted: nn.Module) -> Tensor:
        return (converted(self.points) - self.outputs).abs().amax(1).nan_to_num(math.inf, math.inf)

    def are_rounding(self, errors: Tensor) -> bool:
        """Judge the errors on a box, which must hold for all its other points too."""
        last_place = torch.finfo(self.dtype).eps * self.terms
        if self.dtype == torch.float64:
            floor = _FLOAT64_TOLERANCE / _UNSEEN_INPUTS_FACTOR
        else:
            floor = min(_FLOAT32_TOLERANCE, _MOST_ROUNDING * float(last_place.mean()))
        return bool((errors <= (_MOST_ROUNDING * last_place).clamp(min=floor)).all())

    def is_little(self, error: float) -> bool:
        """Say whether an error on a box would be well within the tolerance even in float32."""
        terms, scale = float(self.terms.median()), torch.finfo(self.dtype).eps
        tolerated = min(_FLOAT32_TOLERANCE / torch.finfo(torch.float32).eps, _MOST_ROUNDING * terms)
        return error / scale <= max(_LITTLE_ROUNDING * terms, tolerated / _UNSEEN_INPUTS_FACTOR)

    def are_near(self, errors: Tensor) -> bool:
        """Judge the errors on samples."""
        return bool(errors.max() <= _MOST_SHARES[self.dtype] * (self.terms.max() or 1))
