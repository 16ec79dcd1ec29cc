"""Torch code as people write it becomes a graph with the same outputs, or an error that names the cause."""

import warnings

import numpy as np
import pytest
import torch
from hypothesis import assume, given, strategies
from torch import nn
from torch.nn import functional as F

import firstspike as fs
from firstspike._graph.evaluation import evaluate
from firstspike._graph.operation import OPERATIONS
from firstspike._graph.reading import read
from firstspike.network import LatencyCode, Legend, SpikeDropout, build, describe, set_legend


class Code(nn.Module):
    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            setattr(self, name, member)

    def forward(self, x):
        return self.function(x, *self.children())


def assert_same_outputs(network, shape):
    network, x = network.double().eval(), 2 * torch.randn(5, *shape, dtype=torch.float64)
    description, expected = describe(network, shape), network(x.clone()).reshape(5, -1)
    torch.testing.assert_close(evaluate(description, x.flatten(1)), expected, rtol=1e-12, atol=1e-12)
    rebuilt = build(description)
    torch.testing.assert_close(rebuilt(x.flatten(1)), expected, rtol=1e-12, atol=1e-12)
    assert [one.kind for one in describe(rebuilt).layers] == [one.kind for one in description.layers]


def in_place(x):
    y = x + 1
    view = y[:, 1:]
    view.relu_()
    y[:, 0] *= -2
    y -= x
    y /= 3
    torch.abs(y[:, 0], out=y[:, 1])
    return y


def into_a_buffer(x):
    out = torch.zeros(len(x), 3, 4, 6, dtype=x.dtype)
    out[:, :2, :, 1:5] = x.relu()
    out[:, 2, 0, 0] = 7
    out[:, 2, 1, :4].copy_(x[:, 0, 0])
    out[:, 1, :, :4] += x[:, 1]
    return out


def with_statistics(x):
    assert x.isfinite().all(), "bad input"
    if not x.abs().max() < 1e9:
        raise ValueError(f"too large: {x.max().item()}")
    SEEN.append((x > 0).double().mean().item())
    SEEN.append(F.gelu(x).var())
    return x.relu() if x.ndim > 2 else x


def unrolled(x):
    state = x.new_zeros(len(x), 4)
    for step in x.flatten(1, 2).unbind(1):
        state = (state @ W.T + step).clamp(-1, 1)
    return state


