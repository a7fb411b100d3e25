"""A cluster's address and the clients that talk to it."""

import subprocess
import sys
import time
from pathlib import Path

import anthropic
import httpx
import ollama
import openai
from prometheus_client.parser import text_string_to_metric_families

KEY = "the-key-of-the-team"
PATIENCE_S = 500
"""Ray starts a dozen Python processes."""
ENDLESS = {"temperature": 2, "top_k": 100, "logit_bias": dict.fromkeys(range(17), -100)}
"""The text model's first tokens are its special ones, several of which end a reply."""


def eventually(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.5)
    return found


def start(program, *words, env, log):
    """A command of this environment, which writes to the file `log`."""
    with log.open("w") as file:
        command = [Path(sys.executable).with_name(program), *words]
        return subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, stdout=file, stderr=file)


class Clients:
    def __init__(self, url):
        self.url = url
        settings = {"timeout": PATIENCE_S, "trust_env": False}
        bearer = {"authorization": f"Bearer {KEY}"}
        self.anonymous = httpx.Client(base_url=url, **settings)
        self.http = httpx.Client(base_url=url, headers=bearer, **settings)
        self.ollama = ollama.Client(url, headers=bearer, **settings)
        keyed = {"api_key": KEY, "max_retries": 0}
        self.openai = openai.OpenAI(base_url=f"{url}/v1", http_client=openai.DefaultHttpxClient(**settings), **keyed)
        self.anthropic = anthropic.Anthropic(
            base_url=url, http_client=anthropic.DefaultHttpxClient(**settings), **keyed
        )

    def metric(self, name, **labels):
        """Its value for each replica that has one."""
        families = text_string_to_metric_families(self.http.get("/metrics").raise_for_status().text)
        return {
            sample.labels["replica"]: sample.value
            for family in families
            for sample in family.samples
            if sample.name == f"ollama_native_{name}" and labels.items() <= sample.labels.items() and sample.value
        }

    def replicas(self, model):
        models = self.http.get("/api/ps").raise_for_status().json()["models"]
        return sum(entry["replicas"] for entry in models if entry["name"] == model)

    def endless(self, model, prompt):
        """A stream that goes on until it is closed. Returns the response and its lines, the first of them read."""
        body = {"model": model, "prompt": prompt, "raw": True, "options": ENDLESS}
        response = self.http.send(self.http.build_request("POST", "/api/generate", json=body), stream=True)
        lines = response.raise_for_status().iter_lines()
        next(lines)
        return response, lines
