"""What needs no browser."""

import re

import numpy as np
import pytest
from networks import seeded_relu_network

from firstspike import regions
from firstspike.report import explorer
from firstspike.report.explorer import save_explorer


def plane(inputs=2, reach=1):
    u, v = np.eye(2, inputs)
    return regions.plane(seeded_relu_network(inputs, 2, 4), 0 * u, u, v, [[0, reach], [0, 1]])


def test_the_page_refers_to_nothing_and_holds_no_encoder(tmp_path):
    save_explorer(plane(inputs=20_000), tmp_path / "page.html", title="</script><script>")
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert not re.search(r"https?:|src=|href=|url\(|@import", page)
    assert page.count("<script") == page.count("</script") == 2
    assert len(page) < 60_000


def test_bad_input_leaves_the_old_file(tmp_path):
    path, one = tmp_path / "page.html", plane()
    path.write_text("mine")
    for planes, options, message in [
        ([], {}, "no plane"),
        ({"a": one, "b": []}, {}, "no plane"),
        (dict.fromkeys("abcde", one), {}, "up to 4 panels"),
        ({"a": [one] * 2, "b": [one] * 3}, {}, "2 and 3 steps"),
        ([one, plane(reach=2)], {}, "same box"),
        ([one, one], {"steps": ["only"]}, "2 steps, but 1"),
        (one, {"class_names": "ab"}, "4 classes, but 2"),
        ([one] * (explorer.MAX_POLYGONS // one.count + 1), {}, "polygons, and the limit is 2,000,000"),
    ]:
        with pytest.raises(ValueError, match=message):
            save_explorer(planes, path, **options)
    with pytest.raises(ValueError, match=r"must end in \.html"):
        save_explorer(one, tmp_path / "network.json")
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "mine")]


def test_too_many_weights(tmp_path, monkeypatch):
    monkeypatch.setattr(explorer, "MAX_WEIGHTS", 15)
    with pytest.raises(ValueError, match="16 weights"):
        save_explorer(plane(), tmp_path / "page.html")
