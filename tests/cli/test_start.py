import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from firstspike import __version__
from firstspike.cli import app


@pytest.mark.parametrize(
    ("option", "answer"), [("--help", "regions"), ("--version", f"spike {__version__}\n")]
)
def test_help_and_version_load_no_heavy_library(option, answer):
    command = [sys.executable, "-X", "importtime", "-m", "firstspike", option]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert answer in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "numba", "matplotlib"}


def test_a_command_lets_libraries_clean_up_at_the_exit():
    # Triton, which torch's optimisers import, reports each object that outlives the interpreter.
    pytest.importorskip("triton")
    program = "import triton; from firstspike.cli import main; main()"
    result = subprocess.run([sys.executable, "-c", program, "--version"], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


def test_every_command_takes_json():
    def leaves(command):
        children = getattr(command, "commands", None)
        return [leaf for child in children.values() for leaf in leaves(child)] if children else [command]

    without = [
        leaf.name for leaf in leaves(get_command(app)) if not any("--json" in one.opts for one in leaf.params)
    ]
    assert without == []


def test_the_citation_has_the_version():
    assert f"\nversion: {__version__}\n" in (Path(__file__).parents[2] / "CITATION.cff").read_text("utf-8")
