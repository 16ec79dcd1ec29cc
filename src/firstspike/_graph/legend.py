"""A legend says what a network's inputs and outputs stand for."""

import base64
import math
import re
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, get_args

from torch import Tensor, nn

from firstspike._graph.image_layout import rearranged

InputKind = Literal["pixels", "features", "times", "events"]
Decision = Literal["largest", "smallest"]

CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Column(NamedTuple):
    """One column of the training table, with the way in which training used it."""

    name: str
    """The column's name, or its number from 1 if it has none."""
    role: Literal["numbers", "categories", "label", "ignored"] = "numbers"
    fill: float | None = None
    """The value that stands in for a missing number."""
    categories: tuple[str, ...] = ()
    """Each category has an input, which is 1 where the cell names that category and otherwise 0."""

    @property
    def input_names(self) -> tuple[str, ...]:
        if self.role == "categories":
            return tuple(f"{self.name}={category}" for category in self.categories)
        return (self.name,) if self.role == "numbers" else ()

    def __str__(self) -> str:
        if self.role == "categories":
            use = f"one input for each of {listing(self.categories)}"
        elif self.role == "numbers":
            use = "numbers" if self.fill is None else f"numbers, with {self.fill:.10g} for a missing one"
        else:
            use = "the classes" if self.role == "label" else "left out"
        return f"column {listing([self.name])}: {use}"


class HeldOutRows(NamedTuple):
    """A network keeps this record of its training table, to know the table again and find its test rows."""

    rows: int
    digest: str
    """One digest of the whole table, whatever the order of its rows."""
    bits: str
    """This Base64 text has one bit for each row, which says whether the row was held out."""


@dataclass(frozen=True, repr=False)
class Legend:
    """A legend holds the names that travel with a data set, a network and its file. None means unknown."""

    input_kind: InputKind | None = None
    """The inputs are `pixels` (divided by 255), `features` (in the user's units), `times` or `events`."""
    feature_names: tuple[str, ...] | None = None
    """The column behind each input."""
    class_names: tuple[str, ...] | None = None
    """The class behind each output, or the two classes of a single logit."""
    label_name: str | None = None
    """The column that holds the classes."""
    decision: Decision | None = None
    """Whether the `largest` or the `smallest` output names the class."""
    columns: tuple[Column, ...] | None = field(default=None, compare=False)
    """Every column of the training table, in order. This and the next fields do not count in `==`."""
    time_step: float | None = field(default=None, compare=False)
    """The step to which training rounded every spike time."""
    image_shape: tuple[int, ...] | None = field(default=None, compare=False)
    """The shape of the image that the flat inputs hold, such as `(3, 32, 32)` or `(32, 32, 3)`."""
    held_out: HeldOutRows | None = field(default=None, compare=False)
    """The rows of the training table that the network has not learned from."""

    def __post_init__(self) -> None:
        for key, choices in (("input_kind", get_args(InputKind)), ("decision", get_args(Decision))):
            if (choice := getattr(self, key)) not in (None, *choices):
                raise ValueError(f"{key} must be one of {choices}, not {choice!r}")
        for key in ("feature_names", "class_names"):
            if (names := getattr(self, key)) is not None:
                object.__setattr__(self, key, _checked_names(key, tuple(map(str, names))))
        for column in self.columns or ():
            if not math.isfinite(column.fill or 0) or (column.role == "categories") != bool(
                column.categories
            ):
                raise ValueError(f"in columns, {listing([column.name])} has an unsound fill or categories")
        if self.label_name is not None:
            _checked_names("label_name", (self.label_name,))
        if self.time_step is not None:
            if not 0 < self.time_step < math.inf:
                raise ValueError(f"time_step must be finite and above zero, not {self.time_step}")
            object.__setattr__(self, "time_step", float(self.time_step))
        if self.image_shape is not None:
            object.__setattr__(self, "image_shape", shape := tuple(map(int, self.image_shape)))
            if min(shape, default=0) < 1:
                raise ValueError(f"image_shape must hold sizes from 1, not {list(shape)}")
        if (known := self.held_out) and not 0 < -(-known.rows // 8) == len(base64.b64decode(known.bits)):
            raise ValueError(f"held_out needs one bit for each of its {known.rows:,} rows")

    def __repr__(self) -> str:
        known = (
            f"{key}={listing(value) if key.endswith('_names') else repr(value)}"
            for key, value in vars(self).items()
            if value is not None and key not in ("columns", "held_out")
        )
        return f"Legend({'; '.join(known)})"

    def input_columns(self, inputs: int) -> list[Column]:
        """List the columns from which a network's `inputs` come. `feature_names` may have renamed some."""
        names = self.feature_names or tuple(str(place + 1) for place in range(inputs))
        found, place = [], 0
        for column in self.columns or map(Column, names):
            if column.input_names:
                renamed = self.feature_names and column.role == "numbers" and place < len(names)
                found.append(column._replace(name=names[place]) if renamed else column)
                place += len(column.input_names)
        return found

    def names_of_classes(self, count: int) -> tuple[str, ...]:
        """Give the name of each class, or its number. A single logit's one name is that of class 1."""
        names = self.class_names or tuple(map(str, range(count)))
        return (f"not {names[0]}", *names) if (len(names), count) == (1, 2) else names

    def flattened(self, images: Tensor) -> Tensor:
        """Turn a batch of images into rows, with the channels at the end that `image_shape` states."""
        return rearranged(images.flatten(1), images.shape[1:], self.image_shape)

    def check_sizes(self, inputs: int, outputs: int) -> None:
        encoded = [name for column in self.columns for name in column.input_names] if self.columns else None
        names_two_sides = outputs == 1 and len(self.class_names or ()) == 2
        for names, size, what in (
            (self.feature_names, inputs, "feature_names for {} inputs"),
            (encoded, inputs, "inputs from columns, where the network has {}"),
            (None if names_two_sides else self.class_names, outputs, "class_names for {} outputs"),
        ):
            if names is not None and len(names) != size:
                raise ValueError(f"there are {len(names)} {what.format(size)}")
        if self.image_shape is not None and math.prod(self.image_shape) != inputs:
            raise ValueError(f"the image_shape {list(self.image_shape)} does not make {inputs} inputs")


def legend_of(network: object) -> Legend:
    """Return the legend that `load`, training or `set_legend` gave a network, or else an empty one.

    >>> legend_of(nn.Linear(2, 2)).class_names is None
    True
    """
    legend = getattr(network, "legend", None)
    return legend if isinstance(legend, Legend) else Legend()


def set_legend(network: nn.Module, legend: Legend) -> None:
    """Name the inputs and outputs of any module, so that `save` writes the names too.

    >>> network = nn.Linear(4, 2)
    >>> set_legend(network, Legend(class_names=("cat", "dog")))
    >>> legend_of(network).class_names
    ('cat', 'dog')
    """
    vars(network)["legend"] = legend


def listing(names: tuple[str, ...] | list[str], most: int = 8) -> str:
    """Quote the first few names for a message."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + rest


def _checked_names(key: str, names: tuple[str, ...]) -> tuple[str, ...]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"{key} holds {listing([name])} more than once")
        if not name or CONTROL_CHARACTER.search(name):
            raise ValueError(f"{key} holds {listing([name])}, which is empty or has a control character")
    return names
