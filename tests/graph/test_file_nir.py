"""Loading `.nir` files: ours against their networks, and those of others against the equations of NIR."""

import json

import h5py
import nir
import numpy as np
import pytest
import torch
from models import chain
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.network import Legend, build, describe, set_legend

STEP = 1 / 32
RNG = np.random.default_rng(0)


def layer(inputs, outputs, delays=False, **keywords):
    weight = RNG.uniform(-0.5, 2, (outputs, inputs)) / inputs * 4
    delay = RNG.integers(0, 4, weight.shape) * STEP if delays else None
    return fs.SpikeLayer.from_values(weight, RNG.uniform(0.3, 0.9, outputs), delay, **keywords)


def convolution(*shape, delays=False, **keywords):
    delay = RNG.integers(0, 3, shape) * STEP if delays else None
    kind = fs.SpikeConv2d if len(shape) == 4 else fs.SpikeConv1d
    return kind.from_values(RNG.uniform(-0.1, 1, shape), RNG.uniform(0.3, 0.9, shape[0]), delay, **keywords)


class Skipping(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.second = layer(5, 6), layer(11, 4, deadline=1.2)

    def forward(self, t):
        return self.second(torch.cat([self.first(t), t], 1))[:, [3, 0, 1]]


def on_images(shape, *layers):
    return build(describe(nn.Sequential(*layers).double().eval(), shape))


EVERYWHERE = {
    "signed": chain(layer(5, 8), layer(8, 3, deadline=1.1)),
    "leaky": chain(layer(5, 8, tau_mem=2, tau_syn=1), layer(8, 3, tau_syn=2)),
    "delays": chain(layer(5, 8, delays=True), layer(8, 3, delays=True)),
    "coded": chain(nn.Linear(4, 5).double(), nn.ReLU(), layer(5, 3, deadline=2), nn.Linear(3, 2).double()),
}
NETWORKS = EVERYWHERE | {
    "skipping": Skipping().eval(),
    "a graph": fs.SpikeGraph(2, [(0, 2), (1, 2), (2, 3), (0, 3), (3, 4), (1, 4)], [4, 0, 2]).double(),
    "images": on_images(
        (2, 6, 6),
        convolution(3, 2, 3, 1, delays=True, padding=1, deadline=1.3),
        fs.FirstSpikePool2d(2),
        convolution(2, 3, 2, 2, tau_mem=3),
        nn.Flatten(),
        layer(12, 3),
    ),
    "pooled first": on_images((1, 4, 4), fs.FirstSpikePool2d(2), nn.Flatten(), layer(4, 3)),
    "a signal": on_images((2, 9), convolution(3, 2, 4, stride=2)),
}


def assert_loads_back(network, path, step=STEP, simulator="snntorch"):
    fs.to_nir(network, step, simulator=simulator).save(path)
    loaded = fs.load(path)
    x = torch.rand(20, loaded.inputs, dtype=torch.float64)
    with torch.no_grad():
        expected = build(describe(network))(x).as_subclass(torch.Tensor)
        torch.testing.assert_close(loaded(x).as_subclass(torch.Tensor), expected, rtol=0, atol=2e-5)
    assert expected.isfinite().float().mean() > 0.5
    return loaded


@pytest.mark.filterwarnings("error:each neuron")
@pytest.mark.parametrize(
    ("name", "simulator"),
    [(name, "snntorch") for name in NETWORKS]
    + [(name, one) for name in EVERYWHERE for one in ("norse", "rockpool")],
)
def test_our_exports_load_back(name, simulator, tmp_path):
    loaded = assert_loads_back(NETWORKS[name], tmp_path / "a.nir", simulator=simulator)
    if name in ("signed", "delays", "skipping"):
        ends = torch.rand(2, 5)
        assert fs.regions.line(loaded, *ends).count == fs.regions.line(NETWORKS[name], *ends).count > 3


@pytest.mark.parametrize(
    "options", [{"widths": (9, 8), "normalize": True}, {"widths": (9,), "convolutions": "3,res,pool,4/2"}]
)
def test_classifiers_with_steady_currents_load_back(options, tmp_path):
    data = lab.load_data("digits")
    network = lab.new_network(data, lab.Architecture(model="all-spiking", **options), 0).eval()
    loaded = assert_loads_back(network, tmp_path / "a.nir", None)
    assert loaded.legend == network.legend != Legend()
    assert [one.kind for one in describe(loaded).layers if one.spikes] == [
        one.kind for one in describe(network).layers if one.spikes
    ]


@pytest.mark.parametrize("name", ["coded", "pooled first", "images"])
def test_a_file_of_version_0_3_states_neither_its_inputs_nor_its_legend(name, tmp_path):
    export = fs.to_nir(NETWORKS[name], STEP)
    del export.graph.metadata["inputs"], export.graph.metadata["legend"]
    export.save(tmp_path / "a.nir")
    assert fs.load(tmp_path / "a.nir").inputs == describe(NETWORKS[name]).inputs


def test_a_network_for_events_loads_back(tmp_path):
    network = chain(layer(5, 8, delays=True, deadline=0.9), layer(8, 3))
    set_legend(network, Legend("events", class_names=("a", "b", "c")))
    loaded = assert_loads_back(network, tmp_path / "a.nir")
    events = fs.Events(torch.rand(4, 30).double(), torch.randint(5, (4, 30)), 5)
    assert loaded.legend == network.legend
    torch.testing.assert_close(loaded(events), network(events), rtol=0, atol=1e-6)


@pytest.mark.parametrize("simulator", ["snntorch", "norse", "rockpool"])
def test_an_order_loads_back(simulator, tmp_path):
    export = fs.to_nir(fs.order.navigate([[2, 0, 3, 1]], actuator="tau"), simulator=simulator)
    export.save(tmp_path / "order.nir")
    np.testing.assert_allclose(fs.load(tmp_path / "order.nir")([0.0]).detach(), export.times, rtol=1e-5)


def neurons(*shape, tau_mem=0.02, tau_syn=0.005, r=1.0, w_in=1.0, v_leak=0.0, v_threshold=20.0):
    constants = {name: value * np.ones(shape) for name, value in locals().items() if name != "shape"}
    return nir.CubaLIF(**constants)


def saved(folder, shape, *nodes, edges=(), metadata=None, **more):
    """A chain of nodes named 1, 2 and so on, with any more nodes and edges."""
    nodes = nir.Input(np.array(shape)), *nodes, nir.Output(nodes[-1].output_type["output"])
    edges = [(str(place), str(place + 1)) for place in range(len(nodes) - 1)] + list(edges)
    named = {str(place): node for place, node in enumerate(nodes)} | more
    nir.write(folder / "theirs.nir", nir.NIRGraph(named, edges, metadata or {}, type_check=False))
    return folder / "theirs.nir"


def first_spikes(arrivals, weight, cells, area=1.0):
    """The first crossing of NIR's equations, on a grid of 10 µs. `arrivals` broadcasts to `weight`."""
    since = (np.arange(0, 0.04, 1e-5)[:, None, None] - arrivals).clip(min=0)
    mem, syn, r, w_in = (one.reshape(-1, 1) for one in (cells.tau_mem, cells.tau_syn, cells.r, cells.w_in))
    rise = area * r * w_in / (mem - syn) * (np.exp(-since / mem) - np.exp(-since / syn))
    above = cells.v_leak.ravel() + (weight * rise).sum(2) > cells.v_threshold.ravel()
    assert above.any(0).all()
    return above.argmax(0) * 1e-5


def assert_fires_at(path, t, expected, note="an impulse of area 1"):
    with pytest.warns(UserWarning, match=f"cut to its first spike.*{note}"):
        network = fs.load(path)
    np.testing.assert_allclose(network(t.ravel()).detach(), expected, atol=3e-5)
    return network


def test_a_graph_of_others_with_delays_on_two_paths_and_unequal_neurons(tmp_path):
    first, other, second = RNG.uniform(0, 1, (3, 4, 4))
    early, late, t = RNG.uniform(0, 0.004, (3, 4))
    hidden = neurons(4, tau_mem=np.array([0.02, 0.01, 0.03, 0.01]), r=1.5, w_in=0.8, v_leak=-5)
    last = neurons(4, v_threshold=np.arange(10.0, 14))
    nodes = nir.Delay(early), nir.Linear(first), hidden, nir.Affine(second, np.zeros(4)), last
    edges = ("0", "other"), ("other", "late"), ("late", "3"), ("3", "own"), ("own", "3")
    more = {"other": nir.Linear(other), "late": nir.Delay(late), "own": nir.Linear(np.eye(4))}
    arrivals = np.hstack([np.tile(t + early, (4, 1)), t + late[:, None]])
    expected = first_spikes(first_spikes(arrivals, np.hstack([first, other]), hidden), second, last)
    assert_fires_at(saved(tmp_path, [4], *nodes, edges=edges, **more), t, expected)


@pytest.mark.parametrize("stated", [None, 2e-3])
def test_a_spike_lasts_a_step_if_the_file_shows_one(stated, tmp_path):
    weight, t = RNG.uniform(0, 1, (3, 4)), RNG.uniform(0, 0.004, 4)
    cells = neurons(3, r=0.02 / 1e-4, w_in=0.005 / 1e-4)
    path = saved(tmp_path, [4], nir.Linear(weight), cells, metadata=stated and {"dt": stated})
    assert_fires_at(path, t, first_spikes(t, weight, cells, stated or 1e-4), f"of {stated or 1e-4} s")


@pytest.mark.parametrize("pools", [False, True])
def test_convolutions_of_others(pools, tmp_path):
    kernel, t, size = RNG.uniform(0.2, 1, (2, 1, 3, 3)), RNG.uniform(0, 0.004, (1, 4, 4)), 2 if pools else 4
    basis = torch.eye(16).double().reshape(16, 1, 4, 4)
    basis = 4 * nn.functional.avg_pool2d(basis, 2) if pools else basis
    weight = nn.functional.conv2d(basis, torch.tensor(kernel), padding=1).flatten(1).T.numpy()
    pooling = [nir.SumPool2d(np.array([2, 2]), np.array([2, 2]), np.array([0, 0]))] * pools
    nodes = (
        *pooling,
        nir.Conv2d((size, size), kernel, 1, "same", 1, 1, np.zeros(2)),
        (cells := neurons(2, size, size)),
    )
    network = assert_fires_at(saved(tmp_path, t.shape, *nodes), t, first_spikes(t.ravel(), weight, cells))
    assert describe(network).layers[0].kind == ("spike" if pools else "spike_convolution")


ONES = np.ones((2, 2))
LOOP = {"edges": [("2", "back"), ("back", "2")], "back": nir.Linear(ONES)}
REFUSED = [
    (r"'2' \(LIF\) is not supported", [nir.Linear(ONES), nir.LIF(*np.ones((4, 2)))], {}),
    (r"'1' \(Affine\) has a bias", [nir.Affine(ONES, np.ones(2)), neurons(2)], {}),
    (r"'2' \(CubaLIF\) is recurrent", [nir.Linear(ONES), neurons(2)], LOOP),
    ("a loop without neurons", [nir.Linear(ONES), nir.Linear(ONES), neurons(2)], LOOP),
    ("weighted or delayed spikes", [nir.Linear(ONES), neurons(2), nir.Linear(ONES)], {}),
    ("no CubaLIF", [nir.Linear(ONES)], {}),
    ("v_threshold above its v_leak", [nir.Linear(ONES), neurons(2, v_leak=30)], {}),
    ("time constants above zero", [nir.Linear(ONES), neurons(2, tau_syn=0)], {}),
    ("3 values are needed, but 2 arrive", [nir.Linear(ONES), neurons(3)], {}),
    ("takes 3 values, but gets 2", [nir.Linear(np.ones((2, 3))), neurons(2)], {}),
    ("unequal delays", [nir.Linear(ONES), nir.Delay(np.arange(2.0)), nir.Linear(ONES), neurons(2)], {}),
    ("NaN|finite", [nir.Linear(ONES * np.nan), neurons(2)], {}),
]


@pytest.mark.parametrize(("message", "nodes", "more"), REFUSED, ids=[one[0] for one in REFUSED])
def test_refusals_name_their_cause(message, nodes, more, tmp_path):
    with pytest.raises(ValueError, match=rf"cannot load .*theirs\.nir: .*({message})"):
        fs.load(saved(tmp_path, [2], *nodes, **more))


def test_a_damaged_or_oversized_file_is_refused(tmp_path):
    path = saved(tmp_path, [2], nir.Linear(ONES), neurons(2))
    whole = path.read_bytes()
    for content in (b"", whole[: len(whole) // 2]):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged"):
            fs.load(path)
    for message, edit in {
        "damaged": lambda file: file.pop("node/nodes/2/tau_mem"),
        "2 GiB": lambda file: file.create_dataset("node/huge", (2**20, 2**20), float, chunks=True),
        "is a link": lambda file: file.update({"node/again": h5py.SoftLink("/node")}),
    }.items():
        path.write_bytes(whole)
        with h5py.File(path, "r+") as file:
            edit(file)
        with pytest.raises(ValueError, match=message):
            fs.load(path)


def test_the_commands_take_an_export(run, tmp_path):
    fs.to_nir(NETWORKS["signed"], STEP).save(tmp_path / "a.nir")
    document = json.loads(run("inspect", tmp_path / "a.nir", "--json")[1])
    assert (document["format"], document["inputs"], document["outputs"]) == ("NIR", 5, 3)
