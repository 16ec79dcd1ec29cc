"""The compiled walk finds the regions on a line, by going from one boundary to the next.

The line is `start + s·step` for `s` from 0 to 1. Within a region, each node of the network has a *form*
`value + s·slope`, with a *size* that bounds its rounding as `_graph.ties` explains. Each unit knows the
position at which it is *due*, which is the first `s` at which its state could change. A *step* moves to the
earliest such position and updates the units that are due. A unit whose form has changed *publishes* it, and
the later stages that read it are updated in turn. So a step costs only as much as its change reaches.

A step that changes the pattern is an *event*. Its *spread* is how far rounding may have moved it along the
line. A tie that float64 cannot be trusted with is a *doubt*, as `ties` defines it. A *tile* is the 16 values
that one SIMD operation handles.

- `steps` holds the loop. `state` and `rows` say what it keeps, and `wiring` sets that up.
- `changes` passes new forms on, and `precision` keeps their sizes tight.
- `linear` and `bundles` update weighted sums, and `kinks` updates hinges and maxima.
- `positive` updates neurons whose spikes cannot jump, helped by `crossings` and `waiting`.
- `signed` solves any other neuron from its sorted `arrivals`. Two methods spare it most of that work.
  `tracking` follows single crossings in wide stages, with `swaps`, `running_sums` and `certificates`.
  `screen` tests all neurons of a stage at once, with `slots` and `skipping`.
- `pieces` turns the events into the pieces of the line, and walks the stretches in doubt again.
"""
