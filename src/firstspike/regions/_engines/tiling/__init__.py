"""This engine tiles a rectangle of a plane with convex polygons, in compiled float64.

It starts with the whole rectangle as one *cell*, and takes the stages in order. A unit that has one state all
over the cell is *decided*, and the others are *open*. The cell is split by the states of one open unit, and
the search goes on in each child, depth first. A cell without an open unit is a *tile*. Where rounding leaves
every open unit undecided, the cell is handed on as a doubt.

A child inherits only what is still in question: the open units, and their *undecided* inputs. An input that
is causal all over a cell is *folded* into its unit's *charge*, the threshold plus `Σ w·arrival`. So the work
for a tile does not grow with the number of synapses in the layer that cuts it.

A *form* is an affine function on the plane, with two *sizes* that bound its rounding. A cell's *outline* is
an inner point and its vertices. A *register tile* is a run of units that one vector holds.
"""
