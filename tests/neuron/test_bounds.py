"""The earliest and the latest spike that intervals of inputs allow, against potentials on a fine grid."""

import math

import pytest
import torch
from neuron.leaky_cases import TAUS

from firstspike.neuron import spike_times
from firstspike.neuron._bounds import spike_bounds
from firstspike.neuron._responses import response_of

ALL_TAUS = [(math.inf, math.inf), *TAUS]


def layer(response, delayed, inputs=5, neurons=12, rows=6):
    unit = min(1.0, 3 * response.rise_time)
    low = 3 * unit * torch.rand(rows, inputs, dtype=torch.float64)
    high = low + unit * torch.rand_like(low) ** 3
    weight = torch.randn(neurons, inputs, dtype=torch.float64) + 0.5
    threshold = min(response.peak, 1) * (0.2 + 1.5 * torch.rand(neurons, dtype=torch.float64))
    return low, high, weight, threshold, unit * torch.rand_like(weight) if delayed else None


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("taus", ALL_TAUS, ids=str)
def test_the_bounds_are_where_the_extreme_potentials_first_cross(taus, delayed):
    response = response_of(*taus)
    low, high, weight, threshold, delay = layer(response, delayed, rows=3)
    high[0, 0] = low[1, 1] = high[1, 1] = math.inf
    high[2] = low[2]
    end = 6 * min(1.0, 3 * response.rise_time)
    grid = torch.linspace(0, end, 1201, dtype=torch.float64)
    leads = grid[:, None, None, None] - (delay if delayed else 0 * weight)
    ends = ((leads - one[:, None]).clamp(min=0) for one in (high, low))
    least, largest = (response.kernel(one)[0] for one in response.extreme_leads(*ends))
    found = spike_bounds(low, high, weight, threshold, delay, end, response)
    for times, favoured in zip(found, (weight > 0, weight < 0), strict=True):
        reached = (weight * largest.where(favoured, least)).sum(3) >= threshold
        expected = grid[reached.byte().argmax(0)].where(reached.any(0), end)
        assert ((times <= expected + 1e-9) & (times > expected - 1.001 * grid[1])).all()
    assert (found[0] < end).sum() > 3


@pytest.mark.parametrize("taus", ALL_TAUS, ids=str)
def test_lines_hold_the_response_between_any_two_times(taus):
    response = response_of(*taus)
    unit = min(1.0, 3 * response.rise_time)
    shortest = unit * (4 * torch.rand(400, dtype=torch.float64) - 1)
    longest = shortest + unit * 4 * torch.rand_like(shortest) ** 4
    longest[:20] = shortest[:20]
    s = torch.lerp(shortest, longest, torch.linspace(0, 1, 50, dtype=torch.float64)[:, None])
    shortest[20:40] = -math.inf
    slope, below, above = response.lines(shortest, longest)
    left = response.kernel(s.clamp(min=0))[0] - slope * s
    assert ((left >= (0 if below is None else below) - 1e-14) & (left <= above + 1e-14)).all()
    assert not slope[20:40].any()
    assert (above - (0 if below is None else below)).median() < 0.01 * unit


@pytest.mark.parametrize("delayed", [False, True])
@pytest.mark.parametrize("taus", [(math.inf, math.inf), (0.3, 0.3), (0.5, 0.2)], ids=str)
def test_the_bounds_have_exact_gradients(taus, delayed):
    response = response_of(*taus)
    low, high, *values = layer(response, delayed, 4, 4, 3)
    leaves = [one if one is None else one.requires_grad_() for one in (low, high + 0.01, *values)]
    assert torch.autograd.gradcheck(
        lambda *x: spike_bounds(*x, 9.0, response, mismatch=0.1), leaves, fast_mode=True, atol=1e-4
    )


@pytest.mark.parametrize("taus", [(math.inf, math.inf), (0.3, 0.2)], ids=str)
def test_events_are_bounded_as_inputs_of_their_own(taus):
    response = response_of(*taus)
    low, high, weight, threshold, delay = layer(response, True)
    index = torch.randint(3, low.shape)
    found = spike_bounds(low, high, weight[:, :3], threshold, delay[:, :3], 9.0, response, None, index)
    for row, own in enumerate(index):
        expected = spike_bounds(
            low[[row]], high[[row]], weight[:, own], threshold, delay[:, own], 9.0, response
        )
        torch.testing.assert_close(torch.stack(found)[:, row], torch.cat(expected))
    times = spike_times(low, weight[:, :3], threshold, delay[:, :3], 9.0, **response.constants, index=index)
    assert ((found[0] <= times + 1e-12) & (times <= found[1] + 1e-12)).all()
