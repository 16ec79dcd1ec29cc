"""The classes on a plane are sampled on a grid, which is refined only along the decision boundary."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from firstspike._graph.evaluation import evaluate, rows_at_once
from firstspike._graph.slices import Slice
from firstspike._runtime.threads import in_chunks
from firstspike._support.arrays import Floats, Indices, Mask
from firstspike.regions._cells import classes_of

_FINEST = 1024
_PASSES_A_MIXED_CELL = 5
"""Halving a cell on the boundary takes about this many new forward passes."""
_BISECTIONS = 24


def at_points(view: Slice, points: Floats, work: Callable[[Tensor], np.ndarray]) -> np.ndarray:
    """Apply `work` to the inputs at local points, in batches on all threads."""

    def of_chunk(chunk: slice) -> np.ndarray:
        return work(torch.from_numpy(view.forms[:, 0] + points[chunk] @ view.forms[:, 1:].T))

    return np.concatenate(in_chunks(of_chunk, len(points), rows_at_once(view), "forward passes"))


def classes_at(view: Slice, points: Floats) -> Indices:
    return at_points(view, points, lambda x: classes_of(view.description.decider, evaluate(view, x).numpy()))


def sample_classes(view: Slice, box: Floats, passes: int) -> tuple[Indices, int]:
    """Find the classes on a square grid over a local box, and say how many forward passes that took.

    Rows go by `b` and columns by `a`. A point takes a neighbour's class unless it lies beside the boundary.
    """
    cells = 32 if passes < 4 * 65**2 else 64
    classes, known = np.zeros((cells + 1,) * 2, np.int64), np.zeros((cells + 1,) * 2, bool)
    wanted = ~known
    while True:
        # Each round follows the boundary into the cells that the last one has shown it to enter.
        while wanted.any() and known.sum() < 2 * passes:
            classes[wanted] = classes_at(view, grid_points(box, np.argwhere(wanted), len(classes)))
            known |= wanted
            wanted = _corners_of(_mixed(classes)) & ~known
        cost = _PASSES_A_MIXED_CELL * _mixed(classes).sum()
        if not cost or len(classes) > _FINEST or known.sum() + cost > passes:
            return classes, int(known.sum())
        classes, known = (
            classes.repeat(2, 0).repeat(2, 1)[:-1, :-1],
            known.repeat(2, 0).repeat(2, 1)[:-1, :-1],
        )
        known[1::2] = known[:, 1::2] = False
        wanted = _corners_of(_mixed(classes)) & ~known


def grid_points(box: Floats, places: np.ndarray, size: int) -> Floats:
    """Turn rows and columns `[..., 2]` of a grid with `size` points on each side into points of its box."""
    return box[:, 0] + places[..., ::-1] / (size - 1) * np.ptp(box, axis=1)


def boundary_of(classes: Indices, box: Floats) -> Floats:
    """Join the middles of the grid's edges whose ends differ, as segments `[segments, 2 ends, 2]`."""
    cells, corners = np.argwhere(_mixed(classes)), np.array([[0, 0], [0, 1], [1, 1], [1, 0]])
    ring = classes[tuple((cells[:, None] + corners).T)].T
    cell, edge = np.nonzero(ring != np.roll(ring, -1, 1))
    middles = cells[cell] + (corners + np.roll(corners, -1, 0))[edge] / 2
    # The middles of one cell meet at their mean, which also serves where three classes meet.
    hubs = np.column_stack([np.bincount(cell, one) for one in middles.T]) / np.bincount(cell)[:, None]
    return grid_points(box, np.stack([middles, hubs[cell]], 1), len(classes))


def point_on_boundary(view: Slice, box: Floats, classes: Indices, near: Floats) -> Floats | None:
    """Find a local point on the decision boundary by bisecting the grid's nearest edge that crosses it."""
    steps = [(np.argwhere(np.diff(classes, axis=axis)), np.eye(2)[axis]) for axis in (0, 1)]
    edges = grid_points(
        box, np.concatenate([np.stack([at, at + step], 1) for at, step in steps]), len(classes)
    )
    if not len(edges):
        return None
    ends = edges[np.linalg.norm((edges.mean(1) - near) / np.ptp(box, axis=1), axis=1).argmin()]
    first = classes_at(view, ends[:1])[0]
    for _ in range(_BISECTIONS):
        middle = ends.mean(0, keepdims=True)
        ends[int(classes_at(view, middle)[0] != first)] = middle
    return ends.mean(0)


def _mixed(classes: Indices) -> Mask:
    """Mark the cells of the grid whose corners differ in class."""
    first = classes[:-1, :-1]
    return (first != classes[1:, :-1]) | (first != classes[:-1, 1:]) | (first != classes[1:, 1:])


def _corners_of(cells: Mask) -> Mask:
    wide = np.pad(cells, 1)
    return wide[:-1, :-1] | wide[1:, :-1] | wide[:-1, 1:] | wide[1:, 1:]
