"""Models of random weights that are written in milliseconds, without torch. Each byte of a text is a token."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from ollama_native.formats import gguf_writer
from ollama_native.formats.ggml_types import BY_NAME
from ollama_native.formats.gguf_file import TensorInfo

WIDTH, HIDDEN, WINDOW_TOKENS = 32, 64, 128
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
_JINJA = (
    "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}<{{ m.role }}>{{ m.content }}"
    '{% for c in m.tool_calls %}<tool_call>{"name": "{{ c.function.name }}", "arguments": '
    "{{ c.function.arguments | tojson }}}</tool_call>{% endfor %}</s>{% endfor %}<assistant>"
)
_SIZES = {"block_count": 1, "context_length": WINDOW_TOKENS, "embedding_length": WIDTH, "feed_forward_length": HIDDEN}
_SIZES |= {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}
_VOCABULARY = {"model": "llama", "tokens": TOKENS, "token_type": [3] * 3 + [6] * 256, "add_space_prefix": False}
_SQUARE, _ROW = (WIDTH, WIDTH), (WIDTH,)
_LAYER = {"attn_norm": _ROW, "ffn_norm": _ROW, **dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], _SQUARE)}
_LAYER |= {"ffn_gate": (WIDTH, HIDDEN), "ffn_up": (WIDTH, HIDDEN), "ffn_down": (HIDDEN, WIDTH)}


@dataclass
class Outline:
    architecture: str
    keys: dict
    """Its own lack the architecture's name."""
    shapes: dict
    """In ggml's order."""

    def metadata(self):
        keys = {"general.architecture": self.architecture} | self.keys
        shared = ("general.", "tokenizer.", "adapter.", "split.")
        own = f"{self.architecture}."
        return {own * (not key.startswith(shared)) + key: gguf_writer.encode(value) for key, value in keys.items()}

    def tensors(self):
        return [TensorInfo(name, shape, BY_NAME["F32"]) for name, shape in self.shapes.items()]

    def file(self):
        normal = np.random.default_rng(0).normal
        values = (normal(len(t.shape) == 1, t.shape[0] ** -0.5, t.shape).astype("<f4") for t in self.tensors())
        tensors = [(tensor, [data.tobytes()]) for tensor, data in zip(self.tensors(), values, strict=True)]
        return b"".join(gguf_writer.write(self.metadata(), tensors).chunks)


def decoder(architecture, keys=(), layer=(), outer=()):
    vocabulary = {f"tokenizer.ggml.{key}": value for key, value in _VOCABULARY.items()}
    shapes = {"token_embd": (WIDTH, len(TOKENS)), "output_norm": _ROW} | dict(outer)
    shapes |= {f"blk.0.{name}": shape for name, shape in (_LAYER | dict(layer)).items()}
    return Outline(architecture, _SIZES | vocabulary | dict(keys), {f"{n}.weight": s for n, s in shapes.items()})


def _projector():
    keys = {"block_count": 1, "embedding_length": WIDTH, "feed_forward_length": HIDDEN, "projection_dim": WIDTH}
    keys |= {"image_size": 16, "patch_size": 4, "attention.head_count": 1, "attention.layer_norm_epsilon": 1e-6}
    keys |= {"image_mean": [0.5] * 3, "image_std": [0.5] * 3, "projector.scale_factor": 2}
    kind = {"general.type": "mmproj", "has_vision_encoder": True, "projector_type": "gemma3", "use_gelu": True}
    biased = {f"blk.0.{name}": _SQUARE for name in ("attn_q", "attn_k", "attn_v", "attn_out")}
    biased |= {"blk.0.ffn_up": (WIDTH, HIDDEN), "blk.0.ffn_down": (HIDDEN, WIDTH), "patch_embd": (4, 4, 3, WIDTH)}
    biased |= dict.fromkeys(["blk.0.ln1", "blk.0.ln2", "post_ln"], _ROW)
    shapes = {f"v.{name}.weight": shape for name, shape in biased.items()}
    shapes |= {f"v.{name}.bias": shape[-1:] for name, shape in biased.items()}
    shapes |= {"v.position_embd.weight": (WIDTH, 16), "mm.soft_emb_norm.weight": _ROW}
    shapes["mm.input_projection.weight"] = _SQUARE
    return Outline("clip", kind | {f"vision.{key}": value for key, value in keys.items()}, shapes)


_HEAD_NORMS = {"attn_q_norm": _ROW, "attn_k_norm": _ROW}
_RANKING = {"pooling_type": 4, "tokenizer.chat_template.rerank": "{query}?{document}"}
_FACTORS = {"blk.0.attn_q.weight.lora_a": (WIDTH, 2), "blk.0.attn_q.weight.lora_b": (2, WIDTH)}
OUTLINES = {
    "text": decoder("llama", {"tokenizer.chat_template": _JINJA}),
    "embedder": decoder("qwen3", {"pooling_type": 1}, _HEAD_NORMS),
    "ranker": decoder("qwen3", _RANKING, _HEAD_NORMS, {"cls.output": (WIDTH, 1)}),
    "projector": _projector(),
    "adapter": Outline("llama", {"general.type": "adapter", "adapter.type": "lora"}, _FACTORS),
}


@cache
def file(kind, name=None):
    """Files of one kind that differ in `name` are models of their own, which can be loaded side by side."""
    outline = OUTLINES[kind]
    return replace(outline, keys=outline.keys | {"general.name": name or kind}).file()
