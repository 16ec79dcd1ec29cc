"""A second kind of device, `card`, for a machine that has none. Importing this registers it for good.

Its tensors lie in the host's memory and the CPU's kernels compute on them. As a GPU does, it refuses to mix
devices or to give NumPy its memory, and has a generator of its own.
"""

import warnings
from collections import Counter
from functools import partial

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.backend_registration import _DummyBackendModule, _setup_privateuseone_for_python_backend

aten = torch.ops.aten
CPU = torch.device("cpu")
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)
ONLY_METADATA = {"view", "as_strided", "_reshape_alias", "unfold", "set_", "is_set_to"}


class Card(_DummyBackendModule):
    def __init__(self):
        self.generator = torch.Generator()
        self.is_poor = False
        """Whether it lacks float64 and a fused optimiser."""
        self.calls = Counter()

    def get_amp_supported_dtype(self):
        return [torch.float16]

    def manual_seed(self, seed):
        self.generator.manual_seed(seed + 1)

    def get_rng_state(self, device=None):
        return self.generator.get_state()

    def set_rng_state(self, state, device=None):
        self.generator.set_state(state)


card = Card()
_setup_privateuseone_for_python_backend("card", card)
CARD = torch.device("card:0")


def over_memory_of(tensor, device, blank):
    memory = tensor.untyped_storage()
    storage = torch._C._construct_storage_from_data_pointer(memory.data_ptr(), device, memory.nbytes())
    storage.owner = memory
    layout = tensor.storage_offset(), tensor.shape, tensor.stride()
    return aten.set_.source_Storage_storage_offset.redispatch(CPU_KERNEL, blank, storage, *layout)


def on_card(tensor):
    if card.is_poor and tensor.dtype == torch.float64:
        raise TypeError("the card has no float64")
    return over_memory_of(tensor, CARD, torch._C._acc.create_empty_tensor((0,), tensor.dtype))


def on_host(tensor):
    if not (tensor.is_cpu or tensor.numel()):
        # An empty `out` argument has to be able to grow.
        return torch.empty(tensor.shape, dtype=tensor.dtype)
    return tensor if tensor.is_cpu else over_memory_of(tensor, CPU, torch.empty(0, dtype=tensor.dtype))


def compute(operator, *args, **kwargs):
    name = operator.overloadpacket.__name__
    tensors = [one for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)]
    if name in ("index", "_index_put_impl_"):
        tensors = [one for one in tensors if not any(one is index and one.is_cpu for index in args[1])]
    devices = {one.device for one in tensors if one.ndim or not one.is_cpu}
    if kwargs.get("device"):
        devices, kwargs["device"] = {CARD}, CPU
    if len(devices) > 1:
        raise RuntimeError(f"{operator} got tensors on {devices}")
    if name.startswith("_fused") and card.is_poor:
        raise NotImplementedError(f"the card has no {operator}")
    card.calls[name] += 1
    hosted = {id(one): on_host(one) for one in tree_leaves((args, kwargs)) if isinstance(one, Tensor)}
    given = {id(hosted[id(one)]): one for one in tensors}
    args, kwargs = tree_map_only(Tensor, lambda one: hosted[id(one)], (args, kwargs))
    if torch.Tag.nondeterministic_seeded in operator.tags:
        with torch.random.fork_rng(devices=[]):
            torch.set_rng_state(card.get_rng_state())
            result = operator(*args, **kwargs)
            card.set_rng_state(torch.get_rng_state())
    else:
        result = operator(*args, **kwargs)
    for one in tensors:
        if one.shape != hosted[id(one)].shape:
            over_memory_of(hosted[id(one)], CARD, one)
    return tree_map_only(Tensor, lambda one: given[id(one)] if id(one) in given else on_card(one), result)


def copy(source, target, non_blocking=False):
    on_host(target).copy_(on_host(source))
    return target


def clone(storage, usual=torch.UntypedStorage.clone):
    """For `deepcopy`, since a backend in Python has no allocator."""
    if storage.device == CPU:
        return usual(storage)
    return on_card(torch.empty(0, dtype=torch.uint8).set_(usual(storage.owner))).untyped_storage()


torch.UntypedStorage.clone = clone
library = torch.library.Library("aten", "IMPL")
library.impl("_copy_from", copy, "PrivateUse1")
with warnings.catch_warnings(action="ignore"):
    for full_name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        space, _, short = full_name.partition("::")
        name, _, overload = short.partition(".")
        if space == "aten":
            operator = getattr(getattr(aten, name), overload or "default")
            kernel = (
                partial(operator.redispatch, CPU_KERNEL)
                if name in ONLY_METADATA
                else partial(compute, operator)
            )
            library.impl(short, kernel, "PrivateUse1")
