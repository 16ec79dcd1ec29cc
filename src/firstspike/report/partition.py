"""Figures of the regions on one or several planes, and a safe way to write any figure."""

import os
from pathlib import Path

from matplotlib.figure import Figure

from firstspike._support.atomic import check_writable
from firstspike.regions._plane.figure import partition_figure
from firstspike.report._page import write_figure

__all__ = ["partition_figure", "save_figure"]

_DPI = 200


def check_figure_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that `save_figure` would refuse, before any long work is done for it."""
    if Path(path).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"cannot write {path}: the name must end in .png, .svg or .pdf")
    check_writable(path)


def save_figure(figure: Figure, path: str | os.PathLike[str], dpi: int = _DPI) -> None:
    """Write a figure as `.png`, `.svg` or `.pdf`, whole or not at all."""
    check_figure_path(path)
    write_figure(figure, path, dpi=dpi, bbox_inches="tight")
