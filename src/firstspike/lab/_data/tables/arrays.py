"""Which arrays hold the inputs and the labels, and the tables that they make."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from firstspike._graph.legend import listing
from firstspike.lab._data.events.long_table import event_columns, with_a_row_for_each_event
from firstspike.lab._data.reading import Reading
from firstspike.lab._data.tables.files import PARTS
from firstspike.lab._data.tables.npy import load_arrays
from firstspike.lab._data.tables.table import LABEL_NAMES, Table, array_texts, check_size, folded, tidy

Arrays = dict[str, NDArray[Any]]

_INPUT_NAMES = ("x", "data", "features", "inputs", "images", "imgs", "samples", "times")
_PART = re.compile(r"^(train|test)(?:ing)?[-_ ]?|[-_ ]?(train|test)(?:ing)?$")
_VALIDATION = re.compile(r"^val(?:id|idation)?[-_ ]|(?:[-_ ]|(?<=^[xy]))val(?:id|idation)?$")
_BEFORE_THE_PART = re.compile(r"(?i)^(.*[-_ ])(?:train|test|val)[a-z]*[-_ ].")


def read_arrays(path: Path, reading: Reading) -> list[Table]:
    """One table, or the tables for training, validation and test that there are."""
    arrays = load_arrays(path)
    if path.suffix.lower() == ".npy":
        return [matrix_table(_plain(arrays, path.stem))]
    arrays = _without_prefix(arrays)
    names = {}
    for name in list(arrays):
        if (key := folded(name).replace("target_", "class_")) in ("feature_names", "class_names"):
            texts, places = array_texts(_plain(arrays, name).ravel())
            names[key] = [texts[place] for place in places]
            del arrays[name]
    dropped = {name: arrays.pop(name) for name in reading.ignore if name in arrays}
    parts: dict[str, Arrays] = {part: {} for part in PARTS}
    for name, array in arrays.items():
        if found := _PART.search(name.lower()):
            parts[found[1] or found[2]][_PART.sub("", name.lower(), 1)] = array
        elif _VALIDATION.search(name.lower()):
            parts["val"][_VALIDATION.sub("", name.lower(), 1)] = array
    # A lone `p_val` or `valid_mask` is no validation set.
    if not parts["train"] or len(parts["val"].keys() & parts["train"].keys()) < min(len(parts["train"]), 2):
        del parts["val"]
    present = [part for part in parts.values() if part]
    is_whole = len(present) > 1 or any(len(part) >= min(len(arrays), 2) for part in present)
    return [_joined(part, dropped, names, reading) for part in (present if is_whole else [arrays])]


def _without_prefix(arrays: Arrays) -> Arrays:
    """Names such as `kmnist-train-imgs` without the name of the data set, if they all have the same."""
    prefixes = {found[1] for name in arrays if (found := _BEFORE_THE_PART.match(name))}
    prefix = prefixes.pop() if len(prefixes) == 1 else ""
    if not all(name.startswith(prefix) for name in arrays):
        return arrays
    return {name.removeprefix(prefix): array for name, array in arrays.items()}


def matrix_table(x: NDArray[Any], names: list[str] | None = None) -> Table:
    if x.dtype.names and x.ndim == 1 and all(x[name].ndim == 1 for name in x.dtype.names):
        return Table([x[name] for name in x.dtype.names], list(map(tidy, x.dtype.names)))
    if x.ndim < 2 or not x.size or x.dtype.kind not in "biufUmM":
        raise ValueError(
            f"the inputs are {x.dtype} of shape {list(x.shape)}, not numbers [samples, features]"
        )
    check_size(len(x), width := x.size // len(x))
    if names is not None and len(names) != width:
        raise ValueError(f"there are {len(names)} feature_names for {width} features")
    columns, shape = list(np.ascontiguousarray(x.reshape(len(x), -1).T)), x.shape[1:] if x.ndim > 2 else None
    return Table(columns, names, sample_shape=shape, images=x.ndim > 2 and x.dtype == np.uint8)


def with_labels(table: Table, labels: Any, name: str = "") -> Table:
    """The table with the labels as its last column. They may come as a column or as one-hot rows."""
    shape = np.shape(labels) if isinstance(labels, np.ndarray) else (len(labels),)
    if shape[:1] != (table.rows,) or len(shape) > 2:
        raise ValueError(
            f"the labels have shape {list(shape)}, not one label for each of {table.rows} samples"
        )
    if shape[1:] == (1,):
        labels = labels.ravel()
    elif shape[1:]:
        if labels.dtype.kind not in "biuf" or not np.isin(labels, (0, 1)).all() or (labels.sum(1) != 1).any():
            raise ValueError(f"there are {shape[1]} labels for each sample, and they are not one-hot")
        labels = labels.argmax(1)
    names = table.names and [*table.names, name]
    return replace(table, columns=[*table.columns, labels], names=names, label=table.width)


def _joined(arrays: Arrays, dropped: Arrays, names: dict[str, list[str]], reading: Reading) -> Table:
    """The array of inputs with that of labels, or else vectors as named columns."""
    arrays = with_a_row_for_each_event({name: array for name, array in arrays.items() if array.shape})
    if len(arrays) > 1 and all(array.ndim == 1 for array in arrays.values()):
        if len(set(map(len, arrays.values()))) > 1:
            raise ValueError(f"its arrays {listing(list(arrays))} differ in length")
        table, unused = Table([_plain(arrays, name) for name in arrays], list(map(tidy, arrays))), Arrays()
        if event_columns(arrays) and "class_names" in names:
            table.class_names = tuple(names["class_names"])
    else:
        table, unused = _inputs_with_labels(arrays, names, reading)
    vectors = {
        tidy(name): array
        for name, array in (unused | dropped).items()
        if array.shape == (table.rows,) and not array.dtype.hasobject
    }
    table.dropped, table.aside = tuple(dropped), Table([*vectors.values()], [*vectors]) if vectors else None
    return table


def _inputs_with_labels(
    arrays: Arrays, names: dict[str, list[str]], reading: Reading
) -> tuple[Table, Arrays]:
    """The table, and the arrays that are not in it."""
    wanted = (*LABEL_NAMES, "y") if reading.label is None else [_PART.sub("", folded(reading.label), 1)]
    labels = [name for name in arrays if _PART.sub("", folded(name), 1) in wanted]
    rest = [name for name in arrays if name not in labels]
    inputs = [name for name in rest if folded(name) in _INPUT_NAMES]
    inputs = inputs or [name for name in rest if arrays[name].ndim > 1 or len(rest) == 1]
    if len(inputs) != 1 or len(labels) > 1:
        raise ValueError(
            f"it is not clear which of {listing(list(arrays))} hold the inputs and the labels; "
            "name them x and y, or x_train, y_train, x_test and y_test"
        )
    table = matrix_table(_plain(arrays, inputs[0]), names.get("feature_names"))
    table.class_names = tuple(names["class_names"]) if "class_names" in names else None
    if not labels and reading.label is None and len(rest) == 2:
        others = {*rest} - {*inputs, *reading.group}
        labels = [name for name in others if arrays[name].shape == (table.rows,)]
    unused = {name: array for name, array in arrays.items() if name not in inputs + labels}
    return with_labels(table, _plain(arrays, labels[0])) if labels else table, unused


def _plain(arrays: Arrays, name: str) -> NDArray[Any]:
    if arrays[name].dtype.hasobject:
        raise ValueError(
            f"array {name!r} holds Python objects, which are never unpickled; "
            "save it again after .astype(float), or .astype(str) for labels"
        )
    return arrays[name]
