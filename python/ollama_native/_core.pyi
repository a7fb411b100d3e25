"""
llama.cpp and our kernels. Internal to ollama-native.

A wrong argument raises ValueError, and a failure inside llama.cpp RuntimeError.
"""
from __future__ import annotations
import collections.abc
import numpy
import numpy.typing
import os
import typing
__all__: list[str] = ['Backend', 'Batch', 'ChatFormat', 'ChatReply', 'ChatTemplate', 'Checkpoint', 'Context', 'Device', 'Encoding', 'Model', 'Node', 'Projector', 'ProjectorNeeds', 'Rows', 'Sampler', 'Table', 'TemplateMemoryError', 'TemplateStepsError', 'Threads', 'Tile', 'Tokenizer', 'active_kernels', 'architectures', 'attention_tasks', 'dequantize', 'devices', 'kernel_sets', 'load_backend', 'measure_projector', 'product_tasks', 'projector_inputs', 'quantization_types', 'quantize', 'sample_rows', 'set_verbose']
class Backend:
    """
    A library that computes on one kind of device.
    """
    @property
    def complaint(self) -> str:
        """
        The first error that it logged as it looked for them.
        """
    @property
    def devices(self) -> int:
        """
        How many it found.
        """
    @property
    def features(self) -> dict[str, str]:
        """
        What it was compiled with.
        """
    @property
    def name(self) -> str:
        ...
class Device:
    """
    Something that ggml can compute on.
    """
    @property
    def backend(self) -> str:
        ...
    @property
    def bus_id(self) -> str:
        """
        The same under each back end that drives it. Empty if unknown.
        """
    @property
    def description(self) -> str:
        ...
    @property
    def fault(self) -> str:
        """
        The driver's words, if this build has no code that it can run there.
        """
    @property
    def free_bytes(self) -> int:
        ...
    @property
    def is_gpu(self) -> bool:
        ...
    @property
    def is_integrated(self) -> bool:
        """
        Whether it is a GPU that uses the CPU's memory.
        """
    @property
    def name(self) -> str:
        ...
    @property
    def total_bytes(self) -> int:
        ...
class Table:
    """
    What a `Model` reads instead of its files' own headers.
    """
    def __init__(self, header: bytes, places: collections.abc.Sequence[tuple[typing.SupportsInt | typing.SupportsIndex, typing.SupportsInt | typing.SupportsIndex]]) -> None:
        """
        `header` is that of a GGUF file. `places` has each tensor's file, by number, and its offset there.
        """
class Model:
    """
    The weights and vocabulary of a GGUF file, or of its parts in order.
    """
    def __init__(self, paths: collections.abc.Sequence[os.PathLike | str | bytes], *, gpus: collections.abc.Sequence[tuple[str, typing.SupportsInt | typing.SupportsIndex]] = [], cpu_experts: typing.SupportsInt | typing.SupportsIndex = 0, packs: bool = True, use_mmap: bool = True, dry_run: bool = False, flags: collections.abc.Mapping[str, bool] = {}, adapters: collections.abc.Sequence[os.PathLike | str | bytes] = [], table: Table | None = None) -> None:
        """
        `gpus` has each one's name and number of layers. They get the last layers, of which the output is one. The experts of the first `cpu_experts` layers stay on the CPU. Without `packs`, the CPU reads its weights as the file has them.
        
        With `dry_run` no weight is read, and its contexts can only report `memory()`. `flags` replace boolean metadata. The LoRA `adapters` apply to all its contexts; a dry run ignores them.
        """
    @property
    def gpus(self) -> list[str]:
        """
        The names of the GPUs that it was loaded onto.
        """
    @property
    def has_encoder(self) -> bool:
        ...
    @property
    def is_diffusion(self) -> bool:
        ...
    @property
    def is_recurrent(self) -> bool:
        ...
    @property
    def n_ctx_train(self) -> int:
        ...
    @property
    def n_embd(self) -> int:
        ...
    @property
    def n_layer(self) -> int:
        """
        How many there are to place, with the output.
        """
    @property
    def n_vocab(self) -> int:
        ...
