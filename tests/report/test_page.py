import math

from firstspike.report._line import line_figure
from firstspike.report._page import PageSection, image_html, page_html, png_bytes, table_html
from firstspike.report.spikes import raster_figure


def test_text_stays_text_in_a_page():
    text = '"><script>'
    page = page_html(
        text, text, [PageSection(text, text, table_html([text], [[text]]) + image_html(b"", text))]
    )
    assert "<script>" not in page
    assert page.count("&quot;&gt;&lt;script&gt;") == 8


def test_text_stays_text_in_a_figure():
    name = r"$\broken{$"
    for figure in (raster_figure({name: [0, math.inf]}), line_figure({name: [], "other": [0.5]})):
        assert png_bytes(figure).startswith(b"\x89PNG")
