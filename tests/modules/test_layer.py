import copy
import io
import math

import pytest
import torch
from torch import nn

from firstspike import SpikeLayer, spike_times
from firstspike.network import Network

OPTIONS = [{}, {"signed": True, "deadline": 3.0}, {"shared": True}, {"delays": True}]


@pytest.mark.parametrize("options", OPTIONS)
def test_forward_uses_the_values_shown(options):
    layer, t = SpikeLayer(5, 3, **options), torch.randn(2, 4, 5)
    assert layer.weight.shape == (3, 5)
    assert torch.equal(layer(t), spike_times(t, layer.weight, layer.threshold, layer.delay, layer.deadline))


@pytest.mark.parametrize("options", OPTIONS)
def test_state_dict_copy_and_dtype_leave_no_state_behind(options):
    layer, other, t = SpikeLayer(5, 3, **options), SpikeLayer(5, 3, **options), torch.randn(4, 5)
    layer(t).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    other.load_state_dict(layer.state_dict())
    assert torch.equal(other(t), layer(t))
    double = copy.deepcopy(layer).double().to("cpu")
    torch.testing.assert_close(double(t.double()), layer(t).double(), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("low", [0, -1])
def test_given_values_are_held_bit_for_bit(dtype, low):
    weight = torch.empty(30, 20, dtype=dtype).uniform_(low, 1) * (torch.rand(30, 20) < 0.7)
    threshold, delay = torch.rand(30, dtype=dtype) + 1e-30, torch.randn(30, 20, dtype=dtype).relu()
    layer = SpikeLayer.from_values(weight, threshold, delay, 2.5)
    assert layer.signed == (low < 0)
    assert layer.weight.dtype == dtype
    assert torch.equal(layer.weight, weight)
    assert torch.equal(layer.threshold, threshold)
    assert torch.equal(layer.delay, delay)


@pytest.mark.parametrize("direction", [1, -1])
def test_training_keeps_values_in_range(direction):
    layer = SpikeLayer.from_values([[1, 0, 0.01], [0.5, 2, 1]], [0.01, 1], torch.zeros(2, 3))
    optimizer, t = torch.optim.Adam(layer.parameters(), 0.2), torch.rand(16, 3).double()
    for _ in range(30):
        optimizer.zero_grad()
        (direction * layer(t).mean()).backward()
        optimizer.step()
    assert (layer.weight > 0).tolist() == [[True, False, True], [True, True, True]]
    assert layer.threshold.min() > 0
    assert layer.delay.min() >= 0
    assert layer.delay.max() > 0


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("log_gain", [-math.inf, -1e4, 1e4, math.inf])
def test_no_gain_reaches_zero_or_infinity(dtype, log_gain):
    floats = torch.finfo(dtype)
    values = [floats.tiny / 4, floats.tiny, 1, floats.max]
    layer = SpikeLayer.from_values([[0, *values]] * 4, values, dtype=dtype)
    assert layer.threshold.tolist() == values
    for parameter in layer.parameters():
        nn.init.constant_(parameter, log_gain)
    assert not layer.weight[:, 0].any()
    for positive in (layer.weight[:, 1:], layer.threshold):
        assert ((positive > 0) & positive.isfinite()).all()


@pytest.mark.parametrize("optimizer", [torch.optim.SGD, torch.optim.Adam])
@pytest.mark.parametrize("direction", [1, -1])
def test_a_layer_still_fires_after_huge_steps(optimizer, direction):
    layer, t = SpikeLayer(5, 3), torch.randn(8, 5)
    optimizer = optimizer(layer.parameters(), 1e20)
    for _ in range(5):
        optimizer.zero_grad()
        (direction * layer(t).mean()).backward()
        optimizer.step()
    assert layer.threshold_log_gain.abs().min() > 1e3
    assert layer.weight.min() > 0
    assert layer(t).isfinite().all()


def test_shared_weights_stay_shared():
    layer = SpikeLayer(4, 3, shared=True)
    before = layer.weight.detach().clone()
    layer(torch.randn(8, 4)).square().sum().backward()
    torch.optim.SGD(layer.parameters(), 0.1).step()
    assert not torch.equal(layer.weight, before)
    assert (layer.weight == layer.weight[0]).all()


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"weight": [[1, -1]]}, "signed"),
        ({"weight": [[1, math.nan]]}, "weight holds NaN"),
        ({"weight": [[1, 1]], "threshold": [0]}, "threshold must be above zero"),
        ({"threshold": [1, 1]}, "threshold has shape"),
        ({"threshold": [7], "delay": [[0, -1]]}, "delay must not be negative"),
    ],
)
def test_refused_values_change_nothing(values, message):
    layer = SpikeLayer(2, 1, delays=True)
    before = copy.deepcopy(layer.state_dict())
    with pytest.raises(ValueError, match=message):
        layer.assign(**values)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)


def test_gradients_reach_a_convolution():
    network = nn.Sequential(nn.Conv2d(1, 2, 3), nn.Flatten(), SpikeLayer(8, 3))
    network(torch.randn(4, 1, 4, 4)).square().sum().backward()
    assert network[0].weight.grad.abs().sum() > 0


