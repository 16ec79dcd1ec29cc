"""From a table of settings, or a TOML file of them, to cells."""

import difflib
import itertools
import math
import os
import tomllib
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args, get_type_hints

import msgspec

from firstspike._settings.training import TRAINING_GROUPS, Recipe, architecture_from, check_finite, group_from
from firstspike.lab._data.reading import Reading
from firstspike.lab.sweep._cell import Cell, Measures
from firstspike.lab.sweep._portion import Portion

MAX_FILE_BYTES = 2**20
MAX_CELLS = 100_000

_GROUPS = (*TRAINING_GROUPS, Measures, Portion, Reading)
_TYPES: dict[str, Any] = {
    "data": str,
    **{name: kind for group in _GROUPS for name, kind in get_type_hints(group).items()},
    # A column may be given by its number.
    "label": str | int,
    "ignore": tuple[str | int, ...],
    "keep": tuple[str | int, ...],
    "group": tuple[str | int, ...],
}


def read_grid(path: str | os.PathLike[str]) -> list[Cell]:
    """The cells of a sweep file, as in `grid`. A path in `data` is relative to the file."""
    path = Path(path)
    with path.open("rb") as file:
        content = file.read(MAX_FILE_BYTES + 1)
    try:
        if len(content) > MAX_FILE_BYTES:
            raise ValueError(f"a sweep file is limited to {MAX_FILE_BYTES >> 20} MiB")
        cells = grid(tomllib.loads(content.decode("utf-8-sig")))
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it with that encoding") from None
    except RecursionError:
        raise ValueError(f"{path}: its lists or tables are nested too deeply") from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(f"{path} is not valid TOML: {error}") from None
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None
    sources = {source: locate(source, path.parent) for source in {cell.data for cell in cells}}
    return [replace(cell, data=sources[cell.data]) for cell in cells]


def locate(source: str, folder: Path) -> str:
    """The source as an absolute path, which holds for every worker, if it names a file under `folder`."""
    path = folder / os.path.expanduser(source)
    return str(path.resolve()) if path.exists() else source


def grid(settings: Mapping[str, Any]) -> list[Cell]:
    """A cell for each combination of the values that are given as lists.

    The keys are `data`, `width`, `depth` and the fields of `Architecture`, `Recipe`, `Measures`, `Portion`
    and `Reading`. Under `grid` may stand a list of tables, each a grid that takes the rest as its defaults.
    """
    shared = dict(settings)
    tables = shared.pop("grid", [{}])
    tables = [tables] if isinstance(tables, Mapping) else tables
    if not isinstance(tables, list) or not tables or not all(isinstance(one, Mapping) for one in tables):
        raise ValueError("grid must be one or more tables, each headed [[grid]]")
    common = _axes(shared)
    grids = [common | _axes(table) for table in tables]
    if (size := sum(math.prod(map(len, axes.values())) for axes in grids)) > MAX_CELLS:
        raise ValueError(f"the sweep has {size:,} cells; the limit is {MAX_CELLS:,}")
    cells = dict.fromkeys(
        _cell(dict(zip(axes, values, strict=True)))
        for axes in grids
        for values in itertools.product(*axes.values())
    )
    return sorted(cells, key=lambda cell: cell.data)


def _axes(table: Mapping[str, Any]) -> dict[str, list[Any]]:
    axes = {}
    for key, given in table.items():
        if key not in _TYPES:
            raise ValueError(_unknown(key, given))
        values = list(given) if isinstance(given, list | tuple | range) else [given]
        if key in ("ignore", "keep", "group", "image_shape") and not any(
            isinstance(value, list | tuple) for value in values
        ):
            values = [values]
        if not values:
            raise ValueError(f"{key} is an empty list")
        axes[key] = [_value(key, value) for value in values]
    return axes


def _unknown(key: str, given: Any) -> str:
    if close := difflib.get_close_matches(key[:100].lower(), [*_TYPES, "grid"], 1):
        return f"unknown key {key!r}; did you mean {close[0]!r}?"
    if isinstance(given, Mapping):
        return f"unknown table [{key}]; keys stand at the top of the file or under [[grid]]"
    return f"unknown key {key!r}; the keys are {', '.join(_TYPES)}"


def _value(key: str, value: Any) -> Any:
    if key == "widths" and isinstance(value, int):
        raise ValueError(
            "widths needs a list for each network: [[64, 32]] is one network of two layers. "
            "For two networks of one layer write width = [64, 32]"
        )
    check_finite(key, value)
    if value == "":
        raise ValueError(f"{key} is empty")
    try:
        return msgspec.convert(value, _TYPES[key])
    except msgspec.ValidationError as error:
        choices = [choice for choice in get_args(_TYPES[key]) if isinstance(choice, str)]
        reason = f"choose from {', '.join(choices)}" if choices else str(error).replace(" | null", "")
        raise ValueError(f"{key} cannot be {value!r}: {reason}") from None


def _cell(values: dict[str, Any]) -> Cell:
    if "data" not in values:
        raise ValueError('data is missing; give a name or a path, such as data = "digits"')
    return Cell(
        values["data"],
        architecture_from(values),
        recipe=group_from(Recipe, values),
        measures=group_from(Measures, values),
        portion=group_from(Portion, values),
        reading=group_from(Reading, values),
    )
