"""One self-contained HTML page. Every string given to it is shown as text."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape
from pathlib import Path
from typing import Any
from urllib.parse import quote

import numpy as np
from matplotlib.figure import Figure
from PIL import Image

from firstspike._support.atomic import write_bytes

_PHONE_INCHES = 4.2
_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; max-width: 52rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: clamp(1.5rem, 6vw, 2rem); line-height: 1.25; }
h1, h2, p { overflow-wrap: anywhere; }
img { max-width: 100%; }
.lead { font-size: 1.1rem; }
.table { overflow-x: auto; }
table { border-collapse: collapse; font-size: clamp(0.75rem, 3.6vw, 1rem); }
th, td { padding: 0.3rem min(0.9rem, 1vw); text-align: right; border-bottom: 1px solid #ccc; }
th:first-child, td:first-child { text-align: left; }
"""


@dataclass(frozen=True)
class PageSection:
    title: str
    text: str
    html: str
    """Markup that follows the text, such as `table_html` or `image_html` makes."""


def page_html(title: str, lead: str, sections: Iterable[PageSection]) -> str:
    """Make a page. Its `lead` says what it shows, before anything else."""
    body = "\n".join(
        f"<h2>{escape(one.title)}</h2>\n<p>{escape(one.text)}</p>\n{one.html}" for one in sections
    )
    return (
        '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>{escape(title)}</title>\n<style>{_STYLE}</style>\n<h1>{escape(title)}</h1>\n"
        f'<p class="lead">{escape(lead)}</p>\n{body}\n</html>\n'
    )


def table_html(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def row(tag: str, cells: Sequence[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(cell))}</{tag}>" for cell in cells) + "</tr>"

    lines = "\n".join([row("th", header), *(row("td", cells) for cells in rows)])
    return f'<div class="table"><table>\n{lines}\n</table></div>'


def image_html(png: bytes, description: str, on_phones: bytes | None = None) -> str:
    """An image, which a narrow screen replaces by `on_phones`."""
    narrow = f'<source media="(max-width: 34rem)" srcset="{_data_url(on_phones)}">' if on_phones else ""
    return f'<picture>{narrow}<img alt="{escape(description)}" src="{_data_url(png)}"></picture>'


def _data_url(png: bytes) -> str:
    return f"data:image/png;base64,{base64.b64encode(png).decode()}"


def link_html(file_name: str, text: str) -> str:
    """A link to a file in the page's own folder."""
    return f'<p><a href="{quote(file_name)}">{escape(text)}</a></p>'


def png_bytes(figure: Figure) -> bytes:
    return _drawn(figure, "png", dpi=130)


def phone_png(figures: Sequence[Figure]) -> bytes:
    """Lay figures out anew, one below the other and so narrow that their text is legible on a phone."""
    parts = []
    for figure in figures:
        figure.set_figwidth(_PHONE_INCHES)
        parts.append(np.asarray(Image.open(io.BytesIO(_drawn(figure, "png", dpi=170)))))
    Image.fromarray(np.concatenate(parts)).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write_figure(figure: Figure, path: str | os.PathLike[str], **options: Any) -> None:
    """Write a figure that is first drawn in memory, since Matplotlib leaves a PDF open when a write fails."""
    write_bytes(path, _drawn(figure, Path(path).suffix[1:].lower() or "png", **options))


def _drawn(figure: Figure, kind: str, **options: Any) -> bytes:
    figure.savefig(buffer := io.BytesIO(), format=kind, **options)
    return buffer.getvalue()
