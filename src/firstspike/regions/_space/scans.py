"""A scan feeds the cells of a space to the reducer of a question."""

import numpy as np

from firstspike._graph.decider import NO_CLASS
from firstspike.regions._cells import Cells, ClassPieces
from firstspike.regions._engines.polytopes.record import Polytopes
from firstspike.regions._questions.reducer import AnyReducer, Fresh
from firstspike.regions._space.rational import RationalParts
from firstspike.regions._space.search import SpaceSearch
from firstspike.regions._space.sizes import SizeHistogram


def scan(search: SpaceSearch, fresh: Fresh[AnyReducer]) -> AnyReducer:
    return search.stream(fresh, lambda reducer, batch: reducer.add(_cells(batch)), "vertices", "outputs")


def scan_by_class(search: SpaceSearch, fresh: Fresh[AnyReducer]) -> AnyReducer:
    wanted = "classes", "points", "volumes", "states", "outputs"
    return search.stream(fresh, lambda reducer, batch: reducer.add(_class_pieces(batch)), *wanted)


def scan_sizes(search: SpaceSearch) -> SizeHistogram:
    def add(sizes: SizeHistogram, batch: Polytopes | RationalParts) -> None:
        sizes.add(batch.volumes() if isinstance(batch, RationalParts) else batch.parts["volume"])

    return search.stream(lambda: SizeHistogram(search.space.unit_volume), add, "volumes")


def _cells(batch: Polytopes | RationalParts) -> Cells:
    if isinstance(batch, RationalParts):
        return batch.cells()
    vertices, starts = batch.vertices[:, 1:].copy(), np.append(0, batch.parts["vertices"].cumsum())
    forms, sizes = batch.outputs[..., :-2].copy(), abs(batch.outputs[..., -2:])
    reach = np.maximum.reduceat(abs(vertices).max(1), starts[:-1])
    silent = np.isinf(forms[..., 0])
    forms[silent, 1:] = sizes[silent] = 0
    return Cells(vertices, starts, forms, sizes[..., 0] + sizes[..., 1] * reach[:, None])


def _class_pieces(batch: Polytopes | RationalParts) -> ClassPieces:
    if isinstance(batch, RationalParts):
        return batch.class_pieces()
    classes = np.where((batch.outputs[..., 0] < np.inf).any(1), batch.states.argmax(1), NO_CLASS)
    return ClassPieces.around(batch.points[:, 1:], classes, batch.parts["volume"])
