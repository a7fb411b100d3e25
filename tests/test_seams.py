"""A long text that is tokenised in parts has the tokens of the whole, with vendors' own vocabularies."""

import base64
import json
import random
import re

import numpy as np
import pytest

from benchmarks import corpus
from ollama_native import seams
from ollama_native.formats import ggml_types
from ollama_native.formats.gguf_file import TensorInfo, read_header
from ollama_native.formats.gguf_writer import encode, write
from ollama_native.native import core
from ollama_native.normalizer import Normalizer
from ollama_native.tokenizer import Tokenizer, longest_of
from tests import upstream
from tests.models import ROOT

# Byte-level BPE with llama.cpp's own splitter and with std::regex, SentencePiece, WordPiece, Unigram.
KINDS = ["llama-bpe", "starcoder", "phi-3", "bert-bge", "nomic-bert-moe"]
OTHERS = [
    *("aquila", "baichuan", "command-r", "deepseek-coder", "deepseek-llm", "falcon", "gemma-4", "gpt-2", "gpt-neox"),
    *("llama-spm", "mpt", "qwen2", "qwen35", "refact"),
]
SCRIPTS = [
    *(
        "大小と長さ",
        "我们今天去北京大学",
        "。",
        "，",
        "「東京」",
        "안녕하세요 ",
        "สวัสดีครับ",
        "नमस्ते दुनिया ",
        "مرحبا بالعالم ",
    ),
    *("размер ", "Größe ", "e\u0301te\u0301 ", "🙂", "👩‍👩‍👧", "\n"),
]


def load(name, folder):
    """One layer of zeros, since llama.cpp reads no vocabulary without a model."""
    metadata = read_header(upstream.models() / f"ggml-vocab-{name}.gguf").metadata
    sizes = dict.fromkeys(["context_length", "embedding_length", "feed_forward_length"], 2)
    sizes |= {"block_count": 1, "attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}
    values = {"general.architecture": "llama", **{f"llama.{key}": value for key, value in sizes.items()}}
    encoded = {key: value for key, value in metadata.encoded.items() if key.startswith("tokenizer.")}
    matrices = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = {"token_embd": (2, len(metadata["tokenizer.ggml.tokens"]))} | {f"blk.0.{key}": (2, 2) for key in matrices}
    shapes |= dict.fromkeys(["output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"], (2,))
    tensors = [
        (TensorInfo(f"{key}.weight", shape, ggml_types.BY_NAME["F32"]), [np.zeros(shape, np.float32).tobytes()])
        for key, shape in shapes.items()
    ]
    path = folder / "zeros.gguf"
    path.write_bytes(b"".join(write(encoded | {key: encode(value) for key, value in values.items()}, tensors).chunks))
    normalize = Normalizer(metadata)
    model = core.Model([path], flags=normalize.overrides)
    return Tokenizer(model, normalize, []), core.Tokenizer(model), normalize


def texts(special, size, seed=0):
    dice = random.Random(seed)
    prose = "\n\n".join(corpus.paragraphs())
    code = "".join(path.read_text(encoding="utf-8") for path in sorted((ROOT / "python").rglob("chat/*.py")))
    words = prose.split()
    kinds = {
        "prose": prose,
        "code": code,
        "scripts": "".join(dice.choices(SCRIPTS, k=size)),
        "unpunctuated": "".join(dice.choices(SCRIPTS[:2], k=size)),
        "numbers": json.dumps([dice.randrange(10 ** dice.randint(1, 30)) for _ in range(size)]),
        "base64": base64.b64encode(dice.randbytes(size)).decode(),
        "digits": "".join(dice.choices("0123456789", k=size)),
        "rules": "".join(dice.choice("- =\n") * dice.randint(1, 400) + dice.choice(words) for _ in range(size // 100)),
        "turns": "".join(dice.choice(dice.choice([special, words, ["\n", " ", "  "]])) for _ in range(size)),
    }
    return {kind: text[:size] for kind, text in kinds.items()}


@pytest.mark.parametrize("name", [*KINDS, *(pytest.param(name, marks=pytest.mark.exhaustive) for name in OTHERS)])
def test_the_parts_have_the_tokens_of_the_whole(name, tmp_path, monkeypatch):
    # Short parts, for many seams.
    monkeypatch.setattr(seams, "PART_CHARACTERS", 2500)
    tokenizer, native, normalize = load(name, tmp_path)
    special = [native.piece(token).decode() for token in [*native.control_tokens()[:20], *native.added_tokens()[:20]]]
    for kind, text in texts(special, 15_000).items():
        # Much longer, and the whole would overflow the stack.
        whole = native.encode(normalize(text), add_special=False, parse_special=True)
        assert tokenizer.encode_bare([(text, False)]) == whole, kind


@pytest.mark.parametrize(("name", "lead"), [("deepseek-coder", ""), ("llama-spm", " ")])
def test_a_run_that_would_overflow_the_stack_keeps_its_text(name, lead, tmp_path):
    tokenizer, _, _ = load(name, tmp_path)
    for unit in "a =\n大":
        text = f"So, {unit * 50_000}"
        assert b"".join(map(tokenizer.piece, tokenizer.encode_bare([(text, False)]))).decode() == lead + text


def test_many_symbols_in_a_row_are_normalised_as_usual():
    normalize = Normalizer({"tokenizer.ggml.normalizer.nfc": True})
    assert normalize("e\u0301" + "─" * 200 + "e\u0301") == "é" + "─" * 200 + "é"


@pytest.mark.parametrize("forks", [0, 1, 16])
def test_the_tree_of_special_texts_finds_what_a_plain_choice_does(forks):
    dice = random.Random(0)
    special = sorted({"".join(dice.choices("<|a.", k=dice.randint(2, 5))) for _ in range(60)})
    text = "".join(dice.choices("<|a.", k=5000))
    plain = "|".join(map(re.escape, sorted(special, key=len, reverse=True)))
    assert re.findall(longest_of(special, forks), text) == re.findall(plain, text)