SEEN = []
W, CHANNELS = torch.randn(4, 4, dtype=torch.float64), torch.tensor([0.5, -2.0], dtype=torch.float64)
IMAGE = 2, 4, 4
FUNCTIONS = {
    "arithmetic": lambda x: (3 - x) / 2 * CHANNELS[:, None, None] - -x + np.float64(0.25),
    "alpha": lambda x: torch.add(x, x.relu(), alpha=3).sub(1, alpha=2) + torch.rsub(x, x.abs(), alpha=2),
    "addcmul": lambda x: torch.addcmul(x, x.relu(), W, value=2) + torch.addcmul(x, W, W),
    "broadcast": lambda x: x - x.mean((2, 3), keepdim=True) + x[:, :1] * W[:1],
    "products": lambda x: (x @ W + W @ x)[:, 0] + (x @ W[0])[:, 1:] + (W[1] @ x).sum(1, keepdim=True),
    "addmm": lambda x: torch.addmm(x[:, 0, 0], x[:, 1, 1], W, beta=2, alpha=3) + (W @ x[:, 0, 2].T).T,
    "stacked products": lambda x: torch.stack([W.T, W]) @ x @ torch.stack([W, -W]),
    "traced bias": lambda x: F.linear(x[:, 0, 0], W, x[:, 1, 1]),
    "folded batch": lambda x: F.linear(x.reshape(-1, 4), W).relu().view(len(x), -1),
    "views": lambda x: x.permute(0, 3, 1, 2).relu().transpose(1, 3).reshape(len(x), -1)[:, 1::3],
    "indices": lambda x: x[:, [1, 1, 0]][..., torch.tensor([3, 0])][
        :, :, np.array([True, False, True, True])
    ],
    "joins": lambda x: torch.cat([x, torch.ones_like(x), torch.stack(x.unbind(1)[::-1], 1)], axis=2),
    "splits": lambda x: torch.maximum(*x.chunk(2, 1)) - torch.min(*x.split(1, dim=1)),
    "moves": lambda x: (
        x.flip(2).roll(1, 3).repeat(1, 2, 1, 1).repeat_interleave(2, 3).index_select(1, torch.tensor([3]))
    ),
    "gather": lambda x: x.flatten(1).gather(1, torch.tensor([[5, 2, 5]]).expand(len(x), -1)),
    "masks": lambda x: torch.where(W > 0, x, x.relu()).masked_fill(W > 1, 2.5),
    "pads": lambda x: F.pad(
        F.pad(F.pad(x, (1, 0), value=3), (1, 1, 0, 1), "reflect"), (1, 1, 1, 1), "circular"
    ),
    "index_put": lambda x: x.movedim(0, -1).index_put(TWICE[1:], W[0, 0]).movedim(-1, 0),
    "upsampling": lambda x: F.pixel_unshuffle(F.interpolate(x, scale_factor=1.5), 2),
    "unfold": lambda x: x.unfold(3, 2, 1).amax(-1),
    "reductions": lambda x: x.amax((1, 3)) + x.min(2).values.sum(1) + torch.max(x, dim=-1)[0].mean(axis=1),
    "stacked": lambda x: torch.stack([x, -2 * x, x + 1]).max(0).values,
    "constant rival": lambda x: torch.maximum(x, W).minimum(torch.tensor(0.5)) + torch.max(W, other=x),
    "clamps": lambda x: (
        x.clamp(min=0.5) + x.clip(max=-0.5) + x.clamp(1, -1) + x.clamp_min(0).clamp_max(np.inf)
    ),
    "clamp by tensors": lambda x: x.clamp(-W.abs(), x.flip(1)),
    "activations": lambda x: (
        F.leaky_relu(x, -0.5) + F.relu6(4 * x) + F.hardtanh(x, -2, 1) + abs(x) + x.prelu(CHANNELS)
    ),
    "hardsigmoid": lambda x: F.hardsigmoid(2 * x),
    "pool with indices": lambda x: F.max_pool2d(x, 2, return_indices=True)[0],
    "squeeze": lambda x: F.adaptive_max_pool2d(x, 1).squeeze().max(1).values,
    "casts": lambda x: x.to(W).type_as(W).double().contiguous().clone().detach().relu().cpu(),
    "own batch_norm": lambda x: torch.batch_norm(
        x, CHANNELS, None, CHANNELS, CHANNELS**2, False, 0.1, 0.5, False
    ),
    "dropout": lambda x: x + F.dropout2d(F.dropout(x, training=False), training=False).relu(),
    "spike_times": lambda x: fs.spike_times(x, W.abs(), W[0].abs(), deadline=1.0),
    "softmax of constants": lambda x: x @ W.softmax(0) * CHANNELS[0].sigmoid(),
    "in place": in_place,
    "buffer": into_a_buffer,
    "statistics": with_statistics,
    "unrolled": unrolled,
}


@pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)
def test_functions(function):
    assert_same_outputs(Code(function), IMAGE)


def with_statistics_of_its_own(norm):
    for tensor in (norm.running_mean, *norm.parameters()):
        tensor.data.normal_()
    norm.running_var.uniform_(0.5, 2)
    return norm


