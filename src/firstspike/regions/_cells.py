"""Questions read convex cells in batches, in any dimension, with the outputs or the winning class on each."""

from typing import NamedTuple

import numpy as np

from firstspike._graph.decider import NO_CLASS, Decider
from firstspike._graph.description import Description
from firstspike._graph.ties import exceeds
from firstspike._support.arrays import Floats, Indices


class Cells(NamedTuple):
    """A batch of bounded convex cells, on each of which the network is affine.

    The cells lie in a domain's local coordinates, and all their arrays are contiguous.
    """

    vertices: Floats
    """The vertices of all cells are `[vertices, d]`. The vertices of one cell may come in any order."""
    starts: Indices
    """Cell `k` has the vertices `vertices[starts[k]:starts[k + 1]]`."""
    forms: Floats
    """Each output's constant and slopes on each cell, as `[cells, outputs, 1 + d]`.

    The constant lacks the domain's offset. A silent output has the constant `+inf` and slopes of zero.
    """
    sizes: Floats
    """The magnitude of the rounded terms behind each form, as `[cells, outputs]`. A silent output has 0."""

    def corners_of(self, cell: int) -> Floats:
        return self.vertices[self.starts[cell] : self.starts[cell + 1]]

    def centres(self) -> Floats:
        return np.add.reduceat(self.vertices, self.starts[:-1]) / np.diff(self.starts)[:, None]

    def scores(self, decider: Decider) -> "Cells":
        """Return the cells with a form for each class. The largest wins, and one that cannot is `-inf`."""
        forms, sizes = _scores(decider, self.forms, self.sizes)
        return self._replace(forms=forms, sizes=sizes)


class ClassPieces(NamedTuple):
    """A batch of convex pieces of cells, on each of which one class wins. They lie in local coordinates."""

    points: Floats
    starts: Indices
    """The mean of `points[starts[k]:starts[k + 1]]` lies well inside piece `k`."""
    classes: Indices
    """The class of each piece, or `NO_CLASS` where every output is silent."""
    volumes: Floats
    """The length, area or volume of each piece."""

    @staticmethod
    def around(centres: Floats, classes: Indices, volumes: Floats) -> "ClassPieces":
        """Return pieces that are given by one inner point each."""
        return ClassPieces(centres, np.arange(len(centres) + 1), classes, volumes)


class Jump(NamedTuple):
    """A place where the outputs jump, and a point on each side of it, in local coordinates."""

    place: Floats
    centres: Floats


def may_jump(description: Description) -> bool:
    """Return whether the network has a stage whose outputs can be discontinuous."""
    return any(stage.primitive.may_jump for stage in description.stages)


def classes_of(decider: Decider, outputs: Floats, sizes: Floats | None = None) -> Indices:
    """Return the class of each row of `outputs [..., outputs]`. A tie goes to the lower class, as in cells.

    If the outputs come with their `sizes`, those that agree up to rounding are tied.
    """
    rows = outputs.reshape(-1, outputs.shape[-1])
    sizes = np.zeros_like(rows) if sizes is None else sizes.reshape(rows.shape)
    forms, sizes = _scores(decider, rows[..., None], sizes)
    values, fires = forms[..., 0], (forms[..., 0] > -np.inf).any(1)
    gaps = np.where(fires, values.max(1), 0)[:, None] - values
    beaten = exceeds(gaps, sizes + np.take_along_axis(sizes, values.argmax(1)[:, None], 1))
    return np.where(fires, beaten.argmin(1), NO_CLASS).reshape(outputs.shape[:-1])


def _scores(decider: Decider, forms: Floats, sizes: Floats) -> tuple[Floats, Floats]:
    scores = np.ascontiguousarray(decider.scores(forms.swapaxes(1, 2)).swapaxes(1, 2))
    if decider.has_boundary:
        sizes = np.pad(sizes, [(0, 0), (1, 0)])
    if (silent := np.isposinf(scores[..., 0])).any():
        # Where the largest output wins, silence is later than any time.
        scores, rows = scores.copy(), np.flatnonzero(silent.any(1))
        scores[rows] = 0
        scores[rows, :, 0] = np.where(silent[rows] & ~silent[rows].all(1, keepdims=True), 0, -np.inf)
    return scores, sizes
