"""Every kind of page, opened from a file in headless Chromium."""

import json
import os

import pytest

from support import browser, gallery

# Each returns the text of whatever is wrong.
OVERFLOWING = """
const page = document.documentElement;
return [page, ...document.querySelectorAll('.aw-table')]
  .filter(box => box.scrollWidth > box.clientWidth).map(box => box.textContent.slice(0, 80));
"""
ILLEGIBLE = """
const wrong = [];
for (const svg of document.querySelectorAll('svg')) {
  const frame = svg.getBoundingClientRect();
  if (!frame.width) continue;
  const texts = [...svg.querySelectorAll('text')].map(t => [t, t.getBoundingClientRect()]);
  texts.forEach(([text, a], at) => {
    const size = parseFloat(getComputedStyle(text).fontSize) * svg.getScreenCTM().a;
    if (size < 10) wrong.push(`small: ${text.textContent}`);
    if (a.left < frame.left - 1 || a.right > frame.right + 1
        || a.top < frame.top - 2 || a.bottom > frame.bottom + 2)
      wrong.push(`cut off: ${text.textContent}`);
    // A text's box has some empty space above and below its letters.
    for (const [other, b] of texts.slice(0, at))
      if (Math.min(a.right, b.right) - Math.max(a.left, b.left) > 3
          && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3)
        wrong.push(`overlap: ${text.textContent} and ${other.textContent}`);
  });
}
return wrong;
"""


@pytest.fixture(scope="module")
def driver():
    if not all(browser.PROGRAMS):
        missing = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        missing("Chromium or its driver is missing. Run make browser.")
    with browser.chromium() as driver:
        yield driver


def requests(driver):
    events = (json.loads(entry["message"])["message"] for entry in driver.get_log("performance"))
    sent = (event for event in events if event["method"] == "Network.requestWillBeSent")
    return {event["params"]["request"]["url"] for event in sent} - {"data:,"}


@pytest.mark.parametrize("kind", gallery.KINDS)
def test_the_page_loads_alone_and_fits_the_screen(kind, driver, tmp_path):
    address = gallery.result(kind).report(tmp_path / "page.html").as_uri()
    requests(driver)
    driver.get(address)
    assert driver.execute_script("return document.querySelectorAll('svg').length") > 0
    assert driver.execute_script("return document.scripts.length") == 0
    for width in (1280, 680, 375):
        browser.resize(driver, width)
        assert driver.execute_script(OVERFLOWING) == [], width
        assert driver.execute_script(ILLEGIBLE) == [], width
    assert driver.get_log("browser") == []
    assert requests(driver) == {address}


def test_a_notebook_keeps_its_own_styles(driver, tmp_path):
    host = "<div id=host><h2>a</h2><p>b</p><table><tr><td>c</table><svg><text>d</text></svg></div>"
    styles = """return [document.body, ...document.querySelectorAll('#host *')].map(one => {
      const style = getComputedStyle(one);
      return [...style].filter(key => one != document.body || !/height|size|origin/.test(key))
        .map(key => `${key}: ${style.getPropertyValue(key)}`);
    })"""
    seen = []
    for name, output in (("alone", ""), ("beside", gallery.result("ab")._repr_html_())):
        page = tmp_path / f"{name}.html"
        frame = "<!doctype html><meta charset=utf-8><html style='overflow: scroll'>"
        page.write_text(frame + host + output, "utf-8")
        driver.get(page.as_uri())
        seen.append(driver.execute_script(styles))
    assert seen[0] == seen[1]
