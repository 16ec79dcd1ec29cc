"""Where tasks run: in this process, in local processes or on a Dask cluster."""

from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError, Executor, as_completed
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

import firstspike
from firstspike._runtime import worker_start
from firstspike._runtime.worker_start import MAX_PROCESSES, local_processes
from firstspike.lab._training.devices import Device, available_device, device_count, named_device
from firstspike.lab.sweep._cluster import connected
from firstspike.lab.sweep._software import source_digest

Key = TypeVar("Key")
Result = TypeVar("Result")

_RESUME = "Finished work is stored, and the same command resumes"


@dataclass(frozen=True)
class Workers:
    """The processes that run a sweep's cells or a plane's parts.

    Each task gets one thread, so that its result does not depend on where it runs.
    A script that starts more than one process needs Python's `if __name__ == "__main__":` guard.
    """

    processes: int | None = None
    """The number of local processes: by default one for each core, up to eight. With 1 none is started."""
    scheduler: str | None = None
    """The address of a Dask scheduler, whose workers take the place of local processes.

    For `tls://`, Dask's configuration holds the credentials: see `write_credentials`.
    """
    device: Device = "cpu"
    """Where cells train. With `"cuda"` local processes spread evenly over the cards."""

    def __post_init__(self) -> None:
        if self.processes is not None and self.scheduler is not None:
            raise ValueError("give a number of workers or a scheduler, not both")
        if self.processes is not None and not 1 <= self.processes <= MAX_PROCESSES:
            raise ValueError(f"workers must be from 1 to {MAX_PROCESSES}, not {self.processes}")
        # A cluster may have devices that this machine lacks.
        (available_device if self.scheduler is None else named_device)(self.device)

    def run(
        self,
        function: Callable[..., Result],
        tasks: Mapping[Key, tuple[Any, ...]],
        keep: Callable[[Key, Result], object],
    ) -> None:
        """Call `function` on each task's arguments, and `keep` in this process as each finishes."""
        if not tasks:
            return
        processes = min(self.processes or min(torch.get_num_threads(), 8), len(tasks))
        if self.scheduler is None and processes == 1:
            for key, arguments in tasks.items():
                keep(key, _on_one_thread(function, *arguments))
            return
        pool = local_processes(processes, _RESUME) if self.scheduler is None else _cluster(self.scheduler)
        with pool as executor:
            ours = _software()
            keys = {executor.submit(_remotely, ours, function, *task): key for key, task in tasks.items()}
            for future in as_completed(keys):
                keep(keys.pop(future), future.result())


def worker_device(name: Device) -> torch.device:
    """This process's device. Without a number, local workers take the cards in the order of their start."""
    device = available_device(name)
    if device.type == "cpu" or device.index is not None or worker_start.number is None:
        return device
    return torch.device(device.type, worker_start.number % device_count(device))


def _on_one_thread(function: Callable[..., Result], *arguments: Any) -> Result:
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return function(*arguments)
    finally:
        torch.set_num_threads(threads)


def _software() -> str:
    # The build, after the plus, may differ: a laptop can send work to machines that have CUDA.
    release = torch.__version__.partition("+")[0]
    return f"firstspike {firstspike.__version__} (source {source_digest()}) and torch {release}"


def _remotely(wanted: str, function: Callable[..., Result], *arguments: Any) -> Result:
    if (installed := _software()) != wanted:
        raise ValueError(f"a worker has {installed}, but the sweep began with {wanted}")
    torch.set_num_threads(1)
    return function(*arguments)


@contextmanager
def _cluster(address: str) -> Iterator[Executor]:
    with connected(address) as client:
        from distributed import KilledWorker

        try:
            yield client.get_executor(pure=False)
        except KilledWorker:
            raise ChildProcessError(
                f"one task killed several workers, perhaps for lack of memory. {_RESUME}"
            ) from None
        except CancelledError:
            raise ConnectionError(f"the scheduler at {address} is gone. {_RESUME}") from None
