"""A browser, the explorer as a test drives it there, and a network to show in it."""

import base64
import io
import os
import shutil

import numpy as np
import pytest
import torch
from matplotlib.image import imread
from networks import random_network
from selenium import webdriver
from selenium.webdriver import ActionChains
from selenium.webdriver.common.actions.action_builder import ActionBuilder
from selenium.webdriver.common.actions.wheel_input import ScrollOrigin
from selenium.webdriver.support.ui import Select, WebDriverWait

from firstspike._graph.description import Description
from firstspike._graph.ops import Affine
from firstspike.network import build

SQUARE = [0, 0], [1, 0], [0, 1], [[-2, 2], [-2, 2]]
in_both_browsers = pytest.mark.parametrize("page", ["chromium", "firefox"], indirect=True)


def program(*names):
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        required = os.environ.get("FIRSTSPIKE_REQUIRE_BROWSER") == "1"
        (pytest.fail if required else pytest.skip)(f"{names[0]} is not on the PATH")
    return found


def start_chromium():
    binary, driver = program("chromium", "chromium-browser"), program("chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    flags = ["headless", "disable-gpu", "disable-dev-shm-usage", "window-size=1280,1000"]
    flags += [
        "disable-background-networking",
        "disable-component-update",
        "host-resolver-rules=MAP * ~NOTFOUND",
    ]
    for flag in flags + ["no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0):
        options.add_argument(f"--{flag}")
    return webdriver.Chrome(options, webdriver.ChromeService(driver))


def classifier(seed=1, widths=(5, 5)):
    rng = np.random.default_rng(seed)
    encoder = Affine(rng.normal(size=(4, 2)), rng.normal(size=4))
    hidden = random_network("delays", seed, 4, widths).layers
    centre = build(Description(2, (encoder, *hidden)))(torch.zeros(2).double()).detach().numpy()
    weight = rng.normal(size=(3, widths[-1]))
    weight -= weight.mean(1, keepdims=True)
    return Description(2, (encoder, *hidden, Affine(weight, -weight @ centre)))


def decoded(url):
    return np.rint(255 * imread(io.BytesIO(base64.b64decode(url.split(",")[1]))))


class Page:
    def __init__(self, browser):
        self.browser = browser
        self.run = browser.execute_script

    def wait(self, condition):
        return WebDriverWait(self.browser, 60, 0.02).until(lambda _: condition())

    def open(self, url):
        # Another fragment alone would not load the file again.
        if self.browser.current_url.split("#")[0] == url.split("#")[0]:
            self.browser.get("about:blank")
        self.browser.get(url)
        self.settle()

    def settle(self):
        self.browser.execute_async_script("requestAnimationFrame(arguments[0])")
        idle = "document.body.ariaBusy == 'false' && !explorer.due.size"
        idle += " && !explorer.panels.some(panel => panel.settling || panel.details.job)"
        self.wait(lambda: self.run(f"return {idle}"))

    def address(self):
        self.settle()
        self.wait(lambda: self.run("return !explorer.address.pending"))
        return self.browser.current_url

    def resize(self, width, height):
        if self.browser.name == "firefox":
            viewport = {"width": width, "height": height}
            self.browser.browsing_context.set_viewport(self.browser.current_window_handle, viewport)
            return
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)

    def find(self, selector):
        return self.browser.find_element("css selector", selector)

    def texts(self, selector):
        self.settle()
        return self.run(
            "return [...document.querySelectorAll(arguments[0])].map(e => e.textContent)", selector
        )

    def state(self):
        self.settle()
        return self.run("return explorer.state")

    def keys(self, *keys):
        ActionChains(self.browser, duration=0).send_keys(*keys).perform()

    def mouse(self, x, y):
        """An action chain that starts this many pixels from the middle of the first map."""
        return ActionChains(self.browser, duration=0).move_to_element_with_offset(self.find(".map"), x, y)

    def wheel(self, x, y, turn):
        ActionChains(self.browser).scroll_from_origin(
            ScrollOrigin(self.find(".map"), x, y), 0, turn
        ).perform()

    def tap(self, selector, x=0, y=0, slide=()):
        """Touch an element, and let go after sliding through some offsets from that spot."""
        actions = ActionBuilder(self.browser)
        finger = actions.add_pointer_input("touch", "finger")
        finger.create_pointer_move(0, x, y, self.find(selector))
        finger.create_pointer_down(button=0)
        for right, down in slide:
            finger.create_pointer_move(0, x + right, y + down, self.find(selector))
        finger.create_pointer_up(0)
        actions.perform()

    def color_by(self, coloring):
        Select(self.find("#coloring")).select_by_value(coloring)

    def canvas(self, selector):
        self.settle()
        return decoded(self.run("return document.querySelector(arguments[0]).toDataURL()", selector))

    def picture(self, plane):
        """The first map's RGBA pixels without its marks, and the `(a, b)` at the centre of each."""
        self.settle()
        url, view = self.run(
            "const [p] = explorer.panels; return [p.latest.bitmap.toDataURL(), {...p.projection()}]"
        )
        pixels = decoded(url)
        rows, columns = np.indices(pixels.shape[:2]) + 0.5
        x = view["x"] + (columns - view["width"] / 2) / view["xScale"]
        y = view["y"] - (rows - view["height"] / 2) / view["yScale"]
        return pixels, plane.frame.anchor + np.stack([x, y], -1) * plane.frame.unit