MODULES = {
    "conv and norm": lambda: nn.Sequential(nn.Conv2d(2, 3, 2), with_statistics_of_its_own(nn.BatchNorm2d(3))),
    "norm and conv": lambda: nn.Sequential(
        with_statistics_of_its_own(nn.BatchNorm2d(2)), nn.Conv2d(2, 3, 3, 1, 1)
    ),
    "same": lambda: nn.Conv2d(2, 2, (3, 5), padding="same", padding_mode="replicate"),
    "valid": lambda: nn.Conv2d(2, 4, 2, padding="valid", groups=2, bias=False),
    "conv3d": lambda: nn.Sequential(nn.Unflatten(1, (1, 2)), nn.Conv3d(1, 2, 2), nn.MaxPool3d((1, 2, 2))),
    "per row": lambda: nn.Sequential(
        nn.Linear(4, 3), with_statistics_of_its_own(nn.BatchNorm2d(2)), nn.PReLU()
    ),
    "graph on rows": lambda: fs.SpikeGraph(4, [(0, 4), (1, 4), (4, 5), (3, 5)], [5, 0]),
    "node times": lambda: Code(
        lambda x, graph: graph.node_times(x[:, 0, 0]), graph=fs.SpikeGraph(4, [(0, 4), (1, 4)])
    ),
    "all spiking": lambda: nn.Sequential(
        LatencyCode([-1, 0, 0, 1], [1, 1, 3, 2], reference=True),
        fs.SpikeConv2d(2, 3, (2, 3), (1, 2), 2, (2, 1), signed=True, delays=True),
        SpikeDropout(0.5),
        fs.FirstSpikePool2d(2, (1, 2)),
        nn.Flatten(2),
        fs.SpikeConv1d(3, 2, 3, padding=1, shared=True, deadline=1.5, tau_mem=2.0),
    ),
    "convolved rows": lambda: Code(
        lambda x, layer, pool: pool(layer(x.reshape(-1, 1, 4, 4)).relu()).reshape(len(x), -1),
        layer=fs.SpikeConv2d(1, 2, 2),
        pool=fs.FirstSpikePool2d(2, 1),
    ),
    "used twice": lambda: Code(lambda x, layer: layer(layer(x).relu()) + x, layer=nn.Conv2d(2, 2, 1)),
    "weight norm": lambda: nn.utils.parametrizations.weight_norm(nn.Conv2d(2, 2, 2)),
    "adaptive": lambda: nn.Sequential(nn.AdaptiveAvgPool2d((3, None)), nn.AdaptiveMaxPool2d((5, 3))),
    "channels last": lambda: nn.Sequential(nn.Conv2d(2, 3, 2), nn.ReLU(True), nn.Flatten()).to(
        memory_format=torch.channels_last
    ),
    "fx": lambda: torch.fx.symbolic_trace(nn.Sequential(nn.Conv2d(2, 2, 2), nn.ReLU6())),
}


@pytest.mark.parametrize("make", MODULES.values(), ids=MODULES)
def test_modules(make):
    assert_same_outputs(make(), IMAGE)


def test_every_operation_is_tried():
    networks = [*map(Code, FUNCTIONS.values()), *(make() for make in MODULES.values())]
    kinds = {step.kind for one in networks for step in read(one.double().eval(), IMAGE).steps.layers}
    assert kinds == set(OPERATIONS) - {"softmax"}


sizes = strategies.integers