def half_silent():
    return SpikeLayer.from_values(torch.tensor([[-1.0, -1], [1, 1]]), [1, 1])


@pytest.mark.parametrize(
    "rest",
    [
        [nn.Linear(2, 3)],
        [nn.BatchNorm1d(2)],
        [nn.ReLU(), nn.Flatten(), nn.Dropout().eval(), nn.Linear(2, 3)],
        [nn.Dropout(0.99), nn.Linear(2, 3)],
    ],
)
def test_silence_into_a_plain_affine_layer_is_an_error(rest):
    with pytest.raises(ValueError, match=r"layer (Linear\(2, 3\)|BatchNorm1d\(2\)).*deadline"):
        nn.Sequential(half_silent(), *rest)(torch.zeros(4, 2))


def written_into_a_buffer(t):
    buffer = torch.zeros(4, 2)
    buffer[:, :1] = t[:, :1]
    return buffer


def copied_into_a_view(t):
    buffer = torch.zeros(4, 4)
    buffer[:, 1:3].copy_(t)
    return buffer[:, :2]


ON_THE_WAY = {
    "view": lambda t: t.view(-1).view(4, 2),
    "relu": torch.relu,
    "cat": lambda t: torch.cat([torch.zeros(4, 1), t[:, :1]], 1),
    "negation": lambda t: -t,
    "centred": lambda t: t - t.mean(1, keepdim=True),
    "sorted": lambda t: t.sort().values,
    "split": lambda t: torch.stack(t.unbind(1), 1),
    "masked by a product": lambda t: t * 0,
    "in place": lambda t: torch.zeros(4, 2).add_(t),
    "keyword": lambda t: torch.clone(input=t).double().float(),
    "dropout": lambda t: nn.functional.dropout(-t, 0.9, inplace=True),
    "buffer": written_into_a_buffer,
    "view of a buffer": copied_into_a_view,
}
WEIGHT = torch.tensor([[1.0, -1], [-1, 1]])
AFFINE = {
    r"Linear\(2, 2\)": lambda t: nn.functional.linear(input=t, weight=WEIGHT.abs()),
    "matmul": lambda t: t @ WEIGHT,
    "einsum": lambda t: torch.einsum("oi,bi->bo", WEIGHT, t),
    "layer_norm": lambda t: nn.functional.layer_norm(t, [2]),
}


@pytest.mark.parametrize("change", ON_THE_WAY.values(), ids=ON_THE_WAY)
def test_silence_is_followed_through_any_operation(change):
    for name, affine in AFFINE.items():
        with pytest.raises(ValueError, match=rf"layer {name} is affine.*deadline"):
            affine(change(half_silent()(torch.zeros(4, 2))))


def test_any_other_operation_that_spreads_nan_is_named():
    times = half_silent()(torch.zeros(4, 2))
    for name, call in {
        "sum": lambda: (times[:, [0, 0]] * WEIGHT[0]).sum(1),
        "softmax": lambda: times.softmax(1),
        "gru": lambda: nn.GRU(2, 8)(times[:, [0, 0]]),
    }.items():
        with pytest.raises(ValueError, match=rf"{name} gives NaN.*deadline"):
            call()


def test_silence_may_be_masked_or_replaced():
    times = half_silent()(torch.zeros(4, 2))
    fired = times.isfinite()
    assert (times - times)[fired].tolist() == [0] * 4
    assert times.where(fired, torch.nan).nanmean() == 0.5
    for cured in (times.nan_to_num(posinf=1), (-times).exp(), (-times).softmax(1), times[:, [1, 1]]):
        assert type(cured) is torch.Tensor
    times[~fired] = 1
    assert nn.Linear(2, 1)(times).isfinite().all()


@pytest.mark.parametrize("container", [nn.Sequential, Network])
def test_silence_is_noticed_under_transforms(container):
    network, t = container(half_silent(), nn.Linear(2, 1)), torch.zeros(4, 2)
    runs = [torch.vmap(network), torch.func.jacrev(network)]
    if container is Network:
        torch.compiler.reset()
        runs.append(torch.compile(network, fullgraph=True, backend="aot_eager"))
    for run in runs:
        with pytest.raises(ValueError, match=r"is affine.*deadline"):
            run(t)


def test_silent_times_behave_as_a_tensor():
    t = torch.zeros(2, requires_grad=True)
    times = half_silent()(t)
    assert repr(times).startswith("tensor([")
    assert nn.Linear(2, 1)(times.clamp(max=5)).isfinite().all()
    assert SpikeLayer.from_values(torch.ones(1, 2), [1])(times).item() == 1.5
    assert torch.autograd.grad(times[1], t)[0].tolist() == [0.5, 0.5]
    with torch.no_grad():
        times = half_silent()(t)
    torch.save(times, buffer := io.BytesIO())
    assert (
        torch.load(io.BytesIO(buffer.getvalue())).tolist() == copy.deepcopy(times).tolist() == [math.inf, 0.5]
    )
