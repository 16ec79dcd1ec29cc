"""What a user says about their data."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

Source: TypeAlias = Any
"""A name, a path, a data frame, an array, or a pair of inputs and labels."""


@dataclass(frozen=True)
class Reading:
    """How to read data. The defaults suit most files."""

    label: str | None = None
    """The column of classes: its name, its number from 1, or `last`."""
    ignore: tuple[str, ...] = ()
    """Columns to leave out, given in the same way."""
    spike_times: bool = False
    """The inputs are spike times, and an empty cell is a spike that never comes."""
    decimal: Literal["point", "comma"] | None = None
    """The decimal mark, for a table that does not show it."""
    header: bool | None = None
    """Whether a row names the columns, for a table that does not show it."""
    keep: tuple[str, ...] = ()
    """Columns to train on though they look unfit. One that holds any word is taken as categories."""
    split: str | None = None
    """One of the data sets in a folder of IDX files, such as EMNIST's `letters`."""
    group: tuple[str, ...] = ()
    """Columns whose equal cells keep rows on one side of a split, in place of those found, or `none`."""

    def __post_init__(self) -> None:
        for key in ("ignore", "keep", "group"):
            given = getattr(self, key)
            object.__setattr__(self, key, tuple(map(str, [given] if isinstance(given, str | int) else given)))
        object.__setattr__(self, "label", None if self.label is None else str(self.label))
        if self.decimal not in (None, "point", "comma"):
            raise ValueError(f"decimal must be point or comma, not {self.decimal!r}")