@given(strategies.data(), sizes(1, 2), strategies.sampled_from(["conv", "max", "average"]))
def test_windows(data, axes, kind):
    def each(low, high):
        return tuple(data.draw(sizes(low, high)) for _ in range(axes))

    shape, kernel, stride, padding, dilation = (
        (4, *each(1, 8)),
        each(1, 4),
        each(1, 3),
        each(0, 2),
        each(1, 2),
    )
    ceil, with_padding = data.draw(strategies.booleans()), data.draw(strategies.booleans())
    if kind == "conv":
        groups = data.draw(strategies.sampled_from([1, 2, 4]))
        module = getattr(nn, f"Conv{axes}d")(
            4, 4 * data.draw(sizes(1, 2)), kernel, stride, padding, dilation, groups
        )
    else:
        padding = tuple(min(one, size // 2) for one, size in zip(padding, kernel, strict=True))
        options = {"dilation": dilation} if kind == "max" else {"count_include_pad": with_padding}
        module = getattr(nn, f"{'Max' if kind == 'max' else 'Avg'}Pool{axes}d")(
            kernel, stride, padding, ceil_mode=ceil, **options
        )
    try:
        assume(module(torch.zeros(1, *shape)).isfinite().all())
    except RuntimeError:
        assume(False)
    assert_same_outputs(module, shape)


def branching(x):
    if x.sum() > 0:
        return x
    return -x


def hiding_a_branch(x):
    try:
        scale = 2 if x.max() > 1 else 1
    except Exception:
        scale = 1
    return scale * x


def is_large(x):
    return (x[0, 0, 0] > 1e9).long()


def zeroing_the_first(x):
    x[..., : is_large(x)] = 0
    return x


def computing_unseen(x):
    array = np.zeros(x.shape)
    torch.from_numpy(array).copy_(x)
    return x + max(array.max() - 1000, 0)


class StoresAndUses(nn.Module):
    def forward(self, x):
        self.is_large = (x[0, 0, 0] - x[0, 0, 1] == 5).item()
        return x * (1 + self.is_large)


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = torch.zeros(4)

    def forward(self, x):
        x = x + self.last
        self.last = x[0, 0].detach()
        return x


TWICE = torch.tensor([0, 0]), torch.tensor([1, 1])
REFUSED = {
    r"gelu in layer 1 \(GELU\) is not piecewise linear": nn.GELU(),
    r"layer_norm in layer 1 \(LayerNorm\)": nn.LayerNorm(4),
    r"multi_head_attention_forward in layer 1.attention": Code(
        lambda x, attention: attention(x, x, x)[0], attention=nn.MultiheadAttention(4, 2, batch_first=True)
    ),
    r"attention.* in layer 1.self_attn": nn.TransformerEncoderLayer(4, 2, 8, batch_first=True),
    r"scaled_dot_product_attention in layer 1 \(Code\), line \d+ of test_tracing.py": Code(
        lambda x: F.scaled_dot_product_attention(x, x, x)
    ),
    r"layer 1 \(Code\), line \d+ .*\(__bool__\).*branch on the data": Code(branching),
    r"\(__bool__\).*fixed flow of control": Code(hiding_a_branch),
    r"mul in .* depends on the input": Code(lambda x: x * x),
    r"matmul in .* depends on the input": Code(lambda x: x @ x.mT),
    r"gt in .* not piecewise linear": Code(lambda x: torch.where(x > 0, x, 0)),
    r"sigmoid in layer 1.0 \(Sigmoid\) .* only come last": nn.Sequential(nn.Sigmoid(), nn.ReLU()),
    r"mean in .* mixes the samples": Code(lambda x: x - x.mean(0)),
    r"max in .* mixes the samples": Code(lambda x: x - x.max()),
    r"softmax in .* mixes the samples": nn.Softmax(0),
    r"max in .*int64": Code(lambda x: x.max(1).indices),
    r"long in ": Code(lambda x: x.long().float()),
    r"div in .* rounds": Code(lambda x: x.div(2, rounding_mode="floor")),
    r"dropout in .* training": Code(F.dropout),
    r"interpolate in .*nearest": nn.Upsample(scale_factor=2, mode="linear"),
    r"conv_transpose1d in layer 1": nn.ConvTranspose1d(3, 2, 2),
    r"other weights in each call": Code(lambda x: x + 1e-6 * torch.randn(4)),
    r"\(__getitem__\).*branch": Code(lambda x: x[..., is_large(x) :]),
    r"\(narrow\).*branch": Code(lambda x: x.narrow(-1, is_large(x), 2)),
    r"\(__len__\).*branch": Code(lambda x: x * (1 + len(torch.where(x > 1e9)[0]))),
    r"\(item\).*branch": StoresAndUses(),
    r"gt in .*test_tracing.py": Code(zeroing_the_first),
    r"full_like in ": Code(lambda x: x + torch.full_like(x, (x[0, 0, 0] - 1e9).relu())),
    r"tensor in .* not supported": Code(lambda x: x * torch.tensor([x[0, 0, 0]])),
    r"leaky_relu in .* depends on the input": Code(lambda x: F.leaky_relu(x.abs(), x[0, 0, 0])),
    r"add in .* depends on the input": Code(lambda x: x.add(0 * x, alpha=x[0, 0, 0])),
    r"other steps or other weights": Code(computing_unseen),
    r"layer 1 \(Remembers\).* kept from an earlier call": Remembers(),
    r"bfloat16 in .* rounds values to torch.bfloat16": Code(lambda x: x.bfloat16().float()),
    r"to in .* rounds values to torch.float8_e4m3fn": Code(lambda x: x.to(torch.float8_e4m3fn).float()),
    r"as_tensor in .* rounds": Code(lambda x: torch.as_tensor(dtype=torch.half, data=x).float()),
    r"sum in .* rounds": Code(lambda x: x.sum(1, dtype=torch.half)),
    r"softmax in .* rounds": Code(lambda x: x.softmax(-1, dtype=torch.half)),
    r"copy in .* rounds": Code(lambda x: torch.zeros(x.shape, dtype=torch.half).copy_(x).float()),
    r"linear in .* rounds": Code(torch.autocast("cpu")(lambda x, layer: layer(x)), layer=nn.Linear(4, 2)),
    r"index_put in .*accumulate": Code(lambda x: x.mT.index_put(TWICE, torch.tensor(0.25), accumulate=True)),
    r"index_put in .* computes": Code(lambda x: x.clone().index_put_(TWICE, x[:, 0], True)),
    r"clamp in .* no finite value": Code(lambda x: x.clamp(min=torch.nan)),
    r"softmax got .* one class": Code(lambda x: x[:, 0, :1].softmax(1)),
    r"returns a tuple": Code(lambda x: (x, x)),
    r"do not come from its input": Code(torch.ones_like),
    r"holds NaN or infinity": Code(lambda x: x / 0),
}


@pytest.mark.parametrize(("message", "module"), REFUSED.items(), ids=range(len(REFUSED)))
def test_what_is_refused_is_named(message, module):
    state = torch.get_rng_state()
    with pytest.raises(ValueError, match=message):
        fs.regions.line(nn.Sequential(nn.PReLU(), module).eval(), torch.zeros(3, 4), torch.ones(3, 4))
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_network_may_cast_to_the_precision_of_its_weights(dtype):
    network = Code(lambda x, layer: layer(x.to(dtype)).relu().float(), layer=nn.Linear(2, 3).to(dtype))
    assert [one.kind for one in describe(network).layers] == ["affine", "relu"]


class KeepsNotes(nn.Module):
    def __init__(self):
        super().__init__()
        self.total, self.scratch, self.seen = torch.zeros(()), torch.zeros(8, 4, dtype=torch.float64), []

    def forward(self, x):
        self.total += x.sum()
        self.seen.append(x)
        self.largest = x.max().item()
        if self.largest == torch.inf:
            raise ValueError("overflow")
        self.scratch.zero_()
        self.scratch[: len(x)] = x.relu()
        return self.scratch[: len(x)] * 2


def test_notes_that_a_network_keeps_are_left_as_they_were():
    network = KeepsNotes()
    describe(network, (4,))
    assert (network.total, network.seen, network.scratch.any()) == (0, [], False)
    assert_same_outputs(network, (4,))


def writing_before_dropout(x):
    dropped = F.dropout(F.dropout(x, training=False), training=False)
    x.relu_()
    return dropped


@pytest.mark.parametrize(
    "function",
    [
        writing_before_dropout,
        lambda x: F.dropout(x, training=False).relu_() + x,
        lambda x: F.max_pool2d(F.pad(x, (0, 1, 0, 1), value=-torch.inf), 2, 1),
        lambda x: x.masked_fill(torch.eye(4, dtype=torch.bool), torch.inf).amin(-1),
        lambda x: F.unfold(x, 2, padding=1),
        lambda x: x.tril() - x.triu(1),
        lambda x: torch.cat([x, x.new(*x.shape).fill_(2)], 1),
    ],
)
def test_shared_memory_and_constants(function):
    assert_same_outputs(Code(function), (2, 4, 4))


def test_a_network_without_parameters_may_be_written_for_float32():
    network = Code(lambda x: F.conv1d(x, weight=torch.ones(1, 1, 2)).relu())
    assert fs.regions.line(network, [[-1.0, 0.0, -3.0]], [[1.0, 0.0, 1.0]]).count == 3


def test_input_shape_keeps_its_one_channel():
    assert_same_outputs(Code(lambda x: x.amax(1)), (1, 5))
    with pytest.warns(UserWarning, match="final softmax"):
        assert describe(Code(lambda x: x.softmax(1)), (1, 5)).layers[-1].classes == 5


def test_points_must_agree_on_where_the_channels_are():
    network, (a, b, c) = nn.Conv2d(3, 1, 2), torch.rand(3, 3, 4, 4)
    with pytest.raises(ValueError, match=r"end has shape \[4, 4, 3\]"):
        fs.regions.line(network, a, b.permute(1, 2, 0))
    with pytest.raises(ValueError, match=r"v has shape \[4, 4, 3\]"):
        fs.regions.plane(network, a, b, c.permute(1, 2, 0), [[0, 1], [0, 1]])
    assert fs.regions.plane(network, a, b[None], c.flatten(), [[0, 1], [0, 1]]).count == 1


def cap_in_place(x):
    x.clamp_(max=1e20)


def steer_by_text(x):
    text = f"{x.max():.0e}"
    return x.relu() if "e+2" in text else x.abs()


def test_steps_that_python_hides_are_noticed():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        scripted = torch.jit.script(cap_in_place)
    with pytest.raises(ValueError, match=r"clamp_ in the network .* TorchScript"):
        describe(Code(lambda x: scripted(x) or x.relu()), [2])
    with pytest.raises(ValueError, match=r"__format__.*other steps"):
        describe(Code(steer_by_text), [2])


def test_torchscript_is_refused_by_name():
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        scripted = torch.jit.script(nn.ReLU())
    with pytest.raises(ValueError, match=r"layer 1 .* TorchScript"):
        describe(nn.Sequential(nn.Linear(2, 2), scripted))


@pytest.mark.parametrize(
    "last", [nn.Softmax(1), nn.LogSoftmax(-1), nn.Sigmoid(), Code(lambda x: x.sigmoid_().clone())]
)
def test_a_final_softmax_is_left_out_with_a_note(last, tmp_path):
    body = nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 3)).double()
    network, plane = nn.Sequential(body, last), ([0, 0], [1, 0], [0, 1], [[-9, 9]] * 2)
    with pytest.warns(UserWarning, match="left out of the geometry") as notes:
        found = fs.regions.plane(network, *plane)
    assert [note.filename for note in notes] == [__file__]
    expected = fs.regions.plane(body, *plane)
    np.testing.assert_equal(found.affine_map(0), expected.affine_map(0))
    np.testing.assert_equal(found.decisions.class_areas, expected.decisions.class_areas)
    fs.save(network, tmp_path / "a.json")
    x = torch.randn(4, 2, dtype=torch.float64)
    torch.testing.assert_close(fs.load(tmp_path / "a.json")(x), network(x))


