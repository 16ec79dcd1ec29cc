"""Permissions and failures of written files."""

import errno
import os
import resource
import stat
from contextlib import contextmanager
from unittest import mock

import matplotlib.font_manager  # noqa: F401 (It writes its cache, which needs room.)
import pytest
import torch

import firstspike as fs
from firstspike._support.atomic import replacing, write_bytes


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@contextmanager
def umask(mask):
    before = os.umask(mask)
    try:
        yield
    finally:
        os.umask(before)


@contextmanager
def full_disk():
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (150, before[1]))
    try:
        # Python would keep the bytecode of a late import, cut short.
        with mock.patch("sys.dont_write_bytecode", True):
            yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("old", [0o600, 0o640, 0o664, 0o755], ids=oct)
@pytest.mark.parametrize("mask", [0o022, 0o077], ids=oct)
def test_a_replaced_file_keeps_its_mode_and_is_never_more_readable(tmp_path, old, mask):
    path, link = tmp_path / "file", tmp_path / "link"
    path.touch()
    path.chmod(old)
    os.utime(path, (0, 0))
    link.symlink_to(path)
    with umask(mask), replacing(link) as temporary:
        temporary.write_text("new")
        assert mode(temporary) & ~old & 0o477 == 0
    assert (mode(path), path.read_text(), link.is_symlink()) == (old, "new", True)
    assert path.stat().st_mtime > 0


@pytest.mark.parametrize(("mask", "expected"), [(0o022, 0o644), (0o002, 0o664), (0o077, 0o600)])
def test_a_new_file_follows_the_umask(tmp_path, mask, expected):
    with umask(mask):
        write_bytes(tmp_path / "new", b"")
    assert mode(tmp_path / "new") == expected


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file to any group")
def test_the_rights_of_a_group_stay_with_it(tmp_path, monkeypatch):
    path = tmp_path / "file"
    path.touch(0o640)
    os.chown(path, 1234, 4321)
    write_bytes(path, b"")
    assert (path.stat().st_uid, path.stat().st_gid, mode(path)) == (1234, 4321, 0o640)
    monkeypatch.setattr(os, "chown", lambda *_: None)
    write_bytes(path, b"")
    assert mode(path) == 0o600


def test_a_pipe_is_not_replaced(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(ValueError, match="pipe: it is a device or pipe"):
        write_bytes(tmp_path / "pipe", b"")


@pytest.fixture
def network_file(tmp_path):
    layers = torch.nn.Linear(2, 3), torch.nn.ReLU(), torch.nn.Linear(3, 2)
    fs.save(torch.nn.Sequential(*layers).eval(), tmp_path / "network.json")
    return tmp_path / "network.json"


@pytest.mark.parametrize("name", ["out.json", "out.safetensors"])
def test_a_failed_save_names_the_file_and_keeps_the_old_one(network_file, name):
    network, path = fs.load(network_file), network_file.with_name(name)
    path.write_text("old")
    with pytest.raises(OSError, match=name) as failure, full_disk():
        fs.save(network, path)
    assert (failure.value.errno, failure.value.filename) == (errno.EFBIG, str(path))
    assert path.read_text() == "old"
    assert set(path.parent.iterdir()) == {network_file, path}


@pytest.mark.parametrize(
    "command",
    [
        "order 2 1 3 --plot out.png",
        "order 2 1 3 --plot out.pdf",
        "export --order 2,1 --out out.nir",
        "regions space network.json --export out.npz",
        "regions space network.json --export out.json",
        "train --data digits --model relu --width 4 --epochs 1 --out out.json",
    ],
)
def test_a_command_that_cannot_write_names_the_file(network_file, run, monkeypatch, command):
    monkeypatch.chdir(network_file.parent)
    with full_disk():
        status, out, err = run(*command.split())
    assert (status, out, err.count("Error")) == (2, "", 1)
    assert f"File too large: '{command.split()[-1]}" in err
    assert os.listdir() == ["network.json"]


@pytest.mark.parametrize("bits", [0o400, 0o444, 0o555], ids=oct)
def test_a_read_only_file_is_not_replaced_even_through_a_link(network_file, bits):
    network, before, link = fs.load(network_file), network_file.stat(), network_file.with_name("link.json")
    link.symlink_to(network_file)
    network_file.chmod(bits)
    for path in (network_file, link):
        with pytest.raises(ValueError, match=f"{path.name}: it is read-only"):
            fs.save(network, path)
    assert network_file.stat().st_ino == before.st_ino


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("train --data digits --out out.json", "out.json"),
        ("predict network.json --data digits --out out.csv", "out.csv"),
        ("convert network.json --box 0 1 --out out.json", "out.json"),
        ("export --order 2,1 --out out.nir", "out.nir"),
        ("order 2 1 3 --plot out.png", "out.png"),
        ("regions space network.json --export out.npz", "out.npz"),
        ("theory build folds 2 --out out.json", "out.json"),
        ("theory draw 1 1 --out .", "quotient-2.png"),
        ("sweep grid.toml --out .", "results.csv"),
        ("sweep grid.toml --out .", "settings.json"),
        ("reproduce all --smoke --out .", "prediction-digits.json"),
        ("reproduce plane --smoke --out .", "plane-digits-relu.png"),
        ("demo --out .", "small-relu.json"),
    ],
)
def test_a_command_refuses_a_read_only_file_before_it_writes_any(
    network_file, run, monkeypatch, command, name
):
    monkeypatch.chdir(network_file.parent)
    network_file.with_name("grid.toml").write_text('data = "digits"')
    (kept := network_file.with_name(name)).write_text("old")
    kept.chmod(0o444)
    assert run(*command.split()) == (2, "", f"Error: cannot write {name}: it is read-only\n")
    assert kept.read_text() == "old"
    assert set(os.listdir()) == {"network.json", "grid.toml", name}
