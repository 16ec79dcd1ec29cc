"""`describe` gives the module's own function, or refuses."""

import copy
import gc
import warnings
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings, strategies
from networks import descriptions
from torch import nn
from torch.nn.modules import module as every_module
from torch.nn.utils import parametrizations, parametrize, prune

import firstspike as fs
from firstspike._graph import reading
from firstspike._graph.ops import Affine
from firstspike._graph.tracing import agreement
from firstspike.network import Network, Rescale, build, describe

DTYPES = [torch.float64, torch.float32, torch.float16, torch.bfloat16]
REWEIGHTINGS = {
    "prune": lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
    "prune bias": lambda layer: prune.random_unstructured(layer, "bias", 0.5),
    "old weight_norm": nn.utils.weight_norm,
    "old spectral_norm": nn.utils.spectral_norm,
    "weight_norm": parametrizations.weight_norm,
    "spectral_norm": parametrizations.spectral_norm,
    "orthogonal": parametrizations.orthogonal,
}


def chain(kind=nn.Sequential):
    return kind(nn.Linear(3, 4), nn.ReLU(), nn.Sequential(fs.SpikeLayer(4, 4)), nn.Linear(4, 2)).double()


def assert_same_function(description, network):
    x = torch.randn(9, description.inputs, dtype=torch.float64)
    torch.testing.assert_close(build(description)(x), network(x.clone()), rtol=1e-12, atol=1e-12)


def reweighted(name):
    network = chain()
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        REWEIGHTINGS[name](network[0])
    return network


@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize("name", REWEIGHTINGS)
def test_the_weights_are_those_of_the_next_call(name, training):
    network = reweighted(name).train(training)
    network.load_state_dict(reweighted(name).state_dict())
    for _ in range(2):
        state, attributes = copy.deepcopy(network.state_dict()), dict(vars(network[0]))
        description = describe(network)
        assert all(torch.equal(value, state[key]) for key, value in network.state_dict().items())
        assert vars(network[0]).keys() == attributes.keys()
        assert all(value is attributes[key] for key, value in vars(network[0]).items())
        assert_same_function(description, network)
        network(torch.randn(5, 3, dtype=torch.float64)).square().sum().backward()
        torch.optim.SGD(network.parameters(), 0.1).step()


@pytest.mark.parametrize("signed", [False, True])
def test_a_pruned_spiking_layer(signed, tmp_path):
    def pruned():
        layer = fs.SpikeLayer(4, 5, signed=signed, delays=True, deadline=3).double()
        return prune.l1_unstructured(prune.random_unstructured(layer, "delay", 0.5), "weight", 0.5)

    layer = pruned()
    layer.load_state_dict(pruned().state_dict())
    layer(torch.randn(5, 4, dtype=torch.float64)).sum().backward()
    torch.optim.SGD(layer.parameters(), 0.01).step()
    description = describe(layer)
    fs.save(layer, tmp_path / "a.json")
    assert np.array_equal(description.layers[0].weight != 0, layer.weight_mask != 0)
    assert_same_function(description, layer)
    assert_same_function(describe(fs.load(tmp_path / "a.json")), layer)


@torch.inference_mode()
def test_a_network_that_was_made_in_inference_mode():
    network = reweighted("old spectral_norm")
    assert_same_function(describe(network), network)


def edit_data(x):
    x.data.clamp_(-0.5, 0.5)


def edit_in_place(x):
    x.mul_(2)


def edit_a_view(x):
    x[:, 1] = 0


CHANGES = {
    "clamp": lambda x: x.clamp(-0.5, 0.5),
    "slight": lambda x: x * (1 + 1e-9),
    "in place": edit_in_place,
    "data": edit_data,
    "view": edit_a_view,
}
PLACES = ["", "0", "1", "2", "2.0", "3"]


def hooked(network, place, change):
    module = network.get_submodule(place)
    with module.register_forward_hook(lambda _, args, out: change(out)):
        yield
    with module.register_forward_pre_hook(lambda _, args: change(args[0])):
        yield


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("place", PLACES)
def test_a_hook_that_changes_values_is_part_of_the_function(place, change):
    network = chain()
    for _ in hooked(network, place, change):
        assert len(reading.read(network).steps.layers) == 5
        assert_same_function(describe(network), network)


