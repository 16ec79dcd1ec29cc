"""Format 2: networks that are more than a chain of affine, ReLU and spiking layers."""

import json
import pickle
import random
import re
from copy import deepcopy
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike._graph.files.entries import LAYER_ENTRIES, LayerModule
from firstspike._graph.files.onnx.operators import OPERATORS
from firstspike._graph.operation import OPERATIONS
from firstspike._graph.ops import Relu
from firstspike._graph.reading import read
from firstspike.network import Description, LatencyCode, Legend, SpikeDropout, describe, set_legend

FORMAT_2 = Path(__file__).parents[1] / "stored" / "format-2"
PAGE = (Path(__file__).parents[2] / "docs" / "file-format.md").read_text("utf-8")
FILES = ["a.json", "a.safetensors"]
pytestmark = pytest.mark.filterwarnings("ignore:the final")


class Written(nn.Module):
    """`function(self, x)` over named parts."""

    def __init__(self, function, **parts):
        super().__init__()
        self.function = function
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, x):
        return self.function(self, x)


def images():
    def function(own, x):
        x = own.leak(own.norm(own.first(x)))
        x = own.drop(functional.relu6(x + own.twice(own.twice(x).abs())))
        x = torch.cat([functional.max_pool2d(x, 2), functional.avg_pool2d(x, 3, 2, 1)], 1)
        return own.last(functional.pad(x.flatten(1)[:, ::2], (1, 0), value=0.5)).log_softmax(1)

    network = Written(
        function,
        first=nn.Conv2d(2, 2, 3, padding=2, dilation=2, groups=2, bias=False),
        norm=nn.BatchNorm2d(2, momentum=0.3),
        leak=nn.PReLU(2),
        twice=nn.Conv2d(2, 2, 1),
        drop=nn.Dropout2d(0.3),
        last=nn.Linear(9, 3),
    )
    network.last.bias.requires_grad = False
    return network, (2, 4, 4)


def spikes():
    def function(own, x):
        x = own.graph(own.layer(0.5 * own.rows(x).relu() - 1))
        return functional.leaky_relu(own.last(x.flatten(1)), 0.25).sigmoid()

    graph = fs.SpikeGraph(3, [(3, 4), (0, 3), (1, 3), (2, 4), (0, 5)], deadline=9)
    layer = fs.SpikeLayer(3, 3, delays=True, shared=True)
    return Written(function, rows=nn.Linear(2, 3), layer=layer, graph=graph, last=nn.Linear(4, 3)), (2, 2)


def shared():
    def function(own, x):
        x = own.plain(own.first(x) - own.norm(own.drop(x)))
        x = own.norm(own.leak(own.second(own.leak(x))))
        return own.layer(torch.minimum(own.layer(x), x))

    network = Written(
        function,
        first=nn.Linear(3, 3, bias=False),
        second=nn.Linear(3, 3),
        plain=nn.BatchNorm1d(3, affine=False),
        norm=nn.BatchNorm1d(3, momentum=None),
        leak=nn.PReLU(),
        drop=nn.Dropout(0.2),
        layer=fs.SpikeLayer(3, 3, signed=True, deadline=5),
    )
    network.second.weight = network.first.weight
    network.norm.weight.requires_grad = False
    return network, (3,)


def signals():
    layers = nn.Conv1d(1, 2, 2, stride=2), nn.BatchNorm1d(2), nn.Hardtanh(), nn.Unflatten(2, (1, 2, 2))
    network = nn.Sequential(*layers, nn.Conv3d(2, 3, 1), nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Softmax(1))
    network[0].requires_grad_(False)
    return network, (1, 8)


def gates():
    return nn.Sequential(nn.Linear(2, 4), nn.Hardsigmoid(), nn.Linear(4, 3)), (2,)


def convolved():
    network = nn.Sequential(
        LatencyCode(torch.full([16], -0.5), torch.linspace(1, 2, 16)),
        nn.Unflatten(1, (1, 4, 4)),
        fs.SpikeConv2d(1, 2, 3, padding=1, delays=True),
        fs.FirstSpikePool2d(2, 1),
        nn.Flatten(2),
        fs.SpikeConv1d(2, 2, 2, stride=2, dilation=2, signed=True, shared=True, deadline=4),
        SpikeDropout(0.2),
        nn.Flatten(),
        fs.SpikeLayer(8, 3, signed=True, deadline=6),
    )
    network[2].pace = 0.5
    return network, (16,)


