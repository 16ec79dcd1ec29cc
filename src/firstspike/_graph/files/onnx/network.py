"""An `.onnx` file becomes a network over flat samples, whatever batch the file was made for."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from firstspike._graph.building import build
from firstspike._graph.description import Description
from firstspike._graph.files import limits
from firstspike._graph.files.onnx.classifiers import PAIR, for_scores
from firstspike._graph.files.onnx.model import Model, Node, read_model
from firstspike._graph.files.onnx.steps import FAULTS, Cost, Link, NodeStep, Run, run_model
from firstspike._graph.image_layout import layout_of
from firstspike._graph.legend import legend_of, set_legend
from firstspike._graph.operation import Shape
from firstspike._graph.reading import read
from firstspike._modules.sequence import Network

_MAY_HOLD_A_BATCH = {"Add", "Sub", "Mul", "Div", "Max", "Min", "Sum", "Mean", "Where", "PRelu", "Concat"}
_MAY_HOLD_A_BATCH |= {"GatherElements", "ScatterElements", "ScatterND"}
_FAR_ABOVE_ROUNDING = 1e-3


class OnnxGraph(nn.Module):
    """This module runs a file's nodes on one sample at a time, in the shape that they take."""

    def __init__(self, model: Model, steps: Sequence[NodeStep], shape: Shape) -> None:
        super().__init__()
        self.steps, self.shape, self.input, self.output = (
            nn.ModuleList(_with_sigmoid_pair(steps)),
            shape,
            model.input,
            model.output,
        )
        self.place_name = "the graph"
        self.register_buffer("like", torch.empty(0, dtype=model.dtype))

    def forward(self, x: Tensor) -> Tensor:
        outputs = []
        for sample in x:
            values = {self.input: sample.reshape(self.shape)}
            for step in self.steps:
                values |= step(values)
            outputs.append(values[self.output].reshape(1, -1))
        return torch.cat(outputs)


def read_onnx(path: Path) -> Network:
    with torch.device("cpu"), torch.autocast("cpu", enabled=False), torch.inference_mode(False):
        model = read_model(path)
        graph = _for_one_sample(model._replace(nodes=for_scores(model.nodes)))
        reading = read(graph, [math.prod(graph.shape)])
        limits.check_layer_count(len(reading.steps.layers))
        limits.check_work(reading.steps)
        # Folding makes one layer of MatMul and Add, but it must not round the file's weights.
        folded = _fits(reading.description, model.dtype)
        network = build(reading.description if folded else reading.steps, model.dtype)
    legend = replace(legend_of(network), class_names=model.class_names, image_shape=layout_of(graph.shape))
    legend.check_sizes(reading.description.inputs, reading.description.outputs)
    set_legend(network, legend)
    return network


def _with_sigmoid_pair(steps: Sequence[NodeStep]) -> Sequence[NodeStep]:
    """Make one step of the three that give `[1 − p, p]`, since nothing may follow a sigmoid."""
    readers = Counter(one.name for step in steps for one in step.given if isinstance(one, Link))
    givers = {Link(step.node.outputs[0]): step for step in steps}
    for step in steps:
        sources = [givers.get(one) if isinstance(one, Link) else None for one in step.given]
        match step.node.operator, *sources:
            case (
                "Concat",
                NodeStep(node=Node(operator="Sub"), given=[Tensor() as one, Link(taken)]) as rest,
                NodeStep(node=Node(operator="Sigmoid", outputs=(given,))) as sigmoid,
            ) if taken == given and (one == 1).all() and readers[given] + readers[rest.node.outputs[0]] == 3:
                pair = NodeStep(step.node._replace(operator=PAIR), sigmoid.given, step.named)
                return [pair if other is step else other for other in steps if other not in (rest, sigmoid)]
    return steps


def _fits(description: Description, dtype: torch.dtype) -> bool:
    fields = (one for layer in description.layers for one in vars(layer).values())
    floats = (torch.tensor(one) for one in fields if isinstance(one, np.ndarray) and one.dtype.kind == "f")
    return all(torch.equal(one.to(dtype).double(), one) for one in floats)


