"""The explorer: the regions on a plane as one HTML file that needs no network."""

import json
import os
from collections.abc import Mapping, Sequence
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any
from urllib.parse import quote

import numpy as np

from firstspike._support.atomic import check_writable, replacing
from firstspike._support.progress import progress
from firstspike.regions import PlaneRegions
from firstspike.regions._figures import checked_class_names, class_colors
from firstspike.regions._plane import style
from firstspike.report.explorer._network import embedded_units, embedded_weights
from firstspike.report.explorer._payload import local, pack, rgb
from firstspike.report.explorer._wording import axes_text

__all__ = ["save_explorer"]

MAX_PANELS = 4
MAX_POLYGONS = 2_000_000
MAX_WEIGHTS = 10_000_000
MAX_UNITS = 5_000_000

_SCRIPTS = (
    "text", "plane", "network", "patterns", "paint", "marks", "axes", "legend", "cards", "details",
    "panel", "picture", "address", "gestures", "keys", "controls", "main",
)  # fmt: skip

Planes = PlaneRegions | Sequence[PlaneRegions]


def check_explorer_path(path: str | os.PathLike[str]) -> None:
    """Refuse a name that `save_explorer` would refuse, before any long work is done for it."""
    if Path(path).suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"cannot write {path}: the name must end in .html")
    check_writable(path)


def save_explorer(
    planes: Planes | Mapping[str, Planes],
    path: str | os.PathLike[str],
    *,
    title: str = "Regions on a plane",
    steps: Sequence[object] | None = None,
    class_names: Sequence[object] | None = None,
    sample_names: Sequence[object] | None = None,
    report: str | os.PathLike[str] | None = None,
) -> None:
    """Write a page on which to pan, zoom and point at regions.

    The page holds the network's weights, and the three samples of a plane that was laid through samples.
    Share it only with people who may see both.

    Args:
        planes: A result of `regions.plane` or `regions.plane_through`. A sequence of them, such as one for
            each epoch, gets a slider. A mapping from names to either puts them side by side. All must
            have the same box.
        path: An `.html` file.
        title: The heading of the page.
        steps: A name for each position of the slider.
        class_names: One for each class.
        sample_names: One for each of the three samples of `plane_through`.
        report: A file that the page links back to. The link is relative, so the two can move together.

    A page holds up to `MAX_PANELS` panels, and in all `MAX_POLYGONS` polygons, `MAX_WEIGHTS` weights and
    `MAX_UNITS` units.
    """
    check_explorer_path(path)
    named = planes if isinstance(planes, Mapping) else {"": planes}
    panels = {str(name): [one] if isinstance(one, PlaneRegions) else list(one) for name, one in named.items()}
    every = [plane for series in panels.values() for plane in series]
    _check_planes(panels, every)
    length, frame = max(map(len, panels.values())), every[0].frame
    if steps is not None and len(steps) != length:
        raise ValueError(f"the slider has {length} steps, but {len(steps)} names are given")
    names = checked_class_names(max(plane.description.decider.class_count for plane in every), class_names)
    document: dict[str, Any] = {
        "title": str(title),
        "axes": axes_text(every, sample_names),
        "report": None if report is None else _link(report, Path(path).parent),
        "steps": [f"step {k + 1}" for k in range(length)] if steps is None else list(map(str, steps)),
        "classNames": names,
        "classColors": rgb(class_colors(len(names) - 1)),
        "sizeColors": rgb(style.SIZE_COLORS),
        "namedLayers": style.NAMED_LAYERS,
        "box": frame.local_box.tolist(),
        "anchor": frame.anchor.tolist(),
        "unit": frame.unit.tolist(),
        "aspect": style.aspect(frame),
        "panels": [],
    }
    with progress("explorer", len(every), "planes") as bar:
        for name, series in panels.items():
            samples = style.named_samples(series[0].frame, sample_names)
            marks = [{"name": text, "at": local(frame, at).tolist()} for text, at in samples]
            document["panels"].append({"name": name, "samples": marks, "planes": []})
            for plane in series:
                document["panels"][-1]["planes"].append(pack(plane))
                bar.update()
    with replacing(path) as temporary:
        temporary.write_text(_page(document), encoding="utf-8")


def _link(file: str | os.PathLike[str], folder: Path) -> str:
    return quote(os.fsencode(Path(os.path.relpath(file, folder)).as_posix()))


def _check_planes(panels: dict[str, list[PlaneRegions]], every: list[PlaneRegions]) -> None:
    if not panels or not all(panels.values()):
        raise ValueError("there is no plane to show")
    if len(panels) > MAX_PANELS:
        raise ValueError(f"the explorer shows up to {MAX_PANELS} panels, not {len(panels)}")
    lengths = sorted({len(series) for series in panels.values()} - {1})
    if len(lengths) > 1:
        raise ValueError(f"the panels share a slider, but have {' and '.join(map(str, lengths))} steps")
    if not all(np.array_equal(plane.frame.box, every[0].frame.box) for plane in every):
        raise ValueError("the planes share a view, so all must have the same box")
    check_explorer_size(every)


def check_explorer_size(planes: Sequence[PlaneRegions]) -> None:
    """Refuse planes that are too large for one page, before their decisions are worked out."""
    for what, total, limit in (
        ("polygons", sum(len(plane.region_of_polygon) for plane in planes), MAX_POLYGONS),
        ("weights", sum(embedded_weights(plane.description) for plane in planes), MAX_WEIGHTS),
        ("units", sum(embedded_units(plane.description) for plane in planes), MAX_UNITS),
    ):
        if total > limit:
            raise ValueError(
                f"the explorer would hold {total:,} {what}, and the limit is {limit:,}; show fewer "
                f"planes{' or a smaller box' * (what == 'polygons')}, or draw a figure"
            )


def _page(document: dict[str, Any]) -> str:
    def read(name: str) -> str:
        return files(__name__).joinpath(name).read_text(encoding="utf-8")

    # Without a "<", no name can end the script element or open a comment in it.
    data = json.dumps(document, allow_nan=False, separators=(",", ":")).replace("<", "\\u003c")
    script = "\n".join(read(f"{name}.js") for name in _SCRIPTS)
    return Template(read("page.html")).substitute(style=read("style.css"), data=data, script=script)
