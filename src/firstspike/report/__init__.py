"""Figures and HTML pages. They draw results and compute none."""

__all__ = ["explorer", "order", "partition", "potential", "robustness", "spikes", "theory"]