def _for_one_sample(model: Model) -> OnnxGraph:
    shape = tuple(size or 1 for size in model.shape)
    run = run_model(model, _samples(shape, model.dtype))
    if model.shape[:1] == (None,):
        _check_samples_stay_apart(model, run)
    elif len(shape) > 1 and shape[0] > 1 and run.values[model.output].shape[:1] == shape[:1]:
        # The first axis is a batch if each of its rows can be run alone, and otherwise part of the sample.
        with suppress(*FAULTS):
            steps = [_narrowed(step, run, shape[0]) for step in run.steps]
            if all(_runs_alone(steps, run, model.input, row) for row in {0, 1, shape[0] - 1}):
                return OnnxGraph(model, steps, (1, *shape[1:]))
    return OnnxGraph(model, run.steps, shape)


def _samples(shape: Shape, dtype: torch.dtype) -> Tensor:
    limits.check_onnx_values(math.prod(shape))
    return torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=dtype)


def _check_samples_stay_apart(model: Model, alone: Run) -> None:
    x, expected = alone.values[model.input], alone.values[model.output].flatten()
    try:
        outputs = run_model(model, torch.cat([x, 3 - 2 * x])).values[model.output]
    except ValueError:
        # Many files call their batch open, yet run only on one sample.
        return
    if outputs.shape[:1] == (2,) and outputs[0].numel() == len(expected) and not _near(outputs[0], expected):
        raise ValueError("it mixes the samples of a batch")


def _narrowed(step: NodeStep, run: Run, batch: int) -> NodeStep:
    """Rewrite a node for a batch of one, since exporters write the batch's size into shapes and constants."""
    result, given = run.values[step.node.outputs[0]], list(step.given)
    if step.node.operator in ("Reshape", "Squeeze", "Expand"):
        # Squeeze may take every axis of size 1, which the batch now is.
        node = step.node._replace(operator="Reshape") if step.node.operator == "Squeeze" else step.node
        return NodeStep(node, [given[0], [result.shape[0] // batch, *result.shape[1:]]], {})
    if (
        step.node.operator == "Resize"
        and given[3:]
        and given[3]
        and 0 in (axes := step.named.get("axes", [0]))
    ):
        given[3] = [1 if place == axes.index(0) else size for place, size in enumerate(given[3])]
    if step.node.operator in _MAY_HOLD_A_BATCH:
        for index, one in enumerate(given):
            by_rows = step.node.operator == "ScatterND"
            if isinstance(one, Tensor) and one.shape[:1] == (batch,) and (by_rows or one.ndim == result.ndim):
                # Each of ScatterND's indices begins with the number of its sample.
                alike = one[..., 1:] if by_rows and index == 1 else one
                given[index] = one[:1] if (alike == alike[:1]).all() else one
    return NodeStep(step.node, given, step.named)


def _runs_alone(steps: Sequence[NodeStep], run: Run, input: str, row: int) -> bool:
    """Say whether one row, run alone, gives its part of every value of the batch.

    The output alone would not show it, since a ReLU that is off hides a difference.
    """
    batch, cost = len(run.values[input]), Cost()
    values = {input: run.values[input][row : row + 1]}
    for step in steps:
        values |= cost.paying(step, values)
    for name, alone in values.items():
        sizes = zip(run.values[name].shape, alone.shape, strict=True)
        axes = [axis for axis, (whole, own) in enumerate(sizes) if whole != own]
        if len(axes) != 1 or run.values[name].numel() != batch * alone.numel():
            return False
        if not _near(run.values[name].chunk(batch, axes[0])[row], alone):
            return False
    return True


def _near(first: Tensor, second: Tensor) -> bool:
    first, second = (one.flatten().double().nan_to_num(0, 0, 0) for one in (first, second))
    return not ((first - second).abs() > _FAR_ABOVE_ROUNDING * second.norm(math.inf)).any()
