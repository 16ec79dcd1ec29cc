"""This package reads a `.nir` file as a network of neurons that fire once, in continuous time."""
