"""The manual's SLURM script on loopback, and who can use its cluster."""

import json
import os
import re
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress
from http.client import HTTPConnection
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
import torch

import firstspike
from firstspike.lab.sweep import Workers, _cluster, write_credentials

dask = pytest.importorskip("dask")
pytest.importorskip("distributed")

MANUAL = (Path(__file__).parents[3] / "docs" / "sweeps.md").read_text("utf-8")
STAND_INS = {"hostname": "echo 127.0.0.1", "srun": 'exec "$@" --host 127.0.0.1'}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    """The script, held after its last line so that the cluster stays."""
    home = tmp_path_factory.mktemp("home")
    for name, body in STAND_INS.items():
        (home / name).write_text(f"#!/bin/sh\n{body}\n")
        (home / name).chmod(0o755)
    (home / "widths.toml").write_text('data = "digits"\nmodel = "relu"\nwidth = [4, 5]\nepochs = 0\n')
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    (script,) = re.findall(r"```bash\n(#!/bin/bash\n#SBATCH.*?)```", MANUAL, re.DOTALL)
    path = os.pathsep.join([str(home), str(Path(sys.executable).parent), os.environ["PATH"]])
    with subprocess.Popen(
        ["bash", "-c", script + "touch finished; read"],
        cwd=home,
        env=os.environ | {"HOME": str(home), "PATH": path, "PORT": str(port)},
        stdin=subprocess.PIPE,
        start_new_session=True,
    ) as shell:
        try:
            while not (home / "finished").exists():
                assert shell.poll() is None
                time.sleep(0.05)
            (file,) = home.glob(".firstspike-job.*/cluster.yaml")
            children = psutil.Process(shell.pid).children(recursive=True)
            sockets = [one for child in children for one in child.net_connections() if one.status == "LISTEN"]
            ports = {one.laddr.port for one in sockets}
            assert {one.laddr.ip for one in sockets} == {"127.0.0.1"}
            yield SimpleNamespace(home=home, file=file, address=f"tls://127.0.0.1:{port}", ports=ports)
            shell.communicate(b"\n", timeout=120)
            assert (shell.returncode, file.parent.exists()) == (0, False)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(shell.pid, signal.SIGKILL)


def holding(file):
    """As if `DASK_CONFIG` had named the file."""
    return dask.config.set(dask.config.merge(dask.config.config, dask.config.collect([str(file)], {})))


def ask(address):
    answers = {}
    Workers(scheduler=address).run(abs, {"size": (-3,)}, answers.__setitem__)
    return answers


def test_the_owner_is_served(job):
    assert (job.home / "widths-results" / "results.csv").read_text().count("done") == 2
    assert job.file.stat().st_mode & 0o777 == 0o600
    with holding(job.file):
        assert ask(job.address) == {"size": 3}


def test_others_are_turned_away(job, tmp_path, monkeypatch):
    monkeypatch.setattr(_cluster, "_CONNECT_SECONDS", 0.5)
    with pytest.raises(ValueError, match=r"needs credentials.*DASK_CONFIG"):
        ask(job.address)
    with pytest.raises(ValueError, match="cannot reach"):
        ask(job.address.replace("tls", "tcp"))
    write_credentials(tmp_path / "other.yaml")
    with holding(tmp_path / "other.yaml"):
        with pytest.raises(ValueError, match="cannot reach"):
            ask(job.address)
        with pytest.raises(ValueError, match="must start with tls://"):
            ask(job.address.replace("tls", "tcp"))


def test_each_port_demands_a_certificate_or_serves_no_page(job):
    trusting = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname, trusting.verify_mode = False, ssl.CERT_NONE

    def page(port, name):
        connection = HTTPConnection("127.0.0.1", port, timeout=60)
        connection.request("GET", name)
        return connection.getresponse().status

    kinds = []
    for port in job.ports:
        try:
            statuses = {page(port, name) for name in ("/health", "/metrics", "/json/identity.json")}
        except ConnectionError:
            kinds.append("tls")
            # Dask greets whomever it admits.
            plain = socket.create_connection(("127.0.0.1", port), 60)
            with suppress(ssl.SSLError, ConnectionError), trusting.wrap_socket(plain) as connection:
                assert connection.recv(1) == b""
        else:
            kinds.append("web")
            assert statuses == {404}
    assert sorted(kinds) == ["tls"] * 3 + ["web"] * 2


@pytest.mark.parametrize("package", [firstspike, torch])
def test_a_worker_with_another_version_is_refused(job, monkeypatch, package):
    with holding(job.file):
        monkeypatch.setattr(package, "__version__", "9.1.0")
        with pytest.raises(ValueError, match=rf"a worker has .* began with .*{package.__name__} 9\.1\.0"):
            ask(job.address)


def test_credentials_are_not_overwritten(run, tmp_path):
    file = tmp_path / "cluster.yaml"
    assert json.loads(run("credentials", file, "--json")[1]) == {"file": str(file)}
    first = file.read_bytes()
    status, _, err = run("credentials", file)
    assert (status, file.read_bytes()) == (2, first)
    assert "delete it" in err
