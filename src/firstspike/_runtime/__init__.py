"""This package compiles, caches and runs kernels. It alone may use the internals of Numba and torch."""
