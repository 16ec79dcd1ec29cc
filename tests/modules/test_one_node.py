import math

import pytest
import torch
from torch.utils.checkpoint import checkpoint

from firstspike import SpikeLayer, spike_times

KINDS = [{"signed": True}, {}, {"shared": True}, {"signed": True, "deadline": 0.9}, {"tau_mem": 2.0}]


def trained(**options):
    torch.manual_seed(0)
    layer = SpikeLayer(7, 5, **options)
    for parameter in layer.parameters():
        parameter.data += 0.2 * torch.randn_like(parameter)
    return layer


def general(layer, t):
    return spike_times(t, *layer._values(), layer.deadline, tau_mem=layer.tau_mem)


def with_gradients(function, layer, t, **options):
    times = function(layer, t).as_subclass(torch.Tensor)
    grad = torch.linspace(-1, 2, times.numel()).view_as(times)
    leaves = [one for one in (t, *layer.parameters()) if one.requires_grad]
    return times, *torch.autograd.grad(times, leaves, grad, **options)


def assert_same(found, expected):
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_the_usual_pass_is_one_node():
    times = trained(signed=True, deadline=3.0)(torch.rand(2, 7, requires_grad=True))
    assert {node.name() for node, _ in times.grad_fn.next_functions if node} == {
        "torch::autograd::AccumulateGrad"
    }


@pytest.mark.parametrize("options", KINDS)
@pytest.mark.parametrize("shape", [(7,), (0, 7), (33, 7), (2, 3, 7)])
def test_it_gives_the_bits_of_the_general_path(options, shape):
    layer, t = trained(**options), torch.rand(shape[::-1]).permute(*range(len(shape))[::-1])
    t = t.where(t < 0.9, math.inf).requires_grad_()
    for frozen in (None, t, *layer.parameters()):
        if frozen is not None:
            frozen.requires_grad_(False)
        assert_same(with_gradients(SpikeLayer.__call__, layer, t), with_gradients(general, layer, t))
        if frozen is not None:
            frozen.requires_grad_()


def test_a_gain_at_its_limit_gets_no_gradient():
    layer, t = trained(), torch.rand(3, 7)
    layer.threshold_log_gain.data[1] = 25
    layer(t).sum().backward()
    assert (layer.threshold_log_gain.grad == 0).tolist() == [False, True, False, False, False]


@pytest.mark.parametrize("options", KINDS)
def test_second_derivatives_are_those_of_the_general_path(options):
    layer, t = trained(**options), torch.rand(4, 7, requires_grad=True)

    def second(function):
        _, *first = with_gradients(function, layer, t, create_graph=True)
        return torch.autograd.grad(sum(one.square().sum() for one in first), [t, *layer.parameters()])

    torch.testing.assert_close(second(SpikeLayer.__call__), second(general))


def test_batched_gradients_and_checkpoints():
    layer, t, grads = trained(deadline=3.0), torch.rand(4, 7, requires_grad=True), torch.randn(3, 4, 5)
    leaves = [t, *layer.parameters()]
    singly = [torch.autograd.grad(layer(t), leaves, grad) for grad in grads]
    batched = torch.autograd.grad(layer(t), leaves, grads, is_grads_batched=True)
    torch.testing.assert_close(batched, tuple(map(torch.stack, zip(*singly, strict=True))))
    assert_same(torch.autograd.grad(checkpoint(layer, t, use_reentrant=False), leaves, grads[0]), singly[0])


@pytest.mark.parametrize("name", ["weight", "threshold_log_gain", "threshold_base"])
def test_a_write_behind_the_back_of_torch_acts_at_once(name):
    layer, t = trained(signed=True, deadline=9.0), torch.rand(1, 7)
    values = getattr(layer, name).detach().numpy()
    with torch.no_grad():
        before = layer(t)
        values += 0.25
        assert not torch.equal(layer(t), before)
        assert_same(layer(t), general(layer, t))
        values[-1] = math.nan
        with pytest.raises(ValueError, match=f"^{name.partition('_')[0]} "):
            layer(t)


@pytest.mark.parametrize("shape", [(1, 1), (3, 5), (10, 37), (70, 16), (131, 50)])
@pytest.mark.parametrize(("samples", "threads"), [(0, 1), (1, 1), (700, 2)])
def test_a_bad_weight_is_found_wherever_it_lies(shape, samples, threads):
    torch.set_num_threads(threads)
    layer, t = SpikeLayer(*shape[::-1], signed=True), torch.rand(samples, shape[1])
    weights = layer.weight.detach().view(-1)
    for place, value in zip((0, len(weights) // 2, -1), (math.inf, math.nan, -math.inf), strict=True):
        weights[place] = value
        with pytest.raises(ValueError, match=r"^weight holds"):
            layer(t)
        weights[place] = 1


def test_a_step_between_the_two_passes_is_refused():
    layer = trained(signed=True, deadline=9.0)
    for parameter in layer.parameters():
        times = layer(torch.rand(2, 7))
        parameter.detach().add_(0.1)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            times.sum().backward()


@pytest.mark.parametrize("name", ["weight", "threshold_base"])
def test_values_of_another_shape_reach_no_kernel(name):
    layer = trained(signed=True)
    getattr(layer, name).data = getattr(layer, name).data[:4]
    with pytest.raises((ValueError, RuntimeError), match=r"shape|size"):
        layer(torch.rand(2, 7))