NETWORKS = [images, spikes, shared, signals, gates, convolved]


def trained(network, shape, dtype):
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(network.train().parameters(), 0.05, weight_decay=0.1)
    for _ in range(3):
        optimizer.zero_grad()
        functional.cross_entropy(network(torch.randn(8, *shape, dtype=dtype)), torch.arange(8) % 3).backward()
        optimizer.step()
    return network.eval()


def saved(make, path):
    dtype = torch.float64 if path.suffix == ".json" else torch.float32
    network, shape = make()
    fs.save(trained(network.to(dtype), shape, dtype), path, shape)
    return network, fs.load(path), torch.randn(7, *shape, dtype=dtype)


def test_the_networks_hold_every_operation():
    steps = (read(network.eval(), shape).steps for network, shape in (make() for make in NETWORKS))
    assert {step.kind for one in steps for step in one.layers} == set(OPERATIONS)


@pytest.mark.parametrize(("make", "file"), [*product(NETWORKS, FILES)])
def test_a_round_trip_keeps_the_outputs_and_the_bytes(make, file, tmp_path):
    network, loaded, x = saved(make, path := tmp_path / file)
    assert re.search(rb'"format\\?": 2', path.read_bytes())
    assert not any(module.training for module in loaded.modules())
    torch.testing.assert_close(loaded(x.flatten(1)), network(x))
    for again, shape in ((network, x.shape[1:]), (loaded, None)):
        fs.save(again, path.with_stem("b"), shape)
        assert path.with_stem("b").read_bytes() == path.read_bytes()
    assert fs.regions.line(loaded, *x[:2]).count == fs.regions.line(network, *x[:2]).count


@pytest.mark.parametrize(("make", "file"), [*product(NETWORKS, FILES)])
def test_training_goes_on_as_it_would_have(make, file, tmp_path):
    network, loaded, x = saved(make, tmp_path / file)
    own, others = (
        sorted((p.numel(), p.requires_grad) for p in one.parameters()) for one in (network, loaded)
    )
    assert own == others
    before, expected = network(x), trained(network, x.shape[1:], x.dtype)(x)
    assert not torch.allclose(before, expected, atol=1e-3)
    torch.testing.assert_close(trained(loaded, [loaded.inputs], x.dtype)(x.flatten(1)), expected)


@pytest.mark.parametrize("make", NETWORKS)
def test_a_loaded_network_is_an_ordinary_module(make, tmp_path):
    _, loaded, x = saved(make, tmp_path / "a.safetensors")
    x = x.flatten(1)
    expected = loaded(x)
    restored = fs.load(tmp_path / "a.safetensors")
    trained(restored, x.shape[1:], x.dtype).load_state_dict(loaded.state_dict())
    for twin in (deepcopy(loaded), pickle.loads(pickle.dumps(loaded)), restored):
        assert torch.equal(twin(x), expected)
        assert len(list(twin.parameters())) == len(list(loaded.parameters()))
    torch.testing.assert_close(deepcopy(loaded).to(torch.float64)(x).float(), expected)
    assert deepcopy(loaded).to("meta")(x.to("meta")).shape == expected.shape
    for batch in ((), (0,), (2, 0), (1, 2)):
        assert loaded(torch.zeros(*batch, loaded.inputs)).shape == (*batch, 3)
    torch.compiler.reset()
    # The compiler leaves a SpikeGraph to Python.
    compiled = torch.compile(loaded, backend="eager", fullgraph=make is not spikes)
    for rows in (7, 4):
        torch.testing.assert_close(compiled(x[:rows]), expected[:rows])


def test_the_wiring_cannot_be_lost(tmp_path):
    _, loaded, x = saved(shared, tmp_path / "a.json")
    chain, expected = nn.Sequential(nn.ReLU()), loaded(x)
    for change in (
        *(lambda: loaded[:2], lambda: loaded + chain, lambda: chain + loaded, lambda: 2 * loaded),
        *(lambda: loaded.pop(0), lambda: loaded.insert(0, nn.ReLU())),
    ):
        with pytest.raises(TypeError, match="no plain chain"):
            change()
    assert torch.equal(loaded.extend(chain)(x), expected.relu())


