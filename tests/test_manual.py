"""The examples, the manual's code and the doctests run, the links hold, and the site's build is strict."""

import ast
import doctest
import pkgutil
import re
import runpy
import struct
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest
import typer
from browser import Page, start_chromium
from sklearn.datasets import load_digits, load_iris
from sources import SOURCES, module_name

from firstspike.cli import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
TUTORIALS = [ROOT / "docs" / "tutorial.md", ROOT / "docs" / "tutorial-spiking.md"]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train_and_inspect", r"test accuracy: 9\d\.\d%"),
        ("relu_regions", r"spiking copy: (\d\.\de-1\d|0\.0e\+00)"),
        ("convolutional_regions", r"accuracy: 9\d\.\d%\n[\d,]+ regions between"),
        ("regions_during_training", r"accuracy: [89]\d\.\d%\npatterns by layer: \[\d+, \d+\] before"),
        ("to_a_simulator", r"snnTorch: (8[5-9]|9\d)\.\d%"),
        ("residual_to_a_simulator", r"(?s)exact times: 9[5-9]\.\d%.*snnTorch: (19|20) of 20"),
        (
            "events_from_a_signal",
            r"accuracy: (9\d|100)\.\d%\n.*jitter of 0\.\d*[1-9]",
        ),
        ("send_by_spike_order", r"received: The order is the message\."),
    ],
)
def test_examples(name, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(expected, capsys.readouterr().out)


def python_blocks(page):
    """Each block, moved down to its line, so that an error shows its place on the page."""
    text = page.read_text("utf-8")
    for block in re.finditer(r"^ *```(?:python|py)\n(.*?)^ *```", text, re.DOTALL | re.MULTILINE):
        yield "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])


@pytest.fixture
def readers_folder(tmp_path, monkeypatch):
    """The files that the manual names. MNIST is a few enlarged digits."""
    monkeypatch.chdir(tmp_path)
    iris = load_iris()
    rows = [[*iris.feature_names, "species"], *np.c_[iris.data, iris.target_names[iris.target]]]
    Path("iris.csv").write_text("\n".join(map(",".join, rows)))
    Path("new-flowers.csv").write_text("\n".join(",".join(row[:-1]) for row in rows[::10]))
    digits, mnist = load_digits(), tmp_path / "small mnist"
    mnist.mkdir()
    images = np.pad(np.kron(15 * digits.images[:100], np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)])
    for name, array in (("images-idx3", images), ("labels-idx1", digits.target[:100])):
        for part, half in zip(("train", "t10k"), np.split(array.astype(np.uint8), 2), strict=True):
            header = struct.pack(f">3sB{half.ndim}I", b"\0\0\x08", half.ndim, *half.shape)
            (mnist / f"{part}-{name}-ubyte").write_bytes(header + half.tobytes())
    monkeypatch.setattr("firstspike.lab._data.sources.downloaded_folder", {"mnist": mnist}.__getitem__)


@pytest.mark.usefixtures("readers_folder")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if any(python_blocks(page)) and page not in TUTORIALS],
    ids=lambda page: page.name,
)
def test_the_code_of_a_page_runs_in_order(page):
    names = {"__name__": "__main__"}
    for block in python_blocks(page):
        exec(compile(block, page, "exec"), names)


def pictures_on(page):
    return sorted(re.findall(r"\(images/(.*?)\)", page.read_text("utf-8")))


def test_the_first_tutorial_prints_what_it_says_and_draws_its_pictures(tmp_path, capsys):
    runpy.run_path(str(ROOT / "docs" / "draw_tutorial.py"))["draw_first"](tmp_path)
    spike, accuracy, digit, replay = capsys.readouterr().out.splitlines()
    assert "1.3333" in spike
    assert float(accuracy) > 0.9
    assert digit == "tensor(6)"
    assert int(re.search(r"(\d+) of 20 decisions agree", replay)[1]) >= 17
    assert sorted(path.name for path in tmp_path.iterdir()) == pictures_on(TUTORIALS[0])


def test_a_small_version_of_the_second_tutorial_goes_through_every_step(tmp_path, capsys):
    runpy.run_path(str(ROOT / "docs" / "draw_tutorial.py"))["draw_second"](tmp_path, small=True)
    trained, sketch, window, proved, few_bits, simulated = (
        [float(number) for number in re.findall(r"\d[\d.]*", line.replace(",", ""))]
        for line in capsys.readouterr().out.splitlines()
    )
    assert min(trained[0], few_bits[0]) > 80
    assert sketch[0] > 1000 * window[0] >= 1000
    assert min(proved[-1], few_bits[-1]) >= 50
    assert simulated[0] >= 8
    assert sorted(path.name for path in tmp_path.iterdir()) == pictures_on(TUTORIALS[1])


