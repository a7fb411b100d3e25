"""The real model, through every entry point. Tests share their images, since each new one has to be encoded."""

import asyncio
import re

import anthropic
import pytest
from PIL import Image, ImageDraw

import ollama_native
from ollama_native import InvalidRequestError, Model
from tests.cli.chats import chat
from tests.cli.processes import output
from tests.images.files import as_text, data_url, flat, oriented, png, saved
from tests.models import COUNT, VISION_MODEL
from tests.processes import PATIENCE_S
from tests.server.running import Server

COLOUR = "What color is this image?"
WORD = "What word is written in this image?"
RED, BLUE = flat("red"), flat("blue")


def sign(size):
    image = Image.new("RGB", size, "blue")
    ImageDraw.Draw(image).text((size[0] / 2, size[1] / 2), "GARDEN", "yellow", anchor="mm", font_size=160)
    return image


def colours(text):
    return re.findall(r"\b(red|blue|green|yellow|white|black)\b", text.lower())


@pytest.fixture(scope="module")
def server(store):
    with Server(OLLAMA_MODELS=str(store.root)) as server:
        yield server


def generate(server, prompt, *images, **fields):
    images = [as_text(image) if isinstance(image, bytes) else image for image in images]
    return server.post("/api/generate", model="glance", prompt=prompt, images=images, stream=False, **fields)


def answer(server, prompt, *images):
    return generate(server, prompt, *images).raise_for_status().json()["response"]


@pytest.mark.usefixtures("smolvlm")
@pytest.mark.parametrize(
    ("size", "tiles"), [((1024, 256), 5), pytest.param((1024, 1024), 17, marks=pytest.mark.exhaustive)], ids=str
)
def test_the_hubs_model_reads_a_word_and_names_colours_whatever_the_size_of_a_batch(size, tiles):
    questions = WORD, "What color is the background?", "What color is the text?"
    texts = {}
    for num_batch in 48, 512:
        with Model(VISION_MODEL, temperature=0, num_predict=12, num_batch=num_batch) as model:
            replies = [model.generate(question, images=[sign(size)]) for question in questions]
        word, background, ink = texts[num_batch] = [reply.text for reply in replies]
        assert ("garden" in word.lower(), colours(background), colours(ink)) == (True, ["blue"], ["yellow"])
        assert replies[0].prompt_tokens > tiles * 64
    assert texts[48] == texts[512]


def test_a_photo_that_is_stored_upside_down_is_seen_upright(server):
    stored = Image.new("RGB", (256, 256), "red")
    stored.paste("blue", (0, 0, 256, 128))
    question = "What color is the top half? Answer in one word."
    assert colours(answer(server, question, saved(stored, "JPEG", exif=oriented(3)))) == ["red"]
    assert colours(answer(server, question, saved(stored, "JPEG"))) == ["blue"]


@pytest.mark.parametrize(("size", "format"), [((1, 1), "PNG"), ((500, 6), "PNG"), ((64, 64), "WEBP")])
def test_tiny_thin_and_webp_images_are_seen(server, size, format):
    assert colours(answer(server, COLOUR, flat("red", size, format))) == ["red"]


def test_a_huge_photo_costs_no_more_tokens_than_a_small_one(server):
    huge, small = (generate(server, COLOUR, image).json() for image in (flat("red", (5700, 4300), "JPEG"), RED))
    assert colours(huge["response"]) == ["red"]
    assert huge["prompt_eval_count"] == small["prompt_eval_count"]


@pytest.mark.parametrize(
    ("data", "fault"),
    [(b"hello", "not an image"), (b"", "empty"), (RED[:60], "cut short"), (png(30000, 30000), "too many pixels")],
    ids=range(4),
)
def test_what_is_no_image_is_refused_and_the_model_goes_on(server, data, fault):
    response = generate(server, COLOUR, RED, data)
    assert response.status_code == 400
    assert re.match(f"cannot use image 2 of 2: .*{fault}", response.json()["error"])
    assert colours(answer(server, COLOUR, RED)) == ["red"]


def test_a_data_url_is_as_good_as_base64(server):
    assert answer(server, COLOUR, data_url(BLUE)) == answer(server, COLOUR, BLUE)


def test_another_image_of_the_same_size_gets_another_answer(server):
    assert [colours(answer(server, COLOUR, image)) for image in (RED, BLUE, RED)] == [["red"], ["blue"], ["red"]]


def test_several_images_are_all_seen_in_order(server):
    # Asked about the first, the model says blue in either order, and so it does in transformers.
    question = "What color is the last image?"
    assert [colours(answer(server, question, *images)) for images in ((RED, BLUE), (BLUE, RED))] == [["blue"], ["red"]]
    assert answer(server, f"[img-1][img-0]{question}", BLUE, RED) == answer(server, question, RED, BLUE)


def test_the_prompt_can_be_shown_and_continued(server):
    shown = generate(server, COLOUR, RED, BLUE, _debug_render_only=True).json()["_debug_info"]
    assert shown["rendered_template"].endswith(f"User:[img-0][img-1]{COLOUR}<end_of_utterance>\nAssistant:")
    assert shown["image_count"] == 2
    first = generate(server, COLOUR, RED).json()
    shown = generate(server, "Sure?", context=first["context"], _debug_render_only=True).json()["_debug_info"]
    assert f"User:{COLOUR}<end_of_utterance>\nAssistant:{first['response']}" in shown["rendered_template"]


