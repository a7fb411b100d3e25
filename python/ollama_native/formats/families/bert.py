"""BERT, as an embedding model or as a reranker."""

from collections.abc import Iterator
from dataclasses import replace

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.families.family import Family, Weight
from ollama_native.formats.gguf_values import MEAN, RANK
from ollama_native.formats.gguf_writer import Value

_CLASSIFIER = "BertForSequenceClassification"


class Bert(Family):
    name = "bert"
    architectures = ("BertModel", "BertForMaskedLM", "BertForPreTraining", _CLASSIFIER)
    ignored = r"(pooler|cls)\..*|embeddings\.(position|token_type)_ids"

    def __init__(self, checkpoint: Checkpoint) -> None:
        super().__init__(checkpoint)
        self.require("hidden_act", "gelu", "gelu_new", "gelu_pytorch_tanh")
        self.require("position_embedding_type", "absolute")
        self.require("is_decoder", False)
        self.segments = self.count("type_vocab_size", 2)
        if _CLASSIFIER in self.setting("architectures", ()):
            self._require_one_label()
            self.pooling = RANK
        self.pooling = self.pooling or MEAN  # What sentence-transformers does with a bare BERT.

    def _require_one_label(self) -> None:
        labels = len(self.setting("id2label", ())) or self.count("num_labels", 2)
        if labels != 1:
            raise self.checkpoint.error(f"it is a classifier with {labels} labels, and a reranker has only one")

    def source_name(self, stored_name: str) -> str:
        return stored_name.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias")

    def hyperparameters(self) -> dict[str, Value]:
        return {
            **super().hyperparameters(),
            "attention.causal": False,
            "attention.layer_norm_epsilon": float(self.setting("layer_norm_eps", 1e-12)),
        }

    def weights(self) -> Iterator[Weight]:
        width, hidden = self.width, self.hidden_width
        yield Weight("token_embd.weight", "embeddings.word_embeddings.weight", (self.vocab_size, width))
        # llama.cpp adds these two to activations as they are, so they must be floats.
        for ours, theirs, rows in (
            ("position_embd", "position", self.positions),
            ("token_types", "token_type", self.segments),
        ):
            yield Weight(f"{ours}.weight", f"embeddings.{theirs}_embeddings.weight", (rows, width), keep_f32=True)
        yield from self.biased("token_embd_norm", "embeddings.LayerNorm", width)
        for layer in range(self.layers):
            for ours, theirs, shape in (
                ("attn_q", "attention.self.query", (width, width)),
                ("attn_k", "attention.self.key", (width, width)),
                ("attn_v", "attention.self.value", (width, width)),
                ("attn_output", "attention.output.dense", (width, width)),
                ("attn_output_norm", "attention.output.LayerNorm", (width,)),
                ("ffn_up", "intermediate.dense", (hidden, width)),
                ("ffn_down", "output.dense", (width, hidden)),
                ("layer_output_norm", "output.LayerNorm", (width,)),
            ):
                yield from self.biased(f"blk.{layer}.{ours}", f"encoder.layer.{layer}.{theirs}", *shape)
        if self.pooling == RANK:
            # They are small, and their rounding would reach the score undamped.
            for ours, theirs, rows in ("cls", "pooler.dense", width), ("cls.output", "classifier", 1):
                yield from (replace(weight, keep_f32=True) for weight in self.biased(ours, theirs, rows, width))
