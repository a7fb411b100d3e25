"""Values that mean something in a field of a given name, so that requests get past validation and into a model."""

import json

from ollama_native import options
from ollama_native.chat.named import PARSERS, RENDERERS
from tests.fuzz import schemas, tiny
from tests.fuzz.targets import template
from tests.images.files import FORMATS, as_text, flat
from tests.store.stores import digest_of

REGISTRY = "@registry@"
"""Stands for the mock's host and port, which differ from run to run. As it is, it is part of no valid name or URL."""
WRITERS = ["text", "thinker", "coder", "harmony", "seer"]
SCRATCH = "scratch"
_NAMES = [*WRITERS, "embedder", "ranker", SCRATCH, "TEXT:latest", "text:local", "text:cloud", "absent", "hf.co/a/b"]
_NAMES += ["published", f"{REGISTRY}/library/published", f"http://{REGISTRY}/a/b", "../text", "a" * 300 + "/b/c"]
_SAMPLING = [name for name in vars(options.Options()) if name not in ("stop", "logit_bias")]
_IN_RANGE = {float: [0, 1e-45, 1e-38, 1e-7, 0.5, 1, 1, 2, 3.4e38, -3.4e38], int: [-2, -1, 0, 1, 2, 2, 300, 2**31 - 1]}
_LOADING = {
    "num_ctx": [1, 4, 5, 17, 2**31 - 1],
    "num_batch": [1, 2, 3, 2**31 - 1],
    "num_thread": [1, 2],
    "num_gpu": [0, 1, 2**31 - 1],
    "main_gpu": [0, 7, 2**31 - 1],
    "use_mmap": [False],
    "draft_model": _NAMES[:9],
}
_SCRAPS = ["<think>", "</think>", "</s>", "<s>", "[img-0]", "[img]", "<|end|>", "<__media__>", "long " * 60]


def name(chance):
    return chance.choice(_NAMES)


def text(chance):
    return chance.text(_SCRAPS, valid=True) or "Hi"


def sampling(chance):
    """Some of the options that need no new load."""
    chosen = {option: _option(chance, option) for option in chance.sample(_SAMPLING, chance.randint(1, 4))}
    return chosen | {option: HINTS[option](chance) for option in ("stop", "logit_bias") if chance.one_in(4)}


def image(chance):
    size = chance.choice([(1, 1), (16, 16), (300, 2)])
    data = flat("red", size, chance.choice(FORMATS))
    return as_text(chance.damaged(data) if chance.one_in(6) else data)


def digest(chance):
    return digest_of(tiny.file(chance.choice(list(tiny.OUTLINES))))


def _option(chance, option):
    return chance.number() if chance.one_in(10) else chance.choice(_IN_RANGE[type(options.DEFAULTS[option])])


def _options(chance):
    # A load starts a process, and so takes as long as fifty other requests.
    loading = chance.sample(list(_LOADING), 2) if chance.one_in(8) else []
    return sampling(chance) | {option: chance.choice(_LOADING[option]) for option in loading}


def _biases(chance):
    tokens = range(len(tiny.TOKENS)) if chance.one_in(4) else chance.sample([0, 2, 100, 258, 259, 2**31 - 1], 2)
    bias = chance.choice([100, -100, 3.4e38, -3.4e38, -float("inf")])
    return {str(token): bias for token in tokens}


def _url(chance):
    return f"http://{REGISTRY}/image.png" if chance.one_in(8) else f"data:image/png;base64,{image(chance)}"


def _pattern(chance):
    return (
        chance.mutated(schemas.pattern(chance), schemas.PATTERN_SCRAPS) if chance.one_in(3) else schemas.pattern(chance)
    )


def _format(chance):
    regex = {"type": "regex", "pattern": _pattern(chance)}
    return chance.choice(["json", schemas.schema(chance), regex, [text(chance), "b"]])


def _files(chance):
    names = ["a.gguf", "b.gguf", "c.gguf", "model.safetensors", "config.json", "adapter_config.json"]
    return {file: digest(chance) for file in chance.sample(names[: chance.choice([3, 6])], chance.randint(1, 2))}


def _repeated(chance, item):
    return [item] * 300 if chance.one_in(20) else [item, *chance.some(lambda: chance.text(valid=True), 2)]


def _among(*values):
    return lambda chance: chance.choice(values)


HINTS = {
    **dict.fromkeys(["prompt", "suffix", "query", "text", "instructions"], text),
    **dict.fromkeys(["schema", "input_schema", "parameters", "guided_json", "json"], schemas.schema),
    **dict.fromkeys(["regex", "guided_regex", "definition"], _pattern),
    **dict.fromkeys(["max_tokens", "max_completion_tokens", "max_output_tokens"], _among(0, 1, 3, 20, -1, 2**31 - 1)),
    **dict.fromkeys(["effort", "reasoning_effort"], _among("none", "low", "high", "xhigh")),
    **dict.fromkeys(["stop", "stop_sequences"], lambda chance: _repeated(chance, chance.text(valid=True))),
    **dict.fromkeys(["tokens", "context"], lambda chance: chance.choices([0, 1, 2, 200, 258, 259, 2**31 - 1], k=3)),
    **dict.fromkeys(["files", "adapters", "draft_files"], _files),
    **dict.fromkeys(["quantize", "draft_quantize"], _among("q8_0", "Q4_K_M", "f16", "IQ1_S", "TQ1_0")),
    **{option: lambda chance, option=option: _option(chance, option) for option in _SAMPLING},
    "name": _among("f", "f", "f2", "python", 'a "b"'),
    "role": _among("user", "user", "assistant", "system", "tool", "developer"),
    "arguments": lambda chance: chance.choice([json.dumps, dict])(chance.object(2)),
    "options": _options,
    "logit_bias": _biases,
    "keep_alive": lambda chance: 0 if chance.one_in(10) else chance.choice([-1, "1h", 1e308, "2562047h", 600.5]),
    "think": _among(True, False, "low", "max"),
    "budget_tokens": _among(0, 1, 5, 2**31 - 1),
    "template": lambda chance: template.draw(chance).source,
    "images": lambda chance: chance.some(lambda: image(chance), 2, 1),
    "data": image,
    "url": _url,
    "renderer": _among(*RENDERERS, "other"),
    "parser": _among(*PARSERS, "harmony", "other"),
    "requires": _among("0.1.0", "v99"),
    "info": lambda chance: {chance.choice(["capabilities", "context_length", "model_family"]): chance.json(1)},
}
OLLAMA_HINTS = HINTS | {
    "format": _format,
    "tools": schemas.tools,
    "tool_choice": _among("required", "none", {"function": {"name": "f"}}),
    "parameters": _options,
    "input": lambda chance: chance.some(lambda: chance.text(_SCRAPS, valid=True), 3, 1),
}
RESPONSES_HINTS = HINTS | {"image_url": _url}
