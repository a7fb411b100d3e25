"""Single timed runs, through the same `Model` that users call."""

import time
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from random import Random
from typing import Any

from ollama_native.errors import Error
from ollama_native.library import Model

_COMMON = (
    "the of and to in that was he it with as his on be at by had not are but from or have an they which one you were "
    "her all she there would their we him been has when who will more no if out so said what up its about into than "
    "them can only other new some could time these two may then do first any my now such like our over man me even "
    "most made after also did many before must through back years where much your way well down should because each "
    "just those people how too little state good very make world still own see men work long get here between both "
    "life being under never day same another know while last might us great old year off come since against go came "
    "right used take three house water light night door road river field city ship book table window morning letter"
)
_WORDS = _COMMON.split()
# Whatever the Modelfile says, nothing is guessed ahead and no word ends a reply.
_PLAIN: dict[str, Any] = {"raw": True, "draft_num_predict": 0, "stop": []}
_MOST_REQUESTS = 8


@dataclass(frozen=True)
class Trial:
    tokens: int
    """Those that were computed in `seconds`, so none from a cache."""
    seconds: float


class Trials:
    def __init__(self, model: Model, clients: Executor) -> None:
        self._model = model
        self._clients = clients
        self._random = Random(0)

    def prefill(self, tokens: int) -> Trial:
        """From the request to the first token of its reply."""
        prompt = self._text(tokens)
        started = time.perf_counter()
        reply = self._model.generate(prompt, num_predict=1, **_PLAIN)
        return Trial(reply.prompt_tokens - reply.cached_tokens, time.perf_counter() - started)

    def decode(self, clients: int, tokens: int) -> Trial:
        """From the requests to the end of the last reply. A prompt is one word, so to read it is one more step."""
        prompts = [self._random.sample(_WORDS, _MOST_REQUESTS) for _ in range(clients)]
        started = time.perf_counter()
        written = sum(self._clients.map(self._write, prompts, [tokens] * clients))
        if not written:
            raise Error("the model ends each reply at once, so its decoding cannot be timed")
        return Trial(written, time.perf_counter() - started)

    def encode(self, texts: int, tokens: int) -> Trial:
        """One call to an embedding model or a reranker."""
        batch = [self._text(tokens) for _ in range(texts)]
        count = sum(len(self._model.tokenize(text)) for text in batch)
        started = time.perf_counter()
        if self._model.is_reranker:
            self._model.rerank(_WORDS[0], batch)
        else:
            self._model.embed(batch)
        return Trial(count, time.perf_counter() - started)

    def _write(self, prompts: Sequence[str], tokens: int) -> int:
        """A reply that ends early is followed by another, so that the clients stay as many."""
        written = 0
        for prompt in prompts:
            if written < tokens:
                written += self._model.generate(prompt, num_predict=tokens - written, **_PLAIN).generated_tokens
        return written

    def _text(self, tokens: int) -> str:
        """Common words in a new order, so that no two texts start alike for long. It has at most `tokens` tokens."""
        words = self._random.choices(_WORDS, k=tokens)
        while (excess := len(self._model.tokenize(" ".join(words))) - tokens) > 0 and len(words) > 1:
            del words[-max(1, min(len(words) - 1, excess * len(words) // (tokens + excess))) :]
        return " ".join(words)
