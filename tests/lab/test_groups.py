"""Rows that belong together stay on one side of every split, and validation rows set nothing."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from firstspike import lab
from firstspike.lab import Reading, load_data
from firstspike.lab._data.splitting import stratified_test_rows, validation_rows


def visits(patients=100, each=6, seed=0):
    """Features that tell only the patient, who has a random label. Column `a` gives the patient back."""
    random = np.random.default_rng(seed)
    patient = random.permutation(np.repeat(np.arange(patients), each))
    features = random.normal(size=(patients, 4))[patient] + 0.01 * random.normal(size=(len(patient), 4))
    frame = pd.DataFrame(features, columns=list("bcde"))
    frame.insert(0, "a", random.permutation(patients)[patient] + 0.1 + 0.01 * random.random(len(patient)))
    return frame.assign(label=(random.permutation(patients) % 2)[patient]), patient


def owners(samples):
    return set(samples.x[:, 0].long().tolist())


def assert_apart(data):
    validated = data.for_validation(len(data.train) // 4)
    assert not owners(data.train) & owners(data.test)
    assert not owners(validated.train) & owners(validated.test)
    assert 0.15 < len(data.test) / (len(data.train) + len(data.test)) < 0.3
    assert data.features == 5


@pytest.mark.parametrize(
    ("name", "form", "patients", "reading"),
    [
        ("patient_id", "{}", 100, Reading()),
        ("patient_id", "P-{:03}", 100, Reading()),
        ("patient_id", "{}", 10, Reading()),
        ("PatientID", "90071992547409{:05}", 100, Reading()),
        ("Patient No.", "{}", 100, Reading()),
        ("subject", "S{}", 15, Reading()),
        ("shop_id", "{}", 15, Reading()),
        ("mrn", "{}", 100, Reading()),
        ("who", "Smith the {}th", 100, Reading()),
        ("", "{}", 100, Reading()),
        ("patient_id", "{}", 100, Reading(ignore="patient_id")),
        ("who", "{}", 100, Reading(ignore="who")),
        ("ward", "{}", 15, Reading(group="ward")),
    ],
)
def test_an_identifier_is_no_input_and_stays_on_one_side(tmp_path, name, form, patients, reading):
    frame, patient = visits(patients)
    frame.insert(0, name, list(map(form.format, patient)))
    frame.to_csv(tmp_path / "a.csv", index=False)
    data = load_data(tmp_path / "a.csv", replace(reading, label="label"))
    assert_apart(data)
    assert "stay on one side" in data.notes[-1]


def test_an_identifier_counts_in_every_container(tmp_path):
    frame, patient = visits()
    indexed, x, y = frame.set_index(pd.Index(patient, name="patient_id")), frame.iloc[:, :5], frame["label"]
    indexed.to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", x=x, y=y, groups=patient)
    np.savez(tmp_path / "b.npz", x=x, y=y, ward=patient)
    np.savetxt(tmp_path / "a.csv", np.c_[x, patient, y], "%.8g", ",")
    for source, reading in [
        (indexed, None),
        ((indexed.iloc[:, :5], y), None),
        (tmp_path / "a.parquet", None),
        (tmp_path / "a.npz", None),
        (tmp_path / "b.npz", Reading(group="ward")),
        (tmp_path / "b.npz", Reading(ignore="ward")),
        (tmp_path / "a.csv", Reading("last")),
    ]:
        assert_apart(load_data(source, reading))


def test_random_labels_of_patients_score_as_chance():
    frame, patient = visits(200)
    frame = frame.assign(patient_id=patient)
    architecture, recipe = lab.Architecture((128,), "relu"), lab.Recipe(40, batch_size=64)
    assert lab.train(load_data(frame), architecture, recipe).accuracy < 0.65
    assert lab.train(load_data(frame, Reading(group="none")), architecture, recipe).accuracy > 0.8


def test_a_kept_identifier_is_an_input_and_still_groups():
    frame, patient = visits()
    data = load_data(frame.assign(patient_id=patient), Reading(keep="patient_id"))
    assert (data.features, owners(data.train) & owners(data.test)) == (6, set())


def test_copies_stay_together_whatever_their_row_numbers_and_gaps():
    frame = visits(each=1)[0].assign(site=["north", "south"] * 50)
    frame.loc[::7, "b"] = np.nan
    copied = pd.concat([frame] * 4, ignore_index=True).reset_index(names="id")
    data = load_data(copied, Reading("label"))
    assert (len(data.test), owners(data.train) & owners(data.test)) == (80, set())


def test_rows_that_are_equal_by_chance_and_ordinary_columns_split_as_before():
    random = np.random.default_rng(0)
    bits, age = random.integers(0, 2, (400, 2)), random.integers(18, 90, 400)
    noisy = np.sort(age + 20 * random.normal(size=400) > 50)
    for x, labels in [
        (bits, bits[:, 0] ^ bits[:, 1]),
        (np.c_[age, random.random(400)], age > 50),
        (np.c_[age, random.random(400)], noisy),
    ]:
        data = load_data((x, labels.astype(int)))
        assert data.test.x.tolist() == x[stratified_test_rows(labels.astype(int))].tolist()


def test_missing_identifiers_link_nothing_and_nested_ones_link_all():
    frame, patient = visits()
    assert len(load_data(frame.assign(patient_id=np.where(patient < 30, patient, np.nan))).test) > 100
    assert_apart(load_data(frame.assign(visit_id=np.arange(600), patient_id=patient, site_id=patient // 4)))


def test_identifiers_that_link_all_rows_need_a_choice():
    frame, patient = visits()
    frame = frame.assign(user_id=patient, film_id=np.arange(600) % 40)
    with pytest.raises(ValueError, match=r"'user_id' and column 'film_id' link most rows.*--group"):
        load_data(frame)
    assert_apart(load_data(frame, Reading(group="user_id")))
    with pytest.raises(ValueError, match="no class has two samples that differ in column 'ward'"):
        load_data(frame.assign(ward=frame["label"]), Reading(group="ward"))


def test_a_given_test_set_is_kept_and_its_shared_patients_are_counted(tmp_path):
    frame, patient = visits()
    frame = frame.assign(patient_id=patient)
    frame[patient < 90].to_csv(tmp_path / "train.csv", index=False)
    frame[patient >= 80].to_csv(tmp_path / "test.csv", index=False)
    data = load_data(tmp_path)
    assert "60 test rows share their 'patient_id'" in data.notes[-1]
    validated = data.for_validation(100)
    assert (len(validated.test), owners(validated.train) & owners(validated.test)) == (102, set())


def test_validation_rows_set_no_median_and_no_category():
    row = np.arange(200)
    frame = pd.DataFrame(
        {"row": row + 0.5, "size": np.where(row % 9, row, np.nan), "site": "a", "label": row % 2}
    )
    frame.loc[::3, "site"] = "b"
    data = load_data(frame).for_validation(60)
    chosen = data.test.x[:, 0].long().tolist()
    frame.loc[chosen, ["size", "site"]] = 1e9, "elsewhere"
    again = load_data(frame).for_validation(60)
    assert again.legend.columns == data.legend.columns
    assert torch.equal(again.train.x, data.train.x)
    assert again.test.x[:, 1:].tolist() == [[1e9, 0, 0]] * 60


@settings(max_examples=200, derandomize=True)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(0, 12)), min_size=2, max_size=40), st.integers(1, 39)
)
def test_no_group_is_split_and_rows_alone_split_as_without_groups(rows, held_out):
    labels, groups = np.array(rows).T
    test = stratified_test_rows(labels, groups)
    assert not {*groups[test]} & {*groups[~test]}
    assert not test.all()
    alone, held_out = np.arange(len(rows)), min(held_out, len(rows) - 1)
    assert stratified_test_rows(labels, alone).tolist() == stratified_test_rows(labels).tolist()
    plain, grouped = (validation_rows(len(rows), held_out, one)[1].tolist() for one in (None, alone))
    assert plain == grouped
    if len({*groups}) > 1:
        rest, chosen = validation_rows(len(rows), held_out, groups)
        assert (len(rest) > 0, len(chosen) > 0, {*groups[rest]} & {*groups[chosen]}) == (True, True, set())


def test_a_long_table_is_judged_like_a_short_one():
    frame, patient = visits(1000)
    counts = np.random.default_rng(1).integers(0, 256, len(frame))
    data = load_data(frame.assign(who=patient, count=counts))
    assert (data.left_out, owners(data.train) & owners(data.test)) == (("who",), set())


def test_an_ignored_column_or_an_index_may_hold_anything():
    frame = visits()[0].assign(photo=[b"ok", b"\xff"] * 300, parts=[[1, 2]] * 600, wave=1j)
    for index in (pd.interval_range(0, 600), pd.period_range("2024", periods=600), np.zeros(600)):
        assert len(load_data(frame.set_index(index), Reading(ignore=["photo", "parts", "wave"])).test) == 120
