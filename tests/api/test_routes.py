"""The description of the routes, with no server and no model."""

import math
import pickle
import re
from datetime import datetime, timedelta
from queue import SimpleQueue

import pytest

from ollama_native.api.models import ps, stored_name
from ollama_native.api.routes import JOB_ROUTES, MODEL_ROUTES, STORE_ROUTES
from ollama_native.errors import Error, InvalidRequestError
from ollama_native.events import Progress, Ranked
from ollama_native.request import Message, ModelSpec
from ollama_native.runtime.jobs import Jobs
from ollama_native.runtime.leases import Resident
from ollama_native.store.recipe import Recipe
from ollama_native.store.store import Store
from tests.processes import PATIENCE_S, python
from tests.store.stores import write_model

LIBRARY = "registry.ollama.ai/library"


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path)


def recipe_of(body):
    job = pickle.loads(pickle.dumps(JOB_ROUTES["create"](body)))
    (recipe,) = (argument for argument in job.args if isinstance(argument, Recipe))
    return recipe


def test_listing_imports_no_heavy_library():
    script = """
        import sys
        from ollama_native.api.routes import STORE_ROUTES
        from ollama_native.store.store import Store
        for route in "tags", "version":
            STORE_ROUTES[route](Store(), {})
        print(*sys.modules)
    """
    with python(script) as process:
        modules = set(process.communicate()[0].split())
    assert "ollama_native.api.routes" in modules
    assert not modules & {"pydantic", "numpy", "httpx", "asyncio", "ollama_native.store.creating"}


def test_every_field_of_create_reaches_the_recipe():
    texts = {"template": "t", "system": "s", "renderer": "r", "parser": "p", "requires": "1.0", "draft_quantize": "f16"}
    maps = {name: {name: "x"} for name in ("files", "adapters", "draft_files", "parameters", "info")}
    renamed = {"from": "base", "license": "MIT", "quantization": "q8_0", "messages": [{"role": "User", "content": "c"}]}
    assert recipe_of({"name": "m", **texts, **maps, **renamed}) == Recipe(
        **texts, **maps, source="base", licenses=("MIT",), quantize="q8_0", messages=(Message("user", "c"),)
    )


def test_an_empty_text_inherits_and_only_without_removes():
    body = {"model": "m", "from": "base", "system": "", "template": "", "license": ""}
    assert recipe_of(body) == Recipe(source="base")
    assert recipe_of({**body, "without": ["system"]}) == Recipe(source="base", system="")


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("pull", {}, "model is required"),
        ("pull", {"model": "a b"}, "invalid model name"),
        ("push", {"model": "m", "insecure": "yes"}, "insecure: "),
        ("create", {"model": "m", "from": "./model.gguf"}, "from: invalid model name"),
        ("create", {"model": "m", "files": {"a.gguf": 1}}, "files.a.gguf: "),
        ("create", {"model": "m", "license": [1]}, "license[0]: "),
        ("create", {"model": "m", "messages": [{"images": ["!"]}]}, "messages[0].images[0]: illegal base64"),
        ("show", {}, "model is required"),
        ("show", {"model": "m", "options": {"seed": "x"}}, 'option "seed"'),
        ("copy", {"destination": "m"}, 'source "" is invalid'),
        ("copy", {"source": "m", "destination": "a b"}, 'destination "a b" is invalid'),
        ("delete", {"model": 1}, "model: "),
    ],
)
def test_bad_input_is_refused_by_name(store, route, body, message):
    with pytest.raises(InvalidRequestError, match=re.escape(message)):
        JOB_ROUTES[route](body) if route in JOB_ROUTES else STORE_ROUTES[route](store, body)


def test_local_is_a_suffix_unless_a_model_has_that_tag(store):
    write_model(store, f"{LIBRARY}/mine/local")
    meant = {"m:local": "m", "m:7b:LOCAL": "m:7b", "Mine:local": "mine:local", "my-cloud": "my-cloud"}
    assert {name: stored_name(store, name) for name in meant} == meant
    assert stored_name(store, "box:5000/me/my-cloud") == "box:5000/me/my-cloud"


@pytest.mark.parametrize("name", ["m:cloud", "m:120b-Cloud", "m:7b:cloud"])
def test_a_cloud_name_is_refused(store, name):
    with pytest.raises(Error, match="ollama cloud is disabled") as refusal:
        stored_name(store, name)
    assert refusal.value.status_code == 403


def test_the_stub_of_a_cloud_model_can_be_removed(store):
    write_model(store, f"{LIBRARY}/big/120b-cloud", {"remote_model": "big:120b"})
    assert STORE_ROUTES["delete"](store, {"model": "big:120b-cloud"}) == {}
    assert STORE_ROUTES["tags"](store, {}) == {"models": []}


def test_ps_lists_a_model_that_is_in_no_store_and_never_expires(store):
    (entry,) = ps(store, [Resident(ModelSpec("/models/a.gguf", ()), 5, 2, 128, math.inf)])["models"]
    assert (entry["name"], entry["size"], entry["size_vram"], entry["digest"]) == ("/models/a.gguf", 5, 2, "")
    assert datetime.fromisoformat(entry["expires_at"]) - datetime.now().astimezone() > timedelta(days=290 * 365)


def test_documents_that_tie_keep_their_order():
    route = MODEL_ROUTES["rerank"]
    call = route.parse({"model": "m", "query": "q", "documents": ["a", {"text": "b"}, "c", "d"], "top_n": 3})
    results = route.format(call).whole([Ranked((1.0, 2.0, -1.0, 2.0), 9)])["results"]
    assert [(result["index"], result["relevance_score"]) for result in results] == [(1, 2.0), (3, 2.0), (0, 1.0)]


def test_a_job_succeeds_once_and_only_at_its_end():
    def job(store, report):
        for status in "pulling", "success", "writing", "success":
            report(Progress(status))

    events = SimpleQueue()
    Jobs().submit(job, events.put)
    assert [events.get(timeout=PATIENCE_S).status for _ in range(3)] == ["pulling", "writing", "success"]
