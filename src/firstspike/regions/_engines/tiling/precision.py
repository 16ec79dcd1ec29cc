"""These kernels keep the sizes of the tiling's forms close to their true errors."""

from typing import Any

import numpy as np

from firstspike._runtime.short_loops import short_subroutine
from firstspike._runtime.simd import absolute, any_less, full, load, maximum, total, where_less
from firstspike._support.arrays import Floats
from firstspike.regions._engines.noise import measured_sizes, trace_noise
from firstspike.regions._engines.program import (
    CONSTANT,
    CONSTANT_SIZE,
    LANES,
    SLOPE_SIZE,
    X_SLOPE,
    Y_SLOPE,
    Program,
)
from firstspike.regions._engines.tiling.neuron import node_form
from firstspike.regions._engines.tiling.polygon import inner_point
from firstspike.regions._engines.tiling.state import Tiler


@short_subroutine
def catch_up(program: Program, tiler: Tiler, k: int, polygon: np.ndarray) -> None:
    """Bring the noise of the stages before `k` up to date."""
    tops = tiler.tops[0]
    if tops.traced < k:
        x, y = inner_point(polygon, 0)
        for earlier in range(tops.traced, k):
            trace_noise(program, earlier, tiler.forms, tiler.scratch.noise, x, y)
        tops.traced = k


@short_subroutine
def check_units(program: Program, tiler: Tiler, k: int, polygon: np.ndarray) -> None:
    """Measure anew the sizes that look loose in a stage that is decided all over the cell."""
    stage, forms, average = program.stages[k], tiler.forms, 0.0
    end = stage.first_node + stage.units
    for tile in range(stage.first_node, end, LANES):
        magnitude, size = _magnitudes(program, forms, tile, end)
        if any_less(maximum((magnitude + average) * program.loose, stage.harmless_size), size):
            average = average or _average_magnitude(program, forms, stage)
            _measure_loose(program, tiler, k, polygon, tile, average)


@short_subroutine
def _average_magnitude(program: Program, forms: Floats, stage: Any) -> float:
    """Return the mean magnitude of a stage's forms. It is never zero, which stands for an unknown one."""
    end, magnitudes = stage.first_node + stage.units, full(forms, 0)
    for tile in range(stage.first_node, end, LANES):
        magnitude, _ = _magnitudes(program, forms, tile, end)
        magnitudes = magnitudes + where_less(magnitude, np.inf, magnitude, 0)
    return total(magnitudes) / stage.units + 1e-300


@short_subroutine
def _measure_loose(
    program: Program, tiler: Tiler, k: int, polygon: np.ndarray, tile: int, average: float
) -> None:
    stage, forms = program.stages[k], tiler.forms
    end = stage.first_node + stage.units
    # This goes node by node, so that no size depends on which cells this thread has seen.
    for node in range(tile, min(tile + LANES, end)):
        form = node_form(forms, node)
        if (abs(form[CONSTANT]) + abs(form[X_SLOPE]) + abs(form[Y_SLOPE]) + average) * program.loose < form[
            CONSTANT_SIZE
        ] + form[SLOPE_SIZE]:
            catch_up(program, tiler, k + 1, polygon)
            forms[CONSTANT_SIZE, node], forms[SLOPE_SIZE, node] = measured_sizes(tiler.scratch.noise, node)


@short_subroutine
def _magnitudes(program: Program, forms: Floats, tile: int, end: int) -> tuple[Any, Any]:
    """Return the magnitudes of a tile of forms, and of their sizes. Nodes from `end` on count as zero."""
    width, numbers = forms.shape[1], load(program.node_numbers, tile)
    magnitude = absolute(load(forms, tile)) + absolute(load(forms, X_SLOPE * width + tile))
    magnitude = magnitude + absolute(load(forms, Y_SLOPE * width + tile))
    size = load(forms, CONSTANT_SIZE * width + tile) + load(forms, SLOPE_SIZE * width + tile)
    return where_less(numbers, end, magnitude, 0), where_less(numbers, end, size, 0)
