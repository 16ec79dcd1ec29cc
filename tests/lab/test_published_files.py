"""Tables and arrays in the forms in which the field publishes them. Each must equal its plain twin."""

import gzip
import sys
import zipfile
from datetime import date, timedelta

import numpy as np
import openpyxl
import pytest
import torch
from torch import nn

from firstspike.lab import Reading, load_data, load_inputs
from firstspike.network import set_legend

NAMES = ["size", "home town", "kind"]
ROWS = [
    [row / 8 + 0.001, ["Köln", "New York", "Oslo"][row % 3], ["cat", "dog"][row % 2]] for row in range(30)
]
ARFF = """% A comment.
@RELATION pets

@ATTRIBUTE\tsize\tINTEGER [0, 4]
@attribute 'home town' {Köln , 'New York',Oslo}
@attribute kind {cat,dog}
@data
"""
IMAGES = np.random.default_rng(0).integers(0, 256, (24, 5, 5), np.uint8)
LABELS = np.arange(24, dtype=np.uint8) % 3
PARTS = {"train": slice(12), "val": slice(12, 18), "test": slice(18, 24)}


def text(rows, delimiter=","):
    return "".join(delimiter.join(map(str, row)) + "\n" for row in rows)


def written(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def workbook(path, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


@pytest.fixture
def assert_plain(tmp_path):
    plain = load_data(written(tmp_path / "plain.csv", text([NAMES, *ROWS])), Reading(label="kind"))

    def check(data):
        assert (data.legend.feature_names, data.legend.class_names) == (
            plain.legend.feature_names,
            ("cat", "dog"),
        )
        for part, twin in ((data.train, plain.train), (data.test, plain.test)):
            assert torch.equal(part.x, twin.x)
            assert torch.equal(part.labels, twin.labels)

    return check


@pytest.mark.parametrize("name", ["pets.test", "pets", "pets.dat.gz", "pets.2024-01"])
def test_a_text_table_may_have_any_suffix(name, tmp_path, assert_plain):
    content = text([NAMES, *ROWS]).encode()
    path = written(tmp_path / name, gzip.compress(content) if name.endswith(".gz") else content)
    assert_plain(load_data(path, Reading(label="kind")))


@pytest.mark.parametrize("content", [b"\xd0\xcf\x11\xe0", b"\0\0\x08\1\0\0\0\2\0\1"])
def test_a_binary_file_of_another_kind_is_refused(content, tmp_path):
    with pytest.raises(ValueError, match=r"not UTF-8 text.*\.xlsx"):
        load_data(written(tmp_path / "pets.xls", content))


def test_a_folder_as_uci_publishes_adult(tmp_path):
    written(tmp_path / "adult.data", text(ROWS[:20], ", ") + "\n")
    written(tmp_path / "adult.test", "|1x3 Cross validator\n" + text(ROWS[20:], ", ").replace("\n", ".\n"))
    written(tmp_path / "adult.names", "| A description.")
    data = load_data(tmp_path, Reading(label="last"))
    assert data.test.x[:, 0].tolist() == [row[0] for row in ROWS[20:]]
    assert (len(data.train), data.test.labels.tolist()) == (20, [0, 1] * 5)


def test_arff_dense_and_sparse(tmp_path, assert_plain):
    dense = text(ROWS).replace("New York", "'New York'").replace("Oslo", '"Oslo" ') + "%\n"
    sparse = "".join(f"{{0 {a}, 1 '{b}'{', 2 dog' * (c == 'dog')}}}\n" for a, b, c in ROWS)
    assert_plain(load_data(written(tmp_path / "pets.ARFF", "\ufeff" + (ARFF + dense).replace("\n", "\r\n"))))
    assert_plain(load_data(written(tmp_path / "pets.arff.gz", gzip.compress((ARFF + sparse).encode()))))


def test_arff_with_gaps_strings_and_dates(tmp_path):
    header = ARFF.replace("@data", '@attribute born date "yyyy-MM-dd"\n@attribute name string\n@data')
    rows = [
        ["?" if a < 0.1 else a, "?", c, f"2020-01-1{int(2 * a)}", "Rex" + "i" * int(8 * a)]
        for a, _, c in ROWS
    ]
    path = written(tmp_path / "pets.arff", header + text(rows))
    with pytest.raises(ValueError, match=r"line 10, column .born.: .2020-01-10."):
        load_data(path, Reading(label="kind"))
    data = load_data(path, Reading(label="kind", ignore="born"))
    assert data.legend.feature_names == ("size",)
    assert "median" in data.notes[0]


@pytest.mark.parametrize(
    ("row", "problem"),
    [("1,Oslo", "format"), ("1,Oslo,cat,2", "format"), ("1,5%,cat", "nominal"), ("x,Oslo,cat", "numerical")],
)
def test_a_faulty_arff_row_is_named(row, problem, tmp_path):
    with pytest.raises(ValueError, match=f"line 9 is not valid ARFF.*{problem}"):
        load_data(written(tmp_path / "pets.arff", f"{ARFF}1,Oslo,dog\n{row}\n"))


def test_a_workbook_with_a_title_margins_and_an_empty_sheet(tmp_path, assert_plain):
    rows = [["Pets, as counted"], [], ["size", "home\ntown", "kind"], *ROWS[:9], [], *ROWS[9:]]
    path = workbook(tmp_path / "pets.xlsx", Pets=[[None, *row] for row in rows])
    assert_plain(load_data(path, Reading(label="kind")))


def test_a_workbooks_cells_keep_their_meaning(tmp_path):
    rows = [[row % 3 == 0, timedelta(minutes=row), date(2020, 1, 1 + row), row % 2] for row in range(20)]
    path = workbook(tmp_path / "cells.xlsx", Cells=[["yes", "wait", "day", "label"], *rows])
    with pytest.raises(ValueError, match=r"line 2, column 'day'"):
        load_data(path)
    x = load_inputs(path, nn.Linear(2, 2), Reading(ignore="day")).x
    assert x.tolist() == [[row % 3 == 0, 60 * row] for row in range(20)]


def test_a_workbook_with_several_sheets_needs_the_option(tmp_path, assert_plain, monkeypatch):
    path = workbook(tmp_path / "pets.xlsx", Notes=[["By hand"]], Pets=[NAMES, *ROWS])
    for sheet in (None, "Cats"):
        with pytest.raises(ValueError, match=r"--sheet with one of .*'Notes', 'Pets'"):
            load_data(path, Reading(sheet=sheet))
    assert_plain(load_data(path, Reading(label="kind", sheet="pets")))
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ValueError, match=r"firstspike\[xlsx\]"):
        load_data(path)


def test_a_damaged_workbook_is_refused(tmp_path):
    whole = workbook(tmp_path / "whole.xlsx", Pets=[NAMES, *ROWS])
    with pytest.raises(ValueError, match="damaged"):
        load_data(written(tmp_path / "cut.xlsx", whole.read_bytes()[:-100]))
    for cut in ("[Content_Types].xml", "xl/workbook.xml", "xl/worksheets/sheet2.xml"):
        with zipfile.ZipFile(whole) as source, zipfile.ZipFile(tmp_path / "cut.xlsx", "w") as target:
            for name in source.namelist():
                target.writestr(name, source.read(name)[: -200 if name == cut else None])
        with pytest.raises(ValueError, match="damaged"):
            load_data(tmp_path / "cut.xlsx")


@pytest.mark.parametrize("delimiter", ",\t ")
@pytest.mark.parametrize(("classes", "label"), [(["cat", "dog"], None), (["-1", "1"], "1")])
def test_a_header_one_cell_short_over_classes(delimiter, classes, label, tmp_path):
    rows = [[classes[row // 10], row / 8, row % 7 / 4] for row in range(20)]
    path = written(tmp_path / "short.txt", text([["a", "b"], *rows], delimiter))
    data = load_data(path, Reading(label=label))
    assert (data.legend.feature_names, data.legend.class_names) == (("a", "b"), tuple(classes))
    set_legend(network := nn.Linear(2, 2), data.legend)
    inputs = load_inputs(path, network)
    assert (inputs.x.tolist(), inputs.labels.tolist()) == ([row[1:] for row in rows], [0] * 10 + [1] * 10)


@pytest.mark.parametrize("label", [None, "last"])
def test_a_header_that_may_lack_its_last_name_is_refused(label, tmp_path):
    rows = [[town, size, row % 2] for row, (size, town, _) in enumerate(ROWS)]
    with pytest.raises(ValueError, match="one cell short; pass --label 1"):
        load_data(written(tmp_path / "short.csv", text([["town", "size"], *rows])), Reading(label=label))


def assert_holds(samples, part):
    assert torch.equal(samples.x, torch.from_numpy(IMAGES[PARTS[part]]).flatten(1) / 255)
    assert samples.labels.tolist() == LABELS[PARTS[part]].tolist()


def test_kmnists_four_files(tmp_path):
    for part in ("train", "test"):
        np.savez_compressed(tmp_path / f"kmnist-{part}-imgs.npz", IMAGES[PARTS[part]])
        np.savez_compressed(tmp_path / f"kmnist-{part}-labels.npz", LABELS[PARTS[part]])
    written(tmp_path / "kmnist_classmap.csv", "index,codepoint,char\n0,U+304A,お\n")
    data = load_data(tmp_path)
    assert_holds(data.train, "train")
    assert_holds(data.test, "test")
    assert_holds(load_inputs(tmp_path, nn.Linear(25, 3)), "test")
    written(tmp_path / "kmnist-test-imgs.npz", "cut")
    with pytest.raises(ValueError, match=r"kmnist-test-imgs\.npz: it is truncated"):
        load_data(tmp_path)


def medmnist(path, parts):
    arrays = {"images": IMAGES, "labels": LABELS[:, None]}
    np.savez(path, **{f"{part}_{name}": arrays[name][PARTS[part]] for part in parts for name in arrays})
    return path


def test_medmnists_validation_set_is_what_validation_scores(tmp_path):
    data = load_data(path := medmnist(tmp_path / "blood.npz", PARTS))
    assert "6 validation samples" in data.notes[0]
    assert_holds(data.test, "test")
    assert_holds(load_inputs(path, nn.Linear(25, 3)), "test")
    for chosen in data.for_validation(6), data.for_validation(10):
        assert_holds(chosen.train, "train")
        assert_holds(chosen.test, "val")
    fewer = data.for_validation(2).test.x
    assert [row in data.validation.x.tolist() for row in fewer.tolist()] == [True] * 2


def test_a_validation_set_stands_in_for_a_missing_test_set(tmp_path):
    data = load_data(medmnist(tmp_path / "blood.npz", ["train", "val"]))
    assert_holds(data.test, "val")
    assert data.validation is None


def test_a_folder_of_three_tables(tmp_path):
    for name, rows in (("train.csv", ROWS[:20]), ("validation.csv", ROWS[20:24]), ("test.csv", ROWS[24:])):
        written(tmp_path / name, text([NAMES, *rows]))
    written(tmp_path / "train.arff", "Another format of the same.")
    data = load_data(tmp_path, Reading(label="kind"))
    assert (len(data.train), len(data.validation), len(data.test)) == (20, 4, 6)