def is_large(x):
    return x.abs().max().item() > 1e6


def halve_large(x):
    if is_large(x):
        x.div_(2)


def halve_by_a_flag(x, flags=[]):  # noqa: B006
    flags.append(x.abs().max().item())
    return x / 2 if flags[-1] > 100 else x * 1


BRANCHES = {
    "condition": lambda x: x / 2 if x.abs().max() > 1e6 else None,
    "called condition": lambda x: x / 2 if is_large(x) else None,
    "called edit": halve_large,
    "number": lambda x: x / float(x.abs().max()),
    "numpy": lambda x: torch.from_numpy(x.detach().numpy().clip(-1e6, 1e6)),
    "count": lambda x: x * len(x[x > 1e6]),
}


@pytest.mark.parametrize("change", BRANCHES.values(), ids=BRANCHES)
@pytest.mark.parametrize("place", PLACES)
def test_a_hook_that_branches_on_the_data_is_named(place, change):
    network, where = chain(), f"layer {place} " if place else "the network "
    for _ in hooked(network, place, change):
        with pytest.raises(ValueError, match=rf"^{where}.*line \d+ of test_hooks.py.*branch on the data"):
            describe(network)


def test_a_branch_on_what_was_only_collected_is_noticed():
    network = chain()
    network[0].register_forward_hook(lambda _, args, out: halve_by_a_flag(out))
    with pytest.raises(ValueError, match=r"layer 0 .*other steps"):
        describe(network)


@pytest.mark.parametrize("change", [lambda x: x.flip(0), lambda x: x / len(x), lambda x: x - x[:1]])
@pytest.mark.parametrize("depth", [0, 20])
def test_samples_must_be_kept_apart(change, depth):
    network = nn.Sequential(
        nn.Linear(8, 64), *(one for _ in range(depth) for one in (nn.PReLU(), nn.Linear(64, 64)))
    )
    for layer in network[::2]:
        nn.init.kaiming_normal_(layer.weight)
    network[0].register_forward_hook(lambda _, args, out: change(out))
    with pytest.raises(ValueError, match="mixes the samples"):
        describe(network)


def test_an_observer_may_have_conditions():
    def watch(module, args, out):
        if out.isnan().any():
            raise ValueError("NaN")
        if len(out) > 1:
            seen[module] = out.detach().mean()
        return out

    network, seen = chain(), {}
    network[1].register_forward_hook(watch)
    assert_same_function(describe(network), network)


def test_global_hooks():
    network = chain()

    def clamp(module, args, out):
        return out.clamp(max=50) if module is network[1] else None

    with every_module.register_module_forward_hook(clamp):
        description = describe(network)
    assert [layer.kind for layer in description.layers] == ["affine", "relu", "clamp", "spike", "affine"]
    with every_module.register_module_forward_pre_hook(lambda module, args: args):
        assert_same_function(describe(network), network)


def insist(condition):
    assert condition


OBSERVERS = {
    "returns": lambda module, args, out: out,
    "detaches": lambda module, args, out: out.detach(),
    "stores": lambda module, args, out: setattr(module, "seen", out),
    "draws": lambda module, args, out: insist(torch.rand(1) < 2),
    "numpy": lambda module, args, out: insist(out.numpy().size),
    "collects": lambda module, args, out: [].append(out.max().item()) if out.ndim > 1 else None,
    "gradient": lambda module, args, out: out.retain_grad(),
    "guards": lambda module, args, out: insist(out.abs().max() < 100),
}


@pytest.mark.parametrize("observer", OBSERVERS.values(), ids=OBSERVERS)
@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
def test_observers_change_nothing(observer, mode):
    network = chain(Network)
    network[1].inplace = True
    handles = [module.register_forward_hook(observer) for module in network.modules()]
    state = torch.get_rng_state()
    with mode():
        description = describe(network)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(vars(module).keys() & {"seen", "forward"} for module in network.modules())
    for handle in handles:
        handle.remove()
    assert_same_function(description, network)


