"""Rerankers as people download them: tiny seeded checkpoints of transformers, written by llama.cpp's own converter."""

import gguf
import pytest
import torch
import transformers
from tokenizers import processors

from ollama_native import InvalidRequestError, Model, ModelFileError
from tests.formats import vocabularies
from tests.formats.reference import DECODER, SIZES, saved
from tests.test_upstream_models import convert_by_upstream

QUERY, DOCUMENTS = "fix the pump", ["the sea gives the rain", "water rises", "a + b"]


def save_roberta(folder, labels=1):
    settings = SIZES | {"num_labels": labels, "type_vocab_size": 1, "pad_token_id": 0}
    model = saved(folder, transformers.RobertaForSequenceClassification, settings)
    tokenizer = vocabularies.byte_level(folder)
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    named = {"bos_token": "<s>", "eos_token": "</s>", "sep_token": "</s>"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(folder)
    return model, tokenizer


def save_qwen3(folder):
    model = saved(folder, transformers.Qwen3ForCausalLM, DECODER | {"head_dim": 32, "max_position_embeddings": 512})
    tokenizer = vocabularies.byte_level(folder)
    tokenizer.add_special_tokens(["<|im_start|>", "<|im_end|>"])
    tokenizer.add_tokens(["yes", "no"])
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, eos_token="</s>").save_pretrained(folder)
    (folder / "README.md").write_text("# Qwen3-Reranker")
    return model, tokenizer


def save_bert(folder):
    model = saved(folder, transformers.BertForSequenceClassification, SIZES | {"num_labels": 1})
    tokenizer = vocabularies.wordpiece(folder)
    named = {"cls_token": "[CLS]", "sep_token": "[SEP]", "unk_token": "[UNK]"}
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, **named).save_pretrained(folder)
    return model, tokenizer


@pytest.fixture(scope="module")
def converted(tmp_path_factory):
    root = tmp_path_factory.mktemp("rerankers")
    references = {
        "roberta": save_roberta(root / "roberta"),
        "three-labels": save_roberta(root / "three-labels", 3),
        "qwen3": save_qwen3(root / "qwen3"),
        "bert": save_bert(root / "bert"),
    }
    convert_by_upstream(root / name for name in references)
    return {name: (root / name / "F16.gguf", reference) for name, reference in references.items()}


def logits(reference, tokens):
    with torch.no_grad():
        return reference(torch.tensor([tokens])).logits[0]


def test_roberta_gets_a_doubled_separator_and_one_token_type(converted):
    path, (reference, tokenizer) = converted["roberta"]
    expected = [logits(reference, tokenizer.encode(QUERY, document).ids).item() for document in DOCUMENTS]
    with Model(path) as model:
        assert model.rerank(QUERY, DOCUMENTS) == pytest.approx(expected, abs=0.005)


def test_bert_gets_token_types_but_not_the_pooler_that_the_converter_drops(converted):
    path, (reference, tokenizer) = converted["bert"]
    expected = []
    for pair in tokenizer.encode_batch([(QUERY, document) for document in DOCUMENTS]):
        with torch.no_grad():
            rows = reference.bert(torch.tensor([pair.ids]), token_type_ids=torch.tensor([pair.type_ids]))
            expected.append(reference.classifier(rows.last_hidden_state[0, 0]).item())
    with Model(path) as model:
        assert model.rerank(QUERY, DOCUMENTS) == pytest.approx(expected, abs=0.005)


def test_qwen3_scores_yes_against_no_after_its_template(converted):
    path, (reference, tokenizer) = converted["qwen3"]
    template = gguf.GGUFReader(path).fields["tokenizer.chat_template.rerank"].contents()
    expected = []
    for document in DOCUMENTS:
        last = logits(reference, tokenizer.encode(template.format(query=QUERY, document=document)).ids)[-1]
        expected.append((last[tokenizer.token_to_id("yes")] - last[tokenizer.token_to_id("no")]).item())
    with Model(path) as model:
        assert model.rerank(QUERY, DOCUMENTS) == pytest.approx(expected, abs=0.02)
        # Both are cut to the same tokens.
        first, second = model.rerank(QUERY, [" pump" * 600, " pump" * 600 + " sea"])
        assert first == pytest.approx(second, abs=0.005)
    with Model(path, num_ctx=32) as model, pytest.raises(InvalidRequestError, match="raise num_ctx"):
        model.rerank(QUERY, DOCUMENTS)


def test_a_classifier_is_refused(converted):
    with pytest.raises(ModelFileError, match="a classifier with 3 labels"):
        Model(converted["three-labels"][0])
