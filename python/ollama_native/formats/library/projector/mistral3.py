"""Mistral Small 3 and Ministral 3: Pixtral with a patch merger."""

from ollama_native.errors import ModelFileError
from ollama_native.formats.gguf_file import TensorInfo
from ollama_native.formats.gguf_values import CLIP_MEAN, CLIP_STD
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.library.projector.tensors import F32
from ollama_native.formats.library.projector.view import Tensors, View, Written

_BREAK = "[IMG_BREAK]"


class Mistral3(View):
    projector_type = "pixtral"
    up = "ffn_up"
    activation = "silu"
    epsilon = 1e-5
    mean, std = CLIP_MEAN, CLIP_STD
    biased = False
    rms_norms = True

    def keys(self) -> dict[str, Value]:
        self.check_rope()
        self.fixed("mm.projector_hidden_act", "gelu")
        size = self.count("vision.image_size", 1540)
        return {
            "image_size": size,
            "preproc_image_size": self.count("vision.longest_edge", size),
            "spatial_merge_size": self.count("spatial_merge_size", 2),
        }

    def outer(self) -> Tensors:
        merged = self.width * self.count("spatial_merge_size", 2) ** 2
        biased = bool(self.stated("mm.projector_bias", "mm.linear_1.bias" in self.stored))
        yield self.patches("v.patch_conv.weight")
        yield from self.norm("v.encoder_norm", "v.pre_ln")
        yield from self.norm("mm.norm", "mm.input_norm")
        yield from self.linear("mm.patch_merger.merging_layer", "mm.patch_merger", merged, self.width)
        yield from self.linear("mm.linear_1", "mm.1", self.width, self.text_width, biased)
        yield from self.linear("mm.linear_2", "mm.2", self.text_width, self.text_width, biased)
        yield self._row_break()

    def block(self, at: str) -> Tensors:
        yield from self.norm(at + "attn_norm", at + "ln1")
        yield self._interleaved(at + "attn_q.weight")
        yield self._interleaved(at + "attn_k.weight")
        yield from self.linear(at + "attn_v", at + "attn_v", self.width, self.width)
        yield from self.linear(at + "attn_output", at + "attn_out", self.width, self.width)
        yield from self.norm(at + "ffn_norm", at + "ln2")
        yield from self.feed_forward(at, "ffn_down", "ffn_gate")

    def _interleaved(self, name: str) -> Written:
        """Ollama rotates the two halves of a head against each other, and llama.cpp neighbouring rows."""
        tensor, head = self.tensor(name, self.width, self.width), self.width // self.heads
        halves = (heads.reshape(len(heads), 2, head // 2, -1) for heads in tensor.slices(tensor.type, head))
        return TensorInfo(name, tensor.shape, tensor.type), (each.swapaxes(1, 2).tobytes() for each in halves)

    def _row_break(self) -> Written:
        """The text model's embedding of the token that follows each row of patches."""
        embeddings = self.tensor("token_embd.weight", self.text_width, None)
        tokens = self.header.metadata.get("tokenizer.ggml.tokens")
        if not isinstance(tokens, list) or _BREAK not in tokens[: embeddings.shape[1]]:
            raise ModelFileError(f"its vocabulary lacks the token {_BREAK}")
        row = embeddings.row(tokens.index(_BREAK))
        return TensorInfo("v.token_embd.img_break", row.shape, F32), row.data(F32)
