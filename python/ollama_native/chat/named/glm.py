"""What GLM-4.6 and GLM-4.7 share. They differ in whether each element starts a line."""

from collections.abc import Callable, Sequence

from ollama_native.chat.layout import Tools
from ollama_native.chat.named.history import turns
from ollama_native.chat.named.signatures import signatures
from ollama_native.chat.reply.keyed_calls import KeyedCalls
from ollama_native.errors import InvalidRequestError
from ollama_native.request import Message, ToolCall

_HOW_TO_CALL = "For each function call, output the function name and arguments within the following XML format:"
_EXAMPLE = ToolCall("{function-name}", {"{arg-key-1}": "{arg-value-1}", "{arg-key-2}": "{arg-value-2}"})


def head(tools: Tools, calls: KeyedCalls, gap: str) -> str:
    example = f"{calls.write(_EXAMPLE).removesuffix(calls.closing)}...{gap}{calls.closing}"
    return "[gMASK]<sop>" + (f"<|system|>\n{signatures(tools)}\n\n{_HOW_TO_CALL}\n{example}" if tools else "")


def history(messages: Sequence[Message], reply: Callable[[Message, int], str], gap: str) -> str:
    """`reply` writes the assistant's message that has this index. The prompt ends with the start of its next."""
    parts = []
    for index, group in turns(messages):
        role = group[0].role
        if role == "tool":
            results = (f"{gap}<tool_response>{gap}{result.content}{gap}</tool_response>" for result in group)
            parts += ["<|observation|>", *results]
        elif role == "assistant":
            parts += ["<|assistant|>", reply(group[0], index)]
        elif role in ("system", "user"):
            parts += [f"<|{role}|>", gap, group[0].content]
        else:
            raise InvalidRequestError(f'this model has no role "{role:.60}"; use system, user, assistant or tool')
    return "".join([*parts, "<|assistant|>"])
