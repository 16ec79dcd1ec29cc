"""These kernels find which class wins on a polygon, and cut a polygon on which several do.

Polygons are runs of `CORNER`. `forms [polygons, classes, 3]` are scores, of which the first largest wins.
"""

from typing import Any

import numpy as np

from firstspike._graph.ties import ROUNDING
from firstspike._runtime.compiled import lean_kernel
from firstspike._runtime.records import copy_record
from firstspike._runtime.short_loops import inlined_subroutine, short_subroutine
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._engines.program import scramble
from firstspike.regions._engines.tiling.polygon import area

PART = np.dtype([("first", np.int64), ("corners", np.int64), ("winner", np.int64), ("parent", np.int64)])
NO_ROOM = -1


@inlined_subroutine
def _at(forms: Floats, k: int, corner: Any) -> float:
    return forms[np.uintp(k), 0] + forms[np.uintp(k), 1] * corner.x + forms[np.uintp(k), 2] * corner.y


@lean_kernel
def find_winners(
    corners: np.ndarray,
    starts: Indices,
    forms: Floats,
    sizes: Floats,
    winners: Indices,
    contested: Mask,
    areas: Floats,
) -> None:
    """Find a class that wins at each polygon's first corner, or −1, and whether another comes near it."""
    for k in range(len(winners)):
        polygon = corners[starts[k] : starts[k + 1]]
        winners[k], contested[k] = _winner(polygon, forms[k], sizes[k])
        areas[k] = area(polygon)


@inlined_subroutine
def _winner(polygon: np.ndarray, forms: Floats, sizes: Floats) -> tuple[int, bool]:
    winner, best, second, size, steepness, width = -1, -np.inf, -np.inf, 0.0, 0.0, 0.0
    for k in range(len(forms)):
        value = _at(forms, k, polygon[0])
        winner, second, best = k if value > best else winner, max(second, min(value, best)), max(best, value)
        size, steepness = max(size, sizes[k]), max(steepness, abs(forms[k, 1]), abs(forms[k, 2]))
    for corner in polygon:
        width = max(width, abs(corner.x - polygon[0].x) + abs(corner.y - polygon[0].y))
    if second == -np.inf or best - second > 4 * ROUNDING * size + 2 * steepness * width:
        return winner, False
    for corner in polygon:
        bar = _at(forms, winner, corner) - 2 * ROUNDING * size
        for k in range(len(forms)):
            if k != winner and _at(forms, k, corner) >= bar:
                return winner, True
    return winner, False


@lean_kernel
def cut_contested(
    corners: np.ndarray,
    starts: Indices,
    forms: Floats,
    sizes: Floats,
    chosen: Indices,
    layer: int,
    salt: int,
    pool: np.ndarray,
    parts: np.ndarray,
) -> int:
    """Let the classes that can win on each chosen polygon challenge in turn. Returns the number of parts.

    Their corners lie in `pool`, among others. Cuts are named from `salt` on.
    """
    count = top = 0
    for parent in chosen:
        polygon, first_part = corners[starts[parent] : starts[parent + 1]], count
        if count == len(parts) or top + len(polygon) > len(pool):
            return NO_ROOM
        for k in range(len(polygon)):
            copy_record(polygon[k], pool[top + k])
        whole, scores, score_sizes = parts[count], forms[parent], sizes[parent]
        whole.first, whole.corners, whole.winner, whole.parent = top, len(polygon), -1, parent
        count, top = count + 1, top + len(polygon)
        for challenger in range(forms.shape[1]):
            if _is_beaten(polygon, scores, score_sizes, challenger):
                continue
            for part in parts[first_part:count]:
                if count == len(parts) or top + 4 * part.corners > len(pool):
                    return NO_ROOM
                cut = scramble(np.uint64(salt + count))
                used = _challenge(pool, top, part, parts[count], scores, score_sizes, challenger, cut, layer)
                count, top = count + (used > 0), top + used
    return count


@short_subroutine
def _is_beaten(polygon: np.ndarray, forms: Floats, sizes: Floats, k: int) -> bool:
    for other in range(len(forms)):
        beaten = True
        for corner in polygon:
            beaten &= _at(forms, k, corner) - _at(forms, other, corner) < -2 * ROUNDING * (
                sizes[k] + sizes[other]
            )
        if beaten:
            return True
    return forms[k, 0] == -np.inf


@short_subroutine
def _challenge(
    pool: np.ndarray,
    top: int,
    part: Any,
    won: Any,
    forms: Floats,
    sizes: Floats,
    challenger: int,
    cut: np.uint64,
    layer: int,
) -> int:
    """If the challenger takes only some of a part, that is `won`. Returns how many corners were added."""
    champion, polygon = part.winner, pool[part.first : part.first + part.corners]
    if champion < 0:
        part.winner = challenger
        return 0
    ours, theirs = forms[challenger], forms[champion]
    slack = ROUNDING * (sizes[challenger] + sizes[champion])
    gain, ahead, behind = (ours[0] - theirs[0], ours[1] - theirs[1], ours[2] - theirs[2], slack), False, False
    for corner in polygon:
        ahead, behind = ahead or _lead(gain, corner) > 0, behind or _lead(gain, corner) < 0
    if not (ahead and behind):
        part.winner = challenger if ahead else champion
        return 0
    part.first, part.corners = top, _clip(polygon, gain, -1.0, cut, layer, pool[top:])
    won.first, won.winner, won.parent = top + part.corners, challenger, part.parent
    won.corners = _clip(polygon, gain, 1.0, cut, layer, pool[won.first :])
    return part.corners + won.corners


@short_subroutine
def _lead(gain: tuple[float, float, float, float], corner: Any) -> float:
    lead = gain[0] + gain[1] * corner.x + gain[2] * corner.y
    return lead if abs(lead) > gain[3] + (abs(gain[1]) + abs(gain[2])) * corner.spread else 0.0


@short_subroutine
def _clip(
    polygon: np.ndarray, gain: tuple[float, ...], sign: float, cut: np.uint64, layer: int, kept: np.ndarray
) -> int:
    count = 0
    for k in range(len(polygon)):
        corner, following = polygon[k], polygon[k + 1 if k + 1 < len(polygon) else 0]
        here, there = sign * _lead(gain, corner), sign * _lead(gain, following)
        if here >= 0:
            copy_record(corner, kept[count])
            count += 1
        if min(here, there) < 0 < max(here, there):
            copy_record(corner, kept[count])
            crossing, share = kept[count], here / (here - there)
            crossing.x += share * (following.x - corner.x)
            crossing.y += share * (following.y - corner.y)
            crossing.spread = max(corner.spread, following.spread)
            count += 1
        if here >= 0 > there:
            kept[count - 1].cut, kept[count - 1].layer = cut, layer
    return count
