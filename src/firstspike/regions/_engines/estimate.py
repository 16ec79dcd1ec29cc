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
_ENOUGH_EVENTS = 64
_UNLUCKY_MISSES = 4
_WORTH_A_WALK = 1 << 13


def is_slow_to_tile(program: Program) -> bool:
    """Return whether even a plane's first cell may take long, as in a large network whose spikes can jump."""
    jumps = has_signed_stage(program) or bool(program.stages["jumps"].any())
    return jumps and synapses(program) > _WORTH_A_WALK


def estimate_plane(program: Program, forms: Floats, sizes: Floats, box: Floats, harmless: float = 0) -> float:
    """Estimate the regions of a plane from probes along its two axes.

    Lines in all directions that cross the axes `m` and `n` times meet in about `π·m·n/4` points. Probing
    stops once even a generous estimate is below `harmless`.
    """
    rng, sides = np.random.default_rng(0), box[:, 1] - box[:, 0]
    strata = rng.permuted(np.tile(np.arange(_PROBES), (2, 2, 1)), axis=2).transpose(2, 0, 1)
    # The plane's own kernel saves compiling the walk's.
    wiring = wiring_of(program) if is_slow_to_tile(program) else None
    crossings, lengths = np.zeros(2), [_LONGEST] * 2
    for probes, starts in enumerate(box[:, 0] + sides * (strata + 0.25) / _PROBES, 1):
        for axis, start in enumerate(starts):
            if wiring:
                probe = np.column_stack([forms @ [1, *start], forms[:, 1 + axis] * sides[axis] * _LONGEST])
                crossings[axis] += _crossings(program, probe, sizes, wiring)
            else:
                shape = sides * np.where(np.arange(2) == axis, 1, _THINNESS)
                tiles, length = _strip(program, forms, sizes, start, shape, lengths[axis])
                crossings[axis] += max(tiles - 1, 0) / length
                lengths[axis] = min(length * _ENOUGH_EVENTS / 2 / (tiles + 1), _LONGEST)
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
    """Shorten a thin strip until it has few tiles. Return their number and the strip's length."""
    while True:
        box = np.column_stack([start, start + length * shape])
        tiles, share = Tiling(program, forms, sizes, box).first_tiles(2 * _ENOUGH_EVENTS)
        if share == 1 or length < _SHORTEST:
            return tiles, length
        length *= max(share / 4, _SHORTEST**0.25)


def _regions(crossings: Floats) -> float:
    return math.pi / 4 * crossings.prod() + crossings.sum() + 1
