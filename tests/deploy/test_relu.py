import copy

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from models import Net, chain
from networks import descriptions, seeded_relu_network, seeds
from torch import nn
from torch.nn import functional

import firstspike as fs
from firstspike import lab
from firstspike._graph.ops import Affine, Scaling, Spike
from firstspike.deploy import box_around, convert, count_spikes, from_relu
from firstspike.network import Legend, build, describe, legend_of, set_legend

WINDOWS = ("fixed", "adaptive")


def relu_network(inputs, depth, width):
    return build(describe(seeded_relu_network(inputs, depth, width)))


def points(box, count=200):
    low, high = torch.tensor(box, dtype=torch.float64).T
    shares = torch.rand(count, len(low), dtype=torch.float64)
    return torch.lerp(low, high, torch.cat([shares, shares.round()]))


def error(spiking, relu, x):
    with torch.no_grad():
        return float((spiking(x) - relu(x)).abs().max())


@pytest.fixture(scope="module")
def digits():
    data = lab.load_data("digits")
    architecture = lab.Architecture((48, 48, 48), "relu")
    return lab.train(data, architecture, lab.Recipe(epochs=8)).network.eval(), data.test.x


@settings(max_examples=40)
@given(descriptions(kinds=("relu",), width=(1, 6), depth=(1, 4)), strategies.sampled_from(WINDOWS), seeds)
def test_outputs_agree_on_any_box(description, windows, seed):
    box = np.sort(np.random.default_rng(seed).integers(-6, 7, (description.inputs, 2)) / 2).tolist()
    assert error(from_relu(description, box, windows=windows), build(description), points(box)) < 1e-10


@pytest.mark.parametrize(("inputs", "depth", "width"), [(20, 2, 256), (50, 12, 128), (10, 60, 32)])
def test_deep_and_wide_networks_keep_their_precision(inputs, depth, width):
    relu = relu_network(inputs, depth, width)
    assert error(from_relu(relu, [-1, 1]), relu, points([[-1, 1]] * inputs)) < 1e-10


@pytest.mark.parametrize("windows", WINDOWS)
def test_inhibition_that_comes_late_lets_no_neuron_fire_early(windows):
    # The second layer's pre-activation is small, as the difference of two large and nearly equal terms.
    relu = nn.Sequential(nn.Linear(1, 3), nn.ReLU(), nn.Linear(3, 1), nn.ReLU()).double()
    values = ([[100], [1], [1]], [0, 0, 0], [[1, -50, -49]], [0.01])
    for parameter, value in zip(relu.parameters(), values, strict=True):
        parameter.data = torch.tensor(value, dtype=torch.float64)
    assert error(from_relu(relu, [0, 1], windows=windows), relu, points([[0, 1]])) < 1e-11


@pytest.mark.parametrize("windows", WINDOWS)
def test_the_spiking_layers_hold_the_weights_and_the_regions(windows):
    relu = relu_network(2, 3, 10)
    spiking = from_relu(relu, [-1, 1], windows=windows)
    layers = describe(spiking).layers
    kinds = [Spike] * 3 if windows == "fixed" else [Spike, Affine, Spike, Affine, Spike]
    assert [type(layer) for layer in layers] == [Scaling, *kinds, Scaling]
    originals = [layer for layer in describe(relu).layers if isinstance(layer, Affine)]
    for layer, original in zip([one for one in layers if isinstance(one, Spike)], originals, strict=False):
        block = layer.weight[: len(original.weight), : original.weight.shape[1]]
        assert block.any()
        assert (block * original.weight >= 0).all()
    ends = [-1, -0.7], [1, 0.9]
    np.testing.assert_allclose(
        fs.regions.line(spiking, *ends).breakpoints, fs.regions.line(relu, *ends).breakpoints, atol=1e-10
    )
    square = [0, 0], [1, 0], [0, 1], [[-1, 1], [-1, 1]]
    assert fs.regions.plane(spiking, *square).count == fs.regions.plane(relu, *square).count == 175


@pytest.mark.parametrize("source", [torch.float32, torch.float64])
def test_a_trained_network_with_normalisation_predicts_the_same_in_float32(digits, source):
    relu, x = digits
    spiking = from_relu(copy.deepcopy(relu).to(source), [0, 1])
    assert spiking(x).dtype == source
    assert any(isinstance(layer, nn.BatchNorm1d) for layer in relu.modules())
    assert torch.equal(spiking.float()(x).argmax(1), relu(x).argmax(1))
    assert error(spiking, relu, x) < 1e-3


@pytest.mark.parametrize("suffix", [".json", ".safetensors"])
def test_it_survives_a_file_with_its_names(tmp_path, suffix):
    relu = nn.Sequential(nn.Linear(3, 5), nn.ReLU(), nn.Linear(5, 5), nn.ReLU(), nn.Linear(5, 2)).double()
    set_legend(relu, Legend(class_names=("no", "yes")))
    fs.save(from_relu(relu, [-2, 2]), tmp_path / f"spiking{suffix}")
    loaded = fs.load(tmp_path / f"spiking{suffix}")
    assert error(loaded, relu, points([[-2, 2]] * 3)) < 1e-12
    assert legend_of(loaded).class_names == ("no", "yes")


