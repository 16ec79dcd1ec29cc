"""Steering the explorer by mouse, touch and keys, and on a small screen."""

import numpy as np
import pytest
from browser import SQUARE, classifier, in_both_browsers
from networks import seeded_relu_network
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.actions.action_builder import ActionBuilder

from firstspike import regions
from firstspike._graph.description import Description
from firstspike._graph.ops import Affine, Spike
from firstspike.report._page import PageSection, image_html, page_html, phone_png, png_bytes, table_html
from firstspike.report.partition import partition_figure


def pixel_of(page, point):
    """From the middle of the first map."""
    page.settle()
    script = "const p = explorer.panels[0].projection(), [x, y] = p.toPixel(arguments[0]);"
    return page.run(script + "return [x - p.width / 2, y - p.height / 2]", point)


def middle(state):
    return [state["view"]["x"], state["view"]["y"]]


@in_both_browsers
def test_wheel_drag_and_keys_move_the_view(show, page):
    show(regions.plane(classifier(), *SQUARE))
    page.mouse(100, 50).perform()
    before = page.state()
    page.wheel(100, 50, -500)
    page.mouse(0, 0).move_by_offset(100, 50).perform()
    zoomed = page.state()
    assert zoomed["view"]["zoom"] == pytest.approx(4)
    assert zoomed["point"] == pytest.approx(before["point"], abs=1e-3)

    page.mouse(100, 50).click_and_hold().move_by_offset(-60, 30).release().perform()
    page.mouse(0, 0).move_by_offset(40, 80).click().move_by_offset(-90, 0).perform()
    dragged = page.state()
    assert dragged["view"] != zoomed["view"]
    assert dragged["held"]
    assert dragged["point"] == pytest.approx(before["point"], abs=1e-3)

    page.keys(Keys.ESCAPE, Keys.LEFT, Keys.UP, "+")
    moved = page.state()
    assert (moved["view"]["zoom"], moved["held"]) == (pytest.approx(8), False)
    assert moved["view"]["x"] < dragged["view"]["x"]
    assert moved["view"]["y"] > dragged["view"]["y"]
    page.keys("0")
    assert page.state()["view"] == before["view"]


def test_fingers_pinch(show):
    page = show(regions.plane(classifier(), *SQUARE))
    actions = ActionBuilder(page.browser)
    for sign in (-1, 1):
        finger = actions.add_pointer_input("touch", f"finger {sign}")
        finger.create_pointer_move(0, 20 * sign, 0, page.find(".map"))
        finger.create_pointer_down(button=0)
        finger.create_pointer_move(0, 60 * sign, 0, page.find(".map"))
        finger.create_pointer_up(0)
    actions.perform()
    assert (page.state()["view"]["zoom"], page.state()["held"]) == (pytest.approx(3, rel=0.01), False)


def test_the_slider_steps_both_panels(show):
    spiking = [regions.plane(classifier(seed), *SQUARE) for seed in range(3)]
    relu = [regions.plane(seeded_relu_network(2, 1, width), *SQUARE) for width in (3, 4, 5)]
    page = show({"spiking": spiking, "ReLU": relu}, steps=["epoch 0", "epoch 1", "epoch 5"])
    for step, act in [
        (2, lambda: None),
        (1, lambda: page.keys("[")),
        (0, lambda: page.find("#step").send_keys(Keys.HOME)),
    ]:
        act()
        assert page.texts(".count") == [f"{series[step].count} regions" for series in (spiking, relu)]
        assert page.texts("#step-name") == [f"epoch {[0, 1, 5][step]}"]
    left, right = (one.rect for one in page.browser.find_elements("css selector", ".map"))
    assert left["y"] == right["y"]
    assert left["x"] + left["width"] < right["x"]


@pytest.mark.parametrize("turn", [-100, -2000], ids=["held point in view", "held point far away"])
def test_plus_enlarges_the_spot_that_was_wheeled_into(show, turn):
    page = show(regions.plane(classifier(), *SQUARE))
    page.mouse(120, 50).perform()
    spot = page.state()["point"]
    page.mouse(-60, -40).click().perform()
    held = page.state()["point"]
    page.keys("+", "-")
    assert pixel_of(page, held) == pytest.approx([-60, -40], abs=1)
    page.wheel(120, 50, turn)
    zoom, before = page.state()["view"]["zoom"], pixel_of(page, spot)
    page.keys("+")
    page.find("#zoom-in").click()
    after = page.state()
    assert (after["view"]["zoom"], after["point"]) == (pytest.approx(4 * zoom), held)
    assert pixel_of(page, spot) == pytest.approx(before, abs=1)
    assert page.texts(".held") == [" · held, out of view"]


