"""What each way of sending an image makes of it, around a model that does nothing."""

import pytest

from ollama_native.chat.placing import Placement
from tests.images.files import as_text, data_url
from tests.server.blocks.scripted import Scripted

URL = "http://127.0.0.1/cat.png"


@pytest.fixture(scope="module")
def model():
    scripted = Scripted()
    with scripted.http:
        yield scripted


def part(path, given):
    """Bytes are an image."""
    if isinstance(given, str):
        return {"type": "input_text" if path == "/v1/responses" else "text", "text": given}
    return {
        "/v1/chat/completions": {"type": "image_url", "image_url": {"url": data_url(given)}},
        "/v1/responses": {"type": "input_image", "image_url": data_url(given)},
        "/v1/messages": {"type": "image", "source": {"type": "base64", "data": as_text(given)}},
    }[path]


def post(model, path, *messages):
    key = "input" if path == "/v1/responses" else "messages"
    return model.http.post(path, json={"model": "m", "max_tokens": 1, key: messages})


def placed(model, path, *messages):
    """The last message, with each image's file in its place."""
    response = post(model, path, *messages)
    assert response.status_code == 200, response.text
    placement = Placement()
    text = placement.with_tags(placement.in_message(model.request.messages[-1]).content)
    for number, image in enumerate(placement.images):
        text = text.replace(f"[img-{number}]", f"<{image.decode()}>")
    return text


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/responses", "/v1/messages"])
@pytest.mark.parametrize(
    ("parts", "expected"),
    [
        ([b"A", "x"], "<A>x"),
        (["x", b"A"], "x<A>"),
        ([b"A", b"B"], "<A><B>"),
        (["é", "y", b"A", "[img]", b"B", "z", "w"], "é|y<A>[img]<B>z|w"),
    ],
)
def test_parts_keep_their_order(model, path, parts, expected):
    text = placed(model, path, {"role": "user", "content": [part(path, given) for given in parts]})
    assert text == expected.replace("|", "\n" if path == "/v1/chat/completions" else "\n\n")


@pytest.mark.parametrize("path", ["/v1/responses", "/v1/messages"])
def test_neighbours_that_are_joined_keep_their_images_in_place(model, path):
    messages = [
        {"role": "user", "content": [part(path, given) for given in ("x", image, "y")]} for image in (b"A", b"B")
    ]
    assert placed(model, path, *messages) == "x<A>y\n\nx<B>y"


def test_a_tools_result_keeps_its_order(model):
    def parts(path):
        return [part(path, given) for given in ("x", b"A", "y")]

    path = "/v1/chat/completions"
    assert placed(model, path, {"role": "tool", "tool_call_id": "a", "content": parts(path)}) == "x<A>y"
    path = "/v1/responses"
    assert placed(model, path, {"type": "function_call_output", "call_id": "a", "output": parts(path)}) == "x<A>y"
    path = "/v1/messages"
    failure = {"type": "tool_result", "tool_use_id": "a", "content": parts(path), "is_error": True}
    assert placed(model, path, {"role": "user", "content": [failure]}) == "Error: x<A>y"


@pytest.mark.parametrize(
    ("path", "fields"),
    [
        ("/api/chat", {"images": [URL]}),
        ("/v1/chat/completions", {"content": [{"type": "image_url", "image_url": URL}]}),
        ("/v1/responses", {"content": [{"type": "input_image", "image_url": URL}]}),
        ("/v1/messages", {"content": [{"type": "image", "source": {"type": "url", "url": URL}}]}),
    ],
)
def test_no_url_is_fetched(model, path, fields):
    response = post(model, path, {"role": "user", **fields})
    assert response.status_code == 400
    assert "base64" in response.text
    assert "are not " in response.text


def test_the_server_reads_no_path(model, tmp_path):
    (tmp_path / "cat.png").write_bytes(b"secret")
    response = post(model, "/api/chat", {"role": "user", "images": [str(tmp_path / "cat.png")]})
    assert (response.status_code, response.json()) == (400, {"error": "messages[0].images[0]: illegal base64 data"})
