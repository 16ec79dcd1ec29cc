"""Keeping a view: in the address, as a picture and on paper."""

import sys

import numpy as np
import pytest
from browser import SQUARE, classifier, decoded, in_both_browsers
from matplotlib.image import imread
from selenium.webdriver import Keys

from firstspike import regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Relu
from firstspike.regions._figures import class_colors

KEPT = "step", "coloring", "edges", "boundary", "view", "point", "held"


def kept(page):
    state = page.state()
    return {name: state[name] for name in KEPT}


def controls(page):
    page.settle()
    script = "[byId('step').valueAsNumber, byId('coloring').value, byId('edges').checked]"
    return [*page.run(f"return {script}"), *page.texts("#step-name, .count")]


@pytest.fixture(scope="module")
def series():
    return [regions.plane(classifier(seed), *SQUARE) for seed in range(3)]


@pytest.mark.parametrize("box", [SQUARE[3], [[1e6, 1e6 + 0.3], [-0.7, -0.4]]], ids=["near", "far"])
def test_the_address_gives_back_the_very_view_at_the_deepest_zoom(show, box):
    page = show([regions.plane(classifier(seed), *SQUARE[:3], box) for seed in range(2)])
    assert "#" not in page.address()
    entries = page.run("return history.length")
    page.wheel(77, -31, -9000)
    page.mouse(-50, 20).click().perform()
    page.keys("[", Keys.LEFT)
    page.color_by("size")
    page.find("#edges").click()
    before, address = (kept(page), controls(page), page.texts(".where")), page.address()
    assert (before[0]["view"]["zoom"], before[0]["held"], before[0]["step"]) == (1e10, True, 0)
    assert page.run("return history.length") == entries
    for again in (page.browser.refresh, lambda: page.open(address)):
        again()
        assert (kept(page), controls(page), page.texts(".where")) == before
        assert page.address() == address


WINDOW = (
    "const p = explorer.panels[0].projection(); return [p.toPlane([0, 0]), p.toPlane([p.width, p.height])]"
)


