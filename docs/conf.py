"""The manual as a site: `make docs`.

The pages are plain Markdown. So the navigation is read from the lists of index.md, and the help of the
commands is added to commands.md during the build.
"""

import inspect
import pkgutil
import re
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from docutils import nodes
from latex2mathml.converter import convert
from pygments.lexers import TextLexer
from sphinx.application import Sphinx
from sphinx.environment import BuildEnvironment
from sphinx.ext.napoleon import Config, GoogleDocstring
from sphinx.util.logging import getLogger
from sphinx.util.typing import stringify_annotation
from sphinx.writers.html5 import HTML5Translator

import firstspike

project = html_title = "firstspike"
release = firstspike.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc"]

myst_enable_extensions = ["dollarmath"]
myst_fence_as_directive = ["math"]
myst_heading_anchors = 3
highlight_language = "text"
# It would turn the two hyphens of an option into a dash.
smartquotes = False

default_role = "code"
add_module_names = False
autodoc_default_options = {
    "members": True,
    "undoc-members": True,
    "inherited-members": "Module,Sequential,tuple,BaseException",
}
autodoc_inherit_docstrings = False
# Most arguments take `Any`, which says nothing. `show_signature` puts the return types back.
autodoc_typehints = "none"
toc_object_entries_show_parents = "hide"

html_theme = "furo"
html_math_renderer = "mathml"
html_static_path = ["_static"]
html_css_files = ["manual.css"]
html_js_files = ["search.js"]
html_show_copyright = html_show_sphinx = html_copy_source = False

LOG = getLogger(__name__)
# Members of the torch modules that serve torch or each other.
PLUMBING = {"training", "extra_repr", "get_extra_state", "set_extra_state", "register_parameter", "axes"}
PLUMBING |= {"gain_of", "leak", "neuron_of_synapses", "synapse_shape"}
PLUMBING |= {"signed_weight", "weight_base", "weight_exponent", "threshold_base"}
PLUMBING |= {"at_rest", "resting_values", "for_unit_times", "restrict", "wiring"}


def navigation(index: str) -> Iterator[str]:
    """A part of the sidebar for each heading, with the pages that its list links to."""
    for section in re.split(r"^## ", index, flags=re.MULTILINE)[1:]:
        caption, _, body = section.partition("\n")
        items = "\n".join(re.findall(r"^ *- .*", body, re.MULTILINE))
        pages = re.findall(r"\]\(([\w/-]+)\.(?:md|rst)\)", items)
        yield "\n".join(["```{toctree}", ":hidden:", f":caption: {caption}", "", *pages, "```"])


def commands() -> str:
    """Typer's account of every command, without `--help` and the lists that repeat the headings."""
    typer = [
        sys.executable,
        "-X",
        "utf8",
        "-m",
        "typer",
        "firstspike.cli",
        "utils",
        "docs",
        "--name",
        project,
    ]
    text = subprocess.run(typer, stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    text = re.sub(r"\* `--help`.*\n|\*\*Usage\*\*:\n|\*\*Commands\*\*:\n\n(\* .*\n)+", "", text)
    return text[text.index("\n## ") :]


def complete_page(app: Sphinx, name: str, source: list[str]) -> None:
    def without_folder(link: re.Match[str]) -> str:
        """A repository can show a folder, and a site cannot."""
        return link[1] if (app.srcdir / link[2]).is_dir() else link[0]

    source[0] = re.sub(r"\[([^]]+)\]\(([\w./-]+)\)", without_folder, source[0])
    if name == "index":
        source[0] = "\n\n".join([source[0], *navigation(source[0])])
    elif name == "commands":
        source[0] += commands()


def as_mathml(writer: HTML5Translator, node: nodes.Element) -> None:
    """Browsers draw MathML themselves, so a formula needs no script and no network."""
    is_block = isinstance(node, nodes.math_block)
    markup = convert(node.astext(), display="block" if is_block else "inline")
    if unknown := re.search(r">(\\\w+)<", markup):
        LOG.warning("unknown command %s in a formula", unknown[1], location=node)
    tag, kind = ("div", "formula") if is_block else ("span", "inline-formula")
    writer.body.append(f'<{tag} class="{kind}">{markup}</{tag}>')
    raise nodes.SkipNode


def is_left_out(app: Sphinx, what: str, name: str, value: Any, skip: bool, options: Any) -> bool | None:
    """A name that `firstspike` exports has its one entry there, and a module's class describes its values."""
    if what == "module":
        return True if app.env.docname != "api/firstspike" and name in firstspike.__all__ else None
    # The docstring of a class of settings lists its fields already.
    if app.env.current_document.autodoc_class in ("Architecture", "Recipe", "Measures", "Portion"):
        return None if callable(value) or isinstance(value, property) else True
    is_plumbing = name in PLUMBING or type(value).__module__.startswith("firstspike._modules")
    return True if is_plumbing or (name == "forward" and not value.__doc__) else None


def read_sections(app: Sphinx, what: str, name: str, value: Any, options: Any, lines: list[str]) -> None:
    """As an extension, Napoleon would also take the words before a colon for an attribute's type."""
    if what in ("class", "function", "method"):
        lines[:] = GoogleDocstring(lines, Config(napoleon_use_param=False), what=what).lines()
    elif lines and lines[0].startswith("Alias for field"):
        lines.clear()
    if what == "property" and "~firstspike." in (kind := return_type(value)):
        lines += ["", f":rtype: {kind}"]


def return_type(value: Any) -> str:
    """The annotation of a function's or a property's result, with arrays under their plain name."""
    function = getattr(value, "fget", None) or getattr(value, "func", value)
    annotations = inspect.get_annotations(inspect.unwrap(function)) if callable(function) else {}
    text = stringify_annotation(annotations["return"], "smart") if "return" in annotations else ""
    return re.sub(r"ndarray\[tuple\[[^]]*\], ~numpy\.dtype\[[^]]*\]\]", "ndarray", text)


def show_signature(
    app: Sphinx, what: str, name: str, value: Any, options: Any, signature: str | None, returns: str | None
) -> tuple[str, str | None] | None:
    if what in ("function", "method") and signature:
        return signature, return_type(value)
    # Results with private fields are not made by hand.
    return ("", None) if inspect.isclass(value) and re.search(r"[( ]_\w", signature or "") else None


def public_modules(package: Any) -> Iterator[Any]:
    yield package
    for found in pkgutil.iter_modules(getattr(package, "__path__", [])):
        if not found.name.startswith("_") and found.name != "cli":
            yield from public_modules(pkgutil.resolve_name(f"{package.__name__}.{found.name}"))


def check_public_names(app: Sphinx, environment: BuildEnvironment) -> None:
    shown = environment.domains.python_domain.objects
    for module in public_modules(firstspike):
        for name in module.__all__:
            if f"{module.__name__}.{name}" not in shown and f"firstspike.{name}" not in shown:
                LOG.warning("%s.%s is on no page of the API", module.__name__, name)


def setup(app: Sphinx) -> None:
    app.add_html_math_renderer("mathml", (as_mathml, None), (as_mathml, None))
    app.add_lexer("csv", TextLexer)
    app.connect("source-read", complete_page)
    app.connect("autodoc-skip-member", is_left_out)
    app.connect("autodoc-process-docstring", read_sections)
    app.connect("autodoc-process-signature", show_signature)
    app.connect("env-check-consistency", check_public_names)