def test_the_details_follow_the_keys_at_a_visible_cross(show):
    page = show(regions.plane(classifier(), *SQUARE))
    page.mouse(-200, 150).perform()
    pointed = page.texts(".where")
    for keys in [("+", "+"), (Keys.LEFT, Keys.UP), ("-",), ("0",)]:
        page.keys(*keys)
        state = page.state()
        assert state["point"] == state["cross"] == pytest.approx(middle(state))
        shown = [float(part.split("= ")[1]) for part in page.texts(".where")[0].split(" · ")[0].split(", ")]
        assert shown == pytest.approx(4 * np.array(state["point"]), abs=1e-3)
    assert page.texts(".where") != pointed
    page.keys(Keys.RIGHT, Keys.ENTER)
    assert page.state()["point"] == middle(page.state())

    crossed = page.canvas(".picture")
    page.mouse(200, 150).perform()
    rows, columns = (crossed != page.canvas(".picture")).any(-1).nonzero()
    assert min(np.ptp(rows), np.ptp(columns)) > 30
    assert [rows.mean(), columns.mean()] == pytest.approx(np.array(crossed.shape[:2]) / 2, abs=3)


def test_a_point_that_is_not_held_never_stays_out_of_view(show):
    page = show(regions.plane(classifier(), *SQUARE), "#zoom=1000&at=1,1&held=-1,-1")
    assert page.state()["point"] == [-0.25, -0.25]
    page.find(".let-go").click()
    assert page.state()["point"] == [0.25, 0.25]


@in_both_browsers
def test_a_focused_control_keeps_its_own_keys(show, page):
    page.resize(1000, 400)
    show([regions.plane(classifier(), *SQUARE)] * 3, "#zoom=4")
    view = page.state()["view"]
    page.keys(Keys.DOWN)
    page.wait(lambda: page.run("return scrollY") > 0)
    page.find("#step").click()
    assert page.state()["step"] == 1
    page.keys(Keys.RIGHT)
    assert page.state()["step"] == 2
    page.keys(Keys.TAB, Keys.DOWN)
    assert page.state()["coloring"] == "layer"
    ActionChains(page.browser).key_down(Keys.SHIFT).send_keys(Keys.TAB).key_up(Keys.SHIFT).perform()
    page.keys(Keys.LEFT)
    assert page.state()["step"] == 1
    page.find("summary").send_keys(Keys.ENTER)
    page.wait(lambda: page.texts("pre")[0])
    page.run("document.querySelector('pre').style.height = '2rem'")
    page.keys(Keys.TAB, Keys.DOWN)
    page.wait(lambda: page.find("pre").get_property("scrollTop") > 0)
    assert (page.state()["view"], page.state()["held"]) == (view, False)
    page.find("#zoom-in").click()
    page.keys(Keys.ENTER, "+", Keys.ENTER)
    assert (page.state()["view"]["zoom"], page.state()["held"]) == (64, False)


@in_both_browsers
def test_tab_reaches_the_map_and_gives_it_the_arrows(show, page):
    show(regions.plane(classifier(), *SQUARE))
    page.find("#open-help").send_keys(Keys.TAB)
    page.keys(Keys.RIGHT)
    coarse = page.state()["view"]["x"]
    ActionChains(page.browser).key_down(Keys.SHIFT).send_keys(Keys.LEFT).key_up(Keys.SHIFT).perform()
    page.keys(Keys.ENTER)
    state = page.state()
    assert 0.9 < state["view"]["x"] / coarse < 1
    assert (state["point"], state["held"]) == (middle(state), True)


@in_both_browsers
def test_a_tap_may_slide_and_its_details_come_into_view(show, page):
    page.resize(390, 664)
    show([regions.plane(classifier(), *SQUARE)] * 2, "#zoom=2", title="A title that takes two lines " * 2)
    before = page.state()["view"]
    page.tap(".map", 40, -30, slide=[(4, 0), (-4, 3), (5, 6)])
    state = page.state()
    assert (state["held"], state["view"]) == (True, before)
    assert pixel_of(page, state["point"]) == pytest.approx([40, -30], abs=1.5)
    assert page.run(REACHABLE, ".map, .summary, .where, .let-go") == [True] * 4
    page.tap(".map", slide=[(0, -20), (0, -60)])
    assert page.state()["view"]["y"] < before["y"]


def test_a_swipe_over_the_whole_plane_scrolls_the_page(show, page):
    page.resize(390, 664)
    show(regions.plane(classifier(), *SQUARE))
    before = page.state()
    page.tap(".map", slide=[(20, 0), (60, 0)])
    page.tap(".map", slide=[(0, -20), (0, -60), (0, -100)])
    page.wait(lambda: page.run("return scrollY") > 0)
    assert page.state() == before


