import json
import math

import pytest
import torch
from torch import nn

import firstspike as fs
from firstspike import lab
from firstspike.lab._training.optimization import Stepper
from firstspike.lab.sweep import Workers, grid, run_sweep


@pytest.mark.parametrize(
    "options",
    [
        {"tau_mem": 1, "tau_syn": 1},
        {"tau_syn": 0.5, "delays": True},
        {"tau_mem": 2, "tau_syn": 0.2, "signed": True},
        {"tau_mem": 3, "init": "calibrated"},
    ],
    ids=str,
)
def test_a_leaky_classifier_learns(options):
    result = lab.train(lab.load_data("digits"), lab.Architecture((32, 32), **options), lab.Recipe(epochs=8))
    assert result.accuracy > 0.85


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_spike_times_are_learned_with_time_constants_in_their_unit(unit):
    x = torch.rand(600, 6)
    samples = lab.Samples(x * unit, (x[:, :3].sum(1) < x[:, 3:].sum(1)).long())
    data = lab.Dataset(
        "race", samples.subset(slice(500)), samples.subset(slice(500, 600)), fs.network.Legend("times")
    )
    architecture = lab.Architecture((24,), tau_mem=unit, tau_syn=unit / 2)
    assert lab.train(data, architecture, lab.Recipe(epochs=15, batch_size=32)).accuracy > 0.85


def test_default_training_goes_on_after_a_spike_that_barely_reaches_its_threshold():
    def progress(clip_norm):
        """How far a threshold moves in the ordinary steps after one such spike."""
        layer = fs.SpikeLayer.from_values(
            [[1.0, 1]], [(1 - 1e-15) / math.e], deadline=9, tau_mem=1, tau_syn=1
        )
        decoder = nn.Linear(1, 2, dtype=torch.float64).requires_grad_(False)
        decoder.weight.copy_(torch.tensor([[-1], [1]]))
        recipe = lab.Recipe(schedule="constant", learning_rate=1e-3, clip_norm=clip_norm)
        stepper, label = Stepper(nn.Sequential(layer, decoder), recipe, 400), torch.tensor([0])
        stepper.step(0, torch.tensor([[0, math.inf]]).double(), label)
        for number in range(1, 400):
            if number == 200:
                before = float(layer.threshold.detach().log())
            assert math.isfinite(stepper.step(number, torch.zeros(1, 2).double(), label))
        return before - float(layer.threshold.detach().log())

    assert progress(None) > 0.1
    assert progress(math.inf) < 0.001


def test_the_command_trains_saves_and_shows_time_constants(run, tmp_path):
    train = "train", "--data", "digits", "--width", 16, "--epochs", 4, "--out", tmp_path / "a.json", "--json"
    report = json.loads(run(*train, "--tau-mem", 2, "--tau-syn", "inf")[1])
    assert (report["architecture"]["tau_mem"], report["architecture"]["tau_syn"]) == (2, None)
    assert report["test_accuracy"] == report["history"][-1]["accuracy"] > 0.7
    layers = json.loads(run("inspect", tmp_path / "a.json", "--json")[1])["layers"]
    assert [layer["tau_mem"] for layer in layers] == [None, 2, None]
    table = run("inspect", tmp_path / "a.json")[1]
    assert "tau_mem" in table
    assert "tau_syn" not in table
    status, _, err = run(*train, "--tau-syn", "nan")
    assert (status, err.split()[:2]) == (2, ["Error:", "--tau-syn"])


def test_a_sweep_samples_the_lines_of_its_leaky_cells(tmp_path):
    small = {"data": "digits", "width": 6, "epochs": 1, "lines": 1, "train_samples": 256}
    ramp, leaky = run_sweep(grid(small | {"tau_mem": [math.inf, 2]}), tmp_path, Workers(1)).entries
    assert ramp.cell == grid(small)[0]
    assert (ramp.outcome.error, leaky.outcome.error) == (None, None)
    assert [len(one.outcome.snapshots[-1].exact) for one in (ramp, leaky)] == [1, 0]
    assert leaky.outcome.snapshots[-1].sampled[0] > 1
    for more, message in ({"tau_syn": 0}, "tau_syn must be above"), ({"tau_syn": 1, "plane": True}, "leaky"):
        with pytest.raises(ValueError, match=message):
            grid(small | more)
