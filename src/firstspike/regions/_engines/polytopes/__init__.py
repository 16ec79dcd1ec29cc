"""This engine finds the regions of a slice of up to eight dimensions, in compiled float64.

It starts with the whole domain as one convex *cell*, and takes the units in order. Where a unit has several
states in a cell, the cell is cut, and the search goes on in each part, depth first. A cell on which every
unit has one state is recorded. Where rounding leaves a cut undecided, the cell is handed on as a doubt.

A cell is kept as its *members*: vertices, rays and lines. Its *walls* are the half-spaces that have cut it,
and each member has a bit for every wall on which it lies. So a cut needs no linear program, as in the double
description method.

A *form* is an affine function of the coordinates. The *cut* is the form whose sign on the cell is being
tested. A stage's *open* units are those with several states in the cell that entered the stage. A *summit* is
a moment at which a potential can peak before its spike: an inhibitory arrival, or the deadline.
"""