class Tokenizer:
    """
    A model's vocabulary. Threads may share it.
    """
    def __init__(self, model: Model) -> None:
        ...
    def added_tokens(self) -> list[int]:
        """
        Those that `encode` finds in a text even without `parse_special`.
        """
    def control_tokens(self) -> list[int]:
        ...
    def decode(self, tokens: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex]) -> bytes:
        """
        The inverse of `encode`, with control tokens spelled out.
        """
    def encode(self, text: str, *, add_special: bool, parse_special: bool) -> list[int]:
        """
        `add_special` adds what the model wants around a text; `parse_special` reads control tokens in it.
        """
    def end_tokens(self) -> list[int]:
        """
        Those that end a reply.
        """
    def piece(self, token: typing.SupportsInt | typing.SupportsIndex) -> bytes:
        """
        The bytes that a token adds to a reply.
        """
    def special_tokens(self) -> list[int]:
        """
        Those that stand for no text.
        """
class ProjectorNeeds:
    @property
    def both_ways(self) -> bool:
        ...
    @property
    def bytes(self) -> dict[str, int]:
        """
        Of weights and compute buffers, by device name.
        """
    @property
    def most_rows(self) -> int:
        """
        Of one tile.
        """
class Tile:
    """
    An image, or one tile of it, as the encoder takes it.
    """
    def has_same_pixels(self, other: Tile) -> bool:
        ...
    @property
    def both_ways(self) -> bool:
        """
        Whether the rows attend to each other.
        """
    @property
    def positions(self) -> int:
        """
        How far the rows advance the position.
        """
    @property
    def rows(self) -> int:
        """
        Each fills a cell of the cache.
        """
class Rows:
    """
    What the encoder made of a tile.
    """
    def values(self) -> numpy.typing.NDArray[numpy.float32]:
        ...
    @property
    def size_bytes(self) -> int:
        ...
class Projector:
    """
    The image encoder of a model, on the CPU or on the `gpu` of that name.
    """
    def __init__(self, path: os.PathLike | str | bytes, model: Model, *, threads: typing.SupportsInt | typing.SupportsIndex, least_rows: typing.SupportsInt | typing.SupportsIndex = -1, most_rows: typing.SupportsInt | typing.SupportsIndex = -1, flash_attention: bool | None = None, gpu: str | None = None) -> None:
        """
        A model that resizes images gives each so many rows, if they are set.
        """
    def lay_out(self, width: typing.SupportsInt | typing.SupportsIndex, height: typing.SupportsInt | typing.SupportsIndex, rgb: bytes | None = None) -> list[list[int] | Tile]:
        """
        The tiles of an image, and the tokens around them. Without `rgb`, the tiles cannot be encoded.
        """
class Encoding:
    """
    Encodes a tile in turns. A projector does one at a time, until it ends or is dropped.
    """
    def __init__(self, projector: Projector, tile: Tile) -> None:
        ...
    def advance(self, seconds: typing.SupportsFloat | typing.SupportsIndex) -> Rows | None:
        """
        Go on until the first layer that ends after `seconds`. None if more are left.
        """
class Batch:
    """
    Runs of tokens to evaluate together.
    """
    def __init__(self) -> None:
        ...
    def __len__(self) -> int:
        ...
    def add(self, sequence: typing.SupportsInt | typing.SupportsIndex, tokens: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex], position: typing.SupportsInt | typing.SupportsIndex, logits: typing.SupportsInt | typing.SupportsIndex = 0, *, second_text: bool = False) -> int:
        """
        Add tokens from `position` on, of which the last `logits` get logits. Returns the row of the last.
        
        With `second_text`, a BERT reranker gives them token type 1.
        """
    def add_rows(self, sequence: typing.SupportsInt | typing.SupportsIndex, rows: Rows, start: typing.SupportsInt | typing.SupportsIndex, stop: typing.SupportsInt | typing.SupportsIndex, position: typing.SupportsInt | typing.SupportsIndex, logits: bool = False) -> int:
        """
        Fill an empty batch with some rows of a tile that is at `position`. Returns the row of the last.
        """
class Checkpoint:
    """
    The recurrent state of a sequence after its first `length` tokens.
    """
    def __bytes__(self) -> bytes:
        ...
    @property
    def length(self) -> int:
        ...
    @property
    def size_bytes(self) -> int:
        ...
