import json
import os
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch

from firstspike import lab, load
from firstspike.lab._training import loop

# Without normalisation a gradient does not depend on how its batch is split. The odd size splits unevenly.
ARGUMENTS = ["train", "--data", "digits", "--width", 16, "--epochs", 3, "--no-normalize", "--batch-size", 129]


def torchrun(*arguments):
    launcher = ["-m", "torch.distributed.run", "--nproc-per-node", 2, "--local-addr", "127.0.0.1"]
    launcher += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    loopback = "lo0" if sys.platform == "darwin" else "lo"
    return subprocess.run(
        [sys.executable, *map(str, [*launcher, "-m", "firstspike", *arguments])],
        env=os.environ | {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": loopback},
        capture_output=True,
        text=True,
        timeout=600,
    )


def two_processes(*arguments):
    """The documented way, under an environment that asks for another interface. Its sockets are watched."""
    command = [sys.executable, "-m", "firstspike", *map(str, arguments), "--processes", "2"]
    environment, addresses = os.environ | {"GLOO_SOCKET_IFNAME": "eth0"}, set()
    with subprocess.Popen(
        command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    ) as process:
        while process.poll() is None:
            with suppress(psutil.Error):
                for one in [parent := psutil.Process(process.pid), *parent.children(recursive=True)]:
                    addresses |= {link.laddr.ip for link in one.net_connections() if link.status == "LISTEN"}
            time.sleep(0.05)
        done = subprocess.CompletedProcess(command, process.returncode, *process.communicate())
    assert addresses in ({"127.0.0.1"}, {"::1"}), done.stderr
    return done


@pytest.mark.parametrize("launch", [two_processes, torchrun])
def test_two_ranks_resume_report_once_and_learn_what_one_process_does(run, tmp_path, monkeypatch, launch):
    alone = json.loads(run(*ARGUMENTS, "--out", tmp_path / "alone.json", "--json")[1])
    path, step = tmp_path / "ranks" / "a.json", loop.Stepper.step

    def interrupted(self, number, *batch):
        if number == 12:
            raise KeyboardInterrupt
        return step(self, number, *batch)

    monkeypatch.setattr(loop.Stepper, "step", interrupted)
    assert run(*ARGUMENTS, "--out", path)[0] == 130

    done = launch(*ARGUMENTS, "--out", path, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert report["resumed_after"] == 1
    assert done.stderr.count("epoch 3/3: loss") == 1
    assert list(path.parent.iterdir()) == [path]
    losses = [[epoch["loss"] for epoch in one["history"]] for one in (report, alone)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-3)
    x = lab.load_data("digits").test.x
    torch.testing.assert_close(load(path)(x), load(tmp_path / "alone.json")(x), rtol=0, atol=0.05)
    assert path.read_bytes() != (tmp_path / "alone.json").read_bytes(), "split sums round differently"


def test_bad_input_among_several_processes_gives_one_message_and_leaves_none(run, tmp_path):
    before = set(psutil.Process().children())
    status, out, err = run("train", "--data", "nowhere", "--out", tmp_path / "a.json", "--processes", 2)
    assert (status, out, err.count("Error")) == (2, "", 1)
    assert "nowhere" in err
    left = set(psutil.Process().children()) - before
    assert [one for one in left if "resource_tracker" not in one.cmdline()[-1]] == []
