"""The rules of the layout: where things lie, what is private, and who may use internals."""

import ast
import re
import subprocess
import sys
from collections import defaultdict
from importlib import import_module
from pathlib import Path

import pytest
import torch
from sources import SOURCES, module_name

ROOT = Path(__file__).parent.parent
MANUAL = "\n".join(page.read_text("utf-8") for page in (ROOT / "README.md", *(ROOT / "docs").glob("*.md")))
API = "\n".join(page.read_text("utf-8") for page in (ROOT / "docs" / "api").glob("*.rst"))
PUBLIC = [name for name in map(module_name, SOURCES) if "._" not in name]
TREES = {path: ast.parse(text) for path, text in SOURCES.items()}


def test_tests_lie_in_folders_that_mirror_the_source():
    """A folder has its package's name without the underscore. Only tests of the whole lie on top."""
    packages = {tuple(part.lstrip("_") for part in path.parent.parts) for path in SOURCES} - {()}
    tests = [path.relative_to(ROOT / "tests") for path in (ROOT / "tests").rglob("test_*.py")]
    assert {path.parent.parts for path in tests} - packages == {()}
    on_top = {path.name for path in (ROOT / "tests").glob("*.py")}
    assert on_top == {"conftest.py", "test_house.py", "test_manual.py"}


def test_the_quick_subset_has_a_file_from_every_folder():
    listed = [ROOT / line for line in (ROOT / "tests" / "quick.txt").read_text("utf-8").split()]
    assert [path for path in listed if not path.is_file()] == []
    assert {path.parent for path in listed} == {path.parent for path in (ROOT / "tests").rglob("test_*.py")}


def imported_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_each_package_imports_only_those_above_it():
    table = (ROOT / "docs" / "architecture.md").read_text("utf-8").split("\n## ")[0]
    floors = re.findall(r"`(\w+)`", " ".join(re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)))
    assert set(floors) == {path.parts[0] for path in SOURCES if len(path.parts) > 1}
    upward = [
        f"{path}: {name}"
        for place, floor in enumerate(floors)
        for path, tree in TREES.items()
        if path.parts[0] == floor
        for name in imported_names(tree)
        if any(f"{name}.".startswith(f"firstspike.{below}.") for below in floors[place + 1 :])
    ]
    assert upward == []


def test_no_two_classes_share_a_name():
    homes = defaultdict(list)
    for path, tree in TREES.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(path.as_posix())
    # Both of these were released as public names.
    released = {"Cell": ["lab/sweep/_cell.py", "theory/_subdivision.py"]}
    assert {name: paths for name, paths in homes.items() if len(paths) > 1} == released


def test_docstrings_name_their_subject():
    """Every string that stands alone is a docstring, of a field or a constant if of nothing else."""
    vague = [
        f"{path}:{node.lineno}"
        for path, tree in TREES.items()
        if path.parts[0] in ("regions", "_graph", "_runtime")
        for node in ast.walk(tree)
        if isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
        if re.match(r"\s*(It|Its|Of|Those)\b", str(node.value.value))
    ]
    assert vague == []


@pytest.mark.parametrize("name", [name for name in PUBLIC if "." in name])
def test_a_module_without_an_underscore_is_in_the_manual(name):
    path = re.escape(name.removeprefix("firstspike."))
    assert re.search(rf"(`|\bfs\.|\bfirstspike\.){path}[`./ ]", MANUAL), f"show {name}, or make it private"


def is_described(name, value):
    """A dataclass or a named tuple without a docstring gets its signature as one."""
    has_docstring = value.__doc__ and not value.__doc__.startswith(f"{name}(")
    return has_docstring or re.search(rf"autoclass:: {name}\n\n +\w", API)


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_module_lists_its_exports_and_describes_them(name):
    """`make docs` checks that each is on a page."""
    exported = {}
    exec(f"from {name} import *", exported)
    listed = import_module(name).__all__
    assert [one for one in listed if one.startswith("_")] == []
    assert [one for one in listed if not is_described(one, exported[one])] == []


