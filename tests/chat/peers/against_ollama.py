"""Compares our prompts with a real Ollama's: `python -m tests.chat.peers.against_ollama OLLAMA [COUNT [SEED]]`.

It starts that program on a loopback port with a store of its own, and stops it afterwards.
"""

import hashlib
import random
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import gguf
import httpx
import numpy as np

from ollama_native.chat.prompt import PromptBuilder
from ollama_native.request import Preset
from tests.chat import prompt_cases as cases
from tests.chat.fakes import CharacterTokenizer


def write_model(path):
    """The least that Ollama will load, since it renders only for a loaded model."""
    width, tokens = 32, ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(8192)
    writer.add_embedding_length(width)
    writer.add_feed_forward_length(width)
    writer.add_block_count(1)
    writer.add_head_count(1)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types([gguf.TokenType.UNKNOWN] + [gguf.TokenType.CONTROL] * 2 + [gguf.TokenType.BYTE] * 256)
    shapes = {"token_embd": (len(tokens), width)}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (width,))
    for name in ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]:
        shapes[f"blk.0.{name}"] = (width, width)
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def serving(program, home):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        host = f"127.0.0.1:{probe.getsockname()[1]}"
    environment = {"HOME": home, "OLLAMA_HOST": host, "OLLAMA_NO_CLOUD": "1"}
    server = subprocess.Popen([program, "serve"], env=environment, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://{host}", timeout=60, trust_env=False) as client:
            for _ in range(100):
                with suppress(httpx.ConnectError):
                    client.get("/")
                    break
                time.sleep(0.1)
            yield client
    finally:
        server.terminate()
        server.wait()


def wire_message(message):
    calls = [
        {"id": call.id, "function": {"index": index, "name": call.name, "arguments": call.arguments}}
        for index, call in enumerate(message.tool_calls)
    ]
    return vars(message) | {"tool_calls": calls, "images": None}


def created(client, digest, preset):
    name = hashlib.sha256(repr(preset).encode()).hexdigest()[:16]
    if client.post("/api/show", json={"model": name}).is_error:
        recipe = {"template": preset.template, "system": preset.system, "messages": [*map(vars, preset.messages)]}
        client.post("/api/create", json={"model": name, "files": {"model.gguf": digest}, **recipe}).raise_for_status()
    return name


def ollama_grants(client, digest, template):
    shown = client.post("/api/show", json={"model": created(client, digest, Preset(template))}).json()
    return tuple(name for name in shown["capabilities"] if name != "completion")


def ollama_renders(client, digest, request):
    body = {"model": created(client, digest, request.preset), "think": request.think, "_debug_render_only": True}
    if request.messages is None:
        body |= {key: getattr(request, key) for key in ["prompt", "suffix", "system", "template", "raw"]}
    else:
        body |= {"messages": [*map(wire_message, request.messages)], "tools": request.tools or None}
    reply = client.post("/api/generate" if request.messages is None else "/api/chat", json=body)
    return reply.json()["_debug_info"]["rendered_template"] if reply.is_success else f"{reply} {reply.text}"


def random_request(chance):
    template = chance.choice([cases.TURNS, cases.LEGACY, cases.AGENT, "", "[{{ .System }}|{{ .Prompt }}]"])
    system, examples = chance.choice(["", "S0"]), chance.choice(["", "U0 A0"])
    if chance.random() < 0.2:
        return cases.generate(template, system, examples, system=chance.choice(["", "S"]))
    script = " ".join(f"{chance.choice('SUUAAT')}{index}" for index in range(chance.randint(1, 7)))
    messages = tuple(replace(m, content="") if chance.random() < 0.1 else m for m in cases.conversation(script))
    tools = chance.sample([cases.WEATHER, cases.NESTED, cases.CLOCK], chance.randint(0, 3))
    return cases.chat(template, messages, system, examples, tools=tuple(tools) if template == cases.AGENT else ())


def main(program, count=500, seed=0):
    chance, builder = random.Random(seed), PromptBuilder(CharacterTokenizer(), None)
    requests = [random_request(chance) for _ in range(int(count))]
    checks = [
        *cases.PROMPTS.values(),
        *((request, builder.build(replace(request, render_only=True), 4096).text) for request in requests),
    ]
    differences = 0
    with tempfile.TemporaryDirectory() as home, serving(program, home) as client:
        write_model(Path(home, "model.gguf"))
        weights = Path(home, "model.gguf").read_bytes()
        digest = f"sha256:{hashlib.sha256(weights).hexdigest()}"
        client.post(f"/api/blobs/{digest}", content=weights).raise_for_status()
        for request, ours in checks:
            if (theirs := ollama_renders(client, digest, request)) != ours:
                differences += 1
                print(f"{request}\n  ours   {ours!r}\n  Ollama {theirs!r}")
        for template, ours in cases.GRANTS.items():
            if (theirs := ollama_grants(client, digest, template)) != ours:
                differences += 1
                print(f"{template!r}\n  ours   {ours}\n  Ollama {theirs}")
    print(f"{len(cases.PROMPTS) + len(cases.GRANTS)} written and {count} generated requests, {differences} differ")
    return bool(differences)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
