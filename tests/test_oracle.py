"""The real models against transformers, from download and conversion to the answer."""

import numpy as np
import pytest
import torch
import transformers
from transformers.convert_slow_tokenizer import bytes_to_unicode

from ollama_native import Model
from tests.models import EMBEDDING_MODEL, RERANK_MODEL, TEXT_MODEL, TEXT_MODEL_AT_F16

PROMPTS = [
    "The capital of France is",
    "Once upon a time, in a village by the sea,",
    "def fibonacci(n):\n",
    "The three laws of motion state that",
    "To make a good omelette, first",
    "Dear Sir or Madam,\n\nI am writing to",
    "SELECT name, count(*) FROM",
    "In 1969, the first humans",
    "Photosynthesis is the process by which",
    "La cuisine française est célèbre pour",
    "Der schnelle braune Fuchs",
    "12 + 30 = 42\n7 + 8 =",
    '{"name": "pump", "parts": [',
    "The difference between a virus and a bacterium is",
    "# Installation\n\nTo install the package,",
    "Roses are red, violets are blue,",
    "Q: Why is the sky blue?\nA:",
    "东京是日本的",
    "The stock market fell sharply after",
    "It was a dark night. " * 20 + "Suddenly,",
]
TEXTS = [
    "How do I fix the pump?",
    "FIX THE PUMP",
    "Crème brûlée, señor: naïve Ångström façade",
    "机器学习正在改变世界。",
    "東京タワーはとても高いです、がぎぐげご。",
    "서울은 대한민국의 수도입니다",
    "नमस्ते दुनिया, यह एक परीक्षा है",
    "Привет, мир! Ёлка йод",
    "emoji 🦙 and\ttabs\x0band\x00controls",
    "a checksum " + "0123456789abcdef" * 8 + " in a sentence",
    "",
    "The valley floods each spring, and the old mill must be rebuilt. " * 25,
    "Les élèves étudient à l'école près de la forêt. 学生在学校学习。" * 60,
]
NEAR_TIE = 0.05
"""In nats: some ten times what rounding weights, activations and the cache to F16 moves a logit."""


def repository(name):
    return name.removeprefix("hf.co/")


def test_greedy_tokens_match_at_f16(record_property):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository(TEXT_MODEL))
    reference = transformers.AutoModelForCausalLM.from_pretrained(repository(TEXT_MODEL), dtype=torch.float32)
    # Both sides ban the tokens that end a reply, so that all replies have 32 tokens.
    ends = [0, 2, 4]
    with Model(TEXT_MODEL_AT_F16, temperature=0, logit_bias=dict.fromkeys(ends, -1000)) as model:
        assert [model.tokenize(prompt) for prompt in PROMPTS] == tokenizer(PROMPTS).input_ids
        replies = model.generate(PROMPTS, raw=True, num_predict=32, top_logprobs=0)
    spelled = bytes_to_unicode()
    gaps = []
    for prompt, reply in zip(PROMPTS, replies, strict=True):
        ours = tokenizer.convert_tokens_to_ids(
            ["".join(spelled[byte] for byte in each.bytes) for each in reply.logprobs]
        )
        assert len(ours) == 32
        # Feeding our tokens back checks all 32 choices, even those after a near-tie.
        with torch.no_grad():
            logits = reference(torch.tensor([tokenizer.encode(prompt) + ours])).logits[0, -33:-1]
        logits[:, ends] = -torch.inf
        gaps += (logits.max(dim=1).values - logits[range(32), ours]).tolist()
    record_property("differing_tokens", sum(gap > 0 for gap in gaps))
    record_property("widest_gap", max(gaps))
    assert max(gaps) < NEAR_TIE


def test_the_chat_template_gives_the_same_prompt(text_gguf):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository(TEXT_MODEL))
    messages = [{"role": role, "content": f"\n {role} é "} for role in ("user", "assistant", "user")]
    expected = tokenizer.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
    with Model(text_gguf, num_predict=1) as model:
        raw, chat = model.generate(expected, raw=True), model.chat(messages)
    assert chat.prompt_tokens == chat.cached_tokens + 1 == raw.prompt_tokens


@pytest.mark.usefixtures("embedding_gguf")
def test_embeddings_match(record_property):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository(EMBEDDING_MODEL))
    reference = transformers.AutoModel.from_pretrained(repository(EMBEDDING_MODEL))
    with Model(EMBEDDING_MODEL) as model:
        assert [model.tokenize(text) for text in TEXTS] == tokenizer(TEXTS).input_ids
        vectors = model.embed(TEXTS)
    cosines = []
    for text, vector in zip(TEXTS, vectors, strict=True):
        with torch.no_grad():
            rows = reference(**tokenizer(text, truncation=True, max_length=512, return_tensors="pt")).last_hidden_state
        expected = rows[0].mean(dim=0).numpy()
        cosines.append(float(vector @ expected / np.linalg.norm(expected)))
    record_property("lowest_cosine", min(cosines))
    assert min(cosines) >= 0.999


def test_reranking_scores_match(record_property):
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository(RERANK_MODEL))
    reference = transformers.AutoModelForSequenceClassification.from_pretrained(repository(RERANK_MODEL))
    answers = ["Replace the pump's worn seal.", "Air scatters blue light more than red.", "before [SEP] after"]
    cases = {
        "How do I fix the pump?": [*TEXTS, *answers],
        "Why is the sky [SEP] blue?": answers,
        "": answers,
        # Only the query is cut, then both.
        "When does the valley flood? " * 90: [answers[0], TEXTS[-2], TEXTS[-1]],
    }
    differences = []
    with Model(RERANK_MODEL) as model:
        for query, documents in cases.items():
            for document, score in zip(documents, model.rerank(query, documents), strict=True):
                with torch.no_grad():
                    expected = reference(**tokenizer([query], [document], truncation=True, return_tensors="pt")).logits
                differences.append(abs(score - expected.item()))
    record_property("largest_difference", max(differences))
    # Scores span about -11 to 11, and the wrong token type moves them by whole units.
    assert max(differences) < 0.03
