"""The contract between a question and the scans that feed it."""

from collections.abc import Callable, Iterable
from typing import Any, Protocol, TypeVar


class Reducer(Protocol):
    """The running answer to one question, which sees the cells of a domain in batches and keeps little."""

    def add(self, batch: Any, /) -> None:
        """Take in a batch that is not empty: `Cells`, or `ClassPieces` from a scan by class.

        Each cell comes once. Batches come in any order, and several threads may call this at once.
        """

    def result(self) -> Any:
        """Give the answer, after the last batch."""


AnyReducer = TypeVar("AnyReducer", bound=Reducer)
Fresh = Callable[[], AnyReducer]
"""A scan takes a function that makes its reducer, since a search that starts again needs an empty one."""


def fed(reducer: AnyReducer, batches: Iterable[Any]) -> AnyReducer:
    """Add all batches to a reducer, and return it."""
    for batch in batches:
        reducer.add(batch)
    return reducer
