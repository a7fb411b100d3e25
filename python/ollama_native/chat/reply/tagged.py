"""The syntax of most models: thinking between tags, and then content with calls in it."""

import re
from dataclasses import dataclass

from ollama_native.chat.reply.syntax import Calls, Expected, Reader
from ollama_native.chat.reply.tagged_reader import TaggedReader
from ollama_native.chat.reply.thinking import BEFORE_TEXT, Start, Thinking
from ollama_native.rules import SPACE, Bound, Exit, Free, Repeat, Rule, Series, Stages, one_of, optional, series

__all__ = ["Tagged", "Thinking"]

_Graph = dict[str, Free | Bound]


@dataclass(frozen=True)
class Tagged:
    thinking: Thinking | None = None
    calls: Calls | None = None
    trims: bool = False
    """Whitespace before the closing tag of the thinking is padding too."""
    calls_end_thinking: bool = False
    """The model may start a call without closing its thinking."""

    def reader(self, expected: Expected) -> Reader:
        calls = self.calls if expected.tools else None
        ends = self.calls_end_thinking
        return TaggedReader(expected, self._start(expected), self.thinking, calls, trims=self.trims, call_ends=ends)

    def stages(self, expected: Expected) -> Stages:
        start = self._start(expected)
        is_bound = expected.format is not None or expected.must_call
        if start in (Start.CLOSED, Start.ANSWER) or (start is Start.UNDECIDED and is_bound and not expected.think):
            graph = self._answer(expected, padded=False)
        else:
            graph = self._thinking(expected, start, self._answer(expected, padded=True))
        guides = any(isinstance(stage, Bound) or None in [way.then for way in stage.exits] for stage in graph.values())
        return graph if guides else {}

    def _start(self, expected: Expected) -> Start:
        return self.thinking.start(expected) if self.thinking else Start.ANSWER

    def _thinking(self, expected: Expected, start: Start, graph: _Graph) -> _Graph:
        """Puts the stages of the thinking before those of the answer."""
        assert self.thinking
        opening, closing, answer = self.thinking.opening, self.thinking.closing, graph["answer"]
        # A model that thinks though it was asked not to has its thinking closed at once.
        budget = expected.think_budget if expected.think else 0
        is_bound = isinstance(answer, Bound)
        if is_bound or budget is not None:
            graph["closing"] = Bound(f"\n{closing}", "answer")
        exits = [Exit(re.escape(closing), "answer")]
        if self.calls and expected.tools and self.calls_end_thinking:
            exits.append(Exit(f"(?={self.calls.trigger(expected.tools)})", "call" if "call" in graph else "answer"))
        limit = None if budget is None else (budget, "closing")
        thinking = Free(tuple(exits), not is_bound, limit, "closing" if is_bound else None)
        graph = {"thinking": graph["closing"] if budget == 0 else thinking, **graph}
        if start is not Start.UNDECIDED:
            return graph
        opened = Bound(series(SPACE, opening), "thinking")
        if isinstance(answer, Bound) and expected.may_skip_thinking:
            return {
                "start": Free((Exit(r"\A", "opening"),), may_end=False, on_end="at once", on_refusal="at once"),
                "opening": opened,
                "at once": self._answer(expected, padded=False)["answer"],
                **graph,
            }
        if isinstance(answer, Bound):
            return {"start": opened, **graph}
        return {"start": Free((Exit(rf"\A\s*{re.escape(opening)}", "thinking"), *answer.exits)), **graph}

    def _answer(self, expected: Expected, *, padded: bool) -> _Graph:
        calls, parallel = self.calls, expected.choice.parallel
        format = expected.format
        if padded and format is not None:
            format = series(_padding(expected), format)
        if not (calls and expected.tools):
            return {"answer": Free(self._bans(expected)) if format is None else Bound(format)}
        call = calls.rule(expected.tools, parallel=parallel)
        if format is not None:
            # No free text may follow these calls, since all content must be in the format.
            several: Rule = Repeat(call, 1, None if parallel else 1, SPACE)
            several = series(SPACE, several) if padded else several
            return {"answer": Bound(several if expected.must_call else one_of(format, several))}
        after = "text" if parallel else None
        place = "" if calls.anywhere else r"\A\s*"
        text = Free((Exit(f"{place}(?={calls.trigger(expected.tools)})", "call"),))
        answer = Bound(series(SPACE, call), after) if expected.must_call else text
        return {"answer": answer, "call": Bound(call, after), "text": text}

    def _bans(self, expected: Expected) -> tuple[Exit, ...]:
        """A model that may not call is kept from its tag, but not from words or brackets that text needs too."""
        if self.calls and expected.choice.mode == "none" and re.match(r"<.+>|\[\w+\]", self.calls.opening):
            return (Exit(re.escape(self.calls.opening), None),)
        return ()


def _padding(expected: Expected) -> Rule:
    """Between the thinking and the format. A series opens with a tag, which shows where the padding ends."""
    if not expected.format_is_text:
        return SPACE
    return optional(BEFORE_TEXT) if isinstance(expected.format, Series) else BEFORE_TEXT
