"""Times the first token after a new image, and after a second question about it, for us and for llama-server.

    python -m benchmarks.images [--rounds 3] [--side 512]

Both read the same weights and projector, and must cut an image into as many tiles. No two tiles are alike.
"""

import argparse
import base64
import io
import statistics
import sys
from collections import defaultdict
from dataclasses import replace

import numpy as np
from PIL import Image

from benchmarks.race import heats, machine, models, servers
from benchmarks.race.clients import Ask, Client, Counts, Json, Reply
from benchmarks.race.contestants import Contestant, Launch, LlamaServer, Ours, Rules, Setup
from benchmarks.race.errors import RaceError
from benchmarks.race.results import BASELINE, OURS
from ollama_native.store.locating import locate
from ollama_native.store.store import Store

SOURCE = models.Source("SmolVLM-256M Q8_0", "hf.co/HuggingFaceTB/SmolVLM-256M-Instruct:Q8_0")
QUESTIONS = {"A new image": "What does it show?", "A second question": "Which colours does it have?"}
CELLS = 4096
# The two may differ in the line breaks between tiles. A tile has 64 tokens.
SLACK = 2


class Chat(Client):
    """OpenAI's route, which both have, and on which each applies the model's template."""

    def __init__(self, plain: Client, model: str) -> None:
        super().__init__(plain.port)
        self.ready_path = plain.ready_path
        self._model = model
        self.image = b""

    def _completion(self, ask: Ask) -> tuple[str, Json]:
        url = f"data:image/png;base64,{base64.b64encode(self.image).decode()}"
        content = [{"type": "image_url", "image_url": {"url": url}}, {"type": "text", "text": ask.prompt}]
        messages = [{"role": "user", "content": content}]
        return "/v1/chat/completions", {"model": self._model, "messages": messages, "max_tokens": ask.limit}

    def _text(self, chunk: Json) -> str:
        return str(chunk["choices"][0]["message"]["content"])

    def _counts(self, last: Json, ask: Ask) -> Counts:
        usage = last["usage"]
        return Counts(usage["prompt_tokens"], cached=usage["prompt_tokens_details"]["cached_tokens"])


def picture(seed: int, side: int) -> bytes:
    """Smooth patches of random colours."""
    coarse = np.random.default_rng(seed).integers(0, 256, (32, 32, 3), np.uint8)
    file = io.BytesIO()
    Image.fromarray(coarse).resize((side, side)).save(file, "PNG")
    return file.getvalue()


def launch(contestant: Contestant, model: models.RaceModel) -> tuple[Launch, Chat]:
    usual = contestant.launch(Setup(model, slots=1, cells=CELLS), servers.free_port())
    chat = Chat(usual.client, model.name)
    if isinstance(contestant, LlamaServer):
        [projector] = locate(model.name, Store(models.STORE)).projectors
        return replace(usual, client=chat, command=(*usual.command, "--mmproj", str(projector))), chat
    return replace(usual, client=chat, environment={**usual.environment, "OLLAMA_CONTEXT_LENGTH": str(CELLS)}), chat


def race(rounds: int, side: int) -> dict[tuple[str, str], list[Reply]]:
    model, rules = models.fetch(SOURCE), Rules(machine.cores())
    replies: dict[tuple[str, str], list[Reply]] = defaultdict(list)
    for number in range(1, rounds + 1):
        for contestant in heats.order([Ours(rules), LlamaServer(rules)], number):
            start, chat = launch(contestant, model)
            with servers.running(start, models.OUTPUT / "logs" / f"{contestant.key}.log"):
                chat.image = picture(0, side)
                chat.complete(Ask("This loads everything.", limit=1))
                chat.image = picture(number, side)
                for work, question in QUESTIONS.items():
                    replies[work, contestant.title].append(chat.complete(Ask(question, limit=1)))
    return replies


def row(work: str, ours: list[Reply], theirs: list[Reply]) -> str:
    counts = sorted({reply.counts.prompt for reply in ours + theirs})
    if counts[-1] - counts[0] > SLACK:
        raise RaceError(f"the prompts had different numbers of tokens: {counts}")
    sides = [[reply.ended_at - reply.sent_at for reply in side] for side in (ours, theirs)]
    times = " | ".join(f"{statistics.median(side):.2f} s ({min(side):.2f} to {max(side):.2f})" for side in sides)
    ratio = statistics.median(sides[1]) / statistics.median(sides[0])
    tokens = f"{ours[0].counts.prompt}, {theirs[0].counts.prompt}"
    cached = f"{ours[0].counts.cached}, {theirs[0].counts.cached}"
    return f"| {work} | {tokens} | {cached} | {times} | {ratio:.2f}x |"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--side", type=int, default=512, help="of the square image, in pixels")
    arguments = parser.parse_args()
    try:
        replies = race(arguments.rounds, arguments.side)
        rows = [row(work, replies[work, OURS], replies[work, BASELINE]) for work in QUESTIONS]
    except RaceError as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    print(f"{SOURCE.title}, {arguments.side}x{arguments.side} pixels, on {machine.cpu_name()}\n")
    print(f"| First token after | Prompt tokens | Cached | {OURS} | {BASELINE} | Ratio |\n|---|--:|--:|--:|--:|--:|")
    print("\n".join(rows))
    return 0


if __name__ == "__main__":
    sys.exit(main())
