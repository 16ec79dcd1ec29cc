"""A sketch shows a plane that is too large to search, or whose network is not piecewise linear.

`decisions` samples the classes with forward passes. `strata` cuts the box into rectangles, which are smaller
where forward passes show many boundaries. `tiles` searches a few random tiles of each such *stratum* in full,
and `estimate` turns what they hold into a count with an interval.
"""
