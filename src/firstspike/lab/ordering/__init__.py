"""The experiments of the note *Gary's LIF Ordering System*, and measurements on its open problems."""

from collections.abc import Callable, Iterable

from firstspike._progress import progress
from firstspike.lab.ordering import memory, problems, published, snntorch_comparison
from firstspike.lab.ordering.findings import Measurement, Section
from firstspike.lab.ordering.memory import OrderMemory, train_order_memory
from firstspike.order._checks import check_count

__all__ = ["SECTIONS", "Measurement", "OrderMemory", "Section", "reproduce", "train_order_memory"]

SECTIONS: dict[str, Callable[[int], Section]] = {
    "3.0": published.direct_addressing,
    "3.1": published.state_to_state,
    "3.2": published.actuators,
    "3.3": published.voltage_coupling,
    "snntorch": snntorch_comparison.compare,
    "shortest": published.shortest_paths,
    "addressing": problems.addressing,
    "scale": problems.scale,
    "noise": problems.noise,
    "codes": problems.codes,
    "identifiability": problems.identifiability,
    "plasticity": problems.plasticity,
    "channel": problems.channel,
    "memory": memory.measure,
}


def reproduce(only: Iterable[str] | None = None, seed: int = 0) -> dict[str, Section]:
    """Run the named `SECTIONS`, or all of them, at full size."""
    check_count("seed", seed, 0, 2**32 - 1)
    names = list(dict.fromkeys(only or SECTIONS))
    if unknown := [name for name in names if name not in SECTIONS]:
        raise ValueError(f"there is no section {unknown[0]!r}; choose from {', '.join(SECTIONS)}")
    sections = {}
    with progress("Ordering experiments", len(names)) as bar:
        for name in names:
            sections[name] = SECTIONS[name](seed)
            bar.update()
    return sections
