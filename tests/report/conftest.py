"""Headless Chromium, on files written here. Tests with the mark `in_both_browsers` run in Firefox too.

Tests that need a browser are skipped without it, or fail if `FIRSTSPIKE_REQUIRE_BROWSER=1`.
"""

import os
import shutil

import pytest
from browser import Page
from selenium import webdriver

from firstspike.report.explorer import save_explorer


def program(*names):
    if (found := next(filter(None, map(shutil.which, names)), None)) is None:
        required = os.environ.get("FIRSTSPIKE_REQUIRE_BROWSER") == "1"
        (pytest.fail if required else pytest.skip)(f"{names[0]} is not on the PATH")
    return found


@pytest.fixture(scope="module")
def firefox():
    options, service = webdriver.FirefoxOptions(), webdriver.FirefoxService(program("geckodriver"))
    options.binary_location, options.enable_bidi = program("firefox"), True
    options.add_argument("-headless")
    options.set_preference("network.dns.disabled", True)
    options.set_preference("general.smoothScroll", False)
    with webdriver.Firefox(options, service) as browser:
        yield browser


@pytest.fixture(scope="module")
def chromium():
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
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def page(request):
    if getattr(request, "param", "chromium") == "firefox":
        page = Page(request.getfixturevalue("firefox"))
        page.resize(1280, 900)
        yield page
        assert not page.run("return document.querySelector('#error')?.textContent")
        return
    yield Page(chromium := request.getfixturevalue("chromium"))
    chromium.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
    chromium.execute_cdp_cmd("Emulation.setEmulatedMedia", {"media": ""})
    # A script error would be here, and so would a request, which the explorer's policy blocks.
    assert [entry for entry in chromium.get_log("browser") if entry["level"] == "SEVERE"] == []


@pytest.fixture
def show(page, tmp_path):
    def show(planes, address="", **options):
        save_explorer(planes, tmp_path / "page.html", **options)
        page.open((tmp_path / "page.html").as_uri() + address)
        return page

    return show
