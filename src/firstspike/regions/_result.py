"""The bases of all results: `RegionCount` for any count, and `Regions` for one that knows its regions."""

import os
from abc import ABC, abstractmethod
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np

from firstspike._graph.description import Description
from firstspike._graph.patterns import AffineMap, States, affine_map, by_layer
from firstspike._support.arrays import Floats
from firstspike.regions._coordinates import coordinate_fields, coordinate_note
from firstspike.regions._files import regions_suffix, write_entries
from firstspike.regions._questions import Questions
from firstspike.regions._search import Search

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class RegionCount(ABC):
    """A number of regions. Every such result can be saved, and a notebook shows it as a table."""

    count: int
    """The number of regions."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the result to a file whose name ends in `.npz` or `.json`.

        The class of the result lists the arrays of its file. Every file also holds `count`. A file of regions
        holds `exact`, and in exponential coordinates `coordinates` and `tau`.

        **The file holds the inputs that span the domain,** such as the two ends of a line or the three
        samples of a plane. Share it only with people who may see those.
        """
        write_entries(path, {"count": self.count} | self._entries(regions_suffix(path)))

    @abstractmethod
    def _entries(self, suffix: str) -> dict[str, Any]:
        """List what a file with this suffix holds beside the count."""

    @abstractmethod
    def _facts(self) -> tuple[str, dict[str, object]]:
        """Give the heading and the rows of the notebook's table, from what is known without a search."""

    def _repr_html_(self) -> str:
        heading, facts = self._facts()
        cell = '<{0} style="text-align: left" {2}>{1}</{0}>'.format
        rows = [cell("th", escape(heading), 'colspan="2"')]
        rows += [
            cell("td", escape(name), "") + cell("td", escape(str(one)), "") for name, one in facts.items()
        ]
        return "<table>" + "".join(f"<tr>{row}</tr>" for row in rows) + "</table>"


class Regions(RegionCount, Questions):
    """The linear regions of a network in one domain: a line, a plane, a box or the whole input space."""

    description: Description
    """The network whose regions these are."""
    _search: Search

    @property
    def exact(self) -> bool:
        """Whether the search was made with `exact=True`, in rational arithmetic throughout."""
        return self._search.exact

    def pattern(self, k: int) -> list[np.ndarray]:
        """Give the pattern of region `k`, or on a line of piece `k`, as an array for each layer with states.

        A spiking layer gives its causal sets as booleans `[out, in]`, and a ReLU the units that are on.
        """
        return list(by_layer(self.description, self._states(k)).values())

    def affine_map(self, k: int) -> AffineMap:
        """Give the network on region `k`, or on a line on piece `k`, as `weight @ x + bias` of its inputs."""
        return affine_map(self.description, self._states(k), self._origin)

    @abstractmethod
    def plot(self, *, class_names: Sequence[object] | None = None) -> "Figure":
        """Draw the regions, and return the Matplotlib figure."""

    @property
    @abstractmethod
    def _origin(self) -> np.ndarray:
        """An input of the domain, which shows the inputs that never spike."""

    @abstractmethod
    def _states(self, k: int) -> States:
        """Find the states of all stages in region or piece `k`."""

    def _entries(self, suffix: str) -> dict[str, Any]:
        return {"exact": self.exact} | coordinate_fields(self.description)

    def _table(self, where: str, facts: dict[str, object]) -> tuple[str, dict[str, object]]:
        """Complete a subclass's `_facts` with those that all regions have."""
        arithmetic = {"Arithmetic": "rational (exact=True)" if self.exact else "float64"}
        return f"{counted(self.count, 'region')} {where}", facts | network_facts(
            self.description
        ) | arithmetic


def network_facts(description: Description) -> dict[str, object]:
    """Describe a network for the notebook's table."""
    sizes = {"input": description.inputs, "layer": len(description.layers), "output": description.outputs}
    facts: dict[str, object] = {"Network": ", ".join(counted(size, noun) for noun, size in sizes.items())}
    return facts | {"Coordinates": note} if (note := coordinate_note(description)) else facts


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def box_text(box: Floats) -> str:
    return " × ".join(f"[{low:.6g}, {high:.6g}]" for low, high in box)


def not_kept(call: str, instead: str) -> ValueError:
    """Make the error for a question about single regions, where the result has kept none."""
    return ValueError(f"{call} has kept no single region of this domain; regions.{instead} keeps them")
