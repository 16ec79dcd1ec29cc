"""The part of a data set that a cell uses."""

from dataclasses import dataclass, replace

import torch

from firstspike._settings.declaration import at_least, check_settings, documented, setting
from firstspike.lab._data.dataset import Dataset, Samples


@documented
@dataclass(frozen=True)
class Portion:
    """The samples that a cell uses. Each choice of samples is random, and the same in every cell."""

    validation: int = setting(
        0, "Hold out this many training samples, and use them in place of the test set.", at_least(0)
    )
    train_samples: int | None = setting(None, "Train on at most this many samples.", at_least(2))
    test_samples: int | None = setting(None, "Measure on at most this many samples.", at_least(3))

    def __post_init__(self) -> None:
        check_settings(self)

    def of(self, data: Dataset) -> Dataset:
        if data.legend.input_kind == "events":
            raise ValueError(f"{data.name} holds events, between which a sweep can draw no lines or planes")
        if self.validation >= len(data.train):
            raise ValueError(
                f"validation is {self.validation:,}, but {data.name} has {len(data.train):,} training samples"
            )
        data = data.for_validation(self.validation) if self.validation else data
        train, test = _at_most(data.train, self.train_samples), _at_most(data.test, self.test_samples)
        return replace(data, train=train, test=test)


def _at_most(samples: Samples, count: int | None) -> Samples:
    if count is None or count >= len(samples):
        return samples
    return samples.subset(torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))[:count])