def options_of(command):
    own = {name for one in command.params for name in (*one.opts, *one.secondary_opts)}
    return own.union(*map(options_of, getattr(command, "commands", {}).values()))


def test_every_option_that_a_message_names_exists():
    known = options_of(typer.main.get_command(app))
    named = {
        option
        for text in SOURCES.values()
        if "--" in text
        for node in ast.walk(ast.parse(text))
        if isinstance(node, ast.Constant) and isinstance(node.value, str)
        for option in re.findall(r"(?<![\w-])--[a-z][a-z-]*[a-z](?![\w-])", node.value)
    }
    assert "--no-normalize" in named
    assert named - known - {"--help"} == set()


@pytest.mark.parametrize("path", [path for path in SOURCES if ">>> " in SOURCES[path]], ids=module_name)
def test_doctests(path):
    failed, attempted = doctest.testmod(pkgutil.resolve_name(module_name(path)))
    assert (failed, attempted) == (0, SOURCES[path].count(">>> "))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_dotted_paths_lead_somewhere(page):
    paths = re.findall(r"(?<![\w./-])(?:fs|firstspike)((?:\.\w+)+)", page.read_text("utf-8"))
    for path in paths:
        pkgutil.resolve_name(f"firstspike{path}")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


WIDE = f"""# Wide

```math
{" + ".join(["x_1"] * 40)}
```

Within a line: ${" + ".join(["x_1"] * 40)}$, and `{"a_long_name." * 8}`.

{"| A column of several words " * 6}|
{"|---" * 6}|
{"| A cell that holds a whole sentence " * 6}|
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A small site with one fault of each kind, and the result of its build."""
    folder = tmp_path_factory.mktemp("manual")
    pages = {
        "index.md": "# Index\n\n## Part\n\n- [Listed](listed.md), [wide](wide.md), [API](regions.rst)\n",
        "listed.md": "# Listed\n\n$x^2$ $\\misspelt$ [a](absent.md) [b](index.md#nowhere) [c](index.md#part)",
        "unlisted.md": "# Unlisted\n",
        "wide.md": WIDE,
        "regions.rst": (ROOT / "docs" / "api" / "regions.rst").read_text("utf-8"),
    }
    for name, text in pages.items():
        (folder / name).write_text(text)
    build = [sys.executable, "-m", "sphinx", "-qW", "-c", ROOT / "docs", folder, folder / "site"]
    return folder / "site", subprocess.run(build, capture_output=True, text=True)


@pytest.fixture(scope="module")
def phone():
    with start_chromium() as browser:
        page = Page(browser)
        page.resize(390, 664)
        yield page


def test_the_site_draws_formulas_and_its_build_fails_on_each_fault(site):
    folder, run = site
    assert run.returncode == 1
    for fault in ("absent", "nowhere", "unlisted.md", "misspelt", "firstspike.lab.sweep.grid is on no page"):
        assert fault in run.stderr
    assert "'part'" not in run.stderr
    page = (folder / "listed.html").read_text("utf-8")
    assert "<msup><mi>x</mi><mn>2</mn></msup>" in page
    assert not re.search(r'(src|<link[^>]* href)="(https?:)?//', page)


@pytest.mark.parametrize(
    ("name", "result"),
    [("plane", "PlaneRegions"), ("Regions.affine_map", "AffineMap"), ("Questions.lipschitz", "Lipschitz")],
)
def test_an_entry_of_the_api_links_to_its_result(site, name, result):
    page = (site[0] / "regions.html").read_text("utf-8")
    entry = page.split(f'id="firstspike.regions.{name}"')[1].split('<dt class="sig')[0]
    assert f'href="#firstspike.regions.{result}"' in entry


def test_a_search_takes_a_name_as_the_pages_write_it(site, phone):
    phone.browser.get((site[0] / "search.html").as_uri() + "?q=fs.regions.plane")
    found = phone.wait(lambda: phone.run("return document.querySelector('ul.search a')?.href"))
    assert found.endswith("#firstspike.regions.plane")


def test_wide_formulas_and_tables_scroll_on_a_phone_and_the_page_does_not(site, phone):
    phone.browser.get((site[0] / "wide.html").as_uri())
    assert phone.run("return document.documentElement.scrollWidth") <= 390
    ends_come_into_view = """
        const parts = document.querySelectorAll(arguments[0]);
        return [parts[0], parts[parts.length - 1]].map(part => {
            let box = part.parentElement;
            while (box && getComputedStyle(box).overflowX != "auto") box = box.parentElement;
            if (!box || box.scrollWidth <= box.clientWidth) return false;
            box.scrollLeft = part == parts[0] ? 0 : box.scrollWidth;
            const {left, right} = part.getBoundingClientRect();
            return 0 <= left && right <= 390;
        })"""
    for parts in ".formula msub", "p msub", "td":
        assert phone.run(ends_come_into_view, parts) == [True, True], parts
