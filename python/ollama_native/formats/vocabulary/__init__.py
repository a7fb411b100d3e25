"""Converts a checkpoint's tokenizer into GGUF metadata, refusing what llama.cpp would tokenise differently."""

from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.gguf_writer import Value
from ollama_native.formats.vocabulary import byte_level, older_files, sentencepiece, special, wordpiece
from ollama_native.formats.vocabulary.tokenizer import Tokenizer

_BERT_TOKENS = {f"{role}_token": f"[{role.upper()}]" for role in ("cls", "sep", "unk", "pad", "mask")}
_MAX_TOKENS = 1 << 22  # Far above any real model. The table is built before the weights can contradict its size.


def convert_vocabulary(checkpoint: Checkpoint, size: int) -> dict[str, Value]:
    """`size` is the number of rows in the model's embedding table."""
    if size > _MAX_TOKENS:
        raise checkpoint.error(f"vocab_size in config.json is {size:,}, and the limit is {_MAX_TOKENS:,}")
    config = checkpoint.json("special_tokens_map.json") | checkpoint.json("tokenizer_config.json")
    if "tokenizer.json" in checkpoint.files:
        description = checkpoint.json("tokenizer.json")
    else:
        description, defaults = older_files.describe(checkpoint, config)
        config = defaults | config
    model = description["model"]
    # Early versions of the file do not name the kind of model.
    kind = model.get("type") or ("BPE" if "merges" in model else "Unigram" if "unk_id" in model else "WordPiece")
    if kind == "WordPiece":
        tokenizer = Tokenizer(checkpoint, description, _BERT_TOKENS | config)
        values = wordpiece.convert(tokenizer, size) | special.encoder_tokens(tokenizer)
    elif kind == "BPE":
        tokenizer = Tokenizer(checkpoint, description, config)
        convert = sentencepiece.convert if model.get("byte_fallback") else byte_level.convert
        values = convert(tokenizer, size) | special.decoder_tokens(tokenizer, size)
    else:
        raise checkpoint.error(f"its {kind} tokenizer is not supported; use a GGUF file of it")
    return {f"tokenizer.ggml.{key}": value for key, value in values.items()} | special.chat_templates(tokenizer)
