"""Models cross between separate stores through a registry on loopback."""

import json

import pytest

from compat.comparison import ABSENT, Ask, table
from compat.differences import BAD_NAME, CALLERS_FAULT, JSON_CHARSET, worded
from compat.models import ANSWER, MESSAGES, OUR_TEXT, TEXT
from compat.sides import Side

NOT_FOUND = JSON_CHARSET | {"status": (500, 404)}
NOT_STORED = ("open …: no such file or directory", "model '…' not found")
FAILURES = {
    "pull missing": ("/api/pull", True, 200, None),
    "pull missing, unstreamed": ("/api/pull", False, 500, NOT_FOUND),
    "push missing": (
        "/api/push",
        True,
        200,
        {"body.1.status": ("couldn't retrieve manifest", ABSENT), "body.last.error": NOT_STORED},
    ),
    "push missing, unstreamed": ("/api/push", False, 500, NOT_FOUND | worded(*NOT_STORED)),
}


@pytest.mark.parametrize(("route", "stream", "status", "differences"), FAILURES.values(), ids=FAILURES)
def test_failure(both, registry, route, stream, status, differences):
    body = {"model": f"{registry.host}/team/missing", "insecure": True, "stream": stream}
    both.check(Ask(route, body, status, differences))


_MISNAMED = {"model": "localhost/team/a b", "stream": False}
_UNQUALIFIED = worded("unqualified name: …", "invalid model name …")


@table(
    {
        "pull": Ask("/api/pull", _MISNAMED | {"model": "a b"}, 400, BAD_NAME),
        "push": Ask("/api/push", _MISNAMED, 500, CALLERS_FAULT | JSON_CHARSET | _UNQUALIFIED),
    }
)
def test_bad_name(both, ask):
    both.check(ask)


def transfer(side, route, name, *, sampled):
    """The last line of each status. Ollama's counts are `sampled` by a timer, so they may stop short. Ours may not."""
    steps = {}
    for line in Ask(route, {"model": name, "insecure": True}).send(side).text.splitlines():
        step = json.loads(line)
        assert "error" not in step, step
        if sampled and "total" in step:
            assert step.get("completed", 0) <= step["total"]
            step["completed"] = step["total"]
        steps[step["status"]] = step
    return list(steps.values())


def layer_steps(verb, manifest):
    return [
        {"status": f"{verb} {blob['digest'][7:19]}", "digest": blob["digest"]}
        | dict.fromkeys(["total", "completed"], blob["size"])
        for blob in [*manifest["layers"], manifest["config"]]
    ]


def statuses(*texts):
    return [{"status": text} for text in texts]


@pytest.mark.parametrize(
    ("pusher", "model", "puller"),
    [("native", OUR_TEXT, Side.ollama), ("ollama", TEXT, Side.native)],
    ids=["we push", "Ollama pushes"],
)
def test_one_runs_what_the_other_pushed(both, registry, dead_end, tmp_path, pusher, model, puller):
    registry.private = True
    sender, name = getattr(both, pusher), f"{registry.host}/team/text:v1"
    sender.call("copy", source=model, destination=name)
    pushed = transfer(sender, "/api/push", name, sampled=pusher == "ollama")
    sender.call("delete", model=name)
    manifest = json.loads(registry.manifests["team/text:v1"])
    assert pushed == [
        *statuses("retrieving manifest"),
        *layer_steps("pushing", manifest),
        *statuses("pushing manifest", "success"),
    ]
    with puller(tmp_path, tmp_path / "store", dead_end).serving() as receiver:
        assert transfer(receiver, "/api/pull", name, sampled=pusher == "native") == [
            *statuses("pulling manifest"),
            *layer_steps("pulling", manifest),
            *statuses("verifying sha256 digest", "writing manifest", "success"),
        ]
        assert receiver.call("chat", model=name, messages=MESSAGES)["message"]["content"] == ANSWER
    assert len(set(registry.keys_seen)) == 2
