"""A run depends on its seed, and not on what other threads draw."""

import copy
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from firstspike import SpikeLayer, lab, theory
from firstspike._runtime.own_threads import has_other_threads
from firstspike._runtime.threads import run_together
from firstspike.lab.ordering._memory import train_order_memory
from firstspike.network import describe


@pytest.fixture(scope="module")
def data():
    digits = lab.load_data("digits")
    few = digits.train.subset(slice(96))
    return lab.Dataset("few", few, few)


class Noisy(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder, self.spiking, self.decoder = nn.Linear(64, 8), SpikeLayer(8, 8), nn.Linear(8, 10)

    def forward(self, x):
        # Lets the other threads in.
        time.sleep(0.001)
        return self.decoder(self.spiking(self.times(x)))

    def times(self, x):
        t = nn.functional.dropout(self.encoder(x), 0.2)[:, torch.randperm(8)]
        return t + torch.randn_like(t) + torch.rand(8) + torch.poisson(torch.randint_like(t, 1, 3))


class Checkpointed(Noisy):
    def times(self, x):
        return checkpoint(super().times, x, use_reentrant=False)


class Reentrant(Noisy):
    def times(self, x):
        return checkpoint(super().times, x.clone().requires_grad_(), use_reentrant=True)


def run(data, model, seed):
    recipe = lab.Recipe(epochs=2, seed=seed, batch_size=16, input_dropout=0.1)
    result = lab.train(data, copy.deepcopy(model), recipe, augment=lab.Shift(1, (8, 8)))
    return result.network.state_dict()


@pytest.mark.parametrize(
    "make",
    [
        lambda: lab.Architecture((8, 8)),
        lambda: lab.Architecture((8,), dropout=0.3),
        Noisy,
        Checkpointed,
        Reentrant,
    ],
)
def test_runs_in_threads_equal_runs_alone(data, make):
    model = make()
    state = torch.get_rng_state()
    alone = [run(data, model, seed) for seed in range(3)]
    with ThreadPoolExecutor(3) as pool:
        together = list(pool.map(lambda seed: run(data, model, seed), range(3)))
    torch.testing.assert_close(together, alone, rtol=0, atol=0)
    assert not torch.equal(*(list(one.values())[-1] for one in alone[:2]))
    assert torch.equal(torch.get_rng_state(), state)


def watched(model):
    model.encoder.register_forward_hook(lambda *_: time.sleep(0.01 * float(torch.rand(()))))
    return describe(model.encoder).layers[0].weight


@pytest.mark.parametrize(
    "job",
    [
        lambda data, model: run(data, model, 0),
        lambda *_: theory.expected_counts([4, 6, 8], samples=4).counts,
        lambda *_: train_order_memory(steps=2).network.state_dict(),
        lambda _, model: watched(model),
    ],
    ids=["train", "expected_counts", "order_memory", "describe"],
)
def test_a_run_and_a_thread_that_draws_leave_each_other_alone(data, job):
    model = Noisy()
    alone = job(data, model)
    with thread_that_draws() as drawn:
        torch.testing.assert_close(job(data, model), alone, rtol=0, atol=0)
    torch.manual_seed(7)
    assert drawn == [torch.rand(()) for _ in drawn] != []


@contextmanager
def thread_that_draws():
    """It bears the name of one of our own threads, which must not matter."""
    drawn, done = [], threading.Event()

    def draw():
        while not done.wait(0.0005):
            drawn.append(torch.rand(()))

    torch.manual_seed(7)
    (thread := threading.Thread(target=draw, name="firstspike_0", daemon=True)).start()
    try:
        yield drawn
    finally:
        done.set()
        thread.join()


def test_a_compiled_module_stays_compiled_and_repeats_beside_a_thread_that_draws(data):
    calls = []

    def backend(graph, inputs):
        compiled = torch._dynamo.lookup_backend("aot_eager")(graph, inputs)
        return lambda *arguments: calls.append(1) or compiled(*arguments)

    model = nn.Sequential(nn.Linear(64, 16), nn.Dropout(0.3), nn.Linear(16, 10))
    model = torch.compile(model, backend=backend, fullgraph=True)
    alone, calls_alone = run(data, model, 0), len(calls)
    with thread_that_draws():
        torch.testing.assert_close(run(data, model, 0), alone, rtol=0, atol=0)
    assert len(calls) == 2 * calls_alone >= 24


def test_an_activation_checkpoint_that_draws_refuses_a_thread_that_draws(data):
    with thread_that_draws(), pytest.raises(ValueError, match=r"^another thread draws"):
        lab.train(data, Checkpointed(), lab.Recipe(epochs=50, batch_size=16))


def test_a_checkpoint_that_begins_late_is_refused_beside_other_threads(data):
    def switch(_, network):
        network.__class__ = Checkpointed

    with ThreadPoolExecutor(1) as pool, pytest.raises(ValueError, match=r"^the network began to draw"):
        pool.submit(lab.train, data, Noisy(), lab.Recipe(epochs=2), on_epoch=switch).result()


def test_the_kernels_threads_do_not_count_as_others():
    before, both = has_other_threads(), threading.Barrier(2)
    assert len(set(run_together(lambda _: (both.wait(60), threading.get_ident())[1], [0, 1]))) == 2
    assert has_other_threads() == before
    with thread_that_draws():
        assert has_other_threads()
