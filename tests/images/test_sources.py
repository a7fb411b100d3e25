"""What Python's callers and the command may give as an image."""

import base64

import pytest
from PIL import Image

import ollama_native
from ollama_native import InvalidRequestError
from ollama_native.cli.attachments import attach, is_attachment, note_unattached
from ollama_native.pictures import decode
from ollama_native.wire.arguments import as_body, encode_images
from ollama_native.wire.bodies import ChatBody
from ollama_native.wire.messages import read_message
from tests.images.files import FORMATS, as_text, data_url, flat


def through_a_client(message):
    body = as_body({"model": "m", "messages": [message]})
    encode_images(body)
    return ChatBody.parse(body).call().request.messages[0]


@pytest.mark.parametrize("read", [through_a_client, read_message])
def test_every_source_gives_the_same_pixels(read, tmp_path):
    data, pillow = flat("red"), Image.new("RGB", (32, 32), "red")
    (path := tmp_path / "no suffix").write_bytes(data)
    sources = [data, path, str(path), as_text(data), data_url(data), pillow, pillow.convert("CMYK")]
    wrapped = [ollama_native.Image(value=source) for source in sources]
    messages = [
        {"role": "user", "images": [*sources, *wrapped, bytearray(data), memoryview(data)]},
        ollama_native.Message(role="user", images=sources),
    ]
    for message in messages:
        assert list(map(decode, read(message).images)) == [decode(data)] * len(message["images"])


@pytest.mark.parametrize("read", [through_a_client, read_message])
@pytest.mark.parametrize(
    ("images", "fault"),
    [
        (["gone.tiff"], "cannot read gone.tiff: No such file"),
        (["nul\0.png"], "cannot read nul"),
        (["http://127.0.0.1/cat.png"], r"images\[0\]: image URLs are not fetched"),
        (["no base64!"], r"images\[0\]: illegal base64"),
        ([b"", 7], r"images\[1\]"),
        ("cat.png", "images.* list"),
        (Image.new("RGB", (1, 1)), "images.* list"),
    ],
)
def test_what_is_no_image_is_named(read, images, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        read({"role": "user", "images": images})


@pytest.mark.parametrize("suffix", ["png", "jpg", "JPEG", "webp", "gif", "bmp", "tif", "tiff", "heic"])
def test_the_command_attaches_each_format(suffix, tmp_path):
    (path := tmp_path / f"a.{suffix}").write_bytes(b"file")
    text, images = attach(f"What is {path}?")
    assert (text, list(map(base64.b64decode, images))) == ("What is ?", [b"file"])


@pytest.mark.parametrize(
    ("prompt", "takes_files", "note"),
    [
        ("What is cat.png?", True, "cat.png is sent as text; to attach the file, write ./cat.png"),
        ("Is ./cat.png like './cta.png' or ./c.png?", True, "./cta.png is sent as text, since there is no such file"),
        ("See (http://127.0.0.1/cat.png)", True, "http://127.0.0.1/cat.png is sent as text, since no URL is fetched"),
        ("What is ./cat.png?", False, "this model reads text only, so it is given the name of cat.png"),
        ("What is ./cat.png?", True, ""),
        ("Is .png smaller than dog.jpg?", True, ""),
        ("Write a script that opens ./dog.png and cat.png", False, ""),
    ],
)
def test_the_command_says_when_a_model_gets_only_a_name(prompt, takes_files, note, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "cat.png").write_bytes(b"file")
    note_unattached(prompt, takes_files=takes_files)
    lines = capsys.readouterr().err.splitlines()
    assert [line.startswith(f"Note: {note}") for line in lines] == ([True] if note else [])


def test_piped_images_are_told_from_text():
    assert all(is_attachment(flat("black", format=format)) for format in FORMATS)
    assert not any(map(is_attachment, [b"", b"GIF89a is a format", b"<svg/>", b"a\0b", "Hi".encode("utf-16")]))
