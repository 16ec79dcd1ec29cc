"""The tiles of all strata add up to an estimate of the count, with an interval and a map of density."""

import math
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import scipy

from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Floats
from firstspike.regions._plane.result import PlaneRegions
from firstspike.regions._plane.search import PlaneSearch, SmallSearch
from firstspike.regions._search import TooManyRegionsError
from firstspike.regions._sketch.strata import choose_strata
from firstspike.regions._sketch.tiles import Stratum

_FEWEST_STRATA, _MOST_STRATA = 32, 512
_CELLS_A_STRATUM = 200
_TILES_A_STRATUM = 3
"""A stratum pays for two tiles, and for about one more in its pilot and along the rim."""
_LEAST_FREEDOM = 4
"""One tile that stands out is an error of about its own size, and not of the twelve times that t allows."""
_NEIGHBOURS = 5
_FULL_MAP = 24


class Census(NamedTuple):
    """The number of regions on a plane, and how they are spread over rectangles that fill its box."""

    count: int  # type: ignore[assignment]
    interval: tuple[int, int]
    is_estimate: bool
    searched: int
    boxes: Floats
    """The rectangles in `(a, b)`, as `[rectangles, 2, 2]`."""
    regions: Floats
    """The number of regions in each rectangle."""


def take_census(whole: PlaneSearch, budget: int, seed: int) -> Census:
    """Count a plane's regions from about `budget` cells. A plane that has no more is searched whole."""
    random, most = (
        np.random.default_rng(seed),
        min(max(budget // _CELLS_A_STRATUM, _FEWEST_STRATA), _MOST_STRATA),
    )
    boxes, guesses = choose_strata(whole.view, whole.local_box, most, random)
    target = budget // (_TILES_A_STRATUM * len(boxes))
    # Each stratum has its own random numbers, so that the threads change no result.
    strata = [
        Stratum(whole, box, target, own) for box, own in zip(boxes, random.spawn(len(boxes)), strict=True)
    ]
    whole.assembled  # noqa: B018 (the threads would each assemble the network)
    pilots = in_chunks(lambda k: strata[k.start].pilot(guesses[k.start]), len(strata), 1, "first tiles")
    if sum(pilot.cells for pilot in pilots) <= budget:
        with suppress(TooManyRegionsError):
            return _full_census(PlaneRegions(SmallSearch.within(whole, None, 2 * budget)))
    pairs = np.array(
        in_chunks(lambda k: strata[k.start].estimates(pilots[k.start].parts), len(strata), 1, "tiles")
    )
    count, margin = max(1 + pairs.mean(1).sum(), 1), _margin(pairs)
    interval = max(math.floor(count - margin), 1), math.ceil(count + margin)
    regions, boxes = (
        _smoothed(boxes, pairs.mean(1), count),
        whole.frame.from_local(boxes.swapaxes(1, 2)).swapaxes(1, 2),
    )
    return Census(round(count), interval, True, sum(one.searched for one in strata), boxes, regions)


def _margin(pairs: Floats) -> float:
    """Find half the width of the 95% interval, by Student's t with Satterthwaite's degrees of freedom."""
    variances = np.square(np.diff(pairs)) / 4
    if not (total := variances.sum()):
        return 0.0
    return float(
        scipy.special.stdtrit(max(total**2 / np.square(variances).sum(), _LEAST_FREEDOM), 0.975) * total**0.5
    )


def _smoothed(boxes: Floats, regions: Floats, count: float) -> Floats:
    """Share the count among the strata, each by its own and its neighbours' density, since one is noisy."""
    areas = np.ptp(boxes, axis=2).prod(1)
    neighbours = scipy.spatial.KDTree(boxes.mean(2)).query(boxes.mean(2), _NEIGHBOURS)[1]
    shares = areas * regions.clip(min=0)[neighbours].sum(1) / areas[neighbours].sum(1)
    shares = shares if shares.any() else areas
    return count * shares / shares.sum()


def _full_census(plane: PlaneRegions) -> Census:
    vertices, starts = plane.polygons.flat, plane.polygons.starts
    centres = np.empty((plane.count, 2))
    centres[plane.region_of_polygon] = np.add.reduceat(vertices, starts[:-1]) / np.diff(starts)[:, None]
    box, parts = plane.frame.box, min(_FULL_MAP, 1 + math.isqrt(plane.count // 8))
    regions, (a, b) = np.histogramdd(centres.clip(*box.T), parts, box.tolist())
    boxes = np.array([[a[i : i + 2], b[j : j + 2]] for i in range(parts) for j in range(parts)])
    return Census(plane.count, (plane.count, plane.count), False, plane.polygon_count, boxes, regions.ravel())
