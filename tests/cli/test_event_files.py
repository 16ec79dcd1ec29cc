"""Tables and NPZ files of events."""

import json

import numpy as np
import pytest
from recordings import lists, sweeps

from firstspike import lab

EVENTS, LABELS = sweeps().train.x[:40], sweeps().train.labels[:40].numpy()
SAMPLE, TIME, INPUT = EVENTS.samples().numpy(), EVENTS.times.long().numpy(), EVENTS.senders.numpy()
ROWS = np.column_stack([SAMPLE, TIME, INPUT, LABELS[SAMPLE]]).tolist()
HEADER = "sample,time,input,label"


def write(path, rows=ROWS, header=HEADER, delimiter=","):
    path.write_text("\n".join([header, *(delimiter.join(map(str, row)) for row in rows)]))
    return path


def contents(data):
    return lists(data.train.x), lists(data.test.x), data.train.labels.tolist()


def test_every_form_gives_the_same_data(tmp_path):
    expected = contents(lab.load_data((EVENTS, LABELS)))
    shuffled = np.random.default_rng(0).permutation(ROWS).tolist()
    european = [[f"r{sample}", f"{time},0", *rest] for sample, time, *rest in shuffled]
    np.savez(tmp_path / "a.npz", sample=SAMPLE, time=TIME, input=INPUT, label=LABELS)
    np.savez(tmp_path / "b.npz", samples=SAMPLE + 1, times=TIME, inputs=INPUT, y=LABELS)
    np.savez(tmp_path / "c.npz", sample=SAMPLE, time=TIME, input=INPUT, labels=LABELS[SAMPLE])
    write(tmp_path / "d.csv", shuffled)
    write(tmp_path / "e.csv", european, "Sample;Time;Input;direction", ";")
    write(tmp_path / "f.csv", [[line, *row] for line, row in enumerate(ROWS)], f",{HEADER}")
    for path in sorted(tmp_path.iterdir()):
        assert contents(lab.load_data(path)) == expected, path.name


def test_empty_samples_and_a_test_set(tmp_path):
    kept = SAMPLE != 3
    parts = {"sample": SAMPLE[kept], "time": TIME[kept], "input": INPUT[kept], "label": LABELS}
    test = {"sample": [0, 0], "time": [1, 2], "input": [0, 49], "label": [1, 0]}
    arrays = {f"train_{name}": one for name, one in parts.items()} | {f"test_{k}": v for k, v in test.items()}
    np.savez(tmp_path / "both.npz", **arrays | {"test_label": [1]})
    write(tmp_path / "train.csv", [row for row in ROWS if row[0] != 3] + [[3, "", "", LABELS[3]]])
    write(tmp_path / "test.csv", [[0, 1, 0, 1], [0, 2, 49, 1]])
    for source in (tmp_path / "both.npz", tmp_path):
        data = lab.load_data(source)
        assert (len(data.train), data.features, lists(data.train.x[3])) == (40, 50, [[]])
        assert lists(data.test.x) == [[(1, 0), (2, 49)]]


def test_the_samples_of_one_subject_stay_together(tmp_path):
    rows = [[*row, f"s{row[0] // 4}"] for row in ROWS]
    data = lab.load_data(write(tmp_path / "a.csv", rows, f"{HEADER},subject_id"))
    held_out = [lists(EVENTS).index(one) // 4 for one in lists(data.test.x)]
    assert set(np.unique(held_out, return_counts=True)[1]) == {4}


def test_a_table_with_one_row_for_each_sample_is_no_events(tmp_path):
    rows = [[row, row % 7, row % 3, row % 2] for row in range(30)]
    assert lab.load_data(write(tmp_path / "a.csv", rows)).legend.input_kind == "features"


def test_the_commands(run, tmp_path):
    table, out = write(tmp_path / "events.csv"), tmp_path / "model.json"
    status, text, _ = run("train", "--data", table, "--width", 12, "--epochs", 8, "--out", out, "--json")
    report = json.loads(text)
    assert (status, report["architecture"]["model"], report["test_accuracy"]) == (0, "all-spiking", 1)
    report = json.loads(run("predict", out, "--data", table, "--json")[1])
    assert (report["accuracy"], report["held_out_rows"], report["predictions"][11]["sample"]) == (1, 8, "11")
    new = write(tmp_path / "new.csv", [["a", 5, 1]], "sample,time,input")
    assert run("predict", out, "--data", new)[0] == run("inspect", out)[0] == 0
    status, text, _ = run("export", out, "--data", table, "--out", tmp_path / "model.nir", "--json")
    assert (status, json.loads(text)["agreeing"]) == (0, 8)
    report = json.loads(run("certify", out, "--data", table, "--samples", 1, "--no-search", "--json")[1])
    assert report["median_certified_radius"] > 0
    assert run("tolerance", out, "--data", table, "--trials", 1)[0] == 0
    for arguments, message in (
        (
            ("predict", out, "--data", write(new, [["b", 5, 48]], "sample,time,input")),
            "sample 'b': input must",
        ),
        (("predict", out, "--data", write(tmp_path / "plain.csv", [[1, 2]], "a,b")), "it holds no events"),
        (("regions", "line", out, "--data", table), "for_events"),
    ):
        status, _, error = run(*arguments)
        assert (status, message in " ".join(error.split())) == (2, True), error


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ([1, 5, -1, 1], "sample '1': input must be a whole number from 0, but is -1"),
        ([1, 5, 1.5, 1], "sample '1': input must be a whole number from 0, but is 1.5"),
        ([1, "soon", 1, 1], "line 2, column 'time': 'soon' is not a number"),
        ([1, "", 1, 1], "line 2, column 'time': the event has no time"),
        (["", 5, 1, 1], "line 2, column 'sample': the event has no sample"),
        ([1, 5, 1, 0], "column 'label': it differs from line 2, of the same sample"),
        ([1, 2**53, 1, 1], "subtract an origin"),
    ],
)
def test_a_bad_row_is_named(tmp_path, row, message):
    with pytest.raises(ValueError, match=message):
        lab.load_data(write(tmp_path / "a.csv", [row, *ROWS]))


def test_labels_that_could_be_off_by_one_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", sample=SAMPLE + 1, time=TIME, input=INPUT, label=[*LABELS, 0])
    with pytest.raises(ValueError, match="events of 40 samples, and arrays of 41 entries"):
        lab.load_data(tmp_path / "a.npz")
