"""The chat page in a headless Chromium, which can reach nothing but 127.0.0.1."""

import os
import shutil

from selenium import webdriver
from selenium.webdriver.common.by import By
from serving import eventually

DESKTOP = {"width": 1100, "height": 800, "deviceScaleFactor": 1, "mobile": False}
PHONE = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": True}
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--disable-gpu",
    "--disable-dev-shm-usage",
]


def program(name):
    path = shutil.which(name)
    assert path, f"there is no {name}; run: scripts/packages.sh install browser"
    return path


def start_browser():
    """With both paths given, Selenium looks for nothing to download."""
    options = webdriver.ChromeOptions()
    options.binary_location = program("chromium-headless-shell")
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):  # Chromium has no sandbox for root
        options.add_argument(flag)
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    return webdriver.Chrome(options, webdriver.ChromeService(program("chromedriver")))


class Page:
    """What a user does and sees."""

    def __init__(self, browser, server, screen=DESKTOP):
        self.browser, self.url = browser, f"http://127.0.0.1:{server.port}/"
        browser.get("about:blank")
        browser.execute_cdp_cmd("Storage.clearDataForOrigin", {"origin": self.url[:-1], "storageTypes": "all"})
        browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
        browser.execute_cdp_cmd("Emulation.setTouchEmulationEnabled", {"enabled": screen["mobile"]})
        self.prefer("light")
        self.complaints()
        browser.get(self.url)
        self.wait_for("#model option, dialog[open]")

    def prefer(self, scheme):
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        features.append({"name": "prefers-reduced-motion", "value": "reduce"})  # with no GPU, animation takes a core
        self.browser.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def run(self, script, *arguments):
        return self.browser.execute_script(script, *arguments)

    def find(self, selector):
        return self.browser.find_element(By.CSS_SELECTOR, selector)

    def texts(self, selector):
        return self.run("return [...document.querySelectorAll(arguments[0])].map((e) => e.textContent)", selector)

    def wait_for(self, selector):
        eventually(lambda: self.texts(selector), seconds=60)

    def press(self, *keys):
        """Types wherever the focus is."""
        self.browser.switch_to.active_element.send_keys(*keys)

    def send(self, text):
        """Adds the text to the message as one insertion, which is far quicker than its keys."""
        self.run("document.getElementById('prompt').focus()")
        self.browser.execute_cdp_cmd("Input.insertText", {"text": text})
        self.find("#send").click()

    def reply(self):
        """The last one's answer, once it has ended."""
        self.wait_for(".assistant:last-child[aria-busy=false]")
        return self.texts(".answer")[-1]

    def facts(self):
        return " · ".join(self.texts(".assistant:last-child .facts > *"))

    def ask(self, text):
        self.send(text)
        return self.reply()

    def choose_model(self, name):
        self.find(f"#model option[value='{name}']").click()

    def change_settings(self, **values):
        self.find("#show-settings").click()
        for name, value in values.items():
            self.find(f"dialog [name={name}]").send_keys(str(value))
        self.find("dialog button").click()

    def reload(self):
        self.browser.refresh()
        self.wait_for("#model option")

    def complaints(self):
        """What the console has had since the last call: errors, failed requests, and breaches of the page's policy."""
        return [entry["message"] for entry in self.browser.get_log("browser")]
