"""No row is called held out unless the network's training held it out."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from torch import nn

from firstspike import lab, load, save
from firstspike.network import set_legend

RANDOM = np.random.default_rng(0)
NOISE = pd.DataFrame(RANDOM.normal(size=(200, 20))).add_prefix("x").assign(label=RANDOM.integers(0, 2, 200))
UNTRAINED = lab.Architecture((4,), "relu")
ONE_LEVEL = ["--weight-bits", 8, "--time-step", 0.01, "--jitter", 0.01, "--mismatch", 0.01, "--trials", 1]


def rows_of(samples):
    return sorted(samples.x.tolist())


@pytest.fixture
def saved(tmp_path):
    def saved(frame, name="other.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return saved


@pytest.fixture
def trained(run, saved, tmp_path):
    table, model = saved(NOISE, "noise.csv"), tmp_path / "a.json"
    report = run("train", "--data", table, "--out", model, "--width", 32, "--epochs", 30, "--json")[1]
    return model, json.loads(report)["test_accuracy"]


def test_the_same_rows_in_any_order_score_as_the_test_set_did(run, saved, trained):
    model, accuracy = trained
    assert accuracy < 0.7
    nudged = NOISE.assign(x3=np.nextafter(NOISE["x3"], 9))
    for frame in (NOISE, NOISE.sort_values("x0"), nudged.iloc[::-1, ::-1], pd.concat([NOISE, NOISE[:50]])):
        _, out, err = run("tolerance", model, "--data", saved(frame), *ONE_LEVEL, "--json")
        assert (json.loads(out)["exact_accuracy"], "Using the 40 of" in err) == (accuracy, True)
        report = json.loads(run("predict", model, "--data", saved(frame), "--json")[1])
        assert (report["accuracy"], len(report["predictions"])) == (accuracy, len(frame))
        assert report["training_accuracy"] > 0.85
    assert f"{accuracy:.2%} on the 40 held-out rows" in run("predict", model, "--data", saved(NOISE))[1]


def test_any_other_table_is_used_whole_and_not_called_held_out(run, saved, trained):
    model = trained[0]
    for frame in (NOISE[1:], NOISE.round(3), NOISE.assign(label=1 - NOISE["label"])):
        _, out, err = run("tolerance", model, "--data", saved(frame), *ONE_LEVEL, "--json")
        assert json.loads(out)["samples"] == len(frame)
        assert ("it is not the training table" in err, "held" in err) == (True, False)
        with pytest.raises(ValueError, match="known to have been held out"):
            lab.load_inputs(saved(frame), load(model)).held_out()
    document = json.loads(model.read_text())
    assert len(json.dumps(document.pop("held_out"))) < 70
    model.write_text(json.dumps(document))
    assert "no record of its split" in run("predict", model, "--data", saved(NOISE))[2]


def test_a_training_file_with_a_test_set_beside_it_has_no_held_out_row(run, saved, tmp_path):
    table, _ = saved(NOISE[:150], "train.csv"), saved(NOISE[150:], "test.csv")
    save(lab.new_network(lab.load_data(tmp_path), UNTRAINED), model := tmp_path / "a.json")
    report = json.loads(run("predict", model, "--data", table, "--json")[1])
    assert (report["accuracy"], report["held_out_rows"]) == (None, 0)
    assert len(lab.load_inputs(tmp_path, load(model)).held_out()) == 50


def test_the_rows_are_found_after_validation_with_gaps_groups_and_time_stamps(tmp_path):
    stamps = pd.DataFrame({"stamp": 1.7e9 + RANDOM.random(200), "label": NOISE["label"]})
    gaps = NOISE.assign(x0=NOISE["x0"].where(NOISE["x1"] > 0), patient_id=np.arange(200) // 4)
    for frame in (stamps, gaps):
        data = lab.load_data(frame)
        save(lab.new_network(data.for_validation(30), UNTRAINED), tmp_path / "a.safetensors")
        inputs = lab.load_inputs(frame.sample(frac=1, random_state=1), load(tmp_path / "a.safetensors"))
        assert sorted(inputs.held_out().x[:, -1].tolist()) == sorted(data.test.x[:, -1].tolist())


def test_further_training_on_other_rows_ends_the_claim():
    data, recipe = lab.load_data(NOISE), lab.Recipe(1)
    module = nn.Linear(20, 2)
    set_legend(module, data.legend)
    for network in (lab.new_network(data, UNTRAINED), module):
        for _ in range(2):
            lab.train(data, network, recipe)
            assert rows_of(lab.load_inputs(NOISE, network).held_out()) == rows_of(data.test)
        for other in (lab.load_data(NOISE.sort_values("x0")), data):
            lab.train(other, network, recipe)
            assert lab.load_inputs(NOISE, network).is_held_out is None
    swapped = lab.new_network(replace(data, train=data.test, test=data.train), UNTRAINED)
    assert not lab.load_inputs(NOISE, swapped).is_held_out.any()
