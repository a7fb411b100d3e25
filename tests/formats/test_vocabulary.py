"""Converted vocabularies, applied by llama.cpp, against the tokenizers that they came from."""

import json

import pytest
import sentencepiece
import transformers
from tokenizers import Tokenizer

from ollama_native import Model
from ollama_native.errors import ModelFileError
from ollama_native.formats.checkpoint import Checkpoint
from ollama_native.formats.vocabulary import convert_vocabulary
from tests.formats import vocabularies
from tests.formats.checkpoints import VOCAB_SIZE, convert, edit_json, tiny_llama
from tests.formats.reference import SIZES
from tests.models import EMBEDDING_MODEL, TEXT_MODEL

AWKWARD = [
    *vocabularies.TEXTS,
    "FIX THE PUMP",
    "Ångström, crème brûlée, São Paulo, İstanbul, STRAßE, e\u0301cole, Việt Nam",
    "東京は日本の首都です。ありがとう、データ！中文分词，測試。",
    "Привет, мир! Ελληνικά γράμματα. مرحبا بالعالم שלום",
    "👩‍👩‍👧 🇫🇷 ❤️ ok",
    "tab\there\r\nnull\x00bell\x07soft\xadhyphen zero\u200bwidth no\xa0break \ufffd",
    "   leading and trailing   \n\n\n",
    "$1,234.56 + 3^2 = x_y @home #tag <b> ## ½ ²",
]


@pytest.fixture
def folder(tmp_path):
    return tiny_llama(tmp_path / "tiny")


def tokenized(path, texts):
    with Model(path) as model:
        return [model.tokenize(text) for text in texts]


@pytest.mark.parametrize("style", ["gpt2", "smollm", "llama3", "qwen2", "qwen35", "o200k", "tekken"])
def test_byte_level_vocabularies(folder, style):
    tokenizer = vocabularies.byte_level(folder, style, wrap="<s> $A" if style == "llama3" else "$A")
    texts = [*AWKWARD, "a<think>b</s>c"]
    assert tokenized(convert(folder), texts) == [tokenizer.encode(text).ids for text in texts]


@pytest.mark.parametrize("make", [vocabularies.sentencepiece_style, vocabularies.gemma_style])
def test_a_sentencepiece_style_vocabulary_merges_in_the_order_of_its_merges(folder, make):
    tokenizer = make(folder)
    assert tokenized(convert(folder), AWKWARD) == [tokenizer.encode(text).ids for text in AWKWARD]


def test_a_sentencepiece_model_without_tokenizer_json(folder):
    (folder / "tokenizer.json").unlink()
    path = folder / "tokenizer.model"
    with path.open("wb") as file:
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(vocabularies.CORPUS),
            model_writer=file,
            model_type="bpe",
            vocab_size=400,
            byte_fallback=True,
            normalization_rule_name="identity",
            remove_extra_whitespaces=False,
            minloglevel=2,
        )
    reference = sentencepiece.SentencePieceProcessor(model_file=str(path))
    assert tokenized(convert(folder), AWKWARD) == reference.encode(AWKWARD, add_bos=True)
    path.write_bytes(path.read_bytes()[:1000])
    with pytest.raises(ModelFileError, match=r"tokenizer\.model is incomplete"):
        convert(folder)


@pytest.mark.parametrize(("lowercase", "strip_accents"), [(True, None), (False, None), (True, False), (False, True)])
def test_wordpiece_follows_the_models_own_case_and_accents(tmp_path, lowercase, strip_accents):
    folder = tmp_path / "tiny"
    transformers.BertModel(transformers.BertConfig(**SIZES)).save_pretrained(folder)
    tokenizer = vocabularies.wordpiece(folder, lowercase=lowercase, strip_accents=strip_accents)
    assert tokenized(convert(folder), vocabularies.TEXTS) == [tokenizer.encode(text).ids for text in vocabularies.TEXTS]


@pytest.mark.parametrize("make", [vocabularies.wordpiece, vocabularies.byte_level])
def test_older_files_convert_as_tokenizer_json_does(tmp_path, make):
    tokenizer = make(tmp_path)
    if make is vocabularies.byte_level:
        edit_json(tmp_path / "tokenizer.json", normalizer={"type": "NFC"})
    added = json.loads(tokenizer.to_str())["added_tokens"]
    decoder = {token["id"]: token for token in added}
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="Qwen2Tokenizer", added_tokens_decoder=decoder)
    edit_json(tmp_path / "config.json")
    expected = convert_vocabulary(Checkpoint.in_folder(tmp_path), VOCAB_SIZE)
    (tmp_path / "tokenizer.json").unlink()
    tokenizer.model.save(str(tmp_path))
    assert convert_vocabulary(Checkpoint.in_folder(tmp_path), VOCAB_SIZE) == expected


@pytest.mark.parametrize("name", [TEXT_MODEL, EMBEDDING_MODEL])
def test_real_models_tokenise_as_their_own_tokenizers_do(name):
    reference = Tokenizer.from_pretrained(name.removeprefix("hf.co/"))
    reference.no_padding()
    reference.no_truncation()
    assert tokenized(name, AWKWARD) == [reference.encode(text).ids for text in AWKWARD]