class Logs(nn.Sequential):
    def __call__(self, x):
        self.last = x
        return super().__call__(x)

    def __iter__(self):
        yield from super().__iter__()


class Clamps(nn.Sequential):
    def __call__(self, x):
        return super().__call__(x.clamp(-0.5, 0.5))


class Shifts(nn.ReLU):
    def _call_impl(self, x):
        return super()._call_impl(x) + 1e-3


class Backwards(nn.Sequential):
    def __iter__(self):
        return reversed(self._modules.values())


class StopsEarly(nn.Sequential):
    def __iter__(self):
        return iter([self[0]])


def test_a_class_of_ones_own():
    network = chain(Logs)
    assert_same_function(describe(network), network)
    borrower, noisy, failing = nn.Linear(2, 2), nn.Linear(2, 2), nn.Linear(2, 2)
    borrower.forward = nn.Linear(2, 2).double().forward
    parametrize.register_parametrization(noisy, "weight", nn.Dropout())
    failing.register_forward_hook(lambda *_: 1 / 0)
    for module in [
        Clamps(nn.ReLU()),
        Shifts(),
        Backwards(nn.ReLU(), nn.Linear(2, 2)),
        StopsEarly(nn.Linear(2, 2), nn.ReLU()),
        borrower.double(),
    ]:
        network = nn.Sequential(nn.Linear(2, 2), module).double()
        assert_same_function(describe(network), network)
    for module, message in [
        (noisy, "layer 1.* training mode"),
        (failing, "layer 1 .* ZeroDivisionError"),
        (nn.LazyLinear(2), "layer 1 .* no weights yet"),
    ]:
        with pytest.raises(ValueError, match=message):
            describe(nn.Sequential(nn.Linear(2, 2), module))


def test_flatten_may_need_more_dimensions():
    for layers in [
        (nn.Flatten(-2), nn.Linear(2, 2)),
        (nn.Flatten(2), nn.Linear(2, 2), nn.ReLU()),
        (nn.Linear(2, 1), nn.Flatten(0)),
    ]:
        assert describe(nn.Sequential(*layers)).inputs == 2


def test_every_function_passes_the_gate(tmp_path):
    network, x = chain(), torch.zeros(3)
    network[0].register_forward_hook(lambda module, args, out: out.tanh())
    for call in [
        lambda: fs.save(network, tmp_path / "a.json"),
        lambda: fs.causal_sets(network, x),
        lambda: fs.regions.line(network, x, x + 1),
        lambda: fs.regions.space(network),
        lambda: fs.jitter_radius(network, x),
        lambda: fs.from_relu(network[:2], [0, 1]),
        lambda: fs.to_nir(network),
    ]:
        with pytest.raises(ValueError, match="tanh in layer 0"):
            call()


@pytest.mark.parametrize("dtype", DTYPES[:3])
def test_the_outputs_are_compared_whatever_the_cause(dtype, monkeypatch):
    network = chain().to(dtype)
    # A fault in the reader itself.
    lower = Affine.lower
    monkeypatch.setattr(
        Affine, "lower", lambda self, *args: lower(replace(self, bias=self.bias + 0.5), *args)
    )
    with pytest.raises(ValueError, match="where its layers give"):
        describe(network)


@settings(max_examples=60)
@given(
    descriptions(width=(2, 6), depth=(1, 8)),
    strategies.sampled_from(DTYPES),
)
def test_rounding_alone_is_never_a_disagreement(description, dtype):
    with pytest.MonkeyPatch.context() as patch:
        # With no quick way to agree, the bounds on rounding must explain every difference.
        patch.setattr(agreement, "_outputs", lambda *_: None)
        assert describe(build(description, dtype)).inputs == description.inputs


