"""Tiny tokenizers of each kind, trained by the `tokenizers` package and saved as a checkpoint has them."""

import json

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

CORPUS = [
    "The quick brown fox jumps over the lazy dog, and it's 12345 o'clock in Zürich.",
    "Fix the pump before the water rises; we'll need 2024 bolts and a naïve café owner.",
    "def add(a, b):\n    return a + b  # 你好 世界\n\n",
    "Rivers run to the sea, THEY'RE never full, and the sea gives the rain to the hills.",
] * 3
TEXTS = [
    "The quick brown fox",
    "Fix the PUMP, it's 1234567 o'clock; THEY'RE here!",
    "def add(a, b):\n    return a  +  b\n\n\tpass",
    "naïve Café in Zürich 你好世界 🦙",
]
TEMPLATE = "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}"

_WORDS = r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
_REST = r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
_TEKKEN = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*|"
    r"\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_O200K = (
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|"
    r"\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_QWEN35 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|"
    r"\p{N}| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)
_WHOLE_PATTERNS = {"tekken": _TEKKEN, "o200k": _O200K, "qwen35": _QWEN35}
_SPECIAL = ["<unk>", "<s>", "</s>"]


def byte_level(folder, style="qwen2", *, wrap="$A"):
    tokenizer = Tokenizer(models.BPE(ignore_merges=style in ("llama3", "tekken", "o200k")))
    steps = [pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=style in ("gpt2", "smollm"))]
    if style == "smollm":
        steps.insert(0, pre_tokenizers.Digits(individual_digits=True))
    elif style in _WHOLE_PATTERNS:
        steps.insert(0, pre_tokenizers.Split(Regex(_WHOLE_PATTERNS[style]), "isolated"))
    elif style != "gpt2":
        digits = {"qwen2": r"\p{N}", "llama3": r"\p{N}{1,3}", "unheard-of": r"\p{N}{1,7}"}[style]
        steps.insert(0, pre_tokenizers.Split(Regex(_WORDS + digits + _REST), "isolated"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    _train(tokenizer, trainers.BpeTrainer, 400, _SPECIAL, initial_alphabet=alphabet)
    tokenizer.add_tokens(["<think>"])
    return _save(folder, tokenizer, wrap)


def sentencepiece_style(folder):
    trained = Tokenizer(models.BPE())
    trained.pre_tokenizer = pre_tokenizers.Metaspace()
    _train(trained, trainers.BpeTrainer, 420, _SPECIAL + [f"<0x{byte:02X}>" for byte in range(256)])
    model = json.loads(trained.to_str())["model"]
    merges = [tuple(pair) for pair in model["merges"]]
    tokenizer = Tokenizer(models.BPE(model["vocab"], merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    tokenizer.add_special_tokens(_SPECIAL)
    return _save(folder, tokenizer, "<s> $A")


def gemma_style(folder, *, wrap="<s> $A"):
    """No space is added, runs of white space are added tokens, and the last token has no row in a text model."""
    tokenizer = sentencepiece_style(folder)
    tokenizer.normalizer = normalizers.Replace(" ", "▁")
    tokenizer.pre_tokenizer = pre_tokenizers.Split(" ", "merged_with_previous")
    tokenizer.add_tokens([AddedToken(text, normalized=False) for text in ("\n\n", "\n\n\n", "  ", "   ", "<b>")])
    marks = ["<end_of_turn>", "<start_of_turn>", "<start_of_image>", "<end_of_image>"]
    tokenizer.add_special_tokens([*marks, *(f"<unused{n}>" for n in range(20)), "<image_soft_token>"])
    return _save(folder, tokenizer, wrap)


def wordpiece(folder, *, lowercase=True, strip_accents=None):
    tokenizer = Tokenizer(models.WordPiece(unk_token="[UNK]"))
    tokenizer.normalizer = normalizers.BertNormalizer(lowercase=lowercase, strip_accents=strip_accents)
    tokenizer.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    _train(tokenizer, trainers.WordPieceTrainer, 200, ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    return tokenizer


def _train(tokenizer, trainer, size, special, **settings):
    tokenizer.train_from_iterator(
        CORPUS, trainer(vocab_size=size, special_tokens=special, show_progress=False, **settings)
    )


def _save(folder, tokenizer, wrap):
    if wrap != "$A":
        tokenizer.post_processor = processors.TemplateProcessing(
            wrap, special_tokens=[(t, i) for i, t in enumerate(_SPECIAL)]
        )
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {"bos_token": "<s>", "eos_token": {"content": "</s>"}, "chat_template": TEMPLATE}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return tokenizer
