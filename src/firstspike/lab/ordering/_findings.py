"""What an experiment hands back."""

from dataclasses import dataclass
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Measurement:
    """One measured figure.

    `of` is the total, if the value is a count. `note` is what *Gary's LIF Ordering System* reports.
    """

    name: str
    value: float
    of: int | None = None
    note: str | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "value", np.asarray(self.value).item())

    @classmethod
    def count(cls, name: str, flags: Any, note: str | None = None) -> "Measurement":
        return cls(name, int(np.sum(flags)), int(np.size(flags)), note)

    def __str__(self) -> str:
        text = f"{self.value:,}" if isinstance(self.value, int) else f"{self.value:.4g}"
        return text if self.of is None else f"{text} of {self.of:,}"


@dataclass(frozen=True, repr=False)
class Section:
    """An experiment's figures, with the settings that are ours kept apart from those that the note states."""

    title: str
    measurements: list[Measurement]
    our_settings: str
    note_settings: str | None = None
    skipped: str | None = None

    def __getitem__(self, name: str) -> Measurement:
        return {measurement.name: measurement for measurement in self.measurements}[name]

    def __repr__(self) -> str:
        return (
            f"Section({self.title!r}, {'skipped' if self.skipped else f'{len(self.measurements)} figures'})"
        )
