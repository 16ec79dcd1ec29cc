"""The linear stages at the start of a slice are the same on every region, so they are applied only once."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from firstspike._graph.evaluation import evaluate
from firstspike._graph.primitives import Linear
from firstspike._graph.slices import Slice
from firstspike._graph.stages import Gather, Stage
from firstspike._graph.ties import CHANNELS, draws, typical
from firstspike._support.arrays import Floats, Indices


class Start(NamedTuple):
    """A start is what remains of a slice once its leading linear stages have been applied."""

    forms: Floats
    """These are the forms of the nodes before `stages` that later stages still read."""
    sizes: Floats
    stages: tuple[Stage, ...]
    renumbered: Indices
    """Each node of the slice has a new number, among the kept nodes and the units of `stages`."""


def after_leading_stages(view: Slice) -> Start:
    leading = next((stage.index for stage in view.stages if not stage.primitive.is_affine), len(view.stages))
    columns, drawn = view.forms.shape[1], draws(view.description.size) if leading > 1 else None

    def magnitudes(forms: Floats) -> Floats:
        constants = np.where(forms[:, 0] < np.inf, np.abs(forms[:, 0]), 0)
        return np.column_stack([constants, np.abs(forms[:, 1:]).sum(1)])

    def step(stage: Stage, carried: Floats) -> Floats:
        """Apply one stage to the forms, their sizes and, if there are several stages, their errors."""
        linear, given, errors = stage.primitive, carried[:columns].T, carried[columns + 2 :].T
        assert isinstance(linear, Linear)
        forms = linear.product(given)
        forms[:, 0] += linear.bias
        sizes = np.sqrt(linear.squared.product(np.square(magnitudes(given)))) + magnitudes(forms)
        sizes[:, 0] += linear.constant_sizes
        if drawn is None:
            return np.hstack([forms, sizes]).T
        inherited = linear.product(errors).reshape(-1, 2, CHANNELS)
        errors = inherited + sizes[..., None] * drawn[stage.nodes, None]
        return np.hstack([forms, sizes + typical(inherited), errors.reshape(len(forms), -1)]).T

    remaining = view.stages[leading:]
    needed = {
        block for reads in (view.result, *(stage.reads for stage in remaining)) for block in reads.blocks
    }
    kept = Gather(tuple(sorted(block for block in needed if block <= leading)), None)
    no_errors = np.zeros((len(view.forms), 2 * CHANNELS * (leading > 1)))
    inputs = np.hstack([view.forms, magnitudes(view.forms), no_errors]).T
    carried = evaluate(replace(view, stages=view.stages[:leading]), inputs, step, kept)
    counts = [len(view.forms), *(len(stage.nodes) for stage in view.stages)]
    stays = np.repeat([block in needed or block > leading for block in range(len(counts))], counts)
    return Start(
        carried[:columns].T.copy(), carried[columns : columns + 2].T.copy(), remaining, stays.cumsum() - 1
    )
