"""Regions in exact arithmetic, on a slice of any dimension."""

from firstspike.regions._engines.rational.partition import Part, Partition, Pattern, states_of

__all__ = ["Part", "Partition", "Pattern", "states_of"]
