"""Runs a parsed template."""

from collections.abc import Iterable, Mapping, Sequence

from ollama_native import limits
from ollama_native.chat.gotemplate import faults, functions
from ollama_native.chat.gotemplate.faults import Budget, Output, TemplateError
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
from ollama_native.chat.gotemplate.printing import printed
from ollama_native.chat.gotemplate.strings import quote
from ollama_native.chat.gotemplate.values import entries, is_integer, member, type_of


class Evaluator:
    """The state of one rendering. Successive calls of `run` share its output and its limits."""

    def __init__(self, bodies: Mapping[str, Body], budget: Budget) -> None:
        self.output = Output()
        self.line = 1
        self._bodies = bodies
        self._scopes: list[dict[str, object]] = []
        self._spend = budget.spend
        self._deepest = limits.TEMPLATE_DEPTH.value()
        self._depth = 0

    def run(self, body: Body, data: object) -> None:
        outer, self._scopes = self._scopes, [{"$": data}]
        self._body(body, data)
        self._scopes = outer

    def _body(self, body: Body, dot: object) -> Jump | None:
        """Returns the `break` or `continue` that ended it early."""
        for statement in body:
            self.line = statement.line
            if jump := self._statement(statement, dot):
                return jump
        return None

    def _statement(self, statement: Statement, dot: object) -> Jump | None:
        self._spend(1)
        match statement:
            case Text():
                self.output.write(statement.text)
            case Pipeline():
                value = self._pipeline(statement, dot)
                if not statement.variables:
                    self.output.write(printed(value))
            case Block():
                self._scopes.append({})
                jump = self._range(statement, dot) if statement.keyword == "range" else self._branch(statement, dot)
                self._scopes.pop()
                return jump
            case Include():
                self._include(statement, dot)
            case Jump():
                return statement
        return None

    def _branch(self, block: Block, dot: object) -> Jump | None:
        if value := self._pipeline(block.pipeline, dot):
            return self._body(block.body, value if block.keyword == "with" else dot)
        return self._body(block.otherwise, dot)

    def _range(self, block: Block, dot: object) -> Jump | None:
        variables = block.pipeline.variables
        ran = False
        for key, element in _elements(self._pipeline(block.pipeline, dot), len(variables)):
            self._spend(1)
            ran = True
            for name, value in zip(variables, (key, element) if len(variables) == 2 else (element,), strict=False):
                self._scope_of(name)[name] = value
            self._scopes.append({})
            jump = self._body(block.body, element)
            self._scopes.pop()
            if jump and jump.keyword == "break":
                break
        jump = None if ran else self._body(block.otherwise, dot)
        # In Go, a `break` in the else part leaves this range, while a `continue` goes to the one around it.
        return jump if jump and jump.keyword == "continue" else None

    def _include(self, include: Include, dot: object) -> None:
        if include.name not in self._bodies:
            raise TemplateError(f"template {quote(include.name)} not defined")
        if self._depth == self._deepest:
            raise TemplateError(
                f"templates call each other more than {self._deepest} deep; {limits.TEMPLATE_DEPTH.advice}"
            )
        data = self._pipeline(include.pipeline, dot) if include.pipeline else None
        self._depth += 1
        self.run(self._bodies[include.name], data)
        self._depth -= 1

    def _pipeline(self, pipeline: Pipeline, dot: object) -> object:
        piped: tuple[object, ...] = ()
        for command in pipeline.commands:
            head = command[0]
            if isinstance(head, Function):
                value = self._call(head.name, command[1:], piped, dot)
            elif isinstance(head, Constant) and head.value is None:
                raise TemplateError("nil is not a command")
            elif piped or len(command) > 1:
                name = f" .{head.names[-1]}" if isinstance(head, Fields) else ""
                raise TemplateError(f"can't give argument to non-function{name}")
            else:
                value = self._operand(head, dot)
            piped = (value,)
        for name in pipeline.variables:
            (self._scope_of(name) if pipeline.assigns else self._scopes[-1])[name] = value
        return value

    def _operand(self, operand: Operand, dot: object) -> object:
        self._spend(1)
        match operand:
            case Fields():
                value = self._operand(operand.base, dot)
                if value is None:
                    return None
                self._spend(len(operand.names) - 1)
                for name in operand.names:
                    value = member(value, name)
                return value
            case Dot():
                return dot
            case Constant():
                return operand.value
            case Variable():
                return self._scope_of(operand.name)[operand.name]
            case Pipeline():
                return self._pipeline(operand, dot)
            case Function():
                return self._call(operand.name, (), (), dot)

    def _call(self, name: str, operands: Sequence[Operand], piped: tuple[object, ...], dot: object) -> object:
        functions.check_count(name, len(operands) + len(piped))
        if name in functions.SHORT_CIRCUIT:
            for operand in operands:
                value = self._operand(operand, dot)
                if bool(value) == (name == "or"):
                    return value
            return piped[0] if piped else value
        arguments = [self._operand(operand, dot) for operand in operands] + list(piped)
        result = functions.call(name, arguments)
        size = sum(len(argument) for argument in arguments if isinstance(argument, str))
        size += len(result) if isinstance(result, str | list) else 0
        self._spend(1 + size // faults.CHARACTERS_PER_STEP)
        return result

    def _scope_of(self, name: str) -> dict[str, object]:
        for scope in reversed(self._scopes):
            if name in scope:
                return scope
        raise TemplateError(f"undefined variable {quote(name)}")


def _elements(value: object, variables: int) -> Iterable[tuple[object, object]]:
    if isinstance(value, list):
        return enumerate(value)
    if isinstance(value, dict):
        return entries(value)
    if isinstance(value, int) and is_integer(value):
        if variables == 2:
            raise TemplateError(f"can't use {value} to iterate over more than one variable")
        return enumerate(map(type(value), range(value)))
    if value is None:
        return ()
    raise TemplateError(f"range can't iterate over a value of type {type_of(value).name}")
