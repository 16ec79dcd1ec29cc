"""A file made for a simulator is right under that simulator's own call, with no argument but the graph."""

import nir
import norse.torch
import numpy as np
import pytest
import torch
from models import chain
from rockpool.nn.modules.torch.nir import from_nir as rockpool_from_nir
from snntorch.import_nir import import_from_nir
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.deploy import Simulator, to_nir
from firstspike.network import describe

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
SIMULATORS = pytest.mark.parametrize("simulator", ["snntorch", "norse", "rockpool"])


def own_call(path, simulator, stimulus):
    """The output spikes `[steps, samples, outputs]`."""
    frames = list(stimulus.frames())
    if simulator == "rockpool":
        spikes, _ = rockpool_from_nir(path)(torch.stack(frames, 1))
        return spikes.detach().transpose(0, 1)
    module = (import_from_nir if simulator == "snntorch" else norse.torch.from_nir)(nir.read(path))
    state, rows = None, []
    for frame in frames:
        spikes, state = module(frame, state)
        rows.append(spikes.detach())
    return torch.stack(rows)


def layer(inputs, outputs, seed, **keywords):
    rng = np.random.default_rng(seed)
    weight = rng.uniform(-0.5, 2, (outputs, inputs)) / inputs * 4
    return fs.SpikeLayer.from_values(weight, rng.uniform(0.3, 0.9, outputs), **keywords)


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second, self.last = layer(5, 6, 0), layer(11, 4, 1), layer(15, 3, 2)

    def forward(self, t):
        t = torch.cat([t, self.first(t)], 1)
        t = torch.cat([t, self.second(t)], 1)
        return self.last(t)


NETWORKS = {
    "signed": lambda: chain(layer(5, 8, 0), layer(8, 3, 1)),
    "narrow": lambda: chain(layer(5, 1, 0), fs.SpikeLayer.from_values([[2.1]], [1])),
    "leaky": lambda: chain(layer(5, 8, 0, tau_mem=2, tau_syn=1), layer(8, 3, 1, tau_syn=2)),
    "deadline": lambda: chain(layer(5, 8, 0), layer(8, 3, 1, deadline=1.1)),
    "skipping": Skipping,
}


def assert_own_call_gives_the_spikes(network, x, simulator, path):
    export = to_nir(network, 1 / 32, simulator=simulator)
    export.save(path)
    stimulus = export.stimulus(x, every_spike=True)
    usual = Simulator(to_nir(network, 1 / 32).graph)
    expected = torch.stack([usual(frame) for frame in stimulus.frames()])
    assert expected.sum() >= len(x)
    assert torch.equal(own_call(path, simulator, stimulus) > 0, expected > 0)
    assert export.replay(stimulus).most_spikes == 1


@SIMULATORS
@pytest.mark.parametrize("name", NETWORKS)
def test_dense_networks(simulator, name, tmp_path):
    x = torch.rand(3, 5, generator=torch.Generator().manual_seed(0))
    assert_own_call_gives_the_spikes(NETWORKS[name]().eval(), x, simulator, tmp_path / "model.nir")


def test_delays_in_norse(tmp_path):
    rng = np.random.default_rng(0)
    first, last = (
        layer(5, 8, 0, delay=rng.random((8, 5)) / 3),
        layer(8, 3, 1, delay=0.1 + rng.random((3, 8)) / 9),
    )
    assert_own_call_gives_the_spikes(chain(first, last), torch.rand(3, 5), "norse", tmp_path / "model.nir")
    with pytest.raises(ValueError, match="only in Norse"):
        Simulator(tmp_path / "model.nir", "snntorch")


def test_convolutions_and_hidden_deadlines_in_norse(tmp_path):
    torch.manual_seed(0)
    layers = fs.SpikeConv2d(1, 2, 3), fs.FirstSpikePool2d(2), nn.Flatten(), fs.SpikeLayer(8, 3)
    network, path = describe(nn.Sequential(*layers), (1, 6, 6)), tmp_path / "model.nir"
    assert_own_call_gives_the_spikes(network, torch.rand(3, 36), "norse", path)
    network = chain(layer(5, 8, 0, deadline=0.7), layer(8, 3, 1, deadline=1.1))
    assert_own_call_gives_the_spikes(network, torch.rand(3, 5), "norse", path)


