"""Real processes, some of which get killed."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from cases import cases
from networks import random_network, random_points

from firstspike import lab, load, regions, save
from firstspike.lab.sweep import Workers, _cluster, count_plane, read_grid, run_sweep

GRID = f'data = "digits"\nwidth = 8\nepochs = 4\nlines = 2\nseed = {list(range(12))}\n'
PATIENCE = 600


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    path = tmp_path_factory.mktemp("sweep") / "grid.toml"
    path.write_text(GRID)
    return path


@pytest.fixture(scope="module")
def expected(file):
    return run_sweep(read_grid(file), file.parent, Workers(1)).rows()


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def records(folder):
    return {path: path.stat().st_mtime_ns for path in folder.glob("cells/[!.]*.json")}


def plane(kind):
    return random_network(kind, 3, 4, (6, 4)), regions.frame_through(*random_points(3, 3, 4))


def whole_count(network, frame):
    return regions.plane(network, frame.origin, frame.u, frame.v, frame.box).count


def test_a_local_sweep_opens_no_port_and_when_killed_leaves_no_worker_and_resumes(file, expected, tmp_path):
    command = [sys.executable, "-m", "firstspike", "sweep", file, "--out", tmp_path, "--workers", "2"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as sweep:
        wait_until(lambda: len(records(tmp_path)) >= 2 or sweep.poll() is not None)
        family = [parent := psutil.Process(sweep.pid), *parent.children()]
        ports = [connection for one in family for connection in one.net_connections()]
        sweep.kill()
        # The workers hold the pipe too, so this returns only once they are gone.
        sweep.communicate(timeout=PATIENCE)
    assert len(family) >= 3
    assert ports == []
    before = records(tmp_path)
    assert 2 <= len(before) < 12
    resumed = run_sweep(read_grid(file), tmp_path, Workers(1))
    assert resumed.computed == 12 - len(before)
    assert before.items() <= records(tmp_path).items()
    assert resumed.rows() == expected


def test_a_dead_local_worker_is_an_error_and_no_hang():
    with pytest.raises(ChildProcessError, match="a worker process died"):
        Workers(2).run(signal.raise_signal, {0: (signal.SIGTERM,), 1: (signal.SIGTERM,)}, print)


@pytest.mark.parametrize("kind", ["positive", "signed-deadline"])
def test_the_parts_of_a_plane_add_up_and_resume(kind, tmp_path):
    network, frame = plane(kind)
    count = whole_count(network, frame)
    assert count_plane(network, frame, tmp_path, Workers(1), parts=5).count == count > 10
    first, *kept = sorted(tmp_path.rglob("*.safetensors"))
    first.unlink()
    written = [path.stat().st_mtime_ns for path in kept]
    assert count_plane(network, frame, tmp_path, Workers(1), parts=5).count == count
    assert [path.stat().st_mtime_ns for path in kept] == written

    other = random_network(kind, 4, 4, (6, 4))
    assert (
        count_plane(other, frame, tmp_path, Workers(1), parts=5).count == whole_count(other, frame) != count
    )


@pytest.mark.parametrize(("network", "query", "expect"), cases("plane")[:3])
def test_the_tiles_command(network, query, expect, run, tmp_path):
    options = [f"--{name}={value}" for name, value in query.items()]
    arguments = ["regions", "tiles", network, "--store", tmp_path, "--parts", 3, "--workers", 1, "--json"]
    assert json.loads(run(*arguments, *options)[1])["count"] == expect["count"]
    status, _, err = run(*arguments, *options[1:])
    assert status == 2
    assert "give either" in err


def test_tiles_through_samples(run, tmp_path):
    data, file = lab.load_data("digits"), tmp_path / "network.json"
    save(lab.new_network(data, lab.Architecture((5,))), file)
    _, out, _ = run("regions", "tiles", file, "--data", "digits", "--through", 0, 1, 2, "--workers", 1)
    assert out.startswith(f"{regions.plane_through(load(file), *data.test.x[:3]).count:,} regions")


def test_a_cluster_that_loses_a_worker_gives_the_local_results(file, expected, tmp_path):
    distributed = pytest.importorskip("distributed")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, scheduler_kwargs={"dashboard": False}, **loopback) as local:
        command = [sys.executable, "-m", "dask", "worker", local.scheduler_address, "--no-nanny"]
        command += ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        command += ["--local-directory", tmp_path]
        environment = os.environ | {"OMP_NUM_THREADS": "1"}
        # Two threads in the survivor: cells that share a process must not share random numbers.
        victim, survivor = processes = [
            subprocess.Popen([*command, "--name", name, "--nthreads", threads], env=environment)
            for name, threads in (("victim", "1"), ("survivor", "2"))
        ]
        try:
            wait_until(lambda: len(local.scheduler.workers) == 2)
            (busy,) = (worker for worker in local.scheduler.workers.values() if worker.name == "victim")
            remote = Workers(scheduler=local.scheduler_address)
            with ThreadPoolExecutor(1) as thread:
                sweep = thread.submit(run_sweep, read_grid(file), tmp_path, remote)
                wait_until(lambda: sweep.done() or (records(tmp_path) and busy.processing))
                victim.kill()
                assert len(records(tmp_path)) < 12
                assert sweep.result(PATIENCE).rows() == expected
            assert survivor.poll() is None

            network, frame = plane("signed-deadline")
            assert count_plane(network, frame, tmp_path, remote, parts=4).count == whole_count(network, frame)
        finally:
            for process in processes:
                process.kill()
                process.wait()


def test_a_scheduler_that_does_not_answer_is_named(monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr(_cluster, "_CONNECT_SECONDS", 0.2)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(ValueError, match=f"cannot reach a Dask scheduler at {address}"):
            Workers(scheduler=address).run(abs, {0: (1,)}, print)


def test_without_dask_the_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "distributed", None)
    with pytest.raises(ValueError, match=r"firstspike\[dask\]"):
        Workers(scheduler="127.0.0.1:1").run(abs, {0: (1,)}, print)


def test_another_version_reuses_no_part_of_a_plane(tmp_path, monkeypatch):
    network, frame = plane("positive")
    count_plane(network, frame, tmp_path, Workers(1), parts=2)
    monkeypatch.setattr("firstspike.__version__", "0.1.0")
    count_plane(network, frame, tmp_path, Workers(1), parts=2)
    assert len(list(tmp_path.rglob("*.safetensors"))) == 4
