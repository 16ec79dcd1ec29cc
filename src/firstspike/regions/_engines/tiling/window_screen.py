"""These kernels find the first window of each neuron in a wide signed stage, a register tile at a time.

Neurons without delays share the order of their arrivals. That order is kept from the last cell, which is
usually a neighbour, so sorting it again takes one pass.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import (
    absolute,
    all_less,
    full,
    largest,
    load,
    maximum,
    minimum,
    multiply_add,
    square_root,
    store,
    where_less,
)
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)
from firstspike.regions._engines.tiling.neuron import NODE, WEIGHT, node_form
from firstspike.regions._engines.tiling.polygon import plus, write
from firstspike.regions._engines.tiling.state import Tiler
from firstspike.regions._engines.windows import SILENT_KEY, find_window, is_folded, rank_again

REACH, HEARD_WEIGHT, LEAST, GREATEST, OPPOSING = range(SLOPE_SIZE + 1, SLOPE_SIZE + 6)
"""These rows of `Tiler.heard` follow the form of the charge of the ranks that a neuron has heard."""
_RANKS_BETWEEN_CHECKS = 16


@short_subroutine
def rank_inputs(program: Program, tiler: Tiler, stage: Any, polygon: np.ndarray) -> int:
    """Sort the stage's inputs by their early times. Returns how many can come before the deadline."""
    ranking, forms, first = tiler.shared_ranking, tiler.forms, program.sources[stage.first_source]
    if not stage.reads_in_order:
        forms, first = tiler.gathered, 0
        for i in range(stage.inputs):
            for row in range(len(forms)):
                forms[row, i] = tiler.forms[row, np.uintp(program.sources[stage.first_source + i])]
    width, length = forms.shape[1], tiler.tops[0].blur
    for i in range(0, stage.inputs, LANES):
        value, x_slope, y_slope = (
            load(forms, first + i),
            load(forms, X_SLOPE * width + first + i),
            load(forms, Y_SLOPE * width + first + i),
        )
        low, high = full(forms, np.inf), full(forms, -np.inf)
        for vertex in polygon:
            here = multiply_add(x_slope, vertex.x, multiply_add(y_slope, vertex.y, value))
            low, high = minimum(low, here), maximum(high, here)
        size, slope_size = (
            load(forms, CONSTANT_SIZE * width + first + i),
            load(forms, SLOPE_SIZE * width + first + i),
        )
        rounding = multiply_add(slope_size, length, size * (4 * ROUNDING))
        store(ranking.keys, i, minimum(low - rounding, SILENT_KEY))
        store(ranking.lates, i, high + rounding)

    order = tiler.orders[stage.first_source :][: stage.inputs]
    count, members = rank_again(ranking, order, stage.deadline), np.uint64(0)
    for rank in range(np.uintp(count)):
        members += program.keys[order[rank]]
        tiler.members_before[rank + np.uintp(1)] = members
    return int(count)


