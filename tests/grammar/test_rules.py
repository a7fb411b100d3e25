"""Rules other than one schema. Python's regular expressions say what they should match."""

import itertools
import re
from concurrent.futures import ThreadPoolExecutor
from random import Random

import pytest

from ollama_native.engine.grammar import Grammars, compiler
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.rules import SPACE, Bare, Json, OneOf, Regex, Repeat, Series, Verbatim, one_of, optional, series
from tests.grammar.schemas import Large, Tree, record
from tests.grammar.spelling import END, Bytes, accepts, allowed, compiled, spells

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
LEXICON = Bytes(special=["<|m|>", "[CALLS]", "<\uff5csep\uff5c>"], added=["<call>"])
MARK, CALLS, SEPARATOR, CALL = (LEXICON.ids[name] for name in list(LEXICON.ids)[1:5])
compile_marked = Grammars(LEXICON).compile


def follows(rule, text):
    """Whether masks let this text through, with `§` for a special token, and then let the reply end."""
    matcher = compile_marked(rule)
    for token in (MARK if character == "§" else ord(character) for character in text):
        if matcher.complete or token not in allowed(matcher):
            return False
        matcher.accept(token)
    return END in allowed(matcher)


LEAVES = [
    *((text, re.escape(text), [text]) for text in ("", "a", "ab", "abc", "b", "\n", "\n</p>", " ", ", ", "}")),
    ("a<|m|>", "a§", ["a§"]),
    (Verbatim("ab"), "ab", ["ab"]),
    (SPACE, SPACE.pattern, ["", "\n", " \n", " " * 12]),
    (series(Regex("^(a|ab)*$"), ""), "(?:a|ab)*", ["", "aab"]),
    (series("=", Json(INTEGER)), r"=(?:0|-?[1-9]\d*)", ["=0", "=-12"]),
    (series("=", Json(record(a={"const": 1}))), r'=\{"a": 1\}', ['={"a": 1}']),
    (series(":", Bare({"maxLength": 2}, "</p>")), r":[^§]{0,2}</p>", [":</p>", ":</</p>"]),
]


def random_rule(random, depth):
    """With its pattern, and some texts that it matches."""
    if not depth or random.random() < 0.2:
        return random.choice(LEAVES)
    rules, patterns, texts = zip(*(random_rule(random, depth - 1) for _ in range(random.randint(2, 3))), strict=True)
    patterns, kind = [f"(?:{pattern})" for pattern in patterns], random.random()
    if kind < 0.45:
        return Series(rules), "".join(patterns), ["".join(map(random.choice, texts)) for _ in range(4)]
    if kind < 0.75:
        return OneOf(rules), "|".join(patterns), [*map(random.choice, texts)]
    least, most = random.choice([(0, 0), (0, 1), (0, 2), (1, 3), (2, 2), (1, 1)])
    pattern = f"(?:{patterns[0]}(?:{patterns[1]}{patterns[0]}){{{max(least - 1, 0)},{max(most - 1, 0)}}})"
    made = [random.choice(texts[1]).join(random.choices(texts[0], k=count)) for count in (least, most)]
    return Repeat(rules[0], least, most, rules[1]), pattern + f"{{{min(least, 1)},{min(most, 1)}}}", made


def test_random_rules_match_what_their_patterns_match():
    random, verdicts = Random(0), []
    for _ in range(150):
        rule, pattern, texts = random_rule(random, 3)
        for text in (text for text in texts if len(text) < 25):
            cut = random.randint(0, len(text))
            for near in (
                text,
                text[:cut],
                text[:cut] + random.choice("ab \n§") + text[cut:],
                text[:cut] + text[cut + 1 :],
            ):
                verdicts.append(bool(re.fullmatch(pattern, near)))
                assert follows(rule, near) == verdicts[-1], (rule, near)
    assert min(verdicts.count(True), verdicts.count(False)) > 300


