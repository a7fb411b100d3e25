from hypothesis import given
from hypothesis import strategies as st
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from ollama_native.chat.pairs import SeparatedPairs, TemplatedPairs
from tests.chat.fakes import CharacterTokenizer


class WrappingTokenizer(CharacterTokenizer):
    prefix, suffix = [ord("^")], [ord("$")]
    encode_bare = CharacterTokenizer.encode


@given(st.integers(0, 30), st.integers(0, 30), st.integers(5, 40))
def test_a_pair_is_laid_out_and_cut_as_by_the_tokenizers_package(query_length, document_length, max_tokens):
    reference = Tokenizer(models.WordLevel({character: ord(character) for character in "qd^$"}, "q"))
    reference.pre_tokenizer = pre_tokenizers.Whitespace()
    reference.post_processor = processors.BertProcessing(("$", ord("$")), ("^", ord("^")))
    reference.enable_truncation(max_tokens)
    expected = reference.encode("q " * query_length, "d " * document_length)
    layout = SeparatedPairs(WrappingTokenizer(), typed=True)
    (pair,) = layout.lay_out("q" * query_length, ["d" * document_length], max_tokens)
    assert (pair.tokens, pair.second_text) == (expected.ids, expected.type_ids.index(1))
    assert len(pair.tokens) + pair.truncated_tokens == query_length + document_length + 3


def test_a_template_keeps_its_end_when_the_texts_are_cut():
    tokenizer = WrappingTokenizer()
    pairs = TemplatedPairs(tokenizer, "Q{query}D{document}?").lay_out("ab", ["c", "cdefgh"], 8)
    assert [(tokenizer.decode(pair.tokens), pair.truncated_tokens) for pair in pairs] == [
        ("QabDc?", 0),
        ("QabDcde?", 3),
    ]


def test_texts_cannot_fill_a_slot_or_spell_a_control_token():
    tokenizer = WrappingTokenizer()
    list(TemplatedPairs(tokenizer, "<{query}|{document}>").lay_out("{document}", ["d"], 99))
    assert tokenizer.encoded == [[("<", False), ("{document}", True), ("|", False), ("d", True), (">", False)]]
