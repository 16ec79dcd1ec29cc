"""A certificate shows that a signed neuron's potential stays below its threshold until the spike.

The potential could reach the threshold earlier only at a *peak*, where an arrival ends a rise. Neither a peak
nor the potential at a fixed time can grow faster than the neuron's *speed*, the sum of `|weight · slope|`
over its causal inputs. So a certificate holds a *guard time* that lies after all peaks, and a *margin* by
which the potential stays below the threshold up to that time. It lasts until the speed has used up the
margin, or until two arrivals swap after the guard time and make a new peak. `swaps` watches for those.

A neuron that does not fire by itself counts all its inputs, and its guard time is infinite.
"""

import numpy as np

from firstspike._runtime.compiled import subroutine
from firstspike._runtime.simd import (
    absolute,
    full,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    store,
    where_less,
)
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import Program
from firstspike.regions._engines.walk.crossings import SLOWEST
from firstspike.regions._engines.walk.rows import (
    EXPIRY,
    GUARD_TIME,
    MARGIN_AT_ZERO,
    RANK,
    REACH,
    RISE_SPEED,
    SOLVED_UNTIL,
    SORTED_SIZE,
    SORTED_SLOPE,
    SORTED_VALUE,
    THRESHOLD,
)
from firstspike.regions._engines.walk.slots import slacks, weights_of
from firstspike.regions._engines.walk.state import Walk, stage_lists, stage_rows

_MARGIN_SHARE = 0.75
"""A margin is this share of the highest peak's distance from the threshold. Less gives a later guard time."""


@subroutine
def certify(program: Program, walk: Walk, k: int, tile: int) -> None:
    """Give each neuron of a tile a new certificate for its present causal set."""
    stage, status, rows, s = program.stages[k], walk.statuses[k], stage_rows(walk, k), walk.position[0].s
    order, reach = walk.orders[status.order :], load(rows[REACH], tile)
    values, slopes, sizes = rows[SORTED_VALUE], rows[SORTED_SLOPE], rows[SORTED_SIZE]
    unused = load(program.node_numbers, 0) - (stage.units - tile - 1)
    heard = int(min(largest(where_less(0, unused, 0, reach)), status.arrived))
    tests = min(heard, stage_lists(walk, k)[RANK, stage.inputs] + 1)
    slack = slacks(stage, rows, tile, 0.0)[0]
    shortfall = least = load(rows[THRESHOLD], tile)
    weight, speed, guard = full(rows, 0), full(rows, 0), full(rows, -np.inf)
    time, size = 0.0, 0.0
    for rank in range(np.uintp(tests)):
        before, time = time, values[rank] + slopes[rank] * s
        size = max(size, sizes[rank], abs(values[rank]) + abs(slopes[rank]))
        synapse = weights_of(walk, stage, status, tile, np.intp(order[rank]))
        synapse = where_less(program.node_numbers[rank], reach, synapse, 0)
        shortfall, weight = multiply_add(weight, before - time, shortfall), weight + synapse
        speed = multiply_add(absolute(synapse), abs(slopes[rank]), speed)
        least = where_less(slack, weight, least, minimum(least, shortfall))
        guard = where_less(shortfall, least * _MARGIN_SHARE, guard, time)
    for rank in range(tests, heard):
        # These come after the deadline, but may move before it.
        synapse = where_less(rank, reach, weights_of(walk, stage, status, tile, np.intp(order[rank])), 0)
        speed = multiply_add(absolute(synapse), abs(slopes[rank]), speed)
    last = shortfall if stage.deadline < np.inf else where_less(0, weight, 0, shortfall)
    margin = where_less(reach, np.inf, least * _MARGIN_SHARE, minimum(least, last))
    margin = where_less(0, unused, np.inf, margin - slacks(stage, rows, tile, size)[1])
    store(rows[GUARD_TIME], tile, where_less(reach, np.inf, guard, np.inf))
    store(rows[RISE_SPEED], tile, speed)
    store(rows[MARGIN_AT_ZERO], tile, multiply_add(speed, s, margin))
    renew_expiry(rows, tile)


@subroutine
def renew_expiry(rows: Floats, tile: int) -> None:
    """Work out where the certificates of a tile run out. A neuron that was just solved may be safe longer."""
    used_up = load(rows[MARGIN_AT_ZERO], tile) / maximum(load(rows[RISE_SPEED], tile), SLOWEST)
    # `maximum` gives its second argument for NaN.
    store(rows[EXPIRY], tile, maximum(used_up, load(rows[SOLVED_UNTIL], tile)))
