import json
import re
from dataclasses import asdict

import pytest

from firstspike import lab, load
from firstspike.lab._training import loop
from firstspike.lab.sweep import grid

SMALL = ["train", "--data", "digits", "--width", 16, "--depth", 2, "--epochs", 4]


@pytest.mark.parametrize(("model", "name"), [("spiking", "a.json"), ("relu", "a.safetensors")])
def test_the_saved_file_gives_the_reported_accuracy(run, tmp_path, model, name):
    status, out, err = run(*SMALL, "--model", model, "--out", tmp_path / name, "--json")
    report = json.loads(out)
    assert status == 0
    assert "epoch 4/4" in err
    assert report["test_accuracy"] == lab.accuracy(load(tmp_path / name), lab.load_data("digits").test) > 0.7
    assert report["test_accuracy"] == report["history"][-1]["accuracy"]
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_defaults_are_the_librarys(run, tmp_path):
    report = json.loads(run("train", "--data", "digits", "--out", tmp_path / "a.json", "--json")[1])
    assert lab.Recipe(**report["recipe"]) == lab.Recipe()
    assert lab.Architecture(**report["architecture"]) == lab.Architecture([128])


def test_options_and_sweep_keys_give_the_same_settings(run, tmp_path):
    settings = {"epochs": 1, "schedule": "constant", "shift": 1, "clip_norm": 2.0, "deadline": 9.0}
    options = [f"--{key.replace('_', '-')}={value}" for key, value in settings.items()]
    out = run(
        "train", "--data", "digits", "--widths", "6,5", *options, "--out", tmp_path / "a.json", "--json"
    )[1]
    (cell,), report = grid(settings | {"data": "digits", "widths": [[6, 5]]}), json.loads(out)
    assert report["recipe"] == asdict(cell.recipe)
    assert report["architecture"] == asdict(cell.architecture) | {"widths": [6, 5]}
    trained = lab.train(lab.load_data("digits"), cell.architecture, cell.recipe)
    assert report["history"] == [asdict(epoch) for epoch in trained.history]


def test_every_setting_has_an_option_and_one_help(run):
    shown = "".join(run("train", "--help")[1].split())
    for group in (lab.Architecture, lab.Recipe):
        for name in vars(group()):
            (help_text,) = re.findall(rf"^    {name}: (.+)$", group.__doc__, re.MULTILINE)
            assert f"--{name.replace('_', '-')}" in shown
            assert "".join(help_text.split()) in shown


def test_ctrl_c_keeps_the_old_file_and_the_same_command_resumes(run, tmp_path, monkeypatch):
    run(*SMALL, "--out", tmp_path / "whole.json")
    path, step = tmp_path / "a.json", loop.Stepper.step
    path.write_text("before")

    def interrupted(self, number, *batch):
        if number == 25:
            raise KeyboardInterrupt
        return step(self, number, *batch)

    with monkeypatch.context() as patch:
        patch.setattr(loop.Stepper, "step", interrupted)
        assert run(*SMALL, "--out", path)[0] == 130
    assert path.read_text() == "before"
    assert "resumed after epoch 2" in run(*SMALL, "--out", path)[1]
    assert path.read_bytes() == (tmp_path / "whole.json").read_bytes()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--data", "nowhere", "--out", "a.json"], "nowhere"),
        (["--data", "digits", "--out", "a.pt"], ".json or .safetensors"),
        (["--data", "digits", "--out", "a.json", "--width", 0], "--width"),
        (["--data", "digits", "--out", "a.json", "--width", 4, "--widths", "4,4"], "either widths"),
        (["--data", "digits", "--out", "a.json", "--clip-norm", "inf"], "must be finite"),
        (["--data", "digits", "--out", "a.json", "--validation", 9999], "hold out"),
        (["--data", "digits", "--out", "a.json", "--width", 128], ".safetensors"),
    ],
)
def test_bad_input_is_refused_before_training(run, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("firstspike._graph.files.network_file.MAX_JSON_NUMBERS", 1000)
    status, out, err = run("train", *arguments)
    assert (status, out) == (2, "")
    assert message in err
    assert "epoch" not in err
    assert not list(tmp_path.iterdir())


def test_a_residual_network_reports_its_causal_inputs(run, tmp_path):
    network = ["--model", "all-spiking", "--convolutions", "4,pool,res,global", "--depth", 0]
    options = [
        "--data",
        "digits",
        *network,
        "--epochs",
        1,
        "--flip",
        "--cutout",
        2,
        "--out",
        tmp_path / "a.json",
    ]
    *convolutions, sums, last = json.loads(run("train", *options, "--json")[1])["causal_shares"]
    assert len(convolutions) == 3
    assert max(*convolutions, last) < 0.95 < sums
    assert re.search(r"causal, by layer: (\d+%, ){4}\d+%", run("train", *options)[1])
