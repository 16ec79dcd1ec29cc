"""Small networks whose answers were computed in rational arithmetic."""

import json
from pathlib import Path

import pytest

VECTORS = Path(__file__).parents[1] / "stored" / "vectors"


def cases(query):
    """Parameters (network file, arguments, expected answer) for `forward`, `line` or `plane`."""
    return [
        pytest.param(VECTORS / case["network"], case[query], case["expect"], id=case["network"][:-5])
        for case in json.loads((VECTORS / "expected.json").read_text())
        if query in case
    ]
