"""The examples run, the links hold, and the API reference is current."""

import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("train_and_inspect", r"test accuracy: 9\d\.\d%"),
        ("relu_regions", r"spiking copy: (\d\.\de-1\d|0\.0e\+00)"),
        ("send_by_spike_order", r"received: The order is the message\."),
    ],
)
def test_examples(name, expected, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(ROOT / "examples" / f"{name}.py"))
    assert re.search(expected, capsys.readouterr().out)


@pytest.mark.parametrize("page", ["model.md", "regions.md"])
def test_code_in_the_docs_runs(page):
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text("utf-8"), re.DOTALL)
    assert blocks
    exec("\n".join(blocks), {})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\(([\w./-]+)(?:#[\w-]+)?\)", page.read_text("utf-8"))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text("utf-8")
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in readme] == []


def test_the_api_reference_is_current():
    built = runpy.run_path(str(ROOT / "docs" / "build_api.py"))["reference"]()
    assert built == (ROOT / "docs" / "api.md").read_text("utf-8"), "run python docs/build_api.py"
