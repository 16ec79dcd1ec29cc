"""The rational engine on a whole domain, as the referee of the compiled ones."""

from unittest import mock

from gmpy2 import mpq

from firstspike.regions import _search
from firstspike.regions._engines.rational import Partition
from firstspike.regions._engines.rational.forms import rationals
from firstspike.regions._engines.rational.rectangles import tiles_of
from firstspike.regions._engines.rational.segments import Segment, pieces_of


def walk_line(description, start, end, exact=True):
    return pieces_of(Segment(description, start, end, exact).parts_between(mpq(0), mpq(1)))


def tile_plane(description, origin, u, v, box, exact=True):
    directions, sides = [rationals(u), rationals(v)], [rationals(side) for side in box]
    return tiles_of(
        description, list(Partition(description, rationals(origin), directions, sides, exact)), exact
    )


def without_doubts():
    """Within this context a search fails if float64 does not decide all of it."""
    settle = _search._Run._settle

    def only_if_exact(run, thread, doubt):
        assert run.search.exact, "float64 has left a doubt"
        return settle(run, thread, doubt)

    return mock.patch.object(_search._Run, "_settle", only_if_exact)
