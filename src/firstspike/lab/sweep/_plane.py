"""The count of one plane, shared among workers."""

import hashlib
import os
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
from torch import nn

from firstspike._support.atomic import check_writable, write_bytes
from firstspike._support.progress import progress
from firstspike.lab.sweep._software import versions
from firstspike.lab.sweep._workers import Workers
from firstspike.network import Description
from firstspike.regions import Frame, PlaneCount, plane_count
from firstspike.regions._arguments import network_at

MAX_PARTS = 10_000


def count_plane(
    network: nn.Module | Description,
    frame: Frame,
    folder: str | os.PathLike[str],
    workers: Workers | None = None,
    parts: int = 64,
) -> PlaneCount:
    """`regions.plane_count`, in `parts` shares. Each is stored in `folder`, so a stopped count resumes."""
    if not 1 <= parts <= MAX_PARTS:
        raise ValueError(f"parts must be from 1 to {MAX_PARTS:,}, not {parts}")
    description = network_at(network, "origin", frame.origin)
    kinds = [layer.kind for layer in description.layers]
    identity = msgspec.msgpack.encode(
        [versions(), kinds, description, frame],
        enc_hook=lambda value: (
            [value.shape, value.tobytes()] if isinstance(value, np.ndarray) else str(value)
        ),
    )
    key = hashlib.sha256(identity).hexdigest()[:20]
    paths = [Path(folder, "planes", key, f"{part}-of-{parts}.safetensors") for part in range(parts)]
    tasks = {path: (description, frame, (k, parts)) for k, path in enumerate(paths) if not path.exists()}
    if tasks:
        check_writable(paths[0])
    with progress("parts of the plane", len(tasks), "part") as bar:

        def keep(path: Path, found: PlaneCount) -> None:
            hashes = {} if found.hashes is None else {"hashes": found.hashes}
            write_bytes(path, safetensors.numpy.save({"count": np.array([found.count])} | hashes))
            bar.update()

        (workers or Workers()).run(_count_part, tasks, keep)
    return PlaneCount.combine(map(_read_part, paths))


def _count_part(network: Description, frame: Frame, part: tuple[int, int]) -> PlaneCount:
    return plane_count(network, frame.origin, frame.u, frame.v, frame.box, part=part)


def _read_part(path: Path) -> PlaneCount:
    try:
        arrays = safetensors.numpy.load_file(path)
        return PlaneCount(int(arrays["count"][0]), arrays.get("hashes"))
    except (KeyError, safetensors.SafetensorError) as error:
        raise ValueError(f"{path} is damaged ({error}); delete it to count that part again") from None