def convolutional(head):
    return nn.Sequential(nn.Conv2d(1, 2, 3), nn.ReLU(), *head, nn.Flatten(), nn.LazyLinear(2))


@pytest.mark.parametrize("shape", [(1, 6, 6), (6, 6), (1, 1, 6, 6), (36,)])
def test_a_point_may_come_in_any_shape_that_leaves_no_doubt(shape):
    network, (start, end) = convolutional([]), torch.randn(2, 1, 6, 6)
    network(start[None])
    expected = fs.regions.line(describe(network, (1, 6, 6)), start, end).breakpoints
    assert len(expected) > 5
    found = fs.regions.line(network, start.reshape(shape).tolist(), end.reshape(shape).numpy())
    np.testing.assert_equal(found.breakpoints, expected)


def test_a_shape_is_never_guessed(tmp_path):
    network = convolutional([nn.AdaptiveAvgPool2d(1)])
    network(torch.zeros(1, 1, 6, 6))
    with pytest.raises(ValueError, match=r"shapes \[1, 6, 6\] and \[1, 4, 9\]"):
        fs.regions.line(network, torch.zeros(36), torch.ones(36))
    takes_the_first_two = Code(lambda x, layer: layer(x[:, :2]), layer=nn.Linear(2, 2))
    for one in (network, takes_the_first_two):
        with pytest.raises(ValueError, match="pass input_shape"):
            fs.save(one, tmp_path / "a.json")
    assert describe(takes_the_first_two, [5]).inputs == 5
    assert describe(Code(lambda x, layer: layer(x.view(-1, 6)), layer=nn.Linear(6, 2))).inputs == 6
    for shape, message in [((2, 2), "takes 3 inputs"), ((0,), "whole numbers"), ("3", "whole numbers")]:
        with pytest.raises(ValueError, match=message):
            fs.save(nn.Linear(3, 2), tmp_path / "a.json", shape)


