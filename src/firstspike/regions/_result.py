"""The one base of the results of lines, planes and spaces."""

import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.patterns import AffineMap, States, affine_map, by_layer
from firstspike._support.atomic import replacing
from firstspike.regions._coordinates import coordinate_fields
from firstspike.regions._questions import Questions


class Regions(Questions, ABC):
    """The linear regions of a network in one domain: a line, a plane, a box or the whole input space."""

    count: int
    """The number of regions."""
    description: Description
    """The network whose regions these are."""

    def pattern(self, k: int) -> list[np.ndarray]:
        """The pattern of region `k`, or on a line of piece `k`, as one array for each layer that has states.

        A spiking layer gives its causal sets as booleans `[out, in]`, and a ReLU the units that are on.
        """
        return list(by_layer(self.description, self._states(k)).values())

    def affine_map(self, k: int) -> AffineMap:
        """The network on region `k`, or on a line on piece `k`, as `weight @ x + bias` of all its inputs."""
        return affine_map(self.description, self._states(k), self._origin)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the regions to a file whose name ends in `.npz` or `.json`.

        The class of the result lists the arrays of its file. Every file also holds `count`, and in
        exponential coordinates `coordinates` and `tau`. It holds the inputs that span the domain, so share it
        only with people who may see those.
        """
        suffix = regions_suffix(path)
        entries = {"count": self.count, **coordinate_fields(self.description), **self._entries(suffix)}
        with replacing(path) as temporary, temporary.open("wb") as file:
            if suffix == ".npz":
                np.savez(file, **entries)
            else:
                file.write(msgspec.json.encode(entries, enc_hook=lambda array: array.tolist()))

    @property
    @abstractmethod
    def _origin(self) -> np.ndarray:
        """An input of the domain. It shows which inputs never spike."""

    @abstractmethod
    def _states(self, k: int) -> States:
        """The states of all stages in region or piece `k`."""

    @abstractmethod
    def _entries(self, suffix: str) -> dict[str, Any]:
        """What a file with this suffix holds beside the count."""


def regions_suffix(path: str | os.PathLike[str]) -> str:
    """`.json` or `.npz`, in whichever case the name has it."""
    suffix = Path(path).suffix.lower()
    if suffix not in (".json", ".npz"):
        raise ValueError(f"cannot write {path}: the name must end in .json or .npz")
    return suffix


def not_kept(call: str, instead: str) -> ValueError:
    """The error for asking about single regions, where the result has kept none."""
    return ValueError(f"{call} has kept no single region of this domain; regions.{instead} keeps them")
