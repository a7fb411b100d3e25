"""What `keep_alive` does, as `/api/ps` shows it."""

import time

import pytest

from compat.comparison import Ask, parse_time
from compat.models import EMBEDDER, TINY
from tests.processes import wait_until

OUR_SIZE = {"body.models.*.size": (int, int)}


@pytest.fixture(scope="module", autouse=True)
def _nothing_loaded(both):
    for side in both:
        side.unload_all()


@pytest.mark.parametrize(("keep_alive", "seconds"), [(None, 300), (100, 100), (70.5, 70), ("1h30m", 5400)])
def test_expiry(both, keep_alive, seconds):
    for side in both:
        side.call("generate", model=TINY, keep_alive=keep_alive)
        wait_until(lambda side=side: abs(_seconds_left(side) - seconds) < 5)


@pytest.mark.parametrize("keep_alive", [-1, "-1m"])
def test_for_ever(both, keep_alive):
    for side in both:
        side.call("generate", model=TINY, keep_alive=keep_alive)
        wait_until(lambda side=side: _seconds_left(side) > 200 * 365 * 86400)


def _seconds_left(side):
    (model,) = side.call("ps")["models"]
    return parse_time(model["expires_at"]).timestamp() - time.time()


def test_ps_lists_the_latest_expiry_first(both):
    for side in both:
        side.call("generate", model=TINY, keep_alive="1h", options={"num_ctx": 128})
        side.call("embed", model=EMBEDDER, input="a", keep_alive="2h")
        assert side.loaded() == [f"{EMBEDDER}:latest", f"{TINY}:latest"]
    both.check(Ask("GET /api/ps", None, 200, OUR_SIZE))


@pytest.mark.parametrize("route", ["generate", "chat"])
def test_zero_unloads(both, route):
    for side in both:
        side.call(route, model=TINY)
    both.check(Ask(f"/api/{route}", {"model": TINY, "keep_alive": 0}))
    wait_until(lambda: not any(f"{TINY}:latest" in side.loaded() for side in both))


@pytest.mark.parametrize("keep_alive", [0, "200ms"])
def test_a_model_goes_after_its_reply(both, keep_alive):
    for side in both:
        assert side.call("generate", model=TINY, prompt="a", keep_alive=keep_alive)["eval_count"] == 1
    wait_until(lambda: not any(f"{TINY}:latest" in side.loaded() for side in both))


def test_only_we_unload_a_deleted_model(both):
    for side in both:
        side.unload_all()
        side.call("copy", source=TINY, destination="doomed")
        side.call("generate", model="doomed")
        side.call("delete", model="doomed")
    wait_until(lambda: not both.native.loaded())
    assert both.ollama.loaded() == ["doomed:latest"]
    both.ollama.call("generate", model=TINY, keep_alive=0)
