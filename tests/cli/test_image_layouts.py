"""Images give the same answers with their channels first or last, or are refused."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from firstspike import causal_sets, classifier, jitter_radius, lab, load, regions, save
from firstspike.network import Legend, legend_of, set_legend

pytestmark = pytest.mark.filterwarnings("ignore:the network does not say")

RANDOM = np.random.default_rng(0)
FIRST = RANDOM.integers(0, 256, (40, 3, 6, 8), dtype=np.uint8)
LAST, LABELS = FIRST.transpose(0, 2, 3, 1), np.arange(40) % 2
PIXELS = torch.tensor(FIRST) / 255


def outputs(network, images):
    return lab.predict(network, lab.load_inputs(images, network)).outputs


class Net(nn.Module):
    def __init__(self, prepare):
        super().__init__()
        self.prepare, self.layers = prepare, nn.Sequential(nn.Conv2d(3, 2, 3), nn.ReLU(), nn.Flatten())

    def forward(self, x):
        return self.layers(self.prepare(x))[:, :2]


MODULES = {
    "channels first": lambda x: x,
    "a view": lambda x: x.reshape(-1, 3, 6, 8),
    "channels last": lambda x: x.permute(0, 3, 1, 2),
    "flat, channels last": lambda x: (2 * x.reshape(-1, 6, 8, 3) - 1).permute(0, 3, 1, 2),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_convolution_shows_the_layout_of_a_module_and_of_a_file_without_one(tmp_path, name):
    module = Net(MODULES[name]).eval()
    x = PIXELS.permute(0, 2, 3, 1) if "last" in name else PIXELS
    save(module, path := tmp_path / "a.json", x.shape[1:])
    stated, document = load(path), json.loads(path.read_text())
    assert document.pop("image_shape") == list(x.shape[1:])
    path.write_text(json.dumps(document))
    for network in (module, stated, load(path)):
        for images in (FIRST, LAST):
            torch.testing.assert_close(outputs(network, images).float(), module(x))


@pytest.mark.parametrize("scale", [None, 0.5])
@pytest.mark.parametrize(
    "architecture",
    [
        lab.Architecture((4,)),
        lab.Architecture((), "relu", convolutions="2,pool"),
        lab.Architecture((), "all-spiking", convolutions="2,pool"),
    ],
)
def test_a_trained_network_knows_its_layout(tmp_path, architecture, scale):
    first, last = (images if scale is None else images * scale for images in (FIRST, LAST))
    for own, other in ((first, last), (last, first)):
        save(lab.new_network(lab.load_data((own, LABELS)), architecture), tmp_path / "a.json")
        network = load(tmp_path / "a.json")
        assert network.legend.image_shape == own.shape[1:]
        assert torch.equal(outputs(network, other), outputs(network, own))
        assert len(lab.load_inputs((other, LABELS), network).held_out()) == 8
        scores = (lab.accuracy(network, lab.load_data((one, LABELS)).train) for one in (own, other))
        assert len({*scores}) == 1
        with pytest.raises(ValueError, match=r"the samples have shape \[3, 8, 6\], but the network takes"):
            outputs(network, first.swapaxes(2, 3))


@pytest.mark.parametrize("kind", [np.uint8, np.float32])
def test_a_stated_shape_and_shifts_train_the_same_network_on_both_layouts(run, tmp_path, kind):
    def trained(images, *options):
        np.savez(tmp_path / "a.npz", x=images.astype(kind), y=LABELS)
        common = ["--model", "relu", "--convolutions", "2", "--depth", 0, "--epochs", 2, "--shift", 1]
        status, _, err = run(
            "train", "--data", tmp_path / "a.npz", "--out", tmp_path / "a.json", *common, *options
        )
        assert status == 0, err
        return outputs(load(tmp_path / "a.json"), FIRST.astype(kind))

    expected = trained(FIRST)
    assert torch.equal(trained(LAST, "--image-shape", "3x6x8"), expected)
    torch.testing.assert_close(trained(LAST), expected, atol=1e-3, rtol=0)
    torch.testing.assert_close(trained(FIRST, "--image-shape", "6x8x3"), expected, atol=1e-3, rtol=0)


def test_a_module_trains_alike_on_both_layouts():
    weights = []
    for images in (FIRST, LAST):
        torch.manual_seed(0)
        module = nn.Sequential(nn.Unflatten(1, (3, 6, 8)), nn.Conv2d(3, 2, (6, 8)), nn.GELU(), nn.Flatten())
        lab.train(
            lab.load_data((images, LABELS)), module, lab.Recipe(2), augment=lab.Shift(1, images.shape[1:])
        )
        weights.append(module[1].weight)
    assert torch.equal(*weights)
    dense = lab.train(lab.load_data((LAST, LABELS)), nn.Linear(144, 2), lab.Recipe(1)).network
    assert legend_of(dense).image_shape == (6, 8, 3)


def test_inputs_and_a_test_set_follow_the_layout(tmp_path):
    np.savez(tmp_path / "a.npz", x_train=FIRST, y_train=LABELS, x_test=LAST, y_test=LABELS)
    data = lab.load_data(tmp_path / "a.npz")
    assert torch.equal(data.test.x, data.train.x)
    first, last = (Net(MODULES[name]).eval() for name in ("a view", "channels last"))
    assert torch.equal(lab.predict(last, lab.load_inputs(FIRST, first)).outputs, outputs(last, LAST))


@pytest.mark.filterwarnings("error:the network does not say")
def test_an_unknown_layout_is_told_and_can_be_stated():
    network = nn.Linear(144, 2)
    with pytest.warns(UserWarning, match="whether channels come first or last"):
        outputs(network, LAST)
    set_legend(network, replace(legend_of(network), image_shape=(3, 6, 8)))
    assert torch.equal(outputs(network, LAST), network(PIXELS.flatten(1)))


def test_an_onnx_file_with_channels_last_reads_cifar_batches(run, tmp_path):
    onnx = pytest.importorskip("onnx")
    helper, weight = onnx.helper, RANDOM.normal(size=(3072, 10)).astype(np.float32)
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["x"], ["flat"]), helper.make_node("MatMul", ["flat", "w"], ["y"])],
        "keras",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["n", 32, 32, 3])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, ["n", 10])],
        [onnx.numpy_helper.from_array(weight, "w")],
    )
    onnx.save(helper.make_model(graph), tmp_path / "a.onnx")
    images = RANDOM.integers(0, 256, (30, 3, 32, 32), dtype=np.uint8)
    classes = (images.transpose(0, 2, 3, 1).reshape(30, -1) @ weight).argmax(1)
    (folder := tmp_path / "cifar").mkdir()
    for name in ("data_batch_1.bin", "test_batch.bin"):
        np.c_[classes, images.reshape(30, -1)].astype(np.uint8).tofile(folder / name)
    save(load(tmp_path / "a.onnx"), tmp_path / "a.safetensors")
    for name in ("a.onnx", "a.safetensors"):
        assert json.loads(run("predict", tmp_path / name, "--data", folder, "--json")[1])["accuracy"] == 1
    assert "32 × 32 × 3" in run("inspect", tmp_path / "a.safetensors")[1]


def test_other_functions_move_the_channels_of_samples_and_refuse_such_points():
    network = lab.new_network(lab.load_data((FIRST, LABELS)), lab.Architecture((4,)))
    moved = PIXELS.permute(0, 2, 3, 1)
    assert torch.equal(*(causal_sets(network, x)[0] for x in (moved, PIXELS)))
    assert torch.equal(*(torch.as_tensor(jitter_radius(network, x[:3])) for x in (moved, PIXELS)))
    with pytest.raises(ValueError, match=r"takes images of shape \[3, 6, 8\]; move the channels"):
        regions.line(network, moved[0], moved[1])


def test_a_cifar_classifier_from_before_layouts_takes_its_channels_first():
    network, images = classifier(3072, 2, 10, model="relu").eval(), np.resize(FIRST, (4, 3, 32, 32))
    set_legend(network, Legend("pixels"))
    with pytest.warns(UserWarning, match="channels first as in CIFAR-10"):
        assert torch.equal(outputs(network, images.transpose(0, 2, 3, 1)), outputs(network, images))