def is_private(name):
    return re.fullmatch(r"_[^\W_]\w*", name) is not None


# torch documents `_load_from_state_dict` for subclasses, and Python the others for named tuples.
DOCUMENTED = {"_load_from_state_dict", "_asdict", "_field_defaults", "_fields", "_make", "_replace"}
OF_TORCH = set(filter(is_private, [*dir(torch.nn.Module()), "_version"])) - DOCUMENTED
OUTSIDE = {path: tree for path, tree in TREES.items() if path.parts[0] != "_runtime"}


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            yield node.name
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            yield from [node.attr] * (ast.unparse(node.value) == "self")


OURS = {name for tree in OUTSIDE.values() for name in defined_names(tree)}
OURS = (OURS | {part for path in SOURCES for part in path.with_suffix("").parts}) - OF_TORCH
INTERNAL_MODULE = re.compile(r"llvmlite\b|numba\.(?!__version__)|torch(\.\w+)*\._[^\W_]")


def internals(tree):
    """Private modules, private attributes that are none of ours, and their names in strings."""
    for node in ast.walk(tree):
        paths, names = [], []
        match node:
            case ast.Import():
                paths = [alias.name for alias in node.names]
            case ast.ImportFrom():
                paths = [f"{node.module}.{alias.name}" for alias in node.names]
            case ast.Attribute():
                paths, names = [ast.unparse(node)], [node.attr]
            case ast.Call(func=ast.Name("getattr" | "hasattr" | "setattr"), args=[_, ast.Constant(name), *_]):
                names = [name]
            case ast.Constant(str(text)):
                paths, names = [text], {text} & OF_TORCH
            case ast.ClassDef(bases=[_, *_]):
                names = {one.name for one in node.body if isinstance(one, ast.FunctionDef)} & OF_TORCH
        found = [*filter(INTERNAL_MODULE.match, paths)]
        found += [name for name in names if is_private(name) and name not in OURS and name not in DOCUMENTED]
        yield from (f"{node.lineno}: {one}" for one in found[:1])


def test_only_the_runtime_uses_internals():
    assert [f"{path}:{use}" for path, tree in OUTSIDE.items() for use in internals(tree)] == []


@pytest.mark.parametrize(
    "code",
    [
        "import llvmlite.ir",
        "from numba import extending",
        "from numba.core import cgutils",
        "from torch import _dynamo",
        "from torch.utils._pytree import tree_leaves",
        "torch._C.DisableTorchFunction()",
        "x._version",
        "func._schema",
        "self._parameters['weight'] = None",
        "getattr(module, '_orig_mod', None)",
        "vars(module)['_buffers']",
        "import_module('torch._dynamo')",
        "class Layer(nn.Module):\n    def _apply(self): ...",
    ],
)
def test_the_search_notices(code):
    assert any(internals(ast.parse(code)))


WITHOUT_THE_PASS = """
import sys
sys.modules["firstspike._runtime.short_loops"] = None
import torch
import firstspike as fs

fs.SpikeLayer(3, 2, delays=True)(torch.rand(4, 3)).sum().backward()
print(fs.lab.train(fs.lab.load_data("digits"), fs.lab.Architecture((16,)), fs.lab.Recipe(epochs=3)).accuracy)
try:
    fs.regions.plane(fs.SpikeLayer(3, 2), [0, 0, 0], [0, 1, 0], [0, 0, 1], [[-1, 1], [-1, 1]])
except ImportError as error:
    print(error.name)
"""


def test_the_layer_trains_without_the_planes_compiler_pass():
    run = subprocess.run([sys.executable, "-c", WITHOUT_THE_PASS], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    accuracy, missing = run.stdout.split()
    assert float(accuracy) > 0.5
    assert missing == "firstspike._runtime.short_loops"
