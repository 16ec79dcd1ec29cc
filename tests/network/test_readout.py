import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from firstspike import SpikeLayer
from firstspike.network import early_spike_loss, first_spike_accuracy, first_spike_loss

INF = math.inf
ROWS = st.lists(st.lists(st.sampled_from([0, 0.25, 1, 1e4, INF]), min_size=3, max_size=3), min_size=1)


def test_without_silence_the_loss_is_the_cross_entropy():
    times, labels = torch.randn(2, 5, 4, dtype=torch.float64, requires_grad=True), torch.randint(4, (2, 5))
    loss = first_spike_loss(times, labels, 0.5)
    plain = -(-times / 0.5).log_softmax(-1).gather(-1, labels[..., None]).mean()
    torch.testing.assert_close(loss, plain)
    torch.testing.assert_close(torch.autograd.grad(loss, times), torch.autograd.grad(plain, times))


def test_a_silent_rival_costs_nothing_and_a_silent_label_much():
    times = torch.tensor([1, INF], requires_grad=True)
    right, wrong = first_spike_loss(times, 0), first_spike_loss(times, 1)
    assert (right.item(), wrong.item()) == (0, 10)
    assert torch.autograd.grad(right + wrong, times)[0].tolist() == [0, 0]


@given(ROWS)
def test_any_mix_of_silence_and_ties(rows):
    rows = [*rows, [1, 2, 3]]
    times, labels = torch.tensor(rows, dtype=torch.float64, requires_grad=True), [0] * len(rows)
    loss = first_spike_loss(times, labels)
    (gradient,) = torch.autograd.grad(loss, times)
    assert gradient.isfinite().all()
    assert not gradient[times.isinf()].any()
    assert first_spike_loss(times + 64, labels).item() == pytest.approx(loss.item())
    assert first_spike_accuracy(times, labels) == sum(row[0] < min(row[1:]) for row in rows) / len(rows)


def test_all_silent_is_never_right_and_says_why_it_cannot_learn():
    times, labels = torch.full((4, 3), INF), [0] * 4
    assert first_spike_accuracy(times, labels) == first_spike_accuracy(times[:, :1], labels) == 0
    for network in (None, SpikeLayer(2, 3)):
        with pytest.raises(ValueError, match="every output is silent"):
            first_spike_loss(times, labels, network=network)


def test_given_the_network_the_loss_revives_silent_outputs():
    layer, t, labels = SpikeLayer.from_values(-torch.rand(2, 2), [1, 1]), torch.eye(2), [0, 1]
    optimizer = torch.optim.Adam(layer.parameters(), 0.05)
    assert layer(t).isinf().all()
    for _ in range(150):
        optimizer.zero_grad()
        first_spike_loss(layer(t), labels, network=layer).backward()
        optimizer.step()
    assert first_spike_accuracy(layer(t), labels) == 1


@pytest.mark.parametrize("score", [first_spike_loss, first_spike_accuracy])
@pytest.mark.parametrize(
    ("times", "labels", "message"),
    [
        ([[1, math.nan]], [0], "NaN"),
        ([[1, -INF]], [0], "-inf"),
        ([[1, 2]], [2], "from 0 to 1"),
        ([[1, 2]], [0.5], "integers"),
        ([[1, 2]], [0, 1], "shape"),
    ],
)
def test_bad_arguments_are_named(score, times, labels, message):
    with pytest.raises(ValueError, match=message):
        score(torch.tensor(times).float(), labels)


@pytest.mark.parametrize("options", [{"signed": True}, {"tau_mem": 2.0}, {"signed": True, "shared": True}])
def test_the_losses_compile_whole_and_map(options):
    layer, labels = SpikeLayer(3, 3, **options), torch.tensor([0, 1, 2, 1])
    times = torch.tensor([[1, 2, INF], [1, INF, 3], [2, 1, 0], [3, 2, 1]], requires_grad=True)

    def loss(times, labels):
        plain = first_spike_loss(times, labels) + early_spike_loss(times, times + 0.1)
        return plain + first_spike_loss(times, labels, network=layer, label_smoothing=0.1)

    torch.compiler.reset()
    for run in (
        torch.compile(loss, fullgraph=True, backend="aot_eager"),
        lambda *given: torch.vmap(loss)(*given).mean(),
    ):
        found, expected = run(times, labels), loss(times, labels)
        torch.testing.assert_close(found, expected)
        torch.testing.assert_close(*(torch.autograd.grad(one, times) for one in (found, expected)))
        with pytest.raises(ValueError, match="labels must be integers"):
            run(times, labels + 1)
        with pytest.raises(ValueError, match="NaN"):
            run(times * 0, labels)
    assert torch.vmap(first_spike_loss)(torch.full((2, 3), INF), labels[:2]).tolist() == [10, 10]


def test_the_accuracy_maps():
    times = torch.tensor([[[1, 2], [2, 1]], [[1, 1], [INF, INF]]])
    assert torch.vmap(first_spike_accuracy)(times, torch.zeros(2, 2, dtype=torch.long)).tolist() == [0.5, 0]
