"""This engine finds the regions of a slice of any dimension, in exact arithmetic.

It takes the units in order, and divides each convex *cell* by the states that the next unit has there. A cell
is kept both as half-spaces and as its *generators*, which are vertices and rays. On a cell each node is a
*form*: an affine function with integer entries. A cell on which every unit has one state is a *part*.

The stored parameters are floats, so boundaries that should meet often miss each other by a sliver. Unless the
search is exact, each form therefore has a *shadow*, which says how it would move if the parameters were
rounded otherwise. That gives each half-space a *slack*, and a cut that only splits off less than its slack is
not made.

A *summit* is a moment at which a potential can peak before its spike: an inhibitory arrival, or the deadline.
A summit is *harmless* on a cell if the potential surely stays below the threshold there.
"""

from firstspike.regions._engines.rational.partition import Part, Partition, Pattern, states_of

__all__ = ["Part", "Partition", "Pattern", "states_of"]
