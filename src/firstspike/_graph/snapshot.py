"""A snapshot holds all that decides the function of a network made only of torch's layers and ours.

Reading a module takes longer than a small line or plane, and comparing two snapshots does not.
"""

from types import FunctionType
from typing import Any

import numpy as np
from torch import Tensor, nn

from firstspike._graph.tracing.other_code import runs_other_code

_MOST_BYTES = 2**24
_PLAIN = {type(None), bool, int, float, str, FunctionType}


class _NotWorthItError(Exception):
    pass


def snapshot(network: object) -> list[Any] | None:
    """Copy the network's values and settings, so that a comparison notices any later change.

    Returns None if the network is too large for that, or runs other code.
    """
    found: list[Any] = []
    room = _MOST_BYTES

    def add(value: Any) -> None:
        nonlocal room
        if isinstance(value, dict):
            found.append(tuple(value))
            value = tuple(value.values())
        if isinstance(value, list | tuple | set):
            found.append(len(value))
            for one in value:
                if type(one) in _PLAIN:
                    found.append(one)
                else:
                    add(one)
        elif isinstance(value, Tensor | np.ndarray):
            if (room := room - value.nbytes) < 0:
                raise _NotWorthItError
            array = value.numpy(force=True) if isinstance(value, Tensor) else value
            found.append((value.dtype, value.device, value.shape, array.tobytes()))
        elif hasattr(value, "__dict__"):
            found.append((type(value), getattr(type(value), "forward", None)))
            add(
                {
                    name: one
                    for name, one in vars(value).items()
                    if not (isinstance(one, dict | set) and not one)
                }
            )
        else:
            raise _NotWorthItError

    if not isinstance(network, nn.Module) or runs_other_code(network):
        return None
    try:
        add(network)
    except (_NotWorthItError, TypeError, ValueError, RuntimeError):  # NumPy has no bfloat16, for one.
        return None
    return found
