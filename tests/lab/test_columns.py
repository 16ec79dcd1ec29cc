"""What becomes of each column: identifiers, gaps, categories and labels, in training and afterwards."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_diabetes
from torch import nn

from firstspike import load, save
from firstspike.lab import Reading, load_data, load_inputs
from firstspike.lab._data.splitting import stratified_test_rows
from firstspike.network import set_legend

pytestmark = pytest.mark.filterwarnings("ignore:column")

ROWS = 60
SORTED = np.repeat([0, 1], ROWS // 2)
HELD_OUT = stratified_test_rows(SORTED)
RANDOM = np.random.default_rng(0)
SIZE = RANDOM.normal(size=ROWS).round(2)
BITS = RANDOM.integers(0, 2, (ROWS, 4))
COUNT = np.arange(1, ROWS + 1)
SITE = np.array(["north", "south", "west"] * 20, object)


@pytest.fixture
def saved(tmp_path):
    def saved(*unnamed, name="data.csv", **named):
        frame = pd.DataFrame(named or np.column_stack([np.asarray(one, object) for one in unnamed]))
        frame.to_csv(tmp_path / name, index=False, header=bool(named))
        return tmp_path / name

    return saved


def network_for(data, **changes):
    network = nn.Sequential(nn.Linear(data.features, data.classes))
    set_legend(network, replace(data.legend, **changes))
    return network


def changed(values, rows, new):
    values = np.array(values, object)
    values[rows] = new
    return values


@pytest.mark.parametrize(
    "counter",
    [
        COUNT,
        COUNT - 1,
        COUNT[::-1],
        COUNT + 5000,
        COUNT * 3 + SORTED * 900,
        changed(COUNT, 7, 7),
        COUNT * 1.0,
    ],
)
def test_a_first_column_that_counts_is_no_input(saved, counter):
    path = saved(counter, SIZE, SORTED)
    data = load_data(path, Reading("last"))
    assert (data.features, data.left_out) == (1, ("1",))
    assert load_inputs(path, network_for(data)).x[:, 0].tolist() == SIZE.tolist()
    assert load_data(path, Reading("last", keep="1")).features == 2


@pytest.mark.parametrize(
    ("name", "values", "left_out"),
    [
        ("Id", changed(COUNT, [3, 9, 20], 1), True),
        ("patient_id", COUNT // 2 + 700, True),
        ("Sr. No.", COUNT * 7, True),
        ("plant", COUNT, True),
        ("rank", RANDOM.permutation(COUNT), False),
        ("year", COUNT + 1960, False),
        ("shop_id", COUNT % 3, False),
        ("index", SIZE, False),
    ],
)
def test_named_identifiers(saved, name, values, left_out):
    data = load_data(saved(size=SIZE, **{name: values}, label=SORTED))
    assert data.legend.feature_names == ("size", name)[: 2 - left_out]


def test_a_network_remembers_the_columns_of_a_table_without_names(saved, tmp_path):
    codes = RANDOM.permutation(900)[:ROWS]
    own = saved(codes, SORTED, BITS, name="own.csv")
    save(network_for(load_data(own, Reading("2", "1"))), tmp_path / "a.json")
    network = load(tmp_path / "a.json")
    for path, reading, labelled in [
        (own, Reading(), True),
        (own, Reading("2", "1"), True),
        (own, Reading(ignore="1"), True),
        (saved(codes, BITS, name="a.csv"), Reading(), False),
        (saved(BITS, name="b.csv"), Reading(), False),
        (saved(BITS, [""] * ROWS, name="c.csv"), Reading(), False),
        (saved(SORTED, BITS, name="d.csv"), Reading("1"), True),
        (saved(SORTED, BITS, name="d.csv"), Reading(ignore="1"), False),
        (saved(codes, BITS, SORTED, name="e.csv"), Reading("last"), True),
    ]:
        inputs = load_inputs(path, network, reading)
        assert inputs.x.tolist() == BITS.tolist()
        assert inputs.labels.tolist() == SORTED.tolist() if labelled else inputs.labels is None
    for columns in [(SORTED, BITS), ([1], BITS[:1]), (SORTED + 5, BITS)]:
        with pytest.raises(ValueError, match="ambiguous; pass --ignore 1 or --label 1"):
            load_inputs(saved(*columns), network)
    with pytest.raises(ValueError, match="takes 4 inputs, but there are 3"):
        load_inputs(saved(BITS[:, :3]), network)


def test_a_last_bit_is_not_taken_for_a_last_label(saved):
    network = network_for(load_data(saved(COUNT, BITS, SORTED), Reading("last")))
    with pytest.raises(ValueError, match="pass --ignore 1 or --label 5"):
        load_inputs(saved(COUNT, BITS), network)


def test_a_network_from_before_the_columns_were_kept_reads_its_table(saved):
    path = saved(COUNT, SIZE, SORTED)
    network = network_for(load_data(path, Reading("last", keep="1")), columns=None)
    inputs = load_inputs(path, network)
    assert (inputs.x.tolist(), inputs.labels.tolist()) == (np.c_[COUNT, SIZE].tolist(), SORTED.tolist())
    with pytest.raises(ValueError, match="line 3, column 2: a value is missing"):
        load_inputs(saved(COUNT, changed(SIZE, 2, "NA"), SORTED), network)


def test_a_measured_target_is_refused_and_many_classes_are_not():
    x, target = load_diabetes(return_X_y=True)
    with pytest.raises(ValueError, match=r"214 different numbers in 442 rows.*regression"):
        load_data((x, target))
    assert load_data((x, target), Reading(keep="last")).classes == 214
    x, bell = np.resize(SIZE, (4000, 1)), np.random.default_rng(0).normal(size=4000)
    for measured in (bell.round(1), (100 + 30 * bell).round()):
        with pytest.raises(ValueError, match="measured"):
            load_data((x, measured))
    for classes in (np.arange(4000) % 400 * 7, np.digitize(abs(bell), np.arange(1, 30) / 10), bell.round()):
        assert load_data((x, classes)).classes == len(set(classes))


@pytest.mark.parametrize("gap", ["", "NA", "n/a", "?", "NaN", " NULL "])
def test_a_gap_becomes_the_median_of_the_training_rows(saved, gap):
    path = saved(size=changed(SIZE, [0, 1, 40], gap), site=changed(SITE, 0, gap), label=SORTED)
    data = load_data(path)
    known = sorted(SIZE[~HELD_OUT & ~np.isin(COUNT, [1, 2, 41])])
    median = known[len(known) // 2]
    x = load_inputs(path, network_for(data)).x
    assert data.legend.feature_names == ("size", "site=north", "site=south", "site=west")
    assert x[:3].tolist() == [[median, 0, 0, 0], [median, 0, 1, 0], [SIZE[2], 0, 0, 1]]
    assert torch.equal(x[HELD_OUT], data.test.x)


@given(
    st.lists(st.floats(-1e9, 1e9) | st.none(), min_size=12, max_size=12),
    st.sampled_from(["east", "WEST", None]),
)
def test_nothing_is_learned_from_the_test_rows(sizes, site):
    frame = pd.DataFrame({"size": changed(SIZE, 0, None), "site": SITE, "label": SORTED})
    other = frame.assign(size=changed(frame["size"], HELD_OUT, sizes), site=changed(SITE, HELD_OUT, site))
    data, again = load_data(frame), load_data(other)
    assert data.legend.columns == again.legend.columns
    assert torch.equal(data.train.x, again.train.x)


@pytest.mark.parametrize(
    ("values", "names"),
    [
        (changed(SITE, [0, 3], "North"), ["north", "south", "west"]),
        (["AA", "Aa", "aa"] * 20, ["AA", "Aa", "aa"]),
        (["1st", "2nd", "3rd"] * 20, ["1st", "2nd", "3rd"]),
        (["0", "1", "2+"] * 20, ["0", "1", "2+"]),
        ([f"Smith, Mr. {i}" for i in COUNT], []),
        ([f"PC {i}" if i % 2 else i for i in COUNT], []),
        ([""] * ROWS, []),
    ],
)
def test_columns_of_words(saved, values, names):
    data = load_data(saved(size=SIZE, word=values, label=SORTED))
    assert data.legend.feature_names == ("size", *(f"word={name}" for name in names))
    assert ("left out" in data.notes[0]) == (not names)


@pytest.mark.parametrize("row", [HELD_OUT.argmin(), HELD_OUT.argmax()])
@pytest.mark.parametrize("values", [SIZE, BITS[:, 0]])
def test_a_stray_word_is_refused_in_any_row(saved, values, row):
    with pytest.raises(ValueError, match=f"line {row + 2}, column 'a': 'lost' is not a number"):
        load_data(saved(a=changed(values, row, "lost"), b=SIZE, label=SORTED))


def test_keep_takes_a_mixed_column_as_categories(saved):
    path = saved(a=changed(BITS[:, 0], HELD_OUT.argmin(), "lost"), label=SORTED)
    assert load_data(path, Reading(keep="a")).legend.feature_names == ("a=0", "a=1", "a=lost")


def test_a_table_of_words_alone_keeps_its_first_row(saved):
    columns = {
        "site": SITE,
        "tide": np.array(["low", "high"])[BITS[:, 0]],
        "kind": np.array(["e", "p"])[SORTED],
    }
    named, bare = (
        load_data(saved(**columns), Reading("kind")),
        load_data(saved(*columns.values()), Reading("3")),
    )
    assert (len(bare.train), bare.features) == (48, 5)
    assert torch.equal(named.train.x, bare.train.x)
    new = saved(["west"], ["low"])
    assert load_inputs(new, network_for(named), Reading(header=False)).x.tolist() == [[0, 0, 1, 0, 1]]


def test_frames_parquet_and_pairs_agree_with_text(saved, tmp_path):
    frame = pd.DataFrame(
        {
            "size": np.where(COUNT == 5, np.nan, SIZE),
            "legs": pd.array(changed(BITS[:, 0], 3, None), "Int64"),
            "wet": BITS[:, 1] > 0,
            "site": pd.Categorical(changed(SITE, 8, None)),
            "label": np.array(["cat", "dog"])[SORTED],
        },
        index=COUNT * 11,
    )
    frame.to_parquet(tmp_path / "a.parquet")
    expected, x = load_data(saved(**frame)), frame.drop(columns="label")
    whole = load_inputs(saved(**frame), network_for(expected)).x
    for source in (frame, tmp_path / "a.parquet", (x, frame["label"]), (x.to_numpy(), list(frame["label"]))):
        data = load_data(source)
        assert torch.equal(data.train.x, expected.train.x)
        assert torch.equal(data.test.labels, expected.test.labels)
        assert data.legend.class_names == ("cat", "dog")
        for inputs in (source, x, x.to_numpy()):
            assert torch.equal(load_inputs(inputs, network_for(data)).x, whole)
    assert load_data((torch.tensor(BITS).float(), torch.tensor(SORTED))).train.x.dtype == torch.float32


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ((BITS, SORTED[1:]), "one label for each of 60"),
        (pd.DataFrame({"a": changed(SIZE, 4, "lost"), "label": SORTED}), "row 4, column 'a': 'lost' is not"),
        (pd.DataFrame({"a": list(BITS), "label": SORTED}), "column 'a' holds list"),
        (pd.DataFrame({"a": pd.date_range("2024", periods=ROWS), "label": SORTED}), "is not a number"),
        (pd.DataFrame({"a": [], "label": []}), "no samples"),
        (None, "not numbers"),
    ],
)
def test_what_is_unfit_in_memory_is_refused(source, message):
    with pytest.raises(ValueError, match=f"cannot read the data: .*{message}"):
        load_data(source)


def test_only_a_table_loads_pyarrow():
    code = "import sys, firstspike.cli, firstspike.lab.sweep; print({'pandas', 'pyarrow'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "set()\n"
