"""The cache of machine code, in real processes, on a copy of the package with tiny kernels added."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

import firstspike
from firstspike._runtime.fingerprint import fingerprint

SOURCE = Path(firstspike.__file__).parent
TINY = {
    "__init__": "",
    "constants": "OFFSET = 1\nWORDS = 'a' in {'a', 'b', 'c', 'd'}\n",
    "unrelated": "OTHER = 1\n",
    "intrinsics": """
from numba.extending import intrinsic
@intrinsic
def combine(_, a, b):
    return a(a, b), lambda context, builder, _, values: builder.fadd(*values)
""",
    "callee": """
from firstspike._runtime.compiled import subroutine
from firstspike.tiny import constants
@subroutine
def shifted(x):
    return x + constants.OFFSET
""",
    "kernels": """
from firstspike._runtime.compiled import kernel
from firstspike.tiny.callee import shifted
from firstspike.tiny.intrinsics import combine
@kernel
def compute(x):
    return shifted(combine(x, x))
""",
}
# Torch takes seconds to import, and compiling does not use it.
START = "import sys; sys.modules['torch'] = sys\nimport numpy as np\n"
CALL = """
from firstspike.tiny.kernels import compute
{before}
results = [compute(getattr(np, name)(3)) for name in sys.argv[1:]]
print(*results, "compiled" if compute.stats.cache_misses else "loaded")
"""


class Installation:
    def __init__(self, folder):
        self.folder, self.tiny = folder, folder / "firstspike" / "tiny"
        self.tiny.mkdir(parents=True)
        shutil.copy(SOURCE / "__init__.py", self.tiny.parent)
        for name in ("_runtime", "_support"):
            shutil.copytree(
                SOURCE / name, self.tiny.parent / name, ignore=shutil.ignore_patterns("__pycache__")
            )
        for name, text in TINY.items():
            (self.tiny / f"{name}.py").write_text(text)

    def edit(self, name, old, new):
        path = self.tiny / f"{name}.py"
        path.write_text(path.read_text().replace(old, new))

    def start(self, *dtypes, before="", **variables):
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("NUMBA_")}
        own = {
            "PYTHONPATH": self.folder,
            "XDG_CACHE_HOME": self.folder / "home",
            "HOME": self.folder / "home",
        }
        return subprocess.Popen(
            [sys.executable, "-B", "-c", START + CALL.format(before=before), *(dtypes or ["float64"])],
            env=inherited | own | variables,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *dtypes, **options):
        return self.start(*dtypes, **options).communicate()[0].strip()

    def entries(self):
        return sorted(path for path in self.folder.rglob("*") if path.is_file() and path.suffix != ".py")


@pytest.fixture
def installed(tmp_path):
    return Installation(tmp_path)


def test_a_change_in_any_file_that_a_kernel_uses_takes_effect(installed):
    assert installed.run() == "7.0 compiled"
    installed.edit("constants", "1", "2")
    assert installed.run() == "8.0 compiled"
    installed.edit("callee", "x +", "x *")
    assert installed.run() == "12.0 compiled"
    installed.edit("intrinsics", "fadd", "fmul")
    assert installed.run() == "18.0 compiled"
    assert len(installed.entries()) == 3
    installed.edit("unrelated", "1", "2")
    installed.edit("callee", "@subroutine", "# A comment.\n@subroutine")
    assert installed.run() == "18.0 loaded"


def test_a_process_that_outlives_an_upgrade_leaves_no_old_code(installed):
    old = installed.start(before="print(flush=True); input()")
    old.stdout.readline()
    installed.edit("constants", "1", "2")
    assert old.communicate("\n")[0].strip() == "7.0 compiled"
    assert installed.run() == "8.0 compiled"


def test_cold_processes_of_other_dtypes_and_processors_share_a_folder(installed):
    # Each waits just before it renames its first file, so all have found the folder empty.
    pause = """
import os
def replace(*paths, original=os.replace):
    os.replace = original
    print(flush=True); input()
    original(*paths)
os.replace = replace
"""
    generic = {"NUMBA_CPU_NAME": "generic"}
    kinds = [("float32", {}), ("float64", {}), ("float64", generic)]
    cold = [installed.start(dtype, before=pause, **variables) for dtype, variables in kinds]
    assert [process.stdout.readline() for process in cold] == ["\n"] * 3
    assert [process.communicate("\n")[0].strip() for process in cold] == ["7.0 compiled"] * 3
    assert len(installed.entries()) == 3
    assert installed.run("float32", "float64") == "7.0 7.0 loaded"
    assert installed.run(**generic) == "7.0 loaded"


def test_damaged_entries_heal_and_unused_ones_go(installed):
    dtypes, chosen = ("float32", "float64"), {"NUMBA_CACHE_DIR": installed.folder / "chosen"}
    installed.run(*dtypes, **chosen)
    first, second = installed.entries()
    assert first.is_relative_to(installed.folder / "chosen")
    content = first.read_bytes()
    first.write_bytes(content[: len(content) // 2])
    second.write_bytes(content)
    for name in ("kernels.compute-5.py311.nbi", "kernels.compute-5.py311.1.nbc"):
        first.with_name(name).write_bytes(b"of the first release")
        os.utime(first.with_name(name), (time.time() - 40 * 86_400,) * 2)
    assert installed.run(*dtypes, **chosen) == "7.0 7.0 compiled"
    assert installed.run(*dtypes, **chosen) == "7.0 7.0 loaded"
    assert installed.entries() == [first, second]


def test_without_a_writable_folder_kernels_compile_in_memory(installed):
    # Not even root can make a folder where a file is.
    (installed.tiny / "__pycache__").touch()
    (installed.folder / "home").touch()
    assert installed.run(NUMBA_CACHE_DIR=installed.folder / "home" / "chosen") == "7.0 compiled"


def test_a_full_disk_leaves_nothing_behind(installed):
    full = "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))"
    assert installed.run(before=full) == "7.0 compiled"
    assert installed.entries() == []


def test_a_kernel_depends_on_its_callees_and_not_on_the_whole_package(monkeypatch):
    read, seen = firstspike._runtime.fingerprint._read, set()
    monkeypatch.setattr("firstspike._runtime.fingerprint._read", lambda path: seen.add(path) or read(path))
    fingerprint(SOURCE / "neuron" / "_ramp" / "cpu_sorted.py")
    names = {path.relative_to(SOURCE).as_posix() for path in seen}
    assert {"_runtime/simd.py", "_runtime/compiled.py", "_runtime/simd_layout.py"} <= names
    assert not any(name.startswith(("regions", "_graph", "_modules", "lab", "cli")) for name in names)
