"""A spiking network and the samples on which it is to run."""

from typing import Any

import torch
from torch import Tensor

from firstspike._graph.primitives import Spiking
from firstspike._graph.reading import TracedNetwork
from firstspike._graph.stages import Stage


def spiking_stages(stages: tuple[Stage, ...]) -> list[tuple[Stage, Spiking]]:
    found = [(stage, stage.primitive) for stage in stages if isinstance(stage.primitive, Spiking)]
    if not found:
        raise ValueError("the network has no spiking layer")
    return found


def as_rows(
    reading: TracedNetwork, x: Any, dtype: torch.dtype | None = torch.float64
) -> tuple[Tensor, tuple[int, ...]]:
    """The samples as checked rows, and the shape of their batch."""
    x = reading.checked_samples(x, dtype)
    return x.reshape(-1, x.shape[-1]), tuple(x.shape[:-1])


def spread_evenly(x: Tensor, most: int) -> Tensor:
    """At most so many samples, from all over the batch, since a file may be sorted by class."""
    count = min(most, len(x))
    return x[torch.arange(count) * len(x) // max(count, 1)]


def checked_labels(labels: Any, batch: tuple[int, ...], classes: int) -> Tensor:
    """The labels as one flat tensor on the CPU, if there is one for each sample."""
    labels = torch.as_tensor(labels).cpu()
    if labels.shape != batch or not labels.numel():
        raise ValueError(f"labels has shape {list(labels.shape)}, but needs {list(batch)}, and not be empty")
    if not torch.isin(labels, torch.arange(classes)).all():
        raise ValueError(f"labels must be whole numbers from 0 to {classes - 1}, one for each class")
    return labels.reshape(-1)