def test_every_dialect_sees_and_counts_the_same(server):
    native = generate(server, COLOUR, BLUE).json()
    expected = native["response"].strip(), native["prompt_eval_count"]

    reply = server.ollama.chat("glance", [{"role": "user", "content": COLOUR, "images": [BLUE]}])
    assert (reply.message.content.strip(), reply.prompt_eval_count) == expected

    content = [{"type": "image_url", "image_url": {"url": data_url(BLUE)}}, {"type": "text", "text": COLOUR}]
    asked = {"model": "glance", "temperature": 0}
    reply = server.openai.chat.completions.create(messages=[{"role": "user", "content": content}], **asked)
    assert (reply.choices[0].message.content.strip(), reply.usage.prompt_tokens) == expected

    content = [{"type": "input_image", "image_url": data_url(BLUE)}, {"type": "input_text", "text": COLOUR}]
    turns = [{"role": "user", "content": content}]
    reply = server.openai.responses.create(input=turns, **asked)
    assert (reply.output_text.strip(), reply.usage.input_tokens) == expected
    assert server.post("/v1/responses/input_tokens", model="glance", input=turns).json()["input_tokens"] == expected[1]

    source = {"type": "base64", "media_type": "image/png", "data": as_text(BLUE)}
    turns = [{"role": "user", "content": [{"type": "image", "source": source}, {"type": "text", "text": COLOUR}]}]
    http = anthropic.DefaultHttpxClient(timeout=PATIENCE_S, trust_env=False)
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0, http_client=http) as client:
        reply = client.messages.create(model="glance", messages=turns, max_tokens=12, extra_body={"temperature": 0})
        counted = client.messages.count_tokens(model="glance", messages=turns)
    assert (reply.content[0].text.strip(), counted.input_tokens) == expected


def test_an_image_in_a_tools_result_is_seen(server):
    def seen(image):
        messages = [
            {"role": "user", "content": "Take a photo."},
            {"role": "assistant", "tool_calls": [{"function": {"name": "photo", "arguments": {}}}]},
            {"role": "tool", "images": [image]},
            {"role": "assistant", "content": "The color of the photo is"},
        ]
        return colours(server.ollama.chat("glance", messages).message.content)[:1]

    assert (seen(RED), seen(BLUE)) == (["red"], ["blue"])


def test_clients_take_paths_and_pillow_images(server, store, tmp_path, monkeypatch):
    async def ask():
        message = ollama_native.Message(
            role="user", content=COLOUR, images=[Image.new("CMYK", (32, 32), (0, 255, 255, 0))]
        )
        async with ollama_native.AsyncClient(server.url, trust_env=False) as client:
            return await client.chat("glance", [message])

    assert colours(asyncio.run(ask()).message.content) == ["red"]
    (tmp_path / "blue.bmp").write_bytes(flat("blue", format="BMP"))
    monkeypatch.setenv("OLLAMA_MODELS", str(store.root))
    reply = ollama_native.generate("glance", COLOUR, images=[tmp_path / "blue.bmp"], keep_alive=0)
    assert colours(reply.response) == ["blue"]


def test_the_command_takes_a_path_or_a_pipe(server, tmp_path):
    (tmp_path / "red.png").write_bytes(RED)
    assert colours(output("run", "glance", COLOUR, "./red.png", cwd=tmp_path, OLLAMA_HOST=server.url)) == ["red"]
    piped = BLUE.decode(errors="surrogateescape")
    assert colours(output("run", "glance", COLOUR, stdin=piped, OLLAMA_HOST=server.url)) == ["blue"]


def test_a_chat_keeps_its_images_however_often_it_is_saved(server, tmp_path):
    (tmp_path / "blue.png").write_bytes(BLUE)
    with chat("glance", OLLAMA_HOST=server.url, HOME=tmp_path) as terminal:
        added, reply = terminal.say(f"~/blue.png {COLOUR}").split("\n", 1)
        assert (added, colours(reply)) == (f"Added image '{tmp_path / 'blue.png'}'", ["blue"])
        for line in "/save kept", "/load kept", "Thanks.", "/save again":
            terminal.say(line)
    shown = server.post("/api/generate", model="again", prompt="Hi", _debug_render_only=True, stream=False).json()
    assert f"User:[img-0]{COLOUR}" in shown["_debug_info"]["rendered_template"]


def test_a_folder_of_gguf_files_is_run_with_its_projector(folder, tmp_path):
    (tmp_path / "red.tiff").write_bytes(flat("red", format="TIFF"))
    with chat(folder, HOME=tmp_path) as terminal:
        for line in "/set parameter temperature 0", "/set parameter num_predict 12":
            terminal.say(line)
        assert colours(terminal.say(f"{tmp_path / 'red.tiff'} {COLOUR}").split("\n", 1)[1]) == ["red"]
        assert f"FROM {folder / 'mmproj-F16.gguf'}" in terminal.say("/show modelfile")


def test_a_damaged_projector_in_a_folder_costs_only_the_images(text_gguf, tmp_path):
    (tmp_path / "model.gguf").symlink_to(text_gguf)
    (tmp_path / "mmproj.gguf").write_bytes(b"GGUF")
    with Model(tmp_path, num_ctx=64, temperature=0, num_predict=3) as model:
        assert model.generate(COUNT, raw=True).text == " 13"
        with pytest.raises(InvalidRequestError, match=r"reads text only, because .*mmproj\.gguf"):
            model.generate(COLOUR, images=[RED])


def test_a_text_model_refuses_an_image(text_gguf):
    with Model(text_gguf, num_ctx=64) as model, pytest.raises(InvalidRequestError, match=re.escape(VISION_MODEL)):
        model.generate(COLOUR, images=[RED])
