"""What a user says about their data."""

import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Any, Literal, TypeAlias

Source: TypeAlias = Any
"""A name, a path, a data frame, an array, a pair of inputs and labels, or one or two of torch's data sets."""
SensorSize = tuple[int, int, int]
"""The width, the height and the number of polarities."""

_SIZE = re.compile(r"([1-9][0-9]{0,2})(?: *[xX×,] *([1-9][0-9]{0,2}))?")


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
    sheet: str | None = None
    """The name of a sheet, for a workbook that has several."""
    resize: str | int | None = None
    """The height and width to which image files are resized, such as `"32x48"`, or one number for both."""
    sensor_size: Any = None
    """For events, `(width, height, polarities)` or the number of inputs, where the data do not show it."""

    def __post_init__(self) -> None:
        for key in ("ignore", "keep", "group"):
            given = getattr(self, key)
            object.__setattr__(self, key, tuple(map(str, [given] if isinstance(given, str | int) else given)))
        object.__setattr__(self, "label", None if self.label is None else str(self.label))
        if self.decimal not in (None, "point", "comma"):
            raise ValueError(f"decimal must be point or comma, not {self.decimal!r}")
        if self.resize is not None and not _SIZE.fullmatch(str(self.resize)):
            raise ValueError(
                f"resize must be a height and a width below 1,000, such as 32x48, not {self.resize!r}"
            )

        if self.sensor_size is not None:
            object.__setattr__(self, "sensor_size", sensor_size_of(self.sensor_size))

    @property
    def image_size(self) -> tuple[int, int] | None:
        """The height and the width that `resize` states."""
        size = _SIZE.fullmatch(str(self.resize))
        return size and (int(size[1]), int(size[2] or size[1]))


@contextmanager
def options_in_python() -> Iterator[None]:
    """Tell a caller in Python how to give the options that an error names. Commands print no notes."""
    try:
        yield
    except ValueError as error:
        named = {one.replace("-", "_") for one in re.findall(r"--(?:no-)?([a-z-]+)", str(error))}
        if keywords := [f"{one.name}=..." for one in fields(Reading) if one.name in named]:
            note = f"In Python, give such an option as reading=lab.Reading({', '.join(keywords)})."
            if note not in getattr(error, "__notes__", ()):
                error.add_note(note)
        raise


def sensor_size_of(given: Any) -> SensorSize:
    """Three sizes, such as `(34, 34, 2)` or `"34x34x2"`, or else one number of inputs."""
    parts = given if isinstance(given, tuple | list) else re.split("[xX×,]", str(given))
    sizes = [int(text) if (text := str(one).strip()).isdecimal() else 0 for one in parts]
    if len(sizes) not in (1, 3) or not 0 < math.prod(sizes) < 2**31:
        raise ValueError(
            "sensor_size must be a number of inputs, or a width, a height and polarities such as 34x34x2, "
            f"with under 2**31 inputs in all, not {given!r}"
        )
    width, height, polarities, *_ = *sizes, 1, 1
    return width, height, polarities
