"""The text of llguidance's grammar for a rule.

The marks between values are matched by character, so they may touch and overlap freely. A `Json` or `Bare` value is
matched by longer lexemes. It wins over an alternative that starts as it does, and a number takes all that it can.
"""

from ollama_native.engine.grammar.endless import refuse_endless
from ollama_native.engine.grammar.faults import RefusalError
from ollama_native.engine.grammar.gbnf import gbnf_rule
from ollama_native.engine.grammar.lark import ANY_TEXT, Lark, by_character, fault, joined, literal, repeated, separated
from ollama_native.engine.grammar.patterns import is_blank, whole_match
from ollama_native.engine.grammar.regex import PatternError
from ollama_native.engine.grammar.schema import prepare
from ollama_native.engine.grammar.strings import check_length
from ollama_native.engine.grammar.texts import text_lexeme
from ollama_native.engine.grammar.values import any_object, json_rule
from ollama_native.engine.grammar.vocabulary import Vocabulary
from ollama_native.rules import Bare, Gbnf, Json, OneOf, Regex, Repeat, Rule, Series, Verbatim


def grammar_source(rule: Rule, vocabulary: Vocabulary, finite: bool) -> str:
    """`finite` is as for `json_rule`. Raises `RefusalError`."""
    lark = Lark()
    try:
        return lark.source(_Writer(lark, vocabulary, finite).write(rule, last=True))
    except RecursionError:
        raise RefusalError("it is nested too deeply, or refers to itself with nothing in between") from None
    except PatternError as error:
        raise RefusalError(str(error)) from None
    except UnicodeEncodeError as error:
        raise RefusalError(f"it is not valid Unicode: it holds {error.object[error.start]!a}", subject="text") from None


class _Writer:
    def __init__(self, lark: Lark, vocabulary: Vocabulary, finite: bool) -> None:
        self._lark = lark
        self._finite = finite
        self._vocabulary = vocabulary
        self._special = vocabulary.special
        self._written: dict[tuple[int, bool], str] = {}

    def write(self, rule: Rule, *, last: bool) -> str:
        """Nothing follows what is `last`, so it can be one lexeme however it ends."""
        if (key := (id(rule), last)) not in self._written:
            self._written[key] = self._lark.rule(self._body(rule, last))
        return self._written[key]

    def _text(self, text: str) -> str:
        parts = self._special.split(text.encode())
        return joined(
            f"<[{self._special.tokens[part]}]>" if index % 2 else by_character(part.decode())
            for index, part in enumerate(parts)
        )

    def _body(self, rule: Rule, last: bool) -> str:
        match rule:
            case str():
                return self._text(rule)
            case Verbatim(text):
                return by_character(text)
            case Series(parts):
                return joined(self.write(part, last=last and at == len(parts)) for at, part in enumerate(parts, 1))
            case OneOf(options):
                return self._one_of(options, last)
            case Repeat(item, least, most, separator):
                name = self.write(item, last=last and most == 1)
                if separator:
                    return separated(name, self.write(separator, last=False), least, most)
                return repeated(name, least, most)
            case Regex(pattern):
                return self._regex(pattern, last)
            case Json(schema):
                return any_object(self._lark) if schema is None else json_rule(schema, self._lark, finite=self._finite)
            case Bare():
                return self._bare(rule)
            case Gbnf(source):
                return gbnf_rule(source, self._lark, self._vocabulary, self._text)

    def _one_of(self, options: tuple[Rule, ...], last: bool) -> str:
        if not options:
            raise RefusalError("there is nothing to choose from", subject="choices")
        texts = [literal(option.text) for option in options if isinstance(option, Verbatim)]
        if last and len(texts) == len(options):
            return self._lark.lexeme(" | ".join(texts))
        return " | ".join(self.write(option, last=last) for option in options)

    def _regex(self, pattern: str, last: bool) -> str:
        check_length(pattern, subject="regular expression")
        try:
            alone = Lark()
            if reason := fault(alone.source(whole_match(pattern, alone.lexeme))):
                raise PatternError(reason)
        except PatternError as error:
            raise RefusalError(str(error), subject="regular expression") from None
        # Even at the end, spaces may be the start of something else.
        return whole_match(pattern, self._lark.lexeme if last and not is_blank(pattern) else self._lark.rule)

    def _bare(self, rule: Bare) -> str:
        closing = rule.closing
        # With "]]" to close it, a text that ends in "]" would be closed too early.
        overlaps = [closing[:size] for size in range(1, len(closing)) if closing.startswith(closing[size:])]
        forbidden = [f"{literal(closing)} {ANY_TEXT}", *map(literal, overlaps)]
        within = f"{ANY_TEXT} & ~({ANY_TEXT} ({' | '.join(forbidden)}))" if closing else ANY_TEXT
        prepared = prepare(rule.schema)
        refuse_endless(prepared)
        text = text_lexeme(prepared.root, prepared.definitions, within, self._lark)
        head = self._special.split(closing.encode())[0].decode()
        lexeme = self._lark.lexeme(joined([text, literal(head)]))
        if closing and head == closing:
            return self._lark.rule(lexeme, "[lazy]")
        return joined([lexeme, self._text(closing[len(head) :])])
