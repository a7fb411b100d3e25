"""The chat page in Chromium, against the real server. Every test also fails on a script's error, on a breach of the
page's policy, and on a request to any other origin."""

import base64
import io
import json
import os
import re
from contextlib import ExitStack
from urllib.parse import urlsplit

import pytest
from PIL import Image
from playwright.sync_api import expect

from ollama_native.store.creating import create
from ollama_native.store.modelfile import Modelfile
from ollama_native.store.store import Store
from tests import thinker
from tests.formats.checkpoints import convert, tiny_llama
from tests.images.conftest import folder, smolvlm  # noqa: F401
from tests.images.files import flat
from tests.processes import wait_until
from tests.server.running import Server
from tests.store.mock_registry import MockRegistry, running
from tests.ui import chromium, markdown_cases
from tests.ui.chromium import OTHER_MACHINE, Tab
from tests.ui.proxy import PREFIX, proxying

PLAIN = "{{ range .Messages }}{{ .Content }}\n{{ end }}"
PHONE = {"viewport": {"width": 360, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def browser():
    if not chromium.PATH:
        (pytest.fail if os.environ.get("REQUIRE_CHROMIUM") else pytest.skip)("Chromium is not on PATH")
    with chromium.launched() as browser:
        yield browser


@pytest.fixture(scope="module")
def tiny_gguf(tmp_path_factory):
    return convert(tiny_llama(tmp_path_factory.mktemp("weights") / "tiny"), "F16")


@pytest.fixture(scope="module")
def store(browser, text_gguf, tiny_gguf, folder, tmp_path_factory):  # noqa: F811
    """The page starts with the newest model, which is "tiny"."""
    store = Store(tmp_path_factory.mktemp("store"))
    greedy = {"temperature": 0, "num_thread": 1, "num_ctx": 512}
    projector, weights = map(str, sorted(folder.iterdir()))
    create("glance", Modelfile(weights, more_sources=[projector], parameters={**greedy, "num_predict": 12}), store)
    create("smol", Modelfile(str(text_gguf), parameters=greedy), store)
    create("thinker", Modelfile(str(text_gguf), template=thinker.TEMPLATE, parameters=greedy), store)
    create("tiny", Modelfile(str(tiny_gguf), template=PLAIN, parameters={"num_thread": 1, "num_predict": 400}), store)
    return store


@pytest.fixture(scope="module")
def server(store):
    with Server(OLLAMA_MODELS=str(store.root)) as server:
        yield server


@pytest.fixture
def proxy(server):
    with proxying(server.port) as proxy:
        proxy.page_url = f"http://{OTHER_MACHINE}:{proxy.server_port}{PREFIX}/ui"
        yield proxy


@pytest.fixture(scope="module")
def window(browser):
    """Tests take turns in it, since opening one costs more than most of them do."""
    return browser.new_context(reduced_motion="reduce").new_page()


@pytest.fixture
def visit(browser, window, server):
    """Opens the page with nothing stored, or with what `stored` stores. `settings` ask for a window of its own."""
    faults = []

    def visit(url=f"{server.url}/ui", *, stored="", script="", **settings):
        def check_request(request):
            address = request.url.removeprefix("blob:")
            if not address.startswith("data:") and urlsplit(address).netloc != urlsplit(url).netloc:
                faults.append(request.url)

        def check_message(message):
            if message.type == "error" and not message.text.startswith("Failed to load resource"):
                faults.append(message.text)

        if script or settings:
            page = stack.enter_context(browser.new_context(**settings)).new_page()
            page.add_init_script(f"if (location.host) {{ {script} }}")
        else:
            page = window
            stack.callback(leave, page, url)
        if stored:
            page.goto(url.removesuffix("ui"))
            page.evaluate(stored)
        checks = {"request": check_request, "console": check_message, "weberror": lambda e: faults.append(e.error)}
        for event, check in checks.items():
            page.context.on(event, check)
            stack.callback(page.context.remove_listener, event, check)
        return Tab(page, url)

    with ExitStack() as stack:
        yield visit
    assert faults == []


def leave(page, url):
    for other in page.context.pages[1:]:
        other.close()
    page.unroute_all()
    # A handler that comes after the page's own, which stores the draft.
    page.evaluate("addEventListener('pagehide', () => sessionStorage.clear())")
    page.goto("about:blank")
    origin = f"http://{urlsplit(url).netloc}"
    page.context.new_cdp_session(page).send("Storage.clearDataForOrigin", {"origin": origin, "storageTypes": "all"})


@pytest.fixture
def tab(visit):
    tab = visit()
    expect(tab.model).to_have_value("tiny:latest")
    return tab


def said(body):
    return [message["content"] for message in body["messages"]]


def cancelled(server):
    return sum(map(float, re.findall(r'_requests_total\{.*"cancelled".*\} (\S+)', server.http.get("/metrics").text)))


def test_a_real_model_chats_with_the_options_given_and_is_plotted(tab):
    tab.model.select_option("smol:latest")
    tab.field("System prompt").fill("Answer briefly.")
    tab.field("Longest reply").fill("12")
    body = tab.ask("What is the capital of France?")
    assert (body["options"], said(body)) == ({"num_predict": 12}, ["Answer briefly.", "What is the capital of France?"])
    expect(tab.answers).to_contain_text("Paris")
    expect(tab.page.get_by_role("status")).to_contain_text("Paris")
    expect(tab.replies.locator("footer")).to_contain_text(re.compile(r"\d+ tokens · [\d.,]+ tokens/s"))
    expect(tab.page.locator("#speed")).to_contain_text(re.compile(r"\d tokens/s.*Peak memory \d+ MB", re.DOTALL))
    expect(tab.page.get_by_role("list", name="Loaded models")).to_contain_text(re.compile(r"smol\d+ MB"))
    expect(tab.page.locator("#memory .line")).to_have_attribute("d", re.compile(r"^M[\d.,]+L[\d.,L]+$"))

    first = tab.answers.inner_text()
    tab.field("Top P").fill("2")
    tab.box.fill("And of Italy?")
    tab.box.press("Enter")
    expect(tab.field("Top P")).to_be_focused()
    tab.field("Top P").fill("")
    assert said(tab.ask("And of Italy?"))[2:] == [first, "And of Italy?"]


def test_a_reply_shows_as_it_streams_and_stop_ends_it_on_the_server(tab, server):
    tab.model.select_option("smol:latest")
    before = cancelled(server)
    # Minutes of text.
    tab.force(" ".join(map(str, range(1000, 3000))))
    tab.field("Longest reply").fill("100000")
    tab.send("Count.")
    expect(tab.answers).to_contain_text("1000 1001")
    expect(tab.page.locator("#speed .line")).to_have_attribute("d", re.compile(r"^M[\d.,]+L"))
    tab.button("Stop").click()
    expect(tab.replies).to_contain_text(re.compile("1000 1001.*Stopped"))
    wait_until(lambda: cancelled(server) == before + 1)

    tab.force("Again.")
    assert said(tab.request_after(tab.button("Retry").click)) == ["Count."]
    expect(tab.answers).to_have_text(["Again."])


def test_thinking_is_shown_apart_and_can_be_turned_off(tab):
    expect(tab.field("Thinking")).to_be_hidden()
    tab.model.select_option("thinker:latest")
    tab.field("Longest reply").fill("4")
    tab.ask("What is the capital of France?")
    tab.page.get_by_text("Thoughts").click()
    expect(tab.replies.locator("details .markdown")).to_contain_text("capital", use_inner_text=True)
    expect(tab.answers).to_be_empty()
    expect(tab.replies).to_contain_text("Reached the longest reply allowed")

    tab.field("Thinking").select_option("Off")
    assert tab.request_after(tab.button("Retry").click)["think"] is False
    expect(tab.answers).to_contain_text("capital")
    expect(tab.page.get_by_text("Thoughts")).to_be_hidden()


def test_a_vision_model_reads_an_image_and_another_says_that_it_cannot(tab):
    with tab.page.expect_file_chooser() as chooser:
        tab.button("Attach images").click()
    chooser.value.set_files({"name": "red.png", "mimeType": "image/png", "buffer": flat("red")})
    tab.box.fill("What color is this image?")
    tab.box.press("Enter")
    expect(tab.notices).to_contain_text("tiny cannot read images")

    tab.model.select_option("glance:latest")
    (message,) = tab.request_after(tab.button("Send").click)["messages"]
    assert message["images"] == [base64.b64encode(flat("red")).decode()]
    expect(tab.answers).to_contain_text("red", ignore_case=True)
    tab.wait_until_saved()
    tab.page.reload()
    expect(tab.questions.get_by_role("img")).to_have_js_property("naturalWidth", 32)


def test_images_are_pasted_dropped_removed_and_scaled(tab):
    def deliver(kind, name, data):
        script = """(box, [kind, name, data]) => {
            const transfer = new DataTransfer();
            transfer.items.add(new File([new Uint8Array(data)], name, {type: "image/png"}));
            const settings = {bubbles: true, cancelable: true, clipboardData: transfer, dataTransfer: transfer};
            box.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, settings));
        }"""
        tab.box.evaluate(script, [kind, name, list(data)])

    large = io.BytesIO()
    Image.new("1", (8192, 2048), 1).save(large, "PNG")
    deliver("paste", "pasted.png", flat("red"))
    deliver("drop", "large.png", large.getvalue())
    deliver("drop", "notes.png", b"no image")
    expect(tab.notices).to_contain_text("notes.png is not an image")
    attached = tab.page.get_by_role("list", name="Attached images").get_by_role("img")
    expect(attached).to_have_count(2)
    tab.button("Remove image 1").click()
    (left,) = attached.all()
    assert Image.open(io.BytesIO(base64.b64decode(left.get_attribute("src").partition(",")[2]))).size == (4096, 1024)


def test_a_reply_with_markup_stays_text(tab):
    markup = '<script>window.ran = 1</script> <img src=x onerror="window.ran = 1"> [a](javascript:window.ran=1)'
    tab.ask("<i>Hi</i>", f"{markup} ![b](http://127.0.0.1:1/b.png)")
    expect(tab.answers).to_have_text(f"{markup} Image: b")
    assert tab.answers.locator("*").evaluate_all("all => all.map(each => each.localName)") == ["p", "a"]
    expect(tab.questions).to_contain_text("<i>Hi</i>")
    expect(tab.titles).to_have_text(["<i>Hi</i>"])
    assert tab.page.evaluate("window.ran") is None


def test_markdown_is_the_same_whole_or_streamed_and_survives_a_stuck_model(tab):
    script = """async (texts) => {
        const { Markdown } = await import(new URL("markdown.js", location.href));
        const shown = (text, step) => {
            const view = new Markdown();
            for (let end = step; end < text.length; end += step) view.show(text.slice(0, end), {growing: true});
            view.show(text);
            for (const button of view.node.querySelectorAll("button")) button.remove();
            return view.node.innerHTML.replace(/ (title|target|rel|tabindex|dir)="[^"]*"/g, "");
        };
        return texts.map((text) => [Infinity, ...(text.length < 2000 ? [1, 7] : [])].map((step) => shown(text, step)));
    }"""
    cases = markdown_cases.CASES
    found = tab.page.evaluate(script, list(cases))
    assert dict(zip(cases, found, strict=True)) == {text: [html] * 3 for text, html in cases.items()}
    ((whole, *streamed),) = tab.page.evaluate(script, ["\n\n".join(sorted(cases, key=lambda text: "~~~" in text))])
    assert streamed == [whole, whole]

    stuck = [f"{first * 3000}word {second * 3000}" for first, second in markdown_cases.REPETITIONS]
    assert all("word" in html for (html,) in tab.page.evaluate(script, stuck))


def test_streaming_keeps_elements_and_a_selection_and_leaves_settled_blocks_alone(tab):
    found = tab.page.evaluate("""async () => {
        const { Markdown } = await import(new URL("markdown.js", location.href));
        const view = new Markdown();
        document.body.append(view.node);
        let text = "First\\n\\n```\\none\\ntwo\\nthree";
        view.show(text, {growing: true});
        view.node.firstChild.textContent = "Not read again";
        const code = view.node.querySelector("code");
        getSelection().setBaseAndExtent(code.firstChild, 4, code.firstChild, 7);
        for (const character of " four\\n```\\n\\nLast") view.show((text += character), {growing: true});
        return [view.node.firstChild.textContent, code.isConnected && code.textContent, String(getSelection())];
    }""")
    assert found == ["Not read again", "one\ntwo\nthree four", "two"]


def test_the_servers_error_is_shown_and_the_message_can_be_retried_or_edited(tab, server):
    server.ollama.copy("tiny", "passing")
    tab.page.reload()
    tab.model.select_option("passing:latest")
    server.ollama.delete("passing")
    tab.ask("Hello")
    expect(tab.replies).to_contain_text("model 'passing:latest' not found")

    tab.model.select_option("tiny:latest")
    tab.force("Found.")
    tab.button("Retry").click()
    expect(tab.answers).to_have_text(["Found."])

    tab.box.fill("A draft")
    tab.button("Edit").click()
    expect(tab.box).to_have_value("Hello")
    assert said(tab.ask("Goodbye", "Edited.")) == ["Goodbye"]
    expect(tab.box).to_have_value("A draft")
    tab.wait_until_saved()
    tab.page.reload()
    expect(tab.page.locator(".bubble, .reply > .markdown")).to_have_text(["Goodbye", "Edited."])


def test_it_works_under_a_prefix_on_plain_http_and_explains_a_proxys_faults(visit, proxy):
    tab = visit(proxy.page_url)
    assert tab.page.evaluate("[isSecureContext, typeof navigator.clipboard]") == [False, "undefined"]
    expect(tab.model).to_have_value("tiny:latest")
    tab.ask("Hello", "```sh\nls -l\n```")
    tab.button("Copy code").click()
    expect(tab.page.get_by_role("status")).to_have_text("Copied")
    tab.box.press("ControlOrMeta+v")
    expect(tab.box).to_have_value("ls -l")

    proxy.cuts = True
    tab.ask("Go on", "Half")
    expect(tab.replies.last).to_contain_text(re.compile("Half.*The connection to the server was lost"))
    proxy.keeps_host = False
    tab.button("Retry").click()
    expect(tab.notices).to_contain_text(re.compile("the earlier reply stays.*OLLAMA_ORIGINS"))
    expect(tab.answers.last).to_have_text("Half")
    tab.page.route("**/api/chat", lambda route: route.abort())
    tab.ask("Still there?")
    expect(tab.replies.last).to_contain_text("The server cannot be reached")


def test_a_new_user_gives_the_key_and_pulls_a_first_model(visit, tiny_gguf, tmp_path):
    weights = tiny_gguf.read_bytes()
    with ExitStack() as stack:
        registry = stack.enter_context(running(MockRegistry()))
        registry.add("library/first:latest", model=weights, template=PLAIN.encode(), params={"num_thread": 1})
        settings = {"OLLAMA_NATIVE_REGISTRY": registry.url, "OLLAMA_NATIVE_API_KEY": "sesame"}
        server = stack.enter_context(Server(OLLAMA_MODELS=str(tmp_path), **settings))
        tab = visit(f"{server.url}/ui")
        dialog, key = tab.page.get_by_role("dialog"), tab.page.get_by_label("Key", exact=True)

        expect(key).to_be_focused()
        key.press("Escape")
        expect(tab.notices).to_contain_text("This server needs a key")
        tab.button("Try again").click()
        for wrong, complaint in (("sésame", "only ASCII"), ("barley", "did not accept")):
            key.fill(wrong)
            key.press("Enter")
            expect(dialog).to_contain_text(complaint)
        key.fill("sesame")
        key.press("Enter")

        tab.button("Pull your first model").click()
        name = dialog.get_by_label("Name")
        name.fill("missing")
        name.press("Enter")
        expect(dialog.get_by_role("alert")).to_contain_text(re.compile("not (found|exist)"))
        registry.storage.cut_at, registry.storage.hold = len(weights) // 2, True
        name.fill("first")
        name.press("Enter")
        expect(dialog.get_by_role("list", name="Progress")).to_contain_text(re.compile(r" of \d+ kB · \d\d?%"))
        tab.button("Cancel").click()
        expect(dialog.get_by_role("alert")).to_contain_text("cancelled")
        registry.storage.cut_at = None
        tab.button("Pull").click()
        expect(tab.notices).to_contain_text("first is ready")
        expect(tab.model).to_have_value("first:latest")

        assert "sesame" not in tab.page.evaluate("JSON.stringify(localStorage) + location.href")
        tab.page.reload()
        expect(tab.model).to_have_value("first:latest")
        tab.ask("Hello", "Welcome.")
        expect(tab.answers).to_have_text("Welcome.")
        tab.wait_until_saved()
        tab.button("Forget key").click()
        expect(key).to_be_visible()


def test_conversations_outlive_a_reload_and_can_be_exported_deleted_and_brought_back(tab, server):
    tab.field("System prompt").fill("Be brief.")
    tab.field("Seed").fill("7")
    tab.ask("One", "First.")
    tab.button("New chat").click()
    assert said(tab.ask("Two", "Second.")) == ["Two"]
    tab.field("Title").fill("Renamed")
    tab.box.fill("Not sent yet")
    tab.wait_until_saved()
    tab.page.reload()
    expect(tab.box).to_have_value("Not sent yet")
    expect(tab.answers).to_have_text(["Second."])
    expect(tab.titles).to_have_text(["Renamed", "One"])
    tab.titles.last.click()
    expect(tab.answers).to_have_text(["First."])
    expect(tab.field("Seed")).to_have_value("7")

    with tab.page.expect_download() as download:
        tab.button("Export as JSON").click()
    body = json.loads(download.value.path().read_text())
    assert said(body) == ["Be brief.", "One", "First."]
    assert server.lines("/api/chat", **body)[-1]["done"]

    for undoes, left in ((True, ["Renamed", "One"]), (False, ["Renamed"])):
        tab.titles.last.hover()
        tab.button("Delete One").click()
        expect(tab.titles).to_have_text(["Renamed"])
        if undoes:
            tab.button("Undo").click()
            tab.wait_until_saved()
        tab.page.reload()
        expect(tab.titles).to_have_text(left)


def test_what_the_first_release_stored_still_opens(visit):
    """Never change these records. A release that stores others adds a test of its own."""
    stored = """async () => {
        const opening = indexedDB.open("ollama-native", 1);
        await new Promise((resolve) => (opening.onupgradeneeded = resolve));
        const database = opening.result;
        database.createObjectStore("conversations", {keyPath: "id"}).put({
            id: "0a", revision: "0b", updated: 1798714000000, title: "Old", model: "tiny:latest",
            system: "Be brief.", think: false, options: {seed: 7},
        });
        const messages = database.createObjectStore("messages");
        const reply = {role: "assistant", model: "tiny:latest", thinking: ""};
        [
            {role: "user", content: "One", images: []},
            {...reply, content: "A", thinking: "Hm", ending: "stop", figures: {eval_count: 2, eval_duration: 1e9}},
            {role: "user", content: "Two", images: []},
            {...reply, content: "", ending: "error", error: "It broke"},
            {role: "user", content: "Three", images: ["data:image/gif;base64,R0lGODlh"]},
            {...reply, content: "C"},
        ].forEach((message, position) => messages.put(message, ["0a", position]));
        await new Promise((resolve) => (opening.onsuccess = resolve));
        database.close();
    }"""
    tab = visit(stored=stored)
    tab.titles.click()
    expect(tab.replies).to_contain_text(["It broke", "Unfinished"])
    expect(tab.replies.first).to_contain_text(re.compile("Hm.*A.*2 tokens · 2 tokens/s"))
    body = tab.ask("Four")
    assert (said(body), body["options"]) == (["Be brief.", "One", "A", "Two", "Three", "C", "Four"], {"seed": 7})
    assert body["messages"][4]["images"] == ["R0lGODlh"]


def test_two_tabs_follow_each_other_and_a_clash_keeps_both_versions(visit, proxy):
    one = visit(proxy.page_url)
    expect(one.model).to_have_value("tiny:latest")
    one.ask("Shared", "First.")
    one.wait_until_saved()
    other = Tab(one.page.context.new_page(), one.page.url)
    expect(other.answers).to_have_text(["First."])

    proxy.released.clear()
    one.force("Slow.")
    one.send("From one")
    expect(other.answers).to_have_text(["First.", "Slow."])
    expect(other.replies.last).to_contain_text("Unfinished")
    other.force("Quick.")
    other.send("From the other")
    expect(other.titles).to_have_count(2)
    proxy.released.set()

    # Either may have been the second to write.
    assert sum("kept as a copy" in tab.notices.inner_text() for tab in (one, other)) == 1
    for tab in (one, other):
        tab.wait_until_saved()
    for tab, answers in ((one, ["First.", "Slow."]), (other, ["First.", "Slow.", "Quick."])):
        tab.page.reload()
        expect(tab.answers).to_have_text(answers)


def test_a_full_store_is_reported_and_what_it_missed_is_saved_once_there_is_room(tab, server):
    devtools = tab.page.context.new_cdp_session(tab.page)
    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url, "quotaSize": 1})
    tab.ask("Precious", "Kept.")
    expect(tab.notices).to_contain_text(re.compile("not saved.*storage is full"))
    tab.button("New chat").click()
    expect(tab.titles).to_have_text(["Not saved Precious"])
    tab.titles.click()
    expect(tab.answers).to_have_text(["Kept."])

    devtools.send("Storage.overrideQuotaForOrigin", {"origin": server.url})
    tab.ask("More", "Too.")
    expect(tab.notices).to_be_empty()
    tab.wait_until_saved()
    tab.page.reload()
    expect(tab.answers).to_have_text(["Kept.", "Too."])


