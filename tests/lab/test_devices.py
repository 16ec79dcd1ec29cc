"""The choice of a device, with mock cards."""

import pytest
import torch
from torch import distributed

from firstspike import lab
from firstspike._runtime import worker_start
from firstspike.lab._training.devices import available_device
from firstspike.lab.sweep import Workers
from firstspike.lab.sweep._workers import worker_device


@pytest.fixture
def two_cards(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)


@pytest.fixture
def second_rank(monkeypatch, two_cards):
    for name, value in {"TORCHELASTIC_RUN_ID": "a", "LOCAL_RANK": "1", "LOCAL_WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)


@pytest.mark.parametrize(
    "name", ["cuda", "gpu", "cuda:7", "meta", "", "cuda:-1", "cuda:256", "xla", "mkldnn"]
)
@pytest.mark.parametrize(
    "command",
    [
        "train --data absent --out a.json",
        "predict a.json --data absent",
        "sweep a.toml",
        "reproduce width --data absent",
    ],
)
def test_a_wrong_device_is_named_before_anything_is_read(run, monkeypatch, tmp_path, command, name):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    status, out, error = run(*command.split(), "--device", name)
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert f"'{name}'" in error


def test_a_card_beyond_the_last_is_refused(two_cards):
    assert available_device("cuda:1") == torch.device("cuda", 1)
    with pytest.raises(ValueError, match=r"'cuda:2' is not available: .* finds 2 cuda devices"):
        lab.train(lab.yin_yang(20, 20), device="cuda:2")


@pytest.mark.parametrize(
    ("name", "cards", "backend"),
    [("cuda", ["cuda:1"], "cpu:gloo,cuda:nccl"), ("cuda:0", ["cuda:0"], "gloo"), ("cpu", [], "gloo")],
)
def test_a_rank_takes_its_card_and_the_fitting_backend(second_rank, monkeypatch, name, cards, backend):
    calls = []
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: calls.append(str(device)))
    monkeypatch.setattr(distributed, "init_process_group", calls.append)
    for function in ("get_rank", "get_world_size", "destroy_process_group", "is_backend_available"):
        monkeypatch.setattr(distributed, function, lambda *_: 1)
    with lab.joined_ranks(name):
        assert calls == [*cards, backend]


def test_every_rank_refuses_too_few_cards(second_rank, monkeypatch):
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "3")
    with pytest.raises(ValueError, match=r"each of 3 ranks needs a device 'cuda' .* finds 2"):
        available_device("cuda")


def test_local_workers_spread_over_the_cards(two_cards, monkeypatch):
    assert worker_device("cuda") == torch.device("cuda")
    for number, card in enumerate([0, 1, 0, 1]):
        monkeypatch.setattr(worker_start, "number", number)
        assert (worker_device("cuda").index, worker_device("cuda:1").index) == (card, 1)


def test_each_local_worker_has_a_number_of_its_own():
    ask = "__import__('time').sleep(0.05) or __import__('firstspike')._runtime.worker_start.number"
    with worker_start.local_processes(2, "") as pool:
        seen = set()
        for _ in range(1000):
            seen |= set(pool.map(eval, [ask] * 2))
            if len(seen) == 2:
                break
    assert seen == {0, 1}


def test_a_cluster_may_have_devices_that_this_machine_lacks():
    Workers(scheduler="tls://127.0.0.1:1", device="cuda:99")
    with pytest.raises(ValueError, match="'gpu'"):
        Workers(scheduler="tls://127.0.0.1:1", device="gpu")
    with pytest.raises(ValueError, match="'cuda:99' is not available"):
        worker_device("cuda:99")