class Threads:
    """
    The compute threads of one or more contexts.
    """
class Context:
    """
    One pool of at least `n_ctx` cache cells for `n_seq` sequences, and the compute threads.
    """
    @staticmethod
    def computed_nodes() -> int:
        """
        Graph nodes that all contexts have computed on the CPU, and one more for each finished batch.
        
        It tells a slow batch from a hung one.
        """
    def __init__(self, model: Model, *, n_ctx: typing.SupportsInt | typing.SupportsIndex, n_batch: typing.SupportsInt | typing.SupportsIndex, n_seq: typing.SupportsInt | typing.SupportsIndex, threads: typing.SupportsInt | typing.SupportsIndex | Threads, n_outputs: typing.SupportsInt | typing.SupportsIndex | None = None, embeddings: bool = False, ranks: bool = False, cache_type: str = 'f16', flash_attention: bool | None = None, split: bool = False, borrows_gpu: bool = True) -> None:
        """
        `threads` is a number, or those of another context. A batch has logits for at most `n_outputs` rows, by default one for each sequence. With `ranks`, an embedding is the output of the model's classifier. With `split`, each sequence has an equal part of the cells to itself. With `borrows_gpu`, weights that the CPU holds as stored are copied to a GPU for each large batch.
        """
    def checkpoint(self, sequence: typing.SupportsInt | typing.SupportsIndex) -> Checkpoint:
        ...
    def copy(self, source: typing.SupportsInt | typing.SupportsIndex, target: typing.SupportsInt | typing.SupportsIndex) -> None:
        """
        Make `target` share all cells of `source`, or in a split cache copy them.
        """
    def embedding(self, sequence: typing.SupportsInt | typing.SupportsIndex) -> numpy.typing.NDArray[numpy.float32]:
        """
        The pooled vector of a sequence of the last batch, not normalised.
        """
    def export_cells(self, sequence: typing.SupportsInt | typing.SupportsIndex, start: typing.SupportsInt | typing.SupportsIndex, stop: typing.SupportsInt | typing.SupportsIndex) -> bytes:
        """
        What the attention layers hold for a range of positions.
        """
    def import_cells(self, sequence: typing.SupportsInt | typing.SupportsIndex, state: bytes, stop: typing.SupportsInt | typing.SupportsIndex) -> bool:
        """
        Extend a sequence up to `stop` with exported cells, which must be undamaged: llama.cpp trusts them.
        
        Returns False, with nothing changed, if the cache lacks room for all of them or they do not match it.
        """
    def import_state(self, sequence: typing.SupportsInt | typing.SupportsIndex, state: bytes, length: typing.SupportsInt | typing.SupportsIndex) -> bool:
        """
        Complete a recurrent model's imported cells with the undamaged bytes of a checkpoint of that `length`.
        
        If that fails, the sequence is left empty.
        """
    def interrupt(self) -> None:
        """
        Make the running batch and all later ones fail. For shutting down.
        """
    def logits(self, row: typing.SupportsInt | typing.SupportsIndex) -> numpy.typing.NDArray[numpy.float32]:
        ...
    def memory(self) -> dict[str, tuple[int, int, int]]:
        """
        Bytes of weights, cache and compute buffers, by device name.
        """
    def positions(self, sequence: typing.SupportsInt | typing.SupportsIndex) -> tuple[int, int]:
        """
        The first cached position of a sequence, and the one after its last.
        """
    def process(self, batch: Batch) -> bool:
        """
        Evaluate a batch. Returns False, with nothing changed, if the cache has no room for it.
        
        A GPU may still be at work afterwards. All that needs the results waits for them.
        """
    def remove(self, sequence: typing.SupportsInt | typing.SupportsIndex, start: typing.SupportsInt | typing.SupportsIndex = 0, stop: typing.SupportsInt | typing.SupportsIndex = -1) -> bool:
        """
        Drop a range of positions. Returns False if this kind of cache cannot drop a part.
        """
    def restore(self, sequence: typing.SupportsInt | typing.SupportsIndex, checkpoint: Checkpoint) -> bool:
        """
        Take a sequence back to a checkpoint of its own first tokens. If that fails, it is left empty.
        """
    def reused_graphs(self) -> int:
        """
        How often llama.cpp has run the last graph again, instead of building one.
        """
    def wait(self) -> None:
        """
        Return once the last batch has been computed.
        """
    def weight_layouts(self) -> dict[str, int]:
        """
        Bytes of weights by the name of their buffer type, or under 'file' where the CPU reads them as stored.
        """
    @property
    def is_split(self) -> bool:
        ...
    @property
    def lists_cells(self) -> bool:
        """
        Whether every device can attend to a list of cells, and so leave out the rest of the pool.
        """
    @property
    def most_exported_cells(self) -> int:
        """
        How many cells one call can export. 0 if this kind of cache cannot be cut up.
        """
    @property
    def n_batch(self) -> int:
        ...
    @property
    def n_ctx(self) -> int:
        ...
    @property
    def n_outputs(self) -> int:
        ...
    @property
    def n_seq(self) -> int:
        ...
    @property
    def on_gpu(self) -> bool:
        """
        Whether a GPU computes any of the layers.
        """
    @property
    def threads(self) -> Threads:
        ...
