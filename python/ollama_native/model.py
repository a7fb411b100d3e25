"""One loaded model: request in, events out."""

import threading
import weakref
from array import array
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from ollama_native import allocator, machine
from ollama_native.chat.layouts import Layouts
from ollama_native.chat.pairs import SeparatedPairs, TemplatedPairs
from ollama_native.chat.prompt import PromptBuilder
from ollama_native.chat.reply.expecting import enforced
from ollama_native.chat.reply.sorting import Sorter
from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.checkpoints import Checkpoints
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.engine.embedder import PACK_TOKENS, Embedder, Embedding, Input, Ranking
from ollama_native.engine.encoder import Encoder
from ollama_native.engine.generation import Generation, Task, make_sampler
from ollama_native.engine.generator import Generator
from ollama_native.engine.gpu.generator import GpuGenerator
from ollama_native.engine.gpu.passes import least_copied_tokens
from ollama_native.engine.gpu.widths import EvenDrafter
from ollama_native.engine.grammar import Grammars
from ollama_native.engine.guide import Guide, Vocabulary
from ollama_native.engine.loop import Engine, Job
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import ClosedError, Error, InvalidRequestError, ModelFileError, UnsupportedError, as_error
from ollama_native.events import Answer, Cancel, Done, Embedded, Event, Failed, Ranked, Sink
from ollama_native.loading import Loaded, load
from ollama_native.native import core
from ollama_native.options import LoadOptions, Options
from ollama_native.request import (
    MOST_TOP_LOGPROBS,
    AnyRequest,
    EmbedRequest,
    ModelInfo,
    ModelSpec,
    Question,
    Rendered,
    Request,
    RerankRequest,
    is_long,
)
from ollama_native.rules import Stages
from ollama_native.tokenizer import Tokenizer
from ollama_native.vision import Sight, Viewing

_Work = Request | EmbedRequest | RerankRequest


class LoadedModel:
    """A `Host` in this process. Threads may share it. Presets come with each request, not from `spec`."""

    def __init__(self, spec: ModelSpec, options: LoadOptions, loaded: Loaded | None = None) -> None:
        loaded = loaded or load(spec, options)
        shape = loaded.shape
        self._info = ModelInfo(
            is_embedding=shape.embeds and not shape.ranks,
            num_ctx=shape.num_ctx,
            backend=loaded.backend,
            is_reranker=shape.ranks,
            size_bytes=loaded.size_bytes,
            vram_bytes=loaded.vram_bytes,
        )
        self._front: _TextFront | _EmbeddingFront | _RerankFront | None
        if shape.ranks:
            self._front = _RerankFront(spec.name, loaded, options)
        else:
            self._front = _EmbeddingFront(loaded, options) if shape.embeds else _TextFront(loaded)
        # Also when the model is forgotten, or the interpreter exits with it open.
        self._stop_engine = weakref.finalize(self, self._front.engine.close)

    def submit(self, request: AnyRequest, sink: Sink, on_start: Callable[[], None] | None = None) -> Cancel:
        """Renders and tokenises on the calling thread, so that a slow request does not hold up the engine."""
        try:
            if (front := self._front) is None:
                raise ClosedError("the model is closed")
            if isinstance(request, Question):
                sink(Answer(self._answer(request, front.tokenizer)))
            elif job := front.job(request, partial(_send_with_peak, sink, self._info.vram_bytes)):
                job.on_start = on_start
                engine: Engine[Any] = front.engine
                return engine.submit(job)
        except Error as error:
            sink(Failed(as_error(error)))
        return _nothing

    def progress_mark(self) -> tuple[int, int] | None:
        """One step of a large model on a slow CPU can take minutes, so what happens inside it counts too."""
        turns = front.engine.turns if (front := self._front) else None
        return None if turns is None else (turns, core.Context.computed_nodes())

    def close(self) -> None:
        self._front = None
        self._stop_engine()

    def _answer(self, question: Question, tokenizer: Tokenizer) -> object:
        if question.topic == "tokenize":
            return (tokenizer.encode if question.add_special else tokenizer.encode_bare)([(question.text, False)])
        return tokenizer.decode(question.tokens) if question.topic == "detokenize" else self._info


