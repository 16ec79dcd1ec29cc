"""Text tables as people save them."""

import csv
import gzip
import io
import math
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch import nn

from firstspike import SpikeLayer
from firstspike.lab import Architecture, Reading, load_data, load_inputs, new_network
from firstspike.lab._data.tables import text
from firstspike.lab._data.tables.layout import TextLayout
from firstspike.network import Legend, set_legend

HEADER = ["length", "mass", "offset", "species"]
CLASSES = ("grün", "Iris virginica", "setosa")
X = [[1.25 + i, 1234.5 * (i + 1), -0.125 * i] for i in range(9)]
ROWS = [[*map(str, x), CLASSES[i % 3]] for i, x in enumerate(X)]
LEGEND = Legend("features", tuple(HEADER[:3]), CLASSES, "species")


def table(rows=(HEADER, *ROWS), delimiter=",", **options):
    out = io.StringIO()
    csv.writer(out, delimiter=delimiter, lineterminator="\n", **options).writerows(rows)
    return out.getvalue()


def numbers_as(spell, delimiter=";"):
    return table([HEADER, *([*map(spell, x), row[3]] for x, row in zip(X, ROWS, strict=True))], delimiter)


def german(value, thousands="."):
    return f"{value:,}".translate(str.maketrans(",.", thousands + ","))


def network(legend=LEGEND, first=None):
    network = nn.Sequential(first or nn.Linear(3, 3))
    set_legend(network, legend)
    return network


