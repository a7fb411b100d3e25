"""Other people's clients against our server, and our client against Ollama's."""

import asyncio
import json
from pathlib import Path

import ollama as official
import pytest

import ollama_native
from benchmarks.race import tools
from compat import peers
from compat.models import ANSWER, EMBEDDER, MESSAGES, QUESTION, SCHEMA, TEXT
from compat.sides import run

SCRIPTS = Path(__file__).parent / "scripts"
ANSWERS = {"generate": ANSWER, "chat": ANSWER, "stream": ANSWER, "json": {"city": "Paris"}, "embed": [384, 384]}


def with_task(side, **more):
    task = {"host": side.url, "model": TEXT, "embedder": EMBEDDER, "question": QUESTION, "schema": SCHEMA}
    return side.env | {"TASK": json.dumps(task | more)}


def test_javascript(native, registry):
    node = tools.find("node", "run the JavaScript client", "install Node.js")
    env = with_task(native, remote=f"{registry.host}/team/js:v1")
    # On stdin, a script finds its imports from the working folder.
    script = (SCRIPTS / "javascript_client.mjs").read_text()
    ended = run([node, "--input-type=module"], env, script, cwd=peers.javascript_client())
    assert json.loads(ended.stdout) == ANSWERS | {
        **dict.fromkeys(["create", "copy", "push", "delete", "pull"], "success"),
        "aborted": "AbortError",
        "embeddings": 384,
        "loaded": True,
        "listed": True,
        "system": "Made.",
        "missing": [404, "model 'missing' not found"],
    }


def test_langchain(native):
    ended = run([peers.langchain(), SCRIPTS / "langchain_client.py"], with_task(native))
    assert json.loads(ended.stdout) == ANSWERS | {"async": ANSWER, "usage": [27, 6]}


@pytest.fixture(params=["Ollama's client, our server", "our client, Ollama's server"])
def pairing(request, both):
    return (official, both.native.url) if request.param.startswith("Ollama") else (ollama_native, both.ollama.url)


@pytest.fixture
def client(pairing):
    package, host = pairing
    with package.Client(host=host, trust_env=False) as client:
        yield client


def test_python_runs_models(client):
    assert {
        "generate": client.generate(TEXT, QUESTION).response,
        "chat": client.chat(TEXT, MESSAGES).message.content,
        "stream": "".join(part.message.content for part in client.chat(TEXT, MESSAGES, stream=True)),
        "json": json.loads(client.chat(TEXT, MESSAGES, format=SCHEMA, options={"num_predict": 20}).message.content),
        "embed": [len(client.embed(EMBEDDER, "a").embeddings[0]), len(client.embeddings(EMBEDDER, "a").embedding)],
    } == ANSWERS
    assert {model.model: model.context_length for model in client.ps().models}[f"{EMBEDDER}:latest"] == 512


def test_python_manages_models(client, registry, tiny_gguf):
    remote = f"{registry.host}/team/python:v1"
    files = {"model.gguf": client.create_blob(tiny_gguf)}
    assert client.create("from-python", files=files, system="Made.").status == "success"
    assert client.copy("from-python", remote).status == "success"
    assert client.push(remote, insecure=True).status == "success"
    assert client.delete(remote).status == client.delete("from-python").status == "success"
    assert [*client.pull(remote, insecure=True, stream=True)][-1].status == "success"
    assert remote in [model.model for model in client.list().models]
    shown = client.show(remote)
    assert "SYSTEM Made." in shown.modelfile
    assert (shown.modelinfo["general.architecture"], shown.capabilities) == ("llama", ["completion"])
    client.delete(remote)


@pytest.mark.parametrize("stream", [False, True])
def test_python_raises(client, pairing, stream):
    with pytest.raises(pairing[0].ResponseError) as raised:
        list(client.chat("missing", MESSAGES, stream=stream))
    assert (raised.value.status_code, raised.value.error) == (404, "model 'missing' not found")


def test_python_with_asyncio(pairing):
    package, host = pairing

    async def chat():
        async with package.AsyncClient(host=host, trust_env=False) as client:
            return [part.message.content async for part in await client.chat(TEXT, MESSAGES, stream=True)]

    assert "".join(asyncio.run(chat())) == ANSWER