@pytest.mark.parametrize(
    ("rule", "good", "bad"),
    [
        (series(SPACE, "\n</call>"), "\n\n</call>", "</call>"),
        (series("a", optional("\nb"), SPACE), "a\nb\n", "a\n\nb"),
        (series(one_of("get", "get_all"), "_x"), "get_x", "get_all"),
        (series(Json({"type": "number"}), SPACE, "</p>"), "1.5e3\n</p>", "1.</p>"),
        (series("<", Json(), ">"), '<{\n  "a": [ 1 ]\n}>', "<{} >"),
        (series("<", Json(), ">"), "<{ }>", "< {}>"),
        (Repeat(one_of(Json(record(a=INTEGER)), Json(record(b=STRING))), 1, None, ", "), '{"b": ""}, {"a": 1}', ""),
        (series(Json(), Json(record(a=INTEGER))), '{ }{"a": 1}', '{}{ "a": 1}'),
        (Repeat("ab", 2), "ababab", "ab"),
        (Verbatim('"\\\x7f\x00é/'), '"\\\x7f\x00é/', '"'),
        (OneOf(tuple(Verbatim(f"choice {n}") for n in range(5000))), "choice 49", "choice 5000"),
    ],
    ids=lambda value: f"{value!a:.30}",
)
def test_neighbours_do_not_swallow_each_other(rule, good, bad):
    assert accepts(rule, good)
    assert not accepts(rule, bad)


def test_each_schema_keeps_its_own_definitions():
    def named(value):
        return Json({**record(a={"$ref": "#/$defs/it"}), "$defs": {"it": {"const": value}}})

    values = [1, "x", 2**64, 2**64 + 1]
    rule = series(*map(named, values))
    assert accepts(rule, "".join(f'{{"a": {value!r}}}' for value in values).replace("'", '"'))
    assert not accepts(rule, f'{{"a": 1}}{{"a": "x"}}{{"a": {2**64}}}{{"a": {2**64}}}')


def test_the_most_tools_that_clients_send_compile_together():
    def parameters(n):
        fields = {
            "day": {**STRING, "format": "date"},
            "to": {**STRING, "format": "email"},
            f"mode_{n}": {"enum": ["a"]},
        }
        return [record(**fields), Tree.model_json_schema(), Large.model_json_schema()][n % 3]

    calls = (series(f'{{"name": "tool_{n}", "arguments": ', Json(parameters(n)), "}") for n in range(128))
    matcher = compiled(Repeat(series("<call>", SPACE, one_of(*calls), SPACE, "</call>"), 1, None, SPACE))
    text = '<call>\n{"name": "tool_126", "arguments": {"day": "2024-02-29", "to": "a@b.cd", "mode_126": "a"}}</call>'
    assert spells(matcher, text * 2)
    assert not spells(matcher, text.replace("tool_126", "tool_12"))


def test_a_special_tokens_name_is_that_token_except_in_a_users_text():
    matcher = compile_marked("[CALLS]x<\uff5csep\uff5c><|m|>")
    assert (matcher.forced(), matcher.forces_the_rest) == ([CALLS, ord("x"), SEPARATOR, MARK], True)
    assert bytes(compile_marked(Verbatim("<|m|>")).forced()) == b"<|m|>"
    assert MARK not in allowed(compile_marked(Regex(".*")))
    assert allowed(compile_marked(one_of("<|m|>", "[CALLS]", "x"))) == [ord("x"), MARK, CALLS]


def test_an_added_token_is_forced_whole_though_its_end_could_merge():
    lexicon = Bytes(added=["<call>"], words=[">\n"])
    matcher = Grammars(lexicon).compile(series("x<call>", SPACE, "y"))
    for token in (ord("x"), lexicon.ids["<call>"]):
        assert matcher.next_forced == token
        matcher.accept(token)
    assert matcher.next_forced is None