@pytest.mark.parametrize("windows", WINDOWS)
@pytest.mark.parametrize("layout", ["RL", "LRRL", "LLRLLR", "RLRL"])
@pytest.mark.parametrize("bias", [True, False])
def test_any_arrangement_of_layers(layout, windows, bias):
    relu = nn.Sequential(*(nn.ReLU() if kind == "R" else nn.Linear(4, 4, bias) for kind in layout)).double()
    x = torch.cat([points([[-1, 1]] * 4), torch.zeros(1, 4)])
    assert error(from_relu(relu, [-1, 1], windows=windows), relu, x) < 1e-12


@pytest.mark.parametrize("windows", WINDOWS)
def test_dead_constant_and_badly_scaled_units(windows):
    relu = relu_network(3, 3, 6)
    with torch.no_grad():
        relu[0].weight[:2], relu[0].bias[:3] = 0, torch.tensor([0, 2, -1e30])
        relu[2].weight[0] = -relu[2].weight[0].abs()
        relu[2].weight[1] *= 1e9
        relu[2].bias[1] *= 1e9
        relu[4].weight[:, 1] /= 1e9
    assert error(from_relu(relu, [-1, 1], windows=windows), relu, points([[-1, 1]] * 3)) < 1e-10


def test_images_are_flattened_as_by_the_original():
    relu = nn.Sequential(nn.Flatten(), nn.Linear(6, 4), nn.ReLU(), nn.Dropout(), nn.Linear(4, 2)).eval()
    spiking = from_relu(relu, torch.tensor([0.0, 1.0]).expand(2, 3, 2))
    assert error(spiking, relu, torch.rand(5, 1, 2, 3)) < 1e-5


def test_an_input_outside_the_box_is_an_error():
    spiking = copy.deepcopy(from_relu(relu_network(2, 2, 4), [[0, 1], [0.1, 0.3]]))
    assert spiking(torch.tensor([1, 0.3], dtype=torch.float32)).isfinite().all()
    for outside in ([0.5, 0.31], [0.5, 0.0]):
        with pytest.raises(ValueError, match=r"input 1 is .* outside the range \[0.1, 0.3\]"):
            spiking([[0.5, 0.2], outside])


@pytest.mark.parametrize(
    ("depth", "dtype", "box", "windows", "cause"),
    [
        (25, torch.float64, [-1, 1], "fixed", 'off by .* windows="adaptive"'),
        (90, torch.float32, [-1, 1], "fixed", "overflow"),
        (1, torch.float64, [-1e12, 1e12], "auto", "off by .* a smaller box"),
        (1, torch.float32, [-1e6, 1e6], "auto", "off by .* a smaller box"),
    ],
)
def test_lost_precision_is_refused(depth, dtype, box, windows, cause):
    with pytest.raises(ValueError, match=cause):
        from_relu(relu_network(4, depth, 32).to(dtype), box, windows=windows)


def test_auto_keeps_fixed_windows_while_they_lose_little():
    assert convert(relu_network(2, 3, 10), [-1, 1]).windows == "fixed"
    assert convert(relu_network(2, 8, 32), [-1, 1]).windows == "adaptive"


@pytest.mark.parametrize(
    ("layers", "box", "cause"),
    [
        ([nn.Linear(2, 2), nn.GELU()], [0, 1], "GELU"),
        ([nn.Linear(2, 2), nn.BatchNorm1d(2), nn.ReLU()], [0, 1], "training mode"),
        ([nn.Linear(2, 2), fs.SpikeLayer(2, 2)], [0, 1], r"layer 1 \(spike\), which is spiking"),
        ([nn.Linear(2, 2)], [0, 1], "no ReLU"),
        ([nn.ReLU(), nn.Linear(20_000, 1)], [0, 1], "limit"),
        ([nn.Linear(3, 2), nn.ReLU()], [[0, 1]] * 2, r"needs \[3, 2\]"),
        ([nn.Linear(2, 2), nn.ReLU()], None, "box"),
        ([nn.Linear(2, 2), nn.ReLU()], [0, np.inf], "finite"),
        ([nn.Linear(2, 2), nn.ReLU()], [[0, 1], [1, 0]], "input 1"),
    ],
)
def test_bad_input_names_its_cause(layers, box, cause):
    with pytest.raises(ValueError, match=cause):
        from_relu(nn.Sequential(*layers), box)


def test_early_spikes_are_the_active_units():
    relu, x = relu_network(3, 2, 8), points([[-1, 1]] * 3)
    count = count_spikes(from_relu(relu, [-1, 1], windows="fixed"), x)
    active = [float((relu[:end](x) > 0).double().sum(1).mean()) for end in (2, 4)]
    assert count.neurons == (8, 8)
    assert count.early == pytest.approx(active)
    assert count.per_neuron == pytest.approx(1)


def test_silent_neurons_spend_no_spike():
    layer = fs.SpikeLayer.from_values([[1, 0], [0, 1]], [1, 1])
    assert count_spikes(layer, [[0, np.inf], [0, 0]]).per_neuron == 0.75