class Sampler:
    """
    Chooses one sequence's tokens. The defaults leave the logits as they are.
    """
    def __init__(self, model: Model, *, temperature: typing.SupportsFloat | typing.SupportsIndex = 1.0, top_k: typing.SupportsInt | typing.SupportsIndex = 0, top_p: typing.SupportsFloat | typing.SupportsIndex = 1.0, min_p: typing.SupportsFloat | typing.SupportsIndex = 0.0, typical_p: typing.SupportsFloat | typing.SupportsIndex = 1.0, mirostat: typing.SupportsInt | typing.SupportsIndex = 0, mirostat_tau: typing.SupportsFloat | typing.SupportsIndex = 5.0, mirostat_eta: typing.SupportsFloat | typing.SupportsIndex = 0.1, seed: typing.SupportsInt | typing.SupportsIndex | None = None, logit_bias: collections.abc.Mapping[typing.SupportsInt | typing.SupportsIndex, typing.SupportsFloat | typing.SupportsIndex] = {}, repeat_last_n: typing.SupportsInt | typing.SupportsIndex = 64, repeat_penalty: typing.SupportsFloat | typing.SupportsIndex = 1.0, presence_penalty: typing.SupportsFloat | typing.SupportsIndex = 0.0, frequency_penalty: typing.SupportsFloat | typing.SupportsIndex = 0.0) -> None:
        ...
    def accept(self, tokens: collections.abc.Sequence[typing.SupportsInt | typing.SupportsIndex]) -> None:
        """
        Add tokens that were not chosen here to what the penalties look at.
        """
    def adjusted(self, logits: typing.Annotated[numpy.typing.ArrayLike, numpy.float32]) -> numpy.typing.NDArray[numpy.float32]:
        """
        The logits after bias and penalties.
        """
    def choose(self, logits: typing.Annotated[numpy.typing.ArrayLike, numpy.float32], mask: bytes | None = None) -> int:
        """
        Choose and accept a token from these logits.
        """
    def logprobs(self, context: Context, row: typing.SupportsInt | typing.SupportsIndex, token: typing.SupportsInt | typing.SupportsIndex, top_logprobs: typing.SupportsInt | typing.SupportsIndex) -> list[tuple[int, float]]:
        """
        The log probabilities that `sample` would return with this token. Changes nothing.
        """
    def sample(self, context: Context, row: typing.SupportsInt | typing.SupportsIndex, top_logprobs: typing.SupportsInt | typing.SupportsIndex | None = None, mask: bytes | None = None, accept: bool = True) -> tuple[int, list[tuple[int, float]]]:
        """
        Choose a token from a row of the last batch, and accept it unless told not to.
        
        With `top_logprobs`, also returns the log probability of that token and then of so many of the likeliest, as the model gave them. `mask` has a bit for each token, lowest first, which is set if it may be chosen.
        """
class TemplateStepsError(RuntimeError):
    pass
class TemplateMemoryError(RuntimeError):
    pass
