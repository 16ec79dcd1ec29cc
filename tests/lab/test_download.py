"""Downloads from a server on loopback that fails as it is told to."""

import hashlib
import http.server
import os
import threading
from types import SimpleNamespace

import pytest

from firstspike.lab._data import download

CONTENT = b"0123456789" * 100


@pytest.fixture
def server(tmp_path, monkeypatch):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            fault = state.faults.pop(0) if state.faults else 200
            if fault == "hang up":
                return
            self.send_response(fault if isinstance(fault, int) else 200)
            self.send_header("Content-Length", str(len(CONTENT)))
            self.end_headers()
            self.wfile.write({"cut": CONTENT[:300], "garbled": CONTENT[::-1]}.get(fault, CONTENT))

    def fetch(*faults):
        state.faults = list(faults)
        url, checksum = f"http://127.0.0.1:{site.server_port}/", hashlib.md5(CONTENT).hexdigest()
        monkeypatch.setitem(download.DOWNLOADS, "own", download.Download(url, {"a.gz": f"md5:{checksum}"}))
        return download.downloaded_folder("own") / "a.gz"

    state = SimpleNamespace(fetch=fetch, pauses=[])
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("FIRSTSPIKE_DATA", str(tmp_path))
    monkeypatch.setattr("pooch.core.time", SimpleNamespace(sleep=state.pauses.append))
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as site:
        threading.Thread(target=site.serve_forever, args=(0.01,)).start()
        yield state
        site.shutdown()


def test_passing_faults_are_waited_out(server):
    assert server.fetch(503, "cut", 429, "hang up", "garbled").read_bytes() == CONTENT
    assert server.pauses == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("status", [404, 503])
def test_a_lasting_fault_is_named_and_keeps_nothing(server, tmp_path, status):
    with pytest.raises(ValueError, match=rf"cannot download .*a\.gz: {status}"):
        server.fetch(*[status] * 10)
    assert (len(server.faults), list((tmp_path / "own").iterdir())) == (4, [])


def test_a_download_follows_the_umask(server):
    before = os.umask(0o027)
    try:
        assert server.fetch().stat().st_mode & 0o777 == 0o640
    finally:
        os.umask(before)