def test_a_box_around_samples_leaves_room_even_for_a_constant():
    assert box_around([[0, 5], [2, 5]]).tolist() == [[-2, 4], [0, 10]]


@pytest.mark.parametrize(
    "transform",
    [
        lambda network: torch.compile(network, fullgraph=True, backend="aot_eager"),
        lambda network: lambda x: torch.vmap(network, in_dims=1)(x.T),
        torch.func.jacrev,
    ],
)
def test_the_box_is_checked_under_transforms(transform):
    relu = relu_network(2, 2, 4)
    spiking, x = from_relu(relu, [[0, 1], [0.1, 0.3]]), torch.tensor([[0.9, 0.2], [0, 0.25]]).double()
    torch.testing.assert_close(transform(spiking)(x), transform(relu)(x))
    with pytest.raises(ValueError, match=r"input 1 is 0.35, outside the range"):
        transform(spiking)(x + 0.1)


def test_the_box_holds_after_other_layers():
    spiking = from_relu(relu_network(2, 1, 4), [0, 1])
    rescale = fs.network.Rescale(torch.tensor([0.5, -2]), torch.tensor([1.0, 0])).double()
    mix = nn.Linear(2, 2).double()
    mix.weight.data, mix.bias.data = rescale.scale.diag(), rescale.shift
    assert fs.network.describe(nn.Sequential(rescale, spiking)).box.tolist() == [[-2, 0], [-0.5, 0]]
    with pytest.raises(ValueError, match="convert the whole network"):
        fs.regions.line(nn.Sequential(mix, spiking), [0, 0], [9, 9])
    for network in (nn.Sequential(rescale, spiking), nn.Sequential(mix, spiking)):
        assert count_spikes(network, [-1, -0.25]).early == count_spikes(spiking, [0.5, 0.5]).early
        for analyse in (count_spikes, fs.causal_sets):
            with pytest.raises(ValueError, match="input 1 is 2, outside the range"):
                analyse(network, [-1, -1])


def by_hand(x, first, second):
    hidden = (first((x.view(-1, 12) - 0.5) / 2) * 3).clamp(min=0)
    return functional.log_softmax(second(functional.pad(hidden[:, 1:], (0, 1), value=2)), 1)


def pooled():
    layers = nn.BatchNorm2d(1), nn.AvgPool2d(2, 1), nn.Flatten(), nn.Linear(6, 6), nn.ReLU()
    return chain(*layers, lambda x: x.view(-1, 2, 3), nn.Linear(3, 2), torch.relu, lambda x: x.mean(2))


@pytest.mark.parametrize(
    ("make", "box", "options", "shapes"),
    [
        (lambda: Net(by_hand, nn.Linear(12, 5), nn.Linear(5, 3)), [0, 1], {}, [(12,), (1, 3, 4), (1, 12)]),
        (lambda: chain(nn.Dropout(), nn.Flatten(), nn.Linear(12, 3), nn.ReLU()), [0, 1], {}, [(3, 4)]),
        (lambda: Net(lambda x, f: f(x).relu(), nn.Linear(12, 3)), [0, 1], {}, [(12,), (1, 12), (2, 12)]),
        (pooled, [0, 1], {"input_shape": (1, 3, 4)}, [(1, 3, 4)]),
        (pooled, torch.tensor([0, 1]).expand(1, 3, 4, 2), {}, [(1, 3, 4)]),
    ],
)
def test_a_chain_converts_however_it_is_written(make, box, options, shapes, tmp_path):
    relu = make().double().eval()
    spiking = from_relu(relu, box, **options)
    fs.save(spiking, tmp_path / "spiking.json")
    for shape in shapes:
        x = torch.rand(7, *shape, dtype=torch.float64)
        torch.testing.assert_close(spiking(x), relu(x), rtol=0, atol=1e-11)
        flat = fs.load(tmp_path / "spiking.json")(x.reshape(-1, 12))
        torch.testing.assert_close(flat.flatten(), relu(x).flatten(), rtol=0, atol=1e-11)
        with pytest.raises(ValueError, match="outside the range"):
            spiking(x + 1)


def test_the_decision_stays():
    relu = relu_network(2, 1, 4)
    set_legend(relu, Legend(decision="smallest"))
    assert describe(from_relu(describe(relu), [0, 1])).smallest_wins


@pytest.mark.parametrize(
    "step",
    [
        chain(nn.Unflatten(1, (1, 4)), nn.Conv1d(1, 1, 2), nn.ReLU(), nn.Flatten()),
        lambda x: (x - (x - 0.1).relu()).relu(),
        lambda x: torch.cat([x, (0.2 - x).relu()], 1),
        lambda x: x.clamp(max=0.1),
        lambda x: functional.max_pool1d(x, 2),
        lambda x: torch.minimum(x, 0.3 - x.flip(1)),
        nn.LeakyReLU(0),
    ],
)
def test_other_steps_on_vectors_convert(step):
    relu = chain(nn.Linear(2, 4), nn.ReLU(), step).double()
    assert error(from_relu(relu, [-1, 1]), relu, points([[-1, 1]] * 2)) < 1e-12