class ChatReply:
    """
    What upstream's parser makes of a reply. Empty if it fails.
    """
    @property
    def calls(self) -> list[tuple[str, str]]:
        """
        Names, and arguments as JSON.
        """
    @property
    def content(self) -> str:
        ...
    @property
    def thinking(self) -> str:
        ...
    @property
    def unread_bytes(self) -> int:
        ...
    @property
    def wants_more(self) -> bool:
        """
        The parser came to the end of a partial reply.
        """
class ChatFormat:
    """
    How upstream expects a model to reply. Threads may share it.
    """
    def parse(self, text: str, *, partial: bool = False) -> ChatReply:
        """
        Read a reply from its start. One that is `partial` may stop anywhere.
        """
    @property
    def grammar(self) -> str:
        """
        In GBNF, or empty.
        """
    @property
    def markers(self) -> list[str]:
        ...
    @property
    def opening(self) -> str:
        """
        The end of the prompt that opens the turn.
        """
    @property
    def stops(self) -> list[str]:
        ...
    @property
    def thinking_closings(self) -> list[str]:
        ...
    @property
    def thinking_opening(self) -> str:
        ...
    @property
    def thinks(self) -> bool:
        ...
class ChatTemplate:
    """
    A Jinja chat template. Threads may share it.
    """
    def __init__(self, model: Model, source: str, *, max_steps: typing.SupportsInt | typing.SupportsIndex = 72057594037927936, max_bytes: typing.SupportsInt | typing.SupportsIndex = 72057594037927936) -> None:
        """
        Each call, this one too, may take `max_steps` steps and hold `max_bytes` in the template's values.
        """
    def capabilities(self) -> str:
        """
        What upstream has found the template to use, as JSON.
        """
    def format(self, messages: str, tools: str = '[]', *, thinking: bool = False, parallel: bool = True, required: bool = False) -> ChatFormat:
        """
        The parser and grammar for the reply to a chat.
        """
    def render(self, messages: str, tools: str = '[]', *, prefill: bool = False, thinking: bool = False, opens_turn: bool = True, variables: collections.abc.Mapping[str, str] = {}) -> list[tuple[str, bool]]:
        """
        Render JSON in OpenAI's shapes into pieces of text, each with whether it came from the input.
        
        With `prefill` the last message is left open. The values of `variables` are JSON too.
        """
class Node:
    """
    One operation on one of `kernel_sets()`, or on upstream's kernel for 'off'.
    """
    @staticmethod
    def attention(queries: typing.Annotated[numpy.typing.ArrayLike, numpy.float32], keys: typing.Annotated[numpy.typing.ArrayLike, numpy.uint16], values: typing.Annotated[numpy.typing.ArrayLike, numpy.uint16], *, mask: typing.Annotated[numpy.typing.ArrayLike, numpy.uint16] | None = None, cells: typing.Annotated[numpy.typing.ArrayLike, numpy.int32] | None = None, sinks: typing.Annotated[numpy.typing.ArrayLike, numpy.float32] | None = None, scale: typing.SupportsFloat | typing.SupportsIndex, softcap: typing.SupportsFloat | typing.SupportsIndex = 0.0, kernels: str, threads: typing.SupportsInt | typing.SupportsIndex) -> Node:
        """
        Queries are [slice, token, head, width], keys and values [cell, head, width], the mask [slice, 1, token, column] and cells [slice, column]. Half floats are passed as their bits.
        """
    @staticmethod
    def matmul(weights: typing.Annotated[numpy.typing.ArrayLike, numpy.uint8], type: str, input: typing.Annotated[numpy.typing.ArrayLike, numpy.float32], *, experts: typing.Annotated[numpy.typing.ArrayLike, numpy.int32] | None = None, name: str = '', kernels: str, threads: typing.SupportsInt | typing.SupportsIndex) -> Node:
        """
        `input` [..., width] times the transpose of `weights`, whose rows are bytes of the ggml `type`. With `experts` [token, pick], weights are [expert, row, byte] and the input is [token, pick or 1, width].
        """
    @staticmethod
    def rotation(heads: typing.Annotated[numpy.typing.ArrayLike, numpy.float32], positions: typing.Annotated[numpy.typing.ArrayLike, numpy.int32], *, width: typing.SupportsInt | typing.SupportsIndex, by_halves: bool, base: typing.SupportsFloat | typing.SupportsIndex = 10000.0, yarn_factor: typing.SupportsFloat | typing.SupportsIndex = 1.0, divisors: typing.Annotated[numpy.typing.ArrayLike, numpy.float32] | None = None, kernels: str, threads: typing.SupportsInt | typing.SupportsIndex) -> Node:
        """
        RoPE on the first `width` values of `heads` [token, head, value]. YaRN extends 4,096 positions.
        """
    @staticmethod
    def rows(weights: typing.Annotated[numpy.typing.ArrayLike, numpy.uint8], type: str, indexes: typing.Annotated[numpy.typing.ArrayLike, numpy.int32], *, kernels: str) -> Node:
        """
        Rows of `weights` as floats, as a token table is read.
        """
    def result(self) -> numpy.typing.NDArray[numpy.float32]:
        """
        The output of the last `run`, in four dimensions.
        """
    def run(self) -> None:
        ...
