"""Finds the tags around a model's thinking and around its content."""

from ollama_native.chat.reply.json_form import MARKER
from ollama_native.chat.reply.syntax import Expected
from ollama_native.chat.reply.thinking import Start, Thinking
from ollama_native.jinja.framed import Framed
from ollama_native.jinja.samples import ANSWER, THOUGHT, Samples


class _ThinkingMessage(Thinking):
    """It is closed as any message is, so a prompt that ends so has not passed over it."""

    def start(self, expected: Expected) -> Start:
        start = super().start(expected)
        return Start.UNDECIDED if start is Start.CLOSED else start


def find_frame(samples: Samples) -> Framed:
    """Without calls."""
    closings = [closing.strip() for closing in samples.format.thinking_closings]
    before, _, after = samples.turn(content=ANSWER).partition(ANSWER)
    opening = before.rpartition(closings[0])[2] if closings else before
    # Only upstream knows whether the model writes this too, or whether the template puts it in the history alone.
    if not (after and opening.strip() and _reads_as_answer(samples, before)):
        opening = ""
    thinking = _thinking(samples, opening)
    joint = thinking.closing if thinking and thinking.closing not in closings else ""
    return Framed(
        thinking,
        trims=True,
        calls_end_thinking=any(closing != closings[0] for closing in closings),
        content_opening=opening,
        # A model may close thinking that it never opened, to show that there is none.
        strays=(thinking.closing,) if thinking and before.strip() == thinking.closing else (),
        endings=tuple(dict.fromkeys([*_endings(after), *_cut_after_marker(joint)])) if opening else (),
    )


def _reads_as_answer(samples: Samples, before: str) -> bool:
    tag = samples.format.thinking_opening
    text = before.partition(tag)[2] if tag and tag in samples.format.opening and tag in before else before
    return samples.format.parse(text + ANSWER, partial=True).content.strip() == ANSWER


def _thinking(samples: Samples, content_opening: str) -> Thinking | None:
    format = samples.format
    turn = samples.turn(thinking=THOUGHT, content=ANSWER)
    before, shown, after = turn.partition(THOUGHT)
    if shown and content_opening:
        # Between two messages of a turn, the closing of one and the header of the next go together.
        closing = after.partition(ANSWER)[0].removesuffix(content_opening).strip()
        kind = _ThinkingMessage if samples.prompt.endswith(closing) else Thinking
        return kind(before.strip(), closing) if before.strip() and closing else None
    if not (format.thinking_opening and format.thinking_closings):
        return None
    opening, closing = format.thinking_opening, format.thinking_closings[0].strip()
    # Upstream names tags for a whole family, also for those of its models that do not think.
    if not all(tag in samples.rendering.source or tag in turn for tag in (opening, closing)):
        return None
    if opening in format.opening and (last_line := format.opening.partition(opening)[2].strip()):
        # The prompt goes on into the thinking, unless it has closed it.
        opening = opening if closing in last_line else last_line
    return Thinking(opening, closing)


def _endings(after_content: str) -> list[str]:
    """What closes the content and then the message, without the token that ends the reply."""
    markers = list(MARKER.finditer(after_content))
    if not markers or after_content.count(first := markers[0][0]) == 1:
        return [marker[0] for marker in markers[:1]]
    return [first + rest.strip() for rest in after_content[: markers[-1].start()].split(first)[1:]]


def _cut_after_marker(text: str) -> list[str]:
    marker = MARKER.match(text)
    return [part for part in ([marker[0], text[marker.end() :]] if marker else [text]) if part]
