"""One rule turns a network's outputs into its class, and this module holds it.

The largest output names the class, or the smallest if the outputs are spike times. A single output that is
not a spike time stands for two classes: class 1 above zero, and class 0 otherwise. The rule treats it as the
second of two outputs, of which the first is always zero.
"""

from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

NO_CLASS = -1

Array = TypeVar("Array", np.ndarray, Tensor)


@dataclass(frozen=True)
class Decider:
    """A decider knows how a network's outputs name a class. It takes arrays or tensors `[..., outputs]`."""

    outputs: int
    smallest_wins: bool = False
    are_times: bool = False
    after_sigmoid: bool = False
    """Whether the outputs have passed through a final sigmoid, which takes the boundary from 0 to 0.5."""

    @property
    def has_boundary(self) -> bool:
        """Whether the network has a single output that is compared with a boundary."""
        return self.outputs == 1 and not self.are_times

    @property
    def class_count(self) -> int:
        return 2 if self.has_boundary else self.outputs

    def per_class(self, outputs: Array) -> Array:
        """Give one value for each class: the outputs, with the boundary in front of a single logit."""
        if not self.has_boundary:
            return outputs
        library = _library(outputs)
        return library.concatenate(
            [library.full_like(outputs, 0.5 if self.after_sigmoid else 0), outputs], -1
        )

    def scores(self, outputs: Array) -> Array:
        """Give one score for each class, of which the largest wins."""
        values = self.per_class(outputs)
        return -values if self.smallest_wins else values

    def classes(self, outputs: Array) -> Array:
        """Find the class of each sample, or `NO_CLASS` where the best outputs tie or none fires.

        A single logit that lies on its boundary is no tie: it is not above zero, so its class is 0.
        """
        library, scores = _library(outputs), self.scores(outputs)
        leaders = (scores == library.amax(scores, -1)[..., None]).sum(-1)
        is_clear = leaders > 0 if self.has_boundary else leaders == 1
        return library.where(is_clear & ~library.isinf(outputs).all(-1), scores.argmax(-1), NO_CLASS)


def _library(values: np.ndarray | Tensor) -> Any:
    return torch if isinstance(values, Tensor) else np
