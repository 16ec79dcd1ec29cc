"""`.onnx` files against onnxruntime."""

import copy
import json
import random
import subprocess
import sys
import warnings
from itertools import product
from typing import get_args

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from onnx import TensorProto, helper, numpy_helper
from onnx_models import Graph, floats, small_convolutional
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike._graph.files.onnx import resizing
from firstspike._graph.files.onnx.operators import OPERATORS
from firstspike.network import describe

onnxruntime.set_default_logger_severity(4)
IMAGE = (1, 2, 5, 6)
END = 2**63 - 1


def assert_agrees(path, shape, samples=1, dtype=np.float32):
    """`shape` is that in which the file runs, and holds so many samples."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    session = onnxruntime.InferenceSession(path, options)
    x = (3 * np.random.default_rng(1).normal(size=(4, *shape))).astype(dtype)
    expected = np.stack([session.run(None, {session.get_inputs()[0].name: np.array(one)})[0] for one in x])
    network = fs.load(path)
    outputs = network(torch.from_numpy(x).reshape(4 * samples, -1)).detach().numpy()
    assert not network.training
    assert outputs.dtype == (dtype if network.state_dict() else np.float64)
    allowed = 100 * np.finfo(dtype).eps * abs(expected).max()
    np.testing.assert_allclose(outputs, expected.reshape(4 * samples, -1), rtol=0, atol=allowed)
    return network


def shape_arithmetic(g, x):
    shape = g.Shape(x)
    rows = g.Unsqueeze(g.Gather(shape, g.Constant(value_int=0)), g.Constant(value_ints=[0]))
    half = g.Div(g.ReduceProd(g.Shape(x, start=1)), [2])
    flat = g.Reshape(x, g.Concat(rows, g.Mod([7], [5]), half, axis=0))
    ones = g.ConstantOfShape([3], value=numpy_helper.from_array(np.array([1])))
    wanted = g.Where(g.Equal([-1, 2, -1], g.Neg(ones)), ones, [-1, 2, -1])
    ramp = g.CastLike(g.Range(0, g.Div(g.Size(x), 2), 1), x)
    return g.Add(g.Expand(g.ReduceMax(flat, axes=[1]), wanted), ramp)


def computed_weights(g, x):
    w = g.Add(g.Identity(floats(6, 3)), g.Constant(value_float=0.25))
    w = g.Mul(g.Div(w, g.ReduceL2(w, axes=[0])), g.Reciprocal(g.Sqrt(g.Exp(g.Pow(w, 2.0)))))
    low = g.Where(g.Not(g.Less(w, 0.0)), g.Floor(w), g.Ceil(w))
    masks = (g.Cast(test(w, 0.1), to=1) for test in (g.Greater, g.GreaterOrEqual, g.LessOrEqual))
    return g.MatMul(x, g.Sum(w, low, *masks))


def sigmoid_pair(g, x):
    p = g.Sigmoid(g.MatMul(x, floats(4, 1)))
    return g.Identity(g.Concat(g.Sub(1.0, p), p, axis=-1))


def statistics(*shape):
    return floats(*shape), floats(*shape), floats(*shape) / 2, abs(floats(*shape)) + 0.5


NODES = {
    "gemm": (7, (1, 4), lambda g, x: g.Gemm(x, floats(4, 3), floats(3))),
    "gemm, scaled": (
        13,
        (1, 4),
        lambda g, x: g.Gemm(x, floats(3, 4), floats(1), transB=1, alpha=0.3, beta=-2.0),
    ),
    "gemm, no bias": (11, (4, 1), lambda g, x: g.Gemm(x, floats(4, 3), transA=1)),
    "gemm, from the left": (13, (1, 4), lambda g, x: g.Gemm(floats(3, 4), x, floats(3, 1), transB=1)),
    "gemm, with a skip": (13, (1, 4), lambda g, x: g.Gemm(x, floats(4, 4), x, beta=0.5)),
    "matmul in rows": (9, IMAGE, lambda g, x: g.Add(floats(3), g.MatMul(x, floats(6, 3)))),
    "a vector": (13, (4,), lambda g, x: g.Relu(g.MatMul(floats(3, 4), g.MatMul(x, floats(4, 4))))),
    "a column": (13, (4, 1), lambda g, x: g.Relu(g.Add(g.MatMul(floats(4, 4), x), floats(4, 1)))),
    "a bare image": (13, (2, 5, 6), lambda g, x: g.Conv(g.Unsqueeze(x, [0]), floats(2, 2, 3, 3))),
    "rows that differ": (13, (3, 4), lambda g, x: g.Relu(g.Add(x, floats(3, 4)))),
    "a scalar": (13, (), lambda g, x: g.Abs(x)),
    "arithmetic": (14, IMAGE, lambda g, x: g.Sub(1.0, g.Div(g.Mul(floats(2, 1, 1), g.Neg(x)), floats(6)))),
    "several terms": (13, IMAGE, lambda g, x: g.Mean(g.Sum(x, g.Relu(x), floats(6)), g.Abs(x), x)),
    "leaky": (6, IMAGE, lambda g, x: g.LeakyRelu(g.LeakyRelu(x, alpha=-0.5))),
    "prelu": (9, IMAGE, lambda g, x: g.PRelu(g.PRelu(x, floats(2, 1, 1)), floats(1))),
    "prelu, last axis": (16, (1, 3, 3), lambda g, x: g.PRelu(g.PRelu(x, floats(3)), floats(3, 3))),
    "clip, attributes": (6, IMAGE, lambda g, x: g.Clip(g.Clip(x, min=-1.0), max=2.0)),
    "clip": (13, IMAGE, lambda g, x: g.Clip(g.Clip(g.Clip(x), None, 3.0), -1.0, 2.0)),
    "clip, computed end": (13, IMAGE, lambda g, x: g.Clip(x, g.ReduceMean(x, keepdims=0), 2.0)),
    "clip, computed ends": (
        13,
        IMAGE,
        lambda g, x: g.Clip(x, mean := g.ReduceMean(x, keepdims=0), g.Add(mean, 1.0)),
    ),
    "wrapped weights": (13, IMAGE, lambda g, x: g.Mul(x, g.Cast(g.Cast([300], to=2), to=1))),
    "rounded weights": (13, IMAGE, lambda g, x: g.Mul(x, g.Cast(g.Cast(floats(6), to=10), to=1))),
    "clip, crossed": (13, IMAGE, lambda g, x: g.Add(x, g.Clip(x, 2.0, 1.0))),
    "hard sigmoid": (6, IMAGE, lambda g, x: g.HardSigmoid(x)),
    "max and min": (13, IMAGE, lambda g, x: g.Min(g.Max(x, g.Neg(x), floats(6)), 2.0)),
    "reduce": (11, IMAGE, lambda g, x: g.ReduceMin(g.ReduceMean(x, axes=[-1], keepdims=0), axes=[1])),
    "reduce, inputs": (18, IMAGE, lambda g, x: g.ReduceSum(g.ReduceMax(x, [2]), [1, 2], keepdims=0)),
    "reduce all": (18, IMAGE, lambda g, x: g.ReduceL1(g.ReduceMean(x, noop_with_empty_axes=1))),
    "global pools": (7, IMAGE, lambda g, x: g.Sub(g.GlobalAveragePool(x), g.GlobalMaxPool(x))),
    "normalisation": (15, IMAGE, lambda g, x: g.BatchNormalization(x, *statistics(2), epsilon=0.1)),
    "normalisation, flat": (9, (1, 4), lambda g, x: g.BatchNormalization(x, *statistics(4))),
    "normalisation by value": (
        7,
        IMAGE,
        lambda g, x: g.BatchNormalization(x, *statistics(2, 5, 6), spatial=0),
    ),
    "pad, attributes": (7, IMAGE, lambda g, x: g.Pad(x, pads=[0, 1, 2, 0, 0, 0, 1, 3], value=1.5)),
    "pad and cut": (11, IMAGE, lambda g, x: g.Pad(x, [0, 0, -1, 2, 0, 0, 1, -2])),
    "pad axes": (18, IMAGE, lambda g, x: g.Pad(x, [1, 2, 0, 1], 2.0, [-1, 1])),
    **{
        f"pad, {mode}": (19, IMAGE, lambda g, x, mode=mode: g.Pad(x, [0, 0, 1, 2, 0, 0, 3, 0], mode=mode))
        for mode in ("reflect", "edge", "wrap")
    },
    "slice, attributes": (9, IMAGE, lambda g, x: g.Slice(x, starts=[1, -4], ends=[END, -1], axes=[1, 3])),
    "slice": (13, IMAGE, lambda g, x: g.Slice(x, [-1, 0, -9], [-END, 9, -END], [-1, 2, 1], [-2, 3, -1])),
    "slice, no axes": (10, IMAGE, lambda g, x: g.Slice(x, [0, 1], [1, 2])),
    "split, attribute": (11, IMAGE, lambda g, x: g.Sub(*g.Split(x, axis=-1, split=[1, 5], outputs=2))),
    "split": (13, IMAGE, lambda g, x: g.Max(*g.Split(x, axis=1, outputs=2))),
    "split unevenly": (
        18,
        IMAGE,
        lambda g, x: g.Concat(*g.Split(x, axis=2, num_outputs=3, outputs=3)[::-1], axis=2),
    ),
    "gather": (13, IMAGE, lambda g, x: g.Gather(g.Gather(x, [[0, -1], [2, 2]], axis=-2), 1, axis=1)),
    "gather elements": (13, (1, 4), lambda g, x: g.GatherElements(x, [[3, -2, 0]], axis=1)),
    "scatter elements": (18, (1, 4), lambda g, x: g.ScatterElements(x, [[-1, 0]], floats(1, 2), axis=1)),
    "gather by rows": (13, IMAGE, lambda g, x: g.GatherND(x, [[0, 1, 2], [0, 0, -1]])),
    "scatter": (16, IMAGE, lambda g, x: g.ScatterND(x, [[0, 1, 2]], g.Relu(g.GatherND(x, [[0, 0, 0]])))),
    "transpose": (13, IMAGE, lambda g, x: g.Transpose(g.Flatten(g.Transpose(x, perm=[0, 2, 3, 1]), axis=-2))),
    "reshape": (7, IMAGE, lambda g, x: g.MatMul(g.Reshape(x, [0, -1, 0]), floats(5, 2))),
    "squeeze": (11, IMAGE, lambda g, x: g.Mul(g.Unsqueeze(g.Squeeze(x), axes=[-1, 1]), floats(3))),
    "tile": (13, IMAGE, lambda g, x: g.Tile(g.Squeeze(x, [0]), [1, 2, 1])),
    "depth": (
        13,
        (1, 2, 4, 6),
        lambda g, x: g.DepthToSpace(g.SpaceToDepth(x, blocksize=2), blocksize=2, mode="CRD"),
    ),
    "depth, by default": (11, (1, 8, 2, 3), lambda g, x: g.DepthToSpace(x, blocksize=2)),
    "no-ops": (
        13,
        IMAGE,
        lambda g, x: g.Identity(g.Relu(g.Dropout(g.Cast(x, to=1), 0.5, False, outputs=2)[0])),
    ),
    "old dropout": (7, IMAGE, lambda g, x: g.Relu(g.Dropout(x, ratio=0.3))),
    "old softmax": (11, IMAGE, lambda g, x: g.Softmax(x)),
    "old softmax, axis": (11, IMAGE, lambda g, x: g.LogSoftmax(x, axis=2)),
    "softmax": (13, IMAGE, lambda g, x: g.Identity(g.Softmax(x))),
    "softmax, axis": (13, IMAGE, lambda g, x: g.LogSoftmax(x, axis=1)),
    "sigmoid": (13, IMAGE, lambda g, x: g.Flatten(g.Sigmoid(x))),
    "a pair of sigmoids": (13, (1, 4), sigmoid_pair),
    "a stack of matrices": (
        13,
        IMAGE,
        lambda g, x: g.MatMul(floats(2, 3, 5), g.MatMul(x, floats(3, 1, 6, 4))),
    ),
    "a stack and a vector": (
        13,
        (4,),
        lambda g, x: g.Add(g.MatMul(x, floats(2, 4, 3)), g.MatMul(floats(2, 3, 4), x)),
    ),
    "upsample, attribute": (7, IMAGE, lambda g, x: g.Upsample(x, scales=[1.0, 1.0, 2.0, 1.5])),
    "resize, opset 10": (10, IMAGE, lambda g, x: g.Resize(x, [1, 1, 0.7, 2.5])),
    "resize axes": (18, IMAGE, lambda g, x: g.Resize(x, None, None, [4, 7], axes=[3, 2])),
    "shape arithmetic": (15, IMAGE, shape_arithmetic),
    "computed weights": (13, IMAGE, computed_weights),
    "pools": (7, IMAGE, lambda g, x: g.MaxPool(g.AveragePool(x, kernel_shape=[2, 2]), kernel_shape=[2, 1])),
}


@pytest.mark.parametrize("name", NODES)
def test_operators(name, tmp_path):
    opset, shape, body = NODES[name]
    assert_agrees(Graph(body, shape, opset).save(tmp_path), shape)


def test_every_operator_is_tested():
    used = {node.op_type for opset, shape, body in NODES.values() for node in Graph(body, shape).nodes}
    # Those of other domains are tested on what skl2onnx writes.
    assert used == {name for name in OPERATORS if "." not in name}


@pytest.mark.parametrize("rounding", get_args(resizing.Rounding))
@pytest.mark.parametrize("transformation", get_args(resizing.Transformation))
def test_resize_to_the_nearest(transformation, rounding, tmp_path):
    options = {"coordinate_transformation_mode": transformation, "nearest_mode": rounding}
    empty = np.zeros(0)
    for size in ([[1, 1, 2.0, 0.5]], [[1, 1, 0.7, 1.7]], [empty, [1, 2, 1, 9]], [empty, [1, 2, 14, 4]]):
        graph = Graph(lambda g, x, size=size: g.Resize(x, empty, *size, **options), IMAGE, 11)
        assert_agrees(graph.save(tmp_path), IMAGE)


def test_nodes_may_come_in_any_order(tmp_path):
    graph = Graph(small_convolutional, (1, 4, 4, 2))
    x, expected = torch.randn(3, 32), fs.load(graph.save(tmp_path))
    for seed in range(3):
        random.Random(seed).shuffle(graph.nodes)
        assert torch.equal(fs.load(graph.save(tmp_path))(x), expected(x))


@pytest.mark.parametrize("operator", ["Conv", "MaxPool", "AveragePool"])
@pytest.mark.parametrize("seed", range(25))
def test_windows(operator, seed, tmp_path):
    rng = np.random.default_rng(seed)
    rank, mode = rng.integers(1, 4), rng.choice(["NOTSET"] * 3 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
    kernel, shape = rng.integers(2, 4, rank), (1, 4, *rng.integers(5, 8, rank).tolist())
    settings = {"kernel_shape": kernel, "strides": rng.integers(1, 3, rank), "auto_pad": str(mode)}
    if mode == "NOTSET":
        settings |= {"pads": rng.integers(0, np.tile(kernel, 2)), "dilations": rng.integers(1, 3, rank)}
    weights = []
    if operator == "Conv":
        settings["group"] = group = int(rng.choice([1, 2, 4]))
        weights = [floats(4, 4 // group, *kernel), floats(4)][: 1 + seed % 2]
    elif mode == "NOTSET":
        settings["ceil_mode"] = seed % 2
    if operator == "AveragePool":
        settings["count_include_pad"] = int(rng.integers(2))
    graph = Graph(lambda g, x: getattr(g, operator)(x, *weights, **settings), shape, 22)
    assert_agrees(graph.save(tmp_path), shape)


def test_the_broadcasts_of_opset_6(tmp_path):
    # onnxruntime has dropped these.
    shift, slope, x = floats(2), floats(2), torch.randn(3, 2, 2, 2)
    graph = Graph(lambda g, x: g.PRelu(g.Add(x, shift, broadcast=1, axis=1), slope), (1, 2, 2, 2), 6)
    expected = functional.prelu(x + torch.tensor(shift)[:, None, None], torch.tensor(slope))
    torch.testing.assert_close(fs.load(graph.save(tmp_path))(x.flatten(1)), expected.flatten(1))


class Residual(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 4, 3, padding="same"), nn.BatchNorm2d(4), nn.PReLU(4))
        self.block = nn.Sequential(nn.ReflectionPad2d(1), nn.Conv2d(4, 4, 3, groups=2), nn.ReLU6())
        self.pools = nn.Sequential(nn.MaxPool2d(3, 2, 1, ceil_mode=True), nn.AvgPool2d(2, 1, 1))
        self.head = nn.Sequential(nn.Dropout(), nn.Linear(4 + 20 + 3, 5), nn.Hardtanh(), nn.Linear(5, 3))
        self.stem[1].running_mean.normal_()

    def forward(self, x):
        x = self.stem((x - 0.5) / 0.25)
        x = self.pools(functional.leaky_relu(x + self.block(x)))
        x[:, 0] = -x[:, 1]
        x = functional.interpolate(functional.interpolate(x, scale_factor=1.5), x.shape[2:])
        first, second = x.abs().chunk(2, 1)
        rows = torch.maximum(first, second).amax(1).view(x.size(0), -1)
        pooled = functional.adaptive_avg_pool2d(x, 1).squeeze().view(-1, 4)
        parts = pooled.clamp(min=0.1), functional.pad(rows[:, ::2], (1, 9)), torch.ones(x.size(0), 3)
        return self.head(torch.cat(parts, 1)).log_softmax(1)


@pytest.mark.parametrize(("opset", "batch"), [*product([11, 13, 20], [1, 4, None])])
def test_what_torch_exports(opset, batch, tmp_path):
    module, path = Residual().eval(), tmp_path / "a.onnx"
    options = {"dynamic_axes": None if batch else {"x": [0]}, "do_constant_folding": opset != 13}
    with warnings.catch_warnings(action="ignore"):
        x = torch.randn(batch or 2, *IMAGE[1:])
        torch.onnx.export(module, x, path, input_names=["x"], opset_version=opset, dynamo=False, **options)
    network = assert_agrees(path, (batch or 3, *IMAGE[1:]), batch or 3)
    ends = 4 * torch.randn(2, *IMAGE[1:])
    with pytest.warns(UserWarning, match="log_softmax"):
        own, loaded = (fs.regions.line(one, *ends).count for one in (module, network))
    assert own == loaded > 50


@pytest.mark.parametrize("batch", [1, 3, 6, "N", None, -1])
def test_any_batch_gives_the_same_network(batch, tmp_path):
    rows = batch if batch in (3, 6) else 1
    graph = Graph(lambda g, x: small_convolutional(g, x, rows), (batch, 4, 4, 2))
    description = describe(assert_agrees(graph.save(tmp_path), (rows, 4, 4, 2), rows))
    assert [layer.kind for layer in description.layers] == [
        *("selection", "convolution", "relu", "maximum", "selection", "affine")
    ]
    assert (description.inputs, description.outputs) == (32, 3)


def test_rows_that_mix_behind_a_dead_relu_are_no_batch(tmp_path):
    graph = Graph(lambda g, x: g.Relu(g.Sub(g.Add(x, g.ReduceMax(x, axes=[0])), 50.0)), (2, 2))
    assert fs.load(graph.save(tmp_path))([0, 1, 60, 0]).tolist() == [10, 0, 70, 0]


def dense(g, x):
    return g.Add(g.MatMul(g.Relu(g.Add(g.MatMul(x, floats(2, 5)), floats(5))), floats(5, 3)), floats(3))


def test_an_old_chain_has_its_own_weights_and_is_saved_in_format_1(tmp_path):
    graph = Graph(lambda g, x: dense(g, g.Flatten(x)), (1, 1, 2), 8, weights_are_inputs=True)
    network = assert_agrees(graph.save(tmp_path, "a.ONNX"), (1, 1, 2))
    assert [type(one) for one in network] == [nn.Linear, nn.ReLU, nn.Linear]
    np.testing.assert_array_equal(network[0].weight.detach().T, numpy_helper.to_array(graph.constants[0]))
    fs.save(network, tmp_path / "a.json")
    assert json.loads((tmp_path / "a.json").read_text())["format"] == 1


def test_folding_never_rounds_the_weights(tmp_path):
    weight, scale, x = floats(2, 3), floats(2), torch.randn(5, 2, dtype=torch.float64)
    network = fs.load(Graph(lambda g, x: g.MatMul(g.Mul(x, scale), weight), (1, 2)).save(tmp_path)).double()
    np.testing.assert_allclose(network(x).detach(), x.numpy() * scale @ weight, rtol=1e-13)


def test_dtypes(tmp_path):
    assert_agrees(Graph(dense, (1, 2), dtype=np.float64).save(tmp_path), (1, 2), dtype=np.float64)
    weight = torch.randn(2, 3).bfloat16().half().float()
    for half in (np.float16, helper.tensor_dtype_to_np_dtype(TensorProto.BFLOAT16)):
        stored = weight.numpy().astype(half)
        graph = Graph(lambda g, x, stored=stored: g.MatMul(x, stored), (1, 2), dtype=half)
        torch.testing.assert_close(fs.load(graph.save(tmp_path))[0].weight.T, weight, rtol=0, atol=0)


def test_loading_draws_nothing_and_ignores_the_mode(tmp_path):
    path, state = Graph(small_convolutional, ("N", 4, 4, 2)).save(tmp_path), torch.get_rng_state()
    with torch.inference_mode(), torch.autocast("cpu"):
        network = fs.load(path)
    assert torch.equal(torch.get_rng_state(), state)
    x = torch.randn(2, 3, 32)
    assert torch.equal(network(x), fs.load(path)(x))


def test_external_data_stays_in_the_models_folder(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    path, data = folder / "a.onnx", folder / "a.data"
    onnx.save(
        Graph(dense, (1, 2)).model(), path, save_as_external_data=True, location="a.data", size_threshold=0
    )
    assert_agrees(path, (1, 2))
    (tmp_path / "a.data").write_bytes(data.read_bytes())
    (folder / "link").symlink_to(tmp_path / "a.data")
    sound = onnx.load(path, load_external_data=False)
    for key, value, message in [
        *(
            ("location", one, "outside the model's folder")
            for one in ("../a.data", str(tmp_path / "a.data"), "link")
        ),
        *(("location", one, "missing") for one in ("b.data", "", ".")),
        *((key, one, "truncated") for key in ("offset", "length") for one in ("-1", str(10**15))),
        ("length", "4", "the tensor"),
        ("offset", "x", "the tensor"),
    ]:
        model = copy.deepcopy(sound)
        next(one for one in model.graph.initializer[0].external_data if one.key == key).value = value
        path.write_bytes(model.SerializeToString())
        with pytest.raises(ValueError, match=message):
            fs.load(path)


def huge(g):
    return g.ConstantOfShape([4096, 4096])


REFUSED = [
    (r"node 'n1' \(Gelu\) is not piecewise linear", IMAGE, lambda g, x: g.Gelu(g.Relu(x))),
    (r"node 'n0' \(com.example.Relu\) is not", IMAGE, lambda g, x: g.Relu(x, domain="com.example")),
    (r"node 'n1' \(Mul\) is not piecewise linear", IMAGE, lambda g, x: g.Mul(x, g.Relu(x))),
    (r"node 'n0' \(Div\) is not piecewise linear", IMAGE, lambda g, x: g.Div(1.0, x)),
    (r"node 'n0' \(Sqrt\) is not piecewise linear", IMAGE, lambda g, x: g.Sqrt(x)),
    (r"node 'n0' \(Greater\) is not", IMAGE, lambda g, x: g.Where(g.Greater(x, 1.0), x, 0.0)),
    (r"node 'n0' \(Cast\) .* not continuous", IMAGE, lambda g, x: g.Cast(g.Cast(x, to=7), to=1)),
    (r"node 'n0' \(Sigmoid\) .* only come last", IMAGE, lambda g, x: g.Relu(g.Sigmoid(x))),
    (r"\(Dropout\): .* eval mode", IMAGE, lambda g, x: g.Dropout(x, 0.5, True)),
    (r"eval mode", IMAGE, lambda g, x: g.BatchNormalization(x, *statistics(2), training_mode=1)),
    (r"\(Relu\): its attribute 'alpha'", IMAGE, lambda g, x: g.Relu(x, alpha=0.5)),
    (
        "its mode 'cubic' is not supported",
        IMAGE,
        lambda g, x: g.Resize(x, None, [1, 1, 2, 2.0], mode="cubic"),
    ),
    ("its batch_dims 1 is not supported", IMAGE, lambda g, x: g.GatherND(x, [[0]], batch_dims=1)),
    ("only come last", (1, 1), lambda g, x: g.Concat(g.Sub(2.0, p := g.Sigmoid(x)), p, axis=1)),
    ("limited", IMAGE, lambda g, x: g.Resize(x, None, [1, 1, 1, 1e12])),
    (r"\(Pad\): its mode 'mirror'", IMAGE, lambda g, x: g.Pad(x, [0] * 8, mode="mirror")),
    (r"\(Pad\): value must not depend", IMAGE, lambda g, x: g.Pad(x, [0] * 8, g.ReduceMean(x, keepdims=0))),
    (r"\(CastLike\).*float16", IMAGE, lambda g, x: g.Cast(g.CastLike(x, g.Neg(g.Cast([1.0], to=10))), to=1)),
    (r"node 'n0' \(Cast\).*bfloat16", IMAGE, lambda g, x: g.Cast(g.Cast(x, to=16), to=1)),
    (
        r"\(Cast\): it reads",
        IMAGE,
        lambda g, x: g.Cast(g.MaxPool(x, kernel_shape=[2, 2], outputs=2)[1], to=1),
    ),
    (r"\(MatMul\): ", IMAGE, lambda g, x: g.MatMul(x, floats(5, 5))),
    ("NaN", IMAGE, lambda g, x: g.MatMul(x, floats(6, 5) * np.nan)),
    ("mixes the samples", ("N", 3), lambda g, x: g.Sub(x, g.ReduceMean(x, axes=[0]))),
    (r"shape \[\?, 3, \?\]; export", ("N", 3, "W"), lambda g, x: g.Relu(x)),
    (r"shape \[\?\]; export", ("N",), lambda g, x: g.Relu(x)),
    ("has no shape", None, lambda g, x: g.Relu(x)),
    ("depends on no input", IMAGE, lambda g, x: g.Relu(floats(2))),
    ("not computed from the values", IMAGE, lambda g, x: g.Shape(x)),
    ("limited", (1, 10**6, 10**6), lambda g, x: g.Relu(x)),
    ("limited", IMAGE, lambda g, x: g.Add(g.ReduceSum(g.ConstantOfShape([10**12])), x)),
    ("limited", IMAGE, lambda g, x: g.Add(g.ReduceSum(g.Range(0.0, 1e12, 1.0)), x)),
    ("limited", IMAGE, lambda g, x: g.Expand(x, [10**10, 1, 1, 1])),
    ("limited", IMAGE, lambda g, x: g.Tile(x, [1, 1, 10**5, 10**5])),
    *(
        ("limited", IMAGE, lambda g, x, m=m: g.Pad(x, [0] * 7 + [10**11], mode=m))
        for m in ("constant", "edge")
    ),
    ("limited", IMAGE, lambda g, x: g.Conv(x, floats(1, 2, 1, 1), pads=[10**6] * 4)),
    (
        "limited",
        IMAGE,
        lambda g, x: g.Conv(x, floats(1, 2, 1, 1), pads=[0, 0, 10**6, 10**6], strides=[10**7] * 2),
    ),
    ("limited", IMAGE, lambda g, x: g.MaxPool(x, kernel_shape=[10**5] * 2, pads=[10**5 - 1] * 4)),
    (
        "multiplications",
        IMAGE,
        lambda g, x: g.Add(g.ReduceSum(g.MatMul(huge(g), g.Expand(huge(g), [2, 1, 1]))), x),
    ),
]


@pytest.mark.parametrize(("message", "shape", "body"), REFUSED, ids=[one[0] for one in REFUSED])
def test_refusals_name_their_cause(message, shape, body, tmp_path):
    with pytest.raises(ValueError, match=rf"cannot load .*a\.onnx: .*{message}"):
        fs.load(Graph(body, shape).save(tmp_path))


def test_one_input_and_one_output_count(tmp_path):
    def edited(edit):
        model = Graph(lambda g, x: (g.Tanh(x), g.Add(g.Relu(x), floats(2)))[1], (1, 2)).model()
        model.graph.input.append(helper.make_tensor_value_info("other", TensorProto.FLOAT, [2]))
        edit(model)
        onnx.save(model, tmp_path / "a.onnx")
        return fs.load(tmp_path / "a.onnx")

    assert edited(lambda model: None).inputs == 2
    for message, edit in {
        "inputs 'x', 'other'": lambda model: model.graph.node[2].input.__setitem__(1, "other"),
        "outputs .*'x'.*extract_model": lambda model: model.graph.output.append(model.graph.input[0]),
        "no tensor of floats": lambda model: setattr(model.graph.input[0].type.tensor_type, "elem_type", 7),
        "its own output": lambda model: model.graph.node[2].input.__setitem__(1, model.graph.output[0].name),
        "opset 5": lambda model: setattr(model.opset_import[0], "version", 5),
        "10,000 nodes": lambda model: model.graph.node.extend([onnx.NodeProto()] * 10_000),
    }.items():
        with pytest.raises(ValueError, match=message):
            edited(edit)


def test_any_setting_may_be_wrong(tmp_path):
    rng, refused = random.Random(0), 0
    for opset, shape, body in NODES.values():
        for _ in range(4):
            graph, wrong = Graph(body, shape, opset), rng.choice([0, -1, 3, -7, 2**31, END, -END - 1])
            whole = [one for one in graph.constants if one.data_type == TensorProto.INT64]
            node = rng.choice(graph.nodes)
            part = rng.choice([*whole, *node.attribute, node])
            if part is node:
                node.op_type = rng.choice(list(OPERATORS))
            elif isinstance(part, TensorProto):
                values = numpy_helper.to_array(part).copy()
                values.flat[rng.randrange(values.size)] = wrong
                part.CopyFrom(numpy_helper.from_array(values, part.name))
            else:
                part.CopyFrom(helper.make_attribute(part.name, rng.choice([wrong, [wrong] * 2, 0.5, "a"])))
            try:
                network = fs.load(graph.save(tmp_path))
            except ValueError as error:
                refused += "cannot load" in str(error) and "\n" not in str(error)
                continue
            assert network(torch.ones(2, network.inputs)).isfinite().all()
    assert refused > 100


def test_without_the_extra_the_error_says_how_to_install(tmp_path):
    path = Graph(dense, (1, 2)).save(tmp_path)
    code = "import sys; sys.modules['onnx'] = None; from firstspike.cli import main; main()"
    run = subprocess.run([sys.executable, "-c", code, "inspect", path], capture_output=True, text=True)
    assert (run.returncode, run.stderr.count("\n")) == (2, 1)
    assert "pip install 'firstspike[onnx]'" in run.stderr
