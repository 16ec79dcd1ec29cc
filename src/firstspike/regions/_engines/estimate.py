"""The regions of a line or a plane are estimated from the boundaries that a few short probes cross."""

import math

import numpy as np

from firstspike._support.arrays import Floats
from firstspike.regions._engines.program import Program, has_signed_stage, synapses
from firstspike.regions._engines.tiling.tiles import Tiling
from firstspike.regions._engines.walk.steps import walk_steps
from firstspike.regions._engines.walk.wiring import Wiring, wiring_of

_PROBES = 8
_LONGEST, _SHORTEST, _THINNESS = 2.0**-4, 2.0**-36, 2.0**-10
_CAUTIOUS = 2.0**-18
"""A network that is slow to tile starts with a strip of this length."""
_ENOUGH_EVENTS, _FEWEST_TILES = 64, 12
_UNLUCKY_MISSES = 4
_QUICKLY_TILED_SYNAPSES = 1 << 13


def is_slow_to_tile(program: Program) -> bool:
    """Return whether even a plane's first cell may take long, as in a large network whose spikes can jump."""
    jumps = has_signed_stage(program) or bool(program.stages["jumps"].any())
    return jumps and synapses(program) > _QUICKLY_TILED_SYNAPSES


def estimate_plane(program: Program, forms: Floats, sizes: Floats, box: Floats, harmless: float = 0) -> float:
    """Estimate the regions of a plane from probes along its two axes.

    Lines in all directions that cross the axes `m` and `n` times meet in about `π·m·n/4` points. Probing
    stops once even a generous estimate is below `harmless`.
    """
    rng, sides = np.random.default_rng(0), box[:, 1] - box[:, 0]
    strata = rng.permuted(np.tile(np.arange(_PROBES), (2, 2, 1)), axis=2).transpose(2, 0, 1)
    # Thin strips serve as probes, since walking along lines would compile a second engine.
    crossings, lengths = np.zeros(2), [_CAUTIOUS if is_slow_to_tile(program) else _LONGEST] * 2
    for probes, starts in enumerate(box[:, 0] + sides * (strata + 0.25) / _PROBES, 1):
        for axis, start in enumerate(starts):
            shape = sides * np.where(np.arange(2) == axis, 1, _THINNESS)
            tiles, length = _strip(program, forms, sizes, start, shape, lengths[axis])
            crossings[axis] += max(tiles - 1, 0) / length
            lengths[axis] = _fitting(length, tiles)
        if _regions((crossings + _UNLUCKY_MISSES / _LONGEST) / probes) < harmless:
            break
    return _regions(crossings / probes)


def estimate_line(program: Program, forms: Floats, sizes: Floats, harmless: float) -> float:
    """Estimate the regions of a line. Probing stops once even a generous estimate is below `harmless`."""
    wiring, crossings = wiring_of(program), 0.0
    for probes, stratum in enumerate(np.random.default_rng(0).permutation(_PROBES), 1):
        probe = np.column_stack([forms @ [1, (stratum + 0.25) / _PROBES], forms[:, 1] * _LONGEST])
        crossings += _crossings(program, probe, sizes, wiring)
        if (crossings + _UNLUCKY_MISSES / _LONGEST) / probes < harmless:
            break
    return crossings / probes + 1


def _crossings(program: Program, probe: Floats, sizes: Floats, wiring: Wiring) -> float:
    """Estimate how many boundaries cross a whole side, from a probe that covers `_LONGEST` of that side."""
    # The first event is the state at the start.
    met, walk, reached = -1, walk_steps(program, wiring, probe, sizes, steps=2 * _ENOUGH_EVENTS), 0.0
    while met < _ENOUGH_EVENTS and reached < 1:
        batch, reached = next(walk)
        met += len(batch.events)
    return met / max(reached, 2.0**-40) / _LONGEST


def _strip(
    program: Program, forms: Floats, sizes: Floats, start: Floats, shape: Floats, length: float
) -> tuple[int, float]:
    """Resize a thin strip until it has some tiles, but few. Return their number and the strip's length."""
    may_grow = True
    while True:
        box = np.column_stack([start, start + length * shape])
        tiles, share = Tiling(program, forms, sizes, box).first_tiles(2 * _ENOUGH_EVENTS)
        if share < 1 and length >= _SHORTEST:
            length, may_grow = length * max(share / 4, _SHORTEST**0.25), False
        elif may_grow and tiles < _FEWEST_TILES and length < _LONGEST:
            length = _fitting(length, tiles)
        else:
            return tiles, length


def _fitting(length: float, tiles: int) -> float:
    """Give the length of a strip with enough tiles, where one of this length had so many."""
    return min(length * _ENOUGH_EVENTS / 2 / (tiles + 1), _LONGEST)


def _regions(crossings: Floats) -> float:
    return math.pi / 4 * crossings.prod() + crossings.sum() + 1
