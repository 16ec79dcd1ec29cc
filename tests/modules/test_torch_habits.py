"""What works on a `Linear` works on a spiking layer, or fails with an error that names `assign`."""

import copy
import io
import pickle
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn
from torch.nn.utils import parametrizations, parametrize, prune

from firstspike import SpikeGraph, SpikeLayer, classifier, spike_times

STORED = Path(__file__).parents[1] / "stored" / "version-0.1"
EDGES = [(0, 3), (1, 3), (2, 3), (0, 4), (3, 4), (2, 4)]
T = torch.tensor([[0, 0.5, 0.25], [1, 0, 0.5]])
KINDS = {
    "positive": lambda: SpikeLayer(3, 4, delays=True),
    "signed": lambda: SpikeLayer(3, 4, delays=True, signed=True, deadline=9.0),
    "graph": lambda: SpikeGraph(3, EDGES, delays=True),
    "signed graph": lambda: SpikeGraph(3, EDGES, delays=True, signed=True),
    "shared": lambda: SpikeLayer(3, 4, delays=True, shared=True),
    "signed shared": lambda: SpikeLayer(3, 4, delays=True, shared=True, signed=True, deadline=9.0),
}
NAMES = ["weight", "threshold", "delay"]


def step(layer, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(layer.parameters(), 0.02)
    optimizer.zero_grad()
    layer(T).square().sum().backward()
    optimizer.step()
    return layer


@pytest.fixture(params=KINDS)
def layer(request):
    return step(KINDS[request.param]())


def with_no_grad(write):
    return torch.no_grad()(write)


WRITES = {
    "constant_": lambda m, n: nn.init.constant_(getattr(m, n), 0.3),
    "ones_": lambda m, n: nn.init.ones_(getattr(m, n).data),
    "data.mul_": lambda m, n: getattr(m, n).data.mul_(2),
    "chain": lambda m, n: getattr(m, n).detach().abs_().add_(1).clamp_(max=1.2),
    "data =": lambda m, n: setattr(getattr(m, n), "data", getattr(m, n).abs() + 1),
    "data *=": lambda m, n: setattr(getattr(m, n), "data", getattr(m, n).data.__imul__(3)),
    "*=": with_no_grad(lambda m, n: setattr(m, n, getattr(m, n).__imul__(3))),
    "index": with_no_grad(lambda m, n: getattr(m, n).__setitem__((..., 1), 0.125)),
    "mask": with_no_grad(lambda m, n: getattr(m, n).__setitem__(getattr(m, n) < 0.9, 2)),
    "view": with_no_grad(lambda m, n: getattr(m, n).view(-1)[None].T.fill_(0.5)),
    "chunk": with_no_grad(lambda m, n: getattr(m, n).chunk(2, -1)[1].fill_(0.5)),
    "out": with_no_grad(lambda m, n: torch.exp(getattr(m, n).clone(), out=getattr(m, n))),
    "foreach": with_no_grad(lambda m, n: torch._foreach_add_([getattr(m, n)], 1)),
    "inplace": with_no_grad(lambda m, n: nn.functional.hardtanh(getattr(m, n), 1.5, 2, inplace=True)),
    "inference": torch.inference_mode()(lambda m, n: getattr(m, n).add_(1)),
}


@pytest.mark.parametrize("write", WRITES)
def test_a_write_does_what_it_does_to_a_plain_parameter(layer, write):
    for name in NAMES:
        plain, parameters = nn.Module(), list(layer.parameters())
        setattr(plain, name, nn.Parameter(getattr(layer, name).detach().clone()))
        for module in (plain, layer):
            WRITES[write](module, name)
        assert torch.equal(getattr(layer, name), getattr(plain, name))
        assert list(map(id, layer.parameters())) == list(map(id, parameters))
    if isinstance(layer, SpikeLayer):
        assert torch.equal(
            layer(T), spike_times(T, layer.weight, layer.threshold, layer.delay, layer.deadline)
        )


@pytest.mark.parametrize(
    "init",
    [nn.init.uniform_, nn.init.eye_, nn.init.zeros_, lambda weight: nn.init.normal_(weight, 1, 0.1)],
)
def test_an_init_draws_what_it_draws_for_a_linear(init):
    layers = SpikeLayer(3, 4), nn.Linear(3, 4)
    for one in layers:
        torch.manual_seed(1)
        init(one.weight)
    assert torch.equal(layers[0].weight, layers[1].weight)


def test_a_shared_layer_draws_one_row_and_refuses_unequal_rows():
    layer = SpikeLayer(3, 4, shared=True)
    nn.init.uniform_(layer.weight, 2, 3)
    assert layer.weight.min() >= 2
    assert len(layer.weight.unique()) == 3
    with pytest.raises(ValueError, match=r"shared.*assign"):
        layer.weight.data[0, 1] = 0


def test_a_late_write_keeps_what_was_learned_meanwhile_and_a_zero_stays():
    layer = SpikeLayer(3, 4)
    early = layer.weight.data
    expected, gains = step(layer).weight.detach().clone(), layer.weight_exponent.detach().clone()
    early[0, 1] = expected[0, 1] = gains[0, 1] = 0
    assert torch.equal(layer.weight, expected)
    assert torch.equal(layer.weight_exponent, gains)
    assert step(layer).weight[0, 1] == 0


REFUSED = {
    "negative": lambda layer: nn.init.kaiming_uniform_(layer.weight),
    "orthogonal": lambda layer: nn.init.orthogonal_(layer.weight),
    "zero threshold": lambda layer: nn.init.zeros_(layer.threshold),
    "negative delay": lambda layer: layer.delay.data.sub_(1),
    "nan": lambda layer: layer.weight.data.fill_(torch.nan),
    "shape": lambda layer: setattr(layer.weight, "data", torch.ones(2, 2)),
    "dtype": lambda layer: setattr(layer.weight, "data", layer.weight.double()),
    "with a gradient": lambda layer: layer.weight.mul_(2),
    "transpose": with_no_grad(lambda layer: layer.weight.t_()),
    "parameter": lambda layer: setattr(layer, "weight", nn.Parameter(torch.ones(4, 3))),
    "tensor": lambda layer: setattr(layer, "threshold", torch.ones(4)),
    "tie": lambda layer: setattr(layer, "weight", SpikeLayer(3, 4).weight),
    "delete": lambda layer: delattr(layer, "weight"),
    "optimiser": lambda layer: torch.optim.SGD([layer.weight]),
    "grad": lambda layer: layer.weight.grad,
    "autograd": lambda layer: torch.autograd.grad(layer(T).sum(), layer.weight, allow_unused=True),
    "backward": lambda layer: (layer(T).sum().backward(inputs=[weight := layer.weight]), weight.grad),
    "hook": lambda layer: layer.weight.register_hook(torch.neg),
    "numpy": lambda layer: layer.weight.detach().numpy().__setitem__(0, 1),
    "prune thresholds": lambda layer: prune.l1_unstructured(layer, "threshold", 1),
    "parametrize": lambda layer: parametrize.register_parametrization(layer, "weight", nn.Softplus()),
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "old weight_norm": nn.utils.weight_norm,
}


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("habit", REFUSED)
def test_what_cannot_work_names_assign_and_loses_nothing(habit):
    layer = step(SpikeLayer(3, 4, delays=True))
    before, times = copy.deepcopy(layer.state_dict()), layer(T)
    with pytest.raises((ValueError, RuntimeError), match="assign"):
        REFUSED[habit](layer)
    torch.testing.assert_close(layer.state_dict(), before, rtol=0, atol=0)
    assert torch.equal(layer(T), times)
    assert prune.l1_unstructured(layer, "weight", 5).weight.count_nonzero() == 7


def test_values_still_carry_gradients_and_copy_as_plain_tensors():
    layer = SpikeLayer(3, 4)
    weight = layer.weight
    (gradient,) = torch.autograd.grad(spike_times(T, weight, layer.threshold).sum(), weight)
    layer(T).sum().backward()
    torch.testing.assert_close(gradient * weight, layer.weight_exponent.grad)
    for copied in (weight.clone(), weight * 1, copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert type(copied) is torch.Tensor
    nn.init.zeros_(parameter := nn.Parameter(layer.weight))
    assert (type(parameter), layer.weight.min() > 0) == (nn.Parameter, True)
    assert f"{weight[0, 1]:.3f}" == f"{weight[0, 1].item():.3f}"
    assert repr(weight.detach()) == repr(weight.detach().clone())


@pytest.mark.parametrize("name", NAMES)
def test_frozen_values_stay_while_the_others_learn(layer, name):
    getattr(layer, name).requires_grad = False
    before = {one: getattr(layer, one).detach().clone() for one in NAMES}
    step(layer)
    assert [one for one in NAMES if torch.equal(getattr(layer, one), before[one])] == [name]
    assert getattr(layer, name).grad is None
    with torch.no_grad():
        assert [one for one in NAMES if not getattr(layer, one).requires_grad] == [name]
    getattr(layer, name).requires_grad_()
    assert not torch.equal(getattr(step(layer), name), before[name])


@pytest.mark.parametrize("kind", ["positive", "signed", "graph", "signed graph"])
@pytest.mark.parametrize("name", ["weight", "delay"])
def test_pruning_holds_through_training_loading_and_removal(kind, name):
    layer, other = step(KINDS[kind]()), KINDS[kind]()
    before = getattr(layer, name).detach().clone()
    prune.l1_unstructured(layer, name, 1)
    prune.global_unstructured([(layer, name)], prune.L1Unstructured, amount=1)
    mask = getattr(layer, f"{name}_mask")
    assert (mask == 0).sum() == 2
    assert torch.equal(getattr(layer, name), before * mask)
    assert torch.equal(getattr(layer, f"{name}_orig"), before)
    times = step(layer)(T)
    learned = getattr(layer, name).detach().clone()
    assert not torch.equal(learned, before * mask)
    assert torch.equal(learned, learned * mask)
    prune.identity(other, name).load_state_dict(layer.state_dict())
    assert torch.equal(other(T), times)
    other.assign(**{name: torch.ones_like(mask)})
    assert torch.equal(getattr(other, name), mask)
    prune.remove(layer, name)
    assert not hasattr(layer, f"{name}_orig")
    assert layer.state_dict().keys() == KINDS[kind]().state_dict().keys()
    assert torch.equal(getattr(layer, name), learned)
    assert torch.equal(layer(T), times)


def test_a_failed_pruning_leaves_the_layer_as_it_was():
    layer = SpikeLayer(3, 4)
    times = layer(T)
    with pytest.raises(ValueError, match="amount"):
        prune.l1_unstructured(layer, "weight", 13)
    assert torch.equal(layer(T), times)
    assert not prune.ln_structured(layer, "weight", 1, n=1, dim=1).weight.all()


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize(
    "normalize", [parametrizations.weight_norm, nn.utils.weight_norm, nn.utils.spectral_norm]
)
def test_signed_weights_are_a_plain_parameter(normalize):
    layer, weight = SpikeLayer(3, 4, signed=True, deadline=9.0), nn.Parameter(torch.rand(4, 3))
    layer.weight, before = weight, weight.detach().clone()
    step(layer, torch.optim.SGD([layer.weight], 0.01))
    torch.testing.assert_close(weight, before - 0.01 * layer.weight.grad)
    times = step(normalize(layer)).eval()(T)
    assert torch.equal(times, spike_times(T, layer.weight, layer.threshold, deadline=9.0))


def test_functional_call_takes_values_by_their_names():
    layer, values = SpikeLayer(3, 4), {"weight": torch.rand(4, 3), "threshold": torch.ones(4)}
    times = layer(T)
    assert torch.equal(torch.func.functional_call(layer, values, T), spike_times(T, **values))
    assert torch.equal(torch.func.functional_call(SpikeLayer(3, 4), layer.state_dict(), T), times)
    assert torch.equal(layer(T), times)


def test_a_subclass_may_compute_its_own_weights():
    class Doubled(SpikeLayer):
        @property
        def weight(self):
            return 2 * super().weight

    layer = Doubled(3, 4)
    assert torch.equal(layer(T), spike_times(T, 2 * layer.weight_base, layer.threshold))


@pytest.mark.parametrize("kind", KINDS)
def test_reset_parameters_draws_as_the_constructor_even_after_to_empty(kind):
    with torch.device("meta"):
        empty = KINDS[kind]()
    for layer in (step(KINDS[kind]()), empty.to_empty(device="cpu")):
        torch.manual_seed(3)
        layer.reset_parameters()
        torch.manual_seed(3)
        torch.testing.assert_close(layer.state_dict(), KINDS[kind]().state_dict(), rtol=0, atol=0)


def test_what_version_0_1_stored_still_loads():
    network = nn.Sequential(
        SpikeLayer(3, 4, delays=True),
        SpikeLayer(4, 4, signed=True, deadline=6.0),
        SpikeLayer(4, 4, signed=True, shared=True),
        SpikeLayer(4, 2, shared=True),
        SpikeGraph(2, [(0, 2), (1, 2), (2, 3), (0, 3)], [2, 3], signed=True, delays=True),
    )
    network.load_state_dict(safetensors.torch.load_file(STORED / "state.safetensors"), strict=True)
    unpickled = torch.load(STORED / "module.pt", weights_only=False)
    expected = torch.tensor([[2.0976100, 2.0593865], [2.6470132, 2.6159334]])
    for one in (network, unpickled):
        torch.testing.assert_close(one(T), expected)
    assert list(unpickled.state_dict()) == list(network.state_dict())


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("saved", "own", "message"),
    [
        ({"deadline": 2.0}, {"deadline": 3.0}, "deadline=3.0.*deadline=2.0"),
        ({"deadline": 2.0}, {}, "deadline=None.*deadline=2.0"),
        ({}, {"deadline": 0.0}, "deadline=0.0.*deadline=None"),
        ({"edges": EDGES[::-1]}, {}, "edges"),
        ({"outputs": [3]}, {}, "outputs"),
    ],
)
def test_a_state_dict_of_another_function_is_refused(saved, own, message, strict):
    source, target = (SpikeGraph(3, **{"edges": EDGES} | options) for options in (saved, own))
    times = target(T)
    with pytest.raises(RuntimeError, match=message):
        target.load_state_dict(source.state_dict(), strict=strict)
    assert torch.equal(target(T), times)


def test_a_state_dict_survives_files_casts_and_averages():
    source, target = (SpikeLayer(3, 4, deadline=0.1) for _ in range(2))
    torch.save(state := source.state_dict(), buffer := io.BytesIO())
    for copied in (
        torch.load(io.BytesIO(buffer.getvalue()), weights_only=True),
        safetensors.torch.load(safetensors.torch.save(state)),
        {name: (0.3 * tensor + 0.7 * tensor).bfloat16() for name, tensor in state.items()},
    ):
        target.load_state_dict(copied)
        torch.testing.assert_close(target.weight, source.weight, rtol=0.01, atol=0)
        with pytest.raises(RuntimeError, match="deadline"):
            SpikeLayer(3, 4).load_state_dict(copied)


def test_values_can_be_passed_to_compiled_code():
    layer = SpikeLayer(3, 4)
    torch.compiler.reset()
    compiled = torch.compile(spike_times, fullgraph=True, backend="aot_eager")
    gradients = [
        torch.autograd.grad(times.sum(), layer.weight_exponent)
        for times in (compiled(T, layer.weight, layer.threshold), layer(T))
    ]
    torch.testing.assert_close(*gradients)


def test_a_classifier_compiles_whole_and_maps_under_torch_func():
    network, x = classifier(3, [4, 4], 2, delays=True).eval(), torch.randn(5, 3)
    network.insert(3, SpikeLayer(4, 4, signed=True, deadline=9.0))
    prune.l1_unstructured(network[2], "weight", 2)

    def with_penalty(x):
        return network(x) + network[2].weight.sum() + network[3].weight.sum()

    torch.compiler.reset()
    compiled = torch.compile(with_penalty, fullgraph=True, backend="aot_eager")
    torch.testing.assert_close(compiled(x), with_penalty(x))
    nn.init.constant_(network[2].weight, 0.3)
    torch.testing.assert_close(compiled(x), with_penalty(x))
    parameters = dict(network.named_parameters())
    found = torch.func.grad(lambda values: torch.func.functional_call(network, values, x).sum())(parameters)
    torch.testing.assert_close(
        [*found.values()], [*torch.autograd.grad(network(x).sum(), parameters.values())]
    )


TRACED_WRITES = {
    "method": lambda layer: layer.threshold.mul_(2),
    "data": lambda layer: layer.threshold.data.mul_(2),
    "items": lambda layer: layer.weight.__setitem__(0, 2),
    "view": lambda layer: layer.weight.T[1].fill_(2),
    "out": lambda layer: torch.mul(layer.delay, 2, out=layer.delay),
    "function": lambda layer: torch.clamp_(layer.weight, min=1),
    "list": lambda layer: torch._foreach_mul_([layer.weight], 2),
}


@pytest.mark.parametrize("name", TRACED_WRITES)
def test_a_write_under_a_transform_takes_effect_or_is_refused(name):
    layer = KINDS["positive"]()
    expected = copy.deepcopy(layer)

    def write(x, layer=layer):
        with torch.no_grad():
            TRACED_WRITES[name](layer)
        return x.sum()

    torch.compiler.reset()
    whole = torch.compile(write, fullgraph=True, backend="eager")
    for refused in (whole, torch.vmap(write), torch.func.grad(write)):
        with pytest.raises(RuntimeError, match=r"call layer\.assign"):
            refused(T)
    torch.compiler.reset()
    torch.compile(write, backend="eager")(T)
    write(T, expected)
    assert torch.equal(layer(T), expected(T))
    torch.compiler.reset()


def test_values_stay_live_across_a_graph_break():
    layer = SpikeLayer.from_values([[1, 2]], [1])

    def write():
        weight = layer.weight.data
        torch._dynamo.graph_break()
        weight[0].mul_(2)

    torch.compiler.reset()
    torch.compile(write, backend="eager")()
    assert layer.weight.tolist() == [[2, 4]]
    torch.compiler.reset()


def test_copies_of_values_may_be_written_to_under_a_transform():
    layer = SpikeLayer(3, 4)

    def penalty(x):
        return x.sum() + (layer.weight.T**2).mul_(len(layer.weight)).sum() + layer.threshold.clone().exp_()[0]

    torch.compiler.reset()
    torch.testing.assert_close(torch.compile(penalty, fullgraph=True, backend="eager")(T), penalty(T))
    torch.testing.assert_close(torch.vmap(penalty)(T[None])[0], penalty(T))


def test_silent_times_pass_through_code_that_the_compiler_gave_up_on():
    times = SpikeLayer.from_values([[-1.0], [1]], [1, 1])([[0.0]])

    def transposed():
        for _ in range(1):
            torch._dynamo.graph_break()
        return times.T

    torch.compiler.reset()
    assert torch.compile(transposed, backend="eager")().tolist() == [[torch.inf], [1]]
