"""Retakes docs/chat-page.png from a real chat: `python -m tests.ui.screenshot`. Its figures need a quiet machine."""

import io

from PIL import Image
from playwright.sync_api import expect

from tests.models import ROOT, STORE, TEXT_MODEL, pulled
from tests.server.running import Server
from tests.ui import chromium

PATH = ROOT / "docs" / "chat-page.png"
MOST_BYTES = 150_000
EARLIER = ("Suggest three names for a small bakery.", "Why is the sky blue?")
QUESTION = "Write a Python function that checks if a number is prime."


def take(browser, url):
    page = browser.new_page(viewport={"width": 1360, "height": 950}, device_scale_factor=1.5)
    tab = chromium.Tab(page, url)
    tab.model.select_option(f"{TEXT_MODEL}:latest")
    for question in (*EARLIER, QUESTION):
        tab.button("New chat").click()
        tab.field("Temperature").fill("0")
        tab.field("Longest reply").fill("400")
        tab.ask(question)
    expect(tab.replies.locator("footer")).to_contain_text("tokens/s")
    tab.wait_until_saved()
    tab.box.focus()
    tab.page.mouse.move(0, 0)
    tab.page.get_by_role("region", name="Messages").evaluate("messages => messages.scrollTo(0, 0)")
    return tab.page.screenshot()


def main():
    pulled(TEXT_MODEL)
    with Server(OLLAMA_MODELS=str(STORE)) as server, chromium.launched() as browser:
        picture = Image.open(io.BytesIO(take(browser, f"{server.url}/ui")))
    picture.convert("RGB").quantize(dither=Image.Dither.NONE).save(PATH, optimize=True)
    size = PATH.stat().st_size
    assert size < MOST_BYTES, f"{PATH} has {size:,} bytes"
    print(f"wrote {PATH}, of {size:,} bytes")


if __name__ == "__main__":
    main()