def test_an_end_token_in_a_rule_ends_the_reply():
    forced = compile_marked("x<end>never")
    assert (forced.forced(), forced.forces_the_rest) == ([ord("x"), END], True)
    assert forced.allowed_prefix([ord("x"), END, ord("n")]) == 2
    matcher = compile_marked(series(Json(INTEGER), one_of("<end>", "<|m|>x")))
    assert (matcher.allowed_prefix([END]), matcher.allowed_prefix([ord("1"), END])) == (0, 2)
    matcher.accept(ord("1"))
    assert {END, MARK, ord("2")} <= set(allowed(matcher))
    assert not matcher.complete
    matcher.accept(END)
    assert (matcher.complete, matcher.allowed_prefix([MARK])) == (True, 0)


def test_written_text_is_taken_wherever_it_is_cut():
    rule = series("<|m|><call>é", Json(STRING), "[CALLS]!")
    parts = [b"<|m|>", *(bytes([byte]) for byte in '<call>é"🦙ab'.encode()), b'<|m|>"', b"[CALLS]", b"!"]
    for cut in range(len(parts) + 1):
        matcher = compile_marked(rule)
        assert matcher.take(b"".join(parts[:cut]))
        assert matcher.complete == (cut == len(parts))
        assert matcher.take(b"".join(parts[cut:]))
        assert matcher.complete


@pytest.mark.parametrize("text", [b"ax", b"abc1d!", b"\xff", b"a<|m|>"])
def test_text_that_is_refused_changes_nothing(text):
    matcher = compile_marked(series("abc", Json(INTEGER), "d"))
    before = (matcher.forced(), matcher.mask())
    assert not matcher.take(text)
    assert (matcher.forced(), matcher.mask()) == before
    assert matcher.take(b"a")
    assert bytes(matcher.forced()) == b"bc"


def test_a_fork_goes_its_own_way():
    matcher = compile_marked(one_of("xyz", "xw"))
    twin = matcher.fork()
    assert twin.take(b"xw")
    assert (twin.complete, matcher.complete, matcher.forced()) == (True, False, [ord("x")])


def test_a_rule_is_compiled_once_until_others_push_it_out(monkeypatch):
    written, write = [], compiler.grammar_source
    monkeypatch.setattr(compiler, "grammar_source", lambda rule, *rest: written.append(rule) or write(rule, *rest))
    grammars, rule = Grammars(Bytes()), Json({"const": 1})
    assert grammars.compile(rule).take(b"1")
    for number in range(compiler.REMEMBERED):
        grammars.check(str(number))
    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(lambda _: grammars.compile(rule).take(b"1"), range(40)))
    assert written.count(rule) == 1
    assert grammars.compile(Json({"const": True})).take(b"true")
    for number in range(compiler.REMEMBERED):
        grammars.compile(str(number))
    grammars.compile(rule)
    assert sum(each is rule for each in written) == 2


def texts(alphabet, longest):
    return ["".join(letters) for size in range(longest + 1) for letters in itertools.product(alphabet, repeat=size)]


@pytest.mark.parametrize("closing", ["]", "]]", "a]a", "<|m|>", "]<|m|>", "<|m|>]"])
@pytest.mark.parametrize(
    ("schema", "pattern"),
    [
        ({}, ".*"),
        ({**STRING, "minLength": 1, "maxLength": 2}, ".{1,2}"),
        ({"enum": ["a", "ab", "b]", 1], "maxLength": 5}, r"a|ab|b\]"),
        ({**STRING, "pattern": "b"}, ".*b.*"),
        ({"anyOf": [{"const": "b"}, {"$ref": "#/$defs/a"}, INTEGER], "$defs": {"a": {"pattern": "^a+$"}}}, "b|a+"),
        ({"allOf": [{"pattern": "^(?!a)"}, {"pattern": "b$|^$"}]}, "(?!a)(.*b)?"),
    ],
)
def test_a_bare_string_follows_its_schema_and_ends_at_the_first_closing(schema, pattern, closing):
    rule, marked = Bare(schema, closing), closing.replace("<|m|>", "§")
    for text in texts("ab]", 3):
        expected = bool(re.fullmatch(pattern, text)) and (text + marked).index(marked) == len(text)
        assert follows(rule, text + marked) == expected, text


