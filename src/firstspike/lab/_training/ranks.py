"""The processes of one data-parallel run, which are called ranks."""

import os
import pickle
import socket
import sys
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_EXCEPTION, wait
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from firstspike._runtime.worker_start import MAX_PROCESSES, local_processes
from firstspike.lab._training.devices import Device, available_device, named_device

Result = TypeVar("Result")

_BETWEEN_CARDS = {"cuda": "nccl", "xpu": "xccl"}


@dataclass(frozen=True)
class Ranks:
    """This process's place among those that share each batch. The default is a process on its own."""

    index: int = 0
    count: int = 1

    @property
    def leads(self) -> bool:
        """Whether this is the one process that writes files and reports."""
        return self.index == 0

    def own_rows(self, rows: Tensor) -> Tensor:
        """This rank's part of each batch in the leader's `rows [..., batch]`."""
        if self.count > 1:
            distributed.broadcast(rows, 0)
        return rows[..., self.index :: self.count]

    def average(self, parameters: Iterable[nn.Parameter], loss: Tensor, samples: int) -> Tensor:
        """Replace the gradients of a mean over `samples` by those of the whole batch, and return its loss."""
        if self.count == 1:
            return loss
        gradients = [parameter.grad for parameter in parameters if parameter.grad is not None]
        # One fixed layout fixes the order of additions, so a resumed run repeats it bit for bit.
        sums = samples * torch.cat([part.flatten() for part in (*gradients, loss.detach(), loss.new_ones(1))])
        if f"{sums.device.type}:" not in distributed.get_backend_config():
            sums = sums.cpu()
        distributed.all_reduce(sums)
        *means, loss = (sums[:-1] / sums[-1]).split([*(gradient.numel() for gradient in gradients), 1])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view_as(gradient))
        return loss[0]

    def agree(self, text: str) -> bool:
        """Whether every rank holds the same text."""
        if self.count == 1:
            return True
        checksum = zlib.crc32(text.encode())
        extremes = torch.tensor([checksum, -checksum])
        distributed.all_reduce(extremes, distributed.ReduceOp.MAX)
        return not extremes.sum()


def run_ranks(function: Callable[[Ranks], Result], count: int, device: Device = "cpu") -> Result:
    """Call `function` in `count` processes on this machine, and return what the leader's call returns.

    Each call gets its own `Ranks`, to pass to `train` with the same `device`. The processes find each other
    through a private file, and listen only on the loopback interface. They share torch's threads.

    The function and the leader's result must be picklable, and a script needs Python's
    `if __name__ == "__main__":` guard. With a `count` of 1 the function runs in this process.
    """
    if not 1 <= count <= MAX_PROCESSES:
        raise ValueError(f"processes must be from 1 to {MAX_PROCESSES}, not {count}")
    available_device(device)
    if count == 1:
        return function(Ranks())
    loopback, threads = _loopback_interface(), max(1, torch.get_num_threads() // count)
    environment = {"GLOO_SOCKET_IFNAME": loopback, "NCCL_SOCKET_IFNAME": f"={loopback}"}
    with (
        tempfile.TemporaryDirectory() as folder,
        local_processes(count, "A run with a checkpoint resumes") as pool,
    ):
        shared = function, Path(folder, "ranks"), environment, threads, device
        calls = [pool.submit(_run_rank, Ranks(index, count), *shared) for index in range(count)]
        # If one rank fails, the others wait for it until the end of this block ends them.
        for call in wait(calls, return_when=FIRST_EXCEPTION).done:
            call.result()
        return pickle.loads(calls[0].result())


@contextmanager
def joined_ranks(device: Device = "cpu") -> Iterator[Ranks]:
    """Connect to the other processes of `torchrun`, on several machines. Without it, this process is alone.

    Give it the same `device` as `train`. With `"cuda"` each rank has its own card, and NCCL joins them.
    For one machine use `run_ranks`, which opens no port to the network.
    """
    available_device(device)
    if not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield Ranks()
        return
    _join(device)
    try:
        yield Ranks(distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _run_rank(
    ranks: Ranks,
    function: Callable[[Ranks], object],
    meeting: Path,
    environment: dict[str, str],
    threads: int,
    device: Device,
) -> bytes:
    os.environ.update(environment, LOCAL_RANK=str(ranks.index), LOCAL_WORLD_SIZE=str(ranks.count))
    torch.set_num_threads(threads)
    if ranks.leads:
        sys.stderr = sys.__stderr__
    _join(
        device,
        store=distributed.FileStore(str(meeting), ranks.count),
        rank=ranks.index,
        world_size=ranks.count,
    )
    result = function(ranks)
    # The process ends without flushing.
    sys.stdout.flush()
    # Plain bytes, since multiprocessing would hand over each tensor through a socket and shared memory.
    return pickle.dumps(result if ranks.leads else None)


def _join(device: Device, **meeting: Any) -> None:
    """Take this rank's device, and connect to the other ranks by the backend that suits it."""
    own, backend = available_device(device), "gloo"
    if (between_cards := _BETWEEN_CARDS.get(own.type)) is not None:
        torch.get_device_module(own.type).set_device(own)
        # Ranks that name a card may share it, which NCCL refuses. The order of samples stays on the CPU.
        if named_device(device).index is None and distributed.is_backend_available(between_cards):
            backend = f"cpu:gloo,{own.type}:{between_cards}"
    distributed.init_process_group(backend, **meeting)


def _loopback_interface() -> str:
    for _, name in socket.if_nameindex():
        if name in ("lo", "lo0"):
            return name
    raise ValueError("several processes need the loopback interface lo or lo0, as on Linux and macOS")