@short_subroutine
def hear_tile(program: Program, tiler: Tiler, stage: Any, tile: int, count: int) -> None:
    """Fill `tiler.heard` for a tile of neurons: the ranks up to where each may fire, and their sums."""
    ranking, forms, heard, height = tiler.shared_ranking, tiler.forms, tiler.heard, stage.height
    weights, sources = program.numbers[stage.by_input + tile :], program.sources[stage.first_source :]
    threshold = load(program.numbers, stage.by_input + tile - height)
    drain = load(program.drains, stage.first_node + tile)
    reach = where_less(load(program.node_numbers, tile), stage.units, full(forms, count), 0)
    weight, least = 0 - drain, threshold * (1 - 4 * ROUNDING)
    for rank in range(count):
        early, late, added = (
            ranking.early[np.uintp(rank)],
            ranking.late[np.uintp(rank)],
            load(weights, ranking.order[np.uintp(rank)] * height),
        )
        before = multiply_add(weight, -early, least)
        weight, least = weight + added, multiply_add(added, where_less(0, added, early, late), least)
        after = multiply_add(weight, -early, least)
        reach = minimum(reach, where_less(0, before, where_less(0, after, np.inf, rank + 1.0), float(rank)))
        if not (rank + 1) % _RANKS_BETWEEN_CHECKS and all_less(reach, rank + 2.0):
            break

    weight, opposing, least, greatest = (
        0 - drain,
        drain,
        threshold * (1 - 4 * ROUNDING),
        threshold * (1 + 4 * ROUNDING),
    )
    value, x, y, squares, slope_squares = (
        threshold,
        full(forms, 0),
        full(forms, 0),
        full(forms, 0),
        full(forms, 0),
    )
    for rank in range(int(largest(reach))):
        i, early, late = (
            ranking.order[np.uintp(rank)],
            ranking.early[np.uintp(rank)],
            ranking.late[np.uintp(rank)],
        )
        form, added = (
            node_form(forms, sources[i]),
            where_less(float(rank), reach, load(weights, i * height), 0),
        )
        inhibition, square = minimum(added, 0), added * added
        weight, opposing = weight + added, opposing - inhibition
        least = multiply_add(inhibition, late - early, multiply_add(added, early, least))
        greatest = multiply_add(inhibition, early - late, multiply_add(added, late, greatest))
        value, x, y = (
            multiply_add(added, form[CONSTANT], value),
            multiply_add(added, form[X_SLOPE], x),
            multiply_add(added, form[Y_SLOPE], y),
        )
        # Rounding errors add like a random walk; a sum of magnitudes would grow far too fast with depth.
        squares = multiply_add(square, form[CONSTANT_SIZE] ** 2, squares)
        slope_squares = multiply_add(square, form[SLOPE_SIZE] ** 2, slope_squares)
    size = square_root(squares) + threshold + absolute(value)
    slope_size = square_root(slope_squares) + absolute(x) + absolute(y)
    for row, lanes in enumerate((value, x, y, size, slope_size, reach, weight, least, greatest, opposing)):
        store(heard, row * LANES, lanes)


@short_subroutine
def open_window(program: Program, tiler: Tiler, stage: Any, unit: Any, count: int) -> None:
    """Make a unit of a neuron of the tile that was heard. Its undecided arrivals go into the scratch."""
    j, ranking, arrivals = unit.node - stage.first_node, tiler.shared_ranking, tiler.scratch.arrivals
    heard, weights = (
        tiler.heard[:, np.uintp(j % LANES)],
        program.numbers[stage.weight + j * stage.row_length :],
    )
    reach, weight, opposing = int(heard[REACH]), heard[HEARD_WEIGHT], heard[OPPOSING]
    sums, magnitude = (reach, weight, heard[LEAST], heard[GREATEST]), weight + 2 * opposing
    first, end, _ = window = find_window(ranking, weights, count, sums, unit, magnitude, stage.deadline)
    charge = heard[CONSTANT], heard[X_SLOPE], heard[Y_SLOPE], heard[CONSTANT_SIZE], heard[SLOPE_SIZE]
    members, left = tiler.members_before[np.uintp(reach)], np.uintp(0)
    for rank in range(reach if stage.lacks_synapses else 0):
        i = ranking.order[np.uintp(rank)]
        members -= program.keys[i] * np.uint64(weights[i] == 0)
    for rank in range(first, end):
        i = ranking.order[np.uintp(rank)]
        if weights[i] == 0 or is_folded(ranking, window, reach, rank):
            continue
        source = program.sources[np.uintp(stage.first_source + i)]
        arrival = node_form(tiler.forms, source)
        if rank < reach:
            charge, weight, members = (
                plus(charge, -weights[i], arrival),
                weight - weights[i],
                members - program.keys[i],
            )
        write(arrivals[left], arrival)
        arrivals[left, WEIGHT], arrivals[left, NODE] = weights[i], source
        tiler.indices[np.uintp(unit.first_undecided) + left] = i
        left += np.uintp(1)
    write(unit.charge, charge)
    unit.weight, unit.opposing, unit.members, unit.undecided = weight, opposing, members, left
    unit.folded_until = ranking.latest[first - 1] if first else -np.inf
