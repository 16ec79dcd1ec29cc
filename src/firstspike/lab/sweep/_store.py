"""Finished cells, one file each, named by everything that decides the result."""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import torch

from firstspike._settings.migration import migrated
from firstspike._support.atomic import check_writable, write_bytes
from firstspike.lab._data.dataset import Dataset
from firstspike.lab._training.devices import Device
from firstspike.lab.sweep._cell import Cell, Outcome
from firstspike.lab.sweep._software import versions

_DEFAULTS = Cell("").settings


def data_digest(data: Dataset) -> str:
    """A digest of all in a data set that a result depends on, and not of where it is kept."""
    validation = [samples_digest(data.for_validation(len(data.validation)))] if data.validation else []
    return _short_digest([samples_digest(data), data.sample_shape, *validation])


def samples_digest(data: Dataset) -> str:
    """A digest of the samples and their names, which finds a data set's cells in every release."""
    names = ("input_kind", "feature_names", "class_names", "label_name")
    digest = hashlib.sha256(msgspec.json.encode({name: getattr(data.legend, name) for name in names}))
    for tensor in (data.train.x, data.train.labels, data.test.x, data.test.labels):
        digest.update(str(tensor.shape).encode())
        digest.update(tensor.contiguous().numpy().data)
    return digest.hexdigest()


def cell_key(cell: Cell, digest: str, device: Device = "cpu") -> str:
    """The name of a cell's result, for the data of this digest, this software and this kind of device."""
    return _short_digest([versions(), torch.device(device).type, digest, migrated(cell.settings, _DEFAULTS)])


@dataclass(frozen=True)
class CellRecord:
    """The content of a cell's file."""

    data: str
    settings: dict[str, Any]
    outcome: Outcome
    samples: str | None = None
    """The `samples_digest` of the data. Before version 0.3 it went only into the name of the file."""

    def is_of_samples(self, key: str, digest: str) -> bool:
        if self.samples is not None:
            return self.samples == digest
        return key == _key_before_0_3(self, digest)


@dataclass(frozen=True)
class Store:
    """A folder of finished cells and their networks. No file in it is ever removed."""

    folder: Path

    def check_writable(self) -> None:
        check_writable(self._record_path("any"))
        check_writable(self.network_path("any", 0))

    def network_path(self, key: str, epoch: int) -> Path:
        return self.folder / "networks" / f"{key}-{epoch}.safetensors"

    def read(self, key: str) -> CellRecord | None:
        path = self._record_path(key)
        try:
            return msgspec.json.decode(path.read_bytes(), type=CellRecord)
        except FileNotFoundError:
            return None
        except msgspec.DecodeError as error:
            raise ValueError(f"{path} is damaged ({error}); delete it to run that cell again") from None

    def write(self, key: str, record: CellRecord, networks: dict[int, bytes]) -> None:
        for epoch, content in networks.items():
            write_bytes(self.network_path(key, epoch), content)
        # Last, since the record is what makes the cell finished.
        write_bytes(self._record_path(key), msgspec.json.encode(record))

    def outdated(self, cells: Mapping[Cell, str]) -> dict[Cell, tuple[str, Outcome]]:
        """The key and outcome of an earlier run of each cell that has one, by whatever software and device.

        `cells` gives each cell's `samples_digest`. A run counts if its settings are the cell's, and its data
        had the same samples or else the same name. Of several, the last one written counts.
        """
        by_settings = defaultdict(list)
        paths = self.folder.glob("cells/[!.]*.json")
        for path in sorted(paths, key=lambda path: path.stat().st_mtime, reverse=True):
            if record := self.read(path.stem):
                by_settings[_short_digest(migrated(record.settings, _DEFAULTS))].append((path.stem, record))
        found = {}
        for cell, digest in cells.items():
            runs = by_settings[_short_digest(migrated(cell.settings, _DEFAULTS))]
            fitting = [(key, record.outcome) for key, record in runs if record.is_of_samples(key, digest)]
            fitting += [(key, record.outcome) for key, record in runs if record.data == cell.data]
            if fitting:
                found[cell] = fitting[0]
        return found

    def _record_path(self, key: str) -> Path:
        return self.folder / "cells" / f"{key}.json"


def _key_before_0_3(record: CellRecord, digest: str) -> str:
    """The name that version 0.1 or 0.2 gave the record, if its samples had this digest."""
    settings = migrated(record.settings, {})
    # Version 0.2 left out the settings that it had added, unless they were in use.
    added = "tau_mem tau_syn convolutions image_shape temperature spike_cost weight_bits time_step jitter"
    unused = [key for key in [*added.split(), "mismatch", "keep", "split"] if not settings.get(key)]
    unused += [] if settings.get("local") else ["local", "local_radius", "local_dimensions"]
    named = {key: value for key, value in settings.items() if key not in unused}
    return _short_digest([record.outcome.versions.get("firstspike"), digest, named])


def _short_digest(content: object) -> str:
    return hashlib.sha256(msgspec.json.encode(content, order="sorted")).hexdigest()[:20]
