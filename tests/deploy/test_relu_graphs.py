"""Conversion of convolutional and residual networks, by calibration and on a box."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from convertible import IMAGE, NETWORKS, conv, images, made
from hypothesis import given, settings, strategies
from models import Net, chain
from onnx_models import Graph, floats
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike._modules.converted import ConvertedNeurons
from firstspike.deploy import convert, from_relu, resize_windows
from firstspike.network import describe

pytestmark = pytest.mark.usefixtures("without_gradients")


@pytest.fixture
def without_gradients():
    with torch.no_grad():
        yield


def assert_same(spiking, relu, x, tolerance=1e-10):
    torch.testing.assert_close(spiking(x), relu(x).flatten(1), rtol=0, atol=tolerance)


def layers_of(spiking):
    return [one for one in spiking if isinstance(one, ConvertedNeurons)]


@pytest.mark.parametrize("name", NETWORKS)
def test_outputs_agree_and_survive_a_file(name, tmp_path):
    relu, x = made(name), images(30)
    spiking = from_relu(relu, calibration=images(40))
    assert_same(spiking, relu, x)
    assert relu(x).std(0).max() > 1e-3
    assert_same(from_relu(copy.deepcopy(relu).float(), calibration=x), relu.float(), x.float(), 1e-3)
    fs.save(spiking, tmp_path / "a.safetensors")
    loaded = fs.load(tmp_path / "a.safetensors")
    assert_same(loaded, spiking, x, 1e-14)
    assert [(key, one.requires_grad) for key, one in loaded.named_parameters()] == [
        (key, one.requires_grad) for key, one in spiking.named_parameters()
    ]


@pytest.mark.parametrize("name", NETWORKS)
def test_a_box_holds_to_its_corners(name):
    relu = made(name)
    spiking = from_relu(relu, [-0.5, 1], input_shape=IMAGE)
    corners = 1.5 * torch.cat([images(20).round(), images(20)[..., :1, :1].round().expand(-1, *IMAGE)]) - 0.5
    assert_same(spiking, relu, corners, 1e-8)


@pytest.mark.parametrize("name", ["residual", "projected", "concatenated", "inverted", "averages"])
def test_only_spikes_lie_between_the_code_and_the_readout(name):
    relu = made(name)
    layers = describe(from_relu(relu, calibration=images(10))).layers
    spiking = [index for index, layer in enumerate(layers) if layer.spikes]
    between = {layer.kind for layer in layers[spiking[0] : spiking[-1]]}
    assert {"spike_convolution"} <= between <= {"spike_convolution", "spike_pool"}
    assert [layer.kind for layer in layers[: spiking[0]]] in (["scaling"], ["scaling", "spike_pool"])


def test_a_residual_network_has_one_neuron_for_each_relu():
    relu = made("residual")
    count = fs.deploy.count_spikes(from_relu(relu, calibration=images(10)), images(2))
    assert count.neurons == (108, 108, 108, 45, 45)


@pytest.mark.parametrize("name", ["projected", "inverted", "averages", "pooled first"])
@pytest.mark.filterwarnings("ignore:the final softmax")
def test_the_regions_are_the_sources(name):
    relu, (start, end) = made(name), images(2)
    found = fs.regions.line(from_relu(relu, calibration=images(40)), start, end).breakpoints
    assert len(found) > 10
    np.testing.assert_allclose(found, fs.regions.line(relu, start, end).breakpoints, rtol=0, atol=1e-9)


@settings(max_examples=15)
@given(strategies.data())
def test_any_slice_and_padding_before_any_convolution(data):
    def draw(low, high, count=2):
        return [data.draw(strategies.integers(low, high)) for _ in range(count)]

    (top, left), (down, across), sides = draw(0, 1), draw(1, 2), draw(0, 2, 4)
    last = conv(2, 2, draw(1, 2), draw(1, 2), draw(0, 2), draw(1, 2))
    cut = chain(lambda x: functional.pad(x[:, [1, 0], top::down, left::across], sides), last, nn.ReLU())
    relu = chain(conv(2, 2, 1), nn.BatchNorm2d(2), lambda x: (x + 1).relu(), cut).double().eval()
    assert_same(from_relu(relu, calibration=(x := images(4))), relu, x)


def test_an_onnx_file_converts(tmp_path):
    def residual(g, x):
        x = g.Relu(
            g.Conv(g.Transpose(x, perm=[0, 3, 1, 2]), floats(3, 2, 3, 3), floats(3), auto_pad="SAME_UPPER")
        )
        x = g.Relu(g.Add(x, g.Conv(x, floats(3, 3, 3, 3), floats(3), pads=[1] * 4)))
        x = g.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
        x = g.Relu(
            g.Add(g.MatMul(g.Reshape(g.Transpose(x, perm=[0, 2, 3, 1]), [1, -1]), floats(12, 3)), floats(3))
        )
        return g.MatMul(x, floats(3, 2))

    relu, x = (
        fs.load(Graph(residual, (1, 4, 4, 2), dtype=np.float64).save(tmp_path)),
        torch.rand(20, 4, 4, 2).double(),
    )
    spiking = from_relu(relu, calibration=x)
    assert_same(spiking, relu, x, 1e-9)
    assert len(layers_of(spiking)) == 3


def test_an_unusual_input_is_right_or_an_error():
    relu, outcomes = made("residual"), []
    spiking = from_relu(relu, calibration=images(20), window=1.5)
    for scale in (1, 1.5, 2, 3, 5, 100, -0.3, -1, -3, -100):
        for x in (scale * images(4)).split(1):
            try:
                assert_same(spiking, relu, x, 1e-9)
                outcomes.append("right")
            except ValueError as error:
                outcomes.append("refused" if "fires before its time window" in str(error) else error)
    assert set(outcomes) == {"right", "refused"}
    assert outcomes[:4] == ["right"] * 4


def test_the_check_goes_wherever_the_network_does(tmp_path):
    relu, x = made("averages"), images(20)
    spiking = from_relu(relu, calibration=x)
    fs.save(spiking, tmp_path / "a.json")
    for run in (
        *(
            fs.load(tmp_path / "a.json"),
            pickle.loads(pickle.dumps(spiking)),
            fs.network.build(describe(spiking)),
        ),
        lambda x: torch.vmap(spiking)(x[:, None]),
        lambda x: fs.deploy.count_spikes(spiking, x),
        lambda x: fs.regions.line(spiking, x[0], x[1]),
    ):
        run(x[:2])
        with pytest.raises(ValueError, match="fires before its time window"):
            run(100 * x[:2])


def test_clipping_limits_each_activation_to_its_window(tmp_path):
    relu = nn.Sequential(nn.Linear(1, 2), nn.ReLU()).double()
    relu[0].weight.data, relu[0].bias.data = torch.tensor([[2.0], [1]]).double(), torch.zeros(2).double()
    x = torch.linspace(0, 4, 9, dtype=torch.float64)[:, None]
    spiking = from_relu(relu, calibration=x[:3], window=0.75, clip=True)
    fs.save(spiking, tmp_path / "a.json")
    for network in (spiking, fs.load(tmp_path / "a.json")):
        torch.testing.assert_close(network(x), relu(x).clamp(max=1.5))
    torch.testing.assert_close(resize_windows(spiking, 2, clip=True)(x), relu(x).clamp(max=4))
    assert_same(resize_windows(spiking, 1.1, calibration=x), relu, x)
    with pytest.raises(ValueError, match="fires before"):
        resize_windows(spiking, 2)(x)


def test_resized_windows_are_those_of_a_new_conversion():
    relu, x = made("projected"), images(10)
    resized = resize_windows(from_relu(relu, calibration=x), 1.25)
    assert_same(resized, relu, x)
    for ours, new in zip(
        *map(layers_of, (resized, from_relu(relu, calibration=x, window=1.25))), strict=True
    ):
        assert (ours.deadline, ours.onset) == (new.deadline, new.onset)


def test_a_large_batch_runs_in_parts(monkeypatch):
    relu, x = made("residual"), images(7)
    monkeypatch.setattr("firstspike._modules.converted._SPIKES_AT_ONCE", 500)
    monkeypatch.setattr("firstspike.deploy._conversion.windows._INPUTS_AT_ONCE", 150)
    assert_same(from_relu(relu, calibration=x), relu, x)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"calibration": None}, "either calibration"),
        ({"box": [0, 1]}, "either calibration"),
        ({"calibration": torch.zeros(0, *IMAGE)}, "batch of samples"),
        ({"calibration": torch.full((2, *IMAGE), torch.nan)}, "NaN"),
        ({"calibration": torch.zeros(2, 3, 6, 6)}, r"\[1, 3, 6, 6\]"),
        ({"window": 0.5}, "needs clip"),
        ({"window": -1, "clip": True}, "above zero"),
        ({"windows": "adaptive"}, "need a box"),
        ({"calibration": None, "box": [0, 1], "clip": True}, "need calibration"),
        ({"calibration": None, "box": [0, 1], "windows": "adaptive", "input_shape": IMAGE}, "chain of dense"),
    ],
)
def test_bad_arguments_name_their_cause(options, cause):
    with pytest.raises(ValueError, match=cause):
        from_relu(made("averages"), **({"calibration": images(2)} | options))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (nn.LeakyReLU(), r"layer 2 \(leaky_relu\), which is not supported"),
        (lambda x: x.abs(), r"layer 2 \(abs\).* line \d+ of test_relu_graphs"),
        (nn.GELU(), r"gelu in layer 2 \(GELU\)"),
        (
            chain(lambda x: x[:, None], nn.Conv3d(1, 1, 1), nn.ReLU()),
            r"\(convolution\), which needs one image",
        ),
    ],
)
def test_what_cannot_be_converted_is_refused_before_calibration(step, cause, monkeypatch):
    monkeypatch.delattr("firstspike.deploy._conversion.relu.calibrate")
    with pytest.raises(ValueError, match=cause):
        from_relu(chain(conv(2, 2, 1), nn.ReLU(), step).double(), calibration=images(2))


def test_activations_that_float32_cannot_keep_apart_are_refused():
    relu = nn.Sequential(nn.Linear(2, 2, bias=False), nn.ReLU(), nn.Linear(2, 1, bias=False))
    relu[0].weight.data, relu[2].weight.data = torch.tensor([[1e7, 0], [0, 1]]), torch.tensor([[1e-7, 1]])
    with pytest.raises(ValueError, match=r"off by .* float64"):
        convert(relu, calibration=torch.rand(20, 2))
    assert convert(relu.double(), calibration=torch.rand(20, 2)).error < 1e-7


@pytest.mark.parametrize(
    "edit",
    [
        lambda layers, modules: layers[1]["weight"][0][0][0].__setitem__(0, 9.0),
        lambda layers, modules: modules[1].update(heard=[7]),
        lambda layers, modules: modules[1].update(widths=[10**9]),
        lambda layers, modules: modules[1].update(steps=[]),
        lambda layers, modules: modules[1].update(picks=[5, 5]),
        lambda layers, modules: modules[0].update(unit=[0.0] * 72),
        lambda layers, modules: modules[1]["steps"][0].update(bias=[0.0]),
    ],
)
def test_a_file_whose_modules_are_not_its_layers_is_refused(edit, tmp_path):
    relu = Net(lambda x, f: f(x).relu(), conv(2, 2, 3, padding=1)).double()
    fs.save(from_relu(relu, calibration=images(2)), path := tmp_path / "a.json")
    document = json.loads(path.read_text())
    edit(document["layers"], document["modules"])
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match='delete "modules"'):
        fs.load(path)