def active_kernels() -> str:
    """
    The set that models use, or 'off'.
    """
def architectures() -> list[str]:
    """
    The values of `general.architecture` that can be loaded.
    """
def attention_tasks(heads: typing.SupportsInt | typing.SupportsIndex, rows: typing.SupportsInt | typing.SupportsIndex, threads: typing.SupportsInt | typing.SupportsIndex) -> list[int]:
    """
    The rows in each task of an attention, in which so many rows read each head of the cache.
    """
def dequantize(type_number: typing.SupportsInt | typing.SupportsIndex, data: bytes) -> numpy.typing.NDArray[numpy.float32]:
    """
    The values of blocks of a quantised ggml type.
    """
def devices() -> list[Device]:
    """
    Those of all back ends, with the memory that is free now.
    """
def kernel_sets() -> list[str]:
    """
    The sets of our kernels that this CPU can run, fastest first.
    """
def load_backend(path: os.PathLike | str | bytes) -> Backend:
    """
    Nothing else may use the module meanwhile.
    """
def measure_projector(path: os.PathLike | str | bytes, *, least_rows: typing.SupportsInt | typing.SupportsIndex = -1, most_rows: typing.SupportsInt | typing.SupportsIndex = -1, flash_attention: bool | None = None, gpu: str | None = None) -> ProjectorNeeds:
    """
    What a `Projector` with these arguments would take. No weight is read.
    """
def product_tasks(panels: typing.SupportsInt | typing.SupportsIndex, groups: typing.SupportsInt | typing.SupportsIndex, threads: typing.SupportsInt | typing.SupportsIndex) -> list[int]:
    """
    The size of each task of a product, as its panels of rows times its groups of tokens.
    """
def projector_inputs(path: os.PathLike | str | bytes) -> list[str]:
    """
    Which of 'vision' and 'audio' a projector file encodes; empty for any other file.
    """
def quantization_types() -> list[str]:
    ...
def quantize(source: os.PathLike | str | bytes, target: os.PathLike | str | bytes, type_name: str, n_threads: typing.SupportsInt | typing.SupportsIndex = 0, *, pure: bool = False, requantize: bool = False) -> None:
    """
    Write an F32, F16 or BF16 GGUF again in one of `quantization_types()`. 0 threads means all cores.
    
    A type names a recipe that mixes tensor types. With `pure`, every matrix that can gets the main one. With `requantize`, the source may be quantised already.
    """
def sample_rows(context: Context, draws: collections.abc.Sequence[tuple[Sampler, typing.SupportsInt | typing.SupportsIndex, typing.SupportsInt | typing.SupportsIndex | None, bytes | None, bool]]) -> list[tuple[int, list[tuple[int, float]]] | None]:
    """
    `Sampler.sample` for many rows at once, on the context's threads.
    
    A draw is a sampler, which no other draw has, and then `row`, `top_logprobs`, `mask` and `accept`. One that fails gives None.
    """
def set_verbose(verbose: bool) -> None:
    """
    Send llama.cpp's log to stderr, or stop doing so.
    """