def test_a_bare_string_cannot_spell_its_closing_token_and_may_have_a_format():
    assert follows(Bare(STRING, "<|m|>"), 'a "b"\n\\<|m§')
    assert not follows(Bare(STRING, "<|m|>"), "<|m|>§")
    day = Bare({**STRING, "format": "date"}, "\n")
    assert (follows(day, "2024-02-29\n"), follows(day, "2023-02-29\n")) == (True, False)


@pytest.mark.parametrize(
    "pattern",
    [
        r"^\d+$",
        r"a|b1",
        r"(?i)A\w?",
        r"(?:^a|^b)(1$| $)",
        r"[^\s1]{,2}/?",
        r"(?P<n>a+?){2}",
        r"[\w-]\Z",
        "[[a]",
        "a{",
        "",
    ],
)
@pytest.mark.filterwarnings("ignore:Possible nested set")
def test_a_regular_expression_matches_the_whole_text(pattern):
    alone, followed = compiled(Regex(pattern)), compiled(series(Regex(pattern), "a"))
    for text in texts("ab1 /٣[{", 2):
        expected = bool(re.fullmatch(pattern, text, re.ASCII))
        assert (spells(alone, text), spells(followed, text + "a")) == (expected, expected), text


@pytest.mark.parametrize(
    "pattern",
    ["^(?!a)(?!.*bb).+$", "(?=.*a)(?=.*1)", "a(?!b)", "^(?:a(?=1))?(?!b$).{2}$", "^(?!^a*$)|1(?=(?!a).)", "^a(?=b|$)"],
)
def test_a_schemas_pattern_may_look_ahead(pattern):
    matcher = compiled({**STRING, "pattern": pattern})
    for text in texts("ab1", 4):
        assert spells(matcher, f'"{text}"') == bool(re.search(pattern, text)), text


@pytest.mark.parametrize(
    ("rule", "subject", "reason"),
    [
        *(
            (Regex(pattern), "regular expression", reason)
            for pattern, reason in {
                "(?=a)a": "look-around cannot be enforced",
                "(?<!a)b": "look-behind cannot be enforced, at character 1",
                r"(a)\1": "a back-reference cannot be enforced",
                r"\bword": "a word boundary",
                "a^b": "at the start",
                "(?m)a": "group or flag",
                "(a": "unclosed group",
                "a)": "unopened group",
                "[a": "unclosed class",
                "a**": "nothing to repeat",
                "a{3,2}": "in order",
                r"\p{Nope}": "Unicode property not found",
                r"[^\s\S]": "no text can match",
                "(" * 99: "nested",
                "a" * 5000: "the limit is 4096",
                "((a{1000}){1000}){1000}": "demands over",
            }.items()
        ),
        (Bare(INTEGER, "\n"), "JSON schema", "it allows no string"),
        (series("x", Bare({"const": "a\nb"}, "\n")), "JSON schema", "no text can match"),
        (series("x", Json(record(a={"not": STRING}))), "JSON schema", 'at #/properties/a: "not" cannot be enforced'),
        (series("x", Json({"enum": []})), "JSON schema", "Unsatisfiable"),
        (Bare({"type": "string", "minLength": 10**9}, "\n"), "JSON schema", "needs over"),
        *((rule, "text", "Unicode") for rule in (Regex("\ud800"), Json({"const": "\ud800"}), Verbatim("\ud800"))),
        (one_of(), "choices", "nothing to choose"),
    ],
    ids=lambda value: f"{value!a:.30}",
)
def test_a_refusal_has_a_reason_that_does_not_speak_of_a_format(rule, subject, reason):
    with pytest.raises(RefusalError, match=f"^invalid {subject} in format") as refused:
        compiled(rule)
    assert reason in refused.value.reason
    assert str(refused.value).endswith(refused.value.reason)
    assert "format" not in refused.value.reason
