"""The contract of a response: ours keep it, only their packages know them, and a third needs nothing more."""

import math
import re
from pathlib import Path

import pytest
import torch
from sources import SOURCES
from torch import nn
from torch.nn.functional import pad

import firstspike as fs
from firstspike import lab
from firstspike.neuron import _responses
from firstspike.neuron._ramp.response import Ramp
from firstspike.neuron._response import FirstCrossing, Response, SortedArrivals
from firstspike.neuron._responses import response_of
from firstspike.report.potential import potential_figure


class Pulse(Response):
    """An arrival switches on a current for `tau_syn`, so `K(s) = min(s, tau_syn)`."""

    title = "a pulse of current"
    rise_time = math.inf

    @classmethod
    def takes(cls, tau_mem, tau_syn):
        return tau_syn < tau_mem == math.inf

    @property
    def peak(self):
        return self.tau_syn

    def kernel(self, s):
        return s.clamp(max=self.tau_syn), (s < self.tau_syn).to(s.dtype)

    def roundings(self, inputs):
        return 4 * inputs

    def crossing(self, arrivals, threshold):
        # A pulse is a ramp, and the opposite ramp from its end.
        starts, _, weight, end = arrivals
        time, order = torch.cat([starts, starts + self.tau_syn], -1).clamp(max=end).sort()
        weight = torch.cat([weight, -weight], -1).gather(-1, order)
        ramps = SortedArrivals(time, pad(time[..., 1:], (0, 1), value=end), weight, end)
        fires, event, lag, slope = Ramp().crossing(ramps, threshold)
        last = starts.where(starts <= event[..., None], -math.inf).amax(-1)
        return FirstCrossing(fires, last, event - last + lag, slope)


@pytest.fixture
def pulse(monkeypatch):
    monkeypatch.setattr(_responses, "RESPONSES", [Pulse, *_responses.RESPONSES])
    torch.manual_seed(0)


OURS = [response_of(), response_of(2), response_of(None, 2), response_of(2, 2), response_of(0.5, 3)]


@pytest.mark.parametrize("response", [*OURS, Pulse(tau_syn=1.505)], ids=repr)
def test_a_response_keeps_what_it_states(response):
    s = torch.linspace(0, 20, 2001, dtype=torch.float64, requires_grad=True)
    value, rate = response.kernel(s)
    torch.testing.assert_close(torch.autograd.grad(value.sum(), s)[0], rate)
    s, value = s.detach(), value.detach()
    assert value[0] == 0 <= value.min()
    assert (value[s <= response.rise_time].diff() > -1e-12).all()
    assert (value[s >= response.rise_time].diff() < 1e-12).all()
    assert not response.saturates or float(value.max()) == pytest.approx(response.peak, rel=1e-4)
    assert response.is_linear == torch.equal(value, s)
    if tau := response.exponential_tau:
        torch.testing.assert_close(value, -tau * (-s / tau).expm1())

    generator = torch.Generator().manual_seed(0)
    time = 3 * torch.rand(9, generator=generator, dtype=torch.float64).sort().values
    weight = torch.randn(40, 9, generator=generator, dtype=torch.float64) + 0.3
    torch.testing.assert_close(
        response.potentials(time, weight[0]), Response.potentials(response, time, weight[0])
    )
    arrivals = SortedArrivals(time.expand(40, -1), pad(time[1:], (0, 1), value=6).expand(40, -1), weight, 6)
    fires, last, lag, slope = response.crossing(arrivals, torch.full((40,), 0.7, dtype=torch.float64))
    assert 10 < fires.sum() < 40
    moments = torch.linspace(0, 6, 600, dtype=torch.float64)
    potential = weight @ response.kernel((moments - time[:, None]).clamp(min=0))[0]
    spike = (last + lag).where(fires, math.inf)
    assert (potential[moments < spike[:, None]] < 0.7).all()
    value, rate = response.kernel((spike[fires, None] - time).clamp(min=0))
    causal = weight[fires] * (time <= last[fires, None])
    assert (causal * value).sum(1).tolist() == pytest.approx([0.7] * int(fires.sum()))
    torch.testing.assert_close((causal * rate).sum(1), slope[fires])


def test_only_its_package_and_the_list_name_a_response():
    names = re.compile(r"neuron\._(ramp|leaky)\b")
    naming = {path for path, text in SOURCES.items() if names.search(text)}
    assert {path for path in naming if path.parts[1] not in ("_ramp", "_leaky")} == {
        Path("neuron/_responses.py")
    }


@pytest.mark.usefixtures("pulse")
class TestAThirdResponse:
    def test_its_layer_fires_by_its_kernel(self):
        layer = fs.SpikeLayer.from_values([[1, 1], [1, 0]], [1.5, 1.5], tau_syn=1)
        assert layer(torch.tensor([0.0, 5.0])).tolist() == [5.5, math.inf]

    def test_its_gradients_follow_from_its_kernel(self):
        t, weight, delay = (
            torch.rand(shape, dtype=torch.float64, requires_grad=True) for shape in [(3, 6), (4, 6), (4, 6)]
        )
        threshold = torch.full((4,), 0.5, dtype=torch.float64, requires_grad=True)
        assert torch.autograd.gradcheck(
            lambda *x: fs.spike_times(*x, 9, tau_syn=0.4), (t, weight, threshold, delay)
        )

    def test_it_convolves(self):
        layer, t = fs.SpikeConv2d(1, 2, 3, tau_syn=0.5), torch.rand(2, 1, 3, 3)
        dense = fs.spike_times(t.flatten(1), layer.weight.flatten(1), layer.threshold, tau_syn=0.5)
        torch.testing.assert_close(layer(t).flatten(1), dense)

    def test_it_trains_and_is_saved(self, tmp_path):
        data = lab.load_data("digits")
        trained = lab.train(data, lab.Architecture((24,), tau_syn=2), lab.Recipe(epochs=4, batch_size=64))
        fs.save(trained.network, tmp_path / "network.safetensors")
        assert lab.accuracy(fs.load(tmp_path / "network.safetensors"), data.test) > 0.7

    def test_it_is_certified_sampled_and_drawn(self):
        layer, x = fs.SpikeLayer(4, 6, tau_syn=0.5, deadline=9), torch.rand(8, 4)
        network = nn.Sequential(layer, nn.Linear(6, 3)).eval()
        radius = fs.jitter_radius(network, x)
        assert ((radius > 0) & (radius <= fs.deploy.find_counterexamples(network, x).radius)).all()
        assert fs.regions.sampled(network, x[0], x[1], 200).count > 1
        assert potential_figure(layer, x[0]).axes[0].lines[0].get_ydata()[-1] == pytest.approx(
            layer.threshold[0].item()
        )

    def test_what_it_does_not_promise_is_refused_by_its_title(self):
        layer = fs.SpikeLayer(2, 2, tau_syn=1)
        with pytest.raises(ValueError, match="no node for neurons with a pulse of current"):
            fs.to_nir(layer)
        with pytest.raises(ValueError, match="not polyhedra in time"):
            fs.regions.line(layer, [0, 0], [0, 1])
        with pytest.raises(ValueError, match="has a pulse of current"):
            fs.regions.line(layer, [1, 1], [1, 2], coordinates="exponential")
