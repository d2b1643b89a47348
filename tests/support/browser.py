"""Debian's Chromium, headless, with Selenium's own downloads and statistics off."""

import os
import shutil
from contextlib import contextmanager

from selenium import webdriver

PROGRAMS = shutil.which("chromium"), shutil.which("chromedriver")


@contextmanager
def chromium():
    os.environ |= {"SE_OFFLINE": "true", "SE_AVOID_STATS": "true"}
    options = webdriver.ChromeOptions()
    options.binary_location = PROGRAMS[0]
    # The sandbox does not start as root or in most containers, and the pages are our own.
    flags = "headless=new no-sandbox disable-gpu disable-dev-shm-usage disable-component-update"
    for flag in flags.split():
        options.add_argument(f"--{flag}")
    options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
    with webdriver.Chrome(options, webdriver.ChromeService(PROGRAMS[1])) as driver:
        yield driver


def resize(driver, width, height=900):
    screen = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
    driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
