"""The machine's own Chromium, driven by Playwright, and a tab of the chat page in it."""

import json
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

from tests.processes import PATIENCE_S

PATH = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
OTHER_MACHINE = "chat.internal"
"""It leads to loopback too, but the browser does not know that, and withholds what it keeps for secure contexts."""

_FLAGS = (
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP {OTHER_MACHINE} 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


@contextmanager
def launched():
    expect.set_options(timeout=PATIENCE_S * 1000)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=PATH, args=_FLAGS) as browser:
        yield browser


class Tab:
    """It finds things by their roles and names, as a screen reader does, wherever they have them."""

    def __init__(self, page, url):
        self.page = page
        self.page.set_default_timeout(PATIENCE_S * 1000)
        self.page.goto(url)
        self.box = self.page.get_by_role("textbox", name="Message")
        self.model = self.page.get_by_role("combobox", name="Model")
        self.questions = self.page.locator("article.user")
        self.replies = self.page.locator("article.reply")
        self.answers = self.page.locator("article.reply > .markdown")
        self.notices = self.page.locator("#notices")
        self.titles = self.page.get_by_role("navigation").get_by_role("link")

    def button(self, name):
        return self.page.get_by_role("button", name=name, exact=True)

    def field(self, label):
        return self.page.get_by_role("complementary").get_by_label(label)

    def force(self, text):
        """The real model says this next, since it is the only choice that the request's `format` leaves it."""

        def with_format(route):
            route.continue_(post_data=json.dumps({**route.request.post_data_json, "format": [text]}))

        self.page.route("**/api/chat", with_format, times=1)

    def send(self, text):
        """Returns the body that the page sent."""
        self.box.fill(text)
        return self.request_after(self.button("Send").click)

    def request_after(self, act):
        with self.page.expect_request("**/api/chat") as sent:
            act()
        return sent.value.post_data_json

    def ask(self, text, answer=None):
        """Returns the body that the page sent, once the reply has ended."""
        if answer:
            self.force(answer)
        body = self.send(text)
        self.wait()
        return body

    def wait(self):
        expect(self.replies.last).to_have_attribute("aria-busy", "false")

    def wait_until_saved(self):
        """The page objects to being closed while it holds anything that the store does not."""
        self.page.evaluate("""async () => {
            const objects = () => !dispatchEvent(new Event("beforeunload", {cancelable: true}));
            while (objects()) await new Promise((resolve) => setTimeout(resolve, 10));
        }""")