def test_causal_sets_of_images():
    network = nn.Sequential(nn.Conv2d(2, 1, 3), nn.Flatten(), fs.SpikeLayer(4, 3)).double()
    x = torch.randn(6, *IMAGE, dtype=torch.float64)
    (expected,) = fs.causal_sets(network[2], network[:2](x))
    assert torch.equal(fs.causal_sets(network, x)[0], expected)
    assert torch.equal(fs.causal_sets(network, x[0])[0], expected[0])
    assert torch.equal(fs.causal_sets(network, x.unflatten(0, (2, 3)))[0], expected.unflatten(0, (2, 3)))
    assert fs.causal_sets(network, x[:0])[0].shape == (0, 3, 4)


def test_the_smallest_output_can_win(tmp_path):
    network, plane = (
        nn.Sequential(nn.Linear(2, 6), nn.ReLU(), nn.Linear(6, 3)),
        ([0, 0], [1, 0], [0, 1], [[-9, 9]] * 2),
    )
    expected = fs.regions.plane(Code(lambda x, inner: -inner(x), inner=network), *plane).decisions.class_areas
    assert not np.allclose(fs.regions.plane(network, *plane).decisions.class_areas, expected)
    found = [fs.regions.plane(network, *plane, decision="smallest", exact=exact) for exact in (False, True)]
    set_legend(network, Legend(decision="smallest"))
    fs.save(network, tmp_path / "a.json")
    for one in (*found, fs.regions.plane(fs.load(tmp_path / "a.json"), *plane)):
        np.testing.assert_allclose(one.decisions.class_areas, expected)
    with pytest.raises(ValueError, match="decision must be one of"):
        fs.regions.plane(network, *plane, decision="least")


def test_a_compiled_network_is_read_as_it_was_written():
    network = nn.Sequential(nn.Conv2d(2, 2, 2), nn.ReLU()).double()
    compiled = torch.compile(network, backend=lambda *_: pytest.fail("it was compiled"))
    assert np.array_equal(describe(compiled, IMAGE).layers[0].weight, network[0].weight.detach())


def test_an_exported_network():
    network = nn.Sequential(
        MODULES["conv and norm"](), nn.ReLU6(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(3, 2)
    ).eval()
    exported = torch.export.export(
        network, (torch.zeros(2, *IMAGE),), dynamic_shapes=[{0: torch.export.Dim("rows")}]
    ).module()
    assert [one.kind for one in describe(exported, IMAGE).layers] == [
        "convolution",
        "clamp",
        "maximum",
        "affine",
    ]
