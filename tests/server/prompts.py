"""Requests whose outcome is known."""

from tests.models import COUNT, TEXT_MODEL

# With its two ending tokens banned and no pattern to fall into, the model writes for minutes.
BANNED = {"0": -100, "2": -100}
ENDLESS = {"model": TEXT_MODEL, "prompt": "Once", "options": {"logit_bias": BANNED, "temperature": 2, "seed": 1}}


def count_on(server, prompt=COUNT, keep_alive=None, **options):
    options = {"temperature": 0, "num_predict": 4, **options}
    body = {"model": TEXT_MODEL, "prompt": prompt, "raw": True, "options": options, "keep_alive": keep_alive}
    return server.post("/api/generate", **body, stream=False).json()
