"""The graph of a network: its operations, how it is read from a module, how it is evaluated, and its files.

A *layer* is one operation, such as a convolution. Each layer is *lowered* to *stages*, which are rows of
*units* of one simple kind, a *primitive*. The network's inputs and all its units are numbered as *nodes*. A
*step* is an operation as the module performs it, before normalisation is folded into its neighbours.
"""