REFUSING = """for (const name of ["indexedDB", "localStorage", "sessionStorage"]) {
    Object.defineProperty(window, name, {get() { throw new DOMException("Access is denied", "SecurityError"); }});
}"""
UPGRADED = """() => new Promise((resolve) => {
    indexedDB.open("ollama-native", 99).onsuccess = (event) => resolve(event.target.result.close());
})"""


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        pytest.param({"stored": UPGRADED}, "A later release", id="upgraded"),
        pytest.param({"script": REFUSING}, "Access is denied", id="refusing", marks=pytest.mark.exhaustive),
    ],
)
def test_without_a_store_it_says_so_still_chats_and_asks_before_closing(visit, state, cause):
    tab = visit(**state)
    expect(tab.notices).to_contain_text(cause)
    expect(tab.model).to_have_value("tiny:latest")
    tab.ask("Hello", "Here.")
    expect(tab.answers).to_have_text(["Here."])
    expect(tab.titles).to_have_text(["Not saved Hello"])
    asked = []
    tab.page.once("dialog", lambda dialog: (asked.append(dialog.type), dialog.accept()))
    tab.page.reload()
    assert asked == ["beforeunload"]


def test_the_keyboard_is_enough(visit, proxy):
    tab = visit(proxy.page_url)
    keys = tab.page.keyboard

    def reach(control, key="Shift+Tab"):
        for _ in range(12):
            keys.press(key)
            if control.evaluate("control => control.matches(':focus-visible')"):
                return
        pytest.fail(f"{control} cannot be reached")

    expect(tab.model).to_have_value("tiny:latest")
    proxy.released.clear()
    tab.force("Typed.")
    keys.type("a")
    keys.press("Shift+Enter")
    keys.type("b")
    assert said(tab.request_after(lambda: keys.press("Enter"))) == ["a\nb"]
    expect(tab.answers).to_have_text("Typed.")
    keys.press("Escape")
    expect(tab.page.get_by_role("status")).to_have_text("Stopped")

    proxy.released.set()
    tab.force("Again.")
    reach(tab.button("Retry"))
    keys.press("Enter")
    expect(tab.page.get_by_role("status")).to_have_text("Again.")
    expect(tab.box).to_be_focused()

    reach(tab.button("Pull a model"))
    keys.press("Enter")
    expect(tab.page.get_by_role("textbox", name="Name")).to_be_focused()
    keys.press("Escape")
    expect(tab.button("Pull a model")).to_be_focused()
    reach(tab.model)
    keys.press("ArrowDown")
    expect(tab.model).to_have_value("thinker:latest")
    reach(tab.button("Delete a b"))
    keys.press("Enter")
    expect(tab.titles).to_have_count(0)
    reach(tab.button("Undo"), "Tab")
    keys.press("Enter")
    expect(tab.titles).to_have_count(1)