CHAINS = {
    "functions": lambda own, x: own.layer(torch.relu(functional.linear(x, own.first.weight, own.first.bias))),
    "preprocessed": lambda own, x: own.layer(own.first((x.flatten(1) - 0.5) / 4).relu_()) * 2,
    "products": lambda own, x: own.layer((x @ own.first.weight.T + own.first.bias).relu().view(len(x), -1)),
    "twice": lambda own, x: own.layer(functional.dropout(own.first(own.first(x).relu()), training=False)),
    "whole slices": lambda own, x: own.layer(
        torch.cat(own.first(x[:, :].contiguous()).chunk(3, 1), 1).clone()
    ),
    "clamped": lambda own, x: own.layer(own.first(x).clamp(min=0)),
}


@pytest.mark.parametrize("name", CHAINS)
def test_a_chain_stays_in_format_1_however_it_is_written(name, tmp_path):
    network = Written(CHAINS[name], first=nn.Linear(3, 3), layer=fs.SpikeLayer(3, 2)).double().eval()
    fs.save(network, path := tmp_path / "a.json", [3])
    document, x = json.loads(path.read_text()), torch.randn(5, 3, dtype=torch.float64)
    assert document["format"] == 1
    torch.testing.assert_close(fs.load(path)(x), network(x))


def test_clamped_spike_times_stay_times(tmp_path):
    fs.save(Written(lambda own, x: own.layer(x).clamp(min=0), layer=fs.SpikeLayer(3, 2)), tmp_path / "a.json")
    assert describe(fs.load(tmp_path / "a.json")).smallest_wins


@pytest.mark.parametrize("file", FILES)
def test_the_decision_and_the_box_are_kept(file, tmp_path):
    converted = fs.from_relu(nn.Sequential(nn.Linear(2, 4), nn.ReLU(), nn.Linear(4, 2)), [0, 1])
    network = Written(lambda own, x: own.leak(x) + own.inner(x), leak=nn.PReLU(), inner=converted).eval()
    set_legend(network, Legend(class_names=("a", "b"), decision="smallest"))
    fs.save(network, tmp_path / file, [2])
    loaded = fs.load(tmp_path / file)
    assert (loaded.legend, describe(loaded).smallest_wins) == (network.legend, True)
    assert describe(loaded).box.tolist() == [[0, 1]] * 2
    with pytest.raises(ValueError, match="outside the range"):
        loaded([0, 2])


@pytest.mark.parametrize("path", sorted(FORMAT_2.glob("*-network.*")), ids=lambda path: path.name)
def test_files_of_format_2_open_in_every_release(path):
    # Never write these files again: they stand for the ones that users have.
    case = json.loads((FORMAT_2 / "expected.json").read_text())[path.stem]
    np.testing.assert_allclose(fs.load(path)(case["inputs"]).detach(), case["outputs"], rtol=0, atol=1e-5)


def test_the_stored_files_hold_every_operation():
    files = (json.loads(path.read_text()) for path in FORMAT_2.glob("*-network.json"))
    assert {layer["type"] for file in files for layer in file["layers"]} == set(OPERATIONS)


def test_the_manual_lists_every_operation_with_its_fields_and_every_onnx_operator():
    for kind, entry in LAYER_ENTRIES[2].items():
        rows = "".join(re.findall(rf"^\| `{kind}` \|.*", PAGE, re.MULTILINE))
        assert rows, kind
        assert [one for one in entry.__struct_fields__ if one != "sources" and f"`{one}`" not in rows] == []
    # The manual leaves out the domain, and the one operator that the reader makes up itself.
    names = [name.rpartition(".")[2] for name in OPERATORS if not name.startswith("firstspike.")]
    assert [name for name in names if not re.search(rf"\b{name}\b", PAGE)] == []


