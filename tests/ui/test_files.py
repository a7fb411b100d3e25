"""How the page's files are served. These need no browser."""

import re
from pathlib import Path

import pytest

from ollama_native.server import ui
from tests.server.running import Server

STATIC = Path(ui.__file__).with_name("static")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(OLLAMA_MODELS=str(tmp_path_factory.mktemp("store")), OLLAMA_NATIVE_API_KEY="sesame") as server:
        yield server


def test_every_file_is_served_without_the_key_and_under_a_strict_policy(server):
    assert server.http.get("/ui", follow_redirects=True).content == (STATIC / "index.html").read_bytes()
    for path in STATIC.iterdir():
        response = server.http.get(f"/ui/{path.name}")
        assert response.content == path.read_bytes()
        policy = response.headers["content-security-policy"]
        assert policy.startswith("default-src 'none'; script-src 'self';")
        assert not re.search(r"unsafe|http|\*", policy)


@pytest.mark.parametrize("name", ["missing.js", "%2e%2e/__init__.py", "..%2f__init__.py", "/main.js", "%00"])
def test_nothing_else_is_served(server, name):
    response = server.http.get(f"/ui/{name}")
    assert (response.status_code, response.text) == (404, "404 page not found")


def test_no_script_makes_markup_of_a_string():
    """Not every browser enforces the policy's Trusted Types."""
    sinks = re.compile(r"(inner|outer)HTML|insertAdjacentHTML|setHTML|DOMParser|ContextualFragment|document\.write")
    assert [path.name for path in STATIC.glob("*.js") if sinks.search(path.read_text("utf-8"))] == []
