"""The variables that move the limits, and the page that lists them."""

import re

import pytest

from ollama_native import InvalidRequestError, limits
from tests.models import ROOT
from tests.processes import PATIENCE_S, python
from tests.server.running import SERVE


def test_the_docs_list_every_limit_with_its_default_and_ceiling(monkeypatch):
    page = (ROOT / "docs" / "limits.md").read_text(encoding="utf-8")
    rows = {row[1]: row for row in re.finditer(r"^\| `(OLLAMA_\w+)` \| ([^|]+) \|(.*)", page, re.MULTILINE)}
    assert sorted(rows) == sorted(limit.variable for limit in limits.ALL)
    for limit in limits.ALL:
        monkeypatch.setenv(limit.variable, re.sub("[, ]", "", rows[limit.variable][2]))
        assert limit.value() == limit.default, limit.variable
        assert limit.ceiling == limits.Limit.ceiling or f"up to {limit.ceiling:,}" in rows[limit.variable][3]


@pytest.mark.parametrize(("text", "value"), [("", 32 * 2**20), ("1000", 1000), ("2K", 2000), ('"1.5MiB"', 3 * 2**19)])
def test_a_limit_takes_a_number_or_a_size(monkeypatch, text, value):
    monkeypatch.setenv(limits.BODY.variable, text)
    assert limits.BODY.value() == value


@pytest.mark.parametrize("text", ["0", "-1", "many", "201"])
def test_a_wrong_value_is_explained(monkeypatch, text):
    monkeypatch.setenv(limits.JSON_DEPTH.variable, text)
    with pytest.raises(InvalidRequestError, match=f"MAX_JSON_DEPTH is '{text}'; give a number of levels from 1 to 200"):
        limits.check_variables()


def test_a_wrong_value_stops_the_server_from_starting():
    with python(SERVE, {"OLLAMA_HOST": "127.0.0.1:0", limits.TOOLS.variable: "lots"}) as process:
        assert "OLLAMA_NATIVE_MAX_TOOLS is 'lots'" in process.communicate(timeout=PATIENCE_S)[1]
    assert process.returncode
