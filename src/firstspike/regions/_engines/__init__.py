"""Four engines search for regions, and share the modules that lie beside them.

`walk` searches a line, `tiling` a plane, and `polytopes` up to eight dimensions, all in compiled float64.
They run a `Program`, which `assembly` makes from a slice of the network. `rational` searches any dimension in
exact arithmetic, and so settles the doubts that the others leave.
"""
