import codecs
import random

import pytest

from firstspike.lab import Architecture, Recipe
from firstspike.lab.sweep import Cell, Measures, grid, read_grid
from firstspike.lab.sweep._grid import MAX_FILE_BYTES

CLEAN = """data = "digits"
width = [4, 8]
depth = 2
model = ["spiking", "relu"]  # ü
learning_rate = 1
lines = 2
"""


@pytest.fixture
def file(tmp_path):
    return tmp_path / "sweep.toml"


def test_lists_are_axes():
    assert grid({"data": "digits", "width": [4, 8], "depth": 2, "seed": range(2), "lines": 3}) == [
        Cell("digits", Architecture((width, width)), Recipe(seed=seed), Measures(lines=3))
        for width in (4, 8)
        for seed in (0, 1)
    ]


def test_grids_take_the_top_as_defaults_and_share_their_common_cells(file):
    file.write_text(
        'data = "digits"\nepochs = 3\n[[grid]]\nwidths = [[8, 4], [8]]\n'
        "[[grid]]\nwidth = 8\nepochs = [3, 5]\n"
    )
    found = [(cell.architecture.widths, cell.recipe.epochs) for cell in read_grid(file)]
    assert found == [((8, 4), 3), ((8,), 3), ((8,), 5)]


@pytest.mark.parametrize(
    "saved",
    [
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode(),
        codecs.BOM_UTF8 + ("\n\n" + CLEAN.rstrip()).replace("\n", " \r\n\r\n").encode(),
    ],
)
def test_files_as_editors_save_them(file, saved):
    file.write_bytes(CLEAN.encode())
    clean = read_grid(file)
    file.write_bytes(saved)
    assert read_grid(file) == clean
    assert len(clean) == 4


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("widht = 4", "unknown key 'widht'; did you mean 'width"),
        ("Epochs = 4", "did you mean 'epochs'"),
        ("zzz = 4", "the keys are data, width"),
        ("[training]\nepochs = 1", r"unknown table \[training\]"),
        ("[[grid]]\nsed = 1", "did you mean 'seed'"),
        ("grid = 3", r"\[\[grid\]\]"),
        ("epochs = 1.5", "epochs cannot be 1.5"),
        ("epochs = true", "epochs cannot be True"),
        ("epochs = [1, -1]", "epochs must be at least 0"),
        ("signed = 1", "signed cannot be 1"),
        ('model = "ReLU"', "choose from spiking, relu"),
        ('learning_rate = "0,01"', "learning_rate cannot be '0,01'"),
        ("learning_rate = 0,01", "not valid TOML.*line 2"),
        ("My first sweep", "not valid TOML.*line 2"),
        ("deadline = inf", "deadline must be finite"),
        ("seed = []", "seed is an empty list"),
        ("widths = [64, 32]", r"width = \[64, 32\]"),
        ("widths = [[4]]\ndepth = 2", "either widths"),
        ("depth = 99999999999", "depth must be from 0 to"),
        ("every = 0", "every must be at least 1"),
        ("test_samples = 1", "test_samples must be at least 3"),
        (f"seed = {list(range(1000))}\nepochs = {list(range(1000))}", "1,000,000 cells"),
        ("seed = " + "[" * 10_000, "nested too deeply"),
        ("#" * MAX_FILE_BYTES, "limited to 1 MiB"),
    ],
    ids=lambda text: text[:20],
)
def test_a_mistake_is_named(file, line, message):
    file.write_text(f'data = "digits"\n{line}\n')
    with pytest.raises(ValueError, match=f"sweep.toml.*{message}"):
        read_grid(file)


@pytest.mark.parametrize(
    ("saved", "message"),
    [(b"", "data is missing"), (CLEAN.encode("utf-16"), "not UTF-8"), (CLEAN.encode("latin-1"), "not UTF-8")],
)
def test_an_unreadable_file_is_named(file, saved, message):
    file.write_bytes(saved)
    with pytest.raises(ValueError, match=message):
        read_grid(file)


def test_a_data_path_is_relative_to_the_file(file):
    (file.parent / "images").mkdir()
    file.write_text('data = ["images", "digits"]')
    assert {cell.data for cell in read_grid(file)} == {str(file.parent.resolve() / "images"), "digits"}


def test_damaged_files_give_cells_or_a_message(file):
    draw, read, refused = random.Random(0), 0, 0
    for _ in range(300):
        content = bytearray(CLEAN.encode())
        for _ in range(draw.randint(1, 2)):
            content[draw.randrange(len(content))] = draw.choice(b'[]{}=",.-09e \n\r\0\xff')
        file.write_bytes(content)
        try:
            read += bool(read_grid(file))
        except ValueError as error:
            refused += "sweep.toml" in str(error)
    assert read + refused == 300
    assert min(read, refused) > 0
