"""The limits on images, and that preparing one holds up no other request."""

import threading
from queue import SimpleQueue

import pytest

from ollama_native import limits, pictures, vision
from ollama_native.streams import drain, events
from tests.families import tiny
from tests.images.files import flat
from tests.processes import PATIENCE_S


@pytest.fixture(scope="module")
def loaded():
    with tiny.loaded("gemma3") as loaded:
        yield loaded


def ask(loaded, prompt, images):
    return list(events(loaded.model, loaded.request(prompt, images, num_predict=1)))


def test_images_of_a_request(loaded, check_edge):
    def show(count):
        ask(loaded, "[img]" * count, [flat("red", (8, 8 + number)) for number in range(count)])

    check_edge(limits.IMAGES, 2, show)


def test_an_image_counts_each_time_that_it_is_shown(loaded, check_edge):
    check_edge(limits.IMAGES, 2, lambda count: ask(loaded, "[img-0]" * count, [flat("red")]))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "GIF"])
def test_pixels_of_an_image(check_edge, format):
    check_edge(limits.IMAGE_PIXELS, 100, lambda count: pictures.decode(flat("red", (count, 1), format)))


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "GIF", "BMP"])
def test_pixels_of_a_request(loaded, check_edge, format):
    def show(count):
        ask(loaded, "[img][img]", [flat("red", (10, 10), format), flat("red", (count - 100, 1), format)])

    check_edge(limits.REQUEST_PIXELS, 150, show)


def test_a_new_image_is_decoded_once(loaded, monkeypatch):
    decoded, decode = [], pictures.decode
    monkeypatch.setattr(pictures, "decode", lambda data: decoded.append(data) or decode(data))
    ask(loaded, "[img]", [image := flat("green")])
    assert decoded == [image]


def test_an_image_that_must_be_decoded_again_holds_up_no_reply(loaded, monkeypatch):
    decoded, decode, begun, answered = [], pictures.decode, threading.Event(), threading.Event()

    def held(data):
        if decoded:
            begun.set()
            assert answered.wait(PATIENCE_S)
        decoded.append(data)
        return decode(data)

    monkeypatch.setattr(vision, "FRESH_BYTES", 0)
    monkeypatch.setattr(pictures, "decode", held)
    seeing = SimpleQueue()
    loaded.model.submit(loaded.request("[img]", [flat("blue")]), seeing.put)
    assert begun.wait(PATIENCE_S)
    ask(loaded, "7", [])
    assert seeing.empty()
    answered.set()
    assert list(drain(seeing))
    assert len(decoded) == 2
