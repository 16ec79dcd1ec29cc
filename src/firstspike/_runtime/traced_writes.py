"""This module notices a write to a layer's values in compiled code, where it would reach only a copy.

A tensor subclass would keep some reads from compiling. So the values are plain, and the finished graph is
searched for writes to their memory. Dynamo's `comptime` interface hands out that graph, and `torch.fx` tells
when it is finished.
"""

import re
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from firstspike._runtime.transforms import tree_leaves, unwrapped

_WRITES = re.compile(r"(?!requires_grad).*[^_]_|(__)?(setitem|i(add|sub|mul|(true|floor)?div|mod|pow))(__)?")


def name_and_target(func: Callable[..., Any] | str, args: Any, kwargs: Any) -> tuple[str, Any]:
    """Return the name of a torch function, and the tensor or tensors to which this call of it writes."""
    name = (func if isinstance(func, str) else getattr(func, "__name__", "")).partition(".")[0]
    if _WRITES.fullmatch(name) or kwargs.get("inplace"):
        return name, args[0] if args else kwargs.get("tensor", kwargs.get("input"))
    return name, kwargs.get("out")


def unreachable_write(where: str) -> RuntimeError:
    return RuntimeError(
        f"cannot write to a layer's computed weight, threshold or delay within {where}; "
        "write to it outside, or call layer.assign(...) there"
    )


def watch(values: Tensor) -> None:
    """Make a function that writes to these values run uncompiled, or fail if it has to compile whole."""
    if torch.compiler.is_dynamo_compiling():
        torch._dynamo.comptime.comptime(_search_when_finished)


def _search_when_finished(context: Any) -> None:
    """Arrange, while the compiler traces, to search its graph when that is complete and becomes code."""
    graph, memory = context.graph(), memory_of(context.get_local("values").as_fake())

    pending = [(memory, graph)]

    def after(earlier: Callable[[list[str]], list[str]] | None) -> Callable[[list[str]], list[str]]:
        def search(code: list[str]) -> list[str]:
            # A backend may generate the code again, after changes of its own.
            if pending:
                _search(*pending.pop())
            return code if earlier is None else earlier(code)

        return search

    graph.on_generate_code(after)


def _search(memory: int | None, graph: Graph) -> None:
    views = [node for node in graph.nodes if memory_of(_example(node)) == memory]
    if any(map(_is_written, views)):
        raise torch._dynamo.exc.Unsupported(str(unreachable_write("torch.compile(fullgraph=True)")))
    # What outlives a graph break may be written to after it.
    if any(user.op == "output" for view in views for user in view.users):
        raise torch._dynamo.exc.SkipFrame("a layer's values leave the graph, and may be written to")


def _is_written(node: Node) -> bool:
    example = _example(node)
    targets = [name_and_target(user.target, user.args, user.kwargs)[1] for user in node.users]
    # The version also counts writes that no name gives away, but not in inference mode.
    return node in tree_leaves(targets) or (not example.is_inference() and example._version > 0)


def _example(node: Node) -> Any:
    return unwrapped(next(iter(tree_leaves(node.meta.get("example_value"))), None))


def memory_of(example: Any) -> int | None:
    """Return a number that identifies a tensor's memory, or None for anything that has none."""
    example = unwrapped(example)
    has_memory = isinstance(example, Tensor) and example.layout == torch.strided
    return example.untyped_storage()._cdata if has_memory else None
