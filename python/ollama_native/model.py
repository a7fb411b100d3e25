"""One loaded model: request in, events out."""

import weakref

import numpy as np

from ollama_native.chat.prompt import PromptBuilder
from ollama_native.engine.cache import PrefixCache
from ollama_native.engine.checkpoints import Checkpoints
from ollama_native.engine.drafting.drafter import Drafter
from ollama_native.engine.drafting.model import DraftModel
from ollama_native.engine.embedder import PACK_TOKENS, Embedder, Embedding
from ollama_native.engine.generation import Generation, Task, Vocabulary, make_sampler
from ollama_native.engine.generator import Generator
from ollama_native.engine.grammar import Grammars
from ollama_native.engine.loop import Engine
from ollama_native.engine.sequence import Sequence
from ollama_native.errors import ClosedError, Error, InvalidRequestError, UnsupportedError
from ollama_native.events import Answer, Cancel, Embedded, Failed, Sink
from ollama_native.loading import Loaded, load
from ollama_native.options import LoadOptions, Options
from ollama_native.request import AnyRequest, EmbedRequest, ModelInfo, ModelSpec, Question, Request
from ollama_native.tokenizer import Tokenizer

MOST_TOP_LOGPROBS = 20


class LoadedModel:
    """A `Host` in this process. Threads may share it. Presets come with each request, not from `spec`."""

    def __init__(self, spec: ModelSpec, options: LoadOptions) -> None:
        loaded = load(spec, options)
        self._info = ModelInfo(loaded.shape.embeds, loaded.shape.num_ctx, loaded.backend)
        self._front: _TextFront | _EmbeddingFront | None
        self._front = _EmbeddingFront(loaded, options) if loaded.shape.embeds else _TextFront(loaded)
        # Also when the model is forgotten, or the interpreter exits with it open.
        self._stop_engine = weakref.finalize(self, self._front.engine.close)

    def submit(self, request: AnyRequest, sink: Sink) -> Cancel:
        """Renders and tokenises on the calling thread, so that a slow request does not hold up the engine."""
        try:
            if (front := self._front) is None:
                raise ClosedError("the model is closed")
            if not isinstance(request, Question):
                return front.submit(request, sink)
            sink(Answer(self._answer(request, front.tokenizer)))
        except Error as error:
            # A copy, as the frames of the original would hold the weights for as long as the caller kept it.
            sink(Failed(type(error)(*error.args)))
        return _nothing

    def close(self) -> None:
        self._front = None
        self._stop_engine()

    def _answer(self, question: Question, tokenizer: Tokenizer) -> object:
        if question.topic == "tokenize":
            return tokenizer.encode([(question.text, False)])
        return tokenizer.decode(question.tokens) if question.topic == "detokenize" else self._info


class _TextFront:
    def __init__(self, loaded: Loaded) -> None:
        self._model = loaded.model
        self._num_ctx = loaded.shape.num_ctx
        self.tokenizer = loaded.tokenizer
        self._vocabulary = Vocabulary(self.tokenizer.piece, self.tokenizer.end_tokens)
        self._grammars = Grammars(self.tokenizer)
        self._prompts = PromptBuilder(self.tokenizer, loaded.jinja)
        self.engine = Engine(_generator(loaded))

    def submit(self, request: Request | EmbedRequest, sink: Sink) -> Cancel:
        if isinstance(request, EmbedRequest):
            raise UnsupportedError("this model does not support embeddings; use an embedding model")
        task = self._task(request)
        sampler = make_sampler(self._model, task, self._num_ctx)
        return self.engine.submit(Generation(task, sampler, self._vocabulary, self._num_ctx, sink))

    def _task(self, request: Request) -> Task:
        _refuse_unsupported(request)
        options = Options.of(request.preset.options, request.options)
        self.tokenizer.check(list(options.logit_bias), "logit_bias token")
        prompt = self._prompts.build(request, self._num_ctx)
        sequence = Sequence(prompt.tokens)
        if not sequence.tokens:
            raise InvalidRequestError("the prompt is empty")
        keep = len(sequence.tokens) if options.num_keep < 0 else options.num_keep + len(self.tokenizer.prefix)
        truncated = prompt.dropped_tokens
        if len(sequence.tokens) > self._num_ctx:
            if not (request.truncate and request.shift):
                raise InvalidRequestError(_too_long(len(sequence.tokens), self._num_ctx))
            truncated += len(sequence.shorten(self._num_ctx, keep))
        wants_context = request.messages is None and not request.raw
        grammar = None if request.format is None else self._grammars.compile(request.format)
        return Task(sequence, options, keep, request.shift, request.top_logprobs, truncated, wants_context, grammar)


