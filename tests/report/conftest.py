"""Headless Chromium, on files written here. Tests with the mark `in_both_browsers` run in Firefox too.

Tests that need a browser are skipped without it, or fail if `FIRSTSPIKE_REQUIRE_BROWSER=1`.
"""

import pytest
from browser import Page, program, start_chromium
from selenium import webdriver

from firstspike.report.explorer import save_explorer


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
    with start_chromium() as browser:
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
