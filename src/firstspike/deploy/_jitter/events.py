"""Jitter on events, which is that on the inputs of each sample's own plain network."""

from collections.abc import Callable
from typing import Any, TypeVar

from torch import Tensor, nn

from firstspike._modules.events import Events
from firstspike._support.progress import progress
from firstspike.network import describe, for_events

Result = TypeVar("Result")


def for_each_sample(
    network: Any, events: Events, work: Callable[[nn.Module, Tensor, int], Result]
) -> list[Result]:
    """Call `work` with each sample's plain network, its times `[1, events]` and its number."""
    if not len(events):
        raise ValueError("x holds no samples")
    # The copies are in eval mode, and would hide that the network is not.
    describe(network)
    results = []
    with progress("jittering events", len(events), "sample") as bar:
        for row, sample in enumerate(events):
            plain, t = for_events(network, sample)
            results.append(work(plain, t[None], row))
            bar.update()
    return results
