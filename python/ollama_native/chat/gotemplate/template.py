"""The face of the engine: parse once, render many times."""

from collections.abc import Iterable

from ollama_native import limits
from ollama_native.chat.gotemplate.evaluator import Evaluator
from ollama_native.chat.gotemplate.faults import Budget, TemplateError
from ollama_native.chat.gotemplate.nodes import Body, Fields, walk
from ollama_native.chat.gotemplate.parser import MAIN, parse
from ollama_native.chat.gotemplate.strings import to_unicode
from ollama_native.errors import InvalidRequestError

_TOO_DEEP = "the template or its data is nested too deeply"


class Template:
    """A parsed Go template. It never changes, so threads may share it.

    Parsing and rendering raise `InvalidRequestError("template error: line N: cause")`.
    """

    def __init__(self, source: str) -> None:
        limits.TEMPLATE_SIZE.check(len(source), "the template")
        try:
            self._bodies = parse(to_unicode(source))
            nodes = (node for body in self._bodies.values() for node in walk(body))
            self._fields = {name.lower() for node in nodes if isinstance(node, Fields) for name in node.names}
        except TemplateError as error:
            raise _refusal(error.cause, error.line or 1) from None
        except RecursionError:
            raise _refusal(_TOO_DEEP, 1) from None

    @property
    def body(self) -> Body:
        """The tree of everything outside `define`."""
        return self._bodies[MAIN]

    def mentions(self, field: str) -> bool:
        """Whether the template names that field anywhere. Like Ollama, this ignores case."""
        return field.lower() in self._fields

    def render(self, data: object) -> str:
        """The text for `data`, which is JSON-like or made of the classes in `values`."""
        return self.render_parts([(self.body, data)])

    def render_parts(self, parts: Iterable[tuple[Body, object]]) -> str:
        """Renders each tree with its data in turn, with this template's definitions and one set of limits."""
        budget = Budget()
        evaluator = Evaluator(self._bodies, budget)
        try:
            with budget.in_force():
                for body, data in parts:
                    evaluator.run(body, data)
        except TemplateError as error:
            raise _refusal(error.cause, evaluator.line) from None
        except RecursionError:
            raise _refusal(_TOO_DEEP, evaluator.line) from None
        return to_unicode(evaluator.output.text())


def _refusal(cause: str, line: int) -> InvalidRequestError:
    return InvalidRequestError(f"template error: line {line}: {cause}")
