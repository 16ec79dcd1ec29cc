import subprocess
import sys

from typer.main import get_command

from firstspike.cli import app


def test_help_loads_no_heavy_library():
    command = [sys.executable, "-X", "importtime", "-m", "firstspike", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "regions" in result.stdout
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "numba", "matplotlib"}


def test_every_command_takes_json():
    def leaves(command):
        children = getattr(command, "commands", None)
        return [leaf for child in children.values() for leaf in leaves(child)] if children else [command]

    without = [
        leaf.name for leaf in leaves(get_command(app)) if not any("--json" in one.opts for one in leaf.params)
    ]
    assert without == []
