"""Builds the tree from tokens, and refuses unknown functions, undeclared variables and stray keywords."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from ollama_native import limits
from ollama_native.chat.gotemplate.faults import TemplateError
from ollama_native.chat.gotemplate.functions import NAMES
from ollama_native.chat.gotemplate.lexer import Token, tokenize
from ollama_native.chat.gotemplate.literals import read_character, read_number, read_string
from ollama_native.chat.gotemplate.nodes import (
    Block,
    Body,
    Constant,
    Dot,
    Fields,
    Function,
    Include,
    Jump,
    Operand,
    Pipeline,
    Statement,
    Text,
    Variable,
)
from ollama_native.chat.gotemplate.strings import quote

MAIN = ""
"""The name of the body that lies outside every `define`."""

_KEYWORDS = {"block", "break", "continue", "define", "else", "end", "if", "range", "template", "with"}
_CONSTANTS = {"true": True, "false": False, "nil": None}


def parse(source: str) -> dict[str, Body]:
    """The main body and those of `define` and `block`, by name."""
    parser = _Parser(list(tokenize(source)))
    try:
        return parser.parse()
    except TemplateError as error:
        raise TemplateError(error.cause, error.line or parser.line) from None


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._position = 0
        self._bodies: dict[str, Body] = {}
        self._scopes = [{"$"}]
        """The variables that each open block has declared."""
        self._in_range = False
        self._depth = 0

    @property
    def line(self) -> int:
        return self._tokens[max(self._position - 1, 0)].line

    def parse(self) -> dict[str, Body]:
        body, ending = self._body()
        if ending:
            raise TemplateError(f"unexpected {{{{{ending}}}}}")
        self._define(MAIN, body)
        return self._bodies

    def _body(self) -> tuple[Body, str]:
        """Statements, and the keyword that ended them: `end`, `else`, or none at the end of the template."""
        statements: list[Statement] = []
        while (token := self._next()).kind != "end of template":
            if token.kind == "text":
                statements.append(Text(token.line, token.text))
            elif ending := self._accept("word", "end", "else"):
                return tuple(statements), ending.text
            elif self._depth == 0 and self._accept("word", "define"):
                name = read_string(self._expect("string", "define").text)
                self._expect("}}", "define")
                self._definition(name, "define", token.line)
            else:
                statements.append(self._action(token.line))
        return tuple(statements), ""

    def _action(self, line: int) -> Statement:
        start = self._position
        token = self._accept("word")
        match token.text if token else "":
            case "if" | "with" | "range" as keyword:
                return self._block(keyword, line)
            case "break" | "continue" as keyword:
                self._expect("}}", keyword)
                if not self._in_range:
                    raise TemplateError(f"{{{{{keyword}}}}} outside {{{{range}}}}")
                return Jump(line, keyword)
            case "template":
                name = read_string(self._expect("string", "template").text)
                return Include(line, name, None if self._accept("}}") else self._pipeline("template", "}}"))
            case "block":
                name = read_string(self._expect("string", "block").text)
                pipeline = self._pipeline("block", "}}")
                self._definition(name, "block", line)
                return Include(line, name, pipeline)
        self._position = start
        return self._pipeline("command", "}}")

    def _block(self, keyword: Literal["if", "with", "range"], line: int) -> Block:
        with self._nested([*self._scopes, set()]):
            pipeline = self._pipeline(keyword, "}}")
            in_range, self._in_range = self._in_range, self._in_range or keyword == "range"
            body, ending = self._body()
            self._in_range = in_range
            otherwise: Body = ()
            if ending == "else":
                if keyword != "range" and (chained := self._accept("word", keyword)):
                    # `else if` shares its `end` with the block that it continues.
                    return Block(line, keyword, pipeline, body, (self._block(keyword, chained.line),))
                self._expect("}}", "else")
                otherwise, ending = self._body()
            self._end(ending, keyword, line)
            return Block(line, keyword, pipeline, body, otherwise)

    def _definition(self, name: str, keyword: str, line: int) -> None:
        with self._nested([{"$"}]):
            self._in_range = False
            body, ending = self._body()
            self._end(ending, keyword, line)
        self._define(name, body)

    def _define(self, name: str, body: Body) -> None:
        if _is_blank(self._bodies.get(name, ())):
            self._bodies[name] = body
        elif not _is_blank(body):
            raise TemplateError(f"multiple definition of template {quote(name)}")

    def _end(self, ending: str, keyword: str, line: int) -> None:
        if not ending:
            raise TemplateError(f"unexpected EOF: {{{{{keyword}}}}} has no {{{{end}}}}", line)
        if ending != "end":
            raise TemplateError(f"expected {{{{end}}}}; found {{{{{ending}}}}}")
        self._expect("}}", "end")

    def _pipeline(self, context: str, closer: str) -> Pipeline:
        line = self.line
        variables, assigns = self._declaration(context)
        commands: list[tuple[Operand, ...]] = []
        while not self._accept(closer):
            command = self._command(context, closer)
            if commands and isinstance(command[0], Constant | Dot):
                raise TemplateError(f"non executable command in pipeline stage {len(commands) + 1}")
            commands.append(command)
        if not commands:
            raise TemplateError(f"missing value for {context}")
        return Pipeline(line, tuple(commands), variables, assigns)

    def _declaration(self, context: str) -> tuple[tuple[str, ...], bool]:
        start = self._position
        names: list[str] = []
        while variable := self._accept("variable"):
            names.append(variable.text)
            if operator := self._accept(":=") or self._accept("="):
                self._scopes[-1].update(names)
                return tuple(names), operator.kind == "="
            if not self._accept(","):
                break
            if context != "range" or len(names) == 2:
                raise TemplateError(f"too many declarations in {context}")
        self._position = start
        return (), False

    def _command(self, context: str, closer: str) -> tuple[Operand, ...]:
        self._accept("space")
        operands = [self._operand(context)]
        while True:
            spaced = self._accept("space")
            if self._accept("|") or self._peek().kind == closer:
                return tuple(operands)
            if not spaced:
                raise _unexpected(self._next(), context)
            operands.append(self._operand(context))

    def _operand(self, context: str) -> Operand:
        starts_with_field = self._peek().kind == "field"
        base = Dot() if starts_with_field else self._term(context)
        names = []
        while self._peek().kind == "field":
            names.append(self._next().text[1:])
        if names and not starts_with_field and isinstance(base, Constant | Dot):
            raise TemplateError(f"unexpected .{names[0]} after a constant or a dot")
        return Fields(base, tuple(names)) if names else base

    def _term(self, context: str) -> Operand:
        token = self._next()
        match token.kind:
            case "string":
                return Constant(read_string(token.text))
            case "character":
                return Constant(read_character(token.text))
            case "number":
                return Constant(read_number(token.text))
            case "variable":
                if not any(token.text in scope for scope in self._scopes):
                    raise TemplateError(f"undefined variable {quote(token.text)}")
                return Variable(token.text)
            case "(":
                with self._nested(self._scopes):
                    return self._pipeline("parenthesized pipeline", ")")
            case "word" if token.text == ".":
                return Dot()
            case "word" if token.text in _CONSTANTS:
                return Constant(_CONSTANTS[token.text])
            case "word" if token.text not in _KEYWORDS:
                if token.text not in NAMES:
                    raise TemplateError(f"function {quote(token.text)} not defined")
                return Function(token.text)
        raise _unexpected(token, context)

    @contextmanager
    def _nested(self, scopes: list[set[str]]) -> Iterator[None]:
        if self._depth >= (most := limits.TEMPLATE_DEPTH.value()):
            raise TemplateError(
                f"blocks or parentheses are nested more than {most} deep; {limits.TEMPLATE_DEPTH.advice}"
            )
        outer = self._scopes, self._in_range, self._depth
        self._scopes = scopes
        self._depth += 1
        yield
        self._scopes, self._in_range, self._depth = outer

    def _peek(self) -> Token:
        return self._tokens[self._position]

    def _next(self) -> Token:
        self._position += 1
        return self._tokens[self._position - 1]

    def _accept(self, kind: str, *texts: str) -> Token | None:
        """Takes the next token, and any space before it, if it is of that kind and has one of those texts."""
        position = self._position + (kind != "space" and self._peek().kind == "space")
        token = self._tokens[position]
        if token.kind != kind or (texts and token.text not in texts):
            return None
        self._position = position + 1
        return token

    def _expect(self, kind: str, context: str) -> Token:
        if token := self._accept(kind):
            return token
        self._accept("space")
        raise _unexpected(self._next(), context)


def _unexpected(token: Token, context: str) -> TemplateError:
    return TemplateError(f"unexpected {quote(token.text)} in {context}", token.line)


def _is_blank(body: Body) -> bool:
    return all(isinstance(statement, Text) and statement.text.isspace() for statement in body)
