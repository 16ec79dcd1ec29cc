"""The package's source files, for tests that read them."""

from pathlib import Path

import firstspike

PACKAGE = Path(firstspike.__file__).parent
SOURCES = {path.relative_to(PACKAGE): path.read_text("utf-8") for path in sorted(PACKAGE.rglob("*.py"))}


def module_name(path):
    return ".".join(("firstspike", *path.with_suffix("").parts)).removesuffix(".__init__")
