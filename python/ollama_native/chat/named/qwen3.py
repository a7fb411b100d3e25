"""Qwen3, whose calls are JSON."""

from collections.abc import Sequence

from ollama_native.chat.layout import Tools
from ollama_native.chat.named import chatml
from ollama_native.chat.named.history import has_answer, split_prefill, thinking_and_content
from ollama_native.chat.named.signatures import signatures
from ollama_native.chat.reply.json_calls import HERMES
from ollama_native.chat.reply.json_form import as_json
from ollama_native.chat.reply.tagged import Tagged, Thinking
from ollama_native.request import Message, Think

PARSER = Tagged(calls=HERMES)
THINKING_PARSER = Tagged(Thinking(), HERMES, trims=True, calls_end_thinking=True)

_HOW_TO_CALL = """\
For each function call, return a json object with function name and arguments within <tool_call></tool_call> XML tags:
<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call>"""


def render(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    return prompt(messages, tools, "" if think else chatml.thought(""), thinks=bool(think))


def render_thinking(messages: Sequence[Message], tools: Tools, think: Think) -> str:
    thinks = think is not False
    return prompt(messages, tools, chatml.THINK if thinks else chatml.thought(""), thinks=thinks)


def prompt(messages: Sequence[Message], tools: Tools, opening: str, *, thinks: bool, replays: bool = True) -> str:
    """`opening` starts a reply of which nothing is given. Unless it `replays`, the prompt shows no thinking."""

    def reply(message: Message, is_recent: bool, *, is_last: bool = False) -> str:
        thinking, content = thinking_and_content(message) if replays else ("", message.content)
        calls = [
            f'<tool_call>\n{{"name": {as_json(call.name)}, "arguments": {as_json(call.arguments)}}}\n</tool_call>'
            for call in message.tool_calls
        ]
        shows = replays and is_recent and (is_last or thinking.strip("\n"))
        text = "\n".join([content.lstrip("\n") if shows else content, *calls] if content else calls)
        return chatml.thought(thinking.strip("\n")) + text if shows else text

    finished, prefill = split_prefill(messages)
    if has_answer(prefill):
        opening = reply(prefill, True, is_last=True)
    elif prefill.thinking and thinks:
        opening = chatml.THINK + prefill.thinking.strip("\n")
    system, rest = chatml.split_system(finished)
    return _system(system, tools) + chatml.history(rest, reply) + chatml.ASSISTANT + opening


def _system(system: str | None, tools: Tools) -> str:
    parts = [*([] if system is None else [system]), *([signatures(tools), _HOW_TO_CALL] if tools else [])]
    return chatml.turn("system", "\n\n".join(parts)) if parts else ""