class _EmbeddingFront:
    def __init__(self, loaded: Loaded, options: LoadOptions) -> None:
        self._width = loaded.model.n_embd
        self._num_ctx = loaded.shape.num_ctx
        self.tokenizer = loaded.tokenizer
        self.engine = Engine(Embedder(loaded.context, options.num_batch or PACK_TOKENS))

    def submit(self, request: Request | EmbedRequest, sink: Sink) -> Cancel:
        if isinstance(request, Request):
            route = "generate" if request.messages is None else "chat"
            raise InvalidRequestError(f"this model does not support {route}: it is an embedding model")
        if request.dimensions is not None and request.dimensions < 0:
            raise InvalidRequestError(f"dimensions must be positive, not {request.dimensions}")
        dimensions = min(request.dimensions or self._width, self._width)
        if not request.texts:
            sink(Embedded(np.empty((0, dimensions), np.float32), 0))
            return _nothing
        inputs = [self._tokens(text, truncate=request.truncate) for text in request.texts]
        return self.engine.submit(Embedding(inputs, dimensions, sink))

    def _tokens(self, text: str, *, truncate: bool) -> list[int]:
        prefix, suffix = self.tokenizer.prefix, self.tokenizer.suffix
        room = self._num_ctx - len(prefix) - len(suffix)
        # A model that puts nothing around a text still needs one token to pool.
        body = self.tokenizer.encode_document(text or " " * (room == self._num_ctx))
        if len(body) > room and not truncate:
            raise InvalidRequestError(_too_long(len(prefix) + len(body) + len(suffix), self._num_ctx))
        if not (tokens := [*prefix, *body[:room], *suffix]):
            raise InvalidRequestError(f"the input {text!r:.60} has no tokens in this model's vocabulary")
        return tokens


def _generator(loaded: Loaded) -> Generator:
    context, num_ctx = loaded.context, loaded.shape.num_ctx
    if loaded.model.is_recurrent:
        return Generator(context, num_ctx, PrefixCache(context, Checkpoints(loaded.checkpoint_bytes)), None)
    draft_model = DraftModel(*loaded.draft, loaded.model.n_vocab) if loaded.draft else None
    drafter = Drafter(num_ctx, context.n_outputs, loaded.tokenizer.piece, draft_model)
    return Generator(context, num_ctx, PrefixCache(context), drafter)


def _refuse_unsupported(request: Request) -> None:
    """A field that would change the answer is never dropped in silence."""
    asked = {
        "tools": request.tools,
        "think": request.think,
        "images": request.images or any(message.images for message in request.messages or ()),
    }
    for name, value in asked.items():
        if value:
            raise InvalidRequestError(f'this version of ollama-native does not support "{name}"; leave it out')
    if request.top_logprobs is not None and not 0 <= request.top_logprobs <= MOST_TOP_LOGPROBS:
        raise InvalidRequestError(f"top_logprobs must be between 0 and {MOST_TOP_LOGPROBS}")


def _too_long(tokens: int, num_ctx: int) -> str:
    return f"the input length exceeds the context length: {tokens} tokens in {num_ctx}; shorten it or raise num_ctx"


def _nothing() -> None:
    """Cancels a request that has already ended."""
