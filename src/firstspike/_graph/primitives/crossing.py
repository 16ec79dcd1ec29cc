"""This module finds spike times and causal sets at one point, and takes a tie up to rounding for a tie."""

import numpy as np

from firstspike._graph.primitives.base import Measured
from firstspike._graph.ties import exceeds, typical
from firstspike._support.arrays import Floats, Indices


def first_crossings(
    weights: Floats,
    thresholds: Floats,
    arrivals: Floats,
    deadline: float | None,
    errors: Floats,
    drawn: Floats,
    drains: Floats,
    factors: Floats | None,
) -> Measured:
    """Find where each neuron's potential first reaches its threshold, with the rounding error of that time.

    `weights`, `arrivals` and `factors` are `[out, in]`, and `errors` are those of the inputs.
    """
    end, inputs = np.inf if deadline is None else deadline, len(errors)
    comes = (weights != 0) & (arrivals < end)
    order = np.where(comes, arrivals, np.inf).argsort(1)
    comes = np.take_along_axis(comes, order, 1)
    weight, arrival = (np.take_along_axis(values, order, 1) for values in (weights, arrivals))
    factor = np.broadcast_to(1.0, order.shape) if factors is None else np.take_along_axis(factors, order, 1)
    weight, arrival, size = np.where(
        comes, (weight, arrival, factor * typical(errors)[order] + abs(arrival)), 0
    )
    drain, threshold = drains[:, None], thresholds[:, None]
    slope, magnitude = weight.cumsum(1) - drain, abs(weight).cumsum(1) + drain
    charge, charge_size = threshold + (weight * arrival).cumsum(1), threshold + (abs(weight) * size).cumsum(1)

    more, end_size = np.pad(comes[:, 1:], [(0, 0), (0, 1)]), abs(deadline or 0)
    following = np.where(more, np.roll(arrival, -1, 1), end)
    rising = comes & exceeds(slope, magnitude)
    left = charge - np.where(rising, slope, 1) * following
    left_size = charge_size + magnitude * np.where(more, np.roll(size, -1, 1), end_size)

    def potential_errors(units: Indices, ranks: Indices, moments: Floats) -> tuple[Floats, Floats]:
        """Give the error that arrivals up to `ranks` pass on to the potential, and its own rounding."""
        heard = weight[units] * (np.arange(inputs) <= ranks[:, None])
        by_input = np.empty_like(heard)
        np.put_along_axis(by_input, order[units], heard * factor[units], 1)
        reach = abs(slope[units, ranks]) + np.linalg.norm(heard, axis=1) + drains[units]
        own = thresholds[units] + np.linalg.norm(heard * arrival[units], axis=1) + reach * abs(moments)
        return by_input @ errors, own

    units, ranks = np.nonzero(rising & (left != 0) & ~exceeds(abs(left), left_size))
    passed_on, own = potential_errors(units, ranks, following[units, ranks])
    next_rank = units, (ranks + 1) % inputs
    at_next = errors[order[next_rank]] * ((slope * more)[units, ranks] * factor[next_rank])[:, None]
    left_size[units, ranks] = typical(passed_on - at_next) + own

    # Touching the threshold at an arrival is a spike; at the deadline it is too late.
    crossed = rising & np.where(more, ~exceeds(left, left_size), exceeds(-left, left_size))
    fires, last = crossed.any(1), crossed.argmax(1)
    causal = np.zeros_like(crossed)
    np.put_along_axis(causal, order, fires[:, None] & (np.arange(inputs) <= last[:, None]), 1)

    units = np.arange(len(last))
    total = np.where(fires, slope[units, last], 1)
    time = charge[units, last] / total
    passed_on, own = potential_errors(units, last, time)
    error = np.where(fires[:, None], (passed_on + drawn * own[:, None]) / total[:, None], drawn * end_size)
    return Measured(np.where(fires, time, end), error, causal)
