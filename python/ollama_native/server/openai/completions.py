"""`/v1/completions`. As in Ollama, a prompt goes through the model's template."""

import codecs
from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

from pydantic import Field

from ollama_native.errors import InvalidRequestError
from ollama_native.events import Done, Logprob, Text
from ollama_native.request import MOST_TOP_LOGPROBS
from ollama_native.server.endpoint import Stream, read
from ollama_native.server.openai.choices import Choices, Reply, finish_reason
from ollama_native.server.openai.generation import MOST_CHOICES, ChoiceCount, GenerationBody
from ollama_native.server.service import Service
from ollama_native.wire.calls import Call
from ollama_native.wire.decoding import Texts
from ollama_native.wire.lists import listed
from ollama_native.wire.replies import Json, finite_logprob


async def completions(service: Service, body: bytes) -> Json | Stream:
    choices = await read(body, lambda data: _TextChoices(CompletionBody.parse(data)))
    return await choices.answer(service)


class CompletionBody(GenerationBody):
    prompt: Texts = ""
    suffix: str = ""
    echo: bool = False
    best_of: ChoiceCount = 1
    logprobs: int | None = Field(None, ge=0, le=MOST_TOP_LOGPROBS)

    @property
    def candidates(self) -> int:
        """For each prompt. Frameworks send a `best_of` of 1 as their default, whatever `n` is."""
        return max(self.best_of, self.n)

    def prompts(self) -> list[str]:
        prompts = self.prompt if isinstance(self.prompt, list) else [self.prompt]
        if isinstance(self.prompt, list) and any(type(prompt) in (int, list) for prompt in prompts):
            raise InvalidRequestError("prompt: token ids may belong to another model's vocabulary, so send text")
        if not all(isinstance(prompt, str) for prompt in prompts):
            raise InvalidRequestError("prompt must be a string or an array of strings")
        if not prompts or not (self.suffix or all(prompts)):
            raise InvalidRequestError("prompt must not be empty")
        if len(prompts) * self.candidates > MOST_CHOICES:
            raise InvalidRequestError(f"prompt: more than {MOST_CHOICES} completions in all; send several requests")
        return prompts

    def calls(self) -> list[Call]:
        ranks = self.best_of > self.n
        if 1 < self.best_of < self.n:
            raise InvalidRequestError("best_of must be at least n")
        if ranks and self.stream:
            raise InvalidRequestError("best_of: the best are known only at the end; turn stream off")
        request = self._request(suffix=self.suffix, top_logprobs=(self.logprobs or 0) if ranks else self.logprobs)
        # No effort is a demand here, since this route of OpenAI's and of Ollama's has none.
        request = replace(request, think_if_able=True) if request.think else request
        if self.echo and (self.logprobs is not None or request.options.get("num_predict") == 0):
            raise InvalidRequestError("echo: a prompt cannot be scored; leave out logprobs, and a max_tokens of 0")
        return [call for text in self.prompts() for call in self._calls(replace(request, prompt=text), self.candidates)]


class _Wording:
    """Of one choice, whole or part by part."""

    def __init__(self, index: int, prompt: str, body: CompletionBody) -> None:
        self._index = index
        self._unsent_prompt = prompt if body.echo else ""
        self._with_logprobs = body.logprobs is not None
        self._offset = len(prompt)
        self._decoder = codecs.getincrementaldecoder("utf-8")(errors="ignore")

    def say(self, text: Text, done: Done | None) -> Json:
        prompt, self._unsent_prompt = self._unsent_prompt, ""
        choice = {"text": prompt + text.text, "index": self._index, "finish_reason": done and finish_reason(done)}
        thinking = {"reasoning": text.thinking} if text.thinking else {}
        return choice | thinking | ({"logprobs": self._logprobs(text.logprobs)} if self._with_logprobs else {})

    def _logprobs(self, logprobs: Sequence[Logprob]) -> Json:
        offsets = []
        for logprob in logprobs:
            offsets.append(self._offset)
            self._offset += len(self._decoder.decode(logprob.bytes))
        return {
            "tokens": listed(_token, logprobs),
            "token_logprobs": listed(finite_logprob, logprobs),
            "top_logprobs": listed(_alternatives, logprobs),
            "text_offset": offsets,
        }


class _TextChoices(Choices):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionBody) -> None:
        super().__init__(body, body.calls())
        self._n, self._candidates = body.n, body.candidates
        prompts = [prompt for prompt in body.prompts() for _ in range(body.n)]
        self._wordings = [_Wording(index, prompt, body) for index, prompt in enumerate(prompts)]

    def _whole(self, replies: Sequence[Reply]) -> list[Json]:
        if self._candidates > self._n:
            groups = (replies[i : i + self._candidates] for i in range(0, len(replies), self._candidates))
            replies = [reply for group in groups for reply in sorted(group, key=_likelihood, reverse=True)[: self._n]]
        return [wording.say(*reply) for wording, reply in zip(self._wordings, replies, strict=True)]

    def _parts(self, index: int, event: Text | Done) -> list[Json]:
        say = self._wordings[index].say
        return [say(event, None) if isinstance(event, Text) else say(Text(), event)]


def _likelihood(reply: Reply) -> float:
    """Per token. A reply without any comes last."""
    return fmean([logprob.logprob for logprob in reply[0].logprobs] or [float("-inf")])


def _token(logprob: Logprob) -> str:
    """Parts of characters are spelled as OpenAI spells them, which also keeps them apart as keys."""
    try:
        return logprob.bytes.decode()
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in logprob.bytes)


def _alternatives(own: Logprob) -> Json:
    return {_token(one): finite_logprob(one) for one in (*own.top_logprobs, own)}
