"""Real runs on a second device: on CUDA if there is one, and on the stand-in in a process of their own."""

import copy
import json
import os
import subprocess
import sys
from dataclasses import replace

import pytest
import torch
from torch import distributed, nn

import firstspike as fs
from firstspike import lab
from firstspike.lab._training import devices, optimization

ON_STAND_IN = "stand_in" in sys.modules
SMALL = lab.Architecture((8,))
RECIPE = lab.Recipe(epochs=2, batch_size=32)
DIGITS = lab.load_data("digits")
DATA = replace(DIGITS, train=DIGITS.train.subset(slice(96)), test=DIGITS.test.subset(slice(40)))


@pytest.fixture
def device():
    if not (ON_STAND_IN or torch.cuda.is_available()):
        pytest.skip("needs CUDA; the stand-in runs it in another process")
    return torch.device("card:0" if ON_STAND_IN else "cuda:0")


@pytest.fixture
def card():
    if not ON_STAND_IN:
        pytest.skip("the stand-in runs it in another process")
    torch.card.calls.clear()
    return torch.card


@pytest.fixture
def poor_card(card):
    for card.is_poor in (True, False):
        devices._has_float64.cache_clear()
        optimization._has_fused_step.cache_clear()
        if card.is_poor:
            yield card


@pytest.mark.skipif(
    ON_STAND_IN or torch.__version__ < "2.10", reason="starts the stand-in, on a recent torch"
)
def test_this_file_passes_on_the_stand_in():
    path = os.pathsep.join(sys.path)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "stand_in", "-p", "no:cacheprovider", __file__]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"PYTHONPATH": path})
    assert done.returncode == 0, done.stdout + done.stderr
    assert " passed, 1 skipped" in done.stdout


def losses(result):
    return [epoch.loss for epoch in result.history]


def table(origin):
    x = torch.rand(64, 3, dtype=torch.float64) + torch.tensor([origin, 0, 0])
    samples = lab.Samples(x, (x[:, 1] > 0.5).long())
    return lab.Dataset("table", samples, samples, replace(DATA.legend, input_kind="features"))


def stop_after_one_epoch(*arguments, **options):
    with pytest.raises(ZeroDivisionError):
        lab.train(*arguments, on_epoch=lambda *_: 1 / 0, **options)


def test_the_device_refuses_to_mix(device):
    there = torch.ones(2).to(device)
    for mixing in (torch.add, torch.dot, lambda *both: torch.cat(both), lambda one, _: one.numpy()):
        with pytest.raises((RuntimeError, TypeError)):
            mixing(there, torch.ones(2))


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"model": "relu"},
        {"signed": True, "delays": True},
        {"tau_mem": 2.0, "tau_syn": 1.0},
        {"model": "all-spiking", "convolutions": "3,pool"},
    ],
    ids=str,
)
def test_start_order_and_augmentation_are_those_of_the_cpu(device, options):
    # Adam turns the rounding in a gradient that should be zero into a full step, hence the small rate.
    recipe = replace(RECIPE, input_dropout=0.2, learning_rate=1e-4)
    here, there = (
        lab.train(DATA, replace(SMALL, **options), recipe, augment=lab.Shift(1, (8, 8)), device=one)
        for one in ("cpu", device)
    )
    assert {one.device for one in (*there.network.parameters(), *there.network.buffers())} == {device}
    assert losses(there) == pytest.approx(losses(here), rel=1e-3)
    torch.testing.assert_close(there.network.cpu()(DATA.test.x), here.network(DATA.test.x), atol=0.02, rtol=0)


def test_a_module_that_is_there_already_trains_and_predicts(device):
    here = nn.Sequential(fs.SpikeLayer(64, 12, signed=True), fs.SpikeLayer(12, 10, delays=True))
    there = copy.deepcopy(here).to(device)
    results = [lab.train(DATA, one, replace(RECIPE, input_dropout=0.1)) for one in (here, there)]
    assert devices.network_device(there) == device
    assert losses(results[1]) == pytest.approx(losses(results[0]), rel=1e-2)
    there.load_state_dict(here.state_dict())
    assert lab.accuracy(there, DATA.test) == pytest.approx(results[0].accuracy, abs=0.03)
    ours, theirs = (lab.predict(one, lab.load_inputs("digits", one)) for one in (here, there))
    torch.testing.assert_close(theirs.outputs, ours.outputs, atol=1e-3, rtol=1e-3)
    assert theirs.accuracy == pytest.approx(ours.accuracy, abs=0.01)


def test_times_that_need_float64_keep_it(device):
    data = table(0)
    far = lab.Samples(data.train.x + 1e9, data.train.labels)
    data, here = lab.Dataset("far", far, far), fs.SpikeLayer(3, 2)
    there = lab.train(data, copy.deepcopy(here), RECIPE, device=device)
    assert losses(there) == pytest.approx(losses(lab.train(data, here, RECIPE)), rel=1e-3)


