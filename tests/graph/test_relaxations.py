"""Intervals and linear bounds hold what each primitive computes, in float64 and in a module's own dtype."""

import math

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from networks import seeds
from neuron.leaky_cases import TAUS

from firstspike._graph.intervals import Arithmetic, Interval
from firstspike._graph.primitives import CurvedNeurons, Extreme, Hinge, Linear, RampNeurons, Repeated
from firstspike.neuron._responses import response_of

ROWS, INPUTS, POINTS = 8, 6, 100
dtypes = strategies.sampled_from([torch.float64, torch.float32, torch.float16])


def drawing(seed):
    """For an odd seed all numbers are quarters, so that touches and ties are common."""
    rng = np.random.default_rng(seed)

    def draw(low, high, *shape):
        values = rng.uniform(low, high, shape)
        return np.round(4 * values) / 4 if seed % 2 else values.astype(np.float16).astype(np.float64)

    return draw


def box_and_points(draw, may_be_silent):
    """Intervals `[rows, inputs]` of many widths, with corners and other points `[points, rows, inputs]`."""
    low = torch.tensor(draw(-1, 2, ROWS, INPUTS))
    widths = (
        torch.tensor(draw(0, 1, ROWS, INPUTS)) * torch.tensor([0, 2**-6, 2**-4, 0.25, 0.25, 1, 1, 2])[:, None]
    )
    high, shares = (low + widths).half().double(), torch.tensor(draw(-1, 2, POINTS, ROWS, INPUTS)).clamp(0, 1)
    points = torch.lerp(low, high, shares).half().double()
    if may_be_silent:
        low[3, 0] = high[3, :2] = high[5, 2] = points[:, 3, 0] = points[::2, 3, 1] = points[::3, 5, 2] = (
            math.inf
        )
    return Interval(low, high), points


def assert_holds(unit, x, points, values, arithmetic, cap=None, **options):
    y = unit.bounds(x, arithmetic, **options)
    assert ((y.low <= values) & (values <= y.high)).all()
    if cap is not None:
        y, values = Interval(*(end.minimum(cap) for end in y)), values.minimum(cap)
        options |= {} if isinstance(unit, Extreme) else {"cap": cap}
    lines, each = unit.relax(x, y, arithmetic, **options).widened(1e-14), torch.eye(unit.units).double()
    for sign in (1, -1):
        factors, constants = lines.back(sign * each.expand(ROWS, -1, -1))
        assert not factors.masked_select(x.high.isinf()[:, None]).any()
        least = (factors * points.nan_to_num(posinf=0)[:, :, None]).sum(3) + constants
        assert (least <= sign * values).all()


@settings(max_examples=80)
@given(
    seeds,
    strategies.sampled_from([(None, None)] * 5 + TAUS),
    dtypes,
    strategies.lists(strategies.booleans(), min_size=6, max_size=6),
)
def test_neurons(seed, taus, dtype, choices):
    signed, delayed, timed, capped, mismatched, repeated = choices
    draw, response, inputs = drawing(seed), response_of(*taus), INPUTS // 2 if repeated else INPUTS
    weight, delay = draw(-1.5 if signed else 0, 2, 8, inputs), draw(0, 1, 8, inputs) if delayed else None
    threshold = draw(0.25, 2, 8) * 2.0 ** min(0, math.floor(math.log2(min(response.peak, 1))))
    kind = RampNeurons if response.is_linear else CurvedNeurons
    unit = kind(weight, threshold, delay, 1.75 if timed else None, response)
    unit = Repeated(unit, 2) if repeated else unit
    x, points = box_and_points(draw, may_be_silent=True)
    mismatch = 0.125 * mismatched * (dtype != torch.float16)
    values = torch.stack(
        [unit.with_thresholds_times(1 + side * mismatch).forward(points.to(dtype)) for side in (-1, 0, 1)]
    )
    cap = torch.tensor(draw(0.5, 3, ROWS, 1)) if capped else None
    arithmetic = Arithmetic(frozenset([dtype]))
    assert_holds(
        unit, x, points.repeat(3, 1, 1), values.flatten(0, 1).double(), arithmetic, cap, mismatch=mismatch
    )
    quick = unit.bounds(x, arithmetic, mismatch=mismatch, quick=True)
    assert ((quick.low <= values) & (values <= quick.high)).all()


OTHERS = {
    "affine": lambda draw: Linear.dense(draw(-2, 2, 4, INPUTS), draw(-1, 1, 4)),
    "leaky": lambda draw: Hinge(draw(-2, 2, INPUTS)),
    "relu": lambda draw: Hinge(np.zeros(INPUTS)),
    "clamp": lambda draw: Hinge(np.ones(INPUTS), 0.7, 0.0),
    "minimum": lambda draw: Extreme(2, 3, -1),
    "maximum": lambda draw: Extreme(2, 3, 1),
}


@pytest.mark.parametrize("name", OTHERS)
@settings(max_examples=8)
@given(seeds, dtypes)
def test_other_units(name, seed, dtype):
    draw = drawing(seed)
    unit, (x, points) = OTHERS[name](draw), box_and_points(draw, name not in ("affine", "leaky"))
    values, arithmetic = unit.forward(points.to(dtype)).double(), Arithmetic(frozenset([dtype]))
    assert_holds(unit, x, points, values, arithmetic)
    if name == "minimum":
        assert_holds(unit, x, points, values, arithmetic, torch.tensor(draw(0, 1, ROWS, 1)))