class _TextFront:
    def __init__(self, loaded: Loaded) -> None:
        self._model = loaded.model
        self._num_ctx = loaded.shape.num_ctx
        self.tokenizer = loaded.tokenizer
        self._vocabulary = Vocabulary(self.tokenizer.piece, self.tokenizer.end_tokens)
        self._grammars = Grammars(self.tokenizer)
        layouts = Layouts(loaded.jinja, self.tokenizer.special_pattern, loaded.metadata["general.architecture"])
        self._prompts = PromptBuilder(self.tokenizer, layouts)
        self._sight = Sight(loaded.projector, loaded.blindness) if loaded.projector or loaded.blindness else None
        self._long_prompts = threading.Lock()
        self.engine = Engine(_generator(loaded))

    def job(self, request: _Work, sink: Sink) -> Generation | None:
        """`None` if it is answered without the engine."""
        if not isinstance(request, Request):
            raise _wrong_kind(request, "a text model")
        if not is_long(request):
            return self._job(request, sink)
        with self._long_prompts:
            try:
                return self._job(request, sink)
            finally:
                allocator.trim()

    def _job(self, request: Request, sink: Sink) -> Generation | None:
        files = {*request.images, *(image for message in request.messages or () for image in message.images)}
        viewing = Viewing(self._sight, files) if self._sight else None
        prompt = self._prompts.build(request, self._num_ctx, viewing.see if viewing else None)
        if request.render_only:
            sink(Answer(Rendered(prompt.text, prompt.image_count, len(prompt.tokens))))
            return None
        guide, expected, warnings = enforced(prompt.syntax, prompt.expected, self._guide, self._grammars.check)
        sequence = Sequence.showing(prompt.tokens, viewing.images.values() if viewing else ())
        task = self._task(request, sequence, prompt.dropped_tokens, guide)
        sorter = Sorter(prompt.syntax.reader(expected), sink, self._count_tokens, warnings)
        sampler = make_sampler(self._model, task, self._num_ctx)
        return Generation(task, sampler, self._vocabulary, self._num_ctx, sorter)

    def _guide(self, stages: Stages) -> Guide | None:
        return Guide(stages, self._grammars.compile, self._vocabulary) if stages else None

    def _count_tokens(self, text: str) -> int:
        return len(self.tokenizer.encode_bare([(text, False)]))

    def _task(self, request: Request, sequence: Sequence, truncated: int, guide: Guide | None) -> Task:
        if request.top_logprobs is not None and not 0 <= request.top_logprobs <= MOST_TOP_LOGPROBS:
            raise InvalidRequestError(f"top_logprobs must be between 0 and {MOST_TOP_LOGPROBS}")
        options = Options.of(request.preset.options, request.options)
        self.tokenizer.check(list(options.logit_bias), "logit_bias token")
        if not sequence.tokens:
            raise InvalidRequestError("the prompt is empty")
        keep = len(sequence.tokens) if options.num_keep < 0 else options.num_keep + len(self.tokenizer.prefix)
        if len(sequence.tokens) > self._num_ctx:
            if not (request.truncate and request.shift):
                raise _too_long(len(sequence.tokens), self._num_ctx)
            truncated += _shorten(sequence, self._num_ctx, keep)
        wants_context = request.messages is None and not request.raw
        context = tuple(self.tokenizer.unwrap(sequence.text_tokens())) if wants_context else None
        return Task(sequence, options, keep, request.shift, request.top_logprobs, truncated, context, guide)


class _EmbeddingFront:
    def __init__(self, loaded: Loaded, options: LoadOptions) -> None:
        self._width = loaded.model.n_embd
        self._num_ctx = loaded.shape.num_ctx
        architecture = loaded.metadata["general.architecture"]
        self._has_legacy_lengths = architecture == "nomic-bert" or (architecture == "bert" and not _wordpiece(loaded))
        self.tokenizer = loaded.tokenizer
        self.engine = Engine(Embedder(loaded.context, options.num_batch or PACK_TOKENS))

    def job(self, request: _Work, sink: Sink) -> Job:
        if not isinstance(request, EmbedRequest):
            raise _wrong_kind(request, "an embedding model")
        if request.dimensions is not None and request.dimensions < 0:
            raise InvalidRequestError(f"dimensions must be positive, not {request.dimensions}")
        dimensions = min(request.dimensions or self._width, self._width)
        inputs = [self._input(text, truncate=request.truncate) for text in request.texts]
        normalize = not (request.legacy and self._has_legacy_lengths)
        return Embedding(inputs, dimensions, sink, normalize=normalize)

    def _input(self, text: str, *, truncate: bool) -> Input:
        prefix, suffix = self.tokenizer.prefix, self.tokenizer.suffix
        room = self._num_ctx - len(prefix) - len(suffix)
        # A model that puts nothing around a text still needs one token to pool.
        body = self.tokenizer.encode_bare([(text or " " * (room == self._num_ctx), False)])
        if len(body) > room and not truncate:
            raise _too_long(len(prefix) + len(body) + len(suffix), self._num_ctx)
        if not (tokens := [*prefix, *body[:room], *suffix]):
            raise InvalidRequestError(f"the input {text!r:.60} has no tokens in this model's vocabulary")
        return Input(array("i", tokens), truncated_tokens=max(len(body) - room, 0))