@SIMULATORS
def test_an_order(simulator, tmp_path):
    export = to_nir(fs.order.navigate([[2, 0, 3, 1]]), simulator=simulator)
    export.save(tmp_path / "order.nir")
    spikes = own_call(tmp_path / "order.nir", simulator, export.stimulus())[:, 0]
    assert (spikes > 0).sum(0).tolist() == [1] * 4
    assert np.abs((spikes.argmax(0).numpy() + 0.5) * export.step - export.times).max() < 0.75 * export.step


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    data, path = lab.load_data("digits"), tmp_path_factory.mktemp("trained") / "network.safetensors"
    recipe = lab.Recipe(10, batch_size=64, time_step=0.02)
    network = lab.train(data, lab.Architecture((32,), "all-spiking"), recipe).network
    fs.save(network, path)
    return network, fs.load(path), data.test.subset(np.arange(100))


@SIMULATORS
def test_a_trained_network_keeps_its_accuracy(simulator, trained, tmp_path):
    _, network, test = trained
    export = to_nir(network, simulator=simulator)
    export.save(tmp_path / "model.nir")
    spikes = own_call(tmp_path / "model.nir", simulator, export.stimulus(test.x))
    times = spikes.argmax(0).float().where(spikes.any(0), torch.inf)
    assert fs.first_spike_accuracy(times, test.labels) > lab.accuracy(network, test) - 0.06 > 0.7


def test_the_step_of_training_is_the_default(trained):
    network, loaded, _ = trained
    assert to_nir(network).step == to_nir(loaded).step == 0.02
    assert to_nir(loaded, 0.01).step == 0.01


def test_a_file_says_which_simulator_it_is_for(tmp_path):
    network, x = NETWORKS["deadline"](), torch.rand(1, 5)
    export = to_nir(network, 1 / 32, simulator="norse")
    export.save(path := tmp_path / "model.nir")
    assert nir.read(path).metadata["simulator"] == "norse"
    stimulus = export.stimulus(x)
    for name in (None, "snntorch", "rockpool"):
        spikes = torch.stack(list(map(Simulator(path, name), stimulus.frames())))
        assert torch.equal(spikes, own_call(path, "norse", stimulus))
    with pytest.raises(ValueError, match="only in Rockpool; export the model again for norse"):
        Simulator(to_nir(network, simulator="rockpool").graph, "norse")


def test_rockpool_gets_a_step_in_which_no_hidden_neuron_fires_twice():
    hidden = fs.SpikeLayer.from_values([[1, 0], [1, 0], [0, 90]], [1, 1, 1])
    network = chain(hidden, layer(3, 2, 0))
    assert to_nir(network, simulator="rockpool").step < 1 / 90 < to_nir(network).step
    with pytest.raises(
        ValueError, match=r"layer 0 fire several times at once in steps of 0.05; use at most 0.0111"
    ):
        to_nir(network, 0.05, simulator="rockpool")


def test_what_an_importer_would_run_wrongly_is_refused():
    with pytest.raises(ValueError, match="layer 0 fire several times at once at its deadline"):
        to_nir(chain(layer(5, 8, 0, deadline=1), layer(8, 3, 1)), simulator="rockpool")
    with pytest.raises(ValueError, match="nodes in a row"):
        to_nir(fs.SpikeLayer.from_values(np.ones((2, 2)), [1, 1], 9 * np.eye(2)), simulator="norse")
    convolution = describe(fs.SpikeConv2d(1, 2, 3, deadline=1.0), (1, 4, 4))
    with pytest.raises(ValueError, match="Norse's own importer cannot run a delay, a deadline"):
        to_nir(convolution, simulator="norse")
    with pytest.raises(ValueError, match="Rockpool does not import NIR's Conv2d"):
        to_nir(convolution, simulator="rockpool")


@pytest.mark.parametrize("simulator", ["snntorch", "rockpool"])
def test_no_importer_passes_over_a_delay(simulator, tmp_path):
    export = to_nir(fs.SpikeLayer.from_values(np.ones((2, 2)), [1, 1], np.eye(2)), simulator=simulator)
    export.save(tmp_path / "model.nir")
    stimulus = export.stimulus([[0.0, 0.1]])
    assert export.replay(stimulus).faithful
    with pytest.raises((ValueError, NotImplementedError), match="Delay"):
        own_call(tmp_path / "model.nir", simulator, stimulus)
