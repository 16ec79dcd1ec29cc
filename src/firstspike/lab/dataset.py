"""Labelled samples, in memory."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True, eq=False, repr=False)
class Samples:
    x: Tensor
    """float32 `[samples, features]`. Images are flattened pixels divided by 255."""
    labels: Tensor
    """int64 `[samples]`, counted from 0."""

    def __post_init__(self) -> None:
        if self.x.ndim != 2 or not self.x.numel() or self.labels.shape != self.x.shape[:1]:
            raise ValueError(
                f"x has shape {list(self.x.shape)} and labels {list(self.labels.shape)}, "
                "but they need [samples, features] and [samples], with at least one sample"
            )
        if self.labels.dtype != torch.int64 or self.labels.min() < 0:
            raise ValueError("labels must be int64 and not negative")
        if not self.x.is_floating_point() or self.x.max().isnan():
            raise ValueError("x must hold floats, and no NaN")

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"Samples({len(self)} × {self.x.shape[1]})"

    def subset(self, rows: Tensor | slice) -> "Samples":
        return Samples(self.x[rows], self.labels[rows])

    def split(self, held_out: int) -> tuple["Samples", "Samples"]:
        """The rest, and `held_out` samples. The choice is random but the same in every run."""
        if not 0 < held_out < len(self):
            raise ValueError(f"can hold out 1 to {len(self) - 1} samples, not {held_out}")
        order = torch.randperm(len(self), generator=torch.Generator().manual_seed(0))
        return self.subset(order[held_out:]), self.subset(order[:held_out])


@dataclass(frozen=True, eq=False)
class Dataset:
    name: str
    train: Samples
    test: Samples

    def __post_init__(self) -> None:
        if self.test.x.shape[1] != self.features:
            raise ValueError(
                f"{self.name}: training samples have {self.features} features, "
                f"but test samples have {self.test.x.shape[1]}"
            )

    @property
    def features(self) -> int:
        return self.train.x.shape[1]

    @property
    def classes(self) -> int:
        return int(max(self.train.labels.max(), self.test.labels.max())) + 1

    def for_validation(self, held_out: int) -> Self:
        """The same data with training samples held out in place of the test set, to choose settings on."""
        train, validation = self.train.split(held_out)
        return replace(self, train=train, test=validation)

    def test_pairs(self, count: int, seed: int = 0) -> list[tuple[int, int]]:
        """Random pairs of different test samples. A larger `count` extends the same list."""
        if count < 1 or len(self.test) < 2:
            raise ValueError(f"cannot draw {count} pairs from {len(self.test)} test samples")
        if seed < 0:
            raise ValueError(f"seed must not be negative, not {seed}")
        random = np.random.default_rng(seed)
        return [tuple(random.choice(len(self.test), 2, replace=False).tolist()) for _ in range(count)]
