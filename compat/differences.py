"""Deliberate differences that many requests meet, as Ollama's value and ours. docs/compatibility.md has the reasons."""

from compat.comparison import ABSENT, POSITIVE, Sometimes

PEAK_MEMORY = {"*.peak_memory": (ABSENT, POSITIVE)}
METRICS = PEAK_MEMORY | {"*.prompt_eval_cached_count": (ABSENT, Sometimes(int))}
JSON_CHARSET = {"header.content-type": ("application/json", "application/json; charset=utf-8")}
TEXT_CHARSET = {"header.content-type": ("text/plain", "text/plain; charset=utf-8")}
BAD_NAME = {"body.error": ("invalid model name", "invalid model name 'a b'; a name is …")}
CALLERS_FAULT = {"status": (500, 400)}


def worded(theirs, ours):
    return {"body.error": (theirs, ours)}
