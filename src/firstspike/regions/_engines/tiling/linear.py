"""These kernels send forms through linear stages, and add anew only the inputs that have changed."""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import absolute, full, load, multiply_add, square_root, store
from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    NARROWEST_TILE,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)
from firstspike.regions._engines.tiling.neuron import node_form, set_node_form
from firstspike.regions._engines.tiling.state import Tiler


@short_subroutine
def sum_inputs(program: Program, forms: Floats, stage: Any, sums: Floats) -> None:
    width = sums.shape[1]
    for j in range(0, stage.units, LANES):
        store(sums, j, load(program.levels, stage.first_node + j))
        for row in range(X_SLOPE, SLOPE_SIZE + 1):
            store(sums, row * width + j, full(sums, 0))
    for i in range(stage.inputs):
        _add_input(program, forms, stage, i, sums)


@short_subroutine
def _add_input(program: Program, forms: Floats, stage: Any, i: int, sums: Floats) -> None:
    """Add to a stage's sums. Sizes go in as squares: rounding errors add like a random walk."""
    source, width = np.uintp(stage.first_source + i), sums.shape[1]
    value, x, y, size, slope_size = node_form(forms, program.sources[source])
    if size == 0 and slope_size == 0:
        return
    for index in range(
        np.uintp(program.first_runs[source]), np.uintp(program.first_runs[source + np.uintp(1)])
    ):
        run = program.runs[index]
        if stage.width < NARROWEST_TILE:
            for unit in range(np.uintp(run.first_unit), np.uintp(run.end_unit)):
                weight = program.numbers[np.uintp(run.weight + np.intp(unit))]
                sums[CONSTANT, unit] += weight * value
                sums[X_SLOPE, unit] += weight * x
                sums[Y_SLOPE, unit] += weight * y
                sums[CONSTANT_SIZE, unit] += (weight * size) ** 2
                sums[SLOPE_SIZE, unit] += (weight * slope_size) ** 2
            continue
        for j in range(run.first_unit, run.end_unit, LANES):
            weight = load(program.numbers, run.weight + j)
            _add_tile(sums, j, weight, value)
            _add_tile(sums, X_SLOPE * width + j, weight, x)
            _add_tile(sums, Y_SLOPE * width + j, weight, y)
            _add_tile(sums, CONSTANT_SIZE * width + j, weight * weight, size**2)
            _add_tile(sums, SLOPE_SIZE * width + j, weight * weight, slope_size**2)


@short_subroutine
def _add_tile(sums: Floats, place: int, weights: Any, factor: float) -> None:
    store(sums, place, multiply_add(weights, factor, load(sums, place)))


@short_subroutine
def set_aside_open_units(program: Program, tiler: Tiler, cell: Any, varying: np.ndarray) -> None:
    """List the cell's open units, and give them forms that add nothing to a sum."""
    varying[0] = cell.open
    for slot in range(cell.open):
        node = tiler.units[tiler.indices[cell.first_open + slot]].node
        varying[1 + slot] = node - program.stages[cell.stage].first_node
        set_node_form(tiler.forms, node, (0.0, 0.0, 0.0, 0.0, 0.0))


@short_subroutine
def settle_outputs(program: Program, tiler: Tiler, cell: Any) -> None:
    """Each time half of the last open units are decided, add those to the outputs for all descendants.

    A tile then adds only a few units, however wide their layer is.
    """
    k = cell.stage + 1
    if k == len(program.stages) or not (program.stages[k].trailing and program.stages[k].follows_units):
        return
    before = cell.settled or k
    if tiler.varying[before, 0] >= 2 * cell.open + 2:
        cell.settled = max(before + 1, len(program.stages))
        set_aside_open_units(program, tiler, cell, tiler.varying[cell.settled])
        _add_varying(program, tiler, program.stages[k], before, tiler.sums[cell.settled])


@short_subroutine
def _add_varying(program: Program, tiler: Tiler, stage: Any, known: int, sums: Floats) -> None:
    for row in range(len(sums)):
        for j in range(row * sums.shape[1], row * sums.shape[1] + stage.units, LANES):
            store(sums, j, load(tiler.sums[known], j))
    for i in tiler.varying[known, 1 : 1 + tiler.varying[known, 0]]:
        _add_input(program, tiler.forms, stage, i, sums)


@short_subroutine
def apply_linear(program: Program, tiler: Tiler, cell: Any) -> None:
    stage, forms, sums = program.stages[cell.stage], tiler.forms, tiler.sums[-1]
    if stage.follows_units:
        _add_varying(program, tiler, stage, cell.settled or cell.stage, sums)
    else:
        sum_inputs(program, forms, stage, sums)
    width, height = forms.shape[1], sums.shape[1]
    for j in range(0, stage.units, LANES):
        node = stage.first_node + j
        value, x, y = load(sums, j), load(sums, X_SLOPE * height + j), load(sums, Y_SLOPE * height + j)
        size = (
            square_root(load(sums, CONSTANT_SIZE * height + j))
            + absolute(value)
            + load(program.level_sizes, node)
        )
        slope_size = square_root(load(sums, SLOPE_SIZE * height + j)) + absolute(x) + absolute(y)
        for row, lanes in enumerate((value, x, y, size, slope_size)):
            store(forms, row * width + node, lanes)
