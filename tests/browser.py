"""Headless Chromium and Firefox, as Debian builds them, behind the few actions that the pages' tests need."""

import base64
import os
import shutil
import sys
from contextlib import contextmanager
from pathlib import Path

from selenium import webdriver
from selenium.webdriver.common.by import By
from selenium.webdriver.support.ui import Select, WebDriverWait

_AXE = Path(sys.prefix, "node_modules/axe-core/axe.min.js")  # where `make test-browser` installs it
_CHROMIUM_FLAGS = (
    *("--headless", "--no-sandbox", "--disable-dev-shm-usage", "--host-resolver-rules=MAP * ~NOTFOUND"),
    *("--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"),
    "--hide-scrollbars",
)
_FIREFOX_PREFERENCES = {
    "network.dns.disabled": True,
    "network.captive-portal-service.enabled": False,
    "network.connectivity-service.enabled": False,
    "app.normandy.enabled": False,
    "datareporting.policy.dataSubmissionEnabled": False,
    "datareporting.healthreport.uploadEnabled": False,
    "toolkit.telemetry.enabled": False,
}


def _program(variable, *names):
    """Return a program's path. Selenium would download a driver that it is not given."""
    if found := os.environ.get(variable) or next(filter(None, map(shutil.which, names)), None):
        return found
    raise FileNotFoundError(f"no {names[0]} on PATH: install it, or set {variable} to its path")


def _chromium():
    options = webdriver.ChromeOptions()
    options.binary_location, options.enable_bidi = _program("CHROMIUM", "chromium", "google-chrome"), True
    for flag in _CHROMIUM_FLAGS:
        options.add_argument(flag)
    return webdriver.Chrome(options, webdriver.ChromeService(_program("CHROMEDRIVER", "chromedriver")))


def _firefox():
    options = webdriver.FirefoxOptions()
    options.binary_location, options.enable_bidi = _program("FIREFOX", "firefox-esr", "firefox"), True
    options.add_argument("--headless")
    for name, value in _FIREFOX_PREFERENCES.items():
        options.set_preference(name, value)
    return webdriver.Firefox(options, webdriver.FirefoxService(_program("GECKODRIVER", "geckodriver")))


@contextmanager
def browser(name):
    with {"chromium": _chromium, "firefox": _firefox}[name]() as driver:
        yield Tab(driver)


class Tab:
    """Selectors are CSS, and find only what is displayed."""

    def __init__(self, driver):
        self.driver, self.errors = driver, []
        self.run = driver.execute_script
        driver.set_script_timeout(120)
        driver.script.add_javascript_error_handler(lambda error: self.errors.append(error.text))

    def open(self, path, size=(1280, 900), fragment=""):
        self.driver.get("about:blank")
        self.resize(size)
        self.driver.get(path.as_uri() + fragment)
        self.wait(lambda: not self.all(".plot:empty"))
        return self

    def resize(self, size):
        viewport = dict(zip(("width", "height"), size, strict=True))
        self.driver.browsing_context.set_viewport(context=self.driver.current_window_handle, viewport=viewport)

    def wait(self, condition):
        return WebDriverWait(self.driver, 20, poll_frequency=0.02).until(lambda _: condition())

    def all(self, selector, text=""):
        script = """return [...document.querySelectorAll(arguments[0])]
            .filter((each) => each.checkVisibility() && each.textContent.includes(arguments[1]))"""
        return self.run(script, selector, text)

    def texts(self, selector):
        texts = self.run("return arguments[0].map((each) => each.innerText ?? each.textContent)", self.all(selector))
        return [" ".join(text.split()) for text in texts]

    def centred(self, selector, text=""):
        """Return the first such element, scrolled to the middle of the window."""
        element = self.wait(lambda: self.all(selector, text))[0]
        self.run("arguments[0].scrollIntoView({block: 'center'})", element)
        return element

    def click(self, selector, text=""):
        self.centred(selector, text).click()

    def click_at(self, selector):
        """Click where the element is, whatever lies over it: a plot takes its clicks in a layer above its dots."""
        webdriver.ActionChains(self.driver, duration=0).move_to_element(self.centred(selector)).click().perform()

    def select(self, selector, option):
        Select(self.centred(selector)).select_by_visible_text(option)

    def press(self, *keys):
        webdriver.ActionChains(self.driver, duration=0).send_keys(*keys).perform()

    @property
    def focused(self):
        return self.driver.switch_to.active_element

    def is_in_view(self, selector):
        """Whether the element's top is in the window, and not under the page's header."""
        script = """const {top, left} = arguments[0].getBoundingClientRect();
            return arguments[0].contains(document.elementFromPoint(left + 4, top + 4))"""
        return self.run(script, self.driver.find_element(By.CSS_SELECTOR, selector))

    def cut_off(self):
        """Return the elements whose content is wider than they are, so that it is cut or must be scrolled to."""
        return self.run(
            """return [...document.querySelectorAll("html, header, section, .scroll, td, .tiles > div")]
                .filter((each) => each.scrollWidth > each.clientWidth + 1)
                .map((each) => each.outerHTML.slice(0, 120))"""
        )

    def accessibility_faults(self):
        """Return what axe-core objects to. What is hidden is removed first: axe would only spend time on it."""
        self.run("document.querySelectorAll('.item[hidden], .details[hidden]').forEach((each) => each.remove())")
        self.run(_AXE.read_text(encoding="utf-8"))
        found = self.driver.execute_async_script(
            """axe.run({preload: false, resultTypes: ["violations"], rules: {"target-size": {enabled: true}}})
                .then(({violations}) => arguments[0](violations))"""
        )
        return [(fault["id"], fault["nodes"][0]["html"], fault["nodes"][0]["failureSummary"]) for fault in found]

    def screenshot(self, path, height=None):
        width, whole = self.run("return [innerWidth, document.documentElement.scrollHeight]")
        clip = {"type": "box", "x": 0, "y": 0, "width": width, "height": height or whole}
        context = self.driver.current_window_handle
        picture = self.driver.browsing_context.capture_screenshot(context=context, origin="document", clip=clip)
        Path(path).write_bytes(base64.b64decode(picture))