class _RerankFront:
    def __init__(self, name: str, loaded: Loaded, options: LoadOptions) -> None:
        self._num_ctx = loaded.shape.num_ctx
        self._width = _score_width(name, loaded.metadata)
        self.tokenizer = loaded.tokenizer
        self._pairs: TemplatedPairs | SeparatedPairs
        if isinstance(template := loaded.metadata.get("tokenizer.chat_template.rerank"), str):
            self._pairs = TemplatedPairs(self.tokenizer, template)
        elif self.tokenizer.suffix:
            self._pairs = SeparatedPairs(self.tokenizer, typed=_wordpiece(loaded))
        else:
            raise ModelFileError(f"{name} is a reranker with no separator token or rerank template; convert it again")
        self.engine = Engine(Embedder(loaded.context, options.num_batch or PACK_TOKENS))

    def job(self, request: _Work, sink: Sink) -> Job:
        if not isinstance(request, RerankRequest):
            raise _wrong_kind(request, "a reranker")
        inputs = []
        for pair in self._pairs.lay_out(request.query, request.documents, self._num_ctx):
            if len(pair.tokens) > self._num_ctx or (pair.truncated_tokens and not request.truncate):
                raise _too_long(len(pair.tokens) + pair.truncated_tokens, self._num_ctx)
            inputs.append(Input(array("i", pair.tokens), pair.second_text, pair.truncated_tokens))
        return Ranking(inputs, self._width, sink)


def _generator(loaded: Loaded) -> Generator:
    context, num_ctx = loaded.context, loaded.shape.num_ctx
    encoder = Encoder(loaded.projector, loaded.image_cache_bytes) if loaded.projector else None
    generator_kind, drafter_kind = (GpuGenerator, EvenDrafter) if context.on_gpu else (Generator, Drafter)
    if loaded.model.is_recurrent:
        cache = PrefixCache(context, Checkpoints(loaded.checkpoint_bytes))
        return generator_kind(context, num_ctx, cache, None, loaded.saved_prompts, encoder)
    draft_model = DraftModel(*loaded.draft, loaded.model.n_vocab) if loaded.draft else None
    drafter = drafter_kind(num_ctx, context.n_outputs, loaded.tokenizer.piece, draft_model)
    cache = PrefixCache(context, None, least_copied_tokens(num_ctx) if context.is_split else 0)
    return generator_kind(context, num_ctx, cache, drafter, loaded.saved_prompts, encoder)


def _shorten(sequence: Sequence, num_ctx: int, keep: int) -> int:
    """A reply without the last image would be about something else, so that one is never given up."""
    length, last = len(sequence.tokens), sequence.images[-1:]
    discarded = sequence.shorten(num_ctx, keep)
    if last and (last[0].start in discarded or len(sequence.tokens) > num_ctx):
        raise _too_long(length, num_ctx, f", of which the last image takes {last[0].stop - last[0].start}")
    return len(discarded)


def _wordpiece(loaded: Loaded) -> bool:
    """Tells BERT from the RoBERTa family, which is stored under the same architecture."""
    return bool(loaded.metadata.get("tokenizer.ggml.model") == "bert")


def _score_width(name: str, metadata: Mapping[str, Any]) -> int:
    architecture = metadata["general.architecture"]
    labels = metadata.get(f"{architecture}.classifier.output_labels") or ["score"]
    if not isinstance(labels, list):
        raise ModelFileError(f"the labels of {name} are not a list; convert it again")
    # Only for this family does llama.cpp turn the outputs into probabilities.
    if len(labels) > 1 and not (architecture.startswith("qwen3") and labels == ["yes", "no"]):
        raise ModelFileError(f"{name} is a classifier with {len(labels)} labels; only a reranker, with one, can be run")
    return len(labels)


def _send_with_peak(sink: Sink, vram_bytes: int, event: Event) -> None:
    if isinstance(event, (Done, Embedded, Ranked)):
        event = replace(event, peak_memory=machine.peak_memory() + vram_bytes)
    sink(event)


def _wrong_kind(request: _Work, kind: str) -> Error:
    if isinstance(request, Request):
        route = "generate" if request.messages is None else "chat"
        return InvalidRequestError(f"this model does not support {route}: it is {kind}")
    if isinstance(request, EmbedRequest):
        return UnsupportedError(f"this model does not support embeddings: it is {kind}; use an embedding model")
    return UnsupportedError(f"this model does not support reranking: it is {kind}; use a reranker")


def _too_long(tokens: int, num_ctx: int, detail: str = "") -> InvalidRequestError:
    return InvalidRequestError(
        f"the input length exceeds the context length: {tokens} tokens in {num_ctx}{detail}; "
        "shorten it or raise num_ctx"
    )


def _nothing() -> None:
    """Cancels a request that has already ended."""