@pytest.fixture
def saved(tmp_path):
    def saved(content, name="data.csv"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return tmp_path / name

    return saved


CLEAN = table()
FORMS = {
    "clean": CLEAN,
    "byte-order mark and CRLF": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "tabs": table(delimiter="\t"),
    "semicolons": table(delimiter=";"),
    "spaces": table(delimiter=" "),
    "quoted": table(quoting=csv.QUOTE_ALL),
    "padded": CLEAN.replace(",", " , "),
    "decimal commas": numbers_as(lambda value: str(value).replace(".", ",")),
    "quoted decimal commas": numbers_as(lambda value: str(value).replace(".", ","), ","),
    "thousands points": numbers_as(german),
    "thousands spaces": numbers_as(lambda value: german(value, "\N{NO-BREAK SPACE}"), "\t"),
    "thousands commas": numbers_as("{:,}".format, ","),
    "exponents": numbers_as("{:.8E}".format),
    "true minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "title": "Flowers, measured in 2024\n\n" + CLEAN,
    "padded title": "Flowers,,,\nRows,9,,\n,,,\n" + CLEAN,
    "title as wide as the table": "Flowers, wild, dried, weighed\n\n" + CLEAN,
    "year as title": "2024\n" + CLEAN,
    "separator line": "sep=;\n" + table(delimiter=";"),
    "group names": "size,,position,\n" + CLEAN,
    "numpy header": "# " + CLEAN,
    "blank rows": table([HEADER, [], *ROWS[:4], [""] * 4, ["  "], *ROWS[4:], [""] * 4, []]),
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": table([["", *row] for row in [HEADER, *ROWS]]),
    "pandas index": table([["", *HEADER], *([i, *row] for i, row in enumerate(ROWS))]),
    "id column": table([["Id", *HEADER], *([i + 1, *row] for i, row in enumerate(ROWS))]),
    "R's write.table": table(
        [HEADER, *([str(i + 1), *x, row[3]] for i, (x, row) in enumerate(zip(X, ROWS, strict=True)))],
        " ",
        quoting=csv.QUOTE_NONNUMERIC,
    ),
    "R's row names, unquoted": table([HEADER, *([f"plant{i}", *row] for i, row in enumerate(ROWS))], "\t"),
    "title above R's header": "Flowers\n\n" + table([HEADER, *([i + 1, *row] for i, row in enumerate(ROWS))]),
    "title one cell short": "Flowers,wild,dried\n" + CLEAN,
    "ids, and a delimiter after each row": table(
        [["id", *HEADER], *([i + 1, *row, ""] for i, row in enumerate(ROWS))]
    ),
    "aligned": table(delimiter=" ").replace("5 ", "5    "),
    "spaces before quotes": table(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "decomposed accent": CLEAN.replace("ü", "u\u0308", 1),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_data(saved, form):
    path = saved(FORMS[form], "DATA.CSV")
    data, inputs = load_data(path), load_inputs(path, network())
    assert data.legend == LEGEND
    assert inputs.x.tolist() == X
    assert inputs.labels.tolist() == [0, 1, 2] * 3
    assert torch.equal(load_inputs(path, new_network(data, Architecture((2,)))).held_out().x, data.test.x)
    assert sorted(data.train.x.tolist() + data.test.x.tolist()) == X


@pytest.mark.parametrize(
    ("name", "pack"),
    [("iris.data", bytes), ("a.csv.gz", gzip.compress), ("A.DATA.GZ", gzip.compress), ("b.tsv.gz", bytes)],
)
def test_suffixes_and_gzip(saved, name, pack):
    assert load_inputs(saved(pack(CLEAN.encode()), name), network()).x.tolist() == X


def test_a_cut_gzip_file_is_refused(saved):
    with pytest.raises(ValueError, match="truncated or damaged"):
        load_data(saved(gzip.compress(CLEAN.encode())[:-9], "a.csv.gz"))


def changed(old, new):
    assert old in CLEAN
    return CLEAN.replace(old, new, 1)


REFUSED = [
    ('a,label\n"1,234",x\n5,y\n', "line 2, column 'a': '1,234' could be 1.234 or 1234"),
    ('a,b,label\n"1,234",0.5,x\n5,1.5,y\n', "'1,234' could be"),
    ("a;label\n1.234;x\n5.678;y\n", "'1.234' could be"),
    ("a;b;label\n1.234;0,5;x\n5;1,5;y\n", "'1.234' could be 1.234 or 1234"),
    ("a\tlabel\n1.234\tx\n56\ty\n", "could be 1.234"),
    ("a;label\n1.5;x\n2,5;y\n", "line 3.*different decimal marks"),
    ("a,b,label\n1,5,2,5,x\n3,5,4,5,y\n", "line 1 has 3 cells but line 2 has 5"),
    (changed("2469.0", "2,469.0"), "line 3 has 5 cells"),
    (changed("2469.0,", ""), "line 3 has 3 cells"),
    (changed("2469.0", "inf"), "line 3, column 'mass'.*--spike-times"),
    *((changed("2469.0", cell), f"line 3, column 'mass': '{cell}' is not a number") for cell in
      ["broken", "-", "#DIV/0!", "24_69", "10²", "12%", "2024-01-02", "1 2", "1.2.3", "5-"]),
    (changed("2469.0", "1e999"), "too large"),
    (changed("2469.0", "-inf"), "'-inf' is not"),
    (changed("species\n", "species\ncm,g,cm,\n"), "no row of units"),
    (changed("mass", "length"), "2 columns 'length'"),
    (changed("mass", ""), "column 2 no name"),
    (changed("setosa", "Setosa"), "'setosa' looks like 'Setosa' in line 4"),
    (changed("setosa", ""), "line 4.*label is empty"),
    (changed("setosa", "NA"), "label is 'NA'"),
    (changed("setosa", "\x1b[2J"), "control code"),
    (changed("setosa", '"setosa'), "line 4.*quotation mark"),
    (changed("grün", '"grün').replace("setosa", 'setosa"', 1), "line break"),
    (CLEAN + "1,2,3,Total\n", "summary"),
    (CLEAN.encode("cp1252"), "not UTF-8"),
    (CLEAN.encode("utf-16"), "CSV UTF-8"),
    ("", "is empty"),
    (table([HEADER]), "no rows"),
    (table([row[:3] for row in [HEADER, *ROWS]]), "pass --label.*'length', 'mass'"),
    ("sex,age,alive\n" + "f,30.5,1\nm,41.5,0\n" * 4, "pass --label"),
    ("a,class,label\n1,2,3\n4,5,6\n", "choose one with --label"),
    *(("a,b,label\n" + "".join(f"1,{form.format(i)},{i % 2}\n" for i in range(1, 9)), "not a number.*ignore")
      for form in ["{}%", "${}", "{}.5 kg", "EUR {}.50", "2024-01-0{}", "{}:30"]),
    ("a,b,note,label\n1,2,\"x,p\n3,4,y\",q\n" + "5,6,z,p\n" * 4, "line 2.*stray quote"),
    (CLEAN + CLEAN, "second header"),
    ("a,label\n1,5,x\n3,5,y\n", "line 1 has 2 cells but line 2 has 3"),
    ("a,label\n1,x\n2,x\n", "only the class 'x'"),
    ("a,label\n1,x\n2,y\n", "no class has two samples"),
    ("a,label\n" + "".join(f"1,{i}.5\n" for i in range(30)), "too many for classes"),
    ("red,low\nblue,high\n", "could be names or data"),
    ("0,1,2\n0.5,1.5,0\n2.5,3.5,1\n", "--header or --no-header"),
    (table([[400, 410, 420, "kind"], *ROWS]), "could be names or data"),
]  # fmt: skip


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[message for _, message in REFUSED])
def test_what_is_unclear_is_refused_with_its_cause(saved, content, message):
    with pytest.raises(ValueError, match=rf"cannot read .*data\.csv: .*{message}"):
        load_data(saved(content))


def test_options_settle_what_is_unclear(saved):
    path, one = saved("a;b\n1,234;7\n"), network(Legend(), nn.Linear(2, 2))
    assert load_inputs(path, one, Reading(decimal="comma")).x.tolist() == [[1.234, 7]]
    assert load_inputs(path, one, Reading(decimal="point")).x.tolist() == [[1234, 7]]
    path = saved("0,1\n2,3\n")
    assert load_inputs(path, one, Reading(header=True)).x.tolist() == [[2, 3]]
    assert load_inputs(path, one, Reading(header=False)).x.tolist() == [[0, 1], [2, 3]]
    data = load_data(saved(CLEAN), Reading(label="SPECIES", ignore=["Mass", "3"]))
    assert data.legend.feature_names == ("length",)
    with pytest.raises(ValueError, match="'kind' is no column; the columns are 'length'"):
        load_data(saved(CLEAN), Reading(label="kind"))


def test_other_cells_can_prove_the_meaning_of_a_mark(saved):
    one = network(Legend(), nn.Linear(2, 2))
    for content, row in [
        ("a;b\n1,234;0,5\n", [1.234, 0.5]),
        ("a;b\n1.234;5.678,5\n", [1234, 5678.5]),
        ('a,b\n"1,234","1,234,567"\n', [1234, 1234567]),
        ("a\tb\n1.234\t5\n", [1.234, 5]),
        ("a,b\nTRUE,1.234\n", [1, 1.234]),
        ("TRUE,false\n", [1, 0]),
        ("Na,NA\n1.5,2\n", [1.5, 2]),
    ]:
        assert load_inputs(saved(content), one).x.tolist() == [row]


def test_a_table_without_a_header_keeps_its_first_row(saved):
    data = load_data(saved(table(ROWS)))
    assert data.legend == Legend("features", None, CLASSES, "4")
    assert len(data.train) + len(data.test) == 9
    for rows in (ROWS, X):
        assert load_inputs(saved(table(rows)), network()).x.tolist() == X
    numbered = saved(table([[i % 2, *x] for i, x in enumerate(X)]))
    legend = load_data(numbered, Reading(label="1")).legend
    assert load_inputs(numbered, network(legend, nn.Linear(3, 2))).x.tolist() == X


def test_numbers_as_labels_are_sorted_by_value_and_keep_their_names(saved):
    data = load_data(saved("a,label\n" + "1,10\n2,2.0\n3,-1\n4,2\n5,1e1\n6,-1\n"))
    assert data.legend.class_names == ("-1", "2", "10")
    by_x = dict(zip(data.train.x[:, 0].tolist(), data.train.labels.tolist(), strict=True))
    assert by_x.items() <= {1: 2, 2: 1, 3: 0, 4: 1, 5: 2, 6: 0}.items()


def test_the_split_is_stratified_and_fixed_for_all_releases(saved):
    labels = ["a"] * 20 + ["b"] * 10 + ["c"] * 2 + ["d"]
    data = load_data(saved(table([["row number", "label"], *enumerate(labels)])))
    assert data.test.labels.bincount(minlength=4).tolist() == [4, 2, 1, 0]
    assert data.test.x[:, 0].tolist() == [2, 11, 16, 17, 20, 24, 30]
    assert repr(data) == (
        "Dataset(data.csv: 26 training and 7 test samples, 1 feature ('row number'), "
        "4 classes ('a', 'b', 'c', 'd') from column 'label')"
    )


def test_a_folder_gives_its_own_test_set_matched_by_name(saved, tmp_path):
    saved(CLEAN, "flowers_train.csv")
    saved(table([[name.upper() for name in HEADER[::-1]], ROWS[2][::-1]], "\t"), "flowers_test.tsv")
    data = load_data(tmp_path)
    assert (data.train.x.tolist(), data.test.x.tolist(), data.test.labels.tolist()) == (X, [X[2]], [2])
    assert load_inputs(tmp_path, network()).held_out().x.tolist() == [X[2]]
    saved(CLEAN, "test.csv")
    with pytest.raises(ValueError, match="needs one test file"):
        load_data(tmp_path)


def test_inputs_are_matched_by_name_and_labels_may_be_missing(saved):
    inputs = load_inputs(saved('note,Offset,mass,LENGTH\n"two\nlines",3,2,1\n\n,6,5,4\n'), network())
    assert (inputs.x.tolist(), inputs.labels, inputs.lines.tolist()) == ([[1, 2, 3], [4, 5, 6]], None, [2, 5])
    assert load_inputs(saved(changed("grün", "")), network()).labels[:3].tolist() == [-1, 1, 2]
    assert load_inputs(saved(changed("setosa", "SETOSA")), network()).labels[2] == 2
    for content, message in [
        (changed("mass", "weight"), "lacks the input 'mass'"),
        (changed("setosa", "rose"), "line 4.*'rose' is none of the classes"),
        ("1,2\n3,4\n", "takes 3 inputs, but there are 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_inputs(saved(content), network())


def test_an_empty_cell_is_a_spike_that_never_comes(saved):
    never, spiking = math.inf, network(Legend(), SpikeLayer(3, 2))
    path = saved("a,b,c,label\n,,,0\n1,,inf,1\n,2,,0\n3,4,,1\n")
    rows = [[never] * 3, [1, never, never], [never, 2, never], [3, 4, never]]
    assert load_inputs(path, spiking).x.tolist() == rows
    data = load_data(path, Reading(spike_times=True))
    gaps = load_inputs(saved("a,b,c\n1,,3\n1,2,3\n,2,3\n4,5,6\n"), spiking)
    assert set(gaps.pairs(20)) == {(1, 3), (3, 1)}
    for first in ("inf,inf,inf\n", "a,b,c\ninf,,\n"):
        assert load_inputs(saved(first + "1,,\n"), spiking).x.tolist() == rows[:2]
    assert load_inputs(saved("1,,\n,2,\n"), spiking).x.tolist() == rows[1:3]
    assert sorted(data.train.x.tolist() + data.test.x.tolist()) == sorted(rows)
    with pytest.raises(ValueError, match="starts with a spiking layer"):
        load_inputs(path, network(Legend()), Reading(spike_times=True))
    for content, message in [
        ("a,b,c\n1,2,3\n,,\n4,5,6\n", "line 3 could be"),
        ("a,b,c\n1,nan,3\n4,5,6\n", "or inf"),
    ]:
        with pytest.raises(ValueError, match=message):
            load_inputs(saved(content), spiking)


def test_a_network_trained_on_images_gets_a_table_of_pixels_scaled(saved):
    pixels = network(Legend("pixels"))
    assert load_inputs(saved("0,51,255\n"), pixels).x.tolist() == [[0, 0.2, 1]]
    assert load_inputs(saved("0,0.2,1\n"), pixels).x.tolist() == [[0, 0.2, 1]]
    with pytest.raises(ValueError, match="takes pixels"):
        load_inputs(saved("0,-2.5,1\n"), pixels)


def test_rows_past_the_first_block_are_read_and_checked(saved, monkeypatch):
    monkeypatch.setattr(text, "_BLOCK", 50)
    content = table([HEADER, *ROWS * 40])
    assert load_inputs(saved(content), network()).x.tolist() == X * 40
    with pytest.raises(ValueError, match="line 362, column 'mass'"):
        load_data(saved(content + "1,x,3,setosa\n"))


def test_plain_tables_never_take_the_slow_path(saved, monkeypatch):
    monkeypatch.delattr(text, "_strict_block")
    for form in ("clean", "byte-order mark and CRLF", "tabs", "spaces", "quoted", "decimal commas", "title"):
        assert load_inputs(saved(FORMS[form]), network()).x.tolist() == X


CELLS = st.sampled_from(
    ["1", "2.5", "", " ", "é", " a", '"b"', '"c,;"', '"d""e"', '""', ' "f"', '"g\nh"', 'i"', '"']
)


@settings(max_examples=300)
@given(
    st.lists(st.lists(CELLS, min_size=3, max_size=3) | st.lists(CELLS, max_size=4), max_size=5),
    st.sampled_from(",;\t| "),
    st.integers(1, 40),
)
def test_the_quick_split_in_any_blocks_agrees_with_the_slow_one(tmp_path_factory, rows, delimiter, block):
    path = tmp_path_factory.getbasetemp() / "cells.csv"
    path.write_text("\n".join(map(delimiter.join, [["1", "2", "3"]] * 4 + rows)), "utf-8")

    def read(**changes):
        changes["find_layout"] = lambda *_: TextLayout(delimiter, 3, None, 1)
        try:
            with mock.patch.multiple(text, **changes):
                found = text.read_text(path, False, ())
        except ValueError as error:
            return str(error)
        cells = [[cell.strip() for cell in column.to_pylist()] for column in found.columns]
        return cells, found.lines.tolist(), found.empty_line

    assert read(_BLOCK=block, _BLOCK_PER_COLUMN=0) == read(_plain_block=lambda *_: None)


@given(
    st.lists(st.tuples(*[st.floats(allow_nan=False, allow_infinity=False)] * 3), min_size=1, max_size=6),
    st.sampled_from(",;\t|"),
    st.sampled_from(".,"),
)
def test_any_floats_come_back_bit_for_bit_or_are_called_unclear(tmp_path_factory, rows, delimiter, mark):
    path = tmp_path_factory.getbasetemp() / "floats.csv"
    path.write_text(
        table([HEADER[:3], *([repr(x).replace(".", mark) for x in row] for row in rows)], delimiter)
    )
    try:
        x = load_inputs(path, network()).x
    except ValueError as error:
        if "could be" not in str(error):
            raise
        x = load_inputs(path, network(), Reading(decimal="point" if mark == "." else "comma")).x
    assert x.numpy().tobytes() == np.array(rows).tobytes()


def test_an_error_that_names_an_option_tells_python_where_it_goes(tmp_path):
    path = tmp_path / "table.csv"
    path.write_text("size,colour,kind\n" + "1,red,a\n2,blue,b\n3,red,b\n4,blue,a\n" * 3)
    with pytest.raises(ValueError, match="--label") as refusal:
        load_data(path)
    assert refusal.value.__notes__ == ["In Python, give such an option as reading=lab.Reading(label=...)."]
    assert load_data(path, reading=Reading(label="kind")).classes == 2