def test_edges_can_be_hidden_in_every_colouring(show):
    page = show(regions.plane(classifier(), *SQUARE), "#edges=off&boundary=off")
    plane = regions.plane(classifier(), *SQUARE)
    page.color_by("layer")
    assert page.find("#edges").is_selected()
    assert (page.picture(plane)[0][2:-2, 2:-2] < 255).any()
    page.find("#edges").click()
    assert (page.picture(plane)[0][2:-2, 2:-2] == 255).all()
    assert "Edges" in page.texts(".legend-title")[0]


@in_both_browsers
def test_help_opens_where_the_reader_is(show, page):
    page.resize(390, 664)
    show(regions.plane(classifier(), *SQUARE), "#held=1,1")
    page.run("scrollTo(0, 500)")
    page.find("#open-help").click()
    assert page.run(REACHABLE, "#help button, #help > :not(.usage) > h2") == [True] * 2
    assert "Layers count from 1" in page.find("#help").text
    assert "layer 1" in page.texts("figcaption")[0]
    page.keys(Keys.ESCAPE)
    assert (page.find("#help").is_displayed(), page.state()["held"]) == (False, True)


@in_both_browsers
def test_a_finger_moves_the_held_point_and_lets_it_go(show, page):
    page.resize(390, 844)
    show(regions.plane(classifier(), *SQUARE))
    page.tap(".map", 50, 50)
    first = page.state()
    page.tap(".map", -50, 50)
    assert (first["held"], page.state()["held"]) == (True, True)
    assert page.state()["point"][0] < 0 < first["point"][0]
    page.tap(".map", -45, 55)
    assert not page.state()["held"]
    page.tap(".map", 0, 0)
    assert page.state()["held"]
    page.tap(".let-go")
    page.wait(lambda: not page.state()["held"])


CUT_OFF = """
const cut = [...document.querySelectorAll("body *")].filter(one => {
    const { left, right, width } = one.getBoundingClientRect();
    const { overflowX, overflowY } = getComputedStyle(one);
    const wider = overflowX != "visible" && one.scrollWidth > one.clientWidth;
    const taller = overflowY != "visible" && one.scrollHeight > one.clientHeight && !one.matches("pre");
    return width && (left < 0 || right > document.documentElement.clientWidth + 0.5 || wider || taller);
});
return cut.map(one => one.className || one.id || one.tagName);
"""
REACHABLE = """
const reachable = (one) => {
    const { x, y, width, height } = one.getBoundingClientRect();
    return one.contains(document.elementFromPoint(x + width / 2, y + height / 2));
};
return [...document.querySelectorAll(arguments[0])].map(reachable);
"""


@pytest.mark.parametrize("width", [320, 390, 1024, 1440])
def test_nothing_is_cut_off_and_the_controls_stay_with_each_map(show, page, width):
    angles = np.arange(10) * np.pi / 5
    fan = Affine(np.column_stack([np.cos(angles), np.sin(angles)]), np.zeros(10))
    spread, wide = Affine(np.ones((40, 2)), np.zeros(40)), Spike(np.ones((1, 40)), np.ones(1))
    both = Affine(np.zeros((2, 1)), np.zeros(2))
    networks = {"ten": (fan,), "long_" * 20: (spread, wide, both, fan)}
    planes = {name: [regions.plane(Description(2, layers), *SQUARE)] * 2 for name, layers in networks.items()}
    page.resize(width, 768)
    show(planes, steps=["first", "a/long/path/" * 5], class_names=[f"the digit {k}" for k in range(10)])
    page.run("document.querySelectorAll('details').forEach(one => one.open = true)")
    page.wait(lambda: "38, 39}" in page.texts("pre")[1])
    assert page.run(CUT_OFF) == []
    page.run("document.querySelector('.legend').scrollIntoView({ block: 'center' })")
    assert page.run(REACHABLE, "section:first-child .legend > :has(.patch)") == [True] * 10
    page.run("document.querySelectorAll('.map')[1].scrollIntoView({ block: 'center' })")
    assert page.run(REACHABLE, ".controls :is(input, select, button), section + * .map") == [True] * 11


@pytest.mark.parametrize("width", [320, 390])
def test_a_report_fits_a_phone(page, tmp_path, width):
    header = ["network", "test accuracy", "exact regions", "sampled (lower bound)"]
    table = table_html(header, [["all-spiking", "98.1%", "16,890", "15,806"]])
    figure = partition_figure(regions.plane(classifier(), *SQUARE))
    image = image_html(png_bytes(figure), "A plane", phone_png([figure]))
    sections = [PageSection("A", "b" * 99, table + image)]
    (tmp_path / "report.html").write_text(page_html("Title", "Lead.", sections))
    page.resize(width, 768)
    page.browser.get((tmp_path / "report.html").as_uri())
    assert page.run(CUT_OFF) == []
    assert page.find("img").get_property("currentSrc") == page.find("source").get_attribute("srcset")
    inches = figure.legends[0].get_texts()[0].get_fontsize() / 72
    assert inches / figure.get_figwidth() * page.find("img").rect["width"] > width / 45
