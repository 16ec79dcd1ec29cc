"""Samples of events, from sensors, tables and arrays."""
