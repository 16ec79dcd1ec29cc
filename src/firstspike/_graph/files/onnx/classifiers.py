"""scikit-learn's models, as skl2onnx writes them: its operators, and the endings of its classifiers."""

from typing import Literal

import torch
from torch import Tensor
from torch.nn import functional

from firstspike._graph.files.onnx.model import ML, Node

PAIR = "firstspike.SigmoidPair"
"""The operator that stands for `[1 − p, p]` of a sigmoid `p`."""


def scale(x: Tensor, *, offset: list[float], scale: list[float], floats: torch.dtype) -> Tensor:
    return (x - torch.tensor(offset, dtype=floats)) * torch.tensor(scale, dtype=floats)


def extract(x: Tensor, places: Tensor) -> Tensor:
    return x.index_select(-1, places.flatten())


def regress(
    x: Tensor,
    *,
    coefficients: list[float],
    intercepts: list[float] | None = None,
    post_transform: Literal["NONE", "SOFTMAX", "LOGISTIC"] = "NONE",
    targets: int = 1,
    multi_class: int = 0,
    floats: torch.dtype,
) -> Tensor:
    """Compute the values of a `LinearRegressor`, or the scores of a `LinearClassifier`."""
    weight = torch.tensor(coefficients, dtype=floats).reshape(-1, x.shape[-1])
    scores = functional.linear(x, weight, torch.tensor(intercepts, dtype=floats) if intercepts else None)
    if post_transform == "NONE":
        return scores
    return scores.softmax(-1) if post_transform == "SOFTMAX" else scores.sigmoid()


def sigmoid_pair(logit: Tensor, *, axis: int) -> Tensor:
    """Compute `[1 − p, p]` as the softmax of `[0, logit]`, which may end a network."""
    axis %= logit.ndim
    return torch.stack([torch.zeros_like(logit), logit], axis).softmax(axis).flatten(axis, axis + 1)


def for_scores(nodes: list[Node]) -> list[Node]:
    """Rewrite the nodes that give a classifier's scores, without its labels and its dictionary of names."""
    rewritten, sums_to_one = [], set[str]()
    for node in nodes:
        settings = {name: one for name, one in node.attributes.items() if not name.startswith("classlabels")}
        is_normalized = settings == {"norm": "L1"} and sums_to_one.issuperset(node.inputs)
        if node.operator == f"{ML}.ZipMap" or (node.operator == f"{ML}.Normalizer" and is_normalized):
            node = node._replace(operator="Identity", attributes={})
        elif node.operator == f"{ML}.LinearClassifier":
            node = node._replace(
                operator=f"{ML}.LinearRegressor", outputs=node.outputs[1:], attributes=settings
            )
            sums_to_one.update(node.outputs * _gives_probabilities(settings))
        rewritten.append(node)
    return rewritten


def _gives_probabilities(settings: dict) -> bool:
    """Say whether the scores sum to 1. Two sigmoids do if their logits are opposite."""
    if settings.get("post_transform") != "LOGISTIC":
        return settings.get("post_transform") == "SOFTMAX"
    if len(intercepts := settings.get("intercepts", ())) != 2:
        return False
    rows = torch.tensor(settings.get("coefficients", ())).reshape(2, -1)
    return not (sum(intercepts) or rows.sum(0).any())