def test_on_a_phone_nothing_is_wider_than_the_screen_and_the_panels_are_drawers(visit):
    tab = visit(color_scheme="dark", **PHONE)
    expect(tab.model).to_have_value("tiny:latest")
    wide = "abcdefghij" * 6
    tab.ask("Wide" + "\nand long" * 20, f"{wide}\n\n```\n{wide}\n```\n\n|a|b|\n|-|-|\n|{wide}|c|")
    expect(tab.answers.get_by_role("cell", name="c", exact=True)).to_be_attached()
    widths = "['html', 'main', '#scroller'].map(part => document.querySelector(part).scrollWidth)"
    assert tab.page.evaluate(widths) == [360] * 3
    expect(tab.button("Retry")).to_be_in_viewport()
    tab.page.get_by_role("region", name="Messages").evaluate("messages => messages.scrollTo(0, 0)")
    expect(tab.button("Retry")).not_to_be_in_viewport()
    tab.button("Go to the latest message").tap()
    expect(tab.button("Retry")).to_be_in_viewport()
    expect(tab.button("Send")).to_be_in_viewport(ratio=1)
    tab.box.press("Enter")
    expect(tab.box).to_have_value("\n")

    expect(tab.field("Seed")).to_be_hidden()
    tab.button("Activity and options").tap()
    expect(tab.page.get_by_role("dialog").get_by_role("list", name="Loaded models")).to_contain_text("tiny")
    tab.button("Close").tap()
    tab.button("Conversations").tap()
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(23, 25, 27)")
    tab.page.get_by_label("Theme").select_option("Light")
    expect(tab.page.locator("body")).to_have_css("background-color", "rgb(255, 255, 255)")
    tab.button("New chat").tap()
    expect(tab.page.get_by_role("dialog")).to_have_count(0)
    tab.force("Light.")
    tab.page.get_by_role("button", name="rainbow").tap()
    expect(tab.answers).to_have_text(["Light."])
