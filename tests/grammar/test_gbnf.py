"""llama.cpp's grammars keep their language."""

import re

import pytest

from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.rules import Gbnf, series
from tests.grammar.spelling import END, allowed, compiled, spells
from tests.grammar.test_rules import CALL, CALLS, MARK, compile_marked, follows, texts


def until(marker, *, including):
    """As llama.cpp writes "any text up to", for a marker whose first character is in it once."""
    lines = []
    for index, character in enumerate(marker):
        ways = [f"[{marker[0]}] until-1", f"[^{marker[0]}{character}] until-0", *([] if including else [""])]
        if 0 < index < len(marker) - 1:
            ways.append(f"[{character}] until-{index + 1}")
        elif index and including:
            ways.append(f"[{character}]")
        lines.append(f"until-{index} ::= {' | '.join(ways)}")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("source", "pattern"),
    [
        ('root ::= space "\\n" "a"\nspace ::= | " " | "\\n"{1,2} [ ]{0,2}', "(| |\n{1,2} {0,2})\na"),
        ('root ::= ("a" | "ab") ("ba" | ) # or nothing\n', "(a|ab)(ba)?"),
        ('root ::= [a-b]+ "b" . ""', "(?s)[ab]+b."),
        ("root ::= (\n [^\\x61\\n]{2,} | [\\u0061-]?\n)", "[^a\n]{2,}|a?"),
        ('root ::= "a" root "b" | " "*', " *|a *b|aabb"),
        ('root ::= x "b"\nx ::= "a" y | "b"\ny ::= " " x | x y |', "(?:b|a|a b|a a|ab|aa|aaa|aab|aba|abb)b"),
        (f'root ::= until-0 "ab"\n{until("ab", including=False)}', "(?s)(?!.*ab.).*ab"),
        (f'root ::= until-0 " "\n{until("ab", including=True)}', "(?s)(?!.*ab..).*ab "),
    ],
)
def test_the_language_is_that_of_the_grammar(source, pattern):
    matcher = compiled(Gbnf(source))
    for text in texts("ab \n", 4):
        assert spells(matcher, text) == bool(re.fullmatch(pattern, text)), text


def test_text_up_to_a_marker_may_be_long():
    matcher = compiled(Gbnf(f'root ::= until-0 "</p>"\n{until("</p>", including=False)}'))
    assert matcher.take(b"<a> b </" * 2500 + b"</p>")
    assert matcher.complete


def test_a_chain_of_rules_may_be_long():
    chain = "".join(f'r{n} ::= "a"? r{n + 1}\n' for n in range(300))
    assert spells(compiled(Gbnf(f'root ::= r0\n{chain}r300 ::= "b"')), "aab")


def test_grammars_in_one_rule_keep_their_own_names():
    rule = series(Gbnf('root ::= x\nx ::= "a"'), Gbnf('root ::= x\nx ::= "<|m|>"'))
    assert (follows(rule, "a§"), follows(rule, "aa")) == (True, False)


def test_a_marker_that_is_spelled_by_letter_may_be_its_token():
    rule = Gbnf(f'root ::= until-0 "x"\n{until("<|m|>", including=True)}')
    assert [follows(rule, text) for text in ("a§x", "<|§x", "a<|m|>x", "a§§x")] == [True, True, True, False]
    assert CALLS not in allowed(compile_marked(rule))


def test_tokens_are_named_alone_and_in_sets_that_overlap():
    matcher = compile_marked(Gbnf(f'root ::= <[{CALL}]> (<|m|> | <[{MARK}-{CALLS}]> "x")'))
    assert matcher.forced() == [CALL]
    matcher.accept(CALL)
    assert allowed(matcher) == [MARK, CALLS]
    for tokens in ([MARK], [MARK, ord("x")], [CALLS, ord("x")]):
        assert matcher.allowed_prefix([*tokens, END]) == len(tokens) + 1


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ('start ::= "a"', "no rule root"),
        ("root ::= other", "no rule other"),
        ('root ::= "a" root', "never ends"),
        ('root ::= ("a"', "not closed"),
        ('root ::= * "a"', "out of place"),
        ('root ::= "a', "cannot read"),
        (r'root ::= "\U00110000"', "no character"),
        pytest.param(f'root ::= "a"{{{"9" * 5000}}}', "cannot read", id="long count"),
        pytest.param(f"root ::= <[{'9' * 5000}]>", "no token", id="long token"),
        ("root ::= <[9999]>", "no token"),
        ("root ::= !<[1]>", "all tokens but some"),
    ],
)
def test_a_wrong_grammar_is_refused(source, reason):
    with pytest.raises(RefusalError, match=f"^invalid grammar.*{reason}"):
        compiled(Gbnf(source))