@pytest.mark.parametrize("dtype", DTYPES)
def test_honest_networks_that_round_badly(dtype):
    far = torch.full((4,), 1e4)
    relu = nn.Sequential(nn.Linear(4, 8), *[one for _ in range(20) for one in (nn.ReLU(), nn.Linear(8, 8))])
    for network in [
        nn.Sequential(Rescale(far / 1e4, far), Rescale(far / 1e4, -far), fs.SpikeLayer(4, 2)),
        nn.Sequential(*(fs.SpikeLayer(6, 6, signed=True, delays=True) for _ in range(40))),
        fs.classifier(4, [8] * 30, 3, signed=True, calibration=torch.randn(50, 4)).eval(),
        fs.from_relu(relu, [0, 1]),
    ]:
        plain = describe(network.to(dtype))
        with torch.autocast("cpu"), torch.inference_mode():
            assert np.array_equal(describe(network).layers[-1].weight, plain.layers[-1].weight)


def test_nothing_is_compiled_and_threads_may_share_a_network():
    network = reweighted("prune")
    network._compiled_call_impl = compiled = lambda x: pytest.fail("it was compiled")
    with ThreadPoolExecutor(4) as pool:
        descriptions = list(pool.map(describe, [network] * 8))
    assert vars(network).pop("_compiled_call_impl") is compiled
    assert_same_function(descriptions[-1], network)


def test_a_module_cannot_avoid_the_comparison_by_raising():
    class Choosy(nn.Sequential):
        def __call__(self, x):
            if len(x) != 8:
                raise IndexError("another batch size")
            return super().__call__(x)

    with pytest.raises(ValueError, match=r"raised IndexError.*another batch size"):
        describe(Choosy(nn.Linear(3, 2)))


def test_layers_that_cannot_run_together_are_still_read():
    silent = nn.Sequential(fs.SpikeLayer.from_values([[-1.0, -1]], [1]), nn.Linear(1, 2).double())
    boxed = nn.Sequential(nn.Linear(2, 3), fs.from_relu(chain()[:2].float(), [50, 51]))
    widening = nn.Sequential(fs.SpikeLayer(2, 3), nn.Linear(3, 2).double())
    networks = silent, boxed, widening, nn.Sequential(fs.SpikeLayer(2, 3).double(), nn.Linear(3, 2))
    assert [reading.read(one).description.inputs for one in networks] == [2] * 4


EDITS = {
    "weight": lambda network: network[0].weight.data[0, 0].add_(1),
    "through numpy": lambda network: network[0].bias.detach().numpy().fill(1),
    "threshold": lambda network: network[2].threshold.mul_(2),
    "deadline": lambda network: setattr(network[2], "deadline", 0.5),
    "slope": lambda network: setattr(network[1], "negative_slope", 0.5),
    "statistics": lambda network: network[3].running_var.mul_(2),
    "outputs": lambda network: network[4].outputs.fill(0),
    "layer": lambda network: network.__setitem__(1, nn.ReLU()),
    "appended": lambda network: network.append(nn.Hardtanh(-9, -8)),
    "hook": lambda network: network.register_forward_hook(lambda _, args, out: -out),
    "dtype": lambda network: network.half().double(),
}


@pytest.mark.parametrize("edit", EDITS.values(), ids=EDITS)
def test_a_network_is_read_again_once_anything_in_it_has_changed(edit):
    graph = fs.SpikeGraph(4, [(0, 4), (1, 4), (2, 4), (3, 4)])
    layers = nn.Linear(3, 4), nn.LeakyReLU(), fs.SpikeLayer(4, 4), nn.BatchNorm1d(4), graph
    network = nn.Sequential(*layers).double().eval()
    before = reading.describe_at(network, (3,))
    assert reading.describe_at(network, (3,)) is before
    with torch.no_grad():
        edit(network)
    assert_same_function(reading.describe_at(network, (3,)), network)
    with pytest.raises(ValueError, match="training mode"):
        reading.describe_at(network.train(), (3,))


def test_a_network_that_was_read_can_be_freed():
    network = chain()
    reading.describe_at(network, (3,))
    alive, network = weakref.ref(network), None
    gc.collect()
    assert alive() is None