RELU, ONE = {"type": "relu"}, {"weight": [[1]], "threshold": [1]}
KERNEL = {"type": "convolution", "weight": [[[1]]], "bias": [0], "size": [4], "stride": [1], "dilation": [1]}
WIDE = KERNEL | {"weight": [[[1] * 200]], "size": [10**6], "padding": [100]}
PATCHES = {"type": "spike_convolution", "weight": [[[1]]], "threshold": [1], "size": [1], "padding": [0]}
PATCHES |= {"stride": [1], "dilation": [1]}
POOL = {"type": "spike_pool", "channels": 1, "stride": [1, 1]}
MALFORMED = [
    ("earlier layers", 4, [RELU | {"sources": [1]}, RELU]),
    ("earlier layers", 4, [RELU | {"sources": [0]}]),
    ("earlier layers", 4, [RELU | {"sources": [-2]}]),
    ("reads 1 of the layers, not 2", 4, [RELU | {"sources": [-1, -1]}]),
    ("not 0", 4, [RELU | {"sources": []}]),
    (r"no layer reads layer 0 \(relu\)", 4, [RELU, RELU | {"sources": [-1]}]),
    ("must come last", 4, [{"type": "softmax", "function": "sigmoid"}, RELU]),
    ("tanh", 4, [{"type": "softmax", "function": "tanh"}]),
    ("limited", 10**9, [RELU]),
    ("limited", 10**6, [RELU] * 200),
    ("limited to reading", 10**6, [{"type": "selection", "places": [0], "sources": [-1] * 1000}]),
    ("limited to reading", 10**6, [WIDE | {"size": [10**6 + k]} for k in range(3)]),
    ("limited", 4, [KERNEL | {"padding": [10**9]}]),
    ("limited", 4, [KERNEL | {"padding": [2**62], "stride": [2**62]}]),
    ("limited .* rows", 10**6, [ONE | {"type": "spike", "rows": 10**6}]),
    ("limited .* positions", 10**6, [PATCHES | {"size": [10**6]}]),
    (
        "each overlap",
        1,
        [PATCHES | {"weight": [[[1] * 5000]] * 11, "threshold": [1] * 11, "padding": [4999]}],
    ),
    ("1 to 2 more axes", 1, [PATCHES | {"weight": [[[[[1]]]]]}]),
    ("windows of a pooling are limited", 10**6, [POOL | {"size": [1000] * 2, "kernel_size": [500] * 2}]),
    ("window is larger", 4, [POOL | {"size": [2, 2], "kernel_size": [3, 1]}]),
    ("below its high", 1, [{"type": "latency", "low": [1], "high": [1]}]),
    (
        "limited .* multiplications",
        10**8,
        [{"type": "affine", "weight": [[1] * 2500] * 700, "bias": [0] * 700, "rows": 40_000}],
    ),
]


@pytest.mark.parametrize(("message", "inputs", "layers"), MALFORMED, ids=[one[0] for one in MALFORMED])
def test_a_malformed_graph_gets_one_error(message, inputs, layers, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps({"format": 2, "inputs": inputs, "layers": layers}))
    with pytest.raises(ValueError, match=rf"cannot load .*{message}"):
        fs.load(tmp_path / "a.json")


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    with pytest.raises(ValueError, match="no layer reads"):
        fs.save(Description(2, (Relu(), Relu()), sources=((-1,), (-1,))), tmp_path / "a.json")


WRONG = [
    None,
    True,
    "a",
    {},
    0,
    1,
    2,
    -1,
    0.5,
    1e308,
    10**8,
    2**63,
    10**400,
    [],
    [[]],
    [0],
    [-1],
    [2**63],
    [1e308],
]
WRONG += [
    [0, 0],
    [1, 10**8],
    [[0, 1]],
    [[0, 1]] * 2,
    [[[0]]],
    [[-1]],
    [0, [0]],
    ["weight"],
    [["bias", 0, "weight"]],
]


def scaled(values, factor):
    return [scaled(one, factor) for one in values] if isinstance(values, list) else values * factor


@pytest.mark.parametrize("make", NETWORKS)
def test_any_field_may_be_wrong(make, tmp_path):
    """What still loads must compute what its graph does, which `read` checks."""
    rng = random.Random(0)
    document = json.loads((FORMAT_2 / f"{make.__name__}-network.json").read_text())
    path, causes = tmp_path / "a.json", []
    places = [(document, ("inputs", "box", "decision"))]
    places += [(one, LAYER_ENTRIES[2][one["type"]].__struct_fields__) for one in document["layers"]]
    places += [(one, rng.sample(LayerModule.__struct_fields__, 4)) for one in document.get("modules", [])]
    for entry, keys in places:
        for key, sound in product(keys, [dict(entry)]):
            own = entry.get(key) if key not in ("tied", "frozen") else None
            near = [scaled(own, k) for k in (0, -1, 2)] + [own[1:], [own]] if isinstance(own, list) else []
            for value in rng.sample(WRONG, 4) + near:
                entry[key] = value
                path.write_text(json.dumps(document))
                entry.clear()
                entry.update(sound)
                try:
                    network = fs.load(path)
                    outputs = read(network).description.outputs
                    assert network(torch.full((2, network.inputs), 0.5)).shape == (2, outputs)
                except ValueError as error:
                    causes.append(str(error))
    assert len(causes) > 10 * len(places)
    assert [
        one for one in causes if not re.search("cannot load|outside the range|NaN|silent|never", one)
    ] == []
