"""A value that depends on the input can escape from torch into Python, where the tracer cannot follow it.

A recording shows one path through the user's code, and Python could choose another by such a value. So while
a network is read, its code may learn about values in only two ways:

- It may ask a question with a yes or no for an answer, as `assert` and `if` do. The network is then called
  again with the opposite answer, and must either raise or take the same steps.
- It may turn them into text, as `print` and `logging` do. The network is then called again on extreme inputs.

`item`, `tolist` and `numpy` hand back tensors, so that what is done with those is still seen. Any other way
out, such as `float(x)`, is refused.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

QUESTIONS = frozenset(["__bool__", "__contains__", "is_nonzero", "equal", "allclose"])
TEXTS = frozenset(["__format__", "__repr__"])
HANDED_BACK = frozenset(["item", "tolist", "numpy"])
UNSEEN = frozenset(["__float__", "__int__", "__index__", "__complex__", "__array__", "__dlpack__"])
INTO_PYTHON = QUESTIONS | TEXTS | HANDED_BACK | UNSEEN
SIZED_BY_VALUES = frozenset(
    ["nonzero", "argwhere", "masked_select", "unique", "unique_consecutive", "bincount"]
)
"""The size of these functions' results tells about the values."""


class Answers:
    """The answers that one call gets to its questions. The first are dictated, and the others are true."""

    def __init__(self, dictated: tuple[bool, ...] = ()) -> None:
        self.dictated = dictated
        self.given: list[bool] = []

    def give(self, truth: bool) -> bool:
        index = len(self.given)
        self.given.append(self.dictated[index] if index < len(self.dictated) else truth)
        return self.given[-1]

    def alternatives(self) -> list[tuple[bool, ...]]:
        """List the answers to dictate to further calls, so that each true answer is reversed once."""
        free = range(len(self.dictated), len(self.given))
        return [(*self.given[:index], not self.given[index]) for index in free]


class Number(Tensor):
    """While a network is read, `item` hands back this tensor in place of a Python number."""

    def __round__(self, digits: int | None = None) -> Tensor:
        return self.round(decimals=digits or 0) if self.is_floating_point() else self

    def __hash__(self) -> int:
        # Looking a number up in a dict or a set is a branch.
        return hash(float(self))

    def __repr__(self, *, tensor_contents: Any = None) -> str:  # type: ignore[override]
        return format(self.as_subclass(Tensor))

    def __format__(self, format_spec: str) -> str:
        return format(self.as_subclass(Tensor), format_spec)


@contextmanager
def numbers_in_logs() -> Iterator[None]:
    """Let `logging` format a `Number` with `%f` or `%d`, which would otherwise count as an escape."""
    make_record = logging.getLogRecordFactory()

    def with_plain_numbers(*args: Any, **kwargs: Any) -> logging.LogRecord:
        record = make_record(*args, **kwargs)
        if isinstance(record.args, tuple):
            record.args = tuple(_plain(one) if isinstance(one, Number) else one for one in record.args)
        return record

    logging.setLogRecordFactory(with_plain_numbers)
    try:
        yield
    finally:
        logging.setLogRecordFactory(make_record)


def _plain(number: Number) -> float | int:
    return (float if torch.is_floating_point(number) else int)(format(number))
