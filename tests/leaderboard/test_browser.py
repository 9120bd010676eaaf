import pytest
from selenium.webdriver import Keys
from selenium.webdriver.common.by import By
from selenium.webdriver.support.select import Select

from leaderboard.pages.build import build_site

MARKUP = "<img src=x>"


@pytest.fixture(scope="module")
def site(tmp_path_factory, make_result, enter):
    directory = tmp_path_factory.mktemp("browsed")
    for name, errors, cost in [
        ("Large", 0.1, 100),
        (MARKUP, 0.3, None),
        ("Small", 0.5, 9),
        ("Slow", 0.7, 20),
    ]:
        two_passes = {"weights_sha256": "a" * 64, "refine": True} if name == "Large" else {}
        result = make_result(errors, dataset="rhd-finger", scored_gflops=cost, **two_passes)
        enter(
            directory / "board",
            name + ", refined" * result.refine,
            result,
            reproduced=name == "Small",
            training_data=f"{name}-set",
        )
    one_pass = make_result(0.4, dataset="rhd-finger", scored_gflops=8, weights_sha256="a" * 64)
    enter(directory / "board", "Large", one_pass)
    build_site(directory / "board", directory / "site", alone=True)
    return directory / "site"


@pytest.fixture
def page(chromium, site):
    chromium.get_log("browser")
    chromium.get("about:blank")  # opening the same page again would keep its sort
    chromium.get((site / "boards/rhd-finger-subset-30.html").as_uri())
    yield chromium
    # A script's error, a missing file or a request that the page's policy blocked would be logged.
    assert chromium.get_log("browser") == []


def get_visible_names(page):
    return [link.text for link in page.find_elements(By.CSS_SELECTOR, ".ranking tr:not([hidden]) th a")]


def test_sorting_by_keyboard_puts_missing_figures_last(page):
    assert get_visible_names(page) == ["Large", MARKUP, "Small", "Slow"]
    button = page.find_element(By.XPATH, "//button[.='GFLOPs']")
    button.send_keys(Keys.ENTER)
    assert get_visible_names(page) == ["Small", "Slow", "Large", MARKUP]
    button.send_keys(Keys.SPACE)
    assert get_visible_names(page) == ["Large", "Slow", "Small", MARKUP]


def test_the_sort_survives_going_back(page):
    page.find_element(By.XPATH, "//button[.='GFLOPs']").click()
    page.find_element(By.LINK_TEXT, "Small").click()
    page.back()
    page.refresh()  # so that the browser's cache of whole pages cannot do the work
    assert get_visible_names(page) == ["Small", "Slow", "Large", MARKUP]


def test_classes_are_compared_with_a_chosen_model(page):
    def read_background_scores():
        cells = page.find_elements(By.CSS_SELECTOR, ".classes tr:not([data-gflops='8.0']) td:nth-child(2)")
        return [float(cell.text.replace("\u2212", "-")) for cell in cells]

    large, markup, small, slow = read_background_scores()
    Select(page.find_element(By.ID, "baseline")).select_by_visible_text("Small")
    assert read_background_scores() == pytest.approx(
        [large - small, markup - small, small, slow - small], abs=0.16
    )


def test_the_filter_shows_the_named_models_and_survives_a_reload(page):
    page.find_element(By.ID, "search").send_keys("SLOW, large set")
    page.refresh()
    assert get_visible_names(page) == ["Large", "Slow"]
    for selector in (".classes tbody tr", ".wide a", ".chart li"):
        marks = page.find_elements(By.CSS_SELECTOR, f"{selector}:not([hidden])")
        assert {mark.get_attribute("data-model").split("/")[1][:4] for mark in marks} == {"larg", "slow"}
    page.find_element(By.ID, "search").send_keys(Keys.BACKSPACE * 15)
    page.find_element(By.ID, "reproduced").click()
    assert get_visible_names(page) == ["Small"]
    assert page.find_element(By.ID, "shown").text == "1 of 4 shown"


def test_the_cost_limit_covers_both_settings(page):
    page.find_element(By.ID, "cost").send_keys("10")
    assert get_visible_names(page) == ["Large", "Small"]
    assert page.find_element(By.CSS_SELECTOR, ".ranking tbody tr:not([hidden])").text.count("one pass") == 1


def test_the_chart_and_the_table_link_to_entries(page):
    links = page.find_elements(By.CSS_SELECTOR, ".chart li a")
    assert [link.text for link in links] == ["Large", "Small", "Slow"]
    page.find_element(By.LINK_TEXT, MARKUP).click()
    assert page.find_element(By.CSS_SELECTOR, "h1 bdi").text == MARKUP
    assert not page.find_elements(By.TAG_NAME, "img")
    assert len(page.find_elements(By.CSS_SELECTOR, ".confusion tbody td")) == 14 * 14


def test_every_kind_of_page_fits_a_phone_in_dark_mode(page, site):
    phone = {"width": 360, "height": 740, "deviceScaleFactor": 1, "mobile": False}
    dark = {"features": [{"name": "prefers-color-scheme", "value": "dark"}]}
    page.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", phone)
    page.execute_cdp_cmd("Emulation.setEmulatedMedia", dark)
    try:
        name, _, cost, *_ = page.find_elements(By.CSS_SELECTOR, ".ranking tbody tr:first-child > *")
        assert cost.rect["x"] + cost.rect["width"] <= 360
        page.execute_script("document.querySelector('.scroll').scrollLeft = 300")
        assert cost.rect["x"] < 0 < name.rect["x"]
        page.find_element(By.XPATH, "//button[.='Params (M)']").send_keys(Keys.SHIFT, Keys.TAB * 4)
        focused = page.switch_to.active_element.rect
        assert name.rect["x"] + name.rect["width"] <= focused["x"] + 1 <= 361 - focused["width"]
        for path in [*site.glob("*.html"), *site.glob("boards/*.html"), *site.glob("entries/*/large*")]:
            page.get(path.as_uri())
            assert page.execute_script("return document.documentElement.scrollWidth") <= 360, path
            body = page.find_element(By.TAG_NAME, "body")
            assert body.value_of_css_property("background-color") == "rgba(15, 18, 24, 1)"
    finally:
        page.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})
