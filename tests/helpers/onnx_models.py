"""Small ONNX models, written as functions."""

import numpy as np
import onnx
import torch
from onnx import helper, numpy_helper


def floats(*shape):
    return torch.randn(*map(int, shape)).numpy()


class Graph:
    """`body(graph, x)` calls operators as its methods, with names, constants or None for their inputs."""

    def __init__(self, body, shape, opset=13, dtype=np.float32, weights_are_inputs=False):
        self.nodes, self.constants = [], []
        self.shape, self.opset, self.dtype, self.weights_are_inputs = shape, opset, dtype, weights_are_inputs
        self.output = body(self, "x")

    def __getattr__(self, operator):
        def add(*inputs, outputs=1, **attributes):
            name = f"n{len(self.nodes)}"
            results = [f"{name}.{index}" for index in range(outputs)]
            self.nodes.append(
                helper.make_node(operator, [*map(self.named, inputs)], results, name, **attributes)
            )
            return results if outputs > 1 else results[0]

        return add

    def named(self, value):
        if value is None or isinstance(value, str):
            return value or ""
        value = np.asarray(value)
        value = value.astype(self.dtype) if value.dtype.kind == "f" else value
        self.constants.append(numpy_helper.from_array(value, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def model(self):
        kind, info = helper.np_dtype_to_tensor_dtype(np.dtype(self.dtype)), helper.make_tensor_value_info
        inputs = [info("x", kind, self.shape)]
        inputs += [
            info(one.name, one.data_type, one.dims) for one in self.constants if self.weights_are_inputs
        ]
        graph = helper.make_graph(
            self.nodes, "graph", inputs, [info(self.output, kind, None)], self.constants
        )
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=3 if self.weights_are_inputs else 10)

    def save(self, folder, name="a.onnx"):
        onnx.save(self.model(), folder / name)
        return folder / name


def small_convolutional(g, x, batch=1):
    """For images `[batch, 4, 4, 2]` with their channels last, as TensorFlow has them."""
    x = g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), floats(3, 2, 3, 3), floats(3), auto_pad="SAME_UPPER")
    x = g.MaxPool(g.Relu(x), kernel_shape=[2, 2], strides=[2, 2])
    x = g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), [batch, -1])
    return g.Add(g.MatMul(x, floats(12, 3)), np.tile(floats(1, 3), (batch, 1)))