@in_both_browsers
def test_a_copied_link_shows_the_same_window_on_a_phone(show, page, series):
    page.resize(1600, 700)
    show(series, "#zoom=16&at=0.5,0.5")
    page.mouse(page.find(".map").rect["width"] // 2 - 3, 0).click().perform()
    before, window = kept(page), np.array(page.run(WINDOW))
    page.find("#copy").click()
    page.wait(page.find("#sharing").is_displayed)
    assert "Link copied" in page.find("#sharing").text
    assert "needs this file too" in page.find("#sharing").text
    link = page.find("#link").get_property("value")
    page.run("const field = document.querySelector('#link'); field.readOnly = false; field.value = ''")
    page.find("#link").send_keys(Keys.COMMAND if sys.platform == "darwin" else Keys.CONTROL, "v")
    assert page.find("#link").get_property("value") == link
    page.resize(390, 664)
    page.open(link)
    assert (kept(page), page.texts(".held")) == (before, [" · held"])
    assert page.run(WINDOW) == pytest.approx(window, abs=0.005 * np.ptp(window[:, 0]))


def test_a_button_leads_to_a_held_point_that_is_out_of_view(show, series):
    page = show(series, "#zoom=1000&at=1,1&held=-1,-0.5")
    page.find(".go-to").click()
    assert page.state()["view"] == {"x": -0.25, "y": -0.125, "zoom": 1000}
    assert not page.find(".go-to").is_displayed()


def test_an_edited_address_is_followed_and_a_bad_one_falls_back(show, series):
    page = show(series, "#zoom=1e11&at=0,0&step=4&color=constructor&held=9,0")
    first = kept(page)
    assert first == dict(
        zip(KEPT, [2, "class", True, True, {"x": 0, "y": 0, "zoom": 1}, [0, 0], False], strict=True)
    )

    def visit(fragment):
        script = "addEventListener('hashchange', () => arguments[1](), { once: true });"
        page.browser.execute_async_script(f"{script} location.hash = arguments[0]", fragment)
        return kept(page)

    view = {"x": 0.25, "y": -0.125, "zoom": 8}
    assert visit("step=1&zoom=8&at=1,-0.5&color=gold") == first | {
        "step": 0,
        "view": view,
        "point": [0.25, -0.125],
    }
    assert controls(page) == [0, "class", True, "step 1", f"{series[0].count} regions"]
    for fragment in [
        "section-2",
        "%E0%A4%A&&==",
        "zoom=NaN&at=1,1&step=1.5&held=1",
        "zoom=8&at=1,&step=0&held=Infinity,0",
        "zoom=8&at=3,0&step=&held=0,0,0",
        "zoom=-2&color=<b id=made>",
    ]:
        assert visit(fragment) == first, fragment
    assert "#" not in page.address()
    assert not page.find("#error").is_displayed()


def test_controls_and_maps_agree_after_back_and_forward(show, series):
    page = show(series)
    page.mouse(0, 0).move_to_element_with_offset(page.find("#step"), -60, 0).click().perform()
    page.color_by("layer")
    page.find("#edges").click()
    page.address()
    expected = [0, "layer", False, "step 1", f"{series[0].count} regions"]
    assert controls(page) == expected
    page.browser.back()
    page.browser.forward()
    assert controls(page) == expected
    assert [page.state()[name] for name in KEPT[:3]] == expected[:3]


def test_a_refused_address_does_not_break_the_page(show, series):
    page = show(series)
    page.run(
        "history.replaceState = () => { window.asked = true; throw new DOMException('', 'SecurityError'); }"
    )
    page.keys("+")
    page.wait(lambda: page.run("return window.asked"))
    assert not page.find("#error").is_displayed()


def halves():
    """Class 0 wins to the left of `a = 1`, and class 1 to the right."""
    layers = (
        Affine(np.eye(2), np.full(2, 9.0)),
        Relu(),
        Affine(np.array([[0.0, 0], [1, 0]]), np.array([10.0, 0])),
    )
    return regions.plane(Description(2, layers), *SQUARE)


def check_halves(pixels, shares):
    """One square map in which the classes have these shares. Returns which have a swatch below it."""
    masks = [(pixels[..., :3] == color).all(-1) for color in np.rint(255 * class_colors(2)[:2])]
    either = masks[0] | masks[1]
    rows, columns = (np.flatnonzero(either.sum(axis) > 200) for axis in (1, 0))
    assert np.ptp(rows) / np.ptp(columns) == pytest.approx(1, abs=0.01)
    areas = np.array([mask[: rows[-1]].sum() for mask in masks])
    assert areas / areas.sum() == pytest.approx(shares, abs=0.01)
    return [mask[rows[-1] + 1 :].sum() > 100 for mask in masks]


def test_the_button_saves_the_view_with_its_legend(show, tmp_path):
    page = show(halves(), title="Halves", class_names=["left", "right"])
    page.browser.execute_cdp_cmd(
        "Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    page.run(
        """const { prototype } = CanvasRenderingContext2D, original = prototype.fillText;
        window.written = [];
        prototype.fillText = function (...given) { written.push(given[0]); original.apply(this, given); };"""
    )
    page.find("#save").click()
    page.wait((tmp_path / "regions.png").exists)
    assert check_halves(np.rint(255 * imread(tmp_path / "regions.png")), [0.75, 0.25]) == [True, True]
    assert {"Halves", "left: 75%", "right: 25%", "decision boundary", "a", "b"} <= set(
        page.run("return written")
    )


def test_the_picture_shows_the_window_at_the_deepest_zoom(show):
    page = show(halves(), "#zoom=1e10&at=1.0000000001,0")
    url, width = page.run(
        """const [panel] = explorer.panels, { width, xScale } = panel.projection();
        return [drawPicture(document.createElement("canvas"), explorer).toDataURL(), (4 * width) / xScale];"""
    )
    left, right = (
        (decoded(url)[..., :3] == color).all(-1).sum() for color in np.rint(255 * class_colors(2)[:2])
    )
    assert left / (left + right) == pytest.approx(0.5 - 1e-10 / width, abs=0.01)


def test_the_canvas_under_the_pointer_has_the_map(show):
    page = show(halves())
    url = page.run(
        """const { x, y } = document.querySelector(".map").getBoundingClientRect();
        return document.elementFromPoint(x + 99, y + 99).toDataURL();"""
    )
    check_halves(decoded(url), [0.75, 0.25])


def test_paper_gets_the_map_in_its_proportions_and_the_legend_in_its_colours(show):
    page = show(halves())
    before = kept(page)
    page.browser.execute_cdp_cmd("Page.printToPDF", {"printBackground": False})
    assert check_halves(page.canvas("#printed"), [0.75, 0.25]) == [True, True]
    page.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": "print"})
    page.resize(700, 1000)
    page.settle()
    assert not page.find(".map").is_displayed()
    assert page.find(".summary .swatch").value_of_css_property("print-color-adjust") == "exact"
    shot = decoded("," + page.find("#printed").screenshot_as_base64)
    check_halves(shot, [0.75, 0.25])
    assert kept(page) == before