def test_dropout_follows_seed_epoch_and_rank_and_spares_the_callers_generators(device, monkeypatch):
    module = torch.get_device_module(device.type)
    monkeypatch.setattr(lab.Ranks, "own_rows", lambda _, rows: rows)

    def masks(seed=0, rank=0):
        network, seen = nn.Sequential(nn.Linear(64, 10), nn.Dropout()), []
        network.register_forward_hook(
            lambda one, _, out: seen.append(out == 0) if out.requires_grad else None
        )
        torch.rand(3, device=device)
        before = torch.get_rng_state(), module.get_rng_state(device)
        lab.train(DATA, network, replace(RECIPE, seed=seed), ranks=lab.Ranks(rank), device=device)
        assert all(map(torch.equal, before, (torch.get_rng_state(), module.get_rng_state(device))))
        # The first pass with gradients is a rehearsal, the same in every run.
        return [str(mask.tolist()) for mask in seen[1:]]

    first = masks()
    assert masks() == first
    assert len({*first, *masks(seed=1), *masks(rank=1)}) == 3 * len(first) == 18


def test_a_run_with_dropout_resumes(device, tmp_path):
    arguments = DATA, replace(SMALL, dropout=0.3), RECIPE
    whole = lab.train(*arguments, device=device)
    stop_after_one_epoch(*arguments, checkpoint=tmp_path / "run", device=device)
    resumed = lab.train(*arguments, checkpoint=tmp_path / "run", device=device)
    assert resumed.resumed_after == 1
    assert losses(resumed) == pytest.approx(losses(whole), rel=0 if ON_STAND_IN else 1e-5, abs=0)


def resumes_elsewhere(data, order, folder):
    arguments = data, SMALL, replace(RECIPE, epochs=3)
    stop_after_one_epoch(*arguments, checkpoint=folder / str(order[0]), device=order[0])
    resumed = lab.train(*arguments, checkpoint=folder / str(order[0]), device=order[1])
    assert resumed.resumed_after == 1
    assert losses(resumed) == pytest.approx(losses(lab.train(*arguments)), rel=2e-3)


@pytest.mark.parametrize("step", [1, -1])
def test_a_checkpoint_resumes_on_the_other_device(device, tmp_path, step):
    resumes_elsewhere(DATA, ["cpu", device][::step], tmp_path)


@pytest.mark.parametrize("step", [1, -1])
def test_a_device_without_float64_or_a_fused_step_takes_over_and_hands_back(poor_card, tmp_path, step):
    with pytest.warns(UserWarning, match="has no float64"):
        resumes_elsewhere(table(5), ["cpu", "card"][::step], tmp_path)


def test_the_fused_step_is_used_where_there_is_one(card):
    lab.train(DATA, SMALL, RECIPE, device="card")
    assert card.calls["_fused_adamw_"] >= 6


def test_data_that_need_float64_are_refused_by_a_device_without(poor_card):
    with pytest.raises(ValueError, match="need float64, which the device 'card' lacks"):
        lab.train(table(1e6), SMALL, RECIPE, device="card")
    far = lab.Samples(table(0).test.x + 1e9, table(0).test.labels)
    with pytest.raises(ValueError, match="need float64"):
        lab.accuracy(fs.SpikeLayer(3, 2).to("card"), far)


def test_gradients_are_averaged_on_the_cpu_where_the_backend_does_not_know_the_device(card, monkeypatch):
    monkeypatch.setattr(distributed, "get_backend_config", lambda: "cpu:gloo,cuda:gloo")
    monkeypatch.setattr(distributed, "all_reduce", lambda sums: sums.add_(torch.tensor([6.0, 2.0, 2.0])))
    weight = nn.Parameter(torch.ones(1).to("card"))
    (loss := (5 * weight).sum()).backward()
    assert (lab.Ranks(0, 2).average([weight], loss, 2).item(), weight.grad.item()) == (3, 4)


def test_the_commands_run_there_and_save_what_the_cpu_saves(device, run, tmp_path):
    def command(*arguments, on):
        before = ON_STAND_IN and torch.card.calls["sort"]
        status, out, error = run(*arguments, "--device", on, "--json")
        assert status == 0, error
        assert not ON_STAND_IN or (torch.card.calls["sort"] > before) == (on != "cpu")
        return json.loads(out)

    found, names, grid = [], set(), tmp_path / "grid.toml"
    grid.write_text('data = "digits"\nwidth = 8\nepochs = 1\ntrain_samples = 256\nlines = 1\nsave = true')
    for on in ("cpu", device.type):
        file = tmp_path / f"{on}.json"
        command("train", "--data", "digits", "--width", 8, "--epochs", 0, "--out", file, on=on)
        accuracy = command("predict", file, "--data", "digits", on=on)["accuracy"]
        swept = command("sweep", grid, "--out", tmp_path / on, on=on)
        assert swept["versions"][0].get("device", "cpu") == on
        start, end = swept["rows"]
        names.add(start.pop("cell"))
        found.append((file.read_bytes(), accuracy, start, pytest.approx(end["loss"], rel=1e-3)))
    assert len(names) == 2
    assert found[0][:3] == found[1][:3]
    assert end["loss"] == found[0][3]
